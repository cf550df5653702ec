"""The table encoder for linear models and plain nets: standardised numbers and one-hot categories."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pairfold.data.dataset import Rows
from pairfold.data.encoders.column_types import Vocabulary, encode_categories, learn_vocabularies
from pairfold.data.encoders.one_hot_columns import DENSE_CATEGORY_COUNT, OneHotColumns
from pairfold.data.encoders.table import TableEncoder
from pairfold.data.encoders.target_encoding import assign_inner_folds, fit_target_means

MAX_DENSE_CELLS = 2**21  # for the indicators of one column, beyond `DENSE_CATEGORY_COUNT`


@dataclass
class OneHot(OneHotColumns, TableEncoder):
    """Imputes a missing number with the mean and flags it. An unseen category is all zeros.

    `tame_tails` adds a compressed copy of each heavy-tailed column. For a net it also clips new values to twice the
    training range, so that one outlier cannot dominate a score, unless the column has a trend in time.

    `max_levels` keeps only that many categories of a column, the most frequent. By default none is lost: the output is
    sparse if the model allows it, and otherwise a column with too many for a dense matrix is also target-encoded. With
    `all_ngrams`, texts are not reduced, and a table that has any becomes a sparse matrix.
    """

    max_levels: int | None = None
    all_ngrams: bool = False
    is_sparse: bool = field(default=False, init=False)
    mean_levels: dict[str, Vocabulary] = field(default_factory=dict, init=False)  # all categories, for `means`
    means: dict[str, list[float]] = field(default_factory=dict, init=False)  # index 0: unseen categories

    _allows_sparse = False

    def configure_for_estimator(self, *, allows_sparse: bool) -> None:
        """Turn off clipping, which stops a linear model from extrapolating. `allows_sparse` permits a sparse output."""
        self._clips_outliers, self._allows_sparse = False, allows_sparse

    @property
    def reduces_texts(self) -> bool:
        return not self.all_ngrams

    def fit_columns(self, rows: Rows) -> None:
        self.fit_numbers(rows)
        self.levels = learn_vocabularies(rows, max_size=self.max_levels)
        self.is_sparse = self._allows_sparse and any(len(v) > DENSE_CATEGORY_COUNT for v in self.levels.values())
        max_size = max(DENSE_CATEGORY_COUNT, MAX_DENSE_CELLS // len(rows))
        too_large = {name: vocabulary for name, vocabulary in self.levels.items() if len(vocabulary) > max_size}
        if too_large and self.max_levels is None and not self.is_sparse:
            self.levels = learn_vocabularies(rows, max_size=max_size)
            self.means, self._out_of_fold_means = fit_target_means(rows, too_large)
            self.mean_levels = {name: too_large[name] for name in self.means}

    def encode_columns(self, features: pd.DataFrame) -> Any:
        if self.is_sparse:
            indicators = [_encode_indicators(features[name], levels) for name, levels in self.levels.items()]
            return sparse.hstack([sparse.csr_matrix(self.encode_numbers(features)), *indicators], "csr")
        encoded = super().encode_columns(features)
        means = [np.take(self.means[name], self._encode_mean_codes(features, name))[:, None] for name in self.means]
        return np.hstack([encoded, *means], dtype=np.float32) if means else encoded

    def encode_known_columns(self, features: pd.DataFrame, index: np.ndarray) -> Any:
        encoded = self.encode_columns(features)
        for i, name in enumerate(self.means, -len(self.means)):
            codes = self._encode_mean_codes(features, name)
            encoded[:, i] = self._out_of_fold_means[name][assign_inner_folds(index), codes]
        return encoded

    def append_text_features(self, columns: Any, texts: list[Any]) -> Any:
        if self.reduces_texts and not self.is_sparse:
            return super().append_text_features(columns, texts)
        return sparse.hstack([sparse.csr_matrix(columns), *texts], "csr")

    def _encode_mean_codes(self, features: pd.DataFrame, name: str) -> np.ndarray:
        """Return the index in `means[name]` of each category in the column `name` of `features`."""
        return encode_categories(features[name], self.mean_levels[name]) + 1


def _encode_indicators(column: pd.Series, vocabulary: Vocabulary) -> sparse.csr_matrix:
    """Return `column` one-hot encoded by `vocabulary`, as a sparse matrix."""
    codes = encode_categories(column, vocabulary)
    is_known = codes >= 0
    parts = np.ones(is_known.sum(), np.float32), codes[is_known], np.r_[0, is_known.cumsum()]
    return sparse.csr_matrix(parts, (len(codes), len(vocabulary)))
