"""Convert the in-memory containers that the Python API accepts to pandas DataFrames."""

import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pairfold.data.io.limits import check_shape
from pairfold.data.io.options import format_count, format_list
from pairfold.errors import InputError

# Setting -> name of the column that is added when the setting is passed as an array of per-row values.
ADDED_COLUMN_NAMES = {key: f"given {key}" for key in ("group", "time", "weight", "split")}


def is_path(source: Any) -> bool:
    """Return whether `source` is a file path rather than in-memory data."""
    return isinstance(source, str | os.PathLike)


def is_array_like(setting: Any) -> bool:
    """Return whether `setting` is a collection of values rather than a scalar or a column name."""
    return hasattr(setting, "__len__") and not isinstance(setting, str)


def as_frame(data: Any) -> pd.DataFrame:
    """Convert training `data` to a DataFrame. Unnamed columns become x0, x1 and so on."""
    if isinstance(data, pd.DataFrame):
        return data
    frame = _to_pandas(data)
    return frame.add_prefix("x") if isinstance(frame.columns, pd.RangeIndex) else frame


def as_new_rows(data: Any, columns: Sequence[str]) -> pd.DataFrame:
    """Convert prediction input `data` to a DataFrame. Unnamed columns take the training `columns`, in order.

    A dict of scalars, or a Series indexed by column names, is a single row.
    """
    is_record = isinstance(data, Mapping) and not any(map(is_array_like, data.values()))
    if is_record or (isinstance(data, pd.Series) and data.index.astype(str).isin(columns).any() and len(columns) > 1):
        data = [dict(data)]
    frame = _to_pandas(data)
    if not isinstance(frame.columns, pd.RangeIndex):
        return frame
    if frame.shape[1] == len(columns):
        return frame.set_axis(list(columns), axis=1)
    if frame is data:  # 0, 1, 2 may be the DataFrame's real column names
        return frame
    raise InputError(
        f"The rows have {format_count(frame.shape[1], 'column')} and no names, so they need the {len(columns):,} of "
        f"training, in order: {format_list(columns)}."
    )


def as_column(values: Any, parameter: str, n_rows: int) -> pd.Series:
    """Convert `values` to a Series of length `n_rows`. `parameter` names the argument in the error message."""
    frame = _to_pandas(values)
    if frame.shape != (n_rows, 1):
        raise InputError(
            f"{parameter} must be a column's name, or one value for each of the {n_rows:,} rows. "
            f"It has {format_count(len(frame), 'row')} and {format_count(frame.shape[1], 'column')}."
        )
    return frame.iloc[:, 0]


def attach_column(frame: pd.DataFrame, values: Any, parameter: str) -> tuple[pd.DataFrame, str]:
    """Add `values`, the argument `parameter`, to `frame` by position. Return the new frame and the column's name.

    If `frame` already has an equal column of the same name, it is returned unchanged.
    """
    column = as_column(values, parameter, len(frame))
    is_indexed = isinstance(values, pd.Series | pd.DataFrame)
    if is_indexed and not column.index.equals(frame.index) and column.index.isin(frame.index).all():
        raise InputError(
            f"{parameter} has the table's index in another order, so it is unclear which value goes with which row. "
            f"Match them by index with {parameter}.loc[X.index], or by position with {parameter}.to_numpy()."
        )
    column = column.set_axis(frame.index)
    name = column.name if isinstance(column.name, str) else ""
    for label, existing in frame.items():
        if label == column.name and existing.equals(column):
            return frame, str(label)
    if parameter == "target" and name in frame.columns:
        raise InputError(
            f"The table has a column '{name}' with other values than the target '{name}'. "
            "Drop it if the target is derived from it, or else rename one of them."
        )
    name = _find_unused_name(ADDED_COLUMN_NAMES.get(parameter) or name.strip() or "y", frame.columns)
    return pd.concat([frame, column.rename(name)], axis=1), name


def _find_unused_name(name: str, existing_names: Collection[Any]) -> str:
    """Append apostrophes to `name` until it is not in `existing_names`."""
    while name in existing_names:
        name += "'"
    return name


def _to_pandas(data: Any) -> pd.DataFrame:
    """Convert any supported container `data` to a DataFrame. Unnamed columns get a RangeIndex."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        return data.to_frame()
    import narwhals.stable.v2 as nw

    if hasattr(data, "__arrow_c_array__"):  # narwhals accepts only Arrow tables and chunked arrays
        data = pa.table(data) if isinstance(data, pa.RecordBatch) else pa.chunked_array([pa.array(data)])
    table = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    if isinstance(table, nw.Series):
        return _restore_integers(_to_pandas(table.to_pandas().rename(table.name or None)), lambda _: table.to_list())
    if isinstance(table, nw.DataFrame):
        return _restore_integers(table.to_pandas(), lambda position: table[:, position].to_list())
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(data):
        check_shape(*data.shape)
        data = data.toarray()
    elif hasattr(data, "__array__") and not isinstance(data, np.ndarray | pd.api.extensions.ExtensionArray):
        data = np.asarray(data)
    if getattr(data, "ndim", 0) > 2:
        raise InputError(
            f"An array of shape {data.shape} is not a table. For images or sequences, pass a torch Dataset, "
            "such as TensorDataset(X, y)."
        )
    try:
        frame = pd.DataFrame(data).infer_objects()
    except (ValueError, TypeError) as error:
        raise InputError(
            f"A {type(data).__name__} is not a table ({error}). Pass a path, a pandas, polars or Arrow table, "
            "an array, or a list of rows."
        ) from error
    if not isinstance(data, list | tuple | Mapping):
        return frame

    def get_source_values(position: int) -> list[Any]:
        if isinstance(data, Mapping) or is_array_like(data[0]):
            return pd.DataFrame(data, dtype=object).iloc[:, position].tolist()
        return list(data)

    return _restore_integers(frame, get_source_values)


def _restore_integers(frame: pd.DataFrame, get_source_values: Callable[[int], list[Any]]) -> pd.DataFrame:
    """Undo the rounding of long integers in `frame`, which pandas converts to float64 if their column has a null.

    `get_source_values` returns the values of the column at a position, as the source of `frame` holds them.
    """
    for position in np.flatnonzero(frame.dtypes == np.float64).tolist():
        values = frame.iloc[:, position].to_numpy()
        if np.isnan(values).any() and (np.abs(values) >= 2**53).any():
            exact = [None if pd.isna(value) else value for value in get_source_values(position)]
            if pd.api.types.infer_dtype(exact) == "integer":
                frame.isetitem(position, pd.array(exact, "Int64" if np.nanmax(values) < 2**63 else "UInt64"))
    return frame
