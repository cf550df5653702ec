"""A run with a predefined test set and sample weights, from the command line and from Python."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import pairfold as package

WEIGHT_COLUMN = "peso (año)"


def test_only_the_test_file_is_scored_and_it_can_be_moved(pairfold, customers, tmp_path):
    frame = customers.drop(columns=["churn", "tier"]).assign(**{WEIGHT_COLUMN: 1 + np.arange(240) % 7})
    frame[:180].to_csv("train.csv", index=False)
    frame[180:].to_csv(test := tmp_path / "test (1.10).csv", index=False)
    arguments = [f"dataset.test={test.name}", f"dataset.weight={WEIGHT_COLUMN}", "log_target=true", "models=[logistic]"]
    run = pairfold("compare", "train.csv", "--target", "value", *arguments, "n_jobs=1")
    stored = pd.read_parquet(run.path / "logistic" / "predictions.parquet")
    assert stored["row"].tolist() == [*range(180, 240)]
    score = root_mean_squared_error(
        frame["value"][180:], stored["prediction"], sample_weight=frame[WEIGHT_COLUMN][180:]
    )
    assert run.scores()["logistic"] == [pytest.approx(score)] and score < run.result["chance"] * 0.6

    frame[180:].drop(columns=[WEIGHT_COLUMN, "value"]).to_csv("new.csv", index=False)
    pairfold("predict", run.path, "new.csv", "--out", "out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], stored["prediction"], rtol=1e-6)

    moved = test.rename(tmp_path / "moved.csv")
    assert "add dataset.test=PATH" in pairfold("reproduce", run.path, status=2).err
    assert "The data changed" in pairfold("reproduce", run.path, "dataset.test=train.csv", status=2).err
    assert "a different run" in pairfold("reproduce", run.path, "dataset.test=null", status=2).err
    (run.path / "logistic" / "scores.json").unlink()
    before = run.scores()
    assert pairfold("resume", run.path, f"dataset.test={moved}").scores() == before


def test_pipeline_gets_raw_columns_and_weights_from_train_and_test_frames(customers, tmp_path):
    frame = customers[["age", "plan", "churn"]].assign(w=1.0 + np.arange(240) % 7).astype({"plan": "category"})
    train, test = frame[:180], frame[180:].iloc[:, ::-1]
    encoder = make_column_transformer((OneHotEncoder(), ["plan"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, LogisticRegression(max_iter=1000, tol=1e-8))
    settings = {"test": test, "weight": "w", "metric": "roc_auc", "n_jobs": 1, "output_dir": tmp_path / "run"}
    result = package.compare(train, "churn", models={"mine": pipeline}, quiet=True, **settings)

    pipeline.fit(train[["age", "plan"]], train["churn"], logisticregression__sample_weight=train.w / train.w.mean())
    expected = pipeline.predict_proba(test[["age", "plan"]])[:, 1]
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "run/mine/predictions.parquet")["p_yes"], expected, atol=1e-4)
    assert result.models["mean"]["mine"] == pytest.approx(roc_auc_score(test["churn"], expected, sample_weight=test.w))
