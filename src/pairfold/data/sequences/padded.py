"""The parsed form of both sequence formats, with missing-value interpolation and padding."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pairfold.data.encoders.padding import is_cheap_to_pad
from pairfold.data.io.cells import Cells, Column
from pairfold.data.io.options import format_count
from pairfold.errors import InputError

MAX_VALUES = 500_000_000


@dataclass
class ParsedSequences:
    """The contents of a sequence file. Every array and column has one entry per sequence."""

    values: np.ndarray  # an object array of (steps, channels) arrays
    max_length: int  # in the file, including empty steps
    channels: list[str]
    rows: np.ndarray  # the source row at which each sequence begins
    passthrough: pd.DataFrame  # the id, and other columns that `predict` copies to its output
    notes: list[str]
    labels: Column | None = None
    groups: Column | None = None
    task: str | None = None  # if the file declares it
    decimal: str | None = "."
    schema: dict[str, Any] = field(default_factory=dict)
    constant_columns: Cells | None = None  # constant within each sequence, including the id


def interpolate_missing_values(sequences: list[np.ndarray], names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Linearly interpolate missing values within each channel of `sequences`. Return an object array and notes.

    `names` identify the sequences in error messages.
    """
    filled, n_missing = np.empty(len(sequences), object), 0
    for row, (steps, name) in enumerate(zip(sequences, names, strict=True)):
        is_finite = np.abs(steps) <= np.finfo(np.float32).max
        if not is_finite.any():
            raise InputError(f"There are no values in {name}. Remove it.")
        length = np.flatnonzero(is_finite.any(1))[-1] + 1  # empty steps at the end are padding
        is_finite = is_finite[:length]
        filled[row] = np.where(is_finite, steps[:length], np.nan)
        n_missing += int((~is_finite).sum())
        for channel in np.flatnonzero(is_finite.any(0) & ~is_finite.all(0)):
            observed = np.flatnonzero(is_finite[:, channel])
            filled[row][:, channel] = np.interp(np.arange(length), observed, steps[observed, channel])
    notes = [f"Interpolated {format_count(n_missing, 'missing value')} from adjacent steps."] if n_missing else []
    return filled, notes


def to_features(sequences: np.ndarray, max_length: int | None) -> np.ndarray:
    """Convert `sequences` to Dataset features, padded with NaN.

    With `max_length`, the result is one float32 array of that many steps. Otherwise it is one float64 array if padding
    is cheap, or else `sequences` unchanged.
    """
    lengths = np.array([len(steps) for steps in sequences])
    if max_length is None and not is_cheap_to_pad(lengths):
        return sequences
    shape = len(sequences), max_length or lengths.max(), sequences[0].shape[1]
    if np.prod(shape, dtype=float) > MAX_VALUES:
        raise InputError(
            f"Padded to the longest, of {shape[1]:,} steps, the sequences would hold more than "
            f"{MAX_VALUES:,} values, which is the limit. Shorten the longest, or use fewer."
        )
    padded = np.full(shape, np.nan, np.float32 if max_length else np.float64)
    for destination, steps in zip(padded, sequences, strict=True):
        destination[: len(steps)] = steps
    return padded
