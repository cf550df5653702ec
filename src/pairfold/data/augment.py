"""Data augmentation: random transforms of a batch of training images, drawn from torch's global generator."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from pairfold.data.encoders.pixels import to_unit_range
from pairfold.errors import InputError


@dataclass
class Augment:
    """Randomly crop, flip and shift each image of a (rows, channels, height, width) batch independently."""

    shift: int = 0  # maximum translation in pixels along each axis
    flip: bool = False  # horizontal, with probability 0.5
    crop: float = 1.0  # minimum side of the crop window, as a fraction of the image side

    def __post_init__(self) -> None:
        if type(self.shift) is not int or self.shift < 0:
            raise InputError(f"augment.shift is {self.shift!r}, but must be a whole number of pixels.")
        if not 0 < self.crop <= 1:
            raise InputError(f"augment.crop is {self.crop!r}, but must be above 0 and at most 1.")

    def __call__(self, images: Tensor) -> Tensor:
        images = to_unit_range(images)
        if self.crop < 1:
            images = self._crop_randomly(images)
        if self.flip:
            flipped = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
            images = torch.where(flipped, images.flip(3), images)
        return self._shift_randomly(images) if self.shift else images

    def _shift_randomly(self, images: Tensor) -> Tensor:
        """Translate each of `images` by up to `self.shift` pixels along each axis, filling with 0."""
        n_rows, _, height, width = images.shape
        if self.shift >= min(height, width):
            raise InputError(f"augment.shift={self.shift} would move a {height} x {width} image out of view.")
        # (rows, channels, y offsets, x offsets, height, width), as a view
        windows = pad(images, [self.shift] * 4).unfold(2, height, 1).unfold(3, width, 1)
        y_offsets, x_offsets = torch.randint(2 * self.shift + 1, (2, n_rows))
        return windows[torch.arange(n_rows), :, y_offsets, x_offsets]

    def _crop_randomly(self, images: Tensor) -> Tensor:
        """Crop a random window from each of `images`, and resize it to the original size."""
        scale = torch.empty(len(images), 1, 1).uniform_(self.crop, 1)
        center = torch.empty(len(images), 2, 1).uniform_(-1, 1) * (1 - scale)
        transforms = torch.cat([scale * torch.eye(2), center], dim=2).to(images)
        grid = affine_grid(transforms, list(images.shape), align_corners=False)
        return grid_sample(images, grid, padding_mode="border", align_corners=False)
