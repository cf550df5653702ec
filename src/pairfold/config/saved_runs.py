"""Opening of stored runs. Trust is checked here, on their specs, before anything is imported or written."""

import os
from collections.abc import Iterator
from pathlib import Path

from pairfold.config.overrides import Override
from pairfold.config.plan import Plan
from pairfold.config.saved_overrides import apply_saved_overrides
from pairfold.config.search_path import ConfigSearchPath
from pairfold.errors import InputError
from pairfold.spec import tree
from pairfold.spec.run import CustomMetric, RunSpec
from pairfold.store.code_snapshot import allow_imports_from, check_saved_code, use_code_snapshot
from pairfold.store.objects import restore_objects
from pairfold.store.run_directory import RunDirectory
from pairfold.store.trust import require_no_external_links, require_trusted

OUTPUT_ROOTS = ("logger", "callbacks", "trainer")  # the nodes of a model's config whose paths are written to


def open_saved_runs(
    root: RunDirectory, overrides: list[Override], *, trust: bool, read_only: bool = False, for_new_data: bool = False
) -> Plan:
    """Return the plan of the runs stored under `root`, with `overrides` applied.

    Without `trust`, reject a run that names untrusted code. Also reject links that lead out of `root`, unless the
    caller is `read_only` there, as `reproduce` is. With `for_new_data`, the plan is that of `retrain`.
    """
    directories = root.list_runs()
    specs = [directory.spec for directory in directories.values()]
    config_dir = next((spec.config_dir for spec in specs if spec.config_dir and Path(spec.config_dir).is_dir()), None)
    if trust:
        allow_imports_from(config_dir, Path.cwd())
    else:
        for spec in specs:
            require_trusted(spec)
        if not read_only:
            require_no_external_links(root.path)
    for directory in directories.values():
        check_saved_code(directory, trust=trust)
    search_path = ConfigSearchPath(config_dir if trust else None)

    data_paths = {
        label: path
        for label, directory in directories.items()
        if (path := directory.spec.dataset.arguments.get("path"))
    }
    # If the runs have different data files, `dataset.path` names the directory that all of them moved to.
    relocations = [
        override for override in overrides if override.key == "dataset.path" and len(set(data_paths.values())) > 1
    ]
    other_overrides = [override for override in overrides if override not in relocations]
    base_specs = {
        label: _build_retrain_spec(directory) if for_new_data else directory.spec
        for label, directory in directories.items()
    }
    plan = apply_saved_overrides(base_specs, directories, other_overrides, search_path)
    if relocations:
        for label, path in _relocate_paths(data_paths, str(relocations[-1].value)).items():
            spec = plan.runs[label]
            plan.runs[label] = spec.replace(dataset=spec.dataset.with_arguments(path=path))
    for label, spec in plan.runs.items():
        plan.output_paths[label] = [*_iter_output_paths(spec, directories[label])]
        if isinstance(spec.metric, CustomMetric):
            plan.runs[label] = spec.replace(metric=restore_objects(spec.metric, directories[label].path, trust=trust))
    return plan


def open_saved_run(directory: RunDirectory, overrides: list[Override], *, trust: bool) -> RunSpec:
    """Return the spec of the single run in `directory`, with `overrides` applied. See `open_saved_runs` for `trust`."""
    directory.require_single_run()
    return open_saved_runs(directory, overrides, trust=trust).runs[""]


def _build_retrain_spec(directory: RunDirectory) -> RunSpec:
    """Return the spec of the run in `directory` for other data: with its column types, and sizes that are `auto`."""
    from pairfold.execution.dataset_loading import build_retrain_call  # imports pandas

    spec = directory.spec
    if not spec.dataset.arguments.get("path"):
        raise InputError(f"{directory.path} has no dataset.path to replace: its data came from {spec.dataset.name}.")
    with use_code_snapshot(directory, spec, prefer_edited=True):  # a custom loader is imported
        dataset = build_retrain_call(directory)
    return spec.restore_auto_keys(directory.data["dataset"]["kind"]).replace(dataset=dataset, fingerprint=None)


def _iter_output_paths(spec: RunSpec, directory: RunDirectory) -> Iterator[tuple[str, str, str]]:
    """Yield (model, key, relative path) for each absolute output path in `directory` that `spec` inherits.

    `${hydra:runtime.output_dir}` is saved as such a path. The run's location when it was written counts too.
    """
    parents = [Path(path).resolve() for path in (directory.path, directory.spec.output_dir) if path]
    for name, model in spec.models.items():
        stored_config = directory.spec.models[name].to_config()
        for key, value in tree.iter_leaves(model.to_config()):
            is_path = isinstance(value, str) and Path(value).is_absolute()
            if is_path and tree.is_under_prefix(key, *OUTPUT_ROOTS) and value == tree.get_value(stored_config, key):
                path = Path(value).resolve()
                if parent := next((parent for parent in parents if path.is_relative_to(parent)), None):
                    yield name, key, str(path.relative_to(parent))


def _relocate_paths(paths: dict[str, str], new_parent: str) -> dict[str, str]:
    """Return `paths` with their common parent directory replaced by `new_parent`."""
    if not Path(new_parent).expanduser().is_dir():
        raise InputError(
            f"This run has several datasets, so dataset.path={new_parent} must be the directory that holds them."
        )
    absolute_paths = {label: Path(path).absolute() for label, path in paths.items()}
    old_parent = os.path.commonpath([path.parent for path in absolute_paths.values()])
    return {label: str(Path(new_parent, path.relative_to(old_parent))) for label, path in absolute_paths.items()}
