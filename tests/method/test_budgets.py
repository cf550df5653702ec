"""A model trains while it improves on its validation set, and is reported if its budget ends first."""

import re

import numpy as np
import pandas as pd
import pytest
import torch

from pairfold.errors import InputError
from pairfold.spec import tree
from pairfold.spec.metric_info import get_metric_info
from pairfold.training.early_stopping import EarlyStopper
from pairfold.training.optimizers import TrainingDuration, build_scheduler, get_cycle_ends

pytestmark = pytest.mark.extended


def get_budget(spec):
    return tree.get_value(spec.to_config(), spec.budget_key)


def write_wave_table(path, n_rows, noise):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(-3, 3, (n_rows, 3)), columns=[*"abc"])
    table.assign(y=np.sin(table.a * table.b) + table.c + rng.normal(0, noise, n_rows)).to_csv(path, index=False)
    return ["dataset=table", f"dataset.path={path}", "dataset.target=y", "cv.folds=2", "cv.repeats=1", "n_jobs=1"]


@pytest.mark.parametrize("model", ["wave_mlp", "tabm", "mlp", "lightgbm", "xgboost", "catboost", "extra_trees"])
def test_effort_scales_each_budget(prepare, model):
    quick, standard, thorough = (
        get_budget(prepare(f"model={model} effort={effort}")[1]) for effort in ("quick", "standard", "thorough")
    )
    assert standard == get_budget(prepare(f"model={model}")[1])
    assert (quick, thorough) == (pytest.approx(standard / 4, abs=1), 4 * standard)


@pytest.mark.parametrize(
    "overrides",
    [
        "model=logistic effort=quick",
        "model=lightgbm_stock effort=quick",
        "model=lightgbm model.n_estimators=7 effort=thorough",
        "model=mlp trainer.max_epochs=7 effort=thorough",
        "model=mlp effort=most",
    ],
)
def test_effort_without_effect_is_rejected(prepare, overrides):
    with pytest.raises(InputError, match="effort"):
        prepare(overrides)


@pytest.mark.parametrize("epochs, steps_per_epoch", [(1, 1), (2, 900), (15, 332), (74, 27), (400, 3)])
def test_learning_rate_is_annealed_at_each_cycle_end(prepare, epochs, steps_per_epoch):
    call, duration = prepare("model=wave_mlp")[1].scheduler, TrainingDuration(epochs, epochs * steps_per_epoch)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler, rates = build_scheduler(call, duration, optimizer), []
    for _ in range(duration.steps):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    ends = [epoch * steps_per_epoch for epoch in get_cycle_ends(call, duration)]
    assert ends[-1] == duration.steps and ends[0] >= min(duration.steps, call.arguments["shortest"])
    for start, end in zip([0, *ends], ends, strict=False):
        assert max(rates[start:end]) == 1 and (rates[end - 1] < 0.001 or end == 1)


@pytest.mark.parametrize(
    "loss_at, n_epochs, is_reported",
    [
        (lambda epoch: 1 + abs(epoch - 3), 10, False),
        (lambda epoch: 1 + abs(epoch - 12), 30, False),
        (lambda epoch: 1 + 1e-4 / epoch, 10, False),
        (lambda epoch: 1 / epoch, 90, True),
    ],
)
def test_next_cycle_runs_only_while_validation_loss_improves(prepare, loss_at, n_epochs, is_reported):
    stopper = EarlyStopper(
        prepare("model=wave_mlp trainer.max_epochs=90")[1], get_metric_info("rmse"), cycle_ends=[10, 30, 90]
    )
    while len(stopper.epochs) < 90 and not stopper.should_stop:
        metrics = dict.fromkeys(["stop_loss", "stop_score"], loss_at(len(stopper.epochs) + 1))
        stopper.update_best(metrics, dict)
        stopper.end_epoch(metrics)
    assert (len(stopper.epochs), stopper.needs_more_epochs) == (n_epochs, is_reported)


@pytest.mark.slow
def test_noiseless_data_trains_longer_than_noisy_data(pairfold, tmp_path):
    arguments = ["models=[wave_mlp,lightgbm]", "bag=1"]
    smooth = pairfold("compare", *write_wave_table(tmp_path / "smooth.csv", 1500, 0.0), *arguments).result["models"]
    noisy = pairfold("compare", *write_wave_table(tmp_path / "noisy.csv", 1500, 5.0), *arguments)
    assert min(smooth["wave_mlp"]["epochs"]) > 2 * max(noisy.result["models"]["wave_mlp"]["epochs"])
    assert max(chosen["n_estimators"] for chosen in smooth["lightgbm"]["chosen"]) > 1000
    assert "Still improving" not in noisy.out


@pytest.mark.parametrize(
    "arguments, suggested",
    [
        (["model=wave_mlp", "bag=2", "step_budget=30"], "effort=thorough"),
        (["model=mlp", "step_budget=100", "effort=quick"], "effort=standard"),
        (["model=mlp", "trainer.max_epochs=3"], "trainer.max_epochs=12"),
        (["model=lightgbm", "model.learning_rate=0.002", "model.num_leaves=3", "effort=quick"], "effort=standard"),
        (["model=lightgbm", "+model.num_iterations=10"], "model.num_iterations=40"),
    ],
)
def test_exhausted_budget_is_reported_with_an_override_that_helps(pairfold, tmp_path, arguments, suggested):
    run = pairfold("train", *write_wave_table(tmp_path / "smooth.csv", 1000, 0.0), *arguments)
    name = arguments[0].removeprefix("model=")
    (note,) = [note for note in run.result["caveats"] if "Still improving" in note]
    assert name in note and suggested in re.split(r"\s", note) and suggested in run.out
    rerun = pairfold("reproduce", run.path, suggested)
    assert rerun.result["models"][name]["mean"] < run.result["models"][name]["mean"]


@pytest.mark.parametrize("metric, is_reported", [("roc_auc", False), ("log_loss", True)])
def test_perfect_score_is_not_reported_as_improving(pairfold, metric, is_reported):
    labels = np.arange(400) % 2
    x = np.random.default_rng(0).uniform(size=(400, 2)) + 3 * labels[:, None]
    pd.DataFrame(x, columns=[*"ab"]).assign(y=labels).sample(frac=1, random_state=0).to_csv("easy.csv", index=False)
    arguments = ["model=lightgbm", "model.n_estimators=10", "cv.folds=2", "n_jobs=1", f"metric={metric}"]
    run = pairfold("train", "easy.csv", "--target", "y", *arguments)
    assert all(run.result["models"]["lightgbm"]["wants_more"]) and ("Still improving" in run.out) == is_reported


def test_explicit_budget_override_names_only_the_affected_model(pairfold, tmp_path):
    arguments = [
        *write_wave_table(tmp_path / "smooth.csv", 400, 0.0),
        "models=[lightgbm,extra_trees]",
        "model.n_estimators=5",
    ]
    assert "models.lightgbm.model.n_estimators=20" in pairfold("compare", *arguments).out
