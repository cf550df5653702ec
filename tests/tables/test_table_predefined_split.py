"""Predefined test sets and sample weights, from the file to the `Dataset` and its single fold."""

import numpy as np
import pandas as pd
import pytest

from pairfold.data import load_sequences, load_table, load_text, read_new_rows
from pairfold.data.splitting.folds import get_test_targets, make_folds
from pairfold.errors import InputError

N_TRAIN = 150


@pytest.fixture
def shop():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200).round(3)
    columns = {"x": x, "z": rng.normal(size=200).round(3), "plan": rng.choice(["basic", "plus", "pro"], 200)}
    return pd.DataFrame(columns).assign(y=np.where(x + rng.normal(size=200) > 0.5, "yes", "no"))


def load_with_test(frame, change=lambda test: test, **settings):
    return load_table(path=frame[:N_TRAIN], test=change(frame[N_TRAIN:]), target="y", **settings)


def add_split_column(frame, train="train", test="test", name="part"):
    return frame.assign(**{name: [train] * N_TRAIN + [test] * (len(frame) - N_TRAIN)})


def replace_first_values(values):
    """Return a function that replaces the first entries of a column with `values`."""
    return lambda column: [*values, *column[len(values) :]]


def test_split_column_and_test_file_give_the_same_fold(shop, tmp_path):
    shop[:N_TRAIN].to_csv(tmp_path / "train.csv", index=False)
    test = shop[N_TRAIN:].assign(extra=1, y=lambda rows: rows["y"].map({"yes": "TRUE", "no": "FALSE"}))
    test.iloc[:, ::-1].rename(columns=str.upper).to_csv(tmp_path / "test.csv", index=False, sep=";", decimal=",")
    by_file = load_table(path=tmp_path / "train.csv", test=tmp_path / "test.csv", target="y", separator=None)
    by_frame = load_table(path=tmp_path / "train.csv", test=shop[N_TRAIN:], target="y", separator=",")
    by_column = load_table(path=add_split_column(shop), target="y", split="part")
    assert by_file.fingerprint == by_frame.fingerprint == by_column.fingerprint
    assert by_column.feature_names == ["x", "z", "plan"] and not by_column.warnings
    np.testing.assert_array_equal(by_file.features["x"], shop["x"])
    np.testing.assert_array_equal(by_file.task.decode(by_file.targets), shop["y"])
    [fold] = make_folds(by_file, folds=5, repeats=3, seed=0)
    assert by_file.rows[fold.test].tolist() == [*range(N_TRAIN, 200)]
    assert sorted(np.r_[fold.train, fold.validation]) == [*range(N_TRAIN)] and len(fold.validation) == 23


@pytest.mark.parametrize("seed", range(3))
def test_row_indices_and_weights_stay_aligned_after_dropping_rows(shop, seed):
    rng = np.random.default_rng(seed)
    frame = shop.assign(
        instant=np.arange(200),
        y=shop["z"].mask(rng.random(200) < 0.1),
        w=rng.integers(4, size=200) / 2,
        part=rng.choice(["Train", "TEST ", "val"], 200),
    )
    frame["w"] = frame["w"].mask(frame["y"].isna() & (rng.random(200) < 0.5))
    data = load_table(path=frame, target="y", split="part", weight="w", drop=["z", "w"])
    used = frame.iloc[data.rows]
    assert sorted(data.rows) == frame.index[frame["y"].notna() & (frame["w"] > 0)].tolist()
    for actual, name in ((data.targets, "y"), (data.weights, "w"), (data.features["x"], "x")):
        np.testing.assert_array_equal(actual, used[name])
    np.testing.assert_array_equal(data.is_test, used["part"] == "TEST ")
    assert data.feature_names == ["x", "plan"] and "validation rows" in str(data.notes)
    pd.testing.assert_frame_equal(data.own_columns(["x", "plan"]), used[["x", "plan"]].reset_index(drop=True))


def test_zero_weight_is_equivalent_to_removing_the_row(shop):
    weights = np.arange(200) % 3
    frame = shop.assign(w=weights, y=shop["y"].mask(weights == 0, "other"))
    with_zeros, without = (load_table(path=rows, target="y", weight="w") for rows in (frame, frame[weights > 0]))
    assert with_zeros.fingerprint == without.fingerprint and with_zeros.task.name == "binary"
    assert "Dropped 67 rows of weight 0." in with_zeros.notes
    assert len(next(read_new_rows(shop, with_zeros.schema)).features) == 200


@pytest.mark.parametrize(
    ("name", "train", "test"),
    [("set", "training", "hold-out"), ("set", "train", "dev"), ("is_test", False, True), ("isTrain", 1, 0)],
)
def test_split_column_accepts_synonyms_and_booleans(shop, name, train, test):
    data = load_table(path=add_split_column(shop, train, test, name), target="y", split=name)
    assert data.rows[data.is_test].tolist() == [*range(N_TRAIN, 200)]


def test_detected_split_column_is_not_a_feature_by_default(shop):
    frame = add_split_column(shop, name="my part").assign(travel=["train", "test", "bus", "train"] * 50)
    data = load_table(path=frame, target="y")
    assert data.feature_names == ["x", "z", "plan", "travel"] and data.is_test is None
    assert "'dataset.split=my part'" in data.warnings[0]
    for asked in ({"keep": ["my part"]}, {"split": None}):
        assert "my part" in load_table(path=frame, target="y", **asked).feature_names
    assert load_table(path=frame, target="my part").task.name == "binary"


def test_holdout_rows_do_not_affect_task_or_schema(shop):
    """If the test rows counted, they would add two classes, change the positive class and add a category."""
    numbered = shop.assign(y=np.arange(200) % 3)
    assert load_with_test(
        numbered, lambda test: test.assign(y=replace_first_values([*range(3, 5)])(test["y"]))
    ).task.labels == (*"012",)
    lettered = shop.assign(y=shop["y"].map({"yes": "a", "no": "b"}))
    many = load_with_test(lettered, lambda test: pd.concat([test] * 9).assign(y="a", plan="new"))
    alone = load_table(path=lettered[:N_TRAIN], target="y")
    assert many.task == alone.task and many.schema == alone.schema
    assert many.features["plan"].tolist() == [*alone.features["plan"], *["new"] * 450]
    assert "In the test rows: Never seen in training" in str(many.notes)


def test_few_unseen_test_classes_are_reported_and_dropped(shop):
    data = load_with_test(shop, lambda test: test.assign(y=replace_first_values(["maybe", "NA", None])(test["y"])))
    assert data.rows[data.is_test].tolist() == [*range(N_TRAIN + 3, 200)]
    assert "1 test row of a class that no training row has: maybe" in data.warnings[0]
    assert "Dropped 2 test rows without a target." in data.notes


def test_negative_code_in_test_targets_is_missing_unless_no_target_replaces_the_defaults(shop):
    frame = shop.assign(y=shop["z"].mask(shop.index == 160, -999)).drop(columns="z")
    assert -999 in load_with_test(frame, no_target=[]).targets
    for data, excluded_count in (
        (load_with_test(frame), 1),
        (load_with_test(frame, no_target=["-999"]), 1),
        (load_with_test(frame.assign(y=replace_first_values([-999])(frame["y"]))), 2),
    ):
        assert -999 not in data.targets and data.excluded_rows == {"missing_target": excluded_count}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda test: test.drop(columns="plan"), "dataset.test: The table lacks 1 column .*'plan'"),
        (lambda test: test.drop(columns="y"), "dataset.test: There is no column 'y'"),
        (lambda test: test.drop(columns="w"), "dataset.test: There is no column 'w'"),
        (lambda test: test.assign(y=None), "No test row has a value of 'y'"),
        (lambda test: test.replace({"yes": "positive"}), "no training row has: positive"),
        (lambda test: test.assign(x="many"), "dataset.test: 'many' in column 'x'"),
        (lambda test: test.assign(w=0), "'w' is 0 in every test row"),
        (
            lambda test: test.assign(w=replace_first_values([-1])(test["w"])),
            "dataset.test: .* negative in 1 row, such as '-1'",
        ),
        (lambda test: test[:0], "dataset.test: The table has a header but no rows"),
        (lambda test: "nowhere.csv", "dataset.test: There is no file nowhere.csv"),
    ],
)
def test_invalid_test_file_error_names_the_cause(shop, change, cause):
    with pytest.raises(InputError, match=cause):
        load_with_test(shop.assign(w=2), change, weight="w")


@pytest.mark.parametrize(
    ("values", "settings", "cause"),
    [
        ([1, -2], {"weight": "c"}, "negative in 100 rows, such as '-2' in column 'c', row 2"),
        ([1, np.nan], {"weight": "c"}, "missing or infinite in 100 rows"),
        ([1, np.inf], {"weight": "c"}, "missing or infinite in 100 rows"),
        (["1", "heavy"], {"weight": "c"}, "not a number in 100 rows, such as 'heavy'"),
        ([0, 0], {"weight": "c"}, "'c' is 0 in every row"),
        ([1, 2], {"weight": "plam"}, "dataset.weight: There is no column 'plam'. Did you mean 'plan'"),
        ([1, 2], {"weight": "y"}, "both dataset.target and dataset.weight"),
        ([1, 2], {"weight": "c", "keep": ["C"]}, "both dataset.keep and dataset.weight"),
        ([0, 1], {"split": "c"}, "must say train, valid or test, but there is '0'"),
        (["train", None], {"split": "c"}, "must say train, valid or test, but there is '' in column 'c', row 2"),
        (["train", "train"], {"split": "c"}, "no row says test"),
        (["test", "valid"], {"split": "c"}, "no row says train"),
        (["train", "test"], {"split": "c", "test": "more.csv"}, "only one of them"),
    ],
)
def test_invalid_weight_or_split_column_error_names_the_cause(shop, values, settings, cause):
    with pytest.raises(InputError, match=cause):
        load_table(path=shop.assign(c=values * 100), target="y", **settings)


@pytest.mark.parametrize("line", ["1,2,3,4,5,6,7,8", "17"])
def test_invalid_line_in_test_file_does_not_suggest_skip_lines(shop, tmp_path, line):
    (tmp_path / "test.csv").write_text(shop[N_TRAIN:].to_csv(index=False) + line)
    with pytest.raises(InputError, match="dataset.test: Line 52 .*remove it"):
        load_table(path=shop[:N_TRAIN], test=tmp_path / "test.csv", target="y")


def test_overlap_between_train_and_test_causes_warnings(shop):
    def get_warnings(frame, **settings):
        return " ".join(load_with_test(frame, **settings).warnings)

    assert not get_warnings(shop.assign(who=shop.index // 5, day=shop.index // 5), group="who", time="day")
    assert "2 of the 50 test rows share their 'who' with" in get_warnings(shop.assign(who=shop.index // 4), group="who")
    assert "49 of the 50 test rows are earlier in 'day'" in get_warnings(shop.assign(day=shop.index % 50), time="day")
    duplicates = pd.concat([shop[:N_TRAIN], shop[:50]])
    assert "50 of the 50 test rows duplicate a training row" in get_warnings(duplicates)
    perturbed = duplicates.assign(x=duplicates["x"] + np.random.default_rng(0).normal(0, 1e-5, 200))
    assert "50 of the 50 test rows nearly duplicate a training row" in get_warnings(perturbed)


def test_validation_set_respects_groups_and_time(shop):
    frame = shop.assign(who=shop.index // 5, day=np.minimum(shop.index, N_TRAIN))
    by_group = load_with_test(frame.drop(columns="day"), lambda test: test.drop(columns="who"), group="who")
    [fold] = make_folds(by_group, folds=5, repeats=1, seed=0)
    assert not set(fold.train // 5) & set(fold.validation // 5) and len(fold.test) == 50
    [fold] = make_folds(load_with_test(frame.drop(columns="who"), time="day"), folds=5, repeats=1, seed=0)
    assert fold.train.max() < fold.validation.min() and fold.validation.max() == N_TRAIN - 1


@pytest.mark.parametrize("key", ["group", "time"])
def test_single_test_group_or_time_falls_back_to_row_blocks(shop, key):
    def count_blocks(last):
        data = load_with_test(shop.assign(c=np.minimum(shop.index // 10, last)), **{key: "c"})
        [fold] = make_folds(data, folds=1, repeats=1, seed=0)
        return len(set(get_test_targets(data, fold, 1, 0).blocks)), data.warnings

    n_blocks, [warning] = count_blocks(15)
    assert n_blocks > 5 and "fewer than 4" in warning
    assert count_blocks(19) == (5, [])


def test_headerless_files_keep_column_positions(shop, tmp_path):
    frame = shop.assign(w=1 + shop.index % 2)[["w", "x", "y", "plan"]]
    for name, rows in (("train.csv", frame[:N_TRAIN]), ("test.csv", frame[N_TRAIN:])):
        rows.to_csv(tmp_path / name, index=False, header=False)
    data = load_table(path=tmp_path / "train.csv", test=tmp_path / "test.csv", target="3", weight="1", header=False)
    np.testing.assert_array_equal(data.weights, frame["w"])
    np.testing.assert_array_equal(data.own_columns(["2", "4"]), frame[["x", "plan"]])
    np.testing.assert_array_equal(next(read_new_rows(tmp_path / "test.csv", data.schema)).features["2"], shop.x[150:])


def test_texts_support_split_column_test_file_and_weights(shop):
    frame = shop.assign(note=[f"order {i} was {plan}" for i, plan in enumerate(shop["plan"])], w=1 + shop.index % 2)
    settings = {"text": "note", "target": "y", "weight": "w", "group": None}
    by_file = load_text(path=frame[:N_TRAIN], test=frame[N_TRAIN:], **settings)
    assert by_file.fingerprint == load_text(path=add_split_column(frame), split="part", **settings).fingerprint
    assert by_file.features.tolist() == frame["note"].tolist() and by_file.is_test.sum() == 50
    np.testing.assert_array_equal(by_file.weights, frame["w"])
    assert "dataset.split=part" in load_text(path=add_split_column(frame), **settings).warnings[0]
    with pytest.raises(InputError, match="dataset.test: There is no column 'note'"):
        load_text(path=frame, test=frame.drop(columns="note"), **settings)


def test_sequences_support_a_test_ts_file(tmp_path):
    rng = np.random.default_rng(0)

    def write_ts_file(name, labels, n_steps, n_channels=1):
        steps = (":".join(",".join(map(str, values)) for values in rng.random((n_channels, n_steps))) for _ in labels)
        lines = [f"{values}:{label}" for values, label in zip(steps, labels, strict=True)]
        (tmp_path / name).write_text("\n".join(["@classLabel true a b c", "@data", *lines]))
        return tmp_path / name

    train = write_ts_file("train.ts", "abc" * 8, 9)
    data = load_sequences(path=train, test=write_ts_file("test.ts", "cb?c", 11))
    assert data.rows[data.is_test].tolist() == [24, 25, 27] and data.targets[-3:].tolist() == [2, 1, 2]
    assert data.features.shape == (27, 11, 1)
    with pytest.raises(InputError, match="dataset.test: .* has 2 channels, and training has 1"):
        load_sequences(path=train, test=write_ts_file("wide.ts", "ab", 9, 2))
