"""Convert the columns of a training table to features, fit their schemas, and describe the result."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pairfold.data.io.cells import Cells, Column
from pairfold.data.io.options import format_count, format_list, format_override
from pairfold.data.parsing.calendar_columns import add_weekdays, assemble_dates, find_calendars
from pairfold.data.parsing.categories import parse_labels
from pairfold.data.parsing.dates import MISSING_DATE_TOKENS, compute_weekdays, extract_date_parts
from pairfold.data.parsing.drift import CellCounter
from pairfold.data.parsing.free_text import is_free_text
from pairfold.data.parsing.identifiers import DropReason, get_drop_reason, is_integer_code
from pairfold.data.parsing.letter_case import CaseSensitivity
from pairfold.data.parsing.numbers import get_majority, is_missing
from pairfold.data.parsing.schema import CellFormat, ColumnSchema, Values
from pairfold.data.parsing.sentinels import exclude_confirmed_outliers, find_sentinels
from pairfold.data.parsing.type_inference import SAMPLE_SIZE, select_date_parts
from pairfold.errors import InputError

TYPE_SETTINGS = {"number": "numbers", "category": "categories", "date": "dates", "text": "texts"}
MAX_WORDS = 20  # non-numeric values stored in the schema of a numeric column
MIN_WORD_ROWS = 3  # if every non-numeric value is rarer than this, they are typos
MAX_CELL_NOTES = 8


@dataclass
class FeatureColumns:
    """Collects the features and fitted schemas of a training table, one column at a time."""

    cell_format: CellFormat
    rows: np.ndarray  # each row's index in the source
    keep: Collection[str]  # columns that are never dropped
    case: CaseSensitivity
    sentinel_exempt: Collection[str] = ()  # columns with an explicit use, which skip sentinel and free-text detection
    face_value: bool = False
    detect_text: bool = False
    typed_columns: Collection[str] = ()  # columns whose type is given, so that numbers do not become codes
    regression_targets: np.ndarray | None = None  # used only to tell real outliers from typos
    column_schemas: list[ColumnSchema] = field(default_factory=list)
    values: dict[str, Values] = field(default_factory=dict)
    dropped: dict[DropReason, list[str]] = field(default_factory=lambda: defaultdict(list))
    cell_notes: list[str] = field(default_factory=list)  # on cells that do not have their column's type

    def add(self, schema: ColumnSchema, column: Column) -> None:
        """Parse `column` and fit `schema` to it in place. Then add its features, or record why it is dropped."""
        may_be_text = self.detect_text and schema.kind == "category" and schema.name not in self.sentinel_exempt
        if may_be_text and is_free_text(column):
            schema.kind = "text"
        schema.cased = schema.kind == "category" and self.case.is_case_sensitive(column)
        values, unparseable = schema.read(column, self.cell_format)
        if unparseable.all():
            raise InputError(
                f"{column.describe_first_cell(unparseable)}, is not a {schema.kind}, "
                "nor is any other cell in that column."
            )
        may_drop = schema.kind != "text" and schema.name not in self.keep
        if may_drop and (reason := get_drop_reason(schema.name, values, self.rows)):
            self.dropped[reason].append(schema.name)
            return
        may_be_code = schema.kind == "number" and not self.face_value and schema.name not in self.typed_columns
        if may_be_code and not unparseable.any() and is_integer_code(schema, np.asarray(values)):
            schema.kind, schema.sign, schema.notation = "category", "", "integer"
            values, unparseable = schema.read(column, self.cell_format)
        self._fit_schema(schema, column, values, unparseable)
        features = schema.build_features(values, column)
        self._check_names_unused(features)
        self.column_schemas.append(schema)
        self.values |= features

    def add_weekdays(self, column_schemas: Mapping[str, ColumnSchema], cells: Cells) -> None:
        """Add the weekday of each date that is stored as year, month and day among the `column_schemas` of `cells`."""
        constants = self.dropped.get(DropReason.CONSTANT, [])
        usable = {name: schema for name, schema in column_schemas.items() if name in self.values or name in constants}
        for columns in find_calendars(usable, cells):
            calendar: dict[str, str] = {unit: columns[unit] for unit in ("year", "month", "day") if unit in columns}
            if len(calendar) < 3 or calendar["day"] in constants:
                continue
            added = {
                name: usable[name].read(cells.column(name), self.cell_format)[0]
                for name in calendar.values()
                if name in constants
            }
            dates = assemble_dates(self.values | added, calendar)
            existing = (
                name for schema in self.column_schemas for name, part in schema.parts.items() if part == "weekday"
            )
            is_redundant = any(
                np.array_equal(np.asarray(self.values[name]), compute_weekdays(dates), equal_nan=True)
                for name in existing
            )
            if is_redundant or "weekday" not in select_date_parts("", extract_date_parts(pd.unique(dates))).values():
                continue
            for name in added:  # the weekday of a new row needs its year and month, even if training had only one
                constants.remove(name)
                self.keep = {*self.keep, name}
                self.add(usable[name], cells.column(name))
            day, feature_name = usable[calendar["day"]], f"{calendar['day']} (weekday)"
            self._check_names_unused([feature_name])
            day.calendar, day.parts = calendar, (day.parts or {day.name: "value"}) | {feature_name: "weekday"}
            self.values = add_weekdays(self.values, self.column_schemas)
            self.cell_notes.append(f"The feature '{feature_name}' is derived from {format_list([*calendar.values()])}.")

    def _check_names_unused(self, names: Collection[str]) -> None:
        """Raise InputError if one of the feature `names` is already in use."""
        if conflicts := self.values.keys() & names:
            raise InputError(
                f"The column '{min(conflicts)}' has the name of a feature derived from another column. "
                "Rename or drop it."
            )

    def _fit_schema(self, schema: ColumnSchema, column: Column, values: Values, unparseable: np.ndarray) -> None:
        """Store in `schema` the non-numeric words, sentinels, date parts, format and statistics of `column`."""
        use_heuristics = schema.kind == "number" and not self.face_value
        if use_heuristics and (unparseable.any() or None in schema.scales.values()):
            self._add_word_feature(schema, schema.extract_words(values, column))
        if unparseable.any():
            word_counts = pd.Series(parse_labels(column[np.flatnonzero(unparseable)])).value_counts()
            schema.words = dict.fromkeys(word_counts.index[:MAX_WORDS])
            if not schema.parts:
                self._add_missing_note(column, unparseable, f"not a {schema.type_description}", "categories")
        if use_heuristics and schema.name not in self.sentinel_exempt:
            schema.sentinels = find_sentinels(np.asarray(values))
            if schema.sentinels and (targets := self.regression_targets) is not None:
                schema.sentinels = exclude_confirmed_outliers(schema.sentinels, np.asarray(values), targets)
            if schema.sentinels:
                is_sentinel = np.isin(np.asarray(values), schema.sentinels)
                self._add_missing_note(column, is_sentinel, "sentinel value or outlier", "numbers")
        if schema.kind == "date":
            schema.parts = select_date_parts(schema.name, extract_date_parts(np.asarray(values)))
            is_sentinel = np.isnat(np.asarray(values)) & ~unparseable
            is_sentinel[is_sentinel] = ~is_missing(column[np.flatnonzero(is_sentinel)].text, MISSING_DATE_TOKENS)
            if is_sentinel.any():
                counter = CellCounter()
                counter.add(column, is_sentinel)
                self.cell_notes.append(counter.format_note("Read as missing values (sentinel date)"))
        column_format = get_majority(schema.count_formats(column.sample(SAMPLE_SIZE), self.cell_format.date_format))
        file_formats = (self.cell_format.decimal, self.cell_format.first)
        schema.style = column_format if column_format and column_format not in file_formats else ""
        schema.record_statistics(values)

    def _add_word_feature(self, schema: ColumnSchema, words: pd.Categorical) -> None:
        """Add to the numeric `schema` a categorical feature for its non-numeric `words`, unless all are rare."""
        counts = pd.Series(words).value_counts()
        if counts.max() >= MIN_WORD_ROWS:
            feature_name = f"{schema.name} (words)"
            schema.levels = words.categories.tolist()
            schema.parts = {schema.name: "value", feature_name: "words"}
            self.cell_notes.append(
                f"'{schema.name}' has {format_count(int(counts.sum()), 'non-numeric cell')}, kept as the categorical "
                f"feature '{feature_name}': {format_list(counts.index.tolist(), 4)}."
            )

    def _add_missing_note(self, column: Column, mask: np.ndarray, reason: str, setting: str) -> None:
        """Note that the cells of `column` in `mask` are read as missing for `reason`, and that `setting` keeps them."""
        counter = CellCounter()
        counter.add(column, mask)
        note = counter.format_note(f"Read as missing values ({reason})")
        self.cell_notes.append(f"{note} To keep them: {format_override(setting, [column.name])}")

    @property
    def text_columns(self) -> tuple[str, ...]:
        return tuple(schema.name for schema in self.column_schemas if schema.kind == "text")

    def get_notes(self) -> list[str]:
        """Return the summary lines: the columns of each type, the dropped columns, and the cells read as missing."""
        notes = []
        for kind, setting in TYPE_SETTINGS.items():
            names = [
                f"{schema.name} ({schema.unit})" if schema.unit else schema.name
                for schema in self.column_schemas
                if schema.kind == kind
            ]
            if names:
                notes.append(f"{setting.capitalize()} ({len(names):,}): {format_list(names)}.")
        for reason, names in filter(lambda item: item[1], self.dropped.items()):
            note = f"Dropped as {reason}: {format_list(names, 20)}."
            if reason not in (DropReason.EMPTY, DropReason.CONSTANT):
                note += f" To use one: {format_override('keep', names[:1])}"
            if reason is DropReason.MOSTLY_UNIQUE:
                note += f", or as text: {format_override('texts', [*self.text_columns, names[0]])}"
            notes.append(note)
        notes += self.cell_notes[:MAX_CELL_NOTES]
        if len(self.cell_notes) > MAX_CELL_NOTES:
            notes.append(f"{len(self.cell_notes) - MAX_CELL_NOTES:,} more columns have such cells.")
        return notes


def get_explicit_types(columns_by_setting: Mapping[str, list[str]]) -> dict[str, str]:
    """Map each column that `columns_by_setting` lists under numbers, categories, dates or texts to that type."""
    types: dict[str, str] = {}
    for kind, setting in TYPE_SETTINGS.items():
        for name in columns_by_setting.get(setting, ()):
            if types.setdefault(name, kind) != kind:
                raise InputError(f"'{name}' is in both dataset.{TYPE_SETTINGS[types[name]]} and dataset.{setting}.")
    return types
