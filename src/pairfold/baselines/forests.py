"""scikit-learn's forests on a standardised target, since they do not split a node whose variance is near zero."""

from typing import Any, Self

import numpy as np
from sklearn import ensemble

from pairfold.baselines.target_scaling import compute_target_scale


class _ScaledTargetMixin:
    """Standardises the target before `fit`, and inverts that after `predict`."""

    criterion: str

    def fit(self, X: Any, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        y = np.asarray(y, np.float64)
        origin, unit = self.scale_ = compute_target_scale(y, self.criterion)
        return super().fit(X, (y - origin) / unit, sample_weight)  # type: ignore[misc]

    def predict(self, X: Any) -> np.ndarray:
        return super().predict(X) * self.scale_[1] + self.scale_[0]  # type: ignore[misc]


class ExtraTreesRegressor(_ScaledTargetMixin, ensemble.ExtraTreesRegressor):
    """Extra trees on a standardised target."""


class RandomForestRegressor(_ScaledTargetMixin, ensemble.RandomForestRegressor):
    """A random forest on a standardised target."""
