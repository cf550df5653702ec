"""Each setting of a built-in baseline takes effect or is rejected."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from pairfold.baselines import CatBoost, ExtraTreesRegressor, LightGBM, Logistic, Ridge, XGBoost
from pairfold.baselines.storage import load_estimator, save_estimator
from pairfold.cli import main
from pairfold.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3))
RATE = 50 * np.exp(X[:, 0] / 2)
COUNTS = RNG.poisson(RATE).astype(float)
RARE = (X[:, 0] + RNG.normal(size=400) > 1.8).astype(int)


def fit_clone(model, y):
    """Fit a clone of `model` on `X` and `y`, with a validation set if it stops early."""
    model = clone(model)
    return model.fit(X[:300], y[:300], X[300:], y[300:]) if model.early_stopping else model.fit(X, y)


def test_clone_keeps_settings_and_set_params_takes_effect():
    model = clone(Logistic(C=1.0, class_weight="balanced"))
    weighted, plain = (LogisticRegression(class_weight=w).fit(X, RARE).predict_proba(X) for w in ("balanced", None))
    np.testing.assert_allclose(model.fit(X, RARE).predict_proba(X), weighted, atol=1e-6)
    np.testing.assert_allclose(model.set_params(class_weight=None).fit(X, RARE).predict_proba(X), plain, atol=1e-6)


@pytest.mark.parametrize(
    ("booster", "name", "alias", "default", "value"),
    [
        (LightGBM, "learning_rate", "eta", 0.05, 0.5),
        (LightGBM, "num_leaves", "max_leaves", 20, 2),
        (LightGBM, "min_child_samples", "min_data_in_leaf", 10, 90),
        (LightGBM, "reg_lambda", "lambda", 1, 99),
        (LightGBM, "subsample", "bagging_fraction", 1, 0.5),
        (LightGBM, "n_estimators", "num_iterations", 10, 3),
        (XGBoost, "learning_rate", "eta", 0.05, 0.5),
        (XGBoost, "reg_lambda", "lambda", 1, 99),
        (XGBoost, "n_estimators", "num_boost_round", 10, 3),
        (CatBoost, "depth", "max_depth", 4, 1),
        (CatBoost, "n_estimators", "iterations", 10, 3),
        (CatBoost, "random_state", "random_seed", 0, 1),
    ],
)
def test_alias_overrides_the_canonical_setting(booster, name, alias, default, value):
    def fit_predict(**settings):
        model = booster("regression", **{"n_estimators": 10} | settings)
        clone(model).try_settings(X, 0)
        return fit_clone(model, COUNTS).predict(X)

    by_alias = fit_predict(**{name: default, alias: value})
    assert np.array_equal(by_alias, fit_predict(**{name: value}))
    assert not np.allclose(by_alias, fit_predict(**{name: default}))


@pytest.mark.parametrize("booster", [LightGBM, XGBoost, CatBoost])
@pytest.mark.parametrize(("task", "y"), [("binary", RARE), ("multiclass", RARE + (X[:, 1] > 1) * 2 * (1 - RARE))])
def test_class_weight_raises_the_probability_of_a_rare_class(booster, task, y):
    def compute_mean_probability(class_weight):
        model = booster(task, n_estimators=15, learning_rate=0.2, max_depth=1, class_weight=class_weight)
        return fit_clone(model, y).predict_proba(X)[:, 1].mean()

    assert min(compute_mean_probability("balanced"), compute_mean_probability({1: 9})) > 1.5 * compute_mean_probability(
        None
    )


@pytest.mark.parametrize(
    ("booster", "objective"),
    [
        *((LightGBM, name) for name in ("poisson", "tweedie", "gamma")),
        *((XGBoost, name) for name in ("count:poisson", "reg:tweedie", "reg:gamma")),
        *((CatBoost, name) for name in ("Poisson", "Tweedie:variance_power=1.5")),
    ],
)
def test_non_negative_loss_recovers_the_rate_at_any_target_scale(tmp_path, booster, objective):
    model = booster("regression", n_estimators=60, learning_rate=0.2, max_depth=2, objective=objective)
    clone(model).try_settings(X, 0)
    for unit in (1, 1e-9):
        save_estimator(fit_clone(model, COUNTS * unit), tmp_path)
        predictions = load_estimator(tmp_path, trust=False).predict(X) / unit
        assert np.abs(predictions / RATE - 1).mean() < 0.1
    with pytest.raises(InputError, match="no negative target"):
        fit_clone(model, COUNTS - 50)


def test_poisson_forest_round_trips_without_trust(tmp_path):
    save_estimator(ExtraTreesRegressor(5, criterion="poisson").fit(X, COUNTS * 1e-9), tmp_path)
    np.testing.assert_allclose(load_estimator(tmp_path, trust=False).predict(X), COUNTS * 1e-9)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (LightGBM("binary", weight="w"), "'weight' cannot apply"),
        (LightGBM("binary", num_leafs=3), "Did you mean"),
        (LightGBM("binary", eta=0.1, shrinkage_rate=0.2), "one setting"),
        (LightGBM("binary", drop_rate=0.5), "boosting=dart"),
        (LightGBM("binary", objective="poisson"), "does not suit"),
        (LightGBM("binary", num_threads=4), "one thread"),
        (LightGBM("binary", class_weight={2: 5}), "numbered 0 to 1"),
        (LightGBM("binary", class_weight="even"), "must be balanced"),
        (XGBoost("binary", max_dept=3, verbosity=0), "Did you mean 'max_depth'"),
        (XGBoost("binary", missing=0), "would ignore 'missing'"),
        (XGBoost("multiclass", scale_pos_weight=3), "two classes"),
        (CatBoost("regression", class_weight="balanced"), "for classes"),
        (CatBoost("binary", train_dir="here"), "cannot apply"),
        (Logistic(clas_weight="balanced"), "Did you mean 'class_weight'"),
        (Ridge(C=2.0, alpha=3), "one setting"),
    ],
)
def test_ineffective_setting_is_rejected(model, cause):
    with pytest.raises(InputError, match=cause):
        clone(model).try_settings()


def test_per_column_setting_is_validated_on_the_encoded_columns(tmp_path):
    pd.DataFrame(X).add_prefix("x").assign(y=RATE).to_csv(tmp_path / "x.csv", index=False)
    overrides = ["model=lightgbm", "+model.monotone_constraints=[-1,0,0]", "model.n_estimators=20", "metric=r2"]
    overrides += ["cv.folds=2", "cv.repeats=1", "n_jobs=1", f"output_dir={tmp_path}/run"]
    assert main(["train", f"{tmp_path}/x.csv", "--target", "y", *overrides]) == 0
    assert (
        json.loads((tmp_path / "run/result.json").read_text())["models"]["lightgbm"]["mean"] < 0.1
    )  # the constraint is wrong
