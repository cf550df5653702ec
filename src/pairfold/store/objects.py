"""Objects passed to the Python API. A saved config holds only `<Name>` placeholders, so the objects are pickled."""

import pickle
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from pairfold.errors import InputError
from pairfold.files import atomic_write
from pairfold.spec import tree
from pairfold.spec.base import Spec
from pairfold.store.code_snapshot import is_user_module, list_edited_modules
from pairfold.store.migrations import map_moved_imports

OBJECTS_FILE = "objects.pkl"
AnySpec = TypeVar("AnySpec", bound=Spec)


def find_object_keys(spec: Spec) -> list[str]:
    """Return the dotted keys in `spec` whose `_target_` is an object or its placeholder."""
    targets = {key: value for key, value in tree.iter_leaves(spec.to_config()) if key.rpartition(".")[2] == "_target_"}
    return [key for key, value in targets.items() if not isinstance(value, str) or value.startswith("<")]


def save_objects(spec: Spec, directory: Path) -> None:
    """Pickle the object targets of `spec` into `directory`.

    Errors are ignored: an unpicklable object still trains, and predicts through the `Result` of its call.
    """
    if keys := find_object_keys(spec):
        with suppress(Exception), atomic_write(directory / OBJECTS_FILE) as file:
            file.write(pickle_with_user_code({key: tree.get_value(spec.to_config(), key) for key in keys}))


def restore_objects(spec: AnySpec, directory: Path, *, trust: bool) -> AnySpec:
    """Return `spec` with its placeholders replaced by the objects pickled in `directory`, which requires `trust`.

    `spec` is returned unchanged if it has no placeholders or if nothing was pickled.
    """
    has_placeholders = any(isinstance(tree.get_value(spec.to_config(), key), str) for key in find_object_keys(spec))
    if not has_placeholders or not (directory / OBJECTS_FILE).exists():
        return spec
    if not trust:
        raise InputError(
            f"{directory / OBJECTS_FILE} is a pickle, and loading it runs code. If you trust it, add --trust."
        )
    try:
        with map_moved_imports():
            return spec.with_settings(pickle.loads((directory / OBJECTS_FILE).read_bytes()))
    except Exception as error:  # a pickle may raise anything
        raise InputError(
            f"{directory / OBJECTS_FILE} is damaged or cannot be loaded here ({type(error).__name__}: {error}). "
            "It needs the Python and the libraries that the run was made with."
        ) from error


def pickle_with_user_code(value: Any) -> bytes:
    """Pickle `value` with the user's modules, in a fork too, by value, since they may be deleted or edited later."""
    import cloudpickle

    registered = cloudpickle.list_registry_pickle_by_value()
    edited_modules = list_edited_modules()
    user_modules = [
        module
        for name, module in [*sys.modules.items()]
        if name not in registered
        and (_is_top_level_user_module(name, module) or (name in edited_modules and not hasattr(module, "__path__")))
    ]
    for module in user_modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(value)
    finally:
        for module in user_modules:
            cloudpickle.unregister_pickle_by_value(module)


def _is_top_level_user_module(name: str, module: Any) -> bool:
    """Return whether `module`, the entry `name` of `sys.modules`, is a top-level user module."""
    return type(module) is ModuleType and module.__name__ == name and "." not in name and is_user_module(name)
