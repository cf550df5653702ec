"""The LightningDataModule that serves one fold's training and validation sets.

Edit it freely. An edit selects the Lightning backend for every net.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning import LightningDataModule
from torch import Tensor

from pairfold.errors import ModelError
from pairfold.training.state import SHUFFLE_STREAM, Batch, TensorRows, TrainingState, count_train_batches

MAX_VALIDATION_BATCH_SIZE = 256


class FoldDataModule(LightningDataModule):
    """Serves the training and validation sets of `state`, which are already split, encoded and in memory.

    There is no `test_dataloader`: the test set is predicted after training, and never reaches the Trainer. So
    `val_dataloader` must leave its inputs unchanged, and a transform for all rows belongs in `forward` or an encoder.
    """

    def __init__(self, state: TrainingState) -> None:
        super().__init__()
        self.state = state
        self.data_train = _move_inputs(state.train, state.device)
        self.data_val = _move_inputs(state.validation, state.device)
        self.shuffle_generator = state.create_generator(SHUFFLE_STREAM)
        self.n_shuffles = 0

    def train_dataloader(self) -> "TensorLoader":
        """Return the training loader, which reshuffles in every epoch and applies the configured augmentation."""
        augment = self.state.spec.augment
        return TensorLoader(
            dataset=self.data_train,
            batch_size=self.state.batch_size,
            get_indices=self._shuffle_train_rows,
            drop_single_row=True,
            augment=augment.build() if augment else None,
        )

    def val_dataloader(self) -> "TensorLoader":
        """Return the validation loader, without shuffling or augmentation."""
        return TensorLoader(
            dataset=self.data_val,
            batch_size=min(MAX_VALIDATION_BATCH_SIZE, 2 * self.state.batch_size),
            get_indices=lambda: torch.arange(len(self.data_val)),
        )

    def get_batch_weights(self, batch_idx: int) -> Tensor | None:
        """Return the sample weights of this epoch's training batch `batch_idx`, or None if the rows are unweighted.

        They are not part of the batch, so that every hook and callback still gets `(x, y)`.
        """
        if self.state.train.weights is None:
            return None
        loader = self.trainer and self.trainer.train_dataloader
        if not isinstance(loader, TensorLoader) or loader.dataset.weights is None:
            raise ModelError("has sample weights, so train_dataloader must return a TensorLoader of weighted rows.")
        return loader.dataset.weights[loader.batch_indices[batch_idx]]

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Move `batch` to `device`. On the CPU, skip Lightning's traversal of the batch."""
        return batch if device.type == "cpu" else super().transfer_batch_to_device(batch, device, dataloader_idx)

    def _shuffle_train_rows(self) -> Tensor:
        """Return this epoch's permutation of the training rows, and resample inputs that have a random transform.

        Epoch n always gets the generator's n-th permutation, so a resumed fit continues with the same batches.
        """
        state = self.state
        epoch = self.trainer.current_epoch if self.trainer else self.n_shuffles
        if state.spec.trainer.flags.get("overfit_batches"):
            epoch = 0
        while self.n_shuffles <= epoch:
            self.row_order = torch.from_numpy(self.shuffle_generator.permutation(len(self.data_train)))
            self.n_shuffles += 1
        if state.resample_inputs:
            self.data_train.inputs = state.resample_inputs()
        return self.row_order


@dataclass(eq=False)
class TensorLoader:
    """Replaces `DataLoader` for in-memory tensors. It indexes whole batches, since collating row by row is slow."""

    dataset: TensorRows
    batch_size: int
    get_indices: Callable[[], Tensor]  # the sampler: returns one epoch's row indices, as many as `dataset` has rows
    drop_single_row: bool = False  # whether to drop a last batch of one row, which breaks batch normalisation
    augment: Callable[[Tensor], Tensor] | None = None  # applied to the first input of each batch

    def __len__(self) -> int:
        n_rows = len(self.dataset)
        if self.drop_single_row:
            return count_train_batches(n_rows, self.batch_size)
        return math.ceil(n_rows / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        self.batch_indices = self.get_indices().split(self.batch_size)[: len(self)]
        for indices in self.batch_indices:
            x, y = self.dataset[indices]
            if self.augment:
                x = (self.augment(x[0]), *x[1:]) if isinstance(x, tuple) else self.augment(x)
            yield x, y


def _move_inputs(rows: TensorRows, device: torch.device) -> TensorRows:
    """Return `rows` with its input tensors on `device`."""
    return replace(rows, inputs=tuple(x.to(device) if isinstance(x, Tensor) else x for x in rows.inputs))
