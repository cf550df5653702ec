"""The reference MLP with DataLoader, EarlyStopping and ModelCheckpoint. Run as a module, it is a Hydra app."""

import logging
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import hydra
import lightning
import numpy as np
import torch
from hydra.core.config_store import ConfigStore
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from omegaconf import DictConfig
from sklearn.metrics import average_precision_score
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import BinaryAveragePrecision

from benchmarks.peers.reference import HYPERPARAMETERS, Hyperparameters, Subset, iter_folds
from benchmarks.peers.training_loops import build_mlp

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "momentum": partial(torch.optim.SGD, momentum=0.9),
    "adam": torch.optim.Adam,
}


class Classifier(lightning.LightningModule):
    """A binary classifier that logs its validation average precision as `ap`."""

    def __init__(self, d_in: int, hyperparameters: Hyperparameters) -> None:
        super().__init__()
        self.net = build_mlp(d_in, hyperparameters.hidden)
        self.hyperparameters = hyperparameters
        self.average_precision = BinaryAveragePrecision()

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        x, y = batch
        return torch.nn.functional.binary_cross_entropy_with_logits(self.net(x), y.float())

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        x, y = batch
        self.average_precision.update(self.net(x).sigmoid(), y)
        self.log("ap", self.average_precision)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings = self.hyperparameters
        return OPTIMIZERS[settings.optimizer](self.parameters(), settings.lr, weight_decay=settings.weight_decay)


def train_with_lightning(
    hyperparameters: Hyperparameters, train: Subset, validation: Subset, test: Subset, device: str = "cpu"
) -> tuple[float, int]:
    """Fit on `train` with a `Trainer` on `device`. Return the score on `test` and the number of epochs."""
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    train_set, validation_set = (TensorDataset(*map(torch.from_numpy, subset)) for subset in (train, validation))
    model = Classifier(train.x.shape[1], hyperparameters)
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        checkpoint = ModelCheckpoint(directory, monitor="ap", mode="max", save_weights_only=True)
        trainer = lightning.Trainer(
            accelerator=device,
            devices=1,
            max_epochs=hyperparameters.max_epochs,
            callbacks=[EarlyStopping("ap", mode="max", patience=hyperparameters.patience), checkpoint],
            num_sanity_val_steps=0,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        train_loader = DataLoader(train_set, hyperparameters.batch_size, shuffle=True)
        trainer.fit(model, train_loader, DataLoader(validation_set, 4096))
        model.load_state_dict(torch.load(checkpoint.best_model_path)["state_dict"])
    logits = model.eval().net(torch.from_numpy(test.x)).detach()
    return average_precision_score(test.y, logits), trainer.current_epoch


@hydra.main(config_name="job", version_base="1.3")
def main(config: DictConfig) -> None:
    """Cross-validate on Wine with the `optimizer` and `lr` of `config`, and print the mean score."""
    from benchmarks.peers.stock_lightning import train_with_lightning  # by name, so that joblib can pickle `main`

    hyperparameters = replace(HYPERPARAMETERS["wine"], optimizer=config.optimizer, lr=config.lr)
    scores = [train_with_lightning(hyperparameters, *fold)[0] for fold in iter_folds("wine")]
    print("score", np.mean(scores), flush=True)


if __name__ == "__main__":
    ConfigStore.instance().store("job", {"optimizer": "adam", "lr": 1e-3})
    main()
