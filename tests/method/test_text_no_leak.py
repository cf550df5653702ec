"""With fixed folds, neither the text nor the target of a test row affects another prediction."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pairfold.data import load_table
from pairfold.data.encoders.ngrams import NGramVectorizer
from pairfold.execution.run import Run
from pairfold.execution.scheduler import WorkerTask
from pairfold.execution.worker import run_task
from pairfold.store.run_directory import RunDirectory

NETS = ["wave_mlp bag=2 trainer.max_epochs=2", "mlp trainer.max_epochs=2"]
MODELS = ["logistic", "lightgbm model.n_estimators=20", "extra_trees model.n_estimators=20"]


@pytest.fixture(scope="module")
def prepare_text_run(prepare):
    rng, n = np.random.default_rng(0), 150
    sentiment, x = rng.integers(3, size=n), rng.normal(size=n)
    words = [[*rng.choice(["the", "box", "came", "on", "time"], 4), ["awful", "fine", "superb"][i]] for i in sentiment]
    frame = pd.DataFrame({"note": map(" ".join, words), "x": x, "y": sentiment + x + rng.normal(0, 0.3, n)})
    dataset = load_table(path=frame, target="y")

    def prepare_run(overrides):
        spec = prepare(f"model={overrides.removesuffix(' frozen')}", "value")[0].spec
        models = {
            name: model_spec.replace(sentence_model="auto") if "frozen" in overrides else model_spec
            for name, model_spec in spec.models.items()
        }
        return Run.prepare(spec.replace(models=models), dataset)

    return prepare_run


def predict_first_fold(run, path, **changes):
    run = replace(run, dataset=replace(run.dataset, **changes), saves_fold_models=False)
    run.directory = RunDirectory(path)
    [name] = run.spec.models
    list(run.feature_caches[name].compute_missing_files(1))
    fits = run.list_unmerged_fits(name)[:2]  # fold 1 trains on fold 0's test rows
    run_task(WorkerTask(run, fits))
    assert not run.directory.read_error(name)
    return fits[0].load()[1]["predictions"]


def replace_test_text(run):
    """Return the features of `run` with unseen words, and repeats of known words, in the first test row."""
    features, row = run.dataset.features.copy(), run.folds[0].test[0]
    other_sentiment = "awful" if "superb" in features.loc[row, "note"] else "superb"
    features.loc[row, "note"] = f"zebra box {other_sentiment} zebra, 全新的"
    return features


@pytest.mark.parametrize("model", [*MODELS, *NETS, f"{NETS[1]} frozen"])
def test_test_rows_do_not_affect_other_predictions(prepare_text_run, tmp_path, model):
    run = prepare_text_run(model)
    assert any(model_spec.is_frozen for model_spec in run.spec.models.values()) == ("frozen" in model)
    targets = run.dataset.targets.copy()
    targets[run.folds[0].test] *= -1
    before = predict_first_fold(run, tmp_path / "plain")
    after = predict_first_fold(run, tmp_path / "changed", targets=targets, features=replace_test_text(run))
    # A sentence model's last digits depend on the size of its batch.
    np.testing.assert_allclose(after[1:], before[1:], rtol=0, atol=1e-4 if "frozen" in model else 0)
    assert abs(after[0] - before[0]).max() > 1e-3


def test_leak_check_detects_vocabulary_fitted_on_all_rows(prepare_text_run, tmp_path, monkeypatch):
    run, learn, predicted = prepare_text_run("logistic"), NGramVectorizer.learn, []
    for features in (run.dataset.features, replace_test_text(run)):
        ngrams = learn(features["note"].tolist(), 1000)[0]
        monkeypatch.setattr(
            NGramVectorizer, "learn", lambda texts, max_features, ngrams=ngrams: (ngrams, ngrams(texts))
        )
        predicted.append(predict_first_fold(run, tmp_path / str(len(predicted)), features=features))
    assert not np.array_equal(predicted[0][1:], predicted[1][1:])
