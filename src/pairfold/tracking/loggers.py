"""Factories for MLflow and W&B loggers that write to one directory and need no server."""

import os
import shutil
import tempfile
import weakref
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pairfold.errors import InputError
from pairfold.spec.calls import Call

LIBRARIES = ("tensorboard", "mlflow", "wandb")  # each is installed by the extra of the same name
# Defaults for the environment of the logging process.
ENVIRONMENT = {
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_REINIT": "create_new",  # otherwise all models would log to the first model's run
    "WANDB_SILENT": "true",
}
# These attach a process to the caller's own W&B run, so the logging process removes them.
CALLER_RUN_VARIABLES = ("WANDB_SERVICE", "WANDB_RUN_ID", "WANDB_SWEEP_ID")


def mlflow_files(*, save_dir: str, run_name: str, run_tags: tuple[str, ...] = ()) -> Any:
    """Return an MLflow logger for `run_name`, tagged with `run_tags`, that uses a file store under `save_dir`."""
    from lightning.pytorch.loggers import MLFlowLogger
    from mlflow import MlflowClient

    store, tags = Path(save_dir, "mlflow").absolute(), dict.fromkeys(run_tags, "true")
    if "artifacts" not in store.parts:
        return MLFlowLogger("Default", run_name, store.as_uri(), tags)
    # MLflow finds no run whose path has a directory named `artifacts`, so the store is opened through a link.
    MlflowClient(store.as_uri()).get_experiment_by_name("Default")  # creates it, with its permanent path
    (link := Path(tempfile.mkdtemp(), "mlflow")).symlink_to(store)
    logger = MLFlowLogger("Default", run_name, link.as_uri(), tags)
    weakref.finalize(logger, shutil.rmtree, link.parent)
    return logger


def wandb_offline(*, save_dir: str, run_name: str, project: str = "pairfold", run_tags: tuple[str, ...] = ()) -> Any:
    """Return an offline W&B logger for `run_name` in `project`, with `run_tags`, that writes under `save_dir`."""
    from lightning.pytorch.loggers import WandbLogger

    os.environ.setdefault("WANDB_CACHE_DIR", str(Path(save_dir, "wandb")))
    Path(save_dir).mkdir(parents=True, exist_ok=True)
    settings = {"console": "off", "symlink": False}
    logger = WandbLogger(run_name, save_dir, offline=True, project=project, tags=run_tags, settings=settings)
    for path in Path(logger.experiment.dir).parent.rglob("*"):
        if path.is_symlink():  # links to W&B's logs would point outside the run directory once it is moved
            path.unlink()
    return logger


def check_logger(logger: Call | None) -> None:
    """Validate the arguments and dependencies of `logger` without building it, which could write or connect."""
    if logger:
        logger.get_parameters()
        for library in LIBRARIES:
            if library in logger.name.lower() and not find_spec(library):
                raise InputError(f'{logger.name} needs an extra: pip install -e ".[{library}]"')
