"""A model's `importance.json`: the `metric`, the number of permuted `rows`, and `drop`, `low` and `high` by column."""

from pathlib import Path
from typing import Any

from pairfold.files import is_valid_file, read_json, write_json

IMPORTANCE_FILE = "importance.json"


def save_importance(directory: Path, summary: dict[str, Any]) -> None:
    """Write the permutation importance `summary` to the model's `directory`."""
    write_json(directory / IMPORTANCE_FILE, summary)


def load_importance(directory: Path) -> dict[str, Any] | None:
    """Read the summary in the model's `directory`, or return None if that optional file is missing or damaged."""
    return read_json(directory / IMPORTANCE_FILE) if is_valid_file(directory / IMPORTANCE_FILE) else None
