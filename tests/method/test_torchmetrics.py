"""torchmetrics as a net's validation metrics, as the run's metric, and as a reference for the built-in metrics."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
import torchmetrics
from scipy.special import softmax
from torchmetrics import functional

import pairfold
from pairfold.errors import InputError
from pairfold.spec.calls import Call
from pairfold.stats.metrics import get_metric
from pairfold.training import create_learner
from pairfold.training.base import FitContext, FitRequest

NET = "model=mlp trainer.max_epochs=3 regularization=none"
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def make_request(run, spec, **context):
    split = run.folds[0].split(run.dataset)
    return FitRequest(spec, split.fit, split.stop, 0, FitContext(**context))


def train(run, spec, **context):
    [(_, fit_result)] = create_learner(spec, run.problem).fit([make_request(run, spec, **context)])
    return fit_result


@pytest.mark.parametrize("seed", range(6))
def test_built_in_metrics_match_torchmetrics(seed):
    rng, n_classes = np.random.default_rng(seed), (2, 3, 5)[seed % 3]
    targets = rng.integers(n_classes, size=200)
    logits = rng.normal(size=(200, n_classes)) + np.eye(n_classes)[targets]
    probabilities = softmax(logits[rng.integers(20, size=200)] if seed % 2 else logits, axis=1)  # with and without ties
    task = {"task": "binary"} if n_classes == 2 else {"task": "multiclass", "num_classes": n_classes}
    inputs = torch.tensor(probabilities[:, 1] if n_classes == 2 else probabilities), torch.tensor(targets)
    expected = {
        "accuracy": functional.accuracy(*inputs, **task),
        "balanced_accuracy": functional.recall(
            torch.tensor(probabilities), inputs[1], "multiclass", num_classes=n_classes, average="macro"
        ),
        "f1": functional.f1_score(*inputs, **task, average="macro"),
        "roc_auc": functional.auroc(*inputs, **task),
        "average_precision": functional.average_precision(*inputs, **task),
    }
    if n_classes == 2:
        expected["recall_at_precision@0.6"] = functional.recall_at_fixed_precision(*inputs, "binary", 0.6)[0]
        expected["brier"] = functional.mean_squared_error(*inputs)
    for name, value in expected.items():
        assert get_metric(name, n_classes)(probabilities, targets) == pytest.approx(float(value), abs=1e-6), name

    values, predictions = rng.exponential(size=(2, 200))
    inputs = torch.tensor(predictions), torch.tensor(values)
    expected = {
        "rmse": functional.mean_squared_error(*inputs, squared=False),
        "mae": functional.mean_absolute_error(*inputs),
        "r2": functional.r2_score(*inputs),
        "rmsle": functional.mean_squared_log_error(*inputs).sqrt(),
    }
    for name, value in expected.items():
        assert get_metric(name)(predictions, values) == pytest.approx(float(value)), name


@pytest.mark.parametrize(
    ("target", "overrides"), [("churn", ""), ("tier", ""), ("value", ""), ("value", "log_target=true")]
)
def test_both_backends_log_the_default_metrics(prepare, target, overrides):
    run, spec = prepare(f"{NET} bfloat16=false {overrides}", target)
    logs = {True: [], False: []}
    for stack, entries in logs.items():
        log = lambda _, metrics, step, entries=entries: entries.append(metrics | {"step": step})  # noqa: E731
        fit_result = train(run, spec.replace(stack=stack), log=log)
    names = {"val/mae": "mae", "val/rmse": "rmse"} if target == "value" else {"val/acc": "accuracy", "val/f1": "f1"}
    validation = make_request(run, spec).validation
    for name, built_in_name in names.items():
        stacked, unstacked = ({entry["step"]: entry[name] for entry in logs[key] if name in entry} for key in logs)
        assert len(stacked) == 3 and stacked == pytest.approx(unstacked, rel=1e-3)
        metric = get_metric(built_in_name, len(run.dataset.task.labels))
        expected = metric(fit_result.model.predict(validation), validation.targets)
        assert fit_result.curves[name][-1] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("target", "overrides", "name"),
    [
        ("churn", f"{NET} val_metrics=classification metric=roc_auc", "auroc"),
        ("tier", f"{NET} +val_metrics.area._target_=torchmetrics.AUROC metric=roc_auc", "area"),
        ("value", f"{NET} val_metrics=regression metric=r2", "r2"),
    ],
)
def test_configured_metrics_select_lightning_and_reach_the_curves(prepare, target, overrides, name):
    fit_result = train(*prepare(overrides, target))
    assert not fit_result.details["stacked"]
    assert fit_result.curves[f"val/{name}"] == pytest.approx(fit_result.curves["stop_score"], abs=1e-5)


def test_custom_module_without_validation_step_logs_the_metrics(prepare):
    module = "model=module model._target_=own_models.WithAuxiliaryLoss +model.weight=0.5"
    curves = train(*prepare(f"{module} trainer.max_epochs=3 metric=accuracy")).curves
    assert curves["val/acc"] == pytest.approx(curves["stop_score"])


def test_metric_with_several_values_is_refused(prepare):
    run, spec = prepare("+val_metrics.counts._target_=torchmetrics.ConfusionMatrix")
    with pytest.raises(InputError, match="val_metrics.counts must compute one number"):
        create_learner(spec, run.problem).dry_run(make_request(run, spec))


def test_validation_rows_pass_through_the_net_once_per_epoch(prepare):
    row_counts = []

    class Counting(torch.nn.Linear):
        def __init__(self, d_in, d_out):
            super().__init__(d_in, d_out)

        def forward(self, x):
            row_counts.append(0 if self.training else len(x))
            return super().forward(x)

    run, spec = prepare(f"{NET} stack=false")
    train(run, spec.replace(model=Call(Counting)))
    assert sum(row_counts) == 3 * len(run.folds[0].validation)


@pytest.mark.parametrize(
    ("target", "metric", "built_in_name"),
    [
        ("churn", "AUROC", "roc_auc"),
        ("churn", "classification.BinaryF1Score", "f1"),
        ("churn", "classification.MulticlassAccuracy", "balanced_accuracy"),
        ("churn", "functional.average_precision", "average_precision"),
        ("tier", "functional.auroc", "roc_auc"),
        ("tier", "Accuracy +metric.task=multiclass +metric.num_classes=3", "accuracy"),
        ("value", "MeanSquaredError +metric.squared=false", "rmse"),
        ("value", "functional.mean_absolute_error", "mae"),
        ("value", "functional.r2_score", "r2"),
    ],
)
def test_run_metric_matches_the_built_in_one(prepare, target, metric, built_in_name):
    run, _ = prepare(f"model=logistic metric._target_=torchmetrics.{metric}", target)
    rng, targets, n_classes = np.random.default_rng(0), run.dataset.targets, len(run.dataset.task.labels)
    predictions = rng.dirichlet([1] * n_classes, len(targets)) if n_classes else rng.permutation(targets)
    actual, expected = pickle.loads(pickle.dumps(run.problem.metric)), get_metric(built_in_name, n_classes)
    assert actual.sign == expected.sign
    assert actual(predictions, targets) == pytest.approx(expected(predictions, targets), rel=1e-5)


def test_undefined_run_metric_is_not_scored_as_zero(prepare):
    run, _ = prepare("model=logistic metric._target_=torchmetrics.AUROC")
    assert np.isnan(run.problem.metric(np.array([[0.2, 0.8], [0.6, 0.4]]), np.array([1, 1])))


def test_metric_objects_work_from_python(customers, tmp_path):
    class Penalty(torchmetrics.classification.BinaryAUROC):
        higher_is_better = False

    frame, penalty = customers.drop(columns=["tier", "value"]), Penalty()
    settings = {"models": ["logistic"], "cv": {"folds": 2}, "importance": False, "n_jobs": 1}
    results = [
        pairfold.compare(frame, "churn", metric=metric, output_dir=tmp_path / str(index), **settings)
        for index, metric in enumerate(["roc_auc", penalty, partial(functional.auroc, task="binary")])
    ]
    expected, *actual = (result.models["mean"].item() for result in results)
    assert actual == pytest.approx([expected] * 2, abs=1e-6)
    assert [result.report_data.result["scale"]["sign"] for result in results] == [1, -1, 1]
    assert not penalty.update_called
