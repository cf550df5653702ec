"""The code that a run saves, and the check that later commands run that same code.

The user's code is their own modules, and any of pairfold's model code that a fork has edited or added. Whatever the run
imports of it is in `code/`, with a hash in `RunSpec.code`. The unedited model code is in `STOCK_ARCHIVE`, which is used
only for a file that has been edited since, so that an upgrade takes effect and an edit does not.
"""

import importlib
import io
import logging
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from pairfold import edits
from pairfold.errors import InputError
from pairfold.files import atomic_write
from pairfold.spec.calls import Call, iter_values
from pairfold.spec.run import RunSpec
from pairfold.store import module_swap
from pairfold.store.imports import collect_imported_sources, find_defining_sources, to_module_name
from pairfold.store.module_swap import PREFIX
from pairfold.store.run_directory import STOCK_ARCHIVE, RunDirectory
from pairfold.store.trust import TRUST_HINT

logger = logging.getLogger(__name__)

_last_hashes: dict[str, str] = {}  # the hash of each user module when this process last used it


def allow_imports_from(*directories: str | Path | None) -> None:
    """Append `directories` to `sys.path`, so that a `_target_` can name the user's modules but shadow no library."""
    sys.path += [str(directory) for directory in directories if directory and str(directory) not in sys.path]


def is_user_module(name: str) -> bool:
    """Return whether the module `name` is the user's code, as opposed to pairfold or an installed library."""
    return bool(_read_user_module(name))


def list_edited_modules() -> list[str]:
    """Return the modules of pairfold's model code that a fork has edited or added."""
    return [to_module_name(name) for name, source in module_swap.get_loaded_sources().items() if _is_edit(name, source)]


# Saving


def save_code_snapshot(run_directory: RunDirectory, spec: RunSpec, loaded: Iterable[str]) -> dict[str, str]:
    """Save the user's code of `spec` in `run_directory`, and return the hash of each file.

    `loaded` names the modules that were imported while the run was built, which covers imports by a computed name.
    """
    model_code = module_swap.get_loaded_sources()
    stock_code = _get_stock_code()
    searched_code = model_code if len(stock_code) < len(model_code) else {}  # which saves parsing a stock install
    sources = _collect_sources(spec, searched_code)
    if sources.keys() - stock_code.keys():
        sources = _collect_sources(spec, searched_code, loaded)
    user_code = {name: source for name, source in sources.items() if name not in stock_code}
    for name, source in user_code.items():
        with atomic_write(run_directory.path / "code" / name) as file:
            file.write(source)
    return _hash_sources(user_code)


def save_stock_archive(run_directory: RunDirectory) -> None:
    """Save the unedited model code in `run_directory`. A run can be resumed without it, so it is written last."""
    with atomic_write(run_directory.path / STOCK_ARCHIVE) as file:
        file.write(_build_archive(tuple(_get_stock_code().items())))


def _get_stock_code() -> dict[str, bytes]:
    """Return the files of the loaded model code that a fork has not edited."""
    return {name: source for name, source in module_swap.get_loaded_sources().items() if not _is_edit(name, source)}


def unload_edited_modules(spec: RunSpec) -> None:
    """Unload any model code, and the user modules of `spec`, if edited since this process last used them.

    Otherwise a notebook would run the old code and snapshot the new.
    """
    has_reloaded = module_swap.reload_edited_sources()
    current_hashes = _hash_sources(_collect_sources(spec, {}))
    if has_reloaded or any(_last_hashes.get(name, digest) != digest for name, digest in current_hashes.items()):
        for name in current_hashes:  # all of them, since one may reference objects of another
            if cached := getattr(sys.modules.pop(to_module_name(name), None), "__cached__", None):
                Path(cached).unlink(missing_ok=True)  # bytecode caching misses an edit within the same second
            parent, _, child = to_module_name(name).rpartition(".")
            if parent in sys.modules:
                vars(sys.modules[parent]).pop(child, None)
    _last_hashes.update(current_hashes)


# Using a stored run


def check_saved_code(run_directory: RunDirectory, *, trust: bool) -> None:
    """Raise `InputError` if `run_directory` would run saved code that is not stock, without `trust`.

    Warn about edited model code that the run uses and has no copy of.
    """
    spec = run_directory.spec
    if not trust:
        replacements = _select_replacements(run_directory, spec)
        names = [name for name, source in replacements.items() if not edits.is_stock(name.removeprefix(PREFIX), source)]
        if names := [*names, *_get_user_module_hashes(spec)]:
            raise InputError(f"This run has saved code that is not part of pairfold: {', '.join(names)}. {TRUST_HINT}")
    if not _read_archive(run_directory) and (names := _find_changed_model_code(run_directory, spec)):
        logger.warning(f"Warning: {run_directory.path} has no copy of {', '.join(names)}, so your edited version runs.")


def find_changed_files(run_directory: RunDirectory, spec: RunSpec) -> list[str]:
    """Return the files of the run `spec` in `run_directory` that the user has edited since it began."""
    hashes = _get_user_module_hashes(spec)
    current_hashes: dict[str, str] = {}
    for name in hashes:
        current_hashes |= _hash_sources(_read_user_module(to_module_name(name)))
    changed_modules = [name for name, digest in current_hashes.items() if hashes.get(name) != digest]
    return [*changed_modules, *_find_changed_model_code(run_directory, spec)]


@contextmanager
def use_code_snapshot(run_directory: RunDirectory, spec: RunSpec, *, prefer_edited: bool = False) -> Iterator[None]:
    """Import the code of `spec` from the snapshot in `run_directory` where the originals are gone or edited.

    With `prefer_edited`, edited originals are used instead.
    """
    changed_files = []
    if prefer_edited:
        unload_edited_modules(spec)
        changed_files = find_changed_files(run_directory, spec)
    hashes = _get_user_module_hashes(spec)
    replacements = _select_replacements(run_directory, spec)
    replacements = {name: source for name, source in replacements.items() if name not in changed_files}
    with ExitStack() as stack:
        if replacements:
            stack.enter_context(module_swap.use_sources(replacements, run_directory.path.absolute() / "code"))
        # The user's modules are imported again after a replacement, since they may hold its former objects.
        if hashes and hashes.keys().isdisjoint(changed_files) and (replacements or not _is_importable_unchanged(spec)):
            stack.enter_context(_import_from_snapshot(run_directory, hashes))
        yield


@contextmanager
def _import_from_snapshot(run_directory: RunDirectory, hashes: dict[str, str]) -> Iterator[None]:
    """Import the user modules, whose files have `hashes`, from the `code/` of `run_directory`."""
    for name, digest in hashes.items():
        _read_saved_file(run_directory, name, digest)
    snapshot = str(run_directory.path.absolute() / "code")
    roots = {Path(name).parts[0].removesuffix(".py") for name in hashes}

    def unload_modules() -> dict[str, object]:
        """Remove the snapshot's packages from `sys.modules`, and return the removed entries."""
        importlib.invalidate_caches()
        return {name: sys.modules.pop(name) for name in [*sys.modules] if name.partition(".")[0] in roots}

    previous_modules = unload_modules()
    sys.path.insert(0, snapshot)
    try:
        yield
    finally:
        sys.path.remove(snapshot)
        unload_modules()
        sys.modules.update(previous_modules)  # type: ignore[arg-type]


def _select_replacements(run_directory: RunDirectory, spec: RunSpec) -> dict[str, bytes]:
    """Return the model code in `run_directory` that `spec` uses, and that must run in place of the installed."""
    loaded_code = module_swap.get_loaded_sources()
    saved_code = _read_saved_model_code(run_directory, spec)
    replacements = {
        name: source
        for name, source in saved_code.items()
        if _differs_by_edit(name, source, loaded_code.get(name))
        or _differs_by_edit(name, source, module_swap.read_importable_source(name))
    }
    used_files = _collect_sources(spec, loaded_code | saved_code, snapshot=run_directory) if replacements else {}
    return {name: source for name, source in replacements.items() if name in used_files}


def _find_changed_model_code(run_directory: RunDirectory, spec: RunSpec) -> list[str]:
    """Return the installed model code that `spec` uses, and that has edits which `run_directory` does not have."""
    installed_code = {PREFIX + name: source for name, source in edits.read_model_code().items()}
    saved_code = _read_saved_model_code(run_directory, spec)
    names = [
        name
        for name, source in installed_code.items()
        if _is_edit(name, source) and _differs_by_edit(name, source, saved_code.get(name))
    ]
    used_files = _collect_sources(spec, saved_code | installed_code, snapshot=run_directory) if names else {}
    return [name for name in names if name in used_files]


def _read_saved_model_code(run_directory: RunDirectory, spec: RunSpec) -> dict[str, bytes]:
    """Return the model code in `run_directory`: its archive, and the fork's files in `spec.code`."""
    saved_code = dict(_read_archive(run_directory))
    loaded_code = module_swap.get_loaded_sources()
    for name, digest in spec.code.items():
        if name.startswith(PREFIX):
            is_installed = name in loaded_code and _hash_source(loaded_code[name]) == digest
            saved_code[name] = loaded_code[name] if is_installed else _read_saved_file(run_directory, name, digest)
    return {name: source for name, source in saved_code.items() if edits.is_model_code(name.removeprefix(PREFIX))}


def _read_saved_file(run_directory: RunDirectory, name: str, digest: str) -> bytes:
    """Read the file `name` in the `code/` of `run_directory`. Raise `InputError` unless its hash is `digest`."""
    path = run_directory.path.absolute() / "code" / name
    if not path.is_file() or _hash_source(source := path.read_bytes()) != digest:
        raise InputError(f"{path} is missing or was changed, and the original {name} cannot be imported.")
    return source


def _is_importable_unchanged(spec: RunSpec) -> bool:
    """Return whether every user module of `spec` can be imported with its recorded hash."""
    return _hash_sources(_collect_sources(spec, {})).items() >= _get_user_module_hashes(spec).items()


def _get_user_module_hashes(spec: RunSpec) -> dict[str, str]:
    """Return the entries of `spec.code` that are outside pairfold."""
    return {name: digest for name, digest in spec.code.items() if not name.startswith(PREFIX)}


# Finding and comparing sources


def _collect_sources(
    spec: RunSpec, model_code: Mapping[str, bytes], loaded: Iterable[str] = (), snapshot: RunDirectory | None = None
) -> dict[str, bytes]:
    """Return the user modules and the files of `model_code` that `spec` or the modules `loaded` import.

    The user modules of `spec.code` are read from `snapshot` if that is given.
    """
    targets = [value.name for _, value in iter_values(spec) if isinstance(value, Call)]
    dotted_names = [*targets, *loaded, *map(to_module_name, spec.code), "pairfold.training"]
    if any(target.startswith("<") for target in targets):  # a Python object may hold any class
        dotted_names += map(to_module_name, model_code)
    dotted_names += [model.regressor for model in spec.models.values() if model.regressor]
    if any(model.backbone for model in spec.models.values()):
        dotted_names.append("pairfold.pretrained.frozen")
    sources = dict(model_code)
    if all(model.kind != "net" for model in spec.models.values()):
        sources.pop("pairfold/training/net_learner.py", None)  # `create_learner` imports it only for a net
    if snapshot:
        paths = {name: snapshot.path / "code" / name for name in _get_user_module_hashes(spec)}
        sources |= {name: path.read_bytes() for name, path in paths.items() if path.is_file()}
    return collect_imported_sources(
        dotted_names, lambda dotted_name: find_defining_sources(dotted_name, sources) or _read_user_module(dotted_name)
    )


def _read_user_module(module_name: str) -> dict[str, bytes]:
    """Return the file name and the source of `module_name` if it is a user module, without importing it."""
    package, *submodules = module_name.split(".")
    if (
        not package
        or package == "pairfold"
        or package in sys.stdlib_module_names
        or not (module_spec := PathFinder.find_spec(package))
    ):
        return {}
    libraries = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    for location in map(Path, module_spec.submodule_search_locations or [str(module_spec.origin)]):
        if not any(location.is_relative_to(library) for library in libraries):
            stem = "/".join([package, *submodules])
            for name in (f"{stem}/__init__.py", f"{stem}.py"):
                if (location.parent / name).is_file():
                    return {name: (location.parent / name).read_bytes()}
    return {}


def _is_edit(name: str, source: bytes | None) -> bool:
    """Return whether `source` is a fork's version of pairfold's file `name`. None stands for a missing file."""
    return source is not None and edits.is_edited(name.removeprefix(PREFIX), source)


def _differs_by_edit(name: str, source: bytes, other: bytes | None) -> bool:
    """Return whether two versions of the file `name` differ in their code, and are not both stock versions."""
    if source == other or not (_is_edit(name, source) or _is_edit(name, other)):
        return False
    return other is None or edits.hash_code(source) != edits.hash_code(other)


def _hash_source(source: bytes) -> str:
    """Return the hash of `source` for `RunSpec.code`."""
    return edits.hash_bytes(source)[:16]


def _hash_sources(sources: dict[str, bytes]) -> dict[str, str]:
    """Return the hash of each file of `sources`."""
    return {name: _hash_source(source) for name, source in sources.items()}


# The archive of stock code


@lru_cache(maxsize=1)
def _build_archive(sources: tuple[tuple[str, bytes], ...]) -> bytes:
    """Return a zip archive of `sources`, which are pairs of a file's name and contents."""
    with ZipFile(buffer := io.BytesIO(), "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, source in sources:
            archive.writestr(name, source)
    return buffer.getvalue()


@lru_cache(maxsize=16)
def _read_archive(run_directory: RunDirectory) -> dict[str, bytes]:
    """Return the model code in the archive of `run_directory`, or nothing if that is missing or damaged."""
    try:
        with ZipFile(run_directory.path / STOCK_ARCHIVE) as archive:
            return {name: archive.read(name) for name in archive.namelist() if name.startswith(PREFIX)}
    except Exception:  # zipfile's and zlib's exceptions share no narrower base class
        return {}
