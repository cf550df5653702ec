"""The built-in baselines. Any other scikit-learn estimator is named directly in YAML."""

from typing import TYPE_CHECKING

from pairfold.lazy import create_lazy_exports

EXPORTS = {
    "Logistic": ".linear",
    "Ridge": ".linear",
    "ExtraTreesRegressor": ".forests",
    "RandomForestRegressor": ".forests",
    "LightGBM": ".lightgbm",
    "XGBoost": ".xgboost",
    "CatBoost": ".catboost",
    "RecentMean": ".recent",
    "TabICL": ".tabicl",
}
__all__ = [
    "CatBoost",
    "ExtraTreesRegressor",
    "LightGBM",
    "Logistic",
    "RandomForestRegressor",
    "RecentMean",
    "Ridge",
    "TabICL",
    "XGBoost",
]

if TYPE_CHECKING:
    from pairfold.baselines.catboost import CatBoost
    from pairfold.baselines.forests import ExtraTreesRegressor, RandomForestRegressor
    from pairfold.baselines.lightgbm import LightGBM
    from pairfold.baselines.linear import Logistic, Ridge
    from pairfold.baselines.recent import RecentMean
    from pairfold.baselines.tabicl import TabICL
    from pairfold.baselines.xgboost import XGBoost
else:
    __getattr__, __dir__ = create_lazy_exports(__name__, EXPORTS)
