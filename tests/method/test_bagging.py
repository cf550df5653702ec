"""The nets of a bag use different validation sets, split by the rules of the folds, and predict as one model."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pairfold.data.splitting.folds import make_folds
from pairfold.errors import InputError
from pairfold.training import create_learner, net_learner
from pairfold.training.bagging import get_trainable_rows, iter_bag_splits
from pairfold.training.base import FitContext, FitRequest
from pairfold.training.early_stopping import EarlyStopper


def make_request(run, spec, fold_index=0, **fields):
    split = run.folds[fold_index].split(run.dataset)
    return FitRequest(spec, split.fit, split.stop, fold_index, **fields)


def get_split_indices(run, request):
    return [
        (train.index, validation.index)
        for train, validation in iter_bag_splits(request, get_trainable_rows(request), run.dataset.task)
    ]


def get_test_rows(run):
    return run.folds[0].split(run.dataset).score


def with_row_relations(run, **relations):
    dataset = replace(run.dataset, **relations)
    return replace(run, dataset=dataset, folds=make_folds(dataset, folds=3, repeats=1, seed=0))


def test_bag_trains_on_every_row_with_distinct_validation_sets(prepare):
    run, spec = prepare("model=mlp bag=6")
    splits, training = (
        get_split_indices(run, make_request(run, spec)),
        sorted([*run.folds[0].train, *run.folds[0].validation]),
    )
    assert all(sorted([*train, *validation]) == training for train, validation in splits)
    assert sorted({row for train, _ in splits for row in train}) == training
    assert len({frozenset(validation) for _, validation in splits}) == 6
    assert {len(validation) for _, validation in splits} == {len(run.folds[0].validation)}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_trial", [False, True])
def test_bag_splits_respect_groups_and_time_order(prepare, seed, is_trial):
    run, spec = prepare(f"model=mlp bag=4 seed={seed}")
    rng = np.random.default_rng(seed)
    groups, times = rng.integers(40, size=len(run.dataset)), rng.permutation(len(run.dataset)).astype(float)
    for train, validation in get_split_indices(
        run, make_request(with_row_relations(run, groups=groups), spec, is_trial=is_trial)
    ):
        assert len(validation) and not set(groups[train]) & set(groups[validation])
    for train, validation in get_split_indices(
        run, make_request(with_row_relations(run, times=times), spec, is_trial=is_trial)
    ):
        assert times[train].max() < times[validation].min()


def test_tuning_trial_never_trains_on_validation_rows(prepare):
    run, spec = prepare("model=mlp bag=4")
    for is_trial in (True, False):
        trained_rows = {
            row for train, _ in get_split_indices(run, make_request(run, spec, is_trial=is_trial)) for row in train
        }
        assert trained_rows.isdisjoint(run.folds[0].validation) is is_trial


@pytest.mark.parametrize("overrides", ["model=mlp", "model=mlp stack=false", "model=tabm", "model=wave_mlp"])
def test_bag_averages_its_nets_and_survives_save_and_load(prepare, fit, tmp_path, overrides):
    run, spec = prepare(f"{overrides} bag=3 trainer.max_epochs=3", "tier")
    (fit_result,), rows = fit(run, [(spec, 0)]), get_test_rows(run)
    per_net = [replace(fit_result.model, net=net).predict(rows) for net in fit_result.model.net]
    assert len({predictions.tobytes() for predictions in per_net}) == 3
    np.testing.assert_allclose(fit_result.model.predict(rows), np.mean(per_net, 0))
    assert len(fit_result.curves["stop_loss"]) == fit_result.details["epochs"] == 3
    assert fit_result.details["stacked"] is ("stack=false" not in overrides)
    fit_result.model.save(tmp_path)
    loaded = create_learner(spec, run.problem).load(spec, tmp_path, trust=False)
    np.testing.assert_array_equal(loaded.predict(rows), fit_result.model.predict(rows))


def test_both_backends_train_the_same_bag(prepare, fit):
    overrides = "model=wave_mlp bag=2 regularization.dropout=0 trainer.max_epochs=9 scheduler.shortest=5 bfloat16=false"
    run, spec = prepare(overrides)
    stacked, lightning_result = fit(run, [(spec, 0), (spec.replace(stack=False), 0)])
    assert stacked.details["stacked"] and not lightning_result.details["stacked"]
    np.testing.assert_allclose(
        *(result.model.predict(get_test_rows(run)) for result in (stacked, lightning_result)), atol=1e-3
    )


def test_bagged_predictions_are_independent_of_stack_group(prepare, fit, monkeypatch):
    run, spec = prepare("model=wave_mlp bag=3 trainer.max_epochs=27 scheduler.shortest=5", "value")
    expected = fit(run, [(spec, 0)])[0].model.predict(get_test_rows(run))
    jobs = [(spec.replace(bag=2), 1), (spec, 0), (spec, 2)]
    np.testing.assert_array_equal(fit(run, jobs)[1].model.predict(get_test_rows(run)), expected)

    sizes, train_stack = [], net_learner.train_stack
    monkeypatch.setattr(net_learner, "train_stack", lambda nets: sizes.append(len(nets)) or train_stack(nets))
    monkeypatch.setattr(net_learner, "MAX_STACK_BYTES", 1)  # as if each net's rows filled the memory
    np.testing.assert_array_equal(fit(run, [(spec, 0)])[0].model.predict(get_test_rows(run)), expected)
    assert sizes == [1, 1, 1]


@pytest.mark.parametrize("overrides", ["model=wave_mlp scheduler.shortest=5", "model=mlp stack=false"])
def test_resumed_bag_is_bit_identical(prepare, fit, tmp_path, monkeypatch, overrides):
    run, spec = prepare(f"{overrides} bag=2 trainer.min_epochs=6 trainer.max_epochs=6", "value")
    expected = fit(run, [(spec, 0)])[0].model.predict(get_test_rows(run))
    request = make_request(run, spec, context=FitContext(tmp_path / "0", checkpoint_seconds=0))
    learner, end_epoch, finished_epochs = create_learner(spec, run.problem), EarlyStopper.end_epoch, []

    def interrupt_ninth_epoch(self, metrics):
        finished_epochs.append(metrics)
        if len(finished_epochs) == 9:
            raise InterruptedError
        end_epoch(self, metrics)

    monkeypatch.setattr(EarlyStopper, "end_epoch", interrupt_ninth_epoch)
    with pytest.raises(InterruptedError):
        list(learner.fit([request]))
    [(_, resumed)] = learner.fit([request])
    assert len(finished_epochs) <= 2 * 6 + 2
    np.testing.assert_array_equal(resumed.model.predict(get_test_rows(run)), expected)


def test_only_first_net_logs_and_each_net_has_its_own_checkpoints(prepare, tmp_path):
    run, spec = prepare("model=mlp bag=2 trainer.max_epochs=3 callbacks=checkpoint")
    logged = []
    context = FitContext(output_directory=tmp_path / "fold_0", log=lambda _, values, step: logged.append(values))
    [(_, fit_result)] = create_learner(spec, run.problem).fit([make_request(run, spec, context=context)])
    assert [values["stop_loss"] for values in logged if "stop_loss" in values] == fit_result.curves["stop_loss"]
    assert {path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*.ckpt")} == {"fold_0", "fold_0_net_1"}


@pytest.mark.parametrize("n_numbers, n_categories, n_codes", [(3, 0, 0), (0, 2, 64), (500, 1, 64), (2, 3, 50_000)])
def test_default_net_accepts_any_mix_of_columns(n_numbers, n_categories, n_codes):
    from pairfold.nets import WaveMLP

    net = WaveMLP(bins=[[0.0, 1.0]] * n_numbers, n_categories=n_categories, n_codes=n_codes, d_out=2)
    outputs = net(torch.randn(5, n_numbers), torch.randint(max(1, n_codes), (5, n_categories), dtype=torch.int32))
    outputs.sum().backward()
    assert outputs.shape == (5, 2) and all(weights.grad is not None for weights in net.parameters())
    assert sum(weights.numel() for weights in net.parameters()) < 1e6


@pytest.mark.parametrize("overrides", ["model=lightgbm bag=3", "model=mlp bag=0", "model=mlp bag=1.5"])
def test_invalid_bag_setting_is_rejected(prepare, overrides):
    with pytest.raises(InputError, match="bag"):
        prepare(overrides)
