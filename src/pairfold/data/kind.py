"""The registry of data kinds: table, images, sequences, text and audio. Each kind's module defines a `KIND`."""

import os
import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from pairfold.data.dataset import Features, NewRows

# Imported on first use, so that a run loads only the libraries of its own kind.
KIND_MODULES = {
    "table": "pairfold.data.tables.load",
    "images": "pairfold.data.images",
    "sequences": "pairfold.data.sequences.load",
    "text": "pairfold.data.text",
    "audio": "pairfold.data.audio",
}
MAX_FILES_INSPECTED = 1000  # to infer the data kind of a directory


@dataclass(frozen=True)
class DataKind:
    """The readers, default encoders and report settings that depend on the kind of data."""

    # Reads the input of `predict`. Takes a source, the training schema, the columns to keep and any reader options.
    read_new_rows: Callable[..., Iterator[NewRows]] | None = None
    net_encoder: str | None = None  # a name in `pairfold.data`, for a model whose config has no encoder
    baseline_encoder: str | None = None
    max_repeats: int = 2  # the limit of `cv.repeats=auto`; lower where training costs more per row
    backbone: str | None = None  # the default pretrained model, if any supports this kind
    backbone_class: str | None = None  # the name of the wrapper class in `pairfold.pretrained`
    has_images: bool = False  # rows are images, so they support augmentation and the shift probe
    # Renders misclassified rows for the report, as (rows, channels, height, width) with values from 0 to 1.
    make_thumbnails: Callable[[Features], np.ndarray] | None = None
    infer_schema: Callable[[Features], dict[str, Any]] | None = None  # for a custom source without a schema
    noun: str = "rows"
    shows_feature_count: bool = False  # in the terminal summary
    suffixes: tuple[str, ...] = ()  # file suffixes that only this kind reads


def get_data_kind(name: str) -> DataKind:
    """Return the data kind called `name`.

    A custom source may use an unregistered name. That kind has no defaults, so its models must name their encoders.
    """
    return import_module(KIND_MODULES[name]).KIND if name in KIND_MODULES else DataKind(noun=name)


def suggest_data_kind(path: str | Path, tried_kind: str) -> str:
    """Return a hint with the overrides that load `path`, or '' unless its suffixes suggest another data kind."""
    location = Path(os.path.expanduser(path))  # noqa: PTH111  (Path's raises on Excel's '~$book.xlsx')
    files = islice(location.rglob("*.*"), MAX_FILES_INSPECTED) if location.is_dir() else [location]
    kind_by_suffix = {suffix: name for name in KIND_MODULES for suffix in get_data_kind(name).suffixes}
    file_counts = Counter(kind_by_suffix.get(file.suffix.lower()) for file in files)
    name = max(filter(None, file_counts), key=file_counts.__getitem__, default=tried_kind)
    return "" if name == tried_kind else f" For {name}: dataset={name} dataset.path={shlex.quote(str(path))}"
