"""Tables with free-text columns, from the CLI to predictions."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from pairfold import compare, load
from pairfold.cli import main
from pairfold.data.kind import get_data_kind
from pairfold.pretrained import frozen

pytestmark = pytest.mark.extended

MINILM = get_data_kind("text").backbone
QUICK = ["cv.folds=2", "cv.repeats=1", "n_jobs=1", "effort=quick", "metric=roc_auc"]


@pytest.fixture(scope="module")
def tickets():
    """The note, the Chinese remark and the number each carry a third of the signal. Any two give an AUC near 0.875."""
    rng, n = np.random.default_rng(0), 240
    in_note, in_remark, in_number = rng.integers(2, size=(3, n))
    notes = [[*rng.choice(["the", "box", "came", "on", "time"], 3), ["broken", "perfect"][i]] for i in in_note]
    remarks = [[*rng.choice(list("这个产品的是"), 6), ["很差", "真好"][i]] for i in in_remark]
    columns = {"note": map(" ".join, notes), "备注": map("".join, remarks), "x": in_number + rng.normal(0, 0.1, n)}
    return pd.DataFrame(columns | {"y": (in_note + in_remark + in_number >= 2).astype(int)})


@pytest.fixture(scope="module")
def arguments(tickets, tmp_path_factory):
    tickets.to_csv(path := tmp_path_factory.mktemp("tickets") / "tickets.csv", index=False)
    return [str(path), "--target", "y", *QUICK]


@pytest.fixture(scope="module")
def run(arguments, tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "run"
    assert main(["compare", *arguments, "bag=1", "probes=[noise]", "probes.noise.columns=2", f"output_dir={path}"]) == 0
    return path


def load_config(path):
    return yaml.safe_load((path / "config.yaml").read_text())


def test_default_models_combine_text_and_numeric_features(run):
    result = json.loads((run / "result.json").read_text())
    assert len(result["models"]) == 4
    for name, model in result["models"].items():
        assert model["mean"] > 0.95 and result["probes"]["noise"][name]["mean"] > 0.9, name
    assert load_config(run)["dataset"]["texts"] == ["note", "备注"]
    assert load_config(run)["models"]["wave_mlp"]["sentence_model"] == MINILM and MINILM in str(
        result["dataset"]["notes"]
    )


def test_each_distinct_text_is_embedded_once(run, tickets, pairfold, monkeypatch):
    n_stored = sum(len(np.load(path)["features"]) for path in run.glob(".features/*/*.npz"))
    assert n_stored == tickets["note"].nunique() + tickets["备注"].nunique()

    def embed_only_new_rows(name, kind, rows, native, embed=frozen.embed):
        assert len(rows) == 2
        return embed(name, kind, rows, native)

    monkeypatch.setattr(frozen, "embed", embed_only_new_rows)  # workers inherit it
    assert len(load(run).predict(tickets[:2], model="wave_mlp", refit=True)) == 2


@pytest.mark.parametrize("model", ["wave_mlp", "logistic", "extra_trees", "lightgbm"])
def test_fold_models_reproduce_test_predictions_and_accept_new_text(run, tickets, model):
    scored = pd.read_parquet(run / model / "predictions.parquet").query("fold == 0")[:20]
    again = load(run).predict(tickets.iloc[scored["row"]], model=model, fold=0)
    np.testing.assert_allclose(again["p_1"], scored["p_1"], atol=1e-4)
    new = pd.DataFrame({"note": ["all perfect", "quite broken", None, "🙂 xyzzy"], "备注": None, "x": 1.0})
    probabilities = load(run).predict(new, model=model)["p_1"]
    assert probabilities[0] > probabilities[1] and np.isfinite(probabilities).all()


def test_net_falls_back_to_ngrams_without_a_sentence_model(pairfold, arguments, run, monkeypatch):
    with monkeypatch.context() as uninstalled:
        uninstalled.setitem(sys.modules, "transformers", None)
        frozen.load_frozen_backbone.cache_clear()
        first = pairfold("train", *arguments, "model=mlp")
        assert first.result["models"]["mlp"]["mean"] > 0.95 and "n-grams alone" in first.err
        assert "pairfold[pretrained]" in pairfold("reproduce", run, status=2).err
        assert "pairfold[pretrained]" in pairfold("train", *arguments, f"sentence_model={MINILM}", status=2).err
    assert pairfold("reproduce", first.path).scores() == first.scores()


def test_run_reproduces_with_sentence_model_or_texts_disabled(pairfold, run):
    for change in ("sentence_model=null", "dataset.texts=[]"):
        again = pairfold("reproduce", run, "models=[wave_mlp]", "probes=[]", "trainer.max_epochs=1", change)
        assert "backbone" not in load_config(again.path)["models"]["wave_mlp"]


def test_text_only_table_supports_custom_estimators_and_boosters(tickets, tmp_path):
    frame = tickets[["note"]].assign(y=tickets["note"].str.contains("perfect"))
    pipeline = make_pipeline(make_column_transformer((TfidfVectorizer(), "note")), LogisticRegression())
    models = {"bayes": GaussianNB(), "pipeline": pipeline} | {name: name for name in ("xgboost", "catboost")}
    overrides = [*QUICK[:3], "model.n_estimators=10"]
    result = compare(frame, "y", models=models, overrides=overrides, metric="roc_auc", output_dir=tmp_path / "run")
    assert not result.errors and result.models["mean"].min() > 0.95


def test_inapplicable_text_settings_are_rejected(pairfold, arguments):
    assert "dataset.texts" in pairfold("compare", *arguments, "dataset.text=note", status=2).err
    assert "needs a table with a text" in pairfold("train", "sentence_model=some/model", status=2).err
    assert "n_words" in pairfold("train", *arguments, "model=lightgbm", "model.encoder.table.n_words=-1", status=2).err
