"""The blend: a weighted average of models, with weights fitted to their out-of-fold predictions.

Its score is cross-fitted: each test row is predicted with weights that other rows chose. See docs/method.md.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import nnls

from pairfold.stats.averaging import AverageScorer, FoldPredictions
from pairfold.stats.fold_scores import FoldScores, score_fold
from pairfold.stats.paired import FoldDesign

# The weights are fitted to a random sample of each repeat's rows, which bounds time and memory.
MAX_SAMPLE_ROWS = 200_000
MAX_SAMPLE_CELLS = 2_000_000  # rows times models
MAX_PARTS = 5  # of a fold that is cross-fitted within itself
MIN_PROBABILITY = 1e-15
MAX_NEWTON_STEPS = 100
LOSS_TOLERANCE = 1e-10
STEP_SIZES = (1.0, 0.9, *0.5 ** np.arange(1, 20))


def minimize_squared_error(residuals: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
    """Return the non-negative weights with sum 1 that minimise the weighted squares of `residuals` (rows, models).

    The objective is homogeneous, so non-negative least squares with one more row for the sum finds the solution up to
    a factor. The columns are normalised, since a diverged model's residuals can be many orders of magnitude larger.
    """
    matrix = residuals * np.sqrt(sample_weights)[:, None]
    norms = np.linalg.norm(matrix, axis=0)
    if not norms.all():
        return (norms == 0) / np.sum(norms == 0)
    scales = norms.min() / norms
    solution, _ = nnls(np.vstack([matrix / norms, scales]), np.r_[np.zeros(len(matrix)), 1], maxiter=100 * len(norms))
    return solution * scales / (solution @ scales)


def minimize_log_loss(probabilities: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
    """Return the non-negative weights with sum 1 that minimise the weighted log loss of the mixed `probabilities`.

    `probabilities` (rows, models) are those of each row's true class. This is the constrained Newton method: near
    z = 1, `-log(z)` is `(z - 2)² / 2` plus a constant, so each step is a least squares problem.
    """
    probabilities, fractions = probabilities.clip(MIN_PROBABILITY), sample_weights / sample_weights.sum()
    weights = np.full(probabilities.shape[1], 1 / probabilities.shape[1])
    for _ in range(MAX_NEWTON_STEPS):
        ratios = probabilities / (probabilities @ weights)[:, None]
        proposal = minimize_squared_error(ratios - 2, fractions)
        proposed_ratios = ratios @ proposal
        if fractions @ proposed_ratios - 1 < LOSS_TOLERANCE:  # the first-order decrease of the loss
            return proposal  # which has exact zeros, unlike a partial step
        step = next((size for size in STEP_SIZES if fractions @ np.log(1 - size + size * proposed_ratios) > 0), 0)
        if not step:
            break
        weights = (1 - step) * weights + step * proposal
    return weights


@dataclass(frozen=True)
class BlendFit:
    """The weights and the cross-fitted scores of one blend."""

    weights: dict[str, float]  # by model, from all out-of-fold rows: those that `predict` uses
    fold_weights: list[np.ndarray]  # for each fold, those that its rows are scored with, of shape (parts, models)
    scores: FoldScores

    @property
    def members(self) -> list[str]:
        """The models with a positive weight, largest first."""
        return sorted((name for name, weight in self.weights.items() if weight), key=lambda name: -self.weights[name])


@dataclass
class Blender:
    """Fits and scores blends of the models `names`, on the first `n_folds` folds of `design`."""

    scorer: AverageScorer
    design: FoldDesign
    names: list[str]
    n_folds: int

    def fit_blend(self, names: Sequence[str]) -> BlendFit:
        """Fit the blend of `names`, which are among those of this blender, and score it by cross-fitting."""
        columns = [self.names.index(name) for name in names]
        fold_weights = [
            np.array([self._fit_weights(columns, mask) for mask in self._iter_training_masks(fold)])
            for fold in range(self.n_folds)
        ]
        weights = self._fit_weights(columns, np.ones(len(self._sample_folds), bool))
        n_seeds = max(len(self.scorer.get_jobs(name)) for name in names)
        # Seed by seed, so that the scores compare with those of each model alone.
        replicates = [self._score_replicate(names, fold_weights, seed_index) for seed_index in range(n_seeds)]
        return BlendFit(
            dict(zip(names, weights.tolist(), strict=True)), fold_weights, FoldScores.from_replicates(replicates)
        )

    def assign_parts(self, fold: int) -> np.ndarray:
        """Return a part index for each test row of `fold`. The rows of a part are scored with the same weights.

        A predefined split and the first period have no other fold to fit weights to, and so are divided at their
        jackknife blocks. The first period is not if it has groups, since its blocks then overlap in time.
        """
        targets, blocks, _ = self.scorer.get_fold_targets(fold)
        is_divided = self.design.n_splits == 1 or (self.design.by_time and fold == 0 and not self.design.n_groups)
        if not is_divided or blocks is None:
            return np.zeros(len(targets), int)
        n_blocks = blocks.max() + 1
        return blocks * min(MAX_PARTS, n_blocks) // n_blocks

    def _iter_training_masks(self, fold: int) -> Iterator[np.ndarray]:
        """Yield, for each part of `fold`, a mask of the sampled rows that may choose its weights."""
        folds, parts, n_splits = self._sample_folds, self._sample_parts, self.design.n_splits
        for part in range(self.assign_parts(fold).max() + 1):
            if not self.design.by_time:  # another repeat holds the same rows again
                yield (folds // n_splits == fold // n_splits) & ((folds != fold) | (parts != part))
            elif fold and self.design.n_groups and self.scorer.get_training_rows:
                # The fold's training set has the earlier rows, without those of the groups that it is tested on.
                yield np.isin(self._sample_rows, self.scorer.get_training_rows(fold))
            else:
                yield (folds < fold) | ((folds == fold) & (parts < part))

    def _fit_weights(self, columns: list[int], mask: np.ndarray) -> np.ndarray:
        """Return the best weights of the models `columns` on the sampled rows in `mask`; equal ones without any."""
        mask = mask & (self._sample_weights > 0)
        if len(columns) == 1 or not mask.any():
            return np.full(len(columns), 1 / len(columns))
        minimize = minimize_log_loss if self._first_job_folds[0].predictions.ndim > 1 else minimize_squared_error
        return minimize(self._sample_matrix[mask][:, columns], self._sample_weights[mask])

    def _score_replicate(self, names: Sequence[str], fold_weights: list[np.ndarray], seed_index: int) -> FoldScores:
        """Score the jobs of `names` with the seed `seed_index`, averaged with `fold_weights`.

        Each model chose its decision thresholds on validation rows, and they are averaged with the same weights.
        """
        parts = [self.assign_parts(fold) if len(weights) > 1 else [0] for fold, weights in enumerate(fold_weights)]
        predictions: dict[int, np.ndarray] = {}
        thresholds: dict[int, np.ndarray] = {}
        for column, name in enumerate(names):  # one model at a time, since a sweep's predictions may exceed memory
            if not any(weights[:, column].any() for weights in fold_weights):
                continue
            jobs = self.scorer.get_jobs(name)
            for index, fold in enumerate(self.scorer.get_predictions(jobs[seed_index % len(jobs)])[: self.n_folds]):
                row_weights = fold_weights[index][parts[index], column]
                predictions[index] = predictions.get(index, 0) + (fold.predictions.T * row_weights).T
                if self.scorer.metric.scores_labels:  # equal thresholds select the most probable class
                    fold_thresholds = 1 / fold.predictions.shape[1] if fold.thresholds is None else fold.thresholds
                    thresholds[index] = thresholds.get(index, 0) + row_weights[:, None] * fold_thresholds
        return FoldScores(
            [
                score_fold(self.scorer.metric, average, *self.scorer.get_fold_targets(index), thresholds.get(index))
                for index, average in predictions.items()
            ]
        )

    @cached_property
    def _first_job_folds(self) -> Sequence[FoldPredictions]:
        """The predictions of one job. All jobs have the same rows and shapes."""
        return self.scorer.get_predictions(self.scorer.get_jobs(self.names[0])[0])

    @cached_property
    def _sample_indices(self) -> list[np.ndarray]:
        """For each fold, the indices of the sampled rows among its test rows."""
        max_rows = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // len(self.names)) // self.design.n_splits + 1
        rng = np.random.default_rng(0)
        return [np.sort(rng.permutation(n_rows)[:max_rows]) for n_rows in self.design.n_score[: self.n_folds]]

    def _select_sample(self, arrays: Iterator[np.ndarray]) -> np.ndarray:
        """Concatenate the sampled rows of `arrays`, which has one item for each fold."""
        return np.concatenate([array[indices] for indices, array in zip(self._sample_indices, arrays, strict=False)])

    @cached_property
    def _sample_folds(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_folds), [*map(len, self._sample_indices)])

    @cached_property
    def _sample_parts(self) -> np.ndarray:
        return self._select_sample(map(self.assign_parts, range(self.n_folds)))

    @cached_property
    def _sample_rows(self) -> np.ndarray:
        return self._select_sample(fold.rows for fold in self._first_job_folds)

    @cached_property
    def _sample_weights(self) -> np.ndarray:
        folds = map(self.scorer.get_fold_targets, range(self.n_folds))
        return self._select_sample(
            np.ones(len(fold.targets)) if fold.weights is None else fold.weights for fold in folds
        )

    @cached_property
    def _sample_matrix(self) -> np.ndarray:
        """The probability of the true class, or the residual, of shape (sampled rows, models). Seeds are averaged."""
        targets = self._select_sample(self.scorer.get_fold_targets(fold).targets for fold in range(self.n_folds))

        def load_column(job: str) -> np.ndarray:
            """Return the column of one `job`."""
            predictions = self._select_sample(fold.predictions for fold in self.scorer.get_predictions(job))
            return predictions[np.arange(len(targets)), targets] if predictions.ndim > 1 else predictions - targets

        return np.column_stack([np.mean([*map(load_column, self.scorer.get_jobs(name))], 0) for name in self.names])
