"""Keep exact duplicate rows on the same side of every split, for any data kind."""

import hashlib
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pandas as pd

EQUAL_ROWS_OPTIONS = ("auto", "together", "apart")
Keys: TypeAlias = pd.DataFrame | list[str]  # a table's features, or one key per row for other data kinds


def hash_rows(arrays: Iterable[np.ndarray]) -> list[str]:
    """Return the SHA-256 digest of each of `arrays`."""
    return [hashlib.sha256(np.ascontiguousarray(row).data).hexdigest() for row in arrays]


def group_duplicates(
    keys: Keys, groups: np.ndarray | None, equal_rows: str = "auto", noun: str = "rows"
) -> tuple[np.ndarray | None, list[str]]:
    """Merge `groups` so that rows with equal `keys` share a group, and return the new groups and notes.

    With `equal_rows='auto'`, the groups are unchanged if chance explains the duplicates or merging would create one
    dominant group. `noun` names the rows in the notes.
    """
    row_codes = _factorize_rows(pd.DataFrame(keys))
    if not (n_duplicates := _count_duplicates(row_codes)):
        return groups, []
    count_note = f"Duplicate {noun}: {n_duplicates:,}."
    n_by_chance, force_hint, undo_hint = 0, ".", "."
    if isinstance(keys, pd.DataFrame):
        n_by_chance = _count_duplicates(_factorize_rows(keys, np.random.default_rng(0)))
        count_note = f"Rows with duplicate features: {n_duplicates:,} ({n_by_chance:,} with each column shuffled)."
        force_hint = "; dataset.equal_rows=together keeps them on one side."
        undo_hint = "; dataset.equal_rows=apart undoes that."
    if equal_rows == "apart":
        return groups, [f"{count_note} They may straddle a split, as dataset.equal_rows=apart asks."]
    if equal_rows == "auto" and 2 * n_by_chance >= n_duplicates:
        return groups, [f"{count_note} Chance explains them, so they may straddle a split{force_hint}"]
    grouped_note = f"{count_note} Equal {noun} stay on one side of every split{undo_hint}"
    if groups is None:
        return row_codes, [grouped_note]

    n_groups = int(groups.max()) + 1
    # Each row is an edge between its group and its set of duplicates.
    components = find_connected_components(groups, n_groups + row_codes, n_groups + int(row_codes.max()) + 1)
    merged = pd.factorize(components[groups])[0]
    old_sizes, new_sizes = np.bincount(groups), np.bincount(merged)
    change = f"{len(old_sizes):,} groups into {len(new_sizes):,}, the largest with {new_sizes.max():,} rows"
    if equal_rows == "auto" and new_sizes.max() >= max(len(groups) / 4, 2 * old_sizes.max()):
        return groups, [f"{count_note} They would chain {change}, so they may straddle a split{force_hint}"]
    return merged, [grouped_note + (f" They join {change}." if len(new_sizes) < len(old_sizes) else "")]


def find_connected_components(sources: np.ndarray, destinations: np.ndarray, n_nodes: int) -> np.ndarray:
    """Return the component code of each of `n_nodes` nodes, given edges from `sources` to `destinations`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    adjacency = coo_array((np.ones(len(sources)), (sources, destinations)), shape=(n_nodes, n_nodes))
    return pd.factorize(connected_components(adjacency, directed=False)[1])[0]


def _factorize_rows(table: pd.DataFrame, shuffle_rng: np.random.Generator | None = None) -> np.ndarray:
    """Return a code per row of `table`, shared by equal rows. With `shuffle_rng`, shuffle each column first."""
    row_codes, capacity = np.zeros(len(table), np.int64), 1
    # Renumbering is slow, so it waits until the rows may all be distinct, or another column could overflow the codes.
    max_capacity = min(10 * len(table) ** 2, 2**62 // (len(table) + 1))
    for position, (_, series) in enumerate(table.items(), 1):
        codes, uniques = pd.factorize(series, use_na_sentinel=False)
        row_codes = row_codes * len(uniques) + (shuffle_rng.permutation(codes) if shuffle_rng else codes)
        capacity *= len(uniques)
        if capacity > max_capacity or len(uniques) == len(table) or position == table.shape[1]:
            row_codes, distinct = pd.factorize(row_codes)
            if (capacity := len(distinct)) == len(table):
                break
    return row_codes


def _count_duplicates(row_codes: np.ndarray) -> int:
    """Count the rows whose code in `row_codes` repeats that of an earlier row."""
    return len(row_codes) - int(row_codes.max()) - 1
