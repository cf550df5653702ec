"""Access by dotted key to nested dicts, which is what a config is once Hydra has composed it."""

from collections.abc import Iterator
from typing import Any

Config = dict[str, Any]


def iter_leaves(config: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (`prefix` + dotted key, value) for each leaf of `config`. An empty dict is a leaf."""
    for key, value in config.items():
        if isinstance(value, dict) and value:
            yield from iter_leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def locate_key(config: Config, dotted_key: str, *, create: bool = False) -> tuple[Any, Any] | None:
    """Return the container and the key or list index that `dotted_key` names in `config`, or None if it is absent.

    With `create`, missing parent dicts are added, and the last key need not exist.
    """
    *parents, last = dotted_key.split(".")
    node: Any = config
    for part in parents:
        if _is_list_index(node, part):
            node = node[int(part)]
        elif isinstance(node, dict):
            if create and node.get(part) is None:
                node[part] = {}
            node = node.get(part)
        else:
            return None
    if _is_list_index(node, last):
        return node, int(last)
    return (node, last) if isinstance(node, dict) and (create or last in node) else None


def _is_list_index(node: Any, part: str) -> bool:
    """Return whether `node` is a list and `part`, a component of a dotted key, is one of its indices."""
    return isinstance(node, list) and part.isdecimal() and int(part) < len(node)


def get_value(config: Config, dotted_key: str, default: Any = None) -> Any:
    """Return the value at `dotted_key` in `config`, or `default` if it is absent."""
    if location := locate_key(config, dotted_key):
        container, key = location
        return container[key]
    return default


def set_value(config: Config, dotted_key: str, value: Any) -> None:
    """Set `dotted_key` in `config` to `value`, creating missing parents. Do nothing if a parent is not a container."""
    if location := locate_key(config, dotted_key, create=True):
        container, key = location
        container[key] = value


def remove_key(config: Config, dotted_key: str) -> None:
    """Remove `dotted_key` from `config` if it is present."""
    if location := locate_key(config, dotted_key):
        container, key = location
        del container[key]


def is_under_prefix(key: str, *prefixes: str) -> bool:
    """Return whether the dotted `key` equals one of `prefixes` or is nested under it."""
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)
