"""The Python API on any container: predictions, the standalone estimator, intervals and permutation importance."""

import pickle
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import pairfold as package
from pairfold.inference import fold_models, importance
from pairfold.stats.conformal import ConformalResiduals

pytestmark = pytest.mark.extended

FAST_SETTINGS = {"n_jobs": 1, "quiet": True, "group": None, "time": None}
DEFAULT_MODELS = ["wave_mlp", "logistic", "extra_trees", "lightgbm"]


def make_shoppers(n, seed):
    """Return features, labels and a regression target that depend on `age`, `plan` and the weekday of `joined`.

    The minority class sorts first, and has a leading space.
    """
    rng = np.random.default_rng(seed)
    joined = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D")
    X = pd.DataFrame(
        {
            "age": rng.normal(40, 10, n).round(1),
            "noise": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n).round(3)),
            "plan": rng.choice(["basic", "plus", "pro"], n),
            "joined": joined.strftime("%Y-%m-%d"),
        },
        index=pd.Index([f"s{seed}-{i}" for i in rng.permutation(n)], name="shopper"),
    )
    signal = (X["age"] - 40) / 5 + 2.0 * (X["plan"] == "pro") + 0.6 * (joined.day_of_week - 3) + rng.normal(0, 0.5, n)
    return X, pd.Series(np.where(signal > 2, " gone", "stays"), X.index, name="fate"), np.exp(signal / 4)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    X, y, _ = make_shoppers(400, 0)
    arguments = ["trainer.max_epochs=8", "model.n_estimators=20", "bag=2"]
    path = tmp_path_factory.mktemp("classification") / "run"
    return package.compare(
        X, y, cv=3, metric="balanced_accuracy", overrides=arguments, output_dir=path, **FAST_SETTINGS
    )


@pytest.fixture(scope="module")
def regression_result(tmp_path_factory):
    """A regression run on arrays, with a skewed, heteroscedastic target."""
    X, _, amount = make_shoppers(1000, 1)
    pipeline = make_pipeline(make_column_transformer(("passthrough", [0])), LinearRegression())
    models = {"lightgbm": "model=lightgbm model.n_estimators=60", "piped": pipeline}
    path = tmp_path_factory.mktemp("amounts") / "run"
    return package.compare(X.to_numpy(), amount.tolist(), cv=4, models=models, output_dir=path, **FAST_SETTINGS)


@pytest.fixture(scope="module")
def new_data():
    return make_shoppers(60, 2)


def test_predictions_keep_original_labels_and_index(result):
    X, y, _ = make_shoppers(400, 0)
    assert len(result.scores) == 3 and list(result.predictions["model"].unique()) == DEFAULT_MODELS
    table = result.predictions.query("model == 'logistic'")
    assert table.index.equals(X.index) and table.index.name == "shopper" and (table["target"] == y).all()
    by_fold = [metrics.balanced_accuracy_score(f["target"], f["prediction"]) for _, f in table.groupby("fold")]
    assert by_fold == pytest.approx(result.scores["logistic"].tolist())
    reloaded = package.load(result.path).predictions.query("model == 'logistic'")
    assert reloaded.index.tolist() == list(range(400)) and reloaded["target"].tolist() == y.tolist()


def test_every_container_gives_the_same_predictions(result, new_data):
    X = new_data[0]
    expected = result.predict(X)
    assert expected.index.equals(X.index)
    frame, arrow = pl.from_pandas(X), pa.Table.from_pandas(X, preserve_index=False)
    for rows in (frame, frame.lazy(), arrow, X.to_numpy(), X.to_numpy().tolist(), X.to_dict("records")):
        assert result.predict(rows).equals(expected.reset_index(drop=True)), type(rows)
    for row in (X.iloc[3], X.iloc[3].to_dict()):
        assert result.predict(row)["p_stays"].item() == pytest.approx(expected["p_stays"].iloc[3], abs=1e-6)
    with pytest.raises(package.InputError, match="need the 4 of training, in order: age, noise"):
        result.predict(X.to_numpy()[:, 1:])


def test_polars_and_array_settings_match_pandas(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, _ = make_shoppers(90, 3)
    codes, shops = (y == "stays").map({True: "0", False: "1"}), np.arange(90) // 3
    settings = {**FAST_SETTINGS, "cv": 2, "models": ["logistic"], "importance": False}
    from_pandas = package.compare(X.assign(y=codes, shop=shops), "y", **settings | {"group": "shop"})
    from_polars = package.compare(pl.from_pandas(X), pa.array(codes), **settings | {"group": shops})
    assert from_polars.scores.equals(from_pandas.scores) and from_polars.report_data.result["design"]["n_groups"] == 30
    assert set(package.load(from_polars.path).estimator().predict(X.to_numpy())) == {"0", "1"}
    assert not list(from_polars.path.glob("*/importance.json"))


@pytest.mark.parametrize(
    ("make_arguments", "message"),
    [
        (lambda X, y: ((X, y[:-1]), {}), "one value for each of the 60 rows"),
        (lambda X, y: ((X, y.iloc[::-1]), {}), "another order"),
        (lambda X, y: ((X.assign(fate=1), y), {}), "other values"),
        (lambda X, y: ((X,), {}), r"compare\(X, y\)"),
        (lambda X, y: ((np.zeros((60, 2, 2)), y), {}), "TensorDataset"),
        (lambda X, y: (("rows.csv", y), {}), "name of one of its columns"),
        (lambda X, y: ((X, y), {"cv": KFold()}), "`group` or `time`"),
        (lambda X, y: ((X, y), {"scoring": "f1"}), "`metric`"),
        (lambda X, y: ((X, y), {"sample_weight": y}), "`weight`"),
    ],
)
def test_invalid_call_error_suggests_the_fix(new_data, make_arguments, message):
    positional, settings = make_arguments(*new_data[:2])
    with pytest.raises(package.InputError, match=message):
        package.compare(*positional, **settings)


@pytest.mark.parametrize("model", [*DEFAULT_MODELS, "blend"])
def test_estimator_matches_result_predict(result, new_data, model):
    X, y, _ = new_data
    table, estimator = result.predict(X, model=model), pickle.loads(pickle.dumps(result.estimator(model)))
    assert is_classifier(estimator) and estimator.classes_.tolist() == [" gone", "stays"]
    assert np.array_equal(estimator.predict_proba(X), table[["p_gone", "p_stays"]])
    assert np.array_equal(estimator.predict(X), table["prediction"])
    assert metrics.get_scorer("roc_auc")(estimator, X, y) > 0.8
    assert result.score(X.assign(fate=y), model=model) == pytest.approx(
        metrics.balanced_accuracy_score(y, table["prediction"])
    )
    single_row_probabilities = np.vstack([estimator.predict_proba(X.iloc[[i]]) for i in range(8)])
    assert single_row_probabilities == pytest.approx(estimator.predict_proba(X[:8]), abs=1e-6)


def test_default_net_uses_single_row_fast_path(result, new_data):
    (estimator := result.estimator("wave_mlp")).predict(new_data[0][:1])
    assert all(model._single_row_forward.is_equivalent for model in estimator.models_["wave_mlp"])


@pytest.mark.parametrize("model", DEFAULT_MODELS)
def test_single_row_prediction_is_fast_and_reloads_nothing(result, new_data, model, monkeypatch):
    def time_prediction(i):
        row, start = new_data[0].iloc[[i]], time.thread_time()
        result.predict(row, model=model)
        return time.thread_time() - start

    time_prediction(0)
    monkeypatch.delattr(fold_models, "load_model")
    assert min(map(time_prediction, range(8))) < 0.01


@pytest.mark.parametrize(
    "check",
    [
        *("check_estimator_cloneable", "check_estimator_repr", "check_no_attributes_set_in_init", "check_mixin_order"),
        *("check_get_params_invariance", "check_set_params", "check_valid_tag_types", "check_estimators_unfitted"),
        *("check_do_not_raise_errors_in_init_or_set_params", "check_parameters_default_constructible"),
    ],
)
def test_data_independent_scikit_learn_checks_pass(result, regression_result, check):
    for estimator in (result.estimator("logistic"), regression_result.estimator("lightgbm")):
        getattr(estimator_checks, check)(type(estimator).__name__, clone(estimator))


def test_clone_is_unfitted_and_fits_only_given_rows(result, new_data):
    X, y, _ = new_data
    before, copy = result.predict(X, model="logistic"), clone(result.estimator("logistic"))
    with pytest.raises(NotFittedError):
        copy.predict(X)
    flipped = y.map({" gone": "stays", "stays": " gone"})
    assert (copy.fit(X, flipped).predict_proba(X)[:, 0] > 0.5).tolist().count(True) > 30 > (y == " gone").sum()
    assert result.predict(X, model="logistic").equals(before)
    with pytest.raises(package.InputError, match="not a class of the run"):
        copy.fit(X, y.str.upper() + "!")


CUSTOM_CODE = """
from sklearn.naive_bayes import GaussianNB
def halved(X):
    return X / 2
class Mine(GaussianNB):
    def predict_proba(self, X):
        return super().predict_proba(halved(X))
"""
SERVICE = """
import pickle, sys, pandas as pd
print(pickle.load(open("model.pkl", "rb")).predict_proba(pd.read_csv("churn.csv")).tolist(), "torch" in sys.modules)
"""


def test_pickled_estimator_needs_neither_run_nor_user_modules(pairfold, table, monkeypatch):
    Path("mine").mkdir()
    Path("mine/deleted_module.py").write_text(CUSTOM_CODE)
    monkeypatch.syspath_prepend("mine")
    arguments = [
        "model=estimator",
        "model._target_=deleted_module.Mine",
        "+model.var_smoothing=1e-3",
        "importance=false",
    ]
    run = pairfold("train", *table(folds=False), "cv=2", *arguments, "n_jobs=1")
    estimator = package.load(run.path, trust=True).estimator()
    Path("model.pkl").write_bytes(pickle.dumps(estimator))
    for directory in ("mine", run.path):
        shutil.rmtree(directory)
    served = subprocess.run([sys.executable, "-c", SERVICE], capture_output=True, text=True)
    assert served.stdout == f"{estimator.predict_proba('churn.csv').tolist()} False\n", served.stderr


def test_predict_command_reports_threshold_and_scores_labelled_file(pairfold, result, new_data):
    X, y, _ = new_data
    X.assign(FATE=y.str.upper().mask(np.arange(60) < 2, "moved")).to_csv("new.csv", sep=";", decimal=",")
    arguments = ["predict", result.path, "new.csv", "--out", "out.csv", "--model", "logistic"]
    threshold = float(re.search(r"threshold ([\d.]+\d)", pairfold(*arguments).out)[1])
    out = pd.read_csv("out.csv")
    assert (out["prediction"] == "gone").equals(out["p_gone"] > threshold) and threshold != 0.5
    output, out = pairfold(*arguments, "--threshold", "0.9").out, pd.read_csv("out.csv")
    assert (out["prediction"] == "gone").equals(out["p_gone"] > 0.9) and "threshold 0.9." in output
    score = metrics.balanced_accuracy_score(y.str.strip()[2:], out["prediction"][2:])
    assert f"is {score:.4g} on 58 rows; left out: 2 rows" in output
    X.to_csv("new.csv")
    assert "Against" not in pairfold(*arguments).out
    assert "between 0 and 1" in pairfold(*arguments, "--threshold", "30", status=2).err
    assert "regression" in pairfold(*arguments, "--interval", "0.9", status=2).err


def test_blend_is_the_weighted_mean_of_all_models(result, regression_result, new_data):
    names, weights = zip(*result.verdict["blend"]["weights"].items(), strict=True)
    assert set(names) == set(DEFAULT_MODELS) and min(weights) >= 0 and sum(weights) == pytest.approx(1)
    expected = np.average([result.predict(new_data[0], model=name)["p_gone"] for name in names], 0, weights)
    assert result.predict(new_data[0], model="blend")["p_gone"].tolist() == pytest.approx(expected)
    thresholds = [result.estimator(name).inference_spec.thresholds for name in names]
    assert result.estimator("blend").inference_spec.thresholds == pytest.approx(np.average(thresholds, 0, weights))
    with pytest.raises(package.InputError, match="no blend"):
        regression_result.estimator("blend")


def test_intervals_cover_new_rows_at_nominal_level(pairfold, regression_result):
    X, _, amount = make_shoppers(3000, 4)
    table = regression_result.predict(X.to_numpy(), interval=0.9)
    assert 0.87 < ((table["low"] <= amount.to_numpy()) & (amount.to_numpy() <= table["high"])).mean() < 0.94
    assert np.array_equal(regression_result.estimator().predict_interval(X.to_numpy(), 0.9), table[["low", "high"]])
    X[:5].set_axis(["x0", "x1", "x2", "x3"], axis=1).assign(y=amount).to_csv("new.csv", index=False)
    arguments = ["predict", regression_result.path, "new.csv", "--trust", "--out", "out.csv"]
    output = pairfold(*arguments, "--interval", "0.9").out
    assert pd.read_csv("out.csv").to_numpy() == pytest.approx(table[:5].to_numpy())
    assert f"RMSE is {metrics.root_mean_squared_error(amount[:5], table['prediction'][:5]):.4g} on 5 rows" in output
    assert "at least 19,999 scored rows" in pairfold(*arguments, "--interval", "0.9999", status=2).err
    assert "two classes" in pairfold(*arguments, "--threshold", "0.5", status=2).err


@pytest.mark.parametrize("n_rows", [19, 100, 2000])
def test_intervals_are_calibrated_at_any_size_and_adapt_to_variance(n_rows):
    rng = np.random.default_rng(n_rows)

    def draw_sample(n):
        return (predictions := rng.lognormal(size=n)), predictions * rng.lognormal(0, 0.5, n)

    (predictions, targets), covered = draw_sample(4000), []
    for _ in range(200):
        low, high = ConformalResiduals.from_predictions(*draw_sample(n_rows)).compute_intervals(predictions, 0.9)
        covered.append((low <= targets) & (targets <= high))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)
    if n_rows > 1000:  # a constant width would cover only half of the top decile
        assert np.mean(covered, 0)[predictions > np.quantile(predictions, 0.9)].mean() > 0.85


def test_importance_ranks_informative_source_columns(result):
    table = result.importance("logistic")
    assert list(table) == ["drop", "low", "high"] and table["drop"].is_monotonic_decreasing
    assert table.index[0] == "age" and set(table.index) == {"age", "noise", "plan", "joined"}
    assert table.loc["age", "low"] > 0 and table.loc["noise", "low"] < 0 < table.loc["noise", "high"]
    assert table.loc["joined", "drop"] > 0.02  # through its weekday
    page, stored = (result.path / "report.html").read_text(), package.load(result.path)
    assert "Feature importance" in page
    for name in (result.verdict["net"], result.verdict["baseline"]):  # these need no training data
        assert f"{stored.importance(name).loc['age', 'drop']:.3f} (" in page
    assert stored.importance().equals(result.importance(rows=400))


def test_importance_is_positive_for_error_metric_and_permutes_raw_columns(regression_result):
    drops = regression_result.importance("piped")["drop"]
    assert drops["x0"] > 0 and (drops.drop("x0") == 0).all()


@pytest.mark.parametrize("message", ["ZeroDivisionError", "too many columns", "too slowly"])
def test_importance_failure_is_logged_and_not_raised(tmp_path, monkeypatch, capfd, message):
    patches = {
        "ZeroDivisionError": (importance.PermutationImportance, "score_permutations", lambda *_: 1 / 0),
        "too many columns": (importance, "ROW_BUDGET_BOUNDS", (10, 10)),
        "too slowly": (importance.PermutationImportance, "score_permutations", lambda *_: time.sleep(60)),
    }
    monkeypatch.setattr(*patches[message])
    monkeypatch.setattr(importance, "MIN_TIMEOUT_SECONDS", 0 if message == "too slowly" else 60)
    monkeypatch.setattr(importance, "TIMEOUT_FRACTION", 0)
    X, _, amount = make_shoppers(300, 1)
    result = package.compare(X, amount, cv=2, models=["logistic"], output_dir=tmp_path / "run", **FAST_SETTINGS)
    assert message in capfd.readouterr().err and not (result.path / "logistic" / "importance.json").exists()


def test_confusion_matrix_counts_each_row_once_at_run_threshold(result):
    table, thresholds = (
        result.predictions.query("model == 'logistic'"),
        result.estimator("logistic").inference_spec.thresholds,
    )
    [[tn, fp], [fn, tp]] = metrics.confusion_matrix(table["target"] == " gone", table["p_gone"] > thresholds[1])
    cells = re.sub(r"(\s*<[^>]+>\s*)+", "|", (result.path / "report.html").read_text())
    assert f"|logistic|{thresholds[1]:.3g}|{tp}|{fp}|{fn}|{tn}|" in cells
