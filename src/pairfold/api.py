"""The Python API. `compare` converts its arguments to overrides, and from there takes the same path as the CLI."""

from __future__ import annotations  # `help` then shows `ArrayLike`, and not its expansion

import inspect
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Any, Final, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pairfold.config.compose import is_net
from pairfold.config.overrides import TEXT_KEYS, TEXT_LIST_KEYS, Override, make_override, parse_override
from pairfold.config.plan import plan_runs
from pairfold.config.search_path import ConfigSearchPath
from pairfold.data.dataset import is_torch_source
from pairfold.data.io.containers import ADDED_COLUMN_NAMES, as_frame, attach_column, is_array_like, is_path
from pairfold.data.io.options import as_list
from pairfold.errors import InputError, ModelError
from pairfold.lazy import reduce_gc_frequency
from pairfold.report.report_data import ReportData
from pairfold.result import Result
from pairfold.result_collection import Results
from pairfold.store.code_snapshot import allow_imports_from
from pairfold.store.run_directory import RunDirectory

# Parameters of `compare` that are top-level config keys.
RUN_SETTINGS = (
    *("metric", "cut", "margin", "cv", "probes", "importance", "n_jobs", "output_dir", "experiment"),
    *("seed", "effort", "stack", "bfloat16", "bag", "class_weight", "log_target"),
)
# Parameters of `compare` that are keys of `dataset`.
TABLE_SETTINGS = (
    *("test", "split", "weight", "group", "time", "equal_rows", "task", "positive", "no_target"),
    *("drop", "keep", "numbers", "categories", "dates", "texts", "column_types", "case_sensitive", "face_value"),
    *("header", "separator", "quotes", "sheet", "skip_lines", "decimal", "date_format", "encoding"),
)
# Parameter names of scikit-learn and other libraries, mapped to those of `compare`.
SKLEARN_NAMES = {
    "X": "data",
    "y": "target",
    "scoring": "metric",
    "sample_weight": "weight",
    "groups": "group",
    "random_state": "seed",
    "estimator": "models",
    "model": "models",
    "tune_threshold": "cut",
    "threshold": "cut",
}
# For these keys None disables a feature. For any other key, None keeps the config's value.
NULLABLE_KEYS = ("dataset.group", "dataset.time", "dataset.split", "dataset.texts")


class Unset(Enum):
    """The type of `UNSET`, the default of a parameter for which None has a meaning of its own."""

    UNSET = "unset"

    def __repr__(self) -> str:
        return "UNSET"


UNSET: Final = Unset.UNSET
ColumnNames: TypeAlias = str | int | Sequence[str | int] | pd.Index


def compare(
    data: Any = None,
    target: str | ArrayLike | None = None,
    *,
    models: Sequence[Any] | Mapping[str, Any] | None = None,
    metric: str | Callable[..., Any] | dict[str, Any] | None = None,
    cut: bool | Literal["auto"] | None = None,
    margin: float | str | None = None,
    cv: int | str | dict[str, Any] | None = None,
    probes: str | Sequence[str] | None = None,
    importance: bool | None = None,
    experiment: str | None = None,
    seed: int | None = None,
    effort: Literal["quick", "standard", "thorough"] | None = None,
    class_weight: Literal["balanced"] | None = None,
    log_target: bool | None = None,
    bag: int | Literal["auto"] | None = None,
    stack: bool | Literal["auto"] | None = None,
    bfloat16: Literal["auto", False] | None = None,
    callbacks: Sequence[Any] | Mapping[str, Any] = (),
    test: Any = None,
    split: str | ArrayLike | Unset | None = UNSET,
    weight: str | ArrayLike | None = None,
    group: str | ArrayLike | Unset | None = UNSET,
    time: str | ArrayLike | Unset | None = UNSET,
    equal_rows: Literal["auto", "together", "apart"] | None = None,
    task: Literal["binary", "multiclass", "regression"] | None = None,
    positive: str | float | None = None,
    no_target: str | float | Sequence[str | float] | None = None,
    drop: ColumnNames | None = None,
    keep: ColumnNames | None = None,
    numbers: ColumnNames | None = None,
    categories: ColumnNames | None = None,
    dates: ColumnNames | None = None,
    texts: ColumnNames | Unset | None = UNSET,
    column_types: dict[str, list[str]] | None = None,
    case_sensitive: ColumnNames | None = None,
    face_value: bool | None = None,
    header: bool | None = None,
    separator: str | None = None,
    quotes: bool | None = None,
    sheet: str | int | None = None,
    skip_lines: int | Sequence[int] | None = None,
    decimal: Literal[".", ","] | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    overrides: Sequence[str] = (),
    config_dir: str | Path | None = None,
    output_dir: str | Path | None = None,
    n_jobs: int | Literal["auto"] | None = None,
    quiet: bool = False,
    **dataset_settings: Any,
) -> Result:
    """Train nets and baselines on shared folds, compare them with a paired test, and store the run.

    A setting that is omitted keeps the config's value: that of `experiment`, or else the default given below.
    None has the same effect, except for `split`, `group`, `time` and `texts`, which it disables.

    Parameters
    ----------
    data : table, path, torch Dataset or LightningDataModule, optional
        A table is a pandas, polars or Arrow table, an array, a list of rows or a dict of columns. If omitted, the
        dataset comes from `experiment` or `overrides`.
    target : str or array-like of shape (n_rows,), optional
        The name or the values of the column to predict.
    models : list or dict, default: the dataset's models
        Model names, scikit-learn estimators, or callables that take `d_in` and `d_out` and return an `nn.Module` or
        a LightningModule. A dict names the models, and a value may then be overrides: "model=mlp optimizer=sgd".
    metric : str, callable or dict, default "auto"
        A built-in metric's name, a function `f(y_true, y_score)`, a scikit-learn scorer, or a dict with `_target_`.
    cut : bool or "auto", default "auto"
        Whether each model's decision threshold is tuned for `metric`.
    margin : float or str, default "auto"
        The smallest relevant gain, in the metric's units or as a percentage of the baseline's score, such as "2%".
    cv : int, str or dict, default "auto"
        A number of folds with one repeat, an option of the `cv` group such as "repeated", or that group's keys.
    probes : str or list of str, optional
        Robustness probes to run, such as "noise".
    importance : bool, default True
        Whether to compute permutation importance for the verdict's net and baseline.
    experiment : str, optional
        An option of the `experiment` config group.
    seed : int, default 0
        The models' random seed. The folds have their own, `cv.seed`.
    effort : {"quick", "standard", "thorough"}, default "standard"
        Multiplies each automatic budget of steps, boosting rounds or trees by 0.25, 1 or 4.
    class_weight : "balanced", optional
        Give every class the same total weight in training and early stopping.
    log_target : bool, default False
        Whether to train on the logarithm of a numeric target. Predictions and scores keep the original units.
    bag : int or "auto", default: the model's
        The number of nets that are averaged in each fold.
    stack : bool or "auto", default "auto"
        Whether to train many folds at once in the stacked backend. False runs one `Trainer.fit` for each fold.
    bfloat16 : "auto" or False, default "auto"
        False keeps the stacked backend's matrix products in float32.
    callbacks : list or dict of Lightning callbacks, optional
        Each fold of each net gets a copy.
    test : path, table, (X, y) or (X, y, weights), optional
        A test set, which replaces cross-validation.
    split : str, array-like or None, default "auto"
        The column or values that mark each row as train or test. "auto" only excludes such a column from features.
    weight : str or array-like, optional
        The column or values of the sample weights.
    group : str, array-like or None, default "auto"
        The column or values that identify groups. A group's rows stay on one side of every split.
    time : str, array-like or None, default "auto"
        The column or values that order the rows. Each fold trains only on rows earlier than its test rows.
    equal_rows : {"auto", "together", "apart"}, default "auto"
        Whether rows with duplicate features stay on one side of every split.
    task : {"binary", "multiclass", "regression"}, optional
        Inferred from the target by default.
    positive : str or number, optional
        The positive class. By default 1, yes or true, or else the rarer class.
    no_target : str or list of str, optional
        The values that mark a missing target. By default NA, n/a, null and similar.
    drop, keep : str or list of str, optional
        Columns to exclude, and columns to use although they look like identifiers.
    numbers, categories, dates : str or list of str, optional
        Columns to parse as that type, in place of the inferred type.
    texts : str, list of str or None, default "auto"
        The free-text columns.
    column_types : dict, optional
        The columns of each type, as `pairfold retrain` takes them from a run.
    case_sensitive : str or list of str, optional
        Columns whose categories differ by letter case. Inferred by default.
    face_value : bool, default False
        True disables the detection of missing-value codes, sentinel values, units and words in numeric columns.
    header : bool, default True
        Whether the file has a header row. If not, its columns are named 1, 2, 3 and so on.
    separator : str, optional
        The file's delimiter: one character, "tab" or "space". Inferred by default.
    quotes : bool, optional
        Whether quotes in the file enclose cells (True) or are plain text (False). Inferred by default.
    sheet : str, optional
        The sheet of a workbook. By default the sheet that has the target column.
    skip_lines : int or list of int, optional
        Lines that are not data, numbered from 1.
    decimal : {".", ","}, optional
        The decimal mark. Inferred by default.
    date_format : str, optional
        A `strptime` pattern such as "%d/%m/%Y". Inferred by default.
    encoding : str, optional
        The file's text encoding, such as "cp1251". Inferred by default.
    overrides : list of str, optional
        Any other settings, in command-line syntax: ["trainer.max_epochs=20"]. They take precedence.
    config_dir : str or Path, optional
        A directory of YAML files that is searched before the built-in configs.
    output_dir : str or Path, default: a new directory under outputs/
        The run directory.
    n_jobs : int or "auto", default "auto"
        The number of CPU cores to use. Scores do not depend on it.
    quiet : bool, default False
        Whether to suppress progress output.
    **dataset_settings
        Keys of a `dataset` that is not a table, such as `text` or `channels`.

    Returns
    -------
    Result
        The scores, the verdict and the fitted models.

    Raises
    ------
    InputError
        If the data or a setting is invalid.
    ModelError
        If every model failed.

    See Also
    --------
    load : Open a stored run.

    Examples
    --------
    >>> result = pairfold.compare(X, y, models=["wave_mlp", "lightgbm"], cv=5)  # doctest: +SKIP
    >>> result.predict(X_new)  # doctest: +SKIP
    """
    arguments = dict(locals())
    for name in dataset_settings:
        if name in SKLEARN_NAMES:
            raise InputError(f"pairfold.compare has no `{name}`. It is called `{SKLEARN_NAMES[name]}` here.")
    settings = {name: arguments[name] for name in (*RUN_SETTINGS, *TABLE_SETTINGS) if arguments[name] is not UNSET}
    settings |= {"target": target, **dataset_settings}

    with reduce_gc_frequency():
        from pairfold.workflow import start_runs

        if data is not None and not is_torch_source(data):
            data, settings = _prepare_table(data, settings)
        search_path = ConfigSearchPath(config_dir)
        allow_imports_from(search_path.config_dir)
        override_strings = [overrides] if isinstance(overrides, str) else overrides
        all_overrides = [
            *_build_setting_overrides(data, settings),
            *_build_model_overrides(models, callbacks),
            *(parse_override(text, search_path)[0] for text in override_strings),
        ]
        run_plan = plan_runs("compare", [[override] for override in all_overrides], search_path)
        workflow_result = start_runs(run_plan, search_path, "pairfold.compare(...)", quiet=quiet)

    result = Result(workflow_result.report_data[0], workflow_result.runs[0].spec, workflow_result.runs[0].dataset)
    if len(result.report_data.failed_models) == len(result.report_data.specs):
        raise ModelError("; ".join(f"{name}: {error}" for name, error in result.errors.items()))
    return result


def load(run: str | Path, *, trust: bool = False) -> Result | Results:
    """Open a stored run, or a directory of several runs.

    Parameters
    ----------
    run : str or Path
        The directory that `compare` or the command line wrote.
    trust : bool, default False
        Whether prediction may import and unpickle code that is not part of pairfold, such as a custom net.
        Use it only for runs whose origin you trust.

    Returns
    -------
    Result or Results
        A `Result` for one run. For several runs, a `Results` mapping from each run's name to its `Result`.

    Raises
    ------
    InputError
        If `run` holds no readable run.
    """
    directory = RunDirectory(run)
    if "" not in directory.list_runs():
        return Results(directory, trust=trust)
    return Result(ReportData.from_directories([directory]), trust=trust)


def _prepare_table(data: Any, settings: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return `data` as a path or a DataFrame, and `settings` with per-row values replaced by column names.

    A target, group, time, weight or split that was passed as values is added to the DataFrame as a column.
    """
    settings = dict(settings)
    values_by_key = {key: settings[key] for key in ("target", *ADDED_COLUMN_NAMES) if is_array_like(settings.get(key))}
    if is_path(data) and values_by_key:
        raise InputError(f"With a file, {next(iter(values_by_key))} must be the name of one of its columns.")
    target = settings["target"]
    if target is None and not is_path(data):
        raise InputError("`target` is missing. Give a column's name or its values: pairfold.compare(X, y).")

    table = data if is_path(data) else as_frame(data)
    has_index = isinstance(data, pd.DataFrame | pd.Series)
    if not has_index and isinstance(target, pd.Series) and len(target) == len(table):
        table = table.set_axis(target.index)
    for key, values in values_by_key.items():
        n_columns = table.shape[1]
        table, settings[key] = attach_column(table, values, key)
        if key == "time" and table.shape[1] > n_columns:  # new rows will lack the added column, so it is no feature
            settings["drop"] = [*as_list(settings["drop"]), settings[key]]

    if settings["test"] is not None:
        if not is_path(settings["test"]):
            settings["test"] = _prepare_test_table(settings["test"], settings)
        if "weight" in values_by_key and settings["weight"] not in getattr(settings["test"], "columns", ()):
            raise InputError("weight is given as values, so the test rows need theirs: test=(X, y, weights).")
    return table, settings


def _prepare_test_table(test: Any, settings: dict[str, Any]) -> pd.DataFrame:
    """Convert `test`, a table, `(X, y)` or `(X, y, weights)`, to a DataFrame with the column names in `settings`."""
    features, *extra_columns = test if isinstance(test, tuple) and len(test) in (2, 3) else [test]
    table = as_frame(features)
    for key, values in zip(("target", "weight"), extra_columns, strict=False):
        if settings[key] is None:
            raise InputError("test has weights, so the training rows need them too: give `weight`.")
        table, column_name = attach_column(table, values, key)
        table = table.rename(columns={column_name: settings[key]})
    return table


def _build_setting_overrides(data: Any, settings: dict[str, Any]) -> list[Override]:
    """Return the overrides that select `data` as the dataset and apply `settings`."""
    values: dict[str, Any] = {}
    if is_torch_source(data):
        values = {"dataset": "torch", "dataset._target_": data}
    elif data is not None:
        values = {"dataset": "table", "dataset.path": data}
    elif is_array_like(settings["target"]):
        raise InputError("`target` is given as values, so it needs `data`: pairfold.compare(X, y).")
    for name, value in settings.items():
        values[name if name in RUN_SETTINGS else f"dataset.{name}"] = value
    return [
        make_override(key, _to_config_value(key, value))
        for key, value in values.items()
        if value is not None or key in NULLABLE_KEYS
    ]


def _to_config_value(key: str, value: Any) -> Any:
    """Convert `value` to the type that the command line would produce for `key`."""
    if key in TEXT_LIST_KEYS or key == "probes":
        return as_list(value)
    if key == "cv" and not isinstance(value, int | np.integer | str | dict):
        raise InputError(
            f"cv is a number of folds, not a {type(value).__name__}. For folds by group or in time order, give "
            "`group` or `time`; for a predefined test set, `split` or `test`."
        )
    if key in TEXT_KEYS and value is not None and not isinstance(value, pd.DataFrame):
        return str(value)
    return value.item() if isinstance(value, np.generic) else value


def _build_model_overrides(
    models: Sequence[Any] | Mapping[str, Any] | None, callbacks: Sequence[Any] | Mapping[str, Any]
) -> list[Override]:
    """Return the overrides that select `models` and attach `callbacks` to every net."""
    overrides = [
        make_override(f"callbacks.{name}._target_", callback) for name, callback in _assign_names(callbacks).items()
    ]
    if models_by_name := _assign_names(models):
        overrides.append(make_override("models", list(models_by_name)))
        for name, model in models_by_name.items():
            overrides += _build_variant_overrides(name, model)
    return overrides


def _assign_names(items: Sequence[Any] | Mapping[str, Any] | None) -> dict[str, Any]:
    """Return `items` by name. An object is named after its function or class, with a suffix if that name is taken."""
    if isinstance(items, Mapping):
        return dict(items)
    if isinstance(items, str):
        items = [items]
    items_by_name: dict[str, Any] = {}
    for item in items or ():
        name = item if isinstance(item, str) else getattr(item, "__name__", type(item).__name__).strip("<>")
        if name in items_by_name:
            name = f"{name}_{len(items_by_name) + 1}"
        items_by_name[name] = item
    return items_by_name


def _build_variant_overrides(name: str, model: Any) -> list[Override]:
    """Return the overrides that define the variant `name` as `model`.

    A string is an option of the `model` group or, if it contains `=`, a line of `train` overrides. Any other object
    becomes the `_target_` of the generic `module` or `estimator` config.
    """
    if "." in name:
        raise InputError(f"A model's name cannot contain a dot: '{name}'.")
    if isinstance(model, str):
        line = model if "=" in model else f"model={model}"
        return [] if line == f"model={name}" else [Override(f"variants.{name}", line, name, action="++")]
    if hasattr(model, "state_dict") and not inspect.isclass(model):
        raise InputError(
            f"{name} is a net instance. Every fold needs a fresh one: pass its class, or a function that builds it."
        )
    line = f"model={'module' if is_net(model) else 'estimator'} model._target_=object"
    return [
        Override(f"variants.{name}", line, name, action="++"),
        make_override(f"models.{name}.model._target_", model),
    ]
