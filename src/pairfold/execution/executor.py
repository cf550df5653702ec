"""Train the unfinished fits of some runs on this machine's cores and GPUs."""

import logging
from collections import Counter
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pairfold.errors import InputError, ModelError
from pairfold.execution.collect import merge_fit_records
from pairfold.execution.dataset_loading import bind_spec_to_dataset, load_dataset
from pairfold.execution.monitoring.debugging import profile_model
from pairfold.execution.monitoring.progress import ProgressReporter
from pairfold.execution.monitoring.run_log import ensure_run_log, file_logger
from pairfold.execution.repeats import ModelJob, iter_job_rounds
from pairfold.execution.run import Run
from pairfold.execution.scheduler import WorkerTask, make_tasks
from pairfold.execution.worker import fail_unfinished_fits, run_task, train_fits
from pairfold.execution.worker_pool import TaskOutcome, resolve_n_jobs, run_tasks, start_worker, use_single_thread
from pairfold.files import is_valid_file
from pairfold.spec.run import RunSpec
from pairfold.store.code_snapshot import use_code_snapshot
from pairfold.store.fits import Fit
from pairfold.store.manifest import find_damaged_file
from pairfold.store.run_directory import LOG_FILE, RunDirectory, lock_directory
from pairfold.store.trust import is_built_in
from pairfold.tracking.spool import Spool, TrackedModel, replay_curves, start_tracking
from pairfold.training.environment.epoch_progress import read_progress

logger = logging.getLogger(__name__)


def execute_runs(runs: list[Run], *, quiet: bool = False) -> None:
    """Train every unfinished model of `runs`, including adaptive repeats. `quiet` suppresses the progress output."""
    tracked_models = [
        TrackedModel(name, spec, run.directory.get_model_directory(name), run.spec.tags)
        for run in runs
        for name, spec in run.spec.models.items()
        if spec.logger
    ]
    with start_tracking(tracked_models, start_worker) as spool:
        trained_jobs: dict[ModelJob, None] = {}
        for jobs in filter(None, iter_job_rounds(runs)):
            _RoundExecutor(jobs, spool, quiet=quiet, show_run_names=len(runs) > 1).execute()
            trained_jobs |= dict.fromkeys(jobs)
        for run, model in trained_jobs:
            if run.is_adaptive:  # its logger has stayed open for further repeats
                _close_logger(spool, run, model)


class _RoundExecutor:
    """Trains one round of jobs, and merges each model's results when its last fit ends."""

    def __init__(self, jobs: list[ModelJob], spool: Spool | None, *, quiet: bool, show_run_names: bool) -> None:
        self.spool, self.show_run_names = spool, show_run_names
        self.pending_fits = {(run, model): _prepare_pending_fits(run, model, spool) for run, model in jobs}
        self.n_remaining = Counter({job: len(fits) for job, fits in self.pending_fits.items()})
        self.n_workers = resolve_n_jobs(jobs[0][0].spec.n_jobs)
        self.is_debug = any(run.spec.debug for run, _ in jobs)
        self.progress = ProgressReporter(
            self.n_remaining.total(), 1 if self.is_debug else self.n_workers, quiet=quiet, allow_bar=not self.is_debug
        )
        self.printed_tracebacks: set[str] = set()

    def execute(self) -> None:
        """Compute any frozen-backbone features, then run all pending fits."""
        with self.progress:
            for run, model in self.pending_fits:
                self._compute_features(run, model)
                if not self.n_remaining[run, model]:
                    self._finish_model(run, model)
            if self.is_debug:
                self._train_in_process()
            else:
                self._train_in_workers()

    def _train_in_workers(self) -> None:
        """Distribute the pending fits over worker processes."""
        outcomes = run_tasks(
            partial(run_task, spool=self.spool),
            make_tasks(self.pending_fits, self.n_workers),
            self.n_workers,
            get_devices=lambda task: task.run.get_model_devices(task.fits[0].model),
            is_built_in=all(is_built_in(run.spec) for run in {run for run, _ in self.pending_fits}),
        )
        with closing(outcomes):
            for outcome in outcomes:
                self._report_progress()
                if outcome:
                    self._handle_outcome(outcome)

    def _train_in_process(self) -> None:
        """Train the pending fits here, a model at a time. An exception propagates, for post-mortem debugging."""
        for (run, model), fits in self.pending_fits.items():
            directory, device_index = (
                run.directory.get_model_directory(model),
                min(run.get_model_devices(model), default=None),
            )
            tasks = make_tasks({(run, model): fits}, n_workers=1)
            has_profiler = tasks and run.spec.debug and run.spec.debug.profiler
            with use_single_thread(), profile_model(model, directory) if has_profiler else nullcontext():
                for task in tasks:
                    train_fits(task, device_index, self.spool)
            for task in tasks:
                self._handle_outcome(TaskOutcome(task))

    def _compute_features(self, run: Run, model: str) -> None:
        """Fill the feature cache of `model`, and record a failure if its backbone fails."""
        try:
            for _ in run.feature_caches[model].compute_missing_files(self.n_workers):
                self._report_progress()
        except ModelError as error:
            run.directory.record_failure(model, str(error))

    def _handle_outcome(self, outcome: TaskOutcome[WorkerTask]) -> None:
        """Fail any fit that the task of `outcome` did not store, and finish each model that has no fits left."""
        task, error = outcome.task, outcome.error
        if outcome.result and outcome.result not in self.printed_tracebacks:  # each fold may return the same one
            self.printed_tracebacks.add(outcome.result)
            logger.error(outcome.result.rstrip())
        if error:
            error.raise_if_disk_full()
            fail_unfinished_fits(task, str(error), error.traceback)
        else:
            fail_unfinished_fits(task, "its worker process ended before the fold was stored")
        for fit in task.fits:
            self.n_remaining[task.run, fit.model] -= 1
            if not self.n_remaining[task.run, fit.model]:
                self._finish_model(task.run, fit.model)

    def _finish_model(self, run: Run, model: str) -> None:
        """Merge the fits of `model`, report it, and close its logger unless more repeats may follow."""
        merge_fit_records(run, model)
        name, error = self._get_display_name(run, model), run.directory.read_error(model)
        self.progress.report_finished(name, error)
        if error:
            file_logger.error(f"{name}: {error}\n{run.directory.read_error_details(model)}".rstrip())
        if not run.is_adaptive:
            _close_logger(self.spool, run, model)

    def _report_progress(self) -> None:
        """Refresh the progress output."""
        self.progress.report_progress(self._count_finished_fits, self._describe_running_fit)

    def _count_finished_fits(self) -> int:
        """Count the fits of this round that are stored or belong to a finished model."""
        return sum(
            sum(fit.path.exists() for fit in fits) if self.n_remaining[job] else len(fits)
            for job, fits in self.pending_fits.items()
        )

    def _describe_running_fit(self) -> str:
        """Return the epoch progress of the first net that is training, or an empty string."""
        for job, fits in self.pending_fits.items():
            if self.n_remaining[job] and (status := read_progress(fits[0].stem.parent)):
                return f"{self._get_display_name(*job)}: {status}"
        return ""

    def _get_display_name(self, run: Run, model: str) -> str:
        """Return the name of `model` in progress lines."""
        name = run.directory.data["dataset"].get("shown_as", {}).get(model, model)
        return f"{name} on {run.directory.path.name}" if self.show_run_names else name


def _prepare_pending_fits(run: Run, model: str, spool: Spool | None) -> list[Fit]:
    """Delete the error and damaged fits of `model`, replay its curves to `spool`, and return the fits to train."""
    (run.directory.get_model_directory(model) / "error.txt").unlink(missing_ok=True)
    fits = run.list_unmerged_fits(model)
    for fit in fits:
        if not is_valid_file(fit.path) or _is_fold_model_damaged(run, fit):
            fit.path.unlink(missing_ok=True)
    if spool and run.spec.models[model].logger:
        replay_curves(spool, fits)
    return [fit for fit in fits if not fit.path.exists()]


def _is_fold_model_damaged(run: Run, fit: Fit) -> bool:
    """Return whether `fit` should have a saved model, and that model is damaged or missing."""
    if not run.should_save_model(fit) or run.directory.read_unsaved_reason(fit.model):
        return False
    return find_damaged_file(run.directory.get_fold_model_directory(fit.model, fit.fold)) is not None


def _close_logger(spool: Spool | None, run: Run, model: str) -> None:
    """Finalize the experiment logger of `model`, if it has one."""
    if spool and run.spec.models[model].logger:
        spool.finish(run.directory.get_model_directory(model))


@dataclass(frozen=True)
class LauncherJob:
    """Trains one model of a saved run on another machine. A requeued job resumes from the stored fits."""

    path: Path
    spec: RunSpec  # has that one model, and a fixed number of repeats
    trust: bool

    def __call__(self) -> None:
        directory = RunDirectory(self.path)
        [model] = self.spec.models
        n_folds = self.spec.cv.folds * int(self.spec.cv.repeats)
        with lock_directory(self.path, shared=True), lock_directory(directory.get_model_directory(model)):
            if directory.is_finished(model) and directory.count_scored_folds(model) >= n_folds:
                return
            try:
                with ensure_run_log(self.path / LOG_FILE), use_code_snapshot(directory, self.spec):
                    dataset = load_dataset(self.spec, directory)
                    run = Run.prepare(bind_spec_to_dataset(self.spec, dataset), dataset, trust=self.trust)
                    run.attach_directory(directory)
                    run.run_dry_runs([model])
                    execute_runs([run])
            except InputError as error:
                directory.record_failure(model, str(error))
