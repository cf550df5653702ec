"""The section on the permutation importance of the verdict's two models."""

from collections.abc import Iterator

import numpy as np

from pairfold.report.blocks import Block, Plot, Section, Table
from pairfold.report.drawing import TEXT_COLOUR, new_axes, plot, truncate_text
from pairfold.report.model_styles import ModelStyles
from pairfold.report.report_data import ReportData
from pairfold.store.importance import load_importance

MAX_COLUMNS = 12

Importances = dict[str, dict[str, dict[str, float]]]  # by model and then by column: `drop`, `low` and `high`


def select_models_to_explain(report_data: ReportData) -> list[str]:
    """Return the jobs of `report_data` whose importance the page shows: the first seed of each explained setting."""
    return [report_data.jobs[name][0] for name in _select_settings(report_data)]


def _select_settings(report_data: ReportData) -> list[str]:
    """Return the recommended model of `report_data`, followed by the other model of its verdict."""
    names = [report_data.recommended_model]
    if verdict := report_data.result["verdict"]:
        names += [verdict["net"], verdict["baseline"]]
    return list(dict.fromkeys(name for name in names if name))


def sections(styles: ModelStyles) -> Iterator[Section]:
    """Yield a section with the most important columns, if the models of `styles` stored their importance."""
    summaries = {
        model: summary
        for model in _select_settings(styles.report_data)
        if (summary := load_importance(styles.report_data.model_directories[model]))
    }
    if not summaries:
        return
    first = next(iter(summaries.values()))
    metric = first["metric"]  # paired runs may have been trained with different metrics
    importances = {model: summary["columns"] for model, summary in summaries.items() if summary["metric"] == metric}
    columns = _rank_columns(importances)
    lead = (
        f"How much worse {metric} gets on {first['rows']:,} held-out rows when one column is shuffled, with "
        "95 % intervals. A column that is correlated with others looks less important than it is."
    )
    if len(columns) > MAX_COLUMNS:
        lead += f" These are the first {MAX_COLUMNS} of {len(columns):,} columns."
        columns = columns[:MAX_COLUMNS]
    blocks: list[Block] = [
        _plot_importance(columns, importances, metric, styles),
        _build_importance_table(columns, importances, styles),
    ]
    yield Section("Feature importance", blocks, styles.add_seed_note(lead))


def _rank_columns(importances: Importances) -> list[str]:
    """Return the columns in `importances`, by decreasing largest score drop of any model."""
    drops: dict[str, list[float]] = {}
    for by_column in importances.values():
        for column, entry in by_column.items():
            drops.setdefault(column, []).append(entry["drop"])
    return sorted(drops, key=lambda column: -max(drops[column]))


def _plot_importance(columns: list[str], importances: Importances, metric: str, styles: ModelStyles) -> Plot:
    """Plot each model's drop in `metric` with its interval, in a row for each of `columns`."""
    axes = new_axes(f"{metric} lost by shuffling", height=0.8 + 0.3 * len(columns))
    for index, (model, by_column) in enumerate(importances.items()):
        rows = np.flatnonzero([column in by_column for column in columns])
        drop, low, high = ([by_column[columns[row]][key] for row in rows] for key in ("drop", "low", "high"))
        y, colour = rows + 0.3 * (index - (len(importances) - 1) / 2), styles.colour(model)
        axes.hlines(y, low, high, colour, linewidth=1.8)
        axes.scatter(drop, y, 28, colour, edgecolors="white", linewidths=0.6, zorder=3)
    axes.axvline(0, color=TEXT_COLOUR, linewidth=1, zorder=1)
    axes.set_yticks(range(len(columns)), [truncate_text(column, 18) for column in columns])
    axes.set_ylim(len(columns) - 0.5, -0.5)
    axes.locator_params("x", nbins=4)
    axes.grid(False, axis="y")
    return plot(axes, "Importance of each column", legend=styles.legend(importances))


def _build_importance_table(columns: list[str], importances: Importances, styles: ModelStyles) -> Table:
    """Return the `importances` of `columns` as a table, with three significant digits of the largest value."""
    largest = max(abs(entry["high"]) for by_column in importances.values() for entry in by_column.values()) or 1
    number_format = f"z,.{max(0, 2 - int(np.floor(np.log10(largest))))}f"

    def format_cell(entry: dict[str, float] | None) -> str:
        if not entry:
            return "not used"
        drop, low, high = (format(entry[key], number_format) for key in ("drop", "low", "high"))
        return f"{drop} ({low} to {high})"

    rows = [[column, *(format_cell(entries.get(column)) for entries in importances.values())] for column in columns]
    return Table("The same, in numbers", ["column", *map(styles.get_display_name, importances)], rows)
