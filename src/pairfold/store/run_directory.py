"""The run directory, whose layout docs/runs.md describes."""

import fcntl
import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import quote

import yaml

from pairfold.errors import InputError
from pairfold.files import is_valid_file, read_json, write_json, write_text
from pairfold.spec.model import ModelSpec
from pairfold.spec.run import RUN_FORMAT, RunSpec
from pairfold.spec.tree import Config
from pairfold.store import migrations
from pairfold.store.manifest import MANIFEST_FILE, find_damaged_file

if TYPE_CHECKING:
    import numpy as np

    from pairfold.data.task import Task

LOG_FILE = "run.log"
STOCK_ARCHIVE = "stock_code.zip"
RESERVED_FILES = (
    "config.yaml",
    "data.json",
    "folds.parquet",
    "blocks.parquet",
    "objects.pkl",
    "result.json",
    "report.html",
)
MODEL_RESULT_FILES = ("scores.json", "importance.json", "trials.csv", "folds_not_kept.txt")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """A YAML dumper that writes repeated values in full, without anchors."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


# An object passed to the Python API is written as a `<Name>` placeholder; see objects.py.
_Dumper.add_representer(
    None, lambda dumper, value: dumper.represent_str(f"<{getattr(value, '__name__', type(value).__name__)}>")
)


class RunDirectory:
    """Reads and writes the files of one run, or of a sweep's root. It returns all data in the current format."""

    def __init__(self, path: str | Path) -> None:
        """Open the run at `path`, which is its directory or its config.yaml. No file is read yet."""
        path = Path(path).expanduser()
        self.path = path.parent if path.name == "config.yaml" and path.is_file() else path

    @cached_property
    def spec(self) -> RunSpec:
        """The run's settings, migrated and validated."""
        self.require_single_run()
        path = self.path / "config.yaml"
        if not isinstance(self._config.get("fingerprint"), str) or not path.read_bytes().endswith(b"\n"):
            raise InputError(f"{path} is truncated, and no other file holds the run's settings.")
        data = self.data if is_valid_file(self.path / "data.json") else None
        return RunSpec.parse(migrations.migrate_config(self._config, data), f"{path}: ")

    @property
    def capabilities(self) -> migrations.Capabilities:
        """What the format of this run stores."""
        return migrations.get_capabilities(self._config["format"])

    @property
    def has_blocks(self) -> bool:
        """Whether the run has blocks.parquet, and the dummy predictions in data.json."""
        return migrations.has_blocks(self.data)

    @cached_property
    def data(self) -> dict[str, Any]:
        """The migrated contents of data.json."""
        return migrations.migrate_data(read_json(self.path / "data.json"), self._config)

    @property
    def task(self) -> "Task":
        from pairfold.data.task import TASKS  # imports pandas, which `--help` does not need

        return TASKS[self.data["dataset"]["task"]](tuple(self.data["dataset"]["labels"]))

    def save_data(self, description: dict[str, Any]) -> None:
        """Write `description` to data.json."""
        write_json(self.path / "data.json", description)
        vars(self).pop("data", None)

    def list_runs(self) -> dict[str, "RunDirectory"]:
        """Return the runs by label: this one under "", or the subdirectories of a sweep over several sets of folds."""
        if "runs" not in self._config:
            return {"": self}
        if not isinstance(labels := self._config["runs"], list) or not labels:
            raise InputError(f"{self.path / 'config.yaml'} is damaged: it lists no runs.")
        return {str(label): RunDirectory(self.path / to_directory_name(str(label))) for label in labels}

    def require_single_run(self) -> None:
        """Raise `InputError` if this directory is the root of several runs."""
        if "" not in self.list_runs():
            raise InputError(
                f"{self.path} holds several runs. Name one of its subdirectories: {', '.join(self.list_runs())}"
            )

    def get_model_directory(self, model: str) -> Path:
        """Return the directory that holds the files of `model`."""
        return self.path / to_directory_name(model)

    def is_finished(self, model: str) -> bool:
        """Return whether `model` has scores and no error."""
        return (self.get_model_directory(model) / "scores.json").exists() and not self.read_error(model)

    def has_all_repeats(self, model: str) -> bool:
        """Return whether `model` is finished, including any adaptive repeats that were scheduled for it."""
        scheduled_folds = self.data.get("due", {}).get(model)
        return self.is_finished(model) and (not scheduled_folds or self.count_scored_folds(model) >= scheduled_folds)

    def count_scored_folds(self, model: str) -> int:
        """Return the number of folds in the scores.json of `model`, which grows with each repeat."""
        path = self.get_model_directory(model) / "scores.json"
        return len(read_json(path)["fold_seconds"]) if path.exists() else 0

    def load_fold_thresholds(self, model: str) -> "np.ndarray | None":
        """Return the decision thresholds (folds, classes) of `model`, or None if it predicts by argmax."""
        import numpy as np

        thresholds = read_json(self.get_model_directory(model) / "scores.json")["details"].get("cut")
        return np.array(thresholds) if thresholds else None

    def load_mean_thresholds(self, model: str) -> "np.ndarray | None":
        """Return the thresholds that `predict` uses for `model`: the mean over the folds of the first repeat."""
        thresholds = self.load_fold_thresholds(model)
        return None if thresholds is None else thresholds[: self.spec.cv.folds].mean(0)

    def find_damaged_files(self, model: str) -> list[Path]:
        """Return the files that a finished `model` must have and that are truncated or missing."""
        directory = self.get_model_directory(model)
        expected = [directory / "scores.json", directory / "predictions.parquet"]
        if self.spec.models[model].kind == "net":
            expected.append(directory / "curves.parquet")
        damaged = [path for path in (*expected, *directory.glob("pictures.npz")) if not is_valid_file(path)]
        if self.has_fold_models(model):
            for fold in range(self.spec.cv.folds):
                if path := find_damaged_file(self.get_fold_model_directory(model, fold)):
                    damaged.append(path)
        return damaged

    def find_damaged_model_file(self, directory: Path, spec: ModelSpec) -> Path | None:
        """Return a missing or changed path of the fitted model of `spec` in `directory`, or None if it is intact."""
        if self.capabilities.stores_manifests or (directory / MANIFEST_FILE).exists():
            return find_damaged_file(directory)
        return None if migrations.is_complete_without_manifest(directory, spec) else directory

    def save_method_revision(self, model: str) -> None:
        """Record that the folds of `model` are trained with the current methods."""
        write_json(self.get_model_directory(model) / "method.json", {"revision": len(migrations.METHOD_CHANGES)})

    def find_method_changes(self, model: str) -> list[str]:
        """Describe each change to the training method of `model` since its stored folds were trained."""
        path = self.get_model_directory(model) / "method.json"
        if is_valid_file(path):
            revision = read_json(path)["revision"]
        else:
            revision = migrations.get_default_method_revision(self._config["format"])
        is_time_ordered = is_valid_file(self.path / "data.json") and self.data["design"]["by_time"]
        return migrations.find_method_changes(self._config["models"][model], revision, is_time_ordered=is_time_ordered)

    def reset_outdated_model(self, model: str) -> list[str]:
        """Delete the folds and fitted models of `model` if its method has changed, and return the changes.

        Call this before training more folds of a stored model, so that its scores never mix two methods.
        """
        if not (changes := self.find_method_changes(model)):
            return []
        directory = self.get_model_directory(model)
        for name in MODEL_RESULT_FILES:
            (directory / name).unlink(missing_ok=True)
        for path in (directory / name for name in ("parts", "folds", "fitted")):
            if path.exists():
                shutil.rmtree(path)
        self.save_method_revision(model)  # last, so that an interrupted reset is repeated
        return changes

    def get_fold_model_directory(self, model: str, fold: int) -> Path:
        """Return the directory in which `model` is saved for `fold`."""
        return self.get_model_directory(model) / "folds" / str(fold)

    def has_fold_models(self, model: str) -> bool:
        """Return whether fold models of `model` are saved. Deleting all of them to save space is not damage."""
        return self.get_fold_model_directory(model, 0).parent.exists() and not self.read_unsaved_reason(model)

    def get_unsaved_marker_path(self, model: str) -> Path:
        """Return the path of the file that says why the fold models of `model` were not saved."""
        return self.get_model_directory(model) / "folds_not_kept.txt"

    def read_unsaved_reason(self, model: str) -> str | None:
        """Return why the fold models of `model` were not saved, or None."""
        path = self.get_unsaved_marker_path(model)
        return path.read_text("utf-8", "replace") if path.exists() else None

    def read_error(self, model: str) -> str | None:
        """Return the first line of the error with which `model` failed, or None."""
        path = self.get_model_directory(model) / "error.txt"
        return path.read_text("utf-8", "replace").partition("\n")[0] if path.exists() else None

    def read_error_details(self, model: str) -> str:
        """Return the traceback or other details of the error with which `model` failed."""
        return (self.get_model_directory(model) / "error.txt").read_text("utf-8", "replace").partition("\n")[2]

    def record_failure(self, model: str, cause: str, details: str = "") -> None:
        """Write `cause` and `details` to the error.txt of `model`, unless it already has an error."""
        if not self.read_error(model):
            write_text(self.get_model_directory(model) / "error.txt", f"{' '.join(cause.split())}\n{details}")

    def save_config(self, config: Config) -> None:
        """Write `config` to config.yaml."""
        write_text(self.path / "config.yaml", to_yaml(config))

    @cached_property
    def _config(self) -> Config:
        """The contents of config.yaml as stored. Raises `InputError` if they are not a run of a known format."""
        try:
            config = yaml.load((self.path / "config.yaml").read_bytes(), _Loader)
        except (OSError, yaml.YAMLError) as error:
            if (self.path / "report.html").exists() and not (self.path / "data.json").exists():
                cause = "it holds only a report. Name the runs that it was made from"
                raise InputError(f"{self.path} is not a run directory: {cause}.") from error
            raise InputError(f"{self.path} is not a run directory: cannot read config.yaml ({error}).") from error
        if not isinstance(config, dict) or type(config.get("format")) is not int or config["format"] < 1:
            raise InputError(f"{self.path} is not a run directory: pairfold did not write its config.yaml.")
        result = self.path / "result.json"
        newest = max(config["format"], read_json(result).get("format", 1) if is_valid_file(result) else 1)
        if newest > RUN_FORMAT:
            raise InputError(
                f"{self.path} has format {newest}, and this pairfold reads up to format {RUN_FORMAT}. Upgrade pairfold."
            )
        return config


def to_yaml(config: Config) -> str:
    """Serialise `config` as YAML, with a `<Name>` placeholder for each Python object."""
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def to_directory_name(name: str) -> str:
    """Encode the model or job `name` as one safe path component."""
    safe = "".join(quote(char, safe="") if char in '/\\%:*?"<>|' or not char.isprintable() else char for char in name)
    if safe in ("", *RESERVED_FILES, LOG_FILE, STOCK_ARCHIVE) or safe.startswith("."):
        safe = f"%{safe}"
    return safe if len(safe.encode()) <= 200 else f"{safe[:45]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def require_unused_directory(path: Path, names: list[str]) -> None:
    """Raise `InputError` if a run with the models or jobs `names` would overwrite anything in `path`."""
    if path.exists() and not path.is_dir():
        raise InputError(f"output_dir={path} is a file, not a directory.")
    if (path / "config.yaml").exists() and any((path / name).exists() for name in ("data.json", ".lock")):
        raise InputError(
            f"{path} already holds a run, and a run is never overwritten. "
            f"Choose another output_dir, or finish that one: pairfold resume {path}"
        )
    for name in (*RESERVED_FILES, *map(to_directory_name, names)):
        if (path / name).exists() and not ((path / ".lock").exists() and _is_unstarted_run(path / name)):
            raise InputError(f"{path} already holds '{name}', which a run would overwrite. Choose another output_dir.")


def _is_unstarted_run(path: Path) -> bool:
    """Return whether `path` is a directory with only the files that a sweep writes before its root's config.yaml."""
    setup_files = (".lock", "config.yaml", "code", STOCK_ARCHIVE)
    if not path.is_dir() or path.is_symlink():
        return False
    names = [entry.name for entry in path.iterdir()]
    return not names or (".lock" in names and all(name in setup_files or name.endswith(".tmp") for name in names))


def create_output_directory(name: str) -> Path:
    """Create and return a new timestamped directory under `outputs/` for the dataset `name`."""
    stem = f"outputs/{datetime.now():%Y-%m-%d_%H-%M-%S}_{to_directory_name(name)}"
    for suffix in count(1):
        path = Path(stem if suffix == 1 else f"{stem}_{suffix}")
        try:
            path.mkdir(parents=True)  # atomic, in case two runs start in the same second
        except FileExistsError:
            continue
        break
    return path


@contextmanager
def lock_directory(directory: Path, *, shared: bool = False) -> Iterator[IO[str]]:
    """Hold a lock on `directory`, which is `shared` among a launcher's jobs and otherwise exclusive.

    The operating system releases it when the process ends, even after SIGKILL.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / ".lock").open("a+") as handle:
        try:
            fcntl.flock(handle, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{directory} is locked: another process is writing this run.") from None
        yield handle
