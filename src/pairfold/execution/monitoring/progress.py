"""Training progress: a bar on a terminal, and periodic log lines otherwise."""

import math
import sys
import time
from collections.abc import Callable, Iterable
from typing import Self

from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn
from rich.text import Text

from pairfold.data.io.options import format_count
from pairfold.execution.monitoring.run_log import get_progress_logger
from pairfold.training.environment.epoch_progress import format_duration

LOG_INTERVAL_SECONDS = 60


class _BarWithStatus(Progress):
    """A progress bar that shows each task's description on a separate line below it."""

    def get_renderables(self) -> Iterable[RenderableType]:
        yield from super().get_renderables()
        yield from (Text(task.description) for task in self.tasks if task.description)


class ProgressReporter:
    """A context manager that reports the progress of `n_fits` fits on `n_workers` cores.

    With `quiet` it reports only to the run's log file. `allow_bar` is false where a debugger may use the terminal.
    """

    def __init__(self, n_fits: int, n_workers: int, *, quiet: bool, allow_bar: bool = True) -> None:
        self.n_fits = n_fits
        self.start_time = self.last_log_time = time.perf_counter()
        self.shows_bar = allow_bar and not quiet and sys.stderr.isatty()
        self.logger = get_progress_logger(quiet=quiet or self.shows_bar)
        self.title = f"Training {format_count(n_fits, 'fit')} on {format_count(n_workers, 'core')}"
        self.bar = _BarWithStatus(
            self.title,
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            "left:",
            TimeRemainingColumn(),
            console=Console(stderr=True, force_jupyter=False),
            auto_refresh=False,  # forking while the refresh thread holds a lock would deadlock the worker
            redirect_stdout=False,
            redirect_stderr=False,
            transient=True,
            speed_estimate_period=math.inf,  # the folds of a stack finish together, after a long interval
        )
        self.task_id = self.bar.add_task("", total=n_fits)

    def __enter__(self) -> Self:
        if self.shows_bar:
            self.bar.start()
        self.logger.info(self.title)
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self.shows_bar:
            self.bar.stop()

    def report_progress(self, count_finished: Callable[[], int], describe_running: Callable[[], str]) -> None:
        """Refresh the bar, and log a line if `LOG_INTERVAL_SECONDS` have passed since the last one.

        `describe_running` returns the epoch of a net in training, since a stack finishes no fit for a long time.
        """
        if self.shows_bar:
            self.bar.update(self.task_id, completed=count_finished(), description=describe_running(), refresh=True)
        if (now := time.perf_counter()) - self.last_log_time > LOG_INTERVAL_SECONDS:
            self.last_log_time = now
            n_finished, elapsed = count_finished(), now - self.start_time
            parts = [f"  {n_finished} of {format_count(self.n_fits, 'fit')} after {format_duration(elapsed)}"]
            if n_finished:
                parts.append(f"about {format_duration(elapsed * (self.n_fits / n_finished - 1))} left")
            if status := describe_running():
                parts.append(status)
            self.logger.info("; ".join(parts))

    def report_finished(self, model: str, error: str | None) -> None:
        """Log that `model` has finished, or that it has failed if it has an `error`."""
        elapsed = time.perf_counter() - self.start_time
        self.logger.info(f"  {model} {'failed' if error else 'done'} after {elapsed:.1f} s")
