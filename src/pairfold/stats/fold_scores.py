"""A model's score on each fold, with the leave-one-block-out (jackknife) scores that the paired test needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pairfold.stats.metrics import Metric

BLOCKS_PER_REPEAT = 100  # enough to estimate the standard error to about 7 %
TIME_BLOCKS_PER_REPEAT = 20  # fewer, since each block must be longer than the autocorrelation between rows
MAX_RANDOM_PREDICTIONS = 2_000_000  # values drawn to break the ties of one fold's dummy predictions


class FoldTargets(NamedTuple):
    """The targets, jackknife block indices and sample weights of one fold's test rows."""

    targets: np.ndarray
    blocks: np.ndarray | None
    weights: np.ndarray | None


def assign_blocks(
    n_rows: int, n_folds: int, groups: np.ndarray | None, times: np.ndarray | None, seed: int
) -> np.ndarray:
    """Return a jackknife block index for each of a fold's `n_rows` test rows.

    Blocks must be roughly independent. So rows with the same value in `groups`, or else in `times`, share a block.
    With `times` each block is a contiguous period; otherwise blocks are random, drawn with `seed`.
    """
    unit_keys = np.arange(n_rows) if times is None else times
    if groups is not None:
        unit_keys = groups
    _, unit_indices, unit_sizes = np.unique(unit_keys, return_inverse=True, return_counts=True)
    n_blocks = max(4, math.ceil((BLOCKS_PER_REPEAT if times is None else TIME_BLOCKS_PER_REPEAT) / n_folds))
    if times is None:
        return (np.random.default_rng(seed).permutation(len(unit_sizes)) % n_blocks)[unit_indices]
    order = np.argsort(np.bincount(unit_indices, times) / unit_sizes, kind="stable")  # by each unit's mean time
    periods = (unit_sizes[order].cumsum() - unit_sizes[order] / 2) * n_blocks // n_rows
    return np.unique(periods, return_inverse=True)[1][order.argsort()][unit_indices]


def score_fold(
    metric: Metric,
    predictions: np.ndarray,
    targets: np.ndarray,
    blocks: np.ndarray | None,
    weights: np.ndarray | None = None,
    thresholds: np.ndarray | None = None,
) -> list[float]:
    """Return the score of `predictions` on all rows, followed by the score without each of the `blocks` in turn."""
    masks = np.ones((1, len(targets)))
    if blocks is not None and blocks.any():
        masks = (blocks != np.arange(-1, blocks.max() + 1)[:, None]).astype(float)
    weightings = masks if weights is None else masks * weights
    return metric.score_weightings(weightings, predictions, targets, thresholds).tolist()


def score_dummy(
    metric: Metric, predictions: np.ndarray, targets: np.ndarray, blocks: np.ndarray | None, weights: np.ndarray | None
) -> list[float]:
    """Return `score_fold` of a dummy model's constant `predictions`.

    If `metric` needs a decision threshold and there are two classes, the dummy predicts the class that scores better.
    """
    if not metric.needs_threshold or predictions.shape[1] > 2:
        return score_fold(metric, predictions, targets, blocks, weights)
    scores_by_class = [
        score_fold(metric, np.broadcast_to(one_hot, predictions.shape), targets, blocks, weights)
        for one_hot in np.eye(2)
    ]
    return max(scores_by_class, key=lambda scores: np.nan_to_num(metric.sign * scores[0], nan=-math.inf))


def score_dummy_with_random_ties(
    metric: Metric,
    predictions: np.ndarray,
    targets: np.ndarray,
    blocks: np.ndarray | None,
    weights: np.ndarray | None = None,
) -> list[float]:
    """Return `score_dummy` of the constant `predictions`, raised to the mean score of a random ranking if better.

    This is the score that a model must beat. On few rows, a random ranking has a higher average precision than the
    fraction of positives.
    """
    scores = np.array(score_dummy(metric, predictions, targets, blocks, weights))
    is_undefined = np.isnan(scores[0])  # such as a correlation with a constant
    if not metric.rewards_random_ties:
        return scores.tolist()
    n_draws = min(20, MAX_RANDOM_PREDICTIONS // predictions.size + int(is_undefined))
    if not n_draws:
        return scores.tolist()
    draws = predictions * (1 + 1e-9 * np.random.default_rng(0).random((n_draws, *predictions.shape)))
    random_score = np.mean([metric(_normalize_probabilities(draw), targets, weights) for draw in draws])
    if is_undefined:
        return [float(random_score)] * len(scores)
    scores += metric.sign * max(0, metric.sign * (random_score - scores[0]))
    return scores.tolist()


def _normalize_probabilities(predictions: np.ndarray) -> np.ndarray:
    """Scale each row of class probabilities to sum to 1. One-dimensional `predictions` are returned unchanged."""
    return predictions / predictions.sum(1, keepdims=True) if predictions.ndim == 2 else predictions


@dataclass(frozen=True, eq=False)
class FoldScores:
    """One model's scores on all of its folds, or their mean over several seeds."""

    folds: list[list[float]]  # the result of `score_fold` for each fold, repeat after repeat
    seed_scores: np.ndarray | None = None  # for a mean over seeds, each one's scores, of shape (seeds, folds)

    @classmethod
    def from_replicates(cls, replicates: Sequence["FoldScores"]) -> "FoldScores":
        """Average the scores of `replicates`, which differ only in their seed, on the folds that they all have."""
        if len(replicates) == 1:
            return replicates[0]
        folds = []
        for by_seed in zip(*(replicate.folds for replicate in replicates), strict=False):
            n_scores = min(map(len, by_seed))  # 1 if any was scored without blocks
            folds.append(np.array([scores[:n_scores] for scores in by_seed], float).mean(0).tolist())
        return cls(folds, np.array([replicate.scores[: len(folds)] for replicate in replicates]))

    def __len__(self) -> int:
        return len(self.folds)

    def truncate(self, n_folds: int) -> "FoldScores":
        """Return the scores of the first `n_folds` folds."""
        return FoldScores(self.folds[:n_folds], None if self.seed_scores is None else self.seed_scores[:, :n_folds])

    def compute_seed_std(self, folds: np.ndarray) -> float | None:
        """Return the sample standard deviation of the seeds' mean scores on `folds`, or None for a single seed."""
        if self.seed_scores is None:
            return None
        means = self.seed_scores[:, folds].mean(1)
        return float((means - means[0]).std(ddof=1))  # the shift makes it exactly 0 for a model that ignores the seed

    @cached_property
    def scores(self) -> np.ndarray:
        """Each fold's score on all of its test rows."""
        return np.array([fold[0] for fold in self.folds], float)

    @cached_property
    def n_blocks(self) -> np.ndarray:
        """Each fold's number of jackknife blocks; 1 if it was scored without blocks."""
        return np.array([max(1, len(fold) - 1) for fold in self.folds])

    @cached_property
    def influences(self) -> np.ndarray:
        """Each block's influence, of shape (folds, blocks). A row's squares sum to that fold's jackknife variance."""
        influences = np.zeros((len(self), self.n_blocks.max()))
        for row, fold in zip(influences, self.folds, strict=True):
            if n_blocks := len(fold) - 1:
                changes = _compute_jackknife_changes(fold)
                row[:n_blocks] = (changes - changes.mean()) * math.sqrt((n_blocks - 1) / n_blocks)
        return influences

    @property
    def biases(self) -> np.ndarray:
        """The jackknife estimate of each fold score's bias; 0 if it was scored without blocks."""
        return np.array([_compute_jackknife_changes(fold).sum() for fold in self.folds]) * (1 - 1 / self.n_blocks)


def _compute_jackknife_changes(fold: list[float]) -> np.ndarray:
    """Return the change in score without each block, from the `score_fold` result `fold`."""
    # Removing a fold's only positive leaves no score. The test's `min_half_width` covers such folds.
    return np.nan_to_num(np.array(fold[1:], float) - np.array(fold[0], float), posinf=0, neginf=0)
