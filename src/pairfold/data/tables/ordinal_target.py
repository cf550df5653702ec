"""Decide whether a target of a few integers is ordinal, such as a rating or a count, or holds class codes."""

import numpy as np
import pandas as pd

MIN_DISTINCT_VALUES = 5  # fewer classes are often monotonic by chance
MIN_TREND_FRACTION = 0.8  # of the between-class variance that a linear trend must explain
MAX_ROWS = 20_000


def is_ordinal(features: pd.DataFrame, values: np.ndarray) -> bool:
    """Return whether the class means of `features` follow a linear trend in the target `values`."""
    step = len(values) // MAX_ROWS + 1
    features, values = features[::step], values[::step]
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < MIN_DISTINCT_VALUES or np.median(np.diff(distinct)) != 1:
        return False
    low_cardinality = [name for name in features.select_dtypes("category") if features[name].nunique() <= 30]
    table = features.select_dtypes("number").rank()
    if low_cardinality:
        table = table.join(pd.get_dummies(features[low_cardinality], dtype=float), rsuffix="_")
    table = ((table - table.mean()) / table.std()).fillna(0)
    means = table.groupby(values).mean().to_numpy() * np.sqrt(counts)[:, None]  # each is about 1 by chance
    trend = (distinct - values.mean()) * np.sqrt(counts)
    between_variance, trend_variance = (means**2).sum(0), (trend @ means) ** 2 / (trend @ trend)
    is_informative = between_variance > 4 * len(distinct)
    excess_trend = (trend_variance[is_informative] - 1).sum()
    excess_between = (between_variance[is_informative] - len(distinct) + 1).sum()
    return bool(is_informative.any() and excess_trend >= MIN_TREND_FRACTION * excess_between)
