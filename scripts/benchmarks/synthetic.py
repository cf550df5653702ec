"""Synthetic tables, with the target in the column `y`."""

from pathlib import Path

import numpy as np
import pandas as pd


def to_frame(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    """Join the features `x` and the target `y` in a frame with the columns x0, x1, ... and y."""
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def make_classification_table(
    n_rows: int, n_columns: int = 30, n_classes: int = 2, n_categories: int = 8
) -> pd.DataFrame:
    """Generate `n_rows` rows of `n_columns` features, the last of which has `n_categories` categories.

    The class depends on that column and, nonlinearly, on four numeric ones.
    """
    rng = np.random.default_rng(n_rows)
    x, codes = rng.normal(size=(n_rows, n_columns - 1)).round(4), rng.integers(n_categories, size=n_rows)
    signal = np.c_[x[:, :4], x[:, 0] * x[:, 1], np.abs(x[:, 2]), rng.normal(size=n_categories)[codes]]
    logits = signal @ rng.normal(size=(7, n_classes)) + rng.gumbel(size=(n_rows, n_classes))
    return to_frame(x, np.char.add("c", logits.argmax(1).astype(str))).assign(shop=np.char.add("s", codes.astype(str)))


def write_table(frame: pd.DataFrame, filename: str) -> list[str]:
    """Write `frame` in the format that `filename` implies, and return the pairfold arguments that select it."""
    writers = {".parquet": frame.to_parquet, ".xlsx": frame.to_excel}
    writers.get(Path(filename).suffix, frame.to_csv)(filename, index=False)
    return [filename, "--target", "y"]
