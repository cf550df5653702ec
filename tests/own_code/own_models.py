"""Custom nets, estimators, callbacks and data, as a user might write them."""

import os
import random
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from lightning import Callback, LightningDataModule, LightningModule
from lightning.pytorch.loggers import CSVLogger
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

from pairfold.data import Dataset, Regression


class Residual(nn.Module):
    def __init__(self, d_in, d_out, norm="layer", dropout=0.0):
        super().__init__()
        self.first, self.inner, self.last = nn.Linear(d_in, 16), nn.Linear(16, 16), nn.Linear(16, d_out)
        self.norm = {"layer": nn.LayerNorm, "batch": nn.BatchNorm1d}[norm](16)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x):
        x = self.first(x)
        return self.last(x + self.dropout(self.inner(self.norm(x)).tanh()))


class Recurrent(nn.Module):
    def __init__(self, d_out):
        super().__init__()
        self.gru, self.last = nn.GRU(1, 6, batch_first=True), nn.Linear(6, d_out)

    def forward(self, x):
        return self.last(self.gru(x[:, :, None])[0].mean(1))


class Noisy(Residual):
    def forward(self, x):
        return super().forward(nn.functional.dropout(x, 0.2, self.training))


class MixesRows(Residual):
    def forward(self, x):
        return super().forward(x - x.mean(0) if self.training else x)


class HookedWeight(Residual):
    def __init__(self, d_in, d_out):
        super().__init__(d_in, d_out)
        self.first.weight.register_hook(torch.zeros_like)


class HookedActivation(Residual):
    """Its outputs agree in a stack, and its gradients do not."""

    def forward(self, x):
        hidden = self.first(x)
        if hidden.requires_grad:
            hidden.register_hook(lambda gradient: gradient / gradient.norm())
        return self.last(hidden.tanh() + self.inner(self.norm(hidden)))


class Constrained(Residual):
    """The constraint is inactive until the weights have grown."""

    def forward(self, x):
        self.last.weight.data.clamp_(-0.3, 0.3)
        return super().forward(x)


class WithSpareLayer(Residual):
    def forward(self, x):
        return self.last(self.first(x).tanh())


class RandomFeatures(nn.Module):
    """Stores random values from three global generators in plain attributes."""

    def __init__(self, d_in, d_out, unseeded=False):
        super().__init__()
        self.projection, self.gain = torch.randn(d_in, 16), random.uniform(0.5, 1)
        self.offsets = (np.random.default_rng() if unseeded else np.random).normal(size=16).astype(np.float32)
        self.last = nn.LazyLinear(d_out)

    def forward(self, x):
        return self.last((self.gain * x @ self.projection + torch.from_numpy(self.offsets)).tanh())


class Annealed(Residual):
    steps = 0

    def forward(self, x):
        self.steps += self.training
        return super().forward(x) * min(1, self.steps / 40)


class ScaledInTraining(nn.Module):
    def __init__(self, d_in, d_out):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(d_in))

    def forward(self, x):
        return (x * self.weight).sum(1, keepdim=True) * (2 if self.training else 1)


class Slow(LogisticRegression):
    """Sleeps for `FIT_SECONDS` in each fit."""

    def fit(self, X, y):
        time.sleep(float(os.environ.get("FIT_SECONDS", 0)))
        return super().fit(X, y)


class Crashes(LogisticRegression):
    def fit(self, X, y):
        os._exit(9)


class CountEpochs(Callback):
    def __init__(self, path):
        self.path = Path(path)

    def on_train_epoch_end(self, trainer, module):
        self.path.write_text(str(trainer.current_epoch + 1))


def waves(n_rows):
    x = np.random.default_rng(0).uniform(-3, 3, (n_rows, 2))
    return Dataset("waves", pd.DataFrame(x, columns=["a", "b"]), np.sin(x[:, 0]) + x[:, 1], Regression())


def waves_by_key(path, n_rows):
    return waves(n_rows)


class WithAuxiliaryLoss(LightningModule):
    """Written as for a plain Trainer, with dropout and two groups of parameters."""

    def __init__(self, d_in, d_out, weight=0.0):
        super().__init__()
        self.save_hyperparameters()
        self.body = nn.Sequential(nn.Linear(d_in, 16), nn.ReLU(), nn.Dropout(0.1))
        self.head, self.decoder = nn.Linear(16, d_out), nn.Linear(16, d_in)

    def forward(self, x):
        return self.head(self.body(x))

    def training_step(self, batch, batch_idx):
        x, y = batch
        hidden = self.body(x)
        auxiliary = nn.functional.mse_loss(self.decoder(hidden), x)
        self.log("auxiliary", auxiliary, on_step=False, on_epoch=True)
        return nn.functional.binary_cross_entropy_with_logits(self.head(hidden), y) + self.hparams.weight * auxiliary

    def configure_optimizers(self):
        rest = [*self.head.parameters(), *self.decoder.parameters()]
        return torch.optim.Adam([{"params": self.body.parameters(), "lr": 0.03}, {"params": rest}], lr=0.01)


class Injected(LightningModule):
    """As in lightning-hydra-template: the net, the optimizer and the scheduler come from the config."""

    def __init__(self, net, optimizer, scheduler, loss):
        super().__init__()
        self.save_hyperparameters(ignore=["net", "loss"])
        self.net, self.loss = net, loss

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        if self.logger and not batch_idx:
            self.logger.experiment.add_histogram("inputs", batch[0], self.current_epoch)
        return self.loss(self(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val/loss", self.loss(self(batch[0]), batch[1]))

    def configure_optimizers(self):
        optimizer = self.hparams.optimizer(params=self.parameters())
        return ([optimizer], [self.hparams.scheduler(optimizer=optimizer)]) if self.hparams.scheduler else optimizer


class Pause(Callback):
    def on_train_epoch_end(self, trainer, module):
        time.sleep(float(os.environ.get("EPOCH_SECONDS", 0)))


class FailingLogger(CSVLogger):
    def __init__(self, save_dir, how):
        super().__init__(save_dir)
        self.how = how

    def log_metrics(self, metrics, step=None):
        {"raises": lambda: 1 / 0, "crashes": lambda: os._exit(3), "hangs": lambda: time.sleep(600)}[self.how]()


class Quits(LogisticRegression):
    def fit(self, X, y):
        sys.exit(0)


class Blobs(LightningDataModule):
    def __init__(self, noise=0.0):
        super().__init__()
        self.noise = noise

    def setup(self, stage):
        x = torch.randn(300, 4, generator=torch.Generator().manual_seed(0))
        self.train, self.validation, self.test = random_split(
            Jittered(x, (x[:, 0] > 0).long(), self.noise), [200, 40, 60]
        )

    def train_dataloader(self):
        return DataLoader(self.train, batch_size=24, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.validation)

    def test_dataloader(self):
        return DataLoader(self.test)


class Jittered(TensorDataset):
    def __init__(self, x, y, noise):
        super().__init__(x, y)
        self.noise = noise

    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + self.noise * torch.randn(x.shape), y
