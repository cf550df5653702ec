"""Runs finish whatever state the calling process, its environment or the disk is in."""

import multiprocessing
import os
import resource
import signal
import subprocess
import sys
from functools import partial

import pandas as pd
import pytest

from pairfold.execution import model_io
from pairfold.execution.worker_pool import call_in_worker
from pairfold.store.run_directory import RunDirectory

pytestmark = pytest.mark.extended

LOGISTIC = ("model=logistic", "cv.folds=2", "n_jobs=1")
LOGGING_NET = """import lightning
import numpy as np
import torch


class Net(lightning.LightningModule):
    def __init__(self, d_in, d_out):
        super().__init__()
        self.layer = torch.nn.Linear(d_in, d_out)

    def forward(self, x):
        return self.layer(x)

    def training_step(self, batch, batch_index):
        return self(batch[0]).square().mean()

    def on_train_end(self):
        CALL
"""
CALLER_SCRIPT = """import json, os, pathlib
import pandas as pd, polars, wandb
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
import pairfold

def sort_with_polars(rows):
    polars.DataFrame({"a": range(100_000)}).group_by("a").len().sort("a")
    return rows

def list_links():
    return sorted(path for path in pathlib.Path("wandb").rglob("*") if path.is_symlink())

sort_with_polars(None)
caller_run = wandb.init(mode="offline", settings={"console": "off"})
links = list_links()
models = {"pipeline": make_pipeline(FunctionTransformer(sort_with_polars), LogisticRegression())}
rows = pd.read_csv("churn.csv")[["age", "churn"]]
result = pairfold.compare(rows, "churn", models=models, cv=2, overrides="logger=wandb", output_dir="run", n_jobs=1)
assert not result.errors and links and list_links() == links and wandb.run is caller_run
caller_run.log({"after_compare": 1})
caller_run.finish()
"""


def terminate_child(start_method):
    """Start a child process, send it SIGTERM, and return its exit code."""
    if start_method == "exec":
        child = subprocess.Popen(["sleep", "5"])
        child.terminate()
        return child.wait()
    process = multiprocessing.get_context("fork").Process(target=signal.sigtimedwait, args=([signal.SIGUSR1], 5))
    process.start()
    process.terminate()
    process.join()
    return process.exitcode


@pytest.mark.parametrize("start_method", ["fork", "exec"])
def test_sigterm_ends_the_children_of_a_worker(start_method):
    assert call_in_worker(partial(terminate_child, start_method), is_built_in=True) == -signal.SIGTERM


def test_worker_survives_sigterm_and_can_use_a_pool():
    def use_pool():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            results = pool.map(abs, [-1, -2])
        os.kill(os.getpid(), signal.SIGTERM)
        return results

    assert call_in_worker(use_pool, is_built_in=True) == [1, 2]


def test_caller_may_have_used_polars_and_started_a_wandb_run(table, tmp_path):
    table()
    directories = {f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CACHE", "CONFIG", "DATA")}
    environment = os.environ | directories | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    subprocess.run([sys.executable, "-c", CALLER_SCRIPT], cwd=tmp_path, env=environment, check=True, timeout=240)
    [caller_record], [record] = (tmp_path.glob(f"{path}wandb/offline-run-*/*.wandb") for path in ("", "run/pipeline/"))
    assert b"after_compare" in caller_record.read_bytes() and b"score/" not in caller_record.read_bytes()
    assert b"score/" in record.read_bytes()


@pytest.mark.parametrize("name", ["RANK", "SLURM_PROCID"])
def test_logger_writes_at_any_rank(name, pairfold, table, monkeypatch):
    from lightning.pytorch.utilities import rank_zero_only

    monkeypatch.setenv(name, "1")
    monkeypatch.setattr(rank_zero_only, "rank", 1)  # as if Lightning had been imported with that variable
    run = pairfold("train", *table(), *LOGISTIC, "logger=csv")
    assert "score/roc_auc" in pd.read_csv(run.path / "logistic/csv/metrics.csv") and rank_zero_only.rank == 1


def train_logging_net(pairfold, table, call, *arguments):
    """Train a net whose `on_train_end` makes `call`, and return the run."""
    name = f"logging_net_{abs(hash(call))}"
    (table()[0].parent / f"{name}.py").write_text(LOGGING_NET.replace("CALL", call))
    model = ("model=module", f"model._target_={name}.Net", "trainer.max_epochs=1", "cv.folds=2", "n_jobs=1")
    run = pairfold("train", *table(), *model, *arguments)
    assert "the logger" not in run.err and "a logger" not in run.err
    return run


def test_mlflow_writes_below_artifacts_and_resolves_run_id(pairfold, table, monkeypatch):
    from mlflow import MlflowClient

    call = "self.logger.experiment.log_text(self.logger.run_id, 'text', 'note.txt')"
    run = train_logging_net(pairfold, table, call, "logger=mlflow", "tags=[paper]", "output_dir=artifacts/run")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    [store] = run.path.absolute().glob("*/mlflow")
    monkeypatch.chdir(store.parent)
    [mlflow_run] = MlflowClient("mlflow").search_runs(["0"])
    assert "score/roc_auc" in mlflow_run.data.metrics and "paper" in mlflow_run.data.tags
    assert (store / "0" / mlflow_run.info.run_id / "artifacts/note.txt").read_text() == "text"


@pytest.mark.parametrize("logger", ["wandb", "none"])
def test_module_can_call_any_logger_method(logger, pairfold, table):
    call = "self.logger.log_image('weights', [np.eye(4)]); self.logger.experiment.summary['x'] = 1"
    run = train_logging_net(pairfold, table, call, f"logger={logger}")
    assert bool([*run.path.glob("*/wandb/offline-run-*/files/media/images/*.png")]) == (logger == "wandb")
    assert not any(path.is_symlink() for path in run.path.rglob("*"))


@pytest.mark.parametrize("model", ["lightgbm", "mlp"])
def test_resume_rebuilds_a_fold_model_that_met_a_full_disk(model, pairfold, table, monkeypatch):
    save_model = model_io.save_model

    def save_within_limit(*arguments):
        """Save the model while no file may exceed 1,000 bytes. This runs in a worker."""
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            save_model(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    arguments = ["train", *table(), f"model={model}", "cv.folds=2", "n_jobs=1"]
    arguments += ["trainer.max_epochs=2"] if model == "mlp" else []
    with monkeypatch.context() as patch:
        patch.setattr(model_io, "save_model", save_within_limit)
        interrupted = pairfold(*arguments, status=1)
    assert "The disk is full" in interrupted.err
    runs = pairfold("resume", interrupted.path), pairfold(*arguments)
    resumed, expected = (pairfold("predict", run.path, table()[0]) for run in runs)
    assert resumed.out == expected.out and "mean of its 2 fold models" in resumed.err


def test_new_run_accepts_a_directory_whose_sweep_was_killed_before_its_config(pairfold, table, monkeypatch):
    arguments = ["train", "-m", *table(folds=False), *LOGISTIC, "cv.seed=0,1", "output_dir=sweep"]
    save_config = RunDirectory.save_config

    def stop_at_root_config(directory, config):
        if "runs" in config:
            raise SystemExit
        save_config(directory, config)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(RunDirectory, "save_config", stop_at_root_config)
        pairfold(*arguments)
    run = pairfold(*arguments)
    assert len([*run.path.glob("*/result.json")]) == 2

    (run.path / "config.yaml").unlink()  # finished runs are never overwritten
    assert "would overwrite" in pairfold(*arguments, status=2).err
