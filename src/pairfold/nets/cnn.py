"""A convolutional net for images."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class CNN(nn.Module):
    """Stages of 3 x 3 convolutions with ReLU, each ending in a 2 x 2 max-pool; then one dense layer."""

    def __init__(
        self,
        *,
        shape: Sequence[int],
        d_out: int,
        stages: Sequence[Sequence[int]] = ((16, 32),),
        d_dense: int = 64,
        batch_norm: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        n_channels, height, width = shape
        layers: list[nn.Module] = []
        for stage in stages:
            for n_filters in stage:
                layers.append(nn.Conv2d(n_channels, n_filters, 3, padding=1))
                layers += [nn.BatchNorm2d(n_filters), nn.ReLU(True)] if batch_norm else [nn.ReLU(True)]
                n_channels = n_filters
            # Pooling before the last ReLU gives the same values, and leaves the ReLU a quarter of the elements.
            layers.insert(-1, nn.MaxPool2d(2, ceil_mode=True))
            height, width = -(-height // 2), -(-width // 2)
        self.convolutions = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.head = nn.Sequential(
            nn.Linear(n_channels * height * width, d_dense),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(d_dense, d_out),
        )

    def forward(self, images: Tensor) -> Tensor:
        feature_maps = self.convolutions(images.to(memory_format=torch.channels_last))
        return self.head(feature_maps.permute(0, 2, 3, 1).flatten(1))  # channels-last order, so nothing is copied
