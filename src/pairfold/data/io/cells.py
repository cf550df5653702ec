"""The raw table that every reader returns: named Arrow columns, with the line number of each row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pairfold.data.io.column_names import match_name
from pairfold.errors import InputError

NOT_AVAILABLE = ["na", "n/a", "n.a.", "nan", "null", "<na>", "nat", "\\n", "?", "#n/a"]
SPREADSHEET_ERRORS = ["#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"]
# Missing values in a numeric or date column. In a categorical column they are categories.
MISSING_TOKENS = [
    *NOT_AVAILABLE,
    *SPREADSHEET_ERRORS,
    "none",
    "missing",
    "unknown",
    "-",
    "--",
    "\u2013",
    "\u2014",
    ".",
    "..",
]


@dataclass(frozen=True)
class Column:
    """One column of a raw table, before type inference."""

    name: str
    values: pa.Array  # strings, or the numbers, timestamps or dictionary of a typed format
    lines: np.ndarray  # the line number of each cell
    line_label: str = "line"  # "line" or "row", for messages
    is_nominal: bool = False  # the file declares its categories, so it is categorical whatever the values look like

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> "Column":
        """Select the cells at the integer indices `rows`."""
        return replace(self, values=self.values.take(rows), lines=self.lines[rows])

    @property
    def is_numeric(self) -> bool:
        return pa.types.is_integer(self.values.type) or pa.types.is_floating(self.values.type)

    @cached_property
    def raw_text(self) -> pa.Array:
        """The cells as untrimmed strings, formatted as a CSV file would hold them."""
        text = self.values.cast(pa.string())
        if pa.types.is_floating(self.values.type):  # a long identifier must not become 1.2e+10
            is_integer = pc.and_(pc.equal(pc.floor(self.values), self.values), pc.less(pc.abs(self.values), 1e18))
            return pc.coalesce(pc.if_else(is_integer, self.values, None).cast(pa.int64()).cast(pa.string()), text)
        if pa.types.is_timestamp(self.values.type):
            return pc.replace_substring_regex(text, r"( 00:00:00)?(\.0+)?$", "", max_replacements=1)
        return text

    @cached_property
    def text(self) -> pa.Array:
        """The cells as strings without surrounding whitespace. A blank cell is null."""
        text = pc.utf8_trim(self.raw_text, " \t\r\n\0\u00a0\u200b\u202f\u3000\ufeff")
        is_blank = pc.equal(text, "")
        return pc.if_else(is_blank, None, text) if is_blank.true_count else text

    @cached_property
    def dictionary_array(self) -> pa.DictionaryArray:
        """`text`, dictionary-encoded, so that each distinct string is processed once."""
        return self.text.dictionary_encode()

    def sample(self, size: int) -> "Column":
        """Return at most `size` evenly spaced non-null cells."""
        rows = np.arange(len(self))
        if self.values.null_count:
            rows = np.flatnonzero(to_bool_mask(self.values.is_valid()))
        return self[rows[:: len(rows) // size + 1]]

    def describe_first_cell(self, mask: np.ndarray) -> str:
        """Format the value, column and line number of the first cell where `mask` is True, for a message."""
        row = int(mask.argmax())
        text = (self.text[row].as_py() or "")[:40]
        return f"'{text}' in column '{self.name}', {self.line_label} {self.lines[row]}"


@dataclass(frozen=True)
class Cells:
    """A raw table, or a chunk of one, with the properties of its source file."""

    table: pa.Table
    lines: np.ndarray  # the 1-based line number of each row, as an editor or a spreadsheet shows it
    separator: str | None = None  # None unless the source is a text file
    header_line: int = 1
    n_multiline_rows: int = 0  # rows that span several lines, from the start of the file through this chunk
    encoding: str = "utf-8"
    nominal_columns: frozenset[str] | None = None  # None unless the file declares its column types
    source_indices: np.ndarray | None = None  # for a subset of a table: each row's index in the full table
    is_last: bool = True  # False for a chunk of a text file that more lines follow
    is_typed: bool = False  # the source stores typed columns, whereas a text file or a sheet may hold anything
    non_data_lines: tuple[int, ...] = ()  # skipped as non-data rows, from the start of the file through this chunk
    # Line number -> the error to raise if that line, which was padded with blank cells, is a data row.
    short_lines: Mapping[int, InputError] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: np.ndarray | slice) -> "Cells":
        """Select `rows`, a boolean mask or a slice."""
        if isinstance(rows, slice):
            table = self.table[rows]
        elif rows.all():
            return self
        else:
            table = self.table.filter(rows)
        source_indices = None if self.source_indices is None else self.source_indices[rows]
        return replace(self, table=table, lines=self.lines[rows], source_indices=source_indices)

    @cached_property
    def names(self) -> dict[str, int]:
        """Column name -> position."""
        return {name: position for position, name in enumerate(self.table.column_names)}

    @property
    def line_label(self) -> str:
        return "line" if self.separator else "row"

    def column(self, name: str) -> Column:
        """Return the column that `match_name` finds for `name`."""
        name = match_name(name, self.names)
        chunks = self.table.column(name)
        values = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()  # which always copies
        return Column(name, values, self.lines, self.line_label, name in (self.nominal_columns or ()))

    def is_empty(self, name: str) -> bool:
        """Return whether every cell of the column `name` is blank."""
        return self.column(name).text.null_count == len(self)

    def drop_empty_rows(self) -> "Cells":
        """Return the rows that have at least one non-blank cell."""
        empty_rows = np.arange(len(self))
        for name in self.names:
            if len(empty_rows):
                column = self.column(name) if len(empty_rows) == len(self) else self.column(name)[empty_rows]
                empty_rows = empty_rows[to_bool_mask(column.text.is_null())]
        return self[np.bincount(empty_rows, minlength=len(self)) == 0]


def to_bool_mask(flags: pa.Array) -> np.ndarray:
    """Convert the Arrow booleans `flags` to a NumPy mask, with False for null."""
    return (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)


def match_regex(text: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the strings in `text` that contain a match of the RE2 `pattern`."""
    return to_bool_mask(pc.match_substring_regex(text, pattern))


def iter_string_sizes(values: pa.Array) -> Iterator[pa.Array]:
    """Yield the byte lengths of the strings in `values`, of any Arrow type, without decoding dictionaries."""
    arrow_type = values.type
    if isinstance(arrow_type, pa.BaseExtensionType):
        yield from iter_string_sizes(values.storage)
    elif pa.types.is_dictionary(arrow_type):
        for sizes in iter_string_sizes(values.dictionary):
            yield sizes.take(values.indices)
    elif pa.types.is_struct(arrow_type):
        for child in values.flatten():
            yield from iter_string_sizes(child)
    elif pa.types.is_nested(arrow_type):
        yield from iter_string_sizes(values.values)
    elif "string" in str(arrow_type) or "binary" in str(arrow_type):
        yield pc.binary_length(values.cast(pa.large_binary()))


def count_string_bytes(arrays: Iterable[pa.Array]) -> int:
    """Return the total size of the strings in `arrays`, counting a dictionary entry once for each use."""
    return sum(sizes.sum().as_py() or 0 for values in arrays for sizes in iter_string_sizes(values))


def convert_series(series: pd.Series) -> pa.Array:
    """Convert `series` to the values of a `Column`. Mixed types become the text that a CSV file would hold."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy()
        categories = convert_series(series.cat.categories.to_series())
        return normalize_arrow(pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), categories))
    if isinstance(series.dtype, pd.PeriodDtype) and not series.dtype.name.startswith("period[Y"):  # a year is a number
        series = series.dt.start_time
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    value_type = pd.api.types.infer_dtype(series) if series.dtype == object else series.dtype.kind
    if value_type in ("string", "floating", *"iufbmM") or isinstance(series.dtype, pd.StringDtype | pd.ArrowDtype):
        return normalize_arrow(pa.array(series))
    return normalize_arrow(pa.array(series.map(str, na_action="ignore").astype("str")))


def normalize_arrow(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Cast `values` to a type that a `Column` holds: integer, float64, timestamp, string or dictionary of strings."""
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    arrow_type = values.type
    if pa.types.is_dictionary(arrow_type):
        categories = Column("", normalize_arrow(values.dictionary), np.empty(0)).raw_text
        return pa.DictionaryArray.from_arrays(values.indices.cast(pa.int32()), categories)
    if getattr(arrow_type, "extension_name", "") == "pandas.period":  # stored as ordinals
        return convert_series(values.to_pandas())
    if pa.types.is_integer(arrow_type):
        return values
    if pa.types.is_floating(arrow_type):
        return pa.array(values.cast(pa.float64()).to_numpy(zero_copy_only=False), from_pandas=True)
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
        return values.cast(pa.timestamp("us"), safe=False)
    if pa.types.is_duration(arrow_type):
        return pa.array(values.to_pandas().dt.total_seconds())
    if pa.types.is_boolean(arrow_type):
        return pc.if_else(values, "True", "False")
    try:
        return values.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # lists, structs and raw bytes
        return pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())


def extract_raw_columns(cells: Cells, names: Sequence[str]) -> pd.DataFrame:
    """Return the columns `names` of `cells` as unparsed strings, with an empty string for null."""
    columns = {name: cells.column(name).raw_text.fill_null("").to_pandas() for name in names}
    return pd.DataFrame(columns, index=pd.RangeIndex(len(cells)))
