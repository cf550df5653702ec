"""One model's settings. docs/config.md describes each key."""

from collections.abc import Hashable, Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PlainValidator, TypeAdapter, model_validator

from pairfold.errors import InputError
from pairfold.spec import tree
from pairfold.spec.base import (
    AsTuple,
    Auto,
    CallField,
    Count,
    NonNegative,
    NonNegativeInt,
    OptionalCallField,
    Positive,
    Rate,
    Settings,
    Spec,
    translate_validation_errors,
)
from pairfold.spec.calls import Call, Frozen, thaw
from pairfold.spec.search_space import SearchSpace
from pairfold.spec.tree import Config

# Validators for constructor arguments that the libraries check late or not at all.
ARGUMENT_VALIDATORS: dict[str, TypeAdapter[Any]] = {
    "optimizer.lr": TypeAdapter(Positive),
    "optimizer.weight_decay": TypeAdapter(NonNegative),
    "model.dropout": TypeAdapter(Rate),
    "scheduler.interval": TypeAdapter(Literal["epoch", "step"]),
    "scheduler.step_size": TypeAdapter(Count),
}
HIDDEN_SIZES_VALIDATOR = TypeAdapter(list[Count])
# Keys that take effect only through interpolation, each with the key that interpolates it in the built-in configs.
INTERPOLATED_INTO = {"regularization.dropout": "model.dropout", "regularization.weight_decay": "optimizer.weight_decay"}
# Keys that may differ between the members of one stack, in addition to `model.dropout`.
PER_MEMBER_KEYS = (
    "seed",
    "bag",
    "effort",
    "optimizer",
    "regularization",
    "patience",
    "monitor",
    "leaky",
    "holdout",
    "logger",
    "space",
    "tune",
)
EFFORT_FACTORS = {"quick": 0.25, "standard": 1.0, "thorough": 4.0}  # multiply a model's automatic budget
# Trainer arguments that can be overridden without a `+`, although the config does not list them.
COMMON_TRAINER_FLAGS = (
    "precision",
    "accumulate_grad_batches",
    "limit_train_batches",
    "fast_dev_run",
    "profiler",
    "max_time",
)
OPTIONAL_GROUPS = ("logger", "optimizer", "scheduler", "augment")  # saved as an empty mapping if None


def _parse_named_calls(node: Any) -> Frozen[Call]:
    """Parse `node`, a mapping from names to `_target_` nodes. A name whose value is None is skipped."""
    if not isinstance(node, dict):
        raise ValueError("{name: {_target_: ...}}")
    return Frozen({str(name): Call.parse(call) for name, call in node.items() if call is not None})


def _parse_encoders(node: Any) -> Call | Frozen[Call]:
    """Parse `node` as one encoder, or as a mapping with an encoder for each kind of data."""
    return Call.parse(node) if isinstance(node, dict) and "_target_" in node else _parse_named_calls(node or {})


class TuneSpec(Spec):
    """The `tune` settings."""

    trials: NonNegativeInt = 0


class ModelSpec(Spec):
    """The settings that every model has, which are all that a baseline uses."""

    omitted_if_empty = ("encoder", "regressor", "backbone", "native", "backbone_fingerprint", "space", "effort")
    budget_key: ClassVar[str] = "model.n_estimators"  # the key that limits the model's training

    kind: Literal["net", "baseline", "net_estimator"]  # a `net_estimator` is fitted like a baseline but counts as a net
    model: CallField
    regressor: str | None = None  # replaces `model._target_` for regression
    # One encoder for each kind of data, until the spec is resolved against a dataset.
    encoder: Annotated[Call | Frozen[Call], PlainValidator(_parse_encoders)] = Frozen()
    backbone: Annotated[str, Field(min_length=1)] | None = None
    native: bool | None = None  # false: do not use the backbone's own preprocessing and pooling
    backbone_fingerprint: str | None = None
    seed: NonNegativeInt = 0
    effort: Literal["quick", "standard", "thorough"] | None = None  # None if the budget was given as a number
    class_weight: Literal["balanced"] | None = None
    log_target: bool = False
    tune: TuneSpec = TuneSpec()
    space: SearchSpace = Frozen()
    logger: OptionalCallField = None

    @model_validator(mode="after")
    def _check_arguments(self) -> Self:
        """Validate the constructor arguments in `ARGUMENT_VALIDATORS`, and `model.hidden` if it is a list."""
        config = {key: thaw(getattr(self, key, None)) for key in ("model", "optimizer", "scheduler")}
        validators = dict(ARGUMENT_VALIDATORS)
        if isinstance(tree.get_value(config, "model.hidden"), list):
            validators["model.hidden"] = HIDDEN_SIZES_VALIDATOR
        for key, validator in validators.items():
            if tree.locate_key(config, key):
                with translate_validation_errors(None, f"{key} "):
                    validator.validate_python(tree.get_value(config, key), strict=True)
        return self

    def to_config(self) -> Config:
        config = super().to_config()
        return {key: {} if value is None and key in OPTIONAL_GROUPS else value for key, value in config.items()}

    @property
    def encoder_call(self) -> Call:
        """The single encoder of a resolved spec."""
        assert isinstance(self.encoder, Call), "only a resolved spec has one encoder"
        return self.encoder

    @property
    def is_leaky(self) -> bool:
        """Whether the model selects its best epoch on the test set."""
        return False

    @property
    def is_native(self) -> bool:
        """Whether a backbone uses its own preprocessing and pooling."""
        return self.native is not False

    @property
    def is_frozen(self) -> bool:
        """Whether a frozen backbone extracts features before training. An encoder that takes it fine-tunes it."""
        return self.backbone is not None and "backbone" not in self.encoder_call.arguments

    @property
    def effective_spec(self) -> "ModelSpec":
        """The spec without settings that have no effect, so that specs which train the same model compare equal."""
        return self

    @property
    def setup_key(self) -> Hashable:
        """A key that is equal for specs that differ only in seed and rates, and so can share one dry run."""
        return self.replace(seed=0)

    def drop_unused_effort(self) -> Self:
        """Return this unresolved spec with `effort=None` unless its budget is `auto`, which is all that it scales."""
        return self if tree.get_value(self.to_config(), self.budget_key) == "auto" else self.replace(effort=None)

    def suggest_budget_override(self, budget: int, key: str | None = None) -> str:
        """Return an override that quadruples `budget`. `key` is the library's alias of `budget_key`, if one was set."""
        if self.effort in ("quick", "standard") and key is None:
            return f"effort={'standard' if self.effort == 'quick' else 'thorough'}"
        return f"{key or self.budget_key}={4 * budget}"

    def uses_key(self, key: str) -> bool:
        """Return whether overriding the dotted `key` affects this model directly, not only through interpolation."""
        if key == "effort":
            return self.effort is not None
        if key == "model.native":
            return self.backbone is not None
        if tree.is_under_prefix(key, "model.space", "space"):
            return self.tune.trials > 0
        return key.partition(".")[0] in type(self).model_fields and key != "model.recipe"


class RegularizationSpec(Spec):
    """The `regularization` settings."""

    omitted_if_empty = ("dropout",)

    early_stopping: bool = True
    weight_decay: NonNegative = 0.0
    dropout: Rate | None = None  # None if the net has no dropout argument


class TrainerSpec(Spec):
    """The `trainer` settings: arguments of Lightning's Trainer."""

    max_epochs: Count | Auto = "auto"
    min_epochs: NonNegativeInt = 0
    accelerator: Literal["cpu", "gpu", "cuda", "auto"] = "cpu"
    devices: Count | Annotated[tuple[NonNegativeInt, ...], AsTuple, Field(min_length=1)] | Auto = "auto"
    flags: Settings = Frozen()  # all other arguments, which a config lists beside the fields above

    @model_validator(mode="before")
    @classmethod
    def _gather_flags(cls, node: Any) -> Any:
        """Move the keys of `node` that are not fields into `flags`."""
        return cls.group_extra_keys(node, "flags")

    @model_validator(mode="after")
    def _check_devices(self) -> Self:
        """Reject a number of `devices` on the CPU."""
        if self.accelerator == "cpu" and self.devices not in (1, "auto"):
            raise InputError(
                "trainer.devices selects GPUs, and needs trainer.accelerator=gpu. For CPU cores, set n_jobs."
            )
        return self

    @classmethod
    def iter_dotted_keys(cls) -> Iterator[str]:
        yield from (key for key in (*cls.model_fields, *COMMON_TRAINER_FLAGS) if key != "flags")

    def to_config(self) -> Config:
        config = super().to_config()
        flags = config.pop("flags")
        return config | flags


class NetSpec(ModelSpec):
    """The settings of a net that pairfold trains by gradient descent."""

    budget_key = "trainer.max_epochs"

    bag: Count | Auto = 1
    stack: bool | Auto = "auto"
    bfloat16: Literal["auto", False] = False  # the default is for stored runs that lack the key
    sentence_model: Annotated[str, Field(min_length=1)] | None = None  # for text columns; resolved into `backbone`
    batch_size: Count | Literal["auto", "full"] = "auto"
    patience: Count | Auto | None = "auto"
    step_budget: Count = 6000
    monitor: Literal["loss", "score"] = "loss"
    holdout: bool = True
    leaky: bool = False
    clip_norm: Positive | None = None
    callbacks: Annotated[Frozen[Call], PlainValidator(_parse_named_calls)] = Frozen()
    val_metrics: Annotated[Frozen[Call], PlainValidator(_parse_named_calls)] = Frozen()  # empty: the task's defaults
    trainer: TrainerSpec = TrainerSpec()
    optimizer: OptionalCallField  # resolved to None if a LightningModule configures its own
    scheduler: OptionalCallField = None
    regularization: RegularizationSpec = RegularizationSpec()
    loss: CallField
    augment: OptionalCallField = None

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        """Reject settings that contradict each other."""
        if self.leaky and not self.holdout:
            raise InputError("leaky=true needs holdout=true.")
        if self.clip_norm and "gradient_clip_val" in self.trainer.flags:
            raise InputError("clip_norm and trainer.gradient_clip_val both clip. Set clip_norm=null.")
        if self.trainer.max_epochs != "auto" and self.trainer.min_epochs > self.trainer.max_epochs:
            raise InputError(f"trainer.min_epochs is above trainer.max_epochs, {self.trainer.max_epochs}.")
        return self

    @property
    def is_leaky(self) -> bool:
        return self.leaky

    @property
    def uses_early_stopping(self) -> bool:
        """Whether early stopping is on. It needs a validation set, which `holdout=false` trains on instead."""
        return self.regularization.early_stopping and self.holdout

    @property
    def n_nets(self) -> int:
        """The number of nets in the bag of a resolved spec."""
        return int(self.bag)

    @property
    def n_epochs(self) -> int:
        """The maximum number of epochs of a resolved spec."""
        return int(self.trainer.max_epochs)

    @property
    def effective_spec(self) -> ModelSpec:
        unused = {key: None for key in ("patience", "monitor", "step_budget") if not self.uses_key(key)}
        return self.replace(regularization=self.uses_early_stopping, **unused)

    @property
    def stack_key(self) -> Hashable:
        """A key that is equal for specs whose nets can be trained in one stack."""
        return self.replace(model=self.model.drop_arguments("dropout"), **dict.fromkeys(PER_MEMBER_KEYS))

    @property
    def setup_key(self) -> Hashable:
        optimizer = self.optimizer and self.optimizer.drop_arguments("lr", "weight_decay")
        return self.stack_key, optimizer, bool(self.model.arguments.get("dropout"))

    def uses_key(self, key: str) -> bool:
        if key in ("patience", "monitor"):
            return self.uses_early_stopping
        if key == "bfloat16":
            return key not in self.model.arguments  # a fine-tuned backbone takes it by interpolation
        if key == "step_budget":
            return self.trainer.max_epochs == "auto"
        if key.startswith("regularization."):
            return key == "regularization.early_stopping" and (self.holdout or not self.regularization.early_stopping)
        return super().uses_key(key)


def parse_model(name: str, config: Any) -> ModelSpec:
    """Validate `config` as a `NetSpec` or a `ModelSpec`, depending on its `kind`. Errors start with `name`."""
    if isinstance(config, ModelSpec):
        return config
    is_net = isinstance(config, dict) and config.get("kind") == "net"
    return (NetSpec if is_net else ModelSpec).parse(config, f"{name}: ")
