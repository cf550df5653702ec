"""Fit one model on all given rows, in a worker process like every other fit."""

from functools import partial
from pathlib import Path

import numpy as np

from pairfold.data.dataset import Dataset, Split
from pairfold.data.splitting.folds import Fold, split_train_validation
from pairfold.errors import ModelError
from pairfold.execution.model_io import save_model
from pairfold.execution.tuning import fit_with_tuning
from pairfold.execution.worker_pool import WorkerError, call_in_worker
from pairfold.spec.model import ModelSpec
from pairfold.store.trust import is_built_in
from pairfold.training.base import FitContext, FitRequest, Learner
from pairfold.training.environment.devices import get_device_indices


def split_all_rows(dataset: Dataset, seed: int) -> Split:
    """Split `dataset` into training and validation rows with `seed`, leaving no test rows."""
    rows = np.arange(len(dataset))
    return Fold(*split_train_validation(dataset, rows, seed), rows[:0]).split(dataset)


def make_refit_context(spec: ModelSpec) -> FitContext:
    """Return a context that uses the first available GPU of `spec`, or else the CPU."""
    return FitContext(device_index=next(iter(get_device_indices(spec, allow_missing=True)), None))


def fit_and_save_model(scratch_directory: Path, name: str, learner: Learner, request: FitRequest) -> Path:
    """Fit `request` with `learner` in a worker, and return the model's directory under `scratch_directory`.

    Raise `ModelError`, naming the model `name`, if the fit fails.
    """
    directory = scratch_directory / "fitted"
    try:
        call_in_worker(partial(_fit_and_save, learner, request, directory), is_built_in=is_built_in(request.spec))
    except WorkerError as error:
        raise ModelError(f"{name} could not be fitted on all rows: {error.message}") from error
    return directory


def _fit_and_save(learner: Learner, request: FitRequest, directory: Path) -> None:
    """Tune and fit `request` with `learner`, and save the model to `directory`."""
    [(_, fit_result)] = fit_with_tuning(learner, [request])
    if not fit_result.model:
        raise ModelError(fit_result.error)
    save_model(directory, learner, request, fit_result)
