"""The built-in metrics. Each scores the same rows under many weightings at once, as the jackknife needs.

A metric that is undefined on the given rows returns NaN.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from pairfold.spec.metric_info import MetricInfo, get_metric_info, parse_metric_name

# (predictions, targets, weights of shape (weightings, rows)) -> one score for each weighting.
Formula = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Metric(MetricInfo):
    """A metric's description together with the formula that computes it."""

    formula: Formula = field(kw_only=True)

    def __call__(
        self,
        predictions: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray | None = None,
        thresholds: np.ndarray | None = None,
    ) -> float:
        """Score `predictions` against `targets`, with optional sample `weights` and decision `thresholds`."""
        weights = np.ones(len(targets)) if weights is None else weights
        return float(self.score_weightings(weights[None], predictions, targets, thresholds)[0])

    def score_weightings(
        self, weightings: np.ndarray, predictions: np.ndarray, targets: np.ndarray, thresholds: np.ndarray | None = None
    ) -> np.ndarray:
        """Score `predictions` against `targets` once for each row of `weightings`, of shape (weightings, rows)."""
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.scores_labels:
                predictions = apply_thresholds(thresholds, predictions)
            return self.formula(predictions, targets, weightings)


def get_metric(name: str, n_classes: int = 0) -> Metric:
    """Return the built-in metric `name`. Only F1 depends on `n_classes`."""
    metric_info = get_metric_info(name)
    family, parameters = parse_metric_name(name)
    formula = partial(_compute_f1, n_classes) if family == "f1" else partial(_FORMULAS[family], *parameters)
    return Metric(**asdict(metric_info), formula=formula)


def to_threshold_metric(metric: Metric) -> Metric:
    """Return the metric of predicted labels that a decision threshold is tuned on, for the run's `metric`.

    That is `metric` itself, except for recall at a precision. It scores all thresholds at once, so it is replaced by
    the recall of the one threshold in use.
    """
    if metric.scores_labels:
        return metric
    min_precision = parse_metric_name(metric.name)[1][0]
    return replace(metric, scores_labels=True, formula=partial(_compute_constrained_recall, min_precision))


def apply_thresholds(thresholds: np.ndarray | None, probabilities: np.ndarray) -> np.ndarray:
    """Return each row's class index: the class with the highest ratio of `probabilities` to `thresholds`.

    For two classes and the decision threshold t, `thresholds` is `[1 - t, t]`. None selects the most probable class.
    """
    return (probabilities if thresholds is None else probabilities / thresholds).argmax(1)


def _average(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of `values` for each row of `weights`."""
    return weights @ values / weights.sum(1)


def _count_by_class(classes: np.ndarray, weights: np.ndarray, n_classes: int) -> np.ndarray:
    """Sum `weights` by `classes`: (weightings, rows) -> (weightings, n_classes)."""
    rows = np.arange(len(classes))
    return weights @ csr_array((np.ones(len(rows)), (rows, classes)), (len(rows), n_classes))


def _average_defined_classes(class_scores: np.ndarray, min_classes: int) -> np.ndarray:
    """Return the macro average of the finite `class_scores`, or NaN if fewer than `min_classes` are finite."""
    n_defined = np.isfinite(class_scores).sum(1)
    return np.where(n_defined >= min_classes, np.nansum(class_scores, 1) / n_defined, np.nan)


def _compute_accuracy(labels: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the weighted fraction of `labels` that equal `targets`."""
    return _average(labels == targets, weights)


def _compute_balanced_accuracy(labels: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the mean recall of `labels` over the classes in `targets`, of which there must be at least two."""
    n_classes = targets.max() + 1
    correct = _count_by_class(targets, weights * (labels == targets), n_classes)
    return _average_defined_classes(correct / _count_by_class(targets, weights, n_classes), 2)


def _compute_f1(n_classes: int, labels: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the positive class's F1 score of `labels`, or the macro average if `n_classes` exceeds 2."""
    correct = _count_by_class(targets, weights * (labels == targets), n_classes)
    support = _count_by_class(targets, weights, n_classes)
    class_scores = 2 * correct / (support + _count_by_class(labels, weights, n_classes))
    if n_classes > 2:
        return _average_defined_classes(class_scores, 1)
    return np.where(support[:, 1] > 0, class_scores[:, 1], np.nan)


def _compute_cost(
    false_positive_cost: float, false_negative_cost: float, labels: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Compute the mean misclassification cost of binary `labels`."""
    return _average(false_positive_cost * (labels > targets) + false_negative_cost * (labels < targets), weights)


def _compute_ranking_metric(score_curve: Callable[..., np.ndarray], *arguments: np.ndarray) -> np.ndarray:
    """Compute a ranking metric for the positive class, or its one-vs-rest mean over the classes in the targets.

    `arguments` are the metric's parameters, if any, then probabilities, targets and weights. `score_curve` takes those
    parameters, then the true and the false positives at each threshold, of shape (weightings, thresholds).
    """
    *parameters, probabilities, targets, weights = arguments
    class_scores = []
    for positive in [1] if probabilities.shape[1] == 2 else np.unique(targets):
        order = np.argsort(-probabilities[:, positive], kind="stable")
        is_last_tie = np.r_[np.diff(probabilities[order, positive]) != 0, True]  # tied rows share a threshold
        sorted_weights, is_positive = weights[:, order], targets[order] == positive
        true_positives = (sorted_weights * is_positive).cumsum(1)[:, is_last_tie]
        false_positives = (sorted_weights * ~is_positive).cumsum(1)[:, is_last_tie]
        has_both_classes = true_positives[:, -1] * false_positives[:, -1] > 0
        scores = score_curve(*parameters, true_positives, false_positives)
        class_scores.append(np.where(has_both_classes, scores, np.nan))
    return _average_defined_classes(np.stack(class_scores, 1), 1)


def _compute_average_precision(true_positives: np.ndarray, false_positives: np.ndarray) -> np.ndarray:
    """Compute average precision from the cumulative `true_positives` and `false_positives`."""
    increments = np.diff(true_positives, prepend=0)
    return np.nansum(increments * true_positives / (true_positives + false_positives), 1) / true_positives[:, -1]


def _compute_roc_auc(true_positives: np.ndarray, false_positives: np.ndarray) -> np.ndarray:
    """Compute the trapezoidal area under the ROC curve from the cumulative `true_positives` and `false_positives`."""
    heights = true_positives - np.diff(true_positives, prepend=0) / 2
    return (np.diff(false_positives, prepend=0) * heights).sum(1) / (true_positives[:, -1] * false_positives[:, -1])


def _compute_recall_at_precision(
    min_precision: float, true_positives: np.ndarray, false_positives: np.ndarray
) -> np.ndarray:
    """Compute the highest recall among the thresholds whose precision is at least `min_precision`."""
    is_precise = true_positives / (true_positives + false_positives) >= min_precision
    return (true_positives * is_precise).max(1) / true_positives[:, -1]


def _compute_constrained_recall(
    min_precision: float, labels: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Compute the recall of binary `labels`, or `precision - 1` if their precision is below `min_precision`.

    So if no threshold reaches `min_precision`, the most precise one scores best.
    """
    true_positives = weights @ (labels * targets)
    precision = true_positives / (weights @ labels)
    return np.where(precision >= min_precision, true_positives / (weights @ targets), precision - 1)


def _compute_log_loss(probabilities: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the mean negative logarithm of the `probabilities` of the true classes."""
    target_probabilities = probabilities[np.arange(len(targets)), targets].clip(np.finfo(float).eps, 1)
    return _average(-np.log(target_probabilities), weights)


def _compute_brier(probabilities: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the Brier score of `probabilities`: summed over the classes, or of the positive class if binary."""
    residuals = probabilities - (targets[:, None] == np.arange(probabilities.shape[1]))
    return _average(residuals[:, 1] ** 2 if residuals.shape[1] == 2 else (residuals**2).sum(1), weights)


def _compute_rmse(predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the root mean squared error of `predictions`."""
    return np.sqrt(_average((predictions - targets) ** 2, weights))


def _compute_mae(predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the mean absolute error of `predictions`."""
    return _average(abs(predictions - targets), weights)


def _compute_rmsle(predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the root mean squared logarithmic error, with negative `predictions` clipped to 0."""
    return _compute_rmse(np.log1p(predictions.clip(0)), np.log1p(targets), weights)


def _compute_r2(predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the coefficient of determination of `predictions`, or NaN if `targets` are constant."""
    deviations = targets - targets[(weights > 0).argmax(1), None]  # exactly 0 for constant targets
    deviations -= (weights * deviations).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
    total_squares = (weights * deviations**2).sum(1)
    return np.where(total_squares > 0, 1 - weights @ (predictions - targets) ** 2 / total_squares, np.nan)


_FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    "average_precision": partial(_compute_ranking_metric, _compute_average_precision),
    "roc_auc": partial(_compute_ranking_metric, _compute_roc_auc),
    "recall_at_precision": partial(_compute_ranking_metric, _compute_recall_at_precision),
    "accuracy": _compute_accuracy,
    "balanced_accuracy": _compute_balanced_accuracy,
    "cost": _compute_cost,
    "log_loss": _compute_log_loss,
    "brier": _compute_brier,
    "rmse": _compute_rmse,
    "mae": _compute_mae,
    "rmsle": _compute_rmsle,
    "r2": _compute_r2,
}
