"""Both backends train the same model on a GPU as on the CPU. These tests are skipped without a GPU."""

import numpy as np
import pytest
import torch

from pairfold.training import create_learner
from pairfold.training.base import FitContext, FitRequest

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU_INDEX = 0
SHORT = "trainer.max_epochs=8 batch_size=40 patience=99"
CUSTOM_NET = "model=module model._target_=own_models.Residual"
NO_DROPOUT = "regularization.dropout=0.0"  # the Lightning backend samples different masks on a GPU


def iter_requests(run, spec, device_index, directory=None):
    """Yield requests for three folds. The first stops after one epoch, so that the stack shrinks."""
    for fold_index in range(3):
        split, scratch_stem = run.folds[fold_index].split(run.dataset), directory and directory / str(fold_index)
        fold_spec = spec if fold_index else spec.replace(patience=0)
        yield FitRequest(
            fold_spec,
            split.fit,
            split.stop,
            fold_index,
            FitContext(scratch_stem, checkpoint_seconds=0, device_index=device_index),
        )


def fit_folds(run, spec, device_index, directory=None):
    results = {
        request.fold_index: fit_result
        for request, fit_result in create_learner(spec, run.problem).fit(
            iter_requests(run, spec, device_index, directory)
        )
    }
    return [results[fold_index] for fold_index in range(3)]


def assert_results_close(run, on_gpu, expected):
    rows = run.folds[0].split(run.dataset).score
    for actual, reference in zip(on_gpu, expected, strict=True):
        assert actual.details == reference.details
        for curve in ("train_loss", "stop_loss"):
            assert actual.curves[curve] == pytest.approx(reference.curves[curve], rel=5e-3)
        np.testing.assert_allclose(actual.model.predict(rows), reference.model.predict(rows), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    ("overrides", "target"),
    [
        ("model=mlp", "churn"),
        (f"model=mlp {NO_DROPOUT} optimizer=momentum scheduler=one_cycle clip_norm=0.5", "value"),
        (f"model=mlp {NO_DROPOUT} class_weight=balanced", "tier"),
        ("model=wave_mlp bag=2", "churn"),
        (f"model=embedded_mlp {NO_DROPOUT}", "tier"),
        (f"model=tabm {NO_DROPOUT}", "value"),
        (f"{CUSTOM_NET} optimizer=sgd +model.norm=batch", "churn"),
        (CUSTOM_NET, "churn"),
    ],
)
def test_stacked_backend_matches_cpu(prepare, overrides, target):
    run, spec = prepare(f"{overrides} {SHORT}", target)
    on_gpu = fit_folds(run, spec, GPU_INDEX)
    assert_results_close(run, on_gpu, fit_folds(run, spec, None))


@pytest.mark.parametrize(
    "overrides", ["model=mlp", "model=mlp class_weight=balanced", "model=mlp callbacks=ema callbacks.ema.decay=0.5"]
)
def test_lightning_backend_matches_cpu_and_restores_best_epoch(prepare, overrides):
    run, spec = prepare(f"{overrides} stack=false {NO_DROPOUT} {SHORT} optimizer.lr=0.01 trainer.max_epochs=12")
    on_gpu = fit_folds(run, spec, GPU_INDEX)
    assert_results_close(run, on_gpu, fit_folds(run, spec, None))
    assert any(result.details["best_epochs"] < result.details["epochs"] for result in on_gpu)


@pytest.mark.parametrize(("stack", "resume_device"), [("true", GPU_INDEX), ("true", None), ("false", GPU_INDEX)])
def test_gpu_checkpoint_can_be_resumed(prepare, tmp_path, stack, resume_device):
    """A learner does not delete a fit's last checkpoint, so a second call resumes from it."""
    run, spec = prepare(f"model=mlp stack={stack} {SHORT}")
    uninterrupted = fit_folds(run, spec, GPU_INDEX, tmp_path)
    assert len([*tmp_path.iterdir()]) >= 2
    assert_results_close(run, fit_folds(run, spec, resume_device, tmp_path), uninterrupted)


def test_training_preserves_callers_cuda_random_state(prepare):
    run, spec = prepare(f"model=mlp stack=false {SHORT}")
    before = torch.cuda.get_rng_state()
    fit_folds(run, spec, GPU_INDEX)[0].model.predict(run.folds[0].split(run.dataset).score)
    assert torch.equal(torch.cuda.get_rng_state(), before)
