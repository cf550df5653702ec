"""What a stored run may do without `--trust`: instantiate known targets, and write inside its own directory."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pairfold import baselines, data, nets, pretrained, probes
from pairfold.errors import InputError
from pairfold.spec.base import Spec
from pairfold.spec.calls import Call, iter_values
from pairfold.spec.model import ModelSpec, TrainerSpec
from pairfold.spec.tree import is_under_prefix

CALLBACKS = (
    "EMAWeightAveraging",
    "StochasticWeightAveraging",
    "EarlyStopping",
    "LearningRateMonitor",
    "ModelCheckpoint",
)
SCHEDULERS = ("CosineAnnealingLR", "OneCycleLR", "StepLR", "ReduceLROnPlateau")
CLASSIFICATION_METRICS = ("Accuracy", "F1Score", "Precision", "Recall", "AUROC", "AveragePrecision")
REGRESSION_METRICS = ("MeanAbsoluteError", "MeanSquaredError", "R2Score")
TRUSTED_TARGETS = {
    *(
        f"{package.__name__}.{name}"
        for package in (baselines, data, nets, pretrained, probes)
        for name in package.EXPORTS
    ),
    *(f"sklearn.ensemble.{a}{b}" for a in ("ExtraTrees", "RandomForest") for b in ("Classifier", "Regressor")),
    *(f"torch.optim.{name}" for name in ("SGD", "Adam", "AdamW")),
    *(f"torch.optim.lr_scheduler.{name}" for name in SCHEDULERS),
    *(f"torch.nn.{name}Loss" for name in ("BCEWithLogits", "CrossEntropy", "MSE", "L1", "Huber")),
    *(f"lightning.pytorch.loggers.{name}Logger" for name in ("CSV", "TensorBoard")),
    *(f"lightning.pytorch.callbacks.{name}" for name in CALLBACKS),
    *(f"torchmetrics.{name}" for name in (*CLASSIFICATION_METRICS, *REGRESSION_METRICS)),
    *(f"pairfold.tracking.loggers.{name}" for name in ("mlflow_files", "wandb_offline")),
    "pairfold.training.muon.Muon",
    *(f"pairfold.training.optimizers.{name}" for name in ("warm_up", "cycles")),
}
# These only read the paths that they are given, and may be given column names that look like paths.
READ_ONLY_TARGETS = (
    *("pairfold.data", "pairfold.pretrained", "pairfold.nets"),
    *("pairfold.baselines.TabICL", "pairfold.baselines.RecentMean"),
)
PATH_KEY_PATTERN = re.compile("dir|path|file|uri|output|machine|snapshot|_args_")
PATH_VALUE_PATTERN = re.compile(r"[/\\~]|\.\.")
TRUST_HINT = "If you trust where the run came from, add --trust (in Python, trust=True)."


def require_trusted(spec: Spec) -> None:
    """Raise `InputError` if `spec` names an untrusted target or a path that could be written to."""
    if targets := sorted(set(_iter_untrusted_targets(spec))):
        raise InputError(
            f"This run names code that is not part of pairfold: {', '.join(targets)}. "
            f"Building it runs that code. {TRUST_HINT}"
        )
    if settings := sorted(set(_iter_output_paths(spec))):
        raise InputError(
            f"This run has settings that could write outside its directory: {', '.join(settings)}. {TRUST_HINT}"
        )


def is_built_in(spec: Spec) -> bool:
    """Return whether every target in `spec` is in `TRUSTED_TARGETS`."""
    return not any(_iter_untrusted_targets(spec))


def require_no_external_links(directory: Path) -> None:
    """Raise `InputError` if a symbolic link below `directory` points outside it."""
    root = directory.resolve()
    for parent, subdirectories, files in os.walk(directory):
        for path in (Path(parent, name) for name in (*subdirectories, *files)):
            if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root):
                raise InputError(f"{path} is a link that points outside the run directory. {TRUST_HINT}")


def _iter_untrusted_targets(spec: Spec) -> Iterator[str]:
    """Yield each target in `spec` that is not in `TRUSTED_TARGETS`, or is nested in another's arguments."""
    for _, value in iter_values(spec):
        if isinstance(value, Call):
            if value.name not in TRUSTED_TARGETS:
                yield value.name
            yield from (inner.name for _, inner in iter_values(value.arguments) if isinstance(inner, Call))
        elif isinstance(value, ModelSpec):
            if value.regressor is not None and value.regressor not in TRUSTED_TARGETS:
                yield value.regressor
            # Tuning could set any key, so the space is limited to arguments of the calls that are checked here.
            for key, search_range in value.space.items():
                section, _, argument = key.partition(".")
                if section not in ("model", "optimizer", "encoder") or not re.fullmatch(r"[^\W_]\w*", argument):
                    yield f"space.{key}"
                yield from (inner.name for _, inner in iter_values(search_range) if isinstance(inner, Call))


def _iter_output_paths(spec: Spec) -> Iterator[str]:
    """Yield `key=value` for each setting in `spec` that could make a target write to a path."""
    for _, value in iter_values(spec):
        if isinstance(value, Call) and not is_under_prefix(value.name, *READ_ONLY_TARGETS):
            yield from _iter_path_settings(value.arguments)
        elif isinstance(value, TrainerSpec):
            yield from _iter_path_settings(value.flags)
        elif isinstance(value, ModelSpec):
            for key, search_range in value.space.items():
                yield from _iter_path_settings(search_range.extremes, key)


def _iter_path_settings(settings: Any, outer_key: str = "") -> Iterator[str]:
    """Yield `key=value` for each of `settings`, found under `outer_key`, whose key or value looks like a path."""
    for key, value in iter_values(settings, outer_key):
        is_number_or_none = value is None or isinstance(value, int | float)
        if not is_number_or_none and (
            PATH_KEY_PATTERN.search(key) or (isinstance(value, str) and PATH_VALUE_PATTERN.search(value))
        ):
            yield f"{key}={value}"
