"""The hyperparameter search space: a range for each dotted key of a model."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator

from pairfold.errors import InputError
from pairfold.spec.base import Spec
from pairfold.spec.calls import Frozen, freeze

VALID_RANGE_KEYS = ({"choices"}, {"low", "high"}, {"low", "high", "log"})


class SearchRange(Spec):
    """The values of one hyperparameter: `choices`, or the interval from `low` to `high`, optionally on a log scale."""

    omitted_if_empty = ("choices", "low", "high", "log")

    choices: Annotated[tuple[Any, ...] | None, BeforeValidator(freeze)] = None
    low: int | float | None = None
    high: int | float | None = None
    log: bool | None = None

    @property
    def extremes(self) -> tuple[Any, ...]:
        """All choices, or both ends of the interval."""
        return self.choices or (self.low, self.high)


def _iter_ranges(node: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, SearchRange]]:
    """Validate and yield (dotted key, range) for each range nested in `node`, which lies at `path` under `space`."""
    if isinstance(node, dict) and all(isinstance(value, dict) for value in node.values()):
        for name, value in node.items():
            yield from _iter_ranges(value, (*path, str(name)))
        return
    key = ".".join(path)
    has_valid_keys = isinstance(node, dict) and set(node) in VALID_RANGE_KEYS
    if not has_valid_keys or any(value in (None, []) for value in node.values()):
        raise InputError(f"space.{key} must have `choices`, or `low` and `high` and optionally `log`.")
    search_range = SearchRange.parse(node, f"space.{key}.")
    lower_limit = 0 if search_range.log else -math.inf
    if not search_range.choices and not lower_limit < node["low"] <= node["high"]:
        raise InputError(f"space.{key} needs `low` at most `high`, and above 0 on a log scale.")
    yield key, search_range


SearchSpace = Annotated[Frozen[SearchRange], PlainValidator(lambda node: Frozen(dict(_iter_ranges(node))))]
