"""Open a plain or gzipped file as text, and detect its encoding."""

import gzip
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from pairfold.data.io.limits import MAX_BYTES, MAX_LINE_LENGTH, check_bytes, check_line_length
from pairfold.errors import InputError

GZIP_MAGIC = b"\x1f\x8b"
BYTE_ORDER_MARK = "\ufeff"
NON_TABLE_PREFIXES = ('{"', "{\n", "[{", "[\n", "<!", "<?", "<html", "%pdf")
# A format that is not read -> a pattern for the first bytes of its files, after any gzip compression is undone.
UNSUPPORTED_FORMATS = {
    "an SPSS file": rb"\$FL[23]@\(#\)|[\s\S]{40}ASCII SPSS PORT FILE",
    "a Stata file": rb"<stata_dta>|[\x66-\x73][\x00-\x02]\x01",
    "a SAS file": rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "an R data file (RDS or RData)": rb"RD[XAB][23]\n|[XB]\n\x00\x00\x00[\x02\x03]",
    "a Feather or Arrow IPC file": rb"ARROW1\x00\x00|FEA1\x00|\xff{4}",
    "a MATLAB file": rb"MATLAB \d\.\d MAT-file",
    "an HDF5 or NetCDF file": rb"\x89HDF|CDF[\x01\x02\x05]",
    "an SQLite database": rb"SQLite format 3\x00",
    "a NumPy array file": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "an Avro file": rb"Obj\x01",
    "a bzip2, xz, Zstandard, 7z or RAR archive": rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a",
}


@contextmanager
def open_text(
    path: Path, enforce_limits: bool, encoding: str | None = None, fallback_encoding: str | None = None
) -> Iterator[TextIO]:
    """Open `path` as text, positioned after any byte-order mark, and reject content that is clearly not a table.

    If `encoding` is None it is detected, and a non-Unicode file is read as `fallback_encoding` or Windows-1252.
    """
    with path.open("rb") as raw:
        stream: Any = gzip.open(raw) if raw.peek(2).startswith(GZIP_MAGIC) else raw  # noqa: SIM115
        _check_signature(stream.read(64), path)
        stream.seek(0)
        if enforce_limits:
            check_bytes(path.stat().st_size if stream is raw else stream.seek(MAX_BYTES + 1))
            stream.seek(0)
        encoding = encoding or _detect_encoding(stream, fallback_encoding or "cp1252")
        stream.seek(0)
        with io.TextIOWrapper(stream, encoding) as file:
            head = file.read(2000)
            n_control_characters = sum(char < " " and char not in "\t\n" for char in head)
            if n_control_characters > len(head) / 20:
                raise InputError(f"{path} is not a table. Give a CSV, TSV, ARFF, Parquet or Excel file.")
            if head.lstrip(f"{BYTE_ORDER_MARK} \n").lower().startswith(NON_TABLE_PREFIXES):
                raise InputError(f"{path} is JSON, markup or PDF, not a table. Save it as CSV.")
            file.seek(0)
            if head.startswith(BYTE_ORDER_MARK):
                file.read(1)
            yield file


def _check_signature(first_bytes: bytes, path: Path) -> None:
    """Raise InputError, naming the format, if `first_bytes` show that `path` is one of UNSUPPORTED_FORMATS."""
    for description, pattern in UNSUPPORTED_FORMATS.items():
        if re.match(pattern, first_bytes):
            raise InputError(f"{path} is {description}, which is not supported. Save the table as CSV or Parquet.")


def _detect_encoding(stream: Any, fallback: str) -> str:
    """Detect the encoding of `stream` from its first non-ASCII block, trying UTF-8 and then `fallback`."""
    while block := stream.read(1 << 20):
        if not block.isascii():
            from bs4 import UnicodeDammit

            while not block[-2:].isascii() and len(block) < 1 << 21 and (extra := stream.read(2)):
                block += extra  # end on a character boundary
            return UnicodeDammit(block, user_encodings=["utf-8", fallback]).original_encoding or "utf-8"
    return "utf-8"


def read_block(file: TextIO, size: int) -> str:
    """Read `size` characters from `file` plus the rest of the last line. A non-empty result ends with a newline."""
    block, rest = file.read(size), file.readline(MAX_LINE_LENGTH + 1)
    check_line_length(rest)
    block += rest
    return block if block.endswith("\n") or not block else block + "\n"
