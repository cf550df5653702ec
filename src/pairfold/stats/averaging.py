"""Scores of averaged predictions: of several models, or of one model's seeds or repeats."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pairfold.stats.fold_scores import FoldScores, FoldTargets, score_fold
from pairfold.stats.metrics import Metric


@dataclass(frozen=True)
class FoldPredictions:
    """One model's predictions for one fold's test rows, with the decision thresholds that it used."""

    rows: np.ndarray
    predictions: np.ndarray
    thresholds: np.ndarray | None = None


def average_thresholds(
    by_model: Sequence[np.ndarray | None], weights: Sequence[float] | None = None
) -> np.ndarray | None:
    """Average the decision thresholds `by_model` with `weights`, or return None if no model has any.

    A model without thresholds predicts the most probable class, which equal thresholds do too.
    """
    example = next((thresholds for thresholds in by_model if thresholds is not None), None)
    if example is None:
        return None
    uniform = np.full(len(example), 1 / len(example))
    return np.average([uniform if thresholds is None else thresholds for thresholds in by_model], 0, weights)


@dataclass
class AverageScorer:
    """Scores averages of stored out-of-fold predictions with `metric`."""

    metric: Metric
    get_fold_targets: Callable[[int], FoldTargets]  # takes a fold index
    get_predictions: Callable[[str], Sequence[FoldPredictions]]  # takes a job's name; one item for each fold
    settings: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a model's jobs; by default, only itself
    get_training_rows: Callable[[int], np.ndarray] | None = None  # takes a fold index; includes the validation rows

    def score_model_average(self, names: Sequence[str], n_folds: int | None = None) -> FoldScores:
        """Score the mean prediction of the models `names` on the first `n_folds` folds that they all have.

        Models with several seeds are averaged seed by seed, so that the scores compare with those of each model alone.
        """
        jobs_by_model = [self.get_jobs(name) for name in names]
        replicates = [
            self.score_job_average([jobs[index % len(jobs)] for jobs in jobs_by_model], n_folds)
            for index in range(max(map(len, jobs_by_model)))
        ]
        return FoldScores.from_replicates(replicates)

    def score_job_average(self, jobs: Sequence[str], n_folds: int | None = None) -> FoldScores:
        """Score the mean prediction of `jobs` on the first `n_folds` folds that they all have."""
        return FoldScores(
            [
                score_fold(self.metric, fold.predictions, *self.get_fold_targets(fold_index), fold.thresholds)
                for fold_index, fold in enumerate(self._average_jobs(jobs, n_folds))
            ]
        )

    def score_seed_average(self, name: str, n_folds: int) -> FoldScores:
        """Score the first `n_folds` folds of the model `name`, with its predictions averaged over its seeds."""
        return self.score_job_average(self.get_jobs(name), n_folds)

    def score_repeat_average(self, name: str, n_folds: int) -> FoldScores:
        """Score the first `n_folds` folds of the model `name`, averaging each row's predictions over seeds and repeats.

        Every prediction in such an average is out-of-fold. The result has no jackknife scores.
        """
        folds = self._average_jobs(self.get_jobs(name), n_folds)
        rows = np.concatenate([fold.rows for fold in folds])
        _, row_indices, counts = np.unique(rows, return_inverse=True, return_counts=True)
        predictions = np.concatenate([fold.predictions for fold in folds])
        totals = np.zeros((len(counts), *predictions.shape[1:]))
        np.add.at(totals, row_indices, predictions)
        fold_means = np.split((totals.T / counts).T[row_indices], np.cumsum([len(fold.rows) for fold in folds])[:-1])
        scores = []
        for fold_index, means, fold in zip(range(n_folds), fold_means, folds, strict=True):
            targets, _, weights = self.get_fold_targets(fold_index)
            scores.append(score_fold(self.metric, means, targets, None, weights, fold.thresholds))
        return FoldScores(scores)

    def get_jobs(self, name: str) -> Sequence[str]:
        """Return the jobs of the model `name`, one for each seed."""
        return self.settings.get(name, [name])

    def _average_jobs(self, jobs: Sequence[str], n_folds: int | None) -> list[FoldPredictions]:
        """Average the predictions and the decision thresholds of `jobs` on the first `n_folds` folds that all have."""
        averages = []
        for by_job in list(zip(*map(self.get_predictions, jobs), strict=False))[:n_folds]:
            predictions = np.mean([fold.predictions for fold in by_job], 0)
            thresholds = average_thresholds([fold.thresholds for fold in by_job])
            averages.append(FoldPredictions(by_job[0].rows, predictions, thresholds))
        return averages
