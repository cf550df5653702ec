"""No built-in model's score depends on the units or the origin of a feature or of the target."""

import json

import numpy as np
import pandas as pd
import pytest

from pairfold.cli import main
from pairfold.data import Categories, Ordinal
from pairfold.data.dataset import Rows

pytestmark = pytest.mark.extended

TREES = {"extra_trees": 20, "random_forest": 20, "lightgbm": 30, "lightgbm_stock": 30, "xgboost": 30, "catboost": 30}
TABLE_MODELS = [*TREES, "logistic", "mlp", "embedded_mlp", "tabm", "wave_mlp"]
SEQUENCE_MODELS = ["extra_trees", "lightgbm", "logistic", "mlp", "conv1d", "gru", "attention"]
TRANSFORMS = [(1e-9, 0.0), (1.0, 5e9), (1e12, -3e14), (1e-3, 1e6)]  # a unit and an origin


def compute_mean_scores(directory, table, models, *overrides):
    directory.mkdir()
    table.to_parquet(directory / "table.parquet")
    settings = [f"dataset.path={directory}/table.parquet", "dataset.target=y", "dataset.task=regression", "metric=r2"]
    settings += [f"models.{name}.model.n_estimators={TREES[name]}" for name in models if name in TREES]
    settings += ["cv.folds=2", "cv.repeats=1", "n_jobs=1", "trainer.max_epochs=12", "optimizer.lr=5e-3"]
    assert main(["compare", *overrides, *settings, f"models=[{','.join(models)}]", f"output_dir={directory}/run"]) == 0
    return {
        name: model["mean"] for name, model in json.loads((directory / "run/result.json").read_text())["models"].items()
    }


def transform_columns(table, names, offset):
    """Apply one of `TRANSFORMS` to each column in `names`. Over all `offset`s, each column gets every one."""
    transforms = {name: TRANSFORMS[(offset + i) % len(TRANSFORMS)] for i, name in enumerate(names)}
    return table.assign(**{name: table[name] * unit + origin for name, (unit, origin) in transforms.items()})


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_table_scores_are_invariant_to_affine_transforms(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.integers(100, size=(300, 4)) + 0.5, columns=[*"abcd"])
    table.insert(0, "y", table.sum(axis=1) + rng.normal(0, 5, 300))
    table.loc[::17, "d"] = np.nan
    plain = compute_mean_scores(tmp_path / "plain", table, TABLE_MODELS, "dataset=table")
    assert min(plain.values()) > 0.5
    other = compute_mean_scores(
        tmp_path / "other", transform_columns(table, table.columns, seed), TABLE_MODELS, "dataset=table"
    )
    assert other == pytest.approx(plain, abs=0.02)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_sequence_scores_are_invariant_to_affine_transforms(tmp_path, seed):
    rng, row = np.random.default_rng(seed), np.arange(160).repeat(5)
    levels = rng.normal(0, 20, (160, 2))
    table = pd.DataFrame(levels[row] + rng.normal(0, 5, (800, 2)), columns=[*"ab"]).assign(id=row, y=levels.sum(1)[row])
    plain = compute_mean_scores(tmp_path / "plain", table, SEQUENCE_MODELS, "dataset=sequences")
    assert min(plain.values()) > 0.3
    other = compute_mean_scores(
        tmp_path / "other", transform_columns(table, [*"aby"], seed), SEQUENCE_MODELS, "dataset=sequences"
    )
    assert other == pytest.approx(plain, abs=0.02)


@pytest.mark.parametrize("encoder_class", [Ordinal, Categories])
@pytest.mark.parametrize(
    "values", [[0, *(5e9 + np.arange(100))], [-999_999, *np.arange(100) / 1000, 1e12], 10.0 ** np.arange(-12, 6, 0.2)]
)
def test_outliers_and_long_tails_keep_other_values_distinct_in_float32(encoder_class, values):
    table, encoder = pd.DataFrame({"x": values}), encoder_class()
    encoder.fit(Rows.from_features(table))
    assert len(np.unique(np.asarray(encoder.transform(table), np.float32))) == len(values)
