"""A transformer encoder for sequences and text."""

from typing import Any

import torch
from torch import Tensor, nn

from pairfold.nets.sequence_layers import Windows, build_step_embedding


class Attention(nn.Module):
    """A small pre-norm transformer encoder for sequences and text, with mean pooling over the steps."""

    def __init__(
        self,
        *,
        d_out: int,
        n_channels: int | None = None,
        n_tokens: int | None = None,
        d_model: int = 64,
        n_layers: int = 1,
        n_heads: int = 4,
        dropout: float = 0.0,
        window: int | None = None,
    ) -> None:
        super().__init__()
        self.window = window
        self.embed = build_step_embedding(d_model, n_channels, n_tokens)
        self.position_weight = nn.Parameter(torch.tensor(0.1))  # at 1, positions would dominate the embeddings
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(d_model, n_heads, 2 * d_model, 0.0, batch_first=True, norm_first=True)
            for _ in range(n_layers)
        )
        self.norm = nn.LayerNorm(d_model)
        self.head = nn.Linear(d_model, d_out)

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        windows = Windows(steps, lengths, self.window)
        x = self.dropout(self.embed(windows.steps))  # (windows, steps, d_model)
        encoding = _compute_positional_encoding(int(lengths.max()) + x.shape[1], x.shape[2])
        x = x + self.position_weight * encoding.to(x)[windows.positions]
        for layer in self.layers:
            x = _apply_encoder_layer(layer, x, windows.mask)
        return self.head(self.dropout(windows.pool_mean(self.norm(x), windows.mask)))


def _apply_encoder_layer(layer: Any, x: Tensor, mask: Tensor) -> Tensor:
    """Apply the `nn.TransformerEncoderLayer` `layer` to `x`, attending only to the steps where `mask` is True.

    This equals `layer.forward` without its memory-layout copies, which take a quarter of its time.
    """
    attention = layer.self_attn
    projected = nn.functional.linear(layer.norm1(x), attention.in_proj_weight, attention.in_proj_bias)
    parts = projected.unflatten(2, (3, attention.num_heads, -1)).unbind(2)
    query, key, value = (part.transpose(1, 2) for part in parts)  # (windows, heads, steps, d_head)
    attended = nn.functional.scaled_dot_product_attention(query, key, value, mask[:, None, None])
    x = x + attention.out_proj(attended.transpose(1, 2).flatten(2))
    return x + layer.linear2(layer.linear1(layer.norm2(x)).relu())


def _compute_positional_encoding(n_steps: int, width: int) -> Tensor:
    """Return sinusoidal encodings of shape (n_steps, width). Unlike learned positions, they suit any length."""
    angles = torch.arange(n_steps)[:, None] / 1000 ** (torch.arange(0, width, 2) / width)
    return torch.cat([angles.sin(), angles.cos()], dim=1)[:, :width]
