"""Time each interface and feature on synthetic tables against a plain pandas and scikit-learn script."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from sklearn.datasets import make_friedman1

from benchmarks.peers.sklearn_script import MATCHING_OVERRIDES, N_TRIALS
from benchmarks.printing import print_comparison_header, print_comparison_row, print_row
from benchmarks.synthetic import make_classification_table, to_frame, write_table
from benchmarks.timing import SCRIPTS_DIRECTORY, Measurement, RunMeasurement, time_pairfold, time_peer, time_python

OVERRIDES = [*MATCHING_OVERRIDES, "metric=accuracy"]
BASE_CASE, BASE_FILE = "30,000 rows, CSV", "medium.csv"
BASE_ARGUMENTS = [BASE_FILE, "--target", "y"]


def run_suite() -> None:
    """Time the file formats, table shapes, entry points and commands."""
    print_comparison_header()
    table = make_classification_table(30_000)
    peer = _time_formats_and_shapes(table)
    run = _time_entry_points(peer)
    _time_probe_and_tuning()
    _time_resume_and_report(run.run_directory, peer)
    _time_predict(run.run_directory, table)


def _time_formats_and_shapes(table: pd.DataFrame) -> Measurement:
    """Time `compare` on `table` in each file format, and on other shapes. Return the peer's time on `BASE_FILE`."""
    cases = {
        "300 rows": write_table(make_classification_table(300), "small.csv"),
        BASE_CASE: write_table(table, BASE_FILE),
        "the same, gzipped": write_table(table, "medium.csv.gz"),
        "the same, Parquet": write_table(table, "medium.parquet"),
        "the same, xlsx": write_table(table, "medium.xlsx"),
        "2,000 columns, 2,000 rows": write_table(make_classification_table(2000, n_columns=2000), "wide.csv"),
        "100 classes, 10,000 rows": write_table(make_classification_table(10_000, 10, n_classes=100), "classes.csv"),
        "50,000 categories, 150,000 rows": write_table(
            make_classification_table(150_000, 10, n_categories=50_000), "categories.csv"
        ),
    }
    peers = {case: time_peer("sklearn_script", "compare", arguments[0]) for case, arguments in cases.items()}
    for case, arguments in cases.items():
        print_comparison_row(case, time_pairfold("compare", *arguments, *OVERRIDES), peers[case])
    arguments = write_table(to_frame(*make_friedman1(30_000, noise=1, random_state=0)), "regression.csv")
    run = time_pairfold("compare", *arguments, *MATCHING_OVERRIDES)
    print_comparison_row("regression, 30,000 rows", run, time_peer("sklearn_script", "compare", arguments[0]))
    return peers[BASE_CASE]


def _time_entry_points(peer: Measurement) -> RunMeasurement:
    """Time `scripts/sweep.py` and the Python API against `peer`, and return the script's run."""
    run = time_pairfold(*BASE_ARGUMENTS, *OVERRIDES, entry_point=(SCRIPTS_DIRECTORY / "sweep.py",))
    print_comparison_row("`scripts/sweep.py`, 30,000 rows", run, peer)
    code = (
        f"import pairfold, pandas, sys; pairfold.compare(pandas.read_csv('{BASE_FILE}'), 'y', overrides=sys.argv[1:])"
    )
    print_comparison_row("the Python call, 30,000 rows", time_pairfold(*OVERRIDES, entry_point=("-c", code)), peer)
    return run


def _time_probe_and_tuning() -> None:
    """Time the `noise` probe, and tuning the MLP's learning rate and weight decay."""
    run = time_pairfold("compare", *BASE_ARGUMENTS, *OVERRIDES, "probes=[noise]")
    print_comparison_row("`probes=[noise]`", run, time_peer("sklearn_script", "noise", BASE_FILE))
    overrides = [override for override in OVERRIDES if not override.startswith(("models=", "model.C="))]
    overrides += ["model.hidden=[128,64]", "model.dropout=0", f"tune.trials={N_TRIALS}"]
    run = time_pairfold("train", *BASE_ARGUMENTS, *overrides)
    print_comparison_row(f"tuning an MLP, {N_TRIALS} trials", run, time_peer("sklearn_script", "tune", BASE_FILE))


def _time_resume_and_report(run_directory: Path, peer: Measurement) -> None:
    """Time `resume` of one model in `run_directory` against a complete rerun of `peer`, then `report`."""
    (run_directory / "logistic" / "scores.json").unlink()
    resumed = RunMeasurement(
        **vars(time_python("-m", "pairfold", "resume", run_directory)), run_directory=run_directory
    )
    print_comparison_row("`resume` with one model left; the peer starts again", resumed, peer)
    print_row("`report`", time_python("-m", "pairfold", "report", run_directory).seconds, "", "", "", "")


def _time_predict(run_directory: Path, table: pd.DataFrame) -> None:
    """Time `predict` with the models in `run_directory` on a small and a large sample of `table`."""
    time_peer("sklearn_script", "fit", BASE_FILE)
    command = ["-m", "pairfold", "predict", run_directory, "new.csv", "--model=lightgbm_stock", "--out=pairfold.csv"]
    for n_rows in (300, 1_000_000):
        new_rows = table.sample(n_rows, replace=True, random_state=0)
        write_table(new_rows, "new.csv")
        if n_rows == 300:
            time_python(*command, "--refit")  # saves the refitted model, so that neither side is timed while fitting
        peer = _attach_accuracy(time_peer("sklearn_script", "predict", "new.csv"), "peer.csv", new_rows)
        for label, options in {"one model": ["--refit"], "five fold models": []}.items():
            run = _attach_accuracy(time_python(*command, *options), "pairfold.csv", new_rows)
            print_comparison_row(f"`predict`, {n_rows:,} rows, {label}", run, peer)


def _attach_accuracy(measurement: Measurement, predictions_file: str, table: pd.DataFrame) -> Measurement:
    """Return `measurement` with the accuracy of `predictions_file` on `table` as its score."""
    accuracy = (pd.read_csv(predictions_file)["prediction"] == table["y"].to_numpy()).mean()
    return replace(measurement, stdout=f"{accuracy:.4g}")
