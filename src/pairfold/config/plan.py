"""Expansion of a command line into run specs. Every job is composed and validated before anything trains.

A sweep is one run with more models. Jobs that differ in their dataset, folds or metric become separate runs, so that
only comparable models are ever paired.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import yaml

from pairfold.config.compose import RUN_KEYS, RUN_ROOTS, ComposedModel, Composer, RunConfig, get_name_list
from pairfold.config.interpolation import has_interpolation
from pairfold.config.overrides import Override, make_override
from pairfold.config.search_path import BUILT_IN_CONFIG_DIR, ConfigSearchPath
from pairfold.errors import InputError, find_closest_match, format_suggestion
from pairfold.spec.calls import freeze
from pairfold.spec.model import ModelSpec
from pairfold.spec.run import RunSpec
from pairfold.spec.tree import Config

Axis = list[Override]  # one command-line argument: an override for each value that it sweeps
DatasetOverrides = dict[str, list[Override]]  # each dataset's overrides, by name; those of the command line follow them
MAX_JOBS = 10_000
COMMAND_KEYS = ("output_dir", "n_jobs", "checkpoint_seconds")  # shared by all runs of a command
UNUSED_KEY_REASONS = {
    "patience": "none of them stops early",
    "monitor": "none of them stops early",
    "effort": "it only sets a trainer.max_epochs or model.n_estimators that is auto",
    "step_budget": "it only sets trainer.max_epochs=auto, and they all have a number there",
}
# The nodes whose keys are constructor arguments, and so may be extended with `+`.
EXTENSIBLE_ROOTS = ("model", "optimizer", "scheduler", "loss", "callbacks", "val_metrics", "trainer")


@dataclass
class Plan:
    """The runs of one command, and the facts about its overrides that can be checked only once the data is loaded."""

    runs: dict[str, RunSpec]  # by label: the dataset's name and the swept run-level overrides; "" for a single run
    skip_unavailable: bool = False  # an unavailable default model is skipped; an explicitly named one is an error
    # For each override's argument, the (run label, model, key) that it sets. Whether it has an effect there depends on
    # the data and on the instantiated net.
    override_targets: dict[str, set[tuple[str, str, str]]] = field(default_factory=lambda: defaultdict(set))
    has_explicit_folds: bool = False  # `cv.folds` was set, which conflicts with a predefined test set
    # By run label, a function that composes the models to add if the run's folds are in time order.
    in_time_order: dict[str, Callable[[], dict[str, ModelSpec]]] = field(default_factory=dict)
    time_order_models: set[str] = field(default_factory=set)  # the names under that config key, in any run
    # By run label, the (model, key, relative path) of each output path that lay in the stored run's directory.
    output_paths: dict[str, list[tuple[str, str, str]]] = field(default_factory=dict)
    # By run label and model label, what `--cfg job` and `--info` show. Empty for stored runs.
    composed_models: dict[str, dict[str, ComposedModel]] = field(default_factory=lambda: defaultdict(dict))


def plan_runs(
    command: str, axes: list[Axis], search_path: ConfigSearchPath, datasets: DatasetOverrides | None = None
) -> Plan:
    """Compose a job for each of `datasets` and each combination of `axes`, and group the jobs into runs.

    `command` is "train" or "compare". Raise `InputError` if any job is invalid or any override has no effect.
    """
    datasets = datasets or {"": []}
    grids = {
        name: _drop_superseded_axes([*([override] for override in overrides), *axes])
        for name, overrides in datasets.items()
    }
    for grid in grids.values():
        _check_axes(command, grid, len(grids))

    planner = _Planner(command, search_path, swept={override for axis in axes if len(axis) > 1 for override in axis})
    for dataset_name, grid in grids.items():
        with prefix_errors(dataset_name):
            for job in product(*grid):
                planner.add_job(dataset_name, job, _uses_default_models(command, grid))
    for dataset_name, grid in grids.items():
        for axis in grid:
            with prefix_errors(dataset_name if axis[0] in datasets[dataset_name] else ""):
                planner.require_used(axis)

    plan = planner.build_plan()
    plan.skip_unavailable = all(_uses_default_models(command, grid) for grid in grids.values())
    plan.has_explicit_folds = any(
        override.key == "cv.folds" and override.value != 1 for axis in axes for override in axis
    )
    return plan


@contextmanager
def prefix_errors(label: str) -> Iterator[None]:
    """Prefix the message of an `InputError` in the block with the run's `label`, unless that is empty."""
    try:
        yield
    except InputError as error:
        if label:
            error.args = (f"{label}: {error}",)
        raise


class _Planner:
    """Collects the jobs of `command` into runs. `swept` holds the overrides that differ between jobs."""

    def __init__(self, command: str, search_path: ConfigSearchPath, swept: set[Override]) -> None:
        self.command, self.swept = command, swept
        self.composer = Composer(search_path, command)
        self.plan = Plan({})
        self.runs: dict[str, Config] = {}  # by label; validated in `build_plan`
        self.model_names: set[str] = set()

    def add_job(self, dataset_name: str, job: tuple[Override, ...], uses_default_models: bool) -> None:
        """Compose the models of `job`, one combination of overrides on `dataset_name`, and add them to their run."""
        run_overrides = [override for override in job if override.root in RUN_ROOTS]
        model_choice = next((override for override in job if _is_model_choice(override)), None)
        model_overrides = [override for override in job if override not in (*run_overrides, model_choice)]
        run_config = self.composer.compose_run(run_overrides, model_overrides)
        names = _select_model_names(self.command, run_config, model_choice)

        # An override that the dataset, the folds or the metric interpolate separates runs, as a run-level one does.
        dependent_keys = self.composer.find_dependent_run_keys(run_config, names[0], model_overrides)
        self.composer.used_overrides.update(dependent_keys)
        separating = {override for override, keys in dependent_keys.items() if keys - {*COMMAND_KEYS, "tags"}}
        separating.update(override for override in run_overrides if override.key != "models")
        run_arguments = [override.argument for override in job if override in self.swept and override in separating]
        run_label = ",".join(filter(None, [dataset_name, *run_arguments]))
        swept = [override for override in job if override in self.swept and override not in separating]
        job_label = ",".join(override.argument for override in swept if override not in run_overrides)

        run_config = self.composer.resolve_run(run_config, run_label, names[0], model_overrides)
        run = self._get_run(run_config)
        self.plan.time_order_models.update(get_name_list(run_config.values, "time_order_models"))
        if uses_default_models:
            compose_models = partial(_compose_time_order_models, self.composer, run_config, model_overrides)
            self.plan.in_time_order.setdefault(run_label, compose_models)
        elif any(override.key == "time_order_models" for override in run_overrides):
            raise InputError("time_order_models only extends the default models of `compare`. Use models=[...].")

        for name in names:
            self.model_names.add(name)
            model = self.composer.compose_model(name, run_config, model_overrides)
            relevant = [override for override in swept if override in model.affected_keys or override is model_choice]
            model_label = _add_model(run, self.command, name, model.spec, relevant)
            self.plan.composed_models[run_label].setdefault(model_label, model)
            run["merged"].setdefault(model_label, {})[job_label] = None  # a dict as an ordered set
            for override, keys in model.affected_keys.items():
                self.plan.override_targets[override.argument] |= {(run_label, model_label, key) for key in keys}
        if model_choice:
            self.composer.used_overrides.add(model_choice)

    def _get_run(self, run_config: RunConfig) -> Config:
        """Return the input of the `RunSpec` that the job with `run_config` belongs to, with the job's tags added.

        Raise `InputError` if an interpolation gives the job another value for a key that it shares with earlier jobs.
        """
        settings = {key: run_config.values[key] for key in RUN_KEYS if key in run_config.values}
        config_dir = self.composer.search_path.config_dir
        empty_run: Config = {"config_dir": config_dir and str(config_dir), "models": {}, "swept": {}, "merged": {}}
        run = self.runs.setdefault(run_config.label, settings | empty_run)
        first_run = next(iter(self.runs.values()))
        for key, value in settings.items():
            earlier_value = (first_run if key in COMMAND_KEYS else run).get(key)
            if not has_interpolation(run_config.unresolved[key]) or freeze(value) == freeze(earlier_value):
                continue
            if key != "tags":
                raise InputError(
                    f"{key} resolves to {earlier_value!r} in one job and to {value!r} in another, but a sweep's jobs "
                    "share it. Interpolate only keys that are not swept, or run one command for each value."
                )
            run["tags"] = [*get_name_list(run, "tags"), *get_name_list(settings, "tags")]
        return run

    def require_used(self, axis: Axis) -> None:
        """Raise `InputError` unless some value of `axis` took effect in some job."""
        if not self.composer.used_overrides.intersection(axis):
            raise InputError(self._explain_unused(axis[0]))

    def build_plan(self) -> Plan:
        """Validate the collected runs, and return the plan that holds their specs."""
        for label, run in self.runs.items():
            merged = {model: list(jobs) for model, jobs in run["merged"].items() if len(jobs) > 1}
            output_dir = run.get("output_dir") or self.composer.interpolator.default_output_dir
            with prefix_errors(label):
                spec = RunSpec.parse(run | {"merged": merged, "output_dir": output_dir})
            self.plan.runs[label] = spec.record_auto_keys()
        return self.plan

    def _explain_unused(self, override: Override) -> str:
        """Return the error message that says why `override` had no effect."""
        argument, key, model = override.argument, override.key, override.model
        if model and model not in self.model_names:
            if model in self.plan.time_order_models:
                return (
                    f"'{argument}': {model} is added only once the folds are known. "
                    "To change it, name it in models=[...]."
                )
            return f"'{argument}': this run has no model '{model}'. {format_suggestion(model, self.model_names)}"
        models = model or ", ".join(sorted(self.model_names))
        if key in self.composer.known_keys:
            reason = f": {UNUSED_KEY_REASONS[key]}" if key in UNUSED_KEY_REASONS else ""
            return f"'{argument}' applies to no model of this run ({models}){reason}."
        match = find_closest_match(key, sorted(self.composer.known_keys))
        hint = f"Did you mean '{match}'?" if match else "See the keys with --cfg job."
        if "." in key and not override.action and override.root in EXTENSIBLE_ROOTS:
            hint += f" An argument that the YAML file does not list is added with +{argument}"
        return f"'{argument}' applies to nothing in this run ({models}): no key '{key}'. {hint}"


def _drop_superseded_axes(axes: list[Axis]) -> list[Axis]:
    """Keep only the last of the `axes` that set the same key for the same model."""
    return list({(axis[0].model, axis[0].key): axis for axis in axes}.values())


def _uses_default_models(command: str, axes: list[Axis]) -> bool:
    """Return whether `command` trains the config's `models` list, because none of `axes` selects the models."""
    return command != "train" and not any(axis[0].key in ("models", "model") for axis in axes)


def _is_model_choice(override: Override) -> bool:
    """Return whether `override` is `model=NAME` for the whole job, and not `models.NAME.model=...`."""
    return override.key == "model" and not override.model


def _check_axes(command: str, axes: list[Axis], n_datasets: int) -> None:
    """Reject `axes` that conflict with each other or with `command`, or that give too many jobs on `n_datasets`."""
    n_jobs = n_datasets
    for axis in axes:
        n_jobs *= len(axis)
        override = axis[0]
        if override.model and override.root in RUN_ROOTS:
            raise InputError(f"'{override.argument}': all models of a run share '{override.root}'. Set it for the run.")
        if len(axis) > 1 and override.key in COMMAND_KEYS:
            raise InputError(f"'{override.key}' cannot be swept: it applies to the whole sweep.")
    keys = {axis[0].key for axis in axes if not axis[0].model}
    if {"model", "models"} <= keys:
        raise InputError("model= and models= both choose the models. Give only one of them.")
    if "models" in keys and command == "train":
        raise InputError("Use model=NAME for one model, or `pairfold compare 'models=[A,B]'` for several.")
    if n_jobs > MAX_JOBS:
        raise InputError(f"This sweep has {n_jobs:,} jobs, and the limit is {MAX_JOBS:,}.")


def _select_model_names(command: str, run_config: RunConfig, model_choice: Override | None) -> list[str]:
    """Return the models that `command` trains: the one of `model_choice`, or else those that `run_config` names."""
    if model_choice:
        if isinstance(model_choice.value, list):
            raise InputError(f"'{model_choice.argument}' is a list. Use `pairfold compare` with models=, or -m.")
        return [str(model_choice.value)]
    names = get_name_list(run_config.values, "models")
    if not names or len(set(names)) < len(names):
        raise InputError(f"models={names} must name at least one model, and each only once.")
    if command == "train":
        return names[:1] if run_config.choices.get("experiment") else [run_config.choices["model"]]
    return names


def _add_model(run: Config, command: str, name: str, spec: ModelSpec, swept: list[Override]) -> str:
    """Add `spec` to `run`, and return its label, built from `name` and the `swept` overrides that affect it."""
    if spec.is_leaky and not name.endswith("_leaky"):
        name += "_leaky"
    is_train = command == "train"
    arguments = [override.argument for override in swept if is_train or not _is_model_choice(override)]
    label = ",".join(arguments if is_train and arguments and not spec.is_leaky else [name, *arguments])
    if run["models"].setdefault(label, spec).effective_spec != spec.effective_spec:
        raise InputError(f"Two different models would both be named '{label}'.")
    if swept:
        run["swept"][label] = {"name": name, "values": {override.key: override.value for override in swept}}
    return label


def _compose_time_order_models(
    composer: Composer, run_config: RunConfig, model_overrides: list[Override]
) -> dict[str, ModelSpec]:
    """Compose the `time_order_models` of `run_config`, untuned, with those `model_overrides` that suit every model.

    Return no models if an experiment or a user's config file has replaced the default `models`.
    """
    built_in_files = (BUILT_IN_CONFIG_DIR / "config.yaml", *BUILT_IN_CONFIG_DIR.glob("dataset/*.yaml"))
    built_in_model_lists = [yaml.safe_load(file.read_bytes()).get("models") for file in built_in_files]
    without_experiment = composer.search_path.compose({"dataset": run_config.choices["dataset"]})[0]
    models = run_config.values["models"]
    if models != without_experiment["models"] or models not in built_in_model_lists:
        return {}
    overrides = [
        override
        for override in model_overrides
        if override.root in ("logger", "class_weight", "log_target") and not override.model
    ]
    overrides.append(make_override("tune.trials", 0))
    names = [name for name in get_name_list(run_config.values, "time_order_models") if name not in models]
    return {name: composer.compose_model(name, run_config, overrides).spec for name in names}
