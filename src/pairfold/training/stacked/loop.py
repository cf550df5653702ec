"""The training loop of the stacked backend. It takes the same steps as the Lightning backend, for all members."""

import time
import warnings
from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pairfold.errors import ModelError
from pairfold.files import atomic_write, is_valid_file
from pairfold.training.losses import PerRowLoss, apply_sample_weights
from pairfold.training.stacked.batches import StackedBatch, StackedLoader
from pairfold.training.stacked.equivalence import get_shape_signature, hash_plain_attributes
from pairfold.training.stacked.optimizers import StackedOptimizer
from pairfold.training.stacked.stack import Stack, get_parameter_layout
from pairfold.training.state import TrainingState


def get_stack_group_key(state: TrainingState) -> Hashable:
    """Return a key that is equal for nets that can share a stack with `state`. Resumed nets must be at one epoch."""
    checkpoint = _load_checkpoint(state)
    n_finished_epochs = len(checkpoint["stopper"]["epochs"]) if checkpoint else 0
    layout = get_shape_signature(state), get_parameter_layout(state)
    return state.spec.stack_key, layout, hash_plain_attributes(state.net), n_finished_epochs


def train_stack(states: list[TrainingState], *, is_shared: bool = True) -> Iterator[TrainingState]:
    """Train the nets of `states` as one stack, and yield each state as soon as its training ends.

    A yielded state has its best weights in `net`, or the cause of its failure in `error`. Pass `is_shared=False` for
    a net that is always alone in its stack, and so need not round as it would beside others.
    """
    optimizer_calls = [*dict.fromkeys(state.spec.optimizer for state in states)]
    trainer = _StackTrainer(sorted(states, key=lambda state: optimizer_calls.index(state.spec.optimizer)), is_shared)
    last_checkpoint_time = time.monotonic()
    while True:
        start_time, active = time.perf_counter(), trainer.active_positions
        remaining = trainer.run_epoch()
        seconds_per_member = (time.perf_counter() - start_time) / len(active)
        for state, position in active.items():
            state.stopper.seconds += seconds_per_member
            if position not in remaining:
                yield state
        if not remaining:
            return
        if len(remaining) < len(active):
            trainer.select_members(remaining)
        if time.monotonic() - last_checkpoint_time >= states[0].context.checkpoint_seconds:
            trainer.save_checkpoints()
            last_checkpoint_time = time.monotonic()


class _StackTrainer:
    """The stack, loader and optimizers for `states`, restored from their checkpoints if all of them have one."""

    def __init__(self, states: list[TrainingState], is_shared: bool) -> None:
        self.states = states
        self.is_shared = is_shared
        self.spec = states[0].spec
        self.device = states[0].device
        self.stack = Stack(states)
        self.loader = StackedLoader(states)
        self.criterion = PerRowLoss(self.spec.loss).to(self.device)
        self.members = list(range(len(states)))  # the index into `states` at each position of the stack
        self._resize_stack(self.members)
        self.optimizer = StackedOptimizer(self.stack, [states[member] for member in self.members])
        checkpoints = [_load_checkpoint(states[member]) for member in self.members]
        if all(checkpoints):
            self._restore_checkpoints(checkpoints)

    @property
    def active_positions(self) -> dict[TrainingState, int]:
        """The position in the stack of each member that is still training."""
        return {self.states[member]: position for position, member in enumerate(self.members)}

    def run_epoch(self) -> list[int]:
        """Train and validate for one epoch, and return the positions of the members that continue."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "grad and param do not obey")  # they are strided views of one tensor
            train_losses = self._train_epoch()
        outputs, losses = self._validate()
        remaining = []
        for state, position in self.active_positions.items():
            metrics = state.compute_validation_metrics(
                outputs[position, : len(state.validation)], losses[position, : len(state.validation)]
            )
            if self._apply_early_stopping(state, position, {"train_loss": train_losses[position], **metrics}):
                remaining.append(position)
        return remaining

    def training_step(self, batch: StackedBatch) -> Tensor:
        """Run the forward pass, backward pass and optimizer step on `batch`, and return the loss of each row."""
        outputs = self.stack(batch.inputs, batch.mean_weights)
        losses = apply_sample_weights(self.criterion(outputs, batch.targets), batch.sample_weights)
        self.stack.zero_grad()
        # The sum of the members' mean losses. They share no parameters, so each gets the gradient of its own loss.
        losses.dot(batch.mean_weights).backward()
        if self.spec.clip_norm:
            self.stack.clip_grad_norm(self.spec.clip_norm)
        self.optimizer.step()
        return losses.detach()

    def select_members(self, positions: list[int]) -> None:
        """Continue with only the members at `positions`."""
        self.optimizer.select_members(self._resize_stack(positions))

    def save_checkpoints(self) -> None:
        """Save one checkpoint file per member, since a resumed run may group the members differently."""
        for state, position in self.active_positions.items():
            if path := state.context.get_scratch_path(".pt"):
                checkpoint = {
                    "stopper": state.stopper.state_dict(),
                    "weights": self.stack.get_member_state(position),
                    "optimizer": self.optimizer.get_member_state(position),
                    "dropouts": [layer.get_member_state(position) for layer in self.stack.dropouts],
                }
                with atomic_write(path) as file:
                    torch.save(checkpoint, file)

    def _train_epoch(self) -> list[float]:
        """Take a training step on every batch, and return each member's mean training loss."""
        self.stack.train()
        n_members = len(self.members)
        losses, mean_weights = [], []
        for batch in self.loader.iter_train_batches(self.members):
            losses.append(self.training_step(batch).view(n_members, -1))
            mean_weights.append(batch.mean_weights.view(n_members, -1))
        self.optimizer.end_epoch()
        mask = torch.cat(mean_weights, 1) > 0  # False for padding
        return ((torch.cat(losses, 1) * mask).sum(1) / mask.sum(1)).tolist()

    @torch.no_grad()
    def _validate(self) -> tuple[Tensor, Tensor]:
        """Return the outputs and the losses on the validation rows, each of shape (members, rows, ...)."""
        self.stack.eval()
        member_shape = (len(self.members), -1)
        outputs, losses = [], []
        for batch in self.loader.iter_validation_batches(self.members):
            batch_outputs = self.stack(batch.inputs)
            outputs.append(batch_outputs.unflatten(0, member_shape))
            losses.append(self.criterion(batch_outputs, batch.targets).unflatten(0, member_shape))
        return torch.cat(outputs, 1).cpu(), torch.cat(losses, 1).cpu()

    def _apply_early_stopping(self, state: TrainingState, position: int, metrics: dict[str, float]) -> bool:
        """Record the epoch's `metrics` for the member at `position`, and return whether it continues training.

        If it stops, load its best weights into `state.net`, or set `state.error` if it diverged.
        """
        stopper, get_weights = state.stopper, partial(self.stack.get_member_state, position)
        stopper.update_best(metrics, get_weights)
        try:
            stopper.end_epoch(metrics)
        except ModelError as error:
            state.error = str(error)
            return False
        if len(stopper.epochs) < self.spec.n_epochs and not stopper.should_stop:
            return True
        state.net.load_state_dict(stopper.best_weights or get_weights(), strict=False)
        return False

    def _resize_stack(self, positions: list[int]) -> list[int]:
        """Keep the members at `positions` in the stack, and return the old position of each new one."""
        if len(positions) == 1 and self.is_shared:
            positions = positions * 2  # BLAS may round a batch of one matrix differently, so duplicate the member
        self.stack.select_members(positions, self.device)
        self.members = [self.members[position] for position in positions]
        return positions

    def _restore_checkpoints(self, checkpoints: list[Any]) -> None:
        """Restore the weights, optimizers and random state from `checkpoints`, one per position."""
        for state, position in self.active_positions.items():
            state.stopper.load_state_dict(checkpoints[position]["stopper"])
        n_epochs = len(self.states[0].stopper.epochs)
        self.stack.load_member_states([checkpoint["weights"] for checkpoint in checkpoints])
        optimizer_states = [checkpoint["optimizer"] for checkpoint in checkpoints]
        self.optimizer.load_member_states(optimizer_states, n_epochs, n_epochs * self.loader.n_batches)
        for index, layer in enumerate(self.stack.dropouts):
            layer.load_member_states([checkpoint["dropouts"][index] for checkpoint in checkpoints], self.device)
        for _ in range(n_epochs):  # advances the shuffling generators
            self.loader.shuffle_rows(self.members)


def _load_checkpoint(state: TrainingState) -> dict[str, Any] | None:
    """Load the checkpoint of `state`, or return None if it is missing or corrupt."""
    path = state.context.get_scratch_path(".pt")
    return torch.load(path, "cpu", weights_only=True) if path and is_valid_file(path) else None
