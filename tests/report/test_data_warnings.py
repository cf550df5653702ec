"""Suspected leaks and excluded rows accompany the verdict in every report and export."""

import io
import json
import shutil

import pandas as pd
import pytest

from pairfold import load

WARNING = "Suspected leak: '<b>x</b>', '50%' (they add up to the target)"


@pytest.fixture
def add_leak(tmp_path):
    """A function that copies a run, with a suspected leak and excluded rows in its data.json."""

    def copy(run):
        run = shutil.copytree(run, tmp_path / "suspect")
        data = json.loads((run / "data.json").read_text())
        data["dataset"]["suspected_leaks"] = [{"columns": ["<b>x</b>", "50%"], "reason": "they add up to the target"}]
        data["dataset"]["excluded_rows"] = {"missing_target": 1200, "zero_weight": 1}
        (run / "data.json").write_text(json.dumps(data))
        (run / "result.json").unlink()
        return run

    return copy


@pytest.mark.parametrize("has_verdict", [True, False])
def test_every_report_opens_with_the_leak(has_verdict, multiclass_run, add_leak, render_report, pairfold, capfd):
    run = add_leak(multiclass_run)
    if not has_verdict:
        (run / "mlp" / "error.txt").write_text("it failed")
    result, page = load(run), render_report(run)
    assert result.verdict["sentence"].startswith(WARNING) if has_verdict else result.verdict is None
    assert page.h1.text.startswith(WARNING)
    for text in (" ".join(repr(result).split()), page.header.text):
        assert text.count(WARNING) == 1
        assert "Left out: 1,200 rows without a target; 1 row of weight 0." in text
    capfd.readouterr()
    latex, markdown, csv = (pairfold("report", run, "--table", name).out for name in ("latex", "markdown", "csv"))
    assert latex.startswith(r"\noindent Suspected leak: \textquotesingle{}\textless{}b") and r"50\%" in latex
    assert markdown.startswith(r"Suspected leak: '\<b\>x")
    assert pd.read_csv(io.StringIO(csv)).iloc[:, 0].str.startswith(WARNING).all()


def test_leak_names_its_run_across_datasets(multiclass_run, regression_run, add_leak, pairfold, tmp_path):
    runs = add_leak(multiclass_run), regression_run
    assert pairfold("report", *runs, "--table", "markdown").out.startswith("Suspected leak:")
    table = pd.read_csv(io.StringIO(pairfold("report", *runs, "--table", "csv").out))
    assert table["warning"].notna().tolist() == [True, False, True]
    across = pairfold("report", *runs, f"output_dir={tmp_path / 'across'}").result["across"]
    assert across["sentence"].startswith(f"{WARNING} in {table['dataset'][0]}.")


def test_predict_warns_once_and_only_of_a_leak(multiclass_run, add_leak, caplog):
    rows = pd.read_csv(multiclass_run.parent / "<i>table.csv").head()
    load(multiclass_run).predict(rows)
    assert "Suspected leak" not in caplog.text
    result = load(add_leak(multiclass_run))
    result.predict(rows)
    result.score(rows)
    assert caplog.text.count(WARNING) == 1


def test_debug_run_has_no_verdict_and_no_table(binary_run, copy_run, render_report, pairfold):
    run = copy_run(binary_run)
    data = json.loads((run / "data.json").read_text())
    (run / "data.json").write_text(json.dumps(data | {"dataset": data["dataset"] | {"debug": True}}))
    (run / "result.json").unlink()
    result = load(run)
    assert (result.verdict, len(result.pairs)) == (None, 0)
    for text in (repr(result), render_report(run).header.text):
        assert "this is a debug run" in text
        assert "both a finished net" not in text
    assert "is a debug run" in pairfold("report", run, "--table", "csv", status=2).err
