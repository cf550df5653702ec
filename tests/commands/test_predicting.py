"""`predict` and `pairfold.compare` with saved models, custom objects and the caller's process state."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
import threadpoolctl
import torch
from sklearn.compose import make_column_transformer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import pairfold as package
from pairfold.store.manifest import write_manifest

MODELS = ["mlp", "tabm", "logistic", "extra_trees", "lightgbm", "xgboost", "catboost"]


@pytest.mark.extended
@pytest.mark.parametrize("target", ["churn", "tier", "value"])
def test_each_model_predicts_without_the_training_file(pairfold, table, customers, target):
    arguments = table(target)
    run = pairfold(
        "compare",
        *arguments,
        f"models=[{','.join(MODELS)}]",
        "trainer.max_epochs=15",
        "model.n_estimators=40",
        "optimizer.lr=0.01",
        "cv.folds=2",
    )
    new = customers.sample(frac=1, random_state=0)
    new[["plan", "customer_id", "spend", "age"]].to_csv("new.csv", index=False, sep=";", decimal=",")
    for model in MODELS:
        pairfold("predict", run.path, "new.csv", "--out", f"{model}.csv", "--model", model, "--keep", "customer_id")
    arguments[0].unlink()
    for model in MODELS:
        pairfold("predict", run.path, "new.csv", "--out", "again.csv", "--model", model, "--keep", "customer_id")
        out = pd.read_csv("again.csv")
        assert out.equals(pd.read_csv(f"{model}.csv")) and list(out["customer_id"]) == list(new["customer_id"])
        if target == "value":
            assert (out["prediction"] - new[target].to_numpy()).abs().mean() < 4500, model
        else:
            assert (out["prediction"] == new[target].to_numpy()).mean() > 0.7, model
            assert (out.filter(like="p_").idxmax(axis=1) == "p_" + out["prediction"]).all()
    assert {file.suffix for file in run.path.glob("*/folds/*/*.*")} == {".json", ".safetensors", ".npz"}


def test_tuned_net_predicts_with_tuned_hyperparameters(pairfold, table, customers, tmp_path):
    # As configured it cannot learn, so the search's second trial wins.
    (tmp_path / "mine" / "model").mkdir(parents=True)
    (tmp_path / "mine" / "model" / "poor.yaml").write_text(
        "_target_: pairfold.nets.MLP\nkind: net\nhidden: [16]\ndropout: 0.0\n"
        "recipe: optimizer.lr=1e-9 trainer.max_epochs=15\n"
        "space: {model: {hidden: {choices: [[24, 8]]}}, optimizer: {lr: {choices: [0.01]}}}\n"
    )
    run = pairfold("train", *table(), "-cd", "mine", "model=poor", "tune.trials=2", "cv.folds=2")
    pairfold("predict", run.path, table()[0], "--out", "out.csv")
    assert (pd.read_csv("out.csv")["prediction"] == customers["churn"]).mean() > 0.7
    tuned = run.path / "poor" / "folds" / "0" / "tuned.json"
    assert json.loads(tuned.read_text())["model.hidden"] == [24, 8]
    pairfold("predict", run.path, table()[0], "--refit")
    assert json.loads((run.path / "poor" / "fitted" / "tuned.json").read_text())["model.hidden"] == [24, 8]

    tuned.write_text('{"model._target_": "os.getcwd"}')
    write_manifest(tuned.parent)
    assert "--trust" in pairfold("predict", run.path, table()[0], status=2).err


def test_missing_library_error_names_its_extra(pairfold, table, monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    monkeypatch.delitem(sys.modules, "pairfold.baselines.xgboost", raising=False)
    assert '".[boosting]"' in pairfold("train", *table(), "model=xgboost", status=2).err


def test_predict_uses_verdict_model_and_protects_files(pairfold, table, customers):
    run = pairfold("compare", *table(), "models=[mlp,logistic]", "trainer.max_epochs=1")
    new_rows = customers.head(3).assign(customer_id=["=1+1", "007", "-5"], plan=["never seen", None, "pro"])
    new_rows.to_csv("new.csv", index=False)
    output = pairfold("predict", run.path, "new.csv", "--out", "out.csv", "--keep", "customer_id").out
    assert "logistic" in output and "threshold 0.5" in output
    assert list(pd.read_csv("out.csv", dtype=str)["customer_id"]) == ["'=1+1", "007", "-5"]
    assert "overwritten" in pairfold("predict", run.path, "new.csv", "--out", "new.csv", status=2).err
    new_rows.drop(columns="age").to_csv("lacking.csv", index=False)
    assert "'age'" in pairfold("predict", run.path, "lacking.csv", "--out", "out.csv", status=2).err
    assert len(pd.read_csv("out.csv")) == 3  # the failure left the earlier output intact

    (directory := run.path / "logistic" / "folds" / "0").joinpath("linear.npz").unlink()
    skops.io.dump([os.getcwd], directory / "estimator.skops")
    write_manifest(directory)
    assert "getcwd" in pairfold("predict", run.path, "new.csv", status=2).err


def get_process_state():
    pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    loggers = [logging.getLogger(name) for name in ("", "lightning.pytorch", "lightning.pytorch.utilities.rank_zero")]
    levels = [(logger.level, list(logger.handlers)) for logger in loggers]
    return Path.cwd(), dict(os.environ), torch.get_num_threads(), pools, levels, torch.get_rng_state().tolist()


@pytest.mark.extended
def test_compare_accepts_objects_and_preserves_process_state(pairfold, table, customers):
    frame = customers.drop(columns=["tier", "value"]).set_index(np.arange(1000, 1240))
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["age"])), DecisionTreeClassifier(max_depth=2))

    def build_small_net(d_in, d_out):
        return nn.Sequential(nn.Linear(d_in, 16), nn.ReLU(), nn.Linear(16, d_out))

    def run_comparison():
        models = ["mlp", "logistic", GaussianNB(), pipeline, build_small_net]
        overrides = ["cv.folds=3", "cv.repeats=1", "trainer.max_epochs=3"]
        return package.compare(frame, target="churn", models=models, overrides=overrides)

    first = run_comparison()
    before = get_process_state()
    second = run_comparison()
    predicted = second.predict(frame.head(5), model="build_small_net")
    assert get_process_state() == before
    assert list(second.models["kind"]) == ["net", "baseline", "baseline", "baseline", "net"]
    assert second.scores.equals(first.scores) and second.path != first.path and len(second.pairs) == 10
    assert list(predicted.index) == list(frame.index[:5]) and list(predicted) == ["prediction", "p_no", "p_yes"]
    assert package.load(second.path).verdict == second.verdict
    assert "&lt;svg" in second._repr_html_()

    command = pairfold("compare", *table(), "models=[mlp,logistic]", "trainer.max_epochs=3")
    assert command.scores() == second.scores[["mlp", "logistic"]].to_dict("list")
    with pytest.raises(package.InputError, match="fresh"):
        package.compare(frame, "churn", models=[build_small_net(3, 1)])


@pytest.mark.extended
def test_script_that_used_threads_and_autograd_needs_no_main_guard(tmp_path):
    code = """
import lightgbm, os, pairfold, torch
from sklearn.datasets import load_iris
torch.set_num_threads(2)
(torch.randn(500, 500, requires_grad=True) @ torch.randn(500, 500)).sum().backward()
frame = load_iris(as_frame=True).frame
lightgbm.LGBMClassifier(n_jobs=2, verbosity=-1).fit(frame.iloc[:, :4], frame["target"])
result = pairfold.compare(frame, "target", models=["tabm", "lightgbm"], overrides=["cv.folds=2", "cv.repeats=1"])
print(result.models["mean"].min() > 0.85, torch.get_num_threads())"""
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=200).stdout
        == "True 2\n"
    )


def test_net_with_plain_attributes_is_restored_or_rejected(pairfold, table, customers, own_code):
    arguments = ["train", *table(), "-cd", own_code, "model=module", "model._target_=own_models.RandomFeatures"]
    run = pairfold(*arguments, "optimizer.lr=0.05", "trainer.max_epochs=20")
    assert min(run.scores()["module"]) > 0.8
    pairfold("predict", run.path, table()[0], "--trust", "--out", "out.csv")
    assert (pd.read_csv("out.csv")["prediction"] == customers["churn"]).mean() > 0.8
    assert (
        ".csv" in pairfold("predict", run.path, table()[0], "--trust", "--out", run.path / "result.json", status=2).err
    )
    run = pairfold(*arguments, "+model.unseeded=true", "trainer.max_epochs=1")
    assert "register_buffer" in pairfold("predict", run.path, table()[0], "--trust", status=1).err


def test_layers_shared_between_folds_are_rejected(pairfold, customers):
    shared = nn.Linear(1, 1)
    with pytest.raises(package.InputError, match="leak"):
        package.compare(customers[["age", "churn"]], "churn", models=[lambda: nn.Sequential(shared)])


@pytest.mark.parametrize("labels", [(0, 1), (False, True), ("0", "1"), (1.5, 2.5)])
def test_predicted_labels_keep_their_original_type(pairfold, customers, labels):
    frame = customers[["age"]].assign(y=np.where(customers["age"] > 40, labels[1], labels[0]))
    result = package.compare(frame, "y", models=["logistic"], overrides=["cv.repeats=1"])
    assert (result.predict(frame)["prediction"] == frame["y"]).mean() > 0.95
