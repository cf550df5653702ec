"""matplotlib helpers that produce small inline SVGs with selectable text, without pyplot and its global state."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from rich.cells import cell_len, set_cell_size

from pairfold.report.blocks import Plot, Swatch
from pairfold.report.terminal import escape_unprintable

WIDTH, HEIGHT = 4.6, 3.1  # inches: at this size a plot's text is legible across a phone, and two fit a desktop
TEXT_COLOUR = "#1F2328"
MUTED_COLOUR = "#59636E"
GREY = "#B4B9BF"  # of the models that have no colour
GRID_COLOUR = "#E6E9EC"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser renders the text, in any script
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.parse_math": False,  # `$` in a label is a literal character
    "font.size": 10.5,
    "text.color": TEXT_COLOUR,
    "axes.labelcolor": MUTED_COLOUR,
    "axes.edgecolor": "#9AA2AB",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 7),
    "grid.color": GRID_COLOUR,
    "xtick.color": MUTED_COLOUR,
    "ytick.color": MUTED_COLOUR,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.8,
    "legend.frameon": False,
    "legend.fontsize": 9.5,
    "savefig.dpi": 160,  # of the parts that are rasterized
}
NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply `STYLE` over matplotlib's defaults, so that the caller's settings neither affect the page nor change."""
    defaults = {key: value for key, value in mpl.rcParamsDefault.items() if key != "backend"}
    with mpl.rc_context(defaults | STYLE), warnings.catch_warnings():
        # matplotlib's font only measures the text here, so its missing glyphs are harmless.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def new_axes(x_label: str = "", y_label: str = "", height: float = HEIGHT) -> Axes:
    """Create a figure of `height` inches, and return its single `Axes`, labelled with `x_label` and `y_label`."""
    axes = Figure(figsize=(WIDTH, height), layout="constrained").add_subplot()
    axes.set(xlabel=truncate_text(x_label, 52), ylabel=truncate_text(y_label, 34))
    axes.locator_params(nbins=5, min_n_ticks=3)
    return axes


def plot(axes: Axes, title: str, caption: str = "", legend: Sequence[Swatch] = ()) -> Plot:
    """Render the figure of `axes` as a `Plot` block with `title`, `caption` and `legend`."""
    file = io.StringIO()
    with mpl.rc_context({"svg.hashsalt": title}):  # ids that differ between plots, but not between runs
        axes.figure.savefig(file, format="svg", metadata=NO_METADATA)  # type: ignore[union-attr]
    match = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>(.*)', file.getvalue(), re.S)
    assert match, "matplotlib writes an <svg> element with a viewBox"
    view_box, body = match.groups()
    body = re.sub(r'<g id="[^"]*"', "<g", body)  # these ids would repeat from plot to plot
    # Path coordinates with one decimal halve the size.
    body = re.sub(r'<path d="[^"]*"', lambda path: re.sub(r"(\.\d)\d+", r"\1", path[0]), body)
    return Plot(title, f'<svg {view_box} role="img" aria-label="{escape(title)}">{body}', caption, legend, axes.figure)


def truncate_text(text: str, max_width: int) -> str:
    """Fit `text` on one line of `max_width` characters, since a plot cannot wrap it.

    The middle is removed, because the names of jobs and classes differ at their ends.
    """
    text = escape_unprintable(text).replace("\n", " ")
    if cell_len(text) <= max_width:
        return text
    start, end = set_cell_size(text, (max_width - 1) // 2), set_cell_size(text[::-1], max_width // 2)[::-1]
    return f"{start}…{end}"


def set_log_scale(axes: Axes, axis_name: str, values: Sequence[float]) -> None:
    """Give the axis "x" or "y" of `axes` a log scale, with ticks that suit the range of `values`.

    The tick labels are plain numbers, since matplotlib's default labels need math text, which is turned off.
    """
    getattr(axes, f"set_{axis_name}scale")("log")
    axis, ratio = getattr(axes, f"{axis_name}axis"), max(values) / min(values)
    multiples = (1,) if ratio > 1000 else (1, 3) if ratio > 50 else (1, 2, 5)
    axis.set_major_locator(LogLocator(subs=multiples, numticks=7) if ratio > 5 else MaxNLocator(4))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def draw_points(axes: Axes, x: Sequence[float], y: Sequence[float], colours: Sequence[str], size: float) -> None:
    """Scatter `x` and `y` on `axes` in `colours`. Grey markers can be many, so they get a third of `size`."""
    sizes = [size / 3 if colour == GREY else size for colour in colours]
    axes.scatter(x, y, sizes, colours, edgecolors="white", linewidths=0.6, zorder=3)


def set_x_tick_labels(axes: Axes, ticks: np.ndarray, labels: Sequence[str], max_width: int) -> None:
    """Label `ticks` with `labels`, which are rotated if they need more than `max_width` characters side by side."""
    if len(labels) * (max(map(cell_len, labels)) + 1) <= max_width:
        axes.set_xticks(ticks, labels)
    else:
        axes.set_xticks(ticks, labels, rotation=40 if len(labels) <= 12 else 60, ha="right", rotation_mode="anchor")


def select_evenly_spaced(length: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices below `length`, including the first and the last."""
    return np.linspace(0, length - 1, min(length, max_count)).round().astype(int)
