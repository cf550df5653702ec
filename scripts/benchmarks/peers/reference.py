"""The data, folds and hyperparameters of the Wine and Adult experiments, using only pandas and scikit-learn."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.model_selection import RepeatedStratifiedKFold, train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler

BUNDLED_DATA_DIRECTORY = Path(__file__).parents[3] / "src" / "pairfold" / "data" / "bundled"


class Subset(NamedTuple):
    """The encoded features and the targets of a training, validation or test set."""

    x: np.ndarray
    y: np.ndarray


@dataclass
class Hyperparameters:
    """The settings of the reference MLP."""

    hidden: tuple[int, int]
    weight_decay: float
    batch_size: int
    max_epochs: int
    patience: int
    optimizer: str = "adam"
    lr: float = 1e-3


HYPERPARAMETERS = {
    "wine": Hyperparameters(hidden=(64, 32), weight_decay=1e-3, batch_size=64, max_epochs=300, patience=25),
    "adult": Hyperparameters(hidden=(128, 64), weight_decay=1e-4, batch_size=256, max_epochs=60, patience=8),
}


def load_experiment(name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Load the features and targets of the experiment `name`, without the 20 % that it sets aside."""
    if name == "wine":
        x = pd.read_csv(BUNDLED_DATA_DIRECTORY / "wine-quality.csv").drop_duplicates()
        y = x.pop("quality") >= 7
        x["color"] = (x["color"] == "red").astype(float)
    else:
        x = pd.read_csv(BUNDLED_DATA_DIRECTORY / "adult.csv.gz")
        y = x.pop("income") == ">50K"
    x, _, y, _ = train_test_split(x, y.to_numpy(int), test_size=0.2, stratify=y, random_state=42)
    return x, y


def make_splitter(n_repeats: int) -> RepeatedStratifiedKFold:
    """Return a splitter that yields pairfold's five folds for each of `n_repeats` repeats."""
    return RepeatedStratifiedKFold(n_splits=5, n_repeats=n_repeats, random_state=42)


def iter_folds(name: str) -> Iterator[tuple[Subset, Subset, Subset]]:
    """Yield the encoded training, validation and test sets of the first five folds of the experiment `name`."""
    x, y = load_experiment(name)
    for train_validation, test_rows in make_splitter(n_repeats=1).split(x, y):
        train_rows, validation_rows = train_test_split(
            train_validation, test_size=0.15, stratify=y[train_validation], random_state=42
        )
        encoder = make_column_transformer(
            (StandardScaler(), make_column_selector(dtype_include="number")),
            remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        ).fit(x.iloc[train_rows])
        train, validation, test = (
            Subset(encoder.transform(x.iloc[rows]).astype(np.float32), y[rows])
            for rows in (train_rows, validation_rows, test_rows)
        )
        yield train, validation, test
