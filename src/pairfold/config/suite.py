"""The datasets of one command, each with its own overrides: from several data files, or from a `suite/` config."""

import re
import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path

from pairfold.config.interpolation import Interpolator
from pairfold.config.overrides import FILE_KEYS, Override, make_override, parse_override
from pairfold.config.plan import DatasetOverrides
from pairfold.config.saved_overrides import SCORE_NEUTRAL_KEYS
from pairfold.config.search_path import ConfigSearchPath
from pairfold.errors import InputError, error_context, format_suggestion

SUITE_KEYS = ("suite", "suite.folder")
FORMAT_HINT = (
    "A suite has `datasets`, with a line for each as in `churn: churn.csv --target Churn`, and may have `folder`."
)


def is_override(argument: str) -> bool:
    """Return whether the command-line `argument` has the syntax of an override."""
    return bool(re.match(r"[+~]*[\w.@-]+(/\w+)?=|~[\w.]+$", argument))


def build_file_datasets(files: list[str]) -> DatasetOverrides:
    """Return the overrides that load each distinct file of `files` as a table.

    Each dataset is named by the shortest suffix of its path that is unique. A single file has the name "".
    """
    distinct_files = {Path(file).expanduser().resolve(): file for file in files}.values()
    if len(distinct_files) == 1:
        return {"": _make_table_overrides(files[0])}
    candidates_by_file = {file: _list_candidate_names(Path(file).expanduser().absolute()) for file in distinct_files}
    name_counts = Counter(name.casefold() for candidates in candidates_by_file.values() for name in set(candidates))
    datasets = {}
    for file, candidates in candidates_by_file.items():
        name = next((candidate for candidate in candidates if name_counts[candidate.casefold()] == 1), file)
        datasets[name] = _make_table_overrides(file)
    return datasets


def load_suite_datasets(suite_settings: dict[str, str], search_path: ConfigSearchPath) -> DatasetOverrides:
    """Return the overrides of each dataset of a suite. `suite_settings` has the command line's `SUITE_KEYS`."""
    if "suite" not in suite_settings:
        hint = format_suggestion("", search_path.list_options("suite"))
        raise InputError(f"suite.folder needs a suite=NAME. {hint}")
    suite = search_path.load_option("suite", suite_settings["suite"])
    if "suite.folder" in suite_settings:
        suite["folder"] = suite_settings["suite.folder"]
    suite = Interpolator().resolve(suite, suite)
    suite_file = f"suite/{suite_settings['suite']}.yaml"
    lines, directory = suite.get("datasets"), suite.get("folder")
    if suite.keys() - {"folder", "datasets"} or not isinstance(lines, dict) or not lines:
        raise InputError(f"{suite_file} cannot be read. {FORMAT_HINT}")
    if directory == "???":
        raise InputError(f"This suite needs suite.folder=DIR, the directory of the files that {suite_file} names.")
    if directory is not None and not Path(str(directory)).expanduser().is_dir():
        raise InputError(f"suite.folder={directory} is not a directory.")

    datasets = {}
    for name, line in lines.items():
        with error_context(f"{suite_file}, {name}"):
            if not isinstance(line, str) or name == "":
                raise InputError(FORMAT_HINT)
            overrides = _parse_suite_line(line, search_path)
            if directory is not None:
                overrides = [_prefix_dataset_path(override, Path(str(directory))) for override in overrides]
            datasets[str(name)] = overrides
    has_file = any(override.key == "dataset.path" for overrides in datasets.values() for override in overrides)
    if directory and not has_file:
        raise InputError(f"suite.folder applies to nothing: {suite_file} names no file.")
    return datasets


def _make_table_overrides(file: str) -> list[Override]:
    """Return the overrides that load `file` as a table."""
    return [make_override("dataset", "table"), make_override("dataset.path", file)]


def _prefix_dataset_path(override: Override, directory: Path) -> Override:
    """Return `override`, with its value resolved against `directory` if it sets `dataset.path`."""
    if override.key != "dataset.path":
        return override
    return replace(override, value=str(directory / Path(override.value).expanduser()))


def _list_candidate_names(path: Path) -> list[str]:
    """Return the suffixes of `path`, shortest first, each without and then with the file extension."""
    stem, parents = Path(path.name.removesuffix(".gz")).stem, path.parent.parts
    return [str(Path(*parents[start:], name)) for start in range(len(parents), -1, -1) for name in (stem, path.name)]


def _parse_suite_line(line: str, search_path: ConfigSearchPath) -> list[Override]:
    """Parse `line`, the arguments that would follow `pairfold compare` for one dataset, into overrides."""
    arguments, overrides = shlex.split(line), []
    if "--target" in arguments[:-1]:
        index = arguments.index("--target")
        arguments[index : index + 2] = [f"--target={arguments[index + 1]}"]
    for index, argument in enumerate(arguments):
        if argument.startswith("--target="):
            overrides.append(make_override("dataset.target", argument.partition("=")[2]))
        elif index == 0 and not is_override(argument):
            overrides += _make_table_overrides(argument)
        else:
            overrides += parse_override(argument, search_path)
    for override in overrides:
        if override.root in ("suite", "hydra") or (override.key in SCORE_NEUTRAL_KEYS and override.root != "dataset"):
            raise InputError(f"'{override.key}' applies to the whole suite. Give it on the command line.")
    if not any(override.key in ("dataset", "experiment") for override in overrides):
        raise InputError("it names no data. Start its line with a file and --target COLUMN, or with dataset=NAME.")
    # The line has been interpolated as a whole, so a `${` that remains in a path was escaped.
    return [replace(override, is_literal=True) if override.key in FILE_KEYS else override for override in overrides]
