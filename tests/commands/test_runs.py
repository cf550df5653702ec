"""End-to-end tests of `train`, `compare`, `report` and `reproduce`."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

from pairfold.config.search_path import BUILT_IN_CONFIG_DIR
from pairfold.spec import tree
from pairfold.store.run_directory import create_output_directory, to_directory_name

pytestmark = pytest.mark.extended

QUICK = ["models=[mlp,logistic]", "trainer.max_epochs=3"]


@pytest.mark.parametrize(
    ("target", "metric"), [("churn", "average_precision"), ("tier", "accuracy"), ("value", "rmse")]
)
def test_default_models_beat_the_dummy_on_each_task(pairfold, table, target, metric):
    run = pairfold("compare", *table(target))
    result = run.result
    assert result["metric"] == metric and result["dataset"]["features"] == ["age", "spend", "plan"]
    for name, model in result["models"].items():
        assert (
            model["mean"] < 0.65 * result["chance"] if metric == "rmse" else model["mean"] > result["chance"] + 0.2
        ), name
    assert "customer_id" in run.err and "(chance)" in run.out
    saved = yaml.safe_load((run.path / "config.yaml").read_text())["models"]["wave_mlp"]
    assert {type(value) for value in (saved["batch_size"], saved["bag"], saved["trainer"]["max_epochs"])} == {int}


@pytest.mark.parametrize("file", sorted((BUILT_IN_CONFIG_DIR / "experiment").iterdir()), ids=lambda file: file.stem)
def test_every_experiment_runs_at_a_small_size(pairfold, file):
    fewer_trees = ["models.extra_trees.model.n_estimators=5"] if "extra_trees" in file.read_text() else []
    run = pairfold(
        "compare", f"experiment={file.stem}", "cv.folds=2", "cv.repeats=1", "trainer.max_epochs=1", *fewer_trees
    )
    assert list(run.scores()) == yaml.safe_load(file.read_text())["models"]
    assert all(len(scores) == 2 for scores in run.scores().values())


def test_leaky_model_is_marked_and_excluded_from_verdict_and_predict(pairfold, table):
    run = pairfold("compare", *table(), "experiment=leak", "models=[mlp,mlp_leaky,logistic]", "trainer.max_epochs=12")
    regular, leaky = run.scores()["mlp"], run.scores()["mlp_leaky"]
    assert all(b >= a - 1e-6 for a, b in zip(regular, leaky, strict=True)) and sum(leaky) > sum(regular)
    assert run.result["verdict"]["net"] == "mlp" and "mlp_leaky (LEAKY)" in run.out
    assert "leaky" in pairfold("predict", run.path, table()[0], "--model", "mlp_leaky", status=2).err
    assert pairfold("compare", *table(), *QUICK, "leaky=true").result["verdict"] is None


def test_diverging_net_fails_without_affecting_other_models(pairfold, table):
    run = pairfold("compare", "-m", *table("value"), *QUICK, "optimizer=sgd", "optimizer.lr=0.01,1e5", status=1)
    failed = run.result["models"]["mlp,optimizer.lr=100000.0"]
    assert "diverged" in failed["error"] and "optimizer.lr" in failed["error"] and "scores" not in failed
    assert run.result["verdict"]["missing"] == ["mlp,optimizer.lr=100000.0"] and "Missing from this" in " ".join(
        run.out.split()
    )
    assert len(run.scores()["logistic"]) == len(run.scores()["mlp,optimizer.lr=0.01"]) == 3


def test_worker_crash_fails_only_its_model(pairfold, table, own_code):
    run = pairfold("compare", *table(), "-cd", own_code, "models=[crashes,logistic]", status=1)
    assert "status 9" in run.result["models"]["crashes"]["error"] and len(run.scores()["logistic"]) == 3


def test_custom_nets_baselines_datasets_and_callbacks(pairfold, own_code, tmp_path):
    callback = ["+callbacks.count._target_=own_models.CountEpochs", f"+callbacks.count.path={tmp_path / 'epochs'}"]
    arguments = ["dataset=waves", "models=[residual,recurrent,random_forest]", "cv.repeats=1", "loss=huber", *callback]
    run = pairfold("compare", "--config-dir", own_code, *arguments, "trainer.max_epochs=20", "optimizer.lr=0.03")
    assert all(model["mean"] < run.result["chance"] / 3 for model in run.result["models"].values())
    assert (tmp_path / "epochs").read_text() == "20"
    assert "KNeighborsRegressor" in (run.path / "config.yaml").read_text()  # the user's file shadows the built-in one
    assert "own_models.waves" in pairfold("reproduce", run.path, status=2).err
    assert "identical" in pairfold("reproduce", run.path, "--trust").out


def test_existing_run_is_never_overwritten(pairfold, table, tmp_path):
    run = pairfold("train", *table(), "model=logistic")
    before = (run.path / "result.json").read_bytes()
    assert "already holds a run" in pairfold("train", *table(), f"output_dir={run.path}", status=2).err
    assert (run.path / "result.json").read_bytes() == before
    (tmp_path / "report.html").write_text("mine")
    assert "report.html" in pairfold("train", *table(), "output_dir=.", status=2).err
    assert len({create_output_directory("x") for _ in range(3)}) == 3


@pytest.mark.parametrize("name", ["../up", "a/b", "..", "config.yaml", "é" * 300, "a\nb"])
def test_model_name_cannot_escape_the_run_directory(name):
    directory_name = to_directory_name(name)
    assert Path(directory_name).name == directory_name != name and len(directory_name.encode()) <= 255


def test_sweep_jobs_are_paired_and_match_single_runs(pairfold, table):
    sweep = pairfold("train", "-m", *table(), "trainer.max_epochs=5", "optimizer=sgd,adam", "seed=0,1")
    assert [(pair["a"], pair["b"]) for pair in sweep.result["pairs"]] == [
        ("optimizer=sgd", "optimizer=adam")
    ] and "tune.trials" in sweep.out
    assert sweep.scores()["optimizer=adam,seed=0"] != sweep.scores()["optimizer=adam,seed=1"]
    single_run = pairfold("train", *table(), "trainer.max_epochs=5", "seed=1", "n_jobs=1")
    assert single_run.scores()["mlp"] == sweep.scores()["optimizer=adam,seed=1"]


def test_sweep_over_fold_seeds_creates_separate_runs(pairfold, table):
    sweep = pairfold("compare", "-m", *table(), "models=[logistic,lightgbm]", "cv.seed=0,1")
    assert sorted(path.parent.name for path in sweep.path.glob("**/result.json")) == ["cv.seed=0", "cv.seed=1"]
    assert pairfold("report", sweep.path).out.count("logistic - lightgbm") == 2
    assert "different folds" in pairfold("report", sweep.path / "cv.seed=0", sweep.path / "cv.seed=1", status=2).err
    assert "identical" in pairfold("reproduce", sweep.path).out


def test_report_pairs_runs_and_switches_the_metric(pairfold, table):
    net, baseline = pairfold("train", *table(), "trainer.max_epochs=3"), pairfold("train", *table(), "model=logistic")
    assert net.result["verdict"] is None
    joined = pairfold("report", net.path, baseline.path, "output_dir=joined")
    assert joined.result["verdict"] == pairfold("compare", *table(), *QUICK).result["verdict"]
    before = {file: file.read_bytes() for file in net.path.glob("re*")}
    switched = pairfold("report", net.path, "metric=roc_auc")
    assert "ROC AUC" in switched.out and "chosen afterwards" in switched.out
    assert {file: file.read_bytes() for file in before} == before and (net.path / "report-roc_auc.html").exists()
    assert "afterwards" not in pairfold("report", net.path).out


def test_reproduce_reports_differences(pairfold, table, tmp_path):
    run = pairfold("compare", *table(), *QUICK)
    assert "identical" in pairfold("reproduce", run.path, "n_jobs=1").out
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    config["models"]["mlp"]["seed"] = 1
    (run.path / "config.yaml").write_text(yaml.safe_dump(config))
    differences = pairfold("reproduce", run.path, status=1).out.partition("differs from")[2]
    assert "mlp: average_precision differs" in differences and "logistic" not in differences
    pd.read_csv(table()[0]).iloc[1:].to_csv(tmp_path / "other.csv", index=False)
    assert "fingerprint" in pairfold("reproduce", run.path, "dataset.path=other.csv", status=2).err


@pytest.mark.parametrize(
    "key", ["dataset", "models.mlp.optimizer", "models.mlp.callbacks.x", "models.mlp.model.hidden"]
)
def test_saved_config_instantiates_only_trusted_targets(pairfold, table, tmp_path, key):
    run = pairfold("train", *table(), "trainer.max_epochs=1")
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    tree.set_value(config, key, {"_target_": "os.mkdir", "path": str(tmp_path / "ran")})
    (run.path / "config.yaml").write_text(yaml.safe_dump(config))
    for arguments in (["reproduce", run.path], ["resume", run.path], ["predict", run.path, table()[0]]):
        assert "--trust" in pairfold(*arguments, status=2).err
    assert not (tmp_path / "ran").exists()


def test_folds_without_positives_are_excluded_for_every_model(pairfold, customers):
    rare = customers[["age", "spend", "plan"]].assign(y=(customers.index < 3).astype(int))
    rare.to_csv("rare.csv", index=False)
    run = pairfold(
        "compare", "rare.csv", "--target", "y", "models=[mlp,logistic,lightgbm]", "cv.repeats=1", "trainer.max_epochs=3"
    )
    assert len(run.result["folds_left_out"]) == 2 and "undefined on 2 of 5 folds" in run.out
    for model in run.result["models"].values():
        assert model["mean"] == pytest.approx(pd.Series(model["scores"]).dropna().mean())


def test_class_with_a_single_row_is_supported(pairfold, customers):
    customers[["age", "plan"]].assign(y=["alone", *customers["tier"][1:]]).to_csv("few.csv", index=False)
    run = pairfold(
        "compare", "few.csv", "--target", "y", "cv.repeats=1", "trainer.max_epochs=2", "dataset.equal_rows=apart"
    )
    for name in run.scores():
        probabilities = pd.read_parquet(run.path / name / "predictions.parquet").filter(like="p_")
        assert probabilities.shape == (240, 4) and probabilities.sum(axis=1).to_numpy() == pytest.approx(1)


def test_probes_degrade_scores_as_expected_and_leave_the_main_scores(pairfold):
    arguments = ["experiment=wine", "models=[mlp,lightgbm]", "cv.repeats=1", "trainer.max_epochs=30"]
    run = pairfold("compare", *arguments, "probes=[monotone,noise,smooth,size]")
    change = {
        probe: {name: entry["change"] for name, entry in by_model.items()}
        for probe, by_model in run.result["probes"].items()
    }
    assert abs(change["monotone"]["lightgbm"]) < 0.005 and change["monotone"]["mlp"] < -0.01
    assert change["noise"]["mlp"] < change["noise"]["lightgbm"] < 0
    assert change["smooth"]["lightgbm"] < 0 and max(change["size"].values()) < 0
    assert [entry["share"] for entry in run.result["size_gaps"]] == [0.125, 0.25, 0.5, 1]
    assert run.scores() == pairfold("compare", *arguments).scores()


def test_script_shows_a_progress_bar_on_a_terminal_and_no_banner(table, tmp_path):
    reader, terminal = pty.openpty()
    script = Path(__file__).parents[2] / "scripts" / "sweep.py"
    command = [sys.executable, script, *table(), *QUICK, "output_dir=run"]
    subprocess.run(command, cwd=tmp_path, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    output = os.read(reader, 2**16).decode()
    assert "6/6" in output and "GPU" not in output and "Warning" not in output


def test_spawned_and_forked_workers_give_equal_scores(pairfold, table, monkeypatch):
    forked = pairfold("compare", *table(), *QUICK).scores()
    monkeypatch.setattr("pairfold.execution.worker_pool._can_fork", lambda: False)
    assert pairfold("compare", *table(), *QUICK).scores() == forked


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_nets_learn_on_a_gpu(pairfold, table, own_code):
    run = pairfold("compare", *table(), "-cd", own_code, "models=[mlp,tabm,residual]", "trainer.accelerator=gpu")
    assert all(model["mean"] > run.result["chance"] + 0.2 for model in run.result["models"].values())


@pytest.mark.skipif(torch.accelerator.is_available(), reason="needs a machine without a GPU")
def test_missing_gpu_is_rejected_before_training(pairfold):
    assert "gpu" in pairfold("train", "trainer.accelerator=gpu", status=2).err.lower()


def test_target_leak_warning_follows_the_verdict(pairfold, customers):
    customers[["age", "value"]].assign(cents=customers["value"] * 100).to_csv("leaky.csv", index=False)
    run = pairfold("compare", "leaky.csv", "--target", "value", "cv.repeats=1", *QUICK)
    assert "cents" in run.out.partition("Verdict")[2]
