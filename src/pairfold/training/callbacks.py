"""The Lightning callback of every fit: the validation loss and score, early stopping, and checkpoints for `resume`.

Edit it freely. An edit selects the Lightning backend for every net.
"""

import copy
import time
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor

from pairfold.errors import ModelError
from pairfold.training.base import CURVE_NAMES
from pairfold.training.environment.seeding import get_random_state, restore_random_state
from pairfold.training.losses import PerRowLoss
from pairfold.training.state import Batch, TrainingState, call_net


class EarlyStoppingCallback(Callback):
    """Evaluates `state.net` on the validation set, applies `state.stopper`, and restores the best weights.

    It must be the first callback, so that it sees the weights that another one (such as EMA) swaps in for validation.
    """

    def __init__(self, state: TrainingState) -> None:
        self.state = state
        self.stopper = state.stopper
        self.criterion = PerRowLoss(state.spec.loss)
        self.timer_start = time.perf_counter()
        self.checksum_after_validation: list[int] = []
        self.checksum_after_training: list[int] = []

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Disable early stopping under SWA, which averages the last epochs of the whole budget."""
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        self.may_stop = not any(isinstance(callback, StochasticWeightAveraging) for callback in callbacks)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.batch_losses: list[Tensor] = []
        self.batch_sizes: list[int] = []
        self.epoch_metrics: dict[str, float] = {}

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        """Record the loss in `outputs` and the size of `batch`."""
        if outputs and "loss" in outputs:
            self.batch_losses.append(outputs["loss"].detach())
            self.batch_sizes.append(len(batch[1]))

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validation_outputs: list[Tensor] = []
        self.validation_losses: list[Tensor] = []
        _sync_unstarted_averages(trainer, pl_module)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int, *_: int
    ) -> None:
        if not batch_idx and not trainer.current_epoch:
            self._check_inputs_unchanged(batch[0])

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int, *_: int
    ) -> None:
        """Collect the raw outputs and row losses that `validation_step` returned in `outputs`.

        If it returned none, or computed them in another precision than prediction does, run `forward` on `batch`.
        """
        step_outputs = outputs if isinstance(outputs, dict) and trainer.precision == "32-true" else {}
        raw_outputs = (
            step_outputs["raw_outputs"] if "raw_outputs" in step_outputs else call_net(self.state.net, batch[0])
        )
        self.validation_outputs.append(raw_outputs.float().cpu())
        if "row_losses" in step_outputs:
            self.validation_losses.append(step_outputs["row_losses"].cpu().flatten().expand(len(raw_outputs)))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Compute the validation loss and score, and copy the weights if they are the best so far."""
        if trainer.sanity_checking:
            return
        net, outputs = self.state.net, torch.cat(self.validation_outputs)
        if self.validation_losses:
            losses = torch.cat(self.validation_losses)
        else:
            losses = self.criterion(outputs, self.state.validation.targets[: len(outputs)])
        self.epoch_metrics = self.state.compute_validation_metrics(outputs, losses, log_defaults=False)
        _publish_metrics(trainer, self.epoch_metrics)
        self.checksum_after_validation = _compute_checksum(net)
        if self.may_stop:
            self.stopper.update_best(self.epoch_metrics, lambda: copy.deepcopy(net.state_dict()))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Record the epoch's metrics, including those that the module logged, and stop `trainer` early if due."""
        if self.batch_losses:
            # Lightning has divided each loss by `accumulate_grad_batches`.
            weights = torch.tensor(self.batch_sizes) * trainer.accumulate_grad_batches / sum(self.batch_sizes)
            self.epoch_metrics["train_loss"] = float(torch.stack(self.batch_losses).float().cpu().view(-1) @ weights)
            _publish_metrics(trainer, self.epoch_metrics)
        logged = {key: float(value) for key, value in trainer.callback_metrics.items() if value.numel() == 1}
        for key in (*CURVE_NAMES, "fold", "epoch", "batch_loss"):
            logged.pop(key, None)
        _sync_unstarted_averages(trainer, pl_module)
        self._add_elapsed_time()
        self.stopper.end_epoch(self.epoch_metrics | logged)
        trainer.should_stop |= self.stopper.should_stop

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.checksum_after_training = _compute_checksum(self.state.net)

    def restore_best_weights(self) -> None:
        """Load the best epoch's weights after `Trainer.fit`, unless another callback set the final weights."""
        if _compute_checksum(self.state.net) not in (self.checksum_after_training, self.checksum_after_validation):
            self.stopper.best_weights = None
        if self.stopper.best_weights:
            self.state.net.load_state_dict(self.stopper.best_weights)
        self._add_elapsed_time()

    def _add_elapsed_time(self) -> None:
        """Add the time since the previous call to the net's training time."""
        now = time.perf_counter()
        self.stopper.seconds += now - self.timer_start
        self.timer_start = now

    def _check_inputs_unchanged(self, x: Any) -> None:
        """Raise `ModelError` if a hook or the loader has modified `x`, the inputs of the first validation batch."""
        actual = x[0] if isinstance(x, tuple | list) else x
        expected = self.state.validation[: len(actual)][0]
        expected = (expected[0] if isinstance(expected, tuple) else expected).to(actual)
        if actual.shape != expected.shape or not torch.allclose(actual, expected, equal_nan=True):
            raise ModelError(
                "modifies or reorders its validation inputs in a hook or a loader, which prediction does not run. "
                "Move a transform into `forward`."
            )


class ResumableEarlyStoppingCallback(EarlyStoppingCallback):
    """Also saves a checkpoint to `path` between epochs. A separate callback would add overhead to every step."""

    def __init__(self, state: TrainingState, path: Path) -> None:
        super().__init__(state)
        self.path = path
        self.last_checkpoint_time = time.monotonic()
        self.is_saving = False
        self.pending_random_state: dict[str, Any] | None = None

    @property
    def state_key(self) -> str:
        """The key of this callback's state in stored checkpoints."""
        return "KeepBestAndSave"

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Restore the random state after resuming, or else save a checkpoint if one is due.

        `on_train_epoch_end` would be too early to save, since it runs before a plateau scheduler's step.
        """
        super().on_train_epoch_start(trainer, pl_module)
        is_due = time.monotonic() - self.last_checkpoint_time >= self.state.context.checkpoint_seconds
        if self.pending_random_state:
            restore_random_state(self.pending_random_state)
            self.pending_random_state = None
        elif trainer.current_epoch and is_due:
            temporary_path = self.path.with_suffix(".tmp")
            self.is_saving = True
            trainer.save_checkpoint(temporary_path, weights_only=False)
            self.is_saving = False
            temporary_path.replace(self.path)
            self.last_checkpoint_time = time.monotonic()

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Rewind the progress counters in `checkpoint` to just before the current epoch.

        Lightning has already counted this epoch as started, and on resuming would count the previous epoch's batches
        as done in it.
        """
        if self.is_saving:
            fit_loop = checkpoint["loops"]["fit_loop"]
            for counts in fit_loop["epoch_progress"].values():
                counts["ready"] -= 1
            batch_progress = fit_loop["epoch_loop.batch_progress"]
            batch_progress.update(current=dict.fromkeys(batch_progress["current"], 0), is_last_batch=False)

    def state_dict(self) -> dict[str, Any]:
        return {"stopper": self.stopper.state_dict(), "random": get_random_state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.stopper.load_state_dict(state_dict["stopper"])
        self.pending_random_state = state_dict["random"]


def _sync_unstarted_averages(trainer: Trainer, pl_module: LightningModule) -> None:
    """Copy the weights of `pl_module` into each averaging callback of `trainer` that has averaged no trained weights.

    Such a callback still holds the initial weights, and swaps them in for validation or when training ends. Lightning
    has no public name for its averaged model.
    """
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, WeightAveraging) and callback._average_model is not None:
            if not callback._average_model.n_averaged:
                callback._average_model.module.load_state_dict(pl_module.state_dict())
        elif isinstance(callback, StochasticWeightAveraging) and callback._average_model is not None:
            last_epoch = callback.swa_end  # SWA samples the weights as an epoch starts, so epoch 0 has untrained ones
            if last_epoch < max(1, callback.swa_start):
                callback._average_model.load_state_dict(pl_module.state_dict())


def _publish_metrics(trainer: Trainer, metrics: dict[str, float]) -> None:
    """Add `metrics` to `trainer.callback_metrics`, where any callback or scheduler can monitor them."""
    trainer.callback_metrics.update({key: torch.tensor(value) for key, value in metrics.items()})


def _compute_checksum(net: torch.nn.Module) -> list[int]:
    """Sum the bit patterns of each parameter of `net`. Integer sums are the same on the GPU and on the CPU."""
    sums = [parameter.detach().float().view(torch.int32).sum() for parameter in net.parameters()]
    return torch.stack(sums).tolist()
