"""The cross-validation splitter. Folds are row indices, made once from the data and `cv` and shared by all models.

`make_folds` chooses the equivalent of scikit-learn's PredefinedSplit, TimeSeriesSplit, GroupKFold (stratified, as
StratifiedGroupKFold), StratifiedKFold or KFold. Each fold then holds out a validation set for early stopping.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold, train_test_split

from pairfold.data.dataset import Dataset, Rows, Split
from pairfold.data.splitting.overlap import has_too_few_blocks
from pairfold.errors import InputError
from pairfold.stats.fold_scores import FoldTargets, assign_blocks
from pairfold.stats.paired import FoldDesign

VALIDATION_FRACTION = 0.15
IndexPair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Fold:
    """The dataset row indices of one fold's training, validation and test sets."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    def split(self, dataset: Dataset) -> Split:
        """Return this fold's rows of `dataset`. The test rows carry no targets, so no learner can see them."""
        all_indices = np.arange(len(dataset))
        labelled = Rows(dataset.features, all_indices, dataset.targets, dataset.groups, dataset.times, dataset.weights)
        return Split(labelled[self.train], labelled[self.validation], Rows(dataset.features, self.test))


def make_folds(dataset: Dataset, *, folds: int, repeats: int, seed: int) -> list[Fold]:
    """Split `dataset` into `folds` cross-validation folds, `repeats` times, shuffled by `seed`.

    A predefined split gives one fold, and a time series split is not repeated.
    """
    if folds > len(dataset):
        raise InputError(f"cv.folds={folds} is more than the {len(dataset)} rows of the data.")
    if dataset.is_test is not None:
        splits = iter([(np.flatnonzero(~dataset.is_test), np.flatnonzero(dataset.is_test))])
    elif dataset.times is not None:
        splits = _split_time_series(dataset, dataset.times, folds, seed)
    elif dataset.groups is not None:
        splits = _split_group_kfold(dataset, dataset.groups, folds, repeats, seed)
    else:
        splits = _split_stratified_kfold(dataset, folds, repeats, seed)
    return [Fold(*split_train_validation(dataset, train, seed), test) for train, test in splits]


def get_test_targets(dataset: Dataset, fold: Fold, n_splits: int, seed: int) -> FoldTargets:
    """Return the targets and weights of the test set of `fold`, and the row blocks that intervals resample."""
    row_metadata = dataset.groups, dataset.times, dataset.weights
    groups, times, weights = (None if values is None else values[fold.test] for values in row_metadata)
    if dataset.is_test is not None:
        groups, times = (None if has_too_few_blocks(values) else values for values in (groups, times))
    return FoldTargets(
        dataset.targets[fold.test], assign_blocks(len(fold.test), n_splits, groups, times, seed), weights
    )


def get_fold_design(dataset: Dataset, folds: list[Fold], n_splits: int) -> FoldDesign:
    """Summarize the sizes of `folds` for the paired test. `n_splits` is the number of folds per repeat."""
    test_targets = dataset.targets[np.unique(np.concatenate([fold.test for fold in folds]))]
    return FoldDesign(
        n_train=[len(fold.train) + len(fold.validation) for fold in folds],
        n_score=[len(fold.test) for fold in folds],
        n_splits=n_splits,
        n_rows=len(test_targets),
        n_rarest=int(np.unique(test_targets, return_counts=True)[1].min())
        if dataset.task.labels
        else len(test_targets),
        n_groups=None if dataset.groups is None else len(np.unique(dataset.groups)),
        by_time=dataset.times is not None,
    )


def split_train_validation(dataset: Dataset, indices: np.ndarray, seed: int) -> IndexPair:
    """Split the rows `indices` of `dataset` into training and validation sets, for early stopping.

    The split respects time order, groups and class proportions, as the folds do.
    """
    rng = np.random.default_rng(seed)
    strata = _get_strata(dataset)[indices]
    stratum_sizes = np.bincount(strata)[np.unique(strata)]
    if len(indices) < 3:
        train, validation = indices[:0], indices
    elif dataset.times is not None:
        times = dataset.times[indices]
        is_later = times >= _find_time_boundaries(times[~np.isnan(times)], np.array([1 - VALIDATION_FRACTION]))[0]
        train, validation = _assign_spanning_groups(
            indices[~is_later], indices[is_later], dataset.groups, VALIDATION_FRACTION, rng
        )
    elif (
        dataset.groups is None and stratum_sizes.min() > 1 and len(indices) * VALIDATION_FRACTION >= len(stratum_sizes)
    ):
        stratify = strata if dataset.task.labels else None
        train, validation = train_test_split(
            indices, test_size=VALIDATION_FRACTION, stratify=stratify, random_state=seed
        )
    else:
        is_validation = _select_validation_groups(indices, dataset.groups, strata, rng)
        train, validation = indices[~is_validation], indices[is_validation]
    if len(train) < 2 or not len(validation):
        remedy = "Use more data or change cv.folds." if dataset.is_test is None else "Use more data."
        raise _make_split_error(
            dataset,
            f"A fold's training set ({len(indices)} rows) has too few rows, groups or distinct times "
            f"to hold out a validation set. {remedy}",
        )
    return train, validation


def _select_validation_groups(
    indices: np.ndarray, groups: np.ndarray | None, strata: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a mask over `indices` of a stratified sample of whole `groups`, or of single rows if there are none."""
    ranks = _rank_groups(indices if groups is None else groups[indices], strata, rng)
    n_groups = ranks.max() + 1
    n_selected = max(1, round(n_groups * VALIDATION_FRACTION))
    is_selected = np.isin(ranks, ((np.arange(n_selected) + 0.5) * n_groups / n_selected).astype(int))
    is_selected &= np.isin(strata, strata[~is_selected])  # every class keeps some training rows
    if groups is not None:
        is_selected &= ~np.isin(ranks, ranks[~is_selected])
    return is_selected if is_selected.any() else ranks == 0


def _make_split_error(dataset: Dataset, cause: str) -> InputError:
    """Return an InputError with `cause`, followed by how `auto` chose the groups or times of `dataset`."""
    return InputError(" ".join([cause, *dataset.choices]))


def _get_strata(dataset: Dataset) -> np.ndarray:
    """Return the class of each row of `dataset`, or a single stratum for regression."""
    return dataset.targets if dataset.task.labels else np.zeros(len(dataset), int)


def _split_stratified_kfold(dataset: Dataset, folds: int, repeats: int, seed: int) -> Iterator[IndexPair]:
    """Return (train, test) indices from repeated StratifiedKFold, or KFold if `dataset` cannot be stratified."""
    strata = _get_strata(dataset)
    can_stratify = dataset.task.labels and np.bincount(strata).max() >= folds
    splitter = RepeatedStratifiedKFold if can_stratify else RepeatedKFold
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # undefined folds are reported later
        warnings.filterwarnings("ignore", "The number of unique classes")
        return iter(list(splitter(n_splits=folds, n_repeats=repeats, random_state=seed).split(strata, strata)))


def _split_group_kfold(
    dataset: Dataset, groups: np.ndarray, folds: int, repeats: int, seed: int
) -> Iterator[IndexPair]:
    """Yield (train, test) indices of a repeated, stratified GroupKFold: no group in `groups` is ever divided."""
    if (n_groups := len(np.unique(groups))) < folds:
        raise _make_split_error(
            dataset, f"cv.folds={folds} is more than the {n_groups} groups of the data, and a group is never split."
        )
    rng = np.random.default_rng(seed)
    for _ in range(repeats):
        row_folds = _rank_groups(groups, _get_strata(dataset), rng) % folds
        yield from ((np.flatnonzero(row_folds != fold), np.flatnonzero(row_folds == fold)) for fold in range(folds))


def _rank_groups(groups: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the rank of each row's group, ordered by the group's rarest stratum, then its size, then at random.

    Assigning consecutive ranks to different folds stratifies them. scikit-learn's StratifiedGroupKFold loops over the
    groups in Python, which is too slow for the millions of groups that duplicate detection can create.
    """
    _, group_index, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    rarity = np.bincount(strata)[strata] * (strata.max() + 1) + strata
    rarest_class = np.full(len(sizes), rarity.max())
    np.minimum.at(rarest_class, group_index, rarity)
    order = np.lexsort((rng.permutation(len(sizes)), np.log2(sizes).astype(int), rarest_class))
    return order.argsort()[group_index]


def _split_time_series(dataset: Dataset, times: np.ndarray, folds: int, seed: int) -> Iterator[IndexPair]:
    """Yield (train, test) indices of an expanding-window time series split, like TimeSeriesSplit.

    Each fold tests on one period of `times` and trains on all earlier ones. The first period is only trained on.
    """
    has_time = ~np.isnan(times)
    if (n_times := len(np.unique(times[has_time]))) < folds + 2:
        raise _make_split_error(
            dataset,
            f"cv.folds={folds} needs {folds + 2} distinct times, and dataset.time has {n_times}. "
            "Use fewer folds or a finer time.",
        )
    boundaries = _find_time_boundaries(times[has_time], np.arange(1, folds + 1) / (folds + 1), min_index=2)
    period = np.where(has_time, np.searchsorted(boundaries, times, "right"), np.inf)
    rng = np.random.default_rng(seed)
    for fold in range(1, folds + 1):
        yield _assign_spanning_groups(
            np.flatnonzero(period < fold), np.flatnonzero(period == fold), dataset.groups, 1 / folds, rng
        )


def _find_time_boundaries(times: np.ndarray, quantiles: np.ndarray, min_index: int = 1) -> np.ndarray:
    """Return distinct values of `times` near the given `quantiles`, with at least `min_index` distinct times before."""
    distinct, counts = np.unique(times, return_counts=True)
    nearest = np.searchsorted(counts.cumsum() - counts / 2, quantiles * len(times))
    offsets = np.arange(len(quantiles))
    slack = np.maximum.accumulate(nearest - offsets).clip(min_index, len(distinct) - len(quantiles))
    return distinct[slack + offsets]


def _assign_spanning_groups(
    earlier: np.ndarray, later: np.ndarray, groups: np.ndarray | None, fraction: float, rng: np.random.Generator
) -> IndexPair:
    """Drop rows from `earlier` and `later` so that none of `groups` appears in both.

    Groups that span the boundary keep their later rows. If that would remove over half of the earlier rows, only a
    random `fraction` of them do, and the rest keep their earlier rows.
    """
    if groups is None:
        return earlier, later
    spanning = np.intersect1d(groups[earlier], groups[later])
    to_later = spanning
    if np.isin(groups[earlier], spanning).mean() > 0.5:
        to_later = rng.permutation(spanning)[: max(1, round(len(spanning) * fraction))]
    to_earlier = np.setdiff1d(spanning, to_later)
    return earlier[~np.isin(groups[earlier], to_later)], later[~np.isin(groups[later], to_earlier)]
