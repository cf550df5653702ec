"""A stored run must open in every later release, wherever it is moved. Never regenerate a fixture."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from pairfold.cli import main

# By format, the models of the fixture whose scores an entry of `migrations.METHOD_CHANGES` changes.
CHANGED_MODELS = {1: ["logistic", "extra_trees", "lightgbm"], 2: ["logistic"], 3: ["logistic"], 4: []}


@pytest.fixture(params=[1, 2, 3, 4])
def stored(tmp_path, request):
    """A copy of the fixture of each format, in another directory than it was made in."""
    return Path(shutil.copytree(Path(__file__).parents[1] / "stored" / f"format_{request.param}", tmp_path / "moved"))


def get_format(stored):
    return yaml.safe_load((stored / "run" / "config.yaml").read_text())["format"]


def test_report_shows_the_stored_result(pairfold, stored):
    original = json.loads((stored / "run" / "result.json").read_text())
    result = pairfold("report", stored / "run", "output_dir=again").result
    assert result["models"] == original["models"]
    assert result["verdict"] == original["verdict"]
    assert result["pairs"] == [pytest.approx(pair) for pair in original["pairs"]]


def test_resume_preserves_the_verdict_and_report_flags_a_recomputed_one(pairfold, stored):
    before = (stored / "run" / "result.json").read_bytes()
    output = " ".join(pairfold("report", stored / "run", "margin=0.05").out.split())
    assert ("re-evaluated here" in output) == (json.loads(before)["format"] < 3)
    pairfold("resume", stored / "run", f"dataset.path={stored}/table.csv")
    assert (stored / "run" / "result.json").read_bytes() == before


def test_reproduce_matches_the_scores_or_names_the_method_change(stored, tmp_path, capfd):
    # Another processor rounds a net differently, so the status may be 1.
    assert main(["reproduce", f"{stored}/run", f"dataset.path={stored}/table.csv", f"output_dir={tmp_path}/new"]) < 2
    before, now = (
        json.loads((path / "result.json").read_text())["models"] for path in (stored / "run", tmp_path / "new")
    )
    output, changed = capfd.readouterr().out, CHANGED_MODELS[get_format(stored)]
    for name, model in before.items():
        if model["kind"] == "baseline":
            assert bool(re.search(rf"{name}: .* Its method changed", output)) == (name in changed)
        assert now[name]["scores"] == pytest.approx(model["scores"], abs=0.05 if name in changed else 0.02)


def test_fitted_models_predict_the_stored_values(pairfold, stored):
    table = stored / "table.csv"
    for model, expected in pd.read_csv(stored / "expected.csv").items():
        pairfold("predict", stored / "run", table, "--model", model, "--out", "new.csv", f"dataset.path={table}")
        assert pd.read_csv("new.csv")["p_yes"].to_numpy() == pytest.approx(expected, abs=1e-3), model
        thresholds = json.loads((stored / "run" / model / "scores.json").read_text())["details"].get(
            "cut", [[0.5, 0.5]] * 2
        )
        new = pd.read_csv("new.csv")
        assert ((new["p_yes"] > (thresholds[0][1] + thresholds[1][1]) / 2) == (new["prediction"] == "yes")).all(), model


def test_resume_retrains_to_the_stored_scores(pairfold, stored):
    before = json.loads((stored / "run" / "result.json").read_text())["models"]
    for model in ("mlp", "logistic", "extra_trees", "lightgbm"):
        (stored / "run" / model / "scores.json").unlink()
    resumed = pairfold("resume", stored / "run", f"dataset.path={stored}/table.csv")
    expected = {name: model["scores"] for name, model in before.items()}
    for name in CHANGED_MODELS[get_format(stored)]:
        assert f"{name} is retrained" in resumed.err
        reproduced = pairfold("reproduce", stored / "run", f"dataset.path={stored}/table.csv", f"models=[{name}]")
        expected[name] = reproduced.scores()[name]
    for name, scores in expected.items():
        assert resumed.scores()[name] == pytest.approx(scores, abs=0.02 if "mlp" in name else 1e-6)


def test_newer_format_is_rejected_by_number(pairfold, stored):
    config = stored / "run" / "config.yaml"
    config.write_text(re.sub(r"format: \d", "format: 99", config.read_text(), count=1))
    for command in ("report", "reproduce", "resume"):
        assert "format 99" in pairfold(command, stored / "run", status=2).err


@pytest.mark.parametrize("stored", [4], indirect=True)
def test_the_blend_predicts_with_its_stored_weights(pairfold, stored):
    pairfold("predict", stored / "run", stored / "table.csv", "--model", "blend", "--out", "new.csv")
    expected = pd.read_csv(stored / "expected_blend.csv")["blend"]
    assert pd.read_csv("new.csv")["p_yes"].to_numpy() == pytest.approx(expected, abs=1e-3)
