"""Parse a table's cells into a target and feature columns. docs/tables.md describes the settings."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from pairfold.data.io.cells import Cells, Column
from pairfold.data.io.column_names import match_name
from pairfold.data.io.containers import ADDED_COLUMN_NAMES
from pairfold.data.io.notes import get_file_notes
from pairfold.data.io.options import Reading, as_list, check_choice, format_list
from pairfold.data.io.readers import Source, read_cells
from pairfold.data.parsing.calendar_columns import add_weekdays, split_time_setting
from pairfold.data.parsing.dates import count_date_orders
from pairfold.data.parsing.features import TYPE_SETTINGS, FeatureColumns, get_explicit_types
from pairfold.data.parsing.letter_case import CaseSensitivity
from pairfold.data.parsing.numbers import get_default_decimal_mark, get_majority, infer_decimal_mark
from pairfold.data.parsing.schema import CellFormat, ColumnSchema
from pairfold.data.parsing.sentinels import select_column_codes
from pairfold.data.parsing.target import TrainingTarget, read_target
from pairfold.data.parsing.target_schema import StoredSchema, Target
from pairfold.data.parsing.type_inference import (
    infer_column_schema,
    infer_number_schema,
    is_multi_select,
    refine_date_schema,
)
from pairfold.data.tables.shared_codes import apply_shared_codes, find_shared_codes
from pairfold.errors import InputError


@dataclass
class ParsedTable:
    """The result of `parse_table`."""

    cells: Cells  # of the rows that have a target
    columns_by_setting: dict[str, list[str]]  # with the names that the table uses
    target: Target
    column_schemas: dict[str, ColumnSchema]  # of every column that may be a feature or the time
    columns: FeatureColumns
    notes: list[str]
    file_format: dict[str, object]  # stored in the schema, for reading new rows


def parse_table(
    *,
    path: Source,
    target: str,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    group: str | None = None,
    time: str | None = None,
    task: str | None = None,
    positive: str | None = None,
    no_target: Sequence[str] | None = None,
    numbers: Sequence[str] = (),
    categories: Sequence[str] = (),
    dates: Sequence[str] = (),
    texts: Sequence[str] | None = "auto",
    column_types: Mapping[str, Sequence[str]] | None = None,
    case_sensitive: Sequence[str] | None = None,
    header: bool = True,
    separator: str | None = None,
    quotes: bool | None = None,
    sheet: str | None = None,
    skip_lines: Sequence[int] = (),
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    face_value: bool = False,
    stored_schema: StoredSchema | None = None,
) -> ParsedTable:
    """Read the table at `path`, and fit a schema to its `target` and other columns, or apply `stored_schema`."""
    reading = Reading(header, separator, quotes, sheet, skip_lines, decimal, date_format, encoding, face_value)
    cells = read_cells(path, [str(target)], reading)
    detect_text = texts == "auto" or (as_list(texts) == ["auto"] and "auto" not in cells.names)
    columns_by_setting = _resolve_column_settings(
        cells,
        target=[target],
        group=None if group is None else [group],
        time=None if time is None else split_time_setting(str(time), cells.names),
        drop=drop,
        keep=keep,
        numbers=numbers,
        categories=categories,
        dates=dates,
        texts=None if detect_text else texts,
        case_sensitive=case_sensitive,
    )
    [target], explicit_types = columns_by_setting["target"], get_explicit_types(columns_by_setting)
    resolved_types = _resolve_column_types(cells, column_types)
    notes = get_file_notes(cells, target, reading)

    decimal_columns = (column for column in map(cells.column, cells.names) if face_value or not is_multi_select(column))
    decimal_mark = decimal or infer_decimal_mark(decimal_columns, get_default_decimal_mark(cells.separator))
    case = CaseSensitivity(None if case_sensitive is None else columns_by_setting["case_sensitive"])
    group_only = {*columns_by_setting["group"]} - {*columns_by_setting["texts"]}  # a text column stays a feature
    unused = {target, *columns_by_setting["drop"], *group_only}
    stored_columns = _get_stored_columns(stored_schema, cells)
    # A stored run has decided on every column that it was given. A column added since then shows that the data changed.
    settled = stored_schema.entries.get("given", cells.names) if stored_schema else ()
    # The columns of a time such as year+month+day are read like any other feature.
    single_time = columns_by_setting["time"] if len(columns_by_setting["time"]) == 1 else []

    def get_column_schema(column: Column) -> ColumnSchema:
        """Return the stored schema of `column`, or else infer one."""
        if column.name in stored_columns:
            return stored_columns[column.name]
        if stored_schema and "time_field" in stored_schema.entries and [column.name] == single_time:
            return ColumnSchema.from_dict(stored_schema.entries["time_field"])
        schema = _infer_schema_of_type(column, explicit_types, resolved_types, decimal_mark, reading)
        given_type = explicit_types.get(column.name) or resolved_types.get(column.name, "date")
        is_final = face_value or given_type != "date" or (stored_schema and [column.name] == single_time)
        return schema if is_final else refine_date_schema(schema, column, date_format)

    def fit_target(table_codes: Sequence[float]) -> TrainingTarget:
        """Fit the schema of the target, given the missing-value codes `table_codes` of the table."""
        return read_target(
            table.column(target),
            task=task,
            positive=positive,
            decimal=decimal_mark,
            no_target=no_target,
            case=case,
            face_value=face_value,
            table_codes=table_codes,
        )

    def parse_features(parsed_target: Target) -> tuple[Cells, dict[str, ColumnSchema], FeatureColumns]:
        """Return the cells of the rows that have a `parsed_target`, the schema of each column, and the features."""
        present = parsed_target.present
        cells = table[present]
        rows = np.flatnonzero(present) if cells.source_indices is None else cells.source_indices
        column_schemas = {
            name: get_column_schema(cells.column(name))
            for name in cells.names
            if name not in unused or name in columns_by_setting["time"]
        }
        # An unambiguous date in one column (31/01/2024) decides the order in another (01/02/2024).
        date_columns = [
            cells.column(name) for name, column_schema in column_schemas.items() if column_schema.kind == "date"
        ]
        orders = {get_majority(count_date_orders(column)) for column in date_columns} - {None}
        cell_format = CellFormat(decimal_mark, orders.pop() if len(orders) == 1 else None, date_format)

        columns = FeatureColumns(
            cell_format,
            rows,
            {*columns_by_setting["keep"], *explicit_types, *resolved_types},
            case,
            {*explicit_types, *single_time},
            face_value,
            detect_text,
            {*explicit_types, *resolved_types, *single_time},
            None if parsed_target.task.labels else parsed_target.targets,
        )
        for name, column_schema in stored_columns.items():
            column = cells.column(name)
            columns.column_schemas.append(column_schema)
            columns.values |= column_schema.build_features(column_schema.read(column, cell_format)[0], column)
        skipped = {*unused, *stored_columns, *settled}
        for name, column_schema in column_schemas.items():
            if name not in skipped and not (name.startswith("unnamed ") and cells.is_empty(name)):
                columns.add(column_schema, cells.column(name))
        if stored_schema:
            columns.values = add_weekdays(columns.values, columns.column_schemas)
        elif not face_value:
            columns.add_weekdays(column_schemas, cells)
        return cells, column_schemas, columns

    table = cells
    parsed_target: Target
    if stored_schema:
        parsed_target = stored_schema.read_target(table.column(target), decimal_mark)
        cells, column_schemas, columns = parse_features(parsed_target)
    else:
        parsed_target = fit_target([])
        cells, column_schemas, columns = parse_features(parsed_target)
        if table_codes := find_shared_codes(columns, parsed_target):
            target_numbers = np.empty(0) if parsed_target.numbers is None else parsed_target.numbers
            target_codes = select_column_codes(table_codes, target_numbers)
            if target_codes and np.isin(target_numbers[parsed_target.present], target_codes).any():
                parsed_target = fit_target(table_codes)  # it loses rows, to which no feature's schema may be fitted
                cells, column_schemas, columns = parse_features(parsed_target)
            else:
                parsed_target = parsed_target.add_unseen_codes(target_codes)
            apply_shared_codes(columns, table_codes)
    notes += parsed_target.notes + columns.get_notes()
    if columns_by_setting["drop"]:
        notes.append(f"Dropped by dataset.drop: {format_list(columns_by_setting['drop'], 20)}.")
    if not columns.column_schemas:
        raise InputError(" ".join([f"No column is left to predict '{target}' from.", *notes, *case.get_notes()]))

    file_format: dict[str, object] = {
        "separator": cells.separator,
        "quotes": quotes,
        "style": asdict(columns.cell_format),
    }
    # The column names to assume when new rows come as an array.
    file_format["given"] = [name for name in cells.names if name not in (target, *ADDED_COLUMN_NAMES.values())]
    if single_time and all(schema.name != single_time[0] for schema in columns.column_schemas):
        file_format["time_field"] = column_schemas[single_time[0]].to_dict()
    if encoding:
        file_format["encoding"] = reading.encoding
    if not header:
        file_format |= {"columns": list(cells.names), "target": target}
    return ParsedTable(cells, columns_by_setting, parsed_target, column_schemas, columns, notes, file_format)


def _get_stored_columns(stored_schema: StoredSchema | None, cells: Cells) -> dict[str, ColumnSchema]:
    """Return the schemas in `stored_schema` by column name. Raise InputError if `cells` lacks one of the columns."""
    fields = stored_schema.entries["fields"] if stored_schema else []
    if absent := [stored["name"] for stored in fields if stored["name"] not in cells.names]:
        raise InputError(
            f"The data changed, in the name of a column: it lacks {format_list(absent)}, so its fingerprint is not the "
            "run's. Point dataset.path at the original data, or start a new run."
        )
    return {stored["name"]: ColumnSchema.from_dict(stored) for stored in fields}


def _resolve_column_types(cells: Cells, column_types: Mapping[str, Sequence[str]] | None) -> dict[str, str]:
    """Map each column of `cells` that the setting `column_types` lists to its type."""
    if not isinstance(column_types, Mapping | None):
        raise InputError("dataset.column_types must map types to lists of columns, as in {category: [zip]}.")
    types: dict[str, str] = {}
    for kind, names in (column_types or {}).items():
        check_choice("column_types", kind, [*TYPE_SETTINGS])
        try:
            types |= {match_name(name, cells.names): kind for name in as_list(names)}
        except InputError as error:
            raise InputError(f"dataset.column_types: {error}") from None
    return types


def _infer_schema_of_type(
    column: Column,
    explicit_types: dict[str, str],
    resolved_types: dict[str, str],
    decimal: str | None,
    reading: Reading,
) -> ColumnSchema:
    """Return the schema of `column`. Its entry in `resolved_types` is forced only where inference gives another."""
    schema = _build_column_schema(column, explicit_types.get(column.name), decimal, reading)
    kind = explicit_types.get(column.name) or resolved_types.get(column.name, schema.kind)
    return schema if schema.kind == kind else _build_column_schema(column, kind, decimal, reading)


def _build_column_schema(column: Column, kind: str | None, decimal: str | None, reading: Reading) -> ColumnSchema:
    """Return the schema of `column` for the explicit type `kind`, or infer the type if `kind` is None."""
    if kind is None:
        return infer_column_schema(column, reading.date_format, decimal, reading.face_value)
    if kind in ("category", "text") or reading.face_value:
        return ColumnSchema(column.name, kind)
    if kind == "number":
        return infer_number_schema(column, forced=True)
    return ColumnSchema(column.name, kind, century=infer_column_schema(column, reading.date_format, decimal).century)


def _resolve_column_settings(cells: Cells, **settings: object) -> dict[str, list[str]]:
    """Map each of `settings` to the columns of `cells` that it names, and reject conflicting settings."""
    columns_by_setting = {}
    for key, setting in settings.items():
        try:
            columns_by_setting[key] = [match_name(name, cells.names) for name in as_list(setting)]
        except InputError as error:
            raise InputError(f"dataset.{key}: {error}") from None
    exclusive = [("target", key) for key in columns_by_setting if key not in ("target", "case_sensitive")]
    exclusive += [("keep", "drop"), ("keep", "group")]
    for first_key, second_key in exclusive:
        if overlap := set(columns_by_setting[first_key]) & set(columns_by_setting[second_key]):
            raise InputError(f"'{min(overlap)}' cannot be in both dataset.{first_key} and dataset.{second_key}.")
    if f"{columns_by_setting['target'][0]} (2)" in cells.names:
        raise InputError(
            f"Two columns are named '{columns_by_setting['target'][0]}'. Rename the one that is not the target."
        )
    return columns_by_setting
