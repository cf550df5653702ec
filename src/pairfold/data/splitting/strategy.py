"""Resolve `dataset.time=auto` and `dataset.group=auto`: to time order, else a group column, else near-duplicates."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pairfold.data.dataset import Features
from pairfold.data.splitting.duplicates import Keys, group_duplicates
from pairfold.data.splitting.groups import GroupCandidate, find_group_column
from pairfold.data.splitting.near_duplicates import find_duplicate_radius, group_within_radius
from pairfold.data.splitting.residuals import BinnedData, can_split
from pairfold.data.splitting.row_embedding import embed_rows
from pairfold.data.splitting.text_duplicates import get_comparison_views
from pairfold.data.splitting.time_order import TimeColumn, find_time_column
from pairfold.errors import InputError

AUTO = "auto"
NEAR_PREFIX = "near:"  # dataset.group=near:DISTANCE or near:DISTANCE:TEXT_COLUMN


@dataclass
class SplitStrategy:
    """The resolved values of `dataset.group` and `dataset.time`. The loader reads the columns that they name."""

    group: str | None
    time: str | None
    resolved: dict[str, str | None] = field(default_factory=dict)
    explanations: list[str] = field(default_factory=list)
    near_duplicate_groups: np.ndarray | None = None  # a code per row, if grouping by near-duplicates

    def resolve_setting(self, key: str, value: str, explanation: str) -> "SplitStrategy":
        """Set the setting `key` to `value`, record `explanation` for the report, and return self."""
        setattr(self, key, value)
        self.resolved[key] = value
        self.explanations.append(f"{explanation} To undo that: dataset.{key}=null")
        return self


def choose_split_strategy(
    features: Features,
    targets: np.ndarray,
    keys: Keys,
    *,
    group: str | None,
    time: str | None = None,
    group_candidates: Sequence[GroupCandidate] = (),
    time_candidates: Sequence[TimeColumn] = (),
    user_groups: np.ndarray | None = None,
    date_features: Collection[str] = (),
    integer_codes: Collection[str] = (),
) -> SplitStrategy:
    """Resolve the settings `group` and `time` by testing `features` and `targets` for dependence between rows.

    `keys` identify duplicate rows. `user_groups` are the codes of a group column that the user named, and
    `date_features` are the features derived from dates. `integer_codes` are categorical features that were written as
    numbers. Rows of `features` and `keys` beyond `len(targets)` are a predefined test set, which only duplicate
    detection sees.
    """
    resolved: dict[str, str | None] = {key: None for key, value in (("group", group), ("time", time)) if value == AUTO}
    strategy = SplitStrategy(resolved.get("group", group), resolved.get("time", time), resolved)
    if is_near_setting(group):
        user_groups = strategy.near_duplicate_groups = _group_near_duplicates(
            _restore_numbers(features, integer_codes), str(group)
        )
    # In a time series split, a recurring entity is a feature. A few groups cannot be split by time as well.
    should_detect_group = group == AUTO and strategy.time is None
    should_detect_time = (
        time == AUTO and bool(time_candidates) and (user_groups is None or can_split(user_groups, targets))
    )
    if not (should_detect_group or should_detect_time):
        return strategy

    duplicate_codes, _ = group_duplicates(keys, None)  # duplicates are trivially dependent, so they count once
    distinct = np.arange(len(features)) if duplicate_codes is None else np.unique(duplicate_codes, return_index=True)[1]
    rows, has_test_rows = distinct[distinct < len(targets)], len(features) > len(targets)
    subject, placement = ("Validation sets are", "together") if has_test_rows else ("Folds are", "in one fold")
    if group_candidates or should_detect_time:
        data = BinnedData.from_features(features[: len(targets)], targets, date_features)
        if user_groups is None:
            entity, reason = find_group_column(data, group_candidates, rows)
        else:
            entity, reason = GroupCandidate("", "", user_groups, is_likely_group=True), ""
        if should_detect_time and (
            time_column := find_time_column(data, time_candidates, group_candidates, rows, entity)
        ):
            explanation = (
                f"{subject} in time order by '{time_column.name}', since residuals are autocorrelated in time."
            )
            return strategy.resolve_setting("time", time_column.name, explanation)
        if should_detect_group and entity:
            explanation = f"{subject} grouped by {entity.description}, since rows in one group {reason}."
            return strategy.resolve_setting("group", entity.name, explanation)
    if not should_detect_group:
        return strategy

    for suffix, view in get_comparison_views(_restore_numbers(features, integer_codes)).items():
        points = embed_rows(view)
        if not (radius := find_duplicate_radius(points[distinct])):
            continue
        groups = group_within_radius(points, radius)
        if can_split(groups[: len(targets)], targets):
            strategy.near_duplicate_groups = groups
            n_duplicates = len(groups) - groups.max() - 1
            explanation = f"Near-duplicates stay {placement}, since {n_duplicates:,} rows nearly equal another."
            return strategy.resolve_setting("group", f"{NEAR_PREFIX}{radius}{suffix}", explanation)
    return strategy


def is_near_setting(group: str | None) -> bool:
    """Return whether the `dataset.group` value `group` has the form `near:DISTANCE`."""
    return str(group).startswith(NEAR_PREFIX)


def _restore_numbers(features: Features, integer_codes: Collection[str]) -> Features:
    """Return `features` with the categorical columns `integer_codes` as numbers, for measuring distances.

    Only some codes have a name that reveals them. As categories they would set rows far apart, and so make rows that
    differ only in the remaining codes look like near-duplicates.
    """
    numbers = {
        name: np.append(pd.to_numeric(features[name].cat.categories, errors="coerce"), np.nan)[features[name].cat.codes]
        for name in integer_codes
    }
    return features.assign(**numbers) if numbers else features


def _group_near_duplicates(features: Features, group: str) -> np.ndarray:
    """Return a group code for each row of `features`, for the setting `group` of the form `near:DISTANCE[:COLUMN]`."""
    views = get_comparison_views(features)
    distance_text, colon, column = group.removeprefix(NEAR_PREFIX).partition(":")
    if colon and colon + column not in views:
        raise InputError(f"dataset.group={group} needs '{column}' to be one of dataset.texts.")
    try:
        distance = float(distance_text)
    except ValueError:
        distance = np.nan
    if not 0 < distance < 1:
        raise InputError(f"dataset.group={group} needs a distance between 0 and 1, as in {NEAR_PREFIX}0.05.")
    return group_within_radius(embed_rows(views.get(colon + column, next(iter(views.values())))), distance)
