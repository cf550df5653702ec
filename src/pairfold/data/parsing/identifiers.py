"""Detect columns that are not useful as features: empty, constant, row counters and identifiers. Also detect codes.

Many measurements have only distinct values, so uniqueness alone never drops a numeric column. No rule uses the targets.
"""

import re
from enum import StrEnum

import numpy as np
import pandas as pd
import pyarrow as pa

from pairfold.data.io.column_names import tokenize_name
from pairfold.data.parsing.numbers import NO_SIGN, is_missing
from pairfold.data.parsing.schema import ColumnSchema, Values

ENTITIES = (
    "account|client|customer|device|employee|family|household|member|order|participant|passenger|patient|"
    "person|player|session|speaker|store|student|subject|ticket|user"
)
# Nouns that, as a whole column name, say which one a row belongs to and not how many it has.
NOMINALS = (
    "agent|branch|brand|category|channel|clinic|cluster|company|country|county|customer|department|dept|district|firm|"
    "item|location|merchant|outlet|patient|product|province|region|route|seller|shop|site|sku|state|station|store|"
    "supplier|team|user|vendor|warehouse|zone"
)
ID_TOKEN = re.compile(rf"(p|u|uu|gu|row|record|case|movie|transaction|{ENTITIES}|{NOMINALS})?id|identifier|#")
NUMBERING_NAME = re.compile(
    rf"(row|record|case|serial|invoice|phone|s|sl|{ENTITIES}) ?(no|nr|num|number|key|code)|"
    r"unnamed \d+|index|idx|row|key|no|nr"
)
# The following patterns match the tokens of a column name, joined by spaces.
CODE_NAME = re.compile(
    rf"(.* )?((zip|post|postal|area)?code|cd|key|zip|plz|fips|sku)( \d+)?|({NOMINALS})|"
    rf"(.* )?({NOMINALS}|account|city|device|employee|flight|hospital|machine|school|sensor) ?(no|nr|nbr|num|number)"
)
AMOUNT_NAME = re.compile(  # a count of codes, or a code for a time, whose order matters
    r"^(n|num|number|count|total)\b|\b(of|per|by|count)\b|\b(date|day|hour|month|period|quarter|step|time|week|year)\b"
)
# The names that pandas, R and Arrow give to a saved row index. 'unnamed 1' is a blank first header cell.
SAVED_INDEX_NAME = re.compile(r"unnamed (0( .*)?|1)|level 0|index level 0|row ?names?")
POSSIBLE_INDEX_NAME = re.compile(r"(.* )?(index|idx|row)( [xy]| \d+)*")
# The exact names that R, Spark and Excel give to a column with a blank header.
BLANK_HEADER_NAME = re.compile(r"X(\.\d+)*|X1|V1|\.\.\.1|_c0|Column1")
SERIAL_TOKENS = {"code", "key", "no", "nr", "num", "number", "ref", "reference", "serial"}
# A column with one of these in its name is a measurement, even if it advances by one in each row.
MEASUREMENT_TOKENS = {
    *("age", "day", "hour", "month", "period", "quarter", "step", "t", "time", "week", "year", "yr"),
    *("altitude", "angle", "concentration", "depth", "distance", "dosage", "dose", "duration", "frequency", "height"),
    *("length", "mass", "pressure", "speed", "temperature", "voltage", "volume", "wavelength", "weight", "width"),
}
MIN_ROWS = 10  # fewer values can be unique or sorted by chance


class DropReason(StrEnum):
    """Why a column is not used as a feature. The value is the label shown in the data summary."""

    EMPTY = "empty"
    CONSTANT = "constant"
    ROW_COUNTER = "row counters"
    IDENTIFIER = "identifiers"
    MOSTLY_UNIQUE = "identifiers or free text"


def is_identifier_name(name: str) -> bool:
    """Return whether the column `name` suggests an identifier, as CustomerId and invoice_no do."""
    tokens = tokenize_name(name)
    return bool(ID_TOKEN.fullmatch(tokens[-1]) or tokens[0] == "id" or NUMBERING_NAME.fullmatch(" ".join(tokens)))


def is_integer_code(schema: ColumnSchema, numbers: np.ndarray) -> bool:
    """Return whether the `numbers` of a column are recurring integer labels, as the name in `schema` must suggest."""
    name = " ".join(tokenize_name(schema.name))
    has_code_name = CODE_NAME.fullmatch(name) or any(map(ID_TOKEN.fullmatch, name.split()[-1:])) or name[:3] == "id "
    if not has_code_name or AMOUNT_NAME.search(name) or schema.unit or schema.sign not in ("", NO_SIGN):
        return False
    numbers = numbers[~np.isnan(numbers)]
    distinct = pd.unique(numbers)
    return 2 < len(distinct) <= len(numbers) / 2 and not (distinct % 1).any()


def get_drop_reason(name: str, values: Values, row_indices: np.ndarray) -> DropReason | None:
    """Return why the column `name` should be dropped, or None. `row_indices` locate its `values` in the source."""
    missing = pd.isna(values)
    present = values[~missing] if missing.any() else values
    if not len(present):
        return DropReason.EMPTY
    is_categorical = isinstance(present, pd.Categorical)
    numbers = present.codes if isinstance(present, pd.Categorical) else present
    if (numbers == numbers[0]).all():
        return None if missing.any() else DropReason.CONSTANT
    if len(present) < MIN_ROWS or numbers.dtype.kind == "M":
        return None
    # The first 100 values decide most columns, which saves a full pass.
    if not is_categorical and any((part != np.round(part)).any() for part in (numbers[:100], numbers)):
        return None
    distinct_count = len(pd.unique(numbers))
    if distinct_count < MIN_ROWS:
        return None
    if not is_categorical and _is_row_counter(name, numbers, distinct_count, row_indices[~missing]):
        return DropReason.ROW_COUNTER
    # An identifier that only some rows have is dropped too: its mere presence may give the class.
    is_sparse = missing.mean() > 0.1
    has_identifier_name = is_identifier_name(name) or (is_sparse and tokenize_name(name)[-1] in SERIAL_TOKENS)
    if isinstance(present, pd.Categorical):
        is_placeholder = is_missing(pa.array(present.categories, pa.string()))[numbers]
    elif has_identifier_name:
        is_placeholder = (numbers == 0) | (numbers == -1)
    else:
        return None
    row_count = len(numbers) - is_placeholder.sum()
    unique_fraction = (distinct_count - len(pd.unique(numbers[is_placeholder]))) / max(row_count, MIN_ROWS)
    if has_identifier_name and unique_fraction > (0.5 if row_count >= 100 else 0.9):
        return DropReason.IDENTIFIER
    return DropReason.MOSTLY_UNIQUE if is_categorical and unique_fraction > 0.95 else None


def _is_row_counter(name: str, numbers: np.ndarray, distinct_count: int, row_indices: np.ndarray) -> bool:
    """Return whether the integers `numbers`, of which `distinct_count` differ, count the rows of this or another table.

    After sampling, shuffling or concatenation they resemble measurements, so they also need an index's `name`.
    """
    tokens = tokenize_name(name)
    is_unique = distinct_count == len(numbers)
    has_index_name = POSSIBLE_INDEX_NAME.fullmatch(" ".join(tokens)) or BLANK_HEADER_NAME.fullmatch(name)
    if SAVED_INDEX_NAME.fullmatch(" ".join(tokens)):
        return True
    if MEASUREMENT_TOKENS & set(tokens) or not (is_unique or has_index_name):
        return False
    steps = np.diff(numbers)
    if np.mean((np.abs(steps) if is_unique else steps) == np.diff(row_indices)) > 0.8:
        return is_unique or tokens[0] in ("index", "idx", "row")  # X may be the coordinate of a grid
    if np.ptp(numbers) < 1.25 * len(numbers) and (abs(np.sign(steps).mean()) > 0.9 or is_identifier_name(name)):
        return is_unique
    # Independent measurements this dense would have had 10 or more ties by chance.
    return bool(is_unique and has_index_name and numbers.min() >= 0 and len(numbers) ** 2 > 20 * np.ptp(numbers))
