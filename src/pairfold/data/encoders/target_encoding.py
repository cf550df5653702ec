"""Target encoding of categories. A training row is encoded out of fold, from other rows only, as a new row is."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import fdtrc

from pairfold.data.dataset import Rows
from pairfold.data.encoders.column_types import Vocabulary, encode_categories

N_INNER_FOLDS = 5
MAX_P_VALUE = 0.001


def assign_inner_folds(index: np.ndarray) -> np.ndarray:
    """Return an inner fold for each row, by hashing its `index` in the source."""
    return (pd.util.hash_array(index.astype(np.int64)) % N_INNER_FOLDS).astype(np.int64)


def fit_target_means(
    rows: Rows, vocabularies: dict[str, Vocabulary]
) -> tuple[dict[str, list[float]], dict[str, np.ndarray]]:
    """Return the target means over all `rows`, and those without each inner fold, for each column that predicts.

    The last axis is a category's index in `vocabularies` plus 1; index 0 is for any other category.
    """
    overall, out_of_fold, inner_folds = {}, {}, assign_inner_folds(rows.index)
    for name, vocabulary in vocabularies.items() if len(rows.targets) else ():
        codes = encode_categories(rows.source[name], vocabulary)[rows.index] + 1
        if (means := compute_target_means(codes, len(vocabulary) + 1, rows.targets, inner_folds)) is not None:
            overall[name], out_of_fold[name] = means[-1].tolist(), means[:-1]
    return overall, out_of_fold


def find_interacting_columns(rows: Rows, vocabularies: dict[str, Vocabulary]) -> list[str]:
    """Return the columns of `vocabularies` in a pair that predicts the targets of `rows` beyond its main effects."""
    codes = {
        name: encode_categories(rows.source[name], levels)[rows.index] + 1 for name, levels in vocabularies.items()
    }
    interacting: set[str] = set()
    inner_folds = assign_inner_folds(rows.index)
    for pair in combinations(codes, 2) if len(rows.targets) else ():
        residuals, (first, second) = rows.targets.astype(np.float64), (codes[name] for name in pair)
        for column in (first, second):
            residuals -= (np.bincount(column, residuals) / np.bincount(column).clip(1))[column]
        crossed = first * (second.max() + 1) + second
        if compute_target_means(crossed, crossed.max() + 1, residuals, inner_folds) is not None:
            interacting.update(pair)
    return [name for name in codes if name in interacting]


def find_typical_category(codes: np.ndarray, targets: np.ndarray) -> int:
    """Return the code whose mean of `targets` has the least expected distance from the overall mean.

    `codes` hold every integer from 0 to their maximum. Integer `targets` are classes, whose frequencies are compared.
    """
    row_count = len(codes)
    if targets.dtype.kind == "i":
        values, columns = np.ones(row_count), targets
    else:
        values, columns = targets - targets.mean(), np.zeros(row_count, int)
    sums, counts = sparse.coo_array((values, (codes, columns))).toarray(), np.bincount(codes)
    overall = sums.sum(0) / row_count
    variance = values @ values / row_count - overall @ overall
    return int((np.square(sums / counts[:, None] - overall).sum(1) + variance / counts).argmin())


def compute_target_means(
    codes: np.ndarray, n_codes: int, targets: np.ndarray, inner_folds: np.ndarray
) -> np.ndarray | None:
    """Return the smoothed, standardised mean of `targets` for each of `n_codes` category `codes`.

    The result is (N_INNER_FOLDS + 1, n_codes): without each of `inner_folds`, and last over all rows. It is None if an
    F-test finds no difference between the categories, since the means would be noise.
    """
    y = (targets - targets.mean()) / (targets.std() or 1)
    cells = inner_folds * n_codes + codes
    counts, sums = (np.bincount(cells, w, N_INNER_FOLDS * n_codes).reshape(N_INNER_FOLDS, n_codes) for w in (None, y))
    n_rows, total = counts.sum(0), sums.sum(0)
    n_categories = np.count_nonzero(n_rows)
    if not 2 < n_categories < len(y):  # a single split already separates two categories
        return None
    between = (total**2 / n_rows.clip(1)).sum()
    f_statistic = between / (n_categories - 1) / (max(y @ y - between, 1e-9) / (len(y) - n_categories))
    if fdtrc(n_categories - 1, len(y) - n_categories, f_statistic) > MAX_P_VALUE or f_statistic <= 1:
        return None
    # The analysis of variance says how many rows a category needs before its own mean outweighs the overall one.
    prior_rows = len(y) / n_categories / (f_statistic - 1)
    counts, sums = np.vstack([n_rows - counts, n_rows]), np.vstack([total - sums, total])
    overall = sums.sum(1, keepdims=True) / counts.sum(1, keepdims=True).clip(1)
    return (sums + prior_rows * overall) / (counts + prior_rows)
