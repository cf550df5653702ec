"""Moved import paths still resolve, and a stored model never mixes the folds of two training methods."""

import json
import pickle
import shutil
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
import skops.io
import yaml
from sklearn.preprocessing import FunctionTransformer

import pairfold as package
from pairfold import data, probes
from pairfold.store import migrations
from pairfold.store.fits import Fit
from pairfold.store.manifest import write_manifest
from pairfold.store.objects import restore_objects
from pairfold.store.run_directory import RunDirectory

pytestmark = pytest.mark.extended

STORED = Path(__file__).parents[1] / "stored"
MARKER_SECONDS = 1000.0  # a fold's duration that shows in the result only if that stored fold is reused


@pytest.fixture
def change_method(monkeypatch):
    """Return a function that declares a method change for `logistic`, as a later release would."""
    change = migrations.MethodChange("a new solver", lambda model: model["model"]["_target_"].endswith("Logistic"))
    return lambda: monkeypatch.setattr(migrations, "METHOD_CHANGES", [*migrations.METHOD_CHANGES, change])


def copy_stored_run(name, tmp_path):
    return Path(shutil.copytree(STORED / name, tmp_path / name)) / "run"


def update_file(path, update):
    """Apply `update` to the contents of the JSON or YAML file at `path`."""
    is_json = path.suffix == ".json"
    update(contents := (json.loads if is_json else yaml.safe_load)(path.read_text()))
    path.write_text(json.dumps(contents) if is_json else yaml.safe_dump(contents, sort_keys=False))


@pytest.mark.parametrize(("old", "new"), migrations.MOVED_TARGETS.items())
def test_moved_target_is_renamed_in_configs_and_importable(old, new):
    config = migrations.migrate_config({"format": 3, "nested": [{"inner": {"_target_": old}}]}, None)
    assert config["nested"] == [{"inner": {"_target_": new}}]
    assert callable(pickle.loads("c{}\n{}\n.".format(*new.rsplit(".", 1)).encode()))


def test_run_with_moved_targets_resumes_without_trust(pairfold, tmp_path):
    run = copy_stored_run("format_3", tmp_path)
    scheduler = {"_target_": "pairfold.learners.optimizers.warm_up"}
    update_file(run / "config.yaml", lambda config: config["models"]["mlp"].update(scheduler=scheduler))
    pairfold("resume", run, f"dataset.path={run.parent}/table.csv")
    assert RunDirectory(run).spec.models["mlp"].scheduler.name == "pairfold.training.optimizers.warm_up"


def test_pickled_object_from_a_moved_module_loads(tmp_path):
    spec = RunDirectory(STORED / "format_3" / "run").spec.models["logistic"]
    spec = spec.with_settings({"encoder._target_": "<OwnColumns>"})
    current = pickle.dumps({"encoder._target_": data.OwnColumns}, protocol=0)
    (tmp_path / "objects.pkl").write_bytes(old := current.replace(b"raw_columns", b"own_columns"))
    assert old != current
    assert restore_objects(spec, tmp_path, trust=True).encoder.target is data.OwnColumns
    assert "pairfold.data.tables.own_columns" not in sys.modules


def test_skops_file_that_names_a_moved_module_loads(tmp_path):
    run = copy_stored_run("format_3", tmp_path)
    directory = run / "logistic" / "folds" / "0"
    (directory / "linear.npz").unlink()
    skops.io.dump(FunctionTransformer(probes.size), tmp_path / "current.skops")
    with ZipFile(tmp_path / "current.skops") as current, ZipFile(directory / "estimator.skops", "w") as old:
        for name in current.namelist():
            old.writestr(name, current.read(name).replace(b"probes.subsampling", b"probes.shares"))
    update_file(
        directory / "versions.json", lambda old: old.update({"scikit-learn": sys.modules["sklearn"].__version__})
    )
    write_manifest(directory)
    assert "pairfold.probes.shares.size" in skops.io.get_untrusted_types(file=directory / "estimator.skops")
    assert package.load(run, trust=True).fold_model(0, model="logistic").estimator.func is probes.size


def test_resume_retrains_every_fold_only_of_a_model_whose_method_changed(pairfold, table, monkeypatch, change_method):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)  # keeps parts/, as an interrupted run does
        original = pairfold("compare", *table(), "models=[logistic,lightgbm]")
    expected, run = original.scores(), RunDirectory(original.path)
    for model in expected:
        record, arrays = Fit(run, model, 0).load()
        Fit(run, model, 0).save(record | {"seconds": MARKER_SECONDS}, **arrays)
        Fit(run, model, 1).path.unlink()
        (run.path / model / "scores.json").unlink()
    (run.path / "result.json").unlink()
    change_method()
    resumed = pairfold("resume", run.path)
    assert resumed.scores() == expected and "a new solver" in resumed.err
    assert resumed.result["models"]["logistic"]["seconds"] < MARKER_SECONDS
    assert resumed.result["models"]["lightgbm"]["seconds"] > MARKER_SECONDS
    assert run.find_method_changes("logistic") == []


def test_changed_model_is_retrained_only_once_it_needs_another_repeat(pairfold, table, change_method):
    overrides = ["models=[logistic,mlp]", "trainer.max_epochs=1", "cv.folds=2"]
    original = pairfold("compare", *table(folds=False), *overrides)
    run, n_folds = original.path, len(original.scores()["logistic"])
    update_file(run / "logistic" / "scores.json", lambda scores: scores.update(fold_seconds=[MARKER_SECONDS] * n_folds))
    stored = (run / "logistic" / "scores.json").read_bytes()
    change_method()
    pairfold("resume", run)
    assert (run / "logistic" / "scores.json").read_bytes() == stored

    update_file(run / "data.json", lambda description: description.update(due={"logistic": n_folds + 2}))
    logistic = pairfold("resume", run).result["models"]["logistic"]
    assert len(logistic["scores"]) == n_folds + 2 and logistic["seconds"] < MARKER_SECONDS


def test_new_run_has_no_method_changes(pairfold, table, change_method):
    change_method()
    assert RunDirectory(pairfold("train", *table(), "model=logistic").path).find_method_changes("logistic") == []


@pytest.mark.parametrize("by_target", [False, True])
def test_removed_setting_is_dropped_and_counts_as_a_method_change_if_it_was_used(tmp_path, by_target):
    run = copy_stored_run("format_3", tmp_path)
    update_file(run / "config.yaml", lambda old: old["models"]["extra_trees"]["encoder"].update(by_target=by_target))
    assert "by_target" not in RunDirectory(run).spec.models["extra_trees"].encoder.arguments
    changes = RunDirectory(run).find_method_changes("extra_trees")
    assert ("categories are not ordered by mean target" in changes) == by_target


def test_format_1_net_with_custom_code_has_a_method_change():
    revision = migrations.get_default_method_revision(1)
    built_in = {"kind": "net", "model": {"_target_": "pairfold.nets.MLP"}}
    assert not migrations.find_method_changes(built_in, revision)
    assert migrations.find_method_changes(built_in | {"model": {"_target_": "my_nets.Module"}}, revision)
    assert migrations.find_method_changes(built_in | {"callbacks": {"ema": {"_target_": "my_nets.Ema"}}}, revision)
