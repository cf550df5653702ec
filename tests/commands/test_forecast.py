"""The `recent` baseline, which is added to a run whose folds are in time order."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from pairfold import compare
from pairfold.baselines.recent import TIME_COLUMN, RecentMean
from pairfold.config.overrides import parse_override
from pairfold.config.plan import plan_runs
from pairfold.config.search_path import ConfigSearchPath
from pairfold.errors import InputError

pytestmark = pytest.mark.extended


def make_panel(seed=0, drift=1.0, noise=0.1):
    """Return shuffled weekly sales by store. Each store's mean follows a random walk with step size `drift`."""
    rng = np.random.default_rng(seed)
    store_means = rng.normal(100, 20, 12) + drift * rng.normal(size=(60, 12)).cumsum(0)
    weeks = pd.date_range("2021-01-04", periods=60, freq="7D")
    table = pd.DataFrame({"week": weeks.repeat(12), "store": np.tile(np.arange(12), 60)})
    table["weather"] = rng.choice(["sun", "rain", "snow"], len(table))
    return table.assign(sales=(store_means.ravel() + rng.normal(0, noise, len(table))).round(3)).sample(
        frac=1, random_state=0
    )


def fit_recent_mean(table, y, task="regression", **settings):
    X = table[["store", "weather"]].astype({"weather": "category"}).assign(**{TIME_COLUMN: table["week"].rank()})
    return RecentMean(task, **settings).fit(X, np.asarray(y)), X


@pytest.mark.parametrize("seed", range(5))
def test_auto_selects_entity_column_and_window(seed):
    drifting, stationary = make_panel(seed), make_panel(seed, drift=0, noise=5)
    short, long = (fit_recent_mean(table, table["sales"])[0].chosen_ for table in (drifting, stationary))
    assert short["by"] == long["by"] == ["store"]
    assert short["window"] in (1, 2, 4, 8) and long["window"] not in (1, 2, 4)
    assert fit_recent_mean(stationary, np.random.default_rng(seed).normal(size=len(stationary)))[0].by_ == []


def test_last_value_mean_and_unseen_entity_forecasts():
    table = make_panel().sort_values("week")
    for window, summary in ((1, "last"), ("all", "mean")):
        model, X = fit_recent_mean(table, table["sales"], by=["store"], window=window)
        expected = table.groupby("store")["sales"].transform(summary)
        assert model.predict(X) == pytest.approx(expected.to_numpy())
        assert model.predict(X[:1].assign(store=99)) == pytest.approx(expected.mean())


def test_recent_is_added_when_time_column_is_detected(pairfold):
    make_panel(drift=3).to_csv("sales.csv", index=False)
    arguments = ["cv.folds=2", "trainer.max_epochs=1", "model.n_estimators=5", "n_jobs=1"]
    run = pairfold("compare", "sales.csv", "--target", "sales", *arguments)
    recent = run.result["models"]["recent"]
    assert run.result["design"]["by_time"] and recent["kind"] == "baseline" and "recent" in run.out
    assert recent["mean"] < 0.7 * run.result["chance"] and recent["chosen"][-1]["by"] == ["store"]

    (run.path / "recent" / "scores.json").unlink()
    assert pairfold("resume", run.path).scores() == run.scores()
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    del config["models"]["recent"]
    shutil.rmtree(run.path / "recent")
    (run.path / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    assert "recent" not in pairfold("resume", run.path).scores()


def test_time_order_models_extend_only_the_default_models(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text("# @package _global_\nmodels: [mlp, logistic]\n")
    search_path = ConfigSearchPath(tmp_path)

    def list_added_models(*arguments):
        run_plan = plan_runs("compare", [parse_override(override, search_path) for override in arguments], search_path)
        return [name for models in run_plan.in_time_order.values() for name in models()]

    assert list_added_models() == list_added_models("tune.trials=3") == ["recent"]
    assert (
        list_added_models("models=[mlp,logistic]")
        == list_added_models("model=mlp")
        == list_added_models("experiment=mine")
        == []
    )
    assert list_added_models("time_order_models=[]") == [] and list_added_models(
        "time_order_models=[logistic,mlp]"
    ) == ["mlp"]
    with pytest.raises(InputError, match="time_order_models"):
        list_added_models("time_order_models=[recent]", "models=[mlp]")


@pytest.mark.parametrize("is_classification", [False, True])
def test_recent_ignores_test_targets_and_predicts_from_latest_rows(pairfold, is_classification):
    table = make_panel()
    table["sales"] = np.where(table["sales"] > 100, "high", "low") if is_classification else table["sales"]
    table.to_csv("sales.csv", index=False)
    arguments = [
        "--target",
        "sales",
        "model=recent",
        "dataset.time=week",
        "dataset.drop=[week]",
        "cv.folds=2",
        "n_jobs=1",
    ]
    run = pairfold("train", "sales.csv", *arguments, "probes=[monotone]")
    assert run.result["probes"]["monotone"]["recent"]["change"] == 0

    def read_predictions(run):
        return pd.read_parquet(run.path / "recent" / "predictions.parquet").drop(columns="target")

    def predict_with_shuffled_targets(rows):
        changed = table.reset_index(drop=True)
        changed.loc[rows, "sales"] = np.random.default_rng(0).permutation(changed.loc[rows, "sales"].to_numpy())
        changed.to_csv("changed.csv", index=False)
        return read_predictions(pairfold("train", "changed.csv", *arguments))

    original = read_predictions(run)
    assert predict_with_shuffled_targets(original.query("fold == 1")["row"]).equals(original)
    assert not predict_with_shuffled_targets(original.query("fold == 0")["row"]).equals(
        original
    )  # which the next fold trains on

    latest = table[table["week"] == table["week"].max()]
    latest[["weather", "store"]].to_csv("new.csv", index=False)
    assert "all rows" in pairfold("predict", run.path, "new.csv", "--out", "out.csv").out
    Path("sales.csv").unlink()
    pairfold("predict", run.path, "new.csv", "--out", "again.csv")
    out = pd.read_csv("again.csv")
    assert out.equals(pd.read_csv("out.csv"))
    if is_classification:
        assert (out["prediction"] == latest["sales"].to_numpy()).mean() > 0.8
    else:
        assert (out["prediction"] - latest["sales"].to_numpy()).abs().mean() < 1.5


@pytest.mark.parametrize(
    ("override", "message"),
    [("dataset.time=null", "time order"), ("model.by=[stor]", "'store'"), ("model.window=0", "window")],
)
def test_invalid_recent_settings_are_rejected(pairfold, override, message):
    make_panel().to_csv("sales.csv", index=False)
    run = pairfold("train", "sales.csv", "--target", "sales", "model=recent", "dataset.time=week", override, status=2)
    assert message in run.err and not run.path.exists()


@pytest.mark.parametrize("stack", [True, False])
def test_a_net_learns_from_the_latest_rows(tmp_path, stack):
    """A product is launched in the validation period, so only those rows show its effect."""
    rng, days = np.random.default_rng(0), np.arange(500)
    table = pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"), "x": rng.normal(size=500)})
    table["product"] = np.where((days >= 345) & (rng.random(500) < 0.5), "new", "old")
    table["y"] = 3 * table["x"] + 2 * (table["product"] == "new") + rng.normal(0, 0.1, 500)
    overrides = ["trainer.max_epochs=15", "optimizer.lr=0.01", "regularization.dropout=0.0"]
    settings = {"time": "day", "drop": ["day"], "stack": stack, "importance": False, "output_dir": tmp_path / "run"}
    result = compare(table[:400], "y", test=table[400:], models=["mlp"], overrides=overrides, quiet=True, **settings)
    assert result.models.loc["mlp", "mean"] < 0.7  # above 1.3 without the effect
    assert result.score(table[400:]) == pytest.approx(result.models.loc["mlp", "mean"], rel=1e-5)
