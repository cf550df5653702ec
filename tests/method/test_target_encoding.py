"""`Ordinal` target-encodes informative categories without leaking a row's own target."""

import json

import numpy as np
import pandas as pd
import pytest

from pairfold.cli import main
from pairfold.data import Ordinal
from pairfold.data.dataset import Rows


def make_categorical_table(rng, n_rows, n_categories):
    codes = rng.integers(n_categories, size=(n_rows, 3))
    return pd.DataFrame(codes, columns=[*"abc"]).map("s{}".format).astype("category"), codes


def encode_training_rows(table, targets):
    rows, encoder = Rows(table, np.arange(len(table)), targets), Ordinal()
    encoder.fit(rows)
    return encoder.transform_known(rows)


@pytest.mark.parametrize("seed", range(3))
def test_uninformative_categories_are_encoded_independently_of_the_targets(seed):
    rng = np.random.default_rng(seed)
    table, _ = make_categorical_table(rng, 600, 30)
    assert np.array_equal(encode_training_rows(table, rng.random(600)), encode_training_rows(table, rng.random(600)))


@pytest.mark.parametrize("seed", range(3))
def test_target_mean_excludes_the_noise_of_the_encoded_row(seed):
    rng = np.random.default_rng(seed)
    table, codes = make_categorical_table(rng, 3000, 300)
    effect, noise = rng.normal(size=300)[codes[:, 0]], rng.normal(size=3000)
    [means] = encode_training_rows(table, effect + noise)[:, 3:].T
    assert np.corrcoef(means, effect)[0, 1] > 0.9
    assert abs(np.corrcoef(means - effect, noise)[0, 1]) < 0.08  # 0.3 with the row's own target


def test_forest_trains_on_out_of_fold_target_means(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    table, codes = make_categorical_table(rng, 900, 30)
    table.assign(y=rng.normal(size=30)[codes].sum(1) + rng.normal(0, 0.3, 900)).to_csv(tmp_path / "x.csv", index=False)
    transform_known = Ordinal.transform_known
    monkeypatch.setattr(
        Ordinal, "transform_known", lambda *args: (tmp_path / "called").touch() or transform_known(*args)
    )
    overrides = ["model=extra_trees", "model.n_estimators=30", "cv.repeats=1", "n_jobs=1", f"output_dir={tmp_path}/run"]
    assert main(["train", f"{tmp_path}/x.csv", "--target", "y", "metric=r2", *overrides]) == 0
    assert json.loads((tmp_path / "run/result.json").read_text())["models"]["extra_trees"]["mean"] > 0.7
    assert (tmp_path / "called").exists()
