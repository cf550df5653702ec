"""Five small datasets and a sweep over them, trained once."""

import numpy as np
import pandas as pd
import pytest

from pairfold.cli import main

FAST_OVERRIDES = ["cv.folds=2", "cv.repeats=1", "n_jobs=1"]
FILES = ["north/train.csv", "south/train.csv", "r&d_50%.csv", "=1+1.csv", "[e].csv"]


@pytest.fixture(scope="package")
def fast_overrides():
    """Overrides for a fast run of two baselines, of which `weak` is the worse."""
    weak = "model=lightgbm model.n_estimators=1 model.num_leaves=2"
    return [*FAST_OVERRIDES, "models=[logistic,weak]", f"+variants.weak='{weak}'"]


@pytest.fixture(scope="package")
def data_directory(tmp_path_factory):
    """Five tables with a target `y`, and a copy of the last."""
    directory = tmp_path_factory.mktemp("data")
    for seed, name in enumerate(FILES):
        x = np.random.default_rng(seed).normal(size=(120, 3))
        (directory / name).parent.mkdir(exist_ok=True)
        pd.DataFrame(x).add_prefix("x").assign(y=np.where(x.sum(1) > 0, "up", "down")).to_csv(
            directory / name, index=False
        )
    (directory / "copy.csv").write_bytes((directory / FILES[-1]).read_bytes())
    return directory


@pytest.fixture(scope="package")
def sweep(data_directory, fast_overrides, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("across") / "sweep"
    files = [str(data_directory / name) for name in [*FILES, "copy.csv", FILES[0]]]
    assert main(["compare", *files, "--target", "y", *fast_overrides, f"output_dir={output_directory}"]) == 0
    return output_directory
