"""Load a table into a `Dataset`: parse its columns, and decide the groups and times that its folds respect."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pairfold.data.dataset import Dataset
from pairfold.data.io.cells import Column
from pairfold.data.io.options import Reading, check_choice, format_count
from pairfold.data.io.readers import Source
from pairfold.data.kind import DataKind
from pairfold.data.parsing.calendar_columns import TIME_SEPARATOR, split_time_setting
from pairfold.data.parsing.schema import build_schema, schema_of
from pairfold.data.parsing.target import is_class_column_name
from pairfold.data.parsing.target_schema import StoredSchema
from pairfold.data.parsing.type_inference import infer_time_schema
from pairfold.data.splitting.duplicates import EQUAL_ROWS_OPTIONS
from pairfold.data.splitting.overlap import get_overlap_warnings
from pairfold.data.splitting.strategy import AUTO, SplitStrategy, choose_split_strategy
from pairfold.data.splitting.text_duplicates import group_duplicate_rows_and_texts
from pairfold.data.splitting.time_order import find_panel_series
from pairfold.data.tables.holdout_features import append_test_features, append_test_raw_columns
from pairfold.data.tables.leaks import find_suspected_leaks, get_leak_warnings
from pairfold.data.tables.new_rows import read_new_rows
from pairfold.data.tables.ordinal_target import is_ordinal
from pairfold.data.tables.parse_table import ParsedTable, parse_table
from pairfold.data.tables.partitions import Partitions, read_partitions
from pairfold.data.tables.raw_columns import build_raw_schema, get_raw_columns
from pairfold.data.tables.split_keys import (
    MAX_MISSING_TIME_FRACTION,
    extract_group_column,
    get_group_column_name,
    iter_time_candidates,
    list_group_candidates,
    read_composite_times,
    read_groups,
    read_times,
)


@dataclass
class _LoadedTable:
    """The parsed training rows, and the features of the training and test rows together."""

    partitions: Partitions
    parsed: ParsedTable
    schema: dict[str, Any]
    features: pd.DataFrame
    notes: list[str]


def load_table(
    *,
    path: Source,
    test: Source | None = None,
    split: str | None = AUTO,
    weight: str | None = None,
    group: str | None = AUTO,
    time: str | None = AUTO,
    equal_rows: str = "auto",
    stored_schema: StoredSchema | None = None,
    **settings: Any,
) -> Dataset:
    """Load the table at `path`, and resolve its `auto` settings. docs/tables.md and docs/folds.md describe them.

    `settings` are passed to `parse_table`. `stored_schema` is no setting: a stored run gives it, to get its rows back.
    """
    check_choice("equal_rows", equal_rows, EQUAL_ROWS_OPTIONS)

    def read_table(group: str | None, time: str | None) -> _LoadedTable:
        """Read and parse the table with the given `group` and `time` settings."""
        parse_settings = {**settings, "group": get_group_column_name(group), "time": time}
        required_columns, reading = [str(settings.get("target"))], Reading.from_settings(settings)
        partitions = read_partitions(
            path,
            required_columns,
            reading,
            parse_settings,
            test=test,
            split=split,
            weight=weight,
            stored_schema=stored_schema,
        )
        return _parse_partitions(partitions, parse_settings, stored_schema)

    table = read_table(group, None if time == AUTO else time)
    resolved: dict[str, Any] = {"texts": table.parsed.columns.text_columns} if table.parsed.columns.detect_text else {}
    if not (settings.get("task") or stored_schema) and _has_ordinal_target(table, settings):
        settings["task"] = resolved["task"] = "regression"
        table = read_table(group, None if time == AUTO else time)
        table.notes.append(
            f"'{table.partitions.target}' is treated as a regression target; for classes, set dataset.task=multiclass."
        )
    settings |= resolved
    strategy = _choose_strategy(table.parsed, table.features, group, time)
    dates = [name for name, column_schema in table.parsed.column_schemas.items() if column_schema.kind == "date"]
    time_columns = [] if strategy.time is None else split_time_setting(str(strategy.time), table.parsed.cells.names)
    time_columns = [table.parsed.cells.column(name).name for name in time_columns]
    changes_parsing = len(time_columns) == 1 and strategy.resolved.get("time") not in (None, *dates)
    if get_group_column_name(strategy.resolved.get("group")) or changes_parsing:
        del table  # free its memory, then reread with the resolved settings
        table = read_table(strategy.group, strategy.time)
    partitions, columns, schema = table.partitions, table.parsed.columns, table.schema
    features, notes = table.features, table.notes

    def read_raw_columns(names: list[str]) -> pd.DataFrame:
        """Reread the table and return its raw columns `names`, which are too large to hold in case they are needed."""
        reloaded = read_table(strategy.group, strategy.time)
        train = get_raw_columns(path, reloaded.parsed, schema, names)
        return append_test_raw_columns(train, reloaded.partitions, schema, path, test)

    named_groups, times, series = strategy.near_duplicate_groups, None, None
    n_train, is_test, task = len(partitions.train.rows), partitions.is_test, table.parsed.target.task
    if column := partitions.get_group_column(strategy.group):
        named_groups, note = read_groups(column, columns.case.is_case_sensitive(column))
        notes.append(note)
    if time_columns:
        times = _read_time_columns(partitions, table.parsed, time_columns, notes)
        series = find_panel_series(list_group_candidates(columns.values, []), times[:n_train])
    targets, weights, rows, warnings = partitions.targets, partitions.weights, partitions.rows, partitions.warnings
    excluded_rows = dict(partitions.excluded_rows)
    if times is not None and is_test is None:
        excluded_rows["missing_time"] = int(np.isnan(times).sum())
    [target], dropped, confirmed = (table.parsed.columns_by_setting[key] for key in ("target", "drop", "keep"))
    del table, partitions, column  # the raw cells take more memory than the features

    groups, duplicate_notes = group_duplicate_rows_and_texts(features, named_groups, equal_rows, times is not None)
    source_columns = {name: schema.name for schema in columns.column_schemas for name in schema.parts}
    leaks = find_suspected_leaks(
        features[:n_train], targets[:n_train], target, task.labels, source_columns, [*confirmed, *time_columns], series
    )
    warnings += get_leak_warnings(leaks, dropped, confirmed, time_columns)
    return Dataset(
        "table" if isinstance(path, pd.DataFrame) else Path(Path(str(path)).name.removesuffix(".gz")).stem,
        features,
        targets,
        task,
        rows=rows,
        feature_names=[column_schema.name for column_schema in columns.column_schemas],
        groups=groups,
        times=times,
        weights=weights,
        is_test=is_test,
        notes=notes + columns.case.get_notes() + duplicate_notes,
        warnings=warnings + get_overlap_warnings(is_test, strategy, named_groups, groups, times),
        schema=schema,
        own_columns=read_raw_columns,
        resolved=strategy.resolved | resolved,
        choices=strategy.explanations,
        excluded_rows=excluded_rows,
        suspected_leaks=leaks,
    )


def _parse_partitions(
    partitions: Partitions, settings: dict[str, Any], stored_schema: StoredSchema | None
) -> _LoadedTable:
    """Parse the training rows of `partitions` with `settings`, then apply the resulting schema to the test rows."""
    parsed = parse_table(path=partitions.cells_to_parse, stored_schema=stored_schema, **settings)
    schema = build_schema(
        parsed.columns.column_schemas,
        **parsed.file_format,
        **partitions.build_schema(parsed.target.schema),
        own=build_raw_schema(parsed),
    )
    if "columns" in schema:  # a headerless file also has the weight and split columns
        schema["columns"] = list(partitions.train.cells.names)
    partitions = partitions.attach_targets(parsed.target, parsed.columns.cell_format.decimal)
    features, notes = append_test_features(pd.DataFrame(parsed.columns.values, copy=False), partitions, schema)
    return _LoadedTable(partitions, parsed, schema, features, parsed.notes + partitions.notes + notes)


def _has_ordinal_target(table: _LoadedTable, settings: dict[str, Any]) -> bool:
    """Return whether the classes of `table` are integers that behave like a rating, which suits regression."""
    target, column = table.parsed.target, table.parsed.cells.column(table.partitions.target)
    are_integers = all(re.fullmatch(r"(0|-?[1-9]\d*)(\.0+)?", label) for label in target.task.labels or [""])
    if not are_integers or column.is_nominal or is_class_column_name(column.name) or settings.get("face_value"):
        return False
    return is_ordinal(table.features[: len(target.targets)], np.array(target.task.labels, float)[target.targets])


def _read_time_columns(partitions: Partitions, parsed: ParsedTable, names: list[str], notes: list[str]) -> np.ndarray:
    """Return the time of each training and test row from the columns `names`, and append to `notes`."""
    cell_format, column_schemas = parsed.columns.cell_format, parsed.column_schemas

    def read_columns(columns: list[Column], max_missing_fraction: float) -> np.ndarray:
        """Parse `columns` as one time."""
        if len(columns) > 1:
            return read_composite_times(columns, cell_format, column_schemas, max_missing_fraction)
        return read_times(columns[0], cell_format, column_schemas[names[0]], max_missing_fraction)

    times = read_columns([*map(parsed.cells.column, names)], MAX_MISSING_TIME_FRACTION)
    if partitions.test:  # test times may be missing or constant
        with partitions.prefix_test_errors():
            all_times = read_columns([partitions.concatenate_column(name).column(name) for name in names], 1)
        return all_times if len(names) > 1 else np.r_[times, all_times[len(times) :]]  # ranks need a common scale
    notes.append(f"Each fold trains only on rows that are earlier in '{TIME_SEPARATOR.join(names)}'.")
    if n_missing := int(np.isnan(times).sum()):
        notes.append(f"Missing a time, and so in no fold: {format_count(n_missing, 'row')}.")
    return times


def _choose_strategy(parsed: ParsedTable, features: pd.DataFrame, group: str | None, time: str | None) -> SplitStrategy:
    """List the group and time candidates of `parsed`, and resolve the settings `group` and `time`.

    Dropped columns are candidates too, since they still show which rows are dependent.
    """
    cells, columns, columns_by_setting = parsed.cells, parsed.columns, parsed.columns_by_setting
    column_schemas = {
        name: infer_time_schema(cells.column(name), columns.cell_format) for name in columns_by_setting["drop"]
    }
    column_schemas |= parsed.column_schemas
    time_candidates = (
        list(iter_time_candidates(column_schemas, cells, columns.cell_format, columns.values)) if time == AUTO else []
    )
    user_groups = read_groups(column)[0] if time_candidates and (column := extract_group_column(cells, group)) else None
    group_candidates = []
    if time_candidates or group == AUTO:
        exempt = list(columns_by_setting["keep"])
        if len(columns.column_schemas) == 1:  # the only feature must not become the group
            exempt.append(columns.column_schemas[0].name)
        names = [
            name
            for name, column_schema in column_schemas.items()
            if column_schema.kind != "date" and name not in exempt
        ]
        group_candidates = list_group_candidates(
            {name: columns.values[name] for name in names if name in columns.values},
            [cells.column(name) for name in names if name not in columns.values],
        )
    date_features = [
        name for schema in columns.column_schemas if schema.kind == "date" or schema.calendar for name in schema.parts
    ]
    return choose_split_strategy(
        features,
        parsed.target.targets,
        features,
        group=group,
        time=time,
        group_candidates=group_candidates,
        time_candidates=time_candidates,
        user_groups=user_groups,
        date_features=date_features,
        integer_codes=[schema.name for schema in columns.column_schemas if schema.notation == "integer"],
    )


KIND = DataKind(
    read_new_rows,
    net_encoder="OneHot",
    baseline_encoder="OneHot",
    max_repeats=4,
    infer_schema=schema_of,
    shows_feature_count=True,
)
