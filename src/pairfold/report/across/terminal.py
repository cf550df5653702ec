"""Render the result across datasets as plain text for the terminal."""

import shutil
import textwrap

from pairfold.report.across.aggregate import AcrossReportData
from pairfold.report.across.results_table import build_results_table
from pairfold.report.across.summary_text import describe_verdict_counts
from pairfold.report.blocks import Table
from pairfold.report.formatting import format_p_value
from pairfold.report.markup import render_plain_text, to_single_line
from pairfold.report.result_schema import AcrossPairEntry

MAX_PAIRS = 15  # with more, the terminal shows only the pairs of the best model


def render_across_result(across: AcrossReportData) -> str:
    """Return the terminal report of `across`: the scores, pairs, summary and caveats."""
    result, width = across.result, shutil.get_terminal_size((120, 0)).columns

    def wrap(*paragraphs: str) -> str:
        lines = map(to_single_line, paragraphs)
        return "\n".join(textwrap.fill(line, min(100, width), break_on_hyphens=False) for line in lines)

    table, pairs = build_results_table(across, best_marker="*"), result["pairs"]
    if len(pairs) > MAX_PAIRS:
        pairs = [pair for pair in pairs if pair["a"] == pairs[0]["a"]]
    blocks = [
        f"{render_plain_text(table, width)}\n{wrap(table.caption)}",
        render_plain_text(build_pairs_table(pairs), width=10_000) if pairs else "",  # never transposed
        wrap(result["sentence"], describe_verdict_counts(result)),
        wrap(*result["caveats"]),
    ]
    return "\n\n".join(block for block in blocks if block)


def build_pairs_table(pairs: list[AcrossPairEntry]) -> Table:
    """Return the table of `pairs`, for the terminal and the page."""
    rows = [
        [
            f"{pair['a']} - {pair['b']}",
            *(str(pair[key]) for key in ("wins", "ties", "losses")),
            format_p_value(pair["p"]),
            format_p_value(pair["p_holm"]),
            pair["better"] or "",
        ]
        for pair in pairs
    ]
    header = ["pair", "wins", "ties", "losses", "Wilcoxon's p", "after Holm", "better"]
    caption = "Wins, ties and losses count datasets, for the first model. Holm's correction allows for all the pairs."
    return Table("Each pair, over the datasets", header, rows, caption, text_columns=(0, 6))
