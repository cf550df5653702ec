"""Invariants of the cross-validation splitter."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from pairfold.data import Dataset, Multiclass, Regression
from pairfold.data.splitting.folds import make_folds
from pairfold.errors import InputError


def make_random_dataset(seed, *, grouped, timed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(150, 500))
    classes = np.r_[rng.choice(3, n - 2, p=[0.6, 0.3, 0.1]), 3, 4]  # two classes of one row
    task, targets = (Multiclass(tuple("abcde")), classes) if seed % 2 else (Regression(), rng.normal(size=n))
    groups = rng.integers(rng.choice([25, n]), size=n) if grouped else None
    times = rng.integers(rng.choice([12, n]), size=n).astype(float) if timed else None
    return Dataset("random", pd.DataFrame({"x": rng.normal(size=n)}), targets, task, groups=groups, times=times)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("grouped", [False, True])
def test_train_validation_and_test_share_no_row_group_or_time(grouped, timed):
    for seed in range(20):
        dataset = make_random_dataset(seed, grouped=grouped, timed=timed)
        folds = make_folds(dataset, folds=4, repeats=1, seed=seed)
        for fold in folds:
            for earlier, later in combinations((fold.train, fold.validation, fold.test), 2):
                assert len(earlier) and len(later) and not set(earlier) & set(later)
                assert not grouped or not set(dataset.groups[earlier]) & set(dataset.groups[later])
                assert not timed or dataset.times[earlier].max() < dataset.times[later].min()
            assert timed or len(fold.train) + len(fold.validation) + len(fold.test) == len(dataset)
        test_rows = np.concatenate([fold.test for fold in folds])
        assert len(set(test_rows)) == len(test_rows) and (timed or len(test_rows) == len(dataset))


def test_grouped_folds_are_stratified_and_repeats_differ():
    rng = np.random.default_rng(0)
    groups = rng.integers(1500, size=2000)
    dataset = Dataset(
        "g", pd.DataFrame({"x": groups}), (groups % 20 == 0).astype(int), Multiclass(("a", "b")), groups=groups
    )
    folds = make_folds(dataset, folds=5, repeats=2, seed=0)
    for fold in folds:
        assert dataset.targets[fold.test].mean() == pytest.approx(dataset.targets.mean(), abs=0.01)
        assert dataset.targets[fold.validation].mean() == pytest.approx(dataset.targets.mean(), abs=0.015)
        assert len(fold.validation) / (len(fold.train) + len(fold.validation)) == pytest.approx(0.15, abs=0.01)
    assert len({tuple(fold.test) for fold in folds}) == 10


@pytest.mark.parametrize(("key", "cause"), [("groups", "3 groups"), ("times", "distinct times")])
def test_too_few_groups_or_times_are_rejected(key, cause):
    dataset = Dataset(
        "few", pd.DataFrame({"x": np.arange(30.0)}), np.arange(30.0), Regression(), **{key: np.arange(30) % 3}
    )
    with pytest.raises(InputError, match=cause):
        make_folds(dataset, folds=5, repeats=1, seed=0)
