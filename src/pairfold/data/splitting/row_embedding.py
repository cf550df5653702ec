"""Embed rows of any data kind as vectors, for similarity search."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd

from pairfold.data.dataset import Features

D_TABLE = 64
D_TEXT = 256
N_PATCHES = 12  # along each side of an image
N_STEPS = 32  # along a sequence


def embed_rows(features: Features) -> np.ndarray:
    """Return a float32 vector for each row of `features`, scaled so that two random rows are about 1 apart."""
    if isinstance(features, pd.DataFrame):
        points = _project_randomly(_iter_coordinates(features))
    elif isinstance(features[0], str):
        from sklearn.feature_extraction.text import HashingVectorizer

        vectorizer = HashingVectorizer(n_features=D_TEXT, token_pattern=r"\w+", dtype=np.float32)
        points = vectorizer.transform(features).toarray()
        has_no_words = ~points.any(1)  # equal vectors, but not duplicates
        points[has_no_words] = np.random.default_rng(0).normal(0, D_TEXT**-0.5, (has_no_words.sum(), D_TEXT))
    elif features[0].ndim == 3:
        points = np.array([_pool_patches(image) for image in features])
    else:
        steps = np.array([_resample_steps(sequence) for sequence in features], float)  # (rows, steps, channels)
        steps = (steps - steps.mean((0, 1))) / (steps.std((0, 1)) + 1e-30)
        points = steps.reshape(len(steps), -1).astype(np.float32)
    first, second = np.random.default_rng(0).integers(len(points), size=(2, 2000))
    points -= points[first].mean(0)
    points /= np.median(np.linalg.norm(points[first] - points[second], axis=1)) or 1
    return points


def _iter_coordinates(table: pd.DataFrame) -> Iterator[np.ndarray]:
    """Yield one coordinate per standardized numeric column of `table`, and three random ones per categorical."""
    rng = np.random.default_rng(0)
    sample_rows = rng.integers(len(table), size=10_000)
    for _, series in table.items():
        if isinstance(series.dtype, pd.CategoricalDtype):
            embeddings = rng.normal(0, 3**-0.5, (3, len(series.cat.categories) + 1)).astype(np.float32)
            yield from embeddings[:, series.cat.codes]
        else:
            values = series.to_numpy()
            finite = np.sort(values[sample_rows][np.isfinite(values[sample_rows])])
            n_trimmed = len(finite) // 100  # so that outliers do not set the scale
            trimmed = finite[n_trimmed : len(finite) - n_trimmed]
            center, spread = (trimmed.mean(), trimmed.std() or finite.std() or 1) if len(finite) else (0, 1)
            yield np.nan_to_num(((values - center) / spread).clip(-100, 100).astype(np.float32), nan=-3)


def _project_randomly(coordinates: Iterator[np.ndarray]) -> np.ndarray:
    """Reduce `coordinates` to at most `D_TABLE` dimensions by a random projection, which roughly keeps distances."""
    points, rng = np.array(list(islice(coordinates, D_TABLE))).T, np.random.default_rng(0)
    while block := list(islice(coordinates, D_TABLE)):
        points += np.array(block).T @ rng.normal(0, D_TABLE**-0.5, (len(block), D_TABLE)).astype(np.float32)
    return np.ascontiguousarray(points)


def _pool_patches(image: np.ndarray) -> np.ndarray:
    """Sum each channel of `image` over a grid of `N_PATCHES` by `N_PATCHES` patches, and flatten the result."""
    for axis in (1, 2):
        starts = np.unique(np.arange(N_PATCHES) * image.shape[axis] // N_PATCHES)
        image = np.add.reduceat(image, starts, axis, np.float32)
    return image.ravel()


def _resample_steps(sequence: np.ndarray) -> np.ndarray:
    """Return `N_STEPS` evenly spaced steps of `sequence`, ignoring its padding."""
    length = np.flatnonzero(~np.isnan(sequence).all(1))[-1] + 1
    return np.nan_to_num(sequence[np.linspace(0, length - 1, N_STEPS).round().astype(int)])
