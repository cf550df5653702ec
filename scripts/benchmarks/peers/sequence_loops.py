"""Hand-written training loops for nets of pairfold's sizes, on one core. Usage: sequence_loops.py NET FILE N_EPOCHS"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import StratifiedKFold
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
MAX_STEPS = {"conv1d": 256, "gru": 32, "attention": 32}
N_FOLDS = 2


class ConvClassifier(nn.Module):
    """Four strided convolutions with mean and max pooling: the peer of `conv1d`."""

    def __init__(self, n_channels: int, n_classes: int) -> None:
        super().__init__()
        self.layers, self.head = nn.Sequential(), nn.Linear(96, n_classes)
        for in_channels, stride in [(n_channels, 1), (48, 2), (48, 2), (48, 2)]:
            self.layers.extend([nn.Conv1d(in_channels, 48, 7, stride, padding=3), nn.BatchNorm1d(48), nn.ReLU()])

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        hidden = self.layers(x.mT)  # (batch, channels, steps)
        return self.head(torch.cat([hidden.mean(2), hidden.amax(2)], 1))


class GRUClassifier(nn.Module):
    """A bidirectional GRU with mean and max pooling: the peer of `gru`."""

    def __init__(self, n_channels: int, n_classes: int) -> None:
        super().__init__()
        self.embed, self.head = nn.Linear(n_channels, 64), nn.Linear(256, n_classes)
        self.gru = nn.GRU(64, 64, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        packed = pack_padded_sequence(self.embed(x), lengths, batch_first=True, enforce_sorted=False)
        hidden = pad_packed_sequence(self.gru(packed)[0], batch_first=True)[0]
        return self.head(torch.cat([hidden.sum(1) / lengths[:, None], hidden.amax(1)], 1))


class TransformerClassifier(nn.Module):
    """One transformer layer with mean pooling: the peer of `attention`."""

    def __init__(self, n_channels: int, n_classes: int) -> None:
        super().__init__()
        self.embed, self.head = nn.Linear(n_channels, 64), nn.Sequential(nn.LayerNorm(64), nn.Linear(64, n_classes))
        self.positions = nn.Parameter(0.1 * torch.randn(MAX_STEPS["attention"], 64))
        self.layer = nn.TransformerEncoderLayer(64, 4, 128, 0.0, batch_first=True, norm_first=True)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        padding = torch.arange(x.shape[1]) >= lengths[:, None]
        hidden = self.layer(self.embed(x) + self.positions[: x.shape[1]], src_key_padding_mask=padding)
        return self.head(hidden.masked_fill(padding[..., None], 0).sum(1) / lengths[:, None])


class PretrainedClassifier(nn.Module):
    """MiniLM with mean pooling and a linear head: the peer of `pretrained_full`."""

    def __init__(self, n_classes: int) -> None:
        from transformers import AutoModel

        super().__init__()
        self.model, self.head = AutoModel.from_pretrained(MINI_LM), nn.Linear(384, n_classes)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        mask = torch.arange(tokens.shape[1]) < lengths[:, None]
        hidden = self.model(tokens, mask.long()).last_hidden_state
        return self.head((hidden * mask[..., None]).sum(1) / lengths[:, None])


def load_sequences(path: Path, max_steps: int) -> tuple[list[Tensor], list[str]]:
    """Read the standardised sequences and the labels of the `.ts` file `path`.

    As in pairfold, neighbouring steps are concatenated until no sequence is longer than `max_steps`.
    """
    lines = [line.split(":") for line in path.read_text().lower().partition("@data")[2].split()]
    sequences = [torch.tensor([[*map(float, channel.split(","))] for channel in line[:-1]]).T for line in lines]
    steps, patch_size = torch.cat(sequences), -(-max(map(len, sequences)) // max_steps)
    mean, std = steps.mean(0), steps.std(0)
    padded = [nn.functional.pad((x - mean) / std, (0, 0, 0, -len(x) % patch_size)) for x in sequences]
    return [x.reshape(len(x) // patch_size, -1) for x in padded], [line[-1] for line in lines]


def load_sentences(path: Path) -> tuple[list[Tensor], list[str]]:
    """Read the tokenised `text` column and the `label` column of the CSV file `path`."""
    from transformers import AutoTokenizer

    frame = pd.read_csv(path)
    tokens = AutoTokenizer.from_pretrained(MINI_LM)([*frame["text"]], truncation=True, max_length=256)["input_ids"]
    return [*map(torch.tensor, tokens)], [*frame["label"]]


def make_batch(x: list[Tensor], rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sequences at the indices `rows` of `x`, padded, and their lengths."""
    sequences = [x[row] for row in rows.tolist()]
    return pad_sequence(sequences, batch_first=True), torch.tensor([len(sequence) for sequence in sequences])


def train_net(net: nn.Module, x: list[Tensor], y: Tensor, train: np.ndarray, n_epochs: int) -> None:
    """Train `net` on the `train` rows of `x` and `y` for `n_epochs`, with AdamW and a cosine schedule."""
    batch_size = 16 if isinstance(net, ConvClassifier | PretrainedClassifier) else 32
    lr = 1e-4 if isinstance(net, PretrainedClassifier) else 3e-3
    optimizer = torch.optim.AdamW(net.train().parameters(), lr, fused=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, n_epochs)
    for _ in range(n_epochs):
        for rows in torch.tensor(train)[torch.randperm(len(train))].split(batch_size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(*make_batch(x, rows)), y[rows]).backward()
            optimizer.step()
        scheduler.step()


def main(net_name: str, path: Path, n_epochs: int) -> None:
    """Cross-validate `net_name` on `path` for `n_epochs`. Print the ms per fold and epoch, and the accuracy."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.optim.SGD([torch.zeros(1)])  # triggers torch's lazy imports before the timer starts
    x, labels = load_sequences(path, MAX_STEPS[net_name]) if net_name in MAX_STEPS else load_sentences(path)
    classes, y = np.unique(labels, return_inverse=True)
    net_class = {"conv1d": ConvClassifier, "gru": GRUClassifier, "attention": TransformerClassifier}.get(net_name)
    seconds, scores = 0.0, []
    for train, test in StratifiedKFold(N_FOLDS, shuffle=True, random_state=42).split(y, y):
        net = net_class(x[0].shape[1], len(classes)) if net_class else PretrainedClassifier(len(classes))
        start = time.perf_counter()
        train_net(net, x, torch.tensor(y), train, n_epochs)
        with torch.no_grad():
            outputs = torch.cat([net.eval()(*make_batch(x, rows)) for rows in torch.tensor(test).split(64)])
        seconds += time.perf_counter() - start
        scores.append((outputs.argmax(1).numpy() == y[test]).mean())
    print(1000 * seconds / N_FOLDS / n_epochs, np.mean(scores))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
