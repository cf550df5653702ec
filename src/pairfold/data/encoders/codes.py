"""Table encoders for tree models: rescaled numbers with missing values left as NaN, and categories as codes."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd

from pairfold.data.dataset import Features, Rows
from pairfold.data.encoders import Encoder
from pairfold.data.encoders.column_types import (
    MAX_MAGNITUDE,
    Vocabulary,
    encode_categories,
    iter_numeric_columns,
    learn_vocabularies,
    list_text_columns,
)
from pairfold.data.encoders.table import TableEncoder
from pairfold.data.encoders.target_encoding import (
    assign_inner_folds,
    find_interacting_columns,
    find_typical_category,
    fit_target_means,
)

MAX_IMPUTED_ROWS, MAX_IMPUTED_FRACTION = 5, 0.005  # of a column's training rows
MAX_SAMPLE_ROWS = 50_000
MIN_COMMON_ROWS = 10  # of a category; LightGBM does not split on a rarer one
MAX_ONE_HOT_WIDTH = 40  # of a forest's input; on wider tables indicators cost more than they gain


@dataclass(kw_only=True)
class _TreeEncoder(TableEncoder):
    """Rescales numbers, since tree libraries use float32 or fixed tolerances and so merge tiny or close values.

    It also imputes what training did not show, which a library would send to an arbitrary side of every split, or read
    as 0. A numeric column with too few missing values to learn from is filled with its median, and an unseen category
    is replaced with the one whose targets are most typical. If rare categories hold more than `max_rare_fraction` of a
    column's rows, an unseen one becomes a missing value instead, which most libraries treat like those.
    """

    is_noise_sensitive = True

    rescale: bool = True
    max_rare_fraction: float = 0.05
    origins: dict[str, float] = field(default_factory=dict)
    units: dict[str, float] = field(default_factory=dict)
    levels: dict[str, Vocabulary] = field(default_factory=dict)
    fill_values: dict[str, float] = field(default_factory=dict)  # a number in its column's units, or a category's code

    def fit_scales(self, rows: Rows) -> None:
        """Learn an origin and a unit for each numeric column of `rows`, if `rescale` is set."""
        if not self.rescale:
            return
        for name, column in iter_numeric_columns(rows):
            values = np.unique(column[np.isfinite(column)])
            if len(values) < 2:
                continue
            middle = values[len(values) // 2]
            self.units[name] = unit = float(np.median(np.abs(values - middle)))
            # float32 is most precise near 0. The minimum suits a long tail, and the median a low outlier.
            origins = [values[0], middle]
            n_distinct = [
                np.count_nonzero(np.diff(_scale_values(values, origin, unit).astype(np.float32))) for origin in origins
            ]
            self.origins[name] = float(origins[np.argmax(n_distinct)])

    def fit_fill_values(self, rows: Rows) -> None:
        """Learn `fill_values` from `rows`, given `levels`."""
        sample_step = len(rows) // MAX_SAMPLE_ROWS + 1
        for name, column in iter_numeric_columns(rows):
            is_missing = np.isnan(column)
            if is_missing.sum() <= min(MAX_IMPUTED_ROWS, MAX_IMPUTED_FRACTION * len(rows)):
                self.fill_values[name] = float(np.median(column[~is_missing][::sample_step]))
        for name, vocabulary in self.levels.items() if len(rows.targets) else ():
            codes = encode_categories(rows.source[name], vocabulary)[rows.index]
            is_known = codes >= 0
            is_common = is_known & (np.bincount(codes + 1)[codes + 1] >= MIN_COMMON_ROWS)
            if is_known.any() and 1 - is_common.mean() <= self.max_rare_fraction:
                self.fill_values[name] = find_typical_category(codes[is_known], rows.targets[is_known])

    def encode_numbers(self, name: str, column: pd.Series) -> np.ndarray:
        """Impute and rescale the numeric `column`, as learned for `name`."""
        values = column.to_numpy(np.float64)
        values = np.where(np.isnan(values), self.fill_values.get(name, np.nan), values)
        return _scale_values(values, self.origins.get(name, 0), self.units.get(name, 1))

    def encode_codes(self, name: str, column: pd.Series) -> np.ndarray:
        """Return the imputed codes of the categorical `column`, as learned for `name`; -1 is a missing value."""
        codes = encode_categories(column, self.levels[name])
        return np.where(codes < 0, self.fill_values.get(name, -1), codes)


@dataclass
class Categories(_TreeEncoder):
    """For libraries with native categorical splits."""

    max_levels: int = 100_000
    n_directions: int = field(default=0, kw_only=True)
    n_words: int = field(default=200, kw_only=True)  # a booster ignores uninformative ones

    def fit_columns(self, rows: Rows) -> None:
        self.levels = learn_vocabularies(rows, max_size=self.max_levels)
        self.fit_scales(rows)
        self.fit_fill_values(rows)

    def encode_columns(self, features: pd.DataFrame) -> pd.DataFrame:
        encoded = {}
        for i, (name, column) in enumerate(features.items()):
            if (vocabulary := self.levels.get(name)) is None:
                encoded[f"x{i}"] = self.encode_numbers(name, column)  # LightGBM rejects many column names
            else:
                codes, dtype = self.encode_codes(name, column), _get_code_dtype(len(vocabulary))
                encoded[f"x{i}"] = pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
        return pd.DataFrame(encoded, index=features.index, copy=False)

    def append_text_features(self, columns: pd.DataFrame, texts: list[np.ndarray]) -> pd.DataFrame:
        names = [f"t{i}" for i in range(self.n_text_features)]
        return pd.concat([columns, pd.DataFrame(np.hstack(texts), columns.index, names)], axis=1)


@dataclass
class Ordinal(_TreeEncoder):
    """For forests: categories are numbered in name order.

    A column whose categories predict the target also gets a target-encoded copy, so that one split separates high from
    low. On a narrow table, categorical columns that interact are also one-hot encoded, so that one split isolates a
    category. Indicators of other columns would only dilute the features.
    """

    least_rows: int = 1
    n_directions: int = field(default=8, kw_only=True)
    means: dict[str, list[float]] = field(default_factory=dict)  # index 0: unseen categories
    one_hot_columns: list[str] = field(default_factory=list)

    def fit_columns(self, rows: Rows) -> None:
        self.levels = learn_vocabularies(rows, max_size=100_000, min_count=self.least_rows)
        self.fit_scales(rows)
        self.fit_fill_values(rows)
        self.means, self._out_of_fold_means = fit_target_means(rows, self.levels)
        small = {name: levels for name, levels in self.levels.items() if 2 < len(levels) <= MAX_ONE_HOT_WIDTH // 2}
        if rows.source.shape[1] + sum(map(len, small.values())) <= MAX_ONE_HOT_WIDTH:
            self.one_hot_columns = find_interacting_columns(rows[:: len(rows) // MAX_SAMPLE_ROWS + 1], small)

    def count_text_directions(self, features: pd.DataFrame) -> int:
        """Return the SVD components per text column that widen `features` to `n_directions` columns.

        On a narrow table fully grown trees would all be alike, and more components would dilute its columns.
        """
        return max(0, self.n_directions - features.shape[1]) // len(list_text_columns(features))

    def encode_known_columns(self, features: pd.DataFrame, index: np.ndarray) -> np.ndarray:
        encoded, inner_folds = self.encode_columns(features), assign_inner_folds(index)
        for i, (name, means) in enumerate(self._out_of_fold_means.items(), features.shape[1]):
            encoded[:, i] = means[inner_folds, encode_categories(features[name], self.levels[name]) + 1]
        return encoded

    def encode_columns(self, features: pd.DataFrame) -> np.ndarray:
        encoded = np.empty((len(features), features.shape[1] + len(self.means)), np.float32, order="F")
        for i, (name, by_code) in enumerate(self.means.items(), features.shape[1]):
            encoded[:, i] = np.take(by_code, encode_categories(features[name], self.levels[name]) + 1)
        for i, (name, column) in enumerate(features.items()):
            if name in self.levels:
                codes = self.encode_codes(name, column)
                encoded[:, i] = np.where(codes < 0, np.nan, codes)
            else:
                encoded[:, i] = self.encode_numbers(name, column)
        indicators = [
            self.encode_codes(name, features[name])[:, None] == np.arange(len(self.levels[name]))
            for name in self.one_hot_columns
        ]
        return np.hstack([encoded, *indicators]) if indicators else encoded


@dataclass
class AsIs(Encoder):
    """Passes the features through, for an estimator that does its own encoding, such as a pipeline."""

    def fit(self, rows: Rows) -> None:
        """Do nothing, since there is no state to learn."""

    def transform(self, features: Features) -> Features:
        return features


@cache
def _get_code_dtype(n_categories: int) -> pd.CategoricalDtype:
    """Return the categorical dtype whose categories are 0 to `n_categories - 1`."""
    return pd.CategoricalDtype(range(n_categories))


def _scale_values(values: np.ndarray, origin: float, unit: float) -> np.ndarray:
    """Return `(values - origin) / unit`, clipped to stay finite in float32."""
    with np.errstate(over="ignore"):
        return ((values - origin) / unit).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
