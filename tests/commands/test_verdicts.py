"""The verdict, its repeats and its metrics, through the command and the Python call."""

import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression

import pairfold as api
from pairfold.data import Binary, Dataset
from pairfold.execution.defaults.custom_metric import build_custom_metric, resolve_custom_metric
from pairfold.spec.run import CustomMetric
from pairfold.stats.verdict import ModelComparison

pytestmark = pytest.mark.extended

FAST_OVERRIDES = ["models=[mlp,logistic]", "trainer.max_epochs=8", "n_jobs=1"]


def score_each_fold(path, model, score):
    predictions = pd.read_parquet(path / model / "predictions.parquet")
    return [score(rows) for _, rows in predictions.groupby("fold")]


@pytest.fixture
def always_repeat(monkeypatch):
    """Always request further repeats of the net and the best baseline. The real rule is tested on synthetic scores."""
    monkeypatch.setattr(
        ModelComparison,
        "select_models_to_repeat",
        lambda self, *_: [*self.nets, [*self.select_contenders(self.baselines)][0]],
    )


def test_adaptive_repeats_equal_explicit_repeats_and_resume_after_damage(pairfold, table, always_repeat):
    arguments = [*table("value", folds=False), "cv.folds=2", *FAST_OVERRIDES, "models=[mlp,logistic,extra_trees]"]
    arguments += ["models.extra_trees.model.n_estimators=2", "models.extra_trees.model.max_depth=1", "probes=[noise]"]
    adaptive, explicit = pairfold("compare", *arguments), pairfold("compare", *arguments, "cv.repeats=4")
    assert adaptive.scores() == explicit.scores() | {"extra_trees": explicit.scores()["extra_trees"][:2]}
    assert adaptive.result["cv"]["repeats"] == 4
    assert adaptive.result["probes"]["noise"]["mlp"] == explicit.result["probes"]["noise"]["mlp"]
    assert "still in contention" in " ".join(adaptive.out.split())
    for name in ("folds.parquet", "blocks.parquet", "mlp/predictions.parquet", "mlp/curves.parquet"):
        pd.testing.assert_frame_equal(*(pd.read_parquet(run.path / name) for run in (adaptive, explicit)))

    before = adaptive.result
    interrupted = shutil.copytree(adaptive.path, adaptive.path.with_name("interrupted"))
    (interrupted / "result.json").unlink()
    shutil.copy(pairfold("compare", *arguments, "cv.repeats=2").path / "mlp" / "scores.json", interrupted / "mlp")
    assert "has not finished" in pairfold("report", interrupted).out
    assert not (interrupted / "result.json").exists()
    assert pairfold("resume", interrupted).result["verdict"] == before["verdict"]
    for name in ("result.json", "data.json", "mlp/scores.json"):
        (adaptive.path / name).unlink()
    after = pairfold("resume", adaptive.path).result
    assert (after["verdict"], after["pairs"]) == (before["verdict"], before["pairs"])


def test_verdict_sentence_and_blend_on_a_regression_task(pairfold, table):
    run = pairfold("compare", *table("value"), *FAST_OVERRIDES, "trainer.max_epochs=1", "optimizer.lr=1e-5")
    verdict, models = run.result["verdict"], run.result["models"]
    percentage = 100 * (models["mlp"]["mean"] / models["logistic"]["mean"] - 1)
    assert verdict["outcome"] == "baseline_better"
    assert verdict["sentence"].startswith("Use ridge to predict 'value'. Every net is worse.")
    assert f"{percentage:.0f} % higher RMSE" in verdict["sentence"]
    assert verdict["blend"]["models"][0] == "logistic" and verdict["blend"]["weights"]["mlp"] < 0.1
    assert "Wrote" in pairfold("predict", run.path, table("value")[0], "--model", "ridge", "--out", "new.csv").out
    page = (run.path / "report.html").read_text()
    difference = f"{run.result['pairs'][0]['diff']:+,.0f}"
    assert difference.startswith("+") and difference in run.out and difference in page


def test_noise_gives_no_signal(pairfold, customers, tmp_path):
    noise = customers[["age", "spend", "churn"]].assign(churn=np.random.default_rng(1).permutation(customers["churn"]))
    noise.to_csv(tmp_path / "noise.csv", index=False)
    run = pairfold("compare", tmp_path / "noise.csv", "--target", "churn", *FAST_OVERRIDES)
    assert run.result["verdict"]["outcome"] == "no_signal"
    assert run.result["cv"]["repeats"] == 1


def test_decision_threshold_is_tuned_for_the_metric(pairfold, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    pd.DataFrame({"x": x, "y": (x + rng.logistic(size=1500) / 1.5 > 2.7).astype(int)}).to_csv(
        tmp_path / "rare.csv", index=False
    )
    arguments = [
        "train",
        tmp_path / "rare.csv",
        "--target",
        "y",
        "model=logistic",
        "metric=balanced_accuracy",
        "n_jobs=1",
    ]
    tuned, untuned = pairfold(*arguments), pairfold(*arguments, "cut=false")
    assert untuned.result["models"]["logistic"]["mean"] < 0.6 < 0.68 < tuned.result["models"]["logistic"]["mean"]
    stored = score_each_fold(
        tuned.path, "logistic", lambda rows: metrics.balanced_accuracy_score(rows["target"], rows["prediction"])
    )
    assert tuned.scores()["logistic"] == pytest.approx(stored)
    rescored = pairfold("report", tuned.path, "metric=accuracy", "output_dir=again").scores()["logistic"]
    assert rescored == pytest.approx(
        score_each_fold(untuned.path, "logistic", lambda rows: (rows["target"] == rows["prediction"]).mean())
    )
    assert "cut=true has no effect" in pairfold(*arguments, "metric=roc_auc", "cut=true", status=2).err


def test_default_metric_accounts_for_rare_classes(pairfold, tmp_path):
    def get_default_metric(sizes):
        y = np.repeat(["a", "b", "c"], sizes)
        pd.DataFrame({"x": np.random.default_rng(0).normal(size=len(y)), "y": y}).to_csv("t.csv", index=False)
        return pairfold("train", "t.csv", "--target", "y", "model=logistic", "n_jobs=1").result["metric"]

    assert [get_default_metric([200, 10, 10]), get_default_metric([90, 60, 30]), get_default_metric([60, 60, 1])] == [
        "average_precision",
        "accuracy",
        "accuracy",
    ]


def compute_pinball_loss(y_true, y_score):
    return metrics.mean_pinball_loss(y_true, y_score, alpha=0.9)


def is_yes(rows):
    return rows["target"] == "yes"


@pytest.mark.parametrize(
    ("target", "metric", "sign", "expected"),
    [
        ("value", compute_pinball_loss, -1, lambda rows: compute_pinball_loss(rows["target"], rows["prediction"])),
        (
            "value",
            metrics.get_scorer("neg_median_absolute_error"),
            1,
            lambda rows: -(rows["target"] - rows["prediction"]).abs().median(),
        ),
        ("churn", metrics.roc_auc_score, 1, lambda rows: metrics.roc_auc_score(is_yes(rows), rows["p_yes"])),
        (
            "churn",
            metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label="yes"),
            1,
            lambda rows: metrics.fbeta_score(rows["target"], rows["prediction"], beta=2, pos_label="yes"),
        ),
        (
            "tier",
            metrics.cohen_kappa_score,
            1,
            lambda rows: metrics.cohen_kappa_score(rows["target"], rows["prediction"]),
        ),
    ],
)
def test_custom_metric_matches_its_direct_computation(customers, tmp_path, target, metric, sign, expected):
    frame = customers[["age", "plan", target]]
    result = api.compare(frame, target, models=["logistic"], metric=metric, output_dir=tmp_path, n_jobs=1, quiet=True)
    assert [*result.scores["logistic"]] == pytest.approx(score_each_fold(tmp_path, "logistic", expected))
    assert json.loads((tmp_path / "result.json").read_text())["scale"]["sign"] == sign
    assert api.load(tmp_path).scores.equals(result.scores)


@pytest.mark.parametrize(
    ("labels", "metric"),
    [
        (
            ["stay", "gone"],
            metrics.make_scorer(
                metrics.log_loss, greater_is_better=False, response_method="predict_proba", labels=["gone", "stay"]
            ),
        ),
        (["stay", "gone"], partial(metrics.log_loss, labels=["gone", "stay"])),
        ([1, 0], partial(metrics.average_precision_score, pos_label=0)),
        ([1, 2], metrics.make_scorer(metrics.average_precision_score, response_method="predict_proba", pos_label=1)),
    ],
)
def test_custom_metric_label_arguments_refer_to_the_original_labels(labels, metric):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1))
    targets = (x[:, 0] + rng.normal(size=200) > 0.6).astype(int)
    y, task = np.array(labels)[targets], Binary(tuple(map(str, labels)))
    model = LogisticRegression().fit(x, y)
    by_label = dict(zip(model.classes_, model.predict_proba(x).T, strict=True))
    if isinstance(metric, partial):
        expected = metric(y, by_label[metric.keywords.get("pos_label", model.classes_[1])])
    else:
        expected = metric(model, x, y)
    custom_metric = build_custom_metric(
        resolve_custom_metric(CustomMetric.parse({"_target_": metric}), Dataset("", x, targets, task)), task
    )
    assert custom_metric(np.column_stack([by_label[label] for label in labels]), targets) == pytest.approx(expected)
    assert custom_metric.is_error == (isinstance(metric, partial) and metric.func is metrics.log_loss)


def test_sample_weights_reach_the_test_set_and_estimator_works_in_an_ensemble(customers, tmp_path):
    X, y, w = customers[["age"]], customers["churn"], np.arange(240) % 3 + 1
    settings = {"weight": w[:160], "models": ["logistic"], "metric": "brier", "n_jobs": 1, "importance": False}
    with pytest.raises(api.InputError, match="test rows need theirs"):
        api.compare(X[:160], y[:160], test=(X[160:], y[160:]), **settings)
    result = api.compare(X[:160], y[:160], test=(X[160:], y[160:], w[160:]), output_dir=tmp_path, **settings)
    model = result.estimator()
    expected = metrics.brier_score_loss(y[160:] == "yes", model.predict_proba(X[160:])[:, 1], sample_weight=w[160:])
    assert result.models["mean"].item() == pytest.approx(expected)
    voting = VotingClassifier([("ours", model)]).fit(X[:160], y[:160])
    assert (voting.predict(X) == model.predict(X)).mean() > 0.9


def test_metric_target_drives_tuning_and_requires_trust(pairfold, table):
    metric = ["metric._target_=sklearn.metrics.fbeta_score", "metric.beta=3"]
    run = pairfold("compare", *table(), *FAST_OVERRIDES, *metric, "models.logistic.tune.trials=2")
    expected = score_each_fold(
        run.path, "mlp", lambda rows: metrics.fbeta_score(is_yes(rows), rows["prediction"] == "yes", beta=3)
    )
    assert run.scores()["mlp"] == pytest.approx(expected)
    trials = pd.read_csv(run.path / "logistic" / "trials.csv")
    assert (len(trials), trials["best"].sum(), {*trials["metric"]}) == (6, 3, {"fbeta_score"})
    assert "fbeta score" in pairfold("report", run.path, "margin=0.05").out
    assert "Brier" in pairfold("report", run.path, "metric=brier").out
    assert "--trust" in pairfold("reproduce", run.path, status=2).err


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        (lambda y, s: 1 / 0, "ZeroDivisionError"),
        (lambda y, s: np.nan, "returned nan"),
        (lambda y, s: 1, "the same score"),
    ],
)
def test_broken_metric_is_rejected_before_training(customers, tmp_path, metric, cause):
    with pytest.raises(api.InputError, match=cause):
        api.compare(
            customers[["age", "churn"]], "churn", models=["logistic"], metric=metric, output_dir=tmp_path / "run"
        )
    assert not (tmp_path / "run").exists()
