"""Load the saved fold models of one model of a run, or refit it on all rows."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from pairfold.data.dataset import Dataset
from pairfold.errors import InputError
from pairfold.execution.feature_cache import FeatureCache
from pairfold.execution.model_io import find_load_problem, load_model
from pairfold.pretrained import with_backbone_fingerprint
from pairfold.spec.run import RunSpec
from pairfold.store.code_snapshot import use_code_snapshot
from pairfold.store.manifest import find_damaged_file
from pairfold.store.objects import restore_objects
from pairfold.store.run_directory import RunDirectory, lock_directory
from pairfold.training import create_learner
from pairfold.training.base import FitRequest, Model, Problem

logger = logging.getLogger(__name__)


class FoldModels:
    """The fitted versions of the model `name` in a run directory.

    `dataset` is the training data if the caller still holds it. Otherwise it is loaded when a refit needs it.
    """

    def __init__(
        self,
        directory: RunDirectory,
        spec: RunSpec,
        name: str,
        problem: Problem,
        *,
        trust: bool,
        dataset: Dataset | None,
    ) -> None:
        self.directory, self.run_spec, self.name, self.trust, self.dataset = directory, spec, name, trust, dataset
        model_spec = restore_objects(spec.models[name], directory.get_model_directory(name), trust=trust)
        self.spec = with_backbone_fingerprint(model_spec)
        with use_code_snapshot(directory, spec):
            self.learner = create_learner(self.spec, problem)
        self.fold_indices = range(spec.cv.folds)  # the first repeat, or the predefined split

    def load_models(self, refit: bool) -> tuple[list[Model], str]:
        """Return the models whose predictions are averaged, and a description of them.

        These are the fold models, or one model fitted on all rows if `refit` is set, the folds are in time order or
        the fold models are unusable.
        """
        if not refit and not self._lacks_latest_rows and self.directory.capabilities.stores_fold_models:
            if not (reason := self.explain_unavailable(self.fold_indices)):
                models = [self._load_model(self._get_fold_directory(fold)) for fold in self.fold_indices]
                return models, f"the mean of its {len(models)} fold models" if len(models) > 1 else "as it was scored"
            logger.warning(f"{reason} One model fitted on all rows predicts instead.")
        return [self._load_or_refit_model()], "fitted on all rows"

    def load_fold_model(self, fold: int) -> Model:
        """Load the model of `fold`. Raise `InputError` if it was not saved or is unusable."""
        if fold not in self.fold_indices:
            raise InputError(
                f"fold is {fold!r}, but only the first repeat's models are saved: 0 to {self.fold_indices[-1]}."
            )
        if reason := self.explain_unavailable([int(fold)]):
            raise InputError(reason)
        with use_code_snapshot(self.directory, self.run_spec):
            return self._load_model(self._get_fold_directory(int(fold)))

    def load_training_data(self, purpose: str) -> Dataset:
        """Return the run's dataset, verified against its fingerprint. `purpose` starts the error message."""
        from pairfold.execution.dataset_loading import bind_spec_to_dataset, load_dataset

        try:
            with use_code_snapshot(self.directory, self.run_spec):
                self.dataset = self.dataset or load_dataset(self.run_spec, self.directory)
            bind_spec_to_dataset(self.run_spec, self.dataset)
        except InputError as error:
            raise InputError(f"{purpose} needs the training data. {error}") from error
        return self.dataset

    def explain_unavailable(self, folds: Iterable[int]) -> str | None:
        """Return why the models of `folds` cannot be loaded, or None if they can."""
        if not self.directory.has_fold_models(self.name):
            reason = (
                self.directory.read_unsaved_reason(self.name) or f"there is no {self._get_fold_directory(0).parent}"
            )
            return f"The fold models of {self.name} are not saved: {reason.rstrip('.')}."
        for directory in map(self._get_fold_directory, folds):
            if problem := find_load_problem(directory, self.directory, self.spec):
                command = "resume" if find_damaged_file(directory) else "reproduce"
                return f"{problem}; `pairfold {command}` trains the fold models again."
        return None

    @property
    def _lacks_latest_rows(self) -> bool:
        """Whether the folds are in time order. A predefined split is exempt: only `refit` trains on its test rows."""
        return self.directory.data["design"]["by_time"] and len(self.fold_indices) > 1

    def _get_fold_directory(self, fold: int) -> Path:
        """Return the directory of the saved model of `fold`."""
        return self.directory.get_fold_model_directory(self.name, fold)

    def _load_model(self, directory: Path) -> Model:
        """Load the model in `directory`, and convert any failure to `InputError`."""
        try:
            return load_model(directory, self.learner, self.spec, trust=self.trust)
        except InputError:
            raise
        except Exception as error:  # from user code, or a different library version
            raise InputError(f"{directory} cannot be loaded here. {type(error).__name__}: {error}") from error

    def _load_or_refit_model(self) -> Model:
        """Load the model fitted on all rows. If there is none, fit it, and cache it unless the run is read-only."""
        model_directory = self.directory.get_model_directory(self.name)
        cache_directory = model_directory / "fitted"
        if not find_load_problem(cache_directory, self.directory, self.spec):
            return self._load_model(cache_directory)
        if not all(os.access(path, os.W_OK) for path in (self.directory.path, model_directory)):
            with tempfile.TemporaryDirectory() as scratch:
                return self._load_model(self._refit_model(Path(scratch), is_writable=False))
        with (
            lock_directory(model_directory),
            tempfile.TemporaryDirectory(suffix=".tmp", prefix=".", dir=model_directory) as scratch,
        ):
            saved_directory = self._refit_model(Path(scratch), is_writable=True)
            shutil.rmtree(cache_directory, ignore_errors=True)
            return self._load_model(saved_directory.rename(cache_directory))

    def _refit_model(self, scratch_directory: Path, *, is_writable: bool) -> Path:
        """Fit the model on all rows, and return the directory under `scratch_directory` in which it is saved."""
        from pairfold.execution.worker_pool import resolve_n_jobs
        from pairfold.inference.refit import fit_and_save_model, make_refit_context, split_all_rows

        purpose = "Fitting on all rows"
        if self._lacks_latest_rows:
            purpose = f"Folds in time order lack the latest rows, so it refits. {purpose}"
        dataset = self.load_training_data(purpose)
        caching = "It is saved for next time." if is_writable else "The run is read-only, so it is not saved."
        logger.info(f"Fitting {self.name} on all {len(dataset):,} rows of the run. {caching}")
        if changes := self.directory.find_method_changes(self.name):
            logger.warning(f"The method of {self.name} changed since it was scored: {'; '.join(changes)}.")
        split = split_all_rows(dataset, self.run_spec.cv.seed)
        feature_cache = FeatureCache(self.directory.path, dataset, self.spec)
        if not is_writable and feature_cache.missing_files:
            feature_cache = FeatureCache(scratch_directory, dataset, self.spec)
        list(feature_cache.compute_missing_files(resolve_n_jobs(self.run_spec.n_jobs)))
        request = FitRequest(
            self.spec,
            feature_cache.transform_rows(split.fit),
            feature_cache.transform_rows(split.stop),
            fold_index=len(self.directory.data["design"]["n_score"]),  # a seed that no fold has used
            context=make_refit_context(self.spec),
            resample_features=None if self.spec.is_frozen else dataset.redraw,
        )
        return fit_and_save_model(scratch_directory, self.name, self.learner, request)
