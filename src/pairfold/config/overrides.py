"""Parsing of command-line overrides. They follow Hydra's grammar, except that paths and names need no quotes."""

import os
import re
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from pairfold.config.interpolation import escape
from pairfold.config.search_path import ConfigSearchPath
from pairfold.errors import InputError
from pairfold.spec import tree
from pairfold.spec.calls import SCALAR_TYPES
from pairfold.spec.model import NetSpec

FILE_KEYS = ("dataset.path", "dataset.test")  # in `pairfold.compare`, these also take a DataFrame
# The keys among `TEXT_KEYS` and `TEXT_LIST_KEYS` whose text is interpolated. The others hold column names and labels.
INTERPOLATED_TEXT_KEYS = {*FILE_KEYS, "output_dir", "model.backbone", "sentence_model", "tags"}
# Keys whose value is text. Hydra's grammar would reject `año` or `>50K`, and read `1.10` as 1.1.
TEXT_KEYS = {"output_dir", "model.backbone", "sentence_model"} | {
    f"dataset.{key}"
    for key in (
        *("path", "target", "text", "id", "group", "time", "positive"),
        *("test", "split", "weight"),
        *("sheet", "separator", "decimal", "date_format", "encoding"),
    )
}
# Keys whose value is a list of texts.
TEXT_LIST_KEYS = {"tags"} | {
    f"dataset.{key}"
    for key in ("drop", "keep", "numbers", "categories", "dates", "texts", "no_target", "case_sensitive", "channels")
}
# Keys that have a default, and so need no `+` if the YAML omits them.
OPTIONAL_KEYS = {
    "stack",
    "class_weight",
    "log_target",
    "cut",
    "sentence_model",
    "checkpoint_seconds",
    "dataset.group",
    "importance",
    "tags",
    "optimizer.parameter_groups",
    *(key for key in NetSpec.iter_dotted_keys() if key.startswith("trainer.")),
}


@dataclass(frozen=True, eq=False)
class Override:
    """One `key=value` setting. Overrides compare by identity, so that each occurrence is tracked separately."""

    key: str
    value: Any
    argument: str  # the text that error messages and the labels of sweep jobs show
    action: str = ""  # Hydra's prefix: "+" or "++" adds a key, "~" removes one
    model: str | None = None  # the NAME of `models.NAME.key=value`
    is_literal: bool = False  # whether a `${` in the value is plain text

    @property
    def root(self) -> str:
        """The first component of the dotted key."""
        return self.key.split(".")[0]

    @property
    def is_object(self) -> bool:
        """Whether the value holds a Python object. OmegaConf cannot, so it is applied again after interpolation."""
        return _has_object(self.value)

    def apply_before_interpolation(self, config: tree.Config) -> bool:
        """Like `apply`, for a `config` that is yet to be interpolated: a literal value is escaped."""
        return replace(self, value=escape(self.value) if self.is_literal else deepcopy(self.value)).apply(config)

    def apply(self, config: tree.Config) -> bool:
        """Apply the override to `config` in place. Return False if the key is absent and may not be created."""
        can_create = self.action.startswith("+") or (self.key in OPTIONAL_KEYS and self.action != "~")
        if self.key.startswith("metric.") and self.action != "~":  # a custom metric's node replaces a metric's name
            can_create = True
            if not isinstance(config.get("metric"), dict):
                config["metric"] = {}
        if tree.locate_key(config, self.key, create=can_create) is None:
            return False
        current = tree.get_value(config, self.key)
        if self.action == "~":
            tree.remove_key(config, self.key)
        elif isinstance(current, dict) and isinstance(self.value, dict):
            current.update(self.value)
        else:
            tree.set_value(config, self.key, self.value)
        return True


def make_override(key: str, value: Any) -> Override:
    """Return the override that sets `key` to `value`, which is neither parsed nor interpolated."""
    value_text = value if isinstance(value, str | int | float | list) else "..."
    return _expand_shorthand(Override(key, value, f"{key}={value_text}", is_literal=True))


def parse_override(argument: str, search_path: ConfigSearchPath, *, sweep: bool = False) -> list[Override]:
    """Parse the command-line `argument` into one override, or with `sweep`, one for each value that it lists."""
    prefixed_key, equals, value_text = argument.partition("=")
    key = prefixed_key.lstrip("+~")
    action = prefixed_key[: len(prefixed_key) - len(key)]
    if not equals and action != "~":
        raise InputError(f"'{argument}' is not an override. Write KEY=VALUE, as in optimizer.lr=1e-3.")
    is_null = value_text == "null"
    make_text_override = partial(Override, key, action=action, is_literal=key not in INTERPOLATED_TEXT_KEYS)
    if key in TEXT_LIST_KEYS:
        items_text = value_text[1:-1] if value_text.startswith("[") and value_text.endswith("]") else value_text
        return [make_text_override(None if is_null else split_names(items_text), argument)]
    if key in TEXT_KEYS:
        # A comma is literal if it is the whole value, such as a separator, or part of an existing path.
        can_sweep = sweep and key != "output_dir" and len(value_text) > 1 and not os.path.lexists(value_text)
        values = split_names(value_text) if can_sweep else [strip_quotes(value_text)]
        return [make_text_override(None if is_null else value, f"{prefixed_key}={value}") for value in values]

    parser = OverridesParser.create(config_loader=search_path.loader)
    try:
        parsed = parser.parse_overrides([argument])[0]
        if not parsed.is_sweep_override():
            return [_expand_shorthand(Override(key, parsed.value(), argument, action))]
        if not sweep:
            raise InputError(
                f"'{argument}' lists several values. Add -m to sweep them, or write {prefixed_key}=[{value_text}]."
            )
        job_arguments = dict.fromkeys(f"{prefixed_key}={value}" for value in parsed.sweep_string_iterator())
    except HydraException as error:
        raise InputError(f"Cannot parse '{argument}': {str(error).splitlines()[0]}") from error
    if not job_arguments:
        raise InputError(f"'{argument}' sweeps no value.")
    return [parse_override(job_argument, search_path)[0] for job_argument in job_arguments]


def split_names(text: str) -> list[str]:
    """Split `text` at commas outside `${...}`. A name with a comma is quoted, and a backslash escapes a quote in it."""
    bare_pattern = r"(?:\$\{(?:[^{}]|\{[^{}]*\})*\}|[^,])+"
    matches = re.findall(rf"""\s*(?:(["'])((?:\\.|(?!\1).)*)\1\s*(?=,|$)|({bare_pattern}))""", text)
    return [re.sub(r"\\([\\'\"])", r"\1", quoted) if quote else bare.strip() for quote, quoted, bare in matches]


def _expand_shorthand(override: Override) -> Override:
    """Expand `override` if it is `cv=N`, which means N folds as in scikit-learn, or `models.NAME.key=value`."""
    match override.key.split(".", 2):
        case ["cv"] if type(override.value) is int:
            return replace(override, value={"folds": override.value, "repeats": 1})
        case ["models", name, key]:
            return replace(override, key=key, model=name)
    return override


def _has_object(value: Any) -> bool:
    """Return whether `value` is or contains anything but scalars, lists and dicts."""
    if isinstance(value, dict | list):
        return any(map(_has_object, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, SCALAR_TYPES)


def strip_quotes(text: str) -> str:
    """Remove one pair of matching quotes around a non-empty `text`."""
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] and text[0] in "'\"" else text
