"""Layers that the sequence and text nets share. A batch has shape (rows, steps, ...), and is padded at the end."""

import torch
from torch import Tensor, nn


def build_step_embedding(d_model: int, n_channels: int | None, n_tokens: int | None) -> nn.Module:
    """Build the layer that maps a step to `d_model` features: from `n_channels` values, or from one of `n_tokens`."""
    if n_channels:
        return nn.Linear(n_channels, d_model)
    embedding = nn.Embedding(n_tokens or 1, d_model)
    nn.init.normal_(embedding.weight, std=0.1)  # otherwise the initial noise would dominate rare tokens
    return embedding


class Windows:
    """A batch of sequences split into non-overlapping windows of at most `size` steps.

    A net encodes each window independently, then pools the windows of each row. One very long row therefore does
    not pad the rest of its batch to its length.
    """

    def __init__(self, steps: Tensor, lengths: Tensor, size: int | None) -> None:
        if size is not None and size < 1:
            raise ValueError(f"window is {size}, but must be a number of steps, or null.")
        max_length = int(lengths.max())
        size = min(size or max_length, max_length)
        starts = torch.arange(0, max_length, size, device=lengths.device)
        self.n_rows = len(lengths)
        self.rows, window_indices = (starts < lengths[:, None]).nonzero(as_tuple=True)  # each (windows,)
        self.positions = starts[window_indices, None] + torch.arange(size, device=lengths.device)  # (windows, size)
        self.mask = self.positions < lengths[self.rows, None]  # False for padding
        self.steps = steps[self.rows[:, None], self.positions.clamp(max=max_length - 1)]  # (windows, size, ...)

    def pool_mean(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """Average `hidden` (windows, steps, width) over each row's steps where `mask` is True, giving (rows, width)."""
        sums = hidden.masked_fill(~mask[..., None], 0).sum(1)
        return self._reduce_by_row(sums, "sum") / self._reduce_by_row(mask.sum(1, keepdim=True), "sum")

    def pool_mean_and_max(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """Concatenate each row's mean and maximum of `hidden` where `mask` is True, giving (rows, 2 * width)."""
        maxima = hidden.masked_fill(~mask[..., None], -torch.inf).max(1).values
        return torch.cat([self.pool_mean(hidden, mask), self._reduce_by_row(maxima, "amax")], dim=1)

    def _reduce_by_row(self, values: Tensor, reduction: str) -> Tensor:
        """Reduce `values` (windows, width) to (rows, width) with the `scatter_reduce` operation `reduction`."""
        if len(values) == self.n_rows:
            return values
        rows = self.rows[:, None].expand_as(values)
        zeros = values.new_zeros(self.n_rows, values.shape[1])
        return zeros.scatter_reduce(0, rows, values, reduction, include_self=False)
