"""No built-in baseline is worse than its library's estimator with default settings and ordinary preprocessing.

A handicapped baseline would hand a net a false win. Both sides get the same rows, and are compared by the RMSE of
their predictions or of their probabilities.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

from pairfold.data.dataset import Dataset
from pairfold.data.task import Binary, Regression

pytestmark = pytest.mark.extended

MAX_LOSS_RATIO = 1.05
TEST_ROW_COUNT = 2000
PLAIN_ESTIMATORS = {  # the regressor and the classifier
    "logistic": (Ridge, LogisticRegression),
    "extra_trees": (ensemble.ExtraTreesRegressor, ensemble.ExtraTreesClassifier),
    "random_forest": (ensemble.RandomForestRegressor, ensemble.RandomForestClassifier),
    "lightgbm": (LGBMRegressor, LGBMClassifier),
    "lightgbm_stock": (LGBMRegressor, LGBMClassifier),
    "xgboost": (XGBRegressor, XGBClassifier),
    "catboost": (CatBoostRegressor, CatBoostClassifier),
}


def generate_numbers(rng, row_count, column_count):
    return pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")


def to_categorical(codes):
    return pd.Categorical([f"c{code}" for code in codes])


def generate_trend(rng, is_test):
    """`size` grows exponentially, so the test rows lie far beyond the training range."""
    table = generate_numbers(rng, len(is_test), 2)
    progress = np.where(is_test, 1 + is_test.cumsum() / is_test.sum() / 3, np.arange(len(is_test)) / (~is_test).sum())
    table["size"] = np.exp(3 * progress) * rng.lognormal(0, 0.05, len(table))
    return table, 2 * table["x0"] + table["size"] * (0.2 + 0.02 * table["x1"])


def generate_many_categories(rng, is_test):
    """`store` has 200 categories with additive effects."""
    table, stores = generate_numbers(rng, len(is_test), 2), rng.integers(200, size=len(is_test))
    return table.assign(store=to_categorical(stores)), table["x0"] + table["x1"] + rng.normal(0, 2, 200)[stores]


def generate_numeric_interaction(rng, is_test):
    """Neither of the two columns has an effect of its own."""
    table = generate_numbers(rng, len(is_test), 2)
    return table, 2 * np.tanh(2 * table["x0"]) * np.tanh(2 * table["x1"])


def generate_category_interaction(rng, is_test):
    """Neither of the two categorical columns has an effect of its own."""
    (regions, products), effects = rng.integers(6, size=(2, len(is_test))), rng.normal(0, 2, (6, 6))
    effects += effects.mean() - effects.mean(0) - effects.mean(1, keepdims=True)
    table = generate_numbers(rng, len(is_test), 1)
    return table.assign(region=to_categorical(regions), product=to_categorical(products)), effects[regions, products]


def generate_dominant_column(rng, is_test):
    """One of 12 columns decides the target almost without noise, so a model that samples columns loses much."""
    table = generate_numbers(rng, len(is_test), 12)
    return table, table["x0"] * (4 + 2 * (table["x1"] > 0))


def generate_heavy_tails(rng, is_test):
    """The target is linear in a lognormal column, whose largest values are among the test rows."""
    table = generate_numbers(rng, len(is_test), 2)
    table["amount"], table["noise"] = rng.lognormal(0, 1.2, len(table)), rng.standard_t(2, len(table))
    return table, table["x0"] + table["amount"]


def generate_wide_table(rng, is_test):
    """There are more columns than training rows, all noisy measurements of five factors."""
    factors, column_count = rng.normal(size=(len(is_test), 5)), (~is_test).sum() + 20
    table = generate_numbers(rng, len(is_test), column_count)
    return table + factors @ rng.normal(0, 0.5, (5, column_count)), factors[:, 0] + factors[:, 1]


def generate_missing_at_prediction(rng, is_test):
    """`score` and `plan` are each missing in a fifth of the test rows, and in no training row."""
    table, plans = generate_numbers(rng, len(is_test), 2), rng.integers(8, size=len(is_test))
    scores = rng.normal(680, 60, len(table))
    signal = 3 * np.tanh((scores - 680) / 60) + table["x0"] + np.linspace(-2, 2, 8)[plans]
    table = table.assign(score=scores, plan=to_categorical(plans))
    for name in ("score", "plan"):
        table.loc[is_test & (rng.random(len(table)) < 0.2), name] = np.nan
    return table, signal


FAMILIES = {  # the generator and the number of training rows
    "trend": (generate_trend, 600),
    "many_categories": (generate_many_categories, 1200),
    "numeric_interaction": (generate_numeric_interaction, 600),
    "category_interaction": (generate_category_interaction, 1000),
    "dominant_column": (generate_dominant_column, 400),
    "heavy_tails": (generate_heavy_tails, 600),
    "wide": (generate_wide_table, 80),
    "missing_at_prediction": (generate_missing_at_prediction, 600),
}


@cache
def make_dataset(family, is_classification, seed=0):
    """Return a table of `family` with a predefined split. Its classes are the two sides of a threshold."""
    rng, (generate, train_row_count) = np.random.default_rng(seed), FAMILIES[family]
    is_test = np.arange(train_row_count + TEST_ROW_COUNT) >= train_row_count
    table, signal = generate(rng, is_test)
    targets = np.asarray(signal) + rng.normal(0, 1.0 if is_classification else 0.5, len(table))
    if not is_classification:
        return Dataset(family, table, targets, Regression(), is_test=is_test)
    classes = (targets > np.quantile(targets[~is_test], 0.7)).astype(np.int64)
    return Dataset(family, table, classes, Binary(("no", "yes")), is_test=is_test)


def build_plain_pipelines(name, dataset):
    """Return the library's estimator behind the baseline `name`, with each usual preprocessing."""
    estimator_class = PLAIN_ESTIMATORS[name][bool(dataset.task.labels)]
    categorical = list(dataset.features.select_dtypes("category"))
    if name == "catboost":
        return [estimator_class(cat_features=categorical, thread_count=1, verbose=False, allow_writing_files=False)]
    if name == "xgboost":
        return [estimator_class(enable_categorical=True, n_jobs=1)]
    if name.startswith("lightgbm"):
        return [estimator_class(n_jobs=1, verbosity=-1)]
    encoders = [OneHotEncoder(handle_unknown="ignore")]
    if categorical and name != "logistic":
        encoders.append(OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan))
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    return [
        make_pipeline(
            make_column_transformer((encoder, categorical), remainder=numbers), estimator_class(random_state=0)
        )
        for encoder in encoders
    ]


def compute_loss(dataset, predictions):
    values = predictions[:, 1] if dataset.task.labels else predictions
    return root_mean_squared_error(dataset.targets[dataset.is_test], values)


def compute_plain_loss(name, dataset):
    """Return the lowest test loss of the plain pipelines for the baseline `name`."""
    table = dataset.features
    if name == "catboost":  # it takes no missing category
        categorical = table.select_dtypes("category")
        table = table.assign(**{column: values.astype(str).fillna("") for column, values in categorical.items()})
    losses = []
    for pipeline in build_plain_pipelines(name, dataset):
        pipeline.fit(table[~dataset.is_test], dataset.targets[~dataset.is_test])
        predict = pipeline.predict_proba if dataset.task.labels else pipeline.predict
        losses.append(compute_loss(dataset, predict(table[dataset.is_test])))
    return min(losses)


@pytest.mark.parametrize("name", PLAIN_ESTIMATORS)
@pytest.mark.parametrize("is_classification", [False, True], ids=["regression", "classification"])
@pytest.mark.parametrize("family", FAMILIES)
def test_baseline_is_no_worse_than_its_plain_pipeline(fit_first_fold, family, is_classification, name):
    dataset = make_dataset(family, is_classification)
    model, test_rows = fit_first_fold(f"model={name}", dataset)
    assert compute_loss(dataset, model.predict(test_rows)) <= MAX_LOSS_RATIO * compute_plain_loss(name, dataset)
