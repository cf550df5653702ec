"""Parameter groups and Muon, in both backends."""

import numpy as np
import pytest
import torch
from torch import nn

from pairfold.errors import InputError
from pairfold.spec.calls import Call
from pairfold.training import create_learner
from pairfold.training.base import FitContext, FitRequest
from pairfold.training.muon import Muon, find_hidden_matrices
from pairfold.training.optimizers import OptimizerFactory, build_optimizer

SHORT = "trainer.max_epochs=4 patience=99 regularization.dropout=0.0 regularization.weight_decay=0.1"
FROZEN_BIASES = "optimizer.parameter_groups=[{pattern:'*.bias',lr:1e-12}]"


def make_call(target="torch.optim.AdamW", **arguments):
    return Call.parse({"_target_": target, **arguments})


def make_net():
    return nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 8), nn.LayerNorm(8), nn.Linear(8, 8), nn.Linear(8, 2))


def test_muon_matches_torch_muon_and_adamw():
    generator = torch.Generator().manual_seed(0)
    shapes = [(20, 7), (7, 33), (5,)]
    actual, expected = ([nn.Parameter(torch.ones(shape)) for shape in shapes] for _ in range(2))
    groups = [{"params": actual[:2], "orthogonalize": True}, {"params": actual[2:]}]
    optimizers = [
        Muon(groups, lr=0.1, weight_decay=0.1),
        torch.optim.Muon(expected[:2], lr=0.1, weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(expected[2:], lr=0.1, weight_decay=0.1, betas=(0.9, 0.95)),
    ]
    for _ in range(5):
        for first, second in zip(actual, expected, strict=True):
            first.grad = second.grad = torch.randn(first.shape, generator=generator)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(actual[:2], expected[:2], atol=5e-3, rtol=0)  # torch iterates in bfloat16
    torch.testing.assert_close(actual[2], expected[2])


def test_muon_leaves_embeddings_and_the_output_layer_to_adamw():
    assert find_hidden_matrices(make_net()) == {"1.weight", "3.weight"}


def test_a_later_pattern_wins_and_other_parameters_keep_the_defaults():
    net = make_net()
    groups = [{"pattern": "*.bias", "weight_decay": 0}, {"pattern": "4.*", "weight_decay": 0.5, "lr": 0.2}]
    factory = OptimizerFactory(make_call(lr=0.1, weight_decay=0.3, parameter_groups=groups), net)
    optimizer = factory(params=net.parameters())
    settings = {
        id(p): (group["lr"], group["weight_decay"]) for group in optimizer.param_groups for p in group["params"]
    }
    by_name = {name: settings[id(parameter)] for name, parameter in net.named_parameters()}
    assert [by_name[name] for name in ("1.weight", "1.bias", "4.bias")] == [(0.1, 0.3), (0.1, 0), (0.2, 0.5)]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([{"pattern": "*.bais", "lr": 0.1}], "matches no parameter"),
        ([{"pattern": "*.bias", "weight_decy": 0}], "Did you mean 'weight_decay'"),
        ([{"pattern": "*.bias", "lr": -1}], "Invalid learning rate"),
        ({"*.bias": {"lr": 0.1}}, "must be a list"),
    ],
)
def test_an_invalid_parameter_group_is_refused(groups, message):
    net = make_net()
    with pytest.raises((InputError, ValueError), match=message):
        build_optimizer(make_call(parameter_groups=groups), net.parameters(), net=net)


@pytest.mark.parametrize(
    ("pattern", "setting"), [("*.bias", {"momentum": 0.1}), ("1.weight", {"betas": [0.5, 0.5]})], ids=["adamw", "muon"]
)
def test_muon_refuses_a_group_setting_that_no_matched_parameter_uses(pattern, setting):
    net = make_net()
    unused, used = (make_call(Muon, parameter_groups=[{"pattern": text, **setting}]) for text in (pattern, "*"))
    assert len(build_optimizer(used, net.parameters(), net=net).param_groups) == 2
    with pytest.raises(InputError, match="has no effect"):
        build_optimizer(unused, net.parameters(), net=net)


def test_sgd_trains_sparse_embeddings_and_skipped_layers():
    net = nn.Sequential(nn.Embedding(9, 4, sparse=True), nn.Linear(4, 4))
    optimizer = build_optimizer(make_call("torch.optim.SGD", lr=0.1, momentum=0.9), net.parameters(), net=net)
    before = net[1].weight.detach().clone()
    for layers in (net[:1], net):
        layers(torch.arange(3)).sum().backward()
        optimizer.step()
    assert not torch.equal(net[1].weight, before)


@pytest.mark.parametrize(
    "overrides",
    [
        "model=mlp optimizer=muon clip_norm=0.5",
        "model=wave_mlp bag=1 optimizer=muon scheduler=one_cycle",
        f"model=mlp optimizer=adamw scheduler=one_cycle {FROZEN_BIASES}",
        f"model=mlp optimizer=momentum {FROZEN_BIASES}",
    ],
)
def test_backends_agree_and_a_fold_is_independent_of_its_stack(prepare, fit, overrides):
    run, spec = prepare(f"{overrides} {SHORT}")
    stacked = spec.replace(stack=True)
    _, shared, _ = fit(run, [(stacked.replace(patience=0), 0), (stacked, 1), (stacked, 2)])
    [alone], [lightning] = (fit(run, [(spec.replace(stack=stack), 1)]) for stack in (True, False))
    assert shared.curves == alone.curves
    assert shared.curves["stop_loss"] == pytest.approx(lightning.curves["stop_loss"], rel=2e-3)


@pytest.mark.parametrize("stack", [True, False])
def test_a_group_keeps_its_own_learning_rate_under_a_scheduler(prepare, fit, stack):
    run, spec = prepare(f"model=mlp scheduler=one_cycle stack={stack} {FROZEN_BIASES} {SHORT}")
    split = run.folds[0].split(run.dataset)
    initial = create_learner(spec, run.problem).prepare(FitRequest(spec, split.fit, split.stop, 0))[0].net.state_dict()
    for name, trained in fit(run, [(spec, 0)])[0].model.net.state_dict().items():
        assert torch.allclose(trained, initial[name]) == name.endswith(".bias")


def test_a_stack_with_muon_resumes_from_its_checkpoint(prepare, tmp_path):
    run, spec = prepare(f"model=mlp optimizer=muon stack=true {SHORT}")
    split = run.folds[0].split(run.dataset)
    request = FitRequest(spec, split.fit, split.stop, 0, FitContext(tmp_path / "0", checkpoint_seconds=0))
    [(_, whole)] = create_learner(spec, run.problem).fit([request])
    assert (tmp_path / "0.pt").exists()
    [(_, resumed)] = create_learner(spec, run.problem).fit([request])
    np.testing.assert_array_equal(resumed.curves["stop_loss"], whole.curves["stop_loss"])
