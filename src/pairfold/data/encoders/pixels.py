"""Image encoders for models that train from scratch: downscaled pixels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from pairfold.data.dataset import Rows
from pairfold.data.encoders import Encoder

CHUNK_SIZE = 64  # at full size, floats take four times the memory of the images


@dataclass
class Pixels(Encoder):
    """Downscales images to at most `size` pixels a side, with values from 0 to 1."""

    size: int = 32

    def fit(self, rows: Rows) -> None:
        pass

    def transform(self, features: np.ndarray) -> np.ndarray:
        height, width = (min(self.size, side) for side in features.shape[2:])
        pixels = np.empty((*features.shape[:2], height, width), np.float32)
        for start in range(0, len(features), CHUNK_SIZE):
            images = to_unit_range(torch.tensor(features[start : start + CHUNK_SIZE]))
            pixels[start : start + CHUNK_SIZE] = adaptive_avg_pool2d(images, (height, width)).numpy()
        return pixels


@dataclass
class FlatPixels(Pixels):
    """Flattens each downscaled image to one row, for a baseline."""

    size: int = 16

    def transform(self, features: np.ndarray) -> np.ndarray:
        return super().transform(features).reshape(len(features), -1).astype(np.float64)


def to_unit_range(images: Tensor) -> Tensor:
    """Convert uint8 `images` to floats from 0 to 1. Float images are already in that range."""
    return images.float() if images.is_floating_point() else images / 255
