"""Detect a time column, by testing whether residuals are autocorrelated in its order."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod

import numpy as np
import pandas as pd

from pairfold.data.splitting.groups import GroupCandidate
from pairfold.data.splitting.residuals import (
    MAX_SAMPLE_ROWS,
    BinnedData,
    center_within_groups,
    compute_residual_correlation,
    select_half_of_groups,
)

MIN_TIMES = 8
MIN_AUTOCORRELATION = 0.1  # of the residuals of consecutive rows
BLOCK_ROWS = 100  # a large table is sampled in contiguous blocks, which keeps consecutive rows together


@dataclass(frozen=True)
class TimeColumn:
    """A column that may hold the time at which each row was observed."""

    name: str
    times: np.ndarray  # NaN where missing
    is_date: bool
    trend_features: Sequence[str]  # features derived from it that would absorb a drift
    columns: Sequence[str] = ()  # if the time is stored over several columns, their names
    halves: np.ndarray | None = None  # 0 or 1 per row, for cross-fitting; by default the times are halved at random


def find_time_column(
    data: BinnedData,
    time_candidates: Sequence[TimeColumn],
    group_candidates: Sequence[GroupCandidate],
    rows: np.ndarray,
    entity: GroupCandidate | None,
) -> TimeColumn | None:
    """Return the one of `time_candidates` with the most autocorrelated residuals on `rows`, or None if all are weak.

    Consecutive rows of one `entity` are not evidence, since the entity explains their similarity. A time of several
    columns is tested only if no single date suffices.
    """
    rows = np.random.default_rng(0).permutation(rows)  # file order within one time is no evidence
    excluded: list[str] = []
    supported: list[tuple[float, TimeColumn]] = []
    for is_composite in (False, True):
        candidates = [time_column for time_column in time_candidates if bool(time_column.columns) == is_composite]
        excluded += [name for time_column in candidates for name in time_column.trend_features]
        for time_column in candidates:
            correlation = _measure_autocorrelation(data, time_column, group_candidates, rows, entity, excluded)
            if correlation >= MIN_AUTOCORRELATION:  # it supersedes its own columns, which order the rows only partly
                supported = [pair for pair in supported if pair[1].name not in time_column.columns]
                supported.append((correlation, time_column))
        if any(time_column.is_date for _, time_column in supported):
            break
    return max(supported, key=lambda pair: pair[0])[1] if supported else None


def find_panel_series(group_candidates: Sequence[GroupCandidate], times: np.ndarray) -> np.ndarray | None:
    """Return each row's series code if the rows form a panel, such as stores by weeks, or else None.

    A series is identified by one or two of `group_candidates`, and has one row for most of `times`.
    """
    time_codes, distinct = pd.factorize(times, use_na_sentinel=False)
    widths = [(candidate.codes, int(candidate.codes.max()) + 2) for candidate in group_candidates]
    for columns in (*combinations(widths, 1), *combinations(widths[:20], 2)):
        if 0.95 * len(times) <= len(distinct) * prod(width - 1 for _, width in columns) <= 2 * len(times):
            series = np.ravel_multi_index([codes + 1 for codes, _ in columns], [width for _, width in columns])
            if np.count_nonzero(np.bincount(series * len(distinct) + time_codes)) >= 0.95 * len(times) > len(distinct):
                return series
    return None


def _measure_autocorrelation(
    data: BinnedData,
    time_column: TimeColumn,
    group_candidates: Sequence[GroupCandidate],
    rows: np.ndarray,
    entity: GroupCandidate | None,
    excluded: list[str],
) -> float:
    """Return the lag-1 autocorrelation of the residuals of `rows`, ordered by `time_column`.

    In a panel where that is weak, it is measured within each series. The model omits the features `excluded`.
    """
    rows = rows[~np.isnan(time_column.times[rows])]
    rows = rows[np.argsort(time_column.times[rows], kind="stable")]
    if np.count_nonzero(np.diff(time_column.times[rows])) + 1 < MIN_TIMES:
        return 0.0
    sample, series = _sample_blocks(rows), find_panel_series(group_candidates, time_column.times)
    residuals = _compute_detrended_residuals(data, time_column, sample, excluded, series)
    first = np.arange(len(sample) - 1)
    if entity is None:
        correlation = compute_residual_correlation(residuals, first, first + 1)
    else:
        changes = (np.diff(entity.codes[sample]) != 0) | (entity.codes[sample[1:]] < 0)
        correlation = compute_residual_correlation(residuals, first[changes], first[changes] + 1)
        if entity.is_likely_group:
            return correlation
        # The entity may only be a period, such as the month, within which the drift continues.
        correlation = max(
            correlation, _measure_within_runs(np.r_[0, changes.cumsum()], residuals, data.targets[sample])
        )
    if correlation < MIN_AUTOCORRELATION and series is not None:
        sample = _sample_blocks(rows[np.argsort(series[rows], kind="stable")])
        residuals = _compute_detrended_residuals(data, time_column, sample, excluded, series)
        correlation = _measure_within_runs(series[sample], residuals, data.targets[sample])
    return correlation


def _measure_within_runs(runs: np.ndarray, residuals: np.ndarray, targets: np.ndarray) -> float:
    """Return the lag-1 autocorrelation of `residuals` within each of `runs`, after subtracting the run's mean."""
    first = np.flatnonzero(np.diff(runs) == 0)
    if not np.diff(targets)[first].any():
        return 0.0
    return compute_residual_correlation(center_within_groups(residuals, runs), first, first + 1)


def _compute_detrended_residuals(
    data: BinnedData, time_column: TimeColumn, rows: np.ndarray, excluded: list[str], series: np.ndarray | None
) -> np.ndarray:
    """Return the residuals of `rows`, without their smooth trend in `time_column` unless the file is sorted by it.

    Any feature may have a smooth effect, as a signup date does. That indicates drift only in a sorted file.
    """
    groups = (time_column.times if time_column.halves is None else time_column.halves)[rows]
    residuals = data.compute_residuals(rows, groups, excluded, series)
    directions = np.sign(np.diff(time_column.times[~np.isnan(time_column.times)]))
    unsorted_fraction = min(np.mean(directions < 0), np.mean(directions > 0))
    if unsorted_fraction <= (0.1 if time_column.is_date else 0):
        return residuals
    times, degree = time_column.times[rows], 2 if time_column.is_date else 6
    curve = np.polynomial.Legendre.fit(times, data.targets[rows], degree, full=True)[0](times)
    basis = np.c_[
        np.polynomial.legendre.legvander(2 * pd.Series(times).rank(pct=True).to_numpy() - 1, degree),
        pd.Series(curve).rank(pct=True),  # the residuals are in ranks, where turning points are sharp
        select_half_of_groups(groups),  # each half was centered on its own mean
    ]
    return residuals - (basis @ np.linalg.lstsq(basis, residuals.T)[0]).T


def _sample_blocks(rows: np.ndarray) -> np.ndarray:
    """Return at most `MAX_SAMPLE_ROWS` of `rows`, in evenly spaced contiguous blocks."""
    if len(rows) <= MAX_SAMPLE_ROWS:
        return rows
    starts = np.linspace(0, len(rows) - BLOCK_ROWS, MAX_SAMPLE_ROWS // BLOCK_ROWS).astype(int)
    return rows[(starts[:, None] + np.arange(BLOCK_ROWS)).ravel()]
