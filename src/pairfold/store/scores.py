"""The fold scores of stored runs that share their folds, in the runs' own metric or recomputed in another."""

from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pairfold.errors import InputError
from pairfold.files import is_valid_file, make_damaged_file_error, read_json
from pairfold.spec.metric_info import MetricInfo
from pairfold.spec.model import ModelSpec
from pairfold.stats.averaging import AverageScorer, FoldPredictions
from pairfold.stats.fold_scores import FoldScores, FoldTargets, score_dummy_with_random_ties
from pairfold.stats.metrics import Metric, get_metric
from pairfold.stats.paired import FoldDesign, PairedTest
from pairfold.stats.verdict import ModelComparison
from pairfold.store.model_sources import ModelSource, group_replicates
from pairfold.store.run_directory import RunDirectory

MAX_CACHED_JOBS = 8  # the blend reads every job's predictions, and those of a sweep may exceed memory


class StoredScores:
    """Fold scores, dummy scores and the paired test for the jobs in `sources`, and for their `settings`."""

    def __init__(self, sources: dict[str, ModelSource], metric_info: MetricInfo) -> None:
        """Prepare to score `sources` by `metric_info`.

        A custom metric gives only the stored scores, unless `metric_info` is the callable `Metric` itself.
        """
        self.sources, self.metric_info = sources, metric_info
        self.settings = group_replicates(sources)
        runs = [run for run, _ in sources.values()]
        self.reference_run = max(runs, key=lambda run: (run.has_blocks, len(run.data["design"]["n_score"])))
        self.data = self.reference_run.data
        self.task = self.reference_run.task
        metric = metric_info if isinstance(metric_info, Metric) else None
        if not metric and not metric_info.is_custom:
            metric = get_metric(metric_info.name, len(self.task.labels))
        loaders = cache(self._load_fold_targets), lru_cache(MAX_CACHED_JOBS)(self._load_predictions)
        self.averaging = AverageScorer(metric, *loaders, self.settings, self._load_training_rows) if metric else None
        defined = np.isfinite(self.dummy_fold_scores.scores)
        if defined.sum() < min(2, len(defined)):
            raise InputError(f"{metric_info.name} is defined on fewer than two folds of this run.")
        self.paired_test = PairedTest(FoldDesign(**self.data["design"]), metric_info, defined, len(self.task.labels))

    @cached_property
    def dummy_fold_scores(self) -> FoldScores:
        """The fold scores of the dummy prediction, which a model must beat to show any signal."""
        metric = self.averaging and self.averaging.metric
        if self.reference_run.has_blocks:
            if not metric or self._is_metric_of(self.reference_run):
                return FoldScores(self.data["to_beat"])
            predictions = self.data["guesses"]
        else:
            if not (scores := self.data["chance"].get(self.metric_info.name)):
                raise InputError(
                    f"This run is too old to be scored by {self.metric_info.name}; `pairfold reproduce` it first."
                )
            has_predictions = any(run.is_finished(model) for run, model in self.sources.values())
            if not self.metric_info.rewards_random_ties or not has_predictions:
                return FoldScores([[score] for score in scores])
            n_classes = len(self.task.labels)
            predictions = [[1 / n_classes] * n_classes] * len(scores)  # every constant gives the same ranking
        assert metric, "a run without blocks has no custom metric"
        fold_scores = []
        for fold, prediction in enumerate(predictions):
            truth = self._load_fold_targets(fold)
            repeated = np.repeat([prediction], len(truth.targets), 0)
            fold_scores.append(score_dummy_with_random_ties(metric, repeated, *truth))
        return FoldScores(fold_scores)

    @property
    def dummy_score(self) -> float:
        """The mean score of predicting one constant for all rows."""
        scores = self.data["chance"].get(self.metric_info.name)
        return self.paired_test.compute_mean_score(
            FoldScores([[score] for score in scores]) if scores else self.dummy_fold_scores
        )

    def load_fold_scores(self, name: str) -> FoldScores:
        """Return the fold scores of the job `name`, from its predictions if the run used another metric."""
        run, model = self.sources[name]
        stored = read_json(run.get_model_directory(model) / "scores.json")
        if self._is_metric_of(run) or not run.has_blocks:
            return self.parse_fold_scores(run, stored["scores"], stored.get("without_blocks"))
        if not self.averaging:
            raise InputError(
                f"{self.metric_info.name} is the metric of only some of these runs. Choose a built-in one."
            )
        return self.averaging.score_job_average([name])

    def parse_fold_scores(
        self, run: RunDirectory, by_metric: dict[str, Any], without_blocks: list[Any] | None
    ) -> FoldScores:
        """Build `FoldScores` from the entries `by_metric` and `without_blocks` of a scores.json in `run`.

        The leave-one-block-out scores are stored only for the run's own metric.
        """
        scores = by_metric[self.metric_info.name]
        without_blocks = without_blocks if self._is_metric_of(run) else None
        return FoldScores(
            [
                [score, *(jackknife or ())]
                for score, jackknife in zip(scores, without_blocks or [()] * len(scores), strict=True)
            ]
        )

    def average_replicates(self, job_scores: dict[str, FoldScores]) -> dict[str, FoldScores]:
        """Return the fold scores of each setting whose jobs are all in `job_scores`.

        A setting with a failed job has no scores, since the mean of the seeds that did not fail would be optimistic.
        """
        return {
            name: FoldScores.from_replicates([job_scores[job] for job in jobs])
            for name, jobs in self.settings.items()
            if all(job in job_scores for job in jobs)
        }

    def get_spec(self, setting: str) -> ModelSpec:
        """Return the spec of the first job of `setting`."""
        run, model = self.sources[self.settings[setting][0]]
        return run.spec.models[model]

    def compare_models(self, fold_scores: dict[str, FoldScores], margin: float | str) -> ModelComparison | None:
        """Compare the nets among the settings in `fold_scores` with the baselines at `margin`; None without both."""
        specs = {name: self.get_spec(name) for name in fold_scores}
        eligible = {name: scores for name, scores in fold_scores.items() if not specs[name].is_leaky}
        baselines = {name: scores for name, scores in eligible.items() if specs[name].kind == "baseline"}
        nets = {name: scores for name, scores in eligible.items() if name not in baselines}
        if not nets or not baselines:
            return None
        return ModelComparison(self.paired_test, nets, baselines, self.dummy_fold_scores, margin, self.averaging)

    def _is_metric_of(self, run: RunDirectory) -> bool:
        """Return whether `run` was made with the metric of these scores."""
        return self.metric_info.name == run.spec.metric_info.name

    def _load_fold_targets(self, fold: int) -> FoldTargets:
        """Return the targets, blocks and weights of the test rows of `fold`."""
        rows = self._test_rows[fold]
        blocks, weights = (rows[key].to_numpy() if key in rows else None for key in ("block", "weight"))
        return FoldTargets(self.task.encode(rows["target"]), blocks, weights)

    def _load_training_rows(self, fold: int) -> np.ndarray:
        """Return the row numbers of the training and validation sets of `fold`."""
        if not is_valid_file(path := self.reference_run.path / "folds.parquet"):
            raise make_damaged_file_error(path)
        table = pd.read_parquet(path, filters=[("fold", "==", fold), ("role", "!=", "score")])
        return table["row"].to_numpy()

    @cached_property
    def _test_rows(self) -> list[pd.DataFrame]:
        """The test rows of each fold. A run without blocks.parquet has its targets only beside the predictions."""
        if self.reference_run.has_blocks:
            return _read_by_fold(self.reference_run.path / "blocks.parquet")
        run, model = next((run, model) for run, model in self.sources.values() if run.is_finished(model))
        return _read_by_fold(run.get_model_directory(model) / "predictions.parquet")

    def _load_predictions(self, name: str) -> list[FoldPredictions]:
        """Return the stored test predictions of the job `name`, with any decision thresholds, by fold."""
        run, model = self.sources[name]
        tables = _read_by_fold(run.get_model_directory(model) / "predictions.parquet")
        thresholds = run.load_fold_thresholds(model)
        if not self.metric_info.needs_threshold and not self._is_metric_of(run):
            thresholds = None
        return [
            FoldPredictions(
                table["row"].to_numpy(), self.task.from_columns(table), None if thresholds is None else thresholds[fold]
            )
            for fold, table in enumerate(tables[: run.count_scored_folds(model)])
        ]


def _read_by_fold(path: Path) -> list[pd.DataFrame]:
    """Read the parquet file at `path`, split by its `fold` column."""
    if not is_valid_file(path):
        raise make_damaged_file_error(path)
    return [rows for _, rows in pd.read_parquet(path).groupby("fold")]
