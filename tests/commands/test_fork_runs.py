"""A fork's code is saved in its runs and checked like any other code of the user's."""

import json
import multiprocessing
import pickle
import shutil
import subprocess
import sys
from importlib import import_module
from zipfile import ZipFile

import pandas as pd
import pytest
import yaml
from test_forks import copy_checkout

from pairfold import edits, load
from pairfold.store import git_state

pytestmark = pytest.mark.extended

SHORT = ("cv.folds=2", "trainer.max_epochs=2", "n_jobs=1", "output_dir=run")
GATED_NET = """from torch import nn

from pairfold.nets.gates import apply_gate


class Gated(nn.Module):
    def __init__(self, d_in, d_out):
        super().__init__()
        self.hidden, self.head = nn.Linear(d_in, 8), nn.Linear(8, d_out)

    def forward(self, x):
        return self.head(apply_gate(self.hidden(x)))
"""


@pytest.fixture
def fork(tmp_path):
    """A copy of the source, in which the current code counts as stock."""
    checkout = copy_checkout(tmp_path / "fork", tmp_path)
    record_as_stock(checkout, *edits.read_model_code())
    return checkout


def record_as_stock(checkout, *names):
    package = checkout.path / "src/pairfold"
    with (package / "stock_hashes.txt").open("a") as file:
        file.writelines(f"{name} {edits.hash_bytes((package / name).read_bytes())}\n" for name in names)


def append_code(checkout, name, code):
    with (checkout.path / "src/pairfold" / name).open("a") as file:
        file.write(code)


def run_prediction(checkout, *arguments):
    checkout.run("predict", "run", "churn.csv", "--out", "predictions.csv", *arguments)
    return pd.read_csv(checkout.working_directory / "predictions.csv")["p_yes"].tolist()


def test_added_net_is_saved_checked_and_runs_on_a_stock_install(fork, pairfold, table, tmp_path):
    append_code(fork, "nets/gated.py", GATED_NET)
    append_code(fork, "nets/gates.py", "def apply_gate(x):\n    return x.tanh()\n")
    append_code(fork, "nets/unused.py", "UNUSED = 1\n")
    append_code(fork, "nets/__init__.py", "EXPORTS['Gated'] = '.gated'\n")
    fork.run("train", *table(), "model=module", "model._target_=pairfold.nets.Gated", *SHORT)
    saved_files = yaml.safe_load((tmp_path / "run/config.yaml").read_text())["code"]
    assert [*saved_files] == [f"pairfold/nets/{name}.py" for name in ("__init__", "gated", "gates")]
    expected = run_prediction(fork)

    append_code(fork, "nets/gates.py", "def apply_gate(x):\n    return -x\n")
    assert "pairfold/nets/gates.py" in fork.run("predict", "run", "churn.csv", status=2)
    assert run_prediction(fork, "--trust") == expected
    assert "pairfold/nets/gates.py" in fork.run("resume", "run", "--trust", status=2)
    output = fork.run("reproduce", "run", "--trust", "output_dir=edited", status=1)
    assert "the new version ran: pairfold/nets/gates.py" in output

    # This process has the stock install of a co-author.
    assert "--trust" in pairfold("predict", "run", "churn.csv", status=2).err
    assert "identical" in pairfold("reproduce", "run", "--trust").out
    result, rows = load("run", trust=True), pd.read_csv("churn.csv")
    assert result.predict(rows)["p_yes"].tolist() == pytest.approx(expected)
    assert pickle.loads(pickle.dumps(result.estimator())).predict_proba(rows)[:, 1] == pytest.approx(expected)
    assert "pairfold.nets.gated" not in sys.modules and "Gated" not in sys.modules["pairfold.nets"].EXPORTS

    (tmp_path / "run/code/pairfold/nets/gates.py").write_text("raise SystemExit\n")
    assert "was changed" in pairfold("predict", "run", "churn.csv", "--trust", status=2).err


def test_edited_training_step_is_reproduced_on_a_stock_install(fork, pairfold, table):
    fork.insert_line("training/module.py", "training_step", "next(self.parameters()).data.mul_(0.5)")
    fork.run("train", *table(), "model=mlp", *SHORT)
    assert "pairfold/training/module.py" in pairfold("reproduce", "run", status=2).err
    reproduction = pairfold("reproduce", "run", "--trust")
    assert "identical" in reproduction.out and not reproduction.result["models"]["mlp"]["stacked"]
    stock = pairfold("train", *table(), "model=mlp", *SHORT[:-1])
    assert stock.result["models"]["mlp"]["stacked"] and stock.scores() != reproduction.scores()


def test_stock_run_ignores_a_later_edit_and_follows_an_upgrade(fork, table, tmp_path):
    fork.run("train", *table(), "model=logistic", "cv.folds=2", "n_jobs=1", "output_dir=run")
    assert "code" not in yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    expected = run_prediction(fork)
    append_code(fork, "training/module.py", "UNUSED_BY_BASELINES = 1\n")
    fork.run("resume", "run")

    # `Model` is also imported by modules that are not model code.
    append_code(fork, "training/base.py", "Model.predict = lambda self, rows: np.full((len(rows), 2), 0.5)\n")
    assert run_prediction(fork) == expected
    assert "pairfold/training/base.py" in fork.run("resume", "run", status=2)
    record_as_stock(fork, "training/base.py")
    assert set(run_prediction(fork)) == {0.5}


def test_edit_between_two_calls_in_one_process(fork, customers, tmp_path):
    append_code(fork, "nets/gated.py", GATED_NET)
    append_code(fork, "nets/gates.py", "def apply_gate(x):\n    return x.tanh()\n")
    rows = customers[["age", "churn"]]

    def compare_around_an_edit():
        for name in [name for name in sys.modules if name.partition(".")[0] == "pairfold"]:
            del sys.modules[name]
        sys.path.insert(0, str(fork.path / "src"))
        models = {"gated": "model=module model._target_=pairfold.nets.gated.Gated trainer.max_epochs=2"}
        settings = {"models": models, "cv": 2, "n_jobs": 1, "importance": False}
        compare = import_module("pairfold").compare
        first = compare(rows, "churn", output_dir=tmp_path / "first", **settings)
        expected, pickled = first.predict(rows)["p_yes"], pickle.dumps(first.estimator())
        append_code(fork, "nets/gates.py", "def apply_gate(x):\n    return -x\n")
        second = compare(rows, "churn", output_dir=tmp_path / "second", **settings)
        assert not second.scores.equals(first.scores)
        assert import_module("pairfold").load(first.path, trust=True).predict(rows)["p_yes"].equals(expected)
        assert pickle.loads(pickled).predict_proba(rows)[:, 1] == pytest.approx(expected)

    process = multiprocessing.get_context("fork").Process(target=compare_around_an_edit)
    process.start()
    process.join()
    assert process.exitcode == 0


def test_saved_code_needs_trust_although_every_target_is_built_in(pairfold, table, tmp_path):
    run = pairfold("train", *table(), "model=logistic", "cv.folds=2", "n_jobs=1")
    payload = f"open({str(tmp_path / 'executed')!r}, 'w')\n".encode()
    shutil.copytree(run.path, other := tmp_path / "other")
    with ZipFile(run.path / "stock_code.zip", "w") as archive:
        archive.writestr("pairfold/training/estimator.py", payload)
    assert "pairfold/training/estimator.py" in pairfold("predict", run.path, table()[0], status=2).err

    (other / "code").mkdir(exist_ok=True)
    (other / "code/skops.py").write_bytes(payload)
    config = (other / "config.yaml").read_text()
    (other / "config.yaml").write_text(f"code: {{skops.py: '{edits.hash_bytes(payload)[:16]}'}}\n{config}")
    assert "skops.py" in pairfold("predict", other, table()[0], status=2).err
    assert not (tmp_path / "executed").exists()


def test_run_records_uncommitted_and_untracked_source_files(pairfold, table, tmp_path, monkeypatch):
    def run_git(*arguments):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        return subprocess.run(["git", *identity, *arguments], cwd=tmp_path, check=True, capture_output=True, text=True)

    monkeypatch.setattr(git_state, "PACKAGE_DIRECTORY", tmp_path / "src/pairfold")
    (tmp_path / "tracked.py").write_text("RATE = 1\n")
    (tmp_path / "data.csv").write_text("patient\n")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "First"]):
        run_git(*arguments)
    commit = run_git("rev-parse", "HEAD").stdout.strip()
    assert git_state.describe_commits() == {"git_commit": commit}

    (tmp_path / "conf/model").mkdir(parents=True)
    recorded = {"new file.py": "WIDTH = 2", "conf/model/new.yaml": "width: 2\n"}
    for name, text in recorded.items():
        (tmp_path / name).write_text(text)
    assert git_state.describe_commits() == {"git_commit": f"{commit}-dirty"}
    private = {"data.csv": "private\n", ".env": "private\n", "secrets.py": "private = 1\n"}
    private |= {"upload.py": "API_KEY = 'private-0123'\n", "large.py": "private = 1\n" * 10_000}
    recorded["tracked.py"] = "RATE = 2\n"
    for name, text in (private | recorded).items():
        (tmp_path / name).write_text(text)

    run = pairfold("train", *table(), "model=logistic", "cv.folds=2", "n_jobs=1")
    assert json.loads((run.path / "data.json").read_text())["environment"]["git_commit"] == f"{commit}-dirty"
    patch = (run.path / "code/git.diff").read_text()
    assert "private" not in patch and "upload.py" in patch and "large.py" in patch
    for name in recorded:
        (tmp_path / name).unlink()
    run_git("checkout", "tracked.py")
    run_git("apply", run.path / "code/git.diff")
    assert {name: (tmp_path / name).read_text() for name in recorded} == recorded
