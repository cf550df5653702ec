"""The reference experiments at full size, against the published figures."""

import pandas as pd
import pytest

pytestmark = pytest.mark.extended


def get_mean_scores(run):
    return {name: model["mean"] for name, model in run.result["models"].items()}


def test_wine_matches_the_reference_scores(pairfold):
    run = pairfold("compare", "experiment=wine")
    scores = get_mean_scores(run)
    assert scores.pop("mlp") == pytest.approx(0.548, abs=0.012)
    assert scores == pytest.approx({"logistic": 0.525, "extra_trees": 0.594, "lightgbm": 0.555}, abs=0.001)
    assert run.result["verdict"]["outcome"] == "baseline_better"
    assert "Use extra_trees" in run.out and len(run.out.splitlines()) <= 34
    assert len(run.err.splitlines()) <= 8  # no banners

    folds = pd.read_parquet(run.path / "folds.parquet")
    assert folds[folds["fold"] == 0]["role"].value_counts().to_dict() == {"fit": 2893, "score": 852, "stop": 511}
    predictions = pd.read_parquet(run.path / "mlp" / "predictions.parquet")
    assert list(predictions) == ["fold", "row", "target", "prediction", "p_0", "p_1"]
    assert predictions[["fold", "row"]].equals(folds[folds["role"] == "score"][["fold", "row"]].reset_index(drop=True))

    # Retrain five of those 20 nets in full, in different stacks and on different numbers of cores.
    for n_jobs in (1, 3):
        rerun = pairfold("train", "experiment=wine", "cv.repeats=1", f"n_jobs={n_jobs}")
        assert pd.read_parquet(rerun.path / "mlp" / "predictions.parquet").equals(predictions[predictions["fold"] < 5])


def test_adult_matches_the_reference_scores(pairfold):
    run = pairfold("compare", "experiment=adult", "models=[mlp,logistic,lightgbm]")
    scores = get_mean_scores(run)
    assert scores.pop("mlp") == pytest.approx(0.781, abs=0.012)
    assert scores == pytest.approx({"logistic": 0.766, "lightgbm": 0.828}, abs=0.001)
    assert run.result["verdict"]["outcome"] == "baseline_better"
