"""Parse the input of `predict` into the training features, one chunk at a time, using the stored schema.

A first pass over the file infers each column's format or rejects the file. No row's features therefore depend on the
row order or the chunk boundaries, and errors are raised before any output.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import pandas as pd

from pairfold.data.dataset import NewRows
from pairfold.data.io.cells import Cells, Column, extract_raw_columns
from pairfold.data.io.column_names import match_name
from pairfold.data.io.notes import get_encoding_notes, get_non_data_notes
from pairfold.data.io.options import Reading, as_list, format_count, format_list
from pairfold.data.io.readers import Source, read_chunks
from pairfold.data.parsing.calendar_columns import add_weekdays
from pairfold.data.parsing.dates import get_date_order
from pairfold.data.parsing.drift import DriftCounter
from pairfold.data.parsing.numbers import get_default_decimal_mark, get_majority, parse_plain_numbers
from pairfold.data.parsing.schema import CellFormat, ColumnSchema, Values
from pairfold.data.tables.single_row import parse_plain_cells
from pairfold.errors import InputError

log = logging.getLogger(__name__)
MAX_SWAPPED_DATE_FRACTION = 0.1  # of dates with the minority day/month order, which become missing values
NO_ROWS_MESSAGE = "The table has a header but no rows."


class NewTable:
    """A table `source` that is read with the training file's options, overridden by `reader_options`."""

    def __init__(
        self, source: Source, schema: dict[str, Any], required_columns: list[str], reader_options: dict[str, Any]
    ) -> None:
        self.source, self.schema, self.required_columns = source, schema, required_columns
        self.explicit_options = Reading(**reader_options).get_explicit_options()
        if "face_value" in self.explicit_options:
            raise InputError("dataset.face_value does not apply to new rows, which use the training schema.")
        inherited = {key: schema.get(key) for key in ("quotes", "encoding")} | {"header": "columns" not in schema}
        inherited["face_value"] = schema.get("separator") == "\t"  # so spaces inside cells are not separators
        self.reading = Reading(**{**inherited, **reader_options})

    def iter_chunks(self) -> Iterator[Cells]:
        """Yield the cells of the table in chunks, using the training column names if it has no header."""
        is_headerless = "columns" in self.schema and not self.reading.header
        for cells in read_chunks(
            self.source, self.required_columns, self.reading, explicit_options=self.explicit_options
        ):
            yield assign_training_names(cells, self.schema) if is_headerless else cells

    def get_default_format(self, cells: Cells) -> CellFormat:
        """Return the training file's format for `cells`, with its decimal mark only if the separator matches."""
        train_format = CellFormat(**self.schema.get("style", {}))
        has_same_separator = cells.separator == self.schema.get("separator")
        decimal = train_format.decimal if has_same_separator else get_default_decimal_mark(cells.separator)
        return CellFormat(
            decimal, train_format.first, self.reading.date_format or train_format.date_format, settled=True
        )


def read_new_rows(
    source: Source, schema: dict[str, Any], keep: Sequence[str] = (), **reader_options: Any
) -> Iterator[NewRows]:
    """Yield the features of `source` in chunks, parsed with `schema`, with the columns `keep` passed through.

    `reader_options` are fields of `Reading`, for a file whose format cannot be inferred.
    """
    column_schemas = [ColumnSchema.from_dict(saved) for saved in schema["fields"]]
    if isinstance(source, pd.DataFrame) and len(source) == 1 and not reader_options:
        yield _read_single_row(source, schema, column_schemas, keep)
    else:
        yield from _parse_chunks(
            NewTable(source, schema, [column_schema.name for column_schema in column_schemas], reader_options),
            column_schemas,
            keep,
            log.warning,
        )


def _read_single_row(
    row: pd.DataFrame, schema: dict[str, Any], column_schemas: list[ColumnSchema], keep: Sequence[str]
) -> NewRows:
    """Parse the one-row DataFrame `row`, using the general path only for cells that the fast path declines."""
    plain = parse_plain_cells(row, column_schemas, schema.get("style", {}).get("date_format"))
    remaining = [column_schema for column_schema in column_schemas if column_schema.name not in plain]
    features: dict[str, Values] = {name: values for parts in plain.values() for name, values in parts.items()}
    passthrough = pd.DataFrame(index=pd.RangeIndex(1))
    if remaining or keep:
        required_columns = [column_schema.name for column_schema in remaining] + as_list(keep)
        has_exact_names = row.columns.is_unique and set(required_columns) <= set(row.columns)
        table = NewTable(
            row[[*dict.fromkeys(required_columns)]] if has_exact_names else row, schema, required_columns, {}
        )
        [chunk] = _parse_chunks(table, remaining if has_exact_names else column_schemas, keep, log.warning)
        features |= {name: column.values for name, column in chunk.features.items()}
        passthrough = chunk.passthrough
    return NewRows(pd.DataFrame(add_weekdays(features, column_schemas), copy=False), passthrough)


def parse_new_cells(cells: Cells, schema: dict[str, Any], decimal: str | None) -> tuple[pd.DataFrame, list[str]]:
    """Apply `schema` to `cells`. Return the features, and the warnings that `read_new_rows` would log."""
    column_schemas = [ColumnSchema.from_dict(saved) for saved in schema["fields"]]
    table = NewTable(cells, schema, [column_schema.name for column_schema in column_schemas], {"decimal": decimal})
    warnings: list[str] = []
    [chunk] = _parse_chunks(table, column_schemas, (), warnings.append)
    return chunk.features, warnings


def _parse_chunks(
    table: NewTable, column_schemas: list[ColumnSchema], keep: Sequence[str], warn: Callable[[str], None]
) -> Iterator[NewRows]:
    """Yield the features of `table` one chunk at a time, and pass each warning to `warn`."""
    head, reading = list(islice(table.iter_chunks(), 2)), table.reading
    iter_chunks = partial(iter, head) if len(head) < 2 else table.iter_chunks
    if not head:
        raise InputError(NO_ROWS_MESSAGE)
    cell_formats = _infer_cell_formats(iter_chunks, column_schemas, table.get_default_format(head[0]), reading)
    if head[0].encoding != reading.encoding:
        for note in get_encoding_notes(head[0], reading):
            warn(note)
    del head

    n_rows, drift_counters = 0, [DriftCounter(column_schema) for column_schema in column_schemas]
    for cells in filter(len, iter_chunks()):
        features: dict[str, Values] = {}
        for (column_schema, column), cell_format, drift_counter in zip(
            _match_columns(cells, column_schemas), cell_formats, drift_counters, strict=True
        ):
            values, is_unparseable = column_schema.read(column, cell_format)
            drift_counter.update(column, values, is_unparseable)
            features |= column_schema.build_features(values, column)
        n_rows += len(cells)
        yield NewRows(pd.DataFrame(add_weekdays(features, column_schemas)), extract_raw_columns(cells, as_list(keep)))
    if not n_rows:
        raise InputError(NO_ROWS_MESSAGE)
    for note in get_non_data_notes(cells):
        warn(note)
    for drift_counter in drift_counters:
        for warning in drift_counter.iter_warnings(n_rows):
            warn(warning)


def assign_training_names(cells: Cells, schema: dict[str, Any]) -> Cells:
    """Name the columns of the headerless `cells` by their position in `schema`. The target column may be absent."""
    names = schema["columns"]
    if len(cells.names) == len(names) - 1:
        names = [name for name in names if name != schema["target"]]
    if len(cells.names) != len(names):
        raise InputError(
            f"The table has {format_count(len(cells.names), 'column')} and no header. It needs the "
            f"{len(names)} of the training file, with or without the target."
        )
    return replace(cells, table=cells.table.rename_columns(names))


def _match_columns(cells: Cells, column_schemas: list[ColumnSchema]) -> list[tuple[ColumnSchema, Column]]:
    """Pair each of `column_schemas` with its column in `cells`, and raise InputError if any is missing."""
    expected_names = {column_schema.name for column_schema in column_schemas}
    # If the schema has both 'x' and 'X', the column 'X' must not substitute for a missing 'x'.
    unclaimed_names = [name for name in cells.names if name not in expected_names]
    names, missing = [], []
    for column_schema in column_schemas:
        name = column_schema.name
        try:
            names.append(name if name in cells.names else match_name(name, unclaimed_names))
        except InputError:
            missing.append(f"'{name}'")
    if missing:
        raise InputError(
            f"The table lacks {format_count(len(missing), 'column')} that the model needs: {format_list(missing)}. "
            f"It has: {format_list(list(cells.names), 20)}."
        )
    return [(column_schema, cells.column(name)) for column_schema, name in zip(column_schemas, names, strict=True)]


def _infer_cell_formats(
    iter_chunks: Callable[[], Iterable[Cells]],
    column_schemas: list[ColumnSchema],
    default_format: CellFormat,
    reading: Reading,
) -> list[CellFormat]:
    """Return each column's format: the one that its cells indicate, else training's, else the other columns'."""
    date_format = default_format.date_format
    train_styles = [column_schema.style for column_schema in column_schemas]
    expects_point = default_format.decimal == "." and "," not in (reading.decimal, *train_styles)
    format_counts, drift_counters = _count_formats(iter_chunks(), column_schemas, date_format, skip_plain=expects_point)
    if expects_point and any(counts[","] for counts in format_counts.values()):  # so the points must be counted too
        format_counts, drift_counters = _count_formats(iter_chunks(), column_schemas, date_format, skip_plain=False)

    votes = Counter(majority for counts in format_counts.values() if (majority := get_majority(counts)))
    decimal = reading.decimal or get_majority(Counter({mark: votes[mark] for mark in ".,"})) or default_format.decimal
    date_order = get_majority(Counter(day=votes["day"], month=votes["month"])) or default_format.first
    cell_formats = []
    for column_schema in column_schemas:
        counts = format_counts[column_schema.name]
        _check_column_compatible(drift_counters[column_schema.name], counts, date_format)
        majority = get_majority(counts)
        if column_schema.kind == "date":
            cell_format = replace(default_format, first=majority or column_schema.style or date_order)
        else:
            cell_format = replace(default_format, decimal=majority or reading.decimal or column_schema.style or decimal)
        cell_formats.append(cell_format)
    return cell_formats


def _count_formats(
    chunks: Iterable[Cells], column_schemas: list[ColumnSchema], date_format: str | None, skip_plain: bool
) -> tuple[dict[str, Counter[str]], dict[str, DriftCounter]]:
    """Count, for each column of `chunks`, the decimal marks or date orders seen and the unparseable cells.

    With `skip_plain`, decimal points are not counted in columns of plain numbers, which is faster.
    """
    format_counts: dict[str, Counter[str]] = {column_schema.name: Counter() for column_schema in column_schemas}
    drift_counters = {column_schema.name: DriftCounter(column_schema) for column_schema in column_schemas}
    for cells in chunks:
        for column_schema, column in _match_columns(cells, column_schemas):
            may_skip = (
                skip_plain and column_schema.kind == "number" and not column_schema.scales and column_schema.sign != "%"
            )
            if may_skip and (numbers := parse_plain_numbers(column, ".")) is not None:
                drift_counters[column_schema.name].n_present += int(pd.notna(numbers).sum())
            elif column_schema.kind != "category":
                format_counts[column_schema.name] += column_schema.count_formats(column, date_format)
                drift_counters[column_schema.name].update(
                    column, *column_schema.read(column, CellFormat(".", "day", date_format))
                )
    return format_counts, drift_counters


def _check_column_compatible(drift_counter: DriftCounter, format_counts: Counter[str], date_format: str | None) -> None:
    """Raise InputError if a column mixes date orders, or if most of it cannot be parsed as its training type."""
    column_schema = drift_counter.column_schema
    if column_schema.kind == "date":
        explicit_order = get_date_order(date_format)
        date_order = explicit_order or max(("day", "month"), key=format_counts.__getitem__)
        other_order = "day" if date_order == "month" else "month"
        if format_counts[other_order] > MAX_SWAPPED_DATE_FRACTION * format_counts.total():
            conflict = f"dataset.date_format is {date_format}" if explicit_order else f"others have the {date_order}"
            raise InputError(
                f"Column '{column_schema.name}' has {format_count(format_counts[other_order], 'date')} with the "
                f"{other_order} first, but {conflict}. Use one format for all dates, and set it as dataset.date_format."
            )
    if drift_counter.unparseable.count > drift_counter.n_present:
        raise InputError(
            f"{drift_counter.unparseable.first_cell}, is not a {column_schema.type_description}, "
            "as that column was in training."
        )
