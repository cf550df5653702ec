"""Comparisons across several datasets: files, suites, sweeps and stored runs."""

import json
import shutil
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pytest
import yaml
from bs4 import BeautifulSoup

import pairfold as package
from pairfold.config.search_path import ConfigSearchPath
from pairfold.config.suite import build_file_datasets, load_suite_datasets
from pairfold.report import page as run_page
from pairfold.report.across.aggregate import AcrossReportData
from pairfold.report.report_data import ReportData
from pairfold.store.run_directory import RunDirectory

pytestmark = pytest.mark.extended

NAMES = ["north/train", "south/train", "r&d_50%", "=1+1", "[e]", "copy"]


@pytest.fixture(autouse=True)
def skip_run_plots(monkeypatch):
    """Skip the plots of each run's page, which take most of the time and have their own tests."""
    monkeypatch.setattr(run_page, "PARTS", ())


@pytest.fixture
def sweep_copy(sweep, tmp_path):
    return Path(shutil.copytree(sweep, tmp_path / "copy of it"))


def read_across_result(directory):
    return json.loads((directory / "result.json").read_text())["across"]


def read_links(page):
    links = BeautifulSoup(page.read_text(), "html.parser").find_all("a")
    return {link.text: page.parent / unquote(link["href"]) for link in links}


def test_several_files_give_one_result(sweep):
    across = read_across_result(sweep)
    assert [*across["runs"]] == NAMES and across["n_datasets"] == 5 and across["verdicts"] == {"no_verdict": 5}
    assert across["ranks"] == {"logistic": 1, "weak": 2} and across["p"] == 2 / 2**5
    caveats = " ".join(across["caveats"])
    assert "among 2 models that takes 6" in caveats and "count once" in caveats
    links = read_links(sweep / "report.html")
    assert [*links] == NAMES and len({*links.values()}) == 6 and all(map(Path.is_file, links.values()))
    assert 'aria-label="Critical difference"' in (sweep / "report.html").read_text()


def test_progress_names_the_dataset(pairfold, data_directory, fast_overrides):
    err = pairfold(
        "compare", data_directory / "=1+1.csv", data_directory / "[e].csv", "--target", "y", *fast_overrides
    ).err
    assert "weak on [e] done" in err and "logistic on =1+1 done" in err


def test_caveat_lists_the_datasets_that_used_ridge(pairfold, sweep, data_directory, fast_overrides):
    regression_run = pairfold(
        "compare", shutil.copy(data_directory / "copy.csv", "sizes.csv"), "--target", "x0", *fast_overrides
    )
    caveats = pairfold("report", sweep, regression_run.path, "output_dir=joined").result["across"]["caveats"]
    assert "logistic stands for ridge regression on the regression tasks: sizes." in caveats
    assert not any("ridge" in caveat for caveat in read_across_result(sweep)["caveats"])


def test_load_opens_a_directory_of_runs(sweep, data_directory):
    results = package.load(sweep)
    assert results.across == read_across_result(sweep) and results.ranks.to_dict() == {"logistic": 1, "weak": 2}
    assert results.scores.loc["=1+1"].to_dict() == results["=1+1"].models["mean"].to_dict()
    assert len(results["copy"].predict(data_directory / "copy.csv")) == 120 and "mean rank" in repr(results)


def test_report_ranks_separate_runs_without_changing_their_results(pairfold, sweep_copy):
    runs = [directory.path for directory in RunDirectory(sweep_copy).list_runs().values()]
    joined = pairfold("report", *runs, runs[0], "output_dir=joined")
    assert all(
        joined.result["across"][key] == read_across_result(sweep_copy)[key] for key in ("ranks", "p", "n_datasets")
    )
    assert all(map(Path.is_file, read_links(joined.path / "report.html").values()))
    assert "too few for any test" in " ".join(pairfold("report", *runs[:2]).out.split())
    before = (sweep_copy / "result.json").read_bytes()
    assert "Chosen afterwards" in pairfold("report", sweep_copy, "metric=log_loss").out
    assert {page.name for page in read_links(sweep_copy / "report-log_loss.html").values()} == {"report-log_loss.html"}
    assert (sweep_copy / "result.json").read_bytes() == before and read_across_result(sweep_copy)["ranks"][
        "logistic"
    ] == 1


def test_failed_model_ranks_last_and_interrupted_dataset_is_excluded(
    pairfold, sweep, sweep_copy, data_directory, tmp_path
):
    directories = RunDirectory(sweep_copy).list_runs()
    for name in NAMES[:2]:
        shutil.rmtree(directories[name].get_model_directory("logistic"))
    directories[NAMES[0]].record_failure("logistic", "it diverged")
    output = pairfold("report", sweep_copy).out
    across = read_across_result(sweep_copy)
    assert across["ranks"] == {"logistic": 5 / 4, "weak": 7 / 4} and [*across["left_out"]] == [NAMES[1]]
    assert "ranks last" in output and "unfinished" in output

    moved = shutil.copytree(data_directory, tmp_path / "moved")
    assert "must be the directory" in pairfold("resume", sweep_copy, f"dataset.path={moved / 'copy.csv'}", status=2).err
    (moved / "south/train.csv").rename(moved / "aside")
    assert "south/train: " in pairfold("resume", sweep_copy, f"dataset.path={moved}", status=2).err
    (moved / "aside").rename(moved / "south/train.csv")
    resumed = pairfold("resume", sweep_copy, f"dataset.path={moved}").result["across"]
    assert (
        resumed["ranks"] == read_across_result(sweep)["ranks"]
        and resumed["caveats"] == read_across_result(sweep)["caveats"]
    )


def test_suite_sets_target_and_settings_per_dataset(pairfold, customers, tmp_path):
    customers[["age", "plan", "churn", "value"]].assign(day=range(240)).to_csv("my shop.csv", index=False)
    (tmp_path / "mine/suite").mkdir(parents=True)
    two_models = "models=[logistic,lightgbm] models.lightgbm.model.n_estimators=2"
    lines = {
        "churn": f"'my shop.csv' --target churn dataset.drop=[value] {two_models}",
        "churn_auc": f"'my shop.csv' --target churn dataset.drop=[value,plan] metric=roc_auc {two_models}",
        "value": "'my shop.csv' --target value dataset.time=day models=[logistic,lightgbm,recent] effort=quick",
    }
    (tmp_path / "mine/suite/shop.yaml").write_text(yaml.safe_dump({"folder": "???", "datasets": lines}))
    arguments = ["compare", "-cd", "mine", "suite=shop", "cv.folds=2", "cv.repeats=1", "n_jobs=1"]
    assert "suite.folder=DIR" in pairfold(*arguments, status=2).err
    run = pairfold(*arguments, f"suite.folder={tmp_path}")
    across = run.result["across"]
    assert [entry["metric"] for entry in across["runs"].values()] == ["average_precision", "roc_auc", "rmse"]
    assert across["datasets"]["churn"] == {"runs": ["churn", "churn_auc"], "counted": ["churn"]}
    assert across["n_datasets"] == 2 and across["p"] is None and across["unranked"] == ["recent"]
    value = across["runs"]["value"]["means"]
    assert value["logistic"] < value["lightgbm"] and across["ranks"] == {"logistic": 1, "lightgbm": 2}
    reproduction = pairfold("reproduce", run.path)
    assert "identical" in reproduction.out and reproduction.result["across"]["ranks"] == across["ranks"]


def test_seeds_do_not_count_as_datasets(pairfold, data_directory, fast_overrides):
    paths = f"dataset.path={data_directory / 'copy.csv'},{data_directory / 'north/train.csv'}"
    run = pairfold("compare", "-m", "dataset=table", paths, "--target", "y", "cv.seed=0,1", *fast_overrides)
    across = run.result["across"]
    assert [*across["runs"]] == [f"{name} (cv.seed={seed})" for name in ("copy", "train") for seed in (0, 1)]
    assert across["n_datasets"] == 2 and across["verdicts"] == {"no_verdict": 2}


def test_runs_on_one_dataset_give_one_mean_and_one_verdict(sweep):
    root = RunDirectory(sweep)
    runs = [ReportData.from_directories([directory]) for directory in root.list_runs().values()]
    for run, outcome in zip(runs, ["adopt_net", "undecided", *["adopt_net"] * 3, "undecided"], strict=True):
        run.result["verdict"] = {"outcome": outcome, "margin": 0.01}
    for weak, expected_rank in (([0.8, 0.1], 2), ([0.8, 0.4], 9 / 5), ([0.4, 0.8], 9 / 5)):
        for run, mean in zip(runs[-2:], weak, strict=True):
            run.result["models"]["weak"]["mean"], run.result["models"]["logistic"]["mean"] = mean, 0.5
        across = AcrossReportData.from_sweep(root, runs).result
        assert across["ranks"]["weak"] == expected_rank
    assert across["verdicts"] == {"adopt_net": 3, "undecided": 1, "mixed": 1}


def test_overwritten_file_counts_as_another_dataset(pairfold, data_directory, fast_overrides):
    runs = []
    for name in ("north", "south"):
        shutil.copy(data_directory / name / "train.csv", "drawn.csv")
        runs.append(pairfold("compare", "drawn.csv", "--target", "y", *fast_overrides).path)
    assert pairfold("report", *runs, "output_dir=both").result["across"]["n_datasets"] == 2


@pytest.mark.parametrize(
    "bad_columns", [{"z": [0, 1] * 20}, {"y": ["same"] * 40}, {"y": ["rare", *["usual"] * 39]}, None]
)
def test_invalid_file_is_named_before_training(pairfold, data_directory, fast_overrides, bad_columns):
    if bad_columns:
        pd.DataFrame({"x": [i % 7 for i in range(40)], **bad_columns}).to_csv("invalid.csv", index=False)
    run = pairfold("compare", data_directory / "copy.csv", "invalid.csv", "--target", "y", *fast_overrides, status=2)
    assert "invalid" in run.err.splitlines()[-1] and not run.path.exists()


def test_files_get_the_shortest_unique_names():
    files = ["a/x.csv", "a/x.arff", "b/X.csv", "c/y.csv.gz", "./a/x.csv", "p/q/z.csv", "r/q/z.csv"]
    assert [*build_file_datasets(files)] == ["a/x.csv", "x.arff", "b/X", "y", "p/q/z", "r/q/z"]


@pytest.mark.parametrize(
    ("suite", "arguments", "message"),
    [
        ("datasets: {a: dataset=wine}", "dataset=adult", "its own data"),
        ("datasets: {a: dataset=wine}", "suite.folder=.", "names no file"),
        ("datasets: {a: dataset=wine, b: dataset=adult cv.fold=3}", "", "b: 'cv.fold=3'"),
        ("datasets: {a: dataset=wine n_jobs=2}", "", "whole suite"),
        ("datasets: {a: dataset=wine, b: t.csv}", "", "b: This dataset needs dataset.target"),
        ("datasets: {a: metric=rmse}", "", "names no data"),
        ("datasets: {a: {path: t.csv}}", "", "a line for each"),
        ("datasets: {a: t.csv --target 'y}", "", "quotation"),
        ("datasets: {a: dataset=wine, a: dataset=adult}", "", "duplicate key"),
        ("data: {a: dataset=wine}", "", "has `datasets`"),
        ("# @package _global_\ndatasets: {a: dataset=wine}", "", "@package"),
    ],
)
def test_invalid_suite_is_rejected(pairfold, tmp_path, suite, arguments, message):
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/bad.yaml").write_text(suite)
    assert message in pairfold("compare", "-cd", ".", "suite=bad", *arguments.split(), status=2).err


def test_public_suite_resolves_paths_in_the_given_directory(tmp_path):
    datasets = load_suite_datasets({"suite": "public", "suite.folder": str(tmp_path)}, ConfigSearchPath())
    parkinsons = {entry.key: entry.value for entry in datasets["parkinsons"]}
    assert len(datasets) == 16 and parkinsons["dataset.group"] == "subject#"
    assert parkinsons["dataset.path"] == str(tmp_path / "tables/parkinsons_updrs.data")
