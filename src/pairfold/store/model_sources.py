"""Name the models of stored runs, and group those that differ only in their seed into settings.

A *job* is one trained model of one run. A *setting* is the jobs that replicate each other, or a job without replicates.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from pairfold.files import read_json
from pairfold.spec.tree import iter_leaves
from pairfold.store.run_directory import RunDirectory

ModelSource = tuple[RunDirectory, str]  # one model of one run
Settings = dict[str, list[str]]  # the names of each setting's jobs

SEED_NAMES = ("seed", "random_seed", "random_state")


def assign_job_names(runs: list[RunDirectory]) -> dict[str, ModelSource]:
    """Return the models of `runs` by unique name. A name that several runs use becomes RUN/MODEL."""
    counts, run_names = Counter(model for run in runs for model in run.spec.models), _get_run_names(runs)
    return {
        model if counts[model] == 1 else f"{run_names[run]}/{model}": (run, model)
        for run in runs
        for model in run.spec.models
    }


def group_replicates(sources: dict[str, ModelSource]) -> Settings:
    """Group the jobs in `sources` into settings, each named like its jobs without the seed.

    A name that several settings would share becomes RUN/NAME, or RUN+RUN/NAME for replicates in several runs. A
    job that several runs have in common counts once. Without any replicates, each job is a setting of its own name.
    """
    jobs_by_name: dict[str, dict[RunDirectory, list[str]]] = defaultdict(dict)
    for job, source in sources.items():
        jobs_by_run, run = jobs_by_name[get_setting_name(source)], source[0]
        in_other_runs = (sources[name] for other in jobs_by_run if other is not run for name in jobs_by_run[other])
        if not any(_is_duplicate(source, other) for other in in_other_runs):
            jobs_by_run.setdefault(run, []).append(job)
    run_names, settings = _get_run_names(run for run, _ in sources.values()), {}
    for name, jobs_by_run in jobs_by_name.items():
        groups: list[list[str]] = []
        for jobs in jobs_by_run.values():
            matches = (group for group in groups if _are_replicates([sources[job] for job in group + jobs]))
            if group := next(matches, None):
                group += jobs
            else:
                groups.append([*jobs])
        for group in groups:
            prefix = "+".join(dict.fromkeys(run_names[sources[job][0]] for job in group))
            settings[name if len(groups) == 1 else f"{prefix}/{name}"] = group
    has_replicates = any(len(jobs) > 1 for jobs in settings.values())
    return settings if has_replicates else {job: [job] for job in sources}


def get_setting_name(source: ModelSource) -> str:
    """Return the name of the model at `source` without its swept seeds."""
    run, model = source
    job = run.spec.swept.get(model)
    return (remove_seed_overrides(model) or job.name) if job else model


def remove_seed_overrides(label: str) -> str:
    """Return the `label` of a sweep's job, a comma-separated list of overrides, without those that set a seed."""
    return re.sub(rf"(^|,)\+*([^,=]*\.)?({'|'.join(SEED_NAMES)})=\w+(?=,|$)", "", label).lstrip(",")


def is_seed_key(key: str) -> bool:
    """Return whether the dotted `key` of a model's config holds a seed."""
    return key.rpartition(".")[2] in SEED_NAMES


def _are_replicates(sources: list[ModelSource]) -> bool:
    """Return whether the models at `sources` have distinct seeds, and are otherwise trained alike.

    Equal seeds are no replicates: such runs are compared to see the effect of something else, such as an upgrade.
    """
    seeds, methods = zip(*map(_split_seeds_from_method, sources), strict=True)
    return len(set(seeds)) == len(sources) and all(method == methods[0] for method in methods)


def _is_duplicate(a: ModelSource, b: ModelSource) -> bool:
    """Return whether the models at `a` and `b` have the same seeds and method, and the same scores on shared folds."""
    if _split_seeds_from_method(a) != _split_seeds_from_method(b) or not all(
        run.is_finished(model) for run, model in (a, b)
    ):
        return False
    scores = (
        read_json(run.get_model_directory(model) / "scores.json")["scores"][run.spec.metric_info.name]
        for run, model in (a, b)
    )
    return all(first == second for first, second in zip(*scores, strict=False))


def _split_seeds_from_method(source: ModelSource) -> tuple[str, tuple[Any, ...]]:
    """Return the seeds of the model at `source`, and everything else that determines how it is trained."""
    run, model = source
    leaves = dict(iter_leaves(run.spec.models[model].replace(logger=None).to_config()))
    seeds = repr([leaves.pop(key) for key in sorted(leaves) if is_seed_key(key)])
    return seeds, (leaves, run.spec.metric, run.spec.cut, run.spec.code, run.find_method_changes(model))


def _get_run_names(runs: Iterable[RunDirectory]) -> dict[RunDirectory, str]:
    """Return the directory name of each of `runs`, or the paths if those names are not unique."""
    names = {run: run.path.resolve().name for run in dict.fromkeys(runs)}
    return names if len(set(names.values())) == len(names) else {run: str(run.path) for run in names}
