"""Replace modules of pairfold's model code in a running process: by a run's saved version, or after an edit."""

import importlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from pairfold import edits
from pairfold.store.imports import find_defining_sources, list_imports, to_module_name

PREFIX = "pairfold/"  # `edits` names a file without it, and a run's snapshot with it

edits.get_active_sources()  # read now, before an edit can make the files differ from the imported modules
_modules_by_sources: dict[frozenset, dict[str, ModuleType]] = {}  # so that repeated swaps yield the same classes


class _SavedSourceImporter(SourceLoader):
    """The finder and loader of `sources`, which appear in tracebacks as files below `directory`."""

    def __init__(self, sources: Mapping[str, bytes], directory: Path) -> None:
        self.sources, self.directory = sources, directory
        self.file_names = {to_module_name(name): name for name in sources}

    def find_spec(self, module_name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Return the spec of `module_name` if it is saved, or is a saved directory that is not installed."""
        stem = module_name.replace(".", "/")
        installed_path = edits.PACKAGE_DIRECTORY.parent / stem
        if module_name in self.file_names:
            module_spec = spec_from_loader(module_name, self)
        elif any(name.startswith(f"{stem}/") for name in self.sources) and not installed_path.is_dir():
            module_spec = ModuleSpec(module_name, None, is_package=True)
        else:
            return None
        if module_spec and module_spec.submodule_search_locations is not None:
            module_spec.submodule_search_locations = [str(installed_path)]
        return module_spec

    def get_filename(self, module_name: str) -> str:
        return str(self.directory / self.file_names[module_name])

    def get_data(self, path: str) -> bytes:
        return self.sources[Path(path).relative_to(self.directory).as_posix()]


def get_loaded_sources() -> dict[str, bytes]:
    """Return the model code that this process runs, by file name."""
    return {PREFIX + name: source for name, source in edits.get_active_sources().items()}


def read_importable_source(name: str) -> bytes | None:
    """Return the source that a first import of the file `name` would run, or None if there is no such file."""
    for importer in sys.meta_path:
        if isinstance(importer, _SavedSourceImporter) and name in importer.sources:
            return importer.sources[name]
    path = f"{edits.PACKAGE_DIRECTORY}/{name.removeprefix(PREFIX)}"
    try:
        status = os.stat(path)  # noqa: PTH116  (faster than pathlib, and each prediction checks every file)
    except OSError:
        return None
    return _read_file(path, status.st_mtime_ns, status.st_size)


@contextmanager
def use_sources(sources: dict[str, bytes], directory: Path) -> Iterator[None]:
    """Run `sources` in place of the installed files of those names, as if they were below `directory`."""
    active_sources = edits.get_active_sources()
    previous_sources = dict(active_sources)
    importer, key = _SavedSourceImporter(sources, directory), frozenset(sources.items())
    sys.meta_path.insert(0, importer)
    active_sources.update({name.removeprefix(PREFIX): source for name, source in sources.items()})
    module_names = _find_dependent_modules(sources)
    previous_modules = _replace_modules(module_names, _modules_by_sources.get(key, {}))
    try:
        _rebind_imported_names(previous_modules)
        yield
    finally:
        sys.meta_path.remove(importer)
        active_sources.clear()
        active_sources.update(previous_sources)
        _modules_by_sources[key] = _replace_modules(module_names, previous_modules)
        _rebind_imported_names(_modules_by_sources[key])


def reload_edited_sources() -> bool:
    """Make this process run the model code that is now on disk, unless it runs a saved version.

    Return whether any file had changed.
    """
    active_sources, disk_sources = edits.get_active_sources(), edits.read_model_code()
    if active_sources == disk_sources or any(isinstance(finder, _SavedSourceImporter) for finder in sys.meta_path):
        return False
    changed_files = {PREFIX + name for name, _ in active_sources.items() ^ disk_sources.items()}
    active_sources.clear()
    active_sources.update(disk_sources)
    _modules_by_sources.clear()
    previous_modules = _replace_modules(_find_dependent_modules(changed_files), {})
    for module in previous_modules.values():
        if cached_path := getattr(module, "__cached__", None):
            Path(cached_path).unlink(missing_ok=True)  # bytecode caching misses an edit within the same second
    _rebind_imported_names(previous_modules)
    return True


@lru_cache(maxsize=1024)
def _read_file(path: str, modification_time: int, size: int) -> bytes:
    """Read `path`, unless it has been read with this `modification_time` and `size`."""
    return Path(path).read_bytes()


def _find_dependent_modules(names: Iterable[str]) -> set[str]:
    """Return the modules of the files `names`, and of all model code that imports them directly or indirectly."""
    sources = get_loaded_sources()
    imported_files = {
        name: {
            imported_file
            for dotted_name in list_imports(name, source, in_functions=False)
            for imported_file in find_defining_sources(dotted_name, sources)
        }
        for name, source in sources.items()
    }
    dependents = set(names)
    while added := {name for name, imported in imported_files.items() if imported & dependents} - dependents:
        dependents |= added
    return set(map(to_module_name, dependents))


def _replace_modules(module_names: set[str], replacements: dict[str, ModuleType]) -> dict[str, ModuleType]:
    """Unload `module_names`, register `replacements` as imported, and return the modules that were unloaded."""
    importlib.invalidate_caches()
    unloaded = {name: sys.modules.pop(name) for name in module_names if name in sys.modules}
    sys.modules.update(replacements)
    for module_name in module_names:
        parent, _, child = module_name.rpartition(".")
        if parent in sys.modules:
            vars(sys.modules[parent]).pop(child, None)
            if module_name in replacements:
                setattr(sys.modules[parent], child, replacements[module_name])
    return unloaded


def _rebind_imported_names(unloaded: dict[str, ModuleType]) -> None:
    """Repeat each `from ... import` by which a module of pairfold holds a class or function of `unloaded`."""
    for module in [module for name, module in sys.modules.items() if name.startswith("pairfold.")]:
        for key, value in [*vars(module).items()]:
            origin = unloaded.get(getattr(value, "__module__", "")) if callable(value) else None
            if origin and vars(origin).get(name := getattr(value, "__name__", "")) is value:
                setattr(module, key, getattr(importlib.import_module(origin.__name__), name, value))
