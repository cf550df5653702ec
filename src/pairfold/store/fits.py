"""A fit is one model on one fold, with or without a probe. Its result is saved as soon as it finishes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pairfold.files import atomic_write
from pairfold.store.run_directory import RunDirectory, to_directory_name

Record = dict[str, Any]


@dataclass(frozen=True)
class Fit:
    """The identity of a fit, and its files in `run_directory`."""

    run_directory: RunDirectory
    model: str
    fold: int
    probe: str = ""

    @property
    def stem(self) -> Path:
        """The path, without suffix, of the fit's result, checkpoints and tuning trials."""
        name = f"{self.fold}-{to_directory_name(self.probe or 'plain')}"
        return self.run_directory.get_model_directory(self.model) / "parts" / name

    @property
    def path(self) -> Path:
        return Path(f"{self.stem}.npz")

    def save(self, record: Record, **arrays: np.ndarray) -> None:
        """Write `record` and `arrays` atomically to `path`."""
        with atomic_write(self.path) as file:
            np.savez(file, allow_pickle=False, record=json.dumps(record), **arrays)

    def load(self) -> tuple[Record, dict[str, np.ndarray]]:
        """Read the record and the arrays that `save` wrote."""
        with np.load(self.path) as file:
            arrays = dict(file)
        return json.loads(arrays.pop("record").item()), arrays


def transpose_records(records: list[Record]) -> dict[str, list[Any]]:
    """Convert one record per fold to one list per key, with None where a record lacks the key."""
    keys = dict.fromkeys(key for record in records for key in record)
    return {key: [record.get(key) for record in records] for key in keys}


def build_curves_table(records: list[dict[str, list[float]]], fold_indices: range) -> pd.DataFrame:
    """Combine the learning curves in `records`, one for each of `fold_indices`, into a row per fold and epoch."""
    table = pd.concat([pd.DataFrame(curves, dtype=float) for curves in records], keys=fold_indices)
    table = table.rename_axis(["fold", "epoch"]).reset_index()
    return table.assign(epoch=table["epoch"] + 1)
