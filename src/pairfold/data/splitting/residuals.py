"""Residuals of a fast additive model, which group and time detection use to test for dependence between rows."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pairfold.data.dataset import Features
from pairfold.data.encoders.column_types import drop_text_columns
from pairfold.data.splitting.row_embedding import embed_rows

MAX_SAMPLE_ROWS = 10_000  # rows sampled for one test
MAX_COLUMNS = 100
MAX_CLASSES = 5  # residuals are computed for the most frequent classes only
N_BINS = 128
MIN_GROUPS = 10
N_BACKFIT_PASSES = 3
MIN_Z_SCORE = 4  # significance threshold, in standard errors


@dataclass(frozen=True)
class BinnedData:
    """Features as small integer codes, with the targets."""

    columns: dict[str, np.ndarray]  # codes from 0, in value order for numeric features
    numeric_features: set[str]
    date_features: Collection[str]  # derived from dates, so not measurements
    targets: np.ndarray

    @classmethod
    def from_features(cls, features: Features, targets: np.ndarray, date_features: Collection[str]) -> "BinnedData":
        """Bin up to `MAX_COLUMNS` evenly spaced columns of `features`, or of their embedding if not a table."""
        table = (
            drop_text_columns(features) if isinstance(features, pd.DataFrame) else pd.DataFrame(embed_rows(features))
        )
        columns, numeric_features = {}, set()
        for name, series in table.iloc[:, :: table.shape[1] // (MAX_COLUMNS + 1) + 1].items():
            if isinstance(series.dtype, pd.CategoricalDtype):
                columns[str(name)] = series.cat.codes.to_numpy(np.int32) + 1
            else:
                columns[str(name)] = _bin_by_quantile(series.to_numpy())
                numeric_features.add(str(name))
        return cls(columns, numeric_features, date_features, targets)

    def encode_targets(self, rows: np.ndarray) -> np.ndarray:
        """Return the targets of `rows` as (outputs, rows): class indicators, or ranks, which are robust to outliers."""
        y = self.targets[rows]
        if y.dtype.kind != "i":
            return pd.Series(y).rank(pct=True).to_numpy()[None]
        classes = np.argsort(-np.bincount(y), kind="stable")
        return (y == classes[: 1 if len(classes) == 2 else MAX_CLASSES, None]).astype(float)

    def compute_residuals(
        self, rows: np.ndarray, groups: np.ndarray, excluded: Collection[str], extra_codes: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the (outputs, rows) residuals of an additive model, cross-fitted on two halves of `groups`.

        No row is predicted by a model that has seen its group. The model omits the columns `excluded`, and uses
        `extra_codes` as an additional categorical feature.
        """
        n_bins = int(np.clip(len(rows) // 60, 4, 32))
        inputs = [] if extra_codes is None else [pd.factorize(extra_codes[rows])[0]]
        for name in self.columns:
            if name in excluded:
                continue
            codes = self.columns[name][rows].astype(np.intp)
            n_codes = codes.max() + 1
            needs_rebinning = name in self.numeric_features and n_codes > max(n_bins, min(len(rows) / 30, N_BINS - 2))
            inputs.append(codes * n_bins // n_codes if needs_rebinning else codes)
        half = select_half_of_groups(groups)
        residuals = [
            np.where(half, _compute_backfit_residuals(inputs, y, ~half), _compute_backfit_residuals(inputs, y, half))
            for y in self.encode_targets(rows)
        ]
        return center_within_groups(np.array(residuals), half.astype(int))


def select_half_of_groups(groups: np.ndarray) -> np.ndarray:
    """Return a mask of the rows in a fixed random half of `groups`."""
    codes = pd.factorize(groups)[0]
    return (np.random.default_rng(0).permutation(codes.max() + 1) % 2 == 0)[codes]


def center_within_groups(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Subtract from each row of `values` its mean within each group of `codes`."""
    sizes = np.bincount(codes).clip(1)
    return np.array([row - (np.bincount(codes, row) / sizes)[codes] for row in values])


def compute_residual_correlation(residuals: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Return the correlation of `residuals` between the rows `first` and `second`, or 0 if it is not significant."""
    a, b = residuals[:, first], residuals[:, second]
    products = (a * b).sum(0)
    if products.sum() <= MIN_Z_SCORE * np.sqrt((products**2).sum()) or not np.abs(residuals).max() > 1e-9:
        return 0.0
    return float(2 * products.sum() / (a**2 + b**2).sum())


def can_split(groups: np.ndarray, targets: np.ndarray, min_groups: int = MIN_GROUPS) -> bool:
    """Return whether `groups` can be used for a group split.

    There must be at least `min_groups`, none may hold over a quarter of the rows, and they must not coincide with the
    classes of `targets`.
    """
    sizes = np.bincount(groups)
    if np.count_nonzero(sizes) < min_groups or sizes.max() > len(groups) / 4:
        return False
    if targets.dtype.kind != "i":
        return True
    class_group_pairs, counts = np.unique(targets * len(sizes) + groups, return_counts=True)
    dominates_class = counts > 0.9 * np.bincount(targets)[class_group_pairs // len(sizes)]
    return bool(counts[dominates_class].sum() < len(groups) / 4)


def _bin_by_quantile(values: np.ndarray) -> np.ndarray:
    """Return the quantile bin of each of `values`, with NaN last. Few distinct values each get their own bin."""
    sample = values if len(values) <= MAX_SAMPLE_ROWS else np.random.default_rng(0).choice(values, MAX_SAMPLE_ROWS)
    sample = np.sort(sample[~np.isnan(sample)])
    edges = np.unique(sample)
    if len(edges) > N_BINS:
        edges = np.unique(sample[np.linspace(0, len(sample) - 1, N_BINS + 1).astype(int)[1:]])
    return np.searchsorted(edges, values).astype(np.uint8)


def _compute_backfit_residuals(inputs: list[np.ndarray], y: np.ndarray, is_train: np.ndarray) -> np.ndarray:
    """Return the residuals of `y` after backfitting the categorical `inputs` on the rows `is_train`.

    Each column's effect is shrunk by the share of it that noise would explain.
    """
    residuals = y - y[is_train].mean()
    weights = is_train.astype(float)

    def estimate_effect(codes: np.ndarray, sizes: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the variation that `codes` explain beyond noise, and the shrunken mean residual of each code."""
        train_residuals = residuals * weights
        sums = np.bincount(codes, train_residuals)
        means = sums / sizes.clip(1)
        explained, by_noise = means @ sums, np.count_nonzero(sizes) * (train_residuals @ train_residuals) / sizes.sum()
        if explained > 1.5 * by_noise:
            return explained - by_noise, (1 - by_noise / explained) * means
        return 0, 0 * means

    # Fit the strongest column first, or correlated columns would absorb part of its effect.
    columns = sorted(
        ((codes, np.bincount(codes, weights)) for codes in inputs), key=lambda column: -estimate_effect(*column)[0]
    )
    for _ in range(N_BACKFIT_PASSES):
        for codes, sizes in columns:
            residuals = residuals - estimate_effect(codes, sizes)[1][codes]
    return residuals
