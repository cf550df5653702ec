"""Access to a table's columns by type: numeric, categorical (with a vocabulary) and text (with embeddings)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pairfold.data.dataset import Features, Rows

Vocabulary = list[str | None]  # None stands for a missing value
EMBEDDING_PREFIX = "\0vectors of "  # followed by a text column's name; each cell holds a sentence embedding
MAX_MAGNITUDE = 1e30  # of an encoded number, so that it is finite in float32
MIN_TREND_CORRELATION = 0.5
TREND_MARGIN = 10  # in training ranges: how far beyond that range a net follows a column with a trend


def iter_numeric_columns(rows: Rows) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the float64 values of each numeric column of `rows`."""
    for name, dtype in rows.source.dtypes.items():
        if not isinstance(dtype, pd.CategoricalDtype | pd.StringDtype) and not _is_embedding_column(name):
            yield name, rows.source[name].to_numpy(np.float64)[rows.index]


def has_trend(values: np.ndarray, times: np.ndarray | None) -> bool:
    """Return whether `values` rise or fall with `times`, so that later rows will lie outside their range."""
    return times is not None and abs(pd.DataFrame({0: values, 1: times}).corr().iat[0, 1]) > MIN_TREND_CORRELATION


def learn_vocabularies(rows: Rows, *, max_size: int | None, min_count: int = 1) -> dict[str, Vocabulary]:
    """Return, for each categorical column of `rows`, its most frequent categories in name order.

    A vocabulary has at most `max_size` categories, each with at least `min_count` rows. Missing counts as a category.
    """
    vocabularies = {}
    for name, dtype in rows.source.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            counts = np.bincount(rows.source[name].array.codes[rows.index].astype(np.int64) + 1)
            names = [None, *map(str, dtype.categories)]
            seen = np.flatnonzero(counts >= min_count).tolist()
            common = sorted(seen, key=lambda i: (-counts[i], names[i] or ""))[:max_size]
            vocabularies[name] = sorted((names[i] for i in common), key=lambda category: category or "")
    return vocabularies


def encode_categories(column: pd.Series, vocabulary: Vocabulary) -> np.ndarray:
    """Return the index in `vocabulary` of each value of `column`, or -1 if it is absent."""
    codes = {category: i for i, category in enumerate(vocabulary)}
    values = column.array
    if len(values) == 1:  # fast path that skips converting every category
        return np.array([codes.get(None if values.codes[0] < 0 else str(values[0]), -1)])
    names = [*map(str, values.categories.tolist()), None]  # pandas codes a missing value as -1
    return np.array([codes.get(name, -1) for name in names])[values.codes]


def list_text_columns(features: Features) -> list[str]:
    """Return the names of the text columns of `features`; none if it is not a table."""
    dtypes = features.dtypes.items() if isinstance(features, pd.DataFrame) else ()
    return [name for name, dtype in dtypes if isinstance(dtype, pd.StringDtype)]  # type: ignore[misc]


def drop_text_columns(features: pd.DataFrame) -> pd.DataFrame:
    """Return `features` without its text columns and their embeddings."""
    texts = list_text_columns(features)
    indices = [
        i for i, name in enumerate(features.columns.tolist()) if name not in texts and not _is_embedding_column(name)
    ]
    return features.take(indices, axis=1) if texts else features


def to_text_array(column: pd.Series) -> np.ndarray:
    """Convert `column` to an object array, with missing values as empty strings."""
    return column.to_numpy(object, na_value="")


def add_embeddings(features: pd.DataFrame, embeddings: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return `features` with a hidden column for each text column in `embeddings`, which holds a vector per row."""
    cells = {EMBEDDING_PREFIX + name: np.fromiter(rows, object, len(rows)) for name, rows in embeddings.items()}
    return features.assign(**cells)


def get_embeddings(features: pd.DataFrame, name: str, index: np.ndarray | slice = slice(None)) -> np.ndarray | None:
    """Return the embeddings of the text column `name` at the rows `index` of `features`, or None if it has none."""
    if EMBEDDING_PREFIX + name not in features:
        return None
    return np.array(features[EMBEDDING_PREFIX + name].to_numpy()[index].tolist(), np.float64)


def _is_embedding_column(name: object) -> bool:
    """Return whether `name` is a column that `add_embeddings` created."""
    return str(name).startswith(EMBEDDING_PREFIX)
