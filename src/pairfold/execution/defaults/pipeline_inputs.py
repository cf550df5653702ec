"""Decide whether a user's estimator gets the table's raw columns or encoded numeric features."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer

from pairfold.data.dataset import Dataset, Rows
from pairfold.data.tables.raw_columns import OwnColumns
from pairfold.execution.worker_pool import WorkerError, call_in_worker
from pairfold.spec.calls import Call, Frozen
from pairfold.spec.model import ModelSpec
from pairfold.training.estimator import build_estimator

SAMPLE_ROWS = 300
ENCODED_FEATURES = "standardised, one-hot features"


def select_estimator_encoder(name: str, spec: ModelSpec, dataset: Dataset) -> Call | None:
    """Return the encoder that passes raw columns to the estimator `spec`, or None if it gets encoded features.

    An estimator that contains a transformer or names a column is first fitted on a sample of the raw columns. The
    decision is added to the notes of `dataset`, under `name`.
    """
    estimator = build_estimator(spec, dataset.task)
    parameters = list(estimator.get_params().values()) if hasattr(estimator, "get_params") else []
    if not _has_preprocessing(parameters, dataset.feature_names):
        dataset.add_note(f"{name} gets {ENCODED_FEATURES}.")
        return None
    candidates, errors = [], []
    for encoder, table in _iter_raw_inputs(dataset):
        if not (error := _try_fit(estimator, table, dataset.targets)):
            dataset.add_note(f"{name} gets the table's {table.shape[1]:,} raw columns.")
            return encoder
        candidates.append(encoder)
        errors.append(error)
    one_hot_encoder, rows = Call("pairfold.data.OneHot").build(), Rows.from_features(dataset.features)
    one_hot_encoder.fit(rows)
    # On encoded features, a ColumnTransformer would select different columns.
    selects_columns = any(isinstance(parameter, ColumnTransformer) for parameter in parameters)
    if selects_columns or _try_fit(estimator, one_hot_encoder.transform(rows.features), dataset.targets):
        dataset.add_note(f"{name} gets the table's raw columns.")  # training then reports the estimator's error
        return candidates[0]
    dataset.add_note(f"{name} gets {ENCODED_FEATURES}, since it fails on the table's raw columns: {errors[0]}")
    return None


def _has_preprocessing(parameters: list[Any], feature_names: list[str]) -> bool:
    """Return whether an estimator's `parameters` include a transformer or a list with one of `feature_names`."""
    if any(hasattr(parameter, "fit_transform") for parameter in parameters):
        return True
    sequences = [parameter for parameter in parameters if isinstance(parameter, list | tuple)]
    strings = {item for sequence in sequences for item in sequence if isinstance(item, str)}
    return not strings.isdisjoint(feature_names)


def _iter_raw_inputs(dataset: Dataset) -> Iterator[tuple[Call, pd.DataFrame]]:
    """Yield each encoder that passes the columns of `dataset` through, with the table that it gives."""
    if not dataset.own_columns:
        yield Call("pairfold.data.AsIs"), dataset.features
        return
    group_options = (False, True) if dataset.schema["own"]["group"] else (False,)  # it may select the group column
    for with_group in group_options:
        table = dataset.own_columns(OwnColumns(with_group).select_names(dataset.schema))
        yield Call("pairfold.data.OwnColumns", Frozen({"with_group": with_group})), table


def _try_fit(estimator: Any, features: pd.DataFrame | np.ndarray, targets: np.ndarray) -> str | None:
    """Fit `estimator` on a sample of `features` and `targets`, and return its error message, or None on success.

    The sample includes each column's first missing value. The fit runs in a worker, since threads started in this
    process would deadlock a later fork.
    """
    random_rows = np.random.default_rng(0).permutation(len(features))[:SAMPLE_ROWS]
    rows = np.union1d(random_rows, np.asarray(pd.isna(features)).argmax(0))
    sample = features.iloc[rows] if isinstance(features, pd.DataFrame) else features[rows]
    try:
        call_in_worker(partial(_fit_without_warnings, estimator, sample, targets[rows]))
    except WorkerError as error:
        first_line = error.message.strip().partition("\n")[0][:200]
        return f"{error.type_name}: {first_line}" if error.type_name else error.message
    return None


def _fit_without_warnings(estimator: Any, features: pd.DataFrame | np.ndarray, targets: np.ndarray) -> None:
    """Fit `estimator` on `features` and `targets`, ignoring warnings."""
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(features, targets)
