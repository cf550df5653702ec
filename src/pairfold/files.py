"""Atomic file writes, and the detection of missing or truncated files."""

import json
import math
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pairfold.errors import InputError


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary binary file that replaces `path` if the block succeeds, and is deleted otherwise.

    It gets the mode and the group of the file that it replaces.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            with suppress(OSError):  # `path` is new, or the file system or the user may not set these
                status = path.stat()
                os.fchmod(file.fileno(), status.st_mode & 0o777)
                os.fchown(file.fileno(), -1, status.st_gid)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, in UTF-8."""
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    """Write `value` to `path` atomically as standard JSON, with null for NaN and infinity."""
    write_text(path, json.dumps(_replace_non_finite(value), indent=1, ensure_ascii=False, allow_nan=False))


def read_json(path: Path) -> Any:
    """Read the JSON file `path` of a run. Raise `InputError` if it is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise make_damaged_file_error(path) from error


def is_valid_file(path: Path) -> bool:
    """Return whether `path` exists and is not truncated, by reading the part of its format that depends on its end."""
    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".parquet":
            from pyarrow import parquet

            parquet.read_metadata(path)
        elif path.suffix == ".safetensors":
            from safetensors import safe_open

            safe_open(path, "numpy")
        else:  # npz, skops and torch files are zip archives
            from zipfile import ZipFile

            ZipFile(path).close()
    except Exception:  # these libraries' exceptions share no narrower base class
        return False
    return True


def make_damaged_file_error(path: Path) -> InputError:
    """Return the error that reports a run's file `path` as damaged or missing."""
    state = "is damaged" if path.exists() else "is missing"
    return InputError(f"{path} {state}. `pairfold resume` on its run rebuilds it from the training data.")


def _replace_non_finite(value: Any) -> Any:
    """Return `value` with each NaN or infinity in its nested dicts and lists replaced by None."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
