"""Build the contents of `result.json` from stored scores: the paired tests, the probe effects and the verdict."""

from dataclasses import asdict
from itertools import combinations
from typing import Any, cast

import numpy as np

from pairfold.files import is_valid_file, read_json
from pairfold.report.caveats import collect_caveats
from pairfold.report.ranking import find_advised_model, rank_non_leaky_models
from pairfold.report.result_schema import (
    BLEND,
    AdvisedEntry,
    BlendEntry,
    CvEntry,
    DatasetEntry,
    MetricEntry,
    ModelEntry,
    Outcome,
    OverridableSetting,
    PairEntry,
    ProbeEntry,
    RunResult,
    SettingEntry,
    SizePairEntry,
    VerdictEntry,
)
from pairfold.report.verdict_text import describe_advised_score, describe_verdict
from pairfold.spec.calls import thaw
from pairfold.spec.metric_info import MetricInfo
from pairfold.spec.model import NetSpec
from pairfold.spec.run import RUN_FORMAT
from pairfold.stats.fold_scores import FoldScores
from pairfold.stats.paired import PairedTest
from pairfold.store.model_sources import ModelSource, remove_seed_overrides
from pairfold.store.run_directory import RunDirectory
from pairfold.store.scores import StoredScores

ModelScores = dict[str, FoldScores]  # by the name of a job, or of a setting
ProbeScores = dict[str, ModelScores]  # by probe variant, which is PROBE or PROBE@LEVEL

UNFINISHED_MESSAGE = "it has not finished; continue it with `pairfold resume`"


def build_result(
    directories: list[RunDirectory],
    sources: dict[str, ModelSource],
    metric_info: MetricInfo,
    margin: float | str,
    changed_settings: list[OverridableSetting],
) -> RunResult:
    """Compare the models in `sources`, which come from `directories`, by `metric_info` and `margin`.

    `changed_settings` names those of the two that differ from what the runs were trained with.
    """
    stored = StoredScores(sources, metric_info)
    test, data, run_spec = stored.paired_test, stored.data, stored.reference_run.spec
    job_scores = {
        name: stored.load_fold_scores(name)
        for name, (directory, model) in sources.items()
        if directory.has_all_repeats(model)
    }
    scores = stored.average_replicates(job_scores)
    models = {name: _build_model_entry(source, job_scores.get(name), test) for name, source in sources.items()}
    replicates = {
        name: _build_setting_entry({job: models[job] for job in jobs}, scores.get(name), test)
        for name, jobs in stored.settings.items()
        if len(stored.settings) < len(sources)
    }
    nets_first = sorted(scores, key=lambda name: stored.get_spec(name).kind == "baseline")
    probe_scores = _load_probe_scores(stored, {name: sources[name] for name in job_scores})
    is_debug = data["dataset"].get("debug")
    verdict = None if is_debug else _decide_verdict(directories, stored, scores, margin)

    result: RunResult = {
        "format": RUN_FORMAT,
        "dataset": _add_setting_display_names(data["dataset"], stored),
        "metric": metric_info.name,
        "scale": cast(MetricEntry, metric_info.to_json()),
        "margin": margin,
        "chance": stored.dummy_score,
        "models": models,
        "replicates": replicates,
        "pairs": [] if is_debug else [_compare_pair(a, b, scores, test) for a, b in combinations(nets_first, 2)],
        "verdict": verdict,
        "advised": None,
        "probes": _compute_probe_effects(probe_scores, scores, test),
        "size_gaps": _compare_by_size(verdict, probe_scores, scores, test) if verdict else [],
        "folds_left_out": np.flatnonzero(~test.is_defined).tolist(),
        "design": data["design"],
        "command": data["command"],
        "environment": data["environment"],
        "cv": cast(CvEntry, run_spec.cv.to_config() | {"repeats": len(test.is_defined) // run_spec.cv.folds}),
        "swept": {
            name: thaw(job.values)
            for name, (directory, model) in sources.items()
            if (job := directory.spec.swept.get(model))
        },
        "merged": {
            name: list(directory.spec.merged[model])
            for name, (directory, model) in sources.items()
            if model in directory.spec.merged
        },
        "only_tried": [name for name, source in sources.items() if _uses_fast_dev_run(source)],
        "chosen_afterwards": changed_settings,
        "judged_anew": {
            str(directory.path): _read_stored_outcome(directory)
            for directory in directories
            if not directory.capabilities.stores_blocks
        },
        "about_probes": {name: probe.about or name for name, probe in run_spec.probes.items()},
        "caveats": [],
    }
    # The texts describe the other keys, so they are filled in last.
    if verdict:
        can_predict_blend = BLEND not in stored.settings and _is_blend_stored(directories, changed_settings)
        verdict |= {**describe_verdict(verdict, result, can_predict_blend=can_predict_blend)}
    if not is_debug and (advised_model := find_advised_model(result)):
        result["advised"] = _build_advised_entry(advised_model, result, scores, test)
    result["caveats"] = collect_caveats(result)
    return result


def _decide_verdict(
    directories: list[RunDirectory], stored: StoredScores, scores: ModelScores, margin: float | str
) -> VerdictEntry | None:
    """Return the verdict on `scores`, still without its text, or None without both a net and a baseline."""
    comparison = stored.compare_models(scores, margin)
    if not comparison:
        return None
    if not stored.averaging and len(directories) == 1:  # recomputing these would need the custom metric's code
        stored_verdict = _read_stored_verdict(directories[0])
        comparison.averaging_gains = stored_verdict.get("lifts", {}) if stored_verdict else {}
        comparison.seed_gains = stored_verdict.get("seed_lifts", {}) if stored_verdict else {}
    decision = comparison.decide()
    blend = comparison.evaluate_blend(decision)
    verdict = cast(VerdictEntry, asdict(decision))
    verdict["blend"] = cast(BlendEntry, asdict(blend)) if blend else None
    verdict["lifts"] = comparison.averaging_gains
    if comparison.seed_gains:
        verdict["seed_lifts"] = comparison.seed_gains
    verdict["may_tip"] = comparison.can_averaging_overturn(decision)
    verdict["best_roc_auc"] = None
    if stored.metric_info.scores_labels:
        verdict["best_roc_auc"] = max(
            float(np.mean([_compute_mean_roc_auc(stored.sources[job]) for job in stored.settings[name]]))
            for name in scores
        )
    verdict["missing"] = [name for name in stored.settings if name not in scores and not stored.get_spec(name).is_leaky]
    return verdict


def _is_blend_stored(directories: list[RunDirectory], changed_settings: list[OverridableSetting]) -> bool:
    """Return whether `predict` uses the blend of `directories` as computed here, given the `changed_settings`."""
    if len(directories) > 1:
        return False
    stored_verdict = _read_stored_verdict(directories[0]) if changed_settings else None
    return not stored_verdict or "weights" in (stored_verdict.get("blend") or {})


def _build_advised_entry(name: str, result: RunResult, scores: ModelScores, test: PairedTest) -> AdvisedEntry:
    """Describe the score of the model `name`, which was selected among the non-leaky models of `result`."""
    candidates = [scores[model] for model in rank_non_leaky_models(result)]
    low, high = map(float, test.compute_selected_score_interval(scores[name], candidates))
    mean = test.compute_mean_score(scores[name])
    sentence = describe_advised_score(name, mean, low, high, result)
    return {"model": name, "mean": mean, "low": low, "high": high, "sentence": sentence}


def _compare_pair(a: str, b: str, scores: ModelScores, test: PairedTest) -> PairEntry:
    """Run the paired `test` on the `scores` of the models `a` and `b`."""
    return cast(PairEntry, {"a": a, "b": b, **test.compute_difference(scores[a], scores[b]).to_json()})


def _build_model_entry(source: ModelSource, fold_scores: FoldScores | None, test: PairedTest) -> ModelEntry:
    """Describe the model at `source`. `fold_scores` is None if it failed or is unfinished."""
    directory, model = source
    spec = directory.spec.models[model]
    entry: ModelEntry = {"kind": "baseline" if spec.kind == "baseline" else "net"}
    if spec.is_leaky:
        entry["leaky"] = True
    if fold_scores is None:
        return entry | {"error": directory.read_error(model) or UNFINISHED_MESSAGE}
    record = _read_scores_file(source)
    return entry | {
        "scores": _list_scores(fold_scores),
        "mean": test.compute_mean_score(fold_scores),
        "seconds": sum(record["fold_seconds"]),
        **record["details"],
    }


def _build_setting_entry(jobs: dict[str, ModelEntry], fold_scores: FoldScores | None, test: PairedTest) -> SettingEntry:
    """Describe the setting that consists of `jobs`. `fold_scores` is None if any of them failed or is unfinished."""
    entries = list(jobs.values())
    entry: SettingEntry = {"kind": entries[0]["kind"], "models": list(jobs)}
    if entries[0].get("leaky"):
        entry["leaky"] = True
    if fold_scores is None:
        name, error = next((name, job["error"]) for name, job in jobs.items() if "error" in job)
        return entry | {"error": f"{name}: {error}" if len(jobs) > 1 else error}
    entry |= {
        "scores": _list_scores(fold_scores),
        "mean": test.compute_mean_score(fold_scores),
        "std": fold_scores.compute_seed_std(np.flatnonzero(test.is_defined[: len(fold_scores)])),
        "seconds": sum(job["seconds"] for job in entries) / len(jobs),
    }
    if all("epochs" in job for job in entries):
        entry["epochs"] = [
            round(sum(fold) / len(jobs)) for fold in zip(*(job["epochs"] for job in entries), strict=False)
        ]
    if all("stacked" in job for job in entries):
        entry["stacked"] = all(job["stacked"] for job in entries)
    return entry


def _list_scores(fold_scores: FoldScores) -> list[float | None]:
    """Return the score of each fold of `fold_scores`, with None where it is undefined."""
    return [None if np.isnan(score) else score for score in fold_scores.scores.tolist()]


def _add_setting_display_names(dataset: DatasetEntry, stored: StoredScores) -> DatasetEntry:
    """Return `dataset` with an entry in `shown_as` for each setting of `stored` whose jobs have one."""
    display_names = dataset.get("shown_as", {})
    by_setting = {
        name: remove_seed_overrides(display_name)
        for job, display_name in display_names.items()
        if (name := remove_seed_overrides(job)) in stored.settings
    }
    return dataset | {"shown_as": display_names | by_setting} if by_setting else dataset


def _uses_fast_dev_run(source: ModelSource) -> bool:
    """Return whether the model at `source` is a net with `trainer.fast_dev_run`."""
    directory, model = source
    spec = directory.spec.models[model]
    return isinstance(spec, NetSpec) and bool(spec.trainer.flags.get("fast_dev_run"))


def _read_scores_file(source: ModelSource) -> dict[str, Any]:
    """Read `scores.json` of the model at `source`."""
    directory, model = source
    return read_json(directory.get_model_directory(model) / "scores.json")


def _compute_mean_roc_auc(source: ModelSource) -> float:
    """Return the mean ROC AUC of the model at `source`, or 0.5 if it is undefined on every fold."""
    defined = [score for score in _read_scores_file(source)["scores"]["roc_auc"] if score is not None]
    return float(np.mean(defined)) if defined else 0.5


def _read_stored_verdict(directory: RunDirectory) -> VerdictEntry | None:
    """Return the verdict in `result.json` of `directory`, if that file is valid and has one."""
    path = directory.path / "result.json"
    return read_json(path).get("verdict") if is_valid_file(path) else None


def _read_stored_outcome(directory: RunDirectory) -> Outcome | None:
    """Return the outcome of the stored verdict of `directory`, if it has one."""
    verdict = _read_stored_verdict(directory)
    return verdict["outcome"] if verdict else None


def _load_probe_scores(stored: StoredScores, sources: dict[str, ModelSource]) -> ProbeScores:
    """Load the scores under each probe variant of the settings whose jobs are in `sources`."""
    probe_scores: ProbeScores = {}
    for name, source in sources.items():
        for variant, by_metric in _read_scores_file(source)["probes"].items():
            if stored.metric_info.name in by_metric:  # a probe stores no predictions to compute another metric from
                fold_scores = stored.parse_fold_scores(source[0], by_metric, by_metric.get("without_blocks"))
                probe_scores.setdefault(variant, {})[name] = fold_scores
    by_variant = {variant: stored.average_replicates(job_scores) for variant, job_scores in probe_scores.items()}
    return {variant: scores for variant, scores in by_variant.items() if scores}


def _compute_probe_effects(
    probe_scores: ProbeScores, scores: ModelScores, test: PairedTest
) -> dict[str, dict[str, ProbeEntry]]:
    """Test each model's `probe_scores` against its unperturbed `scores`, by probe and then by model."""
    effects: dict[str, dict[str, ProbeEntry]] = {}
    for variant, by_model in probe_scores.items():
        probe, _, level = variant.partition("@")
        for model, fold_scores in by_model.items():
            difference = test.compute_difference(fold_scores, scores[model]).to_json()
            mean, change = test.compute_mean_score(fold_scores), difference.pop("diff")
            entry = cast(
                ProbeEntry, {"mean": mean, "change": change, **difference, "scores": fold_scores.scores.tolist()}
            )
            first_level = effects.setdefault(probe, {}).setdefault(model, entry.copy())
            if level:
                first_level.setdefault("levels", {})[level] = entry
    return effects


def _compare_by_size(
    verdict: VerdictEntry, probe_scores: ProbeScores, scores: ModelScores, test: PairedTest
) -> list[SizePairEntry]:
    """Compare the net and the baseline of `verdict` at each training fraction of the `size` probe, and at 1."""
    net, baseline = verdict["net"], verdict["baseline"]
    by_fraction = {
        float(variant.removeprefix("size@")): by_model
        for variant, by_model in probe_scores.items()
        if variant.startswith("size@") and net in by_model and baseline in by_model
    }
    if not by_fraction:
        return []
    by_fraction[1.0] = scores
    return [
        {"share": fraction, **_compare_pair(net, baseline, by_fraction[fraction], test)}
        for fraction in sorted(by_fraction)
    ]
