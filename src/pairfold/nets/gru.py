"""A recurrent net for sequences and text."""

from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from pairfold.nets.sequence_layers import Windows, build_step_embedding


class GRU(nn.Module):
    """A bidirectional GRU for sequences and text, with mean and max pooling of its hidden states."""

    def __init__(
        self,
        *,
        d_out: int,
        n_channels: int | None = None,
        n_tokens: int | None = None,
        d_model: int = 64,
        n_layers: int = 1,
        dropout: float = 0.0,
        window: int | None = None,
    ) -> None:
        super().__init__()
        self.window = window
        self.embed = nn.Sequential(build_step_embedding(d_model, n_channels, n_tokens), nn.Dropout(dropout))
        self.gru = nn.GRU(d_model, d_model, n_layers, batch_first=True, bidirectional=True)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(4 * d_model, d_out))

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        windows = Windows(steps, lengths, self.window)
        x, n_steps = self.embed(windows.steps), windows.mask.sum(1)
        is_full = n_steps == x.shape[1]
        if 2 * is_full.sum() < len(x):
            states = self._run_packed(x, n_steps)
        else:  # packing is slow, and windows without padding do not need it
            states = x.new_zeros(*x.shape[:2], 2 * x.shape[2]).index_put((is_full,), self.gru(x[is_full])[0])
            if not is_full.all():
                states = states.index_put((~is_full,), self._run_packed(x[~is_full], n_steps[~is_full]))
        return self.head(windows.pool_mean_and_max(states, windows.mask))

    def _run_packed(self, x: Tensor, n_steps: Tensor) -> Tensor:
        """Run the GRU on the first `n_steps` steps of each window of `x`, giving (windows, steps, 2 * d_model).

        Without packing, the backward direction would start in the padding.
        """
        packed = pack_padded_sequence(x, n_steps.cpu(), batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.gru(packed)[0], batch_first=True, total_length=x.shape[1])[0]
