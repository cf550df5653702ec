"""The `Learner` interface, which turns each `FitRequest` into a `FitResult` with a fitted `Model`."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pairfold.data.dataset import Features, Rows
from pairfold.data.encoders import Encoder, restore_encoder, serialize_encoder
from pairfold.data.task import Task
from pairfold.spec.model import ModelSpec
from pairfold.stats.metrics import Metric
from pairfold.training.target_transform import save_task

CURVE_NAMES = ("train_loss", "stop_loss", "stop_score")  # `stop` is the stored name of the validation set
PREDICTION_CHUNK_SIZE = 16_384
MAX_STACK_SIZE = 40  # nets; a larger stack exceeds the CPU cache and is no faster
MAX_STACK_BYTES = 2**30  # for the members' training rows, which are in memory twice while they are concatenated
LogFunction = Callable[..., None]  # takes the name of a logger method, followed by that method's arguments


@dataclass(frozen=True)
class Problem:
    """The task and the metric that all models of a run share."""

    task: Task
    metric: Metric
    needs_thresholds: bool = False  # whether decision thresholds are tuned


@dataclass(frozen=True)
class FitContext:
    """The paths, logger and device of a fit. None of them changes what is learned."""

    scratch_stem: Path | None = None  # the path prefix of its checkpoint files
    checkpoint_seconds: float = 60
    is_trusted: bool = True  # whether loading those files may run code
    output_directory: Path | None = None  # for the files that Lightning callbacks write
    log: LogFunction | None = None
    device_index: int | None = None  # the GPU, or None for the CPU

    def get_scratch_path(self, suffix: str) -> Path | None:
        """Return `scratch_stem` followed by `suffix`, or None if this fit saves no checkpoints."""
        return Path(f"{self.scratch_stem}{suffix}") if self.scratch_stem else None


@dataclass(frozen=True, eq=False)
class FitRequest:
    """The input of a learner for one model on one fold. It holds no test rows."""

    spec: ModelSpec
    train: Rows
    validation: Rows
    fold_index: int  # seeds the fit, together with `spec.seed`
    context: FitContext = FitContext()
    is_trial: bool = False  # a tuning trial is scored on `validation`, so it never trains on those rows
    resample_features: Callable[[], Features] | None = None  # reapplies the dataset's random transform, if any


class Model(ABC):
    """A fitted encoder, and the net or estimator that was fitted on its output."""

    encoder: Encoder
    task: Task

    def predict(self, rows: Rows) -> np.ndarray:
        """Return class probabilities or regression predictions for `rows`, computed in chunks to limit memory."""
        chunks = (rows[start : start + PREDICTION_CHUNK_SIZE] for start in range(0, len(rows), PREDICTION_CHUNK_SIZE))
        return np.concatenate([self._predict(self.encoder.transform(chunk.features)) for chunk in chunks])

    def save(self, directory: Path) -> None:
        """Save the model into `directory`, in formats that load without running code."""
        (directory / "encoder.json").write_text(json.dumps(serialize_encoder(self.encoder)))
        save_task(self.task, directory)
        self._save(directory)

    @abstractmethod
    def _predict(self, inputs: Any) -> np.ndarray:
        """Return the predictions for the encoded `inputs`."""

    @abstractmethod
    def _save(self, directory: Path) -> None:
        """Save the net or estimator into `directory`."""


@dataclass
class FitResult:
    """The output of a learner for one `FitRequest`."""

    model: Model | None
    seconds: float
    error: str | None = None  # why `model` is None
    curves: dict[str, list[float]] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)  # stored per fold, such as `best_epochs`
    trials: list[dict[str, Any]] = field(default_factory=list)  # the tuning trials


@dataclass(frozen=True)
class StackCost:
    """What one net adds to a stack: multiplications per training step, and bytes per training row."""

    step_multiplications: int
    row_bytes: int


@dataclass(frozen=True)
class DryRunResult:
    """What building a model without training it has shown."""

    cost_rank: int = 0  # slowest first: 0 for nets, 1 for forests, 2 for other estimators, 3 for linear models
    stack_cost: StackCost | None = None  # None if its folds cannot share a stack
    unused_settings: dict[str, str] = field(default_factory=dict)  # config key -> why the model ignores it


@dataclass
class Learner(ABC):
    """Fits and loads the models of one family for `problem`."""

    problem: Problem

    @abstractmethod
    def fit(self, requests: Iterable[FitRequest]) -> Iterator[tuple[FitRequest, FitResult]]:
        """Fit each of `requests`, and yield it with its result, in order of completion."""

    @abstractmethod
    def dry_run(self, request: FitRequest) -> DryRunResult:
        """Build the model of `request` without training it, so that invalid settings raise early."""

    @abstractmethod
    def load(self, spec: ModelSpec, directory: Path, *, trust: bool) -> Model:
        """Load the model of `spec` that was saved into `directory`. `trust` allows files that run code."""


def fit_encoder(spec: ModelSpec, rows: Rows) -> Encoder:
    """Build the encoder of `spec`, and fit it on `rows`."""
    encoder = spec.encoder_call.build()
    encoder.fit(rows)
    return encoder


def load_encoder(spec: ModelSpec, directory: Path) -> Encoder:
    """Build the encoder of `spec`, and restore its fitted state from `directory`."""
    encoder = spec.encoder_call.build()
    restore_encoder(encoder, json.loads((directory / "encoder.json").read_text()))
    return encoder
