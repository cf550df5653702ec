"""Wrap a user's function, a scikit-learn scorer or a torchmetrics metric as the run's metric.

Calling it on synthetic predictions shows which inputs it takes and whether greater is better.
"""

import inspect
import math
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if

from pairfold.data.dataset import Dataset
from pairfold.data.task import Task
from pairfold.errors import InputError, error_context
from pairfold.spec.calls import build_nested, resolve_target
from pairfold.spec.run import CustomMetric
from pairfold.stats.metrics import Metric, apply_thresholds

SYNTHETIC_ROWS = 2000


def build_custom_metric(spec: CustomMetric, task: Task) -> Metric:
    """Return the resolved `spec` as a `Metric` for `task`."""
    return Metric(**asdict(spec.metric_info), formula=_create_adapter(spec, task))


def resolve_custom_metric(spec: CustomMetric, dataset: Dataset) -> CustomMetric:
    """Resolve the `auto` fields of `spec` to the first calling convention that separates good from bad predictions."""
    task, failures = dataset.task, []
    targets, weights, synthetic_predictions = _make_synthetic_predictions(dataset)
    if dataset.weights is not None and not _create_adapter(spec, task).takes_weights:
        raise InputError(f"The metric {spec.name} takes no sample_weight, so it cannot use dataset.weight.")
    spec = _create_adapter(spec, task).get_declared_spec()
    for candidate in _iter_calling_conventions(spec, task):
        adapter = _create_adapter(candidate, task)
        bad, good, perfect = (
            apply_thresholds(None, predictions) if candidate.takes == "classes" else predictions
            for predictions in synthetic_predictions
        )
        try:
            bad_score, good_score = adapter.score(bad, targets, weights), adapter.score(good, targets, weights)
        except Exception as error:  # user code may raise anything
            failures.append(f"It raised {type(error).__name__}: {error}")
            continue
        if not math.isfinite(bad_score + good_score):
            failures.append(f"It returned {bad_score if math.isfinite(good_score) else good_score}.")
        elif math.isclose(bad_score, good_score, abs_tol=1e-12 * float(np.abs(targets).max())):
            failures.append(f"It gave good and bad predictions the same score, {good_score:g}.")
        else:
            best_score = _find_best_score(adapter, perfect, targets, weights)
            is_increasing = good_score > bad_score
            greater_is_better = is_increasing if spec.greater_is_better == "auto" else spec.greater_is_better
            return candidate.replace(
                greater_is_better=greater_is_better, best=best_score if greater_is_better == is_increasing else None
            )
    raise InputError(f"The metric {spec.name} fails on trial predictions. {failures[0]}")


def _iter_calling_conventions(spec: CustomMetric, task: Task) -> Iterator[CustomMetric]:
    """Yield `spec` with each possible value of `takes` and `own_labels` in place of `auto`, the likeliest first."""
    # Given two original labels and no `pos_label` or `labels`, a function would treat the greater one as positive.
    prefers_labels = len(task.labels) > 2 or bool(
        re.search(r"\b(pos_label|labels)=", repr(_create_adapter(spec, task).function))
    )
    input_kinds = ["scores", "classes"] if task.labels else ["scores"]
    label_modes = [prefers_labels, not prefers_labels] if task.labels else [False]
    for input_kind, uses_original_labels in product(
        input_kinds if spec.takes == "auto" else [spec.takes],
        label_modes if spec.own_labels == "auto" else [spec.own_labels],
    ):
        yield spec.replace(takes=input_kind, own_labels=uses_original_labels)


def _find_best_score(
    adapter: "_MetricAdapter", perfect_predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> float | None:
    """Return 0 or 1 if that is the score of `perfect_predictions`, and otherwise None."""
    with suppress(Exception):
        score = adapter.score(perfect_predictions, targets, weights)
        return next((bound for bound in (0.0, 1.0) if math.isclose(score, bound, abs_tol=1e-9)), None)
    return None


def _make_synthetic_predictions(dataset: Dataset) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Return a sample of the targets of `dataset`, their weights, and bad, good and perfect predictions of them."""
    rng, n_classes = np.random.default_rng(0), len(dataset.task.labels)
    rows = rng.permutation(len(dataset))[:SYNTHETIC_ROWS]
    if n_classes:
        rows = np.union1d(rows, np.unique(dataset.targets, return_index=True)[1])  # include every class
    targets = dataset.targets[rows]
    perfect = np.eye(n_classes)[targets] if n_classes else targets
    bad = rng.dirichlet([1] * n_classes, len(rows)) if n_classes else rng.permutation(targets)
    weights = np.ones(len(rows)) if dataset.weights is None else dataset.weights[rows]
    return targets, weights, [bad, 0.9 * perfect + 0.1 * bad, perfect]


def _create_adapter(spec: CustomMetric, task: Task) -> "_MetricAdapter":
    """Return the adapter for the target of `spec`, without importing torchmetrics for a target that does not use it."""
    target = resolve_target(spec.function.target)
    target = target.func if isinstance(target, partial) else target
    definitions = (target, *(target if inspect.isclass(target) else type(target)).__mro__)
    packages = {str(getattr(definition, "__module__", "")).partition(".")[0] for definition in definitions}
    return (_TorchMetricAdapter if "torchmetrics" in packages else _MetricAdapter)(spec, task)


@dataclass
class _MetricAdapter:
    """Adapts the user's function or scorer in `spec` to the signature of `Metric.formula`."""

    spec: CustomMetric
    task: Task

    def __call__(self, predictions: np.ndarray, targets: np.ndarray, weight_rows: np.ndarray) -> np.ndarray:
        """Return one score for each row of `weight_rows`.

        The function has been validated, so an exception means that it is undefined, as on one class: the score is NaN.
        """
        scores = np.full(len(weight_rows), math.nan)
        self.function  # noqa: B018  (an import error must not be suppressed below)
        for i, weights in enumerate(weight_rows):
            is_included = weights > 0
            with suppress(Exception):
                scores[i] = self.score(predictions[is_included], targets[is_included], weights[is_included])
        return np.where(np.isfinite(scores), scores, math.nan)

    def get_declared_spec(self) -> CustomMetric:
        """Return `spec` with those `auto` fields resolved that the function declares. A plain one declares none."""
        return self.spec

    def score(self, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
        """Call the function once, with `predictions` and `targets` in the form that it takes."""
        keywords = {} if (weights == 1).all() else {"sample_weight": weights}
        y_true = self.classes[targets] if self.task.labels else targets.copy()
        y_pred = self.classes[predictions] if self.spec.takes == "classes" else predictions.copy()
        order = self.classes.argsort()  # scikit-learn expects probability columns in sorted class order
        with warnings.catch_warnings(action="ignore"):
            if not self.is_scorer:
                columns = self._positive_class_index if len(order) == 2 else order
                return float(self.function(y_true, y_pred[:, columns] if y_pred.ndim == 2 else y_pred, **keywords))
            if y_pred.ndim == 2:
                y_pred = y_pred[:, order]
            if self.task.labels:
                estimator: BaseEstimator = _PrecomputedClassifier(y_pred, self.classes[order])
            else:
                estimator = _PrecomputedEstimator(y_pred)
            return float(self.function(estimator, np.arange(len(y_true))[:, None], y_true, **keywords))

    @cached_property
    def _positive_class_index(self) -> int:
        """The class whose probability a binary function gets. `pos_label` and `labels` act as in scikit-learn."""
        keywords = getattr(self.function, "keywords", {})
        if keywords.get("pos_label") is not None:
            return self.classes.tolist().index(keywords["pos_label"])
        return int(self.classes.argmax()) if "labels" in keywords else 1

    def __getstate__(self) -> dict[str, Any]:
        """Include the function itself, so that the pickle works where its module is missing."""
        with suppress(InputError):
            return vars(self) | {"function": self.function}
        return vars(self)

    @cached_property
    def function(self) -> Callable[..., Any]:
        """The scoring callable. A target that needs no further arguments is a factory, like `get_scorer`."""
        call = self.spec.function
        if not callable(target := resolve_target(call.target)):
            raise InputError(f"metric must be a name, a function or a scorer, and this is a {type(target).__name__}.")
        function = partial(target, **build_nested(call.arguments, {}))
        try:
            inspect.signature(target).bind(**call.arguments)
        except TypeError:
            return function
        return function() if call.arguments or inspect.isclass(target) else function

    @cached_property
    def is_scorer(self) -> bool:
        """Whether the function has the scorer signature `(estimator, X, y)`."""
        required = [
            parameter.name
            for parameter in inspect.signature(self.function).parameters.values()
            if parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        ]
        return len(required) == 3 and required[2] != "sample_weight"

    @property
    def takes_weights(self) -> bool:
        return "sample_weight" in inspect.signature(self.function).parameters

    @cached_property
    def classes(self) -> np.ndarray:
        """The value that the function gets for each class: its index, or its original label."""
        if not self.spec.own_labels:
            return np.arange(len(self.task.labels))
        numeric_labels = pd.to_numeric(pd.Series(self.task.labels), errors="coerce")
        return np.array(self.task.labels) if numeric_labels.isna().any() else numeric_labels.to_numpy()


class _TorchMetricAdapter(_MetricAdapter):
    """Adapts a torchmetrics class, instance or function, which takes the tensors `(preds, target)`."""

    def get_declared_spec(self) -> CustomMetric:
        """Return `spec` with class indices as labels, and the direction in the metric's `higher_is_better`."""
        if self.spec.own_labels is True:
            raise InputError("metric.own_labels cannot be true, since torchmetrics takes class indices.")
        with error_context(f"The metric {self.spec.name}"):
            higher_is_better = getattr(self.function, "higher_is_better", None)
        spec = self.spec.replace(own_labels=False)
        is_declared = spec.greater_is_better == "auto" and higher_is_better is not None
        return spec.replace(greater_is_better=higher_is_better) if is_declared else spec

    def score(self, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
        """Compute the metric from a fresh state. `weights` are all 1, since weighted rows are refused."""
        import torch
        from torchmetrics import Metric as TorchMetric

        if predictions.ndim == 2 and predictions.shape[1] == 2 and not self._takes_both_columns:
            predictions = predictions[:, 1]
        inputs = torch.tensor(predictions), torch.tensor(targets)
        # On one class, an undefined metric such as AUROC warns and returns 0, which must not count as a score.
        has_one_class = bool(self.task.labels) and targets.min() == targets.max()
        with warnings.catch_warnings(action="error" if has_one_class else "ignore"):
            if isinstance(self.function, TorchMetric):
                self.function.reset()
                self.function.update(*inputs)
                value = self.function.compute()
            else:
                value = self.function(*inputs)
        if not isinstance(value, torch.Tensor | float | int) or torch.as_tensor(value).numel() != 1:
            raise ValueError("a metric must compute one number")
        return float(value)

    @cached_property
    def function(self) -> Callable[..., Any]:
        """A metric object of our own, or the function with its arguments. `task` and `num_classes` are filled in."""
        from torchmetrics import Metric as TorchMetric

        from pairfold.training.validation_metrics import get_task_arguments

        call, task_arguments = self.spec.function, get_task_arguments(self.task)
        target = resolve_target(call.target)
        if inspect.isclass(target):
            return call.build(**task_arguments)
        if isinstance(target, TorchMetric):
            if call.arguments:
                raise InputError(f"metric.{next(iter(call.arguments))} cannot be set on an existing metric object.")
            return target.clone().cpu()
        names = call.get_parameters().keys() - getattr(target, "keywords", {}).keys()
        injected = {name: value for name, value in task_arguments.items() if name in names}
        return partial(target, **injected | build_nested(call.arguments, {}))

    @property
    def takes_weights(self) -> bool:
        return False

    @cached_property
    def _takes_both_columns(self) -> bool:
        """Whether this is a multiclass metric, which for two classes takes the probabilities of both."""
        settings = self.function.keywords if isinstance(self.function, partial) else vars(self.function)
        return settings.get("task", "multiclass") == "multiclass" and settings.get("num_classes") == 2


class _PrecomputedEstimator(BaseEstimator):
    """An estimator that returns existing `predictions` to a scorer."""

    def __init__(self, predictions: np.ndarray) -> None:
        self.predictions = predictions

    @available_if(lambda self: self.predictions.ndim == 1)
    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return the stored values or labels, ignoring `X`."""
        return self.predictions


class _PrecomputedClassifier(ClassifierMixin, _PrecomputedEstimator):
    """A classifier that returns existing `predictions`, which are labels or probabilities, to a scorer."""

    def __init__(self, predictions: np.ndarray, classes_: np.ndarray) -> None:
        self.predictions, self.classes_ = predictions, classes_

    @available_if(lambda self: self.predictions.ndim == 2)
    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Return the stored probabilities, ignoring `X`."""
        return self.predictions
