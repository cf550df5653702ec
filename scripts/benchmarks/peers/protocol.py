"""How a peer receives pairfold's folds and returns its predictions, possibly in another Python environment."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

TRAIN, VALIDATION, TEST = "fit", "stop", "score"  # the roles as stored in a run's folds.parquet
PeerJob = tuple[Path, int, Path]  # a FoldTable's directory, a fold index and the output file


@dataclass(frozen=True)
class FoldTable:
    """A table as pairfold parsed it, with float and categorical columns, and its folds."""

    x: pd.DataFrame
    y: np.ndarray  # regression targets or class indices
    n_classes: int  # 0 for regression
    roles: np.ndarray  # (folds, rows)

    def get_rows(self, fold: int, *roles: str) -> np.ndarray:
        """Return the indices of the rows that have any of `roles` in `fold`."""
        return np.flatnonzero(np.isin(self.roles[fold], roles))

    def save(self, directory: Path) -> None:
        """Create `directory` and write the table to it."""
        directory.mkdir()
        self.x.to_parquet(directory / "x.parquet")
        np.savez(directory / "arrays.npz", y=self.y, n_classes=self.n_classes, roles=self.roles)

    @classmethod
    def load(cls, directory: Path) -> "FoldTable":
        """Read the table that `save` wrote to `directory`."""
        arrays = np.load(directory / "arrays.npz")
        return cls(pd.read_parquet(directory / "x.parquet"), arrays["y"], int(arrays["n_classes"]), arrays["roles"])


def serve_jobs(fit_and_predict: Callable[[FoldTable, int], np.ndarray]) -> None:
    """Call `fit_and_predict` for each `PeerJob` in the JSON list on standard input, and save its output and CPU time.

    The function returns a value, or a probability per class, for each test row.
    """
    for directory, fold, output_path in json.load(sys.stdin):
        table = FoldTable.load(Path(directory))
        start = _get_cpu_seconds()
        predictions = fit_and_predict(table, fold)
        _save_output(Path(output_path), predictions, _get_cpu_seconds() - start)


def _get_cpu_seconds() -> float:
    """Return the CPU time of this process and of the children that it has waited for."""
    return sum(os.times()[:4])


def _save_output(path: Path, predictions: np.ndarray, seconds: float) -> None:
    """Write `predictions` and `seconds` to `path` atomically."""
    temporary_path = path.with_suffix(".tmp.npz")
    np.savez(temporary_path, predictions=np.asarray(predictions, float), seconds=seconds)
    temporary_path.replace(path)
