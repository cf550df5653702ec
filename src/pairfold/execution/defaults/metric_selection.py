"""Select and build the metric of a run."""

import numpy as np

from pairfold.data.dataset import Dataset
from pairfold.data.task import Task
from pairfold.errors import InputError
from pairfold.spec.run import CustomMetric, RunSpec
from pairfold.stats.metrics import Metric, get_metric
from pairfold.stats.verdict import get_default_margin

IMBALANCE_RATIO = 5  # largest to smallest class size, from which accuracy is insensitive to the smallest class
MIN_CLASS_ROWS = 5  # a smaller class cannot appear in every test fold, so it does not affect the choice


def build_metric(spec: RunSpec, task: Task) -> Metric:
    """Return the built-in or custom metric that the resolved `spec` names, for `task`."""
    if isinstance(spec.metric, str):
        return get_metric(spec.metric, len(task.labels))
    from pairfold.execution.defaults.custom_metric import build_custom_metric

    return build_custom_metric(spec.metric, task)


def resolve_metric_settings(spec: RunSpec, dataset: Dataset) -> RunSpec:
    """Return `spec` with `metric`, `margin` and `cut` resolved for `dataset`."""
    spec = spec.replace(metric=_resolve_metric(spec.metric, dataset))
    metric = spec.metric_info
    if spec.cut is True and not (metric.scores_labels or metric.needs_threshold):
        raise InputError(f"cut=true has no effect on {metric.label}, which does not depend on the decision threshold.")
    if metric.name.startswith("rmsle") and dataset.targets.min() < 0:
        raise InputError(f"metric=rmsle needs targets of at least 0, and the minimum is {dataset.targets.min():g}.")
    needs_thresholds = bool(dataset.task.labels) and metric.needs_threshold
    return spec.replace(
        margin=get_default_margin(metric) if spec.margin == "auto" else spec.margin,
        cut=needs_thresholds if spec.cut == "auto" else spec.cut,
    )


def _resolve_metric(metric: str | CustomMetric, dataset: Dataset) -> str | CustomMetric:
    """Validate `metric` for `dataset`, and resolve it if it is `auto` or custom."""
    if isinstance(metric, CustomMetric):
        from pairfold.execution.defaults.custom_metric import resolve_custom_metric

        return resolve_custom_metric(metric, dataset)
    if metric == "auto":
        return "average_precision" if _is_imbalanced(dataset) else dataset.task.metrics[0]
    dataset.task.require_metric(metric)
    return metric


def _is_imbalanced(dataset: Dataset) -> bool:
    """Return whether `dataset` has classes whose sizes differ by `IMBALANCE_RATIO` or more."""
    counts = np.bincount(dataset.targets) if dataset.task.labels else np.empty(0)
    return bool(counts.max(initial=0) >= IMBALANCE_RATIO * counts[counts >= MIN_CLASS_ROWS].min(initial=len(dataset)))
