"""Save and load a fitted model: a fold model, or the model that `predict` refits on all rows."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from pairfold.data.dataset import Rows
from pairfold.errors import ModelError, is_disk_full
from pairfold.files import read_json, write_json, write_text
from pairfold.spec.model import ModelSpec, NetSpec
from pairfold.store.environment import get_package_versions
from pairfold.store.manifest import list_files, write_manifest
from pairfold.store.migrations import map_moved_imports
from pairfold.store.objects import find_object_keys, pickle_with_user_code
from pairfold.store.run_directory import RunDirectory
from pairfold.store.trust import is_built_in, require_trusted
from pairfold.training.base import FitRequest, FitResult, Learner, Model

MAX_FOLD_MODEL_BYTES = 250e6  # for all folds of one model together
ROUND_TRIP_ROWS = 64


def save_fold_model(
    run_directory: RunDirectory, name: str, n_folds: int, learner: Learner, request: FitRequest, fit_result: FitResult
) -> None:
    """Save the model in `fit_result` as one of the `n_folds` fold models of `name`.

    A failure must not lose the fold's score, so its reason is stored for `predict` to report. Only a full disk raises,
    which leaves the fold unfinished for `resume`.
    """
    if run_directory.read_unsaved_reason(name):
        return
    directory = run_directory.get_fold_model_directory(name, request.fold_index)
    try:
        save_model(directory, learner, request, fit_result)
        total_bytes = n_folds * sum(path.stat().st_size for path in list_files(directory))
        if total_bytes > MAX_FOLD_MODEL_BYTES:
            raise ModelError(
                f"they would take {total_bytes / 1e6:,.0f} MB, and the limit is {MAX_FOLD_MODEL_BYTES / 1e6:,.0f} MB"
            )
    except Exception as error:
        shutil.rmtree(directory, ignore_errors=True)
        if is_disk_full(error):
            raise
        write_text(run_directory.get_unsaved_marker_path(name), " ".join(str(error).split()) or type(error).__name__)


def save_model(directory: Path, learner: Learner, request: FitRequest, fit_result: FitResult) -> None:
    """Save the model in `fit_result` to `directory`. The manifest is written last, and marks the model as complete.

    A model with custom code is reloaded with `learner`, to verify that its predictions are unchanged.
    """
    spec, model = request.spec, cast(Model, fit_result.model)
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    write_json(directory / "versions.json", get_package_versions())
    if "tuned" in fit_result.details:
        write_json(directory / "tuned.json", fit_result.details["tuned"])
    if "model._target_" in find_object_keys(spec) and hasattr(model, "estimator"):  # skops needs an importable class
        replace(model, estimator=pickle_with_user_code(model.estimator)).save(directory)  # type: ignore[type-var]
    else:
        model.save(directory)
    if not is_built_in(spec):
        if isinstance(spec, NetSpec) and request.context.device_index is not None:  # other workers use the other GPUs
            spec = spec.with_settings({"trainer.devices": [request.context.device_index]})
        reloaded = load_model(directory, learner, spec, trust=True)
        _check_round_trip(reloaded, model, request.validation[:ROUND_TRIP_ROWS])
    write_manifest(directory)


def load_model(directory: Path, learner: Learner, spec: ModelSpec, *, trust: bool) -> Model:
    """Load the model `spec` from `directory`, with any tuned hyperparameters. `trust` allows custom code."""
    if (directory / "tuned.json").exists():
        spec = spec.with_settings(read_json(directory / "tuned.json"))
    if not trust:
        require_trusted(spec)
    with map_moved_imports():
        return learner.load(spec, directory, trust=trust)


def find_load_problem(directory: Path, run_directory: RunDirectory, spec: ModelSpec) -> str | None:
    """Return why the model `spec` cannot be loaded from `directory`, or None if it can."""
    if path := run_directory.find_damaged_model_file(directory, spec):
        return f"{path} is damaged or missing"
    # These files hold scikit-learn's internal structures, which another version may misread.
    if any(path.suffix == ".skops" or path.name == "estimator.pkl" for path in list_files(directory)):
        saved_version = read_json(directory / "versions.json")["scikit-learn"]
        installed_version = get_package_versions()["scikit-learn"]
        if saved_version != installed_version:
            return f"{directory} was saved by scikit-learn {saved_version}, and this is {installed_version}"
    return None


def _check_round_trip(reloaded: Model, original: Model, rows: Rows) -> None:
    """Raise `ModelError` if `reloaded` and `original` predict differently on `rows`."""
    if not np.allclose(reloaded.predict(rows), original.predict(rows), rtol=1e-4, atol=1e-6):
        raise ModelError("once saved and loaded, it predicts differently. Keep a net's state in register_buffer.")
