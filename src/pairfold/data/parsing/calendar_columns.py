"""Find a time that is stored over several columns, such as year, month, day and hour, and derive its weekday."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pairfold.data.io.cells import Cells, Column
from pairfold.data.io.column_names import normalize_name, tokenize_name
from pairfold.data.parsing.dates import assemble_timestamps, compute_weekdays
from pairfold.data.parsing.numbers import parse_numbers
from pairfold.data.parsing.periods import MONTH, MONTHS
from pairfold.data.parsing.schema import ColumnSchema, Values


class CalendarUnit(NamedTuple):
    """How to recognise the column that holds one unit of a time."""

    name_pattern: str
    max_range: tuple[int, int]  # bounds on the column's maximum
    subdivisions: tuple[str, ...] = ()  # the units that may follow it, in order of preference


UNITS = {
    "year": CalendarUnit(
        "year|yr|yyyy|yy|y|a[nñ]o|anno|ann[ée]e|jahr|年", (0, 2200), ("month", "day of year", "week", "quarter")
    ),
    "month": CalendarUnit("month( ?of ?year)?|mo?n?th|mon|mo|mm|m|m[eê]se?|mois|monat|月", (1, 12), ("day",)),
    # A maximum of 7 or less indicates the day of the week.
    "day": CalendarUnit(
        "day( ?of ?month| in month)?|mday|dom|dd|dy|d|d[ií]a|giorno|jour|tag|date$|日", (8, 31), ("hour",)
    ),
    "day of year": CalendarUnit("(julian )?day( ?of ?year)?|doy|[jy]day", (32, 366), ("hour",)),
    "week": CalendarUnit("week( ?of ?year)?|wk", (1, 53)),
    "quarter": CalendarUnit("quarter|qtr", (1, 4)),
    "hour": CalendarUnit(
        "(hour|time)( ?of ?day)?|hr|hh|h|hhmm|h?ora|heure|stunde|uhrzeit|[时時]", (0, 2400), ("minute",)
    ),
    "minute": CalendarUnit("minute|min|mn|mi|mm|分", (0, 59)),
}
UNIT_PATTERNS = {
    name: re.compile(rf"\b(?:i(?=year|month|day))?({unit.name_pattern})\b") for name, unit in UNITS.items()
}
ANY_UNIT_PATTERN = re.compile("|".join(pattern.pattern for pattern in UNIT_PATTERNS.values()))
FILLER_TOKENS = {"calendar", "date", "dt", "id", "local", "name", "no", "num", "number", "of", "the", "utc"}
TIME_SEPARATOR = "+"  # dataset.time=year+month+day
SAMPLE_SIZE = 1000
CENTURY_PIVOT = 69  # two-digit years from this one are in the 20th century, as for strptime's %y


def split_time_setting(time: str, names: Collection[str]) -> list[str]:
    """Return the column names in the setting `time`, which is one of `names`, or several joined by `+`."""
    is_single = TIME_SEPARATOR not in time or normalize_name(time) in map(normalize_name, names)
    return [time] if is_single else time.split(TIME_SEPARATOR)


def find_calendars(column_schemas: Mapping[str, ColumnSchema], cells: Cells) -> list[dict[str, str]]:
    """Return each set of columns that form one time, as a map from unit to column name, with the largest unit first.

    A set starts with a year, a month or a date that has no time of day. Its names share their qualifier, as in
    `Yr Sold` and `Mo Sold`, or have none after the first.
    """
    matches: dict[str, dict[str, set[str]]] = {unit: {} for unit in UNITS}
    for name, schema in column_schemas.items():
        for unit, qualifier in _match_units(name).items():
            if schema.kind != "text" and not schema.unit and TIME_SEPARATOR not in name:
                matches[unit][name] = qualifier

    def is_valid(unit: str, name: str) -> bool:
        """Return whether the values of the column `name` can be the calendar `unit`."""
        if column_schemas[name].kind == "date":
            return unit == "hour" and not column_schemas[name].parts.keys() - {name}  # a time of day has no cycles
        numbers = parse_calendar_numbers(cells.column(name).sample(SAMPLE_SIZE))
        present, (low, high) = numbers[~np.isnan(numbers)], UNITS[unit].max_range
        if len(present) <= 0.9 * len(numbers):
            return False
        return bool(present.min() >= 0 and low <= present.max() <= high and (unit == "hour" or not (present % 1).any()))

    def extend_calendar(calendar: dict[str, str], units: Sequence[str], qualifier: set[str]) -> dict[str, str]:
        """Append to `calendar` a column for the first of `units` that has one, and then its subdivisions."""
        for unit in units:
            for accepted in (qualifier, set()):
                for name in (name for name, other in matches[unit].items() if other == accepted):
                    if name not in calendar.values() and is_valid(unit, name):
                        return extend_calendar(calendar | {unit: name}, UNITS[unit].subdivisions, qualifier)
        return calendar

    calendars: list[dict[str, str]] = []
    for unit in ("year", "month"):
        for name, qualifier in matches[unit].items():
            if not any(name in calendar.values() for calendar in calendars):
                calendar = extend_calendar({unit: name}, UNITS[unit].subdivisions, qualifier)
                if len(calendar) > 1 and is_valid(unit, name):
                    calendars.append(calendar)
    for name, schema in column_schemas.items():
        if schema.kind == "date" and "hour" not in schema.parts.values() and TIME_SEPARATOR not in name:
            calendar = extend_calendar({"date": name}, ["hour"], set(tokenize_name(name)) - FILLER_TOKENS)
            if len(calendar) > 1:
                calendars.append(calendar)
    return calendars


def parse_calendar_numbers(column: Column) -> np.ndarray:
    """Parse `column` as floats, including month names and labels such as Q1. A two-digit year gets its century."""
    numbers, unparseable = parse_numbers(column)
    if unparseable.any():
        labels = column[np.flatnonzero(unparseable)].dictionary_array
        numbers[unparseable] = np.array([*map(_parse_label, labels.dictionary.to_pylist())])[labels.indices.to_numpy()]
    units = _match_units(column.name)
    is_year = "year" in units and not units.keys() & {"month", "day of year", "week", "quarter"}  # not week_of_year
    return _expand_years(numbers) if is_year else numbers


def assemble_dates(features: Mapping[str, Values], calendar: Mapping[str, str]) -> np.ndarray:
    """Return the dates that the year, month and day of `calendar` give in `features`, with NaT for invalid ones."""
    year, month, day = (_convert_to_numbers(features[calendar[unit]]) for unit in ("year", "month", "day"))
    return assemble_timestamps(_expand_years(year), month, day)


def add_weekdays(features: Mapping[str, Values], column_schemas: Sequence[ColumnSchema]) -> dict[str, Values]:
    """Return `features` in schema order, with the weekday of each calendar whose columns are all among them."""
    weekdays = {
        name: compute_weekdays(assemble_dates(features, schema.calendar))
        for schema in column_schemas
        for name, part in schema.parts.items()
        if part == "weekday" and schema.calendar and features.keys() >= {*schema.calendar.values()}
    }
    merged = {**features, **weekdays}
    return {name: merged[name] for schema in column_schemas for name in schema.parts or [schema.name] if name in merged}


def _match_units(name: str) -> dict[str, set[str]]:
    """Map each unit that the column `name` may hold to the other tokens of `name`, which qualify it."""
    text = " ".join(tokenize_name(name))
    if not ANY_UNIT_PATTERN.search(text):
        return {}
    matches = {unit: pattern.search(text) for unit, pattern in UNIT_PATTERNS.items()}
    return {
        unit: set(f"{text[: match.start()]} {text[match.end() :]}".split()) - FILLER_TOKENS
        for unit, match in matches.items()
        if match and (len(match[1]) > 1 or match[1] == text or not text.isascii())  # a letter must be the whole name
    }


def _convert_to_numbers(values: Values) -> np.ndarray:
    """Return the parsed calendar column `values` as floats. Categories are month names or zero-padded numbers."""
    if not isinstance(values, pd.Categorical):
        return np.asarray(values, float)
    return np.array([*map(_parse_label, values.categories), np.nan])[values.codes]


def _parse_label(label: str) -> float:
    """Return the number of the month name or the label such as 01, Q1 or W01 in `label`, or NaN."""
    match = re.fullmatch(rf"({MONTH})\.?|[mqw]?(\d{{1,4}})", label.lower(), re.ASCII)
    return np.nan if not match else MONTHS.index(match[1][:3]) + 1 if match[1] else int(match[2])


def _expand_years(years: np.ndarray) -> np.ndarray:
    """Add the century to each of `years` that has two digits."""
    return years + np.select([years < CENTURY_PIVOT, years < 100], [2000, 1900])
