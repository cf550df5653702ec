"""With fixed folds, no feature or target of a test row affects another prediction of its fold."""

from dataclasses import replace

import numpy as np
import pytest

from pairfold.data import Dataset, Regression
from pairfold.data.splitting.folds import get_fold_design, get_test_targets, make_folds
from pairfold.execution.scheduler import WorkerTask
from pairfold.execution.worker import run_task
from pairfold.stats.averaging import AverageScorer, FoldPredictions
from pairfold.stats.blending import Blender
from pairfold.stats.metrics import get_metric
from pairfold.store.run_directory import RunDirectory

NETS = [
    "mlp",
    "mlp callbacks=ema",
    "tabm",
    "embedded_mlp",
    "module model._target_=own_models.Residual +model.norm=batch",
]
BASELINES = ["logistic", "lightgbm", "lightgbm_stock", "xgboost", "catboost model.n_estimators=30"]
FORESTS = ["extra_trees model.n_estimators=20", "random_forest model.n_estimators=20"]
TUNED = ["mlp tune.trials=3 trainer.max_epochs=3", "lightgbm tune.trials=3"]
BAGS = ["mlp bag=2 stack=false trainer.max_epochs=2", "mlp bag=3 tune.trials=2 trainer.max_epochs=3"]
# Cycles short enough that early stopping decides several times whether each net continues.
BUDGETS = ["wave_mlp bag=3 step_budget=150 scheduler.shortest=10", "lightgbm effort=quick model.learning_rate=0.005"]


def fit_first_fold(run, path, **changes):
    run = replace(run, dataset=replace(run.dataset, **changes))
    run.directory = RunDirectory(path)
    fits = run.list_unmerged_fits(next(iter(run.spec.models)))[:2]  # fold 1 trains on fold 0's test rows
    run_task(WorkerTask(run, fits))
    assert not run.directory.read_error(fits[0].model)
    return fits[0].load()


def predict_first_fold(run, path, **changes):
    return fit_first_fold(run, path, **changes)[1]["predictions"]


def reverse_test_targets(run):
    targets, rows = run.dataset.targets.copy(), run.folds[0].test
    targets[rows] = targets[rows][::-1]
    return targets


@pytest.mark.parametrize("target", ["tier", "value"])
@pytest.mark.parametrize(
    "model", [*(f"{net} trainer.max_epochs=4" for net in NETS), *BASELINES, *FORESTS, *TUNED, *BAGS, *BUDGETS]
)
def test_test_rows_do_not_affect_other_predictions(prepare, tmp_path, model, target):
    run, _ = prepare(f"model={model}", target)
    before = predict_first_fold(run, tmp_path / "plain")
    np.testing.assert_array_equal(
        predict_first_fold(run, tmp_path / "targets", targets=reverse_test_targets(run)), before
    )

    features, row = run.dataset.features.copy(), run.folds[0].test[0]
    features["plan"] = features["plan"].cat.set_categories(["a new one", *features["plan"].cat.categories])
    features.loc[row, ["age", "spend", "plan"]] = [np.nan, 1e9, "a new one"]
    after = predict_first_fold(run, tmp_path / "features", features=features)
    np.testing.assert_array_equal(after[1:], before[1:])
    assert not np.array_equal(after[0], before[0])


@pytest.mark.parametrize("model", ["mlp trainer.max_epochs=15", BUDGETS[0]])
def test_leak_check_detects_leaky_variant(prepare, tmp_path, model):
    run, _ = prepare(f"model={model} leaky=true")
    assert not np.array_equal(
        predict_first_fold(run, tmp_path / "a"),
        predict_first_fold(run, tmp_path / "b", targets=reverse_test_targets(run)),
    )


@pytest.mark.parametrize(("model", "target"), [("logistic", "churn"), ("mlp trainer.max_epochs=4", "tier")])
def test_test_rows_do_not_affect_decision_threshold(prepare, tmp_path, model, target):
    def fit_thresholds(name, **changes):
        return fit_first_fold(run, tmp_path / name, **changes)[0]["details"]["cut"]

    run, _ = prepare(f"model={model} metric=f1", target)
    other = run.dataset.targets.copy()
    other[run.folds[0].validation] = other[run.folds[0].validation][::-1]
    assert (
        fit_thresholds("score", targets=reverse_test_targets(run))
        == fit_thresholds("plain")
        != fit_thresholds("stop", targets=other)
    )


@pytest.mark.parametrize("split", ["", "groups", "times", "times groups", "is_test", "is_test groups", "is_test times"])
def test_row_its_group_and_later_rows_do_not_affect_its_blend_weights(split):
    rng, n_rows = np.random.default_rng(0), 600
    rows = np.arange(n_rows)
    metadata = {"groups": (rows + rng.integers(150, size=n_rows)) // 5, "times": rows / 1, "is_test": rows >= 300}
    dataset = Dataset(
        "",
        np.zeros((n_rows, 1)),
        rng.normal(size=n_rows),
        Regression(),
        "table",
        **{key: metadata[key] for key in split.split()},
    )
    n_splits = 1 if "is_test" in split else 3
    folds = make_folds(dataset, folds=n_splits, repeats=2, seed=0)
    predictions = {name: dataset.targets + rng.normal(size=n_rows) for name in "abc"}

    def fit_row_weights(changed_rows):
        """Return each fold's weights by test row, after shifting the targets of `changed_rows`."""
        changed = replace(dataset, targets=dataset.targets + 5 * changed_rows)
        scorer = AverageScorer(
            get_metric("rmse"),
            lambda index: get_test_targets(changed, folds[index], n_splits, index),
            lambda name: [FoldPredictions(fold.test, predictions[name][fold.test]) for fold in folds],
            get_training_rows=lambda index: np.r_[folds[index].train, folds[index].validation],
        )
        blender = Blender(scorer, get_fold_design(dataset, folds, n_splits), [*predictions], len(folds))
        fold_weights = blender.fit_blend([*predictions]).fold_weights
        return [weights[blender.assign_parts(index)] for index, weights in enumerate(fold_weights)]

    before = fit_row_weights(rows < 0)
    for index, fold in enumerate(folds):
        for position in rng.choice(len(fold.test), 4):
            row = fold.test[position]
            is_forbidden = rows >= row if "times" in split else rows == row
            if "groups" in split:
                is_forbidden |= dataset.groups == dataset.groups[row]
            np.testing.assert_array_equal(fit_row_weights(is_forbidden)[index][position], before[index][position])
    assert not np.array_equal(fit_row_weights(rows != folds[-1].test[-1])[-1][-1], before[-1][-1])
