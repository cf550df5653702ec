"""Duplicate detection for tables with free text.

A row may duplicate only another row's text, or everything except its text, so the two are compared separately.
"""

import numpy as np
import pandas as pd

from pairfold.data.dataset import Features
from pairfold.data.encoders.column_types import drop_text_columns, list_text_columns, to_text_array
from pairfold.data.splitting.duplicates import group_duplicates

MIN_TEXT_BYTES = 20  # different authors may write the same shorter text
# A text in more rows than both limits is a stock phrase, which new rows will also contain.
STOCK_PHRASE_FRACTION, STOCK_PHRASE_ROWS = 0.01, 10


def get_comparison_views(features: Features) -> dict[str, Features]:
    """Return the parts of `features` to search for near-duplicates, keyed by their suffix in `dataset.group`."""
    if not (names := list_text_columns(features)):
        return {"": features}
    non_text = drop_text_columns(features)
    return ({} if non_text.empty else {"": non_text}) | {
        f":{name}": _get_distinctive_texts(features[name]) for name in names
    }


def group_duplicate_rows_and_texts(
    features: pd.DataFrame, groups: np.ndarray | None, equal_rows: str, by_time: bool
) -> tuple[np.ndarray | None, list[str]]:
    """Merge `groups` over duplicate rows and duplicate texts of `features`, and return the new groups and notes.

    If `by_time`, duplicate texts alone merge no groups, since a real forecast would also have seen the earlier one.
    """
    names, non_text = list_text_columns(features), drop_text_columns(features)
    if not names or equal_rows == "apart":
        return group_duplicates(features, groups, equal_rows)
    if equal_rows == "auto" and _has_excess_duplicates(non_text):
        merged, notes = group_duplicates(non_text, groups)
        notes = [f"Ignoring text columns: {note}" for note in notes]
    else:
        merged, notes = group_duplicates(features, groups, equal_rows)
    if by_time:
        return merged, notes
    for name in names:
        texts = _get_distinctive_texts(features[name])
        halves = [(text[: (midpoint := _find_midpoint(text))], text[midpoint:]) for text in texts if text]
        # Texts generated from a template repeat about as often when their halves are shuffled.
        if _has_excess_duplicates(pd.DataFrame(halves)):
            if merged is groups:
                notes = []
            merged, column_notes = group_duplicates(
                [text or f" {i}" for i, text in enumerate(texts)], merged, noun="long texts"
            )
            notes += [f"Column '{name}': {note}" for note in column_notes]
    return merged, notes


def _get_distinctive_texts(column: pd.Series) -> np.ndarray:
    """Return the texts of `column` in lower case, with short texts and stock phrases replaced by ''."""
    codes, texts = pd.factorize(to_text_array(column.str.lower()))
    is_short = np.array([len(text.encode()) < MIN_TEXT_BYTES for text in texts])
    is_stock = np.bincount(codes) > max(STOCK_PHRASE_ROWS, STOCK_PHRASE_FRACTION * len(codes))
    return np.where(is_short | is_stock, "", texts)[codes]


def _find_midpoint(text: str) -> int:
    """Return the index that splits `text` in half, at a word boundary if there is one."""
    words = text.split(" ")
    return len(" ".join(words[: len(words) // 2])) or len(text) // 2


def _has_excess_duplicates(table: pd.DataFrame) -> bool:
    """Return whether `table` has more duplicate rows than chance explains."""
    return not table.empty and group_duplicates(table, None)[0] is not None
