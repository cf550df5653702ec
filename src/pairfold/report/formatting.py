"""Number formats, labels and sentences that the terminal report and the HTML report share."""

import math

from pairfold.report.result_schema import BLEND, RunResult, get_settings, get_weighted_blend

UNEQUAL_FOLDS_NOTE = "The means are over different numbers of folds; a pair uses the folds that both models have."


def format_score(value: float, result: RunResult, *, signed: bool = False) -> str:
    """Format a score or score difference `value` with the same number of decimals as all others in `result`.

    That is three decimals, or for a metric with units, about four significant digits of the smallest mean.
    """
    if not abs(value) < 1e15:
        return f"{value:.3g}"
    decimals = 3
    if result["scale"]["has_units"]:
        means = [model["mean"] for model in get_settings(result).values() if "mean" in model]
        smallest = min(map(abs, [result["chance"], *means]))
        decimals = min(12, max(0, 3 - math.floor(math.log10(smallest or 1))))
    return f"{value:{'+' if signed else ''},.{decimals}f}"


def format_std(name: str, result: RunResult) -> str:
    """Format the standard deviation of the model `name` in `result` as " ± 0.004", or return "" for a single seed."""
    std = get_settings(result)[name].get("std")
    return "" if std is None else f" ± {format_score(std, result)}"


def format_mean_score(name: str, result: RunResult) -> str:
    """Format the mean score of the model `name` in `result`, with any standard deviation over its seeds."""
    return format_score(get_settings(result)[name]["mean"], result) + format_std(name, result)


def format_backend(name: str, result: RunResult) -> str:
    """Return the backend that trained the model `name` of `result`, or "" unless it is a net that recorded it."""
    is_stacked = get_settings(result)[name].get("stacked")
    return {True: "stacked", False: "Lightning", None: ""}[is_stacked]


def format_blend_weight(name: str, result: RunResult) -> str:
    """Format the weight of the model `name` in the blend of `result`, or return "" if it is not a candidate."""
    blend = get_weighted_blend(result)
    weight = blend["weights"].get(name) if blend else None
    if weight is None:
        return ""
    return "<0.01" if 0 < weight < 0.005 else f"{weight:.2f}"


def get_blend_name(result: RunResult) -> str:
    """Return the name of the blend's row in a table of `result`, which differs from that of any model."""
    return f"({BLEND})" if BLEND in get_settings(result) else BLEND


def has_unequal_fold_counts(result: RunResult) -> bool:
    """Return whether the mean scores of the models of `result` are over different numbers of folds."""
    return len({len(model["scores"]) for model in get_settings(result).values() if "scores" in model}) > 1


def format_p_value(p: float) -> str:
    """Format `p` with three decimals, or as "<0.001"."""
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def get_display_name(name: str, result: RunResult) -> str:
    """Return the name that reports show for the model `name` of `result`, with a suffix if it is leaky."""
    display_name = result["dataset"].get("shown_as", {}).get(name, name)
    return f"{display_name} (LEAKY)" if get_settings(result)[name].get("leaky") else display_name


def format_score_label(result: RunResult, lower_is_better_suffix: str = " (lower is better)") -> str:
    """Return the label of the metric of `result`, followed by `lower_is_better_suffix` for an error metric."""
    label = result["scale"]["label"]
    if result["dataset"].get("weighted"):
        label = f"weighted {label}"
    if result["scale"]["sign"] < 0:
        label += lower_is_better_suffix
    return label


def describe_probe(probe: str, result: RunResult) -> str:
    """State which model of `result` degraded most under `probe`, and for which models the loss is significant."""
    effects, sign = result["probes"][probe], result["scale"]["sign"]
    worst_model = min(effects, key=lambda model: sign * effects[model]["change"])
    worst = effects[worst_model]
    condition = f"With {result['about_probes'].get(probe, probe)}"
    if levels := worst.get("levels"):
        condition += f" ({next(iter(levels))})"
    if sign * worst["change"] >= 0:
        return f"{condition}, no model degraded."

    change, low, high = (format_score(worst[key], result, signed=True) for key in ("change", "low", "high"))
    significant = [
        get_display_name(model, result)
        for model, effect in effects.items()
        if max(sign * effect["low"], sign * effect["high"]) < 0
    ]
    detail = f"The loss is significant for {format_list(significant)}." if significant else "No loss is significant."
    return f"{condition}, {get_display_name(worst_model, result)} degraded most: {change} ({low} to {high}). {detail}"


def format_list(names: list[str], limit: int = 6, separator: str = ", ") -> str:
    """Join the first `limit` of `names` with `separator`, and count the rest."""
    text = separator.join(names[:limit])
    return f"{text} and {len(names) - limit} more" if len(names) > limit else text
