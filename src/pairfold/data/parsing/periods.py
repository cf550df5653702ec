"""Convert weeks, months, quarters and half-years, such as 2015-W01, Jan-95 or Q1 1950, to their start dates."""

import re
from datetime import date, timedelta

import numpy as np
import pyarrow as pa

from pairfold.data.io.cells import Column, match_regex
from pairfold.data.parsing.numbers import is_missing

MONTH_NAMES = "january|february|march|april|may|june|july|august|september|october|november|december"
MONTHS = [name[:3] for name in MONTH_NAMES.split("|")]
MONTH = "|".join([*MONTHS, MONTH_NAMES, "sept"])
PERIOD = rf"(q[1-4]|[1-4]q|h[12]|m(?:0?[1-9]|1[0-2])|wk?(?:[0-4]?\d|5[0-3])|{MONTH})"
YEAR = r"((?:1[89]|20)\d\d)"
SEPARATOR = r"[-/.:_' ]{0,2}"
FULL_YEAR = rf"(?i)^(?:{YEAR}{SEPARATOR}{PERIOD}|{PERIOD}{SEPARATOR}{YEAR})$"
SHORT_YEAR = rf"(?i)^(?:(\d\d){SEPARATOR}({MONTH})|({MONTH}){SEPARATOR}(\d\d))$"
MONTHS_PER_PERIOD = {"m": 1, "q": 3, "h": 6}
DEFAULT_CENTURY = 1950  # two-digit years span 1950 to 2049 unless the data shows otherwise


def infer_century(column: Column, sample: Column) -> int:
    """Return the start of the 100-year window for two-digit years in `column`, or 0 if it does not hold periods."""
    text = sample.text.filter(~is_missing(sample.text))
    has_full_year, has_short_year = match_regex(text, FULL_YEAR), match_regex(text, SHORT_YEAR)
    if not len(text) or (has_full_year | has_short_year).mean() < 0.9:
        return 0
    if not has_short_year.any():
        return DEFAULT_CENTURY
    cells = column.dictionary_array.dictionary.to_pylist()
    pairs = [pair for cell in cells if (pair := _split_period(cell, SHORT_YEAR))]
    years = np.unique([year for year, _ in pairs])
    steps = np.diff(years, append=years[0] + 100)
    # Jan-15 may be a day. Years are consecutive, fewer than the days of a month, and occur with several months.
    is_year_range = 1 < len(years) < 28 and (steps[:-1] == 1).all() and len({month for _, month in pairs}) >= 4
    if not (years[0] == 0 or years[-1] > 31 or is_year_range):
        return 0
    # The data ends before the largest step, and the window ends halfway through that step.
    last_year = DEFAULT_CENTURY + (years[steps.argmax()] - DEFAULT_CENTURY) % 100
    return int(last_year + steps.max() // 2 - 99)


def convert_periods_to_dates(column: Column, century: int) -> pa.Array:
    """Replace each period in `column` by its ISO start date. Two-digit years count from the year `century`."""
    dates = [_get_start_date(cell, century) for cell in column.dictionary_array.dictionary.to_pylist()]
    return pa.array(dates, pa.string()).take(column.dictionary_array.indices)


def _get_start_date(cell: str, century: int) -> str:
    """Return the ISO start date of the period `cell`, or `cell` itself if it is not a period."""
    if not (pair := _split_period(cell, FULL_YEAR) or _split_period(cell, SHORT_YEAR)):
        return cell
    year, period = pair
    year = year if year > 99 else century + (year - century) % 100
    if period[:3] in MONTHS:
        return str(date(year, MONTHS.index(period[:3]) + 1, 1))
    letter, index = period.strip("0123456789"), int(period.strip("hkmqw")) - 1
    if letter in MONTHS_PER_PERIOD:
        return str(date(year, 1 + index * MONTHS_PER_PERIOD[letter], 1))
    return str(date.fromisocalendar(year, 1, 1) + timedelta(weeks=index))


def _split_period(cell: str, pattern: str) -> tuple[int, str] | None:
    """Return the year and the lower-case period of `cell`, or None if it does not match `pattern`."""
    match = re.match(pattern, cell, re.ASCII)
    return match and (int(match[1] or match[4]), (match[2] or match[3]).lower())
