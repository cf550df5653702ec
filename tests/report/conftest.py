"""Real runs, trained once per session. Tests that need an unusual or a huge run edit the files of a copy."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from pairfold.cli import main

FAST_OVERRIDES = ["cv.folds=3", "cv.repeats=1", "n_jobs=1", "trainer.max_epochs=4"]


@pytest.fixture(scope="session")
def special_labels():
    return ["<script>alert(1)</script>", "$5 \\to $x^", "猫と犬"]


@pytest.fixture(scope="session")
def make_run(tmp_path_factory, special_labels):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 2))
    signal = 3 * x[:, 0] + rng.normal(size=150)
    targets = {
        "binary": np.where(signal > 1, "yes", "no"),
        "multiclass": np.array(special_labels)[np.digitize(signal, [-1, 1])],
        "regression": signal,
    }

    def make(command, task, *arguments):
        directory = tmp_path_factory.mktemp("report")
        table = pd.DataFrame({"<b>x</b>": x[:, 0], "ширина": x[:, 1], "y": targets[task]})
        table.to_csv(directory / "<i>table.csv", index=False)
        run = directory / "a run"
        main(
            [
                command,
                str(directory / "<i>table.csv"),
                "--target",
                "y",
                *FAST_OVERRIDES,
                f"output_dir={run}",
                *arguments,
            ]
        )
        return run

    return make


@pytest.fixture(scope="session")
def binary_run(make_run):
    return make_run("compare", "binary", "models=[mlp,logistic]", "probes=[noise,size]")


@pytest.fixture(scope="session")
def multiclass_run(make_run):
    return make_run("compare", "multiclass", "models=[mlp,logistic]")


@pytest.fixture(scope="session")
def regression_run(make_run):
    return make_run("compare", "regression", "models=[mlp,logistic]", "models.mlp.tune.trials=2")


@pytest.fixture(scope="session")
def sweep_run(make_run):
    rates = ",".join(f"{rate:.2g}" for rate in np.geomspace(1e-4, 1e-1, 10))
    return make_run("train", "binary", "-m", "optimizer=sgd,adam", f"optimizer.lr={rates}", "batch_size=32,64")


@pytest.fixture(scope="session")
def study_run(make_run):
    variants = {"slow": "optimizer.lr=1e-4", "fast": "optimizer.lr=1e-2", "peek": "optimizer.lr=1e-2 leaky=true"}
    arguments = [f"+variants.{name}='model=mlp {line}'" for name, line in variants.items()]
    return make_run("compare", "binary", "models=[slow,fast,peek]", *arguments)


@pytest.fixture
def copy_run(tmp_path):
    return lambda run: Path(shutil.copytree(run, tmp_path / "copy"))


@pytest.fixture
def render_report(tmp_path_factory):
    """A function that runs `pairfold report` with warnings as errors, and returns the parsed page."""

    def render(*arguments):
        output_directory = tmp_path_factory.mktemp("page")
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert main(["report", *map(str, arguments), f"output_dir={output_directory}"]) == 0
        assert (output_directory / "report.html").stat().st_size < 3_000_000
        return BeautifulSoup((output_directory / "report.html").read_text("utf-8"), "html.parser")

    return render
