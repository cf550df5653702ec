"""Linear baselines that select their penalty on the validation set. `C` is its inverse, also for ridge."""

import copy
import warnings
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

from pairfold.baselines.validation_search import Samples, ValidationSearchEstimator, apply_class_weight
from pairfold.errors import InputError, format_suggestion

C_GRID = (0.001, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1000.0)
DEFAULT_C = 1.0  # scikit-learn's


class _Candidate(NamedTuple):
    """A model fitted with `C`, with the loss of each validation row and their weighted mean."""

    C: float
    model: Any
    losses: np.ndarray
    loss: float


class _Linear(ValidationSearchEstimator):
    """A linear model that searches `C_GRID` if `C` is "auto". `settings` go to the scikit-learn estimator."""

    def __init__(self, C: float | str = "auto", max_iter: int = 2000, refit: bool = True, **settings: Any) -> None:
        self.C, self.max_iter, self.refit, self.settings = C, max_iter, refit, settings

    @property
    def early_stopping(self) -> bool:
        return self.C == "auto" and "alpha" not in self.settings

    def _select_on_validation(self, train: Samples, validation: Samples) -> dict[str, float]:
        """Return the `C` with the lowest validation loss, if it beats the library's default by a standard error.

        If the search ends below that default, its last value stands in for it.
        """
        if len(np.unique(train.y)) == 1:
            return {"C": DEFAULT_C}
        weights = apply_class_weight(self.settings.get("class_weight"), validation, train)
        shares = np.full(len(validation.y), 1 / len(validation.y)) if weights is None else weights / weights.sum()
        best = default = model = None
        for C in C_GRID:
            model = self._fit_with_penalty(train, C, warm_start=model)
            losses = self._compute_losses(model, validation.X, validation.y)
            current = _Candidate(C, copy.deepcopy(model), losses, float(shares @ losses))
            if C <= DEFAULT_C:
                default = current
            if best is None or current.loss < best.loss * (1 - 1e-4):
                best = current
            elif 30 * best.C <= C or current.loss > 1.02 * best.loss:  # past the optimum; larger C is slower
                break
        assert best and default
        gain = default.loss - best.loss
        selected = best if gain > np.linalg.norm(shares * (default.losses - best.losses - gain)) else default
        self.model_ = selected.model
        return {"C": selected.C}

    def _fit(self, train: Samples, **chosen: Any) -> None:
        C = chosen.get("C", DEFAULT_C if self.C == "auto" else self.C)
        self.model_ = self._fit_with_penalty(train, C, getattr(self, "model_", None))

    def _build_model(self, model_class: type, **defaults: Any) -> Any:
        """Instantiate `model_class` with `defaults` and this estimator's `settings`, which are validated."""
        model = model_class(max_iter=self.max_iter, random_state=0, **defaults)  # some solvers are stochastic
        parameters = model.get_params()
        if unknown := self.settings.keys() - parameters.keys():
            key = min(unknown)
            raise InputError(f"{model_class.__name__} has no setting '{key}'. {format_suggestion(key, parameters)}")
        if "alpha" in self.settings and self.C != "auto":
            raise InputError("'alpha' and 'C' are one setting, each the inverse of the other. Give one of them.")
        return model.set_params(**self.settings)

    @abstractmethod
    def _fit_with_penalty(self, train: Samples, C: Any, warm_start: Any) -> Any:
        """Return a model fitted on `train` with `C`, continuing from the model `warm_start` where possible."""

    @abstractmethod
    def _compute_losses(self, model: Any, X: Any, y: np.ndarray) -> np.ndarray:
        """Return the loss of `model` on each row of `X` and `y`."""


class Logistic(_Linear):
    """Logistic regression."""

    @property
    def classes_(self) -> np.ndarray:
        return self.model_.classes_

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the class probabilities (rows, classes) for `X`."""
        return self.model_.predict_proba(X.astype(np.float64))

    def _fit_with_penalty(self, train: Samples, C: Any, warm_start: Any) -> Any:
        if warm_start is None or not np.array_equal(warm_start.classes_, np.unique(train.y)):
            warm_start = self._build_model(linear_model.LogisticRegression, warm_start=True)
        if sparse.issparse(train.X) and "tol" not in self.settings:
            # A rare column's gradient is about 1 / rows. Under `tol`, a warm start would end without a step.
            warm_start.set_params(tol=min(1e-4, 3 / len(train.y)))
        with warnings.catch_warnings():
            if self.early_stopping:  # a weak penalty on the search path need not converge
                warnings.simplefilter("ignore", ConvergenceWarning)
            return warm_start.set_params(C=C).fit(*train)

    def _compute_losses(self, model: Any, X: Any, y: np.ndarray) -> np.ndarray:
        true_class_probability = (model.predict_proba(X) * (model.classes_ == y[:, None])).sum(1)
        return -np.log(true_class_probability.clip(1e-7))


class Ridge(_Linear):
    """Ridge regression."""

    def predict(self, X: Any) -> np.ndarray:
        """Return the predictions for `X`."""
        return self.model_.predict(X.astype(np.float64))

    def _fit_with_penalty(self, train: Samples, C: Any, warm_start: Any) -> Any:
        # The sparse solver's `tol` is relative to the strongest column, and would hide a category's smaller effect.
        # N-grams, which outnumber the rows, have equal scales and keep the faster default.
        tol = 1e-8 if sparse.issparse(train.X) and train.X.shape[0] > train.X.shape[1] else 1e-4
        return self._build_model(linear_model.Ridge, alpha=1 / C, tol=tol).fit(
            train.X.astype(np.float64), train.y, train.weights
        )

    def _compute_losses(self, model: Any, X: Any, y: np.ndarray) -> np.ndarray:
        return np.square(model.predict(X) - y)
