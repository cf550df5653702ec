"""Load the `Dataset` that a run spec names, and verify it against the run's fingerprint."""

import inspect
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pairfold.data.dataset import Dataset, is_torch_source
from pairfold.data.io.options import Reading
from pairfold.data.kind import get_data_kind
from pairfold.data.parsing.target_schema import SCHEMA_KEY, StoredSchema, TargetSchema
from pairfold.data.tables.ground_truth import find_original_labels
from pairfold.data.tables.parse_table import parse_table
from pairfold.errors import InputError, format_suggestion
from pairfold.execution.worker_pool import resolve_n_jobs
from pairfold.files import is_valid_file
from pairfold.spec.calls import Call, freeze, resolve_target
from pairfold.spec.run import RunSpec
from pairfold.store.fingerprint import add_column_fingerprint
from pairfold.store.migrations import get_training_target_schema
from pairfold.store.run_directory import RunDirectory


class InvertedLabelsError(InputError):
    """The data is that of a stored run, which was scored against inverted test labels."""


def load_dataset(spec: RunSpec, directory: RunDirectory | None = None) -> Dataset:
    """Call the loader in `spec.dataset`, convert a torch source to a `Dataset`, and validate the result.

    For a stored run, pass its `directory`. Its schema is then applied in place of inference, so that it gets its own
    rows, features and targets back, whichever release fitted that schema.
    """
    for key, path in _get_data_paths(spec).items():
        if path == "<DataFrame>":
            raise InputError(
                f"This run was given a DataFrame. Save it to a file, and use the command with dataset.{key}=FILE."
            )
    call, target = spec.dataset, resolve_target(spec.dataset.target)
    if is_torch_source(target) or (callable(target) and not _has_keyword_parameter(target, "group")):
        call = call.drop_arguments("group")  # it applies to the torch source that the call returns
    if is_torch_source(target) and not inspect.isclass(target):
        if call.arguments:
            raise InputError(f"dataset.{next(iter(call.arguments))} does not apply to a {type(target).__name__}.")
        dataset = target
    else:
        dataset = _call_loader(call, target, spec, _load_stored_schema(spec, directory))
    if isinstance(dataset, Dataset):  # a custom loader that wraps a built-in one may not take what that one resolved
        dataset.resolved = {
            key: value for key, value in dataset.resolved.items() if _has_keyword_parameter(target, key)
        }
    if is_torch_source(dataset):
        from pairfold.data.torch_source import load_torch_source

        dataset = load_torch_source(dataset, spec.dataset.arguments.get("group", "auto"))
    elif call != spec.dataset:
        raise InputError(f"{call.name} has no setting 'group'.")
    if not isinstance(dataset, Dataset):
        raise InputError(f"{call.name} must return a pairfold.data.Dataset, a torch Dataset or a LightningDataModule.")
    if not len(dataset.features) == len(dataset.targets) == len(dataset.rows):
        raise InputError(f"{call.name} returned features, targets and rows of different lengths.")
    if directory and directory.capabilities.may_invert_test_labels:
        _check_test_labels(spec, dataset)
    _fill_schema(dataset, call)
    return dataset


def bind_spec_to_dataset(spec: RunSpec, dataset: Dataset) -> RunSpec:
    """Return `spec` with the fingerprint of `dataset`, its resolved `auto` settings and absolute data paths.

    Raise `InputError` if `spec` already has a different fingerprint.
    """
    fingerprint = add_column_fingerprint(dataset.fingerprint, dataset.feature_names)
    if not fingerprint.startswith(spec.fingerprint or ""):
        detail = ", in the name of a column" if str(spec.fingerprint).startswith(dataset.fingerprint) else ""
        path_keys = " and ".join(f"dataset.{key}" for key in _get_data_paths(spec) or ["path"])
        raise InputError(
            f"The data changed{detail}: its fingerprint is {fingerprint}, and the run's is {spec.fingerprint}. "
            f"Point {path_keys} at the original data, or start a new run."
        )
    paths = {key: Path(path).expanduser() for key, path in _get_data_paths(spec).items()}
    absolute_paths = {key: str(path.absolute()) for key, path in paths.items() if path.exists()}
    call = spec.dataset.with_arguments(**dataset.resolved | absolute_paths)
    return spec.replace(dataset=call, fingerprint=fingerprint)


def verify_stored_data(spec: RunSpec, directory: RunDirectory) -> RunSpec:
    """Check that `spec` names the data of the run in `directory`, and return it ready for the current reader.

    That reader may give another fingerprint, so the result has none if the stored schema could confirm the data.
    """
    if not spec.fingerprint or not _load_stored_schema(spec, directory):
        return spec
    with suppress(InvertedLabelsError):  # the data is the same, and the new run scores it correctly
        bind_spec_to_dataset(spec, load_dataset(spec, directory))
    return spec.replace(fingerprint=None)


def build_retrain_call(directory: RunDirectory) -> Call:
    """Return the dataset settings of the run in `directory` for other data, with its column types, task and positive.

    Categories, classes, units and missing-value codes are fitted to that data.
    """
    call, task, schema = directory.spec.dataset, directory.task, directory.data["schema"]
    settings: dict[str, Any] = {"task": task.name, "positive": task.positive, "skip_lines": []}
    target_schema = TargetSchema.from_dict(schema.get(SCHEMA_KEY, {}), task)
    if task.name == "multiclass" and target_schema.missing_codes and call.arguments.get("no_target") is None:
        settings["no_target"] = [*target_schema.missing_values]  # with task=multiclass, -999 would be a class
    settings = {key: value for key, value in settings.items() if key in call.arguments}
    if _get_forwarding_target(resolve_target(call.target)) is parse_table:
        settings["column_types"] = {}
        for stored in schema["fields"]:
            settings["column_types"].setdefault(stored["kind"], []).append(stored["name"])
    return call.with_arguments(**{key: freeze(value) for key, value in settings.items()})


def _load_stored_schema(spec: RunSpec, directory: RunDirectory | None) -> StoredSchema | None:
    """Return the schema of the run in `directory`, or None if it is damaged or the loader of `spec` takes none."""
    if not directory or not is_valid_file(directory.path / "data.json"):
        return None
    if not _get_forwarding_target(resolve_target(spec.dataset.target)):
        return None
    schema = directory.data["schema"]
    return StoredSchema(schema, TargetSchema.from_dict(get_training_target_schema(schema), directory.task))


def _check_test_labels(spec: RunSpec, dataset: Dataset) -> None:
    """Raise `InvertedLabelsError` if the fingerprint in `spec` is that of `dataset` with its test classes swapped."""
    if dataset.is_test is None or len(dataset.task.labels) != 2:
        return
    inverted = replace(dataset, targets=np.where(dataset.is_test, 1 - dataset.targets, dataset.targets))
    if str(spec.fingerprint).startswith(inverted.fingerprint):
        raise InvertedLabelsError(
            "The release that made this run swapped the two classes in its test rows, so its scores are wrong. "
            "`pairfold reproduce` scores it correctly."
        )


def _call_loader(call: Call, loader: Any, spec: RunSpec, stored_schema: StoredSchema | None) -> Any:
    """Build `call`, whose target is `loader`. Raise `InputError` for a moved data file or an unknown argument."""
    _check_forwarded_arguments(call, loader)
    try:
        return call.build(n_jobs=resolve_n_jobs(spec.n_jobs), stored_schema=stored_schema)
    except (InputError, OSError) as error:
        # Checked only after a failure, since a custom loader may take a path that is not a file.
        for key, path in _get_data_paths(spec).items():
            if spec.fingerprint and not Path(path).expanduser().exists():
                raise InputError(f"The run's data is not at {path}. If it moved, add dataset.{key}=PATH.") from error
        raise
    except TypeError as error:
        forwarded = sorted(call.arguments.keys() - {*inspect.signature(loader).parameters, "_args_"})
        if not forwarded or _get_forwarding_target(loader):
            raise
        # A custom loader's signature does not show which `**kwargs` it accepts.
        raise InputError(f"{call.name} failed with the extra settings {forwarded}. TypeError: {error}") from error


def _check_forwarded_arguments(call: Call, loader: Any) -> None:
    """Raise `InputError` if the built-in `loader` would forward an argument of `call` to a function that lacks it."""
    if not (receiver := _get_forwarding_target(loader)):
        return
    accepted = [
        parameter.name
        for function in (loader, receiver)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind is not parameter.VAR_KEYWORD and parameter.name != "stored_schema"
    ]
    for key in call.arguments:
        if key not in accepted:
            raise InputError(f"{call.name} has no setting '{key}'. {format_suggestion(key, accepted)}")


def _get_forwarding_target(loader: Any) -> Any:
    """Return the callable to which a built-in `loader` passes its `**kwargs`, or None for any other loader."""
    if not getattr(loader, "__module__", "").startswith("pairfold.data."):
        return None
    return {"load_table": parse_table, "load_text": Reading, "load_sequences": Reading}.get(loader.__name__)


def _fill_schema(dataset: Dataset, call: Call) -> None:
    """Infer the schema of `dataset` if it has none, and record the label values of a DataFrame given to `call`."""
    if not dataset.schema and (infer_schema := get_data_kind(dataset.kind).infer_schema):
        dataset.schema = infer_schema(dataset.features)
    source = call.arguments.get("path")
    if isinstance(source, pd.DataFrame) and dataset.task.labels and "target" in call.arguments:
        dataset.schema["own_labels"] = find_original_labels(source, call.arguments["target"], dataset.task.labels)


def _get_data_paths(spec: RunSpec) -> dict[str, str]:
    """Return the `path` and `test` arguments of `spec.dataset` that are strings."""
    return {key: path for key in ("path", "test") if isinstance(path := spec.dataset.arguments.get(key), str)}


def _has_keyword_parameter(function: Any, name: str) -> bool:
    """Return whether `function` accepts the keyword argument `name`."""
    parameters = inspect.signature(function).parameters.values()
    return any(parameter.name == name or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
