"""A frozen `_target_` with its arguments. Only a `Call` is ever instantiated, so the trust check inspects these."""

import functools
import inspect
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, TypeVar

from pydantic import BaseModel

from pairfold.errors import InputError, format_suggestion
from pairfold.spec.tree import Config

# The extra of this package that installs each optional module.
EXTRAS = {"xgboost": "boosting", "catboost": "boosting", "transformers": "pretrained", "tabicl": "tabicl"}
SCALAR_TYPES = (str, int, float, bool, type(None))
Value = TypeVar("Value")


class Frozen(Mapping[str, Value]):
    """An immutable, hashable mapping. Arbitrary objects compare by identity, and 1 differs from 1.0."""

    def __init__(self, items: Mapping[str, Value] | None = None) -> None:
        self._items = dict(items or {})

    def __getitem__(self, key: str) -> Value:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frozen) and self._comparison_key == other._comparison_key

    def __hash__(self) -> int:
        return hash(self._comparison_key)

    def __repr__(self) -> str:
        return repr(self._items)

    def __reduce__(self) -> tuple[Any, ...]:
        return Frozen, (self._items,)  # without the cached key, whose object ids are invalid in another process

    @cached_property
    def _comparison_key(self) -> Hashable:
        return frozenset((key, _make_comparison_key(value)) for key, value in self._items.items())


@dataclass(frozen=True, eq=False)
class Call:
    """A config node with a `_target_`: a callable and the keyword arguments to call it with."""

    target: Any  # an import path, or an object passed to `pairfold.compare`
    arguments: Frozen[Any] = Frozen()
    is_partial: bool = False

    @classmethod
    def parse(cls, node: Any) -> "Call":
        """Convert `node`, a mapping with a `_target_`, to a `Call`."""
        if isinstance(node, Call):
            return node
        if not isinstance(node, dict) or isinstance(node.get("_target_"), int | float | list | dict | None):
            raise ValueError("a mapping whose `_target_` is an import path")
        # Hydra's `_convert_` is dropped, because arguments are always passed as plain lists and dicts.
        arguments = {key: value for key, value in node.items() if key not in ("_target_", "_partial_", "_convert_")}
        return cls(node["_target_"], freeze(arguments), bool(node.get("_partial_")))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self._comparison_key == other._comparison_key

    def __hash__(self) -> int:
        return hash(self._comparison_key)

    @property
    def _comparison_key(self) -> Hashable:
        return _make_comparison_key(self.target), self.arguments, self.is_partial

    @property
    def name(self) -> str:
        """The target's import path, or for an object, its name in angle brackets."""
        if isinstance(self.target, str):
            return self.target
        return f"<{getattr(self.target, '__name__', type(self.target).__name__)}>"

    def to_config(self) -> Config:
        """Return the call as the mapping that `parse` accepts."""
        return {"_target_": self.target, **({"_partial_": True} if self.is_partial else {}), **thaw(self.arguments)}

    def drop_arguments(self, *keys: str) -> "Call":
        """Return a copy without the arguments `keys`."""
        arguments = {key: value for key, value in self.arguments.items() if key not in keys}
        return Call(self.target, Frozen(arguments), self.is_partial)

    def with_arguments(self, **arguments: Any) -> "Call":
        """Return a copy with `arguments` added or replaced."""
        return Call(self.target, Frozen({**self.arguments, **arguments}), self.is_partial)

    def get_parameters(self) -> Mapping[str, inspect.Parameter]:
        """Return the parameters of the target's signature. Raise `InputError` if it does not accept every argument."""
        parameters = inspect.signature(resolve_target(self.target)).parameters
        has_var_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        unknown = [key for key in self.arguments if key not in parameters and key != "_args_"]
        if unknown and not has_var_keyword:
            raise InputError(f"{self.name} takes no '{unknown[0]}'. {format_suggestion(unknown[0], parameters)}")
        return parameters

    def build(self, *args: Any, **injectable: Any) -> Any:
        """Call the target with `args`, its configured arguments, and those of `injectable` that its signature names.

        A configured argument takes precedence over an injected one. Hydra's `instantiate` is not used, because it would
        interpolate `${` in paths and column names a second time.
        """
        parameters = self.get_parameters()
        arguments = build_nested(self.arguments, injectable)
        injected = {key: value for key, value in injectable.items() if key in parameters}
        return resolve_target(self.target)(*args, *arguments.pop("_args_", ()), **(injected | arguments))


def freeze(value: Any) -> Any:
    """Convert `value` recursively: lists to tuples, dicts with a `_target_` to `Call`, and other dicts to `Frozen`."""
    if isinstance(value, dict):
        return Call.parse(value) if "_target_" in value else Frozen({key: freeze(item) for key, item in value.items()})
    return tuple(map(freeze, value)) if isinstance(value, list | tuple) else value


def thaw(value: Any) -> Any:
    """Convert `value` recursively to plain dicts and lists. This is the inverse of `freeze`."""
    if isinstance(value, Call | BaseModel):
        return value.to_config()  # type: ignore[union-attr]
    if isinstance(value, Mapping):
        return {key: thaw(item) for key, item in value.items()}
    return [thaw(item) for item in value] if isinstance(value, list | tuple) else value


def build_nested(value: Any, injectable: Mapping[str, Any]) -> Any:
    """Return the frozen `value` as plain dicts and lists, with every `Call` in it instantiated.

    A nested call receives only those values of `injectable` that it requires, such as a nested net's `d_in`.
    """
    if isinstance(value, Call):
        parameters = value.get_parameters()
        if value.is_partial:
            arguments = build_nested(value.arguments, injectable)
            return functools.partial(resolve_target(value.target), *arguments.pop("_args_", ()), **arguments)
        required = {name for name, parameter in parameters.items() if parameter.default is parameter.empty}
        return value.build(**{key: item for key, item in injectable.items() if key in required})
    if isinstance(value, Frozen):
        return {key: build_nested(item, injectable) for key, item in value.items()}
    return [build_nested(item, injectable) for item in value] if isinstance(value, tuple) else value


def iter_values(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (`key`, `value`), then each value nested in that spec, call or container with its innermost key."""
    yield key, value
    if isinstance(value, tuple):
        for item in value:
            yield from iter_values(item, key)
    elif isinstance(value, Call | Frozen | BaseModel):
        for inner_key, item in dict(value.arguments if isinstance(value, Call) else value).items():
            yield from iter_values(item, str(inner_key))


def resolve_target(target: Any) -> Any:
    """Import and return the object at the import path `target`. Any other object is returned unchanged."""
    if not isinstance(target, str):
        return target
    if target.startswith("<"):
        raise InputError(f"{target} was an object passed to pairfold.compare, and cannot be built from a saved config.")
    try:
        return _import_object(target)
    except Exception as error:  # a user's module may raise anything on import
        extra = EXTRAS.get(getattr(error, "name", ""))
        hint = f' Install the extra that provides it: pip install -e ".[{extra}]"' if extra else ""
        raise InputError(f"Cannot import '{target}': {error}.{hint}") from error


def _import_object(path: str) -> Any:
    """Return the attribute or the module at the dotted `path`, importing its parents first."""
    parent, _, name = path.rpartition(".")
    if parent and (attribute := getattr(_import_object(parent), name, None)) is not None:
        return attribute
    try:
        return import_module(path)
    except ModuleNotFoundError as error:
        if parent and error.name in (path, parent):
            raise ImportError(f"{parent} has no '{name}'") from None
        raise


def _make_comparison_key(value: Any) -> Any:
    """Return a hashable key that compares config values by type and value, and any other `value` by identity."""
    if isinstance(value, tuple):
        return tuple(map(_make_comparison_key, value))
    return (type(value), value) if isinstance(value, (*SCALAR_TYPES, Frozen, Call, BaseModel)) else id(value)
