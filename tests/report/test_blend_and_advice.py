"""The blend as a model of a real run, the advised model's interval, and the `predict` command in the reports."""

import json
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import pairfold as package
from pairfold.files import read_json
from pairfold.report.formatting import UNEQUAL_FOLDS_NOTE


def make_table(n_rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["left", "right", "noise"])
    return table.assign(y=table["left"] + table["right"] + rng.normal(0, 0.3, n_rows))


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """A run in which two baselines see one informative column each, and the net is untrained."""
    models = {
        name: make_pipeline(make_column_transformer(("passthrough", [name])), LinearRegression())
        for name in ("left", "right")
    }
    return package.compare(
        make_table(300, 0),
        "y",
        models=models | {"mlp": "model=mlp"},
        overrides=["trainer.max_epochs=1", "optimizer.lr=1e-7", "cv.folds=3", "cv.repeats=1"],
        output_dir=tmp_path_factory.mktemp("blend") / "run",
        importance=False,
        n_jobs=1,
        quiet=True,
    )


def edit_result(run, edit):
    stored = read_json(run / "result.json")
    edit(stored)
    (run / "result.json").write_text(json.dumps(stored))


def test_blend_has_a_row_in_the_tables_and_is_no_model_of_the_result(result):
    blend = result.verdict["blend"]
    assert blend["weights"] == pytest.approx({"left": 0.5, "right": 0.5, "mlp": 0}, abs=0.1)
    assert "blend" not in {*result.models.index, *result.pairs["a"], *result.pairs["b"]}
    assert "The blend helps" in result.verdict["blend_sentence"] and not blend["helps"]
    page = BeautifulSoup((result.path / "report.html").read_text("utf-8"), "html.parser")
    page_row = page.table.find_all("tr")[-1].get_text(" ").split()
    terminal_row = next(line.split() for line in repr(result).splitlines() if line.startswith("blend "))
    assert page_row == terminal_row and float(page_row[2]) == pytest.approx(blend["mean"], abs=1e-3)
    advised = result.report_data.result["advised"]
    assert advised["low"] < 1.09**0.5 < advised["high"] < advised["low"] + 0.35
    assert advised["sentence"] in page.header.text and advised["sentence"] in " ".join(repr(result).split())


def test_blend_scores_explains_and_gives_intervals_without_its_zero_weight_model(result, copy_run):
    importance = result.importance("blend")
    assert set(importance.index[:2]) == {"left", "right"} and importance["low"].iloc[1] > 0
    assert importance.loc["noise", "drop"] == 0
    run, new_rows = copy_run(result.path), make_table(2000, 1)
    shutil.rmtree(run / "mlp" / "folds")
    stored = package.load(run, trust=True)
    assert stored.estimator("blend").models_.keys() == {"left", "right"}
    assert stored.score(new_rows, model="blend") == pytest.approx(0.59**0.5, rel=0.07)
    table = stored.predict(new_rows, model="blend", interval=0.9)
    assert new_rows["y"].between(table["low"], table["high"]).mean() == pytest.approx(0.9, abs=0.04)


def test_stored_blend_without_weights_is_an_equal_average(result, copy_run):
    def remove_weights(stored):
        stored["verdict"]["blend"] = {"models": ["mlp", "left"]}

    run, new_rows = copy_run(result.path), make_table(5, 1)
    edit_result(run, remove_weights)
    stored = package.load(run, trust=True)
    net, left, blend = (stored.predict(new_rows, model=name)["prediction"] for name in ("mlp", "left", "blend"))
    np.testing.assert_allclose(blend, (net + left) / 2)
    assert "ensemble" not in repr(stored)


def test_predict_command_is_quoted_and_runs(pairfold, binary_run, tmp_path):
    run = shutil.copytree(binary_run, tmp_path / "it's <b> $(a) run")
    output = pairfold("report", run).out
    command = BeautifulSoup((run / "report.html").read_text("utf-8"), "html.parser").header.code.text
    assert f"To predict new rows:\n  {command}\n" in output
    new_data = str(binary_run.parent / "<i>table.csv")
    assert (
        "Wrote 150 rows"
        in pairfold(*(new_data if word == "NEW_DATA" else word for word in shlex.split(command)[1:])).out
    )
    assert " --model=" in pairfold("report", run, "metric=roc_auc").out


def test_predict_command_leaves_trust_to_the_reader(pairfold, result, copy_run):
    lines = pairfold("report", copy_run(result.path)).out.splitlines()
    index = lines.index("To predict new rows (add --trust if you trust the run's custom code):")
    assert "--trust" not in lines[index + 1]


@pytest.mark.extended
def test_means_over_different_numbers_of_folds_are_marked(pairfold, make_run, binary_run, render_report, capfd):
    runs = [  # adaptive repeats never end at three
        make_run("compare", "binary", "importance=false", "models=[mlp,logistic]", f"cv.repeats={repeats}", *overrides)
        for repeats, overrides in ((3, []), ("auto", ["optimizer.lr=1e-6"]))
    ]
    header, *rows = ([cell.text for cell in row(["th", "td"])] for row in render_report(*runs).table("tr"))
    fold_counts = [int(row[header.index("folds")]) for row in rows]
    expected = [len(model["scores"]) for run in runs for model in read_json(run / "result.json")["models"].values()]
    assert sorted(fold_counts[:-1]) == sorted(expected) and fold_counts[-1] == min(expected) < max(expected)
    capfd.readouterr()  # discard the output so far
    for table_format in ("csv", "markdown"):
        output = pairfold("report", *runs, "--table", table_format)
        assert "folds" in output.out.splitlines()[0] and UNEQUAL_FOLDS_NOTE in output.err
    assert "folds" not in pairfold("report", binary_run, "--table", "csv").out
