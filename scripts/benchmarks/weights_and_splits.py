"""Time sample weights, a test file, balanced classes and a log target against a script with the same estimators."""

import numpy as np
from sklearn.datasets import make_friedman1

from benchmarks.peers.sklearn_script import MATCHING_OVERRIDES
from benchmarks.printing import print_comparison_header, print_comparison_row
from benchmarks.synthetic import make_classification_table, to_frame, write_table
from benchmarks.timing import time_pairfold, time_peer

SIZES = (5_000, 50_000)
OVERRIDES = [
    *(override for override in MATCHING_OVERRIDES if not override.startswith("cv.")),
    "dataset.test=test.csv",
    "dataset.weight=w",
]


def run_suite(sizes: tuple[int, ...] = SIZES) -> None:
    """Time each case on a table of each of `sizes` rows, of which a fifth is the test set."""
    print_comparison_header()
    for n_rows in sizes:
        x, y = make_friedman1(n_rows, noise=1, random_state=0)
        binary, skewed = make_classification_table(n_rows), to_frame(x.round(4), np.exp(y / 5).round(4))
        cases = {
            "weights and a test file": (binary, "plain", ["metric=roc_auc"]),
            "the same, with balanced classes": (binary, "balanced", ["metric=roc_auc", "class_weight=balanced"]),
            "the same, with a log target": (skewed, "log", ["metric=rmse", "log_target=true"]),
        }
        n_train = n_rows * 4 // 5
        for case, (table, peer_mode, overrides) in cases.items():
            table = table.assign(w=np.random.default_rng(0).lognormal(size=n_rows).round(4))
            arguments = write_table(table[:n_train], "train.csv")
            write_table(table[n_train:], "test.csv")
            run = time_pairfold("compare", *arguments, *OVERRIDES, *overrides)
            print_comparison_row(f"{case}, {n_rows:,} rows", run, time_peer("sklearn_weighted", peer_mode))
