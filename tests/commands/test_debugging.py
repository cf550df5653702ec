"""A debug run trains one fold in the calling process, and every run keeps a log file."""

import io
import os
import pstats
import sys

import numpy as np
import pandas as pd
import pytest

from pairfold import compare

SOURCE = """import os
import warnings

import lightning
import torch
from sklearn.dummy import DummyClassifier


class Paused(lightning.LightningModule):
    def __init__(self, d_in, d_out):
        super().__init__()
        self.layer = torch.nn.Linear(d_in, d_out)

    def forward(self, x):
        return self.layer(x)

    def training_step(self, batch, batch_index):
        if self.current_epoch == 1 and batch_index == 0:
            breakpoint()
        return self(batch[0]).square().mean()


class Failing(DummyClassifier):
    def fit(self, X, y):
        warnings.warn("a warning from fit")
        return {}["missing key"]
"""
PAUSED = ("model=module", "model._target_=debugged.Paused", "trainer.max_epochs=2")


@pytest.fixture(autouse=True)
def user_module(tmp_path, monkeypatch):
    (tmp_path / "debugged.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    yield
    sys.modules.pop("debugged", None)


def type_into_pdb(monkeypatch, commands):
    """Make `breakpoint()` start the standard pdb, not pytest's, and give it `commands` on standard input."""
    import pdb

    monkeypatch.setattr(sys, "stdin", io.StringIO(commands))
    monkeypatch.setattr(sys, "breakpointhook", lambda: pdb.Pdb(nosigint=True).set_trace(sys._getframe(1)))


def test_pdb_stops_inside_a_training_step(pairfold, table, monkeypatch):
    type_into_pdb(monkeypatch, "p 'state', self.current_epoch, os.getpid()\ncontinue\n")
    run = pairfold("train", *table(), *PAUSED, "debug=default")
    assert "training_step()" in run.out and f"('state', 1, {os.getpid()})" in run.out
    assert [len(scores) for scores in run.scores().values()] == [1]
    assert "Training 1 fit on 1 core" in run.err

    type_into_pdb(monkeypatch, "quit\n")
    assert "debugger was quit" in pairfold("train", *table(), *PAUSED, "debug=default", status=130).err


def test_breakpoint_in_a_worker_recommends_debug(pairfold, table):
    run = pairfold("train", *table(), *PAUSED, "cv.folds=2", "n_jobs=1", status=1)
    [model] = run.result["models"].values()
    assert "debugged.py:19" in model["error"] and "debug=default" in model["error"]


def test_debug_run_scores_the_first_fold_and_gives_no_verdict(pairfold, table):
    run = pairfold("compare", *table(folds=False), "models=[mlp,logistic]", "debug=profiler")
    assert run.result["verdict"] is None and not run.result["pairs"] and "debug run" in run.out
    full_run = pairfold("train", *table(folds=False), "model=logistic")
    assert run.scores()["logistic"] == pytest.approx(full_run.scores()["logistic"][:1])
    assert "training_step" in pstats.Stats(str(run.path / "mlp/profile.prof")).get_stats_profile().func_profiles
    assert "cumulative" in run.err and "training_step" in (run.path / "mlp/profile.txt").read_text()
    assert "identical" in pairfold("reproduce", run.path).out


@pytest.mark.parametrize("split_key", ["group", "time"])
def test_debug_run_uses_folds_by_group_or_time(split_key, tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=120), "key": np.arange(120) // 15, "y": rng.normal(size=120)})
    settings = {"models": ["logistic"], "output_dir": tmp_path / "run", split_key: "key"}
    result = compare(rows, "y", overrides=["debug=default"], **settings)
    folds = pd.read_parquet(result.path / "folds.parquet")
    keys = rows["key"][folds["row"]].groupby(folds["role"].to_numpy() == "score").agg(set)
    assert set(folds["fold"]) == {0} and keys[True].isdisjoint(keys[False])


def test_exception_in_a_debug_run_reaches_the_caller(customers, tmp_path):
    from debugged import Failing

    with pytest.raises(KeyError, match="missing key"), pytest.warns(UserWarning):
        compare(
            customers[["age", "churn"]], "churn", models=[Failing()], overrides="debug=default", output_dir=tmp_path
        )


@pytest.mark.filterwarnings("default")
def test_log_has_progress_warnings_and_tracebacks_and_grows_on_resume(pairfold, table):
    run = pairfold("train", *table(), "model=estimator", "model._target_=debugged.Failing", "n_jobs=2", status=1)
    assert run.err.count('return {}["missing key"]') == 1
    log = (run.path / "run.log").read_text()
    for text in ("240 rows", "Training 3 fits", "a warning from fit", 'debugged.py", line 26, in fit', "FAILED"):
        assert text in log
    pairfold("resume", run.path, "--trust", status=1)
    resumed_log = (run.path / "run.log").read_text()
    assert resumed_log.startswith(log) and resumed_log.count("Training 3 fits") == 2


def test_quiet_call_logs_only_to_the_file(customers, tmp_path, capfd):
    compare(
        customers[["age", "churn"]], "churn", models=["logistic"], quiet=True, importance=False, output_dir=tmp_path
    )
    assert "logistic done" in (tmp_path / "run.log").read_text() and "done" not in capfd.readouterr().err
