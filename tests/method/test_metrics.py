"""The built-in metrics, checked against scikit-learn."""

import math

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from pairfold.data import Binary
from pairfold.errors import InputError
from pairfold.stats.metrics import get_metric


def compute_scores(names, predictions, targets, weights=None):
    n_classes = predictions.shape[1] if predictions.ndim == 2 else 0
    return {name: get_metric(name, n_classes)(predictions, targets, weights) for name in names}


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_classification_metrics_match_scikit_learn(seed, is_weighted):
    rng = np.random.default_rng(seed)
    n_classes = (2, 3, 7)[seed % 3]
    targets = rng.integers(n_classes - (n_classes == 7), size=150)  # of seven classes, one is absent
    logits = rng.normal(size=(150, n_classes)) + np.eye(n_classes)[targets]
    probabilities = softmax(logits.round(0 if seed % 2 else 9), axis=1)  # with and without ties
    weights = rng.exponential(size=150) * (rng.random(150) > 0.1) if is_weighted else None
    labels, weight_kwargs = probabilities.argmax(1), {"sample_weight": weights}
    one_vs_rest = [
        (targets == positive, probabilities[:, positive])
        for positive in ([1] if n_classes == 2 else np.unique(targets))
    ]
    expected = {
        "average_precision": np.mean(
            [metrics.average_precision_score(*problem, **weight_kwargs) for problem in one_vs_rest]
        ),
        "roc_auc": np.mean([metrics.roc_auc_score(*problem, **weight_kwargs) for problem in one_vs_rest]),
        "accuracy": metrics.accuracy_score(targets, labels, **weight_kwargs),
        "balanced_accuracy": metrics.balanced_accuracy_score(targets, labels, **weight_kwargs),
        "f1": metrics.f1_score(targets, labels, average="binary" if n_classes == 2 else "macro", **weight_kwargs),
        "log_loss": metrics.log_loss(targets, probabilities, labels=range(n_classes), **weight_kwargs),
        "brier": metrics.brier_score_loss(targets, probabilities, labels=range(n_classes), **weight_kwargs),
    }
    if n_classes == 2:
        precision, recall, _ = metrics.precision_recall_curve(*one_vs_rest[0], **weight_kwargs)
        expected["recall_at_precision@0.8"] = recall[precision >= 0.8].max()
        expected["cost@2:7"] = (
            metrics.confusion_matrix(targets, labels, normalize="all", **weight_kwargs) * [[0, 2], [7, 0]]
        ).sum()
    assert compute_scores(expected, probabilities, targets, weights) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (1e9, 10), (0, 1e-6), (2e5, 5e4)])
def test_regression_metrics_match_scikit_learn_at_any_scale(centre, spread, is_weighted):
    rng = np.random.default_rng(0)
    targets = abs(rng.normal(centre, spread, 80))
    predictions = targets + rng.normal(0, spread / 2, 80)
    weight_kwargs = {"sample_weight": rng.exponential(size=80) if is_weighted else None}
    expected = {
        "rmse": metrics.root_mean_squared_error(targets, predictions, **weight_kwargs),
        "mae": metrics.mean_absolute_error(targets, predictions, **weight_kwargs),
        "rmsle": metrics.root_mean_squared_log_error(targets, predictions.clip(0), **weight_kwargs),
        "r2": metrics.r2_score(targets, predictions, **weight_kwargs),
    }
    assert compute_scores(expected, predictions, targets, *weight_kwargs.values()) == pytest.approx(
        expected, rel=1e-6, abs=0
    )


def test_metric_is_nan_without_positives_or_target_variance():
    scores = compute_scores(Binary.metrics, np.tile([0.7, 0.3], (9, 1)), np.zeros(9, int))
    assert {name for name, value in scores.items() if not math.isnan(value)} == {"accuracy", "log_loss"}
    assert math.isnan(get_metric("r2")(np.arange(7.0), np.full(7, 0.1)))


@pytest.mark.parametrize("name", ["cost", "cost@1", "cost@1:-2", "recall_at_precision@90", "recall_at_precision@x"])
def test_invalid_metric_parameters_show_a_usage_example(name):
    with pytest.raises(InputError, match="Write it as"):
        get_metric(name)
