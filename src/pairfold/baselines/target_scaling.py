"""Scaling of regression targets for tree libraries, which work in float32 or with fixed tolerances."""

import re

import numpy as np

from pairfold.errors import InputError

NON_NEGATIVE_LOSSES = "poisson|gamma|tweedie"
SCALE_DEPENDENT_LOSSES = "mape|percentage|msle|squaredlog|logistic|logloss|entropy|<"  # "<": the repr of a function


def compute_target_scale(targets: np.ndarray, losses: str) -> tuple[float, float]:
    """Return the origin and unit that standardise `targets`, except for what the named `losses` depend on."""
    if re.search(SCALE_DEPENDENT_LOSSES, losses, re.IGNORECASE):
        return 0.0, 1.0
    if match := re.search(NON_NEGATIVE_LOSSES, losses, re.IGNORECASE):
        if targets.min() < 0:
            raise InputError(f"the {match[0]} loss takes no negative target, and there is {targets.min():g}.")
        return 0.0, float(targets.mean()) or 1.0
    return float(targets.mean()), float(targets.std()) or 1.0
