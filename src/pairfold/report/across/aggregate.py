"""Combine several runs into one result: the value of `across` in the top-level `result.json`."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pairfold.report.across.identity import choose_run_names, group_by_dataset
from pairfold.report.build_result import UNFINISHED_MESSAGE
from pairfold.report.data_warnings import format_leak_warning, join_sentences, list_suspected_leaks
from pairfold.report.ranking import find_best_models
from pairfold.report.report_data import ReportData
from pairfold.report.result_schema import AcrossDatasetEntry, AcrossResult, AcrossRunEntry, RunResult, get_settings
from pairfold.store.run_directory import RunDirectory


@dataclass
class AcrossReportData:
    """The comparison of models across runs, with the report data of each run."""

    result: AcrossResult
    runs: dict[str, ReportData]  # by the run's name in `result`
    pages: dict[str, Path]  # the path of each run's HTML report

    @classmethod
    def from_sweep(cls, root: RunDirectory, runs: list[ReportData] | None = None) -> "AcrossReportData":
        """Compare the models across the runs in `root`. `runs` is their report data, if it is already loaded."""
        directories = root.list_runs()
        runs = runs or [ReportData.from_directories([directory]) for directory in directories.values()]
        return cls.from_runs(list(zip(directories, runs, strict=True)))

    @classmethod
    def from_runs(cls, labelled_runs: list[tuple[str, ReportData]]) -> "AcrossReportData":
        """Compare the models across `labelled_runs`, each of which has its label in a sweep, or ""."""
        names = choose_run_names([(label, run.directories[0]) for label, run in labelled_runs])
        runs = {name: run for name, (_, run) in zip(names, labelled_runs, strict=True)}
        pages = {name: run.directories[0].path / "report.html" for name, run in runs.items()}
        return cls(_build_across_result(runs), runs, pages)

    @property
    def display_names(self) -> dict[str, str]:
        """The display name of each model of any run. The ranked models come first, best first."""
        models = {name: model for run in self.runs.values() for name, model in get_settings(run.result).items()}
        return {
            name: f"{name} (LEAKY)" if "leaky" in models[name] else name for name in (*self.result["ranks"], *models)
        }


def describe_leaks_by_run(runs: dict[str, ReportData]) -> str:
    """Return a warning that names the suspected leaks of `runs`, or "" if they have none."""
    return format_leak_warning(
        [
            f"{leak} in {name}" if len(runs) > 1 else leak
            for name, run in runs.items()
            for leak in list_suspected_leaks(run.result["dataset"])
        ]
    )


def _build_across_result(runs: dict[str, ReportData]) -> AcrossResult:
    """Rank and test the models of `runs`, counting each dataset once."""
    # This module imports scipy.stats, which a single run should not wait for.
    from pairfold.report.across.summary_text import collect_across_caveats, describe_ranking

    entries = {name: _summarize_run(run) for name, run in runs.items()}
    datasets: dict[str, AcrossDatasetEntry] = {}
    excluded: dict[str, str] = {}
    ranked_results: list[list[RunResult]] = []
    outcomes = Counter[str]()
    for dataset, names in group_by_dataset({name: run.directories[0] for name, run in runs.items()}).items():
        # Scores in different metrics cannot be averaged, so only the runs with the first run's metric count.
        counted = [name for name in names if entries[name]["metric"] == entries[dataset]["metric"]]
        datasets[dataset] = {"runs": names, "counted": counted}
        run_outcomes = {entries[name]["outcome"] or "no_verdict" for name in counted}
        outcomes[run_outcomes.pop() if len(run_outcomes) == 1 else "mixed"] += 1
        if any(runs[name].result["dataset"].get("debug") for name in counted):
            excluded[dataset] = "the scores of a debug run are not meaningful"
        elif reason := _find_exclusion_reason([entries[name] for name in counted]):
            excluded[dataset] = reason
        else:
            ranked_results.append([runs[name].result for name in counted])

    models_by_run = [get_settings(result) for results in ranked_results for result in results]
    candidates = dict.fromkeys(name for models in models_by_run for name in models if not models[name].get("leaky"))
    shared_models = [name for name in candidates if all(name in models for models in models_by_run)]
    ranking = _rank_across_datasets(shared_models, ranked_results)
    result: AcrossResult = {
        "n_datasets": len(ranked_results),
        "ranks": ranking["ranks"],
        "test": ranking["test"],
        "p": ranking["p"],
        "pairs": ranking["pairs"],
        "groups": ranking["groups"],
        "verdicts": dict(outcomes.most_common()),
        "unranked": [name for name in candidates if name not in shared_models],
        "left_out": excluded,
        "datasets": datasets,
        "runs": entries,
        "sentence": "",
        "caveats": [],
    }
    # The texts describe the other keys, so they are filled in last.
    result["sentence"] = join_sentences(describe_leaks_by_run(runs), describe_ranking(result))
    result["caveats"] = collect_across_caveats(result, runs)
    return result


def _rank_across_datasets(models: list[str], results_by_dataset: list[list[RunResult]]) -> dict[str, Any]:
    """Return the fields of the `Ranking` of `models`, by their mean scores in `results_by_dataset`."""
    from pairfold.stats.ranks import rank_models  # imports scipy.stats

    scores = np.array([[_compute_signed_score(model, results) for model in models] for results in results_by_dataset])
    has_units = np.array([results[0]["scale"]["has_units"] for results in results_by_dataset])
    return asdict(rank_models(models, scores, has_units))


def _find_exclusion_reason(entries: list[AcrossRunEntry]) -> str | None:
    """Return why the dataset whose runs are `entries` cannot be ranked, or None if it can."""
    if any(entry["unfinished"] for entry in entries):
        return UNFINISHED_MESSAGE
    return None if any(entry["best"] for entry in entries) else "every model failed"


def _compute_signed_score(model: str, results: list[RunResult]) -> float:
    """Return the mean score of `model` over `results`, signed so that higher is better, or NaN if it failed in any."""
    means = [get_settings(result)[model].get("mean", np.nan) for result in results]
    return results[0]["scale"]["sign"] * float(np.mean(means))


def _summarize_run(run: ReportData) -> AcrossRunEntry:
    """Return the entry of `run` in the result across datasets."""
    result = run.result
    best, comparable_to_best = find_best_models(result)
    # An interrupted model has no error file. It has not failed, and must not be ranked last.
    unfinished = [
        name
        for name in run.failed_models
        if not any((run.get_job_directory(job) / "error.txt").exists() for job in run.jobs[name])
    ]
    return {
        "folders": [str(directory.path) for directory in run.directories],
        "task": result["dataset"]["task"],
        "rows": result["dataset"]["rows"],
        "metric": result["metric"],
        "chance": result["chance"],
        "means": {name: model["mean"] for name, model in get_settings(result).items() if "mean" in model},
        "stds": {name: std for name, model in get_settings(result).items() if (std := model.get("std")) is not None},
        "best": best,
        "tied": comparable_to_best,
        "failed": [name for name in run.failed_models if name not in unfinished],
        "unfinished": unfinished,
        "outcome": result["verdict"]["outcome"] if result["verdict"] and not unfinished else None,
    }
