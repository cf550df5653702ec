"""Warn about leakage across a predefined train/test split. The split itself is never changed."""

import numpy as np

from pairfold.data.splitting.strategy import SplitStrategy, is_near_setting

MEMORIZATION_WARNING = "The scores may be optimistic for a model that memorises them."
MIN_BLOCKS = 4


def has_too_few_blocks(codes: np.ndarray | None) -> bool:
    """Return whether the groups or times `codes` have too few distinct values to estimate an interval from."""
    return codes is not None and len(np.unique(codes)) < MIN_BLOCKS


def get_overlap_warnings(
    is_test: np.ndarray | None,
    strategy: SplitStrategy,
    named_groups: np.ndarray | None,
    groups: np.ndarray | None,
    times: np.ndarray | None = None,
) -> list[str]:
    """Return warnings about test rows that share a group with, duplicate or precede a training row.

    `named_groups` are the groups that `strategy` selects, and `groups` are the same after merging duplicates. `is_test`
    is None if there is no predefined split.
    """
    if is_test is None:
        return []
    shares_named_group, shares_any_group = (
        np.zeros(is_test.sum(), bool) if codes is None else np.isin(codes[is_test], codes[~is_test])
        for codes in (named_groups, groups)
    )
    relation = "nearly duplicate" if is_near_setting(strategy.group) else f"share their '{strategy.group}' with"
    masks_by_problem = {
        f"{relation} a training row. {MEMORIZATION_WARNING}": shares_named_group,
        f"duplicate a training row. {MEMORIZATION_WARNING}": shares_any_group & ~shares_named_group,
    }
    if times is not None:
        problem = f"are earlier in '{strategy.time}' than a training row, so the scores are not those of a forecast."
        masks_by_problem[problem] = times[is_test] < np.nanmax(times[~is_test])
    coverage_warnings = [
        f"The test rows span fewer than {MIN_BLOCKS} {description}. The intervals apply only to those."
        for description, codes in (("groups", groups), (f"times in '{strategy.time}'", times))
        if codes is not None and has_too_few_blocks(codes[is_test])
    ]
    return coverage_warnings + [
        f"In your split, {mask.sum():,} of the {len(mask):,} test rows {description}"
        for description, mask in masks_by_problem.items()
        if mask.any()
    ]
