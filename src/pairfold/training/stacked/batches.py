"""The data loader of a stack. All members' rows stay on the device, and batches are gathered by index."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from pairfold.training.stacked.stack import pad_size
from pairfold.training.state import SHUFFLE_STREAM, TensorRows, TrainingState

GATHER_BLOCK_BYTES = 2**19
VALIDATION_BATCH_SIZE = 256  # fixed, so that a member's rounding does not depend on the other members' row counts

RowOrder = tuple[int, np.ndarray]  # a member's index, and the indices of its rows in iteration order


@dataclass
class StackedBatch:
    """One batch of every member, padded to equal size and concatenated along axis 0."""

    inputs: tuple[Tensor, ...]
    targets: Tensor
    mean_weights: Tensor  # 1 / n for each of the n rows in a member's batch, and 0 for padding rows
    sample_weights: Tensor | None


class _ConcatenatedDataset:
    """The `datasets` of all members, concatenated into one set of tensors on `device`."""

    def __init__(self, datasets: list[TensorRows], device: torch.device) -> None:
        self.sizes = [len(dataset) for dataset in datasets]
        self.starts = np.cumsum([0, *self.sizes])
        self.tensors = [  # each input, then the targets
            (torch.cat(tensors) if len(datasets) > 1 else tensors[0]).to(device)
            for tensors in zip(*((*dataset.inputs, dataset.targets) for dataset in datasets), strict=True)
        ]
        weights = [dataset.weights for dataset in datasets if dataset.weights is not None]
        self.weights = torch.cat(weights).to(device) if weights else None
        for dataset, start, size in zip(datasets, self.starts, self.sizes, strict=False):
            dataset.inputs = tuple(x[start : start + size] for x in self.tensors[:-1])  # views free the originals

    def iter_batches(self, orders: list[RowOrder], batch_size: int, n_batches: int) -> Iterator[StackedBatch]:
        """Yield `n_batches` batches with `batch_size` rows per member, taking each member's rows as in `orders`."""
        indices, mean_weights = self._plan_batches(orders, batch_size, n_batches)
        batch_rows = indices[0].size
        device = self.tensors[0].device
        flat_indices, flat_weights = (torch.from_numpy(x.reshape(-1)).to(device) for x in (indices, mean_weights))
        # Gathering several batches at once saves calls, as long as the block fits in the CPU cache.
        batch_bytes = batch_rows * sum(tensor[0].nbytes for tensor in self.tensors)
        block_rows = batch_rows * max(1, GATHER_BLOCK_BYTES // batch_bytes)
        for block, block_weights in zip(flat_indices.split(block_rows), flat_weights.split(block_rows), strict=True):
            gathered = [_gather_rows(tensor, block).split(batch_rows) for tensor in self.tensors]
            sample_weights: Iterator[Tensor | None] = repeat(None)
            if self.weights is not None:
                sample_weights = iter(_gather_rows(self.weights, block).split(batch_rows))
            for *inputs, targets, batch_weights in zip(*gathered, block_weights.split(batch_rows), strict=True):
                yield StackedBatch(tuple(inputs), targets, batch_weights, next(sample_weights))

    def _plan_batches(self, orders: list[RowOrder], batch_size: int, n_batches: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the row indices and the mean weights for `orders`, each (n_batches, members, padded batch_size)."""
        indices: np.ndarray = np.zeros((len(orders), n_batches * batch_size), np.int64)
        mask: np.ndarray = np.zeros(indices.shape, np.float32)  # 0 for padding
        for position, (member, order) in enumerate(orders):
            order = order[: n_batches * batch_size]
            indices[position] = self.starts[member]
            indices[position, : len(order)] += order
            mask[position, : len(order)] = 1
        indices, mask = (x.reshape(len(orders), n_batches, batch_size).swapaxes(0, 1) for x in (indices, mask))
        mean_weights = mask / mask.sum(2, keepdims=True).clip(1)
        if batch_size < pad_size(batch_size):
            padding = ((0, 0), (0, 0), (0, pad_size(batch_size) - batch_size))
            indices, mean_weights = np.pad(indices, padding, "edge"), np.pad(mean_weights, padding)
        return indices, mean_weights


def _gather_rows(tensor: Tensor, indices: Tensor) -> Tensor:
    """Return `tensor[indices]`."""
    if tensor.shape[1:] == (1,):  # several times faster on a 1-D view
        return tensor.view(-1).index_select(0, indices)[:, None]
    return tensor.index_select(0, indices)


class StackedLoader:
    """The training and validation batches of `states`.

    In every method, `members` holds the index into `states` of the member at each position of the stack.
    """

    def __init__(self, states: list[TrainingState]) -> None:
        self.train_data = _ConcatenatedDataset([state.train for state in states], states[0].device)
        self.validation_data = _ConcatenatedDataset([state.validation for state in states], states[0].device)
        self.generators = [state.create_generator(SHUFFLE_STREAM) for state in states]
        self.batch_size = max(state.batch_size for state in states)
        self.n_batches = states[0].n_batches

    def shuffle_rows(self, members: list[int]) -> list[RowOrder]:
        """Draw the next epoch's order of training rows for each of `members`."""
        orders = {member: self.generators[member].permutation(self.train_data.sizes[member]) for member in set(members)}
        return [(member, orders[member]) for member in members]

    def iter_train_batches(self, members: list[int]) -> Iterator[StackedBatch]:
        """Iterate over one epoch of shuffled training batches for `members`."""
        return self.train_data.iter_batches(self.shuffle_rows(members), self.batch_size, self.n_batches)

    def iter_validation_batches(self, members: list[int]) -> Iterator[StackedBatch]:
        """Iterate over the validation rows of `members`, in their original order."""
        orders = [(member, np.arange(self.validation_data.sizes[member])) for member in members]
        n_batches = -(-max(len(order) for _, order in orders) // VALIDATION_BATCH_SIZE)
        return self.validation_data.iter_batches(orders, VALIDATION_BATCH_SIZE, n_batches)
