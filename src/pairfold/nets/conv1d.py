"""A convolutional net for sequences."""

from typing import Any

import torch
from torch import Tensor, nn

from pairfold.nets.sequence_layers import Windows

MAX_MATMUL_STEPS = 64  # up to this length, one matmul is faster than setting up a convolution


class Conv1D(nn.Module):
    """1-D convolutions of kernel size `2 * reach + 1`, then mean and max pooling. Later layers have stride 2."""

    def __init__(
        self,
        *,
        d_out: int,
        n_channels: int,
        d_model: int = 48,
        n_layers: int = 4,
        reach: int = 3,
        dropout: float = 0.0,
        window: int | None = None,
    ) -> None:
        super().__init__()
        self.window = window
        self.convolutions = nn.ModuleList(
            nn.Conv1d(d_model if i else n_channels, d_model, 2 * reach + 1, 2 if i else 1, padding=reach)
            for i in range(n_layers)
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(d_model) for _ in range(n_layers))
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * d_model, d_out))

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        windows = Windows(steps, lengths, self.window)
        mask = windows.mask
        x = windows.steps.masked_fill(~mask[..., None], 0)
        for i, (convolution, norm) in enumerate(zip(self.convolutions, self.norms, strict=True)):
            y = _apply_convolution(convolution, x)  # (windows, steps, d_model)
            mask = mask[:, ::2] if i else mask
            if mask.all():
                x = norm(y.flatten(0, 1)).relu().view_as(y)
            else:  # padded steps stay 0, like the convolution's zero padding, and out of the batch statistics
                x = torch.zeros_like(y).index_put_((mask,), norm(y[mask]).relu())
        return self.head(windows.pool_mean_and_max(x, mask))


def _apply_convolution(convolution: Any, x: Tensor) -> Tensor:
    """Apply the `nn.Conv1d` `convolution` to `x` of shape (windows, steps, channels), keeping that axis order."""
    (width,), (stride,), (padding,) = convolution.kernel_size, convolution.stride, convolution.padding
    if x.shape[1] > MAX_MATMUL_STEPS:  # as an image of height 1: only conv2d takes channels-last without a copy
        image, filters = x.mT[:, :, None], convolution.weight[:, :, None]
        return nn.functional.conv2d(image, filters, convolution.bias, (1, stride), (0, padding))[:, :, 0].mT
    # (windows, steps, channels, width)
    patches = nn.functional.pad(x, (0, 0, padding, padding)).unfold(1, width, stride)
    return nn.functional.linear(patches.flatten(2), convolution.weight.flatten(1), convolution.bias)
