"""`TrainingState`, the input of both training backends: a net, its rows as tensors, and its progress."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pairfold.data.dataset import Rows
from pairfold.errors import InputError
from pairfold.spec.calls import resolve_target
from pairfold.spec.model import NetSpec
from pairfold.training.base import FitContext, Problem
from pairfold.training.early_stopping import EarlyStopper
from pairfold.training.environment.devices import get_device
from pairfold.training.losses import PerRowLoss, compute_predictions
from pairfold.training.optimizers import OptimizerFactory, TrainingDuration, build_scheduler
from pairfold.training.validation_metrics import compute_default_metrics

Batch = tuple[Any, Tensor]  # (x, y), where x is a tuple if `forward` takes several arguments

# Keys for `TrainingState.create_generator`.
SHUFFLE_STREAM = 1
DROPOUT_STREAM = 2  # stacked backend
GLOBAL_SEED_STREAM = 3  # Lightning backend


@dataclass
class TensorRows:
    """An in-memory dataset of encoded rows."""

    inputs: tuple[Any, ...]  # the arguments of `forward`: tensors, or ragged rows that are padded when indexed
    targets: Tensor  # in the form that the loss expects
    weights: Tensor | None = None  # sample weights with mean 1

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, indices: Any) -> Batch:
        """Return `(x, y)` at `indices`: an int, a slice or a sequence of ints."""
        if isinstance(indices, int):
            x, y = self[[indices]]
            return tuple(part[0] for part in x) if isinstance(x, tuple) else x[0], y[0]
        *inputs, targets = select_rows((*self.inputs, self.targets), indices)
        return inputs[0] if len(inputs) == 1 else tuple(inputs), targets


@dataclass(eq=False)
class TrainingState:
    """One net with everything that a backend needs to train it."""

    net: nn.Module
    spec: NetSpec
    problem: Problem
    seed: tuple[int, ...]
    train: TensorRows
    validation: TensorRows
    validation_rows: Rows  # for the metric: targets in their original units, and weights without class weights
    target_scale: tuple[float, float]
    stopper: EarlyStopper
    context: FitContext
    resample_inputs: Callable[[], tuple[Any, ...]] | None = None  # new training inputs, under a random transform
    error: str | None = None
    is_wrapped: bool = False  # whether `net` has been replaced by an edited `NetModule` that holds it

    @property
    def batch_size(self) -> int:
        return _get_batch_size(self.spec, len(self.train))

    @property
    def n_batches(self) -> int:
        return count_train_batches(len(self.train), self.batch_size)

    @property
    def duration(self) -> TrainingDuration:
        return compute_duration(self.spec, len(self.train))

    @property
    def device(self) -> torch.device:
        return get_device(self.context.device_index)

    def create_generator(self, *spawn_key: int) -> np.random.Generator:
        """Create this net's random generator for `spawn_key`, which is independent of the backend and of other nets."""
        return np.random.Generator(np.random.SFC64(np.random.SeedSequence(self.seed, spawn_key=spawn_key)))

    def compute_validation_metrics(
        self, outputs: Tensor, losses: Tensor, *, log_defaults: bool = True
    ) -> dict[str, float]:
        """Compute the validation loss and score from the net's `outputs` and per-row `losses`.

        They cover the first `len(outputs)` validation rows, which is all of them unless a trainer flag sets a limit.
        With `log_defaults`, a logger also gets the default `val_metrics`, at the step at which Lightning logs them.
        """
        predictions = compute_predictions(outputs, self.problem.task, self.target_scale).cpu().numpy()
        rows = self.validation_rows[: len(outputs)]
        score = self.problem.metric(predictions, rows.targets, rows.weights)
        if log_defaults and self.context.log:
            step = (len(self.stopper.epochs) + 1) * self.n_batches - 1
            self.context.log("log_metrics", compute_default_metrics(self.problem.task, predictions, rows.targets), step)
        if self.validation.weights is not None:
            weights = self.validation.weights[: len(outputs)]
            losses = losses * weights / weights.mean()
        return {"stop_loss": losses.mean().item(), "stop_score": score}


def build_net(spec: NetSpec, sizes: dict[str, Any], duration: TrainingDuration) -> nn.Module:
    """Instantiate `spec.model`, passing those of `sizes` (such as `d_in`) that its constructor names.

    A LightningModule or a factory function may also name `loss`, and the partials `optimizer` and `scheduler`. The
    scheduler spans `duration`.
    """
    injected = {}
    optimizer = spec.optimizer and OptimizerFactory(spec.optimizer)
    target = resolve_target(spec.model.target)
    if not isinstance(target, type) or is_lightning_module(target):
        injected = {
            "loss": _MeanLoss(spec.loss),
            "optimizer": optimizer,
            "scheduler": spec.scheduler and partial(build_scheduler, spec.scheduler, duration),
        }
    net = spec.model.build(**sizes, **injected)
    if not isinstance(net, nn.Module):
        raise InputError(f"a net must be a torch.nn.Module, and this is a {type(net).__name__}.")
    if optimizer:
        optimizer.net = net
    return net


class _MeanLoss(PerRowLoss):
    """The configured loss, averaged over the batch."""

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return super().forward(outputs, targets).mean()


def is_lightning_module(net: object) -> bool:
    """Return whether `net` is a LightningModule or a subclass of it, without importing Lightning, which is slow."""
    return hasattr(net, "configure_callbacks")


def call_net(net: nn.Module, x: Any) -> Tensor:
    """Call `net` on `x`, which is unpacked if it is a tuple or list of arguments."""
    return net(*x) if isinstance(x, tuple | list) else net(x)


def as_inputs(encoded: Any) -> tuple[Any, ...]:
    """Convert an encoder's output `encoded` to a tuple of `forward` arguments, with arrays as tensors."""
    parts = encoded if isinstance(encoded, tuple) else (encoded,)
    return tuple(
        torch.from_numpy(np.require(x, requirements=["C", "W"])) if isinstance(x, np.ndarray) else x for x in parts
    )


def select_rows(inputs: tuple[Any, ...], indices: Any) -> tuple[Tensor, ...]:
    """Return the rows at `indices` of each of `inputs`, as copies that a net or augmentation may modify in place."""
    if isinstance(indices, slice):
        indices = torch.arange(*indices.indices(len(inputs[0])))
    indices = torch.as_tensor(indices)
    return tuple(
        x.index_select(0, indices.to(x.device)) if isinstance(x, Tensor) else torch.from_numpy(x[indices.numpy()])
        for x in inputs
    )


def compute_duration(spec: NetSpec, n_rows: int) -> TrainingDuration:
    """Compute the epochs and optimizer steps of `spec` on `n_rows` rows, under trainer flags that limit the steps."""
    flags, n_batches = spec.trainer.flags, count_train_batches(n_rows, _get_batch_size(spec, n_rows))
    if limit := flags.get("overfit_batches") or flags.get("limit_train_batches"):
        n_batches = min(n_batches, limit) if isinstance(limit, int) else max(1, int(n_batches * limit))
    n_steps = spec.n_epochs * math.ceil(n_batches / flags.get("accumulate_grad_batches", 1))
    if flags.get("max_steps", -1) > 0:
        n_steps = min(n_steps, flags["max_steps"])
    return TrainingDuration(spec.n_epochs, n_steps)


def _get_batch_size(spec: NetSpec, n_rows: int) -> int:
    """Return `spec.batch_size` as a number of at most `n_rows`."""
    return n_rows if spec.batch_size == "full" else min(int(spec.batch_size), n_rows)


def count_train_batches(n_rows: int, batch_size: int) -> int:
    """Count the batches per epoch for `n_rows`. A last batch of one row is dropped: it breaks batch normalisation."""
    return n_rows if batch_size == 1 else max(1, math.ceil((n_rows - 1) / batch_size))
