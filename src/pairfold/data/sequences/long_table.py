"""Parse a long table: one row per step, with a sequence id, a time, the channel values and the label."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pairfold.data.column_lookup import resolve_column_roles
from pairfold.data.io.cells import Cells, Column, extract_raw_columns
from pairfold.data.io.column_names import normalize_name
from pairfold.data.io.notes import get_file_notes
from pairfold.data.io.options import Reading, format_list
from pairfold.data.parsing.categories import parse_labels
from pairfold.data.parsing.numbers import infer_decimal_mark, parse_numbers
from pairfold.data.parsing.schema import CellFormat
from pairfold.data.sequences.padded import ParsedSequences, interpolate_missing_values
from pairfold.data.tables.split_keys import read_times
from pairfold.errors import InputError

SIGN_PATTERN = r"(?P<sign>[%\p{Sc}])"


@dataclass
class ColumnRoles:
    """The names of a long table's columns, by role."""

    id: str
    time: str | None  # default: the column called `time`, if any
    channels: list[str]  # default: all other numeric columns
    target: str | None = None
    group: str | None = None
    drop: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)


def read_long_table(cells: Cells, roles: ColumnRoles, reading: Reading, default_decimal: str | None) -> ParsedSequences:
    """Parse `cells` into sequences, using the columns in `roles`.

    `default_decimal` is the decimal mark unless `reading` or the cells indicate another.
    """
    time = roles.time or next((name for name in cells.names if normalize_name(name) == "time"), None)
    role_columns = resolve_column_roles(cells, **vars(roles) | {"time": time, "keep": None})
    notes = []
    for target in role_columns["target"]:
        notes += get_file_notes(cells, target, reading)
    decimal = reading.decimal or infer_decimal_mark(map(cells.column, cells.names), default_decimal)

    ids = cells.column(role_columns["id"][0])
    if ids.text.null_count:
        raise InputError(
            f"Every row needs an id, but there is {ids.describe_first_cell(np.array(ids.text.is_null()))}."
        )
    sequence_codes, names = pd.factorize(ids.text.to_pandas())
    if time:
        order = _order_steps(sequence_codes, cells.column(time), CellFormat(decimal, None, reading.date_format))
    else:
        order = sequence_codes.argsort(kind="stable")
        notes.append("Steps are taken in the file's order, since dataset.time names no column.")
    channels, channel_notes = _parse_channels(cells, role_columns, decimal)
    steps = np.column_stack(list(channels.values()))[order]
    values, missing_notes = interpolate_missing_values(
        np.split(steps, np.bincount(sequence_codes).cumsum()[:-1]), [f"the sequence '{name}'" for name in names]
    )
    is_first = ~pd.Index(sequence_codes).duplicated()
    labels, groups = (
        _get_sequence_values(cells.column(role_columns[key][0]), sequence_codes, names) if role_columns[key] else None
        for key in ("target", "group")
    )
    return ParsedSequences(
        values,
        int(np.bincount(sequence_codes).max()),
        list(channels),
        np.flatnonzero(is_first),
        extract_raw_columns(cells[is_first], [ids.name, *roles.keep]),
        notes + channel_notes + missing_notes,
        labels,
        groups,
        decimal=decimal,
        constant_columns=_select_constant_columns(
            cells, sequence_codes, is_first, role_columns["target"] + role_columns["channels"] + role_columns["drop"]
        ),
        schema={"id": ids.name, "time": time, "signs": [_detect_signs(cells.column(name)) for name in channels]},
    )


def _select_constant_columns(
    cells: Cells, sequence_codes: np.ndarray, is_first: np.ndarray, excluded: list[str]
) -> Cells:
    """Return the columns of `cells`, except `excluded`, that are constant within each sequence, one row for each."""
    first = np.flatnonzero(is_first)[sequence_codes]
    columns = (cells.column(name) for name in cells.names if name not in excluded)
    names = [column.name for column in columns if column[first].values.equals(column.values)]
    return replace(cells, table=cells.table.select(names))[is_first]


def _order_steps(sequence_codes: np.ndarray, column: Column, style: CellFormat) -> np.ndarray:
    """Return the row order that sorts by `sequence_codes` and then by the times in `column`, which must not repeat."""
    times = read_times(column, style)
    if (is_duplicate := pd.DataFrame({"sequence": sequence_codes, "time": times}).duplicated().to_numpy()).any():
        raise InputError(
            f"A sequence has two rows for the time {column.describe_first_cell(is_duplicate)}. "
            "Each step needs one row, with a column for each channel."
        )
    return np.lexsort((times, sequence_codes))


def _parse_channels(
    cells: Cells, role_columns: dict[str, list[str]], decimal: str | None
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Parse the requested channels of `cells`, or all numeric columns without a role. Return them and notes."""
    assigned = {name for names in role_columns.values() for name in names}
    channels, excluded = {}, []
    for name in role_columns["channels"] or [name for name in cells.names if name not in assigned]:
        column = cells.column(name)
        numbers, is_unparseable = parse_numbers(column, decimal)
        is_row_number = name.startswith("unnamed ")  # an index column written by pandas or R
        if not role_columns["channels"] and (is_row_number or np.isnan(numbers).all()):
            if not cells.is_empty(name):
                excluded.append(name)
        elif is_unparseable.any():
            raise InputError(
                f"A channel must be numeric, but there is {column.describe_first_cell(is_unparseable)}. "
                "Correct it, or leave the column out with dataset.drop."
            )
        else:
            channels[name] = numbers
    if not channels:
        raise InputError("The table has no numeric column to use as a channel.")
    notes = [f"Dropped as non-numeric or unnamed: {format_list(excluded)}."] if excluded else []
    return channels, notes


def _detect_signs(column: Column) -> str:
    """Return the percent and currency signs in a sample of `column`, as one string."""
    [signs] = pc.extract_regex(column.sample(1000).text, SIGN_PATTERN).flatten()
    return "".join(sorted(signs.drop_null().unique().to_pylist()))


def _get_sequence_values(column: Column, sequence_codes: np.ndarray, names: pd.Index) -> Column:
    """Return the single value that each sequence has in `column`. Some rows of a sequence may be blank."""
    codes = parse_labels(column).codes
    order = np.lexsort((codes < 0, sequence_codes))
    representatives = order[np.searchsorted(sequence_codes[order], np.arange(len(names)))]
    if (differs := (codes >= 0) & (codes != codes[representatives][sequence_codes])).any():
        raise InputError(
            f"The sequence '{names[sequence_codes[differs.argmax()]]}' needs one '{column.name}', "
            f"but has a second: {column.describe_first_cell(differs)}."
        )
    return column[representatives]
