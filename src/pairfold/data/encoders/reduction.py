"""Reduction of a text's n-grams or embedding to a few columns, so that they do not dilute the table's other columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from pairfold.data.dataset import Rows
from pairfold.data.encoders.target_encoding import N_INNER_FOLDS

PENALTY = 1.5  # times the inputs' total variance
RESIDUAL_PENALTY = 10.0
MIN_Z_SCORE = 1  # low, since dropping an informative score costs far more than keeping noise
MAX_CLASS_SCORES = 32  # for the most frequent classes
MAX_SVD_ROWS = 5_000
COMPONENT_STD = 0.5  # of the largest component; a score has 1


def build_reduction_targets(rows: Rows, encode_other_columns: Callable[[Rows], np.ndarray]) -> np.ndarray:
    """Return the standardised targets (rows, outputs) on which the text scores of `rows` are fitted.

    They are class indicators, or for regression the residuals of a ridge model on `encode_other_columns(rows)`, since a
    strong column would hide the text's effect.
    """
    from sklearn.linear_model import Ridge

    if not len(rows.targets):
        return np.empty((len(rows), 0))
    y = rows.targets[:, None]
    if y.dtype.kind == "i":
        classes, counts = np.unique(y, return_counts=True)
        y = y == (classes[-1] if len(classes) <= 2 else np.sort(classes[np.argsort(-counts)[:MAX_CLASS_SCORES]]))
    y = y - np.average(y, 0, rows.weights)
    y /= np.where(y.std(0) > 0, y.std(0), 1)
    if rows.targets.dtype.kind != "i" and (x := encode_other_columns(rows)).shape[1]:
        y -= Ridge(RESIDUAL_PENALTY).fit(x, y, _normalize_weights(rows)).predict(x).reshape(y.shape)
    return y


def fit_reduction(
    x: Any, y: np.ndarray, rows: Rows, n_directions: int, drop_if_uninformative: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return a matrix for `apply_reduction`, and the reduced features of the training `rows`, whose inputs are `x`.

    The features are ridge scores for `y`, then `n_directions` SVD components of `x`. A training row gets out-of-fold
    scores, as a new row does. With `drop_if_uninformative`, the components are zero if all scores are.
    """
    weights, scores = _fit_out_of_fold_scores(x, y, rows)
    directions = _compute_svd_components(x, n_directions)
    if drop_if_uninformative and not scores.any():
        directions *= 0
    projections = x @ directions
    encoded = np.c_[scores, projections]
    stds = np.r_[scores.std(0), np.full(n_directions, projections.std(0).max(initial=0) / COMPONENT_STD)]
    stds[stds < 1e-6] = np.inf
    matrix = np.r_[np.c_[weights, directions], -encoded.mean(0, keepdims=True)] / stds
    return matrix, (encoded - encoded.mean(0)) / stds


def apply_reduction(x: Any, matrix: np.ndarray) -> np.ndarray:
    """Apply the affine map `matrix`, whose last row is the bias, to `x`."""
    return x @ matrix[:-1] + matrix[-1]


def _fit_out_of_fold_scores(x: Any, y: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Fit ridge regressions of `y` on `x` over inner folds of `rows`; return mean weights and out-of-fold scores."""
    from sklearn.linear_model import ridge_regression

    weights, scores = np.zeros((x.shape[1], y.shape[1])), np.zeros(y.shape)
    squares = x.data @ x.data if sparse.issparse(x) else np.square(x).sum()
    variance = squares / len(rows) - np.square(x.mean(0)).sum() if x.shape[1] else 0
    if variance < 1e-9 or not y.any():
        return weights, scores
    inner_folds, sample_weights = _assign_grouped_folds(rows), _normalize_weights(rows)
    for held_out in (inner_folds == fold for fold in range(N_INNER_FOLDS)):
        if sample_weights[~held_out].any():
            # Centre on these rows alone, since their mean is anticorrelated with that of the held-out rows.
            centered = y[~held_out] - np.average(y[~held_out], 0, sample_weights[~held_out])
            coefficients = ridge_regression(
                x[~held_out], centered, PENALTY * variance, sample_weight=sample_weights[~held_out], tol=1e-2
            )
            coefficients = coefficients.reshape(y.shape[1], -1).T
            weights += coefficients / N_INNER_FOLDS
            scores[held_out] = x[held_out] @ coefficients
    agreement = (scores - scores.mean(0)) * y * sample_weights[:, None]
    is_informative = agreement.sum(0) > MIN_Z_SCORE * np.sqrt(np.square(agreement).sum(0))
    return weights * is_informative, scores * is_informative


def _normalize_weights(rows: Rows) -> np.ndarray:
    """Return the sample weights of `rows`, scaled to a mean of 1."""
    return np.ones(len(rows)) if rows.weights is None else rows.weights / rows.weights.mean()


def _assign_grouped_folds(rows: Rows) -> np.ndarray:
    """Return an inner fold for each of `rows`, keeping groups or adjacent times together.

    Otherwise the scores would be more accurate on training rows than on new rows.
    """
    if rows.times is not None:
        return rows.times.argsort(kind="stable").argsort() * N_INNER_FOLDS // len(rows)
    groups = np.unique(rows.index if rows.groups is None else rows.groups, return_inverse=True)[1]
    return np.random.default_rng(0).permutation(groups.max() + 1)[groups] % N_INNER_FOLDS


def _compute_svd_components(x: Any, n_directions: int) -> np.ndarray:
    """Return the top `n_directions` right singular vectors of `x`, zero-padded so that all folds are equally wide."""
    from sklearn.utils.extmath import randomized_svd

    directions, sample = np.zeros((x.shape[1], n_directions)), x[:: x.shape[0] // MAX_SVD_ROWS + 1]
    if n_components := min(n_directions, *sample.shape):
        directions[:, :n_components] = randomized_svd(sample, n_components, n_iter=2, random_state=0)[2].T
    return directions
