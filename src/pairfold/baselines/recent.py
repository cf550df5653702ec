"""A naive forecasting baseline: each entity's last value, or its moving average."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from pairfold.data.tables.split_keys import list_group_candidates
from pairfold.errors import InputError, format_suggestion

TIME_COLUMN = "\0time"  # the column of timestamps in the input of `fit`
WINDOWS = (1, 2, 4, 8, 16, 32, 64, 256, np.inf)
PRIOR_COUNTS = (0.1, 1.0, 10.0)  # pseudo-counts of the overall class frequencies, so that no probability is 0
BACKTEST_QUANTILES = (0.4, 0.6, 0.8, 1.0)  # of the training rows; each backtest forecasts from one to the next
MAX_ENTITY_COLUMNS = 2  # such as a store and a product
MIN_RELATIVE_GAIN = 0.02  # in backtest loss, for adding an entity column
MAX_SEARCH_ROWS = 100_000


def find_entity_columns(features: Any) -> list[str]:
    """Return the categorical or integer columns of `features` whose values recur, and so may identify an entity."""
    if not isinstance(features, pd.DataFrame):
        return []
    columns: dict[Any, Any] = {
        name: column.array if isinstance(column.dtype, pd.CategoricalDtype) else column.to_numpy()
        for name, column in features.items()
    }
    candidates = list_group_candidates(columns, [])
    return [candidate.name for candidate in candidates if 0 < candidate.codes.max() < len(features) / 2]


class RecentMean(BaseEstimator):
    """Predicts the mean target over the last `window` timestamps of the entity that the columns `by` identify.

    `auto` values are chosen by rolling-origin backtests within the training rows.
    """

    def __init__(self, task: str, by: str | Sequence[str] = "auto", window: int | str = "auto") -> None:
        self.task, self.by, self.window = task, by, window

    @staticmethod
    def attach_times(features: Any, dataset_features: Any, times: np.ndarray) -> pd.DataFrame:
        """Return the candidate entity columns of `features`, plus `times` in `TIME_COLUMN`.

        Defining this method declares that the estimator requires time-ordered folds. The columns are selected from
        `dataset_features`, since a probe may have changed the values in `features`.
        """
        names = find_entity_columns(dataset_features)
        return (features[names] if names else pd.DataFrame()).assign(**{TIME_COLUMN: times})

    def check_data(self, features: Any, n_classes: int) -> None:
        """Raise `InputError` if `window` is invalid, or `by` names a column of `features` that is no entity column."""
        if self.window not in ("auto", "all") and not (type(self.window) is int and self.window > 0):
            raise InputError(f"model.window is {self.window!r}, but must be a positive integer, all or auto.")
        candidates = find_entity_columns(features)
        for name in self._configured_columns:
            if name not in candidates:
                suggestion = format_suggestion(name, candidates)
                raise InputError(f"model.by: '{name}' is not a feature whose values recur. {suggestion}")

    def fit(self, X: pd.DataFrame, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        """Choose the entity columns and the window, and compute each entity's forecast from `X` and `y`."""
        order = np.argsort(X[TIME_COLUMN].to_numpy(), kind="stable")[: X[TIME_COLUMN].count()]  # drops missing times
        X, y = X.iloc[order], y[order]
        weights = np.ones(len(y)) if sample_weight is None else sample_weight[order]
        self.classes_ = np.empty(0, int) if self.task == "regression" else np.unique(y)
        if len(self.classes_):
            y = np.searchsorted(self.classes_, y)
        if self.by == "auto":
            latest = slice(-MAX_SEARCH_ROWS, None)
            self.by_ = self._select_entity_columns(X[latest], y[latest], weights[latest])
        else:
            self.by_ = self._configured_columns
        _, window, prior_count = self._search_window(X, y, weights, self.by_)
        entities, self.keys_ = pd.factorize(_hash_entities(X, self.by_))
        history = _History.from_rows(entities, X[TIME_COLUMN].to_numpy(), y, weights, len(self.classes_))
        # The forecast for each entity. The extra last row is for unseen entities.
        self.levels_ = history.compute_forecasts(window, prior_count, len(self.keys_) + 1)
        self.chosen_ = {"by": self.by_, "window": "all" if window == np.inf else window}
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the regression forecast for the entity of each row of `X`."""
        return self.predict_proba(X)[:, 0]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the class probabilities for the entity of each row of `X`."""
        return self.levels_[pd.Index(self.keys_).get_indexer(pd.Index(_hash_entities(X, self.by_)))]

    def to_arrays(self) -> dict[str, Any]:
        """Return the fitted state, for `np.savez`."""
        return {key: getattr(self, key) for key in ("task", "by_", "keys_", "levels_", "classes_")}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Restore a fitted model from the `arrays` that `to_arrays` returned."""
        model = cls(str(arrays.pop("task")))
        model.by_ = arrays["by_"].tolist()
        model.keys_, model.levels_, model.classes_ = arrays["keys_"], arrays["levels_"], arrays["classes_"]
        return model

    @property
    def _configured_columns(self) -> list[str]:
        if isinstance(self.by, list | tuple):
            return [str(name) for name in self.by]
        return [] if self.by in ("auto", None) else [str(self.by)]

    def _select_entity_columns(self, X: pd.DataFrame, y: np.ndarray, weights: np.ndarray) -> list[str]:
        """Select the entity columns of `X` by greedy forward selection on the backtest loss."""
        selected: list[str] = []
        loss = self._search_window(X, y, weights, selected)[0]
        for _ in range(MAX_ENTITY_COLUMNS):
            candidates = X.columns.drop([TIME_COLUMN, *selected])
            losses = {name: self._search_window(X, y, weights, [*selected, name])[0] for name in candidates}
            if not losses or min(losses.values()) >= loss * (1 - MIN_RELATIVE_GAIN):
                break
            loss = min(losses.values())
            selected.append(min(losses, key=losses.__getitem__))
        return selected

    def _search_window(
        self, X: pd.DataFrame, y: np.ndarray, weights: np.ndarray, by: list[str]
    ) -> tuple[float, float, float]:
        """Return the lowest backtest loss for the entity columns `by`, with its window and prior count.

        Ties go to the longest window.
        """
        entities, keys = pd.factorize(_hash_entities(X, by))
        n_classes, times = len(self.classes_), X[TIME_COLUMN].to_numpy()
        windows = WINDOWS[::-1] if self.window == "auto" else [np.inf if self.window == "all" else int(self.window)]
        losses = dict.fromkeys(product(windows, PRIOR_COUNTS if n_classes else [0.0]), 0.0)
        for future in _iter_backtest_slices(times):
            past = slice(future.start)
            history = _History.from_rows(entities[past], times[past], y[past], weights[past], n_classes)
            for setting in losses:
                forecasts = history.compute_forecasts(*setting, len(keys))
                if n_classes:
                    losses[setting] -= (weights[future] * np.log(forecasts[entities[future], y[future]])).sum()
                else:
                    losses[setting] += (weights[future] * np.square(forecasts[entities[future], 0] - y[future])).sum()
        best_setting = min(losses, key=losses.__getitem__)
        return losses[best_setting], *best_setting


@dataclass
class _History:
    """Rows in time order. A row's age is the number of later timestamps, for its entity or over all rows."""

    entities: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    n_classes: int
    entity_ages: np.ndarray
    overall_ages: np.ndarray

    @classmethod
    def from_rows(
        cls, entities: np.ndarray, times: np.ndarray, targets: np.ndarray, weights: np.ndarray, n_classes: int
    ) -> Self:
        """Build the history of rows that are sorted by `times`."""
        overall_ages = _compute_ages(np.zeros_like(entities), times)
        return cls(entities, targets, weights, n_classes, _compute_ages(entities, times), overall_ages)

    def compute_forecasts(self, window: float, prior_count: float, n_entities: int) -> np.ndarray:
        """Return each entity's mean over `window`, with shape (n_entities, n_classes or 1).

        An entity without rows gets the recent mean of all rows. Class frequencies are smoothed with `prior_count`.
        """
        n_classes = self.n_classes
        in_overall_window, in_window = self.overall_ages < window, self.entity_ages < window
        entities, targets, weights = self.entities[in_window], self.targets[in_window], self.weights[in_window]
        counts = np.bincount(entities, weights, n_entities)[:, None]
        if not n_classes:
            sums = np.bincount(entities, weights * targets, n_entities)[:, None]
            overall_mean = np.average(self.targets[in_overall_window], weights=self.weights[in_overall_window])
            return np.where(counts, sums / np.where(counts, counts, 1), overall_mean)
        all_time_prior = (np.bincount(self.targets, self.weights, n_classes) + 1) / (self.weights.sum() + n_classes)
        recent_counts = np.bincount(self.targets[in_overall_window], self.weights[in_overall_window], n_classes)
        recent_prior = (recent_counts + prior_count * all_time_prior) / (recent_counts.sum() + prior_count)
        sums = np.bincount(entities * n_classes + targets, weights, n_entities * n_classes).reshape(-1, n_classes)
        return (sums + prior_count * recent_prior) / (counts + prior_count)


def _compute_ages(entities: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return, for each row, the number of distinct later `times` of its entity in `entities`."""
    order = np.argsort(entities, kind="stable")
    time_ranks = np.empty(len(order), int)
    time_ranks[order] = np.r_[0, np.diff(times[order]) != 0].cumsum()
    last_ranks = np.zeros(entities.max() + 1, int)
    np.maximum.at(last_ranks, entities, time_ranks)
    return last_ranks[entities] - time_ranks


def _iter_backtest_slices(times: np.ndarray) -> Iterator[slice]:
    """Return the rows that each backtest forecasts, given sorted `times`. Equal timestamps stay in one slice."""
    bounds = np.searchsorted(times, times[(np.array(BACKTEST_QUANTILES) * (len(times) - 1)).astype(int)], "right")
    return map(slice, bounds[:-1], bounds[1:])


def _hash_entities(X: Any, by: list[str]) -> np.ndarray:
    """Hash the columns `by` of each row of `X`. An entity has the same hash in any file."""
    if not by:
        return np.zeros(len(X), np.uint64)
    numeric_dtypes = {name: np.float64 for name in by if not isinstance(X[name].dtype, pd.CategoricalDtype)}
    return pd.util.hash_pandas_object(X[by].astype(numeric_dtypes), index=False).to_numpy()
