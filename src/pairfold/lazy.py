"""Lazy package exports, which keep `import pairfold` and `pairfold --help` from importing heavy libraries."""

import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any


def create_lazy_exports(
    package: str, modules: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a module-level `__getattr__` and `__dir__` for `package` that import each export on first use.

    `modules` maps an exported name to its module, relative to `package`. Type checkers and editors do not run this
    code, so the package also imports the same names under `if TYPE_CHECKING:` and lists them in `__all__`.
    """

    def get_attribute(name: str) -> Any:
        """Import and return the export `name`."""
        if name not in modules:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        with reduce_gc_frequency():
            return getattr(import_module(modules[name], package), name)

    def list_attributes() -> list[str]:
        """Return the exports and the package's dunder attributes, without importing anything."""
        dunders = (name for name in vars(sys.modules[package]) if name.startswith("__"))
        return sorted({*modules, *dunders})

    return get_attribute, list_attributes


@contextmanager
def reduce_gc_frequency() -> Iterator[None]:
    """Raise the garbage collector's threshold temporarily. Frequent collections double torch's import time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and 100_000)  # a threshold of 0 disables collection, and stays 0
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
