"""A probe for translation invariance: whether a model has learned shapes, or only pixel positions."""

from dataclasses import replace

import numpy as np

from pairfold.data.dataset import Rows, Split


def shift(split: Split, *, pixels: int) -> Split:
    """Shift the test images of `split` right by `pixels`, or left if it is negative, and fill with 0."""
    shifted = np.roll(split.score.features, pixels, axis=3)
    shifted[..., slice(pixels) if pixels >= 0 else slice(pixels, None)] = 0
    return replace(split, score=Rows.from_features(shifted))
