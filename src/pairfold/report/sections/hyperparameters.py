"""The sections on hyperparameters: the jobs of a sweep, the variants of a study, and the values that tuning chose."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import FuncFormatter

from pairfold.report.blocks import Plot, Section, Table
from pairfold.report.drawing import (
    GREY,
    MUTED_COLOUR,
    draw_points,
    new_axes,
    plot,
    select_evenly_spaced,
    set_log_scale,
    set_x_tick_labels,
    truncate_text,
)
from pairfold.report.model_styles import ModelStyles
from pairfold.report.report_data import ReportData
from pairfold.report.sections.curves import build_overlay_section
from pairfold.spec.tree import iter_leaves
from pairfold.store.model_sources import is_seed_key

ModelFamily = dict[str, dict[str, Any]]  # for each model, the settings that distinguish it from the others

LOG_SCALE_KEYS = ("lr", "learning_rate", "weight_decay")
LINESTYLES = ("-", "--", ":", "-.")
MAX_PLOTS_PER_FAMILY = 8
MAX_EXPANDED_TABLES = 4  # the tuning tables of further models are in a collapsed section
BASE_MODEL_KEY = ""  # holds the model of `compare -m` that a job varies; no setting has this name


def sections(styles: ModelStyles) -> Iterator[Section]:
    """Yield the plots of each model family in `styles`, and the tables of tuned values."""
    for title, family in find_model_families(styles.report_data).items():
        if finished := [name for name in family if name in styles.ranked]:
            plots = list(islice(_iter_setting_plots(family, styles), MAX_PLOTS_PER_FAMILY))
            yield Section(title, plots, legend=styles.legend(finished))
            yield build_overlay_section(title, finished, styles)
    tables = list(_iter_tuning_tables(styles))
    lead = styles.add_seed_note("Each fold ran its own search, without its test set.")
    yield Section("Tuning", tables[:MAX_EXPANDED_TABLES], lead)
    yield Section("The choices for further models", tables[MAX_EXPANDED_TABLES:], folded=True)


def find_model_families(report_data: ReportData) -> dict[str, ModelFamily]:
    """Return the families in `report_data` by title: the jobs of a sweep, and other models with the same class."""
    jobs: ModelFamily = {}
    for name, (first_job, *other_seeds) in report_data.jobs.items():
        swept = report_data.result["swept"].get(first_job, {})
        if values := {key: value for key, value in swept.items() if not (other_seeds and is_seed_key(key))}:
            directory, model = report_data.sources[first_job]
            jobs[name] = values if "model" in values else values | {BASE_MODEL_KEY: directory.spec.swept[model].name}

    by_class: dict[str, ModelFamily] = defaultdict(dict)
    for name, spec in report_data.specs.items():
        if name not in jobs:
            settings = {key: value for key, value in iter_leaves(spec.to_config()) if not key.startswith("space.")}
            by_class[_format_value(spec.model.name, "_target_")][name] = settings
    studies = {f"Variants of {name}": _select_varying_settings(models) for name, models in by_class.items()}
    return {title: family for title, family in ({"The sweep": jobs} | studies).items() if len(family) > 1}


def _select_varying_settings(models: ModelFamily) -> ModelFamily:
    """Keep only the settings that differ among `models`.

    Of keys whose values always agree, such as `model.dropout` and `regularization.dropout`, the first is kept.
    """
    key_by_values: dict[tuple[str, ...], str] = {}
    for key in _list_keys(models):
        key_by_values.setdefault(tuple(repr(settings.get(key, ...)) for settings in models.values()), key)
    keys = [key for values, key in key_by_values.items() if len(set(values)) > 1]
    return {name: {key: settings[key] for key in keys if key in settings} for name, settings in models.items()}


def _list_keys(family: ModelFamily) -> list[str]:
    """Return the keys that any model of `family` has, in order of first appearance."""
    return list(dict.fromkeys(key for settings in family.values() for key in settings))


def _iter_setting_plots(family: ModelFamily, styles: ModelStyles) -> Iterator[Plot]:
    """Yield a plot for each key of `family` that has several values and a finished model."""
    for key in _list_keys(family):
        values = {name: settings[key] for name, settings in family.items() if key in settings}
        is_varying = len({repr(value) for value in values.values()}) > 1
        if key != BASE_MODEL_KEY and is_varying and any(name in styles.ranked for name in values):
            yield _plot_score_against_setting(key, values, family, styles)


def _plot_score_against_setting(key: str, values: dict[str, Any], family: ModelFamily, styles: ModelStyles) -> Plot:
    """Plot the mean score of each model of `family` against its value of `key`, which is in `values`."""
    label = key.removesuffix("._target_")
    axes = new_axes(label, styles.score_label)
    x = _configure_x_axis(axes, key, values)
    finished = styles.sort_for_drawing(values)
    means = {name: styles.models[name]["mean"] for name in finished}
    points = {name: (x[name], means[name]) for name in values if name in means}
    has_lines = _draw_connecting_lines(axes, key, points, family)
    colours = [styles.colour(name) for name in finished]
    draw_points(axes, [x[name] for name in finished], list(means.values()), colours, 75)
    axes.margins(0.1)

    sentences = []
    if has_lines:
        sentences.append("A line joins models that differ in nothing else.")
    elif len(finished) > 1:
        sentences.append("These models differ in other settings too.")
    if failed_x := [x[name] for name in values if name not in means]:
        axes.plot(failed_x, [0.03] * len(failed_x), "x", color=MUTED_COLOUR, transform=axes.get_xaxis_transform())
        sentences.append("A cross marks a value at which a model failed.")
    return plot(axes, f"Score against {label}", " ".join(sentences))


def _draw_connecting_lines(axes: Axes, key: str, points: dict[str, tuple[float, float]], family: ModelFamily) -> bool:
    """Connect the `points` of the models in `family` that differ only in `key`. Return whether any line was drawn.

    Two to four lines get distinct line styles and a legend.
    """
    groups = defaultdict(list)
    for name, point in points.items():
        other_settings = [(other, _format_value(value, other)) for other, value in family[name].items() if other != key]
        groups[tuple(other_settings)].append(point)
    lines = {settings: np.array(sorted(group)) for settings, group in groups.items() if len({x for x, _ in group}) > 1}
    if not 1 < len(lines) <= len(LINESTYLES):
        axes.add_collection(LineCollection(list(lines.values()), colors=GREY, linewidths=1))
        return bool(lines)

    shared_settings = set.intersection(*map(set, lines))
    handles, labels = [], []
    for (settings, line), linestyle in zip(lines.items(), LINESTYLES, strict=False):
        handles += axes.plot(*line.T, linestyle, color=MUTED_COLOUR, lw=1.1)
        distinct = [setting for setting in settings if setting not in shared_settings]
        labels.append(", ".join(text if other == BASE_MODEL_KEY else f"{other}={text}" for other, text in distinct))
    n_columns = 2 if max(map(len, labels)) <= 20 else 1
    labels = [truncate_text(label, 44) for label in labels]
    axes.figure.legend(handles, labels, loc="outside upper left", ncols=n_columns)
    return True


def _configure_x_axis(axes: Axes, key: str, values: dict[str, Any]) -> dict[str, float]:
    """Give `axes` a categorical, log or linear x axis for the `values` of `key`. Return each model's x coordinate."""
    if not all(type(value) in (int, float) for value in values.values()):
        return _configure_categorical_axis(axes, {name: _format_value(value, key) for name, value in values.items()})
    numbers = sorted(set(values.values()))
    positive = [value for value in numbers if value > 0]
    can_use_log_scale = numbers[0] >= 0 and len(positive) > 1 and key != "seed"
    if can_use_log_scale and (key.rpartition(".")[2] in LOG_SCALE_KEYS or positive[-1] >= 16 * positive[0]):
        return _configure_log_axis(axes, values)
    axes.locator_params(axis="x", integer=all(isinstance(value, int) for value in numbers))
    return values


def _configure_categorical_axis(axes: Axes, values: dict[str, str]) -> dict[str, float]:
    """Give `axes` an x position for each distinct string in `values`. Return each model's x coordinate."""
    categories = list(dict.fromkeys(values.values()))
    ticks = select_evenly_spaced(len(categories), 12)
    set_x_tick_labels(axes, ticks, [truncate_text(categories[tick], 16) for tick in ticks], max_width=44)
    axes.set_xlim(-0.5, len(categories) - 0.5)
    return {name: categories.index(value) for name, value in values.items()}


def _configure_log_axis(axes: Axes, values: dict[str, float]) -> dict[str, float]:
    """Give `axes` a log x axis for the non-negative `values`. Return each model's x coordinate."""
    numbers = sorted(set(values.values()))
    zero_x = next(value for value in numbers if value > 0) / 10  # a log axis has no zero, so it is drawn a decade left
    set_log_scale(axes, "x", [numbers[0] or zero_x, numbers[-1]])
    axes.set_xlabel(f"{axes.get_xlabel()} (log scale)")
    if len(numbers) <= 6 or numbers[0] == 0:
        axes.set_xticks([numbers[index] or zero_x for index in select_evenly_spaced(len(numbers), 6)])
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{0 if x == zero_x else x:.4g}"))
    return {name: value or zero_x for name, value in values.items()}


def _iter_tuning_tables(styles: ModelStyles) -> Iterator[Table]:
    """Yield a table for each tuned model in `styles`, with the values that each fold selected."""
    for name in styles.plotted:
        by_fold = styles.report_data.get_first_job(name).get("tuned", [])
        if any(by_fold):
            keys = list(by_fold[0])
            rows = [
                [str(fold), *(_format_value(values[key], key, digits=3) for key in keys)]
                for fold, values in enumerate(by_fold)
            ]
            yield Table(f"{styles.get_display_name(name)}: chosen on each fold", ["fold", *keys], rows, text_columns=[])


def _format_value(value: Any, key: str, digits: int = 6) -> str:
    """Format the `value` of the setting `key`: a float with `digits`, and a `_target_` without its module."""
    if isinstance(value, str):
        return value.rpartition(".")[2] if key.endswith("_target_") else value
    return f"{value:.{digits}g}" if isinstance(value, float) else json.dumps(value, default=str)
