import gc
import inspect
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from pairfold.cli import main
from pairfold.edits import find_edited_lightning_files
from pairfold.execution import worker_pool

torch.set_num_threads(1)  # as in a worker
gc.set_threshold(100_000)  # as in the command
# Otherwise a test that uses polars would move all later tests to the fork server. A subprocess tests that rule.
worker_pool._has_polars_threads = lambda: False
PAIRFOLD_TRACEBACK = r'Traceback \(most recent call last\):\n +File "[^"]*/src/pairfold/'


def pytest_collection_modifyitems(items):
    """Skip the tests of the stacked backend in a fork whose edits select Lightning for every net."""
    if edited_files := find_edited_lightning_files():
        for item in items:
            if re.search(r"(?<![a-z.])stack", item.nodeid + inspect.getsource(item.function)):
                item.add_marker(pytest.mark.skip(f"no net is stacked after an edit to {', '.join(edited_files)}"))


@dataclass
class CommandResult:
    """The exit status, output and run directory of one command."""

    status: int
    out: str
    err: str
    path: Path

    @property
    def result(self):
        return json.loads((self.path / "result.json").read_text())

    def scores(self):
        return {name: model.get("scores") for name, model in self.result["models"].items()}


@pytest.fixture
def pairfold(capfd, tmp_path, monkeypatch):
    """A function that runs the command in this process. A run gets a new directory unless `output_dir` is given."""
    monkeypatch.chdir(tmp_path)
    run_paths = []

    def run(*arguments, status=0):
        arguments = [str(argument) for argument in arguments]
        output_dirs = [argument.partition("=")[2] for argument in arguments if argument.startswith("output_dir=")]
        path = Path(output_dirs[0]) if output_dirs else tmp_path / f"run{len(run_paths)}"
        if arguments[0] in ("train", "compare", "reproduce") and not output_dirs:
            arguments.append(f"output_dir={path}")
        elif arguments[0] == "resume":
            path = Path(arguments[1])
        run_paths.append(path)
        command_result = CommandResult(main(arguments), *capfd.readouterr(), path)
        assert command_result.status == status, command_result.out + command_result.err
        # Only an error in the user's code prints a traceback, and that starts at their frames.
        assert status != 0 or "Traceback" not in command_result.err
        is_full_error = "HYDRA_FULL_ERROR" in os.environ or any(argument.startswith("debug=") for argument in arguments)
        assert is_full_error or not re.search(PAIRFOLD_TRACEBACK, command_result.err)
        return command_result

    return run


@pytest.fixture
def spawn(tmp_path):
    """A function that starts the command as a subprocess, in a new process group."""
    started = []

    def start(*arguments, **options):
        command = [sys.executable, "-m", "pairfold", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def own_code():
    """A user's `--config-dir`, with custom nets, baselines and data."""
    return Path(__file__).parent / "own_code"


@pytest.fixture(scope="session")
def customers():
    """A small table with missing values, a category, an identifier, and a target for each task."""
    rng = np.random.default_rng(0)
    n = 240
    age, spend = rng.normal(40, 10, n).round(1), rng.lognormal(3, 1, n).round(2)
    plan = rng.choice(["basic", "plus", "pro"], n)
    signal = (age - 40) / 10 + (plan == "pro") * 1.5 + rng.normal(0, 0.5, n)
    return pd.DataFrame(
        {
            "customer_id": [f"C{i:05d}" for i in range(n)],
            "age": age,
            "spend": np.where(rng.random(n) < 0.1, np.nan, spend),
            "plan": plan,
            "churn": np.where(signal > 1, "yes", "no"),
            "tier": np.array(["low", "mid", "top"])[np.digitize(signal, [0, 1])],
            "value": (50_000 + 8_000 * signal).round(1),
        }
    )


@pytest.fixture
def table(customers, tmp_path):
    """A function that saves `customers` with one `target`, and returns the arguments for a run on it."""

    def make_arguments(target="churn", folds=True):
        path = tmp_path / f"{target}.csv"
        customers.drop(columns=[c for c in ("churn", "tier", "value") if c != target]).to_csv(path, index=False)
        return [path, "--target", target, "importance=false", *(["cv.folds=3", "cv.repeats=1"] if folds else [])]

    return make_arguments
