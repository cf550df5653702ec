"""The base of the built-in baselines: select one hyperparameter on the validation set, then refit on all rows."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from pairfold.errors import InputError


class Samples(NamedTuple):
    """Encoded features with their targets and optional sample weights."""

    X: Any
    y: np.ndarray
    weights: np.ndarray | None = None

    def concatenate_with(self, other: "Samples") -> "Samples":
        """Return these samples followed by `other`."""
        weights = None if self.weights is None else np.r_[self.weights, other.weights]
        return Samples(_concatenate_rows(self.X, other.X), np.concatenate([self.y, other.y]), weights)


class ValidationSearchEstimator(BaseEstimator, ABC):
    """An estimator that selects a hyperparameter on `X_val` and `y_val`, and reports it in `chosen_`."""

    refit: bool
    settings: dict[str, Any]  # the constructor's `**kwargs`, which scikit-learn's `get_params` does not see

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | self.settings

    def set_params(self, **params: Any) -> Self:
        explicit = super().get_params(deep=False)
        self.settings = self.settings | {key: value for key, value in params.items() if key not in explicit}
        return super().set_params(**{key: value for key, value in params.items() if key in explicit})

    @property
    @abstractmethod
    def early_stopping(self) -> bool:
        """Whether it needs a validation set. If not, `fit` gets the training and validation rows together."""

    def fit(
        self,
        X: Any,
        y: np.ndarray,
        X_val: Any = None,
        y_val: np.ndarray | None = None,
        *,
        sample_weight: np.ndarray | None = None,
        sample_weight_val: np.ndarray | None = None,
    ) -> Self:
        """Fit on `X` and `y`. Given `X_val` and `y_val`, select on them first, and with `refit` train on both."""
        self.__dict__.pop("model_", None)  # no warm start from an earlier fit with other settings
        self.chosen_: dict[str, float] = {}
        train = Samples(X, y, sample_weight)
        if X_val is not None and y_val is not None:
            self.chosen_ = self._select_on_validation(train, validation := Samples(X_val, y_val, sample_weight_val))
            if not self.refit:
                return self
            train = train.concatenate_with(validation)
        self._fit(train, **self.chosen_)
        return self

    def try_settings(self, X: Any = None, n_classes: int = 2) -> None:
        """Fit briefly on `X`, to raise on settings that the library validates only when it fits.

        `n_classes` is 0 for regression. Some settings have a value per column or class, so `X` should be a few encoded
        rows.
        """
        X = np.random.default_rng(0).random((40, 2)) if X is None else X
        indices = np.arange(max(X.shape[0], 2 * n_classes))
        rows = X.iloc[indices % len(X)] if isinstance(X, pd.DataFrame) else X[indices % X.shape[0]]
        class_weight = self.get_params().get("class_weight")
        if isinstance(class_weight, dict) and n_classes:
            unknown = [key for key in class_weight if str(key) not in map(str, range(n_classes))]
            if unknown:
                raise InputError(
                    f"class_weight names the class {unknown[0]!r}. Classes are numbered 0 to {n_classes - 1}."
                )
        self._fit(
            Samples(rows, indices % n_classes if n_classes else 0.25 + indices % 2 / 2), **self._get_minimal_settings()
        )

    def _get_minimal_settings(self) -> dict[str, Any]:
        """Return the overrides that make the fit in `try_settings` cheap."""
        return {}

    @abstractmethod
    def _select_on_validation(self, train: Samples, validation: Samples) -> dict[str, float]:
        """Return the hyperparameter that is best on `validation`, and leave the model fitted with it on `train`."""

    @abstractmethod
    def _fit(self, train: Samples, **chosen: Any) -> None:
        """Fit on `train` with the `chosen` hyperparameters."""


def apply_class_weight(class_weight: Any, samples: Samples, train: Samples) -> np.ndarray | None:
    """Return the weights of `samples` times scikit-learn's `class_weight`, balanced by the counts in `train`."""
    if class_weight is None:
        return samples.weights
    y, weights = samples.y, 1 if samples.weights is None else samples.weights
    counts = np.bincount(train.y, train.weights, y.max(initial=0) + 1)
    if class_weight == "balanced":
        return weights * counts.sum() / np.count_nonzero(counts) / np.where(counts, counts, 1)[y]
    if not isinstance(class_weight, dict) or not all(str(key).isdecimal() for key in class_weight):
        raise InputError(
            f"class_weight is {class_weight!r}, but must be balanced, or give weights by class number, as {{0:1,1:5}}."
        )
    by_number = {int(key): weight for key, weight in class_weight.items()}
    return weights * np.array([by_number.get(number, 1.0) for number in range(len(counts))], float)[y]


def _concatenate_rows(first: Any, second: Any) -> Any:
    """Stack the DataFrames, sparse matrices or arrays `first` and `second` vertically."""
    if isinstance(first, pd.DataFrame):
        return pd.concat([first, second])
    return sparse.vstack([first, second], "csr") if sparse.issparse(first) else np.concatenate([first, second])
