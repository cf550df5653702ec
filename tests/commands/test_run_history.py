"""`pairfold list` and `pairfold retrain`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from pairfold.cli import main
from pairfold.cli.positionals import parse_overrides
from pairfold.config.saved_runs import open_saved_runs
from pairfold.store.run_directory import RunDirectory

STORED = Path(__file__).parents[1] / "stored"


def save_orders(path, row_count, seed, *, has_signal=True, zone_count=4):
    rng = np.random.default_rng(seed)
    size = rng.normal(size=row_count).round(3)
    orders = {
        "shop": [f"S{index % 20}" for index in range(row_count)],
        "size": size,
        "code": [f"{zone}" if seed else f"z{zone}" for zone in rng.integers(zone_count, size=row_count)],
        "late": np.where(size * has_signal + rng.normal(0, 0.7, row_count) > 0, "yes", "no"),
    }
    pd.DataFrame(orders).to_csv(path, index=False)
    return path


def read_config(path):
    return yaml.safe_load((path / "config.yaml").read_text())


def split_rows(out):
    """Return the cells after the date of each line of `pairfold list`, by directory."""
    return {cells[0]: cells[2:] for cells in (re.split(" {2,}", line) for line in out.splitlines()[1:])}


@pytest.fixture(scope="module")
def january(tmp_path_factory):
    """A finished run of a net and a baseline, with group folds."""
    directory = tmp_path_factory.mktemp("january")
    arguments = [str(save_orders(directory / "january.csv", 200, 0)), "--target", "late", "dataset.group=shop", "cv=3"]
    arguments += ["models=[mlp,logistic]", "trainer.max_epochs=3", "importance=false", "tags=[monthly,v1]"]
    assert main(["compare", *arguments, f"output_dir={directory / 'run'}"]) == 0
    return directory / "run"


def test_retrain_keeps_settings_and_reports_changes(pairfold, january, tmp_path):
    february = save_orders("${feb}.csv", 900, 1, has_signal=False, zone_count=40)
    run = pairfold("retrain", january, february, "output_dir=february")
    old, new = RunDirectory(january), RunDirectory(run.path)
    assert new.data["dataset"]["rows"] == 900 and new.data["design"]["n_groups"] == 20
    assert new.spec.tags == ("monthly", "v1") and new.spec.cv == old.spec.cv
    kinds = [{field["name"]: field["kind"] for field in each.data["schema"]["fields"]} for each in (old, new)]
    assert kinds[0] == kinds[1]  # `code` is all digits now, and still a category
    old_net, new_net = (read_config(path)["models"]["mlp"] for path in (january, run.path))
    assert (old_net["batch_size"], new_net["batch_size"], new_net["trainer"]["max_epochs"]) == (32, 64, 3)

    changes = run.out.partition(f"Compared with {january}")[2]
    old_result = yaml.safe_load((january / "result.json").read_text())
    for name in ("mlp", "logistic"):
        before, now = (result["models"][name]["mean"] for result in (old_result, run.result))
        assert [name, f"{before:.3f}", f"{now:.3f}", f"{now - before:+.3f}"] in map(str.split, changes.splitlines())
    assert re.search(rf"verdict changed: {old_result['verdict']['outcome']} .* -> no_signal", changes)


def test_value_set_for_a_stored_run_is_no_longer_auto(january):
    overrides = parse_overrides(["batch_size=16", "trainer.max_epochs=auto"])
    auto_keys = open_saved_runs(RunDirectory(january), overrides, trust=False).runs[""].auto_keys["mlp"]
    assert "batch_size" not in auto_keys and {"patience", "trainer.max_epochs"} <= set(auto_keys)


def test_retrain_refuses_invalid_input(pairfold, january, tmp_path):
    assert "RUN FILE" in pairfold("retrain", january, status=2).err
    assert "missing.csv" in pairfold("retrain", january, "missing.csv", status=2).err
    assert "dataset.path" in pairfold("retrain", january, "a.csv", "dataset.path=b.csv", status=2).err
    config_path = shutil.copytree(january, tmp_path / "foreign") / "config.yaml"
    config_path.write_text(config_path.read_text().replace("pairfold.data.load_table", "their_code.load"))
    assert "--trust" in pairfold("retrain", "foreign", save_orders("a.csv", 100, 1), status=2).err
    assert not (tmp_path / "outputs").exists()


def test_list_shows_finished_unfinished_and_damaged_runs(pairfold, january, tmp_path):
    assert "no runs" in pairfold("list").out
    names = ("done", "sweep/a", "unfinished", "no_config", "bad_config", "bad_data", "bad_result", ".hidden")
    paths = {name: shutil.copytree(january, tmp_path / "outputs" / name) for name in names}
    RunDirectory(tmp_path / "outputs" / "sweep").save_config({"format": 3, "runs": ["a"]})
    (paths["unfinished"] / "mlp" / "scores.json").unlink()
    (paths["no_config"] / "config.yaml").unlink()
    (paths["bad_config"] / "config.yaml").write_text("format: 3\ndataset: [")
    (paths["bad_data"] / "data.json").write_text("{}")
    (paths["bad_result"] / "result.json").write_text('{"models": ')
    (tmp_path / "outputs" / "config.yaml").write_text("of: another program")

    rows = {name.removeprefix("outputs/"): cells for name, cells in split_rows(pairfold("list").out).items()}
    assert rows.keys() == set(names) - {".hidden"}
    result = yaml.safe_load((january / "result.json").read_text())
    best = max(result["models"], key=lambda name: result["models"][name]["mean"])
    score = f"{result['models'][best]['mean']:.3f} {result['metric']}"
    expected = ["january", "monthly,v1", best, score, result["verdict"]["outcome"]]
    assert rows["done"] == rows["sweep/a"] == rows["bad_result"] == expected
    assert rows["unfinished"] == [*expected[:2], "-", "-", "unfinished"]
    assert all(rows[name][-1].startswith("unreadable") for name in ("no_config", "bad_config", "bad_data"))
    assert "not a directory" in pairfold("list", "nowhere", status=2).err


def test_list_reads_older_formats_without_torch():
    code = (
        f"import sys; from pairfold.cli import main; main(['list', {str(STORED)!r}]); assert 'torch' not in sys.modules"
    )
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {*split_rows(out)} == {str(path.parent) for path in STORED.rglob("data.json")}
    assert "unreadable" not in out


@pytest.mark.parametrize("name", ["format_1", "format_3_time_order"])
def test_retrain_on_the_same_file_repeats_an_older_run(pairfold, name):
    run = pairfold("retrain", STORED / name / "run", STORED / name / "table.csv", "models=[logistic]", "output_dir=new")
    old, new = RunDirectory(STORED / name / "run"), RunDirectory(run.path)
    assert new.data["first_repeat_id"] == old.data["first_repeat_id"]
    assert new.data["dataset"]["features"] == old.data["dataset"]["features"] and "before" in run.out


def test_retrain_imports_a_missing_loader_from_the_snapshot(pairfold, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    loader = tmp_path / "orders_loader.py"
    loader.write_text(
        "from pairfold.data import load_table\n\ndef load(path):\n    return load_table(path=path, target='late')\n"
    )
    dataset = ["dataset._target_=orders_loader.load", f"+dataset.path={save_orders('a.csv', 100, 1)}"]
    old = pairfold("train", *dataset, "model=logistic", "cv=2", "importance=false")
    loader.unlink()
    del sys.modules["orders_loader"]
    new = pairfold("retrain", old.path, save_orders("b.csv", 120, 2), "--trust", "output_dir=new")
    assert new.result["dataset"]["rows"] == 120 and (new.path / "code" / "orders_loader.py").exists()
