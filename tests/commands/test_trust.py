"""Without `--trust`, a stored run instantiates no unknown code and writes nothing outside its directory."""

import copy
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from pairfold.cli import main
from pairfold.config.saved_runs import open_saved_runs
from pairfold.errors import InputError
from pairfold.execution.dataset_loading import load_dataset
from pairfold.execution.run import Run
from pairfold.spec import calls, tree
from pairfold.store.run_directory import RunDirectory
from pairfold.store.trust import TRUSTED_TARGETS


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory, customers):
    directory = tmp_path_factory.mktemp("trust")
    customers[["age", "plan", "churn"]].to_csv(directory / "t.csv", index=False)
    arguments = ["models=[mlp,logistic]", "cv.folds=2", "cv.repeats=1", "trainer.max_epochs=1", "probes=[noise]"]
    arguments += ["logger=csv", "callbacks=checkpoint", "tune.trials=2", "scheduler=cosine"]
    assert main(["compare", f"{directory}/t.csv", "--target", "churn", *arguments, f"output_dir={directory}/run"]) == 0
    return directory


@pytest.fixture
def copy_run(original_directory, tmp_path):
    """Return a function that makes an unfinished copy of the run, with `settings` changed in its config."""

    def copy_with_settings(settings=()):
        run = Path(shutil.copytree(original_directory / "run", tmp_path / "foreign"))
        config = yaml.safe_load((run / "config.yaml").read_text())
        for key, value in dict(settings).items():
            tree.set_value(config, key, value)
        (run / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        (run / "mlp" / "scores.json").unlink()
        return run

    return copy_with_settings


def test_unmodified_run_needs_no_trust(pairfold, copy_run):
    assert len(pairfold("resume", copy_run()).scores()["mlp"]) == 2


@pytest.mark.parametrize("format", [1, 2])
def test_list_of_pairs_is_not_instantiated(pairfold, copy_run, tmp_path, format):
    pairs = [["_target_", "os.mkdir"], ["path", str(tmp_path / "ran")]]
    run = copy_run({"models.logistic.model": pairs, "format": format})
    for command in ("reproduce", "resume"):
        assert "logistic: model is" in pairfold(command, run, status=2).err
    assert not (tmp_path / "ran").exists()


def iter_entries(node):
    """Yield the container and the key of every value below `node`."""
    for key, value in list(node.items() if isinstance(node, dict) else enumerate(node)):
        yield node, key
        if isinstance(value, dict | list):
            yield from iter_entries(value)


def nest_target(rng, name):
    """Return the target `name` inside a random config structure."""
    node = rng.choice([{"_target_": name}, {"_target_": name, "_partial_": True}, {"regressor": name}, name])
    for _ in range(rng.randrange(3)):
        node = rng.choice(
            [
                [node],
                [*map(list, node.items())] if isinstance(node, dict) else node,
                {"choices": [node]},
                {rng.choice(["table", "model", "model._target_", "_args_", "flags", "change", "_target_"]): node},
                {"_target_": rng.choice(sorted(TRUSTED_TARGETS)), rng.choice(["hidden", "_args_", "path"]): node},
            ]
        )
    return node


@pytest.mark.extended
def test_no_config_mutation_instantiates_an_untrusted_target(original_directory, tmp_path, monkeypatch):
    """Every target is imported through one function, which is recorded while each accepted config is built."""
    original, imported_targets, n_built = (
        yaml.safe_load((original_directory / "run" / "config.yaml").read_text()),
        set(),
        0,
    )
    import_object = calls._import_object
    monkeypatch.setattr(calls, "_import_object", lambda path: imported_targets.add(path) or import_object(path))
    for seed in range(600):
        rng, config = random.Random(seed), copy.deepcopy(original)
        config["format"] = rng.choice([1, 2])
        node, key = rng.choice([*iter_entries(config)])
        if isinstance(node, dict) and rng.random() < 0.5:
            key = rng.choice(["_target_", "regressor", "extra", "plugins", "model._target_", "encoder", "space"])
        node[key] = nest_target(rng, "os.getcwd")
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        try:
            spec = open_saved_runs(RunDirectory(tmp_path), [], trust=False).runs[""]
        except InputError:
            continue
        with suppress(Exception):
            run = Run.prepare(spec, load_dataset(spec))
            run.run_dry_runs([*spec.models])
            n_built += 1
            for model in run.spec.models.values():
                trial_specs = [
                    model.with_settings({key: value})
                    for key, search_range in model.space.items()
                    for value in search_range.extremes
                ]
                for _, value in calls.iter_values(tuple(trial_specs)):
                    if isinstance(value, calls.Call):
                        imported_targets.add(value.name)
        assert "os.getcwd" not in imported_targets, seed
    assert n_built > 5 and "pairfold.nets.MLP" in imported_targets


@pytest.mark.parametrize(
    "setting",
    [
        "logger.save_dir=OUT",
        "logger.save_dir=outside",
        "logger.name=../../outside",
        "logger.version=OUT",
        "callbacks.checkpoint.dirpath=outside",
        "callbacks.checkpoint.filename=../../../../../outside/x",
        "trainer.default_root_dir=OUT",
    ],
)
def test_output_path_setting_requires_trust(pairfold, copy_run, tmp_path, setting):
    key, value = setting.replace("OUT", str(tmp_path / "outside")).split("=")
    run = copy_run({f"models.mlp.{key}": value})
    for command in ("resume", "reproduce"):
        assert "--trust" in pairfold(command, run, status=2).err
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize("link", ["mlp", "mlp/csv", "mlp/parts", "logistic/fitted", ".lock", "mlp/csv/hparams.yaml"])
def test_external_symlink_requires_trust(pairfold, copy_run, original_directory, tmp_path, link):
    run, outside = copy_run(), tmp_path / "outside"
    outside.mkdir()
    (outside / "metrics.csv").write_text("mine")
    is_file = (run / link).is_file()
    if is_file:
        (run / link).unlink()
    else:
        shutil.rmtree(run / link, ignore_errors=True)
    (run / link).symlink_to(outside / "metrics.csv" if is_file else outside)
    for arguments in (["resume", run], ["predict", run, original_directory / "t.csv", "--model", "logistic"]):
        assert "is a link" in pairfold(*arguments, status=2).err
    assert {file.name: file.read_text() for file in outside.iterdir()} == {"metrics.csv": "mine"}
