"""Probes for three reasons why trees win on tables (Grinsztajn, Oyallon and Varoquaux, 2022)."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from pairfold.data.dataset import Rows, Split
from pairfold.data.encoders.column_types import iter_numeric_columns
from pairfold.data.encoders.one_hot import OneHot
from pairfold.data.task import Task

MAX_REFERENCE_ROWS = 20_000


def monotone(split: Split, *, strength: float) -> Split:
    """Replace each numeric column of `split` with `exp(strength * z)`, where z is its standardised value.

    The transform is monotonic, so trees are invariant to it. Beyond |z| = 4 it grows slowly, to avoid overflow.
    """
    distorted = {}
    for name, train_values in iter_numeric_columns(split.fit):
        column = pd.Series(train_values)
        z_scores = (split.fit.source[name] - column.mean()) / (column.std() or 1.0)
        clipped = z_scores.clip(-4, 4)
        excess = z_scores - clipped
        distorted[name] = np.exp(strength * clipped) * (1 + np.arcsinh(excess).clip(0)) + excess.clip(upper=0)
    return _replace_features(split, pd.DataFrame(dict(split.fit.source.items()) | distorted))


def noise(split: Split, *, rng: np.random.Generator, columns: int) -> Split:
    """Append `columns` uninformative standard-normal features, drawn from `rng`, to every row of `split`."""
    source = split.fit.source
    added = pd.DataFrame(rng.standard_normal((len(source), columns), np.float32), source.index).add_prefix("\0noise")
    return _replace_features(split, pd.concat([source, added], axis=1))


def smooth(split: Split, *, task: Task, rng: np.random.Generator, neighbours: int) -> Split:
    """Replace each training and validation target with the consensus of its `neighbours` nearest training rows."""
    encoder = OneHot(max_levels=100)  # by default it would target-encode the other categories
    encoder.fit(split.fit)
    reference = split.fit[rng.permutation(len(split.fit))[:MAX_REFERENCE_ROWS]]
    index = NearestNeighbors(n_neighbors=min(neighbours, len(reference))).fit(encoder.transform(reference.features))

    def smooth_targets(rows: Rows) -> Rows:
        nearest = index.kneighbors(encoder.transform(rows.features), return_distance=False)
        if reference.weights is not None:
            nearest = _resample_by_weight(nearest, reference.weights[nearest], rng)
        return replace(rows, targets=task.aggregate_neighbors(reference.targets[nearest], reference.targets))

    return replace(split, fit=smooth_targets(split.fit), stop=smooth_targets(split.stop))


def _resample_by_weight(nearest: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Resample each row of `nearest` in proportion to `weights`, by systematic resampling with `rng`."""
    n_neighbours, offsets = nearest.shape[1], rng.uniform(0.001, 0.999, (len(nearest), 1))
    ends = (n_neighbours * weights.cumsum(1) / weights.sum(1, keepdims=True) + offsets).astype(int)
    return nearest.ravel().repeat(np.diff(ends, prepend=0).ravel()).reshape(-1, n_neighbours)


def _replace_features(split: Split, features: pd.DataFrame) -> Split:
    """Return `split` with `features` as the source table of all three sets."""
    return Split(*(replace(rows, source=features) for rows in (split.fit, split.stop, split.score)))
