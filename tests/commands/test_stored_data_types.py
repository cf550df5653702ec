"""Stored format-3 runs of each data type must open in every later release. Never regenerate a fixture.

Each fixture holds a run, its synthetic input data and `expected.csv`, the predictions for that data. The command
that made a run is in its `data.json`.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from pairfold.cli import main

pytestmark = pytest.mark.extended

DATA_PATHS = {
    "images": "images",
    "text": "texts.csv",
    "sequences": "steps.csv",
    "regression": "table.csv",
    "time_order": "table.csv",
}
RETRAINING_TOLERANCE = 0.02  # relative; processors round differently, and training amplifies the difference
# By fixture, today's scores of the models that an entry of `migrations.METHOD_CHANGES` changes.
CHANGED_SCORES = {
    "sequences": {"logistic": [0.4618, 0.6148]},
    "regression": {"logistic": [14.0295, 12.6178], "extra_trees": [41.9677, 41.8359]},
    "time_order": {"logistic": [2.1087, 2.576], "mlp": [9.1436, 5.0095]},
}


@dataclass
class StoredRun:
    """A temporary copy of one fixture."""

    directory: Path
    data_path: Path
    result: dict
    expected_predictions: pd.DataFrame
    changed_scores: dict


@pytest.fixture(params=DATA_PATHS)
def stored(tmp_path, request):
    """Copy a fixture to `tmp_path`, since the commands write to the run directory."""
    root = shutil.copytree(Path(__file__).parents[1] / "stored" / f"format_3_{request.param}", tmp_path / "moved")
    result = json.loads((root / "run" / "result.json").read_text())
    predictions, changed_scores = pd.read_csv(root / "expected.csv"), CHANGED_SCORES.get(request.param, {})
    return StoredRun(root / "run", root / DATA_PATHS[request.param], result, predictions, changed_scores)


def assert_same_verdict(actual, expected):
    """Assert that two verdicts agree in their outcome, models and interval."""
    keys = ("outcome", "net", "baseline", "margin", "gain", "low", "high")
    assert {key: actual[key] for key in keys} == pytest.approx({key: expected[key] for key in keys})


def assert_similar_scores(run_directory, stored):
    """Assert that the retrained models in `run_directory` have the scores of the fixture `stored`."""
    models = json.loads((run_directory / "result.json").read_text())["models"]
    for name, model in stored.result["models"].items():
        expected = stored.changed_scores.get(name, model["scores"])
        assert models[name]["scores"] == pytest.approx(expected, rel=RETRAINING_TOLERANCE), name


def test_report_preserves_scores_and_verdict(pairfold, stored):
    result = pairfold("report", stored.directory, "output_dir=again").result
    assert result["models"] == stored.result["models"]
    assert result["verdict"] == stored.result["verdict"]
    assert result["pairs"] == [pytest.approx(pair) for pair in stored.result["pairs"]]


def test_report_recomputes_the_same_verdict_from_predictions(pairfold, stored):
    (stored.directory / "result.json").unlink()
    result = pairfold("report", stored.directory, "output_dir=again").result
    assert_same_verdict(result["verdict"], stored.result["verdict"])
    assert result["pairs"] == [pytest.approx(pair) for pair in stored.result["pairs"]]


def test_predict_matches_stored_predictions(pairfold, stored):
    arguments = [stored.directory, stored.data_path, f"dataset.path={stored.data_path}", "--out", "new.csv"]
    if stored.result["dataset"]["task"] == "regression":
        arguments += ["--interval", "0.9"]
    for model, rows in stored.expected_predictions.groupby("model"):
        pairfold("predict", *arguments, "--model", model)
        expected = rows.drop(columns="model").reset_index(drop=True)
        pd.testing.assert_frame_equal(pd.read_csv("new.csv"), expected, rtol=1e-4, atol=1e-4, obj=model)


def test_resume_retrains_unfinished_models(pairfold, stored):
    for name in stored.result["models"]:
        (stored.directory / name / "scores.json").unlink()
    pairfold("resume", stored.directory, f"dataset.path={stored.data_path}")
    assert all((stored.directory / name / "scores.json").exists() for name in stored.result["models"])
    assert_similar_scores(stored.directory, stored)


def test_reproduce_matches_stored_scores(stored, tmp_path):
    status = main(
        ["reproduce", str(stored.directory), f"dataset.path={stored.data_path}", f"output_dir={tmp_path}/new"]
    )
    assert status in (0, 1)  # 1 means that the scores are not bitwise identical, as on another processor
    assert_similar_scores(tmp_path / "new", stored)
