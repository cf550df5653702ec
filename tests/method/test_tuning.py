"""Hyperparameter tuning: no optimistic bias, a benefit where there is one, and resuming."""

import json

import numpy as np
import pandas as pd
import pytest

from pairfold.execution.tuning import fit_with_tuning
from pairfold.training import create_learner
from pairfold.training.base import FitContext, FitRequest


@pytest.mark.extended
def test_tuning_on_pure_noise_does_not_beat_dummy_score(pairfold, tmp_path):
    rng = np.random.default_rng(0)
    pd.DataFrame(rng.normal(size=(600, 5))).add_prefix("x").assign(y=rng.integers(2, size=600)).to_csv(
        "noise.csv", index=False
    )
    run = pairfold(
        *("compare", "noise.csv", "--target", "y", "models=[mlp,logistic,extra_trees,lightgbm]", "tune.trials=30"),
        *("metric=roc_auc", "cv.repeats=1", "trainer.max_epochs=4", "model.n_estimators=10", "model.hidden=[16]"),
    )
    for name, model in run.result["models"].items():
        assert model["mean"] == pytest.approx(0.5, abs=0.055), name  # a random score has a standard error of 0.024 here
        assert len(model["tuned"]) == 5
    assert run.result["verdict"]["outcome"] != "adopt_net"
    tuned = run.result["models"]["mlp"]["tuned"]
    assert len({choice["optimizer.lr"] for choice in tuned}) > 1  # each fold chose for itself
    assert "model.hidden" not in tuned[0]  # what the user set is not searched


def test_tuning_improves_a_bad_default(prepare, fit):
    run, spec = prepare("model=logistic tune.trials=8", "value")
    spec = spec.with_settings({"model.C": 1e-5})
    (tuned,), (plain,) = fit(run, [(spec, 0)]), fit(run, [(spec.with_settings({"tune.trials": 0}), 0)])
    rows, targets = run.folds[0].split(run.dataset).score, run.dataset.targets[run.folds[0].test]
    assert np.abs(tuned.model.predict(rows) - targets).mean() < 0.6 * np.abs(plain.model.predict(rows) - targets).mean()
    assert tuned.details["tuned"]["model.C"] > 0.01


def test_interrupted_search_resumes_from_stored_trials(prepare, tmp_path):
    run, spec = prepare("model=lightgbm tune.trials=10 model.n_estimators=20")
    split = run.folds[0].split(run.dataset)

    def search(scratch_stem):
        request = FitRequest(spec, split.fit, split.stop, 0, FitContext(scratch_stem))
        [(_, fit_result)] = fit_with_tuning(create_learner(spec, run.problem), [request])
        return json.loads(scratch_stem.with_suffix(".trials.json").read_text()), fit_result

    uninterrupted, fit_result = search(tmp_path / "whole")
    assert fit_result.seconds > sum(trial["seconds"] for trial in uninterrupted)
    (tmp_path / "interrupted.trials.json").write_text(json.dumps(uninterrupted[:8]))
    resumed, _ = search(tmp_path / "interrupted")
    assert resumed[:8] == uninterrupted[:8]  # with their old times, so they were not run again
    assert [(trial["settings"], trial["merit"]) for trial in resumed] == [
        (trial["settings"], trial["merit"]) for trial in uninterrupted
    ]


def test_explicit_regularization_is_excluded_from_search_space(prepare):
    assert list(prepare("tune.trials=2 regularization=none")[1].space) == ["model.hidden", "optimizer.lr"]
    assert "model.dropout" in prepare("tune.trials=2 regularization=dropout")[1].space
