"""Encoders and baselines on trends, many categories and values that training did not show."""

import json
from dataclasses import replace

import catboost
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.metrics import root_mean_squared_error

from pairfold.baselines import CatBoost, LightGBM, XGBoost
from pairfold.data import Categories, Embeddable, OneHot, Ordinal
from pairfold.data.dataset import Dataset, Rows
from pairfold.data.encoders import restore_encoder, serialize_encoder
from pairfold.data.task import Multiclass, Regression
from pairfold.errors import InputError

PLAIN_RIDGE = "model=estimator model._target_=sklearn.linear_model.Ridge +model.alpha=0.1"
TREE_MODELS = [
    "model=lightgbm",
    "model=lightgbm_stock",
    "model=xgboost",
    "model=catboost model.n_estimators=200",
    "model=random_forest model.n_estimators=20",
]


def make_dataset(table, targets, train_row_count, **fields):
    return Dataset("test", table, targets, Regression(), is_test=np.arange(len(table)) >= train_row_count, **fields)


def make_store_table(row_count, store_count, effect_scale=2.0, slope=1.0):
    """Return a table and targets with an additive effect per store, and noise of standard deviation 0.5."""
    rng = np.random.default_rng(0)
    x, stores = rng.normal(size=row_count), rng.integers(store_count, size=row_count)
    targets = slope * x + rng.normal(0, effect_scale, store_count)[stores] + rng.normal(0, 0.5, row_count)
    return pd.DataFrame({"x": x, "store": pd.Categorical(stores.astype(str))}), targets


def compute_rmse(fit_first_fold, overrides, dataset):
    model, test_rows = fit_first_fold(overrides, dataset)
    return root_mean_squared_error(dataset.targets[dataset.is_test], model.predict(test_rows))


def copy_through_json(encoder, *, without=()):
    """Return `encoder` restored from its stored state, less the keys `without`."""
    state = json.loads(json.dumps(serialize_encoder(encoder)))
    restore_encoder(restored := type(encoder)(), {key: value for key, value in state.items() if key not in without})
    return restored


@pytest.mark.parametrize("overrides", ["model=logistic", PLAIN_RIDGE])
def test_linear_model_extrapolates(fit_first_fold, overrides):
    size = np.exp(np.linspace(0, 8, 400))
    targets = 3 * size + np.random.default_rng(0).normal(0, 1, 400)
    dataset = make_dataset(pd.DataFrame({"size": size}), targets, 300)
    assert compute_rmse(fit_first_fold, overrides, dataset) < 0.005 * targets[300:].mean()


@pytest.mark.parametrize(
    ("overrides", "slope"),
    [("model=logistic", 1), ("model=logistic", 1e4), ("model=logistic +model.solver=svd", 1), (PLAIN_RIDGE, 1)],
)
def test_linear_model_uses_every_category(fit_first_fold, overrides, slope):
    dataset = make_dataset(*make_store_table(2500, 130, slope=slope), 2000)
    assert compute_rmse(fit_first_fold, overrides, dataset) < 0.56


def test_logistic_regression_converges_on_rare_categories(fit_first_fold):
    table, signal = make_store_table(100_000, 25_000)
    dataset = replace(make_dataset(table, (signal > 0).astype(int), 90_000), task=Multiclass(("no", "yes")))
    model, test_rows = fit_first_fold("model=logistic", dataset)
    assert sparse.issparse(copy_through_json(model.encoder).transform(test_rows.features))
    assert (model.predict(test_rows).argmax(1) == dataset.targets[90_000:]).mean() > 0.8


def test_dense_one_hot_target_encodes_a_column_with_too_many_categories():
    table, targets = make_store_table(12_000, 1500)
    train, effects = Rows(table, np.arange(10_000), targets[:10_000]), targets - table["x"]
    (encoder := OneHot()).fit(train)
    known, new = encoder.transform_known(train), copy_through_json(encoder).transform(table[10_000:])
    assert known.shape[1] < 250
    new_correlation = np.corrcoef(new[:, -1], effects[10_000:])[0, 1]
    assert new_correlation > 0.9
    assert np.corrcoef(known[:, -1], effects[:10_000])[0, 1] < new_correlation  # a row's own target would raise it


def test_max_levels_limits_one_hot():
    table, targets = make_store_table(2000, 300)
    (encoder := OneHot(max_levels=8)).fit(Rows(table, np.arange(2000), targets))
    assert encoder.transform(table).shape[1] == 9


@pytest.mark.parametrize("encoder_class", [OneHot, Embeddable])
@pytest.mark.parametrize("has_trend", [True, False])
def test_net_encoder_is_linear_beyond_the_training_range_only_for_a_trend(encoder_class, has_trend):
    size = np.exp(np.linspace(0, 3, 300))
    times = np.arange(300.0) if has_trend else np.random.default_rng(0).random(300)
    (encoder := encoder_class()).fit(Rows(pd.DataFrame({"size": size}), np.arange(300), size, times=times))
    encoded = copy_through_json(encoder).transform(pd.DataFrame({"size": [0.0, 20, 40, 60, 80]}))
    steps = np.diff((encoded[0] if encoder_class is Embeddable else encoded)[:, 0])
    assert steps[-1] == pytest.approx(steps[0] if has_trend else 0, abs=1e-4)


@pytest.mark.parametrize(("effect_scale", "keeps_rare"), [(2.0, True), (0.0, False)])
def test_embeddable_keeps_rare_categories_only_if_they_predict(effect_scale, keeps_rare):
    table, targets = make_store_table(1200, 400, effect_scale)
    (encoder := Embeddable()).fit(Rows(table, np.arange(1200), targets))
    assert (len(encoder.levels["store"]) == table["store"].nunique()) == keeps_rare


@pytest.mark.parametrize("overrides", TREE_MODELS)
def test_value_missing_only_at_prediction_gets_an_unbiased_prediction(fit_first_fold, overrides):
    rng = np.random.default_rng(0)
    scores, plans = rng.normal(680, 60, 600), rng.integers(7, size=600)
    targets = (scores - 680) / 30 + (plans - 3) + rng.normal(0, 0.3, 600)
    table = pd.DataFrame({"score": scores, "plan": pd.Categorical(plans.astype(str))})
    model, _ = fit_first_fold(overrides, make_dataset(table, targets, 500))
    new_rows = pd.DataFrame({"score": [np.nan, 680, 680], "plan": pd.Categorical(["3", None, "unseen"])})
    assert np.abs(model.predict(Rows.from_features(new_rows))).max() < 0.6


@pytest.mark.parametrize("encoder_class", [Categories, Ordinal])
def test_tree_encoder_leaves_missing_values_that_training_shows_and_those_of_older_models(encoder_class):
    values = np.arange(200.0)
    table = pd.DataFrame({"complete": values, "incomplete": np.where(values < 20, np.nan, values)})
    (encoder := encoder_class()).fit(Rows(table, np.arange(200), values))
    new_row = table[:1] * np.nan
    assert np.isnan(np.asarray(copy_through_json(encoder).transform(new_row))).tolist() == [[False, True]]
    assert np.isnan(np.asarray(copy_through_json(encoder, without=["fill_values"]).transform(new_row))).all()


@pytest.mark.parametrize(("interaction", "expected"), [(2.0, ["region", "product"]), (0.0, [])])
def test_ordinal_one_hot_encodes_only_interacting_columns(interaction, expected):
    rng = np.random.default_rng(0)
    codes = rng.integers(5, size=(3, 500))
    table = pd.DataFrame(codes.T, columns=["region", "product", "other"]).astype(str).astype("category")
    targets = 0.2 * codes.sum(0) + interaction * (codes[0] == codes[1]) + rng.normal(size=500)
    (encoder := Ordinal()).fit(Rows(table, np.arange(500), targets))
    assert encoder.one_hot_columns == expected
    assert copy_through_json(encoder).transform(table).shape[1] == 3 + len(encoder.means) + 5 * len(expected)


def test_catboost_refit_differs_only_in_its_rounds():
    table, signal = make_store_table(400, 4)
    X, y = table.assign(store=table["store"].cat.codes.astype("category")), (signal > 0).astype(int)
    settings = []
    for refit in (False, True):
        model = CatBoost("binary", 400, 10, refit, learning_rate=0.3).fit(X[:300], y[:300], X[300:], y[300:])
        assert model.chosen_["n_estimators"] < 200
        used = catboost.CatBoost().load_model(blob=model.bytes_.tobytes()).get_all_params()
        settings.append({key: value for key, value in used.items() if not key.startswith(("od_", "iter", "use_best"))})
    assert settings[0] == settings[1]


@pytest.mark.parametrize(("validation_row_count", "has_minimum"), [(20, True), (200, False)])
def test_booster_has_a_minimum_of_rounds_only_on_a_small_validation_set(validation_row_count, has_minimum):
    X = np.random.default_rng(0).normal(size=(400, 2))
    model = LightGBM("regression").fit(X, X[:, 0], X[:validation_row_count], -X[:validation_row_count, 0])
    assert model.chosen_["n_estimators"] == (50 if has_minimum else 1)


def test_one_vs_all_probabilities_sum_to_one():
    X, y = make_classification(100, 5, n_informative=3, n_classes=3, random_state=0)
    model = CatBoost("multiclass", 5, None, objective="MultiClassOneVsAll").fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X).sum(1), 1)


@pytest.mark.parametrize(
    "model",
    [
        LightGBM("binary", objective=lambda scores, data: (scores, scores)),
        LightGBM("binary", objective=None),
        XGBoost("binary", objective="binary:hinge"),
    ],
)
def test_objective_without_probabilities_is_rejected(model):
    with pytest.raises(InputError, match="objective"):
        model.try_settings()


class FixedOutputs:
    """A classifier whose `predict_proba` returns its input."""

    classes_ = np.arange(2)

    def predict_proba(self, X):
        return np.array(X)


def test_estimator_outputs_are_normalised():
    probabilities = Multiclass(("a", "b")).predict_with_estimator(FixedOutputs(), [[0.2, 0.6], [0.3, 0.7]])
    np.testing.assert_allclose(probabilities, [[0.25, 0.75], [0.3, 0.7]])


@pytest.mark.parametrize("outputs", [[[-1.0, 2.0]], [0.3, 0.7], [[0.0, 0.0]], [[np.nan, 1.0]]])
def test_estimator_outputs_that_are_no_probabilities_are_rejected(outputs):
    with pytest.raises(InputError, match="no probabilities"):
        Multiclass(("a", "b")).predict_with_estimator(FixedOutputs(), outputs)
