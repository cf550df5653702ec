"""Detect numbers that are not measurements: missing-value codes such as -999, and isolated extreme outliers.

`find_sentinels` judges one column. `find_table_codes` finds the codes that several columns share, which may be too near
to one column's values for it to show them alone.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

NINES = re.compile(r"-9|-?99+(\.9+)?")
SECONDARY_CODES = re.compile(r"-?(9+[5-8]|6+|7+|8+)")  # -998 or -888: another missing-value code, only beside NINES
MIN_ROWS = 20
MAX_VALUES = 5  # distinct extreme values; more are a second cluster
MAX_OUTLIERS = 5  # cells, and at most 1% of the column; more are values clipped at a cap
LOW_CARDINALITY = 20  # with no more distinct values than this, 99 may be the highest of a few prices
MIN_CODE_COLUMNS = 3  # that must share a code, unless it is negative and one of them shows it alone
MAX_TABLE_CODES = 5
NEIGHBOUR_COUNT = 5  # distinct values on each side, with which a code is compared


def find_sentinels(numbers: np.ndarray) -> list[float]:
    """Return the sorted sentinel values and extreme outliers among `numbers`."""
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) < MIN_ROWS:
        return []
    values, counts = np.unique(numbers, return_counts=True)
    n_negative = _count_negative_sentinels(values)
    extremes = _find_isolated_extremes(values[n_negative:], counts[n_negative:])
    return sorted([*values[:n_negative].tolist(), *extremes])


def exclude_confirmed_outliers(sentinels: Sequence[float], numbers: np.ndarray, targets: np.ndarray) -> list[float]:
    """Return the `sentinels` of the feature `numbers`, without the positive outliers whose `targets` are extreme too.

    A typo does not affect the target, so those are measurements, as is the size of the largest customer.
    """
    low, median, high = np.quantile(targets, [0.02, 0.5, 0.98], method="nearest")
    is_confirmed = (np.abs(targets - median) > 2 * (high - low)) & (targets != numbers)  # equal values may be one code
    return [
        value
        for value, is_code in zip(sentinels, match_code_patterns(sentinels), strict=True)
        if is_code or value < 0 or not is_confirmed[numbers == value].all()
    ]


def select_target_codes(sentinels: Sequence[float], numbers: np.ndarray) -> list[float]:
    """Return those `sentinels` of the target `numbers` that are missing values: the negative codes.

    Dropping a real target changes the score, so a large or recurring positive one is data, as is a single large loss.
    """
    return [
        value
        for value, is_code in zip(sentinels, match_code_patterns(sentinels), strict=True)
        if value < 0 and (is_code or value == -1 or np.sum(numbers == value) > 1)
    ]


def find_table_codes(columns: Sequence[tuple[np.ndarray, Sequence[float]]]) -> list[float]:
    """Return the missing-value codes that several of `columns` share. Each holds numbers and their `find_sentinels`."""
    detected: Counter[float] = Counter()
    only_negatives: Counter[float] = Counter()
    for numbers, sentinels in columns:
        is_code = match_code_patterns(sentinels)
        detected.update(value for value, matches in zip(sentinels, is_code, strict=True) if matches or value < 0)
        lowest = float(np.fmin.reduce(numbers, initial=0))
        if lowest < 0 and lowest.is_integer() and (numbers[numbers < 0] == lowest).all():
            only_negatives[lowest] += 1
    candidates = detected + Counter({value: count for value, count in only_negatives.items() if count > 1})
    codes = []
    for value, _ in candidates.most_common(MAX_TABLE_CODES):
        column_count = sum(value in sentinels or _is_isolated(value, numbers) for numbers, sentinels in columns)
        if column_count >= (2 if value < 0 and detected[value] else MIN_CODE_COLUMNS):
            codes.append(value)
    return sorted(codes)


def select_column_codes(table_codes: Iterable[float], numbers: np.ndarray) -> list[float]:
    """Return those of `table_codes` that cannot be real values of the column `numbers`, which need not contain them."""
    return [
        code
        for code in table_codes
        if code < compute_code_limit(numbers[numbers != code]) or _is_isolated(code, numbers)
    ]


def compute_code_limit(numbers: np.ndarray) -> float:
    """Return the value below which a code is no plausible measurement of the column `numbers`."""
    low, high = float(np.fmin.reduce(numbers, initial=np.inf)), float(np.fmax.reduce(numbers, initial=-np.inf))
    if low > high:
        return -np.inf
    # A column that had no negative value in training, such as a temperature, may still reach -9.
    return float(np.clip(low - 2 * (high - low), -10 if low >= 0 else np.finfo(float).min, -1))


def match_unseen_codes(numbers: np.ndarray, code_limit: float) -> np.ndarray:
    """Return a mask of the `numbers` below `code_limit` that are written with nines only, as -999 is."""
    candidates = np.unique(numbers[numbers < code_limit])
    return np.isin(numbers, [value for value in candidates if NINES.fullmatch(f"{value:.15g}")])


def _is_isolated(code: float, numbers: np.ndarray) -> bool:
    """Return whether `code` occurs in `numbers` beyond a gap, or if negative, far more often than its neighbours.

    A spike at a positive value or at -1 may be a cap, so it does not count.
    """
    if not (numbers == code).any():
        return False
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if code > 0:
        values, counts = values[::-1], counts[::-1]
    index = int(np.argmax(values == code))
    if index == 0 and len(values) > 2 and abs(values[1] - code) > 2 * np.ptp(values[1 : NEIGHBOUR_COUNT + 1]):
        return True
    if code >= -1 or len(values) <= LOW_CARDINALITY:
        return False
    neighbour_counts = np.r_[counts[:index][-NEIGHBOUR_COUNT:], counts[index + 1 :][:NEIGHBOUR_COUNT]]
    return bool(counts[index] > 3 * neighbour_counts.max())


def _count_negative_sentinels(values: np.ndarray) -> int:
    """Return the number of negative entries in the distinct `values` if all of them are sentinels, and otherwise 0.

    An integer scale may extend to -1, so -1 counts only in a high-cardinality column without 0.
    """
    negative = values[values < 0]
    if len(negative) > min(MAX_VALUES, len(values) - 2):
        return 0
    is_isolated_minus_one = (negative == -1) & (len(values) > LOW_CARDINALITY and 0 not in values)
    return len(negative) if (match_code_patterns(negative) | is_isolated_minus_one).all() else 0


def _find_isolated_extremes(values: np.ndarray, counts: np.ndarray) -> list[float]:
    """Return the `values` farthest from the median, if they are much farther than the next one.

    `values` are sorted and distinct, with frequencies `counts`. A heavy tail has large jumps of its own, so the
    threshold grows with the ratio of the maximum to the mean distance among the other values.
    """
    weights = counts.copy()
    lowest = values[values < 0][:MAX_VALUES]
    weights[np.flatnonzero(match_code_patterns(lowest))] = 1  # a frequent sentinel must not become the median
    median = values[np.searchsorted(weights.cumsum(), weights.sum() / 2)]
    distances = np.abs(values - median)
    order = np.argsort(-distances)
    values, counts, distances = values[order], counts[order], distances[order]
    for n in range(min(MAX_VALUES, len(values) - 2), 0, -1):
        jump_ratio = distances[n - 1] / distances[n]
        if jump_ratio <= 2:
            continue
        tail_ratio = distances[n] / np.average(distances[n:], weights=counts[n:])
        is_sentinel = match_code_patterns(values[:n])
        if _are_price_points(values[n:]):
            is_sentinel &= values[:n] < 0
        is_repeated_negative = (values[:n] < 0) & (counts[:n] > 1)  # caps do not occur below zero
        n_outliers = counts[:n][~is_sentinel & ~is_repeated_negative].sum()
        threshold = tail_ratio if is_sentinel.all() and len(values) > LOW_CARDINALITY else max(10, 2 * tail_ratio)
        if jump_ratio > threshold and n_outliers <= np.clip(counts.sum() // 100, 1, MAX_OUTLIERS):
            return values[:n].tolist()
    return []


def _are_price_points(values: np.ndarray) -> bool:
    """Return whether most of `values` end in a 9, as 19.99 and 49 do. Among them, 99.99 is one more price."""
    return bool(np.mean([f"{value:.15g}".endswith("9") for value in values[:100]]) > 0.5)


def match_code_patterns(values: Iterable[float]) -> np.ndarray:
    """Return a mask of the `values` whose digits look like a missing-value code."""
    texts = [f"{value:.15g}" for value in values]
    is_nines = np.array([bool(NINES.fullmatch(text)) for text in texts], bool)
    is_secondary = np.array([bool(SECONDARY_CODES.fullmatch(text)) for text in texts], bool)
    return is_nines | (is_secondary & is_nines.any())
