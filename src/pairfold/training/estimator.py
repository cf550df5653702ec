"""The learner for baselines, which are scikit-learn estimators."""

import inspect
import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaseEnsemble

from pairfold.baselines import Logistic, Ridge
from pairfold.baselines.boosting import Booster
from pairfold.baselines.sample_weights import get_validation_weight_parameter, get_weight_parameter
from pairfold.baselines.storage import load_estimator, save_estimator
from pairfold.data.dataset import Rows
from pairfold.data.encoders import Encoder
from pairfold.data.encoders.one_hot import OneHot
from pairfold.data.task import Task
from pairfold.errors import InputError
from pairfold.spec.calls import build_nested
from pairfold.spec.model import ModelSpec
from pairfold.training.base import DryRunResult, FitRequest, FitResult, Learner, Model, load_encoder
from pairfold.training.target_transform import TargetTransform, load_task, make_sample_weight_error

DRY_RUN_ROWS = 100


@dataclass
class EstimatorModel(Model):
    """A fitted scikit-learn estimator with its encoder."""

    encoder: Encoder
    estimator: Any
    task: Task

    def _predict(self, inputs: Any) -> np.ndarray:
        return self.task.predict_with_estimator(self.estimator, inputs)

    def _save(self, directory: Path) -> None:
        save_estimator(self.estimator, directory)


class EstimatorLearner(Learner):
    """Fits one estimator per request. One whose `fit` takes `X_val` and `y_val` gets the validation set there."""

    def fit(self, requests: Iterable[FitRequest]) -> Iterator[tuple[FitRequest, FitResult]]:
        for request in requests:
            start_time = time.perf_counter()
            model = self._fit_model(request)
            details = _collect_details(model.estimator, request.spec)
            yield request, FitResult(model, time.perf_counter() - start_time, details=details)
            del model  # frees it before the next one is fitted

    def dry_run(self, request: FitRequest) -> DryRunResult:
        spec, task = request.spec, self.problem.task
        estimator = build_estimator(spec, task, is_trial=request.is_trial)
        _check_estimator(estimator, task)
        transform = TargetTransform.from_rows(spec, task, request.train, request.validation)
        rows = transform.transform_rows(request.train)
        _get_weight_arguments(estimator, spec, rows, rows if _uses_validation_set(estimator) else None)
        sample = request.train[:: len(request.train) // DRY_RUN_ROWS + 1]
        encoder = _fit_encoder(spec, estimator, sample)
        if hasattr(estimator, "try_settings"):  # for libraries that validate their settings only in `fit`
            estimator.try_settings(encoder.transform(sample.features), len(task.labels))
        return DryRunResult(_get_cost_rank(estimator), unused_settings=_find_unused_settings(estimator, spec))

    def load(self, spec: ModelSpec, directory: Path, *, trust: bool) -> Model:
        task = load_task(spec, self.problem.task, directory)
        return EstimatorModel(load_encoder(spec, directory), load_estimator(directory, trust=trust), task)

    def _fit_model(self, request: FitRequest) -> EstimatorModel:
        """Fit the encoder and the estimator of `request`.

        An estimator that needs no validation set trains on those rows too, except in a tuning trial.
        """
        spec, task = request.spec, self.problem.task
        estimator = build_estimator(spec, task, is_trial=request.is_trial)
        trainable = request.train if request.is_trial else request.train + request.validation
        transform = TargetTransform.from_rows(spec, task, trainable, request.validation)
        trainable, train, validation = map(transform.transform_rows, (trainable, request.train, request.validation))
        if task.labels and len(np.unique(trainable.targets)) == 1:
            estimator = DummyClassifier()  # most estimators reject a single class
        encoder = _fit_encoder(spec, estimator, trainable)
        if _uses_validation_set(estimator):
            validation_arguments = {"X_val": encoder.transform_known(validation), "y_val": validation.targets}
            weight_arguments = _get_weight_arguments(estimator, spec, train, validation)
        else:
            train, validation_arguments = trainable, {}
            weight_arguments = _get_weight_arguments(estimator, spec, train, None)
        # A Pipeline accepts `step__sample_weight` only while metadata routing is off.
        with warnings.catch_warnings(), config_context(enable_metadata_routing=False if weight_arguments else None):
            warnings.filterwarnings("ignore", "The number of unique classes")
            warnings.filterwarnings("ignore", ".n_jobs. has no effect")
            estimator.fit(encoder.transform_known(train), train.targets, **validation_arguments, **weight_arguments)
        return EstimatorModel(encoder, estimator, transform.task)


def build_estimator(spec: ModelSpec, task: Task, *, is_trial: bool = False) -> Any:
    """Instantiate or clone `spec.model` for `task`, seeded and single-threaded. `is_trial` turns its refit off."""
    call = spec.model
    if isinstance(call.target, str) or inspect.isroutine(call.target) or inspect.isclass(call.target):
        estimator = call.build(task=task.name)
    else:  # an instance from the Python API
        estimator = clone(call.target).set_params(**build_nested(call.arguments, {}))
    params = estimator.get_params() if hasattr(estimator, "get_params") else {}
    for key, value in params.items():
        if key.endswith("random_state") and value is None:
            estimator.set_params(**{key: spec.seed})
        elif key.endswith("n_jobs") and not isinstance(estimator, Booster):  # a Booster rejects `n_jobs`
            estimator.set_params(**{key: 1})  # every core already has a worker
        elif key.endswith("class_weight") and isinstance(value, dict):
            estimator.set_params(**{key: _map_labels_to_indices(value, task.labels)})
        elif key == "refit" and is_trial and hasattr(estimator, "try_settings"):
            estimator.set_params(refit=False)
    return estimator


def _fit_encoder(spec: ModelSpec, estimator: Any, rows: Rows) -> Encoder:
    """Build the encoder of `spec` for `estimator`, and fit it on `rows`."""
    encoder = spec.encoder_call.build()
    if isinstance(encoder, OneHot):
        has_default_solver = isinstance(estimator, Logistic | Ridge) and "solver" not in estimator.settings
        encoder.configure_for_estimator(allows_sparse=has_default_solver)
    encoder.fit(rows)
    return encoder


def _check_estimator(estimator: Any, task: Task) -> None:
    """Raise if `estimator` does not support `task`, or if scikit-learn rejects its parameters."""
    if task.labels and not hasattr(estimator, "predict_proba"):
        raise InputError("it has no predict_proba, which classification needs.")
    is_wrong_type = is_regressor if task.labels else is_classifier
    if isinstance(estimator, BaseEstimator) and is_wrong_type(estimator):
        raise InputError(f"it does not suit a {task.name} task. Its file may name a `regressor` too.")
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()


def _uses_validation_set(estimator: Any) -> bool:
    """Return whether `estimator.fit` takes `X_val`, and `estimator` has not turned `early_stopping` off."""
    accepts_validation_set = "X_val" in inspect.signature(estimator.fit).parameters
    return accepts_validation_set and getattr(estimator, "early_stopping", True) is True


def _get_weight_arguments(estimator: Any, spec: ModelSpec, train: Rows, validation: Rows | None) -> dict[str, Any]:
    """Return the sample weights of `train` and `validation` as keyword arguments of `estimator.fit`."""
    if train.weights is None:
        return {}
    try:
        arguments: dict[str, Any] = {get_weight_parameter(estimator): train.weights}
        if validation:
            arguments[get_validation_weight_parameter(estimator)] = validation.weights
    except InputError as error:
        raise make_sample_weight_error(spec, str(error)) from None
    return arguments


def _collect_details(estimator: Any, spec: ModelSpec) -> dict[str, Any]:
    """Return the settings that the fitted `estimator` chose, and an override of `spec` if it needs more rounds."""
    details = {}
    if chosen := getattr(estimator, "chosen_", None):
        details["chosen"] = chosen
    if isinstance(estimator, Booster) and estimator.reached_round_limit:
        aliases = estimator.get_aliases()
        alias_key = next((f"model.{key}" for key in estimator.settings if aliases.get(key) == "n_estimators"), None)
        details["wants_more"] = spec.suggest_budget_override(estimator.resolve_settings()["n_estimators"], alias_key)
    return details


def _find_unused_settings(estimator: Any, spec: ModelSpec) -> dict[str, str]:
    """Return the keys of `spec` that `estimator` ignores, each with the reason. Only boosters have any."""
    if not isinstance(estimator, Booster):
        return {}
    aliases = estimator.get_aliases()
    unused = {f"model.{aliases[key]}": f"model.{key} replaces it" for key in spec.model.arguments if key in aliases}
    if reason := unused.get(spec.budget_key):
        unused["effort"] = reason
    if not estimator.early_stopping:
        unused["model.early_stopping_min_delta"] = "it does not stop early"
    return unused


def _get_cost_rank(estimator: Any) -> int:
    """Return the `DryRunResult.cost_rank` of `estimator`."""
    if isinstance(estimator, BaseEnsemble):
        return 1
    return 3 if isinstance(estimator, Logistic | Ridge) else 2


def _map_labels_to_indices(class_weight: dict[Any, float], labels: tuple[str, ...]) -> dict[Any, float]:
    """If the keys of `class_weight` are `labels`, replace them with the class indices that an estimator sees."""
    if not {str(key) for key in class_weight} <= set(labels):
        return class_weight
    by_index = {labels.index(str(key)): weight for key, weight in class_weight.items()}
    if by_index != class_weight and all(key in range(len(labels)) for key in class_weight):
        by_label = {str(key): weight for key, weight in class_weight.items()}
        raise InputError(
            f"class_weight={class_weight} may mean the labels or the class indices, which count {', '.join(labels)} "
            f"from 0. To mean the labels, write them as strings: {by_label}."
        )
    return by_index
