"""The values of `auto` in the model files of the forests and of LightGBM."""

import math
from collections.abc import Mapping
from typing import Any

from pairfold.data.dataset import Dataset

MAX_FOREST_BYTES = 4e8
ROWS_PER_TREE = 200_000  # beyond this, the memory limit would only make a tree's leaves larger
MANY_CLASSES = 12
SMALL_CLASS_ROWS = 500
MIN_TOTAL_GAIN = 0.4  # divided by the row count; 0.05 nats summed over the validation set


def get_max_trees(n_rows: int) -> int:
    """Return the number of trees of a forest on `n_rows` rows, at standard effort."""
    return 300 if n_rows <= 2000 else 150 if n_rows <= 10_000 else 100


def choose_forest_settings(dataset: Dataset, n_trees: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the value of each `auto` setting of a forest of `n_trees` on `dataset`.

    On a large table each tree gets a subsample, unless `settings` fixes `max_samples` or disables `bootstrap`.
    """
    may_subsample = settings.get("max_samples") == "auto" and settings.get("bootstrap", True) in ("auto", True)
    subsamples = may_subsample and len(dataset) > 1.5 * ROWS_PER_TREE
    n_rows, node_bytes = ROWS_PER_TREE if subsamples else len(dataset), 64 + 8 * max(1, len(dataset.task.labels))
    return {
        "n_estimators": n_trees,
        "bootstrap": subsamples or settings.get("max_samples") not in ("auto", None),
        "max_samples": ROWS_PER_TREE if subsamples else None,
        "min_samples_leaf": math.ceil(1.6 * n_rows * n_trees * node_bytes / MAX_FOREST_BYTES),
        "min_weight_fraction_leaf": min(0.5, 0.6 / len(dataset)),
        "max_features": "sqrt" if dataset.task.labels or not dataset.has_columns else 1.0,
    }


def choose_booster_settings(n_rows: int, n_classes: int) -> dict[str, Any]:
    """Return the value of each `auto` setting of LightGBM for `n_rows` rows and `n_classes` (0 for regression).

    Each round grows one tree per class, so many classes get fewer rounds at a higher learning rate. That needs
    `max_delta_step`, since a leaf that holds a rare class would otherwise overshoot.
    """
    has_many_classes = n_classes > MANY_CLASSES
    has_small_classes = has_many_classes and n_rows < SMALL_CLASS_ROWS * n_classes
    return {
        "learning_rate": 0.2 if has_many_classes else 0.05,
        "max_delta_step": 1.0 if has_many_classes else 0.0,
        "patience": 10 if has_many_classes else 50,
        "num_leaves": 8 if has_small_classes else 20,
        "max_bin": 63 if has_small_classes else 255,
        # With separable classes, the loss would keep decreasing slightly for thousands of rounds.
        "early_stopping_min_delta": MIN_TOTAL_GAIN / n_rows if n_classes else 0.0,
    }
