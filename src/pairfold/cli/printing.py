"""Print results to the terminal. The imports are local, so that `--help` does not wait for pandas."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pairfold.report.across.aggregate import AcrossReportData
    from pairfold.report.report_data import ReportData


def print_results(runs: list["ReportData"]) -> None:
    """Print the terminal report of each of `runs`, under its directory's name if there are several."""
    from pairfold.report.predict_command import build_predict_command
    from pairfold.report.terminal import escape_unprintable, render_result

    for run in runs:
        title = f"== {escape_unprintable(run.directories[0].path.name)} ==\n" if len(runs) > 1 else ""
        print(f"\n{title}{render_result(run.result)}\n")
        if command := build_predict_command(run):
            print(f"{command.label}:\n  {escape_unprintable(command.line)}\n")


def print_across_result(across: "AcrossReportData") -> None:
    """Print the terminal report of the comparison `across` datasets."""
    from pairfold.report.across.terminal import render_across_result

    print(f"\n== Across datasets ==\n{render_across_result(across)}\n")


def print_results_table(across: "AcrossReportData", table_format: str) -> None:
    """Print the results table of `across` in `table_format`: csv, latex or markdown.

    The caption and the caveats go to standard error, so that standard output can be redirected to a file. A suspected
    leak is part of the table.
    """
    import pandas as pd

    from pairfold.cli.csv_output import write_csv
    from pairfold.report.across.results_table import build_records, build_results_table
    from pairfold.report.data_warnings import describe_excluded_rows
    from pairfold.report.formatting import UNEQUAL_FOLDS_NOTE, has_unequal_fold_counts
    from pairfold.report.markup import render_latex, render_markdown, to_single_line

    if table_format == "csv":
        header, rows = build_records(across)
        write_csv([pd.DataFrame(rows, columns=header)], None)
        if any(has_unequal_fold_counts(run.result) for run in across.runs.values()):
            print(UNEQUAL_FOLDS_NOTE, file=sys.stderr)
    else:
        table = build_results_table(across)
        print(render_latex(table) if table_format == "latex" else render_markdown(table))
        print(table.caption, file=sys.stderr)
    first_run, *other_runs = across.runs.values()
    caveats = across.result["caveats"] if other_runs else [describe_excluded_rows(first_run.result["dataset"])]
    for caveat in filter(None, caveats):
        print(to_single_line(caveat), file=sys.stderr)
