"""The logger of one fold's Trainer, which forwards every call to the logger process."""

from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from pairfold.training.base import CURVE_NAMES, LogFunction


class LoggerProxy(Logger):
    """The logger of one fold's Trainer. It forwards calls through `log` to the logger that all folds share."""

    name = version = ""  # so that ModelCheckpoint adds no subdirectories to `directory`

    def __init__(self, log: LogFunction | None, directory: Path) -> None:
        super().__init__()
        self.log = log or (lambda *_, **__: None)
        self.directory = directory

    @property
    def save_dir(self) -> str:
        return str(self.directory)

    log_dir = root_dir = save_dir

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Forward `metrics`. They are indexed by `step`, so one that is named like a per-epoch curve gets a prefix."""
        renamed = {f"logged_{key}" if key in CURVE_NAMES else key: float(value) for key, value in metrics.items()}
        self.log("log_metrics", renamed, step)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Ignore `params`, since the shared logger already has the whole config."""

    def __getattr__(self, name: str) -> Any:
        """Return a proxy of any other attribute of the shared logger, such as `experiment`, `run_id` or `log_image`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return _AttributeProxy(self.log, name)


class _AttributeProxy:
    """Stands for the shared logger's attribute at the dotted `path`, and forwards calls of it through `log`.

    Nothing is sent back, so a call returns None. As an argument of another call, it arrives as the attribute's value.
    """

    def __init__(self, log: LogFunction, path: str) -> None:
        vars(self).update(_log=log, _path=path)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _AttributeProxy(self._log, f"{self._path}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        self._log(self._path, *args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        self._log(f"{self._path}.__setattr__", name, value)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._log(f"{self._path}.__setitem__", key, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return attrgetter, (self._path,)

    def __str__(self) -> str:
        return self._path
