"""Checks that reject an unsuitable model or an ambiguous setting before training starts."""

import inspect

from pairfold.data.dataset import Dataset
from pairfold.errors import InputError
from pairfold.execution.feature_cache import requires_timestamps
from pairfold.spec.calls import Call, iter_values, resolve_target
from pairfold.spec.model import ModelSpec
from pairfold.training.target_transform import check_target_settings

BOOLEAN_STRINGS = {"yes", "no", "on", "off", "y", "n", "true", "false"}


def check_data_requirements(spec: ModelSpec, dataset: Dataset) -> None:
    """Raise `InputError` if the model `spec` cannot train on `dataset`.

    An estimator declares its requirements in `check_data`, which gets the features of all rows and no targets.
    """
    check_target_settings(spec, dataset.task, dataset.targets)
    if requires_timestamps(spec) and dataset.times is None:
        raise InputError("it needs folds in time order. Name the column with dataset.time=COLUMN.")
    if isinstance(spec.model.target, str) and hasattr(resolve_target(spec.model.target), "check_data"):
        spec.model.build(task=dataset.task.name).check_data(dataset.features, len(dataset.task.labels))


def check_boolean_arguments(spec: ModelSpec) -> None:
    """Raise `InputError` if a boolean parameter in `spec` is given a string such as "no", or an optimizer's an integer.

    Python treats "no" as true, and torch's optimizers fail on an integer in place of a bool.
    """
    for section, call in iter_values(spec):
        if not isinstance(call, Call):
            continue
        for key, value in call.arguments.items():
            is_boolean_string = isinstance(value, str) and value.lower() in BOOLEAN_STRINGS
            if is_boolean_string or (section == "optimizer" and type(value) is int):
                parameter = inspect.signature(resolve_target(call.target)).parameters.get(key)
                if parameter and (isinstance(parameter.default, bool) or parameter.annotation in (bool, bool | None)):
                    raise InputError(f"{section}.{key} must be true or false, not {value!r}.")
