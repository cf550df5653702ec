"""An MLP with feature embeddings, for tables."""

from collections.abc import Sequence

from torch import Tensor, nn

from pairfold.nets.embeddings import ColumnEmbeddings
from pairfold.nets.mlp import MLP


class EmbeddedMLP(nn.Module):
    """An MLP on learned embeddings of the columns (Gorishniy, Rubachev and Babenko, 2022)."""

    def __init__(
        self,
        *,
        bins: Sequence[Sequence[float]],
        n_categories: int,
        n_codes: int,
        d_out: int,
        hidden: Sequence[int] = (128, 64),
        d_embeddings: int = 128,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.embed = ColumnEmbeddings(bins, n_categories, n_codes, d_embeddings)
        self.mlp = MLP(d_in=self.embed.n_columns * self.embed.d_column, d_out=d_out, hidden=hidden, dropout=dropout)

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        return self.mlp(self.embed(numbers, codes))
