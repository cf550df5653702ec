"""`InferenceSpec`: what an exported estimator needs from its run, apart from the fitted models."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from pairfold.data.dataset import NewRows, Rows, is_torch_source
from pairfold.data.io.containers import as_new_rows, is_path
from pairfold.data.kind import get_data_kind
from pairfold.data.parsing.target_schema import SCHEMA_KEY, TargetSchema
from pairfold.data.tables.ground_truth import get_original_labels
from pairfold.data.tables.raw_columns import read_new_raw_columns
from pairfold.errors import InputError
from pairfold.execution.feature_cache import embed_rows, get_raw_column_names
from pairfold.spec.model import ModelSpec
from pairfold.training.base import Problem

Chunk = dict[str, NewRows]  # by model name: the same rows, in the form that each model takes


@dataclass(frozen=True, eq=False)
class InferenceSpec:
    """The settings of one model or a blend, and the schema with which new rows are read."""

    specs: dict[str, ModelSpec]  # one model, or those that are averaged: a setting's seeds, or a blend
    problem: Problem
    kind: str
    schema: dict[str, Any]
    columns: list[str]  # the columns given at training time, without the target
    thresholds: np.ndarray | None
    seed: int  # for the validation split of a refit
    weights: tuple[float, ...] | None = None  # of each of `specs` in the average; None if they are equal

    def __repr__(self) -> str:
        return " + ".join(self.specs)

    def __sklearn_clone__(self) -> Self:
        return self

    @cached_property
    def labels(self) -> np.ndarray:
        """The task's class labels, with the types that they had in the training data."""
        return get_original_labels(self.schema, self.problem.task.labels)

    @property
    def target_schema(self) -> TargetSchema:
        """How true targets are read. A custom data source may have recorded nothing but the task."""
        return TargetSchema.from_dict(self.schema.get(SCHEMA_KEY, {}), self.problem.task)

    def as_source(self, data: Any) -> Any:
        """Return `data` unchanged if it is a path or a torch source, and otherwise as a DataFrame."""
        return data if is_path(data) or is_torch_source(data) else as_new_rows(data, self.columns)

    def read_chunks(self, data: Any, keep: Sequence[str] = (), **read_options: Any) -> Iterator[Chunk]:
        """Yield `data` in chunks, passing the columns `keep` through. `read_options` describe a file's format."""
        source = self.as_source(data)
        raw_names = {name: tuple(get_raw_column_names(spec, self.schema)) for name, spec in self.specs.items()}
        readers = {  # models that take the same columns share a reader
            names: self._open_reader(source, [*names], [*keep], read_options)
            for names in dict.fromkeys(raw_names.values())
        }
        for chunks in zip(*readers.values(), strict=True):
            chunk_by_names = dict(zip(readers, chunks, strict=True))
            yield {model: chunk_by_names[names] for model, names in raw_names.items()}

    def transform_rows(self, name: str, rows: Rows) -> Rows:
        """Return `rows` embedded by the frozen backbone of the model `name`, or unchanged if it has none."""
        return embed_rows(self.specs[name], self.kind, rows)

    def _open_reader(
        self, source: Any, raw_names: list[str], keep: list[str], read_options: dict[str, Any]
    ) -> Iterator[NewRows]:
        """Return an iterator over `source`: its columns `raw_names` if any are given, and otherwise parsed features."""
        if is_torch_source(source):
            from pairfold.data.torch_source import read_torch_features

            if keep or read_options:
                option = next(iter(read_options), "keep")
                raise InputError(f"{option} does not apply to a torch Dataset, which has no columns.")
            features = read_torch_features(source)
            return iter([NewRows(features, pd.DataFrame(index=range(len(features))))])
        if raw_names:
            return read_new_raw_columns(source, self.schema, raw_names, keep, **read_options)
        if not (read_new_rows := get_data_kind(self.kind).read_new_rows):
            raise InputError(f"pairfold cannot read new {self.kind} from a file.")
        if read_options and inspect.getfullargspec(read_new_rows).varkw is None:
            raise InputError(f"dataset.{next(iter(read_options))} does not apply to new {self.kind}.")
        return read_new_rows(source, self.schema, keep, **read_options)
