"""The caveats of a run's result: warnings, and notes on the limits of its scores and verdict."""

from collections.abc import Iterator

from pairfold.report.formatting import format_list, has_unequal_fold_counts
from pairfold.report.result_schema import ModelEntry, RunResult, get_settings
from pairfold.store.model_sources import is_seed_key, remove_seed_overrides

DEBUG_WARNING = (
    "Warning: this is a debug run, of one fold and a few epochs. "
    "Its scores are not meaningful, and it gives no verdict."
)


def collect_caveats(result: RunResult) -> list[str]:
    """Return the caveats of `result`, in the order that reports show them."""
    is_debug = result["dataset"].get("debug")
    return [
        *([DEBUG_WARNING] if is_debug else []),
        *result["dataset"].get("choices", ()),
        *(f"Warning: {warning}" for warning in result["dataset"]["warnings"]),
        *([] if is_debug else _iter_budget_caveats(result)),
        *_iter_verdict_caveats(result),
        *_iter_rescoring_caveats(result),
        *_iter_model_caveats(result),
        *_iter_backend_caveats(result),
        *_iter_fold_caveats(result),
    ]


def has_warnings(result: RunResult) -> bool:
    """Return whether any caveat of `result` is a warning."""
    dataset = result["dataset"]
    return bool(dataset["warnings"] or dataset.get("debug") or result.get("only_tried")) or _is_margin_unreachable(
        result
    )


def _is_margin_unreachable(result: RunResult) -> bool:
    """Return whether the verdict's margin in `result` exceeds the range of a metric whose scores are at most 1."""
    verdict = result["verdict"]
    return verdict is not None and not result["scale"]["has_units"] and verdict["margin"] > 1


def _iter_budget_caveats(result: RunResult) -> Iterator[str]:
    """Yield a caveat for each override that would give an undertrained model of `result` a larger budget."""
    models_by_override: dict[str, list[str]] = {}
    for name, setting in get_settings(result).items():
        jobs = [job for job in setting.get("models", [name]) if job not in result["only_tried"]]
        if override := next(filter(None, (_find_budget_override(result["models"][job], result) for job in jobs)), None):
            if len(get_settings(result)) > 1 and jobs[0] not in result["swept"]:
                override = f"models.{name}.{override}"
            models_by_override.setdefault(override, []).append(name)
    for override, names in models_by_override.items():
        yield f"Still improving when the training budget ended: {format_list(names)}. For more, add {override}"


def _find_budget_override(model: ModelEntry, result: RunResult) -> str | None:
    """Return the override for a larger budget, if `model` was still improving in at least half of its folds."""
    overrides = [override for override in model.get("wants_more", ()) if override]
    if not overrides or 2 * len(overrides) < len(model["scores"]) or model.get("leaky"):
        return None
    can_improve = result["scale"]["has_units"] or model["mean"] < 1
    return overrides[0] if can_improve else None


def _iter_verdict_caveats(result: RunResult) -> Iterator[str]:
    """Yield the caveats on the verdict of `result`, and on the repeats that it requested."""
    if verdict := result["verdict"]:
        if _is_margin_unreachable(result):
            yield f"Warning: no gain can reach a margin of {verdict['margin']:g}. A percentage needs its %."
        yield "The verdict holds for these models, with this budget, on these data."
        if verdict["may_tip"]:
            yield (
                "`predict` averages each model's folds, which helps some models more than others. "
                "Here that could change the verdict; cv.repeats=2 measures it."
            )
    if has_unequal_fold_counts(result):
        yield (
            "Only the models still in contention got further repeats, so the means are over different numbers of "
            "folds. A pair uses the folds that both have."
        )


def _iter_rescoring_caveats(result: RunResult) -> Iterator[str]:
    """Yield the caveats on a `result` that was recomputed after training."""
    for path, outcome in result["judged_anew"].items():
        stored = f" Its stored verdict, {outcome}, stays in its result.json." if outcome else ""
        yield f"{path} was made by an earlier version, and is re-evaluated here with the current paired test.{stored}"
    changed_settings = result["chosen_afterwards"]
    if result["scale"]["rests_on_cut"] and "metric" in changed_settings:
        yield (
            f"The decision thresholds were not tuned for {result['scale']['label']}, which may understate the models. "
            f"`pairfold reproduce RUN metric={result['metric']}` tunes them."
        )
    if changed_settings:
        verb = "was" if len(changed_settings) == 1 else "were"
        yield f"The {' and '.join(changed_settings)} {verb} chosen afterwards, with the scores already known."


def _iter_model_caveats(result: RunResult) -> Iterator[str]:
    """Yield the caveats on replicated, swept, merged, `fast_dev_run` and leaky models in `result`."""
    if result["replicates"]:
        yield (
            "Seeds are replicates: a score is their mean ± standard deviation, each interval includes their variance, "
            "and `predict` averages them."
        )
    if not all(is_seed_key(key) for values in result["swept"].values() for key in values):
        yield (
            "The best job of a sweep is selected on the test sets, so its score is optimistic. "
            "For an unbiased estimate, tune inside the folds with tune.trials=N."
        )
    for name, setting in get_settings(result).items():
        labels = result["merged"].get(setting.get("models", [name])[0], [])
        if len(jobs := list(dict.fromkeys(map(remove_seed_overrides, labels)))) > 1:
            yield f"{name} was trained once for these jobs, which are the same model: {format_list(jobs, 12, '; ')}."
    if names := result["only_tried"]:
        yield f"Warning: trainer.fast_dev_run stopped {format_list(names)} at once. Such a score is not meaningful."
    if names := [name for name, model in get_settings(result).items() if model.get("leaky")]:
        yield f"LEAKY: {format_list(names)} selected the epoch on the test set, and so enters no verdict."


def _iter_backend_caveats(result: RunResult) -> Iterator[str]:
    """Yield each recorded reason for which nets of `result` trained through the Lightning backend."""
    models_by_reason: dict[str, list[str]] = {}
    for name, setting in get_settings(result).items():
        reasons = result["models"][setting.get("models", [name])[0]].get("backend_reason", ())
        if reason := next(filter(None, reasons), None):
            models_by_reason.setdefault(reason, []).append(name)
    for reason, names in models_by_reason.items():
        yield f"{format_list(names)} trained through Lightning: {reason}."


def _iter_fold_caveats(result: RunResult) -> Iterator[str]:
    """Yield the caveats on undefined scores and on time-ordered folds in `result`."""
    design = result["design"]
    if excluded_folds := result["folds_left_out"]:
        yield (
            f"{result['scale']['label']} is undefined on {len(excluded_folds)} of {len(design['n_score'])} folds, "
            "whose test sets hold a single class or value. They are left out for every model."
        )
    if design["by_time"] and design["n_splits"] > 1:
        yield "Folds follow time. The interval allows for the drift between them, but not for a sudden change."
