"""The fitted schema, which maps each source column to features. Training and `predict` share `ColumnSchema.read`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pairfold.data.io.cells import Column
from pairfold.data.parsing.categories import parse_booleans, parse_labels
from pairfold.data.parsing.dates import (
    convert_to_days,
    count_date_orders,
    extract_date_parts,
    mask_sentinel_dates,
    parse_dates,
    parse_numeric_dates,
)
from pairfold.data.parsing.free_text import parse_texts
from pairfold.data.parsing.numbers import NO_SIGN, count_decimal_marks, has_other_sign, is_missing, parse_numbers
from pairfold.data.parsing.periods import convert_periods_to_dates
from pairfold.data.parsing.units import has_unit, normalize_bit_units, parse_in_units

Values: TypeAlias = np.ndarray | pd.Categorical | pd.arrays.ArrowStringArray
STORED_KEYS = {"sentinels": "wild"}  # field name -> key in a stored schema, where they differ


@dataclass(frozen=True)
class CellFormat:
    """How one file writes ambiguous numbers and dates. None means unknown. The field names are stored keys."""

    decimal: str | None = None  # "." or ","
    first: str | None = None  # "day" or "month"
    date_format: str | None = None
    settled: bool = False  # determined from the entire column, so the cells of one chunk do not override it


@dataclass
class ColumnSchema:
    """How one source column is parsed into features, with its training statistics.

    The field names are stored with a run, apart from those that STORED_KEYS maps.
    """

    name: str
    kind: str  # number, category, date or text
    unit: str = ""  # number: the suffix of its cells, such as kg
    scales: dict[str, float | None] = field(default_factory=dict)  # number: other unit -> factor; None if unconvertible
    sign: str = ""  # number: %, a currency symbol or NO_SIGN; empty accepts any
    minus_last: bool = False  # number: a trailing minus, as in 12.50-, is a sign
    century: int = 0  # date: if the cells are periods, the start of the 100-year window for two-digit years
    notation: str = ""  # if its cells are numbers: "unix" or "compact" (20240131) for a date, "integer" for a category
    date_range: list[float] = field(default_factory=list)  # date: in days; a sentinel date outside it is missing
    calendar: dict[str, str] = field(default_factory=dict)  # a day of the month: the year, month and day columns
    words: dict[str, float | None] = field(default_factory=dict)  # number: known non-numeric value -> its number
    sentinels: list[float] = field(default_factory=list)  # number: values that are read as missing
    levels: list[str] = field(default_factory=list)  # the categories of the column, or of a number's "words" part
    cased: bool = False  # category: matching is case-sensitive
    yes_no: bool = False  # the training values were boolean, so any spelling of true and false is accepted
    parts: dict[str, str] = field(default_factory=dict)  # if it has several features: feature name -> part
    style: str = ""  # the column's decimal mark or date order, if it differs from the file's
    recurring: float = 0  # category: the fraction of training values whose category occurs more than once
    filled: float = 0  # the fraction of training rows that are not missing
    span: list[float] = field(default_factory=list)  # the training minimum and maximum; dates are in days

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "ColumnSchema":
        """Build an instance from `stored`, an entry of a schema's "fields"."""
        field_names = {key: name for name, key in STORED_KEYS.items()}
        return cls(**{field_names.get(key, key): value for key, value in stored.items()})

    def to_dict(self) -> dict[str, Any]:
        """Return the entry for a schema's "fields", which omits default values."""
        return {STORED_KEYS.get(key, key): value for key, value in asdict(self).items() if value or key == "name"}

    @property
    def type_description(self) -> str:
        """The column's type for messages, such as 'number in kg'."""
        unit = self.unit or self.sign
        if not unit:
            return self.kind
        return "plain number" if unit == NO_SIGN else f"number in {unit}"

    def record_statistics(self, values: Values) -> "ColumnSchema":
        """Store the categories, range and missing rate of the training `values`, and return self."""
        self.filled = float(np.mean(~pd.isna(values)))
        if isinstance(values, pd.Categorical):
            self.levels = [str(category) for category in values.categories]
            self.yes_no = len(self.levels) == 2 and set(parse_booleans(self.levels)) == {0, 1}
            counts = np.bincount(values.codes[values.codes >= 0])
            self.recurring = float(counts[counts > 1].sum() / max(counts.sum(), 1))
        elif self.kind != "text":
            numbers = self.as_numbers(values)
            numbers = numbers[np.isfinite(numbers) & ~np.isin(numbers, self.sentinels)]
            self.span = [float(numbers.min()), float(numbers.max())] if len(numbers) else []
            self.yes_no = self.kind == "number" and self.span == [0, 1] and not (numbers % 1).any()
        return self

    def read(self, column: Column, cell_format: CellFormat) -> tuple[Values, np.ndarray]:
        """Parse `column`. Return its values, and a mask of the unparseable cells, which become missing values."""
        if self.kind == "category":
            return self._read_categories(column), np.zeros(len(column), bool)
        if self.kind == "text":
            texts = parse_texts(column)
            return pd.array(np.where(texts == "", None, texts), "str"), np.zeros(len(column), bool)  # type: ignore
        if self.kind == "date":
            return self._read_dates(self._normalize_notation(column), cell_format)
        return self.read_numbers(column, cell_format)

    def _read_dates(self, column: Column, cell_format: CellFormat) -> tuple[np.ndarray, np.ndarray]:
        """Parse `column` as timestamps, with NaT for sentinel dates. Also return a mask of the unparseable cells."""
        options = cell_format.first, cell_format.date_format, cell_format.settled
        if self.notation:
            timestamps, unparseable = parse_numeric_dates(column, self.notation)
            if len(rows := np.flatnonzero(unparseable)):  # new rows may have ordinary dates in place of numbers
                timestamps[rows], unparseable[rows] = parse_dates(column[rows], *options)
        else:
            timestamps, unparseable = parse_dates(column, *options)
        return mask_sentinel_dates(timestamps, self.date_range), unparseable

    def read_numbers(self, column: Column, cell_format: CellFormat) -> tuple[np.ndarray, np.ndarray]:
        """Parse `column` as floats in this schema's unit. Also return a mask of the unparseable cells."""
        normalized, decimal, settled = self._normalize_notation(column), cell_format.decimal, cell_format.settled
        if self.scales:
            numbers, unparseable = parse_in_units(normalized, self.scales, decimal, settled)
        else:
            numbers, unparseable = parse_numbers(normalized, decimal, self.unit, settled)
        unparseable |= has_other_sign(column, self.sign) & ~np.isnan(numbers)
        if unparseable.any():
            rows = np.flatnonzero(unparseable)
            labels = parse_labels(column[rows], list(self.words))
            if self.yes_no:
                label_values = parse_booleans(labels.categories.tolist())
            else:
                label_values = np.full(len(labels.categories), np.nan)
            label_values[: len(self.words)] = np.array(list(self.words.values()), float)
            numbers[rows] = label_values[labels.codes]
            unparseable[rows] = np.isnan(numbers[rows]) & (labels.codes >= len(self.words))
        return numbers, unparseable

    def _normalize_notation(self, column: Column) -> Column:
        """Rewrite the periods, trailing minus signs and bit units of `column` as the generic parsers expect them."""
        if self.century:
            column = replace(column, values=convert_periods_to_dates(column, self.century))
        if self.minus_last:
            column = replace(column, values=pc.replace_substring_regex(column.text, r"^(.*\d) ?-$", r"-\1"))
        if self.unit and self.sign:  # with dataset.face_value, `sign` is empty and a unit's case is ignored
            column = replace(column, values=normalize_bit_units(column.text))
        return column

    def _read_categories(self, column: Column) -> pd.Categorical:
        """Parse `column` as a Categorical whose categories start with `levels`, merging boolean spellings."""
        labels = parse_labels(column, self.levels, self.cased)
        if not self.yes_no:
            return labels
        booleans = parse_booleans(labels.categories.tolist())
        codes = np.where(np.isnan(booleans), np.arange(len(booleans)), booleans == booleans[1])
        merged = pd.Categorical.from_codes(np.append(codes, -1)[labels.codes], labels.categories)
        # `remove_categories` would sort the remaining categories, and callers rely on `levels` coming first.
        return merged.set_categories(labels.categories[:2].append(labels.categories[2:][np.isnan(booleans[2:])]))

    def count_formats(self, column: Column, date_format: str | None = None) -> Counter[str]:
        """Count the cells of `column` that are valid with only one decimal mark, or only one date order."""
        if self.kind in ("category", "text"):
            return Counter()
        if self.kind == "date":
            return count_date_orders(column, date_format)
        return count_decimal_marks(self._normalize_notation(column))

    def as_numbers(self, values: Values) -> np.ndarray:
        """Convert parsed `values` to floats, with dates as days since the Unix epoch."""
        return convert_to_days(np.asarray(values)) if self.kind == "date" else np.asarray(values, float)

    def extract_words(self, numbers: Values, column: Column) -> pd.Categorical:
        """Return the text in `column` that the parsed `numbers` do not capture: words and unconvertible units."""
        has_words = pd.isna(numbers) & ~is_missing(column.text)
        if unconvertible := [unit for unit, factor in self.scales.items() if factor is None]:
            has_words |= has_unit(column, unconvertible)
        words = replace(column, values=pc.if_else(has_words, column.text, None))
        return parse_labels(mask_digits(words), self.levels)

    def build_features(self, values: Values, column: Column) -> dict[str, Values]:
        """Derive the named features from `values`, the parsed `column`. Sentinel values become NaN.

        The weekday of a `calendar` depends on other columns, so `add_weekdays` derives it afterwards.
        """
        parts: dict[str, Values] = {"value": values}
        if self.kind == "date":
            parts |= extract_date_parts(np.asarray(values))
        if self.sentinels:
            parts["value"] = np.where(np.isin(np.asarray(values), self.sentinels), np.nan, values)
        if "words" in self.parts.values():
            parts["words"] = self.extract_words(values, column)
        named_parts = (self.parts or {self.name: "value"}).items()
        return {name: parts[part] for name, part in named_parts if not (self.calendar and part == "weekday")}


def mask_digits(column: Column) -> Column:
    """Replace each number in `column` by #, so that 18.2 km/kg and 19 km/kg are equal."""
    return replace(column, values=pc.replace_substring_regex(column.text, r"-?\d[\d.,]* ?", "#"))


def build_schema(column_schemas: Iterable[ColumnSchema], **file_format: Any) -> dict[str, Any]:
    """Serialize `column_schemas` with the training `file_format`, which is the default for an ambiguous new file."""
    return {"fields": [schema.to_dict() for schema in column_schemas], **file_format}


def schema_of(features: pd.DataFrame, words: Mapping[str, dict[str, float]] | None = None) -> dict[str, Any]:
    """Build the `Dataset.schema` for `features`, a DataFrame of float, categorical and string columns.

    `words` maps the name of a numeric column to the non-numeric values that it accepts, with the number for each.
    """
    column_schemas = []
    for label, series in features.items():
        name = str(label)
        if isinstance(series.dtype, pd.CategoricalDtype):
            schema = ColumnSchema(name, "category").record_statistics(pd.Categorical(series))
        elif isinstance(series.dtype, pd.StringDtype):
            schema = ColumnSchema(name, "text").record_statistics(series.to_numpy())
        else:
            schema = ColumnSchema(name, "number", words=dict((words or {}).get(name, {})))
            schema.record_statistics(series.to_numpy())
        column_schemas.append(schema)
    return build_schema(column_schemas)
