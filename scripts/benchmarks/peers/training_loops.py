"""Train the reference MLP on one fold without Lightning."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from sklearn.metrics import average_precision_score
from sklearn.neural_network import MLPClassifier
from torch import nn

from benchmarks.peers.reference import Hyperparameters, Subset


def build_mlp(d_in: int, hidden: tuple[int, int]) -> nn.Module:
    """Build a binary classifier for `d_in` features with two layers of the widths `hidden`."""
    first, second = hidden
    blocks = [(nn.Linear(*widths), nn.ReLU(), nn.Dropout(0.2)) for widths in ((d_in, first), (first, second))]
    return nn.Sequential(*blocks[0], *blocks[1], nn.Linear(second, 1), nn.Flatten(0))


def train_with_torch(
    hyperparameters: Hyperparameters, train: Subset, validation: Subset, test: Subset, device: str = "cpu"
) -> tuple[float, int]:
    """Fit on `train` in a plain PyTorch loop on `device`. Return the score on `test` and the number of epochs."""
    x, y = torch.from_numpy(train.x).to(device), torch.from_numpy(train.y).float().to(device)
    net = build_mlp(x.shape[1], hyperparameters.hidden).to(device)
    optimizer = torch.optim.Adam(net.parameters(), hyperparameters.lr, weight_decay=hyperparameters.weight_decay)

    def train_epoch() -> None:
        """Take one optimizer step per shuffled batch."""
        net.train()
        for rows in torch.randperm(len(x), device=device).split(hyperparameters.batch_size):
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(net(x[rows]), y[rows]).backward()
            optimizer.step()

    @torch.no_grad()
    def predict(model: nn.Module, inputs: np.ndarray) -> np.ndarray:
        """Return the logits of `model` for `inputs`."""
        return model.eval()(torch.from_numpy(inputs).to(device)).cpu().numpy()

    return _train_with_early_stopping(hyperparameters, net, train_epoch, predict, validation, test)


def train_with_sklearn(
    hyperparameters: Hyperparameters, train: Subset, validation: Subset, test: Subset
) -> tuple[float, int]:
    """Fit an `MLPClassifier`, which has no dropout, on `train`. Return the score on `test` and the number of epochs."""
    net = MLPClassifier(
        hyperparameters.hidden,
        alpha=hyperparameters.weight_decay * hyperparameters.batch_size,  # scikit-learn divides by the batch size
        batch_size=hyperparameters.batch_size,
        random_state=np.random.RandomState(0),
    )
    return _train_with_early_stopping(
        hyperparameters,
        net,
        train_epoch=lambda: net.partial_fit(*train, classes=[0, 1]),
        predict=lambda model, x: model.predict_proba(x)[:, 1],
        validation=validation,
        test=test,
    )


def _train_with_early_stopping(
    hyperparameters: Hyperparameters,
    net: object,
    train_epoch: Callable,
    predict: Callable,
    validation: Subset,
    test: Subset,
) -> tuple[float, int]:
    """Call `train_epoch` until the average precision of `net` on `validation` stops improving.

    Return the best epoch's average precision on `test`, and the number of epochs.
    """
    best_score, best_epoch, best_net = -1.0, 0, net
    for epoch in range(1, hyperparameters.max_epochs + 1):
        train_epoch()
        score = average_precision_score(validation.y, predict(net, validation.x))
        if score > best_score:
            best_score, best_epoch, best_net = score, epoch, copy.deepcopy(net)
        if epoch - best_epoch >= hyperparameters.patience:
            break
    return average_precision_score(test.y, predict(best_net, test.x)), epoch
