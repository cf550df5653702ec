"""Write tables as CSV, escaping text that a spreadsheet would evaluate as a formula."""

import re
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from pairfold.data.io.limits import MAX_LINE_LENGTH
from pairfold.errors import InputError
from pairfold.files import atomic_write

FORMULA = r"\s*[=+\-@]|[\t\r]"
# `write_csv` quotes every name. Without quotes, `prediction` after several columns is more likely a table's target.
PREDICTION_HEADER = re.compile(r'((^|,)"prediction"|^([^,]*,)?prediction)(,("?(low|high)"?|"p_([^"]|"")*"|p_[^,]*))*$')
SIGNED_NUMBER = r"[+-]?(\d[\d.,]*|\.\d+)([eE][+-]?\d+)?|[+-]"


def check_destination(out: str | None, inputs: list[Any]) -> Path | None:
    """Return the path for `--out`, or None for standard output.

    It must be a CSV file and not one of `inputs`. If it exists, it must be empty or hold predictions.
    """
    if out is None:
        return None
    path = Path(out).expanduser()
    if path.is_dir() or path.suffix.lower() not in (".csv", ".txt", ""):
        raise InputError(f"--out {out} must name a .csv file.")
    if path.exists() and not path.is_file():
        raise InputError(f"--out {out} is not a regular file. Without --out, predictions go to standard output.")
    for source in filter(None, inputs):
        if path.resolve() == Path(source).expanduser().resolve():
            raise InputError(f"--out {out} is an input of this prediction, and would be overwritten.")
    if path.exists() and not _is_replaceable(path):
        raise InputError(
            f"--out {out} exists and does not hold predictions, so it is not overwritten. Name a new file."
        )
    return path.resolve() if path.is_symlink() else path


def _is_replaceable(path: Path) -> bool:
    """Return whether the file `path` is empty, or its header ends in the columns that `predict` writes."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            header = file.readline(MAX_LINE_LENGTH)
    except OSError:
        return False
    return not header or bool(PREDICTION_HEADER.search(header))


def write_csv(chunks: Iterable[pd.DataFrame], path: Path | None) -> int:
    """Write `chunks` as one table to `path`, or to standard output if it is None. Return the number of rows."""
    n_rows = 0
    with atomic_write(path) if path else nullcontext(sys.stdout.buffer) as file:
        for chunk in chunks:
            columns = [column if column.dtype.kind == "f" else _escape_formulas(column) for _, column in chunk.items()]
            names = _escape_formulas(pd.Series(chunk.columns)).tolist()
            table = pa.table([pa.array(column) for column in columns], names=names)
            csv.write_csv(table, file, csv.WriteOptions(include_header=not n_rows))
            n_rows += len(chunk)
    return n_rows


def _escape_formulas(column: pd.Series) -> pd.Series:
    """Convert `column` to strings, and put an apostrophe before each value that starts like a formula."""
    column = column.astype("str")
    is_formula = column.str.match(FORMULA, na=False) & ~column.str.fullmatch(SIGNED_NUMBER, na=False)
    return column.mask(is_formula, "'" + column) if is_formula.any() else column
