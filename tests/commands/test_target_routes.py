"""Every route to a prediction or a score reads the target as training did, and agrees with plain numpy."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pairfold import InputError, compare
from pairfold.data.sequences.load import load_sequences
from pairfold.data.text import load_text

SETTINGS = {"models": ["logistic"], "importance": False, "quiet": True}
TRAIN_COUNT, ROW_COUNT = 90, 130
# The spellings of (false, true) in one column. The first of each list is the most frequent.
BOOLEAN_SPELLINGS = [
    (["no", "N", "NO"], ["Yes", "y"]),
    (["No"], ["yes", "Y", "TRUE"]),
    (["false", "F"], ["True"]),
    ([False], [True]),
    ([0], [1]),
    ([0.0], [1.0]),
    ([-1], [1]),
]
# The spellings of each class in the training rows, and in the test rows.
CLASS_SPELLINGS = [
    ([["stays"], ["Gone", "gone"]], [["STAYS"], [" gone"]]),
    ([[2], [10]], [["2.0"], ["10"]]),
    ([[0.5], [1.5]], [["0.50"], ["1.50"]]),
    ([["low"], ["High", "high"], ["mid"]], [["Low"], ["HIGH"], ["mid."]]),
    ([[10], [9], [200]], [[10.0], [9.0], [200.0]]),
]


def spell_classes(rng, classes, spellings):
    """Return a Series that has one of `spellings` for each of `classes`, with a random dtype."""
    values = [spellings[index][0] for index in classes]
    for index, variants in enumerate(spellings):
        for row, variant in zip(np.flatnonzero(classes == index), variants[1:], strict=False):
            values[row] = variant
    series = pd.Series(values)
    return [series, series.astype(object), series.astype("category"), series.convert_dtypes()][rng.integers(4)]


def store_table(frame, container, path):
    """Return `frame` as `container`, written to `path` if that is a file format."""
    if container == "csv":
        frame.to_csv(path, index=False)
    elif container == "parquet":
        frame.to_parquet(path)
    elif container == "arrow":
        return pa.Table.from_pandas(frame)
    return frame if container == "pandas" else path


@pytest.mark.parametrize("seed", range(len(BOOLEAN_SPELLINGS) + len(CLASS_SPELLINGS)))
def test_routes_agree_on_classes(pairfold, tmp_path, seed):
    rng = np.random.default_rng(seed)
    pairs = [(spellings, BOOLEAN_SPELLINGS[rng.integers(7)]) for spellings in BOOLEAN_SPELLINGS] + CLASS_SPELLINGS
    train_spellings, test_spellings = pairs[seed]
    class_count = len(train_spellings)
    frequencies = rng.permutation([3, 2, 2][:class_count])
    classes = rng.choice(class_count, ROW_COUNT, p=frequencies / frequencies.sum())
    # The feature shows each row's class, apart from a few test rows, so the predictions are known in advance.
    predicted = np.where(np.arange(ROW_COUNT) >= ROW_COUNT - 5, (classes + 1) % class_count, classes)
    features = pd.DataFrame(5 * np.eye(3)[predicted] + rng.normal(0, 0.1, (ROW_COUNT, 3)), columns=[*"abc"])
    train_features, test_features = features[:TRAIN_COUNT], features[TRAIN_COUNT:].reset_index(drop=True)
    train = train_features.assign(y=spell_classes(rng, classes[:TRAIN_COUNT], train_spellings))
    test = test_features.assign(y=spell_classes(rng, classes[TRAIN_COUNT:], test_spellings))
    classes, predicted = classes[TRAIN_COUNT:], predicted[TRAIN_COUNT:]
    containers = ["pandas", "csv", "pandas", "parquet", "arrow"]
    train_source = store_table(train, containers[seed % 5], tmp_path / "train")
    test_source = store_table(test, containers[rng.integers(5)], tmp_path / "test")
    settings, expected_score = {"metric": "accuracy"}, np.mean(classes == predicted)
    if class_count == 2 and seed % 3:
        positive = seed % 3 - 1
        settings = {"metric": "f1", "positive": [train_spellings, test_spellings][seed % 2][positive][-1]}
        is_positive = np.array([classes, predicted]) == positive
        expected_score = 2 * is_positive.all(0).sum() / is_positive.sum()
    result = compare(train_source, "y", test=test_source, output_dir=tmp_path / "run", **settings, **SETTINGS)

    def assert_labels(actual, indices, spellings=train_spellings):
        expected = [spellings[index][0] for index in indices]
        assert list(actual) == expected

    assert result.models.loc["logistic", "mean"] == pytest.approx(expected_score)
    assert result.score(test_source) == pytest.approx(expected_score)
    assert_labels(result.predictions["target"], classes)
    assert_labels(result.predictions["prediction"], predicted)
    assert_labels(result.predict(test_features)["prediction"], predicted)
    estimator = result.estimator()
    assert_labels(estimator.predict(test_features), predicted)
    assert_labels(estimator.classes_[estimator.predict_proba(test_features).argmax(1)], predicted)
    assert_labels(estimator.fit(train_features, train["y"]).predict(test_features), predicted)
    output = pairfold("predict", result.path, store_table(test, "csv", tmp_path / "new.csv"), "--out", "out.csv").out
    assert f"is {expected_score:.4g} on {len(test)} rows." in output


def format_durations(minutes, unit, factor=1):
    """Return `minutes` as text in `unit`, which is `factor` to a minute. -999 has no unit."""
    return [str(value) if value == -999 else f"{value * factor} {unit}" for value in minutes]


# For each case, the test rows' first true targets (NaN is written as -999) and how each partition is written.
REGRESSION_CASES = {
    "large values": ([57_000, 49_000], list, list),
    "code": ([np.nan], list, list),
    "other unit": ([np.nan], lambda y: format_durations(y, "min"), lambda y: format_durations(y, "s", 60)),
    "no unit": (
        [],
        lambda y: [f"{value // 60}h {value % 60}min" if value > 59 else f"{value} min" for value in y],
        list,
    ),
}


@pytest.mark.parametrize("case", REGRESSION_CASES)
def test_routes_agree_on_numbers(pairfold, tmp_path, case):
    rng, (first_targets, format_train, format_test) = np.random.default_rng(0), REGRESSION_CASES[case]
    features = pd.DataFrame(rng.normal(size=(TRAIN_COUNT + 12, 2)), columns=["a", "b"])
    targets = (50 + 10 * features["a"] + rng.normal(0, 3, len(features))).round().to_numpy(copy=True)
    targets[TRAIN_COUNT : TRAIN_COUNT + len(first_targets)] = first_targets
    if case == "code":
        targets[:3] = np.nan
    written = np.nan_to_num(targets, nan=-999).astype(int).tolist()
    train = features[:TRAIN_COUNT].assign(y=format_train(written[:TRAIN_COUNT]))
    test = features[TRAIN_COUNT:].assign(y=format_test(written[TRAIN_COUNT:]))
    test.to_csv("new.csv", index=False)
    result = compare(train, "y", test="new.csv", output_dir=tmp_path / "run", **SETTINGS)
    expected = np.sqrt(np.nanmean((result.predict(test)["prediction"] - targets[TRAIN_COUNT:]) ** 2))
    assert [result.models.loc["logistic", "mean"], result.score(test)] == pytest.approx([expected] * 2)
    assert f"is {expected:.{max(4, len(str(int(expected))))}g} on" in pairfold("predict", result.path, "new.csv").err
    has_target = ~np.isnan(targets[TRAIN_COUNT:])
    from_written = result.estimator().fit(test, test["y"]).predict(test)
    from_clean = result.estimator().fit(test[has_target], targets[TRAIN_COUNT:][has_target]).predict(test)
    assert from_written == pytest.approx(from_clean)


@pytest.mark.parametrize(
    ("train_targets", "new_target", "cause"),
    [
        ([f"{value} min" for value in range(40)], "3 kg", "'3 kg' in column 'y'.* number in min"),
        (list(range(40)), "3 s", "'3 s' in column 'y'.* plain number"),
        (["cat", "dog"] * 20, "fish", "no training row has: fish"),
    ],
)
def test_every_route_refuses_a_target_that_training_cannot_read(tmp_path, train_targets, new_target, cause):
    train = pd.DataFrame({"a": np.random.default_rng(0).normal(size=40), "y": train_targets})
    new = train.assign(y=[new_target] * 10 + train_targets[10:])
    result = compare(train, "y", cv=2, output_dir=tmp_path / "run", **SETTINGS)
    for route in (
        lambda: compare(train, "y", test=new, output_dir=tmp_path / "other", **SETTINGS),
        lambda: result.score(new),
        lambda: result.estimator().fit(new, new["y"]),
    ):
        with pytest.raises(InputError, match=cause):
            route()


def test_texts_and_sequences_apply_the_target_schema_to_test_rows(tmp_path):
    train_targets, test_targets = [f"{value}min" for value in range(30)], ["120s", "-999", "2h"]
    texts = pd.DataFrame({"text": [f"note {index}" for index in range(33)], "y": train_targets + test_targets})
    datasets = [load_text(path=texts[:30], test=texts[30:], text="text", target="y")]
    for name, targets in (("train", train_targets), ("test", test_targets)):
        lines = [f"{index},{len(targets)},1:{target}" for index, target in enumerate(targets)]
        (tmp_path / f"{name}.ts").write_text("\n".join(["@targetLabel true", "@data", *lines]))
    datasets.append(load_sequences(path=tmp_path / "train.ts", test=tmp_path / "test.ts"))
    for dataset in datasets:
        assert dataset.targets[30:].tolist() == [2, 120] and dataset.excluded_rows == {"missing_target": 1}
