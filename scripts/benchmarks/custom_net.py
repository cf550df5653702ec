"""The reference MLP, written as a user would typically write it."""

from torch import Tensor, nn


class CustomNet(nn.Module):
    """An MLP with two hidden layers and a hand-written `forward`."""

    def __init__(self, d_in: int, d_out: int, hidden: list[int], dropout: float) -> None:
        super().__init__()
        self.first = nn.Linear(d_in, hidden[0])
        self.second = nn.Linear(hidden[0], hidden[1])
        self.head = nn.Linear(hidden[1], d_out)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = self.dropout(self.first(x).relu())
        x = self.dropout(self.second(x).relu())
        return self.head(x)
