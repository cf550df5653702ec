"""Decide which runs are on the same dataset, and name each run for the results table."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import TypeVar

from pairfold.store.run_directory import RunDirectory

Key = TypeVar("Key")


def get_values_fingerprint(directory: RunDirectory) -> str:
    """Return the part of the data fingerprint of `directory` that does not depend on the column names."""
    return str(directory.spec.fingerprint).partition("-")[0]


def has_multiple_datasets(directories: list[RunDirectory]) -> bool:
    """Return whether `directories` were given several datasets, even if those are copies of each other."""
    return len(set(map(_get_data_source, directories))) > 1 or len(group_by_dataset(dict(enumerate(directories)))) > 1


def group_by_dataset(directories: dict[Key, RunDirectory]) -> dict[Key, list[Key]]:
    """Group the keys of `directories` by dataset, under the first key of each group.

    Runs share a dataset if they have the same values, or if they read one file with different settings. Equal
    settings with different values mean that the file was overwritten between the runs.
    """
    settings_by_source = defaultdict(set)
    for directory in directories.values():
        settings_by_source[_get_data_source(directory)].add(directory.spec.dataset)

    groups: list[tuple[set[object], set[Key]]] = []  # connected components: their identifiers and their keys
    for key, directory in directories.items():
        identifiers: set[object] = {get_values_fingerprint(directory)}
        source = _get_data_source(directory)
        if source and len(settings_by_source[source]) > 1:
            identifiers.add(source)
        keys, unrelated = {key}, []
        for group_identifiers, group_keys in groups:
            if group_identifiers & identifiers:
                identifiers |= group_identifiers
                keys |= group_keys
            else:
                unrelated.append((group_identifiers, group_keys))
        groups = [*unrelated, (identifiers, keys)]

    positions = {key: position for position, key in enumerate(directories)}
    sorted_groups = [sorted(keys, key=positions.__getitem__) for _, keys in groups]
    return {group[0]: group for group in sorted(sorted_groups, key=lambda group: positions[group[0]])}


def choose_run_names(labelled_runs: list[tuple[str, RunDirectory]]) -> list[str]:
    """Return the shortest unique name for each of `labelled_runs`, which have their label in a sweep, or ""."""
    # A label starts with the name from a suite or a file, if there is one, and continues with KEY=VALUE overrides.
    base_names = [
        re.sub(r"(^|,)[^,]*=.*", "", label) or directory.data["dataset"]["name"] for label, directory in labelled_runs
    ]
    label_parts = [label.split(",") if label else [directory.path.resolve().name] for label, directory in labelled_runs]
    name_counts = Counter(base_names)
    part_counts = Counter(
        (name, part) for name, parts in zip(base_names, label_parts, strict=True) for part in set(parts)
    )
    candidates = []  # for each run, from the shortest to the most specific
    for name, parts, (_, directory) in zip(base_names, label_parts, labelled_runs, strict=True):
        source = _get_data_source(directory)
        with_parent = f"{Path(source[0]).parent.name}/{name}" if source else name
        distinct_parts = ",".join(part for part in parts if part_counts[name, part] < name_counts[name])
        with_label = f"{name} ({distinct_parts})" if distinct_parts else name
        candidates.append([name, with_parent, with_label, f"{name} ({directory.path})"])
    candidate_counts = Counter(name for names in candidates for name in set(names))
    return [next((name for name in names if candidate_counts[name] == 1), names[-1]) for names in candidates]


def _get_data_source(directory: RunDirectory) -> tuple[str, ...] | None:
    """Return the path, sheet and target that `directory` was trained on.

    Return None for a custom loader, since it is unknown which of its arguments select the data.
    """
    call = directory.spec.dataset
    if str(call.target).startswith("pairfold.") and Path(str(call.arguments.get("path"))).is_absolute():
        return tuple(str(call.arguments.get(key)) for key in ("path", "sheet", "target"))
    return None
