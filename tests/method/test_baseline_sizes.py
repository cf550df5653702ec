"""The `auto` settings keep a baseline's training time in proportion to the table."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss

from pairfold.baselines import LightGBM
from pairfold.baselines.auto_sizes import choose_booster_settings, choose_forest_settings


def fit_booster(X, y, **settings):
    """Fit LightGBM with `settings`, and return the rounds that it trained and its test loss."""
    train, validation, test = (slice(start, None, 3) for start in range(3))
    model = LightGBM("multiclass", 3000, refit=False, reg_lambda=1.0, min_child_samples=10, **settings)
    model.fit(X[train], y[train], X[validation], y[validation])
    return model.chosen_["n_estimators"] + model.patience, log_loss(y[test], model.predict_proba(X[test]))


def test_many_class_settings_halve_the_rounds_at_equal_loss():
    X, y = make_classification(3000, 8, n_informative=6, n_classes=20, n_clusters_per_class=1, random_state=0)
    (rounds, loss), (slow_rounds, slow_loss) = (
        fit_booster(X, y, **choose_booster_settings(len(y), n)) for n in (20, 3)
    )
    assert rounds < slow_rounds / 2 and loss < 1.02 * slow_loss


def test_booster_stops_early_on_separable_classes():
    y = np.arange(450) // 150
    X = y[:, None] + np.random.default_rng(0).normal(0, 0.05, (450, 3))
    auto = choose_booster_settings(len(y), 3)
    (rounds, loss), (rounds_without_delta, _) = (
        fit_booster(X, y, **settings) for settings in (auto, auto | {"early_stopping_min_delta": 0})
    )
    assert rounds < rounds_without_delta / 3 and loss < 0.02


class FakeDataset(SimpleNamespace):
    task, has_columns = SimpleNamespace(labels=("no", "yes")), True

    def __len__(self):
        return self.n


@pytest.mark.parametrize(
    ("n_rows", "given", "max_samples", "bootstrap"),
    [
        (250_000, {}, None, False),
        (10**6, {}, 200_000, True),
        (10**6, {"bootstrap": False}, None, False),
        (10**6, {"max_samples": None}, None, False),
        (1000, {"max_samples": 0.5}, None, True),
    ],
)
def test_forest_subsamples_only_a_large_table(n_rows, given, max_samples, bootstrap):
    sizes = choose_forest_settings(FakeDataset(n=n_rows), 100, {"max_samples": "auto", "bootstrap": "auto"} | given)
    assert (sizes["max_samples"], sizes["bootstrap"]) == (max_samples, bootstrap)
