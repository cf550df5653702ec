"""Tuning of the decision threshold for a metric, on validation rows.

A validation set often has only a few positives, and the best threshold on its labels is then mostly noise. So the
labels first calibrate the model's probabilities, and the threshold is optimised on labels simulated from those.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from pairfold.stats.metrics import Metric, to_threshold_metric

N_SIMULATED_ROWS = 20_000
N_QUANTILES = 40  # candidate thresholds among all rows, and as many again among the positives
EQUAL_WEIGHT_COUNT = 100  # rows of the rarest class at which labels and calibrated probabilities weigh the same


def choose_thresholds(
    metric: Metric, probabilities: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
) -> list[float]:
    """Return the decision thresholds that optimise `metric` for the validation `probabilities` and `targets`.

    There is one threshold for each class, as `apply_thresholds` takes them.
    """
    metric, order = to_threshold_metric(metric), probabilities[:, -1].argsort()
    weights = np.ones(len(order)) if weights is None else weights[order] / weights.mean()
    n_classes = probabilities.shape[1]
    probabilities, one_hot = probabilities[order], np.eye(n_classes)[targets[order]]
    class_counts = one_hot.sum(0)
    if np.count_nonzero(class_counts) < 2:
        return [1 / n_classes] * n_classes

    logits = np.log(probabilities + 0.05 * probabilities.mean(0) + 1e-12)  # smoothed: a forest predicts exact zeros
    slope, intercepts = _fit_calibration(logits, one_hot, weights)
    label_weight = 1 / (1 + EQUAL_WEIGHT_COUNT / class_counts[class_counts > 0].min())
    calibrated = softmax(slope * logits + intercepts, 1)
    soft_labels = (label_weight * one_hot + (1 - label_weight) * calibrated) * weights[:, None]
    simulated_targets, rows = _sample_labels(soft_labels)

    if n_classes == 2:
        candidates = _list_binary_candidates(probabilities[:, 1], probabilities[rows[simulated_targets == 1], 1])
    else:  # the class frequencies to a power from 0 to 1.2, mapped back through the calibration
        log_frequencies = np.log(soft_labels.sum(0) + 1e-12)
        candidates = softmax((np.linspace(0, 1.2, 13)[:, None] * log_frequencies - intercepts) / slope, 1).clip(1e-12)
    simulated = probabilities[rows]
    scores = np.nan_to_num(
        [metric.sign * metric(simulated, simulated_targets, thresholds=candidate) for candidate in candidates],
        nan=-np.inf,
    )
    best_indices = np.flatnonzero(scores == scores.max())
    return candidates[best_indices[len(best_indices) // 2]].tolist()


def _fit_calibration(logits: np.ndarray, one_hot: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Fit a shared slope and an intercept for each class that calibrate `logits` to the labels `one_hot`.

    An L2 penalty keeps the slope near 1 when there are few rows.
    """
    n_classes = logits.shape[1]
    initial, penalties = np.r_[1, np.zeros(n_classes)], np.r_[4, np.full(n_classes, 0.1)]

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the penalised cross-entropy and its gradient at `parameters`, the slope and then the intercepts."""
        log_probabilities = log_softmax(parameters[0] * logits + parameters[1:], 1)
        penalty_gradient = penalties * (parameters - initial)
        residuals = (np.exp(log_probabilities) - one_hot) * weights[:, None]
        gradient = np.r_[(residuals * logits).sum(), residuals.sum(0)] + penalty_gradient
        return penalty_gradient @ (parameters - initial) / 2 - weights @ (log_probabilities * one_hot).sum(1), gradient

    solution = minimize(compute_loss, initial, jac=True, bounds=[(0.1, None)] + [(None, None)] * n_classes).x
    return solution[0], solution[1:]


def _sample_labels(soft_labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes and row indices of a systematic sample, proportional to `soft_labels` (rows, classes).

    Sampling replaces weighting, so that a custom metric without a `sample_weight` parameter also works.
    """
    cumulative = soft_labels.T.ravel().cumsum()
    positions = np.linspace(0, cumulative[-1], N_SIMULATED_ROWS + 2)[1:-1]
    return np.divmod(cumulative.searchsorted(positions), len(soft_labels))


def _list_binary_candidates(probabilities: np.ndarray, positive_probabilities: np.ndarray) -> np.ndarray:
    """Return candidates `[1 - t, t]`, with t near the quantiles of `probabilities` and of `positive_probabilities`.

    Each t lies midway between two adjacent distinct probabilities, or between an extreme one and 0 or 1.
    """
    distinct = np.unique(np.r_[0, probabilities, 1])
    midpoints = (distinct[1:] + distinct[:-1]) / 2
    levels = np.linspace(0, 1, N_QUANTILES)
    quantiles = np.concatenate(
        [np.quantile(np.r_[values, 1], levels) for values in (probabilities, positive_probabilities)]
    )
    thresholds = midpoints[np.unique((distinct.searchsorted(quantiles) - 1).clip(0))].clip(1e-12, 1 - 1e-12)
    return np.c_[1 - thresholds, thresholds]
