"""The torchmetrics that a net logs in each epoch: those of `val_metrics`, or the defaults for its task."""

from __future__ import annotations

import copy
import warnings
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from pairfold.data.task import Task
from pairfold.errors import InputError
from pairfold.spec.calls import Call, Frozen
from pairfold.spec.model import NetSpec
from pairfold.stats.metrics import get_metric
from pairfold.training.losses import compute_predictions

if TYPE_CHECKING:
    from torchmetrics import MetricCollection

METRIC_PREFIX = "val/"
# Name -> the torchmetrics metric, and the equal built-in metric with which the stacked backend computes it.
CLASSIFICATION_DEFAULTS = {
    "acc": (Call("torchmetrics.Accuracy", Frozen({"validate_args": False})), "accuracy"),
    "f1": (Call("torchmetrics.F1Score", Frozen({"average": "macro", "validate_args": False})), "f1"),
}
REGRESSION_DEFAULTS = {
    "mae": (Call("torchmetrics.MeanAbsoluteError"), "mae"),
    "rmse": (Call("torchmetrics.MeanSquaredError", Frozen({"squared": False})), "rmse"),
}


def get_task_arguments(task: Task) -> dict[str, str | int]:
    """Return the `task` and `num_classes` arguments of torchmetrics for `task`, or nothing for regression."""
    return {"task": task.name, "num_classes": len(task.labels)} if task.labels else {}


def build_metric_collection(spec: NetSpec, task: Task) -> MetricCollection:
    """Build new instances of `spec.val_metrics`, or of the defaults for `task` if it is empty."""
    from torchmetrics import Metric, MetricCollection  # slow to import, and a stacked net does not need it

    calls = spec.val_metrics or {name: call for name, (call, _) in _get_defaults(task).items()}
    metrics: dict[str, Metric | MetricCollection] = {}
    for name, call in calls.items():
        is_instance = isinstance(call.target, Metric)
        metric = copy.deepcopy(call.target) if is_instance else call.build(**get_task_arguments(task))
        if not isinstance(metric, Metric):
            raise InputError(f"val_metrics.{name} must be a torchmetrics.Metric, and is a {type(metric).__name__}.")
        metric.reset()
        metrics[name] = metric
    # Compute groups would merge any two metrics whose states happen to be equal after the first batch.
    return MetricCollection(metrics, prefix=METRIC_PREFIX, compute_groups=False)


def to_metric_inputs(
    outputs: Tensor, targets: Tensor, task: Task, target_scale: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """Convert a net's raw `outputs` and the `targets` of its loss to the `(preds, target)` of torchmetrics.

    Those are probabilities and class indices, or values in the target's units. Logits would not do: torchmetrics
    applies a sigmoid only to a batch that has a value outside 0 to 1.
    """
    predictions = compute_predictions(outputs, task, target_scale)
    if not task.labels:
        return predictions, task.convert_outputs(targets, target_scale)
    return predictions[:, 1] if task.positive is not None else predictions, targets.flatten().long()


def check_val_metrics(spec: NetSpec, task: Task, targets: Tensor, target_scale: tuple[float, float]) -> None:
    """Raise `InputError` unless each of `spec.val_metrics` computes one number from random outputs and `targets`."""
    inputs = to_metric_inputs(torch.randn(len(targets), task.d_out), targets, task, target_scale)
    for name, metric in build_metric_collection(spec, task).items(keep_base=True):
        with warnings.catch_warnings(action="ignore"):
            metric.update(*inputs)
            value = metric.compute()
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise InputError(f"val_metrics.{name} must compute one number, since it is logged for each epoch.")


def compute_default_metrics(task: Task, predictions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """Compute the default collection for `task` on `predictions` and `targets`, without importing torchmetrics."""
    return {
        f"{METRIC_PREFIX}{name}": get_metric(built_in_name, len(task.labels))(predictions, targets)
        for name, (_, built_in_name) in _get_defaults(task).items()
    }


def _get_defaults(task: Task) -> dict[str, tuple[Call, str]]:
    """Return the default metrics for `task`."""
    return CLASSIFICATION_DEFAULTS if task.labels else REGRESSION_DEFAULTS
