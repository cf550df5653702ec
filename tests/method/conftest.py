from functools import cache

import pytest

from pairfold.config.overrides import make_override, parse_override
from pairfold.config.plan import plan_runs
from pairfold.config.search_path import ConfigSearchPath
from pairfold.execution.dataset_loading import load_dataset
from pairfold.execution.run import Run
from pairfold.execution.tuning import fit_with_tuning
from pairfold.store.code_snapshot import allow_imports_from
from pairfold.training import create_learner
from pairfold.training.base import FitRequest


@pytest.fixture(scope="session")
def prepare(own_code, customers):
    """A function from the overrides of a `train` command to the prepared run and its only model spec."""
    allow_imports_from(own_code)
    search_path = ConfigSearchPath()

    def prepare_run(overrides, target="churn"):
        frame = customers.drop(columns=[column for column in ("churn", "tier", "value") if column != target])
        data = (
            {} if "experiment=" in overrides else {"dataset": "table", "dataset.path": frame, "dataset.target": target}
        )
        axes = [[make_override(*pair)] for pair in data.items()] + [
            parse_override(argument, search_path) for argument in overrides.split()
        ]
        spec = plan_runs("train", axes, search_path).runs[""]
        run = Run.prepare(spec, load_dataset(spec))
        return run, next(iter(run.spec.models.values()))

    return prepare_run


@pytest.fixture(scope="session")
def fit():
    """A function that fits (spec, fold index) pairs in one learner call, and returns their results in order."""

    def fit_jobs(run, jobs):
        splits = [run.folds[fold_index].split(run.dataset) for _, fold_index in jobs]
        requests = [
            FitRequest(spec, split.fit, split.stop, fold_index)
            for (spec, fold_index), split in zip(jobs, splits, strict=True)
        ]
        results = dict(fit_with_tuning(create_learner(jobs[0][0], run.problem), requests))
        return [results[request] for request in requests]

    return fit_jobs


@pytest.fixture(scope="session")
def fit_first_fold(fit):
    """A function that fits the model of some overrides on a Dataset's first fold, and returns it and the test rows."""

    def fit_model(overrides, dataset):
        run = Run.prepare(plan_spec(overrides), dataset)
        [result] = fit(run, [(next(iter(run.spec.models.values())), 0)])
        return result.model, run.folds[0].split(dataset).score

    @cache
    def plan_spec(overrides):
        arguments = f"dataset=table dataset.path=unread.csv dataset.target=y {overrides}".split()
        return plan_runs("train", [parse_override(argument, search_path) for argument in arguments], search_path).runs[
            ""
        ]

    search_path = ConfigSearchPath()
    return fit_model
