"""Detect suspected target leakage: columns that restate the target, as opposed to predicting it well.

They are reported and never dropped, so that the targets cannot influence the features.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from pairfold.data.io.column_names import tokenize_name
from pairfold.data.io.options import format_override
from pairfold.data.tables.text_leaks import find_text_leak

MIN_ROWS = 30
MAX_ROWS = 5_000
MAX_CELLS = 2_000_000
MAX_TEXTS = 500
# Thresholds on the fraction of the target's variation that a column leaves unexplained.
STRONG = 0.1  # suspect only with other evidence: a step function, or a name that resembles the target's
EXACT_CLASSES = 0.02
NEAR_EXACT = 3e-3  # for regression, if no other column comes close
EXACT = 2e-4
ISOLATION_RATIO = 10  # a leak leaves this many times less unexplained than the best ordinary column
MAX_COPIES = 4  # more equally good columns measure one underlying quantity, as the bands of a spectrum do
MAX_TERMS = 6  # of a sum or product
N_CROSSED = 12  # low-cardinality columns whose pairwise crosses are tested

Leak = tuple[tuple[int, ...], str]  # feature indices, and the reason


def find_suspected_leaks(
    features: pd.DataFrame,
    targets: np.ndarray,
    target_name: str,
    labels: Sequence[str] | None,
    source_columns: Mapping[str, str],
    known_columns: Collection[str] = (),
    series: np.ndarray | None = None,
) -> list[dict[str, Any]]:
    """Return `Dataset.suspected_leaks` for `features` and `targets`, whose classes are `labels` if they have any.

    `source_columns` maps the name of a derived feature to its column. `known_columns` are available at prediction time,
    and so in a panel is whatever is constant within each of `series`.
    """
    if len(targets) < MIN_ROWS or features.empty:
        return []
    rows = _sample_rows(targets, min(MAX_ROWS, max(MAX_CELLS // features.shape[1], 500)))
    sample, y = features.iloc[rows], targets[rows]
    if np.ptp(y) == 0:
        return []
    is_text = np.array([pd.api.types.is_string_dtype(dtype) for dtype in sample.dtypes])
    table = sample.loc[:, ~is_text]
    leaks = [(list(table.columns[list(indices)]), reason) for indices, reason in _iter_leaks(table, y, target_name)]
    if series is not None and pd.Series(targets).groupby(series).nunique().max() > 1 and leaks:
        leaks = [leak for leak in leaks if features[leak[0]].groupby(series).nunique().max(axis=None) > 1]
    for name in sample.columns[is_text]:
        text_rows = _sample_rows(y, MAX_TEXTS)
        if reason := find_text_leak(sample[name].iloc[text_rows].fillna("").tolist(), y[text_rows], labels):
            leaks.append(([name], reason))
    if labels:
        is_absent = sample.isna().to_numpy(copy=True)
        is_absent[:, is_text] |= sample.loc[:, is_text].to_numpy(object) == ""
        leaks += [([sample.columns[index]], reason) for index, reason in _iter_presence_leaks(is_absent, y, labels)]

    reasons: dict[tuple[str, ...], str] = {}
    for names, reason in leaks:
        columns = tuple(dict.fromkeys(source_columns.get(name, name) for name in names))
        is_reported = any(set(columns) <= set(reported) for reported in reasons)
        if not is_reported and not set(columns) <= set(known_columns):
            reasons[columns] = reason
    return [{"columns": list(columns), "reason": reason} for columns, reason in reasons.items()]


def get_leak_warnings(
    leaks: Sequence[Mapping[str, Any]], dropped: Sequence[str], confirmed: Sequence[str], time_columns: Collection[str]
) -> list[str]:
    """Return a warning with the overrides that settle `leaks`, by extending `dropped` or `confirmed`."""
    names = [
        *dict.fromkeys(name for leak in leaks for name in leak["columns"] if name not in (*confirmed, *time_columns))
    ]
    if not names:
        return []
    return [
        f"To settle the suspected target leakage, set {format_override('keep', [*confirmed, *names])} if that is "
        f"known at prediction time, and otherwise {format_override('drop', [*dropped, *names])}"
    ]


@dataclass(frozen=True)
class _Sample:
    """The sampled rows, in random order, on which leaks are tested."""

    x: np.ndarray  # (features, rows); categories as their codes
    is_number: np.ndarray
    y: np.ndarray
    response: np.ndarray  # the classes, or the ranks of `y`, which are robust to outliers

    @property
    def has_classes(self) -> bool:
        return self.y.dtype.kind == "i"

    def measure_unexplained(self, x: np.ndarray) -> np.ndarray:
        """Return, for each feature in `x`, how much the response differs between rows adjacent in its order.

        The result is 1 for a random order, and close to 0 for the order of the response itself.
        """
        steps = np.diff(self.response[np.argsort(x, axis=1, kind="stable")], axis=1)
        if self.has_classes:
            shares = np.bincount(self.y) / len(self.y)
            return (steps != 0).mean(1) / (1 - (shares**2).sum())
        excess = (steps**2).mean(1) - (np.diff(np.sort(self.response)) ** 2).mean()
        return np.maximum(excess / (2 * self.response.var()), 1e-9)

    def is_discrete(self, index: int) -> bool:
        """Return whether the feature `index` is a category, or has few values or one in a quarter of the rows."""
        counts = np.unique(self.x[index], return_counts=True)[1]
        return bool(not self.is_number[index] or len(counts) <= 10 or counts.max() >= len(self.y) / 4)

    def is_binned_target(self, index: int) -> bool:
        """Return whether each value of the feature `index` corresponds to one interval of the target."""
        codes, distinct = pd.factorize(self.x[index][np.argsort(self.y, kind="stable")], use_na_sentinel=False)
        return bool(len(distinct) <= len(codes) / 10 and np.count_nonzero(np.diff(codes)) < 1.1 * len(distinct))


def _iter_leaks(features: pd.DataFrame, y: np.ndarray, target_name: str) -> Iterator[Leak]:
    """Yield the numeric and categorical `features` that leak `y`: first any combination, then single ones."""
    if features.empty:
        return
    is_number = np.array([dtype == np.float64 for dtype in features.dtypes])
    x = np.array([column if column.dtype == np.float64 else column.cat.codes for _, column in features.items()], float)
    sample = _Sample(x, is_number, y, y if y.dtype.kind == "i" else pd.Series(y).rank().to_numpy())
    unexplained = sample.measure_unexplained(x)
    order = np.argsort(unexplained, kind="stable")
    strong = order[unexplained[order] <= STRONG]
    if combination := _find_combination(sample, unexplained):
        yield combination, "together they determine the target"

    if sample.has_classes:
        smooth = [index for index in strong if not sample.is_discrete(index)]
        for index in strong:
            if index not in smooth or (len(smooth) <= MAX_COPIES and unexplained[index] <= _get_exact_threshold(y)):
                yield (index,), "it almost determines the class"
        return
    ascending = np.append(unexplained[order], 1)
    for count in range(1, min(MAX_COPIES, len(order)) + 1):
        is_isolated = ISOLATION_RATIO * ascending[count - 1] < ascending[count]
        if is_isolated and ascending[count - 1] <= (NEAR_EXACT if count == 1 else EXACT):
            yield from (((index,), "it almost determines the target") for index in order[:count])
    related = _find_related_names(features.columns, strong, target_name)
    if len(related) <= MAX_COPIES:
        yield from (((index,), "it resembles the target in name and values") for index in related)
    yield from (((index,), "it is the target in bins") for index in strong[:100] if sample.is_binned_target(index))


def _find_related_names(names: pd.Index, strong: np.ndarray, target_name: str) -> list[int]:
    """Return those of the indices `strong` whose entry in `names` shares a word with `target_name`.

    Two names are unrelated if they are different combinations of words that the other features use too, as
    'worst radius' and 'mean radius' are in a table that crosses statistics with measurements.
    """

    def extract_words(name: str) -> set[str]:
        return {token for token in tokenize_name(name) if len(token) > 2 and token.isalpha()}

    target_words = extract_words(target_name)
    related = {index: words for index in strong if (words := extract_words(names[index])) & target_words}
    common_words = {word for name in names.delete(strong) for word in extract_words(name)} if related else set()
    return [
        index
        for index, words in related.items()
        if words <= target_words or words >= target_words or not words | target_words <= common_words
    ]


def _get_exact_threshold(y: np.ndarray) -> float:
    """Return the unexplained fraction up to which a continuous feature determines `y` exactly."""
    if y.dtype.kind != "i":
        return EXACT
    shares = np.bincount(y) / len(y)
    boundary_fraction = (np.count_nonzero(shares) - 1) / (len(y) - 1) / (1 - (shares**2).sum())
    return max(EXACT_CLASSES, 1.01 * boundary_fraction)


def _find_combination(sample: _Sample, unexplained: np.ndarray) -> tuple[int, ...]:
    """Return the features whose weighted sum, product or cross determines the target far better than each alone.

    `unexplained` has the score of each single feature. The result is empty if there are no such features.
    """
    x, y = sample.x, sample.y
    found: list[tuple[float, tuple[int, ...]]] = []

    def record_if_leak(indices: Sequence[int], score: float, threshold: float) -> bool:
        """Record `indices` if `score` is within `threshold` and far below that of each member. Return whether it is."""
        is_leak = score <= threshold and 4 * score < unexplained[list(indices)].min()
        if is_leak:
            found.append((score, tuple(sorted(indices))))
        return bool(is_leak)

    numbers = np.flatnonzero(sample.is_number)
    problems = [(numbers, x[numbers], y)]
    if (y > 0).all():
        positive = numbers[~(x[numbers] <= 0).any(1)]
        problems.append((positive, np.log(x[positive]), np.log(y)))
    max_terms = 2 if sample.has_classes else MAX_TERMS
    for indices, inputs, response in problems:
        if len(indices) < 2:
            continue
        terms, fitted = _fit_sparse_sum(inputs, response, max_terms)
        score = sample.measure_unexplained(fitted[None])[0]
        if record_if_leak(indices[terms].tolist(), score, _get_exact_threshold(y)) and len(indices) >= len(terms) + 2:
            fitted = _fit_sparse_sum(np.delete(inputs, terms, 0), response, max_terms)[1]
            if sample.measure_unexplained(fitted[None])[0] < ISOLATION_RATIO * score:  # other features do as well
                found.pop()
    low_cardinality = [i for i in np.argsort(unexplained)[:100] if len(np.unique(x[i])) <= 20][:N_CROSSED]
    codes = {index: np.unique(x[index], return_inverse=True)[1] for index in low_cardinality}
    for i, j in combinations(low_cardinality, 2):
        score = sample.measure_unexplained((20 * codes[i] + codes[j]).astype(np.int16)[None])[0]
        record_if_leak((i, j), score, STRONG if sample.has_classes else EXACT)
    return min(found)[1] if found else ()


def _fit_sparse_sum(x: np.ndarray, y: np.ndarray, max_terms: int) -> tuple[list[int], np.ndarray]:
    """Fit `y` by least squares on at most `max_terms` features of `x`. Return their indices and the fitted values.

    The best pair is solved from the correlations, for all pairs at once. Further terms are added greedily.
    """
    with np.errstate(all="ignore"):  # empty and constant columns become zeros
        z = x - (np.nansum(x, 1) / (~np.isnan(x)).sum(1))[:, None]
        z = np.nan_to_num(z / np.sqrt(np.nansum(z**2, 1))[:, None], posinf=0, neginf=0)
    y = y - y.mean()
    r = z @ y
    top_features = np.argsort(-np.abs(r))[:200]
    correlations = z[top_features] @ z.T  # (leaders, d)
    gain = (r - correlations * r[top_features, None]) ** 2 / np.maximum(1 - correlations**2, 1e-9)
    top_index, j = np.unravel_index(np.argmax(r[top_features, None] ** 2 + gain), correlations.shape)
    terms = [int(top_features[top_index]), int(j)]
    while True:
        gram = z @ z[terms].T  # (d, terms)
        inverse = np.linalg.pinv(gram[terms])
        weights = inverse @ r[terms]
        residual = y @ y - weights @ r[terms]
        gains = (r - gram @ weights) ** 2 / np.maximum(1 - ((gram @ inverse) * gram).sum(1), 1e-9)
        if len(terms) == max_terms or residual < 1e-9 * (y @ y) or gains.max() < 0.1 * residual:
            break
        terms.append(int(gains.argmax()))
    # A proxy that was selected early has no weight once the true terms are in.
    is_used = np.abs(weights) >= 1e-4 * np.abs(weights).max()
    return [*dict.fromkeys(np.array(terms)[is_used].tolist())], weights @ z[terms]


def _iter_presence_leaks(is_absent: np.ndarray, y: np.ndarray, labels: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield each feature that is present, or missing, for most rows of one class of `y` and for almost no other row.

    `is_absent` has the shape (rows, features).
    """
    class_sizes = np.bincount(y)
    for index in np.flatnonzero(is_absent.any(0)):
        for state, mask in (("present", ~is_absent[:, index]), ("missing", is_absent[:, index])):
            counts = np.bincount(y[mask], minlength=len(class_sizes))
            top = int(counts.argmax())
            expected_others = counts.sum() * (1 - class_sizes[top] / len(y))
            is_pure = expected_others >= 10 and counts.sum() - counts[top] <= EXACT_CLASSES * expected_others
            if is_pure and counts[top] >= class_sizes[top] / 2:
                yield int(index), f"it is {state} only for the class '{labels[top]}'"
                break


def _sample_rows(targets: np.ndarray, size: int) -> np.ndarray:
    """Return about `size` row indices in random order, with extra rows for the rare classes of `targets`."""
    rows = np.random.default_rng(0).permutation(len(targets))
    if targets.dtype.kind != "i":
        return rows[:size]
    rank_in_class = pd.Series(rows).groupby(targets[rows]).cumcount().to_numpy()
    return rows[(np.arange(len(rows)) < size) | (rank_in_class < size // (10 * (targets.max() + 1)))]
