"""A quick, seeded subset of `scripts/benchmark.py calibration`. The tolerances allow for the small number of draws."""

from pathlib import Path

import pytest

from pairfold.stats.fold_scores import FoldScores
from pairfold.stats.paired import PairedTest

pytestmark = pytest.mark.extended


@pytest.fixture
def measure_rates(monkeypatch):
    """Return a function that simulates `n_draws` runs of the scenario `name`, and returns the rates for RMSE."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    from benchmarks.calibration import scenarios, suite

    scenarios_by_name = {scenario.name: scenario for scenario in scenarios.FAST_SCENARIOS}
    return lambda name, n_draws=60: suite.measure_rates(scenarios_by_name[name], n_draws)["rmse"]


@pytest.mark.parametrize("name", ["no difference, one model twice", "500 groups", "time order, drift, no difference"])
def test_interval_coverage_and_verdict_error_rate(measure_rates, name):
    rates = measure_rates(name)
    assert rates.coverage >= 0.9
    assert rates.error_rate <= 0.07
    assert rates.relative_width <= 0.68
    assert min(rates.blend.gain_coverage, rates.blend.net_share_coverage, rates.blend.advised_score_coverage) >= 0.88
    assert max(rates.blend.gain_error_rate, rates.blend.net_share_error_rate) <= 0.07


def test_coverage_check_detects_underestimated_variance(measure_rates, monkeypatch):
    monkeypatch.setattr(PairedTest, "get_variance_inflation", lambda self, n_repeats: 0.3)
    assert measure_rates("500 groups", 30).coverage < 0.9


def test_interval_covers_only_with_the_variance_across_seeds(measure_rates, monkeypatch):
    name = "3 seeds that dominate, no difference"
    assert measure_rates(name, 25).coverage >= 0.9
    monkeypatch.setattr(FoldScores, "compute_seed_std", lambda self, folds: None)
    assert measure_rates(name, 25).coverage < 0.8
