"""Describe how a reproduction of a saved config differs from the original run."""

from collections.abc import Sequence
from itertools import zip_longest

from pairfold.files import is_valid_file, read_json
from pairfold.report.data_changes import describe_data_changes, describe_untested_calendars
from pairfold.spec.tree import iter_leaves
from pairfold.store.run_directory import RunDirectory


def describe_differences(original: RunDirectory, reproduction: RunDirectory) -> list[str] | None:
    """Return a line for each difference between `original` and `reproduction`, or None if `original` has no scores."""
    if not any(_has_scores(original, model) or original.read_error(model) for model in original.spec.models):
        return None
    lines = []
    for model in original.spec.models:
        if difference := _describe_model_difference(original, reproduction, model):
            line = f"{model}: {difference}"
            if changes := original.find_method_changes(model):
                line += f" Its method changed: {'; '.join(changes)}."
            lines.append(line)
    if lines and is_valid_file(original.path / "data.json"):
        lines += describe_data_changes(original.data, reproduction.data)
        lines += describe_untested_calendars(original.data, reproduction.data)
        if original.data["folds_id"] != reproduction.data["folds_id"]:
            lines.append("The folds differ.")
        old, new = original.data["environment"], reproduction.data["environment"]
        changes = [f"{key} was {old.get(key)} and is {new[key]}" for key in new if old.get(key) != new[key]]
        lines.append(f"Environment: {'; '.join(changes) or 'the same versions, device and commit'}.")
    return lines


def _describe_model_difference(original: RunDirectory, reproduction: RunDirectory, model: str) -> str | None:
    """Return the first difference in the scores of `model` between `original` and `reproduction`, if any."""
    if original.is_finished(model) and not _has_scores(original, model):
        return f"{original.get_model_directory(model) / 'scores.json'} is damaged."
    if original.is_finished(model) != reproduction.is_finished(model):
        return f"it finished only in the {'original' if original.is_finished(model) else 'reproduction'}."
    if not original.is_finished(model):
        return None

    old, new = (read_json(run.get_model_directory(model) / "scores.json") for run in (original, reproduction))
    metric, tolerance = original.spec.metric_info.name, original.capabilities.score_tolerance
    old_scores, new_scores = old["scores"][metric], new["scores"][metric]
    if is_valid_file(path := original.path / "result.json"):  # prefer the scores that were reported
        old_scores = read_json(path)["models"].get(model, {}).get("scores", old_scores)
    if len(old_scores) != len(new_scores):
        return f"it had {len(old_scores)} folds and has {len(new_scores)}."
    if deviations := _find_deviations(old_scores, new_scores, tolerance):
        return f"{metric} differs on {len(deviations)} of {len(old_scores)} folds, by up to {max(deviations):.3g}."

    new_leaves = dict(iter_leaves({"scores": new["scores"], "probes": new["probes"]}))
    for key, values in iter_leaves({"scores": old["scores"], "probes": old["probes"]}):
        is_score_list = isinstance(values, list) and not key.endswith("without_blocks")
        if is_score_list and _find_deviations(values, new_leaves.get(key, ()), tolerance):
            return "other metrics or probes differ."
    return None


def _find_deviations(
    old_scores: Sequence[float | None], new_scores: Sequence[float | None], tolerance: float
) -> list[float]:
    """Return the absolute differences that exceed the relative `tolerance`, or where only one score is undefined."""
    deviations = []
    for old, new in zip_longest(old_scores, new_scores):
        deviation = abs((old or 0) - (new or 0))
        if deviation > tolerance * abs(old or 0) or (old is None) != (new is None):
            deviations.append(deviation)
    return deviations


def _has_scores(directory: RunDirectory, model: str) -> bool:
    """Return whether `model` has a valid `scores.json` in `directory`."""
    return is_valid_file(directory.get_model_directory(model) / "scores.json")
