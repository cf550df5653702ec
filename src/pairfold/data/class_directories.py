"""The layout shared by images and audio: one subdirectory per class, and one file per row."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pairfold.data.dataset import Dataset, Features, NewRows
from pairfold.data.io.cells import Column
from pairfold.data.io.options import check_choice, format_count, format_list
from pairfold.data.kind import get_data_kind, suggest_data_kind
from pairfold.data.parsing.target import read_target
from pairfold.data.splitting.duplicates import group_duplicates, hash_rows
from pairfold.data.splitting.groups import GroupCandidate
from pairfold.data.splitting.strategy import AUTO, choose_split_strategy, is_near_setting
from pairfold.errors import InputError

log = logging.getLogger(__name__)
MAX_LISTED_FILES = 20
SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}


@dataclass(frozen=True)
class FileListing:
    """The sorted files of one data kind below `root`, without hidden and operating-system files."""

    kind: str
    root: Path
    relative_paths: list[Path]
    unsupported_paths: list[Path]  # files with a suffix that the kind does not read

    @classmethod
    def from_directory(cls, root: Path, kind: str) -> "FileListing":
        """List the files of `kind` below `root`, and raise InputError if there are none."""
        if not root.is_dir():
            raise InputError(f"{root} is not a directory." if root.exists() else f"There is no directory {root}.")
        all_paths = []
        for directory, subdirectories, names in os.walk(root, followlinks=True):
            subdirectories[:] = filter(_is_visible, subdirectories)
            all_paths += [Path(directory, name).relative_to(root) for name in filter(_is_visible, names)]
        noun, suffixes = get_data_kind(kind).noun, get_data_kind(kind).suffixes
        supported = sorted(path for path in all_paths if path.suffix.lower() in suffixes)
        if not supported:
            others = f", only {format_list(sorted(map(str, all_paths)), 3)}" if all_paths else ""
            raise InputError(f"{root} holds no {noun} ({', '.join(suffixes)}){others}.{suggest_data_kind(root, kind)}")
        return cls(kind, root, supported, sorted(set(all_paths) - set(supported)))

    @classmethod
    def from_prediction_source(cls, source: Any, kind: str, keep: Sequence[str]) -> "FileListing":
        """List the single file `source`, or the files of `kind` below it. `keep` may only name `file`."""
        if not isinstance(source, str | os.PathLike) or set(keep) - {"file"}:
            noun = get_data_kind(kind).noun
            raise InputError(f"This run predicts for {noun}, given as a file or a directory, and can keep only `file`.")
        path = Path(source).expanduser()
        if path.is_file():
            return cls(kind, path.parent, [Path(path.name)], [])
        files = cls.from_directory(path, kind)
        if skipped := [file.as_posix() for file in files.unsupported_paths]:
            log.warning(
                f"No prediction for {format_count(len(skipped), 'file')} of an unsupported type: "
                f"{format_list(skipped, MAX_LISTED_FILES)}. Supported: {', '.join(get_data_kind(kind).suffixes)}."
            )
        return files

    @property
    def paths(self) -> list[Path]:
        return [self.root / path for path in self.relative_paths]

    def make_new_rows(self, features: Features, chunk: slice) -> NewRows:
        """Pair the decoded `features` of the files in `chunk` with a `file` column of their relative paths."""
        return NewRows(features, pd.DataFrame({"file": [path.as_posix() for path in self.relative_paths[chunk]]}))


class ClassDirectories:
    """The files and labels below `path`, validated before any file is opened.

    A loader decodes `paths` and passes the result to `build_dataset`.
    """

    def __init__(self, path: str, kind: str, *, group: str | None, task: str | None, positive: str | None) -> None:
        if not is_near_setting(group):
            check_choice("group", group, [AUTO, None, "folder"])
        self.kind, self.noun, self.group, self.root = kind, get_data_kind(kind).noun, group, Path(path).expanduser()
        files = FileListing.from_directory(self.root, kind)
        self.relative_paths = [file for file in files.relative_paths if len(file.parts) > 1]
        self.paths = [self.root / file for file in self.relative_paths]
        labels = [file.parts[0] for file in self.relative_paths]
        self._check_layout(set(labels))
        task = task or ("binary" if len(set(labels)) == 2 else "multiclass")  # names like 1.5 are still classes
        label_column = Column("folder", pa.array(labels), np.arange(len(labels)), self.noun.removesuffix("s"))
        self.target = read_target(label_column, task=task, positive=positive, no_target=[])
        skipped_by_reason = {
            "not in a class directory": [file for file in files.relative_paths if len(file.parts) == 1],
            "of an unsupported type": files.unsupported_paths,
        }
        self.notes = [
            f"Dropped {format_count(len(skipped), 'file')}, {reason}: {format_list([*map(str, skipped)], 3)}."
            for reason, skipped in skipped_by_reason.items()
            if skipped
        ]

    def build_dataset(
        self, features: Features, images: np.ndarray, notes: list[str], schema: dict[str, Any]
    ) -> Dataset:
        """Build the Dataset from the decoded `features`. `dataset.group=auto` compares rows by their `images`."""
        # A file directly inside its class directory is a group of its own.
        subdirectories = [file.parts[1] if len(file.parts) > 2 else str(file) for file in self.relative_paths]
        subdirectory_codes = pd.factorize(pd.Series(subdirectories))[0]
        keys, notes = hash_rows(features), self.notes + notes
        candidates = [GroupCandidate("folder", "subdirectory", subdirectory_codes, is_likely_group=True)]
        strategy = choose_split_strategy(
            images, self.target.targets, keys, group=self.group, group_candidates=candidates
        )
        groups = strategy.near_duplicate_groups
        if strategy.group == "folder":
            groups = subdirectory_codes
            notes.append("Subdirectories of the same name stay on one side of every split.")
        groups, duplicate_notes = group_duplicates(keys, groups, noun=self.noun)
        return Dataset(
            self.root.resolve().name,
            features,
            self.target.targets,
            self.target.task,
            self.kind,
            row_names=[file.as_posix() for file in self.relative_paths],
            groups=groups,
            notes=notes + self.target.notes + duplicate_notes,
            schema=schema,
            resolved=strategy.resolved,
            choices=strategy.explanations,
        )

    def _check_layout(self, classes: set[str]) -> None:
        """Raise InputError if `classes` are fewer than two or name splits, or if the requested groups are absent."""
        if len(classes) < 2:
            location = f"only in '{classes.pop()}'" if classes else "in no subdirectory"
            raise InputError(
                f"{self.root} needs a subdirectory for each of at least two classes, "
                f"and has {self.noun} {location}." + suggest_data_kind(self.root, self.kind)
            )
        depths = {len(file.parts) for file in self.relative_paths}
        if {name.lower() for name in classes} <= SPLIT_NAMES and min(depths) > 2:
            raise InputError(
                f"The subdirectories of {self.root} ({format_list(sorted(classes))}) look like splits, not classes. "
                "pairfold makes its own folds: merge them, or point dataset.path at one."
            )
        if self.group == "folder" and depths == {2}:
            example = f"CLASS/NAME/{self.relative_paths[0].name}"
            raise InputError(f"dataset.group=folder needs {example}, and {self.root} has no such subdirectories.")


def _is_visible(name: str) -> bool:
    """Return whether the file or directory `name` is neither hidden nor operating-system metadata."""
    return not name.startswith(".") and name not in ("__MACOSX", "Thumbs.db", "desktop.ini")
