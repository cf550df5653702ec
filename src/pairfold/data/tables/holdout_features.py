"""Parse the features of a predefined test set as `predict` would, and append them to the training rows."""

from typing import Any

import pandas as pd

from pairfold.data.io.readers import Source
from pairfold.data.tables.new_rows import parse_new_cells
from pairfold.data.tables.partitions import Partitions
from pairfold.data.tables.raw_columns import FIRST_LINE, read_new_raw_columns


def append_test_features(
    train: pd.DataFrame, partitions: Partitions, schema: dict[str, Any]
) -> tuple[pd.DataFrame, list[str]]:
    """Append the test rows of `partitions`, parsed with `schema`, to `train`. Return the result and drift notes."""
    if not partitions.test:
        return train, []
    with partitions.prefix_test_errors():
        features, warnings = parse_new_cells(partitions.test.cells, schema, partitions.decimal)
    return _concatenate_rows(train, features), [f"In the test rows: {warning}" for warning in warnings]


def append_test_raw_columns(
    train: pd.DataFrame, partitions: Partitions, schema: dict[str, Any], path: Source, test: Source | None
) -> pd.DataFrame:
    """Append the raw columns of the test rows of `partitions` to those in `train`.

    The test rows keep their DataFrame's dtypes only if the training source `path` is also a DataFrame.
    """
    if not partitions.test:
        return train
    test_source = path if test is None else test
    names = [*map(str, train.columns)]
    is_in_memory = isinstance(path, pd.DataFrame) and isinstance(test_source, pd.DataFrame)
    with partitions.prefix_test_errors():
        source = test_source if is_in_memory else partitions.test.cells
        [chunk] = read_new_raw_columns(source, schema, names, [], decimal=partitions.decimal)
    test_rows = chunk.features.iloc[partitions.test.cells.lines - FIRST_LINE] if is_in_memory else chunk.features
    return _concatenate_rows(train, test_rows.set_axis(train.columns, axis=1))


def _concatenate_rows(train: pd.DataFrame, test_rows: pd.DataFrame) -> pd.DataFrame:
    """Concatenate `train` and `test_rows`, extending categorical dtypes where pandas would fall back to strings."""
    combined = pd.concat([train, test_rows], ignore_index=True)
    for name, dtype in train.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and combined[name].dtype != dtype:
            unseen = pd.Index(combined[name].dropna().unique()).difference(dtype.categories, sort=False)
            combined[name] = pd.Categorical(combined[name], dtype.categories.append(unseen), dtype.ordered)
    return combined
