"""Inference of regression or multiclass for integer targets."""

import numpy as np
import pandas as pd
import pytest

from pairfold.data import load_table


def infer_task(name, targets, x, **settings):
    return load_table(path=pd.DataFrame(x).assign(**{name: targets}), target=name, **settings).task.name


@pytest.mark.parametrize("seed", range(6))
def test_ratings_and_counts_are_regression_and_codes_are_multiclass(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(600, 6))
    stars = (3.5 + x[:, 0] - x[:, 1] / 2 + rng.normal(0, 0.7, 600)).round().clip(1, 5).astype(int)
    counts = rng.poisson(np.exp(x[:, 2] / 2)).clip(0, 8)
    codes = rng.integers(5 + seed % 3, size=600)
    clusters = x + rng.normal(0, 2, (7, 6))[codes]
    assert [infer_task("y", stars, x), infer_task("y", counts, x), infer_task("y", codes, clusters)] == [
        *["regression"] * 2,
        "multiclass",
    ]
    assert infer_task("y", rng.permutation(stars), x) == infer_task("label", stars, x) == "multiclass"
    assert infer_task("y", stars, x, task="multiclass") == "multiclass"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, "regression") for name in ("rating", "Stars", "reviewScore", "n_calls", "visit count")),
        *((name, "multiclass") for name in ("y", "cultivar", "line_number", "quality_class", "rating_code")),
    ],
)
def test_target_name_determines_the_task(name, expected):
    assert infer_task(name, np.arange(60) % 3, np.random.default_rng(0).normal(size=(60, 2))) == expected
