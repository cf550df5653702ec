"""Size limits above realistic use, so that a huge input fails fast instead of exhausting memory."""

from pairfold.errors import InputError

MAX_BYTES = 2_000_000_000  # uncompressed; `predict` streams its input, so it applies this only to workbooks
MAX_CELLS = 200_000_000
MAX_SHEET_CELLS = 50_000_000  # from A1 to the last value; an empty cell also takes 40 bytes
MAX_COLUMNS = 20_000
MAX_CLASSES = 1_000
MAX_LINE_LENGTH = 16_000_000  # characters
BATCH_BYTES = 64_000_000  # of text, decompressed at a time


def check_limit(limit: int, count: int, unit: str, remedy: str) -> None:
    """Raise InputError if `count` exceeds `limit`. The message names `unit` and ends with `remedy`."""
    if count > limit:
        raise InputError(f"The table has more than {limit:,} {unit}, which is the limit. {remedy}")


def check_bytes(n_bytes: int) -> None:
    """Raise InputError if the uncompressed size `n_bytes` exceeds MAX_BYTES."""
    check_limit(MAX_BYTES, n_bytes, "bytes uncompressed", "Compare on a sample of its rows.")


def check_shape(n_rows: int, n_columns: int) -> None:
    """Raise InputError if a table of `n_rows` by `n_columns` exceeds MAX_COLUMNS or MAX_CELLS."""
    check_limit(MAX_COLUMNS, n_columns, "columns", "Save it with fewer.")
    check_limit(MAX_CELLS, n_rows * n_columns, "cells", "Compare on a sample of its rows.")


def check_line_length(line: str) -> None:
    """Raise InputError if `line` is longer than MAX_LINE_LENGTH."""
    check_limit(MAX_LINE_LENGTH, len(line), "characters in one line", "Check that the file is a table.")
