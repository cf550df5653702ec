"""Classes are matched by value on every route, however each file spells them."""

import json

import numpy as np
import pandas as pd
import pytest

from pairfold import compare, load

SETTINGS = {"models": ["logistic"], "importance": False, "quiet": True}


@pytest.fixture
def spelled_table():
    """Features, labels spelled Yes, no and once N, and the mask of the positive rows."""
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    is_positive = (features["a"] + rng.normal(0, 0.3, 200) > 0.5).to_numpy()
    labels = np.where(is_positive, "Yes", "no").astype(object)
    labels[np.flatnonzero(~is_positive)[0]] = "N"
    return features, labels, is_positive


def test_every_route_predicts_the_same_class(spelled_table, tmp_path):
    features, labels, is_positive = spelled_table
    result = compare(features.assign(y=labels), "y", cv=3, metric="accuracy", output_dir=tmp_path / "run", **SETTINGS)
    for predicted in (result.predict(features)["prediction"], result.estimator().predict(features)):
        assert np.mean((predicted == "Yes") == is_positive) > 0.85
    assert ((result.predictions["target"] == "Yes") == is_positive).all()
    assert result.score(features.assign(y=is_positive.astype(int))) > 0.85


def test_holdout_file_may_spell_classes_as_numbers(spelled_table, tmp_path):
    features, labels, is_positive = spelled_table
    features.assign(y=labels)[:120].to_csv(train_path := tmp_path / "train.csv", index=False)
    features.assign(y=is_positive.astype(int))[120:].to_csv(test_path := tmp_path / "test.csv", index=False)
    result = compare(train_path, "y", test=test_path, metric="accuracy", output_dir=tmp_path / "run", **SETTINGS)
    assert result.models.loc["logistic", "mean"] > 0.85
    assert result.score(test_path) == pytest.approx(result.models.loc["logistic", "mean"])


@pytest.mark.parametrize("stored_labels", [["Yes", "no"], ["no", "Yes"], ["?", "Yes"]])
def test_swapped_labels_of_a_stored_run_are_repaired(spelled_table, tmp_path, stored_labels):
    features, labels, is_positive = spelled_table
    data_path = compare(features, labels, cv=3, output_dir=tmp_path / "run", **SETTINGS).path / "data.json"
    data = json.loads(data_path.read_text())
    data["schema"]["own_labels"] = stored_labels
    data_path.write_text(json.dumps(data))
    predicted = load(data_path.parent).predict(features)["prediction"]
    assert set(predicted) == {"Yes", "no"}
    assert np.mean((predicted == "Yes") == is_positive) > 0.85


def test_the_estimator_scores_targets_as_training_read_them(spelled_table, tmp_path):
    features, labels, is_positive = spelled_table
    classifier = compare(features, labels, cv=3, output_dir=tmp_path / "classes", **SETTINGS).estimator()
    expected = np.mean((classifier.predict(features) == "Yes") == is_positive)
    assert classifier.score(features, labels) == classifier.score(features, is_positive.astype(int)) == expected

    minutes = (50 + 10 * features["a"] + 3 * np.sin(np.arange(200))).round(1).rename("duration")
    regressor = compare(
        features, minutes.astype(str) + " min", cv=3, output_dir=tmp_path / "times", **SETTINGS
    ).estimator()
    expected = 1 - np.mean((regressor.predict(features) - minutes) ** 2) / minutes.var(ddof=0)
    assert regressor.score(features, (60 * minutes).astype(str) + " s") == pytest.approx(expected)
