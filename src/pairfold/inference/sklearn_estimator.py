"""A run's model as a scikit-learn estimator that takes raw rows. Every prediction goes through one."""

import logging
import pickle
import tempfile
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from pairfold.data.dataset import Dataset, Features, Rows
from pairfold.data.io.containers import as_column
from pairfold.data.io.options import format_count
from pairfold.data.parsing.schema import ColumnSchema
from pairfold.data.tables.ground_truth import GroundTruth, to_column
from pairfold.errors import InputError
from pairfold.execution.feature_cache import requires_timestamps
from pairfold.execution.model_io import load_model
from pairfold.inference.inference_spec import Chunk, InferenceSpec
from pairfold.stats.conformal import ConformalResiduals
from pairfold.stats.metrics import apply_thresholds
from pairfold.store.objects import pickle_with_user_code
from pairfold.training import create_learner
from pairfold.training.base import FitRequest, Model

logger = logging.getLogger(__name__)


class Estimator(BaseEstimator):
    """A model of a run, with its parsing and encoding, as a scikit-learn estimator that can be pickled.

    Get a fitted one from `Result.estimator`, which returns a `Classifier` or a `Regressor`.

    Parameters
    ----------
    inference_spec : InferenceSpec
        The settings of the model, and the schema with which rows are read.

    Attributes
    ----------
    models_ : dict of str to list
        By model name, the fitted models whose predictions are averaged.
    residuals_ : ConformalResiduals or None
        The out-of-fold residuals of a regression run. None for classification, and after `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of the training columns. Defined only if the data has columns.
    n_features_in_ : int
        The number of training columns. Defined only if the data has columns.
    """

    def __init__(self, inference_spec: InferenceSpec) -> None:
        self.inference_spec = inference_spec

    def set_fitted_models(self, models: dict[str, list[Model]], residuals: ConformalResiduals | None = None) -> Self:
        """Set the fitted attributes from `models`, keyed by model name, and their out-of-fold `residuals`."""
        self.models_, self.residuals_ = models, residuals
        if columns := self.inference_spec.columns:
            self.feature_names_in_, self.n_features_in_ = np.array(columns, object), len(columns)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Discard the run's models, and fit a new one with the same settings.

        Parameters
        ----------
        X : table-like or path
            New rows with the training columns, in any form that `Result.predict` accepts.
        y : array-like of shape (n_rows,)
            The targets, read as in training: rows with a missing value or a missing-value code are dropped, and class
            labels must be among those of the run.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.

        Returns
        -------
        self
            The fitted estimator.
        """
        chunks = list(self.inference_spec.read_chunks(X))
        models = {name: [self._fit_model(name, chunks, y, sample_weight)] for name in self.inference_spec.specs}
        return self.set_fitted_models(models)

    def predict_chunk(self, chunk: Chunk) -> np.ndarray:
        """Return values, or probabilities in the task's label order, for `chunk`, averaged over the models."""
        means = []
        for name, models in self.models_.items():
            rows = self.inference_spec.transform_rows(name, Rows.from_features(chunk[name].features))
            means.append(np.stack([model.predict(rows) for model in models], dtype=np.float64).mean(0))
        return np.average(means, 0, self.inference_spec.weights)

    def _predict_raw(self, X: Any) -> np.ndarray:
        """Return the concatenated `predict_chunk` output for all rows of `X`."""
        check_is_fitted(self)
        return np.concatenate([self.predict_chunk(chunk) for chunk in self.inference_spec.read_chunks(X)])

    def _fit_model(self, name: str, chunks: list[Chunk], y: Any, sample_weight: Any) -> Model:
        """Fit and return the model `name` on `chunks`, which must have exactly one element."""
        from pairfold.inference.refit import fit_and_save_model, make_refit_context, split_all_rows

        spec = self.inference_spec.specs[name]
        needs_times = requires_timestamps(spec)
        if needs_times or len(chunks) > 1:
            reason = f"{name} needs each row's time" if needs_times else "these rows do not fit in one chunk"
            raise InputError(f"This estimator cannot be fitted again, since {reason}. Use pairfold.compare.")
        rows = self.inference_spec.transform_rows(name, Rows.from_features(chunks[0][name].features))
        split = split_all_rows(self._build_dataset(rows.source, y, sample_weight), self.inference_spec.seed)
        learner = create_learner(spec, self.inference_spec.problem)
        request = FitRequest(spec, split.fit, split.stop, 0, make_refit_context(spec))
        with tempfile.TemporaryDirectory() as scratch:
            return load_model(fit_and_save_model(Path(scratch), name, learner, request), learner, spec, trust=True)

    def _build_dataset(self, features: Features, y: Any, sample_weight: Any) -> Dataset:
        """Return a dataset of `features`, with `y` and `sample_weight` read as in training."""
        targets, weights, present = self._read_targets(y, sample_weight, len(features))
        if not present.all():
            features = Rows(features, np.flatnonzero(present)).features
        task = self.inference_spec.target_schema.task
        return Dataset("", features, targets, task, self.inference_spec.kind, weights=weights)

    def _read_targets(
        self, y: Any, sample_weight: Any, n_rows: int
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """Read `y` with the target's schema. Return targets and weights of the rows with a target, and their mask."""
        if y is None:
            raise InputError("This estimator requires y to be passed, but the target y is None.")
        target = to_column(as_column(y, "y", n_rows), "y")
        weight = None
        if sample_weight is not None:
            weight = to_column(as_column(sample_weight, "sample_weight", n_rows), "sample_weight")
        schema = self.inference_spec.target_schema
        if target.is_numeric:  # in the unit of `predict`, even if training wrote 45% for 0.45
            schema = replace(schema, unit="", notation=ColumnSchema("y", "number"))
        parsed = schema.read(target, ".", max_unknown_fraction=0)
        if not parsed.present.any():
            raise InputError("Input y has only missing values, such as NaN, infinity or a missing-value code.")
        if not parsed.present.all():
            logger.warning(f"Dropped {format_count(int(np.sum(~parsed.present)), 'row')} without a target.")
        return parsed.targets, GroundTruth(target, weight, ".").parse_weights(parsed.present), parsed.present

    def __getstate__(self) -> dict[str, Any]:
        """Include the code of the user's modules, so that the pickle loads where they are missing."""
        return {"pickled": pickle_with_user_code(vars(self))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(pickle.loads(state["pickled"]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(tags.input_tags, allow_nan=True, string=True, categorical=True, sparse=True)
        return tags


class Classifier(ClassifierMixin, Estimator):
    """The `Estimator` of a classification run.

    Parameters
    ----------
    inference_spec : InferenceSpec
        The settings of the model, and the schema with which rows are read.
    threshold : float, optional
        The decision threshold on the positive class's probability, for binary tasks. By default, the run's.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    """

    def __init__(self, inference_spec: InferenceSpec, threshold: float | None = None) -> None:
        self.inference_spec, self.threshold = inference_spec, threshold

    def set_fitted_models(self, models: dict[str, list[Model]], residuals: ConformalResiduals | None = None) -> Self:
        self.classes_ = self.inference_spec.labels[self._class_order]
        return super().set_fitted_models(models, residuals)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Discard the run's models, and fit a new one with the same settings.

        Parameters
        ----------
        X : table-like or path
            New rows with the training columns, in any form that `Result.predict` accepts.
        y : array-like of shape (n_rows,)
            Class labels of the run, or their indices in sorted order, as scikit-learn's ensembles pass them.
            Given indices, `predict` returns indices.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.

        Returns
        -------
        self
            The fitted estimator.
        """
        labels, y_array = self.inference_spec.labels[self._class_order], np.asarray(y)
        integers = set(y_array.ravel().tolist()) if y_array.dtype.kind in "iu" else set()
        is_index_encoded = integers <= set(range(len(labels))) and not integers <= set(labels.tolist())
        if not is_index_encoded:
            return super().fit(X, y, sample_weight)
        super().fit(X, labels[y_array], sample_weight)
        self.classes_ = np.arange(len(labels))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class of each row at the decision threshold.

        Parameters
        ----------
        X : table-like or path
            New rows with the training columns, in any form that `Result.predict` accepts.

        Returns
        -------
        ndarray of shape (n_rows,)
            Elements of `classes_`.
        """
        class_indices = apply_thresholds(resolve_thresholds(self.inference_spec, self.threshold), self._predict_raw(X))
        return self.classes_[np.argsort(self._class_order)[class_indices]]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the class probabilities of each row.

        Parameters
        ----------
        X : table-like or path
            New rows with the training columns, in any form that `Result.predict` accepts.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Probabilities in the order of `classes_`.
        """
        return self._predict_raw(X)[:, self._class_order]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on `X`, with `y` read as in `fit`.

        Parameters
        ----------
        X : table-like or path
            New rows with the training columns, in any form that `Result.predict` accepts.
        y : array-like of shape (n_rows,)
            The true targets.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.

        Returns
        -------
        float
            The accuracy over the rows that have a target. `Result.score` gives the run's own metric.
        """
        labels = self.inference_spec.labels
        predictions = self.predict(X)
        if self.classes_.tolist() != labels[self._class_order].tolist():  # it was fitted on class indices
            return accuracy_score(y, predictions, sample_weight=sample_weight)
        targets, weights, present = self._read_targets(y, sample_weight, len(predictions))
        return float(np.average(labels[targets] == predictions[present], weights=weights))

    @property
    def _class_order(self) -> list[int]:
        """The indices that sort the task's labels, since scikit-learn's metrics assume sorted classes."""
        labels = self.inference_spec.labels
        return sorted(range(len(labels)), key=lambda i: (isinstance(labels[i], str), labels[i]))


class Regressor(RegressorMixin, Estimator):
    """The `Estimator` of a regression run.

    Parameters
    ----------
    inference_spec : InferenceSpec
        The settings of the model, and the schema with which rows are read.
    """

    def predict(self, X: Any) -> np.ndarray:
        """Predict the target of each row.

        Parameters
        ----------
        X : table-like or path
            New rows with the training columns, in any form that `Result.predict` accepts.

        Returns
        -------
        ndarray of shape (n_rows,)
            Predictions in the target's units.
        """
        return self._predict_raw(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² on `X`, with `y` read as in `fit`.

        Parameters
        ----------
        X : table-like or path
            New rows with the training columns, in any form that `Result.predict` accepts.
        y : array-like of shape (n_rows,)
            The true targets.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.

        Returns
        -------
        float
            The R² over the rows that have a target. `Result.score` gives the run's own metric.
        """
        predictions = self.predict(X)
        targets, weights, present = self._read_targets(y, sample_weight, len(predictions))
        return r2_score(targets, predictions[present], sample_weight=weights)

    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """Predict a conformal interval for each row, from the run's out-of-fold residuals.

        Parameters
        ----------
        X : table-like or path
            New rows with the training columns, in any form that `Result.predict` accepts.
        level : float, default=0.9
            The fraction of new rows whose target the intervals should cover.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and upper bounds.
        """
        check_is_fitted(self)
        residuals = check_interval_errors(self.residuals_, level)
        return np.column_stack(residuals.compute_intervals(self._predict_raw(X), level))


def resolve_thresholds(inference_spec: InferenceSpec, threshold: Any) -> np.ndarray | None:
    """Return the per-class thresholds for a binary `threshold`, or those of `inference_spec` if it is None."""
    if threshold is None:
        return inference_spec.thresholds
    task = inference_spec.problem.task
    if not task.labels:
        raise InputError("A threshold separates two classes, and this is a regression run.")
    if not task.positive:
        raise InputError(
            "A threshold separates two classes, and this run has no positive class. Choose a class by `p_<label>`."
        )
    _check_fraction("threshold", threshold, example=0.3)
    return np.array([1 - threshold, threshold])


def check_interval_errors(residuals: ConformalResiduals | None, level: Any) -> ConformalResiduals:
    """Return `residuals` if they support a prediction interval at `level`, and otherwise raise `InputError`."""
    _check_fraction("interval", level, example=0.9)
    if residuals is None:
        raise InputError(
            "Intervals come from the run's out-of-fold errors, and this model has none: it was fitted again "
            "on other rows, or its predictions.parquet is damaged or missing."
        )
    residuals.get_quantile_rank(level)  # raises if there are too few for `level`
    return residuals


def _check_fraction(name: str, value: Any, example: float) -> None:
    """Raise `InputError` unless `value`, the argument `name`, is a number strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} is {value!r}, but must be a number between 0 and 1, such as {example}.")
