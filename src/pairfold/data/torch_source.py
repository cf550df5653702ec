"""Use a torch `Dataset` or a LightningDataModule as a data source. It is read once, and split like any other."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils import data as torch_data

from pairfold.data.dataset import Dataset, Features, Rows
from pairfold.data.encoders import Encoder
from pairfold.data.splitting.duplicates import group_duplicates, hash_rows
from pairfold.data.splitting.strategy import AUTO, choose_split_strategy, is_near_setting
from pairfold.data.task import Binary, Multiclass, Regression, Task
from pairfold.errors import InputError
from pairfold.spec.calls import Call, Frozen

KIND_BY_NDIM = {1: "table", 2: "sequences", 3: "images"}
MAX_CLASSES = 1000
SUPPORTED_SAMPLERS = (torch_data.SequentialSampler, torch_data.RandomSampler)
BATCH_HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")


@dataclass
class AsGiven(Encoder):
    """An encoder that passes each row to the net as the torch `Dataset` returned it, cast to `dtype`."""

    dtype: str = "float32"

    def fit(self, rows: Rows) -> None:
        pass

    def transform(self, features: Features) -> np.ndarray:
        return np.asarray(features, self.dtype)


def load_torch_source(source: Any, group: str | None = AUTO) -> Dataset:
    """Read the torch Dataset or DataModule `source` into a Dataset, grouped by the setting `group`.

    From a DataModule it takes the training and validation rows. The test rows are never read.
    """
    if group not in (None, AUTO) and not is_near_setting(group):
        raise InputError("A torch Dataset has no columns, so dataset.group may only be auto, null or near:DISTANCE.")
    name, loaders = type(source).__name__, _get_loaders(source)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)  # a random transform must give the same fingerprint every time
        x, y = _read_arrays(loaders)
        second_draw, _ = _read_arrays(loaders, max_rows=16)
    if x.ndim - 1 not in KIND_BY_NDIM:
        raise InputError(f"Each x of {name} has the shape {x.shape[1:]}, and must have one to three axes.")
    targets, task = _infer_targets_and_task(y, name)
    is_random = not np.array_equal(x[: len(second_draw)], second_draw, equal_nan=True)
    features, keys = _to_features(x), hash_rows(x)
    strategy = choose_split_strategy(features, targets, keys, group=group)
    groups, notes = group_duplicates(features if x.ndim == 2 else keys, strategy.near_duplicate_groups)
    if is_random:
        notes.append(
            f"{name} has a random transform. A net's training rows are resampled in each epoch; "
            "all other rows use one fixed sample."
        )
    return Dataset(
        name,
        features,
        targets,
        task,
        KIND_BY_NDIM[x.ndim - 1],
        groups=groups,
        notes=notes,
        resolved=strategy.resolved,
        choices=strategy.explanations,
        net_encoder=Call(
            "pairfold.data.AsGiven", Frozen({"dtype": "float32" if x.dtype.kind == "f" else x.dtype.name})
        ),
        batch_size=loaders[0].batch_size if hasattr(source, "train_dataloader") else None,
        redraw=partial(_read_features, loaders) if is_random else None,
    )


def read_torch_features(source: Any) -> Features:
    """Read the features of the torch Dataset or DataModule `source`, for prediction."""
    return _read_features(_get_loaders(source))


def _get_loaders(source: Any) -> list[torch_data.DataLoader]:
    """Return the DataLoaders of `source`: one for a Dataset, or a DataModule's training and validation loaders."""
    if isinstance(source, torch_data.Dataset):
        return [torch_data.DataLoader(source)]
    from lightning import LightningDataModule

    def is_overridden(method: str) -> bool:
        return getattr(type(source), method, None) not in (None, getattr(LightningDataModule, method))

    if hook := next(filter(is_overridden, BATCH_HOOKS), None):
        raise InputError(f"{type(source).__name__}.{hook} would never run. Move it into the Dataset or the net.")
    with torch.random.fork_rng([]):
        torch.manual_seed(0)  # for a `random_split` without a generator
        source.prepare_data()
        source.setup("fit")
    loaders = [source.train_dataloader()]
    if is_overridden("val_dataloader") or "val_dataloader" in vars(source):
        loaders.append(source.val_dataloader())
    for loader in loaders:
        if not isinstance(loader, torch_data.DataLoader):
            raise InputError(f"{type(source).__name__} must give one DataLoader each for training and validation.")
    return loaders


def _iter_items(loaders: list[torch_data.DataLoader]) -> Iterator[Any]:
    """Yield each distinct row of `loaders` in index order, collated as a batch of one."""
    seen: set[tuple[int, int]] = set()
    for loader in loaders:
        dataset: Any = loader.dataset
        if isinstance(dataset, torch_data.IterableDataset):
            yield from (loader.collate_fn([item]) for item in dataset)
            continue
        sampler: Any = loader.sampler
        if not isinstance(sampler, (*SUPPORTED_SAMPLERS, torch_data.SubsetRandomSampler)) or not loader.batch_size:
            raise InputError(
                "pairfold builds each fold's batches itself, and cannot use a DataLoader's custom sampler."
            )
        for index in sorted(map(int, getattr(sampler, "indices", range(len(dataset))))):
            if (id(dataset), index) not in seen:
                seen.add((id(dataset), index))
                yield loader.collate_fn([dataset[index]])


def _read_arrays(loaders: list[torch_data.DataLoader], max_rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Read up to `max_rows` items of `loaders` into the arrays (x, y), validating their shapes."""
    xs, ys = [], []
    for item in _iter_items(loaders):
        if not (isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], torch.Tensor)):
            raise InputError("Each item of a torch Dataset must be a pair (x, y), where x is one tensor or array.")
        xs.append(item[0].detach().numpy())
        ys.append(np.asarray(item[1]).reshape(1, -1))
        if xs[-1].shape != xs[0].shape or ys[-1].size != 1:
            raise InputError(
                f"Item {len(xs) - 1} has an x of shape {xs[-1].shape[1:]} and {ys[-1].size} targets. "
                f"Every x must have the shape of the first, {xs[0].shape[1:]}, and every y must be one value."
            )
        if len(xs) == max_rows:
            break
    if not xs:
        raise InputError("The torch Dataset is empty.")
    return np.concatenate(xs), np.concatenate(ys)[:, 0]


def _read_features(loaders: list[torch_data.DataLoader]) -> Features:
    """Read the features of all rows of `loaders`, which applies any random transform again."""
    return _to_features(_read_arrays(loaders)[0])


def _to_features(x: np.ndarray) -> Features:
    """Convert `x` to the feature type of its data kind: a DataFrame, uint8 images or a float32 array."""
    if x.ndim == 2:
        return pd.DataFrame(x, dtype=float).add_prefix("x")
    return x if x.dtype == np.uint8 and x.ndim == 4 else x.astype(np.float32)


def _infer_targets_and_task(y: np.ndarray, name: str) -> tuple[np.ndarray, Task]:
    """Return the targets and the task for `y`: regression for floats other than 0 and 1, else classification."""
    if y.dtype.kind == "f":
        if not np.isfinite(y).all():
            raise InputError(f"Item {np.isfinite(y).argmin()} of {name} has no finite y.")
        if not np.isin(y, (0, 1)).all():
            return y.astype(np.float64), Regression()
        y = y.astype(int)
    labels, targets = np.unique(y, return_inverse=True)
    if not 2 <= len(labels) <= MAX_CLASSES:
        raise InputError(
            f"{name} has {len(labels):,} classes, and needs 2 to {MAX_CLASSES:,}. For regression, y must be a float."
        )
    return targets.astype(np.int64), (Binary if len(labels) == 2 else Multiclass)(tuple(map(str, labels)))
