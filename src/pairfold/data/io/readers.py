"""Read any supported file or DataFrame as `Cells`. The format is detected from the content, not the file name."""

import os
import zipfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from pairfold.data.io.arff import is_arff, read_arff
from pairfold.data.io.cells import Cells, convert_series, count_string_bytes, normalize_arrow
from pairfold.data.io.column_names import make_unique_names
from pairfold.data.io.delimited import read_delimited
from pairfold.data.io.limits import check_bytes, check_shape
from pairfold.data.io.non_data_rows import blank_non_data_rows, drop_non_data_rows
from pairfold.data.io.options import Reading
from pairfold.data.io.text_files import open_text
from pairfold.data.kind import suggest_data_kind
from pairfold.errors import InputError

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Cells  # `Cells` are rows that have already been read
CHUNK_CELLS = 2_000_000
PARQUET_MAGIC = b"PAR1"
WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx and xls
UNSUPPORTED_OPTIONS = {
    "a text file": {"sheet"},
    "an ARFF file": {"sheet", "separator", "quotes", "header"},
    "a workbook": {"separator", "quotes", "encoding"},
    "a Parquet file": {"sheet", "separator", "quotes", "encoding", "header"},
    "a DataFrame": {"sheet", "separator", "quotes", "encoding", "header"},
}


def read_cells(
    source: Source,
    expected_columns: Collection[str],
    reading: Reading,
    *,
    inherited: bool = False,
    keep_non_data_rows: bool = False,
) -> Cells:
    """Read all of `source` with the options `reading`. The header is the first row that names `expected_columns`.

    If the options are `inherited` from another file, those that do not apply to this format are ignored.
    Unless `keep_non_data_rows`, those are dropped from a text file or a sheet, and set to null in other sources.
    """
    if isinstance(source, Cells):
        return source
    explicit_options = () if inherited else reading.get_explicit_options()
    chunks = []
    for chunk in read_chunks(source, expected_columns, reading, True, explicit_options, keep_non_data_rows):
        chunks.append(chunk)
        check_shape(sum(map(len, chunks)), chunk.table.num_columns)
    if not sum(map(len, chunks)):
        raise InputError("The table has a header but no rows.")
    table = pa.concat_tables(chunk.table for chunk in chunks)
    cells = replace(chunks[-1], table=table, lines=np.concatenate([chunk.lines for chunk in chunks]))
    return blank_non_data_rows(cells, reading) if cells.is_typed and not keep_non_data_rows else cells


def read_chunks(
    source: Source,
    expected_columns: Collection[str],
    reading: Reading,
    enforce_limits: bool = False,
    explicit_options: Collection[str] = (),
    keep_non_data_rows: bool = False,
) -> Iterator[Cells]:
    """Yield `source` in order, in chunks of bounded size. Unless `enforce_limits`, the file may have any size.

    `explicit_options` names the options in `reading` that the user set, which must apply to the format. If "encoding"
    is not among them, `reading.encoding` is only the fallback for a file that is not Unicode.
    Unless `keep_non_data_rows`, those of a text file or a sheet are dropped.
    """
    if isinstance(source, Cells):
        yield source
        return
    if isinstance(source, pd.DataFrame):
        _check_options("a DataFrame", explicit_options)
        yield _read_frame(source, reading)
        return
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"The table must be a path or a pandas DataFrame, not {type(source).__name__}.")
    path = Path(os.path.expanduser(source))  # noqa: PTH111  (Path.expanduser raises on Excel's '~$book.xlsx')
    try:
        chunks = _read_file(path, expected_columns, reading, enforce_limits, explicit_options)
        for cells in chunks if keep_non_data_rows else drop_non_data_rows(chunks, reading):
            if short_lines := cells.short_lines.keys() - cells.non_data_lines:
                raise cells.short_lines[min(short_lines)]
            yield cells
    except UnicodeError as error:
        raise InputError(
            f"{path} is not a table in one encoding ({error}). Set dataset.encoding, or save it as CSV in UTF-8."
        ) from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowInvalid) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def _read_file(
    path: Path,
    expected_columns: Collection[str],
    reading: Reading,
    enforce_limits: bool,
    explicit_options: Collection[str],
) -> Iterator[Cells]:
    """Detect the format of `path` and yield its chunks. The other parameters are those of `read_chunks`."""
    if not path.is_file():
        hint = suggest_data_kind(path, tried_kind="table")
        raise InputError(f"{path} is not a file.{hint}" if path.exists() else f"There is no file {path}.")
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == PARQUET_MAGIC:
        _check_options("a Parquet file", explicit_options)
        yield from _read_parquet(path, reading, enforce_limits)
    elif magic in WORKBOOK_MAGICS:
        from pairfold.data.io.excel import read_workbook

        _check_options("a workbook", explicit_options)
        yield read_workbook(path, expected_columns, reading)
    else:
        encoding = reading.encoding if "encoding" in explicit_options else None
        with open_text(path, enforce_limits, encoding, fallback_encoding=reading.encoding) as text_file:
            if is_arff(text_file):
                _check_options("an ARFF file", explicit_options)
                yield from read_arff(text_file, reading, enforce_limits)
            else:
                _check_options("a text file", explicit_options)
                yield from read_delimited(text_file, path, expected_columns, reading)


def _check_options(source_format: str, explicit_options: Collection[str]) -> None:
    """Raise InputError if any of `explicit_options` does not apply to `source_format`."""
    if unsupported := UNSUPPORTED_OPTIONS[source_format].intersection(explicit_options):
        raise InputError(
            f"dataset.{min(unsupported)} does not apply to this table, which is {source_format}. Remove the setting."
        )


def _read_frame(frame: pd.DataFrame, reading: Reading) -> Cells:
    """Convert `frame` to `Cells`, after checking the size that its categorical columns have as strings."""
    arrays = [convert_series(series) for _, series in frame.items()]
    check_bytes(count_string_bytes(values for values in arrays if pa.types.is_dictionary(values.type)))
    return _build_cells(arrays, [str(name) for name in frame.columns], 0, len(frame), reading)


def _read_parquet(path: Path, reading: Reading, enforce_limits: bool) -> Iterator[Cells]:
    """Yield the Parquet file `path` in chunks of about CHUNK_CELLS cells."""
    from pairfold.data.io.parquet import read_batches

    n_rows_read = 0
    for batch in read_batches(path, CHUNK_CELLS, enforce_limits):
        arrays = [normalize_arrow(values) for values in batch.columns]
        yield _build_cells(arrays, batch.schema.names, n_rows_read, len(batch), reading)
        n_rows_read += len(batch)


def _build_cells(arrays: list[pa.Array], names: list[str], offset: int, n_rows: int, reading: Reading) -> Cells:
    """Build `Cells` from typed `arrays`, numbering the rows from `offset` + 1 and dropping `reading.skip_lines`."""
    lines = offset + 1 + np.arange(n_rows)
    return Cells(pa.table(arrays, make_unique_names(names)), lines, is_typed=True)[~np.isin(lines, reading.skip_lines)]
