"""Find the header row, and normalize, match and deduplicate column names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache

from pairfold.data.io.limits import MAX_COLUMNS, check_shape
from pairfold.errors import InputError, format_suggestion

HEAD_ROWS = 100  # rows searched for the header
NUMBER = re.compile(r"\s*[-+]?\d[\d.,]*\s*")


@lru_cache(maxsize=2 * MAX_COLUMNS)
def normalize_name(name: str) -> str:
    """Case-fold `name` and remove its whitespace and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def tokenize_name(name: str) -> list[str]:
    """Split `name` into lower-case tokens: 'PassengerId' and 'passenger_id' both give ['passenger', 'id']."""
    return re.findall(r"[^\W\d_]+|\d+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()) or [""]


def match_name(requested: str, names: Collection[str]) -> str:
    """Find `requested` in `names`: exactly, or else ignoring letter case, spaces and underscores."""
    if requested in names:
        return requested
    matches = [name for name in names if normalize_name(name) == normalize_name(requested)]
    if len(matches) > 1:
        raise InputError(f"'{requested}' could be the column {' or '.join(map(repr, matches))}. Spell it exactly.")
    if not matches:
        message = f"There is no column '{requested}'. {format_suggestion(requested, names)}"
        if requested.isdecimal() or any(NUMBER.fullmatch(name) for name in names):
            message += " For a file with no header, dataset.header=false names the columns 1, 2, 3 and so on."
        raise InputError(message)
    return matches[0]


def find_header(rows: Sequence[Sequence[str]], expected_columns: Collection[str]) -> tuple[int, int]:
    """Return the index of the first of `rows` that names the most `expected_columns`, and how many it names."""
    keys = {normalize_name(name) for name in expected_columns}
    cell_counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    # Wide rows win ties, since a title line may also contain the target's name.
    is_wide = [2 * count > max(cell_counts) for count in cell_counts]
    first_wide = is_wide.index(True) if any(is_wide) else 0
    best = (0, True, -first_wide)
    for index, row in enumerate(rows):
        is_data = index > first_wide and any(NUMBER.fullmatch(cell) for cell in row)
        if not is_data:
            best = max(best, (len(keys.intersection(map(normalize_name, row))), is_wide[index], -index))
    n_matches, _, negated_index = best
    return -negated_index, n_matches


def make_unique_names(header: Sequence[str]) -> list[str]:
    """Return a distinct, non-empty name for each cell of `header`, such as 'x', 'x (2)' and 'unnamed 3'."""
    check_shape(0, len(header))
    names: dict[str, None] = {}
    duplicate_counts: Counter[str] = Counter()
    for position, cell in enumerate(header, 1):
        name = base_name = cell.strip() or f"unnamed {position}"
        while name in names:
            duplicate_counts[base_name] += 1
            name = f"{base_name} ({duplicate_counts[base_name] + 1})"
        names[name] = None
    return list(names)


def make_positional_names(n_columns: int) -> list[str]:
    """Return the names '1' to `n_columns`, for a table without a header."""
    return [str(position) for position in range(1, n_columns + 1)]
