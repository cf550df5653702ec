"""Read CSV and other delimited text files one block at a time.

Arrow parses a block in which every line is one well-formed row. It would merge rows after an unbalanced quote, so
any other block goes through Python's strict `csv` reader, which also reports the line number of an error.
"""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from io import StringIO
from itertools import chain, pairwise, takewhile
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from pairfold.data.io.cells import Cells, match_regex
from pairfold.data.io.column_names import HEAD_ROWS, NUMBER, find_header, make_positional_names, make_unique_names
from pairfold.data.io.limits import check_shape
from pairfold.data.io.options import InvalidLineError, Reading, format_count
from pairfold.data.io.text_files import read_block
from pairfold.errors import InputError

SEPARATORS = (",", ";", "\t", "|")
HEAD_SIZE = 50_000  # characters used to detect the separator and the header
BLOCK_SIZE = 8_000_000  # characters
THOUSANDS = re.compile(r"[-+]?\d{1,3}(\s\d{3})+([.,]\d+)?")  # one number, with spaces as thousands separators


def read_delimited(file: TextIO, path: Path, expected_columns: Collection[str], reading: Reading) -> Iterator[Cells]:
    """Yield the rows of `file` in chunks of strings. `expected_columns` identify the header and the separator."""
    head = list(StringIO(read_block(file, HEAD_SIZE) + read_block(file, 0)))
    first_lines = ["\n" if line in reading.skip_lines else text for line, text in enumerate(head[:HEAD_ROWS], 1)]
    if not "".join(first_lines).strip():
        raise InputError(f"{path} is empty.")
    parser = _build_parser(first_lines, expected_columns if reading.header else (), reading)
    block = "".join(head[parser.n_lines_read :]) + read_block(file, BLOCK_SIZE)
    while True:
        cells, block = parser.parse(block, file), read_block(file, BLOCK_SIZE)
        yield replace(cells, is_last=not block)
        if not block:
            return


def _build_parser(lines: list[str], expected_columns: Collection[str], reading: Reading) -> "_BlockParser":
    """Detect the separator and the header in a file's first `lines`, and return a parser for its data rows."""
    separator = reading.separator or _detect_separator(lines, expected_columns, reading)
    rows, end_lines = _parse_head(lines, separator, reading)
    index, _ = find_header(rows, expected_columns)
    if reading.header:
        header, header_line, n_lines_read = rows[index], [0, *end_lines][index] + 1, end_lines[index]
    else:
        header, header_line, n_lines_read = make_positional_names(len(rows[index])), 1, 0
    if reading.quotes is None and any(re.search(r"\n.*[,;\t|].*\n", cell) for cell in header):
        raise _make_multiline_quote_error(header_line)
    has_row_names = reading.header and _has_row_names(header, rows[index + 1 :], lines[n_lines_read:], separator)
    if has_row_names:
        header = ["", *header]
    first_row = header if reading.header or separator != " " else rows[index]  # trailing spaces may differ by line
    next_row = rows[min(index + 1, len(rows) - 1)]
    return _BlockParser(
        reading,
        separator,
        names=make_unique_names(header),
        min_width=max((position for position, cell in enumerate(first_row, 1) if cell.strip()), default=1),
        typical_width=max(len(header), len(next_row), 1),
        header_line=header_line,
        n_lines_read=n_lines_read,
    )


def _has_row_names(header: list[str], rows: list[list[str]], lines: list[str], separator: str) -> bool:
    """Return whether the `rows` below `header` start with a row name that `header` omits, as R's write.table does.

    Each row then has one more cell than `header`, and the first cells are distinct. `lines` holds the text of `rows`.
    """
    width = len(header) + 1
    rows = [row for row in takewhile(header.__ne__, rows) if "".join(row).strip()]
    rows = rows[:-1] or rows  # the last row may be incomplete
    if not rows or any(len(row) < width or "".join(row[width:]).strip() for row in rows):
        return False
    if not lines[0].startswith('"') and any("\n" in cell for row in rows for cell in row):
        return False  # an unbalanced quote has merged lines, and so added a cell
    columns = list(zip(*rows, strict=False))
    if not "".join(columns[width - 1]).strip() or len(set(columns[0]) - {""}) < len(rows):
        return False
    if separator != "," or lines[0].startswith('"') or any(re.search(r"\d\.\d", line) for line in lines):
        return True
    # The extra cell may instead come from an unquoted decimal comma, as in 12,50.
    return not any(
        all(re.fullmatch(r"-?\d+,\d+", f"{whole},{fraction}") for whole, fraction in zip(left, right, strict=True))
        and len(set(map(len, right))) == 1
        and (len(right[0]) > 1 or len(set(right)) > min(5, len(right) // 2))
        for left, right in pairwise(columns)
    )


def _make_csv_reader(lines: Iterable[str], separator: str, reading: Reading, strict: bool) -> Any:
    """Return a `csv.reader` over `lines`. A space as `separator` matches any run of spaces and tabs."""
    quoting: Any = csv.QUOTE_NONE if reading.quotes is False else csv.QUOTE_MINIMAL
    lines = (line.replace("\t", " ") for line in lines) if separator == " " else lines
    return csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)


def _parse_head(lines: list[str], separator: str, reading: Reading) -> tuple[list[list[str]], list[int]]:
    """Split `lines` leniently at `separator`. Return the rows, and the line number on which each row ends."""
    reader = _make_csv_reader(lines, separator, reading, strict=False)
    rows, end_lines = [], []
    try:
        for row in reader:
            rows.append(row)
            end_lines.append(reader.line_num)
    except csv.Error:  # an overlong cell: either the wrong separator, or an error that the full parse reports
        return rows or [[""]], end_lines or [1]
    return rows, end_lines


def _detect_separator(lines: list[str], expected_columns: Collection[str], reading: Reading) -> str:
    """Return the separator for which the header in `lines` names the most `expected_columns`. CleverCSV breaks ties."""
    scores = {}  # separator -> (expected columns found, whether the header has several cells)
    for separator in SEPARATORS:
        rows, _ = _parse_head(lines, separator, reading)
        index, n_matches = find_header(rows, expected_columns)
        scores[separator] = (n_matches, len(rows[index]) > 1)
    best = max(scores.values())
    if not best[0] and find_header(_parse_head(lines, " ", reading)[0], expected_columns)[1]:
        return " "
    if scores["\t"] == best and not reading.face_value and _is_whitespace_delimited(lines, expected_columns, reading):
        return " "
    if best == (1, False):
        return "\t"  # a single column, so any commas are decimal marks
    if best == (0, False):
        return " "
    candidates = [separator for separator in SEPARATORS if scores[separator] == best]
    if len(candidates) == 1:
        return candidates[0]
    import clevercsv

    dialect = clevercsv.Detector().detect("".join(lines)[:HEAD_SIZE], delimiters=candidates)
    return (dialect and dialect.delimiter) or candidates[0]


def _is_whitespace_delimited(lines: list[str], expected_columns: Collection[str], reading: Reading) -> bool:
    """Return whether both spaces and tabs separate the cells of `lines`.

    That is so if any whitespace gives rows of equal width, while tabs alone give ragged rows or several numbers in
    one cell.
    """
    rows, _ = _parse_head(lines, " ", reading)
    index, n_matches = find_header(rows, expected_columns)
    widths = {sum(map(bool, row)) for row in rows[index:]} - {0}
    tab_rows = [row for row in _parse_head(lines, "\t", reading)[0][index:] if "".join(row).strip()]
    if len(widths) != 1 or widths == {1} or n_matches < find_header(tab_rows or [[""]], expected_columns)[1]:
        return False
    if len(set(map(len, tab_rows))) > 1:
        return True
    cells = (cell.strip() for row in tab_rows for cell in row)
    return any(_has_several_numbers(cell) and not THOUSANDS.fullmatch(cell) for cell in cells)


def _has_several_numbers(cell: str) -> bool:
    """Return whether most whitespace-separated tokens of `cell`, and at least two, are numbers."""
    tokens = cell.split()
    return 2 * sum(bool(NUMBER.fullmatch(token)) for token in tokens) > max(len(tokens), 2)


def _make_multiline_quote_error(line: int) -> InputError:
    """Return the error for a quoted cell that starts on `line` and appears to enclose complete rows."""
    return InputError(
        f"A quote on line {line} runs over what looks like whole rows. Set dataset.quotes=false "
        "if quotes are plain text, or dataset.quotes=true if that is one cell."
    )


@dataclass
class _BlockParser:
    """Parses the consecutive blocks of one file, and tracks the line number."""

    reading: Reading
    separator: str
    names: list[str]
    min_width: int  # a row may omit the header's trailing empty cells
    typical_width: int  # exceeds len(names) if the rows end in extra empty cells
    header_line: int
    n_lines_read: int
    n_multiline_rows: int = 0
    short_lines: dict[int, InputError] = field(default_factory=dict)  # of the current block

    def parse(self, block: str, file: TextIO) -> Cells:
        """Parse `block`, reading on from `file` if its last row continues past the block."""
        self.short_lines = {}
        table, lines = self._parse_with_arrow(block) or self._parse_with_csv(block, file)
        cells = Cells(
            table,
            lines,
            self.separator,
            self.header_line,
            self.n_multiline_rows,
            file.encoding,
            short_lines=self.short_lines,
        )
        return cells.drop_empty_rows()

    def _parse_with_arrow(self, block: str) -> tuple[pa.Table, np.ndarray] | None:
        """Return the table and line numbers of `block`, or None unless every line is one well-formed row."""
        data, use_quotes = block.encode(), self.reading.quotes is not False
        # Arrow would pad every blank line with nulls.
        is_mostly_blank = block.count("\n") * self.typical_width > 2 * len(block)
        if is_mostly_blank or (self.separator == " " and "\t" in block):
            return None
        end = re.escape(self.separator) + r"\n"
        well_quoted = rf'^(?:(?:"(?:[^"\n]|"")*"| *(?:[^ "{end}][^{end}]*)?)[{end}])*$'
        if use_quotes and '"' in block and not match_regex(pa.array([data]), well_quoted)[0]:
            return None
        columns = make_positional_names(self.typical_width)
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=columns, block_size=len(data) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, quote_char='"' if use_quotes else False, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(columns, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        lines = self.n_lines_read + 1 + np.arange(len(table))
        has_extra_values = any(table[extra].null_count < len(table) for extra in columns[len(self.names) :])
        if has_extra_values or np.isin(lines, self.reading.skip_lines).any():
            return None
        self.n_lines_read += len(table)
        return table.select(columns[: len(self.names)]).rename_columns(self.names), lines

    def _parse_with_csv(self, block: str, file: TextIO) -> tuple[pa.Table, np.ndarray]:
        """Return the table and line numbers of `block`, or raise InputError for its first malformed row."""
        first_line, n_lines, skip_lines = self.n_lines_read + 1, block.count("\n"), set(self.reading.skip_lines)
        numbered_lines = enumerate(chain(StringIO(block), file), first_line)  # the last row may continue in `file`
        texts = ("\n" if line in skip_lines else text for line, text in numbered_lines)
        reader = _make_csv_reader(texts, self.separator, self.reading, strict=True)
        check_shape(len(re.findall(r"(?m)^.", block)), len(self.names))  # before short rows are padded
        rows, lines = [], []
        looks_merged = {}  # first line of a multiline row -> whether its lines have the width of complete rows
        while reader.line_num < n_lines:
            line = first_line + reader.line_num
            try:
                row = next(reader)
            except csv.Error as error:
                raise InputError(
                    f"Line {line} has an unbalanced quote or an overlong cell ({error}). Correct it, "
                    "or set dataset.quotes=false if quotes in this file are plain text."
                ) from None
            if first_line + reader.line_num - 1 > line:
                looks_merged[line] = self._encloses_rows(row)
            if row:
                rows.append(row if len(row) == len(self.names) else self._resize_row(row, line))
                lines.append(line)
        if self.reading.quotes is None and looks_merged and all(looks_merged.values()):
            raise _make_multiline_quote_error(min(looks_merged))
        self.n_lines_read += reader.line_num
        self.n_multiline_rows += len(looks_merged)
        columns = zip(*rows, strict=True) if rows else [()] * len(self.names)
        arrays = [pa.array([cell or None for cell in column], pa.string()) for column in columns]
        return pa.table(arrays, self.names), np.array(lines, int)

    def _encloses_rows(self, row: list[str]) -> bool:
        """Return whether each line of the multiline `row` would be a whole row if its multiline cells were unquoted."""
        multiline_cells = [cell if "\n" in cell else "x" for cell in row]
        widths = {text.count(self.separator) + 1 for text in self.separator.join(multiline_cells).split("\n") if text}
        return self.separator in "".join(multiline_cells) and widths <= {self.typical_width, self.min_width}

    def _resize_row(self, row: list[str], line: int) -> list[str]:
        """Pad or truncate `row`, from line number `line`, to the header's width. Only empty cells may change.

        A short row may be a title or a footnote, so its error is stored in `short_lines` and not raised.
        """
        width = len(self.names)
        if row == self.names[1:]:  # a repeated header above row names
            return ["", *row]
        must_be_empty = row[width:] if len(row) >= self.min_width else row
        if "".join(must_be_empty).strip():
            problem = (
                f"Line {line} has {format_count(len(row), 'cell')} where the table has {width}, "
                f"split at {self.separator!r}."
            )
            error = InvalidLineError(problem, line, self.reading.skip_lines, "set dataset.separator")
            if len(row) > width:
                raise error
            self.short_lines[line] = error
        return (row + [""] * width)[:width]
