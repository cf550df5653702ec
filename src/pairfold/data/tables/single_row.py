"""A fast path that parses a single row without the per-column overhead, for low-latency serving.

It handles only cells that need no parsing and cause no warning, and gives the value that `ColumnSchema.read` would.
"""

import re
import unicodedata
from datetime import datetime
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from pairfold.data.parsing.dates import TIMESTAMP_DTYPE, mask_sentinel_dates
from pairfold.data.parsing.drift import MAX_RANGE_WIDTHS
from pairfold.data.parsing.schema import ColumnSchema, Values

ISO_DATE = re.compile(r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d)?)?", re.ASCII)
PLAIN_TEXT = re.compile(r"[!-~]([ -~]*[!-~])?")
IGNORED_IN_LABELS = re.compile("[^a-z1-9]")  # a superset of what `normalize_label_array` may change


def parse_plain_cells(
    frame: pd.DataFrame, column_schemas: list[ColumnSchema], date_format: str | None
) -> dict[str, dict[str, Values]]:
    """Return the features of each of `column_schemas` whose cell in the one-row `frame` suits the fast path."""
    names = frame.columns.tolist()
    cells = dict(zip(names, frame.to_numpy(object)[0], strict=True)) if len({*names}) == len(names) else {}
    features = {}
    for schema in column_schemas:
        if schema.name in cells and (values := _parse_cell(schema, cells[schema.name], date_format)) is not None:
            # The column is only needed to extract words beside numbers, which a plain cell does not have.
            features[schema.name] = schema.build_features(values, None)  # type: ignore[arg-type]
    return features


def _parse_cell(schema: ColumnSchema, cell: Any, date_format: str | None) -> Values | None:
    """Return `cell` as a one-element array of the type in `schema`, or None if it needs the general path."""
    is_missing = cell is None or cell is pd.NA or cell is pd.NaT or (type(cell) is float and np.isnan(cell))
    if schema.kind == "category":
        return _parse_category(schema, None if is_missing else cell)
    if schema.kind == "number" and not (
        schema.unit or schema.scales or schema.minus_last or schema.parts or schema.sign == "%"
    ):
        is_plain = type(cell) in (int, float) and cell not in schema.sentinels and _is_in_range(schema, cell)
        return np.array([np.nan if is_missing else cell + 0.0]) if is_missing or is_plain else None
    if schema.kind == "date" and not schema.century:
        is_timestamp = isinstance(cell, datetime) and not is_missing and cell.tzinfo is None
        if is_timestamp or (not date_format and type(cell) is str and ISO_DATE.fullmatch(cell)):
            try:
                timestamps = mask_sentinel_dates(np.array([cell], TIMESTAMP_DTYPE), schema.date_range)
            except ValueError:  # such as 30 February
                return None
            return timestamps if _is_in_range(schema, timestamps.astype(float)[0] / 86_400e6) else None
    return None


def _is_in_range(schema: ColumnSchema, number: float) -> bool:
    """Return whether `number` is close enough to the training range in `schema` to cause no drift warning."""
    low, high = schema.span or (np.inf, -np.inf)
    return low - MAX_RANGE_WIDTHS * (high - low) <= number <= high + MAX_RANGE_WIDTHS * (high - low)


def _parse_category(schema: ColumnSchema, cell: Any) -> pd.Categorical | None:
    """Return `cell` as a category if it is missing, an exact training category or clearly unseen, or else None."""
    dtype, codes, loose_keys = _build_category_index(tuple(schema.levels))
    cell = str(cell) if type(cell) in (int, bool) else cell
    if cell is not None and not (type(cell) is str and PLAIN_TEXT.fullmatch(cell)):
        return None
    if cell is None or cell in codes:
        return pd.Categorical.from_codes(np.array([codes.get(cell, -1)]), dtype=dtype, validate=False)
    if schema.yes_no or _to_loose_key(cell) in loose_keys or cell.endswith((".0", ",0", ".00", ",00")):
        return None
    return pd.Categorical.from_codes([len(codes)], dtype.categories.insert(len(codes), cell))


@lru_cache(maxsize=1024)
def _build_category_index(categories: tuple[str, ...]) -> tuple[pd.CategoricalDtype, dict[str | None, int], set[str]]:
    """Return the dtype of `categories`, the code of each, and their loose keys."""
    codes: dict[str | None, int] = {category: code for code, category in enumerate(categories)}
    return pd.CategoricalDtype(pd.Index(categories, dtype="str")), codes, set(map(_to_loose_key, categories))


def _to_loose_key(text: str) -> str:
    """Return a key that is equal for all strings that the general path could match to `text`."""
    return IGNORED_IN_LABELS.sub("", unicodedata.normalize("NFKC", text).lower())
