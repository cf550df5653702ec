"""A multilayer perceptron."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn


class MLP(nn.Sequential):
    """Dense layers with ReLU and dropout. An input with more axes, such as an image, is flattened."""

    def __init__(self, *, d_in: int, d_out: int, hidden: Sequence[int] | int = (128, 64), dropout: float = 0.0) -> None:
        widths = [d_in, hidden] if isinstance(hidden, int) else [d_in, *hidden]
        layers: list[nn.Module] = [nn.Flatten()]
        for d_from, d_to in pairwise(widths):
            layers += [nn.Linear(d_from, d_to), nn.ReLU(), nn.Dropout(dropout)]
        super().__init__(*layers, nn.Linear(widths[-1], d_out))
