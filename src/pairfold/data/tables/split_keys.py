"""Read the group and time columns that folds are split by, and list the candidates for `auto`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pairfold.data.io.cells import Cells, Column
from pairfold.data.io.column_names import tokenize_name
from pairfold.data.io.options import format_count
from pairfold.data.parsing.calendar_columns import TIME_SEPARATOR, find_calendars, parse_calendar_numbers
from pairfold.data.parsing.categories import parse_labels
from pairfold.data.parsing.dates import convert_to_days
from pairfold.data.parsing.numbers import NO_SIGN
from pairfold.data.parsing.schema import CellFormat, ColumnSchema, Values
from pairfold.data.parsing.type_inference import infer_column_schema, infer_time_schema
from pairfold.data.splitting.groups import GroupCandidate
from pairfold.data.splitting.strategy import AUTO, is_near_setting
from pairfold.data.splitting.time_order import TimeColumn
from pairfold.errors import InputError

GROUP_PART_PATTERN = re.compile(r"(trim|part)([1-9]):(.+)", re.DOTALL)  # a value of dataset.group
LAST_PART_PATTERN = r"[^\pL\pN]+[\pL\pN]*$|\pL+$|\pN+$"
MAX_TRIMMED_PARTS = 4
MAX_CANDIDATES = 100
MAX_MISSING_TIME_FRACTION = 0.05  # of a table's rows
ID_SUFFIX = r"( (id|no|nr|num|number|index|idx|code|name|#))?"
SUBJECT_NAME_PATTERN = re.compile(
    rf"(.* )?(animal|author|client|customer|participant|patient|person|speaker|student|subject|user)(id)?{ID_SUFFIX}"
)
TIME_NAME_PATTERN = re.compile(
    rf"(.* )?(date|datetime|day|epoch|hour|month|period|quarter|step|t|tick|time|timestamp|ts|week|year|yr){ID_SUFFIX}"
)
NON_OBSERVATION_TOKENS = {"birth", "birthdate", "birthday", "born", "dob", "built", "per", "spent", "total"}
MAX_CYCLE_LENGTH = 60  # numbers up to this may be cyclic, such as the hour or the week of the year


def get_group_column_name(group: str | None) -> str | None:
    """Return the column that the setting `group` removes from the features, if any."""
    return None if group == AUTO or is_near_setting(group) or GROUP_PART_PATTERN.fullmatch(str(group)) else group


def extract_group_column(cells: Cells, group: str | None) -> Column | None:
    """Return the group values in `cells` for the setting `group`, or None if it names no column.

    `trim2:sample` is the column `sample` without the last two parts of each cell, and `part2:sample` is the second part
    from the end.
    """
    if not (match := GROUP_PART_PATTERN.fullmatch(str(group))):
        return None if get_group_column_name(group) is None else cells.column(str(group))
    column = cells.column(match[3])
    text = column.text
    for _ in range(int(match[2]) - 1):
        text = _trim_last_part(text)
    group_column = replace(
        column, name=match[0], values=_trim_last_part(text) if match[1] == "trim" else _extract_last_part(text)
    )
    if len(group_column.dictionary_array.dictionary) == len(group_column) - group_column.text.null_count:
        raise InputError(
            f"dataset.group={group} leaves every row in a group of its own: '{column.text[0].as_py() or ''}' becomes "
            f"'{group_column.text[0].as_py() or ''}'. trim2: removes the last two parts; part2: keeps the last but one."
        )
    return group_column


def read_groups(column: Column, cased: bool = False) -> tuple[np.ndarray, str]:
    """Return the group codes of `column`, from 0, and a note. Each row with a missing value is its own group."""
    codes = parse_labels(column, cased=cased).codes
    n_groups, is_missing = int(codes.max()) + 1, codes < 0
    if n_groups < 2:
        raise InputError(f"dataset.group needs at least two groups, but '{column.name}' has {n_groups}.")
    note = f"Each of the {n_groups:,} groups in '{column.name}' stays on one side of every split."
    missing_note = (
        f" Missing a group, and so in a group of their own: {format_count(int(is_missing.sum()), 'row')}."
        if is_missing.any()
        else ""
    )
    return pd.factorize(np.where(is_missing, -1 - np.arange(len(codes)), codes))[0], note + missing_note


def read_times(
    column: Column, cell_format: CellFormat, column_schema: ColumnSchema | None = None, max_missing_fraction: float = 0
) -> np.ndarray:
    """Parse `column` as times: numbers unchanged, and dates in days. At most `max_missing_fraction` may be NaN."""
    column_schema = column_schema or infer_column_schema(column, cell_format.date_format, cell_format.decimal)
    if column_schema.kind == "category":  # such as a DataFrame's categories of years
        column_schema = infer_column_schema(
            Column(column.name, column.text, column.lines), cell_format.date_format, cell_format.decimal
        )
    values, _ = (ColumnSchema(column.name, "number") if column_schema.kind == "category" else column_schema).read(
        column, cell_format
    )
    times = convert_to_days(np.asarray(values)) if column_schema.kind == "date" else np.asarray(values)
    return _check_times(times, column, max_missing_fraction)


def read_composite_times(
    columns: Sequence[Column],
    cell_format: CellFormat,
    column_schemas: Mapping[str, ColumnSchema],
    max_missing_fraction: float,
) -> np.ndarray:
    """Return numbers that order the rows by the first of `columns`, then by the second, and so on.

    At most `max_missing_fraction` of the rows may lack a value in any of them, which gives NaN.
    """
    times = np.zeros(len(columns[0]))
    for column in columns:
        column_schema = column_schemas.get(column.name) or infer_time_schema(column, cell_format)
        is_date = column_schema.kind == "date"
        values = np.asarray(column_schema.read(column, cell_format)[0]) if is_date else parse_calendar_numbers(column)
        ranks, distinct = pd.factorize(values, sort=True)
        times = times * len(distinct) + np.where(ranks < 0, np.nan, ranks)
        if np.isnan(times).mean() > max_missing_fraction:
            break
    return _check_times(times, column, max_missing_fraction)


def _check_times(times: np.ndarray, column: Column, max_missing_fraction: float) -> np.ndarray:
    """Return `times`, or raise InputError for `column` if they are constant or over `max_missing_fraction` are NaN."""
    if np.isnan(times).mean() > max_missing_fraction:
        scope = f"{1 - max_missing_fraction:.0%} of the rows" if max_missing_fraction else "every row"
        raise InputError(
            f"dataset.time needs a number or a date in {scope}, but finds "
            f"{column.describe_first_cell(np.isnan(times))}. "
            "Correct it, or set dataset.date_format or dataset.skip_lines."
        )
    if np.nanmin(times) == np.nanmax(times):
        raise InputError(f"dataset.time needs at least two different times, but '{column.name}' has one.")
    return times


def list_group_candidates(features: Mapping[str, Values], other_columns: list[Column]) -> list[GroupCandidate]:
    """List the categorical, text and integer `features` as group candidates, with `other_columns` and their parts."""
    candidates = [
        candidate for column in other_columns[:MAX_CANDIDATES] for candidate in _iter_identifier_candidates(column)
    ]
    for name, values in sorted(features.items(), key=lambda item: not isinstance(item[1], pd.Categorical)):
        if len(candidates) >= MAX_CANDIDATES:
            break
        if isinstance(values, pd.Categorical):
            candidates.append(_make_candidate(name, values.codes.astype(np.int32)))
        elif isinstance(values.dtype, pd.StringDtype):
            candidates.append(_make_candidate(name, pd.factorize(values)[0].astype(np.int32)))
        elif isinstance(values, np.ndarray) and values.dtype != object and _is_integral(values):
            candidates.append(
                _make_candidate(name, pd.factorize(values, sort=True)[0].astype(np.int32), is_numeric=True)
            )
    return candidates


def iter_time_candidates(
    column_schemas: Mapping[str, ColumnSchema], cells: Cells, cell_format: CellFormat, features: Mapping[str, Values]
) -> Iterator[TimeColumn]:
    """Yield the possible times in `cells`: dates, unitless and non-cyclic numbers named like one, and calendar columns.

    A date that is among the parsed `features` is not parsed again.
    """
    column_schemas = {
        name: column_schema
        for name, column_schema in column_schemas.items()
        if NON_OBSERVATION_TOKENS.isdisjoint(tokenize_name(name))
    }
    for calendar in find_calendars(column_schemas, cells):
        names = [*calendar.values()]
        try:
            columns = [*map(cells.column, names)]
            times = read_composite_times(columns, cell_format, column_schemas, MAX_MISSING_TIME_FRACTION)
        except InputError:
            continue
        if calendar.keys().isdisjoint({"date", "day", "day of year"}):
            # The season may explain the residuals. It alternates between the halves from year to year, so both see it.
            halves = sum(map(parse_calendar_numbers, columns), np.zeros(len(times))) % 2
            yield TimeColumn(TIME_SEPARATOR.join(names), times, False, names[:1], names, halves)
        else:  # as for a date, only cycles within a week may
            trend_features = [name for unit, name in calendar.items() if unit not in ("hour", "minute")]
            yield TimeColumn(TIME_SEPARATOR.join(names), times, True, trend_features, names)
    for name, column_schema in column_schemas.items():
        is_date = column_schema.kind == "date"
        if not (is_date or TIME_NAME_PATTERN.fullmatch(" ".join(tokenize_name(name)))):
            continue
        if column_schema.unit or column_schema.sign not in ("", NO_SIGN):
            continue
        try:
            if is_date and name in features:
                times = _check_times(np.asarray(features[name]), cells.column(name), MAX_MISSING_TIME_FRACTION)
            else:
                times = read_times(cells.column(name), cell_format, column_schema, MAX_MISSING_TIME_FRACTION)
        except InputError:
            continue
        observed = times[~np.isnan(times)]
        is_sorted = (np.diff(observed) >= 0).all() or (np.diff(observed) <= 0).all()
        if is_sorted or (observed.max() > MAX_CYCLE_LENGTH and (is_date or _is_integral(observed))):
            month_features = [feature for feature, part in column_schema.parts.items() if part == "month"]
            yield TimeColumn(name, times, is_date, [name, *month_features])


def _iter_identifier_candidates(column: Column) -> Iterator[GroupCandidate]:
    """Yield the non-feature `column` as a group candidate, and its parts and prefixes if it holds identifiers."""
    codes, text = column.dictionary_array.indices.fill_null(-1).to_numpy(), column.dictionary_array.dictionary
    if not len(text):
        return
    if pc.all(pc.match_substring_regex(text[:100], r"^-?[\d.,]+$")).as_py():
        numbers = pd.to_numeric(text.to_pandas(), errors="coerce").to_numpy(float)
        if _is_integral(numbers):
            yield _make_candidate(column.name, np.append(numbers.argsort().argsort(), -1)[codes], is_numeric=True)
        return
    yield _make_candidate(column.name, codes)
    if len(text) < len(column) / 20 or pc.mean(pc.utf8_length(text[:100])).as_py() > 80:  # not identifiers
        return
    for n_parts in range(1, MAX_TRIMMED_PARTS + 1):
        parts, prefixes = _extract_last_part(text).dictionary_encode(), _trim_last_part(text).dictionary_encode()
        description = f"a part of '{column.name}', such as '{parts.dictionary[0]}'"
        part_codes = np.append(parts.indices.to_numpy(), -1)[codes]
        if len(parts.dictionary) < len(text):  # a part that is unique to each value groups nothing new
            yield GroupCandidate(f"part{n_parts}:{column.name}", description, part_codes)
        codes, text = np.append(prefixes.indices.to_numpy(), -1)[codes], prefixes.dictionary
        yield GroupCandidate(
            f"trim{n_parts}:{column.name}", f"the start of '{column.name}', such as '{text[0]}'", codes
        )


def _make_candidate(name: str, codes: np.ndarray, is_numeric: bool = False) -> GroupCandidate:
    """Return the candidate for the column `name`, marked as likely if it is named like a subject id."""
    return GroupCandidate(
        name,
        f"'{name}'",
        codes,
        is_numeric,
        is_likely_group=bool(SUBJECT_NAME_PATTERN.fullmatch(" ".join(tokenize_name(name)))),
    )


def _trim_last_part(text: pa.Array) -> pa.Array:
    """Remove the last part of each identifier in `text`."""
    return pc.replace_substring_regex(text, LAST_PART_PATTERN, "", max_replacements=1)


def _extract_last_part(text: pa.Array) -> pa.Array:
    """Return the last part of each identifier in `text`, without its separator."""
    parts = pc.struct_field(pc.extract_regex(text, f"(?P<part>{LAST_PART_PATTERN}|$)"), "part")
    return pc.replace_substring_regex(parts, r"^[^\pL\pN]+", "")


def _is_integral(values: np.ndarray) -> bool:
    """Return whether none of `values` has a fractional part, checking the first 100 first for speed."""
    return not any((part % 1 > 0).any() for part in (values[:100], values))
