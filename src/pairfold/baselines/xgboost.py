"""The XGBoost baseline, which needs the `boosting` extra."""

import re
import warnings
from typing import Any

import numpy as np
import xgboost
from sklearn.base import clone

from pairfold.baselines.boosting import Booster
from pairfold.baselines.validation_search import Samples
from pairfold.errors import InputError, format_suggestion


class XGBoost(Booster):
    """XGBoost with early stopping."""

    OBJECTIVES = {
        "binary": ("binary:logistic", "binary:logistic|reg:logistic"),
        "multiclass": ("multi:softprob", "multi:softprob"),
        "regression": ("reg:squarederror", "(reg|count):.*"),
    }

    @classmethod
    def get_aliases(cls) -> dict[str, str]:
        return {
            "eta": "learning_rate",
            "lambda": "reg_lambda",
            "alpha": "reg_alpha",
            "min_split_loss": "gamma",
            "seed": "random_state",
            "nthread": "n_jobs",
            "num_round": "n_estimators",
            "num_boost_round": "n_estimators",
            "early_stopping_rounds": "patience",
        }

    def try_settings(self, X: Any = None, n_classes: int = 2) -> None:
        """Fit briefly on `X`, and raise for an unused setting, which XGBoost reports only in a warning's text."""
        verbose = clone(self).set_params(verbosity=1, validate_parameters=True)
        with warnings.catch_warnings(record=True, action="always") as caught:
            Booster.try_settings(verbose, X, n_classes)
        for warning in caught:
            if unused := re.search(r'Parameters: \{ "(.*?)"', str(warning.message)):
                key, known = unused[1], [*xgboost.XGBModel().get_params(), *self.get_aliases()]
                if key in known:
                    raise InputError(f"XGBoost would ignore '{key}' here.")
                raise InputError(f"XGBoost has no setting '{key}' for this objective. {format_suggestion(key, known)}")

    def _predict_raw(self, X: Any) -> np.ndarray:
        return xgboost.Booster({"nthread": 1}, model_file=bytearray(self.bytes_)).predict(_make_dmatrix(X))

    def _train(
        self, settings: dict[str, Any], train: Samples, rounds: int, validation: Samples | None, patience: int
    ) -> int:
        if self.task == "multiclass":
            settings = {"num_class": len(self.classes_)} | settings
        if self.task == "regression" and settings.get("base_score") is not None:
            settings["base_score"] = (settings["base_score"] - self.scale_[0]) / self.scale_[1]
        booster = xgboost.train(
            settings,
            _make_dmatrix(*train),
            rounds,
            evals=[(_make_dmatrix(*validation), "stop")] if validation else None,
            early_stopping_rounds=patience if validation else None,
            verbose_eval=False,
        )
        best_rounds = booster.best_iteration + 1 if validation else rounds
        self.bytes_ = np.frombuffer(booster[:best_rounds].save_raw(), np.uint8)
        return best_rounds


def _make_dmatrix(X: Any, y: np.ndarray | None = None, weights: np.ndarray | None = None) -> xgboost.DMatrix:
    """Build a single-threaded `xgboost.DMatrix` from `X`, `y` and `weights`."""
    return xgboost.DMatrix(X, y, weight=weights, enable_categorical=True, nthread=1)
