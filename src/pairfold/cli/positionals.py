"""Classification and checks of a command's positional arguments."""

import os
import re
from collections.abc import Sequence

from pairfold.config.overrides import Override, parse_override
from pairfold.config.saved_overrides import resolve_overrides
from pairfold.config.search_path import ConfigSearchPath
from pairfold.config.suite import is_override
from pairfold.errors import InputError, format_suggestion
from pairfold.spec.run import RunSpec


def split_positionals(positionals: list[str]) -> tuple[list[str], list[str], list[str]]:
    """Split `positionals` into paths, pairfold's overrides and `hydra.*` overrides.

    An existing path counts as a path even if it contains `=`, as the subdirectories of a sweep do.
    """
    paths, overrides, hydra_overrides = [], [], []
    for argument in positionals:
        if os.path.lexists(argument) or not is_override(argument):
            paths.append(argument)
        elif re.match(r"\+*hydra[./]", argument):
            hydra_overrides.append(argument)
        else:
            overrides.append(argument)
    return paths, overrides, hydra_overrides


def parse_overrides(
    arguments: list[str], hydra_overrides: Sequence[Override] = (), spec: RunSpec | None = None
) -> list[Override]:
    """Parse each of `arguments` as one override, without sweeps, and append them to `hydra_overrides`.

    All are resolved, and may interpolate the keys of the stored `spec`.
    """
    search_path = ConfigSearchPath()
    overrides = [parse_override(argument, search_path)[0] for argument in arguments]
    resolved = resolve_overrides([*hydra_overrides, *overrides], spec)
    # The `hydra.run.dir` among `hydra_overrides` serves only interpolation.
    return [override for override in resolved if override.root != "hydra" or override.argument in arguments]


def require_allowed_keys(overrides: list[Override], *allowed_keys: str) -> list[Override]:
    """Return `overrides`, or raise `InputError` if one sets a key other than `allowed_keys` or targets one model."""
    for override in overrides:
        if override.key not in allowed_keys or override.model:
            hint = format_suggestion(override.key, allowed_keys)
            raise InputError(f"'{override.key}' cannot be changed for a stored run. {hint}")
    return overrides
