"""TabICL, a pretrained transformer that takes the training rows as its context and learns no weights here."""

import hashlib
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from tabicl import TabICLClassifier, TabICLRegressor

from pairfold.errors import InputError


class TabICL(BaseEstimator):
    """An estimator around the `tabicl` library. `max_rows`, `max_columns` and `max_classes` limit the data."""

    def __init__(
        self,
        task: str,
        model_path: str | None = None,
        n_estimators: int = 8,
        device: str = "cpu",
        max_rows: int = 10_000,
        max_columns: int = 2_000,
        max_classes: int = 10,
        random_state: int | None = None,
    ) -> None:
        self.task, self.model_path, self.n_estimators, self.device = task, model_path, n_estimators, device
        self.max_rows, self.max_columns, self.max_classes = max_rows, max_columns, max_classes
        self.random_state = random_state

    def check_data(self, features: pd.DataFrame, n_classes: int) -> None:
        """Raise `InputError` if a limit is invalid, or if `features` or `n_classes` exceeds one."""
        for key in ("n_estimators", "max_rows", "max_columns", "max_classes"):
            if type(value := getattr(self, key)) is not int or value < 1:
                raise InputError(f"model.{key} is {value!r}, but must be a positive integer.")
        for dimension, size in (("rows", len(features)), ("columns", features.shape[1]), ("classes", n_classes)):
            if size > (limit := getattr(self, f"max_{dimension}")):
                raise InputError(
                    f"it takes up to {limit:,} {dimension}, and the data has {size:,}. Leave it out, or to try it "
                    f"all the same, set model.max_{dimension}={size}."
                )

    def try_settings(self, X: pd.DataFrame, n_classes: int) -> None:
        """Fit on `X` with `n_classes` dummy classes, which downloads the weights before any worker needs them."""
        self.fit(X, np.arange(len(X)) % (n_classes or len(X)))

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> Self:
        """Store `X`, mean-imputed, and `y` as the context."""
        numbers = _to_numeric(X)
        self.fill_ = numbers.mean().fillna(0).to_numpy()
        self.X_, self.y_ = self._impute(numbers), y
        return self._fit_context()

    @property
    def classes_(self) -> np.ndarray:
        return self.model_.classes_

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """Return the regression predictions for `X`."""
        return self.model_.predict(self._impute(_to_numeric(X))).astype(np.float64) * self.unit_ + self.origin_

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        """Return the class probabilities (rows, classes) for `X`."""
        return self.model_.predict_proba(self._impute(_to_numeric(X)))

    def to_arrays(self) -> dict[str, Any]:
        """Return the settings, the context and the checkpoint's hash, for arrays.npz."""
        settings = self.get_params() | {"model_path": self._checkpoint_path, "device": "cpu"}
        return {
            "settings": json.dumps(settings),
            "weights": self._hash_checkpoint(),
            "X": self.X_,
            "y": self.y_,
            "fill": self.fill_,
        }

    @classmethod
    def from_arrays(cls, saved: dict[str, np.ndarray]) -> Self:
        """Rebuild a fitted model from `saved`, the result of `to_arrays`, and verify its checkpoint."""
        model = cls(**json.loads(str(saved["settings"])))
        model.X_, model.y_, model.fill_ = saved["X"], saved["y"], saved["fill"]
        if model._fit_context()._hash_checkpoint() != str(saved["weights"]):
            raise InputError(f"The weights in {model.model_.model_path_} changed since this run was made.")
        return model

    @property
    def _checkpoint_path(self) -> str | None:
        return self.model_path and str(Path(self.model_path).expanduser().absolute())

    def _fit_context(self) -> Self:
        """Load the checkpoint and give it the stored context."""
        if self._checkpoint_path and not Path(self._checkpoint_path).is_file():
            raise InputError(f"model.model_path: there is no file {self._checkpoint_path}.")
        model_class, y = TabICLClassifier, self.y_
        if self.task == "regression":  # the library keeps targets in float32
            self.origin_, self.unit_ = y.mean(), y.std() or 1.0
            model_class, y = TabICLRegressor, (y - self.origin_) / self.unit_
        self.model_ = model_class(
            n_estimators=self.n_estimators,
            model_path=self._checkpoint_path,
            device=self.device,
            random_state=self.random_state,
        )
        try:
            with redirect_stdout(sys.stderr):  # the library prints download messages
                self.model_.fit(self.X_, y)
        except OSError as error:
            raise InputError(
                f"TabICL's weights could not be loaded ({type(error).__name__}). Download a checkpoint from "
                "huggingface.co/jingang/TabICL, and set model.model_path=FILE."
            ) from error
        if (self.model_.model_config_.get("max_classes") == 0) != (self.task == "regression"):
            raise InputError(f"{self.model_.model_path_} is not a checkpoint for a {self.task} task.")
        return self

    def _impute(self, numbers: pd.DataFrame) -> np.ndarray:
        """Replace the missing values in `numbers` with the training means."""
        return np.where(numbers.isna(), self.fill_, numbers)

    def _hash_checkpoint(self) -> str:
        """Return the SHA-256 of the checkpoint file."""
        with Path(self.model_.model_path_).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def _to_numeric(X: pd.DataFrame) -> pd.DataFrame:
    """Convert `X` to float64, with categories as their codes."""
    codes = {name: column.cat.codes for name, column in X.items() if isinstance(column.dtype, pd.CategoricalDtype)}
    return X.assign(**codes).astype(np.float64)  # type: ignore[arg-type]
