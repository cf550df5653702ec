"""Custom LightningModules, callbacks and torch data, through the CLI and the Python API."""

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from lightning import Callback, LightningModule
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

import pairfold as package

pytestmark = pytest.mark.extended

SMALL = ["cv.folds=2", "cv.repeats=1", "trainer.max_epochs=15"]


def test_sweep_over_auxiliary_loss_weight_changes_scores(pairfold, table, own_code, customers):
    arguments = ["-m", *table(), "-cd", own_code, "models=[auxiliary,mlp]", "trainer.max_epochs=8"]
    run = pairfold("compare", *arguments, "models.auxiliary.model.weight=0,10", "optimizer=sgd,adam")
    models = run.result["models"]
    custom_names = [name for name in models if name.startswith("auxiliary")]
    assert len(custom_names) == 2 and models[custom_names[0]]["scores"] != models[custom_names[1]]["scores"]
    assert [model["stacked"] for model in models.values()] == [name not in custom_names for name in models]
    assert f"{custom_names[0]} was trained once for these jobs" in " ".join(run.out.split())
    assert pd.read_parquet(run.path / custom_names[0] / "curves.parquet")["auxiliary"].notna().all()
    pairfold("predict", run.path, table()[0], "--model", custom_names[0], "--trust", "--out", "out.csv")
    assert (pd.read_csv("out.csv")["prediction"] == customers["churn"]).mean() > 0.8


@pytest.mark.parametrize(
    "argument", ["optimizer=sgd", "optimizer.lr=0.1", "scheduler=cosine", "regularization.weight_decay=1"]
)
def test_module_gets_configured_optimizer_only_through_its_constructor(pairfold, table, own_code, argument):
    arguments = ["train", *table(), "-cd", own_code, "trainer.max_epochs=3"]
    assert "configure_optimizers" in pairfold(*arguments, "model=auxiliary", argument, status=2).err
    plain, changed = (pairfold(*arguments, "model=injected", *extra).path / "injected" for extra in ([], [argument]))
    assert not pd.read_parquet(plain / "curves.parquet").equals(pd.read_parquet(changed / "curves.parquet"))


def test_each_fold_writes_its_own_checkpoint_and_profile(pairfold, table):
    arguments = ["train", *table(), "trainer.max_epochs=6", "callbacks=checkpoint", "optimizer.lr=0.05"]
    run = pairfold(*arguments, "trainer.profiler=simple", "probes=[noise]")
    custom_directory_run = pairfold(*arguments, "+callbacks.checkpoint.dirpath=saved")
    for fold, best_epoch in enumerate(run.result["models"]["mlp"]["best_epochs"]):
        directory = run.path / "mlp" / "lightning" / f"fold_{fold}"
        for [path] in (
            directory.glob("checkpoints/*"),
            custom_directory_run.path.parent.glob(f"saved/mlp/fold_{fold}/*"),
        ):
            assert torch.load(path, weights_only=True)["epoch"] == best_epoch - 1
        assert "training_step" in (directory / "profile.txt").read_text()
    assert "fast_dev_run" in pairfold("train", *table(), "trainer.fast_dev_run=true").out


def test_python_api_accepts_modules_and_callbacks(pairfold, customers, tmp_path):
    class InvertedLabels(LightningModule):
        def __init__(self, d_in, d_out):
            super().__init__()
            self.layer = nn.Linear(d_in, d_out)

        def forward(self, x):
            return self.layer(x)

        def training_step(self, batch, batch_idx):  # it learns the inverted labels
            return nn.functional.binary_cross_entropy_with_logits(self(batch[0]), 1 - batch[1])

    class CountFits(Callback):
        n_fits = 0

        def on_fit_end(self, trainer, module):
            self.n_fits += 1
            with (tmp_path / "fits").open("a") as file:
                print(self.n_fits, file=file)

    overrides = [*SMALL, "optimizer.lr=0.1", "regularization=none"]
    frame = customers[["age", "churn"]]
    result = package.compare(
        frame, "churn", models=[InvertedLabels], callbacks=[CountFits()], metric="roc_auc", overrides=overrides
    )
    assert result.models["mean"].item() < 0.2 and (tmp_path / "fits").read_text() == "1\n1\n"


def test_datamodule_is_split_into_folds_without_its_test_rows(pairfold, own_code):
    arguments = [
        "compare",
        "-cd",
        own_code,
        "dataset=blobs",
        "models=[injected,mlp,logistic]",
        *SMALL,
        "optimizer.lr=0.03",
    ]
    run = pairfold(*arguments)
    assert run.result["dataset"]["rows"] == 240 and min(model["mean"] for model in run.result["models"].values()) > 0.95
    assert yaml.safe_load((run.path / "config.yaml").read_text())["models"]["mlp"]["batch_size"] == 24
    assert "identical" in pairfold("reproduce", run.path, "--trust").out
    jittered = pairfold(*arguments, "dataset.noise=0.1")
    assert "resampled in each epoch" in jittered.err and not jittered.result["models"]["mlp"]["stacked"]


def test_torch_dataset_rows_reach_net_unencoded_and_resampled(pairfold, tmp_path):
    x = 100 + torch.randn(60, 2, 40, 40, generator=torch.Generator().manual_seed(0))
    y = torch.arange(60) % 3

    class Jittered(TensorDataset):
        def __getitem__(self, index):
            return x[index] + y[index] + torch.rand(()) / 10, y[index]

    class Spy(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(1, 3)

        def forward(self, images):
            assert images.shape[1:] == (2, 40, 40) and images.min() > 90
            if self.training:
                with (tmp_path / "seen").open("a") as file:
                    print(*images[:, 0, 0, 0].tolist(), file=file)
            return self.layer(images.mean((1, 2, 3))[:, None] - 101)

    data = Jittered(x, y)
    result = package.compare(data, models=[Spy, "logistic"], overrides=[*SMALL, "optimizer.lr=0.5"], n_jobs=1)
    seen = (tmp_path / "seen").read_text().split()
    assert len(set(seen)) > 0.9 * len(seen) > 600 and result.models["mean"].min() > 0.9
    assert (result.predict(data, model="Spy")["prediction"] == y.numpy()).mean() > 0.9


def test_unsupported_torch_data_is_rejected(pairfold):
    from lightning import LightningDataModule

    x, y = torch.randn(40, 3), torch.randn(40)

    class Weighted(LightningDataModule):
        def train_dataloader(self):
            return DataLoader(TensorDataset(x, y), sampler=WeightedRandomSampler(np.ones(40), 40))

    for data, message in (
        (Weighted(), "sampler"),
        (TensorDataset(x, y, y), "pair"),
        (TensorDataset(x, x), "one value"),
    ):
        with pytest.raises(package.InputError, match=message):
            package.compare(data, models=["logistic"])
    assert (
        package.compare(TensorDataset(x, y), models=["logistic"]).report_data.result["dataset"]["task"] == "regression"
    )


def test_unsupported_module_or_probe_is_rejected_before_training(pairfold, customers):
    class WithLoader(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(1, 1)

        def forward(self, x):
            return self.layer(x)

        def train_dataloader(self):
            return []

    frame = customers[["age", "churn"]]
    with pytest.raises(package.InputError, match="train_dataloader would never run"):
        package.compare(frame, "churn", models=[WithLoader])
    with pytest.raises(package.InputError, match="the probe noise"):
        package.compare(frame, "churn", models=[lambda: nn.Linear(1, 1)], probes="noise")
