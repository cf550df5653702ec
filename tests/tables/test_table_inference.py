"""Inference of a table's task, column types, duplicate groups and target leakage."""

import inspect
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from pairfold.data.reference_datasets import BUNDLED_DIRECTORY
from pairfold.data.tables import load_table
from pairfold.data.tables.parse_table import parse_table
from pairfold.errors import InputError

N = 200


def make_noise(seed, n=N):
    return np.random.default_rng(seed).normal(size=n)


def load_columns(columns, **settings):
    n = len(next(iter(columns.values())))
    frame = pd.DataFrame({"noise": make_noise(100, n), "y": make_noise(101, n), **columns})
    return load_table(path=frame, target="y", **settings)


def has_message(dataset, text):
    return any(text in note for note in dataset.notes + dataset.warnings)


@pytest.mark.parametrize(
    ("y", "settings", "task", "labels"),
    [
        (["yes", "yes", "No"], {}, "binary", ("No", "yes")),
        ([1.0, 1.0, 0.0], {}, "binary", ("0", "1")),
        ([True, True, False], {}, "binary", ("False", "True")),
        (["stay", "stay", "left"], {}, "binary", ("stay", "left")),
        (["1.10", "1.10", "1.2"], {"positive": "1.10"}, "binary", ("1.2", "1.10")),
        ([10, 9, 2], {}, "multiclass", ("2", "9", "10")),
        ([10, 9, 2], {"task": "regression"}, "regression", ()),
        ([0.5, 1.5, 2.5], {}, "regression", ()),
        (list(range(30)), {}, "regression", ()),
        (["None", "Mild", "Bad"], {}, "multiclass", ("Bad", "Mild", "None")),
        (["NA", "EU", "APAC"], {}, "multiclass", ("APAC", "EU", "NA")),
        (["NA", "yes", "no"], {}, "binary", ("no", "yes")),
        (["NA", "yes", "no"], {"no_target": []}, "multiclass", ("NA", "no", "yes")),
    ],
)
def test_task_is_inferred_from_the_target(y, settings, task, labels):
    inferred = load_columns({"y": y * 10}, **settings).task
    assert (inferred.name, inferred.labels) == (task, labels)


def test_missing_targets_are_counted_and_empty_rows_are_not(save):
    dataset = load_table(path=save("x,y\n1.5,a\n,\n2.5,\n3.5,b\n4.5,n/a\n5.5,a\n"), target="y")
    assert dataset.rows.tolist() == [0, 2, 4]
    assert dataset.task.decode(dataset.targets).tolist() == ["a", "b", "a"]
    assert has_message(dataset, "2 rows without a target")


def test_word_in_a_numeric_target_is_rejected():
    with pytest.raises(InputError, match="'soon' in column 'y', row 3"):
        load_columns({"y": [0.5, 1.5, "soon", *make_noise(0)]})


def test_identifiers_are_dropped_and_measurements_are_retained():
    rng = np.random.default_rng(0)
    distinct = rng.choice(10**6, N, replace=False)
    identifiers = {
        "n": np.arange(N),
        "row no": rng.permutation(N) + 1000,
        "PID": distinct,
        "customer_no": distinct,
        "name": [f"person {i}" for i in range(N)],
        "same": ["a"] * N,
        "hash": distinct + 10**18,
    }
    measurements = {
        "temperature": rng.permutation(N),
        "price": distinct,
        "sorted income": np.sort(distinct),
        "paid": distinct,
        "number of cells": distinct,
        "year": np.arange(N) + 1800,
        "weight": [f"{value} kg" for value in distinct],
        "store_id": distinct % 7,
        "finish": [f"{i + 20}:{i % 60:02}" for i in range(N)],
        "flag": ["x", None] * (N // 2),
    }
    dataset = load_columns(identifiers | measurements)
    assert dataset.feature_names == ["noise", *measurements]
    assert all(has_message(dataset, name) for name in identifiers)
    assert "PID" in load_columns(identifiers, keep=["pid"]).feature_names


def test_column_types_are_inferred_and_can_be_overridden():
    columns = {"kids": ["0", "1", "2", "3+"] * 50, "zone": [1, 2] * 100, "dose": ["<LOD", *make_noise(0, N - 1)]}
    dataset = load_columns(columns)
    assert dataset.features.dtypes.astype(str).tolist() == ["float64", "category", "float64", "float64"]
    assert has_message(dataset, "'<LOD' in column 'dose', row 1")
    forced = load_columns(columns, numbers=["kids"], categories=["zone"]).features
    np.testing.assert_array_equal(forced["kids"][:4], [0, 1, 2, np.nan])
    assert forced["zone"][:2].tolist() == ["1", "2"]


def test_dates_become_day_count_and_calendar_features():
    dataset = load_columns({"at": ["1970-01-02 06:00", "1971-03-06T18:00:00+06:00", "2 Jan 1970 6:00 PM", None]})
    assert dataset.feature_names == ["noise", "at"]
    parts = dataset.features[["at", "at (month)", "at (weekday)", "at (hour)"]]
    np.testing.assert_array_equal(parts, [[1.25, 1, 4, 6], [429.5, 3, 5, 12], [1.75, 1, 4, 18], [np.nan] * 4])


def test_dataframe_of_any_dtypes_matches_its_csv_and_is_not_mutated(save):
    frame = pd.DataFrame(
        {
            0: pd.array([1, None, 7, 4], "Int64"),
            1: [True, False, True, True],
            2: [Decimal("1.5"), None, Decimal(2), Decimal(3)],
            3: pd.date_range("2024-03-30", periods=4, tz="Europe/Paris"),
            4: pd.Categorical(["b", None, "a", "b"], ["unused", "b", "a"]),
            5: [1, "two", [3], None],
            6: [np.inf, -0.0, 1.0, 2.0],
            7: pd.period_range("2024-01", periods=4, freq="M"),
            8: pd.arrays.SparseArray([0.0, 0.0, 1.5, 0.0]),
            9: [0, 1, 0, 1],
        }
    ).set_axis(["w", "w", "z", "a"])
    before = frame.copy()
    dataset, saved = (
        load_table(path=frame, target=9),
        load_table(path=save(frame.to_csv(index=False)), target="9"),
    )
    pd.testing.assert_frame_equal(dataset.features, saved.features)
    pd.testing.assert_frame_equal(frame, before)
    assert dataset.feature_names == list("012345678")


def test_wine_duplicate_rows_share_a_group():
    dataset = load_table(path=BUNDLED_DIRECTORY / "wine-quality.csv", target="quality")
    assert len(dataset) - len(np.unique(dataset.groups)) == 1177
    assert (dataset.features.groupby(dataset.groups).nunique() == 1).all(axis=None)


def test_duplicates_expected_by_chance_are_not_grouped():
    coarse = {"noise": make_noise(0) > 0, "b": make_noise(1) > 0}
    assert load_columns(coarse).groups is None
    assert has_message(load_columns(coarse), "196 (196 with each column shuffled)")
    assert len(set(load_columns(coarse, equal_rows="together").groups)) == 4


def test_duplicates_merge_groups_unless_all_groups_would_merge():
    x, person = make_noise(0), np.arange(N) // 4
    x[4] = x[0]
    dataset = load_columns({"noise": x, "b": x**2, "person": person}, group="person")
    assert dataset.feature_names == ["noise", "b"]
    assert dataset.groups.tolist() == np.maximum(person - 1, 0).tolist()

    x[4::4] = x[3:-1:4]
    chained = load_columns({"noise": x, "b": x**2, "person": person}, group="person")
    assert chained.groups.tolist() == person.tolist()
    assert has_message(chained, "would chain 50 groups into 1")


def test_dropped_time_column_still_orders_the_rows():
    dataset = load_columns({"day": ["1970-01-03", "1970-01-02"] * 5}, time="day", drop=["day"])
    assert (dataset.times[:2].tolist(), dataset.feature_names) == ([2, 1], ["noise"])


A, B = np.exp(make_noise(1)), np.exp(make_noise(2))


@pytest.mark.parametrize(
    ("y", "leaking_columns"),
    [(np.log(A), "[a]"), (A > 2, "[a]"), (A + B, "[a,b]"), (A * B, "[a,b]"), (A + 3 * make_noise(3), None)],
)
def test_leaking_columns_are_reported_and_retained(y, leaking_columns):
    dataset = load_columns({"a": A, "b": B, "y": y})
    assert (
        has_message(dataset, f"dataset.drop={leaking_columns}")
        if leaking_columns
        else not has_message(dataset, "target leakage")
    )
    assert dataset.feature_names == ["noise", "a", "b"]


def test_config_lists_every_setting_with_its_default():
    config = yaml.safe_load((Path(__file__).parents[2] / "conf/dataset/table.yaml").read_text())["dataset"]
    parameters = {**inspect.signature(parse_table).parameters, **inspect.signature(load_table).parameters}
    defaults = {name: p.default for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}
    del defaults["stored_schema"]  # a stored run passes it; it is no setting
    yaml_values = {(): [], inspect.Parameter.empty: "???"}
    assert config == {"_target_": config["_target_"]} | {k: yaml_values.get(v, v) for k, v in defaults.items()}


@pytest.mark.parametrize(("no", "yes"), [("0.00E+00", "1.00E+00"), ("0.0000", "1.0000"), ("-1", "+1")])
def test_positive_class_is_one_in_any_notation(tmp_path, no, yes):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{i % 7}.5,{yes if i % 4 else no}\n" for i in range(40)))
    assert load_table(path=tmp_path / "t.csv", target="y").targets.mean() == 0.75
