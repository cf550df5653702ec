"""Write `data.json`, `folds.parquet` and `blocks.parquet`: all that statistics and reports need of the data."""

import hashlib
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from pairfold.data.splitting.folds import Fold, get_fold_design
from pairfold.errors import InputError
from pairfold.execution.run import Run
from pairfold.files import atomic_write
from pairfold.stats.fold_scores import score_dummy, score_dummy_with_random_ties
from pairfold.store.environment import describe_environment

ROLES = ("fit", "stop", "score")  # the stored names of train, validation and test


def build_run_metadata(run: Run, command: str) -> dict[str, Any]:
    """Return the contents of `data.json` for `run`, which was started by `command`."""
    dataset, task = run.dataset, run.dataset.task
    target = dataset.target_name or run.spec.dataset.arguments.get("target")
    dataset_metadata = {
        "name": dataset.name,
        "kind": dataset.kind,
        "target": None if target is None else str(target),
        "task": task.name,
        "labels": task.labels,
        "positive": task.positive,
        "rows": len(dataset),
        "excluded_rows": {reason: count for reason, count in dataset.excluded_rows.items() if count},
        "weighted": dataset.weights is not None,
        "features": dataset.feature_names,
        "fingerprint": run.spec.fingerprint,
        "notes": dataset.notes,
        "warnings": dataset.warnings,
        "suspected_leaks": dataset.suspected_leaks,
        "choices": dataset.choices,
        "shown_as": _get_ridge_display_names(run),
    }
    if run.spec.debug:
        dataset_metadata["debug"] = True
    return {
        "dataset": dataset_metadata,
        "schema": dataset.schema,
        **build_fold_metadata(run),
        "command": command,
        "environment": describe_environment(run.spec),
    }


def build_fold_metadata(run: Run) -> dict[str, Any]:
    """Return the entries of `data.json` that depend on the folds of `run`: their hashes, sizes and dummy scores."""
    run_metric = run.problem.metric
    dummy_predictions, random_tie_scores = [], []
    dummy_scores: dict[str, list[float]] = {name: [] for name in run.metrics}
    for fold in range(len(run.folds)):
        predictions = run.predict_dummy(fold)
        targets, blocks, weights = run.get_ground_truth(fold)
        dummy_predictions.append(predictions[0].tolist())
        random_tie_scores.append(score_dummy_with_random_ties(run_metric, predictions, targets, blocks, weights))
        for name, metric in run.metrics.items():
            score = score_dummy(metric, predictions, targets, None, weights)[0]
            dummy_scores[name].append(random_tie_scores[-1][0] if metric is run_metric and np.isnan(score) else score)
    _check_metric_is_defined(run, dummy_scores[run_metric.name])
    return {
        "folds_id": hash_folds(run.folds),
        "first_repeat_id": hash_folds(run.folds[: run.spec.cv.folds]),
        "design": asdict(get_fold_design(run.dataset, run.folds, run.spec.cv.folds)),
        "chance": dummy_scores,
        "guesses": dummy_predictions,
        "to_beat": random_tie_scores,
    }


def hash_folds(folds: list[Fold]) -> str:
    """Return a digest of the row indices in `folds`."""
    digest = hashlib.sha256()
    for fold in folds:
        for rows in (fold.validation, fold.test, np.array([len(fold.train)])):
            digest.update(rows.astype("<i8").tobytes())
    return digest.hexdigest()[:16]


def save_run_metadata(run: Run, metadata: dict[str, Any]) -> None:
    """Write the fold and block tables of `run`, then `metadata` as `data.json`.

    `data.json` is last, so that the tables never have fewer folds than it describes.
    """
    for name, columns in (("folds", _build_fold_columns(run)), ("blocks", _build_block_columns(run))):
        with atomic_write(run.directory.path / f"{name}.parquet") as file:
            pd.DataFrame(columns).to_parquet(file)
    run.directory.save_data(metadata)


def build_test_row_columns(run: Run, fold_indices: range) -> dict[str, np.ndarray]:
    """Return the columns `fold`, `row` and `target` for the concatenated test rows of `fold_indices`."""
    rows_by_fold, dataset = [run.folds[fold].test for fold in fold_indices], run.dataset
    rows = np.concatenate(rows_by_fold)
    return {
        "fold": np.repeat(fold_indices, [*map(len, rows_by_fold)]),
        "row": dataset.rows[rows],
        "target": dataset.task.decode(dataset.targets[rows]),
    }


def _build_fold_columns(run: Run) -> dict[str, Any]:
    """Return the columns of `folds.parquet`: the role of each row in each fold of `run`."""
    parts = [
        (fold_index, role_code, rows)
        for fold_index, fold in enumerate(run.folds)
        for role_code, rows in enumerate((fold.train, fold.validation, fold.test))
    ]
    fold_indices, role_codes, row_arrays = zip(*parts, strict=True)
    sizes = [len(rows) for rows in row_arrays]
    return {
        "fold": np.repeat(fold_indices, sizes),
        "row": run.dataset.rows[np.concatenate(row_arrays)],
        "role": pd.array(ROLES, "str").take(np.repeat(role_codes, sizes)),
    }


def _build_block_columns(run: Run) -> dict[str, np.ndarray]:
    """Return the columns of `blocks.parquet`: the target, jackknife block and weight of each test row of `run`."""
    fold_indices = range(len(run.folds))
    columns = build_test_row_columns(run, fold_indices)
    columns["block"] = np.concatenate([run.get_ground_truth(fold).blocks for fold in fold_indices])
    if run.dataset.weights is not None:
        columns["weight"] = run.dataset.weights[np.concatenate([fold.test for fold in run.folds])]
    return columns


def _check_metric_is_defined(run: Run, dummy_scores: list[float]) -> None:
    """Raise `InputError` if the per-fold `dummy_scores` show that the run's metric is defined on too few folds."""
    dataset, metric, n_folds = run.dataset, run.problem.metric, run.spec.cv.folds
    if np.isfinite(dummy_scores[: n_folds * run.min_repeats]).sum() >= min(2, n_folds):
        return
    detail = f" (rows of the rarest class: {np.bincount(dataset.targets).min()})" if dataset.task.labels else ""
    problem = "is not defined on the test rows" if n_folds == 1 else "is defined on fewer than two folds"
    if metric.is_custom:
        raise InputError(f"{metric.name} {problem}: it raises or returns NaN for a dummy prediction{detail}.")
    raise InputError(
        f"{metric.name} {problem}, since their rows hold one class or value{detail}. "
        "Use more data, fewer folds or another metric."
    )


def _get_ridge_display_names(run: Run) -> dict[str, str]:
    """Map each `logistic` model of `run` that resolved to ridge regression to its displayed name."""
    if "ridge" in run.spec.models:
        return {}
    names = [name for name, spec in run.spec.models.items() if spec.model.name == "pairfold.baselines.Ridge"]
    return {name: name.replace("logistic", "ridge", 1) for name in names}
