"""Measure how time and peak memory grow with the number of rows and classes."""

import numpy as np
import pandas as pd

from benchmarks.peers.reference import BUNDLED_DATA_DIRECTORY
from benchmarks.peers.sklearn_script import MATCHING_OVERRIDES
from benchmarks.printing import print_comparison_header, print_comparison_row, print_header, print_row
from benchmarks.synthetic import make_classification_table, write_table
from benchmarks.timing import time_pairfold, time_peer, time_python

SHORT_RUN_OVERRIDES = [
    "models=[wave_mlp,mlp,logistic,extra_trees,lightgbm]",
    "trainer.max_epochs=2",
    "model.n_estimators=100",
]


def run_suite() -> None:
    """Measure `compare` and `predict` on tables of up to a million rows."""
    adult = pd.read_csv(BUNDLED_DATA_DIRECTORY / "adult.csv.gz").rename(columns={"income": "y"})
    tenfold = pd.concat([adult] * 10)
    # Without this jitter, the duplicates would be grouped.
    tenfold["fnlwgt"] += np.random.default_rng(0).integers(1000, size=len(tenfold))
    cases = {
        "Adult": write_table(adult, "adult.csv"),
        "Adult, ten times": write_table(tenfold, "tenfold.csv"),
        "100,000 x 30": write_table(make_classification_table(100_000), "100000.csv"),
        "1,000,000 x 30": write_table(make_classification_table(1_000_000), "1000000.csv"),
    }
    title = "default models and `mlp`; 2 epochs, 100 rounds or trees"
    print_header(title, "s", "GB", "wave_mlp, ms per epoch", "mlp, ms per epoch")
    for case, arguments in cases.items():
        run = time_pairfold("compare", *arguments, *SHORT_RUN_OVERRIDES, track_memory=True)
        print_row(case, run.seconds, run.gigabytes, *map(run.compute_ms_per_epoch, ("wave_mlp", "mlp")))

    print_header("default models, 10,000 rows", "s", "each model's seconds", "scores")
    for n_classes in (5, 50, 500):
        arguments = write_table(make_classification_table(10_000, 10, n_classes), "classes.csv")
        run = time_pairfold("compare", *arguments, "metric=log_loss")
        model_seconds = ", ".join(f"{name} {model['seconds']:.3g}" for name, model in run.result["models"].items())
        print_row(f"{n_classes} classes", run.seconds, model_seconds, run.format_scores())

    print_comparison_header()
    run = time_pairfold("compare", *cases["1,000,000 x 30"], *MATCHING_OVERRIDES, "metric=accuracy")
    print_comparison_row("1,000,000 rows", run, time_peer("sklearn_script", "compare", "1000000.csv"))

    print_header("`predict`", "s", "GB")
    run_directory = time_pairfold("train", *cases["100,000 x 30"], "trainer.max_epochs=1").run_directory
    for file in ("100000.csv", "1000000.csv"):
        measurement = time_python("-m", "pairfold", "predict", run_directory, file, "--out=out.csv", track_memory=True)
        print_row(file, measurement.seconds, measurement.gigabytes)
