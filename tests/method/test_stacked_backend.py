"""In both backends, a fold must follow the same trajectory as its net in a plain `torch.optim` loop."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from pairfold.training import create_learner
from pairfold.training.base import CURVE_NAMES, FitRequest
from pairfold.training.stacked import layers
from pairfold.training.stacked.equivalence import Backend, BackendSelector, hash_plain_attributes
from pairfold.training.state import SHUFFLE_STREAM

EPOCHS = 6
OPTIMIZERS = {
    "sgd": lambda params: torch.optim.SGD(params, 0.02, weight_decay=0.01),
    "momentum": lambda params: torch.optim.SGD(params, 0.02, momentum=0.9, weight_decay=0.01),
    "adam": lambda params: torch.optim.Adam(params, 0.02, weight_decay=0.01),
    "adamw": lambda params: torch.optim.AdamW(params, 0.02, weight_decay=0.01),
}
SCHEDULES = {
    "none": lambda optimizer, n: None,
    "cosine": lambda optimizer, n: lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS),
    "one_cycle": lambda optimizer, n: lr_scheduler.OneCycleLR(
        optimizer, 0.02, total_steps=EPOCHS * n, cycle_momentum=False
    ),
    "warmup scheduler.share=0.5": lambda optimizer, n: lr_scheduler.LambdaLR(
        optimizer, lambda i: min(1, (i + 1) / (EPOCHS * n / 2))
    ),
    "step scheduler.step_size=2": lambda optimizer, n: lr_scheduler.StepLR(optimizer, 2, 0.1),
}
PER_STEP_SCHEDULES = ("one_cycle", "warmup")
LOSSES = {"churn": nn.BCEWithLogitsLoss(), "tier": nn.CrossEntropyLoss(), "value": nn.MSELoss()}
COMMON = f"optimizer.lr=0.02 regularization=weight_decay regularization.weight_decay=0.01 trainer.max_epochs={EPOCHS}"


def create_state(run, spec, fold_index):
    split = run.folds[fold_index].split(run.dataset)
    return create_learner(spec, run.problem).prepare(FitRequest(spec, split.fit, split.stop, fold_index))[0]


def train_with_plain_torch(state, optimizer, schedule, loss, n_epochs):
    """Train `state.net` in a plain torch loop, and return the validation loss and weights after each epoch."""
    net, size, clip_norm = state.net, state.spec.batch_size, state.spec.clip_norm
    optimizer = OPTIMIZERS[optimizer](net.parameters())
    scheduler = SCHEDULES[schedule](optimizer, -(-len(state.train) // size))
    generator, trajectory = state.create_generator(SHUFFLE_STREAM), []
    for _ in range(n_epochs):
        net.train()
        for rows in torch.tensor(generator.permutation(len(state.train))).split(size):
            optimizer.zero_grad()
            loss(net(state.train.inputs[0][rows]), state.train.targets[rows]).backward()
            if clip_norm:
                nn.utils.clip_grad_norm_(net.parameters(), clip_norm)
            optimizer.step()
            if schedule.startswith(PER_STEP_SCHEDULES):
                scheduler.step()
        if scheduler and not schedule.startswith(PER_STEP_SCHEDULES):
            scheduler.step()
        validation_loss = loss(net.eval()(*state.validation.inputs), state.validation.targets).item()
        trajectory.append((validation_loss, {name: tensor.detach().clone() for name, tensor in net.named_parameters()}))
    return trajectory


def assert_same_trajectories(run, spec, fit, optimizer="adam", schedule="none", target="churn"):
    run.folds[1] = replace(
        run.folds[1], train=run.folds[1].train[:-9], validation=run.folds[1].validation[:-4]
    )  # unequal folds
    jobs = [(spec.replace(patience=patience), fold_index) for fold_index, patience in enumerate((0, 99, 99))]
    jobs.append((spec.replace(patience=99, stack=False), 1))
    results = fit(run, jobs)
    assert [result.details["epochs"] for result in results] == [1, *[EPOCHS] * 3]  # two continued after one had stopped
    assert not results[3].details["stacked"]
    for curve in CURVE_NAMES:
        assert results[1].curves[curve] == pytest.approx(results[3].curves[curve], rel=1e-3), curve
    for (_, fold_index), result in zip(jobs, results, strict=True):
        trajectory = train_with_plain_torch(
            create_state(run, spec, fold_index), optimizer, schedule, LOSSES[target], result.details["epochs"]
        )
        validation_losses = [validation_loss for validation_loss, _ in trajectory]
        assert result.curves["stop_loss"] == pytest.approx(validation_losses, rel=1e-4)
        assert result.details["best_epochs"] == np.argmin(validation_losses) + 1
        best = trajectory[np.argmin(validation_losses)][1]
        torch.testing.assert_close(dict(result.model.net.named_parameters()), best, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_optimizer_and_scheduler_match_plain_torch(prepare, fit, optimizer, schedule):
    run, spec = prepare(f"model.hidden=[16,8] optimizer={optimizer} scheduler={schedule} batch_size=50 {COMMON}")
    assert BackendSelector().select_backend(create_state(run, spec, 0)) is Backend.STACKED
    assert_same_trajectories(run, spec, fit, optimizer, schedule)


@pytest.mark.parametrize("target", LOSSES)
def test_gradient_clipping_matches_plain_torch_for_each_task(prepare, fit, target):
    run, spec = prepare(f"model.hidden=[9] optimizer=sgd batch_size=50 clip_norm=0.1 {COMMON}", target)
    assert_same_trajectories(run, spec, fit, "sgd", target=target)


@pytest.mark.parametrize(
    ("net", "backend"),
    [
        ("Residual", Backend.STACKED),
        ("Residual +model.norm=batch", Backend.STACKED),
        ("RandomFeatures", Backend.STACKED),
        ("ScaledInTraining", Backend.STACKED),
        ("Recurrent", Backend.LIGHTNING),
        ("MixesRows", Backend.LIGHTNING),
        ("HookedWeight", Backend.LIGHTNING),
        ("HookedActivation", Backend.LIGHTNING),
        ("Constrained", Backend.LIGHTNING),
        ("WithSpareLayer", Backend.LIGHTNING),
    ],
)
def test_custom_net_gets_expected_backend_and_matches_plain_torch(prepare, fit, net, backend):
    run, spec = prepare(f"model=module model._target_=own_models.{net} optimizer=momentum batch_size=50 {COMMON}")
    assert BackendSelector().select_backend(create_state(run, spec, 0)) is backend
    assert_same_trajectories(run, spec, fit, "momentum")


def test_large_net_trains_in_stack_of_one(prepare, fit):
    run, spec = prepare(f"model.hidden=[600,600] optimizer=sgd batch_size=50 bfloat16=false {COMMON}")
    assert BackendSelector().select_backend(create_state(run, spec, 0)) is Backend.STACK_OF_ONE
    assert_same_trajectories(run, spec, fit, "sgd")


@pytest.mark.parametrize(
    ("overrides", "casts"),
    [
        ("model=wave_mlp", True),
        ("model.hidden=[200,100] batch_size=50", True),
        ("model.hidden=[600,600] batch_size=50", True),
        ("model.hidden=[16,8] batch_size=50", False),
    ],
)
def test_bfloat16_affects_only_rounding_of_large_layers(prepare, fit, overrides, casts):
    run, spec = prepare(f"{overrides} trainer.max_epochs=5", "value")
    rounded, exact = (fit(run, [(variant, 0)])[0] for variant in (spec, spec.replace(bfloat16=False)))
    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    assert rounded.details["stacked"] and (rounded.curves != exact.curves) == (casts and has_bfloat16)
    assert rounded.curves["stop_loss"] == pytest.approx(exact.curves["stop_loss"], rel=0.02)
    assert {weights.dtype for weights in rounded.model.net.parameters()} == {torch.float32}


def test_last_batch_of_one_row_does_not_break_batch_norm(prepare, fit):
    run, spec = prepare("model=module model._target_=own_models.Noisy +model.norm=batch trainer.max_epochs=2")
    (result,) = fit(run, [(spec.replace(batch_size=len(run.folds[0].train) - 1), 0)])
    assert result.error is None


def test_dropout_uses_each_members_rate_and_preserves_mean():
    dropout = layers.StackedDropout(
        [nn.Dropout(0.2), nn.Dropout(0.6)], [np.random.default_rng(seed) for seed in (0, 1)]
    )
    dropout.select_members([0, 1])
    first, second = (dropout(torch.ones(2 * 320, 100)).view(2, -1) for _ in range(2))
    assert (first == 0).float().mean(1).tolist() == pytest.approx([0.2, 0.6], abs=0.01)
    assert first.mean(1).tolist() == pytest.approx([1, 1], abs=0.02)
    assert not torch.equal(first, second)


@pytest.mark.parametrize(
    ("overrides", "target"),
    [
        ("model=mlp batch_size=50", "churn"),
        ("model=mlp batch_size=full model.hidden=[7] trainer.max_epochs=40", "tier"),
        ("model=mlp optimizer=momentum scheduler=cosine trainer.max_epochs=30", "value"),
        ("model=tabm regularization.dropout=0.1 trainer.max_epochs=6", "value"),
        ("model=mlp model.hidden=[200,100] batch_size=50 trainer.max_epochs=9", "tier"),
        ("model=wave_mlp bag=5 regularization.dropout=0.1 trainer.max_epochs=9", "value"),
        ("model=embedded_mlp trainer.max_epochs=20", "tier"),
        ("model=module model._target_=own_models.Residual +model.norm=batch +model.dropout=0.1 patience=5", "churn"),
        ("model=module model._target_=own_models.Noisy trainer.max_epochs=5", "churn"),
    ],
)
def test_fold_is_independent_of_stack_group(prepare, fit, overrides, target):
    run, spec = prepare(overrides, target)
    other = spec.with_settings({"optimizer.lr": 0.003, "seed": 5})
    if "dropout" in spec.model.arguments:
        other = other.with_settings({"model.dropout": 0.3})
    (alone,) = fit(run, [(spec, 2)])
    rows = run.folds[2].split(run.dataset).score
    for jobs in ([(spec, 0), (spec, 1), (spec, 2)], [(other, 2), (other, 4), (spec, 3), (spec, 2)]):
        grouped = fit(run, jobs)[-1]
        assert grouped.curves["stop_loss"] == alone.curves["stop_loss"]
        np.testing.assert_array_equal(grouped.model.predict(rows), alone.model.predict(rows))


def test_diverging_member_does_not_affect_others(prepare, fit):
    run, spec = prepare("optimizer=sgd trainer.max_epochs=5", "value")
    diverged, converged = fit(run, [(spec.with_settings({"optimizer.lr": 1e4}), 0), (spec, 0)])
    assert diverged.model is None and "diverged" in diverged.error
    assert converged.curves == fit(run, [(spec, 0)])[0].curves


def test_net_that_modifies_its_attributes_is_not_stacked(prepare):
    run, spec = prepare("model=module model._target_=own_models.Annealed")
    assert BackendSelector().select_backend(create_state(run, spec, 0)) is Backend.LIGHTNING


@pytest.mark.parametrize("model", ["mlp", "tabm", "module model._target_=own_models.Residual"])
def test_folds_of_typical_net_can_share_a_stack(prepare, model):
    run, spec = prepare(f"model={model}")
    assert len({hash_plain_attributes(create_state(run, spec, fold_index).net) for fold_index in range(3)}) == 1


@pytest.mark.parametrize("n_steps", [1, 2, 9, 10, 11])
def test_one_cycle_accepts_any_step_count(prepare, fit, n_steps):
    run, spec = prepare(f"scheduler=one_cycle scheduler.pct_start=0.1 batch_size=full trainer.max_epochs={n_steps}")
    assert fit(run, [(spec, 0)])[0].details["epochs"] == n_steps
