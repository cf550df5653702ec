"""`trainer.accelerator=gpu`, from the command to the predictions. These tests are skipped without a GPU."""

import io
import os
import pickle
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import torch

from pairfold import compare

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = "trainer.accelerator=gpu"
ENV_WITHOUT_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
TWO_FOLDS = "cv.folds=2", "cv.repeats=1"


def assert_learned(run, margin=0.2):
    assert all(model["mean"] > run.result["chance"] + margin for model in run.result["models"].values())


def assert_gpu_and_cpu_predictions_match(pairfold, spawn, run, rows, model):
    arguments = "predict", run.path, rows, "--model", model, "--trust"
    process = spawn(*arguments, env=ENV_WITHOUT_GPU)
    out, err = process.communicate()
    assert process.returncode == 0, err
    on_gpu, on_cpu = (pd.read_csv(io.StringIO(text)).filter(regex="^p_") for text in (pairfold(*arguments).out, out))
    assert on_gpu.size
    np.testing.assert_allclose(on_gpu, on_cpu, atol=5e-3)  # cuDNN's TF32 has a 10-bit mantissa


def test_table_models_train_on_gpu(pairfold, spawn, table, own_code):
    run = pairfold("compare", *table(), "-cd", own_code, "models=[wave_mlp,tabm,residual,auxiliary,logistic]", GPU)
    assert_learned(run)
    assert "Warning" not in run.err and "CUDA" not in run.err
    assert_gpu_and_cpu_predictions_match(pairfold, spawn, run, table()[0], "wave_mlp")


def test_image_model_trains_on_gpu(pairfold):
    run = pairfold("train", "dataset=digits", "augment=shift", "trainer.max_epochs=15", *TWO_FOLDS, GPU)
    assert_learned(run, 0.7)


@pytest.mark.parametrize("model", ["conv1d", "gru", "attention"])
def test_sequence_models_train_on_gpu(pairfold, spawn, tmp_path, model):
    rng, parts = np.random.default_rng(0), []
    for sequence_id in range(80):
        level = np.linspace(-1, 1, rng.integers(6, 30)) * (-1) ** sequence_id
        parts.append(pd.DataFrame({"id": sequence_id, "level": rng.normal(level, 0.3), "label": "ab"[sequence_id % 2]}))
    pd.concat(parts).to_csv(path := tmp_path / "slopes.csv", index=False)
    arguments = "dataset=sequences", f"dataset.path={path}", f"model={model}", "trainer.max_epochs=20", "batch_size=8"
    run = pairfold("train", *arguments, *TWO_FOLDS, GPU)
    assert_learned(run)
    assert_gpu_and_cpu_predictions_match(pairfold, spawn, run, path, model)


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed", "bf16-true"])
def test_reduced_precision_trains_on_gpu(pairfold, table, precision):
    assert_learned(pairfold("train", *table(), f"trainer.precision={precision}", "clip_norm=1", GPU))


def test_sweep_trains_on_gpu(pairfold, table):
    run = pairfold("train", *table(), "-m", "optimizer=adam,momentum", "optimizer.lr=0.01,0.03", GPU)
    assert_learned(run)
    assert len({tuple(scores) for scores in run.scores().values()}) == 4


@pytest.mark.parametrize(("stack", "epochs", "pattern"), [("true", 400, "*.pt"), ("false", 100, "*.ckpt")])
def test_run_resumes_after_sigkill(pairfold, spawn, table, tmp_path, stack, epochs, pattern):
    arguments = "train", *table(), f"stack={stack}", f"trainer.max_epochs={epochs}", "patience=null", GPU
    process = spawn(*arguments, "checkpoint_seconds=0", "output_dir=interrupted")
    while not [*(tmp_path / "interrupted").rglob(pattern)]:
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert not (tmp_path / "interrupted" / "result.json").exists()
    assert pairfold("resume", "interrupted").scores()["mlp"] == pytest.approx(
        pairfold(*arguments).scores()["mlp"], abs=0.01
    )


def test_estimator_fits_after_caller_initialised_cuda_and_loads_without_gpu(customers, tmp_path):
    torch.ones(3, device="cuda", requires_grad=True).sum().backward()
    x, y = customers[["age", "spend", "plan"]], customers["churn"]
    settings = {"weight": np.linspace(1, 3, len(x)), "output_dir": tmp_path / "run", "overrides": [GPU, *TWO_FOLDS]}
    result = compare(x, y, models=["wave_mlp", "logistic"], **settings)
    estimator = result.estimator("wave_mlp")
    single, batched = estimator.predict_proba(x[:1]), estimator.predict_proba(x)
    np.testing.assert_allclose(single, batched[:1], atol=1e-4)
    (path := tmp_path / "saved").write_bytes(pickle.dumps((estimator, x, batched)))
    check = (
        "import pickle, sys; e, x, p = pickle.load(sys.stdin.buffer); assert abs(e.predict_proba(x) - p).max() < 1e-4"
    )
    subprocess.run([sys.executable, "-c", check], input=path.read_bytes(), env=ENV_WITHOUT_GPU, check=True)
    assert estimator.fit(x, y).score(x, y) > 0.8
    assert result.importance("wave_mlp").index[0] == "age"
