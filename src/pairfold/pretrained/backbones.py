"""Pretrained models as modules that map a batch to features. Each `DataKind` names its subclass of `Backbone`.

With `native`, preprocessing and pooling follow the backbone's own config files. Without it, the backbone gets the whole
input, and its last layer is averaged.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pairfold.data.kind import get_data_kind
from pairfold.errors import InputError
from pairfold.pretrained.hub import load_model

# The module of each subclass that a data kind can name.
BACKBONE_MODULES = {"ImageBackbone": ".images", "TextBackbone": ".texts", "SpeechBackbone": ".speech"}


class Backbone(nn.Module, ABC):
    """A `transformers` model with the preprocessing and pooling for one kind of data."""

    @classmethod
    @abstractmethod
    def from_model(cls, model: Any, name: str, native: bool) -> "Backbone | None":
        """Wrap `model`, loaded from `name`, or return None if it does not read this kind of data."""

    @staticmethod
    def prepare_inputs(name: str, rows: np.ndarray, native: bool) -> Any:
        """Convert a dataset's `rows` to the arguments of `forward` of the backbone `name`, for fine-tuning."""
        return rows

    def make_example_input(self) -> tuple[Tensor, ...]:
        """Return the arguments of `forward` for one dummy row."""
        raise InputError("a backbone cannot be fine-tuned on this kind of data. Use pretrained_head.")

    @abstractmethod
    def embed(self, rows: np.ndarray) -> Tensor:
        """Return the features of a dataset's `rows`, computed in batches that suit inference on a CPU."""


def get_backbone_class(kind: str) -> type[Backbone]:
    """Return the subclass of `Backbone` for data of `kind`."""
    if not (name := get_data_kind(kind).backbone_class):
        raise InputError(f"no backbone reads {kind} data.")
    return getattr(import_module(BACKBONE_MODULES[name], __package__), name)


def load_backbone(name: str, kind: str, native: bool = True) -> Backbone:
    """Load the backbone `name` for data of `kind`, with fresh weights."""
    if (backbone := get_backbone_class(kind).from_model(load_model(name), name, native)) is None:
        raise InputError(f"the backbone '{name}' does not read {kind}.")
    return backbone


def has_two_towers(model: Any) -> bool:
    """Return whether `model` has both an image and a text encoder, as CLIP does."""
    return hasattr(model, "get_image_features") and hasattr(model, "get_text_features")


def map_equal_length_batches(
    compute_features: Callable[[Tensor], Tensor], lengths: Tensor, max_total_length: int
) -> Tensor:
    """Apply `compute_features` to batches of row indices with equal `lengths`, and restore the row order.

    Such batches need no padding. The lengths in a batch sum to at most `max_total_length`, unless it has one row.
    """
    batches = [
        batch
        for length in lengths.unique().tolist()
        for batch in (lengths == length).nonzero()[:, 0].split(max(1, max_total_length // length))
    ]
    return torch.cat([compute_features(batch) for batch in batches])[torch.cat(batches).argsort()]
