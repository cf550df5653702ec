"""Feature extraction with a frozen backbone, optimised for a CPU."""

from functools import lru_cache

import numpy as np
import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from pairfold.pretrained.backbones import Backbone, load_backbone


@torch.inference_mode()
def embed(name: str, kind: str, rows: np.ndarray, native: bool = True) -> np.ndarray:
    """Embed `rows`, data of `kind`, with the backbone `name`, as (rows, width) or (rows, layers, width)."""
    return load_frozen_backbone(name, kind, native).embed(rows).numpy()


@lru_cache(maxsize=1)
def load_frozen_backbone(name: str, kind: str, native: bool) -> Backbone:
    """Load the backbone `name` for `kind` in eval mode, with each batch norm fused into its convolution."""
    backbone = load_backbone(name, kind, native).eval()
    for layer in list(backbone.modules()):
        # `transformers` gives these two names to a convolution and the batch norm that follows it.
        convolution, norm = (getattr(layer, part, None) for part in ("convolution", "normalization"))
        if isinstance(convolution, nn.Conv2d) and type(norm) is nn.BatchNorm2d:
            layer.convolution, layer.normalization = fuse_conv_bn_eval(convolution, norm), nn.Identity()
            if isinstance(activation := getattr(layer, "activation", None), nn.ReLU):
                activation.inplace = True
    return backbone
