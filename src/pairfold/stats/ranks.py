"""Comparison of models across datasets: mean ranks, the Friedman test, and Holm-corrected pairwise Wilcoxon tests."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.stats import friedmanchisquare, rankdata, wilcoxon

from pairfold.stats.paired import ALPHA

MIN_DATASETS = 5  # the Friedman test's p-value is a large-sample approximation
MAX_PAIRED_MODELS = 20
MAX_EXACT_DIFFERENCES = 50  # the Wilcoxon test is exact for up to this many nonzero differences
DIGITS = 12  # scores that agree to this many digits differ only by rounding error


@dataclass(frozen=True)
class PairwiseResult:
    """The Wilcoxon signed-rank test of models `a` and `b`. The field names are stored keys."""

    a: str  # the model with the better mean rank
    b: str
    wins: int  # datasets on which `a` is better
    ties: int
    losses: int
    p: float
    p_holm: float
    better: str | None  # None unless the difference is significant


@dataclass(frozen=True)
class Ranking:
    """The models' mean ranks and the tests between them. The field names are stored keys."""

    ranks: dict[str, float]  # best first
    test: str | None
    p: float | None  # for the null hypothesis that all models perform equally
    pairs: list[PairwiseResult]
    groups: list[list[str]]  # the maximal runs of `ranks` that contain no significant pair


def rank_models(models: list[str], scores: np.ndarray, has_units: np.ndarray) -> Ranking:
    """Rank `models` by `scores`, of shape (datasets, models), and test their differences.

    A higher score is better, and NaN marks a failed model. On a dataset for which `has_units` is true, a difference is
    relative to the larger score.
    """
    if len(models) < 2 or not len(scores):
        return Ranking({}, None, None, [], [])
    rounded = np.vectorize(lambda score: float(f"{score:.{DIGITS}g}"))(scores)
    ranks = rankdata(np.where(np.isnan(scores), np.inf, -rounded), axis=1)
    order = np.argsort(ranks.mean(0), kind="stable")
    mean_ranks = {models[index]: float(ranks[:, index].mean()) for index in order}
    if len(scores) < MIN_DATASETS:
        return Ranking(mean_ranks, None, None, [], [list(mean_ranks)])

    index_pairs = combinations(order, 2) if len(models) <= MAX_PAIRED_MODELS else ()
    gains_by_pair = {
        (models[a], models[b]): _compute_gains(scores[:, a], scores[:, b], has_units) for a, b in index_pairs
    }
    p_values = [_run_wilcoxon_test(gains) for gains in gains_by_pair.values()]
    test, overall_p = ("wilcoxon", p_values[0]) if len(models) == 2 else ("friedman", _run_friedman_test(ranks))
    pairs = []
    for ((a, b), gains), p, p_holm in zip(
        gains_by_pair.items(), p_values, apply_holm_correction(p_values), strict=True
    ):
        leader = a if _compute_signed_ranks(gains).sum() > 0 else b
        counts = int((gains > 0).sum()), int((gains == 0).sum()), int((gains < 0).sum())
        pairs.append(PairwiseResult(a, b, *counts, p, p_holm, leader if max(overall_p, p_holm) < ALPHA else None))
    return Ranking(mean_ranks, test, overall_p, pairs, _find_equivalent_groups(list(mean_ranks), pairs))


def apply_holm_correction(p_values: list[float]) -> list[float]:
    """Return `p_values` adjusted for multiple comparisons with Holm's step-down method."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(1, adjusted[np.argsort(order)]).tolist()


def count_datasets_needed(n_models: int) -> int:
    """Return the fewest datasets on which a pair among `n_models` models can differ significantly.

    If one model wins on all n datasets, the p-value before correction is `2 / 2**n`.
    """
    return math.floor(math.log2(2 * math.comb(n_models, 2) / ALPHA)) + 1


def _run_friedman_test(ranks: np.ndarray) -> float:
    """Return the Friedman test's p-value for `ranks` of shape (datasets, models), or 1 if all models always tie."""
    return float(friedmanchisquare(*ranks.T).pvalue) if np.ptp(ranks, axis=1).any() else 1.0


def _run_wilcoxon_test(gains: np.ndarray) -> float:
    """Return the two-sided p-value of the Wilcoxon signed-rank test of `gains`.

    Zero gains are discarded. The exact test is computed here, since scipy's is slow or approximate if ranks are tied.
    """
    signed_ranks = _compute_signed_ranks(gains)
    if len(signed_ranks) > MAX_EXACT_DIFFERENCES:
        return float(wilcoxon(gains).pvalue)
    ranks = (2 * np.abs(signed_ranks)).astype(int)  # doubled, since tied ranks may be halves
    probabilities = np.ones(1)  # of each sum of the positive ranks, if every sign is a fair coin flip
    for rank in ranks:
        probabilities = (np.r_[probabilities, np.zeros(rank)] + np.r_[np.zeros(rank), probabilities]) / 2
    smaller_sum = min(ranks[signed_ranks > 0].sum(), ranks[signed_ranks < 0].sum())
    return min(1.0, 2 * float(probabilities[: smaller_sum + 1].sum()))


def _compute_signed_ranks(gains: np.ndarray) -> np.ndarray:
    """Return the ranks of the absolute nonzero `gains`, each with the sign of its gain."""
    return np.sign(gains[gains != 0]) * rankdata(np.abs(gains[gains != 0]))


def _compute_gains(a: np.ndarray, b: np.ndarray, has_units: np.ndarray) -> np.ndarray:
    """Return the scores `a` minus `b` on each dataset, relative to the larger score where `has_units`.

    A failed model (NaN) loses by more than any other difference, and two failed models tie.
    """
    magnitudes = np.where(has_units, np.maximum(np.abs(a), np.abs(b)), 1)
    gains = np.nan_to_num((a - b) / np.where(magnitudes > 0, magnitudes, 1)).round(DIGITS)
    return gains + (np.isnan(b).astype(int) - np.isnan(a)) * (1 + np.abs(gains).max())


def _find_equivalent_groups(models: list[str], pairs: list[PairwiseResult]) -> list[list[str]]:
    """Return the maximal runs of two or more consecutive `models` in which none of the `pairs` is significant."""
    significant = {(pair.a, pair.b) for pair in pairs if pair.better}
    groups, end = [], 0
    for start in range(len(models)):
        previous_end = end
        while end < len(models) and not any((model, models[end]) in significant for model in models[start:end]):
            end += 1
        if end > previous_end and end - start > 1:
            groups.append(models[start:end])
    return groups
