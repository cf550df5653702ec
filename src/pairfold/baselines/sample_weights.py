"""Routing of sample weights to a scikit-learn estimator, through pipelines and meta-estimators."""

from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingClassifier, StackingRegressor, VotingClassifier, VotingRegressor
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from pairfold.errors import InputError

WEIGHT_PARAMETER, VALIDATION_WEIGHT_PARAMETER = "sample_weight", "sample_weight_val"


def get_weight_parameter(estimator: Any) -> str:
    """Return the keyword under which `estimator.fit` takes sample weights, or raise `InputError`.

    Wrapped estimators are checked too, since a wrapper that accepts any keyword may silently drop it.
    """
    match estimator:
        case Pipeline(steps=[*_, (name, last)]):
            return f"{name}__{get_weight_parameter(last)}"
        case GridSearchCV() | RandomizedSearchCV() | RFE():
            return get_weight_parameter(estimator.estimator)
        case TransformedTargetRegressor():
            return WEIGHT_PARAMETER if estimator.regressor is None else get_weight_parameter(estimator.regressor)
        case VotingClassifier() | VotingRegressor() | StackingClassifier() | StackingRegressor():
            receivers = [*dict(estimator.estimators).values(), getattr(estimator, "final_estimator", None)]
        case CalibratedClassifierCV():
            receivers = [estimator.estimator]
        case _:
            receivers = [estimator]
    for receiver in receivers:
        if hasattr(receiver, "fit") and not has_fit_parameter(receiver, WEIGHT_PARAMETER):
            raise InputError(f"{type(receiver).__name__}.fit takes no {WEIGHT_PARAMETER}")
    return WEIGHT_PARAMETER


def get_validation_weight_parameter(estimator: Any) -> str:
    """Return the keyword under which `estimator.fit` takes validation weights, or raise `InputError`."""
    if not has_fit_parameter(estimator, VALIDATION_WEIGHT_PARAMETER):
        raise InputError(
            f"{type(estimator).__name__}.fit stops early on X_val, but takes no {VALIDATION_WEIGHT_PARAMETER}"
        )
    return VALIDATION_WEIGHT_PARAMETER
