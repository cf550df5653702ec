"""A run's settings. A command line, a Python call and a saved `config.yaml` all become a `RunSpec`."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from pairfold.errors import InputError
from pairfold.spec import tree
from pairfold.spec.base import AsTuple, Auto, CallField, Count, NonNegative, NonNegativeInt, Settings, Spec
from pairfold.spec.calls import Frozen, iter_values
from pairfold.spec.metric_info import METRIC_INFOS, MetricInfo, get_metric_info
from pairfold.spec.model import ModelSpec, parse_model
from pairfold.spec.tree import Config

RUN_FORMAT = 4  # the version of the run directory's layout
BY_MODEL_FIELDS = ("models", "swept", "merged", "auto_keys")  # the fields of `RunSpec` that are keyed by model
# The keys of a model under which `auto` follows the size of the data.
SIZE_DEPENDENT_KEYS = ("model", "encoder", "bag", "batch_size", "patience", "trainer.max_epochs")


def check_margin(margin: Any) -> float | str:
    """Return `margin` if it is a non-negative number, a percentage or "auto". Otherwise raise `InputError`."""
    is_number = type(margin) in (int, float) and 0 <= margin < math.inf
    if not is_number and not (isinstance(margin, str) and re.fullmatch(r"auto|\d+(\.\d+)?%", margin)):
        raise InputError(f"margin is {margin!r}, but must be a number of at least 0, a percentage such as 2%, or auto.")
    return margin


class CrossValidationSpec(Spec):
    """The `cv` settings."""

    folds: Count  # 1 only for a predefined train/test split
    repeats: Count | Auto
    seed: NonNegativeInt


class ProbeSpec(Spec):
    """A robustness probe: a change to each fold's data whose effect on the scores is measured."""

    omitted_if_empty = ("about", "kinds", "levels")

    change: CallField  # a function from a fold's `Split` to a modified `Split`
    about: str | None = None
    kinds: Annotated[tuple[str, ...] | None, AsTuple] = None
    refit: bool = True
    levels: Annotated[tuple[int | float | str, ...] | None, AsTuple] = None

    @model_validator(mode="before")
    @classmethod
    def _gather_call(cls, node: Any) -> Any:
        """Move the `_target_` of `node` and its arguments into `change`."""
        return cls.group_extra_keys(node, "change")

    def to_config(self) -> Config:
        config = super().to_config()
        return config.pop("change") | config


class CustomMetric(Spec):
    """A user's metric function or scikit-learn scorer. `execution/defaults/custom_metric.py` resolves each `auto`."""

    function: CallField
    greater_is_better: bool | Auto = "auto"
    takes: Literal["scores", "classes", "auto"] = "auto"
    own_labels: bool | Auto = "auto"  # true: it receives the original labels; false: class indices
    best: float | None = None  # the score of perfect predictions, if that is 0 or 1

    @model_validator(mode="before")
    @classmethod
    def _gather_call(cls, node: Any) -> Any:
        """Move the `_target_` of `node` and its arguments into `function`."""
        return cls.group_extra_keys(node, "function")

    def to_config(self) -> Config:
        config = super().to_config()
        return config.pop("function") | config

    @property
    def name(self) -> str:
        """The name under which its scores are stored. It never equals a built-in metric's, which are stored too."""
        name = str(self.function.arguments.get("scoring") or self.function.name.strip("<>").rpartition(".")[2])
        if name in ("lambda", "partial", "_Scorer"):
            return "own_metric"
        name = re.sub(r"\W", "_", name)
        return f"own_{name}" if name in METRIC_INFOS else name

    @property
    def metric_info(self) -> MetricInfo:
        """The direction and the range of the resolved metric."""
        is_maximized, scores_labels = bool(self.greater_is_better), self.takes == "classes"
        return MetricInfo(
            name=self.name,
            label=self.name.replace("_", " "),
            sign=1 if is_maximized else -1,
            min_value=self.best if self.best is not None and not is_maximized else -math.inf,
            max_value=self.best if self.best is not None and is_maximized else math.inf,
            scores_labels=scores_labels,
            rewards_random_ties=not scores_labels,
            is_custom=True,
        )


def _parse_metric(node: Any) -> str | CustomMetric:
    """Parse `node`: "auto", a built-in metric's name, a mapping with a `_target_`, or a function or scorer."""
    if isinstance(node, CustomMetric):
        return node
    if node is None or isinstance(node, str | int | float | list):
        return "auto" if node == "auto" else get_metric_info(str(node)).name
    if not isinstance(node, dict):
        node = {"_target_": node}
    if "_target_" not in node:
        raise InputError("A custom metric needs `metric._target_`, the import path of its function.")
    return CustomMetric.parse(node, "metric.")


class DebugSpec(Spec):
    """The `debug` settings. A run that has them trains one fold in the calling process."""

    profiler: bool = False
    cv_folds: Count | None = None  # in a saved run, the `cv.folds` of the split whose first fold was trained


def _parse_tags(node: Any) -> tuple[str, ...]:
    """Parse `node`, which is None, one tag or a list of tags, as distinct strings."""
    tags = node if isinstance(node, list | tuple) else [] if node is None else [node]
    if not all(isinstance(tag, str | int | float) for tag in tags):
        raise ValueError("a list of strings")
    return tuple(dict.fromkeys(map(str, tags)))


class SweptJob(Spec):
    """One job of a sweep: the model that it varies, and the values of the swept keys."""

    name: str
    values: Settings


def _parse_models(node: Any) -> Frozen[ModelSpec]:
    """Parse `node`, a non-empty mapping from model names to model configs."""
    if not isinstance(node, dict) or not node or not all(isinstance(name, str) for name in node):
        raise ValueError("a mapping of names to models")
    return Frozen({name: parse_model(name, config) for name, config in node.items()})


class RunSpec(Spec):
    """All settings of one run: the dataset, folds and metric that its models share, and each model's spec."""

    omitted_if_empty = ("tags", "debug", "config_dir", "code", "merged", "auto_keys", "fingerprint")

    format: int = RUN_FORMAT
    dataset: CallField
    cv: CrossValidationSpec
    metric: Annotated[str | CustomMetric, PlainValidator(_parse_metric)]
    cut: bool | Auto = "auto"  # whether each model's decision threshold is tuned for the metric
    margin: Annotated[float | str, PlainValidator(check_margin)]
    probes: Annotated[dict[str, ProbeSpec], AfterValidator(Frozen)]
    importance: bool = True
    n_jobs: Count | Literal["auto", -1] | None = "auto"
    checkpoint_seconds: NonNegative = 60
    output_dir: str | None = None
    tags: Annotated[tuple[str, ...], PlainValidator(_parse_tags)] = ()
    debug: DebugSpec | None = None
    config_dir: str | None = None  # `--trust` allows imports from it
    code: Annotated[dict[str, str], AfterValidator(Frozen)] = Field({}, validate_default=True)  # a hash for each file
    models: Annotated[Frozen[ModelSpec], PlainValidator(_parse_models)]
    swept: Annotated[dict[str, SweptJob], AfterValidator(Frozen)]
    # For each model that several jobs of a sweep resolve to, the labels of those jobs.
    merged: Annotated[dict[str, Annotated[tuple[str, ...], AsTuple]], AfterValidator(Frozen)] = Field(
        {}, validate_default=True
    )
    # For each model, the keys that were `auto` before they were resolved for the data. `retrain` resolves them again.
    auto_keys: Annotated[dict[str, Annotated[tuple[str, ...], AsTuple]], AfterValidator(Frozen)] = Field(
        {}, validate_default=True
    )
    fingerprint: str | None = None  # a hash of the data; the last key of a saved config

    @model_validator(mode="after")
    def _check_completeness(self) -> Self:
        """Reject a dataset with a mandatory value (`???`) left unset, and a tuned model without a search space."""
        for key, value in [("_target_", self.dataset.target), *iter_values(self.dataset)]:
            if isinstance(value, str) and value == "???":
                raise InputError(f"This dataset needs dataset.{key}=...")
        for name, model in self.models.items():
            if model.tune.trials and not model.space:
                raise InputError(f"{name} has no `space` to tune. Add one, or set models.{name}.tune.trials=0.")
        return self

    @property
    def metric_info(self) -> MetricInfo:
        """The properties of a resolved spec's metric."""
        return get_metric_info(self.metric) if isinstance(self.metric, str) else self.metric.metric_info

    def select_models(self, names: list[str]) -> Self:
        """Return a copy that has only the models `names`, in that order."""
        fields = {}
        for field_name in BY_MODEL_FIELDS:
            by_model = getattr(self, field_name)
            fields[field_name] = {name: by_model[name] for name in names if name in by_model}
        return self.replace(**fields)

    def record_auto_keys(self) -> Self:
        """Return a copy whose `auto_keys` also has each size-dependent key that is `auto` now."""
        auto_keys = {}
        for name, model in self.models.items():
            keys = [*self.auto_keys.get(name, ())]
            for key, value in tree.iter_leaves(model.to_config()):
                if isinstance(value, str) and value == "auto" and tree.is_under_prefix(key, *SIZE_DEPENDENT_KEYS):
                    keys.append(key)
            if keys:
                auto_keys[name] = tuple(dict.fromkeys(keys))
        return self.replace(auto_keys=auto_keys)

    def restore_auto_keys(self, data_kind: str) -> Self:
        """Return a copy in which the `auto_keys` of each model are `auto` again. It was resolved for `data_kind`."""
        models = {}
        for name, model in self.models.items():
            keys = [key.replace(f"encoder.{data_kind}.", "encoder.") for key in self.auto_keys.get(name, ())]
            config = model.to_config()
            models[name] = model.with_settings({key: "auto" for key in keys if tree.locate_key(config, key)})
        return self.replace(models=models)

    def merge_duplicate_models(self) -> Self:
        """Return a copy in which sweep jobs that resolve to the same model are one model, recorded in `merged`."""
        first_labels: dict[tuple[str, ModelSpec], str] = {}
        merged, unique_labels = dict(self.merged), []
        for label, model in self.models.items():
            job = self.swept.get(label)
            first = first_labels.setdefault((job.name, model.effective_spec), label) if job else label
            if first == label:
                unique_labels.append(label)
            else:
                merged[first] = (*merged.get(first, (first,)), *merged.get(label, (label,)))
        return self.replace(merged=merged).select_models(unique_labels)
