"""Parse categorical columns. Values that differ only in case, spacing, a final full stop or .0 are one category."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pairfold.data.io.cells import Column

TRUE_TOKENS = ("1", "yes", "true", "y", "t")
FALSE_TOKENS = ("0", "no", "false", "n", "f", "-1")
BOOLEAN_VALUES = dict.fromkeys(TRUE_TOKENS, 1) | dict.fromkeys(FALSE_TOKENS, 0)
# (letter, the word that it abbreviates, the initial of the opposite word)
BOOLEAN_INITIALS = (("y", "yes", "n"), ("n", "no", "y"), ("t", "true", "f"), ("f", "false", "t"))


def parse_labels(column: Column, known: Sequence[str] = (), cased: bool = False) -> pd.Categorical:
    """Parse `column` as a Categorical. Only a blank cell is missing, and matching is case-sensitive if `cased`.

    The categories are `known`, followed by any others in their most frequent spelling.
    """
    encoded = column.dictionary_array
    row_indices = encoded.indices.fill_null(-1).to_numpy()
    text, known_labels = _strip_zero_decimals(encoded.dictionary), pa.array(known, pa.string())
    keys = normalize_label_array(text, cased)
    exact_positions = pc.index_in(encoded.dictionary, known_labels)
    normalized_positions = pc.index_in(keys, normalize_label_array(known_labels, cased))
    codes = pc.coalesce(exact_positions, normalized_positions).fill_null(-1).to_numpy().copy()

    counts = np.bincount(row_indices + 1, minlength=len(text) + 1)[1:]
    spellings = pa.table({"key": keys, "negated_count": -counts, "text": text, "index": np.arange(len(text))})
    unknown = spellings.filter(codes < 0).sort_by([(name, "ascending") for name in ("key", "negated_count", "text")])
    new_codes = unknown["key"].combine_chunks().dictionary_encode().indices.to_numpy()
    codes[unknown["index"].to_numpy()] = len(known_labels) + new_codes
    new_labels = unknown["text"].combine_chunks().filter(np.diff(new_codes, prepend=-1) > 0)  # the first of each key
    categories = pd.Index(pa.concat_arrays([known_labels, new_labels]).to_pandas(), dtype="str")
    return pd.Categorical.from_codes(np.append(codes, -1)[row_indices], categories)


def merge_boolean_labels(labels: pd.Categorical) -> pd.Categorical:
    """Merge `labels` into the most frequent spellings of true and false. Return non-boolean labels unchanged."""
    keys = normalize_labels(labels.categories.tolist())
    initials = {key[0] for key in keys}
    has_unpaired_letter = any(
        letter in keys and word not in keys and opposite not in initials for letter, word, opposite in BOOLEAN_INITIALS
    )
    # -1, 0, 1 and T, F, N are three classes each.
    if not set(keys) <= {*TRUE_TOKENS, *FALSE_TOKENS} or {"0", "-1"} <= set(keys) or has_unpaired_letter:
        return labels
    is_true = np.isin(keys, TRUE_TOKENS)
    by_frequency = np.argsort(-np.bincount(labels.codes), kind="stable")
    merged_codes = np.array([by_frequency[is_true[by_frequency] == value][0] for value in is_true])
    return pd.Categorical.from_codes(merged_codes[labels.codes], labels.categories).remove_unused_categories()


def parse_booleans(labels: Sequence[str]) -> np.ndarray:
    """Map each of `labels` to 1 if it is a spelling of true, 0 if it is one of false, and otherwise NaN."""
    return np.array([BOOLEAN_VALUES.get(key, np.nan) for key in normalize_labels(labels)], float)


def normalize_label_array(text: pa.Array, cased: bool = False) -> pa.Array:
    """Map `text` to keys that are equal for all spellings of one category. Letter case is preserved if `cased`."""
    keys = pc.utf8_normalize(text, "NFKC")
    keys = keys if cased else pc.utf8_lower(keys)
    keys = pc.utf8_trim_whitespace(pc.replace_substring_regex(keys, r"\s+", " "))
    keys = pc.replace_substring_regex(_strip_zero_decimals(keys), r"^(-?\d+),(\d+)$", r"\1.\2")
    return pc.replace_substring_regex(keys, r"^0+(\d+)$|(\pL)\.$", r"\1\2")


def normalize_labels(labels: Sequence[str]) -> list[str]:
    """Return the case-insensitive keys of `labels`, as `normalize_label_array` computes them."""
    return normalize_label_array(pa.array(labels, pa.string())).to_pylist()


def _strip_zero_decimals(text: pa.Array) -> pa.Array:
    """Rewrite integers in `text` such as 3.0 or 3,00 as 3."""
    return pc.replace_substring_regex(text, r"^(-?\d+)[.,]00?$", r"\1")
