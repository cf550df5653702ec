"""Prediction tasks: binary classification, multiclass classification and regression.

Targets are class indices into `labels` (int64) or values (float64). Predictions are probabilities of shape (rows,
classes), or values of shape (rows,).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from pairfold.errors import InputError
from pairfold.spec.metric_info import parse_metric_name
from pairfold.stats.metrics import apply_thresholds

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Task(ABC):
    """A task's loss, output width and metrics, and its conversions of targets and predictions."""

    labels: tuple[str, ...] = ()

    name: ClassVar[str]
    loss: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]  # every run stores these, and the first is the default
    extra_metrics: ClassVar[tuple[str, ...]]

    @property
    def d_out(self) -> int:
        """The number of outputs of a net."""
        return 1

    @property
    def positive(self) -> str | None:
        """The positive label of a binary task."""
        return None

    def require_metric(self, name: str) -> None:
        """Raise InputError unless the metric `name` applies to this task."""
        supported = (*self.metrics, *self.extra_metrics)
        if parse_metric_name(name)[0] not in supported:
            raise InputError(f"metric={name} does not suit a {self.name} task. Choose from: {', '.join(supported)}.")

    def compute_target_scale(self, targets: np.ndarray) -> tuple[float, float]:
        """Return the (center, spread) that standardizes `targets` for a net."""
        return 0.0, 1.0

    def to_loss_targets(self, targets: np.ndarray, scale: tuple[float, float]) -> np.ndarray:
        """Convert `targets` to the dtype and shape that the loss expects, standardized by `scale`."""
        return ((targets - scale[0]) / scale[1]).astype(np.float32)[:, None]

    @abstractmethod
    def convert_outputs(self, outputs: Tensor, scale: tuple[float, float]) -> Tensor:
        """Convert a net's `outputs` of shape (..., d_out) to predictions, undoing the target `scale`."""

    @abstractmethod
    def predict_with_estimator(self, estimator: Any, inputs: Any) -> np.ndarray:
        """Return the predictions of the fitted scikit-learn `estimator` for `inputs`."""

    @abstractmethod
    def predict_dummy(self, targets: np.ndarray, n_rows: int, weights: np.ndarray | None = None) -> np.ndarray:
        """Return `n_rows` dummy predictions: the class priors or the mean of `targets`, weighted by `weights`."""

    @abstractmethod
    def aggregate_neighbors(self, neighbor_targets: np.ndarray, train_targets: np.ndarray) -> np.ndarray:
        """Reduce each row of `neighbor_targets` to one target. `train_targets` gives the class frequencies."""

    @abstractmethod
    def decode(self, targets: np.ndarray) -> np.ndarray:
        """Convert `targets` to their labels, or return the values of a regression task."""

    @abstractmethod
    def to_columns(self, predictions: np.ndarray, thresholds: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Convert `predictions` to the columns `prediction` and `p_<label>`, with per-class decision `thresholds`."""

    @abstractmethod
    def from_columns(self, table: Any) -> np.ndarray:
        """Read the predictions back from the DataFrame `table`; the inverse of `to_columns`."""

    @abstractmethod
    def encode(self, decoded: Any) -> np.ndarray:
        """Convert the labels or values `decoded` to targets; the inverse of `decode`."""


class Multiclass(Task):
    """Classification into one of `labels`, with one logit per class."""

    name = "multiclass"
    loss = "torch.nn.CrossEntropyLoss"
    metrics: ClassVar[tuple[str, ...]] = (
        "accuracy",
        "balanced_accuracy",
        "f1",
        "average_precision",
        "roc_auc",
        "log_loss",
    )
    extra_metrics: ClassVar[tuple[str, ...]] = ("brier",)

    @property
    def d_out(self) -> int:
        return len(self.labels)

    def to_loss_targets(self, targets: np.ndarray, scale: tuple[float, float]) -> np.ndarray:
        return targets

    def convert_outputs(self, outputs: Tensor, scale: tuple[float, float]) -> Tensor:
        return outputs.double().softmax(-1)

    def predict_with_estimator(self, estimator: Any, inputs: Any) -> np.ndarray:
        fitted_probabilities = _normalize_probabilities(estimator.predict_proba(inputs), len(estimator.classes_))
        probabilities = np.zeros((len(fitted_probabilities), len(self.labels)))
        probabilities[:, estimator.classes_] = fitted_probabilities  # a fold may lack a class
        return probabilities

    def predict_dummy(self, targets: np.ndarray, n_rows: int, weights: np.ndarray | None = None) -> np.ndarray:
        totals = np.bincount(targets, weights, len(self.labels))
        return np.tile(totals / totals.sum(), (n_rows, 1))

    def aggregate_neighbors(self, neighbor_targets: np.ndarray, train_targets: np.ndarray) -> np.ndarray:
        # An unweighted majority vote would nearly erase a rare class, so rarer classes get larger weights.
        vote_weights = np.sqrt(1 / np.bincount(train_targets))[neighbor_targets]
        vote_counts = (neighbor_targets[:, :, None] == neighbor_targets[:, None]).sum(2)
        return neighbor_targets[np.arange(len(neighbor_targets)), (vote_counts * vote_weights).argmax(1)]

    def decode(self, targets: np.ndarray) -> np.ndarray:
        return np.array(self.labels, dtype=object)[targets]

    def to_columns(self, predictions: np.ndarray, thresholds: np.ndarray | None = None) -> dict[str, np.ndarray]:
        by_label = {f"p_{label}": predictions[:, i] for i, label in enumerate(self.labels)}
        return {"prediction": self.decode(apply_thresholds(thresholds, predictions)), **by_label}

    def from_columns(self, table: Any) -> np.ndarray:
        return table[[f"p_{label}" for label in self.labels]].to_numpy(float)

    def encode(self, decoded: Any) -> np.ndarray:
        return pd.Index(self.labels).get_indexer(decoded)


class Binary(Multiclass):
    """Binary classification with a single logit. `labels` is (negative, positive)."""

    name = "binary"
    loss = "torch.nn.BCEWithLogitsLoss"
    metrics = ("average_precision", "roc_auc", "accuracy", "balanced_accuracy", "f1", "log_loss")
    extra_metrics = ("brier", "recall_at_precision", "cost")

    @property
    def d_out(self) -> int:
        return 1

    @property
    def positive(self) -> str:
        return self.labels[1]

    def to_loss_targets(self, targets: np.ndarray, scale: tuple[float, float]) -> np.ndarray:
        return Task.to_loss_targets(self, targets, scale)  # one float column, not the class indices of `Multiclass`

    def convert_outputs(self, outputs: Tensor, scale: tuple[float, float]) -> Tensor:
        return (outputs.double() * outputs.new_tensor([-1, 1])).sigmoid()


class Regression(Task):
    """Prediction of one numeric target, which nets learn in standardized units."""

    name = "regression"
    loss = "torch.nn.MSELoss"
    metrics = ("rmse", "mae", "r2")
    extra_metrics = ("rmsle",)

    def compute_target_scale(self, targets: np.ndarray) -> tuple[float, float]:
        return float(targets.mean()), float(targets.std()) or 1.0

    def convert_outputs(self, outputs: Tensor, scale: tuple[float, float]) -> Tensor:
        return outputs.double().squeeze(-1) * scale[1] + scale[0]

    def predict_with_estimator(self, estimator: Any, inputs: Any) -> np.ndarray:
        return np.asarray(estimator.predict(inputs), dtype=np.float64).ravel()

    def predict_dummy(self, targets: np.ndarray, n_rows: int, weights: np.ndarray | None = None) -> np.ndarray:
        return np.full(n_rows, np.average(targets, weights=weights))

    def aggregate_neighbors(self, neighbor_targets: np.ndarray, train_targets: np.ndarray) -> np.ndarray:
        return neighbor_targets.mean(1)

    def decode(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def to_columns(self, predictions: np.ndarray, thresholds: np.ndarray | None = None) -> dict[str, np.ndarray]:
        return {"prediction": predictions}

    def from_columns(self, table: Any) -> np.ndarray:
        return table["prediction"].to_numpy(float)

    def encode(self, decoded: Any) -> np.ndarray:
        return np.asarray(decoded, float)


def _normalize_probabilities(outputs: Any, class_count: int) -> np.ndarray:
    """Return the `outputs` of `predict_proba` with each row summing to 1, as one-vs-rest probabilities do not.

    Raise InputError unless they have `class_count` columns of values from 0 to 1, and no row of zeros.
    """
    outputs, tolerance = np.asarray(outputs, np.float64), 1e-5  # of float32 rounding
    if outputs.shape[1:] != (class_count,):
        problem = f"the shape {outputs.shape} for {class_count} classes"
    elif not -tolerance <= outputs.min(initial=0) <= outputs.max(initial=0) <= 1 + tolerance:
        problem = f"values from {outputs.min():.3g} to {outputs.max():.3g}"
    elif (totals := outputs.sum(1, keepdims=True)).min(initial=1) <= 0:
        problem = "0 for every class of a row"
    else:
        return outputs / np.where(abs(totals - 1) > tolerance, totals, 1)
    raise InputError(
        f"predict_proba gives no probabilities: it returned {problem}. "
        "To convert raw scores, wrap the estimator in scikit-learn's CalibratedClassifierCV."
    )


TASKS: dict[str, type[Task]] = {"binary": Binary, "multiclass": Multiclass, "regression": Regression}
