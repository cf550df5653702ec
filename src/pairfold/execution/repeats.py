"""Adaptive repeats for `cv.repeats=auto`: one for every model, and more for the contenders while the verdict is open.

Each interim analysis reads only the repeats before it, so a resumed run makes the same decisions.
"""

from collections.abc import Iterator

from pairfold.execution.defaults.resolve import get_max_repeats
from pairfold.execution.metadata import build_fold_metadata, save_run_metadata
from pairfold.execution.run import Run
from pairfold.stats.verdict import get_repeat_schedule
from pairfold.store.scores import StoredScores

ModelJob = tuple[Run, str]  # one model of one run


def iter_job_rounds(runs: list[Run]) -> Iterator[list[ModelJob]]:
    """Yield the jobs of `runs` that need training, a round at a time. Finish each round before requesting the next."""
    yield [
        (run, model)
        for run in runs
        for model in run.spec.models
        if run.directory.read_error(model) or run.list_unmerged_fits(model)
    ]
    undecided_runs = [run for run in runs if run.is_adaptive]
    max_repeats = max((get_max_repeats(run.dataset) for run in undecided_runs), default=1)
    for n_finished, n_repeats in get_repeat_schedule(max_repeats):
        selected = {run: models for run in undecided_runs if (models := _select_models_to_repeat(run, n_finished))}
        yield [(run, model) for run, models in selected.items() for model in _extend_repeats(run, models, n_repeats)]
        undecided_runs = [*selected]
    yield [(run, model) for run in runs if run.is_adaptive for model in _restore_due_repeats(run)]


def _select_models_to_repeat(run: Run, n_finished: int) -> list[str]:
    """Return the models of `run` that need more than `n_finished` repeats. A setting's seeds all get the same.

    Return none if a model has failed, since its scores could change the verdict.
    """
    max_repeats = get_max_repeats(run.dataset)
    if n_finished >= max_repeats or not all(map(run.directory.is_finished, run.spec.models)):
        return []
    stored = StoredScores({name: (run.directory, name) for name in run.spec.models}, run.problem.metric)
    scores = {name: stored.load_fold_scores(name).truncate(run.count_model_folds(name)) for name in run.spec.models}
    comparison = stored.compare_models(stored.average_replicates(scores), run.spec.margin)
    settings = comparison.select_models_to_repeat(n_finished, max_repeats) if comparison else []
    return [job for setting in settings for job in stored.settings[setting]]


def _extend_repeats(run: Run, models: list[str], n_repeats: int) -> list[str]:
    """Schedule `n_repeats` repeats for `models`, and return those that have fits left to train."""
    run.extended_repeats |= dict.fromkeys(models, n_repeats)
    if len(run.folds) < n_repeats * run.spec.cv.folds:
        run.generate_folds(n_repeats)
        save_run_metadata(run, run.directory.data | build_fold_metadata(run))
    due_folds = run.directory.data.get("due", {})  # tells a report that the run is unfinished
    due_folds = due_folds | {model: max(run.count_model_folds(model), due_folds.get(model, 0)) for model in models}
    if due_folds != run.directory.data.get("due"):
        run.directory.save_data(run.directory.data | {"due": due_folds})
    unfinished = [model for model in models if run.list_unmerged_fits(model)]
    run.reset_outdated_models(unfinished)
    run.run_dry_runs([model for model in unfinished if model not in run.dry_run_results])
    return unfinished


def _restore_due_repeats(run: Run) -> list[str]:
    """Reschedule the repeats that an earlier attempt of `run` recorded as due, and return the models that lack some.

    Retraining a model can change the interim analyses, so that they no longer request those repeats.
    """
    models = []
    for name in run.spec.models:
        if run.directory.is_finished(name) and not run.directory.has_all_repeats(name):
            models += _extend_repeats(run, [name], run.directory.data["due"][name] // run.spec.cv.folds)
    return models
