"""The `hydra.*` arguments: the output directory, and the Hydra launcher that runs a stored run's jobs."""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hydra._internal.callbacks import Callbacks  # a launcher's context needs one, and Hydra has no public name for it
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.types import HydraContext
from omegaconf import DictConfig

from pairfold.config.compose import OUTPUT_DIR_KEYS
from pairfold.config.interpolation import escape
from pairfold.config.overrides import Override, strip_quotes
from pairfold.config.search_path import ConfigSearchPath
from pairfold.errors import InputError, format_suggestion
from pairfold.store.code_snapshot import allow_imports_from

if TYPE_CHECKING:
    from pairfold.execution.executor import LauncherJob

# Takes the jobs and a log directory. Returns each job's error message, or "" if it succeeded.
Launcher = Callable[[Sequence["LauncherJob"], Path], list[str]]


def parse_hydra_arguments(
    arguments: list[str], search_path: ConfigSearchPath
) -> tuple[list[Override], Launcher | None]:
    """Parse the `hydra.*` command-line `arguments` into `output_dir` overrides and a launcher.

    The launcher is None for Hydra's default, `basic`: jobs then share this machine's cores.
    """
    launcher_name, overrides, launcher_arguments = "basic", [], []
    for argument in arguments:
        key, _, value = argument.lstrip("+").partition("=")
        if key in OUTPUT_DIR_KEYS:
            # `hydra.run.dir` is retained for a later `output_dir` that interpolates `${hydra:runtime.output_dir}`.
            overrides += [
                Override(name, strip_quotes(value), argument, "++") for name in ("output_dir", "hydra.run.dir")
            ]
        elif re.match("hydra[./]sweeper", key):
            if argument != "hydra/sweeper=basic":
                raise InputError(
                    f"'{argument}': a sweeper would select hyperparameters on the test set. "
                    "To search with Optuna inside every fold, set tune.trials=N."
                )
        elif re.match("hydra[./]launcher", key):
            if key == "hydra/launcher":
                launcher_name = value
            launcher_arguments.append(argument)
        else:
            raise InputError(
                f"'{argument}' has no effect: only hydra.run.dir, hydra/launcher and the launcher's keys do."
            )
    _require_launcher(launcher_name, search_path)
    if launcher_name == "submitit_slurm":  # requeue a job that reaches its time limit; it resumes from its checkpoints
        launcher_arguments.insert(0, "hydra.launcher.max_num_timeout=20")
    config = search_path.compose_hydra_config(launcher_arguments) if launcher_arguments else None
    if config is None or launcher_name == "basic":
        return overrides, None
    return overrides, partial(_launch_jobs, config=config, search_path=search_path, launcher_name=launcher_name)


def _require_launcher(name: str, search_path: ConfigSearchPath) -> None:
    """Raise `InputError` unless the Hydra launcher `name` is installed."""
    options = search_path.list_options("hydra/launcher")
    if name in options:
        return
    if "submitit" in name and "submitit_slurm" not in options:
        hint = 'Install the `slurm` extra: pip install -e ".[slurm]".'
    elif name == "joblib":
        hint = "Install it: pip install hydra-joblib-launcher."
    else:
        hint = format_suggestion(name, options)
    raise InputError(f"There is no launcher '{name}'. {hint}")


@dataclass
class _JobArray:
    """The task function that a launcher pickles. Element i of the array runs `jobs[i::size]`."""

    jobs: Sequence["LauncherJob"]
    size: int
    import_directories: list[Path]

    def __call__(self, config: DictConfig) -> None:
        allow_imports_from(*self.import_directories)
        for job in self.jobs[config.job :: self.size]:
            job()


def _launch_jobs(
    jobs: Sequence["LauncherJob"],
    log_directory: Path,
    *,
    config: DictConfig,
    search_path: ConfigSearchPath,
    launcher_name: str,
) -> list[str]:
    """Run `jobs` with the Hydra launcher in `config` and wait for them. Return each job's error message, or ""."""
    config = deepcopy(config)  # each round of repeats launches again
    config.hydra.sweep.dir = escape(str(log_directory))
    quoted_directory = QuotedString(escape(str(log_directory)), Quote.single).with_quotes()
    config.hydra.overrides.hydra += [
        "hydra.output_subdir=null",
        "hydra/job_logging=disabled",
        "hydra.job_logging.disable_existing_loggers=false",  # progress is reported through `logging`
        f"hydra.sweep.dir={quoted_directory}",
    ]
    if launcher_name in ("joblib", "submitit_local"):
        jobs = _divide_cores(jobs, config.hydra.launcher)
    is_slurm = launcher_name == "submitit_slurm"
    max_size = _get_max_array_size() if is_slurm else None
    size = min(len(jobs), max_size or len(jobs))
    job_array = _JobArray(jobs, size, [Path(directory) for directory in sys.path if directory])
    context = HydraContext(config_loader=search_path.loader, callbacks=Callbacks(config))
    launcher = Plugins.instance().instantiate_launcher(hydra_context=context, task_function=job_array, config=config)
    try:
        job_returns = launcher.launch([[f"+job={index}"] for index in range(size)], initial_job_idx=0)
        errors = [_get_job_error(job_return) for job_return in job_returns]
    except Exception as error:
        errors = [f"{type(error).__name__}: {error}"] * size
        if is_slurm:
            _wait_for_slurm_jobs(log_directory / ".submitit")
    return [errors[index % size] for index in range(len(jobs))]


def _divide_cores(jobs: Sequence["LauncherJob"], launcher_config: DictConfig) -> list["LauncherJob"]:
    """Return `jobs` with the run's `n_jobs` cores divided among those that a local launcher runs at the same time.

    joblib's own `n_jobs` in `launcher_config` is set in place. By default it is one process for each job or core.
    """
    from joblib import effective_n_jobs

    from pairfold.execution.worker_pool import resolve_n_jobs

    n_cores, n_concurrent = resolve_n_jobs(jobs[0].spec.n_jobs), len(jobs)
    if "n_jobs" in launcher_config:
        requested = launcher_config.n_jobs
        n_concurrent = min(n_concurrent, requested if requested > 0 else min(n_cores, effective_n_jobs(requested)))
        launcher_config.n_jobs = n_concurrent
    return [replace(job, spec=job.spec.replace(n_jobs=max(1, n_cores // n_concurrent))) for job in jobs]


def _get_job_error(job_return: JobReturn) -> str:
    """Return the exception that `job_return` holds as text, or "" if the job succeeded."""
    try:
        return job_return.return_value or ""  # this property re-raises the job's exception
    except Exception as error:
        return repr(error)


def _get_max_array_size() -> int | None:
    """Return the Slurm cluster's limit on the size of a job array, or None if it is unknown."""
    if not shutil.which("scontrol"):
        return None
    settings = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True).stdout
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", settings)
    return max(1, min(map(int, limits))) if limits else None


def _wait_for_slurm_jobs(submitit_directory: Path) -> None:
    """Wait for every job recorded in `submitit_directory`.

    The launcher raises at the first lost job, while the others are still queued or running.
    """
    from submitit import SlurmJob

    for submission in submitit_directory.glob("*/*_submitted.pkl"):
        SlurmJob(submitit_directory / "%j", submission.parent.name).wait()
