"""Find the rows that are not data: extra header rows, repeated headers, titles, totals and footnotes.

Such rows lie at a boundary: next to a header, below an empty line, or at the end of the table. So the rows are
inspected from each boundary inward, up to the first one that is data.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairfold.data.io.cells import MISSING_TOKENS, Cells, Column, to_bool_mask
from pairfold.data.io.options import InvalidLineError, Reading

NUMERIC = re.compile(r"\W{0,4}\d[\d\WeETZ]*")  # a number, an amount of money, a date or a time
DASHES = re.compile(r"[(\[:]?[-=_\u2013\u2014]+[)\]:]?")  # "no unit", or a horizontal rule
TOTAL_LABEL = re.compile(r"(?i)(grand |sub-?)?(totals?|totale|totaal|sum|summe|suma|gesamt)\W*")
AVERAGE_LABEL = re.compile(r"(?i)(average|mean)\W*")  # may also be a category, as in good, average, poor
MAX_RUN_LENGTH = 5  # consecutive non-data rows at one boundary
MAX_EMPTY_LINES = 20  # more of them are line spacing, not boundaries
SAMPLE_SIZE = 200  # data rows that describe a column
MIN_NUMBERS = 3  # sampled cells needed to call a column numeric
MIN_CATEGORY_CELLS = 20  # sampled cells needed to call a word unusual in any other column

Row = dict[str, str]  # the cells of the named columns, with "" for a blank


def drop_non_data_rows(chunks: Iterator[Cells], reading: Reading) -> Iterator[Cells]:
    """Yield the consecutive `chunks` of a text file or a sheet without their non-data rows. Others are unchanged."""
    skipped_lines: tuple[int, ...] = ()
    for index, cells in enumerate(chunks):
        if not cells.is_typed:
            is_non_data = find_non_data_rows(cells, reading, is_first=index == 0)
            skipped_lines += tuple(cells.lines[is_non_data].tolist())
            cells = replace(cells[~is_non_data], non_data_lines=skipped_lines)
        yield cells


def blank_non_data_rows(cells: Cells, reading: Reading) -> Cells:
    """Set the non-data rows of the whole table `cells` to null, so that the other rows keep their indices."""
    is_non_data = find_non_data_rows(cells, reading, is_first=True)
    if not is_non_data.any():
        return cells
    table = cells.table.take(pa.array(np.arange(len(cells)), mask=is_non_data))
    return replace(cells, table=table, non_data_lines=tuple(cells.lines[is_non_data].tolist()))


def find_non_data_rows(cells: Cells, reading: Reading, *, is_first: bool) -> np.ndarray:
    """Return a mask of the non-data rows of `cells`, a chunk that starts its table if `is_first`.

    Raise InvalidLineError for a header that differs from the first, since the rows below it are another table.
    """
    names = [name for name in cells.names if not name.startswith("unnamed ")]  # a saved index numbers every row
    is_non_data = np.zeros(len(cells), bool)
    if len(names) < 2 or len(cells) < 2:
        return is_non_data
    get_column = cache(cells.column)
    headers, other_headers = _find_headers(cells, names)
    is_non_data[headers] = True
    after_empty_lines = 1 + np.flatnonzero(np.diff(cells.lines) > 1)
    runs = {
        "below_header": _list_runs(cells, names, [0, *(headers + 1)] if is_first else [*(headers + 1)], 1, is_non_data),
        "above_header": _list_runs(cells, names, [*(headers - 1)], -1, is_non_data),
        "end": _list_runs(cells, names, [len(cells) - 1] if cells.is_last else [], -1, is_non_data),
        "below_empty_line": _list_runs(
            cells, names, [*after_empty_lines] if len(after_empty_lines) <= MAX_EMPTY_LINES else [], 1, is_non_data
        ),
    }
    is_data = ~is_non_data
    is_data[[index for run in chain(*runs.values()) for index in run]] = False
    sample_rows = np.flatnonzero(is_data)
    sample_rows = sample_rows[:: len(sample_rows) // SAMPLE_SIZE + 1]
    get_profile = cache(lambda name: _ColumnProfile.from_column(get_column(name), sample_rows, len(headers) + 1))
    for boundary, boundary_runs in runs.items():
        for run in boundary_runs:
            for index, row in run.items():
                if is_non_data[index]:
                    continue
                row_type = _classify_row(row, get_profile, may_be_title=boundary == "above_header")
                if row_type == "data":
                    break
                if row_type == "header" and (boundary == "below_empty_line" or not reading.header):
                    other_headers = np.append(other_headers, index)
                    break
                is_non_data[index] = True
    if len(other_headers := other_headers[~is_non_data[other_headers]]):
        line = int(cells.lines[other_headers.min()])
        problem = f"{cells.line_label.capitalize()} {line} looks like the header of a table with other columns."
        alternative = "give each table its own file" if reading.header else "set dataset.header=true"
        raise InvalidLineError(problem, line, reading.skip_lines, alternative)
    return is_non_data


def _find_headers(cells: Cells, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows of `cells` that repeat `names`, and of the others that hold most of them."""
    no_rows = np.empty(0, int)
    name_array = pa.array([spelling for name in names for spelling in (name, name.lower(), name.upper(), name.title())])
    words = [name for name in names if not NUMERIC.fullmatch(name)]  # a data row may well be 1, 2, 3
    head = cells[:SAMPLE_SIZE]
    if not words or any(head.column(name).is_numeric for name in words[:3]):
        return no_rows, no_rows

    def match_names(column: Column) -> np.ndarray:
        return to_bool_mask(pc.is_in(column.text, name_array))

    key_column = min(words[:3], key=lambda name: match_names(head.column(name)).sum())
    if not (is_candidate := match_names(cells.column(key_column))).any():
        return no_rows, no_rows
    candidates, indices = cells[is_candidate], np.flatnonzero(is_candidate)
    is_header = 2 * sum(match_names(candidates.column(name)) for name in names) > len(names)
    is_header &= np.all([to_bool_mask(candidates.column(name).text.is_valid()) for name in names], 0)
    other_rows = cells[~np.isin(np.arange(len(cells)), indices[is_header])]
    if not is_header.any() or 2 * sum(match_names(other_rows.column(name)).any() for name in names) >= len(names):
        return no_rows, no_rows  # the names are also values, as where a ticked option is stored as its own name
    is_equal = np.all(
        [to_bool_mask(pc.equal(pc.utf8_lower(candidates.column(name).text), pc.utf8_lower(name))) for name in names], 0
    )
    return indices[is_equal], indices[is_header & ~is_equal]


def _list_runs(
    cells: Cells, names: list[str], starts: list[int], step: int, is_header: np.ndarray
) -> list[dict[int, Row]]:
    """Return the rows, by index, from each of `starts` in the direction `step` that may be non-data rows.

    A run ends before a header, and before a row that has a number but no label of a total.
    """
    runs = []
    for start in starts:
        run: dict[int, Row] = {}
        for index in range(start, start + step * MAX_RUN_LENGTH, step):
            if not 0 <= index < len(cells) or is_header[index] or not (row := _read_candidate(cells, names, index)):
                break
            run[index] = row
        runs.append(run)
    return runs


def _read_candidate(cells: Cells, names: list[str], index: int) -> Row | None:
    """Return the cells `names` of the row `index`, or None as soon as a number shows that the row is data."""
    row, label = {}, ""
    for name in names:
        value = cells.table.column(name)[index].as_py()
        row[name] = cell = "" if value is None else str(value).strip()
        label = label or cell
        if NUMERIC.fullmatch(cell) and not (TOTAL_LABEL.fullmatch(label) or AVERAGE_LABEL.fullmatch(label)):
            return None
    return row


@dataclass(frozen=True)
class _ColumnProfile:
    """What the data rows of one column hold."""

    column: Column
    counts: Counter[str]  # of the sampled cells that are not missing values
    is_required: bool  # the column is seldom blank
    n_sections: int  # each section of the table, below its own header, may repeat a non-data row

    @classmethod
    def from_column(cls, column: Column, sample_rows: np.ndarray, n_sections: int) -> "_ColumnProfile":
        """Describe `column` by its cells at the indices `sample_rows`."""
        sample = column[sample_rows].text.drop_null().to_pylist()
        counts = Counter(cell for cell in sample if cell.lower() not in MISSING_TOKENS)
        return cls(column, counts, len(sample) > 0.9 * len(sample_rows), n_sections)

    def contains(self, word: str) -> bool:
        """Return whether data rows hold `word` too."""
        return word in self.counts or pc.equal(self.column.text, word).true_count > self.n_sections

    @property
    def is_numeric(self) -> bool:
        """Whether at least 90% of the sampled cells are numbers."""
        n_numbers = sum(count for cell, count in self.counts.items() if NUMERIC.fullmatch(cell))
        return n_numbers >= max(MIN_NUMBERS, 0.9 * self.counts.total())

    def excludes(self, word: str) -> bool:
        """Return whether the new `word` is out of place: among numbers, recurring categories or single tokens."""
        if self.is_numeric:
            return True
        total = self.counts.total()
        is_closed = sum(count == 1 for count in self.counts.values()) <= 0.02 * total
        return total >= MIN_CATEGORY_CELLS and (is_closed or (" " in word and all(" " not in c for c in self.counts)))


def _classify_row(row: Row, get_profile: Callable[[str], _ColumnProfile], may_be_title: bool) -> str:
    """Return whether `row` is "data", a "header", or an "annotation" such as a title, a total or a footnote.

    It is data if it shares a word with the data rows, or unless two cells show otherwise. `may_be_title` says that
    its position already does.
    """
    filled = {name: cell for name, cell in row.items() if cell}
    words = {
        name: cell for name, cell in filled.items() if not (NUMERIC.fullmatch(cell) or cell.lower() in MISSING_TOKENS)
    }
    words = {name: word for name, word in words.items() if not DASHES.fullmatch(word)}
    if not filled or any(get_profile(name).contains(word) for name, word in words.items()):
        return "data"
    first_name, label = next(iter(filled.items()))
    if TOTAL_LABEL.fullmatch(label) and len(get_profile(first_name).column) > MIN_NUMBERS:
        return "annotation"
    if AVERAGE_LABEL.fullmatch(label) and get_profile(first_name).excludes(label):
        return "annotation"
    if any(map(NUMERIC.fullmatch, filled.values())):
        return "data"
    n_excluded = sum(get_profile(name).excludes(word) for name, word in words.items())
    # Without a word in a numeric column, the words of an incomplete row may be unseen categories.
    may_be_categories = 0 < len(words) < len(row) and not any(get_profile(name).is_numeric for name in words)
    if n_excluded > 1 and not may_be_categories:
        return "header"
    if may_be_title and words and 2 * len(filled) <= len(row):
        return "annotation"
    if may_be_categories and [*words] != [*row][:1]:  # a footnote fills only the first column
        return "data"
    dashes = [name for name, cell in filled.items() if DASHES.fullmatch(cell)]
    omitted = [name for name in row if name not in filled or name in dashes]
    has_missing_values = not words and any(get_profile(name).contains(row[name]) for name in dashes)
    if n_excluded + len(dashes) < len(filled) or has_missing_values:
        return "data"
    return "annotation" if n_excluded + sum(get_profile(name).is_required for name in omitted) > 1 else "data"
