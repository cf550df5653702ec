"""The datasets of the reference experiments, preprocessed as their protocols specify."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from pairfold.data.dataset import Dataset
from pairfold.data.parsing.schema import schema_of
from pairfold.data.task import Binary, Multiclass

BUNDLED_DIRECTORY = Path(__file__).parent / "bundled"


def load_wine() -> Dataset:
    """Load Wine Quality as a binary task: quality 7 or more."""
    table = pd.read_csv(BUNDLED_DIRECTORY / "wine-quality.csv").drop_duplicates()
    features = table.drop(columns="quality").assign(color=table["color"] == "red").astype(float)
    note = "Wine Quality (Cortez and others, 2009; CC BY 4.0), without repeated rows. 1 is quality 7 or more."
    return _build_training_dataset("wine", features, table["quality"] >= 7, ("0", "1"), note)


def load_adult() -> Dataset:
    """Load Adult as a binary task: income above 50K."""
    table = pd.read_csv(BUNDLED_DIRECTORY / "adult.csv.gz")
    features = table.drop(columns="income")
    numeric = features.select_dtypes("number").columns
    features = features.astype({name: float if name in numeric else "category" for name in features})
    note = "Adult (Becker and Kohavi, 1996; CC BY 4.0)."
    return _build_training_dataset("adult", features, table["income"] == ">50K", ("<=50K", ">50K"), note)


def load_digits() -> Dataset:
    """Load scikit-learn's 8 x 8 handwritten digits as an image task."""
    from sklearn import datasets

    digits = datasets.load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    note = "The 8 x 8 handwritten digits that come with scikit-learn."
    return Dataset("digits", images, digits.target, Multiclass(tuple("0123456789")), "images", notes=[note])


def _build_training_dataset(
    name: str, features: pd.DataFrame, is_positive: pd.Series, labels: tuple[str, str], note: str
) -> Dataset:
    """Build a binary Dataset from a stratified 80 % of `features`. The reference protocols never use the rest."""
    rows, _ = train_test_split(features.index.to_numpy(), test_size=0.2, stratify=is_positive, random_state=42)
    targets = is_positive.loc[rows].to_numpy(np.int64)
    features = features.loc[rows].reset_index(drop=True)
    schema = schema_of(features, words={"color": {"red": 1, "white": 0}})
    return Dataset(
        name,
        features,
        targets,
        Binary(labels),
        rows=rows,
        notes=[note],
        schema=schema,
        target_name=str(is_positive.name),
    )
