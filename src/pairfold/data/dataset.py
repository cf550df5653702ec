"""The `Dataset` that every data source returns, and the row views that a learner receives."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pairfold.data.task import Task
from pairfold.errors import InputError
from pairfold.spec.calls import Call

# The type of the features, by data kind:
#   table      a DataFrame whose columns are floats (NaN is a missing value), `category`, or `str` for free text
#   images     an array (rows, channels, height, width): uint8, or floats between 0 and 1
#   sequences  a float array (rows, steps, channels), padded at the end with NaN, or an object array that
#              holds an array (steps, channels) for each row
#   text       an object array of strings
#   audio      an object array that holds each clip's samples: float32, one channel, 16 kHz
Features = Any


@dataclass
class Dataset:
    """The features, targets and task of a run, with the metadata that splitting and reporting need."""

    name: str
    features: Features
    targets: np.ndarray
    task: Task
    kind: str = "table"
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # source row indices; default 0, 1, ...
    feature_names: list[str] = field(default_factory=list)  # source columns; default: the frame's
    row_names: list[str] = field(default_factory=list)  # such as file names, for the report
    groups: np.ndarray | None = None  # integer codes; a group is never divided by a split
    times: np.ndarray | None = None  # numbers; a fold trains only on earlier rows, and NaN is in no fold
    weights: np.ndarray | None = None  # sample weights, for training, validation and test
    is_test: np.ndarray | None = None  # predefined split: one fold that tests on these rows and trains on the rest
    notes: list[str] = field(default_factory=list)  # sentences for the summary and the report
    warnings: list[str] = field(default_factory=list)  # sentences shown beside the verdict
    schema: dict[str, Any] = field(default_factory=dict)  # JSON; tells `predict` how to parse new rows
    net_encoder: Call | None = None  # for a net whose config has no encoder; default: that of the data kind
    batch_size: int | None = None  # the value of `batch_size=auto`; default: derived from the row count
    redraw: Callable[[], Features] | None = None  # resamples the features, if they come from a random transform
    own_columns: Callable[[list[str]], pd.DataFrame] | None = None  # loads the named raw columns
    resolved: dict[str, Any] = field(default_factory=dict)  # the value of each `auto` setting
    choices: list[str] = field(default_factory=list)  # explanations of how `auto` changed the folds
    target_name: str | None = None  # used in the verdict; default: the `target` setting
    # The number of source rows that are in no score, by reason: missing_target, unknown_class, zero_weight, ...
    excluded_rows: dict[str, int] = field(default_factory=dict)
    suspected_leaks: list[dict[str, Any]] = field(default_factory=list)  # each is {"columns": [...], "reason": "..."}

    def __post_init__(self) -> None:
        if not len(self.rows):
            self.rows = np.arange(len(self.targets))
        self.feature_names = self.feature_names or list(getattr(self.features, "columns", []))
        if self.weights is not None and not (np.isfinite(self.weights) & (self.weights >= 0)).all():
            raise InputError("A Dataset's weights must be finite numbers of 0 or more.")

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def has_columns(self) -> bool:
        return isinstance(self.features, pd.DataFrame)

    def add_note(self, sentence: str) -> None:
        """Append `sentence` to the notes unless it is present, since the runs of a sweep share one Dataset."""
        if sentence not in self.notes:
            self.notes.append(sentence)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the values that models and folds depend on, independent of how the file formats them."""
        digest = hashlib.sha256(repr((self.task.name, self.task.labels)).encode())
        for array in (self.features, self.targets, self.groups, self.times, self.weights, self.is_test):
            if isinstance(array, pd.DataFrame):
                array = pd.util.hash_pandas_object(array, index=False).to_numpy()
            if array is self.features and array.dtype == object and isinstance(array.flat[0], np.ndarray):
                array = np.array([hashlib.sha256(steps.tobytes()).digest() for steps in array])
            if array is not None:
                digest.update(np.ascontiguousarray(pd.util.hash_array(array) if array.dtype == object else array).data)
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Rows:
    """A view of the rows `index` of `source`, copied only on access. Test rows have no targets."""

    source: Features
    index: np.ndarray
    targets: np.ndarray = field(default_factory=lambda: np.empty(0))
    groups: np.ndarray | None = None  # aligned with `index`, so that bagging can split these rows again
    times: np.ndarray | None = None
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, selection: slice | np.ndarray) -> "Rows":
        targets = self.targets[selection] if len(self.targets) else self.targets
        groups, times, weights = (
            None if values is None else values[selection] for values in (self.groups, self.times, self.weights)
        )
        return Rows(self.source, self.index[selection], targets, groups, times, weights)

    def __add__(self, other: "Rows") -> "Rows":
        """Concatenate with `other`, in source order."""
        index = np.concatenate([self.index, other.index])
        pairs = (self.groups, other.groups), (self.times, other.times), (self.weights, other.weights)
        groups, times, weights = (None if left is None else np.r_[left, right] for left, right in pairs)
        targets = np.concatenate([self.targets, other.targets])
        return Rows(self.source, index, targets, groups, times, weights)[index.argsort()]

    @property
    def features(self) -> Features:
        if not isinstance(self.source, pd.DataFrame):
            return self.source[self.index]
        selects_all_rows = len(self) == len(self.source) and (self.index == np.arange(len(self))).all()
        return self.source.copy(deep=False) if selects_all_rows else self.source.iloc[self.index]

    @staticmethod
    def from_features(features: Features) -> "Rows":
        """Return a view of all rows of `features`, without targets."""
        return Rows(features, np.arange(len(features)))


@dataclass(frozen=True)
class Split:
    """The rows of one fold: `fit` is the training set, `stop` the validation set and `score` the test set."""

    fit: Rows
    stop: Rows
    score: Rows


@dataclass(frozen=True)
class NewRows:
    """A chunk of the input to `predict`."""

    features: Features
    passthrough: pd.DataFrame  # text columns to copy to the output, aligned with `features`


def is_torch_source(source: object) -> bool:
    """Return whether `source` is a torch Dataset or a DataModule, without importing torch.

    It cannot be one unless torch is already imported, which a run of baselines avoids.
    """
    torch_data = sys.modules.get("torch.utils.data")
    return torch_data is not None and (isinstance(source, torch_data.Dataset) or hasattr(source, "train_dataloader"))
