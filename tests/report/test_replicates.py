"""Seeds as replicates: their settings in the result, the reports, the exports and the predictions."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy import stats

from pairfold import load
from pairfold.report.formatting import format_score
from pairfold.spec.metric_info import get_metric_info
from pairfold.stats.fold_scores import FoldScores
from pairfold.stats.paired import FoldDesign, PairedTest
from pairfold.store.model_sources import remove_seed_overrides

pytestmark = pytest.mark.extended

SETTINGS = ["mlp,optimizer=sgd", "mlp,optimizer=adam", "logistic"]


def read_result(run):
    return json.loads((run / "result.json").read_text())


@pytest.fixture(scope="module")
def seed_run(make_run):
    sweep = ["-m", "optimizer=sgd,adam", "seed=range(3)"]
    return make_run("compare", "regression", "models=[mlp,logistic]", *sweep, "probes=[noise]")


@pytest.fixture(scope="module")
def new_rows(seed_run):
    return pd.read_csv(seed_run.parent / "<i>table.csv").head(30)


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("mlp,seed=10,optimizer=sgd", "mlp,optimizer=sgd"),
        ("seed=0,optimizer=sgd", "optimizer=sgd"),
        ("mlp,models.mlp.seed=1", "mlp"),
        ("forest,+model.random_state=3", "forest"),
        ("mlp,model.n_seed=2,model.hidden=[8,8]", "mlp,model.n_seed=2,model.hidden=[8,8]"),
    ],
)
def test_setting_name_lacks_only_the_seeds(label, expected):
    assert remove_seed_overrides(label) == expected


@pytest.mark.parametrize("seed", range(5))
def test_interval_is_welchs_if_only_the_seeds_vary(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(10, 1, 3), rng.normal(10, 2, 2)
    test = PairedTest(FoldDesign([80] * 5, [20] * 5, 5, 100, 100), get_metric_info("rmse"), np.ones(5, bool))
    settings = [FoldScores.from_replicates([FoldScores([[mean] * 21] * 5) for mean in means]) for means in (a, b)]
    assert test.compute_difference(*settings).p == pytest.approx(stats.ttest_ind(a, b, equal_var=False).pvalue)
    assert test.compute_difference(*settings).is_seed_dominated


@pytest.mark.parametrize("seed", range(5))
def test_seed_variance_never_narrows_an_interval(seed):
    rng = np.random.default_rng(seed)
    test = PairedTest(FoldDesign([80] * 3, [20] * 3, 3, 60, 60), get_metric_info("rmse"), np.ones(3, bool))
    folds, reference = rng.normal(10, 1, (3, 3)), FoldScores(rng.normal(10, 1, (3, 3)).tolist())
    half_widths = []
    for std in (0, 0.1, 0.3, 1, 3):
        setting = FoldScores.from_replicates([FoldScores((folds + shift).tolist()) for shift in (-std, 0, std)])
        half_widths.append(test.compute_difference(setting, reference).compute_half_width())
    assert half_widths == sorted(set(half_widths))
    assert half_widths[0] == pytest.approx(
        test.compute_difference(FoldScores(folds.tolist()), reference).compute_half_width()
    )


def test_result_compares_settings_and_keeps_each_job(seed_run):
    result = read_result(seed_run)
    assert sorted(result["replicates"]) == sorted(SETTINGS)
    assert len(result["models"]) == 9
    for name, setting in result["replicates"].items():
        assert setting["models"] == [f"{name},seed={seed}" for seed in range(3)]
        means = [result["models"][job]["mean"] for job in setting["models"]]
        assert (setting["mean"], setting["std"]) == pytest.approx((np.mean(means), np.std(means, ddof=1)))
    assert result["replicates"]["logistic"]["std"] == 0
    assert len(result["pairs"]) == 3
    assert {pair[side] for pair in result["pairs"] for side in "ab"} == set(SETTINGS) == set(result["probes"]["noise"])
    assert result["verdict"]["sentence"].startswith("Use ridge to predict")
    assert "seed=" not in json.dumps([result["verdict"], result["caveats"]])


def test_terminal_page_and_tables_show_mean_and_std(seed_run, pairfold):
    result = read_result(seed_run)
    setting = result["replicates"]["mlp,optimizer=adam"]
    mean, std = format_score(setting["mean"], result), format_score(setting["std"], result)
    row = next(line for line in repr(load(seed_run)).splitlines() if line.startswith("mlp,optimizer=adam  "))
    assert f"{mean} ± {std}" in row
    page = BeautifulSoup((seed_run / "report.html").read_text(), "html.parser")
    assert row.split()[-2:] == ["3", "stacked"]
    assert {f"{mean} ± {std}", "stacked"} <= {cell.text for cell in page.table.find_all("td")}
    assert rf"{mean} $\pm$ {std}" in pairfold("report", seed_run, "--table", "latex").out
    assert f"{mean} ± {std}" in pairfold("report", seed_run, "--table", "markdown").out
    table = pd.read_csv(io.StringIO(pairfold("report", seed_run, "--table", "csv").out), index_col="model")
    assert table.loc["mlp,optimizer=adam", ["std", "seeds"]].tolist() == pytest.approx([setting["std"], 3])


def test_setting_predicts_with_the_average_of_its_seeds(seed_run, new_rows, pairfold):
    result, name = load(seed_run), "mlp,optimizer=adam"
    by_seed = [result.predict(new_rows, model=job)["prediction"] for job in result.replicates["models"][name]]
    expected = np.mean(by_seed, 0)
    assert not np.allclose(by_seed[0], expected)
    np.testing.assert_allclose(result.predict(new_rows, model=name)["prediction"], expected)
    np.testing.assert_allclose(result.estimator(name).predict(new_rows), expected)
    assert result.score(new_rows, model=name) == pytest.approx(np.sqrt(np.mean((expected - new_rows["y"]) ** 2)))
    new_rows.to_csv("new.csv", index=False)
    printed = pd.read_csv(io.StringIO(pairfold("predict", seed_run, "new.csv", "--model", name).out))
    np.testing.assert_allclose(printed["prediction"], expected, rtol=1e-5)
    assert result.predict(new_rows).equals(result.predict(new_rows, model="ridge"))
    assert result.importance().equals(result.importance("logistic,seed=0"))


def test_single_job_is_a_setting_and_seeds_share_their_weight_in_the_blend(make_run, new_rows):
    run = make_run("compare", "regression", "models=[mlp,logistic]", "-m", "models.mlp.seed=0,1,2", "importance=false")
    result = load(run)
    assert read_result(run)["replicates"]["logistic"].items() >= {"models": ["logistic"], "std": None}.items()
    net, baseline, blend = (result.predict(new_rows, model=name)["prediction"] for name in ("mlp", "logistic", "blend"))
    weights = result.verdict["blend"]["weights"]
    np.testing.assert_allclose(blend, weights["mlp"] * net + weights["logistic"] * baseline)


def test_failed_seed_leaves_its_setting_without_a_score(seed_run, copy_run, render_report):
    run = copy_run(seed_run)
    (run / "mlp,optimizer=adam,seed=1" / "error.txt").write_text("the loss diverged")
    result = load(run)
    assert result.verdict["missing"] == ["mlp,optimizer=adam"]
    assert result.errors == {"mlp,optimizer=adam,seed=1": "the loss diverged"}
    assert "1 of 3 failed" in render_report(run).header.text


def test_runs_that_differ_only_in_seed_are_replicates(make_run, pairfold, tmp_path, capfd):
    def train(name, *overrides):
        run = make_run("compare", "binary", "models=[mlp,logistic]", "importance=false", *overrides)
        capfd.readouterr()
        return shutil.move(run, tmp_path / name)

    def report(*runs):
        return pd.read_csv(io.StringIO(pairfold("report", *runs, "--table", "csv").out), index_col="model")

    a, b, c = train("a"), train("b", "models.mlp.seed=1"), train("c", "seed=2", "optimizer.lr=0.1")
    assert report(a, b)["seeds"].to_dict() == {"mlp": 2, "logistic": 1}
    means = [read_result(run)["models"]["mlp"]["mean"] for run in (a, b)]
    assert report(a, b).loc["mlp", ["mean", "std"]].tolist() == pytest.approx([np.mean(means), np.std(means, ddof=1)])
    assert report(a, b, c)["seeds"].to_dict() == {"a+b/mlp": 2, "c/mlp": 1, "logistic": 2}
    assert "seeds" not in report(a, shutil.copytree(a, tmp_path / "copy"))


def test_seeds_get_the_same_adaptive_repeats(make_run):
    sweep = [
        "compare",
        "multiclass",
        "models=[mlp,logistic]",
        "-m",
        "seed=0,1",
        "importance=false",
        "trainer.max_epochs=30",
    ]
    margin = 0.99 * read_result(make_run(*sweep))["verdict"]["at_stake"]  # undecided, but nearly `no_relevant_gain`
    result = read_result(make_run(*sweep, "cv.repeats=auto", f"margin={margin}"))
    for setting in result["replicates"].values():
        assert {len(result["models"][job]["scores"]) for job in setting["models"]} == {len(setting["scores"])}
    assert len(result["replicates"]["mlp"]["scores"]) > 3


def test_ranks_across_datasets_are_of_settings(pairfold, customers):
    for name, target in (("a", "churn"), ("b", "value")):
        customers[["age", "plan"]].assign(y=customers[target]).to_csv(f"{name}.csv", index=False)
    overrides = ["models=[logistic,extra_trees]", "model.n_estimators=5", "cv=2", "importance=false", "n_jobs=1"]
    run = pairfold("compare", "-m", "a.csv", "b.csv", "--target", "y", "seed=0,1", *overrides)
    assert set(run.result["across"]["ranks"]) == {"logistic", "extra_trees"}
    assert pairfold("report", run.path, "--table", "latex").out.count(r"$\pm$") == 4
    table = pd.read_csv(io.StringIO(pairfold("report", run.path, "--table", "csv").out), index_col="dataset")
    assert table.loc["b", "extra_trees std"] == pytest.approx(
        read_result(run.path / "b")["replicates"]["extra_trees"]["std"]
    )
