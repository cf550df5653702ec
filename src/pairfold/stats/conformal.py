"""Conformal prediction intervals for regression, from a model's out-of-fold residuals."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pairfold.errors import InputError

ROWS_PER_BIN = 200
MAX_BINS = 20
MIN_RELATIVE_SCALE = 0.05  # times the overall mean absolute residual; avoids dividing by 0 in a bin without errors


@dataclass(frozen=True)
class ConformalResiduals:
    """Out-of-fold residuals, each divided by the typical residual near its prediction.

    The normalisation makes intervals wider where the model's errors are larger.
    """

    bin_centers: np.ndarray  # the mean prediction in each quantile bin
    bin_scales: np.ndarray  # the mean absolute residual in each bin
    normalized_residuals: np.ndarray  # signed and sorted
    lower_bound: float  # 0 if no target is negative, else -inf

    @classmethod
    def from_predictions(cls, predictions: np.ndarray, targets: np.ndarray) -> Self:
        """Calibrate on out-of-fold `predictions` and their `targets`."""
        residuals, n_bins = targets - predictions, int(np.clip(len(targets) // ROWS_PER_BIN, 1, MAX_BINS))
        edges = np.quantile(predictions, np.arange(1, n_bins) / n_bins)
        _, bins, counts = np.unique(np.searchsorted(edges, predictions), return_inverse=True, return_counts=True)
        centers, scales = (np.bincount(bins, values) / counts for values in (predictions, abs(residuals)))
        scales = scales.clip(MIN_RELATIVE_SCALE * abs(residuals).mean() or 1.0)
        normalized = np.sort(residuals / _interpolate_scales(predictions, centers, scales))
        return cls(centers, scales, normalized, 0.0 if targets.min() >= 0 else -np.inf)

    def compute_intervals(self, predictions: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of intervals around `predictions` with coverage `level`.

        Each tail gets half of `1 - level`, so a skewed target gets an asymmetric interval.
        """
        rank = self.get_quantile_rank(level)
        scales = _interpolate_scales(predictions, self.bin_centers, self.bin_scales)
        low = np.maximum(predictions + scales * self.normalized_residuals[rank - 1], self.lower_bound)
        high = np.maximum(predictions + scales * self.normalized_residuals[-rank], self.lower_bound)
        return np.minimum(low, predictions), np.maximum(high, predictions)

    def get_quantile_rank(self, level: float) -> int:
        """Return the rank of the residual that bounds each tail at coverage `level`; raise if there are too few.

        A new residual falls below the one of rank r among n with probability `r / (n + 1)`.
        """
        tail, n_residuals = (1 - level) / 2 + 1e-12, len(self.normalized_residuals)
        rank = math.floor((n_residuals + 1) * tail)
        if not rank:
            raise InputError(
                f"An interval of {level:g} needs at least {math.ceil(1 / tail) - 1:,} scored rows, and this run has "
                f"{n_residuals:,}. Request a lower coverage, or train on more rows."
            )
        return rank


def _interpolate_scales(predictions: np.ndarray, centers: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Interpolate the bins' `scales` at `predictions`. Beyond the outer `centers`, extrapolate only upwards."""
    slope = (scales[-1] - scales[0]) / (centers[-1] - centers[0] or 1.0)
    excess = predictions - predictions.clip(centers[0], centers[-1])
    return np.interp(predictions, centers, scales) + (slope * excess).clip(0)
