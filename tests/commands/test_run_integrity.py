"""Run integrity under damaged files, edited user code, overrides and read-only directories."""

import json
import os
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest
import yaml
from test_resuming import wait_for

from pairfold.cli import main
from pairfold.spec import tree

pytestmark = pytest.mark.extended

FILES = [
    *("data.json", "folds.parquet", "result.json", "report.html"),
    *(f"mlp/{name}" for name in ("scores.json", "predictions.parquet", "curves.parquet")),
    *(f"mlp/fitted/{name}" for name in ("net.json", "net.safetensors", "encoder.json", "versions.json", "files.json")),
    *("logistic/fitted/linear.npz", "lightgbm/fitted/booster.npz"),
]


@pytest.fixture(scope="module")
def original(tmp_path_factory, customers):
    """A directory with a table, a finished run on it, and the predictions of each model refitted on all rows."""
    directory = tmp_path_factory.mktemp("whole")
    customers[["age", "plan", "churn"]].to_csv(directory / "t.csv", index=False)
    arguments = ["models=[mlp,logistic,lightgbm]", "cv.folds=2", "cv.repeats=1", "trainer.max_epochs=3"]
    assert main(["compare", f"{directory}/t.csv", "--target", "churn", *arguments, f"output_dir={directory}/run"]) == 0
    for model in ("mlp", "logistic", "lightgbm"):
        arguments = ["--model", model, "--refit", "--out", f"{directory}/{model}.csv"]
        assert main(["predict", f"{directory}/run", f"{directory}/t.csv", *arguments]) == 0
    return directory


@pytest.fixture
def run(original, tmp_path):
    """A copy of the finished run, which a test may modify."""
    return Path(shutil.copytree(original / "run", tmp_path / "copy"))


def load_scores(run):
    """Return the fold scores of each model in the result.json of `run`."""
    return {name: model["scores"] for name, model in json.loads((run / "result.json").read_text())["models"].items()}


@pytest.mark.parametrize("is_truncated", [True, False])
@pytest.mark.parametrize("name", FILES)
def test_damaged_file_is_reported_or_rebuilt(pairfold, original, run, capfd, name, is_truncated):
    path, model = run / name, name.partition("/")[0] if "/" in name else "mlp"
    if is_truncated:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    else:
        path.unlink()
    predict = ["predict", str(run), str(original / "t.csv"), "--model", model, "--refit", "--out", "out.csv"]
    if "fitted" not in name:
        for arguments in (["report", str(run)], predict):
            status, output = main(arguments), "".join(capfd.readouterr())
            assert "Traceback" not in output and (status == 0 or "pairfold resume" in output)
        assert pairfold("resume", run).scores() == load_scores(original / "run")
    pairfold(*predict)
    assert pd.read_csv("out.csv").equals(pd.read_csv(original / f"{model}.csv"))
    assert path.stat().st_size > 0.8 * (original / "run" / name).stat().st_size


def test_config_truncated_at_any_offset_is_reported(pairfold, run):
    text = (run / "config.yaml").read_bytes()
    for size in [*range(0, len(text), 97), len(text) - 3, text.rindex(b"  lightgbm:")]:
        (run / "config.yaml").write_bytes(text[:size])
        assert "config.yaml" in pairfold("resume", run, status=2).err


def test_truncated_fold_trial_or_checkpoint_is_recomputed(pairfold, original, run):
    (run / "mlp" / "scores.json").unlink()
    (run / "mlp" / "parts").mkdir()
    for name in ("0-plain.npz", "1-plain.pt", "1-plain.trials.json"):
        (run / "mlp" / "parts" / name).write_bytes(b"PK\x03")
    assert pairfold("resume", run).scores() == load_scores(original / "run")


def test_renamed_column_changes_the_fingerprint(pairfold, original, run):
    pd.read_csv(original / "t.csv").rename(columns={"age": "years"}).to_csv("renamed.csv", index=False)
    for command in ("resume", "reproduce"):
        assert "name of a column" in pairfold(command, run, "dataset.path=renamed.csv", status=2).err


def test_predict_works_on_a_read_only_run(pairfold, original, run, monkeypatch):
    shutil.rmtree(run / "mlp" / "fitted")
    before = sorted(run.rglob("*"))
    for directory in (run, run / "mlp"):
        directory.chmod(0o555)
    if os.geteuid() == 0:  # root ignores file modes
        monkeypatch.setattr(os, "access", lambda path, mode, **_: not Path(path).is_relative_to(run))
    pairfold("predict", run, original / "t.csv", "--model", "mlp", "--refit", "--out", "out.csv")
    assert pd.read_csv("out.csv").equals(pd.read_csv(original / "mlp.csv")) and sorted(run.rglob("*")) == before


@pytest.mark.parametrize(
    "arguments",
    [
        "seed=3",
        "optimizer=sgd optimizer.lr=0.1",
        "regularization.dropout=0.5 models.lightgbm.model.num_leaves=3",
        "regularization=none metric=roc_auc",
        "cv.folds=3 models=[mlp] model.encoder.table.tame_tails=false",
        "callbacks=ema scheduler=cosine probes=[noise]",
        "dataset.drop=[plan]",
    ],
)
def test_reproduce_with_overrides_equals_a_new_run_with_them(pairfold, original, arguments):
    command = ["compare", original / "t.csv", "--target", "churn", "models=[mlp,logistic,lightgbm]", "cv.folds=2"]
    expected = pairfold(*command, "cv.repeats=1", "trainer.max_epochs=3", *arguments.split())
    reproduced = pairfold("reproduce", original / "run", *arguments.split())
    assert reproduced.scores() == expected.scores() != load_scores(original / "run") and arguments in reproduced.out


@pytest.mark.parametrize(
    "override",
    ["+mixup=1", "optimizer.lrr=1", "step_budget=9", "models.mpl.seed=1", "model.encoder.images.size=8", "model=tabm"],
)
def test_reproduce_rejects_an_override_without_effect(pairfold, original, override):
    assert override.strip("+").partition("=")[0] in pairfold("reproduce", original / "run", override, status=2).err


def test_hydra_run_dir_and_config_name_are_applied(pairfold, table, tmp_path, capfd):
    (tmp_path / "mine" / "model").mkdir(parents=True)
    (tmp_path / "mine" / "paper.yaml").write_text(
        "defaults: [config, _self_]\nseed: 7\nwidth: 5\nhydra: {run: {dir: by_file}}\n"
    )
    (tmp_path / "mine" / "model" / "sized.yaml").write_text("_target_: pairfold.nets.MLP\nhidden: ['${width}']\n")
    arguments = [
        "train",
        *map(str, table()),
        "-cd",
        "mine",
        "--config-name",
        "paper",
        "model=sized",
        "trainer.max_epochs=1",
    ]
    assert main(arguments) == main([*arguments, "width=6", "hydra.run.dir=runs/${now:%Y}"]) == 0
    for directory, width in ((tmp_path / "by_file", 5), (next(tmp_path.glob("runs/2*")), 6)):
        saved = yaml.safe_load((directory / "config.yaml").read_text())["models"]["sized"]
        assert (saved["seed"], tree.get_value(saved, "model.hidden")) == (7, [width])
    assert "'width=6'" in pairfold("train", "-cd", "mine", "-cn", "paper", "model=mlp", "width=6", status=2).err


NET = """
from torch import nn
from parts.act import ACT

def net(d_in, d_out):
    return nn.Sequential(nn.Linear(d_in, 8), ACT(), nn.Linear(8, d_out))
"""


def test_run_snapshots_user_code_and_detects_edits(spawn, table, tmp_path):
    def run_command(*arguments, status=0):
        out, err = (process := spawn(*arguments)).communicate()
        assert process.returncode == status, err
        return out + err

    (tmp_path / "mine" / "parts").mkdir(parents=True)
    (tmp_path / "mine" / "my_net.py").write_text(NET)
    (activation := tmp_path / "mine" / "parts" / "act.py").write_text("from torch.nn import ReLU as ACT\n")
    arguments = ["model=module", "model._target_=my_net.net", "trainer.max_epochs=2", "output_dir=run"]
    run_command("train", *table(), "-cd", "mine", *arguments)
    assert sorted(path.name for path in (tmp_path / "run" / "code").rglob("*.py")) == ["act.py", "my_net.py"]
    run_command("predict", "run", table()[0], "--trust", "--out", "before.csv")

    activation.write_text("from torch.nn import Sigmoid as ACT\n")
    assert "parts/act.py" in run_command("resume", "run", "--trust", status=2)
    assert "the new version ran: parts/act.py" in run_command("reproduce", "run", "--trust", status=1)
    run_command("predict", "run", table()[0], "--trust", "--out", "after.csv")
    assert (tmp_path / "after.csv").read_text() == (tmp_path / "before.csv").read_text()

    shutil.rmtree(tmp_path / "mine")  # as for a co-author
    assert "identical" in run_command("reproduce", "run", "--trust", "output_dir=again")
    assert (tmp_path / "again" / "code" / "parts" / "act.py").exists()


@pytest.mark.parametrize(("stack", "suffix"), [("true", "pt"), ("false", "ckpt")])
def test_resume_continues_a_fit_from_its_checkpoint(pairfold, spawn, table, tmp_path, stack, suffix):
    arguments = ["train", *table(), "cv.folds=2", f"stack={stack}", "regularization.early_stopping=false", "n_jobs=1"]
    arguments.append(f"trainer.max_epochs={300 if stack == 'true' else 80}")
    process = spawn(*arguments, "checkpoint_seconds=0.1", "output_dir=cut")
    [checkpoint, *_] = wait_for(lambda: sorted(tmp_path.glob(f"cut/mlp/parts/0*.{suffix}")))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()

    import torch

    saved = torch.load(checkpoint, weights_only=True)
    stopper = (saved if suffix == "pt" else saved["callbacks"]["KeepBestAndSave"])["stopper"]
    stopper["seconds"] = 1000.0  # it shows in the result only if the fit continues from here
    torch.save(saved, checkpoint)
    resumed = pairfold("resume", "cut")
    assert resumed.scores() == pairfold(*arguments).scores() and resumed.result["models"]["mlp"]["seconds"] > 1000


DYNAMIC_IMPORT_NET = """
from edited import WIDTH
from torch import nn

def net(d_in, d_out):
    return nn.Sequential(nn.Linear(d_in, WIDTH), __import__("computed" + "_name").ReLU(), nn.Linear(WIDTH, d_out))
"""


def test_snapshot_covers_dynamic_imports_and_edits_within_one_process(pairfold, table, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "by_name.py").write_text(DYNAMIC_IMPORT_NET)
    (tmp_path / "mine" / "computed_name.py").write_text("from torch.nn import ReLU\n")
    (edited_module := tmp_path / "mine" / "edited.py").write_text("WIDTH = 8\n")
    arguments = ["train", *table(), "-cd", "mine", "model=module", "model._target_=by_name.net", "trainer.max_epochs=2"]
    first = pairfold(*arguments)
    assert (first.path / "code" / "computed_name.py").exists()
    edited_module.write_text("WIDTH = 3\n")
    assert pairfold(*arguments).scores() != first.scores()


def test_primary_config_overrides_a_model_recipe(pairfold, tmp_path):
    (tmp_path / "paper.yaml").write_text(
        "defaults: [config, _self_, override scheduler: step]\noptimizer: {lr: 0.05}\n"
    )
    tabm = yaml.safe_load(pairfold("train", "-cd", ".", "-cn", "paper", "model=tabm", "-c", "job").out)
    assert (tabm["optimizer"]["lr"], tabm["optimizer"]["betas"]) == (0.05, [0.9, 0.95])
    assert tabm["scheduler"]["_target_"].endswith("StepLR")


def test_moved_data_hint_appears_only_if_loading_fails(pairfold, run, own_code):
    assert "If it moved" in pairfold("resume", run, "dataset.path=gone.csv", status=2).err
    arguments = [
        "dataset=waves",
        "dataset._target_=own_models.waves_by_key",
        "+dataset.path=store/waves",
        "model=logistic",
    ]
    trained = pairfold("train", "-cd", own_code, *arguments, "cv.repeats=1")
    assert "identical" in pairfold("reproduce", trained.path, "--trust").out
