"""Model inputs that replace the parsed features: raw table columns, timestamps, or a frozen backbone's embeddings.

None of them depends on a fold. Embeddings are computed once for each row, or for each distinct text of a table, and
cached in the run directory.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from pairfold.data.dataset import Dataset, Rows
from pairfold.data.encoders.column_types import add_embeddings, list_text_columns, to_text_array
from pairfold.data.tables.raw_columns import OwnColumns
from pairfold.errors import ModelError
from pairfold.files import atomic_write, is_valid_file
from pairfold.spec.calls import resolve_target
from pairfold.spec.model import ModelSpec
from pairfold.store.run_directory import to_directory_name

ROWS_PER_FILE = 128  # fixed, so that the embeddings depend neither on n_jobs nor on resuming


def get_raw_column_names(spec: ModelSpec, schema: dict[str, Any]) -> list[str]:
    """Return the raw columns in `schema` that the model `spec` takes, or an empty list if it takes parsed features."""
    if "own" in schema and resolve_target(spec.encoder_call.target) is OwnColumns:
        return spec.encoder_call.build().select_names(schema)
    return []


def requires_timestamps(spec: ModelSpec) -> bool:
    """Return whether the estimator class of `spec` declares `attach_times`, through which it gets the timestamps."""
    return hasattr(resolve_target(spec.model.target), "attach_times")


def embed_rows(spec: ModelSpec, kind: str, rows: Rows) -> Rows:
    """Return `rows` with uncached embeddings from the frozen backbone of `spec`, or unchanged if it has none."""
    if not spec.is_frozen:
        return rows
    features = rows.features
    if names := list_text_columns(features):
        source = add_embeddings(features, {name: _embed(spec, "text", to_text_array(features[name])) for name in names})
    else:
        source = _embed(spec, kind, features)
    return replace(rows, source=source, index=np.arange(len(rows)))


def _embed(spec: ModelSpec, kind: str, inputs: np.ndarray) -> np.ndarray:
    """Run the backbone of `spec` on `inputs` of the data kind `kind`."""
    from pairfold.pretrained.frozen import embed

    return embed(str(spec.backbone), kind, inputs, spec.is_native)


@dataclass
class FeatureCache:
    """Converts rows of `dataset` to the inputs of the model `spec`, caching embeddings under `root`.

    For a model that takes the parsed features, it returns the rows unchanged.
    """

    root: Path
    dataset: Dataset
    spec: ModelSpec

    def compute_missing_files(self, n_workers: int) -> Iterator[None]:
        """Compute the missing embedding files in `n_workers` processes, yielding a few times a second."""
        from pairfold.execution.worker_pool import run_tasks  # not needed to predict with a saved model

        paths = self.missing_files
        shards = [paths[i::n_workers] for i in range(min(n_workers, len(paths)))]
        with closing(run_tasks(self._compute_files, shards, n_workers, is_built_in=True)) as outcomes:
            for outcome in outcomes:
                if outcome and outcome.error:
                    outcome.error.raise_if_disk_full()
                    raise ModelError(f"its backbone failed to compute embeddings: {outcome.error}") from outcome.error
                yield

    @property
    def missing_files(self) -> list[Path]:
        return [path for path in self._file_rows if not is_valid_file(path)]

    @cached_property
    def requires_times(self) -> bool:
        return requires_timestamps(self.spec)

    def transform_rows(self, rows: Rows) -> Rows:
        """Return `rows` with the source that the model takes. A probe may have modified their features."""
        if self.requires_times:
            attach_times = resolve_target(self.spec.model.target).attach_times
            return replace(rows, source=attach_times(rows.source, self.dataset.features, self.dataset.times))
        if self._raw_columns is not None:
            return replace(rows, source=self._merge_probe_changes(rows.source))
        if self._file_rows and self.dataset.has_columns:
            embeddings = {name: self._lookup_embeddings(rows.source[name]) for name in list_text_columns(rows.source)}
            return replace(rows, source=add_embeddings(rows.source, embeddings))
        if self._file_rows and rows.source is self.dataset.features:
            return replace(rows, source=self._embeddings_and_seconds[0])
        return embed_rows(self.spec, self.dataset.kind, rows)

    @property
    def embedding_seconds(self) -> float:
        """The time that the cached embeddings took to compute."""
        return self._embeddings_and_seconds[1] if self._file_rows else 0.0

    @cached_property
    def _raw_columns(self) -> pd.DataFrame | None:
        names = get_raw_column_names(self.spec, self.dataset.schema)
        return self.dataset.own_columns(names) if names and self.dataset.own_columns else None

    def _merge_probe_changes(self, source: pd.DataFrame) -> pd.DataFrame:
        """Return the raw columns, with those that a probe added to `source` and the numeric ones that it changed."""
        raw_columns, features = cast(pd.DataFrame, self._raw_columns), self.dataset.features
        if source is features:
            return raw_columns
        numeric_names = raw_columns.select_dtypes("number").columns
        changed_names = [
            name
            for name in source
            if name not in features or (name in numeric_names and not source[name].equals(features[name]))
        ]
        return raw_columns.assign(**{name: source[name].to_numpy() for name in changed_names})

    def _lookup_embeddings(self, texts: pd.Series) -> np.ndarray:
        """Return the embedding of each of `texts`, looked up by value, since a probe may have moved or changed them."""
        codes, unique_texts = pd.factorize(to_text_array(texts))
        cache_indices = pd.Index(self._backbone_inputs, object).get_indexer(pd.Index(unique_texts, object))
        embeddings = np.fromiter(self._embeddings_and_seconds[0], object)[cache_indices]  # views, not copies
        if (is_uncached := cache_indices < 0).any():
            embeddings[is_uncached] = np.fromiter(_embed(self.spec, "text", unique_texts[is_uncached]), object)
        return embeddings[codes]

    @cached_property
    def _backbone_inputs(self) -> np.ndarray:
        """The distinct texts of a table, or else the features of all rows."""
        features = self.dataset.features
        if names := list_text_columns(features):
            return pd.unique(np.concatenate([to_text_array(features[name]) for name in names]))
        return features

    @cached_property
    def _file_rows(self) -> dict[Path, np.ndarray]:
        """The input indices of each cache file. Variable-length inputs are sorted by length to minimize padding."""
        if not self.spec.is_frozen:
            return {}
        order = np.arange(len(self._backbone_inputs))
        if self._backbone_inputs.dtype == object:
            order = np.argsort([len(row) for row in self._backbone_inputs], kind="stable")
        suffix = "+native" if self.spec.is_native else ""
        directory = self.root / ".features" / to_directory_name(f"{self.spec.backbone}{suffix}")
        return {directory / f"{i}.npz": order[i : i + ROWS_PER_FILE] for i in range(0, len(order), ROWS_PER_FILE)}

    @cached_property
    def _embeddings_and_seconds(self) -> tuple[np.ndarray, float]:
        """The cached embeddings in input order, and their total computation time."""
        files = [dict(np.load(path)) for path in self._file_rows]
        inverse_order = np.concatenate(list(self._file_rows.values())).argsort()
        embeddings = np.concatenate([file["features"] for file in files])[inverse_order]
        return embeddings, sum(float(file["seconds"]) for file in files)

    def _compute_files(self, paths: list[Path], device_index: int | None) -> None:
        """Compute and write the cache files `paths`. This runs in a worker process."""
        kind = "text" if self.dataset.has_columns else self.dataset.kind
        for path in paths:
            start = time.perf_counter()
            embeddings = _embed(self.spec, kind, self._backbone_inputs[self._file_rows[path]])
            with atomic_write(path) as file:
                np.savez(file, features=embeddings, seconds=time.perf_counter() - start)
