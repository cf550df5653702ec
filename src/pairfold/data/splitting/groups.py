"""Detect a group column: one whose values identify repeated measurements of an entity, not an ordinary category."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pairfold.data.splitting.residuals import (
    MAX_SAMPLE_ROWS,
    MIN_GROUPS,
    BinnedData,
    can_split,
    compute_residual_correlation,
)

MAX_SAMPLE_GROUPS = 2_000  # per test
MAX_PAIRS = 2_000
# Thresholds on within-group similarity, which is 0 for random pairs of rows and 1 for equal rows.
SAME_TARGET_THRESHOLD = 0.98
SAME_FEATURES_THRESHOLD = 0.7
SIMILAR_FEATURES_THRESHOLD = 0.2
RESIDUAL_THRESHOLD = 0.3
LARGE_GROUP_RESIDUAL_THRESHOLD = 0.5  # a few large groups are more often a category, such as the district of a house
MIN_LIKELY_GROUPS = 5


@dataclass(frozen=True)
class GroupCandidate:
    """A candidate assignment of rows to groups."""

    name: str  # the value of dataset.group that selects it
    description: str  # for messages
    codes: np.ndarray  # from 0; a missing value is -1
    is_numeric: bool = False  # the codes rank a numeric column, which may be a measurement
    is_likely_group: bool = False  # chosen by the user or named like a subject id; needs less evidence


def find_group_column(
    data: BinnedData, candidates: Sequence[GroupCandidate], rows: np.ndarray
) -> tuple[GroupCandidate | None, str]:
    """Return the best-supported of `candidates` on `rows`, and a phrase for what its rows share, or (None, '').

    Where groups nest, as sessions do in patients, the outer candidate is returned if it has evidence of its own.
    """
    rows = np.random.default_rng(0).permutation(rows)
    supported = [
        (evidence, candidate) for candidate in candidates if (evidence := _score_candidate(data, candidate, rows))
    ]
    if not supported:
        return None, ""
    (_, reason), best = max(supported, key=lambda pair: pair[0][0])
    codes = best.codes[rows]
    _, first_positions, group_index = np.unique(codes, return_index=True, return_inverse=True)
    enclosing = [
        candidate
        for _, candidate in supported
        if candidate is not best
        and (candidate.codes[rows] == candidate.codes[rows[first_positions]][group_index]).all()
    ]
    outer, outer_reason = find_group_column(data, enclosing, rows[first_positions])
    return (outer, outer_reason) if outer else (best, reason)


def _score_candidate(data: BinnedData, candidate: GroupCandidate, rows: np.ndarray) -> tuple[float, str] | None:
    """Return the strength of the evidence that `candidate` is a group column and a phrase for it, or None.

    `rows` must be in random order.
    """
    codes = candidate.codes[rows]
    sizes = np.bincount(codes + 1)[1:]
    repeated_fraction = sizes[sizes > 1].sum() / len(rows)
    if repeated_fraction < 0.1:
        return None
    n_groups = np.count_nonzero(sizes)
    has_small_groups = n_groups**2 >= sizes.sum()  # more groups than rows per group
    is_sampled = np.r_[np.random.default_rng(0).random(len(sizes)) * n_groups < MAX_SAMPLE_GROUPS, False]
    rows = rows[np.flatnonzero(is_sampled[codes])[:MAX_SAMPLE_ROWS]]
    rows = rows[np.argsort(candidate.codes[rows], kind="stable")]
    codes = candidate.codes[rows]
    if not can_split(codes, data.targets[rows], MIN_LIKELY_GROUPS if candidate.is_likely_group else MIN_GROUPS):
        return None

    is_same_group = codes[1:] == codes[:-1]
    pairs = np.c_[rows[:-1], rows[1:]]
    random_pairs = np.c_[rows, np.random.default_rng(0).permutation(rows)]
    within_pairs, adjacent_pairs, random_pairs = (
        sample[:: len(sample) // MAX_PAIRS + 1]
        for sample in (pairs[is_same_group], pairs[~is_same_group], random_pairs)
    )

    def measure_similarity(values: np.ndarray, is_numeric: bool) -> tuple[float, float]:
        """Return the similarity of `values` within groups, and between groups with consecutive numbers.

        For a numeric column that is a measurement and not an id, the two are about equal.
        """
        trend = 0.0
        if candidate.is_numeric:
            trend = _compute_pair_similarity(values, adjacent_pairs, random_pairs, is_numeric)
        similarity = _compute_pair_similarity(values, within_pairs, random_pairs, is_numeric, min_differing=15)
        return similarity, np.fmax(trend, 0)

    target_similarity, trend = measure_similarity(data.targets, is_numeric=False)
    has_same_target = target_similarity >= SAME_TARGET_THRESHOLD and trend < 0.5
    names = [name for name in data.columns if name != candidate.name and name not in data.date_features]
    similarities = [measure_similarity(data.columns[name], name in data.numeric_features) for name in names]
    # Ignore features that are constant within a group: they may only describe it, as population describes a town.
    excess_similarities = [similarity - trend for similarity, trend in similarities if similarity < 1]
    feature_similarity = (
        float(np.mean(excess_similarities)) if len(excess_similarities) > 1 and repeated_fraction > 0.5 else 0.0
    )

    residual_correlation = 0.0
    if feature_similarity >= SIMILAR_FEATURES_THRESHOLD or (candidate.is_likely_group and n_groups >= MIN_GROUPS):
        first = np.flatnonzero(is_same_group)
        residual_correlation = compute_residual_correlation(
            data.compute_residuals(rows, codes, [candidate.name]), first, first + 1
        )
    strength = feature_similarity + max(residual_correlation, has_same_target)
    if (has_small_groups or candidate.is_likely_group) and has_same_target:
        return strength, "have the same target"
    if (has_small_groups and feature_similarity >= SAME_FEATURES_THRESHOLD) or (
        candidate.is_likely_group and feature_similarity >= SIMILAR_FEATURES_THRESHOLD
    ):
        return strength, "have similar features"
    if residual_correlation >= (RESIDUAL_THRESHOLD if has_small_groups else LARGE_GROUP_RESIDUAL_THRESHOLD):
        return strength, "have correlated residuals"
    return None


def _compute_pair_similarity(
    values: np.ndarray, pairs: np.ndarray, random_pairs: np.ndarray, is_numeric: bool, min_differing: int = 0
) -> float:
    """Return the similarity of `values` within `pairs`: 1 if equal, and 0 if as different as in `random_pairs`.

    The result is NaN unless more than `min_differing` of the pairs would differ by chance.
    """
    differences, random_differences = (
        values[indices[:, 0]].astype(float) - values[indices[:, 1]] for indices in (pairs, random_pairs)
    )
    if len(differences) * np.mean(random_differences != 0) <= min_differing:
        return np.nan
    distance = np.square if is_numeric else np.sign
    return float(max(-1, 1 - np.abs(distance(differences)).mean() / np.abs(distance(random_differences)).mean()))
