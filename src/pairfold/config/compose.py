"""Composition of a run's shared config, and of each model's spec from layers of overrides.

In increasing precedence, the layers are the `recipe` in the model's file, the experiment's variant, the `debug`
option, the command line, and `models.NAME.*` on the command line.
"""

import shlex
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from pairfold.config.interpolation import (
    Dependents,
    Interpolator,
    escape,
    find_affected_keys,
    find_dependents,
    has_interpolation,
)
from pairfold.config.overrides import Override, make_override, parse_override
from pairfold.config.search_path import NULLABLE_GROUPS, ConfigSearchPath
from pairfold.errors import InputError, format_suggestion
from pairfold.spec import tree
from pairfold.spec.calls import resolve_target, thaw
from pairfold.spec.model import INTERPOLATED_INTO, ModelSpec, NetSpec, parse_model
from pairfold.spec.tree import Config

# The top-level keys that become fields of `RunSpec`.
RUN_KEYS = (
    *("dataset", "cv", "metric", "cut", "margin", "probes", "importance"),
    *("n_jobs", "checkpoint_seconds", "output_dir", "tags", "debug"),
)
# All top-level keys that a run's models share.
RUN_ROOTS = (*RUN_KEYS, "experiment", "models", "time_order_models", "variants", "hydra")
NET_KEYS = NetSpec.model_fields.keys() - ModelSpec.model_fields.keys()
# Keys of a model's file that pairfold reads itself, and does not pass to the model's constructor.
MODEL_META_KEYS = ("kind", "encoder", "space", "regressor", "backbone", "native")
OUTPUT_DIR_KEYS = ("hydra.run.dir", "hydra.sweep.dir")  # Hydra's names for `output_dir`

NAME_KEYS = ("models", "time_order_models", "variants")  # they select the models, and so are resolved first


@dataclass
class RunConfig:
    """The config that all models of a job share."""

    unresolved: Config  # all keys, before interpolation
    choices: dict[str, Any]  # the selected option of each config group
    values: Config  # the resolved `NAME_KEYS`, and after `Composer.resolve_run` also the `RUN_KEYS`
    object_overrides: list[Override]
    label: str = ""


@dataclass
class ComposedModel:
    """One model of a job."""

    spec: ModelSpec
    config: Config  # the resolved settings, under the keys by which they are overridden
    choices: dict[str, Any]  # the selected option of each config group
    affected_keys: dict[Override, set[str]]  # the keys of `spec` that each override affects


@dataclass
class _ModelLayers:
    """The merged layers of one model."""

    unresolved: Config  # the model's keys and the run's, before interpolation
    choices: dict[str, Any]
    value_overrides: list[Override]
    applied: set[Override]  # the choices, and those of `value_overrides` whose key exists


class Composer:
    """Composes the configs of `command` from `search_path`, and records which overrides took effect."""

    def __init__(self, search_path: ConfigSearchPath, command: str) -> None:
        self.search_path = search_path
        self.interpolator = Interpolator(command)
        self.used_overrides: set[Override] = set()
        self.known_keys: set[str] = {*search_path.groups, *NetSpec.iter_dotted_keys()}

    def compose_run(self, overrides: list[Override], model_overrides: list[Override]) -> RunConfig:
        """Compose the shared config with the run-level `overrides`, and resolve its `NAME_KEYS`.

        Those may interpolate a key that `model_overrides` set.
        """
        config, choices = self.search_path.compose(self._get_choices(overrides))
        _move_hydra_output_dir(config)
        self.used_overrides.update(filter(self._is_choice, overrides))
        value_overrides = [override for override in overrides if not self._is_choice(override)]
        probe_overrides = [override for override in value_overrides if override.key.startswith("probes.")]
        self._apply_overrides([override for override in value_overrides if override not in probe_overrides], config)
        probe_names = get_name_list(config, "probes")
        config["probes"] = {name: self.search_path.load_option("probe", name) for name in probe_names}
        self._apply_overrides(probe_overrides, config)
        self.known_keys.update(dict(tree.iter_leaves(config)), config)
        for override in model_overrides:
            if override.model is None and not self._is_choice(override):
                override.apply_before_interpolation(config)
        values: Config = {"variants": {}} | self.interpolator.resolve(config, NAME_KEYS, choices)
        return RunConfig(config, choices, values, [override for override in value_overrides if override.is_object])

    def find_dependent_run_keys(
        self, run_config: RunConfig, name: str, overrides: list[Override]
    ) -> dict[Override, set[str]]:
        """Return the `RUN_KEYS` that depend on each of the model-level `overrides` of the job's first model, `name`."""
        if not any(has_interpolation(run_config.unresolved.get(key)) for key in RUN_KEYS):
            return {}
        dependents = find_dependents(self._apply_layers(name, run_config, overrides).unresolved)
        run_keys = {}
        for override in overrides:
            sources = [override.key, *(key for key in dependents if tree.is_under_prefix(key, override.key))]
            roots = {key.partition(".")[0] for source in sources for key in find_affected_keys(source, dependents)}
            if override.model in (None, name) and roots.intersection(RUN_KEYS):
                run_keys[override] = roots.intersection(RUN_KEYS)
        return run_keys

    def resolve_run(self, run_config: RunConfig, label: str, name: str, overrides: list[Override]) -> RunConfig:
        """Return `run_config` as the run `label`, with its `RUN_KEYS` resolved.

        A model-level key that they interpolate has the value of the job's first model, `name`, under `overrides`.
        """
        config, choices = run_config.unresolved, run_config.choices
        if any(has_interpolation(config.get(key)) for key in RUN_KEYS):
            layers = self._apply_layers(name, run_config, overrides)
            config, choices = layers.unresolved, layers.choices
        values = deepcopy(self.interpolator.resolve(config, RUN_KEYS, choices, label))
        for override in run_config.object_overrides:
            override.apply(values)
        return replace(run_config, values=values | run_config.values, label=label)

    def compose_model(self, name: str, run_config: RunConfig, overrides: list[Override]) -> ComposedModel:
        """Compose the model or variant `name` of the resolved `run_config`, with the model-level `overrides`."""
        layers = self._apply_layers(name, run_config, overrides)
        config, explicit = layers.unresolved, [override for override in overrides if override.model in (None, name)]
        self.known_keys.update(dict(tree.iter_leaves(config)))
        pinned_keys = {override.key for override in explicit}
        if "regularization" in pinned_keys:  # tuning must not turn on what the selected option turns off
            pinned_keys |= {key for key in INTERPOLATED_INTO if not tree.get_value(config, key)}
        dependents = find_dependents(config)
        settings = self._resolve_model_settings(layers, run_config, dependents)
        spec = parse_model(name, self._extract_spec_config(settings, dependents, pinned_keys)).drop_unused_effort()

        affected_keys = {}
        for override in explicit:
            candidates = find_affected_keys(override.key, dependents)
            keys = {key for key in candidates if spec.uses_key(key) or key == f"variants.{name}"}
            if keys and override in layers.applied:
                affected_keys[override] = keys
            if keys and (override in layers.applied or override not in layers.value_overrides):  # or superseded
                self.used_overrides.add(override)
        return ComposedModel(spec, settings, layers.choices, affected_keys)

    def _apply_layers(self, name: str, run_config: RunConfig, overrides: list[Override]) -> _ModelLayers:
        """Compose the unresolved config of the model `name` from its layers, of which `overrides` are the last two."""
        variant = self._get_variant(name, run_config)
        global_overrides = [override for override in overrides if override.model is None]
        scoped_overrides = [override for override in overrides if override.model == name]
        explicit = global_overrides + scoped_overrides
        run_choices = run_config.choices
        shared_choices = {group: option for group, option in run_choices.items() if group in RUN_ROOTS and option}

        model_option = self._get_choices(variant + explicit).get("model", run_choices["model"])
        recipe = self._load_recipe(model_option, shared_choices)
        debug_overrides = load_debug_overrides(self.search_path, run_choices.get("debug"))
        model_debug_overrides = [override for override in debug_overrides if override.root not in RUN_ROOTS]
        layers = [recipe, variant, model_debug_overrides, global_overrides, scoped_overrides]
        default_choices = {**run_choices, "model": model_option}
        choices, value_overrides = self._merge_layers(layers, default_choices, persistent=global_overrides)

        config, all_choices = self.search_path.compose({**shared_choices, **choices})
        applied = set(filter(self._is_choice, explicit))
        for override in value_overrides:
            if override.is_object or override.apply_before_interpolation(config):
                applied.add(override)
        if invalid := [override for override in value_overrides if override in variant and override not in applied]:
            hint = format_suggestion(invalid[0].key, dict(tree.iter_leaves(config)))
            raise InputError(f"variants.{name} sets '{invalid[0].key}', which does not exist. {hint}")
        config |= {key: value for key, value in run_config.unresolved.items() if key in RUN_ROOTS}
        return _ModelLayers(config, all_choices | choices, value_overrides, applied)

    def _get_variant(self, name: str, run_config: RunConfig) -> list[Override]:
        """Return the overrides that define the model `name`: its `model` option, its variant, or both."""
        variants, model_options = run_config.values["variants"], self.search_path.list_options("model")
        if name not in variants and name not in model_options:
            raise InputError(f"There is no model '{name}'. {format_suggestion(name, [*variants, *model_options])}")
        overrides = self._parse_line(variants.get(name, f"model={name}"), f"variants.{name}")
        return [make_override("model", name), *overrides] if name in model_options else overrides

    def _load_recipe(self, model_option: str, shared_choices: Config) -> list[Override]:
        """Return the `recipe` overrides of `model_option`, except for keys that a `--config-name` file sets."""
        config = self.search_path.compose({**shared_choices, "model": model_option})[0]
        overrides = self._parse_line(config["model"].get("recipe", ""), f"model/{model_option}.yaml")
        return [override for override in overrides if override.key not in self.search_path.primary_keys]

    def _resolve_model_settings(self, layers: _ModelLayers, run_config: RunConfig, dependents: Dependents) -> Config:
        """Resolve the keys of `layers` that its kind of model reads, so that equal models get equal specs."""
        config = layers.unresolved | escape(run_config.values)
        if not isinstance(config.get("model"), dict) or config["model"].get("_target_", "???") == "???":
            raise InputError("A model needs `model._target_`, the import path of its class.")
        config["model"].pop("recipe", None)
        model_keys = [key for key in config if key not in RUN_ROOTS]
        settings = self.interpolator.resolve(config, model_keys, layers.choices, run_config.label)
        for override in layers.value_overrides:
            if override.is_object:
                tree.set_value(settings, override.key, override.value)

        model = settings["model"]
        model["kind"] = model.get("kind") or ("net" if is_net(model["_target_"]) else "baseline")
        if not tree.get_value(settings, "tune.trials"):
            model.pop("space", None)
        if model["kind"] != "net":
            return {key: value for key, value in settings.items() if key not in NET_KEYS}
        dropout_keys = find_affected_keys("regularization.dropout", dependents)
        if not any(tree.is_under_prefix(key, "model") for key in dropout_keys):
            tree.remove_key(settings, "regularization.dropout")
        return settings

    def _extract_spec_config(self, settings: Config, dependents: Dependents, pinned_keys: set[str]) -> Config:
        """Convert the resolved `settings` to the input of a model's spec, whose search space omits `pinned_keys`."""
        settings = thaw(settings)  # a copy that shares Python objects
        meta = {key: settings["model"].pop(key) for key in MODEL_META_KEYS if key in settings["model"]}
        for key in {*dependents, *self.search_path.interpolated_keys}:  # user-defined keys only serve interpolation
            tree.remove_key(settings, _get_user_defined_prefix(key))
        for key in pinned_keys:
            tree.remove_key(meta, f"space.{key}")
            if key in INTERPOLATED_INTO:
                tree.remove_key(meta, f"space.{INTERPOLATED_INTO[key]}")
        return {**meta, **settings}

    def _merge_layers(
        self, layers: list[list[Override]], default_choices: dict[str, str], persistent: list[Override]
    ) -> tuple[Config, list[Override]]:
        """Merge `layers` into the selected option of each config group and a list of value overrides.

        A layer that changes a group's option discards earlier overrides within that group, unless `persistent`.
        """
        choices: Config = {"model": default_choices["model"]}
        value_overrides: list[Override] = []
        for layer in layers:
            for group, option in self._get_choices(layer).items():
                if option != choices.get(group, default_choices.get(group)):
                    value_overrides = [
                        override for override in value_overrides if override.root != group or override in persistent
                    ]
                choices[group] = option
            value_overrides += [override for override in layer if not self._is_choice(override)]
        return choices, value_overrides

    def _parse_line(self, line: Any, source: str) -> list[Override]:
        """Parse `line`, a string of model-level overrides. `source` names its origin in error messages."""
        if not isinstance(line, str):
            raise InputError(f"{source} must be a `train` command line, such as: model=mlp optimizer=sgd")
        overrides = [parse_override(argument, self.search_path)[0] for argument in shlex.split(line)]
        if run_keys := [override.key for override in overrides if override.root in RUN_ROOTS]:
            raise InputError(f"{source} sets '{run_keys[0]}', which all models of a run share.")
        return overrides

    def _is_choice(self, override: Override) -> bool:
        """Return whether `override` selects an option of a config group, as opposed to setting a value."""
        return override.key in self.search_path.groups and not isinstance(override.value, dict)

    def _get_choices(self, overrides: list[Override]) -> Config:
        """Return the option that `overrides` select for each config group. The last one wins."""
        return {override.key: get_group_option(override) for override in overrides if self._is_choice(override)}

    def _apply_overrides(self, overrides: list[Override], config: Config) -> None:
        """Apply `overrides` to `config` in place, and record those whose key exists."""
        for override in overrides:
            if override.apply_before_interpolation(config):
                self.used_overrides.add(override)


def get_group_option(choice: Override) -> str | list[str]:
    """Return the option that `choice` selects for its config group. Only `callbacks` takes a list of options."""
    if choice.value in (None, []):
        return "null" if choice.key in NULLABLE_GROUPS else "none"
    if choice.key == "callbacks" and isinstance(choice.value, list):
        return [str(option) for option in choice.value]
    return str(choice.value)


def load_debug_overrides(search_path: ConfigSearchPath, option: str | None) -> list[Override]:
    """Return an override for each key that the `debug` group's `option` sets."""
    config = search_path.compose_option("debug", option) if option else {}
    return [Override(key, value, f"debug={option}", "++") for key, value in tree.iter_leaves(config)]


def get_name_list(config: Config, key: str) -> list[str]:
    """Return `config[key]`, which may be missing, one name or a list, as a list of strings."""
    value = config.get(key) or []
    return [str(name) for name in value] if isinstance(value, list) else [str(value)]


def is_net(target: Any) -> bool:
    """Return whether `target`, an object or an import path, builds a net. Anything with `fit` is an estimator."""
    return not hasattr(resolve_target(target), "fit")


def _move_hydra_output_dir(config: Config) -> None:
    """Use the directory in the `hydra` node of `config` as the default `output_dir`. Reject its other keys."""
    for key, value in tree.iter_leaves(config.pop("hydra", None) or {}, "hydra."):
        if key not in OUTPUT_DIR_KEYS:
            raise InputError(f"{key} in a config file has no effect. Give a launcher on the command line.")
        config["output_dir"] = config.get("output_dir") or value
        tree.set_value(config, "hydra.run.dir", value)  # for an `output_dir` that interpolates it


def _get_user_defined_prefix(key: str) -> str:
    """Return the shortest prefix of the dotted `key` that is not a spec's field, or "" if `key` belongs to a spec."""
    root, *children = key.split(".")
    if root not in NetSpec.model_fields:
        return root
    if root in ("regularization", "tune") and children and f"{root}.{children[0]}" not in NetSpec.iter_dotted_keys():
        return f"{root}.{children[0]}"
    return ""
