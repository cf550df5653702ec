"""Sequence encoders: step by step for sequence nets, or as one flat row for any other model."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pairfold.data.dataset import Rows
from pairfold.data.encoders.padding import Ragged, is_cheap_to_pad
from pairfold.data.encoders.standardised import Standardised

QUANTILES = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 1)


@dataclass
class Steps(Standardised):
    """Encodes sequences as standardised values (rows, steps, channels), zero-padded at the end, and their lengths.

    If the median length exceeds `max_steps`, every `patch` consecutive steps become one step with more channels, which
    shortens the sequence without losing information. If a few rows are far longer than the rest, the values are a
    `Ragged`, padded per batch.
    """

    max_steps: int = 64
    patch: int = 1

    def fit(self, rows: Rows) -> None:
        sequences = Ragged.from_features(rows.features)
        self.fit_scale(sequences.values)
        self.patch = math.ceil(np.median(sequences.lengths) / self.max_steps)

    def transform(self, features: np.ndarray) -> Any:
        sequences = Ragged.from_features(features)
        steps = replace(sequences, values=self.standardize(sequences.values)).to_patches(self.patch)
        return steps[:] if is_cheap_to_pad(steps.lengths) else steps, steps.lengths

    @property
    def sizes(self) -> dict[str, Any]:
        return {"n_channels": len(self.mean) * self.patch}


@dataclass
class Summaries(Standardised):
    """Encodes each channel as at most `points` resampled values, and statistics of its values and differences."""

    points: int = 64
    centre: bool = True  # subtract each channel's mean, so that absolute values do not depend on its origin
    origins: list[float] = field(default_factory=list)

    def fit(self, rows: Rows) -> None:
        sequences = Ragged.from_features(rows.features)
        self.points = min(self.points, int(np.median(sequences.lengths)))
        if self.centre:
            self.fit_scale(sequences.values)
            self.origins = self.mean
        self.fit_scale(self._summarize(sequences))

    def transform(self, features: np.ndarray) -> np.ndarray:
        return self.standardize(self._summarize(Ragged.from_features(features)))

    def _summarize(self, sequences: Ragged) -> np.ndarray:
        """Return the unscaled features of `sequences`, computed for each length at once."""
        order = sequences.lengths.argsort(kind="stable")
        length_groups = np.split(order, np.flatnonzero(np.diff(sequences.lengths[order])) + 1)
        by_length = [self._summarize_equal_length(sequences[rows]) for rows in length_groups]
        return np.concatenate(by_length)[order.argsort()].astype(np.float32)

    def _summarize_equal_length(self, sequences: np.ndarray) -> np.ndarray:
        """Return the unscaled features of the unpadded array `sequences` (rows, steps, channels)."""
        n_rows, n_steps, _ = sequences.shape
        values = sequences.astype(np.float64) - (self.origins or 0)
        positions = np.linspace(0, n_steps - 1, self.points)
        before, after = values[:, np.floor(positions).astype(int)], values[:, np.ceil(positions).astype(int)]
        parts = [before + (after - before) * (positions % 1)[:, None], np.full(n_rows, n_steps)]
        for _ in ("values", "first differences", "second differences"):
            parts += [values.mean(1), values.std(1), np.abs(values).mean(1), *np.quantile(values, QUANTILES, 1)]
            values = np.diff(values, axis=1) if values.shape[1] > 1 else 0 * values
        return np.concatenate([part.reshape(n_rows, -1) for part in parts], axis=1)
