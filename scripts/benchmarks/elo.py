"""Elo ratings and relative errors of methods over a set of tasks, as TabArena reports them."""

import math

import numpy as np
import pandas as pd

ELO_PER_LOGIT = 400 / math.log(10)
ANCHOR_RATING = 1000
MAX_ITERATIONS = 10_000


def compute_elo(errors: pd.DataFrame, anchor: str) -> pd.Series:
    """Fit a Bradley-Terry model to `errors`, with a row per task and a column per method, and rate `anchor` 1000.

    On each task, every pair of methods that both have an error plays one game, and equal errors are a draw.
    """
    values = errors.to_numpy()
    first, second = values[:, :, None], values[:, None, :]
    wins = ((first < second) + (first == second) / 2).sum(0) + 1e-6  # keeps a method without a win finite
    np.fill_diagonal(wins, 0)
    games, strengths = wins + wins.T, np.ones(len(wins))
    for _ in range(MAX_ITERATIONS):  # Zermelo's fixed-point iteration
        previous, strengths = strengths, wins.sum(1) / (games / (strengths[:, None] + strengths)).sum(1)
        strengths /= strengths[errors.columns.get_loc(anchor)]
        if np.allclose(strengths, previous, rtol=1e-9):
            break
    return pd.Series(ANCHOR_RATING + ELO_PER_LOGIT * np.log(strengths), errors.columns)


def compute_relative_errors(errors: pd.DataFrame, reference: str) -> pd.Series:
    """Return the geometric mean over the tasks of each method's error, divided by that of `reference`."""
    return np.exp(np.log(errors.div(errors[reference], axis=0)).mean())
