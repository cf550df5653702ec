"""TabM, a parameter-efficient ensemble of MLPs for tables."""

from collections.abc import Sequence

import tabm
import torch
from torch import Tensor, nn

from pairfold.nets.embeddings import ColumnEmbeddings


class TabM(nn.Module):
    """TabM-mini (Gorishniy, Kotelnikov and Babenko, 2025): an ensemble of MLPs that share nearly all weights."""

    def __init__(
        self,
        *,
        bins: Sequence[Sequence[float]],
        n_categories: int,
        n_codes: int,
        d_out: int,
        n_heads: int = 8,
        n_blocks: int = 3,
        d_block: int = 96,
        d_embeddings: int = 80,
        dropout: float = 0.0,
        activation: str = "GELU",
    ) -> None:
        super().__init__()
        self.n_heads = n_heads
        self.embed = ColumnEmbeddings(bins, n_categories, n_codes, d_embeddings)
        self.backbone = tabm.MLPBackboneMiniEnsemble(
            d_in=self.embed.n_columns * self.embed.d_column,
            n_blocks=n_blocks,
            d_block=d_block,
            dropout=dropout,
            activation=activation,
            k=n_heads,
            affine_bias=False,
            affine_scaling_init="normal",
            affine_scaling_init_chunks=[self.embed.d_column] * self.embed.n_columns,
        )
        self.heads = tabm.LinearEnsemble(d_block, d_out, k=n_heads) if d_out > 1 else _OneOutput(n_heads, d_block)

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        x = self.embed(numbers, codes)[:, None].expand(-1, self.n_heads, -1)  # (rows, heads, d)
        return self.heads(self.backbone(x))  # (rows, heads, d_out)


class _OneOutput(nn.Module):
    """`tabm.LinearEnsemble` for `d_out=1`, where an elementwise product and a sum are much faster than BLAS."""

    def __init__(self, n_heads: int, d_in: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(n_heads, d_in).uniform_(-1, 1) / d_in**0.5)
        self.bias = nn.Parameter(torch.zeros(n_heads, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (x * self.weight).sum(-1, keepdim=True) + self.bias
