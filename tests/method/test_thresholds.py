"""Decision threshold tuning."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from pairfold.stats.metrics import get_metric
from pairfold.stats.thresholds import choose_thresholds


def sample_predictions(n_rows, slope, shift, seed=0):
    """Return probabilities and targets of a model with an optimal ranking, miscalibrated by `slope` and `shift`."""
    rng = np.random.default_rng(seed)
    logits = 1.5 * rng.normal(size=n_rows) - 4
    probabilities = expit(slope * logits + shift)
    return np.c_[1 - probabilities, probabilities], (rng.random(n_rows) < expit(logits)).astype(int)


@pytest.mark.parametrize("name", ["balanced_accuracy", "f1", "cost@1:10"])
@pytest.mark.parametrize(("slope", "shift"), [(1, 0), (1, 3), (2, 1)])
def test_threshold_from_few_positives_is_nearly_optimal(name, slope, shift):
    metric, test_set = get_metric(name, 2), sample_predictions(20_000, slope, shift, 99)
    best_score = max(
        metric.sign * metric(*test_set, thresholds=np.array([1 - threshold, threshold]))
        for threshold in np.quantile(test_set[0][:, 1], np.arange(50, 100) / 100)
    )
    choices = [choose_thresholds(metric, *sample_predictions(400, slope, shift, seed), None) for seed in range(4)]
    assert (
        np.mean([metric.sign * metric(*test_set, thresholds=np.array(thresholds)) for thresholds in choices])
        > best_score - 0.025
    )


def test_sample_weights_shift_the_threshold():
    probabilities, targets = sample_predictions(3000, 1, 0)
    unweighted, weighted = (
        choose_thresholds(get_metric("accuracy"), probabilities, targets, 1 + extra_weight * targets)[1]
        for extra_weight in (0, 20)
    )
    assert weighted < 0.1 < 0.3 < unweighted


def test_multiclass_thresholds_improve_balanced_accuracy():
    rng, metric = np.random.default_rng(0), get_metric("balanced_accuracy")
    probabilities = softmax(rng.normal(size=(6000, 3)) + [4, 0, 0], 1)
    targets = (rng.random((6000, 1)) > probabilities.cumsum(1)).sum(1)
    thresholds = np.array(choose_thresholds(metric, probabilities[:1000], targets[:1000], None))
    assert (
        metric(probabilities[1000:], targets[1000:], thresholds=thresholds)
        > metric(probabilities[1000:], targets[1000:]) + 0.15
    )


def test_single_class_validation_set_keeps_the_default_threshold():
    assert choose_thresholds(get_metric("f1", 2), np.tile([0.9, 0.1], (9, 1)), np.zeros(9, int), None) == [0.5, 0.5]


def test_threshold_for_recall_at_precision_reaches_that_precision():
    probabilities, targets = sample_predictions(100_000, 2, 1, 99)
    choices = [
        choose_thresholds(get_metric("recall_at_precision@0.3"), *sample_predictions(3000, 2, 1, seed), None)
        for seed in range(8)
    ]
    assert np.mean([targets[probabilities[:, 1] > thresholds[1]].mean() for thresholds in choices]) == pytest.approx(
        0.3, abs=0.03
    )
