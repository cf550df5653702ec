"""The LightGBM baseline."""

import re
from functools import cache, cached_property
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from pairfold.baselines.boosting import Booster
from pairfold.baselines.validation_search import Samples
from pairfold.errors import InputError, format_suggestion

# LightGBM's main name -> the name in the model's YAML file or in `Booster`, where they differ.
CANONICAL_NAMES = {
    "num_iterations": "n_estimators",
    "early_stopping_round": "patience",
    "seed": "random_state",
    "num_threads": "n_jobs",
    "metric": "eval_metric",
    "min_data_in_leaf": "min_child_samples",
    "bagging_fraction": "subsample",
    "bagging_freq": "subsample_freq",
    "feature_fraction": "colsample_bytree",
    "lambda_l1": "reg_alpha",
    "lambda_l2": "reg_lambda",
}
# Settings for LightGBM's command line, file loading, ranking, prediction and distributed training.
UNSUPPORTED_PATTERN = re.compile(
    r".*_column|categorical_feature|header|two_round|save_binary|precise_float_parser|parser_config_file|pre_partition"
    r"|config|task|data|valid|(input|output|convert)_.*|snapshot_freq|saved_.*|refit_decay_rate|metric_freq"
    r"|pred(ict)?_.*|.*_predict|is_provide_training_metric|lambdarank_.*|label_gain|eval_at|bagging_by_query"
    r"|machine.*|num_machines|local_listen_port|time_out|zero_as_missing"  # the encoder shifts each column's zero
)
# Settings that take effect only when another setting matches a pattern.
PREREQUISITES = {
    "tweedie_variance_power": ("objective", "tweedie"),
    "poisson_max_delta_step": ("objective", "poisson"),
    "alpha": ("objective", "huber|quantile"),
    "fair_c": ("objective", "fair"),
    **dict.fromkeys(["is_unbalance", "sigmoid"], ("objective", "binary|multiclassova|multiclass_ova|ova|ovr")),
    **dict.fromkeys(["pos_bagging_fraction", "neg_bagging_fraction"], ("objective", "binary")),
    **dict.fromkeys(["drop_rate", "max_drop", "skip_drop", "uniform_drop", "xgboost_dart_mode"], ("boosting", "dart")),
    "linear_lambda": ("linear_tree", "true|True"),
}


@cache
def _get_parameter_names() -> dict[str, str]:
    """Map every parameter name that LightGBM accepts to its canonical name. No public function lists them."""
    groups = lightgbm.basic._ConfigAliases._get_all_param_aliases()
    return {name: CANONICAL_NAMES.get(main, main) for main, names in groups.items() for name in names}


class LightGBM(Booster):
    """LightGBM with early stopping."""

    OBJECTIVES = {
        "binary": ("binary", "binary|cross_entropy|xentropy"),
        "multiclass": ("multiclass", "multiclass.*|softmax|ova|ovr"),
        "regression": ("regression", "(?!binary|multiclass|softmax|ov[ar]|.*rank|xe_?ndcg).*"),
    }

    @classmethod
    def get_aliases(cls) -> dict[str, str]:
        return {name: canonical for name, canonical in _get_parameter_names().items() if name != canonical}

    def _check_settings(self, settings: dict[str, Any]) -> None:
        super()._check_settings(settings)
        for key in self.settings:
            name = _get_parameter_names().get(key, key)
            if name not in _get_parameter_names().values():
                raise InputError(f"LightGBM has no setting '{key}'. {format_suggestion(key, _get_parameter_names())}")
            if UNSUPPORTED_PATTERN.fullmatch(name):
                raise InputError(f"LightGBM's '{key}' cannot apply here, where it trains on a fold's encoded rows.")
            if name in PREREQUISITES and not re.fullmatch(
                PREREQUISITES[name][1], str(settings.get(PREREQUISITES[name][0]))
            ):
                needed = PREREQUISITES[name][1].partition("|")[0]
                raise InputError(
                    f"LightGBM would ignore '{key}'. It needs, for example, {PREREQUISITES[name][0]}={needed}."
                )

    @cached_property
    def _booster(self) -> lightgbm.Booster:
        """The fitted model, parsed from `bytes_`."""
        return lightgbm.Booster(model_str=self.bytes_.tobytes().decode())

    def _predict_raw(self, X: Any) -> np.ndarray:
        threads = 0 if X.shape[0] > 1 else 1  # 0: one in a worker, all cores in `predict`
        return np.asarray(self._booster.predict(_to_array_if_coded(X), num_threads=threads))

    def _train(
        self, settings: dict[str, Any], train: Samples, rounds: int, validation: Samples | None, patience: int
    ) -> int:
        main_names = {canonical: main for main, canonical in CANONICAL_NAMES.items()}
        settings = {
            "num_class": len(self.classes_) if self.task == "multiclass" else 1,
            "verbosity": -1,
            "deterministic": True,
            "force_col_wise": not settings.get("force_row_wise"),  # else chosen by timing, and rounding differs
            "bagging_freq": 1,  # at 0 it ignores `subsample`
            **{main_names.get(key, key): value for key, value in settings.items()},
        }
        train_set = lightgbm.Dataset(train.X, train.y, weight=train.weights)
        valid_sets = (
            [train_set.create_valid(validation.X, validation.y, weight=validation.weights)] if validation else None
        )
        first_only, min_delta = settings.get("first_metric_only", False), settings.get("early_stopping_min_delta", 0.0)
        callbacks: list[Any] = [lightgbm.early_stopping(patience, first_only, False, min_delta)] if validation else []
        booster = lightgbm.train(
            settings, train_set, rounds, valid_sets, callbacks=callbacks, keep_training_booster=True
        )
        self.bytes_ = np.frombuffer(booster.model_to_string().encode(), np.uint8)
        self.__dict__.pop("_booster", None)
        return booster.best_iteration or rounds


def _to_array_if_coded(X: Any) -> Any:
    """Convert the DataFrame `X` to an array if its categories are 0, 1, ..., and so equal LightGBM's codes.

    LightGBM spends a millisecond on converting any DataFrame, which dominates single-row prediction.
    """
    dtypes = X.dtypes.tolist() if isinstance(X, pd.DataFrame) else []
    categories = [dtype.categories for dtype in dtypes if isinstance(dtype, pd.CategoricalDtype)]
    are_codes = dtypes and all(
        isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1) for index in categories
    )
    return X.to_numpy(np.float64) if are_codes else X
