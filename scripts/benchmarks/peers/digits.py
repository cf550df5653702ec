"""The digits CNN in a hand-written loop. Usage: digits.py N_THREADS"""

import sys
import time

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold
from torch import nn


def fit_and_score(x: torch.Tensor, y: torch.Tensor, train: np.ndarray, test: np.ndarray) -> float:
    """Train a CNN on the `train` rows of `x` and `y`, and return its accuracy on the `test` rows."""
    convolutions = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, padding=1), nn.ReLU()]
    net = nn.Sequential(*convolutions, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.Adam(net.parameters(), 1e-3)
    for _ in range(30):
        for rows in torch.tensor(train)[torch.randperm(len(train))].split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
            optimizer.step()
    return (net(x[test]).argmax(1) == y[test]).float().mean().item()


def main(n_threads: int) -> None:
    """Cross-validate on `n_threads` threads, and print the seconds and the mean accuracy."""
    torch.set_num_threads(n_threads)
    torch.manual_seed(0)
    torch.optim.SGD([torch.zeros(1)])  # triggers torch's lazy imports before the timer starts
    digits = load_digits()
    x, y = torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target)
    start = time.perf_counter()
    scores = [fit_and_score(x, y, *fold) for fold in StratifiedKFold(5, shuffle=True, random_state=42).split(x, y)]
    print(time.perf_counter() - start, np.mean(scores))


if __name__ == "__main__":
    main(int(sys.argv[1]))
