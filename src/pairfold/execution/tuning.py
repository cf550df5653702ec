"""Nested hyperparameter tuning: each fit has an Optuna study that sees only its training and validation rows.

A trial never trains on the validation rows, so decision thresholds are also chosen from a trial's predictions.
"""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pairfold.errors import InputError, format_suggestion
from pairfold.files import is_valid_file, read_json, write_json
from pairfold.spec import tree
from pairfold.spec.calls import thaw
from pairfold.spec.model import ModelSpec
from pairfold.spec.search_space import SearchRange
from pairfold.stats.fold_scores import score_dummy_with_random_ties
from pairfold.stats.metrics import Metric, get_metric
from pairfold.stats.thresholds import choose_thresholds
from pairfold.training.base import FitRequest, FitResult, Learner, Problem


def fit_with_tuning(learner: Learner, requests: Iterable[FitRequest]) -> Iterator[tuple[FitRequest, FitResult]]:
    """Fit `requests` with `learner`, after a search for those that need tuning or decision thresholds."""
    searches: list[HyperparameterSearch] = []

    def iter_untuned_requests() -> Iterator[FitRequest]:
        """Yield the requests that need no search, and add the others to `searches`."""
        for request in requests:
            if request.spec.tune.trials or learner.problem.needs_thresholds:
                searches.append(HyperparameterSearch(request, learner.problem))
            else:
                yield request

    yield from learner.fit(iter_untuned_requests())
    # Each round fits one trial of every search, so that trials share stacks as folds do.
    while search_by_trial := {search.suggest_trial(): search for search in searches if not search.is_done}:
        for trial_request, fit_result in learner.fit(search_by_trial):
            search_by_trial[trial_request].record_trial(fit_result)
    search_by_final = {search.make_final_request(): search for search in searches}
    for final_request, fit_result in learner.fit(search_by_final):
        search = search_by_final[final_request]
        yield search.request, search.add_search_details(fit_result)


@dataclass
class HyperparameterSearch:
    """The search for one fit, driven through Optuna's ask-and-tell interface and saved after each trial.

    Each entry of `history` has the stored keys "settings", "seconds", "cut" (the decision thresholds) and "merit"
    (the objective, which is maximized; None for a failed trial).
    """

    request: FitRequest
    problem: Problem
    history: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.space = self.request.spec.space
        self.history_path = self.request.context.get_scratch_path(".trials.json")
        if self.history_path and is_valid_file(self.history_path):  # replay an interrupted search
            for trial in read_json(self.history_path):
                self.suggest_trial()
                self._append_trial(trial["merit"], trial["seconds"], trial.get("cut"))

    @cached_property
    def study(self) -> Any:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # All folds use one seed, so that their random startup trials are identical and can be stacked.
        sampler = optuna.samplers.TPESampler(seed=self.request.spec.seed, n_startup_trials=6)
        return optuna.create_study(direction="maximize", sampler=sampler)

    @property
    def is_done(self) -> bool:
        return len(self.history) >= max(1, self.request.spec.tune.trials)

    def suggest_trial(self) -> FitRequest:
        """Return the request for the next trial. The first trial uses the configured settings."""
        start = time.perf_counter()
        self.trial = self.study.ask() if self.history else None
        self.settings = {}
        if self.trial:
            self.settings = {key: _suggest_value(self.trial, key, values) for key, values in self.space.items()}
        self.suggestion_seconds = time.perf_counter() - start
        scratch_stem = self.request.context.get_scratch_path(f".trial{len(self.history)}")
        context = replace(self.request.context, scratch_stem=scratch_stem, output_directory=None, log=None)
        return replace(self._make_request(self.settings), context=context, is_trial=True)

    def record_trial(self, fit_result: FitResult) -> None:
        """Score `fit_result`, the fit of the last suggested trial, on the validation rows, and save the history."""
        start = time.perf_counter()
        objective, thresholds = None, None
        if fit_result.model:
            objective, thresholds = self._evaluate_predictions(fit_result.model.predict(self.request.validation))
        seconds = fit_result.seconds + self.suggestion_seconds + time.perf_counter() - start
        self._append_trial(objective, seconds, thresholds)
        if self.history_path:
            write_json(self.history_path, self.history)

    def make_final_request(self) -> FitRequest:
        """Return the original request with the settings of the best trial."""
        return self._make_request(self._get_best_trial()["settings"])

    def add_search_details(self, fit_result: FitResult) -> FitResult:
        """Return the final `fit_result` with the search's time, decision thresholds, chosen settings and trials."""
        seconds = fit_result.seconds + sum(trial["seconds"] for trial in self.history)
        details, best_trial = dict(fit_result.details), self._get_best_trial()
        if self.problem.needs_thresholds:
            n_classes = len(self.problem.task.labels)
            details["cut"] = best_trial["cut"] or [1 / n_classes] * n_classes
        if not self.request.spec.tune.trials:
            return replace(fit_result, seconds=seconds, details=details)
        initial_settings = {key: tree.get_value(self.request.spec.to_config(), key) for key in self.space}
        tuned_settings = initial_settings | best_trial["settings"]
        for key, value in details.get("chosen", {}).items():  # what the estimator itself chose for `auto`
            if f"model.{key}" in tuned_settings:
                tuned_settings[f"model.{key}"] = value
        trials = [self._build_trial_row(index, trial, initial_settings) for index, trial in enumerate(self.history)]
        return replace(fit_result, seconds=seconds, details=details | {"tuned": tuned_settings}, trials=trials)

    def _build_trial_row(self, index: int, trial: dict[str, Any], initial_settings: tree.Config) -> dict[str, Any]:
        """Return the row of `trials.csv` for `trial`."""
        return {
            "trial": index,
            "best": trial is self._get_best_trial(),
            "metric": self._metric.name,
            "stop_score": None if trial["merit"] is None else self._metric.sign * trial["merit"],
            "seconds": trial["seconds"],
            **initial_settings,
            **trial["settings"],
        }

    def _get_best_trial(self) -> dict[str, Any]:
        """Return the first entry of `history` with the highest objective."""
        return max(self.history, key=lambda trial: -math.inf if trial["merit"] is None else trial["merit"])

    @cached_property
    def _metric(self) -> Metric:
        """The run's metric, or log loss or RMSE if it is undefined on the validation rows for any prediction."""
        rows, task, metric = self.request.validation, self.problem.task, self.problem.metric
        dummy_predictions = task.predict_dummy(rows.targets, len(rows))
        if math.isnan(score_dummy_with_random_ties(metric, dummy_predictions, rows.targets, None, rows.weights)[0]):
            return get_metric("log_loss" if task.labels else "rmse")
        return metric

    def _evaluate_predictions(self, predictions: np.ndarray) -> tuple[float | None, list[float] | None]:
        """Return the objective and the decision thresholds for a trial's validation `predictions`."""
        if not np.isfinite(predictions).all():
            return None, None
        rows, thresholds = self.request.validation, None
        if self.problem.needs_thresholds:
            thresholds = choose_thresholds(self.problem.metric, predictions, rows.targets, rows.weights)
        score = self._metric(predictions, rows.targets, rows.weights, np.array(thresholds) if thresholds else None)
        return None if math.isnan(score) else self._metric.sign * score, thresholds

    def _append_trial(self, objective: float | None, seconds: float, thresholds: list[float] | None) -> None:
        """Report the `objective` of the last suggested trial to the study, and append the trial to `history`."""
        if self.trial:
            self.study.tell(self.trial, -math.inf if objective is None else objective)
        self.history.append({"settings": self.settings, "merit": objective, "seconds": seconds, "cut": thresholds})

    def _make_request(self, settings: tree.Config) -> FitRequest:
        """Return the original request with `settings` applied to its spec."""
        return replace(self.request, spec=self.request.spec.with_settings(settings))


def check_search_space(spec: ModelSpec) -> None:
    """Raise an error if the search space of `spec` has an unknown key, or a bound or choice that is invalid."""
    config = spec.to_config()
    for key, search_range in spec.space.items():
        if not tree.locate_key(config, key):
            suggestion = format_suggestion(key, dict(tree.iter_leaves(config)))
            raise InputError(f"its space has '{key}', which it does not set. {suggestion}")
        for value in search_range.extremes:
            spec.with_settings({key: value})


def _suggest_value(trial: Any, key: str, search_range: SearchRange) -> Any:
    """Sample the setting `key` from `search_range` for the Optuna `trial`."""
    if search_range.choices:  # by index, since Optuna cannot hold a list as a choice
        return thaw(search_range.choices[trial.suggest_categorical(key, range(len(search_range.choices)))])
    is_integer = all(isinstance(bound, int) for bound in search_range.extremes)
    suggest = trial.suggest_int if is_integer else trial.suggest_float
    return suggest(key, *search_range.extremes, log=bool(search_range.log))
