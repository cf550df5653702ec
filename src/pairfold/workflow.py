"""One run from top to bottom: load, split, validate, fit, score, compare and report.

All validation happens before a directory is written or a model is trained. A sweep may consist of several runs, keyed
by label; a single run has the label "".
"""

import fcntl
import logging
import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from pairfold.config.launcher import Launcher
from pairfold.config.plan import Plan, prefix_errors
from pairfold.config.search_path import ConfigSearchPath
from pairfold.data.dataset import Dataset
from pairfold.errors import InputError, UnfinishedRunError, error_context, is_disk_full, use_full_tracebacks
from pairfold.execution.dataset_loading import bind_spec_to_dataset, load_dataset
from pairfold.execution.defaults.resolve import PREDEFINED_SPLIT_MESSAGE, UnsupportedDataKindError
from pairfold.execution.defaults.unavailable_models import drop_unavailable_models
from pairfold.execution.executor import LauncherJob, execute_runs
from pairfold.execution.metadata import build_run_metadata, hash_folds, save_run_metadata
from pairfold.execution.model_checks import check_boolean_arguments
from pairfold.execution.monitoring.debugging import refuse_debugger
from pairfold.execution.monitoring.run_log import RunLogHandler, file_logger, get_progress_logger, open_run_log
from pairfold.execution.repeats import ModelJob, iter_job_rounds
from pairfold.execution.run import Run
from pairfold.files import is_valid_file, write_json
from pairfold.inference.importance import store_importance
from pairfold.report.report_data import ReportData
from pairfold.report.sections.importance import select_models_to_explain
from pairfold.report.terminal import describe_data, render_result
from pairfold.report.writers import write_report
from pairfold.spec.calls import Call
from pairfold.spec.run import RUN_FORMAT, RunSpec
from pairfold.spec.tree import is_under_prefix
from pairfold.store import code_snapshot
from pairfold.store.git_state import save_uncommitted_changes
from pairfold.store.objects import save_objects
from pairfold.store.run_directory import (
    LOG_FILE,
    RunDirectory,
    create_output_directory,
    lock_directory,
    require_unused_directory,
    to_directory_name,
)

logger = logging.getLogger(__name__)


@dataclass
class WorkflowResult:
    """The output directory of a command, with its runs and the report data of each."""

    path: Path
    runs: list[Run]
    report_data: list[ReportData]


def start_runs(
    plan: Plan, search_path: ConfigSearchPath, command: str, *, launcher: Launcher | None = None, quiet: bool = False
) -> WorkflowResult:
    """Validate, train and report the runs of `plan` in a new output directory.

    `command` is recorded in each run. `launcher` trains on a cluster, and `quiet` suppresses the progress output.
    """
    with open_run_log() as log, use_full_tracebacks(_check_debug_runs(plan, launcher)):
        file_logger.info(command)
        return _start_runs(plan, search_path, command, launcher, log, quiet=quiet)


def _start_runs(
    plan: Plan,
    search_path: ConfigSearchPath,
    command: str,
    launcher: Launcher | None,
    log: RunLogHandler,
    *,
    quiet: bool,
) -> WorkflowResult:
    """Run the steps of `start_runs`. `log` gets its file once the output directory exists."""
    output_dir = next(iter(plan.runs.values())).output_dir
    path = Path(output_dir).expanduser() if output_dir else None
    if path:
        require_unused_directory(path, _list_directory_entries(plan.runs))
    for spec in plan.runs.values():
        code_snapshot.unload_edited_modules(spec)
    preloaded_modules = set(sys.modules)

    # Load the data, resolve the `auto` settings and split the rows into folds.
    with _suggest_supported_models(search_path, excluded=plan.time_order_models):
        runs = _prepare_runs(plan.runs)
    _add_time_order_models(plan, runs)
    entries = _list_directory_entries({label: run.spec for label, run in runs.items()})
    if plan.skip_unavailable:
        for run in runs.values():
            run.spec = drop_unavailable_models(run.spec, run.dataset)

    # Validate the metric, the models and the overrides.
    metadata = {}
    for label, run in runs.items():
        with prefix_errors(label):
            metadata[label] = _describe_and_validate_run(run, command, launcher, quiet=quiet)
    _check_overrides_apply(plan, runs)

    # Write the run directories, then train and report.
    path = path or create_output_directory(next(iter(runs.values())).dataset.name)
    with ExitStack() as stack:
        locks = [stack.enter_context(lock_directory(path))]
        require_unused_directory(path, entries)  # again, under the lock
        log.set_path(path / LOG_FILE)
        for label, run in runs.items():
            run.directory = RunDirectory(path / to_directory_name(label) if label else path)
            if label:
                locks.append(stack.enter_context(lock_directory(run.directory.path)))
            _set_output_paths(run, plan.output_paths.get(label, []))
            _save_code_and_config(run, imported_modules=sys.modules.keys() - preloaded_modules)
        if "" not in runs:
            RunDirectory(path).save_config({"format": RUN_FORMAT, "runs": [*runs]})
        with _add_resume_hint(path):
            for label, run in runs.items():
                _save_metadata_and_objects(run, metadata[label])
            for run in runs.values():
                code_snapshot.save_stock_archive(run.directory)
            save_uncommitted_changes([run.directory.path for run in runs.values()])
            return _train_and_report(path, [*runs.values()], locks, launcher, quiet=quiet)


def resume_runs(root: RunDirectory, plan: Plan, *, trust: bool, launcher: Launcher | None = None) -> WorkflowResult:
    """Repair, finish and report the stored runs under `root`, whose specs are in `plan`. `trust` allows custom code."""
    directories = root.list_runs()
    with ExitStack() as stack, _add_resume_hint(root.path), use_full_tracebacks(_check_debug_runs(plan, launcher)):
        locks = [stack.enter_context(lock_directory(directory.path)) for directory in directories.values()]
        stack.enter_context(open_run_log(root.path / LOG_FILE))
        file_logger.info(f"pairfold resume {shlex.quote(str(root.path))}")
        for label, spec in plan.runs.items():
            _check_code_unchanged(spec, directories[label])
            code_snapshot.unload_edited_modules(spec)
            stack.enter_context(code_snapshot.use_code_snapshot(directories[label], spec))
        runs = _prepare_runs(plan.runs, directories, trust=trust)
        for label, run in runs.items():
            run.attach_directory(directories[label])
            _repair_run(run, f"pairfold reproduce {shlex.quote(str(root.path))}", launcher)
        return _train_and_report(root.path, [*runs.values()], locks, launcher, quiet=False)


# Loading and splitting


def _prepare_runs(
    specs: dict[str, RunSpec], directories: dict[str, RunDirectory] | None = None, *, trust: bool = True
) -> dict[str, Run]:
    """Return a resolved `Run` with folds for each of `specs`, loading each distinct dataset once.

    Stored runs give their `directories`, whose schemas are applied to the data.
    """
    datasets: dict[Call, Dataset] = {}
    runs = {}
    for label, spec in specs.items():
        with prefix_errors(label):
            if spec.dataset not in datasets:
                datasets[spec.dataset] = load_dataset(spec, directories[label] if directories else None)
            dataset = datasets[spec.dataset]
            runs[label] = Run.prepare(bind_spec_to_dataset(spec, dataset), dataset, trust=trust)
    return runs


def _add_time_order_models(plan: Plan, runs: dict[str, Run]) -> None:
    """Add the `time_order_models` of `plan` to those of `runs` whose folds are in time order."""
    for label, run in runs.items():
        if run.dataset.times is not None and label in plan.in_time_order:
            models = {**run.spec.models, **plan.in_time_order[label]()}
            runs[label] = Run.prepare(run.spec.replace(models=models), run.dataset)


@contextmanager
def _suggest_supported_models(search_path: ConfigSearchPath, excluded: set[str]) -> Iterator[None]:
    """Extend an `UnsupportedDataKindError` with the suitable models on `search_path`, except `excluded`."""
    try:
        yield
    except UnsupportedDataKindError as error:
        supported = []
        for name in search_path.list_options("model"):
            config = search_path.load_option("model", name)
            encoder = config.get("encoder")  # absent, one call, or a call for each data kind
            has_encoder = not encoder or "_target_" in encoder or error.kind in encoder
            if has_encoder and name not in excluded and config.get("_target_") != "???":
                supported.append(name)
        raise InputError(f"{error} These do: {', '.join(supported)}.") from error


# Validation


def _check_debug_runs(plan: Plan, launcher: Launcher | None) -> bool:
    """Return whether the runs of `plan` are debug runs. Raise `InputError` if only some are, or with a `launcher`."""
    is_debug = {spec.debug is not None for spec in plan.runs.values()}
    if len(is_debug) > 1:
        raise InputError("debug applies to a whole command, so it cannot be swept.")
    if launcher and True in is_debug:
        raise InputError("debug trains in this process, so it cannot be combined with hydra/launcher. Remove one.")
    return True in is_debug


def _describe_and_validate_run(run: Run, command: str, launcher: Launcher | None, *, quiet: bool) -> dict[str, Any]:
    """Log a summary of the data of `run`, validate its models, and return its metadata."""
    metadata = build_run_metadata(run, command)
    summary = describe_data(metadata["dataset"], run.spec.cv.to_config(), metadata["design"], notes=True)
    get_progress_logger(quiet=quiet).info(summary)
    for name, spec in run.spec.models.items():
        with error_context(name):
            check_boolean_arguments(spec)
    _validate_models(run, [*run.spec.models], launcher)
    return metadata


def _validate_models(run: Run, models: list[str], launcher: Launcher | None) -> None:
    """Dry-run `models`, and check that their GPUs exist unless `launcher` trains them on other machines."""
    with refuse_debugger(unless=bool(run.spec.debug)):
        run.run_dry_runs(models)
    if not launcher:
        for model in models:
            run.get_model_devices(model)


def _check_overrides_apply(plan: Plan, runs: dict[str, Run]) -> None:
    """Raise `InputError` if the data or the dry runs show that an override in `plan` affects none of `runs`."""
    if plan.has_explicit_folds and all(run.dataset.is_test is not None for run in runs.values()):
        raise InputError(PREDEFINED_SPLIT_MESSAGE)
    for override, targets in plan.override_targets.items():
        reasons = [
            _explain_unused_key(plan.runs[label], runs[label], model, key) for label, model, key in sorted(targets)
        ]
        if all(reasons):
            raise InputError(f"'{override}' applies to no model of this run: {reasons[0]}.")


def _explain_unused_key(unresolved_spec: RunSpec, run: Run, model: str, key: str) -> str | None:
    """Return why `model` does not use the config key `key` in `run`, or None if it does."""
    encoders = unresolved_spec.models[model].encoder
    other_kinds = [] if isinstance(encoders, Call) else [kind for kind in encoders if kind != run.dataset.kind]
    if is_under_prefix(key, *(f"model.encoder.{kind}" for kind in other_kinds)):
        return f"that encoder is not the one for {run.dataset.kind} data"
    if model in run.dry_run_results:
        for unused_key, reason in run.dry_run_results[model].unused_settings.items():
            if is_under_prefix(key, unused_key):
                return f"in {model}, {reason}"
    return None


# Writing the run directory


def _list_directory_entries(specs: dict[str, RunSpec]) -> list[str]:
    """Return the subdirectories that `specs` need: one for each model of a single run, or one for each run."""
    return [*specs[""].models] if "" in specs else [*specs]


def _set_output_paths(run: Run, output_paths: list[tuple[str, str, str]]) -> None:
    """Set each (model, key, relative path) of `output_paths` to that path in the directory of `run`."""
    for name, key, relative_path in output_paths:
        model = run.spec.models[name].with_settings({key: str(run.directory.path.absolute() / relative_path)})
        run.spec = run.spec.replace(models={**run.spec.models, name: model})


def _save_code_and_config(run: Run, imported_modules: set[str]) -> None:
    """Snapshot the user's code for `run`, including any in `imported_modules`, and save its final config."""
    code = code_snapshot.save_code_snapshot(run.directory, run.spec, imported_modules)
    run.spec = run.spec.merge_duplicate_models().replace(output_dir=str(run.directory.path), code=code)
    run.directory.save_config(run.spec.to_config())


def _save_metadata_and_objects(run: Run, metadata: dict[str, Any]) -> None:
    """Save `metadata` and the folds of `run`, each model's method revision, and any Python objects in its spec."""
    save_run_metadata(run, metadata)
    for name, spec in run.spec.models.items():
        save_objects(spec, run.directory.get_model_directory(name))
        run.directory.save_method_revision(name)
    if not isinstance(run.spec.metric, str):
        save_objects(run.spec.metric, run.directory.path)


@contextmanager
def _add_resume_hint(path: Path) -> Iterator[None]:
    """Add the command that resumes the run at `path` to an interrupt or an `OSError`."""
    hint = f"Finished folds are saved. To continue: pairfold resume {shlex.quote(str(path))}"
    try:
        yield
    except KeyboardInterrupt as interrupt:
        raise KeyboardInterrupt(hint) from interrupt
    except OSError as error:
        reason = "The disk is full (no space left); free some first" if is_disk_full(error) else str(error)
        raise UnfinishedRunError(f"{reason}. {hint}") from error


# Training and reporting


def _train_and_report(
    path: Path, runs: list[Run], locks: list[IO[str]], launcher: Launcher | None, *, quiet: bool
) -> WorkflowResult:
    """Fit and score the unfinished models of `runs`, compare them, and write `result.json` and `report.html`."""
    if launcher:
        for lock in locks:
            fcntl.flock(lock, fcntl.LOCK_SH)  # the launched jobs take shared locks too
        for jobs in filter(None, iter_job_rounds(runs)):
            _launch_jobs(jobs, launcher)
    else:
        execute_runs(runs, quiet=quiet)
    reports = [ReportData.from_directories([run.directory], run.problem.metric) for run in runs]
    for run, report in zip(runs, reports, strict=True):
        if not report.is_stored:
            write_json(run.directory.path / "result.json", report.result)
        file_logger.info(render_result(report.result))
    for run, report in zip(runs, reports, strict=True):
        training_seconds = sum(model.get("seconds", 0) for model in report.result["models"].values())
        store_importance(run, select_models_to_explain(report), training_seconds)
        write_report(report, run.directory.path / "report.html")
    return WorkflowResult(path, runs, reports)


def _launch_jobs(jobs: list[ModelJob], launcher: Launcher) -> None:
    """Submit `jobs` through `launcher`, wait for them, and record a failure for each one that did not finish."""
    log_directory = jobs[0][0].directory.path.absolute() / ".launcher" / f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
    logger.info(f"Launching {len(jobs)} jobs. Their logs are in {log_directory}")
    launcher_jobs = []
    for run, model in jobs:
        (run.directory.get_model_directory(model) / "error.txt").unlink(missing_ok=True)
        launcher_jobs.append(
            LauncherJob(run.directory.path.absolute(), run.make_single_model_spec(model), run.is_trusted)
        )
    for (run, model), exit_reason in zip(jobs, launcher(launcher_jobs, log_directory), strict=True):
        if run.list_unmerged_fits(model):
            run.directory.record_failure(model, f"its job did not finish. {exit_reason[:300]}", exit_reason)


# Resuming


def _check_code_unchanged(spec: RunSpec, directory: RunDirectory) -> None:
    """Raise `InputError` if the user's code differs from the hashes in `spec`, whose snapshot is in `directory`."""
    if changed_files := code_snapshot.find_changed_files(directory, spec):
        raise InputError(
            f"The code changed since this run began: {', '.join(changed_files)}. Folds of two versions would be "
            f"mixed. Undo the edit (the run's version is in {directory.path / 'code'}, unless it was pairfold's own), "
            "or start a new run with `pairfold reproduce`."
        )


def _repair_run(run: Run, command: str, launcher: Launcher | None) -> None:
    """Rebuild the damaged metadata files of `run`, and mark each damaged or outdated model as unfinished.

    `command` is recorded if `data.json` has to be rebuilt.
    """
    directory, models = run.directory, run.spec.models
    has_metadata = is_valid_file(directory.path / "data.json")
    if has_metadata and run.is_adaptive:
        run.generate_folds(len(directory.data["design"]["n_score"]) // run.spec.cv.folds)
    if has_metadata and directory.data["folds_id"] != hash_folds(run.folds):
        raise InputError("The installed libraries generate other folds than this run has, so it cannot be resumed.")
    damaged_files = {model: paths for model in models if (paths := directory.find_damaged_files(model))}
    _validate_models(
        run, [model for model in models if model in damaged_files or directory.read_error(model)], launcher
    )

    tables = ["folds.parquet", "blocks.parquet"] if directory.capabilities.stores_blocks else ["folds.parquet"]
    if not has_metadata:
        save_run_metadata(run, build_run_metadata(run, command))
    elif not all(is_valid_file(directory.path / name) for name in tables):
        save_run_metadata(run, directory.data)
    for model, paths in damaged_files.items():
        scores_path = directory.get_model_directory(model) / "scores.json"
        if scores_path.exists():
            logger.warning(f"{paths[0]} is damaged or missing, so {model} is trained again.")
            scores_path.unlink()
    run.reset_outdated_models(
        [model for model in models if directory.read_error(model) or run.list_unmerged_fits(model)]
    )
