"""Replace the `auto` settings of a run spec with values that suit the dataset. The run saves the resolved spec."""

import math

from pairfold.baselines.auto_sizes import choose_booster_settings, choose_forest_settings, get_max_trees
from pairfold.baselines.boosting import Booster
from pairfold.data.dataset import Dataset
from pairfold.data.kind import get_data_kind
from pairfold.errors import InputError, error_context
from pairfold.execution.defaults.metric_selection import resolve_metric_settings
from pairfold.execution.defaults.pipeline_inputs import select_estimator_encoder
from pairfold.execution.defaults.sentence_models import is_sentence_model, resolve_sentence_models
from pairfold.pretrained import resolve_backbone_name
from pairfold.spec import tree
from pairfold.spec.calls import Call, resolve_target
from pairfold.spec.model import EFFORT_FACTORS, ModelSpec, NetSpec
from pairfold.spec.run import CrossValidationSpec, RunSpec
from pairfold.spec.tree import Config

PREDEFINED_SPLIT_MESSAGE = "A predefined split is scored once, so cv.folds and cv.repeats do not apply. Remove them."


class UnsupportedDataKindError(InputError):
    """The model `name` has no encoder or backbone for the data kind `kind`."""

    def __init__(self, name: str, kind: str) -> None:
        super().__init__(f"{name} does not suit {kind} data.")
        self.kind = kind


def resolve_run_spec(spec: RunSpec, dataset: Dataset) -> RunSpec:
    """Return `spec` with its `auto` settings resolved for `dataset`. This is idempotent."""
    spec = resolve_metric_settings(spec, dataset)
    _check_probes(spec, dataset)
    cv = _resolve_cv(spec, dataset)
    models = {name: _resolve_model(name, model, dataset) for name, model in spec.models.items()}
    return spec.replace(cv=cv, models=resolve_sentence_models(models, dataset))


def get_max_repeats(dataset: Dataset) -> int:
    """Return the maximum number of repeats for `dataset` under `cv.repeats=auto`."""
    if dataset.times is not None:
        return 1
    return 2 if len(dataset) > 10_000 else get_data_kind(dataset.kind).max_repeats


def _check_probes(spec: RunSpec, dataset: Dataset) -> None:
    """Raise `InputError` if a probe of `spec` has an invalid argument or does not apply to `dataset`."""
    for name, probe in spec.probes.items():
        if probe.kinds and dataset.kind not in probe.kinds:
            raise InputError(f"The probe '{name}' is for {' or '.join(probe.kinds)} data, not {dataset.kind}.")
        probe.change.get_parameters()  # raises for an unknown argument
        pixels = probe.change.arguments.get("pixels", 0)
        if get_data_kind(dataset.kind).has_images and abs(pixels) >= dataset.features.shape[-1]:
            raise InputError(f"probes.{name}.pixels would move the whole image out of view.")


def _resolve_cv(spec: RunSpec, dataset: Dataset) -> CrossValidationSpec:
    """Validate `spec.cv` for `dataset`. `repeats` stays `auto` only if more repeats could decide a verdict."""
    cv = spec.cv
    if dataset.is_test is not None:
        if cv.folds not in (1, 5) or cv.repeats not in ("auto", 1):
            raise InputError(PREDEFINED_SPLIT_MESSAGE)
        return cv.replace(folds=1, repeats=1)
    if cv.folds < 2:
        raise InputError("cv.folds is 1, but must be at least 2. For one split, give dataset.test or dataset.split.")
    if dataset.times is not None and cv.repeats not in ("auto", 1):
        message = "Folds in time order cannot be repeated. Set cv.repeats=1, or raise cv.folds."
        raise InputError(" ".join([message, *dataset.choices]))
    has_net_and_baseline = len({model.kind == "baseline" for model in spec.models.values() if not model.is_leaky}) == 2
    if cv.repeats == "auto" and not (has_net_and_baseline and get_max_repeats(dataset) > 1):
        return cv.replace(repeats=1)
    return cv


def _resolve_model(name: str, spec: ModelSpec, dataset: Dataset) -> ModelSpec:
    """Resolve the class, encoder, backbone and `auto` hyperparameters of the model `spec` for `dataset`."""
    target = spec.regressor if spec.regressor and not dataset.task.labels else spec.model.target
    spec = spec.replace(model=Call(target, spec.model.arguments), regressor=None)
    if not spec.encoder and not isinstance(spec, NetSpec) and dataset.has_columns:
        with error_context(name):
            spec = spec.replace(encoder=select_estimator_encoder(name, spec, dataset) or spec.encoder)
    spec = spec.replace(encoder=_resolve_encoder(name, spec, dataset))
    if spec.backbone and not is_sentence_model(spec, dataset):
        spec = _resolve_backbone(name, spec, dataset)
    with error_context(name):
        return _resolve_net(name, spec, dataset) if isinstance(spec, NetSpec) else _resolve_baseline(spec, dataset)


def _resolve_encoder(name: str, spec: ModelSpec, dataset: Dataset) -> Call:
    """Return the encoder that `spec` configures for the kind of `dataset`, or that kind's default if it has none."""
    kind, is_net = get_data_kind(dataset.kind), isinstance(spec, NetSpec)
    if isinstance(spec.encoder, Call):
        return spec.encoder
    if dataset.kind in spec.encoder:
        return spec.encoder[dataset.kind]
    if not spec.encoder and is_net and dataset.net_encoder:
        return dataset.net_encoder
    if not spec.encoder and (default := kind.net_encoder if is_net else kind.baseline_encoder):
        return Call(f"pairfold.data.{default}")
    raise UnsupportedDataKindError(name, dataset.kind)


def _resolve_backbone(name: str, spec: ModelSpec, dataset: Dataset) -> ModelSpec:
    """Replace each backbone in `spec` with its full name, where `auto` is the default for the kind of `dataset`."""
    if not (default := get_data_kind(dataset.kind).backbone):
        raise UnsupportedDataKindError(name, dataset.kind)
    config = spec.to_config()
    keys = [key for key in ("backbone", "encoder.backbone") if tree.locate_key(config, key)]
    return spec.with_settings({key: resolve_backbone_name(tree.get_value(config, key), default) for key in keys})


def _resolve_net(name: str, spec: NetSpec, dataset: Dataset) -> ModelSpec:
    """Validate the loss and augmentation of the net `spec` for `dataset`, and resolve its `auto` settings."""
    if spec.loss.arguments.get("task", dataset.task.name) != dataset.task.name:
        raise InputError(f"{spec.loss.name} does not suit a {dataset.task.name} task.")
    if spec.augment and not get_data_kind(dataset.kind).has_images:
        raise InputError(f"augment is for images, and this is {dataset.kind} data.")
    if spec.augment and spec.is_frozen:
        dataset.add_note(f"{name} trains without augment: its frozen backbone embeds each image once.")
    spec = spec.replace(
        loss=spec.loss.drop_arguments("task"),
        augment=None if spec.is_frozen else spec.augment,
        regularization=spec.regularization.replace(early_stopping=spec.uses_early_stopping),
    )
    return _fill_auto_settings(spec, _choose_net_settings(spec, dataset) | {"loss._target_": dataset.task.loss})


def _choose_net_settings(spec: NetSpec, dataset: Dataset) -> Config:
    """Return the default bag size, batch size, bin count, patience and epoch limit of `spec` for `dataset`.

    Patience and the epoch limit are derived from step budgets, so that they are comparable across dataset sizes.
    """
    from pairfold.training.optimizers import has_cycles  # imports torch

    n_rows = len(dataset)
    default_batch_size = dataset.batch_size or min(2048, max(32, 2 ** round(math.log2(2 * math.sqrt(n_rows)))))
    if spec.batch_size == "auto":
        batch_size = default_batch_size
    else:
        batch_size = n_rows if spec.batch_size == "full" else spec.batch_size
    steps_per_epoch = math.ceil(0.68 * n_rows / batch_size)  # 0.68 is the training fraction with five folds
    min_epochs = min(15, math.ceil(spec.step_budget / 50))  # a small budget indicates costly steps
    n_epochs = min(400, max(min_epochs, round(spec.step_budget / steps_per_epoch)))
    n_epochs = _scale_by_effort(spec, n_epochs) if spec.trainer.max_epochs == "auto" else spec.n_epochs
    # A default patience must not pre-empt the user's own EarlyStopping callback.
    patience = n_epochs if _has_early_stopping_callback(spec) else min(40, max(3, round(400 / steps_per_epoch)))
    return {
        # With more rows, the validation holdout and seed variance matter less, and each member costs more.
        "bag": 6 if n_rows <= 5000 else 4 if n_rows <= 200_000 else 2,
        "batch_size": default_batch_size,
        "encoder.n_bins": min(64, max(8, n_rows // 600)),
        "patience": None if has_cycles(spec.scheduler) else patience,  # a cyclic schedule improves at a cycle's end
        "trainer.max_epochs": n_epochs,
    }


def _has_early_stopping_callback(spec: NetSpec) -> bool:
    """Return whether the callbacks of `spec` include Lightning's `EarlyStopping`."""
    if not spec.callbacks:
        return False
    from lightning.pytorch.callbacks import EarlyStopping

    callbacks = (resolve_target(call.target) for call in spec.callbacks.values())
    return any(isinstance(callback, EarlyStopping) or _is_subclass(callback, EarlyStopping) for callback in callbacks)


def _resolve_baseline(spec: ModelSpec, dataset: Dataset) -> ModelSpec:
    """Resolve the `auto` arguments of the booster or forest `spec` for `dataset`. Other estimators are unchanged."""
    if not any(isinstance(value, str) and value == "auto" for value in spec.model.arguments.values()):
        return spec
    estimator_class = resolve_target(spec.model.target)
    if _is_subclass(estimator_class, Booster):
        n_rounds = _scale_by_effort(spec, _choose_max_rounds(spec.model, dataset))
        arguments = choose_booster_settings(len(dataset), len(dataset.task.labels)) | {"n_estimators": n_rounds}
    elif _is_forest(estimator_class):
        max_trees = _scale_by_effort(spec, get_max_trees(len(dataset)))
        arguments = choose_forest_settings(dataset, max_trees, spec.model.arguments)
    else:
        return spec
    return _fill_auto_settings(spec, {f"model.{key}": value for key, value in arguments.items()})


def _choose_max_rounds(booster: Call, dataset: Dataset) -> int:
    """Return the round limit of `booster`, which is higher with early stopping unless `dataset` is large."""
    uses_early_stopping = booster.build(task=dataset.task.name).early_stopping
    return 3000 if uses_early_stopping and len(dataset) <= 200_000 else 1000


def _is_forest(target: object) -> bool:
    """Return whether `target` is a scikit-learn random forest or extra-trees class, or a subclass of one."""
    from sklearn import ensemble

    return _is_subclass(
        target,
        ensemble.ExtraTreesClassifier,
        ensemble.ExtraTreesRegressor,
        ensemble.RandomForestClassifier,
        ensemble.RandomForestRegressor,
    )


def _is_subclass(target: object, *classes: type) -> bool:
    """Return whether `target`, which need not be a class, is a subclass of any of `classes`."""
    return isinstance(target, type) and issubclass(target, classes)


def _fill_auto_settings(spec: ModelSpec, defaults: Config) -> ModelSpec:
    """Return `spec` with the values in `defaults` for those of its dotted keys that are `auto`."""
    config = spec.to_config()
    return spec.with_settings({key: value for key, value in defaults.items() if tree.get_value(config, key) == "auto"})


def _scale_by_effort(spec: ModelSpec, budget: int) -> int:
    """Multiply a `budget` of epochs, rounds or trees by the factor for `spec.effort`."""
    return math.ceil(budget * EFFORT_FACTORS[spec.effort or "standard"])
