"""Low-latency prediction of one row with the default net, where torch's call overhead outweighs the arithmetic."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn

from pairfold.nets.wave_mlp import FREQUENCY_GAIN, WaveMLP
from pairfold.training.bagging import Bag


class SingleRowForward:
    """`WaveMLP.forward` in NumPy, batched over the weights of all nets in the bag `net`."""

    def __init__(self, net: nn.Module) -> None:
        self.net = net
        self.nets: list[Any] = [*net] if isinstance(net, Bag) else [net]
        # None until the first call has checked it.
        self.is_equivalent: bool | None = None if all(type(member) is WaveMLP for member in self.nets) else False

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor | None:
        """Return the outputs for the single row `inputs`, or None if the caller must run the net itself.

        The first call compares both results, in case `WaveMLP.forward` was edited.
        """
        if self.is_equivalent is None:
            expected = self.net.cpu().eval()(*inputs).flatten()
            try:
                self.is_equivalent = torch.allclose(
                    self._compute_outputs(*inputs).flatten(), expected, rtol=1e-4, atol=1e-4
                )
            except (AttributeError, ValueError, RuntimeError):
                self.is_equivalent = False
        return self._compute_outputs(*inputs) if self.is_equivalent else None

    def _compute_outputs(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """Compute the outputs for one row of `numbers` and category `codes`."""
        weights, row = self._weights, numbers.numpy()
        parts = [row.repeat(len(self.nets), 0)]
        if "categories.weight" in weights:
            parts.append(weights["categories.weight"][:, codes.numpy()[0]])
        if "waves.phases" in weights:
            parts.append(np.sin(weights["waves.phases"] + row * (weights["waves.frequencies"] * FREQUENCY_GAIN)))
        x = np.concatenate([part.reshape(len(self.nets), -1) for part in parts], 1)  # (nets, inputs)
        x = x * (weights["scale.weight"] * self.nets[0].scale.gain)
        for depth, layer in enumerate(name.removesuffix("bias") for name in weights if name.endswith("bias")):
            x = x * expit(x) if depth else x  # SiLU between layers
            x = (weights[f"{layer}weight"] @ x[:, :, None])[:, :, 0] + weights[f"{layer}bias"]
        return torch.from_numpy(x[None])  # (rows, heads, d_out)

    @cached_property
    def _weights(self) -> dict[str, np.ndarray]:
        """The parameters of all nets by name, each with shape (nets, ...)."""
        states = [net.state_dict() for net in self.nets]
        return {name: np.stack([state[name].numpy() for state in states]) for name in states[0]}
