"""The feature embeddings that `EmbeddedMLP` and `TabM` share."""

import warnings
from collections.abc import Sequence

import torch
from rtdl_num_embeddings import PiecewiseLinearEmbeddings
from torch import Tensor, nn


class ColumnEmbeddings(nn.Module):
    """Concatenated column embeddings: piecewise-linear for numeric columns, a lookup table for categorical ones."""

    def __init__(self, bins: Sequence[Sequence[float]], n_categories: int, n_codes: int, d_total: int) -> None:
        super().__init__()
        self.n_columns = len(bins) + n_categories
        self.d_column = min(16, max(2, d_total // self.n_columns))
        with warnings.catch_warnings(action="ignore"):  # about columns with a single bin, which are valid
            edges = [torch.tensor(column_edges) for column_edges in bins]
            self.numbers = (
                PiecewiseLinearEmbeddings(edges, self.d_column, activation=False, version="B") if bins else None
            )
        self.categories = nn.Embedding(n_codes, self.d_column) if n_categories else None
        if self.categories:
            nn.init.normal_(self.categories.weight, std=0.1)  # so that a rare category starts near zero

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        parts = []
        if self.numbers:
            parts.append(self.numbers(numbers))
        if self.categories:
            parts.append(self.categories(codes))
        return torch.cat(parts, 1).flatten(1)  # (rows, columns * d_column)
