"""Loading sequence files and text tables."""

import numpy as np
import pandas as pd
import pytest

from pairfold.data import load_sequences, load_text, read_new_sequences, read_new_texts
from pairfold.errors import InputError

NAN = np.nan
HEAD = "# a comment\n@problemName toy\n@classLabel true a B\n@data\n"
STEPS = "id,time,x,label\nk,1,1,a\nk,2,2,a\nm,1,3,b\n"


def write_file(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8")
    return str(tmp_path / name)


def test_ts_file_supports_channels_unequal_lengths_and_missing_values(tmp_path):
    text = HEAD + "1,?,3:4,5,6:a\r\n\n7,8,NaN:9,10,?:B\n0:1:a\n"
    dataset = load_sequences(path=write_file(tmp_path, "toy.TS", text))
    expected = [[[1, 4], [2, 5], [3, 6]], [[7, 9], [8, 10], [NAN, NAN]], [[0, 1], [NAN, NAN], [NAN, NAN]]]
    np.testing.assert_array_equal(dataset.features, expected)
    assert list(dataset.task.decode(dataset.targets)) == ["a", "B", "a"]
    assert "Interpolated 1 missing value" in dataset.notes[1]


def test_ts_file_supports_timestamps_and_regression(tmp_path):
    text = "@timeStamps true\n@targetLabel true\n@data\n(2020-01-01 10:00:00,1.5),(2020-01-01 11:00:00,2):7\n(0,3):9\n"
    dataset = load_sequences(path=write_file(tmp_path, "toy.ts", text))
    np.testing.assert_array_equal(dataset.features[..., 0], [[1.5, 2], [3, NAN]])
    assert (dataset.task.name, list(dataset.targets)) == ("regression", [7, 9])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("x.ts", HEAD + "1,2:a\n1,2\n", "Line 6 .* label"),
        ("x.ts", HEAD + "1,2:a\n1,2:c\n", "Line 6 .* label"),
        ("x.ts", HEAD + "1,2:a\n1:2:B\n", "Line 6 .* 2 channels"),
        ("x.ts", HEAD + "1,x:a\n", "Line 5 .*'x'"),
        ("x.ts", HEAD + "1:a\n?,?:B\n", "no values in the sequence on line 6"),
        ("x.ts", "1,2:a\n", "@data"),
        ("x.ts", "@classLabel false\n@data\n1,2\n", "no targets"),
        ("x.csv", STEPS + "m,2,3,a\n", "'m' needs one 'label'.*line 5"),
        ("x.csv", STEPS + "k,2,3,a\n", "two rows .*line 5"),
        ("x.csv", STEPS + "m,2,high,b\n", "'high' in column 'x', line 5"),
        ("x.csv", STEPS + ",2,3,b\n", "needs an id.*line 5"),
        ("x.csv", STEPS.replace("id", "case"), "dataset.id"),
    ],
)
def test_invalid_sequence_file_error_names_the_cause(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        load_sequences(path=write_file(tmp_path, name, text))


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_long_table_equals_the_ts_file(tmp_path, seed):
    rng = np.random.default_rng(seed)
    sequences = [rng.normal(size=(rng.integers(1, 13), 2)).round(3) for _ in range(8)]
    lines = [":".join(",".join(map(str, c)) for c in s.T) + f":{'aB'[i % 2]}\n" for i, s in enumerate(sequences)]
    from_ts = load_sequences(path=write_file(tmp_path, "x.ts", HEAD + "".join(lines)))
    rows = [(i, t, *step, "aB"[i % 2]) for i, s in enumerate(sequences) for t, step in enumerate(s)]
    table = pd.DataFrame(rows, columns=["Case", "t", "x", "y", "kind"]).sample(frac=1, random_state=seed)
    table.to_csv(tmp_path / "x.csv", sep=";", decimal=",", index=False)
    from_table = load_sequences(path=str(tmp_path / "x.csv"), id="case", time="t", target="kind")
    cases = table["Case"].to_numpy()[from_table.rows]
    np.testing.assert_array_equal(from_table.features, from_ts.features[cases])
    assert (from_table.targets == from_ts.targets[cases]).all()
    [new] = read_new_sequences(tmp_path / "x.csv", from_table.schema)
    np.testing.assert_array_equal(new.features, from_table.features)
    assert list(new.passthrough["Case"]) == [str(case) for case in cases]


def test_dates_order_steps_and_duplicates_merge_groups(tmp_path):
    rows = ["id,time,x,person,note,label", "a,2024-02-01,2,p,hi,", "a,2024-01-01,1,p,hi,yes"]
    rows += [f"{i},2024-01-0{t},{t + i},q{i},hi,no" for i in range(9) for t in (1, 2)]
    dataset = load_sequences(path=write_file(tmp_path, "x.csv", "\n".join(rows)), group="person")
    assert (dataset.feature_names, dataset.features[0, :, 0].tolist()) == (["x"], [1, 2])
    assert list(dataset.groups) == [0, *range(9)] and list(dataset.targets) == [1] + [0] * 9


def test_texts_are_preserved_and_duplicates_share_a_group(tmp_path):
    text = 'Review,stars\n"Good ""very""\ngood",1\nNone,0\nunrated,\n,1\nnone ,0\n,0\nl’cafe\u0301,1\n'
    dataset = load_text(path=write_file(tmp_path, "x.csv", text), text="review", target="stars")
    assert list(dataset.features) == ['Good "very" good', "None", "", "none", "", "l'café"]
    assert list(dataset.rows) == [0, 1, 3, 4, 5, 6]
    assert list(dataset.groups) == [0, 1, 2, 1, 3, 4]


def test_texts_load_without_header_and_with_unbalanced_quotes(tmp_path):
    path = write_file(tmp_path, "x.txt", '"So dull\t0\nFine, I say\t1\nA "gem\t1\n')
    dataset = load_text(path=path, text="1", target="2", header=False, quotes=False)
    assert list(dataset.features) == ['"So dull', "Fine, I say", 'A "gem']
    [new] = read_new_texts(write_file(tmp_path, "new.txt", "Well, no\nYes, yes\n"), dataset.schema)
    assert list(new.features) == ["Well, no", "Yes, yes"]


def test_text_column_must_exist_and_differ_from_the_target(reviews):
    with pytest.raises(InputError, match="dataset.text.*Did you mean 'review'"):
        load_text(path=reviews, text="reviews", target="mood")
    with pytest.raises(InputError, match="both dataset.target and dataset.text"):
        load_text(path=reviews, text="mood", target="mood")
