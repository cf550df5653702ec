"""The default net for tables: an MLP with periodic embeddings."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

# Adam's update size is about equal for all parameters, so multiplying a parameter by a constant gain in `forward`
# multiplies its effective learning rate.
FREQUENCY_GAIN = 5.0
SCALE_GAIN = 20.0
FIRST_LAYER_GAIN = 3.0  # divided by sqrt(d_in), so that a wide table needs no other learning rate
INITIAL_WAVE_SCALE = 0.25  # so that the raw numeric features dominate early in training


class WaveMLP(nn.Module):
    """An MLP on the numeric features, their periodic embeddings (learned sine waves) and category embeddings.

    The periodic embeddings follow Gorishniy, Rubachev and Babenko (2022), and the learned input scaling follows RealMLP
    (Holzmüller, Grinsztajn and Steinwart, 2024). It is small, since it is meant to be trained as a bag.
    """

    def __init__(
        self,
        *,
        bins: Sequence[Sequence[float]],
        n_categories: int,
        n_codes: int,
        d_out: int,
        hidden: Sequence[int] = (96, 96, 96),
        n_waves: int = 96,
        d_embeddings: int = 128,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        d_category = min(8, max(2, d_embeddings // max(1, n_categories)))
        self.categories = nn.Embedding(n_codes, d_category) if n_categories else None
        if self.categories:
            nn.init.normal_(self.categories.weight, std=0.3)
        self.waves = _Waves(len(bins), min(8, max(1, n_waves // len(bins)))) if bins else None
        d_waves = self.waves.phases.numel() if self.waves else 0
        d_other = len(bins) + n_categories * d_category
        initial_scales = torch.cat([torch.ones(d_other), torch.full((d_waves,), INITIAL_WAVE_SCALE)])
        self.scale = _Scale(initial_scales, FIRST_LAYER_GAIN / math.sqrt(len(initial_scales)))
        layers: list[nn.Module] = []
        d_in = len(initial_scales)
        for width in hidden:
            linear = nn.Linear(d_in, width)
            nn.init.normal_(linear.weight, std=d_in**-0.5 if layers else 1 / FIRST_LAYER_GAIN)
            layers += [linear, nn.SiLU(), nn.Dropout(dropout)]
            d_in = width
        self.mlp = nn.Sequential(*layers, nn.Linear(d_in, d_out))

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        parts = [numbers]
        if self.categories:
            parts.append(self.categories(codes).flatten(1))
        if self.waves:
            parts.append(self.waves(numbers).flatten(1))
        return self.mlp(self.scale(torch.cat(parts, 1)))


class _Waves(nn.Module):
    """Periodic embeddings: `sin(frequency * x + phase)`, with `n_waves` learned pairs per numeric feature."""

    broadcasts = True  # see `BroadcastLayer` in the stacked backend

    def __init__(self, n_numbers: int, n_waves: int) -> None:
        super().__init__()
        self.frequencies = nn.Parameter(torch.randn(n_waves, n_numbers) / FREQUENCY_GAIN)
        self.phases = nn.Parameter(torch.rand(n_waves, n_numbers) * 2 * math.pi)

    def forward(self, numbers: Tensor) -> Tensor:
        """Map `numbers` of shape (rows, features) to (rows, waves, features)."""
        return torch.addcmul(self.phases, numbers[..., None, :], self.frequencies * FREQUENCY_GAIN).sin()


class _Scale(nn.Module):
    """A learned scale per input, with a high effective learning rate, which suppresses uninformative inputs."""

    broadcasts = True

    def __init__(self, initial_scales: Tensor, gain: float) -> None:
        super().__init__()
        self.weight, self.gain = nn.Parameter(initial_scales / SCALE_GAIN), gain * SCALE_GAIN

    def forward(self, x: Tensor) -> Tensor:
        return x * (self.weight * self.gain)
