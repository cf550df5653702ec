"""Saving and loading of fitted estimators. Built-in ones are stored as arrays, which hold no code and load quickly."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model

from pairfold import baselines
from pairfold.baselines.boosting import Booster
from pairfold.baselines.forests import ExtraTreesRegressor, RandomForestRegressor
from pairfold.baselines.linear import Logistic, Ridge
from pairfold.baselines.serialized_forest import SerializedForest
from pairfold.errors import InputError

BUILT_IN = {f"pairfold.baselines{module}.{name}": name for name, module in baselines.EXPORTS.items()}
# Types that hold only data and occur inside built-in baselines, in addition to those that skops trusts.
SAFE_TYPES = ("sklearn.tree._tree.Tree", "numpy.dtype")
BOOSTER_STATE = ("bytes_", "classes_", "scale_")
LINEAR_STATE = ("coef_", "intercept_", "classes_")
FORESTS = (
    *(ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor, ExtraTreesRegressor),
    *(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor, RandomForestRegressor),
)


def save_estimator(estimator: Any, directory: Path) -> None:
    """Save the fitted `estimator` into `directory`. If it is `bytes`, it is already pickled.

    Types are matched exactly, since a subclass may predict differently.
    """
    name = BUILT_IN.get(f"{type(estimator).__module__}.{type(estimator).__name__}")
    if isinstance(estimator, bytes):
        (directory / "estimator.pkl").write_bytes(estimator)
    elif type(estimator) in FORESTS:
        np.savez(directory / "forest.npz", **SerializedForest.from_forest(estimator).to_arrays())
    elif type(estimator) in (Logistic, Ridge):
        np.savez(directory / "linear.npz", **_get_attributes(estimator.model_, LINEAR_STATE))
    elif name and isinstance(estimator, Booster):
        np.savez(directory / "booster.npz", name=name, task=estimator.task, **_get_attributes(estimator, BOOSTER_STATE))
    elif name:
        np.savez(directory / "arrays.npz", name=name, **estimator.to_arrays())
    else:
        import skops.io

        skops.io.dump(estimator, directory / "estimator.skops")


def load_estimator(directory: Path, *, trust: bool) -> Any:
    """Load the estimator in `directory`. A pickle, or a skops file with unknown types, requires `trust`."""
    if saved := _load_arrays(directory / "forest.npz"):
        return SerializedForest.from_arrays(saved)
    if saved := _load_arrays(directory / "linear.npz"):
        linear = Logistic() if "classes_" in saved else Ridge()
        linear.model_ = linear_model.LogisticRegression() if "classes_" in saved else linear_model.Ridge()
        vars(linear.model_).update(saved)
        return linear
    if saved := _load_arrays(directory / "booster.npz"):
        booster = getattr(baselines, str(saved["name"]))(str(saved["task"]))
        vars(booster).update({key: saved[key] for key in BOOSTER_STATE if key in saved})
        return booster
    if saved := _load_arrays(directory / "arrays.npz"):
        return getattr(baselines, str(saved.pop("name"))).from_arrays(saved)
    if (path := directory / "estimator.pkl").exists():
        if not trust:
            raise InputError(f"{path} is a pickle, and loading it runs code. If you trust it, add --trust.")
        return pickle.loads(path.read_bytes())
    import skops.io

    path = directory / "estimator.skops"
    types = skops.io.get_untrusted_types(file=path)
    if not trust and (untrusted := set(types) - {*BUILT_IN, *SAFE_TYPES}):
        raise InputError(f"{path} holds {', '.join(sorted(untrusted))}. If you trust it, add --trust.")
    return skops.io.load(path, trusted=types)


def _get_attributes(estimator: Any, keys: tuple[str, ...]) -> dict[str, Any]:
    """Return those instance attributes of `estimator` that `keys` names."""
    return {key: value for key, value in vars(estimator).items() if key in keys}


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read the npz file at `path`, or return an empty dict if there is none."""
    if not path.exists():
        return {}
    with np.load(path) as saved:
        return dict(saved)
