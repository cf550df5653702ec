"""The CatBoost baseline, which needs the `boosting` extra."""

import tempfile
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import pandas as pd

from pairfold.baselines.boosting import Booster
from pairfold.baselines.validation_search import Samples
from pairfold.errors import InputError

FILE_SETTINGS = {"allow_writing_files", "train_dir", "save_snapshot", "snapshot_file", "snapshot_interval"}
VERBOSITY_SETTINGS = {"verbose", "silent", "logging_level", "verbose_eval"}
# CatBoost derives their defaults from `iterations`: below 200, for example, it combines no categorical columns.
DERIVED_SETTINGS = ("max_ctr_complexity", "leaf_estimation_iterations", "learning_rate")


class CatBoost(Booster):
    """CatBoost with early stopping."""

    OBJECTIVES = {
        "binary": ("Logloss", "Logloss|CrossEntropy|Focal.*"),
        "multiclass": ("MultiClass", "MultiClass.*"),
        "regression": ("RMSE", "RMSE|MAE|MAPE|Poisson|LogCosh|(Quantile|Expectile|Huber|Lq|Tweedie).*"),
    }

    @classmethod
    def get_aliases(cls) -> dict[str, str]:
        return {
            "eta": "learning_rate",
            "max_depth": "depth",
            "reg_lambda": "l2_leaf_reg",
            "loss_function": "objective",
            "random_seed": "random_state",
            "thread_count": "n_jobs",
            **dict.fromkeys(["iterations", "num_boost_round", "num_trees"], "n_estimators"),
            **dict.fromkeys(["early_stopping_rounds", "od_wait"], "patience"),
        }

    def _check_settings(self, settings: dict[str, Any]) -> None:
        super()._check_settings(settings)
        for key in FILE_SETTINGS.intersection(settings):
            if settings[key]:
                raise InputError(f"CatBoost's '{key}' cannot apply here, since every fold would write the same files.")

    def _fit(self, train: Samples, **chosen: Any) -> None:
        """Fit on `train`. A refit, which has fewer rounds, keeps the derived settings of the early-stopped model."""
        used = self._load_model().get_all_params() if getattr(self, "chosen_", None) else {}
        super()._fit(train, **chosen, **{key: used[key] for key in DERIVED_SETTINGS if key in used})

    def _load_model(self) -> catboost.CatBoost:
        """Parse the fitted model from `bytes_`."""
        return catboost.CatBoost().load_model(blob=self.bytes_.tobytes())

    def _predict_raw(self, X: Any) -> np.ndarray:
        model = self._load_model()
        on_log_scale = model.get_all_params()["loss_function"].startswith(("Poisson", "Tweedie"))
        prediction_type = (
            "Probability" if self.task != "regression" else "Exponent" if on_log_scale else "RawFormulaVal"
        )
        return model.predict(_make_pool(X), prediction_type, thread_count=1)

    def _train(
        self, settings: dict[str, Any], train: Samples, rounds: int, validation: Samples | None, patience: int
    ) -> int:
        fixed = {"iterations": rounds, "thread_count": settings.pop("n_jobs"), "allow_writing_files": False}
        quiet = {} if VERBOSITY_SETTINGS.intersection(settings) else {"verbose": False}
        model = catboost.CatBoost({key: value for key, value in settings.items() if value is not None} | fixed | quiet)
        model.fit(
            _make_pool(*train),
            **({"eval_set": _make_pool(*validation), "early_stopping_rounds": patience} if validation else {}),
        )
        with tempfile.TemporaryDirectory() as directory:
            model.save_model(path := str(Path(directory, "model.cbm")))
            self.bytes_ = np.fromfile(path, np.uint8)
        return model.tree_count_


def _make_pool(X: Any, y: np.ndarray | None = None, weights: np.ndarray | None = None) -> catboost.Pool:
    """Build a `catboost.Pool` from `X`, `y` and `weights`."""
    table = pd.DataFrame(X).rename(columns=str)
    # CatBoost rejects missing categories, so they are passed as the code -1.
    codes = {name: column.cat.codes for name, column in table.select_dtypes("category").items()}
    return catboost.Pool(table.assign(**codes), y, cat_features=[*codes], weight=weights, thread_count=1)
