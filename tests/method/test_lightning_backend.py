"""Custom modules, callbacks and trainer flags have their usual Lightning effect in each fold."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import EMAWeightAveraging, StochasticWeightAveraging
from torch import nn

from pairfold.spec.calls import Call
from pairfold.training import create_learner
from pairfold.training.base import FitContext, FitRequest
from pairfold.training.early_stopping import EarlyStopper
from pairfold.training.environment.seeding import use_seed
from pairfold.training.state import GLOBAL_SEED_STREAM, SHUFFLE_STREAM

CUSTOM_MODULE = "model=module model._target_=own_models.WithAuxiliaryLoss +model.weight=0.5"
BATCH_NORM = "model=module model._target_=own_models.Residual +model.norm=batch"
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def make_request(run, spec, fold_index=0, **context):
    split = run.folds[fold_index].split(run.dataset)
    return FitRequest(spec, split.fit, split.stop, fold_index, FitContext(**context))


def train(run, spec, **context):
    [(_, fit_result)] = create_learner(spec, run.problem).fit([make_request(run, spec, **context)])
    assert fit_result.error is None
    return fit_result


def with_callback(spec, callback):
    return spec.replace(callbacks={**spec.callbacks, "custom": Call(callback)})


def train_with_plain_trainer(run, spec, **flags):
    """Train the module of `spec` with a plain Trainer and `flags`, from the same weights on the same batches."""
    state = create_learner(spec, run.problem).prepare(make_request(run, spec))[0]
    generator, (x,), y = state.create_generator(SHUFFLE_STREAM), state.train.inputs, state.train.targets

    class Batches:
        def __len__(self):
            return state.n_batches

        def __iter__(self):
            for rows in torch.tensor(generator.permutation(len(y))).split(spec.batch_size):
                yield x[rows], y[rows]

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    with use_seed(int(state.create_generator(GLOBAL_SEED_STREAM).integers(2**63))):
        Trainer(max_epochs=spec.n_epochs, accelerator="cpu", **quiet, **flags).fit(state.net, Batches())
    return state.net


@pytest.mark.parametrize(
    ("arguments", "flags"),
    [
        ("", dict),
        ("trainer.accumulate_grad_batches=2", lambda: {"accumulate_grad_batches": 2}),
        ("trainer.limit_train_batches=2", lambda: {"limit_train_batches": 2}),
        ("trainer.precision=bf16-mixed", lambda: {"precision": "bf16-mixed"}),
        ("+trainer.max_steps=7", lambda: {"max_steps": 7}),
        ("trainer.fast_dev_run=true", lambda: {"fast_dev_run": True}),
        ("clip_norm=0.01", lambda: {"gradient_clip_val": 0.01}),
        ("callbacks=ema", lambda: {"callbacks": [EMAWeightAveraging(decay=0.99)]}),
        ("callbacks=swa", lambda: {"callbacks": [StochasticWeightAveraging(0.001, 0.75)]}),
    ],
)
def test_fold_matches_same_module_under_plain_trainer(prepare, arguments, flags):
    run, spec = prepare(f"{CUSTOM_MODULE} regularization=none batch_size=50 trainer.max_epochs=8 {arguments}")
    actual = train(run, spec).model.net.state_dict()
    torch.testing.assert_close(actual, train_with_plain_trainer(run, spec, **flags()).state_dict(), rtol=0, atol=0)
    if arguments:
        plain = train(*prepare(f"{CUSTOM_MODULE} regularization=none batch_size=50 trainer.max_epochs=8")).model.net
        assert not torch.equal(actual["head.weight"], plain.head.weight)


def compute_validation_loss(run, fit_result):
    validation = run.folds[0].split(run.dataset).stop
    return -np.log(fit_result.model.predict(validation)[np.arange(len(validation)), validation.targets]).mean()


@pytest.mark.parametrize("model", ["model=mlp", BATCH_NORM, CUSTOM_MODULE])
def test_ema_weights_select_best_epoch_and_are_returned(prepare, model):
    overrides = f"{model} trainer.max_epochs=30 patience=30"
    if model != CUSTOM_MODULE:
        overrides += " optimizer.lr=0.05"
    run, spec = prepare(f"{overrides} callbacks=ema callbacks.ema.decay=0.8")
    averaged, plain = train(run, spec), train(*prepare(f"{overrides} stack=false"))
    assert averaged.curves["train_loss"] == plain.curves["train_loss"]
    assert averaged.curves["stop_loss"] != pytest.approx(plain.curves["stop_loss"], rel=0.01)
    assert averaged.details["best_epochs"] == np.argmin(averaged.curves["stop_loss"]) + 1 < 30
    assert compute_validation_loss(run, averaged) == pytest.approx(min(averaged.curves["stop_loss"]), rel=1e-4)


class Recorder(Callback):
    def __init__(self):
        self.weights, self.calls = [], []

    def __deepcopy__(self, memo):
        return self

    def on_train_epoch_start(self, trainer, module):
        self.weights.append(next(module.parameters()).detach().clone())

    def on_after_backward(self, trainer, module):
        self.calls.append(trainer.global_step)


@pytest.mark.parametrize("model", ["model=mlp", BATCH_NORM])
def test_swa_disables_early_stopping_and_its_average_is_returned(prepare, model):
    run, spec = prepare(
        f"{model} callbacks=swa callbacks.swa.swa_epoch_start=0.5 optimizer.lr=0.1 trainer.max_epochs=20"
    )
    fit_result = train(run, with_callback(spec.replace(patience=1), recorder := Recorder()))
    torch.testing.assert_close(next(fit_result.model.net.parameters()), torch.stack(recorder.weights[9:20]).mean(0))
    assert compute_validation_loss(run, fit_result) < 0.6


@pytest.mark.parametrize("model", ["model=mlp", BATCH_NORM])
@pytest.mark.parametrize(
    ("averaging", "n_plain_epochs"),
    [
        ("ema +callbacks.ema.update_starting_at_step=9", 3),
        ("ema +callbacks.ema.update_starting_at_step=500", 6),
        ("ema +callbacks.ema.update_every_n_steps=0 +callbacks.ema.update_starting_at_epoch=2", 3),
        ("swa callbacks.swa.swa_epoch_start=50", 6),
    ],
)
def test_averaging_that_starts_late_uses_the_current_weights_until_then(prepare, model, averaging, n_plain_epochs):
    overrides = f"{model} trainer.max_epochs=6 batch_size=60 optimizer.lr=0.03 stack=false"
    run, spec = prepare(f"{overrides} callbacks={averaging}")
    averaged, plain = train(run, spec), train(*prepare(overrides))
    losses, plain_losses = averaged.curves["stop_loss"], plain.curves["stop_loss"]
    assert losses[:n_plain_epochs] == plain_losses[:n_plain_epochs]
    assert n_plain_epochs == 6 or losses[n_plain_epochs] != plain_losses[n_plain_epochs]
    assert compute_validation_loss(run, averaged) < losses[0]


def test_swa_of_one_epoch_returns_trained_weights(prepare):
    run, spec = prepare("trainer.max_epochs=1 optimizer.lr=0.03 callbacks=swa")
    fit_result = train(run, spec)
    assert compute_validation_loss(run, fit_result) == pytest.approx(fit_result.curves["stop_loss"][0], rel=1e-4)


def test_weights_set_by_callback_at_train_end_are_preserved(prepare):
    class ZeroWeights(Callback):
        def on_train_end(self, trainer, module):
            nn.init.zeros_(next(module.parameters()))

    run, spec = prepare("trainer.max_epochs=3")
    assert not next(train(run, with_callback(spec, ZeroWeights())).model.net.parameters()).any()


def test_global_step_advances_and_backward_hooks_run(prepare):
    run, spec = prepare("batch_size=50 trainer.max_epochs=2")
    train(run, with_callback(spec, recorder := Recorder()))
    assert recorder.calls == [*range(2 * -(-len(run.folds[0].train) // 50))]


def test_lightning_early_stopping_callback_replaces_patience(prepare):
    overrides = "optimizer.lr=0.05 trainer.max_epochs=300 callbacks=early_stopping callbacks.early_stopping.patience"
    for patience in (2, 60):  # `auto` would wait 40 epochs here
        run, spec = prepare(f"{overrides}={patience}")
        fit_result = train(run, spec)
        assert fit_result.details["epochs"] == fit_result.details["best_epochs"] + patience
        assert compute_validation_loss(run, fit_result) == pytest.approx(min(fit_result.curves["stop_loss"]), rel=1e-4)


def test_plateau_scheduler_monitors_fold_validation_loss(prepare):
    arguments = "scheduler=plateau scheduler.patience=0 callbacks=lr_monitor optimizer.lr=0.1 regularization=none"
    curves = train(*prepare(f"{arguments} trainer.max_epochs=12")).curves
    losses, rates = np.array(curves["stop_loss"]), np.array(curves["lr-Adam"])
    stalled = losses[1:-1] >= np.minimum.accumulate(losses)[:-2] * (1 - 1e-4)
    assert stalled.any() and rates[2:] / rates[1:-1] == pytest.approx(np.where(stalled, 0.3, 1))


def test_schedule_length_accounts_for_trainer_flags(prepare):
    arguments = "scheduler=warmup scheduler.share=0.5 callbacks=lr_monitor batch_size=10 trainer.max_epochs=4"
    curves = train(*prepare(f"{arguments} trainer.limit_train_batches=6 trainer.accumulate_grad_batches=3")).curves
    assert curves["lr-Adam"] == pytest.approx([0.00025, 0.00075, 0.001, 0.001])


@pytest.mark.parametrize("stack", ["true", "false"])
def test_optimizer_and_scheduler_accept_partial_key(prepare, stack):
    overrides = f"trainer.max_epochs=2 scheduler=cosine stack={stack}"
    partial = train(*prepare(f"{overrides} +optimizer._partial_=true +scheduler._partial_=true"))
    assert partial.curves == train(*prepare(overrides)).curves


def test_max_time_stops_fit_and_true_precisions_predict(prepare):
    timed = train(*prepare("trainer.max_time=00:00:00:01 regularization=none trainer.max_epochs=100000"))
    assert 0 < timed.details["epochs"] < 100000
    for precision in ("64-true", "bf16-true"):
        run, spec = prepare(f"trainer.precision={precision} optimizer.lr=0.02 trainer.max_epochs=10")
        assert compute_validation_loss(run, train(run, spec)) < 0.5


def test_batch_hook_that_modifies_inputs_is_rejected(prepare):
    import own_models

    class Rescaling(own_models.WithAuxiliaryLoss):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0] * 10, batch[1]

    run, spec = prepare(f"{CUSTOM_MODULE} trainer.max_epochs=1")
    [(_, fit_result)] = create_learner(spec, run.problem).fit([make_request(run, spec.replace(model=Call(Rescaling)))])
    assert "forward" in fit_result.error


def test_classes_from_one_factory_keep_their_own_forward(prepare, fit):
    def make_net_class(activation):
        class Net(nn.Module):
            def __init__(self, d_in, d_out):
                super().__init__()
                self.first, self.last = nn.Linear(d_in, 16), nn.Linear(16, d_out)

            def forward(self, x):
                return self.last(activation(self.first(x)))

        return Net

    run, spec = prepare("model=module model._target_=own_models.Residual trainer.max_epochs=3")
    jobs = [(spec.replace(model=Call(make_net_class(activation))), 0) for activation in (torch.relu, torch.cos)]
    for job, grouped in zip(jobs, fit(run, jobs), strict=True):
        assert grouped.details["stacked"] and grouped.curves == fit(run, [job])[0].curves


class Interrupted(BaseException):
    pass


@pytest.mark.extended
@pytest.mark.parametrize(
    "overrides",
    [
        "model=mlp scheduler=one_cycle",
        "model=mlp optimizer=momentum scheduler=cosine batch_size=7",
        "model=mlp optimizer=sgd model.hidden=[700,700] batch_size=50",
        f"{BATCH_NORM} +model.dropout=0.2",
        "model=tabm",
        "model=mlp stack=false scheduler=one_cycle",
        "model=mlp scheduler=plateau scheduler.patience=0 optimizer.lr=0.1",
        "model=mlp scheduler=step scheduler.step_size=2 callbacks=[ema,early_stopping,checkpoint]",
        "model=mlp +trainer.max_steps=999 trainer.accumulate_grad_batches=2 scheduler=warmup callbacks=swa",
        CUSTOM_MODULE,
    ],
)
def test_resumed_fit_is_bit_identical(prepare, tmp_path, monkeypatch, overrides):
    run, spec = prepare(f"{overrides} trainer.max_epochs=7")
    learner, end_epoch, finished_epochs = create_learner(spec, run.problem), EarlyStopper.end_epoch, []
    requests = [make_request(run, spec, n, scratch_stem=tmp_path / str(n), checkpoint_seconds=0) for n in range(3)]
    uninterrupted = dict(learner.fit(replace(request, context=FitContext()) for request in requests))
    expected = {request.fold_index: copy.copy(fit_result) for request, fit_result in uninterrupted.items()}

    def record_epoch(self, metrics, interrupt_epoch=None):
        if len(self.epochs) + 1 == interrupt_epoch:
            raise Interrupted
        finished_epochs.append(len(self.epochs) + 1)
        end_epoch(self, metrics)

    for subset, interrupt_epoch in ((requests[:2], 3), (requests[:1], 5)):  # the three are then at different epochs
        monkeypatch.setattr(
            EarlyStopper,
            "end_epoch",
            lambda *args, interrupt_epoch=interrupt_epoch: record_epoch(*args, interrupt_epoch),
        )
        with pytest.raises(Interrupted):
            list(learner.fit(subset))
    monkeypatch.setattr(EarlyStopper, "end_epoch", record_epoch)
    finished_epochs.clear()
    resumed = dict(learner.fit(requests[:1]))
    assert finished_epochs == [5, 6, 7]
    resumed |= dict(learner.fit(requests[1:]))
    rows = run.folds[0].split(run.dataset).score
    for request, fit_result in resumed.items():
        assert (
            fit_result.curves == expected[request.fold_index].curves
            and fit_result.details == expected[request.fold_index].details
        )
        np.testing.assert_array_equal(fit_result.model.predict(rows), expected[request.fold_index].model.predict(rows))


class ChangeMemoryLayout(Callback):
    """Changes the weights' summation order but not their values, as moving the net from a GPU to the CPU does."""

    def teardown(self, trainer, module, stage):
        for weight in module.parameters():
            if weight.ndim == 2:
                weight.data = weight.data.mT.contiguous().mT


def test_best_epoch_is_restored_after_memory_layout_changes(prepare):
    run, spec = prepare("model=mlp stack=false trainer.max_epochs=20 patience=2 optimizer.lr=0.03")
    plain, moved = train(run, spec), train(run, with_callback(spec, ChangeMemoryLayout))
    assert moved.details["best_epochs"] == plain.details["best_epochs"] < plain.details["epochs"]


def test_pickled_net_predicts_without_its_gpu(prepare):
    run, spec = prepare("model=mlp trainer.max_epochs=1")
    model, rows = train(run, spec).model, run.folds[0].split(run.dataset).score
    loaded = pickle.loads(pickle.dumps(replace(model, device_index=torch.accelerator.device_count())))
    assert np.array_equal(loaded.predict(rows), model.predict(rows))
