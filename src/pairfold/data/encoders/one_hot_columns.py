"""Standardisation and one-hot encoding of a table's numeric and categorical columns."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pairfold.data.dataset import Rows
from pairfold.data.encoders.column_types import (
    MAX_MAGNITUDE,
    TREND_MARGIN,
    Vocabulary,
    encode_categories,
    has_trend,
    iter_numeric_columns,
    learn_vocabularies,
)

HEAVY_TAIL_STDS = 8  # standard deviations from the mean
DENSE_CATEGORY_COUNT = 100  # of one column, which a dense matrix affords at any number of rows


@dataclass
class OneHotColumns:
    """The part of `OneHot` that ignores text columns. `TableEncoder` also uses it, to residualise a numeric target."""

    tame_tails: bool = True
    max_levels: int | None = DENSE_CATEGORY_COUNT
    scales: dict[str, list[float]] = field(default_factory=dict)  # mean, std, lower and upper clip bound
    tails: dict[str, list[float]] = field(default_factory=dict)  # median, median absolute deviation
    missing_columns: list[str] = field(default_factory=list, metadata={"stored_as": "with_gaps"})
    levels: dict[str, Vocabulary] = field(default_factory=dict)

    _clips_outliers = True

    def fit_columns(self, rows: Rows) -> None:
        """Learn the scale of each numeric column and the vocabulary of each categorical column of `rows`."""
        self.levels = learn_vocabularies(rows, max_size=self.max_levels)
        self.fit_numbers(rows)

    def fit_numbers(self, rows: Rows) -> None:
        """Learn the scale, clip bounds and tail of each numeric column of `rows`, and which have missing values."""
        for name, column in iter_numeric_columns(rows):
            present = column[~np.isnan(column)]
            if len(present) < len(column):
                self.missing_columns.append(name)
            present = present if len(present) else np.zeros(1)
            mean, spread, low, high = map(float, (present.mean(), present.std(), present.min(), present.max()))
            unit = spread if high > low else 1.0
            if not self._clips_outliers:
                margin = MAX_MAGNITUDE * unit
            else:
                margin = (high - low) * (TREND_MARGIN if has_trend(column, rows.times) else 0.5)
            self.scales[name] = [mean, unit, low - margin, high + margin]
            if self.tame_tails and max(high - mean, mean - low) > HEAVY_TAIL_STDS * spread > 0:
                median = float(np.median(present))
                if (deviations := np.abs(present - median)).any():
                    self.tails[name] = [median, float(np.median(deviations[deviations > 0]))]

    def encode_columns(self, features: pd.DataFrame) -> np.ndarray:
        """Encode `features` as in `encode_numbers`, followed by one-hot categories."""
        n_flags = len(self.tails) + len(self.missing_columns)
        # Folds differ by a few rare categories. Rounding the width up lets them share a stack.
        n_extra = -(-(n_flags + sum(map(len, self.levels.values()))) // 8) * 8
        encoded, start = self.encode_numbers(features, n_extra - n_flags), len(self.scales) + n_flags
        for name, levels in self.levels.items():
            codes = encode_categories(features[name], levels)
            known = np.flatnonzero(codes >= 0)
            encoded[known, start + codes[known]] = 1
            start += len(levels)
        return encoded

    def encode_numbers(self, features: pd.DataFrame, n_zero_columns: int = 0) -> np.ndarray:
        """Encode `features` as standardised numbers, compressed tails, missing-value flags and `n_zero_columns`."""
        width = len(self.scales) + len(self.tails) + len(self.missing_columns) + n_zero_columns
        encoded = np.zeros((len(features), width), np.float32)
        columns = [features[name].to_numpy(np.float64) for name in self.scales]
        numbers = np.reshape(columns, (len(columns), len(features))).T
        mean, spread, low, high = np.reshape(list(self.scales.values()), (-1, 4)).T
        if self.tame_tails:
            numbers.clip(low, high, out=numbers)
        numbers -= mean
        numbers /= spread
        start = len(self.scales)
        encoded[:, :start] = numbers
        for name, (median, deviation) in self.tails.items():
            encoded[:, start] = np.arcsinh((features[name].to_numpy() - median) / deviation).clip(-20, 20) / 2
            start += 1
        encoded[:, :start][np.isnan(encoded[:, :start])] = 0
        for name in self.missing_columns:
            encoded[:, start] = pd.isna(features[name].to_numpy())
            start += 1
        return encoded
