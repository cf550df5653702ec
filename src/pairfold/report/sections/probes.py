"""The section on probes: how each perturbation of the data changed each model's score."""

from collections.abc import Iterator

import numpy as np

from pairfold.report.blocks import Plot, Section
from pairfold.report.drawing import MUTED_COLOUR, new_axes, plot, set_log_scale, truncate_text
from pairfold.report.formatting import describe_probe
from pairfold.report.model_styles import ModelStyles
from pairfold.report.result_schema import ProbeEntry
from pairfold.report.sections.intervals import (
    LABEL_WIDTH,
    MARGIN_BAND_STYLE,
    Estimate,
    draw_estimate_line,
    draw_forest_plot,
    format_difference_label,
    make_estimate,
)


def sections(styles: ModelStyles) -> Iterator[Section]:
    """Yield a section with a plot for each probe in the result of `styles`."""
    plots = [_plot_probe(probe, styles) for probe in styles.result["probes"]]
    if styles.result["size_gaps"] and (verdict := styles.result["verdict"]):
        plots.append(_plot_difference_against_size(verdict["margin"], styles))
    lead = "A probe changes the data and scores the same folds again. Bars are 95 % intervals of the change."
    yield Section("Probes", plots, lead)


def _plot_probe(probe: str, styles: ModelStyles) -> Plot:
    """Plot the score changes under `probe`: as a forest plot, or with levels, as a line for each model."""
    effects = styles.result["probes"][probe]
    title, caption = f"Probe: {probe}", describe_probe(probe, styles.result)
    levels = list(dict.fromkeys(level for effect in effects.values() for level in effect.get("levels", ())))
    if not levels:
        names = [name for name in styles.plotted if name in effects] or list(effects)
        estimates = [_make_change_estimate(name, effects[name], styles) for name in names]
        return plot(draw_forest_plot(estimates, f"change in {styles.score_label}", styles), title, caption)

    names = [name for name in styles.featured if name in effects]
    axes = new_axes(styles.result["about_probes"].get(probe, "level"), f"change in {styles.metric_label}")
    for index, name in enumerate(names):
        by_level, offset = effects[name]["levels"], 0.06 * (index - (len(names) - 1) / 2)
        estimates = [_make_change_estimate(name, effect, styles) for effect in by_level.values()]
        draw_estimate_line(axes, [levels.index(level) + offset for level in by_level], estimates)
    axes.axhline(0, color=MUTED_COLOUR, linewidth=1, zorder=1)
    axes.set_xticks(range(len(levels)), [truncate_text(level, max(44 // len(levels), 5)) for level in levels])
    return plot(axes, title, caption, styles.legend(names))


def _make_change_estimate(model: str, effect: ProbeEntry, styles: ModelStyles) -> Estimate:
    """Return the score change in `effect`, with the name and the colour of `model`."""
    label = styles.get_short_name(model, LABEL_WIDTH)
    return Estimate(label, styles.colour(model), effect["change"], effect["low"], effect["high"])


def _plot_difference_against_size(margin: float, styles: ModelStyles) -> Plot:
    """Plot the verdict's net minus its baseline against the training set size, with a band for `margin`."""
    pairs = styles.result["size_gaps"]
    row_counts = [pair["share"] * float(np.mean(styles.result["design"]["n_train"])) for pair in pairs]
    axes = new_axes("training rows (log scale)", format_difference_label(styles))
    draw_estimate_line(axes, row_counts, [make_estimate(pair, "", styles) for pair in pairs])
    axes.axhline(0, color=MUTED_COLOUR, linewidth=1, zorder=1)
    axes.axhspan(-margin, margin, **MARGIN_BAND_STYLE)
    set_log_scale(axes, "x", row_counts)
    axes.set_xticks(row_counts, [f"{count:,.0f}" for count in row_counts])
    net, baseline = styles.get_display_name(pairs[0]["a"]), styles.get_display_name(pairs[0]["b"])
    above, below = (net, baseline) if styles.result["scale"]["sign"] > 0 else (baseline, net)
    caption = f"Above zero, {above} is better; below, {below}. The band is the margin."
    return plot(axes, f"{net} minus {baseline}, against training size", caption)
