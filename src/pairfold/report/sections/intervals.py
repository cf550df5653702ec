"""Plots of estimates with their intervals, which the comparison and the probes share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pairfold.report.drawing import TEXT_COLOUR, new_axes, truncate_text
from pairfold.report.formatting import format_score
from pairfold.report.model_styles import ModelStyles
from pairfold.report.result_schema import PairEntry

LABEL_WIDTH = 44  # characters
MARGIN_BAND_STYLE: dict[str, Any] = {"color": "#DDE3EA", "alpha": 0.7, "linewidth": 0, "zorder": 0}


@dataclass(frozen=True)
class Estimate:
    """A score difference with its interval, and how to draw it."""

    label: str
    colour: str
    value: float
    low: float
    high: float


def make_estimate(pair: PairEntry, label: str, styles: ModelStyles) -> Estimate:
    """Return the score difference of `pair` with `label`, in the colour of its first model."""
    return Estimate(label, styles.colour(pair["a"]), pair["diff"], pair["low"], pair["high"])


def format_difference_label(styles: ModelStyles) -> str:
    """Return the axis label for score differences in the metric of `styles`."""
    return f"difference in {styles.score_label}"


def draw_forest_plot(estimates: Sequence[Estimate], x_label: str, styles: ModelStyles) -> Axes:
    """Draw each of `estimates` as a horizontal interval, with its label above it so that both fit a phone."""
    axes = new_axes(x_label, height=0.7 + 0.42 * len(estimates))
    transform = axes.get_yaxis_transform()
    for row, estimate in enumerate(estimates):
        value = format_score(estimate.value, styles.result, signed=True)
        axes.text(0, row - 0.26, truncate_text(estimate.label, LABEL_WIDTH), transform=transform, in_layout=False)
        axes.text(1.02, row, value, transform=transform, va="center")
    rows, colours = np.arange(len(estimates)), [estimate.colour for estimate in estimates]
    values, lows, highs = _unpack_estimates(estimates)
    axes.hlines(rows, lows, highs, colours, linewidth=2.4)
    axes.scatter(values, rows, 48, colours, edgecolors="white", zorder=3)
    # The zero line is drawn in segments, so that it does not cross the labels.
    axes.vlines(np.zeros_like(rows), rows - 0.2, rows + 0.2, TEXT_COLOUR, linewidth=1.2, zorder=1)
    axes.set(ylim=(len(estimates) - 0.6, -0.7), yticks=[], xmargin=0.08)
    axes.use_sticky_edges = False
    axes.spines["left"].set_visible(False)
    return axes


def draw_estimate_line(axes: Axes, x: Sequence[float], estimates: Sequence[Estimate]) -> None:
    """Draw `estimates` against `x` on `axes`, as a line with vertical error bars."""
    colour = estimates[0].colour
    values, lows, highs = _unpack_estimates(estimates)
    axes.vlines(x, lows, highs, colour, linewidth=1.2)
    axes.plot(x, values, "o-", color=colour, markeredgecolor="white", markersize=7)


def _unpack_estimates(estimates: Sequence[Estimate]) -> np.ndarray:
    """Return the values, lower bounds and upper bounds of `estimates`, with shape (3, estimates)."""
    return np.array([(estimate.value, estimate.low, estimate.high) for estimate in estimates], float).T
