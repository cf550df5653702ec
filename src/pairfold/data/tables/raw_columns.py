"""A table's raw columns, for an estimator that selects and encodes columns itself."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pairfold.data.dataset import NewRows, Rows
from pairfold.data.encoders import Encoder
from pairfold.data.io.cells import extract_raw_columns
from pairfold.data.io.column_names import match_name
from pairfold.data.io.options import Reading, as_list
from pairfold.data.io.readers import Source, read_cells
from pairfold.data.tables.new_rows import read_new_rows
from pairfold.data.tables.parse_table import ParsedTable

FIRST_LINE = 1  # the line number of a DataFrame's first row


@dataclass
class OwnColumns(Encoder):
    """An encoder that requests `Dataset.own_columns` in place of the features, and passes them through."""

    with_group: bool = False

    def fit(self, rows: Rows) -> None:
        pass

    def transform(self, features: pd.DataFrame) -> pd.DataFrame:
        return features

    def select_names(self, schema: dict[str, Any]) -> list[str]:
        """Return the raw columns in `schema` that the estimator gets, with the group column only if `with_group`."""
        return [name for name in schema["own"]["columns"] if self.with_group or name not in schema["own"]["group"]]


def build_raw_schema(parsed: ParsedTable) -> dict[str, list[str]]:
    """Return the schema entry that lists the raw columns of `parsed`, except the target and dropped ones."""
    unused = {*parsed.columns_by_setting["target"], *parsed.columns_by_setting["drop"]}
    return {
        "columns": [name for name in parsed.cells.names if name not in unused],
        "group": parsed.columns_by_setting["group"],
    }


def get_raw_columns(source: Source, parsed: ParsedTable, schema: dict[str, Any], names: list[str]) -> pd.DataFrame:
    """Return the raw columns `names` of `source`, for the rows in `parsed`, which are those with a target."""
    if isinstance(source, pd.DataFrame):
        return _select_columns(source, names).iloc[parsed.cells.lines - FIRST_LINE]
    return _build_raw_frame(
        parsed.columns.values, extract_raw_columns(parsed.cells, _get_string_columns(schema, names)), schema, names
    )


def read_new_raw_columns(
    source: Source, schema: dict[str, Any], names: list[str], keep: Sequence[str], **reader_options: Any
) -> Iterator[NewRows]:
    """Yield the raw columns `names` of `source` in chunks for prediction, with the columns `keep` passed through."""
    keep = as_list(keep)
    if isinstance(source, pd.DataFrame):
        if keep:
            passthrough = extract_raw_columns(read_cells(source, keep, Reading()), keep)
        else:
            passthrough = pd.DataFrame(index=range(len(source)))
        yield NewRows(_select_columns(source, names), passthrough)
        return
    for chunk in read_new_rows(
        source, schema, [*dict.fromkeys([*keep, *_get_string_columns(schema, names)])], **reader_options
    ):
        yield NewRows(
            _build_raw_frame(dict(chunk.features.items()), chunk.passthrough, schema, names), chunk.passthrough[keep]
        )


def _select_columns(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Return the columns of `frame` that match `names`, with their labels and dtypes unchanged."""
    labels = [str(label) for label in frame.columns]
    return frame.iloc[:, [labels.index(match_name(name, labels)) for name in names]]


def _get_parsed_types(schema: dict[str, Any]) -> dict[str, str]:
    """Return the type of each numeric or date column in `schema` that has a feature of the same name."""
    entries = (entry for entry in schema["fields"] if entry["name"] in entry.get("parts", [entry["name"]]))
    return {entry["name"]: entry["kind"] for entry in entries if entry["kind"] in ("number", "date")}


def _get_string_columns(schema: dict[str, Any], names: list[str]) -> list[str]:
    """Return those of `names` that `schema` does not parse as numbers or dates."""
    parsed_types = _get_parsed_types(schema)
    return [name for name in names if name not in parsed_types]


def _build_raw_frame(
    features: Mapping[Any, Any], texts: pd.DataFrame, schema: dict[str, Any], names: list[str]
) -> pd.DataFrame:
    """Build the raw columns `names` of a file: numbers and dates from `features`, and all others from `texts`."""
    parsed_types = _get_parsed_types(schema)
    table = pd.DataFrame({name: features[name] if name in parsed_types else texts[name] for name in names})
    for name in names:
        if parsed_types.get(name) == "date":
            table[name] = pd.to_datetime(table[name], unit="D").dt.round("ms")
    return table
