"""Detect data drift: count the cells of new rows that differ from the training data, and warn once per column."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pairfold.data.io.cells import Column
from pairfold.data.io.options import format_count, format_list
from pairfold.data.parsing.schema import ColumnSchema, Values

MIN_CELLS = 3  # fewer are no evidence about a column
SIGNIFICANCE_LEVEL = 0.01  # for an empty column, given its missing rate in training
MAX_RANGE_WIDTHS = 2  # a value further than this many widths outside the training range causes a warning


@dataclass
class CellCounter:
    """The number of flagged cells in a column, and a description of the first."""

    count: int = 0
    first_cell: str = ""

    def add(self, column: Column, mask: np.ndarray) -> None:
        """Count the cells of `column` where `mask` is True."""
        self.count += int(mask.sum())
        if not self.first_cell and mask.any():
            self.first_cell = column.describe_first_cell(mask)

    def format_note(self, description: str) -> str:
        """Format a sentence with `description`, the count and the first cell."""
        return f"{description}: {format_count(self.count, 'cell')}, such as {self.first_cell}."


@dataclass
class DriftCounter:
    """Accumulates, over the chunks of a file, how one column differs from its training schema."""

    column_schema: ColumnSchema
    n_present: int = 0
    unparseable: CellCounter = field(default_factory=CellCounter)
    unseen: CellCounter = field(default_factory=CellCounter)
    sentinels: CellCounter = field(default_factory=CellCounter)
    out_of_range: CellCounter = field(default_factory=CellCounter)

    def update(self, column: Column, values: Values, unparseable: np.ndarray) -> None:
        """Count one chunk of `column`. `values` and `unparseable` are the result of `ColumnSchema.read`."""
        schema = self.column_schema
        self.n_present += int(np.sum(~pd.isna(values)))
        self.unparseable.add(column, unparseable)
        if isinstance(values, pd.Categorical):
            self.unseen.add(column, values.codes >= len(schema.levels))
        elif schema.span:
            low, high = schema.span
            margin = MAX_RANGE_WIDTHS * (high - low)
            numbers = schema.as_numbers(values)
            is_sentinel = np.isin(numbers, schema.sentinels)
            self.sentinels.add(column, is_sentinel)
            self.out_of_range.add(column, ~is_sentinel & ((numbers < low - margin) | (numbers > high + margin)))

    def iter_warnings(self, n_rows: int) -> Iterator[str]:
        """Yield the warnings for the column, once all `n_rows` rows have been counted."""
        schema = self.column_schema
        if self.unparseable.count:
            yield self.unparseable.format_note(f"Read as missing values (not a {schema.type_description})")
        if self.sentinels.count:
            yield self.sentinels.format_note("Read as missing values (sentinel value or outlier in training)")
        if self.out_of_range.count:
            low, high = (np.datetime64(int(end), "D") if schema.kind == "date" else f"{end:.6g}" for end in schema.span)
            yield self.out_of_range.format_note(f"Far outside the training range of {low} to {high}")
        if schema.recurring > 0.8 and self.n_present >= MIN_CELLS and 2 * self.unseen.count > self.n_present:
            note = self.unseen.format_note("Never seen in training")
            yield f"{note} Training categories: {format_list(schema.levels, 5)}."
        expects_values = schema.filled > 0.5 and (1 - schema.filled) ** n_rows < SIGNIFICANCE_LEVEL
        if not self.n_present and n_rows >= MIN_CELLS and expects_values:
            yield (
                f"Column '{schema.name}' is empty in all {n_rows:,} rows. In training, {schema.filled:.0%} had a value."
            )
