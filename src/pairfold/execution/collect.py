"""Merge the per-fit records of a model into its result files."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pairfold.data.kind import get_data_kind
from pairfold.execution.image_diagnostics import save_image_diagnostics
from pairfold.execution.metadata import build_test_row_columns
from pairfold.execution.run import Run
from pairfold.files import atomic_write, read_json, write_json, write_text
from pairfold.store.fits import Fit, Record, build_curves_table, transpose_records


def merge_fit_records(run: Run, model: str) -> None:
    """Append the fits of `model` to its result files, after any earlier repeats. Do nothing if a fit is missing.

    `scores.json` is written last, and marks the model as finished.
    """
    fits = run.list_unmerged_fits(model)
    if not fits or not all(fit.path.exists() for fit in fits):
        return
    directory, dataset = run.directory.get_model_directory(model), run.dataset
    folds = range(fits[0].fold, fits[-1].fold + 1)
    records, predictions, probe_scores = _load_fits(fits)

    _append_parquet(
        directory / "predictions.parquet", _build_predictions_table(run, folds, records, predictions), folds
    )
    if get_data_kind(dataset.kind).make_thumbnails and dataset.task.labels and folds.start == 0:
        filters = fits[0].load()[1].get("filters")
        test_rows = np.concatenate([run.folds[fold].test for fold in folds])
        save_image_diagnostics(directory / "pictures.npz", dataset, test_rows, np.concatenate(predictions), filters)
    if run.spec.models[model].kind == "net":
        curves = build_curves_table([record["curves"] for record in records], folds)
        _append_parquet(directory / "curves.parquet", curves, folds)
    trials = [
        {"fold": fold, **trial}
        for fold, record in zip(folds, records, strict=True)
        for trial in record.get("trials", ())
    ]
    if trials:
        _append_trials(directory / "trials.csv", pd.DataFrame(trials), folds)

    scores = _build_scores(records, probe_scores)
    if folds.start:
        scores = _concatenate_scores(read_json(directory / "scores.json"), scores, folds)
    if run.directory.read_unsaved_reason(model):  # an incomplete set of fold models cannot predict
        shutil.rmtree(run.directory.get_fold_model_directory(model, 0).parent, ignore_errors=True)
    write_json(directory / "scores.json", scores)
    shutil.rmtree(directory / "parts")


def _load_fits(fits: list[Fit]) -> tuple[list[Record], list[np.ndarray], dict[str, list[Record]]]:
    """Return the records and predictions of the unprobed `fits`, and the per-fold scores of each probe."""
    records, predictions = [], []
    probe_scores: dict[str, list[Record]] = {}
    for fit in fits:
        record, arrays = fit.load()
        for probe, scores in record.pop("probes").items():
            probe_scores.setdefault(probe, []).append(scores)
        if not fit.probe:
            records.append(record)
            predictions.append(arrays["predictions"])
    return records, predictions, probe_scores


def _build_predictions_table(
    run: Run, folds: range, records: list[Record], predictions: list[np.ndarray]
) -> pd.DataFrame:
    """Return one row for each test row of `folds`, classified with the decision thresholds in its fold's record."""
    fold_columns = []
    for record, fold_predictions in zip(records, predictions, strict=True):
        thresholds = record["details"].get("cut")
        fold_columns.append(run.dataset.task.to_columns(fold_predictions, np.array(thresholds) if thresholds else None))
    columns = {name: np.concatenate([chunk[name] for chunk in fold_columns]) for name in fold_columns[0]}
    return pd.DataFrame(build_test_row_columns(run, folds) | columns)


def _build_scores(records: list[Record], probe_scores: dict[str, list[Record]]) -> dict[str, Any]:
    """Return the contents of `scores.json`, in which each list has one entry for each of `records`."""
    scores: dict[str, Any] = {
        "without_blocks": [record["scores"].pop("without_blocks", None) for record in records],
        "scores": transpose_records([record["scores"] for record in records]),
        "fold_seconds": [record["seconds"] for record in records],
        "details": transpose_records([record["details"] for record in records]),
        "probes": {probe: transpose_records(fold_scores) for probe, fold_scores in probe_scores.items()},
    }
    if "stacked" in scores["details"]:
        scores["details"]["stacked"] = False not in scores["details"]["stacked"]
    return scores


def _append_parquet(path: Path, table: pd.DataFrame, folds: range) -> None:
    """Write `table` to `path`, after the stored rows of the folds before `folds`."""
    if folds.start:  # an interrupted attempt may have appended `folds` already
        table = pd.concat([pd.read_parquet(path, filters=[("fold", "<", folds.start)]), table], ignore_index=True)
    with atomic_write(path) as file:
        table.to_parquet(file)


def _append_trials(path: Path, trials: pd.DataFrame, folds: range) -> None:
    """Write `trials` to the CSV file `path`, after the stored rows of the folds before `folds`."""
    if folds.start and path.exists():
        stored = pd.read_csv(path, dtype=str, keep_default_na=False)
        trials = pd.concat([stored[stored["fold"].astype(int) < folds.start], trials])
    write_text(path, trials.to_csv(index=False))


def _concatenate_scores(stored: Any, new: Any, folds: range) -> Any:
    """Concatenate the per-fold lists nested in `stored` and `new`. A list that either lacks is padded with None."""
    if isinstance(stored, dict):
        return {key: _concatenate_scores(stored.get(key), new.get(key), folds) for key in stored | new}
    if isinstance(stored, bool):
        return stored and new
    return (stored or [None] * folds.start) + (new or [None] * len(folds))
