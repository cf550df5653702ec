"""Early stopping for both backends: which epoch is best, when to stop, and the learning curves."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from pairfold.errors import ModelError
from pairfold.spec.metric_info import MetricInfo
from pairfold.spec.model import NetSpec
from pairfold.training.base import CURVE_NAMES, LogFunction
from pairfold.training.environment.epoch_progress import ProgressEstimator

StateDict = dict[str, Tensor]
DIVERGENCE_THRESHOLD = 1e6  # targets are standardised, so a normal loss is near 1
MIN_RELATIVE_IMPROVEMENT = 0.03  # of the validation loss, from training twice as long
# Checkpoint key -> attribute of `EarlyStopper`.
CHECKPOINT_FIELDS = {
    "epochs": "epochs",
    "best_epoch": "best_epoch",
    "best_merit": "best_objective",
    "best_weights": "best_weights",
    "seconds": "seconds",
}


@dataclass
class EarlyStopper:
    """Tracks one net's metrics and best weights, and decides when its training stops.

    A backend calls `update_best` after each validation and `end_epoch` after each epoch, then reads `should_stop`.
    The keys `stop_loss` and `stop_score` are the loss and `metric` on the validation set.
    """

    spec: NetSpec
    metric: MetricInfo
    log: LogFunction | None = None
    cycle_ends: list[int] = field(default_factory=list)  # epochs after which training continues only if `is_improving`
    progress: ProgressEstimator | None = None

    epochs: list[dict[str, float]] = field(default_factory=list)  # the metrics of each finished epoch
    best_epoch: int = 0  # 1-based
    best_objective: float = -math.inf  # higher is better
    best_weights: StateDict | None = None
    seconds: float = 0.0  # training time so far

    def update_best(self, metrics: dict[str, float], get_weights: Callable[[], StateDict]) -> None:
        """Store `get_weights()` as the best weights if the current epoch's validation `metrics` are the best so far."""
        objective = self.metric.sign * metrics["stop_score"]
        if self.spec.monitor == "loss" or math.isnan(objective):  # NaN: the metric is undefined on these rows
            objective = -metrics["stop_loss"]
        if self.spec.uses_early_stopping and objective > self.best_objective:
            self.best_epoch = len(self.epochs) + 1
            self.best_objective = objective
            self.best_weights = get_weights()

    def end_epoch(self, metrics: dict[str, float]) -> None:
        """Record and log the finished epoch's `metrics`. Raise `ModelError` if the loss has diverged."""
        self.epochs.append(metrics)
        self._log_epoch(len(self.epochs))
        if self.progress:
            self.progress.record_epoch(len(self.epochs))
        train_loss, validation_loss = metrics.get("train_loss", 0), metrics.get("stop_loss", 0)
        if not (train_loss < DIVERGENCE_THRESHOLD and math.isfinite(validation_loss)):
            raise ModelError(
                f"diverged in epoch {len(self.epochs)}: its training loss is {train_loss:.3g} and its validation "
                f"loss is {validation_loss:.3g}. Try a lower optimizer.lr, or clip_norm=1."
            )

    @property
    def should_stop(self) -> bool:
        """Whether `patience` epochs have passed since the best epoch, or a cycle has ended without improvement."""
        epoch, patience = len(self.epochs), self.spec.patience
        if self.best_weights is None or epoch < self.spec.trainer.min_epochs:
            return False
        if patience is not None and epoch - self.best_epoch >= int(patience):
            return True
        return epoch in self.cycle_ends and not self.is_improving

    @property
    def is_improving(self) -> bool:
        """Whether the lowest validation loss is in the last quarter of the epochs, and well below the first half's."""
        losses = [metrics["stop_loss"] for metrics in self.epochs if "stop_loss" in metrics]
        if len(losses) < 2:
            return bool(losses)
        lowest, first_half_lowest = min(losses), min(losses[: len(losses) // 2])
        is_recent = losses.index(lowest) + 1 > 0.75 * len(losses)
        return is_recent and first_half_lowest - lowest > MIN_RELATIVE_IMPROVEMENT * abs(first_half_lowest)

    @property
    def needs_more_epochs(self) -> bool:
        """Whether the net reached `trainer.max_epochs` while it was still improving."""
        return self.spec.uses_early_stopping and len(self.epochs) == self.spec.n_epochs and self.is_improving

    @property
    def selected_epoch(self) -> int:
        """The epoch whose weights are used: the best one, or the last if no best weights were stored."""
        return len(self.epochs) if self.best_weights is None else self.best_epoch

    @property
    def curves(self) -> dict[str, list[float]]:
        """Each metric's value per epoch, with NaN where it was not computed."""
        keys = dict.fromkeys([*CURVE_NAMES, *(key for metrics in self.epochs for key in metrics)])
        return {key: [metrics.get(key, math.nan) for metrics in self.epochs] for key in keys}

    def state_dict(self) -> dict[str, Any]:
        """Return the state to save in a checkpoint."""
        return {key: getattr(self, attribute) for key, attribute in CHECKPOINT_FIELDS.items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore `state_dict`, and log its epochs again, since a resumed run has a new logger."""
        for key, attribute in CHECKPOINT_FIELDS.items():
            setattr(self, attribute, state_dict[key])
        for epoch in range(1, len(self.epochs) + 1):
            self._log_epoch(epoch)

    def _log_epoch(self, epoch: int) -> None:
        """Send the learning-curve values of the 1-based `epoch` to the logger."""
        if self.log:
            values = {key: value for key, value in self.epochs[epoch - 1].items() if key in CURVE_NAMES}
            self.log("log_metrics", {"epoch": epoch, **values}, epoch)
