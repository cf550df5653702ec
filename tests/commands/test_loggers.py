"""Each model has one logger, which writes during training and cannot lose a result by failing."""

import os

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_resuming import wait_for

pytestmark = pytest.mark.extended

BOTH_BACKENDS = ["models=[mlp,auxiliary,logistic]", "trainer.max_epochs=3"]


def test_csv_logger_records_curves_scores_and_hyperparameters(pairfold, table, own_code):
    run = pairfold("compare", *table(), "-cd", own_code, *BOTH_BACKENDS, "logger=csv")
    for model in ("mlp", "auxiliary"):
        logged = pd.read_csv(run.path / model / "csv" / "metrics.csv")
        curves = pd.read_parquet(run.path / model / "curves.parquet")
        assert list(logged["stop_loss/fold_2"].dropna()) == pytest.approx(list(curves.query("fold == 2")["stop_loss"]))
        assert list(logged["train_loss"].dropna()) == pytest.approx(list(curves.groupby("epoch")["train_loss"].mean()))
        assert logged["score/average_precision"].max() == pytest.approx(run.result["models"][model]["mean"])
    assert logged["auxiliary/fold_0"].count() == 3
    assert "optimizer.lr: 0.001" in (run.path / "mlp" / "csv" / "hparams.yaml").read_text()


@pytest.mark.parametrize("stack", ["true", "false"])
def test_curves_are_logged_before_a_fold_ends(spawn, table, tmp_path, stack):
    arguments = [f"stack={stack}", "regularization=none", "trainer.max_epochs=1000000", "output_dir=live", "n_jobs=1"]
    process = spawn("train", *table(), *arguments, "logger=tensorboard")
    directory = tmp_path / "live" / "mlp" / "tensorboard"
    wait_for(
        lambda: directory.exists() and "stop_loss/fold_0" in EventAccumulator(str(directory)).Reload().Tags()["scalars"]
    )
    assert process.poll() is None and not [*tmp_path.glob("live/mlp/parts/*.npz")]


def test_module_can_use_tensorboard_writer(pairfold, table, own_code):
    run = pairfold("train", *table(), "-cd", own_code, "model=injected", "trainer.max_epochs=3", "logger=tensorboard")
    events = EventAccumulator(str(run.path / "injected" / "tensorboard"), {"histograms": 0}).Reload()
    assert len(events.Scalars("stop_loss/fold_2")) == len(events.Scalars("val/loss/fold_1")) == 3
    assert len(events.Histograms("inputs/fold_0")) == 3


def test_mlflow_logger_records_one_run_per_model(pairfold, table, own_code, monkeypatch):
    run = pairfold("compare", *table(), "-cd", own_code, *BOTH_BACKENDS, "logger=mlflow", "+logger.save_dir=shared")
    assert "Warning" not in run.err
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    client = MlflowClient((run.path.parent / "shared" / "mlflow").as_uri())
    runs = client.search_runs(["0"])
    assert sorted(mlflow_run.info.run_name for mlflow_run in runs) == sorted(run.scores())
    for mlflow_run in runs:
        assert mlflow_run.info.status == "FINISHED"
        mean = run.result["models"][mlflow_run.info.run_name]["mean"]
        assert mlflow_run.data.metrics["score/average_precision"] == pytest.approx(mean)
        if mlflow_run.info.run_name != "logistic":
            for key in ("train_loss/fold_0", "train_loss/mean"):
                assert len(client.get_metric_history(mlflow_run.info.run_id, key)) == 3


def test_wandb_logger_records_offline_without_symlinks(pairfold, table, own_code):
    run = pairfold("compare", *table(), "-cd", own_code, *BOTH_BACKENDS, "logger=wandb")
    assert "Warning" not in run.err
    for model in run.scores():
        [record] = (run.path / model).glob("wandb/offline-run-*/*.wandb")
        written = record.read_bytes()
        assert b"score/average_precision" in written and (b"stop_loss/fold_2" in written) == (model != "logistic")
        assert (b"auxiliary/fold_0" in written) == (model == "auxiliary")
    assert not any(os.path.islink(path) for path in run.path.rglob("*"))  # noqa: PTH114


@pytest.mark.parametrize("failure", ["raises", "crashes", "hangs"])
def test_failing_logger_does_not_change_scores(pairfold, table, own_code, monkeypatch, failure):
    monkeypatch.setattr("pairfold.tracking.spool.SHUTDOWN_TIMEOUT_SECONDS", 2)
    arguments = ["compare", *table(), "-cd", own_code, *BOTH_BACKENDS]
    run = pairfold(*arguments, "+logger._target_=own_models.FailingLogger", f"+logger.how={failure}")
    assert run.scores() == pairfold(*arguments).scores() and "Warning: " in run.err and "logger" in run.err


def test_neither_another_job_nor_a_reproduction_overwrites_a_log(pairfold, table):
    logger = ["logger=csv", "+logger.save_dir=${hydra:runtime.output_dir}/logs"]
    run = pairfold("train", "-m", *table(), "seed=0,1", "trainer.max_epochs=2", "n_jobs=1", *logger)
    reproduction = pairfold("reproduce", run.path, "--trust")
    for path in (run.path, reproduction.path):
        names = sorted(file.relative_to(path).as_posix() for file in path.rglob("metrics.csv"))
        assert names == [f"logs/csv/seed={seed}/version_0/metrics.csv" for seed in (0, 1)]
