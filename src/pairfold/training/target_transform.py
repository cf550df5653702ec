"""The transforms of targets and sample weights that every learner applies before fitting."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pairfold.data.dataset import Rows
from pairfold.data.task import Regression, Task
from pairfold.errors import InputError
from pairfold.spec.model import ModelSpec

if TYPE_CHECKING:
    from torch import Tensor

LOG_TARGET_FILE = "log_target.json"


@dataclass(frozen=True)
class LogRegression(Regression):
    """Regression on log(target + shift). Predictions are transformed back to the target's units."""

    shift: float = 0.0

    def convert_outputs(self, outputs: Tensor, scale: tuple[float, float]) -> Tensor:
        return super().convert_outputs(outputs, scale).exp() - self.shift

    def predict_with_estimator(self, estimator: Any, inputs: Any) -> np.ndarray:
        return np.exp(super().predict_with_estimator(estimator, inputs)) - self.shift


@dataclass(frozen=True)
class TargetTransform:
    """Normalises sample weights, and applies the settings `class_weight` and `log_target`."""

    task: Task  # converts the model's outputs to predictions
    mean_weight: float = 1.0
    class_weights: np.ndarray | None = None

    @classmethod
    def from_rows(cls, spec: ModelSpec, task: Task, train: Rows, validation: Rows) -> TargetTransform:
        """Fit the transform of `spec`, so that the weights of `train` average 1.

        The shift of a log target also depends on `validation`, whose targets must have a finite logarithm too.
        """
        targets = np.r_[train.targets, validation.targets]
        check_target_settings(spec, task, targets)
        if spec.log_target:
            task = LogRegression(shift=float(targets.min() == 0))
        mean_weight = 1.0 if train.weights is None else float((train.weights / len(train)).sum())
        if not spec.class_weight:
            return cls(task, mean_weight)
        weights = None if train.weights is None else train.weights / mean_weight
        class_totals = np.bincount(train.targets, weights, len(task.labels))
        balanced_total = len(train) / np.count_nonzero(class_totals)
        return cls(task, mean_weight, balanced_total / np.where(class_totals > 0, class_totals, balanced_total))

    def transform_rows(self, rows: Rows) -> Rows:
        """Return `rows` with the targets and sample weights that the model trains on."""
        weights = None if rows.weights is None else rows.weights / self.mean_weight
        if self.class_weights is not None:
            weights = self.class_weights[rows.targets] * (1 if weights is None else weights)
        if weights is not None:  # trees break ties by the last bits, which must not depend on the weights' scale
            weights = weights.astype(np.float32).astype(np.float64)
        targets = np.log(rows.targets + self.task.shift) if isinstance(self.task, LogRegression) else rows.targets
        return replace(rows, targets=targets, weights=weights)


def check_target_settings(spec: ModelSpec, task: Task, targets: np.ndarray) -> None:
    """Raise `InputError` if `spec.class_weight` or `spec.log_target` does not apply to `task` and `targets`."""
    if spec.class_weight and not task.labels:
        raise InputError(f"class_weight={spec.class_weight} is for classification, and this is a regression task.")
    if spec.log_target and task.labels:
        raise InputError("log_target=true is for regression, and this is a classification task.")
    if spec.log_target and targets.min() < 0:
        raise InputError(
            f"log_target=true needs targets of 0 or more, and {np.sum(targets < 0):,} are negative, "
            f"down to {targets.min():g}."
        )


def make_sample_weight_error(spec: ModelSpec, reason: str) -> InputError:
    """Return the error for a model that, for `reason`, cannot take the sample weights that `spec` or the data set."""
    setting = f"class_weight={spec.class_weight}" if spec.class_weight else "dataset.weight"
    return InputError(
        f"it cannot take the sample weights of {setting}, since {reason}. Remove the setting or the model."
    )


def save_task(task: Task, directory: Path) -> None:
    """Save the shift of `task` into `directory`, if it is a `LogRegression`."""
    if isinstance(task, LogRegression):
        (directory / LOG_TARGET_FILE).write_text(json.dumps({"shift": task.shift}))


def load_task(spec: ModelSpec, task: Task, directory: Path) -> Task:
    """Load the `LogRegression` saved in `directory` if `spec.log_target` is set, and otherwise return `task`."""
    return LogRegression(**json.loads((directory / LOG_TARGET_FILE).read_text())) if spec.log_target else task
