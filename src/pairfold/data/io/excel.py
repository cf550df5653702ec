"""Read a table from an Excel workbook."""

import re
import zipfile
from collections.abc import Collection
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from pairfold.data.io.cells import Cells, convert_series
from pairfold.data.io.column_names import (
    HEAD_ROWS,
    find_header,
    make_positional_names,
    make_unique_names,
    normalize_name,
)
from pairfold.data.io.limits import BATCH_BYTES, MAX_SHEET_CELLS, check_bytes, check_limit, check_shape
from pairfold.data.io.options import Reading, format_list, format_override
from pairfold.errors import InputError, format_suggestion

FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*>')
SHARED_STRING = re.compile(rb' t="s"[^>]*>\s*<v>(\d+)')


def read_workbook(path: Path, expected_columns: Collection[str], reading: Reading) -> Cells:
    """Read `reading.sheet` from the workbook `path`, or else the sheet whose header names `expected_columns`."""
    check_bytes(path.stat().st_size)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            _check_uncompressed_size(archive)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheet, header_index = _select_sheet(workbook, expected_columns if reading.header else (), reading)
            rows = sheet.to_python(skip_empty_area=False, empty_as_none=True)
    except CalamineError as error:
        raise InputError(f"{path} is not a table that can be read as an Excel workbook: {error}") from None
    grid = np.array(rows, dtype=object)[:, sheet.start[1] :]
    if reading.header:
        names, start = make_unique_names(_format_row(grid[header_index])), header_index + 1
    else:
        names, start = make_positional_names(grid.shape[1]), 0
    lines = np.setdiff1d(np.arange(start, len(grid)) + 1, reading.skip_lines).astype(int)
    table = pa.table([convert_series(pd.Series(column, dtype=object)) for column in grid[lines - 1].T], names)
    return Cells(table, lines, header_line=max(start, 1)).drop_empty_rows()


def _check_uncompressed_size(archive: zipfile.ZipFile) -> None:
    """Raise InputError if the xlsx `archive` would exceed the size limits once loaded.

    The file stores a repeated string once and omits empty cells, but the reader materializes every cell.
    """
    n_bytes = sum(entry.file_size for entry in archive.infolist())
    check_bytes(n_bytes)
    names = archive.namelist()
    shared_strings = b"".join(archive.read(name) for name in names if name.endswith("sharedStrings.xml"))
    string_sizes = np.array([len(text) for text in re.split(rb"<si\b", shared_strings)[1:]] + [0])
    for name in names:
        if "worksheets/" not in name:
            continue
        n_rows = n_columns = 0
        with archive.open(name) as sheet:
            for block in iter(partial(sheet.read, BATCH_BYTES // 16), b""):
                n_bytes += string_sizes.take(list(map(int, SHARED_STRING.findall(block))), mode="clip").sum()
                check_bytes(n_bytes)
                if references := FILLED_CELL.findall(block):
                    n_rows = max(n_rows, int(references[-1][1]))
                    n_columns = max(n_columns, *map(_parse_column_letters, {letters for letters, _ in references}))
        check_limit(MAX_SHEET_CELLS, n_rows * n_columns, "cells in a sheet", "Check for a value far outside the table.")


def _parse_column_letters(letters: bytes) -> int:
    """Convert the spreadsheet column `letters` to a 1-based number: A is 1, and AA is 27."""
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)


def _select_sheet(workbook: CalamineWorkbook, expected_columns: Collection[str], reading: Reading) -> tuple[Any, int]:
    """Return the sheet of `workbook` whose header names the most `expected_columns`, and the header's row index."""
    names = workbook.sheet_names
    if reading.sheet is not None:
        names = [name for name in names if normalize_name(name) == normalize_name(str(reading.sheet))]
        if not names:
            suggestion = format_suggestion(str(reading.sheet), workbook.sheet_names)
            raise InputError(f"There is no sheet '{reading.sheet}'. {suggestion}")
    candidates = []
    for name in names:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.end:
            check_shape(sheet.end[0] + 1, sheet.end[1] + 1)
            head = sheet.to_python(skip_empty_area=False, nrows=HEAD_ROWS)
            candidates.append((sheet, *find_header([_format_row(row) for row in head], expected_columns)))
    if not candidates:
        raise InputError("The workbook is empty." if reading.sheet is None else "The sheet is empty.")
    max_matches = max(n_matches for _, _, n_matches in candidates)
    best = [(sheet, index) for sheet, index, n_matches in candidates if n_matches == max_matches]
    if len(best) > 1:
        names = [sheet.name for sheet, _ in best]
        problem = "More than one sheet could be the table"
        if expected_columns and not max_matches:
            problem = "No sheet has the columns"
        raise InputError(f"{problem}: {format_list(names)}. Choose one, as in {format_override('sheet', names[0])}.")
    return best[0]


def _format_row(row: Any) -> list[str]:
    """Format the cells of `row` as strings, with an empty string for None and 2024 for 2024.0."""
    return [f"{cell:.15g}" if isinstance(cell, float) else "" if cell is None else str(cell) for cell in row]
