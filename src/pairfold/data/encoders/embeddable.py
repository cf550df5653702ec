"""The table encoder for nets that learn embeddings: robustly scaled numbers with bin edges, and category codes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pairfold.data.dataset import Rows
from pairfold.data.encoders.column_types import (
    TREND_MARGIN,
    Vocabulary,
    encode_categories,
    has_trend,
    iter_numeric_columns,
    learn_vocabularies,
)
from pairfold.data.encoders.table import TableEncoder
from pairfold.data.encoders.target_encoding import fit_target_means

MIN_CATEGORY_ROWS = 3
MAX_RARE_FRACTION = 0.05  # of a column's rows


@dataclass
class Embeddable(TableEncoder):
    """Gives `forward` two arrays: numbers, and indices into one embedding table for all columns' categories.

    A missing number is imputed with the median and flagged by a categorical column. A column's rare and unseen
    categories share a code, so that training sees it. Text features are further numbers, with one bin each.

    A number's tails are compressed, and it is clipped just outside its bins. A column with a trend in time is exempt,
    since a net could not follow it beyond the training range.
    """

    n_bins: int = 32
    least_rows: int | None = None  # the fewest rows of a category with its own code; None: `_learn_levels` decides
    scales: dict[str, list[float]] = field(default_factory=dict)  # median, spread
    bins: list[list[float]] = field(default_factory=list)
    missing_columns: list[str] = field(default_factory=list, metadata={"stored_as": "with_gaps"})
    levels: dict[str, Vocabulary] = field(default_factory=dict)
    trending_columns: list[str] = field(default_factory=list)

    def fit_columns(self, rows: Rows) -> None:
        self.levels = self._learn_levels(rows)
        for name, column in iter_numeric_columns(rows):
            present = column[~np.isnan(column)]
            if len(present) < len(column):
                self.missing_columns.append(name)
            values, counts = np.unique(present if len(present) else [0.0], return_counts=True)
            low, median, high = _compute_weighted_quantiles(values, counts, np.array([0.1, 0.5, 0.9]))
            spread = (high - low) / 2.56 or (values[-1] - values[0]) / 4 or 1.0  # 1 for a standard normal
            self.scales[name] = [float(median), float(spread)]
            # With plain quantiles, a column that is mostly zero would have one bin for all the rest.
            edges = _compute_weighted_quantiles(values, np.sqrt(counts), np.linspace(0, 1, self.n_bins + 1))
            if has_trend(column, rows.times):
                self.trending_columns.append(name)
            edges = np.unique(self._scale_column(name, edges).round(3))
            self.bins.append(edges.tolist() if len(edges) > 1 else [0.0, 1.0])

    def encode_columns(self, features: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        numbers = np.empty((len(features), len(self.scales)), np.float32)
        for i, name in enumerate(self.scales):
            scaled, low, high = self._scale_column(name, features[name].to_numpy()), self.bins[i][0], self.bins[i][-1]
            margin = TREND_MARGIN * (high - low) if name in self.trending_columns else 1
            numbers[:, i] = np.where(np.isnan(scaled), 0, scaled).clip(low - margin, high + margin)
        columns = [pd.isna(features[name].to_numpy()) for name in self.missing_columns]
        columns += [encode_categories(features[name], levels) + 1 for name, levels in self.levels.items()]
        codes = np.array(columns, np.int32).reshape(len(columns), len(features)).T
        return numbers, codes + np.cumsum([0, *self._code_counts], dtype=np.int32)[:-1]

    def append_text_features(
        self, columns: tuple[np.ndarray, np.ndarray], texts: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        return super().append_text_features(columns[0], texts), columns[1]

    @property
    def sizes(self) -> dict[str, Any]:
        n_codes = -(-sum(self._code_counts) // 64) * 64  # rounded up, so that folds can share a stack
        bins = self.bins + [[-3.0, 3.0]] * self.n_text_features
        return {"bins": bins, "n_categories": len(self._code_counts), "n_codes": n_codes}

    def _learn_levels(self, rows: Rows) -> dict[str, Vocabulary]:
        """Return the categories of `rows` that get their own code.

        A net would memorise rare ones. They are kept only where they fill much of a column that predicts the target.
        """
        levels = learn_vocabularies(rows, max_size=100_000, min_count=self.least_rows or MIN_CATEGORY_ROWS)
        often_rare = [
            name
            for name, vocabulary in levels.items()
            if (encode_categories(rows.source[name], vocabulary)[rows.index] < 0).mean() > MAX_RARE_FRACTION
        ]
        if self.least_rows or not often_rare:
            return levels
        all_levels = learn_vocabularies(rows, max_size=100_000)
        means, _ = fit_target_means(rows, {name: all_levels[name] for name in often_rare})
        return levels | {name: all_levels[name] for name in means}

    def _scale_column(self, name: str, values: np.ndarray) -> np.ndarray:
        """Scale `values` of the column `name`, and compress their tails unless it has a trend."""
        median, spread = self.scales[name]
        scaled = (values - median) / spread
        return scaled if name in self.trending_columns else _compress_tails(scaled)

    @property
    def _code_counts(self) -> list[int]:
        """The number of codes of each categorical output column."""
        return [2] * len(self.missing_columns) + [len(levels) + 1 for levels in self.levels.values()]


def _compute_weighted_quantiles(values: np.ndarray, weights: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the quantiles at `probabilities` of the sorted `values` with `weights`."""
    total = weights.cumsum()
    return values[np.searchsorted(total, probabilities * total[-1]).clip(max=len(values) - 1)]


def _compress_tails(scaled: np.ndarray) -> np.ndarray:
    """Apply `2 * arcsinh(scaled / 2)`, which is linear near 0 and logarithmic in the tails."""
    return 2 * np.arcsinh(scaled / 2)
