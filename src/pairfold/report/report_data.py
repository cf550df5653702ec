"""`ReportData`, the input of every report. Loading it imports no torch and trains nothing."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from pairfold.errors import InputError, format_suggestion
from pairfold.files import is_valid_file, read_json
from pairfold.report.build_result import build_result
from pairfold.report.ranking import find_advised_model
from pairfold.report.result_schema import BLEND, MetricEntry, ModelEntry, OverridableSetting, RunResult, get_settings
from pairfold.spec.metric_info import MetricInfo, get_metric_info
from pairfold.spec.model import ModelSpec
from pairfold.stats.verdict import get_default_margin
from pairfold.store.model_sources import ModelSource, assign_job_names
from pairfold.store.run_directory import RunDirectory


@dataclass
class ReportData:
    """The result of one run, or of several runs on the same data and folds, with the location of their files."""

    result: RunResult  # the contents of `result.json`
    directories: list[RunDirectory]
    sources: dict[str, ModelSource]  # by the job's name in `result["models"]`
    is_stored: bool = False  # whether `result` was read from the run's `result.json`, and not recomputed

    @classmethod
    def from_directories(
        cls, directories: list[RunDirectory], metric: str | MetricInfo | None = None, margin: float | str | None = None
    ) -> "ReportData":
        """Load the runs in `directories`, and compare their models by `metric` and `margin`.

        Both default to the first run's. A single run keeps its stored result, unless one of the two is changed.
        """
        _require_paired_runs(directories, metric)
        metric_info = _resolve_metric(directories[0], metric)
        default_margin = _get_planned_margin(directories[0], metric_info, get_default_margin(metric_info))
        if margin is None:
            margin = default_margin
        elif margin == "auto":
            margin = get_default_margin(metric_info)

        changed_settings: list[OverridableSetting] = []
        if any(metric_info.name != directory.spec.metric_info.name for directory in directories):
            changed_settings.append("metric")
        if any(margin != _get_planned_margin(directory, metric_info, default_margin) for directory in directories):
            changed_settings.append("margin")

        sources = assign_job_names(directories)
        stored = _load_stored_result(directories[0]) if len(directories) == 1 and not changed_settings else None
        return cls(
            result=stored or build_result(directories, sources, metric_info, margin, changed_settings),
            directories=directories,
            sources=sources,
            is_stored=stored is not None,
        )

    @cached_property
    def jobs(self) -> dict[str, list[str]]:
        """The jobs of each compared model, one for each seed."""
        return {name: setting.get("models", [name]) for name, setting in get_settings(self.result).items()}

    @cached_property
    def specs(self) -> dict[str, ModelSpec]:
        """The spec of each compared model, which is that of its first seed."""
        first_sources = {name: self.sources[jobs[0]] for name, jobs in self.jobs.items()}
        return {name: directory.spec.models[model] for name, (directory, model) in first_sources.items()}

    @cached_property
    def model_directories(self) -> dict[str, Path]:
        """The directory of each compared model, which is that of its first seed."""
        return {name: self.get_job_directory(jobs[0]) for name, jobs in self.jobs.items()}

    def get_job_directory(self, job: str) -> Path:
        """Return the directory that holds the files of `job`."""
        directory, model = self.sources[job]
        return directory.get_model_directory(model)

    def get_first_job(self, name: str) -> ModelEntry:
        """Return the entry of the first seed of the compared model `name`."""
        return self.result["models"][self.jobs[name][0]]

    @property
    def failed_models(self) -> list[str]:
        """The compared models that failed or are unfinished, with any of their seeds."""
        return [name for name, model in get_settings(self.result).items() if "error" in model]

    @property
    def recommended_model(self) -> str | None:
        """The model that the verdict recommends, or without a verdict, the best one that is not leaky."""
        return find_advised_model(self.result)

    def resolve_prediction_models(self, name: str | None) -> dict[str, float]:
        """Return the jobs whose predictions are averaged for `name`, with their weights.

        A setting's seeds share its weight equally. A model without weight in the blend is left out.
        """
        weights = self._get_blend_weights().items() if self.is_blend(name) else [(name, 1.0)]
        settings = [(self.resolve_jobs(model), weight) for model, weight in weights]
        return {job: weight / len(jobs) for jobs, weight in settings for job in jobs}

    def is_blend(self, name: str | None) -> bool:
        """Return whether `name` selects the verdict's blend, and not a model of that name."""
        return name == BLEND and BLEND not in self.jobs

    def resolve_jobs(self, name: str | None) -> list[str]:
        """Return the jobs of the setting or job with this `name` or display name, if it can predict.

        The default is the recommended model.
        """
        name = name or self.recommended_model
        if not name:
            cause = "see `pairfold resume`" if self.failed_models else "a leaky one never does"
            raise InputError(f"{self.directories[0].path} has no finished model that may predict; {cause}.")
        by_display_name = {shown: model for model, shown in self.result["dataset"].get("shown_as", {}).items()}
        name = by_display_name.get(name, name)
        entries = {**self.result["models"], **get_settings(self.result)}
        if name not in entries:
            raise InputError(f"This run has no model '{name}'. {format_suggestion(name, {**self.jobs, **entries})}")
        if entries[name].get("leaky"):
            raise InputError(f"{name} is leaky: it selects its epoch on the test set, and never serves predictions.")
        if "error" in entries[name]:
            raise InputError(f"{name} has no result in this run: {entries[name]['error']}")
        return self.jobs.get(name, [name])

    def _get_blend_weights(self) -> dict[str, float]:
        """Return the positive weights of the verdict's blend. Raise `InputError` if there is none."""
        verdict = self.result["verdict"]
        if not verdict or not (blend := verdict.get("blend")):
            raise InputError(
                "This run's verdict has no blend, which takes a finished net and baseline; "
                "if the run is from an older release, `pairfold reproduce` it."
            )
        weights = blend.get("weights") or dict.fromkeys(blend["models"], 1 / len(blend["models"]))
        return {model: weight for model, weight in weights.items() if weight}


def _require_paired_runs(directories: list[RunDirectory], metric: str | MetricInfo | None) -> None:
    """Raise unless `directories` share their folds, and also their metric if `metric` is not given."""
    first, *others = directories
    for other in others:
        # With cv.repeats=auto, runs on the same folds can stop after different numbers of repeats.
        is_adaptive = "auto" in (first.spec.cv.repeats, other.spec.cv.repeats)
        has_same_start = first.data["first_repeat_id"] == other.data["first_repeat_id"]
        if other.data["folds_id"] != first.data["folds_id"] and not (is_adaptive and has_same_start):
            raise InputError(
                f"{first.path} and {other.path} have the same data but different folds, so their scores "
                f"cannot be paired (cv has {first.spec.cv} and {other.spec.cv}). Report them one at a time."
            )
        if not metric and (other.spec.metric != first.spec.metric or first.spec.metric_info.name == "own_metric"):
            raise InputError(f"{first.path} and {other.path} use different metrics. Choose one with metric=...")


def _resolve_metric(directory: RunDirectory, metric: str | MetricInfo | None) -> MetricInfo:
    """Return the `MetricInfo` of `metric`, which must suit the task of `directory` and defaults to its metric."""
    if isinstance(metric, MetricInfo):
        return metric
    if metric in (None, directory.spec.metric_info.name):
        return directory.spec.metric_info
    metric_info = get_metric_info(str(metric))
    directory.task.require_metric(metric_info.name)
    return metric_info


def _get_planned_margin(directory: RunDirectory, metric_info: MetricInfo, default: float | str) -> float | str:
    """Return the configured margin of `directory` if it was trained with `metric_info`, and else `default`."""
    return directory.spec.margin if metric_info.name == directory.spec.metric_info.name else default


def _load_stored_result(directory: RunDirectory) -> RunResult | None:
    """Return `result.json` of `directory`, or None if it is damaged or does not match the models' files."""
    path = directory.path / "result.json"
    if not is_valid_file(path):
        return None
    result: RunResult = read_json(path)
    if result.get("models", {}).keys() != directory.spec.models.keys():
        return None
    if not all(_matches_model_files(entry, directory, model) for model, entry in result["models"].items()):
        return None
    result["scale"] = cast(MetricEntry, directory.spec.metric_info.to_json())
    return result


def _matches_model_files(entry: ModelEntry, directory: RunDirectory, model: str) -> bool:
    """Return whether `entry` has the error of `model` in `directory`, or its scores within float32 rounding."""
    if not directory.is_finished(model):
        error = directory.read_error(model)
        return bool(error) and entry.get("error") == error
    by_metric = read_json(directory.get_model_directory(model) / "scores.json")["scores"]
    reported = np.array(entry.get("scores", ()), float)
    on_disk = np.array(by_metric[directory.spec.metric_info.name], float)
    return reported.shape == on_disk.shape and np.allclose(reported, on_disk, rtol=1e-6, atol=0, equal_nan=True)
