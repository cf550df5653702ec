"""Infer whether a column is numeric, a date or categorical."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairfold.data.io.cells import Column, match_regex
from pairfold.data.io.column_names import tokenize_name
from pairfold.data.parsing.dates import (
    EXCEL_SERIAL,
    MISSING_DATE_NUMBERS,
    UNIX_UNITS,
    convert_compact_dates,
    convert_unix_times,
    fit_date_range,
    get_unix_ticks,
    is_date_column,
)
from pairfold.data.parsing.identifiers import is_identifier_name
from pairfold.data.parsing.numbers import NO_SIGN, has_other_sign, infer_sign, is_missing, parse_numbers
from pairfold.data.parsing.periods import infer_century
from pairfold.data.parsing.schema import CellFormat, ColumnSchema, mask_digits
from pairfold.data.parsing.units import find_units

SAMPLE_SIZE = 1000
LOW_CARDINALITY = 10  # up to this many distinct numbers plus a word, as in 0, 1, 2, 3+, are categorical
MAX_OPTIONS = 20  # of a multi-select question
COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
NUMERIC_DATE = rf"^({COMPACT_DATE}|{EXCEL_SERIAL}|2958465)$"
WITH_UNIT = r"^[-+]?\d[\d.,]* ?(?P<unit>[\pL°][\pL/²³]*)$"
TIME_TOKEN = re.compile(r"(year|yr|month|week|day|date|hour|hr|minute|min|second|sec|time|age)s?")
# Matches the tokens of a column name, joined by spaces, that suggests a point in time.
TIMESTAMP_NAME = re.compile(
    r"\b(\w*(time|date|stamp)|time\w*|date\w*|unix\w*|epoch\w*|t|ts|dt|utc|when|day|month|period|\w*mm(dd)?|ym|"
    r"created|updated|modified|deadline|expires|expiry|datum|fecha|zeit\w*)\b|\b(at|on|start|end|seen|login)$|^\w+ed$"
)
# Matches the tokens of a column name that suggests an amount, which is no time even if the table is sorted by it.
AMOUNT_NAME = re.compile(
    r"\b(amount|asset|balance|budget|byte|cap|cost|count|debt|earning|expense|gdp|gross|income|population|price|profit|"
    r"revenue|salary|sales|size|spend|total|turnover|valuation|view|volume|worth|usd|eur|gbp)s?\b"
)
UNIX_TIME_RANGE = np.array(["1990", "2050"], "datetime64[Y]")
SERIAL_DATE_RANGE = (32874, 51136)  # 1990 to 2039, as a spreadsheet's day numbers
LAST_YEAR = np.datetime64("9999")
COMPACT_DATE_RANGE = np.array(["1850", "2101"], "datetime64[Y]")


def refine_date_schema(schema: ColumnSchema, column: Column, date_format: str | None) -> ColumnSchema:
    """Return `schema`, extended to dates that `column` writes as numbers and to its sentinel dates.

    This applies to features and times. A target that is a Unix time stays a number.
    """
    sample, is_date = column.sample(SAMPLE_SIZE), schema.kind == "date"
    may_be_numeric = not pa.types.is_dictionary(column.values.type) and not (is_date and date_format)
    if may_be_numeric and (notation := _infer_date_notation(sample, is_date)):
        schema = ColumnSchema(column.name, "date", notation=notation)
    elif schema.kind == "number" and _has_serial_dates(sample):
        schema = ColumnSchema(column.name, "date")
    if schema.kind != "date":
        return schema
    return replace(
        schema, date_range=fit_date_range(np.asarray(schema.read(sample, CellFormat(".", "day", date_format))[0]))
    )


def infer_time_schema(column: Column, cell_format: CellFormat) -> ColumnSchema:
    """Infer the schema of `column`, which is not a feature but may be the time."""
    schema = infer_column_schema(column, cell_format.date_format, cell_format.decimal)
    return refine_date_schema(schema, column, cell_format.date_format)


def _infer_date_notation(sample: Column, is_date: bool) -> str:
    """Return "compact" or "unix" if the numbers of `sample` are dates in that notation, and otherwise "".

    Unless `is_date`, a Unix time needs a fitting name or ascending order, since an amount may have the same range.
    """
    if sample.is_numeric:
        if (pc.max(sample.values).as_py() or 0) < 1e5:
            return ""
    elif not match_regex(sample.values.cast(pa.string()), r"^ *(\d{6}|\d\.?\d*[eE]\+?(0?9|1\d))").any():
        return ""
    numbers, unparseable = parse_numbers(sample)
    numbers = numbers[~np.isnan(numbers) & ~np.isin(numbers, MISSING_DATE_NUMBERS)]
    tokens = tokenize_name(sample.name)
    has_time_name = is_date or bool(TIMESTAMP_NAME.search(" ".join(tokens)))
    if unparseable.sum() >= 0.1 * len(numbers):
        return ""
    if is_identifier_name(sample.name) and not has_time_name:
        return ""

    has_days = numbers.min() >= 1e7 and len(np.unique(numbers)) > LOW_CARDINALITY
    if (has_time_name or has_days) and _are_within(convert_compact_dates(numbers), COMPACT_DATE_RANGE):
        return "compact"
    # The unit in a name such as response_time_ns must be that of the Unix time.
    has_other_unit = any(get_unix_ticks(numbers.min()) != UNIX_UNITS[token] for token in tokens if token in UNIX_UNITS)
    is_ascending = len(np.unique(numbers)) > LOW_CARDINALITY and (np.diff(numbers) >= 0).all()
    is_plausible = (has_time_name or (is_ascending and not AMOUNT_NAME.search(" ".join(tokens)))) and not has_other_unit
    return "unix" if is_plausible and _are_within(convert_unix_times(numbers), UNIX_TIME_RANGE) else ""


def _has_serial_dates(sample: Column) -> bool:
    """Return whether `sample` is named like a date, and holds a spreadsheet's day numbers of recent years."""
    name = " ".join(tokenize_name(sample.name))
    if not TIMESTAMP_NAME.search(name) or "time" in name.replace("timestamp", ""):  # a duration may have that range
        return False
    days = parse_numbers(sample, ".")[0]
    days = days[~np.isnan(days)]
    return bool(len(days) and days.min() >= SERIAL_DATE_RANGE[0] and days.max() < SERIAL_DATE_RANGE[1])


def _are_within(timestamps: np.ndarray, bounds: np.ndarray) -> bool:
    """Return whether 99% of `timestamps` lie within `bounds`, ignoring sentinels in the year 9999 if any others do."""
    is_within = (timestamps >= bounds[0]) & (timestamps < bounds[1])
    return bool(is_within.any() and (is_within | (timestamps.astype("datetime64[Y]") == LAST_YEAR)).mean() >= 0.99)


def infer_column_schema(
    column: Column, date_format: str | None, decimal: str | None = ".", face_value: bool = False
) -> ColumnSchema:
    """Infer the type and notation of `column`. `decimal` is the decimal mark of the file's other columns."""
    name, arrow_type = column.name, column.values.type
    if pa.types.is_dictionary(arrow_type):
        return ColumnSchema(name, "category")
    if pa.types.is_timestamp(arrow_type):
        return ColumnSchema(name, "date")
    sample = column.sample(SAMPLE_SIZE)
    numbers, unparseable = parse_numbers(sample)
    if not pa.types.is_floating(arrow_type) and _has_long_integers(sample):
        return ColumnSchema(name, "category")
    if not face_value and is_code_column(column, decimal):
        return ColumnSchema(name, "category")
    all_numeric = not unparseable.any() and not np.isnan(numbers).all()
    if all_numeric and "date" in tokenize_name(name) and match_regex(sample.text, NUMERIC_DATE).all():
        return ColumnSchema(name, "date")
    if not all_numeric and not _is_mostly_numeric(sample, numbers, unparseable):
        if is_date_column(sample, date_format):
            return ColumnSchema(name, "date")
        if not face_value and (century := infer_century(column, sample)):
            return ColumnSchema(name, "date", century=century)
    schema = ColumnSchema(name, "number", _find_single_unit(sample)) if face_value else infer_number_schema(column)
    if all_numeric:
        return schema
    phrases = mask_digits(sample) if schema.unit and not face_value else sample  # each other unit is one phrase
    if _is_mostly_numeric(phrases, *schema.read_numbers(sample, CellFormat("."))):
        return schema
    return ColumnSchema(name, "category")


def infer_number_schema(column: Column, forced: bool = False) -> ColumnSchema:
    """Infer the unit and sign of the numeric `column`. If `forced`, the schema accepts every unit and sign in it."""
    sample = column if forced else column.sample(SAMPLE_SIZE)
    if column.is_numeric or not match_regex(sample.text, r"[^-+\d.,]").any():
        return ColumnSchema(column.name, "number", sign=NO_SIGN, minus_last=_has_trailing_minus(column))
    sign = infer_sign(column.sample(SAMPLE_SIZE))
    if forced and (has_other_sign(column, sign) & match_regex(column.text, r"\d")).any():
        sign = ""
    unit, scales = find_units(sample, forced)
    return ColumnSchema(column.name, "number", unit, scales, sign, _has_trailing_minus(column))


def is_code_column(column: Column, decimal: str | None) -> bool:
    """Return whether the digits in `column` are labels: zero-padded codes or multi-select answers.

    If `decimal` may be a comma, 1,2 is a number unless the column also has cells such as 1,2,3.
    """
    if is_multi_select(column):
        return decimal == "." or bool(parse_numbers(column.sample(SAMPLE_SIZE))[1].any())
    return _has_zero_padded_codes(column)


def is_multi_select(column: Column) -> bool:
    """Return whether `column` holds lists of selected options, such as 1,3.

    The options must be a few small integers, distinct within a cell, and not just halves or quarters such as 3,5.
    """
    if column.is_numeric:
        return False
    text = column.sample(SAMPLE_SIZE).text
    if not match_regex(text, "[,;|]").any():
        return False
    text = text.filter(~is_missing(text)).unique()
    if not match_regex(text, r"^\d\d?( ?[,;|] ?[1-9]\d?)*$").all():
        return False
    selections = [re.findall(r"\d+", cell) for cell in text.to_pylist()]
    later_options = {option for options in selections for option in options[1:]}
    may_be_decimals = later_options <= {"5", "25", "75"}
    has_duplicates = any(len(set(options)) < len(options) for options in selections)
    return not may_be_decimals and not has_duplicates and len(set().union(*selections)) <= MAX_OPTIONS


def _has_trailing_minus(column: Column) -> bool:
    """Return whether `column` writes negative amounts as 12.50-.

    A few integers with a trailing minus are school grades such as 2-, or open ranges such as 65-.
    """
    if not pa.types.is_string(column.values.type):
        return False
    text = column.values.filter(pc.ends_with(pc.ascii_rtrim_whitespace(column.values), "-")).unique()
    return bool(match_regex(text, r"\d[.,]\d+ ?-").any() or match_regex(text, r"\d ?-").sum() > LOW_CARDINALITY)


def _has_long_integers(sample: Column) -> bool:
    """Return whether `sample` holds integers of 17 or more digits, which float64 would round."""
    return len(sample) > 0 and bool(match_regex(sample.text[:50], r"^\d{17,}$").all())


def _has_zero_padded_codes(column: Column) -> bool:
    """Return whether `column` holds recurring fixed-width codes such as 01234, and is not named as a time."""
    if column.is_numeric or any(map(TIME_TOKEN.fullmatch, tokenize_name(column.name))):
        return False
    sample = column.sample(SAMPLE_SIZE)
    if match_regex(sample.text, r"^0\d+$").sum() < 3:
        return False
    digits = sample.text.filter(match_regex(sample.text, r"^\d+$"))
    is_fixed_width = np.bincount(pc.utf8_length(digits).to_numpy()).max() > 0.9 * np.sum(~is_missing(sample.text))
    return bool(is_fixed_width and 2 * len(column.dictionary_array.dictionary) <= len(column) - column.text.null_count)


def _is_mostly_numeric(sample: Column, numbers: np.ndarray, unparseable: np.ndarray) -> bool:
    """Return whether `sample` has many distinct `numbers`, and its `unparseable` cells are rare or a few phrases."""
    numbers = numbers[~np.isnan(numbers)]
    if len(np.unique(numbers)) <= LOW_CARDINALITY:
        return False
    return bool(unparseable.sum() <= 0.1 * len(numbers)) or len(sample.text.filter(unparseable).unique()) <= 3


def _find_single_unit(sample: Column) -> str:
    """Return the only unit in `sample` if over 90% of its cells have it, and otherwise an empty string."""
    text = sample.text.filter(~is_missing(sample.text))
    units = pc.struct_field(pc.extract_regex(text, WITH_UNIT), "unit").drop_null()
    is_shared = len(units) > 0.9 * len(text) and len(units.unique()) == 1
    return units[0].as_py() if is_shared else ""


def select_date_parts(name: str, parts: dict[str, np.ndarray]) -> dict[str, str]:
    """Map feature names for the date column `name` to its useful `parts`: the day count, and each completed cycle."""
    is_present = ~np.isnan(parts["days"])
    days = np.unique(parts["days"][is_present])
    span, min_step = (days[-1] - days[0], np.diff(days).min()) if len(days) > 1 else (0, 0)
    is_useful = {"days": True, "month": span > 365, "weekday": span > 7 > min_step, "hour": span > 1}
    selected = [part for part in parts if is_useful[part] and span and np.ptp(parts[part][is_present])]
    return {name if part == "days" else f"{name} ({part})": part for part in selected or ["days"]}
