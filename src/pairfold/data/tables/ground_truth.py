"""Read true targets after training, from the input of `predict` or from Python, and restore the labels' types."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pairfold.data.io.cells import Cells, Column, convert_series
from pairfold.data.io.column_names import match_name
from pairfold.data.io.readers import Source
from pairfold.data.parsing.numbers import infer_decimal_mark
from pairfold.data.parsing.target_schema import encode_classes
from pairfold.data.tables.new_rows import NewTable
from pairfold.data.tables.weights import read_weights
from pairfold.errors import InputError


@dataclass(frozen=True)
class GroundTruth:
    """The target and weight columns of a new table, and their decimal mark."""

    target: Column
    weight: Column | None
    decimal: str | None

    def parse_weights(self, mask: np.ndarray) -> np.ndarray | None:
        """Return the sample weights of the rows in `mask`, or None if there is no weight column."""
        return None if self.weight is None else read_weights(self.weight[np.flatnonzero(mask)], self.decimal)


def read_ground_truth(
    source: Source, schema: dict[str, Any], target: str, required_columns: list[str], **reader_options: Any
) -> GroundTruth | None:
    """Read the column `target` and any weight column from `source`, or return None if it has no such target.

    `required_columns` identify the header row, and `reader_options` are fields of `Reading`.
    """
    table = NewTable(source, schema, required_columns, reader_options)
    first_chunk = next(chunks := table.iter_chunks())
    if not (target_name := _find_column(target, first_chunk)):
        return None
    weight_name = _find_column(schema.get("weight"), first_chunk)
    names = [target_name, weight_name] if weight_name else [target_name]
    tables, lines = zip(
        *[(cells.table.select(names), cells.lines) for cells in chain([first_chunk], chunks)], strict=True
    )
    cells = replace(first_chunk, table=pa.concat_tables(tables), lines=np.concatenate(lines))
    decimal = table.reading.decimal or table.get_default_format(first_chunk).decimal
    if not table.reading.decimal and first_chunk.separator != schema.get("separator"):  # as for dataset.test
        decimal = infer_decimal_mark(map(first_chunk.column, first_chunk.names), decimal)
    return GroundTruth(cells.column(target_name), cells.column(weight_name) if weight_name else None, decimal)


def to_column(values: pd.Series, name: str) -> Column:
    """Wrap `values` in a Column called `name`, with rows numbered from 1."""
    return Column(name, convert_series(values), 1 + np.arange(len(values)), "row")


def find_original_labels(frame: pd.DataFrame, target: str, labels: Sequence[str]) -> list[Any]:
    """Return, for each of `labels`, the most frequent value of `frame[target]` that was parsed as it.

    A value that JSON cannot hold is replaced by the label.
    """
    names = [str(name).strip() for name in frame.columns]
    values = frame.iloc[:, names.index(match_name(target, names))].value_counts().index.to_series()
    classes = encode_classes(to_column(values, target), tuple(labels))
    originals = dict(zip(classes[::-1].tolist(), values.tolist()[::-1], strict=True))
    return [
        originals[i] if isinstance(originals.get(i), str | int | float) else label for i, label in enumerate(labels)
    ]


def get_original_labels(schema: dict[str, Any], labels: Sequence[str]) -> np.ndarray:
    """Return `labels` with the types that they had in the training data, as recorded in `schema`.

    A file has no types, so its labels become numbers or booleans if all of them parse as such.
    """
    values = schema.get("own_labels") or list(labels)
    with suppress(ValueError):
        parsed = values if "own_labels" in schema else [json.loads(label.lower()) for label in labels]
        if all(isinstance(value, int | float) for value in parsed):
            return np.array(parsed)
    return np.array(values, object)


def _find_column(name: str | None, cells: Cells) -> str | None:
    """Return the name of the column of `cells` that matches `name`, or None."""
    with suppress(InputError):
        return name and match_name(name, cells.names)
    return None
