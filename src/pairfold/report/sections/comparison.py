"""The sections that compare the models: mean scores, paired differences, time, and the scores of each fold."""

from collections.abc import Iterator
from itertools import zip_longest

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from rich.cells import cell_len

from pairfold.report.blocks import Block, Plot, Section, Swatch, Table
from pairfold.report.drawing import (
    GREY,
    draw_points,
    new_axes,
    plot,
    select_evenly_spaced,
    set_log_scale,
    truncate_text,
)
from pairfold.report.formatting import (
    UNEQUAL_FOLDS_NOTE,
    format_backend,
    format_blend_weight,
    format_mean_score,
    format_p_value,
    format_score,
    get_blend_name,
    has_unequal_fold_counts,
)
from pairfold.report.model_styles import ModelStyles
from pairfold.report.ranking import select_main_pairs
from pairfold.report.result_schema import PairEntry, get_weighted_blend
from pairfold.report.sections.intervals import (
    LABEL_WIDTH,
    MARGIN_BAND_STYLE,
    draw_forest_plot,
    format_difference_label,
    make_estimate,
)

MAX_FOLDS = 50  # lines in the plot of fold scores


def sections(styles: ModelStyles) -> Iterator[Section]:
    """Yield the sections that compare the finished models of `styles`."""
    if not styles.ranked:
        return
    pairs = [pair for pair in select_main_pairs(styles.result) if pair["a"] in styles.plotted]
    blocks: list[Block] = [_build_models_table(styles.plotted, styles, includes_blend=True)]
    if pairs:
        blocks.append(_plot_differences(pairs, styles))
    yield Section("The comparison", blocks)
    if others := [name for name in styles.ranked if name not in styles.plotted]:
        yield Section(f"The other {len(others)} models", [_build_models_table(others, styles)], folded=True)
    if pairs:
        yield Section("The differences in numbers", [_build_differences_table(pairs, styles)], folded=True)
    plots = [_plot_score_against_time(styles), _plot_fold_scores(styles)]
    yield Section("Cost and consistency", plots, legend=styles.legend(styles.ranked))


def _build_models_table(names: list[str], styles: ModelStyles, *, includes_blend: bool = False) -> Table:
    """Return the table of the models in `names`. With `includes_blend`, the blend is its last row."""
    result, blend = styles.result, get_weighted_blend(styles.result)
    rows: list[dict[str, str | Swatch]] = [
        {
            "#": styles.format_rank(name),
            "model": styles.make_swatch(name),
            "kind": styles.models[name]["kind"],
            "score": format_mean_score(name, result),
            "seconds": f"{styles.models[name]['seconds']:,.1f}",
            "folds": str(len(styles.models[name]["scores"])),
            "seeds": str(len(styles.report_data.jobs[name])),
            "backend": format_backend(name, result),
            "weight": format_blend_weight(name, result),
        }
        for name in names
    ]
    caption = (
        f"A model that sees no features scores {format_score(result['chance'], result)}. "
        "Seconds are a model's own, summed over the folds."
    )
    header = ["#", "model", "kind", "score", "seconds"]
    if blend:
        header.append("weight")
    if has_unequal_fold_counts(result):
        header.append("folds")
        caption += f" {UNEQUAL_FOLDS_NOTE}"
    if result.get("replicates"):
        header.append("seeds")
        caption += " Scores and seconds are means over the seeds, and ± is the standard deviation."
    if any(row["backend"] for row in rows):
        header.append("backend")
    if blend and includes_blend:
        score, n_folds = format_score(blend["mean"], result), str(len(blend["scores"]))
        rows.append({"model": get_blend_name(result), "kind": "ensemble", "score": score, "folds": n_folds})
        caption += " The blend averages the models by weight. Each row is scored with weights that other rows chose."
    cells = [[row.get(column, "") for column in header] for row in rows]
    return Table(f"Mean {styles.score_label}", header, cells, caption, text_columns=[1])


def _plot_differences(pairs: list[PairEntry], styles: ModelStyles) -> Plot:
    """Plot the score differences of `pairs` with their intervals and the margin."""
    result, verdict = styles.result, styles.result["verdict"]
    title = "Paired differences"
    if len({pair["b"] for pair in pairs}) == 1:
        title += f" from {styles.get_display_name(pairs[0]['b'])}"
        labels = [styles.get_short_name(pair["a"], LABEL_WIDTH) for pair in pairs]
    else:
        width = (LABEL_WIDTH - len(" minus ")) // 2
        labels = [" minus ".join(styles.get_short_name(pair[key], width) for key in ("a", "b")) for pair in pairs]
    estimates = [make_estimate(pair, label, styles) for pair, label in zip(pairs, labels, strict=True)]
    axes = draw_forest_plot(estimates, format_difference_label(styles), styles)

    caption = "The mean difference on the same folds, with its 95 % interval."
    margin = verdict["margin"] if verdict else result["margin"]
    if not isinstance(margin, str):  # a percentage refers to the verdict's baseline, so it needs a verdict
        axes.axvspan(-margin, margin, **MARGIN_BAND_STYLE)
        caption += f" The band is the margin: a difference under {format_score(margin, result)} is too small to matter."
    if verdict and len(styles.ranked) > 2:
        caption += " The verdict's own interval is wider where several models are in contention."
    return plot(axes, title, caption)


def _build_differences_table(pairs: list[PairEntry], styles: ModelStyles) -> Table:
    """Return the table of the score differences, intervals and p-values of `pairs`."""
    rows = [
        [
            f"{styles.get_display_name(pair['a'])} minus {styles.get_display_name(pair['b'])}",
            *(format_score(pair[key], styles.result, signed=True) for key in ("diff", "low", "high")),
            format_p_value(pair["p"]),
        ]
        for pair in pairs
    ]
    header = ["pair", "difference", "low", "high", "p"]
    return Table(f"The {format_difference_label(styles)}, with 95 % intervals", header, rows)


def _plot_score_against_time(styles: ModelStyles) -> Plot:
    """Plot the mean score of each finished model in `styles` against its time."""
    names = styles.sort_for_drawing(styles.ranked)
    seconds = [max(styles.models[name]["seconds"], 1e-3) for name in names]
    means = [styles.models[name]["mean"] for name in names]
    axes = new_axes("seconds, all folds (log scale)", styles.score_label)
    draw_points(axes, seconds, means, [styles.colour(name) for name in names], 90)
    limits = (min(seconds) / 1.6, max(seconds) * 1.6)
    set_log_scale(axes, "x", limits)
    axes.set(xlim=limits, ymargin=0.12)

    use_names = _has_room_for_names(styles)
    labels = [
        truncate_text(styles.get_display_name(name), 24) if use_names else styles.format_rank(name)
        for name in styles.featured
    ]
    points = dict(zip(names, zip(seconds, means, strict=True), strict=True))
    _annotate_points(axes, labels, [points[name] for name in styles.featured])
    caption = "" if use_names else "Numbers are ranks in the table of models."
    if has_unequal_fold_counts(styles.result):
        caption = f"{caption} {UNEQUAL_FOLDS_NOTE}".lstrip()
    return plot(axes, "Score against time", caption)


def _has_room_for_names(styles: ModelStyles) -> bool:
    """Return whether the names of the plotted models in `styles` fit side by side in a plot."""
    return len(styles.plotted) * max(cell_len(styles.get_display_name(name)) + 1 for name in styles.plotted) <= 50


def _annotate_points(axes: Axes, labels: list[str], points: list[tuple[float, float]]) -> None:
    """Put each of `labels` to the right or left of its point in `points`. One that fits on neither is omitted."""
    axes.autoscale_view()
    positions = (axes.transScale + axes.transLimits).transform(points)  # in axes coordinates, from 0 to 1
    occupied = [(x - 0.01, x + 0.01, y) for x, y in positions]
    for label, point, (x, y) in zip(labels, points, positions, strict=True):
        width = 0.02 + 0.022 * cell_len(label)
        for alignment, offset, start, end in (("left", 7, x + 0.02, x + width), ("right", -7, x - width, x - 0.02)):
            overlaps = any(
                left < end and start < right and abs(y - other_y) < 0.06 for left, right, other_y in occupied
            )
            if not overlaps and start > 0 and end < 1:
                axes.annotate(label, point, (offset, 0), textcoords="offset points", ha=alignment, va="center")
                occupied.append((start, end, y))
                break


def _plot_fold_scores(styles: ModelStyles) -> Plot:
    """Plot each fold's scores as a line across the models in `styles`, with a bar at each model's mean."""
    names, excluded_folds = styles.plotted, styles.result["folds_left_out"]
    by_fold = zip_longest(*(styles.models[name]["scores"] for name in names))  # some may have had further repeats
    scores = np.array([row for fold, row in enumerate(by_fold) if fold not in excluded_folds], float)
    n_folds, x = len(scores), np.arange(len(names))
    scores = scores[select_evenly_spaced(n_folds, MAX_FOLDS)]  # (folds, models)

    use_names = _has_room_for_names(styles)
    axes = new_axes("" if use_names else "rank in the table of models", styles.score_label)
    lines = [np.column_stack([x, row])[~np.isnan(row)] for row in scores]
    axes.add_collection(LineCollection(lines, colors=GREY, linewidths=0.7, alpha=0.7))
    for index, name in enumerate(names):
        if name in styles.featured:
            axes.plot([index] * len(scores), scores[:, index], ".", color=styles.colour(name), alpha=0.7, mew=0, ms=8)
    means, colours = [styles.models[name]["mean"] for name in names], [styles.colour(name) for name in names]
    axes.hlines(means, x - 0.22, x + 0.22, colours, linewidth=3, zorder=3)
    ticks = select_evenly_spaced(len(names), 10)
    labels = [
        truncate_text(styles.get_display_name(name), 50) if use_names else styles.format_rank(name) for name in names
    ]
    axes.set_xticks(ticks, [labels[tick] for tick in ticks])
    axes.set_xlim(-0.5, len(names) - 0.5)
    axes.grid(False, axis="x")

    caption = "A bar is a model's mean."
    if len(names) > 1:
        caption += " A line joins one fold across the models: parallel lines mean a consistent difference."
    if n_folds > len(scores):
        caption += f" {len(scores)} of {n_folds} folds are drawn."
    return plot(axes, "Fold by fold", caption)
