"""Give each model one experiment logger, although its folds train in several processes.

Workers append events to a spool file. A separate process reads them and owns the loggers, so that a logger that
raises, crashes or hangs cannot lose a result.
"""

import logging
import os
import pickle
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import pandas as pd

from pairfold.files import is_valid_file, read_json
from pairfold.spec import tree
from pairfold.spec.model import ModelSpec
from pairfold.store.fits import Fit
from pairfold.tracking.loggers import CALLER_RUN_VARIABLES, ENVIRONMENT
from pairfold.training.base import CURVE_NAMES, LogFunction

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2
SHUTDOWN_TIMEOUT_SECONDS = 30  # since the last handled event, after training has ended


@dataclass(frozen=True)
class Spool:
    """An append-only file of pickled logger calls, which any process may write."""

    path: Path

    def make_log_function(self, fit: Fit) -> LogFunction:
        """Return a function that sends logger calls for the model and fold of `fit`."""
        return partial(self.send, fit.run_directory.get_model_directory(fit.model), fit.fold)

    def finish(self, model_directory: Path) -> None:
        """Request that the logger of the model in `model_directory` write its summary and close."""
        self.send(model_directory, None, "finish")

    def send(self, model_directory: Path | None, fold: int | None, method: str, /, *args: Any, **kwargs: Any) -> None:
        """Append a call of the logger's `method`, ignoring any error. A `model_directory` of None ends the spool."""
        with suppress(Exception), self.path.open("ab", buffering=0) as file:
            # One unbuffered write, so that events from different processes do not interleave.
            file.write(pickle.dumps((model_directory, fold, method, args, kwargs)))

    def iter_events(self) -> Iterator[tuple[Any, ...] | None]:
        """Yield each event until the spool ends, and None whenever no complete event is available."""
        with self.path.open("rb") as file:
            while True:
                offset = file.tell()
                try:
                    event = pickle.load(file)
                except (EOFError, pickle.UnpicklingError):
                    file.seek(offset)
                    yield None
                    time.sleep(POLL_SECONDS)
                    continue
                if event[0] is None:
                    return
                self.path.touch()  # the modification time is the heartbeat
                yield event


@dataclass
class TrackedModel:
    """A model with its experiment logger, which is built in the logging process on the first event."""

    name: str
    spec: ModelSpec
    directory: Path
    tags: tuple[str, ...] = ()
    experiment_logger: Any = None
    is_closed: bool = False
    has_warned: bool = False

    def handle_event(self, fold: int | None, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Apply the call of `method` from `fold` to the logger. Warn about the first failure, and never raise."""
        if self.is_closed:
            return
        try:
            self._ensure_logger()
            self._dispatch_call(fold, method, args, kwargs)
        except Exception as error:
            if not self.has_warned:
                logger.warning(
                    f"Warning: the logger of {self.name} failed; training continues. {type(error).__name__}: {error}"
                )
            self.has_warned = True
            if self.experiment_logger is None:
                self.is_closed = True

    def _ensure_logger(self) -> None:
        """Build the logger and log the hyperparameters, unless that has been done."""
        if self.experiment_logger is None and self.spec.logger:
            call = self.spec.logger
            if "save_dir" in call.arguments and call.arguments.get("version") == "":
                # Other models and runs share `save_dir`, so let Lightning number the versions of this model.
                name = str(Path(call.arguments.get("name") or "", self.directory.name))
                call = call.with_arguments(name=name, version=None)
            self.experiment_logger = call.build(save_dir=str(self.directory), run_name=self.name, run_tags=self.tags)
            settings = tree.iter_leaves(self.spec.to_config())
            self.experiment_logger.log_hyperparams(
                {key: value if isinstance(value, int | float) else str(value) for key, value in settings}
            )

    def _dispatch_call(self, fold: int | None, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Call `method`, a dotted path, on the logger, with `fold` appended to each metric name and TensorBoard tag."""
        if method == "finish":
            self._finalize_logger()
        elif method == "log_metrics":
            metrics, step = args
            metrics = {name if name == "epoch" else f"{name}/fold_{fold}": value for name, value in metrics.items()}
            self.experiment_logger.log_metrics(metrics, step)
        else:
            if method.startswith("experiment.add_") and args and isinstance(args[0], str):
                args = (f"{args[0]}/fold_{fold}", *args[1:])
            args = tuple(map(self._resolve_argument, args))
            kwargs = {key: self._resolve_argument(value) for key, value in kwargs.items()}
            attrgetter(method)(self.experiment_logger)(*args, **kwargs)

    def _resolve_argument(self, value: Any) -> Any:
        """Return `value`, or the logger's attribute that it stands for, such as `run_id`."""
        return value(self.experiment_logger) if isinstance(value, attrgetter) else value

    def _finalize_logger(self) -> None:
        """Log the mean curves and scores if the model has finished, and close the logger."""
        from lightning.pytorch.loggers import MLFlowLogger, WandbLogger

        self.is_closed, step = True, 0
        is_finished = is_valid_file(self.directory / "scores.json") and not (self.directory / "error.txt").exists()
        if is_finished and self.spec.kind == "net":
            means = pd.read_parquet(self.directory / "curves.parquet").groupby("epoch")[list(CURVE_NAMES)].mean()
            if isinstance(self.experiment_logger, MLFlowLogger):
                means = means.add_suffix("/mean")  # MLflow's metric names are paths, and `train_loss` is a directory
            for step, epoch_means in means.to_dict("index").items():
                self.experiment_logger.log_metrics({"epoch": step, **epoch_means}, step)
        if is_finished:
            scores = pd.DataFrame(read_json(self.directory / "scores.json")["scores"], dtype=float).mean()
            self.experiment_logger.log_metrics(scores.add_prefix("score/").to_dict(), step)
        self.experiment_logger.save()
        self.experiment_logger.finalize("success" if is_finished else "failed")
        if isinstance(self.experiment_logger, WandbLogger):
            self.experiment_logger.experiment.finish(exit_code=int(not is_finished))
        self.experiment_logger = None


@contextmanager
def start_tracking(models: list[TrackedModel], start_worker: Callable[..., Any]) -> Iterator[Spool | None]:
    """Run the logging process for `models`, and yield its spool, or None if `models` is empty.

    `start_worker(function, *arguments, allow_fork=...)` must start and return a process.
    """
    if not models:
        yield None
        return
    with tempfile.NamedTemporaryFile(dir=models[0].directory.parent, prefix=".", suffix=".tmp") as file:
        spool = Spool(Path(file.name))
        # In a forked process, Lightning's WandbLogger would take over a W&B run that the caller has started.
        has_wandb_run = getattr(sys.modules.get("wandb"), "run", None) is not None
        models_by_directory = {model.directory: model for model in models}
        process = start_worker(_process_events, spool, models_by_directory, allow_fork=not has_wandb_run)
        try:
            yield spool
            spool.send(None, None, "end")
            while process.is_alive() and time.time() - spool.path.stat().st_mtime < SHUTDOWN_TIMEOUT_SECONDS:
                process.join(POLL_SECONDS)
            if process.exitcode != 0:
                logger.warning(
                    "Warning: a logger crashed or timed out, so its records are incomplete. No result is lost."
                )
        finally:
            process.kill()
            process.join()


def replay_curves(spool: Spool, fits: Iterable[Fit]) -> None:
    """Send the stored curves of the finished `fits` to `spool`, since a resumed model's logger starts empty."""
    for fit in fits:
        if fit.probe or not fit.path.exists():
            continue
        log = spool.make_log_function(fit)
        curves = {name: values for name, values in fit.load()[0]["curves"].items() if name in CURVE_NAMES}
        for epoch, values in enumerate(zip(*curves.values(), strict=True), 1):
            log("log_metrics", {"epoch": epoch, **dict(zip(curves, values, strict=True))}, epoch)


def _process_events(spool: Spool, models: dict[Path, TrackedModel]) -> None:
    """Apply each event in `spool` to the logger of its model in `models`, and save the loggers whenever it is idle."""
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    for name in CALLER_RUN_VARIABLES:
        os.environ.pop(name, None)
    warnings.filterwarnings("ignore", "Experiment logs directory")  # a resumed model's curves are rewritten
    unsaved_directories = set()
    for event in spool.iter_events():
        if event:
            directory, *call = event
            models[directory].handle_event(*call)
            unsaved_directories.add(directory)
        else:
            while unsaved_directories:
                models[unsaved_directories.pop()].handle_event(None, "save", (), {})
