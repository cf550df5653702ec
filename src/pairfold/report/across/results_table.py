"""The results table: one row per model for a single run, or one row per run for several."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Final

from pairfold.report.across.aggregate import AcrossReportData, describe_leaks_by_run
from pairfold.report.blocks import Cell, Table
from pairfold.report.data_warnings import describe_suspected_leaks
from pairfold.report.formatting import (
    UNEQUAL_FOLDS_NOTE,
    format_mean_score,
    format_p_value,
    format_score,
    format_score_label,
    get_display_name,
    has_unequal_fold_counts,
)
from pairfold.report.ranking import compare_with_best, rank_models
from pairfold.report.result_schema import AcrossRunEntry, RunResult, get_settings

CAPTION = "Mean scores. {best_marker}: the best. †: not significantly worse, by the paired test. ↓: lower is better."
STATUSES: Final = ("best", "tied", "failed", "unfinished")  # keys of `AcrossRunEntry` that list models
Records = tuple[list[str], list[list[Any]]]  # a header, and rows of unrounded values


def build_results_table(
    across: AcrossReportData, links: Mapping[str, str] | None = None, best_marker: str = "Bold"
) -> Table:
    """Return the formatted table of `across`.

    `links` has a URL for each run's name. `best_marker` is how the caption refers to the highlight of the best score.
    """
    caption, runs = CAPTION.format(best_marker=best_marker), _list_runs(across)
    if any(entry["stds"] for _, _, entry in runs):
        caption += " ±: the standard deviation over seeds."
    if any(has_unequal_fold_counts(result) for _, result, _ in runs):
        caption += f" {UNEQUAL_FOLDS_NOTE}"
    warning = describe_leaks_by_run(across.runs)
    if len(runs) == 1:
        _, result, entry = runs[0]
        return replace(_build_single_run_table(result, entry, caption), warning=warning)
    models, ranks = across.display_names, across.result["ranks"]
    rows: list[list[str | Cell]] = [
        [
            Cell(name, link=links[name]) if links else name,
            format_score_label(result, " ↓"),
            *(_build_score_cell(model, result, entry) for model in models),
            entry["outcome"] or "",
        ]
        for name, result, entry in runs
    ]
    rank_cells = {model: Cell(f"{rank:.2f}", is_best=rank == min(ranks.values())) for model, rank in ranks.items()}
    rows.append(["mean rank", "", *(rank_cells.get(model, "") for model in models), ""])
    header = ["dataset", "metric", *models.values(), "verdict"]
    return Table(
        "Every model on every dataset", header, rows, caption, (0, 1, len(header) - 1), is_wide=True, warning=warning
    )


def build_records(across: AcrossReportData) -> Records:
    """Return the table of `across` for CSV output: unrounded, and with the statuses in separate columns.

    If a leak is suspected, a first column `warning` states it in each row that it concerns.
    """
    warnings = [describe_suspected_leaks(run.result["dataset"]) for run in across.runs.values()]
    if len(runs := _list_runs(across)) == 1:
        header, rows = _build_single_run_records(*runs[0][1:])
        warnings *= len(rows)
    else:
        header, rows = _build_run_records(across)
        warnings.append(describe_leaks_by_run(across.runs))  # for the mean ranks
    if not any(warnings):
        return header, rows
    return ["warning", *header], [[warning, *row] for warning, row in zip(warnings, rows, strict=True)]


def _build_run_records(across: AcrossReportData) -> Records:
    """Return a record for each run of `across`, and one with the mean ranks."""
    runs, models = _list_runs(across), across.display_names
    replicated = [model for model in models if any(model in entry["stds"] for _, _, entry in runs)]
    rows = [
        [
            name,
            entry["metric"],
            *(entry["means"].get(model, math.nan) for model in models),
            entry["outcome"] or "",
            *("; ".join(entry[status]) for status in STATUSES),
            *(entry["stds"].get(model, math.nan) for model in replicated),
        ]
        for name, _, entry in runs
    ]
    mean_ranks = [across.result["ranks"].get(model, math.nan) for model in models]
    rows.append(["mean rank", "", *mean_ranks, "", *[""] * len(STATUSES), *[math.nan] * len(replicated)])
    std_names = [f"{models[model]} std" for model in replicated]
    return ["dataset", "metric", *models.values(), "verdict", *STATUSES, *std_names], rows


def _list_runs(across: AcrossReportData) -> list[tuple[str, RunResult, AcrossRunEntry]]:
    """Return each run's name, its result, and its entry in the result of `across`."""
    return [(name, run.result, across.result["runs"][name]) for name, run in across.runs.items()]


def _build_single_run_table(result: RunResult, entry: AcrossRunEntry, caption: str) -> Table:
    """Return a table with a row for each model of `result`, including its difference from the best."""
    pairs = compare_with_best(result)
    rows: list[list[str | Cell]] = []
    for name in _sort_models(result):
        comparison = [""] * 4
        if pair := pairs.get(name):
            comparison = [format_score(pair[key], result, signed=True) for key in ("diff", "low", "high")]
            comparison.append(format_p_value(pair["p"]))
        score = _build_score_cell(name, result, entry)
        rows.append([get_display_name(name, result), get_settings(result)[name]["kind"], score, *comparison])
    rows.append(["(chance)", "", format_score(result["chance"], result), *[""] * 4])
    header = ["model", "kind", format_score_label(result, " ↓"), "minus the best", "low", "high", "p"]
    if has_unequal_fold_counts(result):
        header.append("folds")
        fold_counts = [str(_count_folds(name, result) or "") for name in _sort_models(result)]
        rows = [[*row, fold_count] for row, fold_count in zip(rows, [*fold_counts, ""], strict=True)]
    return Table("The models", header, rows, f"{caption} Low and high bound the 95 % interval.", (0, 1))


def _build_single_run_records(result: RunResult, entry: AcrossRunEntry) -> Records:
    """Return a record for each model of `result`, including its difference from the best."""
    pairs = compare_with_best(result)
    rows: list[list[Any]] = [
        [
            name,
            get_settings(result)[name]["kind"],
            result["metric"],
            entry["means"].get(name, math.nan),
            *(pairs[name][key] if name in pairs else math.nan for key in ("diff", "low", "high", "p")),
            _get_status(name, entry),
        ]
        for name in _sort_models(result)
    ]
    header = ["model", "kind", "metric", "mean", "diff", "low", "high", "p", "mark"]
    if replicates := result.get("replicates"):
        header += ["std", "seeds"]
        rows = [[*row, entry["stds"].get(row[0], math.nan), len(replicates[row[0]]["models"])] for row in rows]
    if has_unequal_fold_counts(result):
        header.append("folds")
        rows = [[*row, _count_folds(row[0], result)] for row in rows]
    return header, rows


def _count_folds(model: str, result: RunResult) -> int:
    """Return the number of folds on which `model` of `result` has a score; 0 if it failed."""
    return len(get_settings(result)[model].get("scores", ()))


def _sort_models(result: RunResult) -> list[str]:
    """Return the finished models of `result`, best first, followed by the others."""
    return list(dict.fromkeys([*rank_models(result), *get_settings(result)]))


def _build_score_cell(model: str, result: RunResult, entry: AcrossRunEntry) -> str | Cell:
    """Return the mean score of `model` in `entry` with its highlight, or its status if it has no score."""
    status = _get_status(model, entry)
    if model not in entry["means"]:
        return status
    score = format_mean_score(model, result)
    return Cell(score, is_best=status == "best", is_comparable_to_best=status == "tied")


def _get_status(model: str, entry: AcrossRunEntry) -> str:
    """Return which of `STATUSES` `model` has in `entry`, or ""."""
    return next((status for status in STATUSES if model in entry[status]), "")
