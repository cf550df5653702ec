"""Parse the column of sample weights."""

import numpy as np

from pairfold.data.io.cells import Column
from pairfold.data.io.options import format_count
from pairfold.data.parsing.numbers import parse_numbers
from pairfold.errors import InputError


def has_zero_weight(column: Column) -> np.ndarray:
    """Return a mask of the rows of `column` whose weight is 0."""
    return parse_numbers(column)[0] == 0


def read_weights(column: Column, decimal: str | None) -> np.ndarray:
    """Parse `column` with the mark `decimal`, and raise InputError unless every weight is finite and non-negative."""
    weights, is_unparseable = parse_numbers(column, decimal)
    masks_by_cause = {"not a number": is_unparseable, "missing or infinite": np.isnan(weights), "negative": weights < 0}
    for cause, is_invalid in masks_by_cause.items():
        if is_invalid.any():
            raise InputError(
                f"dataset.weight must be a number of 0 or more, but is {cause} in "
                f"{format_count(int(is_invalid.sum()), 'row')}, such as {column.describe_first_cell(is_invalid)}."
            )
    return weights


def describe_weights(name: str, weights: np.ndarray) -> str:
    """Return a note with the range and the Kish effective sample size of `weights`, from the column `name`."""
    relative = weights / weights.max()
    n_effective = round(float(relative.sum() ** 2 / (relative**2).sum()))
    return (
        f"Training, validation and test rows are weighted by '{name}', from {weights.min():.3g} to "
        f"{weights.max():.3g}, for an effective sample size of {format_count(n_effective, 'row')}."
    )
