"""Application of overrides to a stored run's resolved spec, for `reproduce`, `retrain`, `resume` and `predict`."""

import re
from dataclasses import replace

from pairfold.config.compose import MODEL_META_KEYS, RUN_ROOTS, get_group_option, load_debug_overrides
from pairfold.config.interpolation import Interpolator, escape
from pairfold.config.overrides import FILE_KEYS, Override, make_override
from pairfold.config.plan import Plan
from pairfold.config.search_path import ConfigSearchPath
from pairfold.errors import InputError, format_suggestion
from pairfold.spec import tree
from pairfold.spec.model import INTERPOLATED_INTO, ModelSpec, NetSpec, parse_model
from pairfold.spec.run import BY_MODEL_FIELDS, RunSpec
from pairfold.spec.tree import Config
from pairfold.store.run_directory import RunDirectory

SCORE_NEUTRAL_KEYS = (*FILE_KEYS, "n_jobs", "checkpoint_seconds", "output_dir", "tags")


def resolve_overrides(overrides: list[Override], spec: RunSpec | None = None) -> list[Override]:
    """Return `overrides` with each `${...}` resolved against each other, the stored `spec` and its first model.

    The values of `spec` are literal: a stored config is never interpolated again.
    """
    config: Config = {}
    if spec:
        config = escape(spec.to_config() | next(iter(spec.models.values())).to_config()) | {"output_dir": None}
    for override in overrides:
        if override.model is None:
            replace(override, action=override.action or "++").apply_before_interpolation(config)
    interpolator, resolved = Interpolator(), []
    for override in overrides:
        if not override.is_literal:
            value = interpolator.resolve(config | {override.key: override.value}, [override.key])[override.key]
            override = replace(override, value=value, is_literal=True)
        resolved.append(override)
    if interpolator.default_output_dir and not config.get("output_dir"):
        resolved.append(make_override("output_dir", interpolator.default_output_dir))
    return resolved


def apply_saved_overrides(
    specs: dict[str, RunSpec],
    directories: dict[str, RunDirectory],
    overrides: list[Override],
    search_path: ConfigSearchPath,
) -> Plan:
    """Return the plan of `specs`, stored in `directories`, with `overrides` applied. Reject one that has no effect."""
    plan, used_overrides = Plan({}), set()
    # A `debug` option stands for the keys that it sets, which the command line supersedes and need not all apply.
    choices = [override for override in overrides if override.key == "debug" and override.value]
    debug_overrides = load_debug_overrides(search_path, str(choices[-1].value) if choices else None)
    overrides = [*debug_overrides, *(override for override in overrides if override not in choices)]
    # Overrides for all models come before those for one, and a group's option before the values within the group.
    model_overrides = sorted(
        (override for override in overrides if override.root not in RUN_ROOTS),
        key=lambda override: (override.model is not None, override.key not in search_path.groups),
    )
    for label, directory in directories.items():
        config: Config = specs[label].to_config() | {"output_dir": None}
        for override in overrides:
            if override.root in RUN_ROOTS and _apply_run_override(config, override, search_path):
                used_overrides.add(override)
        for name, model_config in config["models"].items():
            for override in model_overrides:
                if override.model not in (None, name):
                    continue
                spec = parse_model(name, model_config)
                if key := _apply_model_override(model_config, spec, override, search_path, directory):
                    used_overrides.add(override)
                    _remove_auto_keys(config, name, key)
                    if override not in debug_overrides:
                        plan.override_targets[override.argument].add((label, name, key))
        plan.runs[label] = RunSpec.parse(config).record_auto_keys()
    if unused := [override for override in overrides if override not in {*used_overrides, *debug_overrides}]:
        raise InputError(_explain_unused(unused[0], directories))
    return plan


def _remove_auto_keys(config: Config, model: str, key: str) -> None:
    """Remove `key`, which an override has set, from the `auto_keys` of `model` in the stored run's `config`."""
    if auto_keys := config.get("auto_keys", {}).get(model):
        auto_keys[:] = [
            auto_key
            for auto_key in auto_keys  # an encoder's key was recorded with its data kind
            if not tree.is_under_prefix(re.sub(r"^encoder\.\w+\.", "encoder.", auto_key), key)
        ]


def _explain_unused(override: Override, directories: dict[str, RunDirectory]) -> str:
    """Return the error message for `override`, which has no effect on any of the runs in `directories`."""
    specs = [spec for directory in directories.values() for spec in directory.spec.models.values()]
    known_keys = [key for spec in specs for key, _ in tree.iter_leaves(spec.to_config())]
    hint = "" if override.key in known_keys else format_suggestion(override.key, known_keys)
    return f"'{override.argument}' applies to nothing in this run, whose settings are saved resolved. {hint}"


def _apply_run_override(config: Config, override: Override, search_path: ConfigSearchPath) -> bool:
    """Apply the run-level `override` to the stored run's `config` in place. Return whether its key exists."""
    key, value = override.key, override.value
    adds_or_removes_file = key in FILE_KEYS and (value is None or tree.get_value(config, key) is None)
    if (
        override.model
        or key in ("dataset", "experiment", "debug")
        or override.root == "variants"
        or adds_or_removes_file
    ):
        raise InputError(f"'{override.argument}' would define a different run. Start one with `pairfold compare`.")
    values = value if isinstance(value, list) else [value]
    if key == "models":
        _select_models(config, [str(name) for name in values])
    elif key == "probes":
        config[key] = {name: search_path.load_option("probe", name) for name in values}
    elif key == "cv" and not isinstance(value, dict):
        config[key] = search_path.load_option("cv", str(value))
    else:
        if override.root == "metric" and value != tree.get_value(config, key):
            config["margin"] = config["cut"] = "auto"  # both were resolved for the previous metric
            if key in ("metric", "metric._target_"):
                config["metric"] = {}
        if override.root == "dataset" and key not in FILE_KEYS:
            config["fingerprint"] = None
        return override.apply(config)
    return True


def _select_models(config: Config, names: list[str]) -> None:
    """Keep only the models `names` in the stored run's `config`."""
    if unknown := [name for name in names if name not in config["models"]]:
        raise InputError(f"This run has no model '{unknown[0]}'. {format_suggestion(unknown[0], config['models'])}")
    for key in BY_MODEL_FIELDS:
        config[key] = {name: config[key][name] for name in names if name in config.get(key, ())}


def _apply_model_override(
    config: Config, spec: ModelSpec, override: Override, search_path: ConfigSearchPath, directory: RunDirectory
) -> str:
    """Apply `override` in place to a stored model's `config`, which `spec` is parsed from.

    Return the key of `config` through which it takes effect, or "" if it has none.
    """
    key = override.key
    if key == "model" or (override.root == "model" and key.split(".")[1] in ("kind", "regressor", "space", "recipe")):
        raise InputError(f"'{override.argument}' would define a different model. Start a run with `pairfold compare`.")
    is_used = spec.uses_key(key) or (key in INTERPOLATED_INTO and isinstance(spec, NetSpec))
    if override.root in NetSpec.model_fields and not is_used:
        return ""

    previous_values = {source: tree.get_value(config, source) for source in INTERPOLATED_INTO}
    if key in search_path.groups and not isinstance(override.value, dict):
        _replace_group(config, override, search_path)
        if key == "regularization" and previous_values["regularization.dropout"] is None:
            del config[key]["dropout"]
    else:
        if override.root == "model" and key.split(".")[1] in MODEL_META_KEYS:
            # These keys are stored beside `model`, and `encoder` only for the run's kind of data.
            key = key.removeprefix("model.").replace(f"encoder.{directory.data['dataset']['kind']}.", "encoder.")
            if key.startswith("encoder.") and tree.get_value(config, key.rpartition(".")[0]) is None:
                return ""
        if not Override(key, override.value, override.argument, override.action).apply(config):
            return ""
    if key == "tune.trials" and override.value and not spec.space:
        raise InputError(
            f"'{override.argument}': an untuned run saves no search space. Start a new run with `pairfold compare`."
        )

    _reset_derived_keys(config, spec, key, override)
    interpolated_keys = _propagate_interpolations(config, key, previous_values)
    for pinned_key in (key, *interpolated_keys):  # tuning does not search a value that the user set
        config.get("space", {}).pop(pinned_key, None)
    if key in INTERPOLATED_INTO:
        return interpolated_keys[0] if interpolated_keys else ""
    return key


def _replace_group(config: Config, choice: Override, search_path: ConfigSearchPath) -> None:
    """Replace a config group's node in the model's `config` with the option, or merged options, of `choice`."""
    options = get_group_option(choice)
    node: Config = {}
    for option in [options] if isinstance(options, str) else options:
        node |= search_path.load_option(choice.key, option)
    config[choice.key] = Interpolator().resolve(escape(config) | {choice.key: node}, [choice.key])[choice.key]


def _reset_derived_keys(config: Config, spec: ModelSpec, key: str, override: Override) -> None:
    """Reset the values of `config` that were resolved from the value of `key` in `spec`, which `override` replaced."""
    if key == "effort":
        tree.set_value(config, spec.budget_key, "auto")
    elif key == spec.budget_key:
        config["effort"] = config.get("effort", "standard") if override.value == "auto" else None
    elif key == "sentence_model" and spec.backbone == getattr(spec, key):
        config.update(backbone=None, backbone_fingerprint=None)
    elif key in ("backbone", "native"):
        config.pop("backbone_fingerprint", None)
        Override(f"encoder.{key}", override.value, "").apply(config)


def _propagate_interpolations(config: Config, changed_key: str, previous_values: Config) -> list[str]:
    """Copy the values at or under `changed_key` to the keys of `config` that interpolated them; return those keys.

    A stored config has lost its interpolations. One of `INTERPOLATED_INTO` is assumed to have held if its destination
    still equals the source's entry in `previous_values`.
    """
    updated_keys = []
    for source, destination in INTERPOLATED_INTO.items():
        was_interpolated = tree.get_value(config, destination, ()) == previous_values[source]
        if was_interpolated and tree.is_under_prefix(source, changed_key):
            tree.set_value(config, destination, tree.get_value(config, source))
            updated_keys.append(destination)
    return updated_keys
