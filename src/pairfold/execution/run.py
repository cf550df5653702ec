"""`Run`: a resolved spec with its dataset and folds, validated and ready to train."""

import logging
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pairfold.data.dataset import Dataset, Split
from pairfold.data.splitting.folds import Fold, get_test_targets, make_folds
from pairfold.errors import InputError, ModelError, error_context
from pairfold.execution.defaults.metric_selection import build_metric
from pairfold.execution.defaults.resolve import resolve_run_spec
from pairfold.execution.feature_cache import FeatureCache, embed_rows
from pairfold.execution.model_checks import check_data_requirements
from pairfold.execution.tuning import check_search_space
from pairfold.pretrained import with_backbone_fingerprint
from pairfold.spec.model import ModelSpec
from pairfold.spec.run import ProbeSpec, RunSpec
from pairfold.spec.tree import is_under_prefix
from pairfold.stats.fold_scores import FoldTargets, score_dummy_with_random_ties, score_fold
from pairfold.stats.metrics import Metric, get_metric
from pairfold.store.fits import Fit
from pairfold.store.run_directory import RunDirectory
from pairfold.store.trust import is_built_in
from pairfold.tracking.loggers import check_logger
from pairfold.training import create_learner
from pairfold.training.base import DryRunResult, FitRequest, Problem
from pairfold.training.environment.devices import get_device_indices

logger = logging.getLogger(__name__)

DRY_RUN_ROWS = 512


@dataclass(eq=False)
class Run:
    """The state of one comparison that the scheduler and the workers share."""

    spec: RunSpec
    dataset: Dataset
    folds: list[Fold]
    is_trusted: bool = True
    saves_fold_models: bool = True
    directory: RunDirectory = field(init=False)
    dry_run_results: dict[str, DryRunResult] = field(default_factory=dict)
    extended_repeats: dict[str, int] = field(default_factory=dict)  # by model, where more than `min_repeats`

    @classmethod
    def prepare(cls, spec: RunSpec, dataset: Dataset, *, trust: bool = True) -> "Run":
        """Resolve the `auto` settings of `spec` for `dataset`, and generate the initial folds.

        A debug run has only the first of its folds, so its `cv.folds` becomes 1, as for a predefined split.
        """
        if spec.debug and spec.debug.cv_folds and spec.cv.folds == 1:  # already prepared
            spec = spec.replace(cv=spec.cv.replace(folds=spec.debug.cv_folds))
        spec = resolve_run_spec(spec, dataset)
        if spec.debug:
            spec = spec.replace(
                debug=spec.debug.replace(cv_folds=spec.cv.folds), cv=spec.cv.replace(folds=1, repeats=1)
            )
        run = cls(spec, dataset, [], trust)
        run.generate_folds(run.min_repeats)
        return run

    @property
    def is_adaptive(self) -> bool:
        return self.spec.cv.repeats == "auto"

    @property
    def min_repeats(self) -> int:
        return 1 if self.is_adaptive else int(self.spec.cv.repeats)

    @cached_property
    def problem(self) -> Problem:
        return Problem(self.dataset.task, build_metric(self.spec, self.dataset.task), self.spec.cut is True)

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """Every metric that is stored for a fit: those of the task, and the run's metric."""
        task, run_metric = self.dataset.task, self.problem.metric
        return {name: get_metric(name, len(task.labels)) for name in task.metrics} | {run_metric.name: run_metric}

    @cached_property
    def feature_caches(self) -> dict[str, FeatureCache]:
        return {name: FeatureCache(self.directory.path, self.dataset, spec) for name, spec in self.spec.models.items()}

    def count_model_folds(self, model: str) -> int:
        """Return the number of folds scheduled for `model`, over all of its repeats."""
        return self.spec.cv.folds * self.extended_repeats.get(model, self.min_repeats)

    def make_single_model_spec(self, model: str) -> RunSpec:
        """Return the spec of a launcher job that trains only `model`, with its scheduled number of repeats."""
        n_repeats = self.count_model_folds(model) // self.spec.cv.folds
        return self.spec.select_models([model]).replace(cv=self.spec.cv.replace(repeats=n_repeats))

    def generate_folds(self, n_repeats: int) -> None:
        """Set `folds` to those of `n_repeats` repeats. The earlier repeats do not depend on `n_repeats`."""
        cv, debug = self.spec.cv, self.spec.debug
        folds = make_folds(self.dataset, folds=(debug and debug.cv_folds) or cv.folds, repeats=n_repeats, seed=cv.seed)
        self.folds = folds[:1] if debug else folds

    def attach_directory(self, directory: RunDirectory) -> None:
        """Continue in the existing `directory`. If its format has no fold models, new fits save none either."""
        self.directory = directory
        self.saves_fold_models = directory.capabilities.stores_fold_models

    def reset_outdated_models(self, models: list[str]) -> None:
        """Discard the stored folds of each of `models` whose training method has changed since they were trained."""
        for model in models:
            if changes := self.directory.reset_outdated_model(model):
                logger.warning(
                    f"{model} is retrained from its first fold, since its method changed: {'; '.join(changes)}."
                )

    def get_ground_truth(self, fold: int) -> FoldTargets:
        """Return the targets, jackknife blocks and weights of the test rows of `fold`."""
        return get_test_targets(self.dataset, self.folds[fold], self.spec.cv.folds, fold)

    def score_predictions(self, fold: int, predictions: np.ndarray, thresholds: np.ndarray | None) -> dict[str, Any]:
        """Score `predictions` on the test rows of `fold` with every metric, given the decision `thresholds`.

        The key "without_blocks" holds the jackknife scores of the run's metric, for its confidence interval.
        """
        targets, blocks, weights = self.get_ground_truth(fold)
        run_metric = self.problem.metric
        score, *jackknife_scores = score_fold(run_metric, predictions, targets, blocks, weights, thresholds)
        if np.isnan(score):
            dummy_score = score_dummy_with_random_ties(run_metric, self.predict_dummy(fold), targets, None, weights)[0]
            if not np.isnan(dummy_score):  # otherwise the metric is undefined on this fold for every model
                raise ModelError(f"has predictions on which the metric {run_metric.name} raises or is not a number.")
        scores: dict[str, Any] = {}
        for name, metric in self.metrics.items():
            if metric is run_metric:
                scores[name] = score
            else:
                scores[name] = metric(predictions, targets, weights, thresholds if metric.needs_threshold else None)
        return scores | {"without_blocks": jackknife_scores}

    def predict_dummy(self, fold: int) -> np.ndarray:
        """Predict the test rows of `fold` from its training and validation targets alone."""
        split = self.folds[fold].split(self.dataset)
        known_rows = split.fit + split.stop
        return self.dataset.task.predict_dummy(known_rows.targets, len(split.score), known_rows.weights)

    def expand_probes(self, *, refit: bool) -> dict[str, ProbeSpec]:
        """Return the probes whose `refit` flag matches. A probe with `levels` gives one `name@level` for each."""
        probes: dict[str, ProbeSpec] = {}
        for name, probe in self.spec.probes.items():
            if probe.refit != refit:
                continue
            if not probe.levels:
                probes[name] = probe
                continue
            for level in probe.levels:
                probes[f"{name}@{level}"] = probe.replace(change=probe.change.with_arguments(level=level))
        return probes

    def list_unmerged_fits(self, model: str) -> list[Fit]:
        """Return the scheduled fits of `model` that are not yet in its result files, whether trained or not."""
        probes = ["", *self.expand_probes(refit=True)]
        folds = range(self.directory.count_scored_folds(model), self.count_model_folds(model))
        return [Fit(self.directory, model, fold, probe) for probe in probes for fold in folds]

    def should_save_model(self, fit: Fit) -> bool:
        """Return whether the model of `fit` is saved: only for an unprobed, non-leaky fit of the first repeat."""
        is_first_repeat = fit.fold < self.spec.cv.folds
        return self.saves_fold_models and is_first_repeat and not fit.probe and not self.spec.models[fit.model].is_leaky

    def get_model_devices(self, model: str) -> list[int]:
        """Return the GPU indices that `model` may use, or an empty list for the CPU."""
        with error_context(model):
            return get_device_indices(self.spec.models[model])

    def run_dry_runs(self, names: list[str]) -> None:
        """Build the models `names` on a few rows, so that an invalid setting raises before any training starts.

        Settings that a model turns out not to use are removed from its spec.
        """
        split, models = self.folds[0].split(self.dataset), dict(self.spec.models)
        results_by_setup: dict[Hashable, DryRunResult] = {}
        for name in names:
            with error_context(name):
                spec = with_backbone_fingerprint(models[name])
                check_data_requirements(spec, self.dataset)
                if spec.setup_key not in results_by_setup:
                    results_by_setup[spec.setup_key] = self._run_dry_run(spec, split)
                self.dry_run_results[name] = results_by_setup[spec.setup_key]
                models[name] = _drop_unused_settings(spec, [*self.dry_run_results[name].unused_settings])
                check_search_space(models[name])
                check_logger(spec.logger)
        self.spec = self.spec.replace(models=models)

    def _run_dry_run(self, spec: ModelSpec, split: Split) -> DryRunResult:
        """Build the model `spec` on the first rows of `split`, and a custom net also under each refitting probe."""
        sample = Split(split.fit[: 8 if spec.is_frozen else DRY_RUN_ROWS], split.stop[:8], split.score[:8])
        resample_features = None if spec.is_frozen else self.dataset.redraw
        request = replace(self._make_dry_run_request(spec, sample), resample_features=resample_features)
        result = create_learner(spec, self.problem).dry_run(request)
        if spec.kind == "net" and not is_built_in(spec):  # it may hard-code its input size, which a probe can change
            for name, probe in self.expand_probes(refit=True).items():
                probed_sample = probe.change.build(sample, task=self.dataset.task, rng=np.random.default_rng(0))
                request = self._make_dry_run_request(spec, probed_sample)
                with error_context(f"with the probe {name}, it"):
                    create_learner(spec, self.problem).dry_run(request)
        return result

    def _make_dry_run_request(self, spec: ModelSpec, sample: Split) -> FitRequest:
        """Return a request to fit `spec` on the training and validation rows of `sample`."""
        train, validation = (embed_rows(spec, self.dataset.kind, rows) for rows in (sample.fit, sample.stop))
        return FitRequest(spec, train, validation, 0)


def _drop_unused_settings(spec: ModelSpec, unused_keys: list[str]) -> ModelSpec:
    """Remove `unused_keys` from `spec` and its search space. The loss is retained, since it selects the best epoch."""
    space = {key: search_range for key, search_range in spec.space.items() if not is_under_prefix(key, *unused_keys)}
    if spec.tune.trials and not space:
        raise InputError(f"it reads none of the keys in its `space`: {', '.join(spec.space)}.")
    return spec.replace(space=space, **{key: None for key in unused_keys if key in ("optimizer", "scheduler")})
