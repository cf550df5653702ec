"""Render the HTML report across datasets, with the critical-difference diagram and a link to each run's report."""

import math
import os
from pathlib import Path
from urllib.parse import quote

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pairfold.report.across.aggregate import AcrossReportData
from pairfold.report.across.results_table import build_results_table
from pairfold.report.across.summary_text import describe_verdict_counts
from pairfold.report.across.terminal import build_pairs_table
from pairfold.report.blocks import Block, Plot, Section
from pairfold.report.drawing import MUTED_COLOUR, TEXT_COLOUR, new_axes, plot, truncate_text, use_report_style
from pairfold.report.page import render_template
from pairfold.report.result_schema import AcrossResult
from pairfold.stats.ranks import MAX_PAIRED_MODELS

NAME_WIDTH = 26  # characters
BAR_SPACING = 0.45  # in rows of names


def render_across_page(across: AcrossReportData, page_directory: Path) -> str:
    """Return the HTML report of `across`. Its links are relative to `page_directory`, so that a sweep can be moved."""
    links = {
        name: quote(os.path.relpath(page.resolve(), page_directory.resolve())) for name, page in across.pages.items()
    }
    scores = Section("The scores", [build_results_table(across, links)], "Each name links to that run's report.")
    commands = [directory.data["command"] for run in across.runs.values() for directory in run.directories]
    return render_template(
        "across/page.html",
        result=across.result,
        verdicts=describe_verdict_counts(across.result),
        sections=[scores, *build_across_sections(across)],
        commands=list(dict.fromkeys(commands)),
    )


def build_across_sections(across: AcrossReportData) -> list[Section]:
    """Return the section on the ranks of `across`, if it has any."""
    if not across.result["ranks"]:
        return []
    with use_report_style():
        blocks: list[Block] = [_plot_critical_difference(across.result)]
    if across.result["pairs"]:
        blocks.append(build_pairs_table(across.result["pairs"]))
    return [Section("The ranks", blocks)]


def _plot_critical_difference(result: AcrossResult) -> Plot:
    """Plot the mean ranks in `result`, with a bar for each group of models that do not differ significantly."""
    n_models = len(result["ranks"])
    ranks = dict(list(result["ranks"].items())[:MAX_PAIRED_MODELS])
    bars = [[ranks[name] for name in group if name in ranks] for group in result["groups"]]
    first_row, n_rows = BAR_SPACING * (len(bars) + 1) + 0.3, math.ceil(len(ranks) / 2)
    axes = new_axes("mean rank (lower is better)", height=0.6 + 0.36 * (first_row + n_rows))
    axes.figure.set_figwidth(3 + 0.17 * min(NAME_WIDTH, max(map(len, ranks))))  # type: ignore[union-attr]

    # The better half is labelled on the left and the rest on the right, so that no two lines cross.
    for index, (name, rank) in enumerate(ranks.items()):
        if index < n_rows:
            _draw_rank_label(axes, name, rank, 1 - (n_models - 1) * 0.04, first_row + index)
        else:
            _draw_rank_label(axes, name, rank, n_models + (n_models - 1) * 0.04, first_row + len(ranks) - 1 - index)
    for number, bar in enumerate(bars, 1):
        padding = 0.01 * (n_models - 1) if bar[0] == bar[-1] else 0  # models of equal rank still get a visible bar
        x, y = [bar[0] - padding, bar[-1] + padding], [BAR_SPACING * number] * 2
        axes.plot(x, y, color=TEXT_COLOUR, linewidth=3.5, clip_on=False)

    axes.set(xlim=(1, n_models), ylim=(first_row + n_rows - 0.5, 0), yticks=[])
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.xaxis.set_label_position("top")
    axes.tick_params(top=True, labeltop=True, bottom=False, labelbottom=False, length=4)
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set_visible(True)
    axes.grid(False)
    caption = "A bar joins models of which no two differ at the 5 % level, by Wilcoxon's test with Holm's correction."
    if not result["pairs"]:
        caption = "No pair was tested, so one bar joins all the models."
    if n_models > len(ranks):
        caption += f" The best {len(ranks)} of {n_models} are drawn."
    return plot(axes, "Critical difference", caption)


def _draw_rank_label(axes: Axes, name: str, rank: float, x: float, y: float) -> None:
    """Draw a line from `rank` on the top axis to (`x`, `y`), and label its end with `name` and `rank`."""
    is_left = x < rank
    axes.plot([rank, rank, x], [0, y, y], color=MUTED_COLOUR, linewidth=1, clip_on=False)
    axes.annotate(
        f"{truncate_text(name, NAME_WIDTH)}\n{rank:.2f}",
        (x, y),
        (-3 if is_left else 3, 0),
        textcoords="offset points",
        ha="right" if is_left else "left",
        va="center",
        annotation_clip=False,
        linespacing=1,
    )
