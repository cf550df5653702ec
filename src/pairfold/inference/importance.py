"""Permutation importance: the drop in a model's test score when one source column is shuffled."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pairfold.data.dataset import Rows
from pairfold.data.splitting.folds import Fold, get_fold_design, get_test_targets
from pairfold.errors import InputError, ModelError
from pairfold.execution.feature_cache import FeatureCache, get_raw_column_names
from pairfold.execution.metadata import hash_folds
from pairfold.execution.run import Run
from pairfold.execution.worker_pool import resolve_n_jobs, run_tasks
from pairfold.inference.fold_models import FoldModels
from pairfold.spec.model import ModelSpec
from pairfold.stats.averaging import average_thresholds
from pairfold.stats.fold_scores import FoldScores, score_fold
from pairfold.stats.paired import PairedTest
from pairfold.store.code_snapshot import use_code_snapshot
from pairfold.store.importance import load_importance, save_importance
from pairfold.store.trust import is_built_in
from pairfold.training.environment.devices import get_device_indices

logger = logging.getLogger(__name__)

# The budget counts predicted rows, not seconds, so that the result is the same on any machine.
MAX_PASSES = 12  # over the table; training a default run costs a few hundred
ROW_BUDGET_BOUNDS = (10_000, 200_000)
TEXT_ROW_COST = 4  # a row with a text column counts as this many
MAX_SAMPLE_ROWS = 2500
MIN_SAMPLE_ROWS = 200
MIN_SAMPLE_ROWS_PER_CLASS = 25
BATCH_CELLS = 2_000_000
# A custom model may predict far more slowly than the default ones, so the end of a run has a timeout.
MIN_TIMEOUT_SECONDS = 20
TIMEOUT_FRACTION = 0.15  # of the run's training time

Permutation = tuple[str | None, np.ndarray]  # a source column, or None for no change, and its new row order
Members = dict[FoldModels, float]  # one model, or those of a blend, with their weights


@dataclass(eq=False)
class PermutableInput:
    """The table that one model reads, in which source columns can be permuted."""

    run: Run
    spec: ModelSpec

    @cached_property
    def column_groups(self) -> dict[str, list[int]]:
        """The indices in `table` of each source column. Derived features, such as a date's parts, move together."""
        if self._raw_column_names:
            return {name: [index] for index, name in enumerate(self._raw_column_names)}
        names = self.table.columns
        fields = self.run.dataset.schema.get("fields") or [{"name": name} for name in names]
        return {field["name"]: [*map(names.get_loc, field.get("parts", [field["name"]]))] for field in fields}

    @cached_property
    def table(self) -> pd.DataFrame:
        """The table to permute: the raw columns if the model takes them, and otherwise the parsed features."""
        if self._raw_column_names:
            return self.feature_cache.transform_rows(Rows.from_features(self.run.dataset.features)).source
        return self.run.dataset.features

    @cached_property
    def feature_cache(self) -> FeatureCache:
        return FeatureCache(self.run.directory.path, self.run.dataset, self.spec)

    def build_batch(self, rows: np.ndarray, permutations: list[Permutation]) -> Rows:
        """Return the model's input for concatenated copies of `rows`, one with each of `permutations` applied."""
        sample, n_rows = self.table.iloc[rows], len(rows)
        tiled_rows = np.tile(np.arange(n_rows), len(permutations))
        batch = sample.take(tiled_rows).reset_index(drop=True)
        for i, (column, permutation) in enumerate(permutations):
            order = np.r_[tiled_rows[: i * n_rows], permutation, tiled_rows[(i + 1) * n_rows :]]
            for index in self.column_groups.get(column, ()) if column is not None else ():
                batch.isetitem(index, sample.iloc[:, index].take(order).reset_index(drop=True))
        # Raw columns need no conversion, and timestamps are only for fitting.
        if self._raw_column_names or self.feature_cache.requires_times:
            return Rows.from_features(batch)
        return self.feature_cache.transform_rows(Rows.from_features(batch))

    @cached_property
    def _raw_column_names(self) -> list[str]:
        return get_raw_column_names(self.spec, self.run.dataset.schema)


@dataclass(eq=False)
class PermutationImportance:
    """The permutation importance for the average of `members`, on a sample of the first repeat's test rows."""

    run: Run
    members: Members
    n_rows: int | None = None  # the sample size; by default what the budget allows, but at least the minimum

    @property
    def name(self) -> str:
        return " + ".join(member.name for member in self.members)

    @property
    def fold_indices(self) -> range:
        return next(iter(self.members)).fold_indices

    @cached_property
    def inputs(self) -> list[PermutableInput]:
        return [PermutableInput(self.run, member.spec) for member in self.members]

    @cached_property
    def columns(self) -> list[str]:
        """The source columns that any member reads."""
        return list(dict.fromkeys(column for model_input in self.inputs for column in model_input.column_groups))

    @cached_property
    def sampled_folds(self) -> list[Fold]:
        """The folds with their test rows subsampled, stratified by the target."""
        n_rows = self.n_rows or max(self._budget_rows, self._required_rows)
        fraction = min(1.0, n_rows / len(self._test_rows))
        rng, folds = np.random.default_rng(self.run.spec.cv.seed), []
        for fold in self.run.folds[: len(self.fold_indices)]:
            rows = rng.permutation(fold.test)
            rows = rows[self.run.dataset.targets[rows].argsort(kind="stable")]
            n_sampled = max(1, round(fraction * len(rows)))
            positions = ((np.arange(n_sampled) + 0.5) * len(rows) / n_sampled).astype(int)
            folds.append(replace(fold, test=np.sort(rows[positions])))
        return folds

    @property
    def is_affordable(self) -> bool:
        """Whether the default budget allows a sample of the required size."""
        return self._budget_rows >= self._required_rows

    def prepare_shared_state(self, n_workers: int) -> None:
        """Fill the feature cache and the cached properties once, so that the workers do not each compute them."""
        for model_input in self.inputs:
            list(model_input.feature_cache.compute_missing_files(n_workers))
            _ = model_input.table, model_input.feature_cache.requires_times
        _ = self.sampled_folds, self.columns

    def score_permutations(self, fold: int) -> list[list[float]]:
        """Return the `score_fold` results on the sample of `fold`: unchanged, then with each column permuted."""
        truth = get_test_targets(self.run.dataset, self.sampled_folds[fold], len(self.sampled_folds), fold)
        models, weights = [member.load_fold_model(fold) for member in self.members], [*self.members.values()]
        stored = [self.run.directory.load_fold_thresholds(member.name) for member in self.members]
        thresholds = average_thresholds([None if by_fold is None else by_fold[fold] for by_fold in stored], weights)
        scores = []
        for permutations in self._iter_permutation_batches(fold):
            batches = (
                model_input.build_batch(self.sampled_folds[fold].test, permutations) for model_input in self.inputs
            )
            average = np.average(
                [model.predict(batch) for model, batch in zip(models, batches, strict=True)], 0, weights
            )
            scores += [
                score_fold(self.run.problem.metric, predictions, *truth, thresholds)
                for predictions in np.split(average, len(permutations))
            ]
        return scores

    def summarize_scores(self, scores_by_fold: list[Any]) -> dict[str, Any]:
        """Return each column's score drop and confidence interval, from each fold's `score_permutations`.

        A positive drop means that shuffling makes the score worse, whichever direction the metric has.
        """
        metric, dataset = self.run.problem.metric, self.run.dataset
        all_scores = [FoldScores([*folds]) for folds in zip(*scores_by_fold, strict=True)]
        is_defined = np.logical_and.reduce([np.isfinite(fold_scores.scores) for fold_scores in all_scores])
        if is_defined.sum() < min(2, len(is_defined)):
            raise ModelError(f"{metric.label} is defined on too few folds of the rows that were shuffled.")
        design = get_fold_design(dataset, self.sampled_folds, len(self.sampled_folds))
        paired_test = PairedTest(design, metric, is_defined, len(dataset.task.labels))
        original_scores, *permuted_scores = all_scores
        gains = {
            name: paired_test.compute_gain(original_scores, scores)
            for name, scores in zip(self.columns, permuted_scores, strict=True)
        }
        columns = {}
        for name, gain in sorted(gains.items(), key=lambda item: -item[1].diff):
            low, high = gain.compute_interval()
            if not np.isfinite([gain.diff, low, high]).all():
                raise ModelError("too few rows or groups were scored for a confidence interval.")
            columns[name] = {"drop": gain.diff, "low": low, "high": high}
        return {"metric": metric.label, "rows": design.n_rows, "columns": columns}

    def _iter_permutation_batches(self, fold: int) -> Iterator[list[Permutation]]:
        """Yield the permutations of the sample of `fold` in batches, for speed. The first changes nothing."""
        columns = [None, *self.columns]
        rng, n_rows = np.random.default_rng([self.run.spec.cv.seed, fold]), len(self.sampled_folds[fold].test)
        batch_size = max(1, BATCH_CELLS // (n_rows * max(model_input.table.shape[1] for model_input in self.inputs)))
        for start in range(0, len(columns), batch_size):
            yield [(column, rng.permutation(n_rows)) for column in columns[start : start + batch_size]]

    @property
    def _test_rows(self) -> np.ndarray:
        return np.concatenate([self.run.folds[fold].test for fold in self.fold_indices])

    @property
    def _budget_rows(self) -> int:
        """The largest sample size that the default budget allows."""
        dataset = self.run.dataset
        budget = int(np.clip(MAX_PASSES * len(dataset), *ROW_BUDGET_BOUNDS))
        if any(field["kind"] == "text" for field in dataset.schema.get("fields", ())):
            budget //= TEXT_ROW_COST
        return min(MAX_SAMPLE_ROWS, budget // len(self.columns))

    @property
    def _required_rows(self) -> int:
        """The smallest useful sample size, at which two classes have `MIN_SAMPLE_ROWS_PER_CLASS` rows each."""
        targets = self.run.dataset.targets[self._test_rows]
        second_class_size = len(targets)
        if self.run.dataset.task.labels:
            second_class_size = np.sort(np.bincount(targets, minlength=2))[-2]
        n_rows = MIN_SAMPLE_ROWS_PER_CLASS * len(targets) // max(second_class_size, 1)
        return min(len(targets), max(MIN_SAMPLE_ROWS, n_rows))


def load_or_compute_importance(members: Members, n_rows: int | None = None) -> dict[str, Any]:
    """Return the stored importance for `members`, or compute it if there is none or `n_rows` is given."""
    fold_models = next(iter(members))
    directory, name = fold_models.directory, fold_models.name if len(members) == 1 else "the blend"
    if (kind := directory.data["dataset"]["kind"]) != "table":
        raise InputError(f"Importance shuffles a table's columns, and this run's data is {kind}.")
    if n_rows is not None and (not isinstance(n_rows, int | np.integer) or n_rows < MIN_SAMPLE_ROWS):
        raise InputError(f"rows is {n_rows!r}, but must be an integer of at least {MIN_SAMPLE_ROWS}.")
    if n_rows is None and len(members) == 1 and (stored := load_importance(directory.get_model_directory(name))):
        return stored
    for member in members:
        if reason := member.explain_unavailable(member.fold_indices):
            raise InputError(f"Importance needs the models that were scored. {reason}")
    dataset = fold_models.load_training_data(f"The importance for {name} is not stored, and computing it")
    with use_code_snapshot(directory, fold_models.run_spec):
        run = Run.prepare(fold_models.run_spec, dataset, trust=fold_models.trust)
        run.attach_directory(directory)
        if hash_folds(run.folds) not in map(directory.data.get, ("folds_id", "first_repeat_id")):
            raise InputError("The installed libraries generate other folds than this run has, so no row is held out.")
        [summary] = _compute_summaries([PermutationImportance(run, members, n_rows)], timeout=np.inf)
    if isinstance(summary, Exception):
        raise ModelError(f"The importance for {name} could not be computed: {summary}") from summary
    return summary


def store_importance(run: Run, names: list[str], training_seconds: float) -> None:
    """Compute and save the importance for those of the models `names` that lack it.

    The timeout grows with `training_seconds`. A failure is logged and never raised, since the verdict is unaffected.
    """
    if not run.spec.importance or not run.dataset.has_columns:
        return
    try:
        with use_code_snapshot(run.directory, run.spec):
            jobs = _list_affordable_jobs(run, names)
            timeout = max(MIN_TIMEOUT_SECONDS, TIMEOUT_FRACTION * training_seconds / resolve_n_jobs(run.spec.n_jobs))
            for job, summary in zip(jobs, _compute_summaries(jobs, timeout), strict=True):
                if isinstance(summary, Exception):
                    logger.warning(f"The report lacks the permutation importance for {job.name}: {summary}")
                else:
                    save_importance(run.directory.get_model_directory(job.name), summary)
    except Exception as error:
        logger.warning(f"The report lacks the permutation importance: {type(error).__name__}: {error}")


def _list_affordable_jobs(run: Run, names: list[str]) -> list[PermutationImportance]:
    """Return a job for each of `names` that has fold models, lacks a stored importance and is within the budget."""
    jobs = []
    for name in names:
        if run.directory.has_fold_models(name) and not load_importance(run.directory.get_model_directory(name)):
            models = FoldModels(run.directory, run.spec, name, run.problem, trust=run.is_trusted, dataset=run.dataset)
            jobs.append(PermutationImportance(run, {models: 1.0}))
    affordable_jobs = [job for job in jobs if job.is_affordable]
    if len(affordable_jobs) < len(jobs):
        logger.warning("The table has too many columns for the default importance budget. Call `result.importance()`.")
    return affordable_jobs


def _compute_summaries(jobs: list[PermutationImportance], timeout: float) -> list[dict[str, Any] | Exception]:
    """Return the summary or the error of each of `jobs`, within `timeout` seconds. Workers divide a job by fold."""
    if not jobs:
        return []
    n_workers, deadline = resolve_n_jobs(jobs[0].run.spec.n_jobs), time.monotonic() + timeout
    tasks, devices = [], {}
    for job in jobs:
        job.prepare_shared_state(n_workers)
        indices = [index for member in job.members for index in get_device_indices(member.spec, allow_missing=True)]
        devices[job] = indices[:1]  # models load on the first GPU
        folds, n_shards = job.fold_indices, 1 if devices[job] else n_workers
        tasks += [(job, folds[shard::n_shards]) for shard in folds[:n_shards]]
    scores: dict[PermutationImportance, dict[int, Any]] = {job: {} for job in jobs}
    errors: dict[PermutationImportance, Exception] = {}
    outcomes = run_tasks(
        _score_folds, tasks, n_workers, lambda task: devices[task[0]], is_built_in=is_built_in(jobs[0].run.spec)
    )
    with closing(outcomes):
        for outcome in outcomes:
            if outcome and outcome.error:
                errors.setdefault(outcome.task[0], outcome.error)
            elif outcome:
                scores[outcome.task[0]] |= outcome.result
            elif time.monotonic() > deadline:
                break
    return [errors.get(job) or _try_summarize(job, scores[job]) for job in jobs]


def _score_folds(task: tuple[PermutationImportance, range], device_index: int | None) -> dict[int, list[list[float]]]:
    """Return the permutation scores of each fold in `task`. This runs in a worker process."""
    job, folds = task
    return {fold: job.score_permutations(fold) for fold in folds}


def _try_summarize(job: PermutationImportance, scores: dict[int, Any]) -> dict[str, Any] | ModelError:
    """Return the summary of `job` from its `scores` by fold, or the error if they are incomplete or unusable."""
    if len(scores) < len(job.fold_indices):
        return ModelError("it predicts too slowly for the timeout; `result.importance()` has no time limit.")
    try:
        return job.summarize_scores([scores[fold] for fold in job.fold_indices])
    except ModelError as error:
        return error
