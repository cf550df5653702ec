"""The models of the calibration suite: fast stand-ins, and pairfold's default models."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import lightgbm
import numpy as np
from scipy.special import expit

from pairfold.config.overrides import make_override
from pairfold.config.plan import plan_runs
from pairfold.config.search_path import ConfigSearchPath
from pairfold.data import Dataset
from pairfold.data.dataset import Rows
from pairfold.data.splitting.folds import Fold
from pairfold.execution.run import Run
from pairfold.spec.run import RunSpec
from pairfold.training import create_learner
from pairfold.training.base import FitRequest, Model

Predictor = Callable[[np.ndarray], np.ndarray]
Learner = Callable[[Dataset, dict[int, Fold]], Iterator[Predictor]]  # yields a predictor for each fold, by fold index


def make_learner(
    fit: Callable[..., Predictor],
    columns: slice = slice(None),
    seed: int = 0,
    *,
    reseeds_folds: bool = True,
    **settings: float,
) -> Learner:
    """Return a learner that calls `fit` with `settings` on the `columns` of each fold, with randomness from `seed`.

    Without `reseeds_folds`, every fold draws the same random numbers, as an estimator with a `random_state` does.
    """

    def predict_columns(predict: Predictor, features: np.ndarray) -> np.ndarray:
        """Apply `predict` to the selected columns of `features`."""
        return predict(features[:, columns])

    def fit_folds(dataset: Dataset, folds: dict[int, Fold]) -> Iterator[Predictor]:
        """Fit on the training and validation rows of each of `folds` in `dataset`."""
        for index, fold in folds.items():
            rows = np.r_[fold.train, fold.validation]
            rng = np.random.default_rng([seed, index if reseeds_folds else 0, int(dataset.targets.sum() % 1e6)])
            x, y = dataset.features[rows, columns], dataset.targets[rows]
            yield partial(predict_columns, fit(x, y, len(dataset.task.labels), rng, **settings))

    return fit_folds


def fit_linear(x: np.ndarray, y: np.ndarray, n_classes: int, rng: np.random.Generator, penalty: float = 3) -> Predictor:
    """Fit ridge regression to `x` and `y` if `n_classes` is 0, or else one-vs-rest logistic regression."""
    x = np.c_[x, np.full(len(x), 10)]  # a large constant column, so that `penalty` barely shrinks the intercept
    ridge = penalty * np.eye(x.shape[1])
    if not n_classes:
        weights = np.linalg.solve(x.T @ x + ridge, x.T @ y)
        return lambda x_new: x_new @ weights[:-1] + 10 * weights[-1]
    class_weights = []
    for positive in [1] if n_classes == 2 else range(n_classes):
        weights = np.zeros(x.shape[1])
        for _ in range(5):  # Newton steps
            p = expit(x @ weights)
            weights += np.linalg.solve((x.T * p * (1 - p)) @ x + ridge, x.T @ ((y == positive) - p) - ridge @ weights)
        class_weights.append(weights)
    coefficients = np.stack(class_weights, 1)
    return lambda x_new: _to_probabilities(expit(x_new @ coefficients[:-1] + 10 * coefficients[-1]))


def fit_net(x: np.ndarray, y: np.ndarray, n_classes: int, rng: np.random.Generator, width: int = 48) -> Predictor:
    """Fit a linear model to `x` plus `width` random features, so that each fit varies with `rng` as a net does."""
    weights = rng.normal(0, x.shape[1] ** -0.5, (x.shape[1], width))
    head = fit_linear(np.c_[x, abs(x @ weights) - 0.8], y, n_classes, rng, penalty=10)
    return lambda x_new: head(np.c_[x_new, abs(x_new @ weights) - 0.8])


def fit_trees(x: np.ndarray, y: np.ndarray, n_classes: int, rng: np.random.Generator) -> Predictor:
    """Fit 15 rounds of LightGBM to `x` and `y`."""
    parameters = {
        "objective": {0: "l2", 2: "binary"}.get(n_classes, "multiclass"),
        "num_class": n_classes if n_classes > 2 else 1,
        "learning_rate": 0.25,
        "num_leaves": 8,
        "max_bin": 31,
        "lambda_l2": 1,
        "num_threads": 1,
        "verbose": -1,
    }
    booster = lightgbm.train(parameters, lightgbm.Dataset(x, y), 15)

    def predict(x_new: np.ndarray) -> np.ndarray:
        """Return values or class probabilities for `x_new`."""
        outputs = np.asarray(booster.predict(x_new, num_threads=1))
        return _to_probabilities(outputs.reshape(len(x_new), -1)) if n_classes else outputs

    return predict


def fit_default_model(name: str, dataset: Dataset, folds: dict[int, Fold]) -> Iterator[Predictor]:
    """Fit pairfold's default table model `name` at `effort=quick` on each of `folds` in `dataset`."""
    run = Run.prepare(_get_default_spec().select_models([name]), dataset)
    spec, splits = run.spec.models[name], {index: fold.split(dataset) for index, fold in folds.items()}
    requests = [FitRequest(spec, split.fit, split.stop, index) for index, split in splits.items()]
    fit_results = dict(create_learner(spec, run.problem).fit(requests))
    for request in requests:
        yield partial(_predict_features, fit_results[request].model)


def _predict_features(model: Model, features: np.ndarray) -> np.ndarray:
    """Apply the fitted pairfold `model` to raw `features`."""
    return model.predict(Rows.from_features(features))


@cache
def _get_default_spec() -> RunSpec:
    """Compose the settings of `pairfold compare effort=quick`."""
    return plan_runs("compare", [[make_override("effort", "quick")]], ConfigSearchPath()).runs[""]


def _to_probabilities(scores: np.ndarray) -> np.ndarray:
    """Normalise one-vs-rest `scores`. A single column is the positive class's probability."""
    return np.c_[1 - scores, scores] if scores.shape[1] == 1 else scores / scores.sum(1, keepdims=True)
