"""The encoder for numeric arrays, such as a frozen backbone's features."""

from dataclasses import dataclass, field

import numpy as np

from pairfold.data.dataset import Rows
from pairfold.data.encoders import Encoder


@dataclass
class Standardised(Encoder):
    """Scales each position of the last axis to mean 0 and standard deviation 1. Missing values become the mean."""

    mean: list[float] = field(default_factory=list)
    spread: list[float] = field(default_factory=list)

    def fit(self, rows: Rows) -> None:
        self.fit_scale(rows.features)

    def transform(self, features: np.ndarray) -> np.ndarray:
        return self.standardize(features)

    def fit_scale(self, values: np.ndarray) -> None:
        """Learn the mean and standard deviation of each position of the last axis of `values`."""
        self.mean, self.spread = [], []
        for column in np.moveaxis(values, -1, 0):
            present = column[~np.isnan(column)].astype(np.float64)
            self.mean.append(float(present.mean()) if len(present) else 0.0)
            self.spread.append(float(present.std()) if len(present) and np.ptp(present) else 1.0)

    def standardize(self, values: np.ndarray) -> np.ndarray:
        """Return `values` standardised as float32, with missing values as 0."""
        mean, spread = np.array([self.mean, self.spread], np.result_type(values, np.float32))
        return np.nan_to_num(((values - mean) / spread).astype(np.float32, copy=False), copy=False)
