"""The blend's weights and its cross-fitted score, on synthetic predictions."""

import numpy as np
import pytest
from scipy.optimize import minimize

from pairfold.stats import blending
from pairfold.stats.averaging import AverageScorer, FoldPredictions
from pairfold.stats.blending import Blender, minimize_log_loss, minimize_squared_error
from pairfold.stats.fold_scores import FoldTargets, assign_blocks
from pairfold.stats.metrics import get_metric
from pairfold.stats.paired import FoldDesign


def fit_blend(metric, targets, predictions, thresholds=None, settings=None):
    """Fit the blend of `predictions`, by job, on five consecutive folds."""
    n_rows = len(targets)
    folds = np.split(np.arange(n_rows), 5)
    scorer = AverageScorer(
        get_metric(metric, 2),
        lambda index: FoldTargets(targets[folds[index]], assign_blocks(n_rows // 5, 5, None, None, index), None),
        lambda job: [FoldPredictions(rows, predictions[job][rows], (thresholds or {}).get(job)) for rows in folds],
        settings or {},
    )
    design = FoldDesign([n_rows * 4 // 5] * 5, [n_rows // 5] * 5, 5, n_rows, n_rows)
    names = [*(settings or predictions)]
    return Blender(scorer, design, names, 5).fit_blend(names)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("solver", [minimize_log_loss, minimize_squared_error])
def test_weights_match_a_general_optimizer(solver, seed):
    rng = np.random.default_rng(seed)
    n_models, sample_weights = rng.integers(2, 9), rng.exponential(size=200)
    matrix = rng.normal(size=(200, 1)) + rng.normal(size=(200, n_models)) * rng.uniform(0.2, 3, n_models)
    if solver is minimize_log_loss:
        matrix = 1 / (1 + np.exp(-1 - matrix))
        matrix[:5, 0] = 0  # a forest predicts exact zeros

    def compute_loss(weights):
        mixed = matrix @ weights
        return np.average(-np.log(mixed.clip(1e-15)) if solver is minimize_log_loss else mixed**2, 0, sample_weights)

    constraint = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    reference = minimize(
        compute_loss, np.full(n_models, 1 / n_models), bounds=[(0, 1)] * n_models, constraints=constraint
    )
    weights = solver(matrix, sample_weights)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert compute_loss(weights) <= reference.fun + 1e-8


@pytest.mark.parametrize("scale", [1e-9, 1, 1e12])
def test_weights_ignore_units_duplicates_and_a_diverged_model(scale):
    a, b = np.random.default_rng(0).normal(size=(2, 5000)) * [[1], [2]]
    weights = minimize_squared_error(scale * np.c_[a, a, b, 1e20 * abs(b) * np.sign(a + b)], np.ones(5000))
    assert [weights[0] + weights[1], *weights[2:]] == pytest.approx([0.8, 0.2, 0], abs=0.02)
    assert minimize_squared_error(np.c_[a, 0 * a], np.ones(5000)).tolist() == [0, 1]


def test_dominated_model_has_exactly_zero_weight():
    probabilities = np.random.default_rng(0).uniform(0.5, 1, 300)
    assert minimize_log_loss(np.c_[probabilities, 0.9 * probabilities], np.ones(300)).tolist() == [1, 0]


def test_blend_of_many_noise_models_scores_no_better_than_chance():
    rng = np.random.default_rng(0)
    targets, predictions = rng.normal(size=200), {str(index): rng.normal(size=200) for index in range(200)}
    fit = fit_blend("r2", targets, predictions)
    in_sample = np.average([*predictions.values()], 0, [*fit.weights.values()])
    assert fit.scores.scores.mean() < 0.02 and get_metric("r2")(in_sample, targets) > 0.15


def test_sampled_rows_give_nearly_the_same_weights_and_all_rows_are_scored(monkeypatch):
    rng = np.random.default_rng(0)
    predictions = {"a": rng.normal(size=20_000), "b": rng.normal(0, 2, 20_000)}
    monkeypatch.setattr(blending, "MAX_SAMPLE_CELLS", 4000)
    fit = fit_blend("rmse", np.zeros(20_000), predictions)
    assert fit.weights == pytest.approx({"a": 0.8, "b": 0.2}, abs=0.03)
    first_fold = np.average([values[:4000] for values in predictions.values()], 0, fit.fold_weights[0][0])
    assert fit.scores.scores[0] == pytest.approx(np.sqrt(np.mean(first_fold**2)))


def test_thresholds_are_averaged_with_the_weights_of_the_fold():
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 3, (2, 1000))
    targets = (rng.random(1000) < 1 / (1 + np.exp(-logits.sum(0)))).astype(int)
    predictions = {name: 1 / (1 + np.exp(np.c_[values, -values])) for name, values in zip("ab", logits, strict=True)}
    fit = fit_blend("accuracy", targets, predictions, {"a": np.array([0.9, 0.1])})
    [weights] = fit.fold_weights[0]
    is_positive = weights @ [values[:200, 1] for values in predictions.values()] > weights @ [0.1, 0.5]
    assert weights.min() > 0.3 and fit.scores.scores[0] == pytest.approx(np.mean(is_positive == targets[:200]))


def test_weights_are_those_of_the_seed_average_and_scores_those_of_single_seeds():
    predictions = dict(zip(("net0", "net1", "linear"), np.random.default_rng(0).normal(size=(3, 20_000)), strict=True))
    fit = fit_blend("rmse", np.zeros(20_000), predictions, settings={"net": ["net0", "net1"], "linear": ["linear"]})
    assert fit.weights == pytest.approx({"net": 2 / 3, "linear": 1 / 3}, abs=0.02)
    assert fit.scores.seed_scores.mean(1) == pytest.approx([(5 / 9) ** 0.5] * 2, abs=0.01)
