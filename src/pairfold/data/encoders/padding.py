"""Storage and padding of variable-length sequences."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

MAX_PADDING_RATIO = 4


@dataclass(frozen=True, eq=False)
class Ragged:
    """Concatenated sequences that act as an array (rows, steps, channels), padded only when rows are indexed."""

    values: np.ndarray  # (all rows' steps, channels)
    lengths: np.ndarray

    @classmethod
    def from_features(cls, sequences: np.ndarray) -> Self:
        """Build from `sequences`: an array padded at the end with NaN, or an object array of (steps, channels)."""
        if sequences.dtype == object:
            return cls(np.concatenate(list(sequences)), np.array([len(steps) for steps in sequences]))
        lengths = sequences.shape[1] - (~np.isnan(sequences)).any(2)[:, ::-1].argmax(1)
        return cls(sequences[np.arange(sequences.shape[1]) < lengths[:, None]], lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self), int(self.lengths.max()), self.values.shape[1]

    @cached_property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return the sequences at `rows`, zero-padded at the end to the longest of them."""
        lengths = self.lengths[rows]
        is_step = np.arange(lengths.max(initial=0)) < lengths[:, None]
        padded = np.zeros((*is_step.shape, self.values.shape[1]), self.values.dtype)
        padded[is_step] = self.values[_concatenate_ranges(self.starts[rows], lengths)]
        return padded

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def to_patches(self, size: int) -> Self:
        """Merge every `size` steps into one step with `size` times the channels, zero-padding the last."""
        lengths = -(-self.lengths // size)
        values = np.zeros((lengths.sum() * size, self.values.shape[1]), self.values.dtype)
        values[_concatenate_ranges((lengths.cumsum() - lengths) * size, self.lengths)] = self.values
        return replace(self, values=values.reshape(lengths.sum(), -1), lengths=lengths)


def is_cheap_to_pad(lengths: np.ndarray) -> bool:
    """Return whether padding sequences of `lengths` takes at most `MAX_PADDING_RATIO` times their memory."""
    return lengths.max() <= MAX_PADDING_RATIO * lengths.mean()


def pad_tokens(rows: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the token id lists `rows` as one zero-padded array, and their lengths, which are at least 1."""
    lengths = np.array([max(1, len(row)) for row in rows])
    tokens = np.zeros((len(rows), lengths.max()), np.int32)
    for padded_row, row in zip(tokens, rows, strict=True):
        padded_row[: len(row)] = row
    return tokens, lengths


def _concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenate `arange(start, start + length)` for each pair of `starts` and `lengths`."""
    return np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())
