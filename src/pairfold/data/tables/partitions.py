"""Partition a table into its training rows and a predefined test set, with their sample weights.

A loader parses the training rows as it would a whole file. The test rows are parsed with the resulting schema, and
appended.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from pairfold.data.io.cells import Cells, Column
from pairfold.data.io.column_names import match_name, normalize_name
from pairfold.data.io.options import InvalidLineError, Reading, as_list, format_count, format_override
from pairfold.data.io.readers import Source, read_cells
from pairfold.data.parsing.numbers import get_default_decimal_mark, infer_decimal_mark
from pairfold.data.parsing.target_schema import SCHEMA_KEY, StoredSchema, Target, TargetSchema, describe_unknown_classes
from pairfold.data.splitting.strategy import AUTO
from pairfold.data.tables.new_rows import assign_training_names
from pairfold.data.tables.split_column import find_split_columns, read_split
from pairfold.data.tables.split_keys import GROUP_PART_PATTERN, extract_group_column, get_group_column_name
from pairfold.data.tables.weights import describe_weights, has_zero_weight, read_weights
from pairfold.errors import InputError

# The settings, of any loader, that assign a role to a column.
ROLE_SETTINGS = ("target", "text", "texts", "group", "time", "keep", "numbers", "categories", "dates")


@dataclass(frozen=True)
class Partition:
    """The cells of the training rows or of the test rows."""

    cells: Cells
    rows: np.ndarray  # source row indices; those of a test file continue from the training file's

    def __getitem__(self, mask: np.ndarray) -> "Partition":
        return Partition(self.cells[mask], self.rows[mask])


@dataclass(frozen=True)
class Partitions:
    """The training partition of a table, and its test partition if a split is predefined."""

    train: Partition
    test: Partition | None
    target: str
    weight: str | None
    reserved_columns: list[str]  # the weight and split columns, which are not features
    is_test_file: bool
    decimal: str | None  # dataset.decimal, which applies to both files
    notes: list[str]
    warnings: list[str]
    excluded_rows: Counter[str]  # as in `Dataset`
    # Set by `attach_targets`:
    targets: np.ndarray = field(default_factory=lambda: np.empty(0))
    weights: np.ndarray | None = None

    @property
    def cells_to_parse(self) -> Cells:
        """The training cells, without the reserved columns."""
        return replace(
            self.train.cells,
            table=self.train.cells.table.drop_columns(self.reserved_columns),
            source_indices=self.train.rows,
        )

    @property
    def rows(self) -> np.ndarray:
        return np.r_[self.train.rows, self.test.rows] if self.test else self.train.rows

    @property
    def is_test(self) -> np.ndarray | None:
        return np.arange(len(self.rows)) >= len(self.train.rows) if self.test else None

    def build_schema(self, target_schema: TargetSchema) -> dict[str, Any]:
        """Return the entries of `Dataset.schema` for `target_schema` and the weight column."""
        return {SCHEMA_KEY: target_schema.to_dict()} | ({"weight": self.weight} if self.weight else {})

    def prefix_test_errors(self) -> AbstractContextManager[None]:
        """Return a context that prefixes errors with `dataset.test`, if the test rows come from that file."""
        return prefix_test_file_errors() if self.is_test_file else nullcontext()

    def attach_targets(self, train_target: Target, decimal: str | None) -> "Partitions":
        """Return a copy with parsed targets and weights, without the rows that have no usable target.

        `train_target` and the mark `decimal` were inferred from the training rows.
        """
        train, test = self.train[train_target.present], self.test
        targets, notes, warnings = train_target.targets, [*self.notes], [*self.warnings]
        excluded_rows = self.excluded_rows + Counter(train_target.excluded_rows)
        weights = read_weights(train.cells.column(self.weight), decimal) if self.weight else None
        if test:
            if test.cells.separator != train.cells.separator and not self.decimal:
                decimal = infer_decimal_mark(
                    map(test.cells.column, test.cells.names), get_default_decimal_mark(test.cells.separator)
                )
            with self.prefix_test_errors():
                test_targets, test_warnings = read_test_targets(test.cells.column(self.target), train_target, decimal)
                test, targets = test[test_targets.present], np.r_[targets, test_targets.targets]
                if weights is not None:
                    weights = np.r_[weights, read_weights(test.cells.column(str(self.weight)), decimal)]
            notes += test_targets.notes
            notes.append(
                f"Only the {format_count(len(test.rows), 'test row')} are scored. "
                f"Validation sets are taken from the {len(train.rows):,} training rows."
            )
            warnings += test_warnings
            excluded_rows += Counter(test_targets.excluded_rows)
        if weights is not None:
            notes.append(describe_weights(str(self.weight), weights))
        return replace(
            self,
            train=train,
            test=test,
            notes=notes,
            warnings=warnings,
            excluded_rows=excluded_rows,
            targets=targets,
            weights=weights,
        )

    def get_group_column(self, group: str | None) -> Column | None:
        """Return the group values of both partitions for the setting `group`, or None if it names no column."""
        name = match[3] if (match := GROUP_PART_PATTERN.fullmatch(str(group))) else get_group_column_name(group)
        return None if name is None else extract_group_column(self.concatenate_column(name), group)

    def concatenate_column(self, name: str) -> Cells:
        """Return the column `name` over both partitions. It is missing in the test rows if the test file lacks it."""
        if not self.test:
            return self.train.cells
        column = self.train.cells.column(name)
        try:
            test_text = self.test.cells.column(column.name).text
        except InputError:
            test_text = pa.nulls(len(self.test.rows), pa.string())
        table = pa.table({column.name: pa.concat_arrays([column.text, test_text])})
        return replace(self.train.cells, table=table, lines=np.r_[column.lines, self.test.cells.lines])


def read_partitions(
    path: Source,
    required_columns: list[str],
    reading: Reading,
    settings: Mapping[str, Any],
    *,
    test: Source | None,
    split: str | None,
    weight: str | None,
    stored_schema: StoredSchema | None,
) -> Partitions:
    """Read the table at `path`, and separate the test set given by the file `test` or the column `split`.

    Rows whose `weight` is 0 are dropped. `settings` are the loader's other settings, which may also name columns.
    The `stored_schema` of a stored run says whether it had non-data rows.
    """
    if test is not None and split not in (AUTO, None):
        raise InputError("dataset.test and dataset.split both define the test set. Give only one of them.")
    keep_non_data_rows = bool(stored_schema and stored_schema.keeps_non_data_rows)
    cells = read_cells(path, required_columns, reading, keep_non_data_rows=keep_non_data_rows)
    target = _resolve_column("target", settings["target"], cells)
    roles = {name: key for key in ROLE_SETTINGS for name in _find_columns(settings.get(key), cells)}
    dropped = _find_columns(settings.get("drop"), cells)
    requested = {"split": None if split == AUTO else split, "weight": weight}
    reserved = {key: _resolve_column(key, setting, cells) for key, setting in requested.items() if setting is not None}
    for key, name in reserved.items():
        if roles.setdefault(name, key) != key:
            raise InputError(f"'{name}' cannot be both dataset.{roles[name]} and dataset.{key}.")
    detected = [*find_split_columns(cells, excluded=[*roles, *dropped])] if split is not None else []

    train, test_partition = Partition(cells, np.arange(len(cells))), None
    notes: list[str] = []
    if "split" in reserved:
        is_test, notes = read_split(cells.column(reserved["split"]), cells.column(target))
        train, test_partition = train[~is_test], train[is_test]
    elif test is not None:
        with prefix_test_file_errors():
            test_cells = _read_test_file(test, required_columns, reading, cells, target, keep_non_data_rows)
            for name in (target, *reserved.values()):
                match_name(name, test_cells.names)
        test_partition = Partition(test_cells, len(cells) + np.arange(len(test_cells)))
        notes.append(f"The rows of dataset.test are numbered from {len(cells)}, after those of the training file.")
    row_count = len(train.rows) + (len(test_partition.rows) if test_partition else 0)
    if "weight" in reserved:
        train = _drop_zero_weight_rows(train, reserved["weight"], "training row" if test_partition else "row", notes)
        test_partition = test_partition and _drop_zero_weight_rows(
            test_partition, reserved["weight"], "test row", notes
        )
    messages = [_describe_split_column(name, is_cross_validated=test_partition is None) for name in detected]
    notes, warnings = (notes + messages, []) if test_partition else (notes, messages)
    reserved_columns = [name for name in (*reserved.values(), *detected) if name not in dropped]
    return Partitions(
        train,
        test_partition,
        target,
        reserved.get("weight"),
        reserved_columns,
        test is not None,
        reading.decimal,
        notes,
        warnings,
        Counter(zero_weight=row_count - len(train.rows) - (len(test_partition.rows) if test_partition else 0)),
    )


def read_test_targets(column: Column, train_target: Target, decimal: str | None) -> tuple[Target, list[str]]:
    """Apply the schema of `train_target` to `column`, the targets of a predefined test set. Also return warnings."""
    target = train_target.schema.read(column, decimal)
    if not target.present.any():
        raise InputError(f"No test row has a value of '{column.name}' to be scored on. For such rows, use `predict`.")
    if missing_count := target.excluded_rows["missing_target"]:
        target.notes.append(f"Dropped {format_count(missing_count, 'test row')} without a target.")
    if not target.unknown_classes:
        return target, []
    return target, [f"The scores exclude {describe_unknown_classes(target.unknown_classes, 'test row')}."]


@contextmanager
def prefix_test_file_errors() -> Iterator[None]:
    """Prefix any InputError raised in the block with `dataset.test`."""
    try:
        yield
    except InvalidLineError as error:  # dataset.skip_lines applies only to the training file
        raise InputError(f"dataset.test: {error.without_skip_hint()}") from None
    except InputError as error:
        raise InputError(f"dataset.test: {error}") from None


def _read_test_file(
    test: Source,
    required_columns: list[str],
    reading: Reading,
    train_cells: Cells,
    target: str,
    keep_non_data_rows: bool,
) -> Cells:
    """Read the file `test` with the options in `reading`, except the training file's sheet and skipped lines."""
    reading = replace(reading, sheet=None, skip_lines=())
    cells = read_cells(test, required_columns, reading, inherited=True, keep_non_data_rows=keep_non_data_rows)
    if not reading.header:
        cells = assign_training_names(cells, {"columns": [*train_cells.names], "target": target})
    return cells


def _drop_zero_weight_rows(partition: Partition, weight: str, noun: str, notes: list[str]) -> Partition:
    """Return `partition` without the rows whose column `weight` is 0, and append a count of them to `notes`."""
    is_zero = has_zero_weight(partition.cells.column(weight))
    if is_zero.all():
        raise InputError(f"dataset.weight: '{weight}' is 0 in every {noun}.")
    if is_zero.any():
        notes.append(f"Dropped {format_count(int(is_zero.sum()), noun)} of weight 0.")
    return partition[~is_zero]


def _describe_split_column(name: str, *, is_cross_validated: bool) -> str:
    """Return a message about the detected split column `name`, which no setting names."""
    note = f"'{name}' marks a train/test split, so it is not a feature."
    if not is_cross_validated:
        return note
    return f"{note} The folds ignore it. To use it as the split: {format_override('split', name)}"


def _resolve_column(key: str, setting: object, cells: Cells) -> str:
    """Return the column of `cells` that `setting` names, or raise an InputError that cites `dataset.<key>`."""
    try:
        return match_name(str(setting), cells.names)
    except InputError as error:
        raise InputError(f"dataset.{key}: {error}") from None


def _find_columns(setting: object, cells: Cells) -> list[str]:
    """Return the columns of `cells` that `setting` names. Unknown names are left for the loader to reject."""
    requested = set(as_list(setting))
    keys = {normalize_name(name) for name in requested - cells.names.keys()}
    return [name for name in cells.names if name in requested or (keys and normalize_name(name) in keys)]
