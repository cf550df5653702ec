"""A user's pipeline gets the raw columns, and so has the same scores as under scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from skrub import StringEncoder, TableVectorizer

import pairfold as package

pytestmark = pytest.mark.extended

FAST_CV = ["cv.folds=3", "cv.repeats=1"]


@pytest.fixture(scope="module")
def reviews():
    rng, n = np.random.default_rng(0), 300
    good, day = rng.random(n) < 0.4, pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=n), "D")
    filler_texts = [" ".join(rng.choice([f"w{i}" for i in range(400)], 5)) for _ in range(n)]
    review = [
        f"{'lovely' if g else 'dire'} {w}" if rng.random() < 0.97 else ""
        for g, w in zip(good, filler_texts, strict=True)
    ]
    columns = {"review": review, "day": day, "visits": rng.integers(9, size=n), "shop": rng.choice([*"ABCDEF"], n)}
    frame = pd.DataFrame(columns | {"y": np.where(good ^ (rng.random(n) < 0.1), 1, 0)})
    return frame.assign(y=frame["y"].mask(frame.index == 5)).set_axis(np.arange(n)[::-1] + 50)


def extract_weekday(table):
    return table["day"].dt.day_of_week.to_frame()


def make_column_pipeline():
    columns = make_column_transformer(
        (TfidfVectorizer(), "review"),
        (FunctionTransformer(extract_weekday), ["day"]),
        (StandardScaler(), make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), ["shop"]),
    )
    return make_pipeline(columns, LogisticRegression(random_state=0))


def score_with_scikit_learn(estimator, frame, result):
    roles = pd.read_parquet(result.path / "folds.parquet").groupby("fold")
    folds = [(np.sort(f["row"][f["role"] != "score"]), f["row"][f["role"] == "score"].to_numpy()) for _, f in roles]
    return cross_val_score(estimator, frame.drop(columns="y"), frame["y"].fillna(0), cv=folds, scoring="roc_auc")


def test_wrapped_pipelines_match_scikit_learn_scores(pairfold, reviews):
    models = {
        "plain": make_column_pipeline(),
        "searched": GridSearchCV(make_column_pipeline(), {"logisticregression__C": [0.1, 10]}, cv=2),
        "calibrated": CalibratedClassifierCV(make_column_pipeline(), cv=2),
        "skrub": make_pipeline(
            TableVectorizer(high_cardinality=StringEncoder(5, random_state=0)), StandardScaler(), LogisticRegression()
        ),
    }
    result = package.compare(reviews, "y", models=models, metric="roc_auc", overrides=FAST_CV)
    for name, estimator in models.items():
        assert list(result.scores[name]) == pytest.approx(
            score_with_scikit_learn(estimator, reviews, result), abs=1e-5
        ), name
        assert f"{name} gets the table's 4 raw columns." in result.report_data.result["dataset"]["notes"]
    assert result.models["mean"].min() > 0.8

    known = reviews.dropna()
    expected = make_column_pipeline().fit(known.drop(columns="y"), known["y"]).predict_proba(reviews)[:, 1]
    assert list(result.predict(reviews, model="plain", refit=True).iloc[:, -1]) == pytest.approx(expected)
    reviews.iloc[:, ::-1].to_csv("new.csv", index=False)
    assert list(result.predict("new.csv", model="plain", keep="shop", refit=True).iloc[:, -1]) == pytest.approx(
        expected
    )

    from_file = package.compare(
        "new.csv", "y", models=[make_column_pipeline()], metric="roc_auc", overrides=FAST_CV, probes="noise"
    )
    assert list(from_file.scores["Pipeline"]) == pytest.approx(
        score_with_scikit_learn(make_column_pipeline(), reviews, from_file), abs=1e-5
    )
    assert from_file.report_data.result["probes"]["noise"]["Pipeline"]["change"] < -0.05


def test_estimator_gets_encoded_or_raw_columns_and_group_only_if_selected(pairfold, reviews):
    def select_visits(table):
        assert "shop" not in table
        return table[["visits"]]

    models = {
        "bare": LogisticRegression(),
        "scaled": make_pipeline(StandardScaler(), LogisticRegression()),
        "any": make_pipeline(FunctionTransformer(select_visits), LogisticRegression()),
        "named": make_column_pipeline(),
    }
    result = package.compare(reviews, "y", models=models, group="shop", overrides=FAST_CV)
    notes = " ".join(result.report_data.result["dataset"]["notes"])
    assert not result.errors and "bare gets standardised, one-hot features." in notes
    assert "scaled gets standardised, one-hot features, since it fails" in notes
    assert "any gets the table's 3 raw columns" in notes and "named gets the table's 4 raw columns" in notes


def test_class_weight_keys_match_labels_or_indices(pairfold, reviews):
    frame = reviews[["visits"]].assign(y=np.arange(len(reviews)) % 3 + 1)

    def get_predicted_classes(weights):
        result = package.compare(frame, "y", models=[LogisticRegression(class_weight=weights)], overrides=FAST_CV)
        return set(result.predict(frame)["prediction"])

    assert get_predicted_classes({"1": 50}) == get_predicted_classes({0: 50}) == {1} and get_predicted_classes(
        {3: 50}
    ) == {3}
    with pytest.raises(package.InputError, match="labels or the class indices"):
        get_predicted_classes({1: 50})


def test_estimator_with_column_name_or_lambda_predicts(pairfold, reviews):
    models = {
        "named": HistGradientBoostingClassifier(max_iter=5, categorical_features=["shop"]),
        "lambda": make_pipeline(FunctionTransformer(lambda table: table[["visits"]]), LogisticRegression()),
    }
    frame = reviews[["visits", "shop", "y"]]
    result = package.compare(frame, "y", models=models, overrides=FAST_CV)
    assert all(len(result.predict(frame, model=name)) == len(frame) for name in models)
