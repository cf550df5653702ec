"""A fork's edits to the template take effect, and an error in the user's code shows its traceback."""

import json
import multiprocessing
import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import lightning  # noqa: F401  (imported once here, for all child processes)
import numpy as np
import pandas as pd
import pytest

from pairfold import edits

pytestmark = pytest.mark.extended

ROOT = Path(__file__).parents[2]
SHORT = ("cv.folds=2", "trainer.max_epochs=4", "optimizer.lr=0.02", "n_jobs=1")
BROKEN_NET = """from torch import nn


class Broken(nn.Module):
    def __init__(self, d_in, d_out):
        super().__init__()
        self.layer = nn.Linear(d_in + 1, d_out)

    def forward(self, x):
        return self.layer(x)
"""


@dataclass
class Checkout:
    """A copy of the source in `path`, whose commands run in `working_directory`."""

    path: Path
    working_directory: Path

    def insert_line(self, name, function, line):
        """Insert `line` as the first statement of the first method `function` in the package's file `name`."""
        path = self.path / "src/pairfold" / name
        pattern = rf"(    def {function}\(.*?\)[^\n]*:\n)"
        text, count = re.subn(pattern, rf"\1        {line}\n", path.read_text(), count=1, flags=re.DOTALL)
        assert count == 1
        path.write_text(text)

    def run(self, *arguments, status=0):
        """Run the command in a child process that imports pairfold from this copy, and return all of its output."""
        output_path = self.working_directory / "output.txt"

        def run_command():
            for name in [name for name in sys.modules if name.partition(".")[0] == "pairfold"]:
                del sys.modules[name]
            sys.path.insert(0, str(self.path / "src"))
            os.chdir(self.working_directory)
            sys.stdout = sys.stderr = output_path.open("w", buffering=1)
            sys.exit(import_module("pairfold.cli").main([*map(str, arguments)]))

        process = multiprocessing.get_context("fork").Process(target=run_command)
        process.start()
        process.join()
        output = output_path.read_text()
        assert process.exitcode == status, output
        return output

    def read_model(self, run_name, model):
        return json.loads((self.working_directory / run_name / "result.json").read_text())["models"][model]


def copy_checkout(path, working_directory):
    for directory in ("src", "conf"):
        shutil.copytree(ROOT / directory, path / directory)
    return Checkout(path, working_directory)


@pytest.fixture
def fork(tmp_path):
    return copy_checkout(tmp_path / "fork", tmp_path)


def test_inverted_labels_in_training_step_invert_the_score(fork, table):
    fork.insert_line("training/module.py", "training_step", "batch = batch[0], 1 - batch[1]")
    arguments = ["train", *table(), *SHORT, "model=wave_mlp", "bag=1", "metric=roc_auc"]
    fork.run(*arguments, "regularization.early_stopping=false", "output_dir=run")
    model = fork.read_model("run", "wave_mlp")
    assert model["mean"] < 0.2 and not model["stacked"]
    assert "training/module.py was edited" in fork.run(*arguments, "stack=true", status=2)


@pytest.mark.parametrize(
    ("name", "function"), [("datamodule.py", "train_dataloader"), ("callbacks.py", "on_train_epoch_end")]
)
def test_raise_in_an_edited_file_fails_the_net_with_its_traceback(fork, table, name, function):
    fork.insert_line(f"training/{name}", function, "raise RuntimeError('edited')")
    output = fork.run("train", *table(), *SHORT, status=1)
    assert re.search(rf'last\):\n  File ".*{name}", line \d+, in {function}\n', output)


@pytest.mark.parametrize(
    ("name", "original", "edited"),
    [
        ("optimizers.py", "    params = list(params)\n", "    raise RuntimeError('edited')\n"),
        ("muon.py", "return [tensor.view(1, len(tensor), -1)]", "raise RuntimeError('edited')"),
    ],
)
def test_an_edit_to_the_optimizer_code_runs(fork, table, name, original, edited):
    path = fork.path / "src/pairfold/training" / name
    path.write_text(path.read_text().replace(original, edited))
    assert "RuntimeError: edited" in fork.run("train", *table(), *SHORT, "optimizer=muon", status=1)


def test_edited_forward_is_scored_and_predicts_on_a_stock_install(fork, table, tmp_path, pairfold):
    fork.insert_line("training/module.py", "forward", "return -self.net(*inputs)")
    arguments = table()
    fork.run("train", *arguments, *SHORT, "bag=2", "metric=roc_auc", "output_dir=run")
    assert fork.read_model("run", "mlp")["mean"] > 0.8  # the bare net would score below 0.2
    fork.run("predict", "run", arguments[0], "--trust", "--out", "fork.csv")
    pairfold("predict", "run", arguments[0], "--trust", "--out", "stock.csv")
    predictions, stock_predictions = (pd.read_csv(tmp_path / name) for name in ("fork.csv", "stock.csv"))
    assert (predictions["prediction"] == pd.read_csv(arguments[0])["churn"]).mean() > 0.75
    pd.testing.assert_frame_equal(predictions, stock_predictions)


def test_only_changes_to_code_count_as_edits():
    source = b'"""Module."""\n\n\ndef f():\n    """One line."""\n    return "# text"\n'
    commented = (
        b'"""Other."""\r\n# comment\r\ndef f():  # comment\r\n    """Two\r\n    lines."""\r\n    return "# text"'
    )
    assert edits.hash_code(commented) == edits.hash_code(source)
    assert edits.hash_code(source.replace(b"# text", b"# other")) != edits.hash_code(source)


def test_net_added_to_a_fork_shows_its_traceback(fork, table):
    (fork.path / "src/pairfold/nets/broken.py").write_text(BROKEN_NET)
    output = fork.run("train", *table(), "model=module", "model._target_=pairfold.nets.broken.Broken", status=2)
    assert re.search(r'last\):\n  File ".*broken.py", line 10, in forward\n', output)


def test_traceback_starts_in_user_code_unless_all_of_it_is_requested(fork, table, tmp_path, monkeypatch):
    (tmp_path / "broken_net.py").write_text(BROKEN_NET)
    arguments = ["train", *table(), "model=module", "model._target_=broken_net.Broken"]
    output = fork.run(*arguments, status=2)
    assert "net_learner.py" not in output and output.endswith("(broken_net.py, line 10)\n")
    assert re.search(r'last\):\n  File ".*broken_net.py", line 10, in forward\n', output)
    assert "net_learner.py" in fork.run(*arguments, "debug=default", status=2)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    assert "net_learner.py" in fork.run(*arguments, status=2)


def test_syntax_error_shows_its_line_and_a_bad_setting_has_no_traceback(pairfold, table, tmp_path):
    (tmp_path / "unfinished_net.py").write_text("class Net(:\n")
    failed = pairfold("train", *table(), "model=module", "model._target_=unfinished_net.Net", status=2)
    assert 'unfinished_net.py", line 1\n    class Net(:' in failed.err
    assert "File" not in pairfold("train", *table(), "model=tabm", "model.activation=Missing", status=2).err


def test_fork_to_paper_page_runs(fork, pairfold, tmp_path):
    page = (ROOT / "docs/fork-to-paper.md").read_text()
    for name, content in re.findall(r"`((?:src|conf)/\S+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL):
        (fork.path / name).write_text(content)
    (tmp_path / "data").mkdir()
    rng = np.random.default_rng(0)
    for name in "abc":
        frame = pd.DataFrame(rng.normal(size=(80, 3)), columns=["u", "v", "w"])
        frame.assign(y=frame["u"] * 3 + frame["v"]).to_csv(tmp_path / f"data/{name}.csv", index=False)
    debug, ablation, export, reproduce = map(shlex.split, re.findall(r"^pairfold (.*)", page, re.MULTILINE))

    assert "gated" in fork.run(*debug)
    fork.run(*ablation, "cv.folds=2", "trainer.max_epochs=2", "importance=false")
    latex = fork.run(*export[: export.index(">")])
    reproduced = pairfold(*reproduce)

    cells = [tuple(map(float, cell)) for cell in re.findall(r"([\d.]+)[}$ ]*\\pm[${ ]*([\d.]+)", latex)]
    expected_cells = []
    for name in "abc":
        original, repeated = (
            json.loads((path / name / "result.json").read_text())
            for path in (tmp_path / "outputs/ablation", reproduced.path)
        )
        scores = {model: entry["scores"] for model, entry in original["models"].items()}
        assert len(scores) == 6 and scores == {model: entry["scores"] for model, entry in repeated["models"].items()}
        for optimizer in ("adamw", "signum"):
            means = [np.mean(values) for model, values in scores.items() if optimizer in model]
            expected_cells.append((np.mean(means), np.std(means, ddof=1)))
    np.testing.assert_allclose(sorted(cells), sorted(expected_cells), atol=0.006)
