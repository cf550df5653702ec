"""Parse date and time columns, and derive numeric features from them. Time zones are converted to UTC."""

from collections import Counter
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pairfold.data.io.cells import Column, match_regex
from pairfold.data.parsing.numbers import MISSING_TOKENS, get_majority, is_missing, parse_numbers
from pairfold.errors import InputError

TIMESTAMP_DTYPE = "datetime64[us]"
DATE_LIKE = (
    r"(?i)^(\d{8}[T ]\d|\d{8}[-_]\d{6}$|"
    r"\d{1,4}[-/.]\d{1,2}([-/.]|$)|\d{1,2}[-/.]\d{4}$|\d{1,3}:\d\d|.{0,16}[a-z]{3}\.?[-/ ]+\d)"
)
DAY_AND_TIME = (
    r"(?i)^(?P<day>.*?)(?:(?:^|[T ,]+)(?P<hour>\d{1,3}):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)? ?"
    r"(?:Z|UTC|GMT)?(?:(?P<zone_hour>[-+]\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
EXCEL_SERIAL = r"[1-6]\d{4}(\.\d+)?"  # a spreadsheet serial date, from 1927 to 2091
# Formats of the date part, after punctuation is replaced by spaces and month names are cut to three letters.
UNAMBIGUOUS_FORMATS = [
    "%Y %m %d",
    "%d %b %Y",
    "%b %d %Y",
    "%Y %b %d",
    "%d %b %y",
    "%b %d %y",
    "%Y %m",
    "%m %Y",
    "%b %Y",
]
FORMATS_BY_ORDER = {"day": ["%d %m %Y", "%d %m %y"], "month": ["%m %d %Y", "%m %d %y"]}
# Substitutions that insert colons into a time in the ISO 8601 basic format, such as 20240131T134500.
BASIC_TIME_SUBSTITUTIONS = {
    r"^(\d{8})[-_](\d{6})$": r"\1T\2",
    r"^(\d{8}T\d\d)(Z|$)": r"\1:00\2",
    r"^(\d{8}[T ]\d\d)(\d\d)": r"\1:\2",
    r"^(\d{8}[T ]\d\d:\d\d)(\d\d)": r"\1:\2",
}
UNIX_UNITS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}  # ticks per second
MAX_UNIX_SECONDS = 3e11  # after the year 9999. A larger number is in a finer unit
MISSING_DATE_NUMBERS = [0, -1, 99999999, 2**31 - 1]
MISSING_DATE_TOKENS = [
    *MISSING_TOKENS,
    *("0000-00-00", "0000-00-00 00:00:00", "00/00/0000", "00.00.0000", "9999-99-99", "99/99/9999"),
    "2958465",  # 9999-12-31 as a spreadsheet serial date
]
# The minimum, zero and maximum dates of databases, which stand for "unknown" or "open-ended".
SENTINEL_DATES = np.array(
    [
        *("0001-01-01", "1000-01-01", "1601-01-01", "1753-01-01", "1800-01-01", "1899-12-30", "1899-12-31"),
        *("1900-01-01", "1901-01-01", "1969-12-31", "1970-01-01"),
        *("2099-01-01", "2099-12-31", "2100-01-01", "2100-12-31", "2199-12-31", "2200-01-01", "2262-04-11"),
    ],
    "datetime64[D]",
)
MIN_FUTURE_SENTINEL = np.datetime64("2999-01-01")  # every later date is a sentinel too
MIN_SENTINEL_DISTANCE = 366  # in days, from the other dates


def parse_dates(
    column: Column, first: str | None = None, date_format: str | None = None, settled: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Parse `column` as timestamps, with NaT for missing values. Also return a mask of the unparseable cells.

    `first` is "day" or "month". `date_format` overrides it, and unless `settled`, so do unambiguous dates such as
    31/01/2024.
    """
    if (timestamps := _parse_iso_dates(column, date_format)) is not None:
        return timestamps, np.zeros(len(column), bool)
    by_order = _parse_in_both_orders(column.text, date_format)
    first = get_date_order(date_format) or (None if settled else get_majority(_count_unambiguous(by_order))) or first
    if first is None and (ambiguous := by_order["day"].view(int) != by_order["month"].view(int)).any():
        raise InputError(
            f"{column.describe_first_cell(ambiguous)}, may have the day or the month first. "
            "Set dataset.date_format=%d/%m/%Y or dataset.date_format=%m/%d/%Y; "
            "if it is not a date, list the column in dataset.categories."
        )
    timestamps = by_order[first or "day"]
    return timestamps, np.isnat(timestamps) & ~is_missing(column.text, MISSING_DATE_TOKENS)


def parse_numeric_dates(column: Column, notation: str) -> tuple[np.ndarray, np.ndarray]:
    """Parse the numbers of `column` as timestamps in `notation`, "unix" or "compact".

    Also return a mask of the cells that are neither such a number nor missing.
    """
    if pa.types.is_timestamp(column.values.type):
        return np.full(len(column), "NaT", TIMESTAMP_DTYPE), np.ones(len(column), bool)
    numbers, unparseable = parse_numbers(column)
    numbers = np.where(np.isin(numbers, MISSING_DATE_NUMBERS), np.nan, numbers)
    timestamps = convert_unix_times(numbers) if notation == "unix" else convert_compact_dates(numbers)
    return timestamps, unparseable | (np.isnat(timestamps) & ~np.isnan(numbers))


def get_unix_ticks(numbers: np.ndarray) -> np.ndarray:
    """Return the ticks per second of each Unix time in `numbers`, judged by its magnitude."""
    ticks = np.array([*UNIX_UNITS.values(), np.nan])
    return ticks[np.searchsorted(MAX_UNIX_SECONDS * ticks[:-1], numbers)]


def convert_unix_times(numbers: np.ndarray) -> np.ndarray:
    """Convert the Unix times `numbers` to timestamps. A number under 1e8, which is before 1973, gives NaT."""
    return np.where(numbers >= 1e8, np.round(numbers * (1e6 / get_unix_ticks(numbers))), np.nan).astype(TIMESTAMP_DTYPE)


def convert_compact_dates(numbers: np.ndarray) -> np.ndarray:
    """Convert `numbers` of the form YYYYMM[DD[hh[mm[ss]]]] to timestamps, with NaT for any other number."""
    is_valid = (numbers >= 1e5) & (numbers < 1e14) & (numbers == np.floor(numbers))
    digits = np.where(is_valid, numbers, 0).astype(np.int64)
    digits = np.where(digits < 10**6, 100 * digits + 1, digits)
    digits *= 100 ** (3 - np.searchsorted([10**8, 10**10, 10**12], digits, "right"))
    date, time = np.divmod(digits, 10**6)
    hour, minute, second = time // 10**4, time // 100 % 100, time % 100
    is_valid &= (date >= 10**7) & (time <= 240000) & (minute < 60) & (second <= 60)
    dates = assemble_timestamps(date // 10**4, date // 100 % 100, np.where(is_valid, date % 100, 0))
    return dates + (3600 * hour + 60 * minute + second).astype("timedelta64[s]")


def assemble_timestamps(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Return the timestamps of the dates that `year`, `month` and `day` give, with NaT for invalid ones."""
    is_valid = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    codes, months = pd.factorize(np.where(is_valid, 12 * (year - 1970) + month - 1, 0).astype(np.int64))
    starts, ends = ((months + offset).astype("datetime64[M]").astype("datetime64[D]")[codes] for offset in (0, 1))
    dates = starts + np.where(is_valid, day - 1, 0).astype(np.int64)
    return np.where(is_valid & (dates < ends), dates, np.datetime64("NaT", "D")).astype(TIMESTAMP_DTYPE)


def fit_date_range(timestamps: np.ndarray) -> list[float]:
    """Return the range, in days, within which a sentinel date is a real one, since `timestamps` have others nearby."""
    timestamps = timestamps[timestamps < MIN_FUTURE_SENTINEL]
    is_ordinary = ~_is_sentinel_date(timestamps)
    # Times of day all lie on one sentinel date, such as 1900-01-01.
    days = np.sort(convert_to_days(timestamps[is_ordinary] if is_ordinary.any() else timestamps))
    if not len(days):
        return []
    margin = max(MIN_SENTINEL_DISTANCE, 3 * np.diff(days).max(initial=0))
    return [float(np.floor(days[0] - margin)), float(np.ceil(days[-1] + margin))]


def mask_sentinel_dates(timestamps: np.ndarray, date_range: list[float]) -> np.ndarray:
    """Replace the sentinel dates of `timestamps` that lie outside `date_range` by NaT. An empty range masks none."""
    if not date_range:
        return timestamps
    low, high = np.array(date_range).astype("datetime64[D]")
    is_masked = (timestamps < low) | (timestamps > high)
    if not is_masked.any():
        return timestamps
    is_masked[is_masked] = _is_sentinel_date(timestamps[is_masked])
    return np.where(is_masked, np.datetime64("NaT", "us"), timestamps)


def count_date_orders(column: Column, date_format: str | None = None) -> Counter[str]:
    """Count the dates in `column` that are valid only with the "day" first, and only with the "month" first."""
    if pa.types.is_timestamp(column.values.type) or column.is_numeric or (date_format or "").startswith("%y"):
        return Counter()
    candidates = column.text.filter(match_regex(column.text, r"^\d\d?\D"))
    return _count_unambiguous(_parse_in_both_orders(candidates, None)) if len(candidates) else Counter()


def is_date_column(sample: Column, date_format: str | None) -> bool:
    """Return whether at least 90% of the non-missing cells of `sample` parse as dates."""
    text = sample.text.filter(~is_missing(sample.text, MISSING_DATE_TOKENS))
    if not len(text) or not (date_format or match_regex(text, DATE_LIKE).mean() >= 0.9):
        return False
    if _parse_iso_dates(sample, date_format) is not None:
        return True
    return any(np.isnat(timestamps).mean() <= 0.1 for timestamps in _parse_in_both_orders(text, date_format).values())


def convert_to_days(timestamps: np.ndarray) -> np.ndarray:
    """Return the days since the Unix epoch of `timestamps`, as floats."""
    return (timestamps - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def compute_weekdays(timestamps: np.ndarray) -> np.ndarray:
    """Return the weekday of `timestamps` as floats, from 0 for Monday."""
    return np.where(np.isnat(timestamps), np.nan, (timestamps.astype("datetime64[D]").view(np.int64) + 3) % 7)


def extract_date_parts(timestamps: np.ndarray) -> dict[str, np.ndarray]:
    """Return the days since the Unix epoch, the month, the weekday and the hour of `timestamps`, as floats."""
    index = pd.DatetimeIndex(timestamps)
    return {
        "days": convert_to_days(timestamps),
        "month": index.month.to_numpy(float),
        "weekday": compute_weekdays(timestamps),
        "hour": index.hour.to_numpy(float),
    }


def get_date_order(date_format: str | None) -> str | None:
    """Return "day" or "month", whichever comes first in `date_format`, or None unless it has both."""
    if date_format and "%d" in date_format and "%m" in date_format:
        return "day" if date_format.index("%d") < date_format.index("%m") else "month"
    return None


def _is_sentinel_date(timestamps: np.ndarray) -> np.ndarray:
    """Return a mask of the `timestamps` whose date is commonly written in place of a missing one."""
    return np.isin(timestamps.astype("datetime64[D]"), SENTINEL_DATES) | (timestamps >= MIN_FUTURE_SENTINEL)


def _parse_iso_dates(column: Column, date_format: str | None) -> np.ndarray | None:
    """Convert `column` directly if it holds timestamps or only ISO 8601 dates, or else return None. A fast path."""
    if pa.types.is_timestamp(column.values.type):
        return column.values.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False)
    if date_format:
        return None
    text, basic_format = column.text, r"^\d{8}T\d{6}Z?$"
    if match_regex(text[:10], basic_format).any() and match_regex(text, basic_format).sum() == pc.count(text).as_py():
        digits = pc.binary_replace_slice(pc.ascii_rtrim(text, "Z"), 8, 9, "").cast(pa.float64())
        timestamps = convert_compact_dates(digits.to_numpy(zero_copy_only=False))
        return timestamps if np.isnat(timestamps).sum() == text.null_count else None
    with suppress(pa.ArrowInvalid):
        return text.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False)
    return None


def _count_unambiguous(by_order: dict[str, np.ndarray]) -> Counter[str]:
    """Count, for each order in `by_order`, the cells that parse in that order only."""
    day_first, month_first = ~np.isnat(by_order["day"]), ~np.isnat(by_order["month"])
    return Counter(day=int((day_first & ~month_first).sum()), month=int((month_first & ~day_first).sum()))


def _parse_in_both_orders(text: pa.Array, date_format: str | None) -> dict[str, np.ndarray]:
    """Parse `text` with the "day" first and with the "month" first. A match of `date_format` takes precedence."""
    encoded = text.fill_null("?").dictionary_encode()
    normalized = pc.replace_substring_regex(encoded.dictionary, r"[\s\pZ]+", " ")
    if match_regex(normalized, r"^\d{8}[-_T ]").any():
        for pattern, replacement in BASIC_TIME_SUBSTITUTIONS.items():
            normalized = pc.replace_substring_regex(normalized, pattern, replacement)
    parts = pc.extract_regex(normalized, DAY_AND_TIME)
    days = parts.field("day").dictionary_encode()  # few distinct values, even if every timestamp differs
    explicit = _parse_with_formats(encoded.dictionary.to_pandas(), [date_format] if date_format else [])
    time_of_day = _parse_time_of_day(parts)
    by_order = {}
    for order, formats in FORMATS_BY_ORDER.items():
        dates = _parse_days(days.dictionary.to_pandas(), [*UNAMBIGUOUS_FORMATS, *formats])
        inferred = dates[days.indices.to_numpy()] + time_of_day
        by_order[order] = np.where(np.isnat(explicit), inferred, explicit)[encoded.indices.to_numpy()]
    return by_order


def _parse_days(days: pd.Series, formats: list[str]) -> np.ndarray:
    """Parse the date strings `days` as spreadsheet serial dates, or else normalize them and try `formats`."""
    normalized = (
        days.str.lower()
        .str.replace(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(st|nd|rd|th)\b", "", regex=True)
        .str.replace(r"([a-z]{3})[a-z]*", r" \1 ", regex=True)
        .str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", regex=True)
        .str.replace(r"[-/., ]+", " ", regex=True)
        .str.strip()
        .mask(days == "", "1970 1 1")  # a time of day without a date, or a duration
    )
    serials = days.where(days.str.fullmatch(EXCEL_SERIAL)).astype(float)
    serial_dates = pd.to_datetime(serials, unit="D", origin="1899-12-30").dt.round("s").to_numpy(TIMESTAMP_DTYPE)
    return np.where(serials.isna(), _parse_with_formats(normalized, formats), serial_dates)


def _parse_with_formats(text: pd.Series, formats: list[str]) -> np.ndarray:
    """Parse each string of `text` with the first of `formats` that matches it, or give NaT."""
    timestamps = np.full(len(text), "NaT", TIMESTAMP_DTYPE)
    for date_format in formats:
        remaining = np.isnat(timestamps) & text.str.contains(r"\d").to_numpy(bool)
        if remaining.any():
            parsed = pd.to_datetime(text[remaining], format=date_format, errors="coerce", utc=True)
            timestamps[remaining] = parsed.dt.tz_localize(None).to_numpy(TIMESTAMP_DTYPE)
    return timestamps


def _parse_time_of_day(parts: pa.StructArray) -> np.ndarray:
    """Convert `parts`, the groups of DAY_AND_TIME, to offsets from midnight UTC."""

    def parse_group(name: str) -> np.ndarray:
        """Return the group `name` as floats, with 0 where it is empty."""
        return pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64()).to_numpy()

    am_pm, hour = parts.field("half"), parse_group("hour")
    hour = np.where(match_regex(am_pm, "."), hour % 12 + 12 * match_regex(am_pm, "[pP]"), hour)
    zone_minutes = 60 * parse_group("zone_hour") + np.copysign(parse_group("zone_minute"), parse_group("zone_hour"))
    seconds = 3600 * hour + 60 * (parse_group("minute") - zone_minutes) + parse_group("second")
    return np.round(seconds * 1e6).astype("timedelta64[us]")
