"""Pretrained backbones for images."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pairfold.data.encoders.pixels import to_unit_range
from pairfold.pretrained.backbones import Backbone, has_two_towers
from pairfold.pretrained.hub import load_image_processor

MIN_SIDE = 96  # a convolutional backbone downsamples its input by 32
IMAGES_PER_BATCH = 8  # few enough that a layer's output stays in the cache


class ImageBackbone(Backbone):
    """An image model with its own image processor and pooling."""

    @classmethod
    def from_model(cls, model: Any, name: str, native: bool) -> Backbone | None:
        if has_two_towers(model):
            model.text_model = None
        elif model.main_input_name != "pixel_values":
            return None
        return (ImageBackbone if native else PlainImageBackbone)(model, name)

    def __init__(self, model: Any, name: str) -> None:
        super().__init__()
        self.model = model.to(memory_format=torch.channels_last)
        self.processor = load_image_processor(name)
        size = self.processor.crop_size if self.processor.do_center_crop else self.processor.size
        self.trained_side = size.get("height") or size.get("shortest_edge")
        self.masks_patches = "noise" in inspect.signature(model.forward).parameters  # as a masked autoencoder does
        if self.masks_patches:
            model.config.mask_ratio = 0.0

    def make_example_input(self) -> tuple[Tensor, ...]:
        return (torch.zeros(1, 3, 8, 8),)

    def embed(self, rows: np.ndarray) -> Tensor:
        starts = range(0, len(rows), IMAGES_PER_BATCH)
        return torch.cat([self(torch.tensor(rows[i : i + IMAGES_PER_BATCH])) for i in starts])

    def forward(self, images: Tensor) -> Tensor:
        """Map `images` (rows, channels, height, width), uint8 or floats from 0 to 1, to (rows, features)."""
        unit_images, geometry = to_unit_range(images.expand(-1, 3, -1, -1)), {}
        # A ResNet takes small images at a fraction of the cost of enlarged ones.
        if self.model.config.model_type == "resnet" and (side := self._get_input_side(images)) < self.trained_side:
            values, geometry = 255 * _resize(unit_images, side), {"do_resize": False, "do_center_crop": False}
        else:
            values = (255 * unit_images).round().clamp(0, 255).byte()
        inputs = self.processor(
            list(values.cpu().numpy()), input_data_format="channels_first", return_tensors="pt", **geometry
        )
        output = self._run_model(inputs["pixel_values"].to(images.device, torch.float32))
        if self.model.has_random_pooler:  # the checkpoint has none, since its own head read the class token
            return output.last_hidden_state[:, 0]
        if output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        return _average_pool(output.last_hidden_state)

    def _get_input_side(self, images: Tensor) -> int:
        """Return the longer side of `images`, but at least `MIN_SIDE`."""
        return max(MIN_SIDE, *images.shape[2:])

    def _run_model(self, pixels: Tensor) -> Any:
        """Return the model's output for the preprocessed `pixels`."""
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        if has_two_towers(self.model):
            return self.model.get_image_features(pixel_values=pixels)
        if self.masks_patches:  # it takes the patches in the order of this noise
            n_patches = self.model.embeddings.patch_embeddings.num_patches
            return self.model(pixels, noise=torch.arange(n_patches).to(pixels).expand(len(pixels), -1))
        return self.model(pixels)


class PlainImageBackbone(ImageBackbone):
    """The backbone for `native=false`: it resizes the whole image and averages the last layer."""

    def __init__(self, model: Any, name: str) -> None:
        super().__init__(model, name)
        # Convolutions take any size, but the position embeddings of a transformer expect their own.
        self.takes_any_size = not any("position" in key for key in model.state_dict())
        self.mean = nn.Buffer(torch.tensor(self.processor.image_mean).view(-1, 1, 1))
        self.spread = nn.Buffer(torch.tensor(self.processor.image_std).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        side = min(self.trained_side, self._get_input_side(images)) if self.takes_any_size else self.trained_side
        x = _resize(to_unit_range(images.expand(-1, 3, -1, -1)), side)
        return _average_pool(self._run_model((x - self.mean) / self.spread).last_hidden_state)


def _resize(images: Tensor, side: int) -> Tensor:
    """Resize `images` bilinearly to `side` by `side` pixels."""
    if images.shape[2:] == (side, side):
        return images
    return nn.functional.interpolate(images, side, mode="bilinear", antialias=side < images.shape[2])


def _average_pool(hidden: Tensor) -> Tensor:
    """Average the last layer `hidden` over its spatial positions or its patches."""
    return hidden.mean((2, 3)) if hidden.ndim == 4 else hidden.mean(1)
