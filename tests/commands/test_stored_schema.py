"""A stored run is read with its stored schema, so it survives changes to the reader. Never regenerate the fixture.

Release 0.3.0 made `format_3_reader_changes`. It dropped the real target 4800 min beside two of -999 min, and read as
plain values a shared code -200, Unix times, ISO basic timestamps, the date 9999-12-31 and integer store codes.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pairfold import load
from pairfold.data.tables import load_table
from pairfold.execution.dataset_loading import bind_spec_to_dataset, build_retrain_call, load_dataset
from pairfold.store.run_directory import RunDirectory


@pytest.fixture
def run_path(tmp_path, monkeypatch):
    """A copy of the stored run, with its data in the working directory, where its config points."""
    shutil.copytree(Path(__file__).parents[1] / "stored" / "format_3_reader_changes", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "run"


def test_stored_schema_gives_the_stored_data_where_inference_does_not(run_path):
    directory = RunDirectory(run_path)
    stored, inferred = load_dataset(directory.spec, directory), load_dataset(directory.spec)
    assert bind_spec_to_dataset(directory.spec, stored).fingerprint == directory.spec.fingerprint
    assert (len(stored), len(inferred)) == (157, 158)
    assert (stored.features["a"] == -200).sum() == inferred.features["a"].isna().sum() > 0


def test_predictions_are_unchanged_and_scores_use_the_stored_unit_and_codes(run_path):
    result, table = load(run_path), pd.read_csv("table.csv")
    predictions = pd.read_csv("expected.csv")["prediction"]
    assert result.predict("table.csv")["prediction"].to_numpy() == pytest.approx(predictions)
    minutes = table["duration"].str.removesuffix(" min").astype(int)
    errors = (predictions - minutes)[minutes != -999]
    assert minutes[errors.index].max() == 4800
    assert result.score(table) == pytest.approx(np.sqrt(np.mean(errors**2)))
    in_seconds = table.assign(duration=(60 * minutes).astype(str).add(" s").mask(minutes == -999, "-999"))
    assert result.score(in_seconds[15:25]) == pytest.approx(np.sqrt(np.mean(errors.loc[15:24] ** 2)))


def test_refit_importance_and_resume_use_the_stored_rows(pairfold, run_path):
    result = load(run_path)
    assert result.predict("table.csv", refit=True)["prediction"].max() < 200  # 4800 would distort it
    assert set(result.importance().index) == set(
        json.loads((run_path / "data.json").read_text())["dataset"]["features"]
    )
    folds, targets = pd.read_parquet(run_path / "folds.parquet"), result.predictions["target"]
    for name in ("folds.parquet", "logistic/scores.json"):
        (run_path / name).unlink()
    pairfold("resume", run_path)
    pd.testing.assert_frame_equal(pd.read_parquet(run_path / "folds.parquet"), folds)
    pd.testing.assert_series_equal(load(run_path).predictions["target"], targets)


def test_reproduce_uses_the_current_reader_and_names_the_differences(pairfold, run_path):
    differences = pairfold("reproduce", run_path, status=1).out.partition("differs from")[2]
    assert "had 157 usable rows and has 158" in differences and "The folds differ" in differences
    assert "'a' was a number and is a number with -200 as missing" in differences


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.assign(b=table["b"] + 1),
        lambda table: pd.concat([table, table[:1]]),
        lambda table: table.assign(added=np.random.default_rng(0).normal(size=len(table))),
        lambda table: table.assign(duration=table["duration"].str.replace("min", "kg")),
    ],
)
def test_changed_data_is_refused(pairfold, run_path, change):
    change(pd.read_csv("table.csv")).to_csv("table.csv", index=False)
    for command in ("resume", "reproduce"):
        assert "The data changed" in pairfold(command, run_path, status=2).err


def test_run_with_inverted_test_labels_is_reproduced_and_not_resumed(pairfold):
    values = np.random.default_rng(0).normal(size=100)
    table = pd.DataFrame({"a": values, "y": np.where(values > 0, "Yes", "no")})
    table[:70].to_csv("train.csv", index=False)
    table.assign(y=(values <= 0).astype(int))[70:].to_csv("test.csv", index=False)  # as release 0.3.0 misread it
    settings = ["dataset.test=test.csv", "model=logistic", "metric=accuracy", "importance=false"]
    config = pairfold("train", "train.csv", "--target", "y", *settings).path / "config.yaml"
    config.write_text(re.sub(r"format: \d+", "format: 3", config.read_text(), count=1))
    table.assign(y=(values > 0).astype(int))[70:].to_csv("test.csv", index=False)
    assert "swapped the two classes" in pairfold("resume", config.parent, status=2).err
    assert pairfold("reproduce", config.parent, status=1).scores()["logistic"][0] > 0.9


def test_retrain_call_keeps_types_and_positive_class_and_fits_the_rest_anew(pairfold):
    rng = np.random.default_rng(0)
    first = pd.DataFrame(
        {
            "size": rng.choice(["1", "2", "3+"], 100),
            "weight": rng.normal(70, 9, 100).round(1),
            "y": rng.choice(["stays", "leaves"], 100, p=[0.7, 0.3]),
        }
    )
    first.to_csv("first.csv", index=False)
    run = pairfold("train", "first.csv", "--target", "y", "model=logistic", "cv=2", "importance=false")
    second = first.assign(size=rng.integers(1, 5, 100), y=first["y"].map({"stays": "leaves", "leaves": "stays"}))
    second.loc[:2, "weight"] = -999
    inferred = load_table(path=second, target="y")
    assert (inferred.features["size"].dtype, inferred.task.positive) == (float, "stays")
    dataset = build_retrain_call(RunDirectory(run.path)).with_arguments(path=second).build()
    assert (dataset.features["size"].cat.categories.tolist(), dataset.task.positive) == ([*"1234"], "leaves")
    assert dataset.features["weight"].isna().sum() == 3
