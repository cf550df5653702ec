"""All knowledge of older run formats. Migrations work in memory and leave the files on disk unchanged.

Other code gets migrated data from `RunDirectory`, or asks it about `Capabilities`; none compares format numbers.

- A public class or function moves: add it to `MOVED_TARGETS`.
- A built-in model trains differently from the same settings: append a line to `METHOD_CHANGES`.
- A setting is deleted: add it to `REMOVED_SETTINGS`.
"""

import copy
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from pairfold.files import is_valid_file
from pairfold.spec import tree
from pairfold.spec.model import ModelSpec, NetSpec
from pairfold.spec.run import RUN_FORMAT, RunSpec
from pairfold.spec.tree import Config
from pairfold.store.fingerprint import add_column_fingerprint


@dataclass(frozen=True)
class Capabilities:
    """What the runs of one format store."""

    stores_fold_models: bool  # `<model>/folds/`; without them, `predict` refits on all rows
    stores_manifests: bool  # `files.json` in each saved model's directory
    stores_blocks: bool  # blocks.parquet, on which the current paired test is based
    may_invert_test_labels: bool  # where a test set spelled a yes/no target differently from the training rows
    score_tolerance: float  # relative rounding error of its scores; formats 1 and 2 computed some in float32


def get_capabilities(run_format: int) -> Capabilities:
    """Return the capabilities of a run whose config.yaml has `format: run_format`."""
    return Capabilities(
        stores_fold_models=run_format >= 2,
        stores_manifests=run_format >= 2,
        stores_blocks=run_format >= 3,
        may_invert_test_labels=run_format == 3,
        score_tolerance=0.0 if run_format >= 3 else 1e-6,
    )


@dataclass(frozen=True)
class MethodChange:
    """A change in how some models train, after which new folds are not comparable with stored ones."""

    description: str  # completes "its method changed: ..."
    affects: Callable[[Config], bool]  # takes the model's entry in the stored config.yaml
    needs_time_order: bool = False  # it affects only runs whose rows have times


def _uses(*targets: str, **settings: Any) -> Callable[[Config], bool]:
    """Return a predicate for a model config that names one of `targets` with these `settings`."""
    return lambda model: (
        model.get("regressor") in targets
        or any(node["_target_"] in targets and settings.items() <= node.items() for node in _iter_target_nodes(model))
    )


def _has_custom_training_code(model: Config) -> bool:
    """Return whether the config `model` is a net that has callbacks or may be a LightningModule."""
    is_built_in = str(tree.get_value(model, "model._target_")).startswith("pairfold.nets.")
    return model.get("kind") == "net" and (not is_built_in or bool(model.get("callbacks")))


def _uses_weight_averaging(model: Config) -> bool:
    """Return whether the config `model` has a callback that averages weights."""
    return any(str(node["_target_"]).endswith("WeightAveraging") for node in _iter_target_nodes(model))


def _has_loss_weights(model: Config) -> bool:
    """Return whether the loss of the config `model` has class weights, which a Lightning checkpoint stores."""
    return any(tree.get_value(model, f"loss.{key}") for key in ("weight", "pos_weight"))


# Append only. A model's *method revision* is the length of this list when its folds were trained. `resume` retrains
# an unfinished model that a later entry affects, and `reproduce` quotes that entry when the scores differ.
METHOD_CHANGES = [
    MethodChange("a LightningModule's own steps run, and callbacks see every batch", _has_custom_training_code),
    MethodChange("forests get rescaled numbers, and categories in name order", _uses("pairfold.data.Ordinal")),
    MethodChange("boosters get rescaled numbers", _uses("pairfold.data.Categories")),
    MethodChange("sequence summaries are centred", _uses("pairfold.data.Summaries")),
    MethodChange("categories are not ordered by mean target", _uses("pairfold.data.Ordinal", by_target=True)),
    MethodChange("weight averaging no longer validates or keeps the initial weights", _uses_weight_averaging),
    MethodChange("checkpoints store the loss's class weights under `criterion`", _has_loss_weights),
    MethodChange(
        "nets also train on their latest rows", lambda model: model.get("kind") == "net", needs_time_order=True
    ),
    MethodChange("numbers may extrapolate, and all categories count", _uses("pairfold.data.OneHot")),
    MethodChange(
        "a linear model keeps C=1 unless another is clearly better",
        _uses("pairfold.baselines.Logistic", "pairfold.baselines.Ridge", C="auto"),
    ),
    MethodChange("nets follow trends, and keep informative rare categories", _uses("pairfold.data.Embeddable")),
    MethodChange("forests keep rare categories, and one-hot encode interacting ones", _uses("pairfold.data.Ordinal")),
    MethodChange(
        "values that training did not show are imputed", _uses("pairfold.data.Categories", "pairfold.data.Ordinal")
    ),
    MethodChange(
        "a booster's refit keeps its settings, and has a minimum of rounds on small data",
        _uses(*(f"pairfold.baselines.{name}" for name in ("LightGBM", "XGBoost", "CatBoost"))),
    ),
]


def get_default_method_revision(run_format: int) -> int:
    """Return the method revision of a model that records none, in a run of `run_format`."""
    return 0 if run_format == 1 else 4


def find_method_changes(model: Config, revision: int, *, is_time_ordered: bool = False) -> list[str]:
    """Describe each change after method `revision` that affects `model`, an entry of a stored config.yaml."""
    model = copy.deepcopy(model)
    _rename_moved_targets(model)
    changes = [change for change in METHOD_CHANGES[revision:] if is_time_ordered or not change.needs_time_order]
    return [change.description for change in changes if change.affects(model)]


# Old import path -> current one, for each documented or exported name. Applies to `_target_`s and to pickles.
MOVED_TARGETS = {
    "pairfold.data.BackboneInputs": "pairfold.pretrained.BackboneInputs",
    "pairfold.data.reference.load_adult": "pairfold.data.load_adult",
    "pairfold.data.reference.load_digits": "pairfold.data.load_digits",
    "pairfold.data.reference.load_wine": "pairfold.data.load_wine",
    "pairfold.data.tables.own_columns.OwnColumns": "pairfold.data.OwnColumns",
    "pairfold.data.tables.schema.schema_of": "pairfold.data.tables.schema_of",
    "pairfold.data.tables.settings.Reading": "pairfold.data.tables.Reading",
    "pairfold.data.tables.sources.read_cells": "pairfold.data.tables.read_cells",
    "pairfold.data.tables.target.read_target": "pairfold.data.tables.read_target",
    "pairfold.engine.loggers.mlflow_files": "pairfold.tracking.loggers.mlflow_files",
    "pairfold.engine.loggers.wandb_offline": "pairfold.tracking.loggers.wandb_offline",
    # These four occur in the `hyper_parameters` of a Lightning checkpoint.
    "pairfold.learners.trainee._MeanLoss": "pairfold.training.state._MeanLoss",
    "pairfold.learners.optimizers.Length": "pairfold.training.optimizers.TrainingDuration",
    "pairfold.learners.optimizers.build_optimizer": "pairfold.training.optimizers.build_optimizer",
    "pairfold.learners.optimizers.build_scheduler": "pairfold.training.optimizers.build_scheduler",
    "pairfold.learners.optimizers.cycles": "pairfold.training.optimizers.cycles",
    "pairfold.learners.optimizers.warm_up": "pairfold.training.optimizers.warm_up",
    "pairfold.probes.shares.size": "pairfold.probes.size",
}
# By target, the arguments that it no longer takes. A fitted model must not need them to predict.
REMOVED_SETTINGS = {"pairfold.data.Ordinal": ("by_target",)}

# By target, the settings without which an older run's data would not match its fingerprint,
# or its fitted models would get other inputs than they were trained on.
FORMAT_1_SETTINGS: dict[str, Config] = {
    "pairfold.data.load_table": {"face_value": True},
    "pairfold.data.load_text": {"face_value": True},
    "pairfold.data.load_sequences": {"face_value": True, "padded": True},
    "pairfold.data.load_images": {"rescale": False},
    "pairfold.pretrained.BackboneInputs": {"native": False},
    "pairfold.nets.FineTuned": {"native": False},
}
FORMAT_2_SETTINGS: dict[str, Config] = {
    "pairfold.data.load_table": {"split": None, "texts": []},
    "pairfold.data.load_text": {"split": None},
}
# Format 1 wrote no manifest. Its fitted model is complete if it has all files of one of these layouts.
FORMAT_1_LAYOUTS = (("net.json", "net.safetensors"), ("booster.npz",), ("estimator.skops",))


def migrate_config(config: Config, data: dict[str, Any] | None) -> Config:
    """Return a copy of the stored `config` in the current format. `data` is data.json, or None if that is damaged."""
    config = copy.deepcopy(config)
    _rename_moved_targets(config)
    for node in _iter_target_nodes(config):
        for key in REMOVED_SETTINGS.get(str(node["_target_"]), ()):
            node.pop(key, None)
    if config["format"] == 1:
        _migrate_format_1(config, data)
    if config["format"] <= 2:
        _migrate_format_2(config, data)
    return config | {"format": RUN_FORMAT}


def migrate_data(data: dict[str, Any], config: Config) -> dict[str, Any]:
    """Bring `data`, the data.json beside the stored `config`, to the current format in place, and return it."""
    data["dataset"].setdefault("excluded_rows", {})  # since format 4, as is the next key
    data["dataset"].setdefault("suspected_leaks", [])
    data.setdefault("first_repeat_id", data["folds_id"])  # formats 1 and 2 had no adaptive repeats
    _repair_label_order(data)
    if config["format"] <= 3 and "target_schema" not in data["schema"]:
        _add_target_schema(data, config)
        data["schema"]["keeps_non_data_rows"] = True  # such as the extra header rows of a survey, which were trained on
    return data


def get_training_target_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the target schema in a run's migrated `schema` that selects the rows which the run was trained on."""
    return dict(schema.get("training_target_schema", schema.get("target_schema", {})))


def has_blocks(data: dict[str, Any]) -> bool:
    """Return whether `data`, a run's data.json, comes with blocks.parquet and the keys `guesses` and `to_beat`.

    A run of format 1 or 2 has them only after `resume` has rebuilt its data.json.
    """
    return "guesses" in data


def is_complete_without_manifest(directory: Path, spec: ModelSpec) -> bool:
    """Return whether `directory` holds every file that format 1 saved for a fitted model of `spec`."""
    required = ["versions.json", "encoder.json"]
    if spec.tune.trials:
        required.append("tuned.json")
    return any(all(is_valid_file(directory / name) for name in (*required, *layout)) for layout in FORMAT_1_LAYOUTS)


@contextmanager
def map_moved_imports() -> Iterator[None]:
    """Resolve the old import paths in `MOVED_TARGETS` while a stored pickle or skops file is loaded.

    Both libraries look a class up in `sys.modules`, so each removed module gets a temporary entry there.
    """
    module_names = {target.rpartition(".")[0] for target in MOVED_TARGETS} - sys.modules.keys()
    removed = [name for name in module_names if not _is_existing_module(name)]
    for name in removed:
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name])["__getattr__"] = partial(_import_moved_target, name)
    try:
        yield
    finally:
        for name in removed:
            sys.modules.pop(name, None)


def _is_existing_module(name: str) -> bool:
    """Return whether pairfold has a module `name`, without importing it."""
    path = Path(__file__).parents[2].joinpath(*name.split("."))
    return (path / "__init__.py").is_file() or path.with_suffix(".py").is_file()


def _import_moved_target(old_module: str, name: str) -> Any:
    """Import the object that was `old_module.name` from its current path."""
    if (target := MOVED_TARGETS.get(f"{old_module}.{name}")) is None:
        raise AttributeError(f"module '{old_module}' has no attribute '{name}'")
    module, _, attribute = target.rpartition(".")
    return getattr(import_module(module), attribute)


def _iter_target_nodes(node: Any) -> Iterator[Config]:
    """Yield every mapping in `node` that has a `_target_`."""
    if isinstance(node, dict) and "_target_" in node:
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _iter_target_nodes(child)


def _rename_moved_targets(config: Config) -> None:
    """Replace each `_target_` in `config` that is a key of `MOVED_TARGETS`, in place."""
    for node in _iter_target_nodes(config):
        node["_target_"] = MOVED_TARGETS.get(str(node["_target_"]), node["_target_"])


def _repair_label_order(data: dict[str, Any]) -> None:
    """Put each of `schema.own_labels` in `data` at the index of its class.

    Format 3 could store the two spellings of a yes/no target in the opposite order to `dataset.labels`.
    """
    if len(stored := data["schema"].get("own_labels", ())) != 2:
        return
    from pairfold.data.parsing.categories import parse_booleans  # imports pandas

    labels = data["dataset"]["labels"]
    if set(truth_values := parse_booleans(labels)) == {0, 1}:
        by_truth_value = dict(zip(parse_booleans([*map(str, stored)]), stored, strict=True))
        data["schema"]["own_labels"] = [*map(by_truth_value.get, truth_values, labels)]


def _add_target_schema(data: dict[str, Any], config: Config) -> None:
    """Add to the schema in `data` how a run of format 3 or older read its target. Only its notes record that.

    Those releases also dropped large real targets. New rows keep them, so the training rows get a schema of their own.
    """
    notes, no_target = data["dataset"]["notes"], tree.get_value(config, "dataset.no_target")
    unit = ""
    dropped: list[str] = []
    for note in notes:
        if match := re.fullmatch(r"'.*' is in (.+)\.", note):
            unit = match[1]
        elif match := re.search(r"rows? without a target \(blank or (.*?)( and \d+ more)?; dataset\.no_target", note):
            dropped = match[1].split(", ")
    listed = [] if no_target is None else [*map(str, no_target if isinstance(no_target, list) else [no_target])]

    def build_schema(values: list[str]) -> dict[str, Any]:
        """Return a target schema in which `values` are missing."""
        codes = [float(value) for value in values if re.fullmatch(r"-?\d+(\.\d+)?", value)]
        return {"unit": unit, "missing_values": [value.lower() for value in values], "missing_codes": codes}

    data["schema"]["training_target_schema"] = build_schema(dropped + listed)
    data["schema"]["target_schema"] = build_schema([value for value in dropped if not value[:1].isdigit()] + listed)
    if no_target is None and not tree.get_value(config, "dataset.face_value"):
        data["schema"]["target_schema"]["code_limit"] = -100.0  # the range is unknown, so only -999 and beyond


def _migrate_format_2(config: Config, data: dict[str, Any] | None) -> None:
    """Convert `config` from format 2 to format 3, in place."""
    config["cut"] = config["importance"] = False
    _apply_settings(config.get("dataset"), FORMAT_2_SETTINGS)
    if data and tree.get_value(config, "dataset.task", ()) is None and data["dataset"]["task"] == "multiclass":
        are_numbers = all(re.fullmatch(r"[-+.\deE]+", label) for label in data["dataset"]["labels"])
        config["dataset"]["task"] = "multiclass" if are_numbers else None  # ratings and counts were classes


def _migrate_format_1(config: Config, data: dict[str, Any] | None) -> None:
    """Convert `config` from format 1 to format 2, in place."""
    if data:
        config["fingerprint"] = add_column_fingerprint(config["fingerprint"], data["dataset"]["features"])
    _apply_settings(config.get("dataset"), FORMAT_1_SETTINGS)
    # Duplicate rows were merged into a table's groups even where that exactly doubled the largest group.
    # Only the text of a note records this.
    if data and tree.get_value(config, "dataset.equal_rows") == "auto" and "They join" in str(data["dataset"]["notes"]):
        config["dataset"]["equal_rows"] = "together"
    _drop_unknown_keys(config, "cv", RunSpec)
    models = config.get("models")
    if not isinstance(models, dict):
        return  # `RunSpec` rejects it
    for model in models.values():
        if not isinstance(model, dict):
            continue
        for section in ("", "tune", "regularization"):
            _drop_unknown_keys(model, section, NetSpec)
        _apply_settings(model.get("encoder"), FORMAT_1_SETTINGS)
        _apply_settings(model.get("model"), FORMAT_1_SETTINGS)
        if "backbone" in model:
            model["native"] = False


def _apply_settings(node: Any, settings_by_target: dict[str, Config]) -> None:
    """Update `node` with the entry of `settings_by_target` for its `_target_`, if there is one."""
    if isinstance(node, dict):
        node.update(settings_by_target.get(str(node.get("_target_")), {}))


def _drop_unknown_keys(config: Config, section: str, spec: type[RunSpec | NetSpec]) -> None:
    """Delete the keys under `section` of `config` that `spec` lacks. Format 1 saved keys that nothing read."""
    node = tree.get_value(config, section) if section else config
    if not isinstance(node, dict):
        return
    known = set(spec.iter_dotted_keys())
    for key in [*node]:
        if f"{section}.{key}".lstrip(".") not in known:
            del node[key]
