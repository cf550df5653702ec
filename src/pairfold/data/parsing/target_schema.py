"""The fitted schema of the target. Test rows, `predict`, `score` and `Estimator.fit` all go through its `read`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pairfold.data.io.cells import NOT_AVAILABLE, SPREADSHEET_ERRORS, Column
from pairfold.data.io.options import format_count, format_list
from pairfold.data.parsing.categories import parse_labels
from pairfold.data.parsing.numbers import is_missing, parse_numbers
from pairfold.data.parsing.schema import CellFormat, ColumnSchema
from pairfold.data.parsing.sentinels import match_unseen_codes
from pairfold.data.parsing.type_inference import infer_column_schema
from pairfold.data.parsing.units import UNIT_FAMILIES
from pairfold.data.task import Task
from pairfold.errors import InputError

SCHEMA_KEY = "target_schema"  # in `Dataset.schema`
MAX_UNKNOWN_FRACTION = 0.05  # of the labelled rows; more suggests misspelled labels, not a rare class


@dataclass(frozen=True)
class Target:
    """A parsed target column."""

    schema: "TargetSchema"
    targets: np.ndarray  # class indices or numbers, for the rows where `present` is True
    present: np.ndarray  # mask of the rows that have a usable target
    notes: list[str] = field(default_factory=list)
    unknown_classes: dict[str, int] = field(default_factory=dict)  # label that the task lacks -> row count

    @property
    def task(self) -> Task:
        return self.schema.task

    @property
    def excluded_rows(self) -> dict[str, int]:
        """The number of rows that are not `present`, by reason."""
        unknown_count = sum(self.unknown_classes.values())
        return {"missing_target": int(np.sum(~self.present)) - unknown_count, "unknown_class": unknown_count}


@dataclass(frozen=True)
class TargetSchema:
    """The classes, unit and missing-value codes that the training rows gave the target. Field names are stored keys."""

    task: Task
    unit: str = ""
    notation: ColumnSchema | None = None  # how training wrote its numbers; None if that was not recorded
    case_sensitive: bool = False
    missing_values: tuple[str, ...] = ()  # cells, in lower case
    missing_codes: tuple[float, ...] = ()
    code_limit: float | None = None  # -99, -999 and so on are missing below this, even if training had none

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], task: Task) -> "TargetSchema":
        """Build the schema of `task` from `stored`, as `to_dict` returns it. Absent keys take their defaults."""
        entries = dict(stored)
        entries |= {key: tuple(value) for key, value in stored.items() if isinstance(value, list)}
        if entries.get("notation"):
            entries["notation"] = ColumnSchema.from_dict(entries["notation"])
        return cls(task, **entries)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values, except the task, which a run stores with its dataset."""
        entries = {key: list(value) if isinstance(value, tuple) else value for key, value in vars(self).items()}
        del entries["task"]
        return entries | {"notation": self.notation and self.notation.to_dict()}

    def read(self, column: Column, decimal: str | None, max_unknown_fraction: float = MAX_UNKNOWN_FRACTION) -> Target:
        """Parse `column`, whose decimal mark is `decimal`, as the training target was parsed.

        Rows without a target are left out, as are those of an unknown class up to `max_unknown_fraction` of the rest.
        Raise InputError for more of them, or for a cell of a regression target that is not a number in its unit.
        """
        if self.task.labels:
            return self._read_classes(column, decimal, max_unknown_fraction)
        numbers, is_invalid = self._parse_numbers(column, decimal)
        is_absent = self._find_missing_cells(column, numbers)
        if (is_invalid := is_invalid & ~is_absent).any():
            expected = replace(self.notation or ColumnSchema("", "number"), kind="number", unit=self.unit)
            raise InputError(
                f"The target is not a number at {column.describe_first_cell(is_invalid)}, or not as in training, where "
                f"it was a {expected.type_description}. Correct it, or list it in dataset.no_target."
            )
        present = ~is_absent & ~np.isnan(numbers)
        return Target(self, numbers[present], present)

    def _read_classes(self, column: Column, decimal: str | None, max_unknown_fraction: float) -> Target:
        """Match the cells of `column` to the task's labels. The parameters are those of `read`."""
        classes = encode_classes(column, self.task.labels, self.case_sensitive)
        may_have_codes = self.missing_codes or (self.code_limit is not None and (classes < 0).any())
        numbers = parse_numbers(column, decimal or ".")[0] if may_have_codes else np.full(len(column), np.nan)
        is_absent = self._find_missing_cells(column, numbers)
        is_unknown = (classes < 0) & ~is_absent
        if is_unknown.any():
            is_absent |= is_unknown & is_missing(column.text, NOT_AVAILABLE + SPREADSHEET_ERRORS)
            is_unknown &= ~is_absent
        counts = pd.Series(parse_labels(column[np.flatnonzero(is_unknown)], cased=self.case_sensitive)).value_counts()
        unknown_classes = {str(label): int(count) for label, count in counts.items()}
        if is_unknown.sum() > max_unknown_fraction * np.sum(~is_absent):
            raise InputError(
                f"{column.describe_first_cell(is_unknown)}, is not a class of the run. The table has "
                f"{describe_unknown_classes(unknown_classes, 'row')}. Training has {format_list(self.task.labels)}. "
                "Spell the classes as in training, or remove those rows."
            )
        present = ~is_absent & ~is_unknown
        return Target(self, classes[present], present, unknown_classes=unknown_classes)

    def _parse_numbers(self, column: Column, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Parse `column` as floats in `unit`. Also return a mask of the unparseable cells.

        A number without a unit is in `unit`, as predictions are, and other units of its dimension are converted.
        """
        notation = self.notation or infer_column_schema(column, None, decimal)
        if notation.unit != self.unit:
            notation = ColumnSchema(column.name, "number", self.unit)
        numbers, is_invalid = notation.read_numbers(column, CellFormat(decimal))
        if self.unit and is_invalid.any():
            scales: dict[str, float | None] = {"": 1.0, self.unit: 1.0}
            for family in UNIT_FAMILIES:
                scales |= {unit: size / family[self.unit] for unit, size in family.items() if self.unit in family}
            rows = np.flatnonzero(is_invalid)
            numbers[rows], is_invalid[rows] = replace(notation, scales=scales).read_numbers(
                column[rows], CellFormat(decimal)
            )
        return numbers, is_invalid

    def _find_missing_cells(self, column: Column, numbers: np.ndarray) -> np.ndarray:
        """Return a mask of the cells of `column`, parsed as `numbers`, that this schema lists as missing."""
        is_absent = np.isin(numbers, self.missing_codes)
        if self.code_limit is not None:
            is_absent |= match_unseen_codes(numbers, self.code_limit)
        return is_absent | is_missing(column.text, self.missing_values) if self.missing_values else is_absent


@dataclass(frozen=True)
class StoredSchema:
    """What a stored run fitted to its training file. A loader that is given one applies it in place of inference."""

    entries: dict[str, Any]  # the run's `Dataset.schema`
    target: TargetSchema

    @property
    def keeps_non_data_rows(self) -> bool:
        return bool(self.entries.get("keeps_non_data_rows"))

    def read_target(self, column: Column, decimal: str | None) -> Target:
        """Parse `column`, the target of the training rows. Raise InputError if it is not what the run was fitted to."""
        try:
            return self.target.read(column, decimal, max_unknown_fraction=0)
        except InputError as error:
            raise InputError(f"The data changed, so its fingerprint is not the run's. {error}") from None


def encode_classes(column: Column, labels: tuple[str, ...], cased: bool = False) -> np.ndarray:
    """Return the index in `labels` of each cell of `column`, or -1. Classes are matched by value, in any spelling."""
    schema = ColumnSchema(column.name, "category", cased=cased).record_statistics(pd.Categorical(labels, labels))
    values = pd.Categorical(schema.read(column, CellFormat())[0])
    indices = pd.Index(labels).get_indexer(values.categories)
    if (indices < 0).any():  # 0.50 is the class 0.5, and 1.0E+00 is the class 1
        label_numbers = pd.Index(pd.to_numeric(labels, errors="coerce"))
        if label_numbers.is_unique and not label_numbers.hasnans:
            by_number = label_numbers.get_indexer(pd.to_numeric(values.categories, errors="coerce"))
            indices = np.where(indices < 0, by_number, indices)
    return np.append(indices, -1).astype(np.int64)[values.codes]


def describe_unknown_classes(unknown_classes: Mapping[str, int], noun: str) -> str:
    """Return a phrase with the row count and the labels of `unknown_classes`. `noun` names one row."""
    count = format_count(sum(unknown_classes.values()), noun)
    return f"{count} of a class that no training row has: {format_list([*unknown_classes])}"
