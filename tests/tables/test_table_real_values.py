"""Check that the reader's inference keeps real values, and pair each case with a control."""

import numpy as np
import pandas as pd
import pytest

from pairfold.data import load_table

ROW_COUNT = 300


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    size = rng.gamma(3, 2, ROW_COUNT).round(2)
    return pd.DataFrame({"size": size, "y": (3 * size + rng.normal(size=ROW_COUNT)).round(2)})


@pytest.mark.parametrize(
    ("sizes", "targets", "missing_count"),
    [
        ([4200, 6100], [12_600, 18_300], 0),
        ([4200, 6100], [12.6, 18.3], 2),
        ([4200, 6100], [12_600, 18.3], 1),
        ([9999, 9999], [99_999, 99_999], 2),
    ],
)
def test_feature_outlier_is_missing_unless_the_target_is_extreme(table, sizes, targets, missing_count):
    table.loc[[5, 70], "size"], table.loc[[5, 70], "y"] = sizes, targets
    dataset = load_table(path=table, target="y")
    assert len(dataset) == ROW_COUNT
    assert dataset.features["size"].isna().sum() == missing_count


@pytest.mark.parametrize(("name", "is_feature"), [("week", True), ("Day No", True), ("t", True), ("line", False)])
def test_time_that_counts_the_rows_stays_a_feature(table, name, is_feature):
    table[name] = np.arange(1, ROW_COUNT + 1)
    assert (name in load_table(path=table, target="y").features) == is_feature


@pytest.mark.parametrize("separator", "_-")
def test_compact_timestamp_with_a_separator_orders_the_folds(table, separator):
    timestamps = pd.date_range("2021-03-01", periods=ROW_COUNT, freq="7h")
    table["capture"] = timestamps.strftime(f"%Y%m%d{separator}%H%M%S")
    table["batch"] = [f"{77_000_000 + index}{separator}{index:06}" for index in range(ROW_COUNT)]
    table["y"] += np.random.default_rng(1).normal(size=ROW_COUNT).cumsum()
    dataset = load_table(path=table, target="y")
    assert dataset.resolved["time"] == "capture"
    np.testing.assert_array_equal(dataset.features["capture (hour)"], timestamps.hour)
    assert "batch" not in dataset.features


@pytest.mark.parametrize("header", ["SIZE,CHURNED\n", "Size,Churned\n"])
def test_repeated_header_in_another_letter_case_is_skipped(table, tmp_path, header):
    table["churned"] = np.where(table.pop("y") > 18, "yes", "no")
    lines = table.to_csv(index=False).splitlines(keepends=True)
    path = tmp_path / "concatenated.csv"
    path.write_text("".join([*lines[:100], header, *lines[100:]]))
    dataset = load_table(path=path, target="churned")
    assert (len(dataset), dataset.task.name) == (ROW_COUNT, "binary")
