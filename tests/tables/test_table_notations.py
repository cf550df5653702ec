"""Periods, multiple sentinels, bit units and trailing minus signs, each with negative controls and face_value."""

import numpy as np
import pandas as pd
import pytest

from pairfold.data.io import delimited
from pairfold.data.tables import load_table, read_new_rows

N = 300
ROW = np.arange(N)


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def load_columns(columns, **settings):
    other = np.random.default_rng(9).normal(size=(2, N))
    return load_table(path=pd.DataFrame({"other": other[0], "y": other[1], **columns}), target="y", **settings)


def read_new_values(dataset, cells):
    return next(read_new_rows(pd.DataFrame({"other": 0.0, "x": cells}), dataset.schema)).features["x"].tolist()


def to_epoch_days(dates):
    return (pd.DatetimeIndex(dates) - pd.Timestamp(0)).days.tolist()


@pytest.mark.parametrize(
    ("mean", "sentinels"),
    [(50, [-999, -998]), (0, [-999, -888]), (50, [999, 998]), (20, [-9, -8, -7]), (0, [-5000, -4000]), (50, [-99, -1])],
)
def test_multiple_sentinels_are_all_detected(rng, mean, sentinels):
    values, is_sentinel = rng.normal(mean, 3, N), len(sentinels) > ROW % 25
    raw_values = np.where(is_sentinel, np.resize(sentinels, 25)[ROW % 25], values)
    is_feature = ~is_sentinel | (raw_values > 0)  # a positive target is data, unless the features share the code
    np.testing.assert_array_equal(load_columns({"y": raw_values}).targets, raw_values[is_feature])
    np.testing.assert_array_equal(load_columns({"x": raw_values}).features["x"], np.where(is_sentinel, np.nan, values))
    assert len(load_columns({"y": raw_values}, face_value=True)) == N


def test_values_that_resemble_sentinels_are_retained(rng):
    columns = {
        "steps": rng.choice(np.arange(-9, 90, 3), N),
        "frost": rng.integers(-9, 30, N),
        "caps": np.where(ROW % 10 < 2, 888 + 112 * (ROW % 2), rng.normal(40, 5, N)),
        "usual": np.where(ROW % 5, 999, rng.integers(27, size=N)),
    }
    assert not load_columns(columns).features.isna().any(axis=None)


@pytest.mark.parametrize(
    ("start", "step", "format_cell"),
    [
        ("1995-01-01", "MS", lambda day: f"{day:%b-%y}"),
        ("1940-01-01", "MS", lambda day: f"{day:%B %y}"),
        ("2001-01-01", "MS", lambda day: f"{day:%b'%y}".upper()),
        ("1995-01-01", "MS", lambda day: f"{day:%YM%m}"),
        ("2014-12-29", "7D", lambda day: f"{day:%G-W%V}"),
        ("1950-01-01", "QS", lambda day: f"{day.year}-Q{day.quarter}"),
        ("1950-01-01", "QS", lambda day: f"Q{day.quarter} {day.year}"),
        ("1850-01-01", "6MS", lambda day: f"{day.year}H{1 + day.month // 7}"),
    ],
)
def test_periods_are_parsed_as_dates_and_split_by_time(start, step, format_cell):
    start_dates = pd.date_range(start, periods=N, freq=step)
    columns = {"x": [format_cell(day) for day in start_dates], "y": np.random.default_rng(0).normal(size=N).cumsum()}
    dataset = load_columns(columns)
    assert dataset.resolved["time"] == "x" and dataset.features["x"].tolist() == to_epoch_days(start_dates)
    assert read_new_values(dataset, [columns["x"][200], "2030-01-01"]) == to_epoch_days(
        [start_dates[200], "2030-01-01"]
    )
    assert load_columns(columns, dates=["x"]).fingerprint == dataset.fingerprint
    assert "x" not in load_columns(columns, face_value=True, group=None, time=None).features


@pytest.mark.parametrize(
    "cells",
    [
        pd.date_range("2021-01-01", periods=N).strftime("%b-%d"),
        pd.date_range("2021-01-01", periods=N, freq="SMS").strftime("%b-%d"),
        pd.date_range("2021-01-01", periods=N, freq="MS").strftime("%b-15"),
        [f"Jan-{1 + row % 20:02}" for row in ROW],
        [f"{4000 + row % 50}-Q{1 + row % 4}" for row in ROW],
        [f"2015-Q{1 + row % 9}" for row in ROW],
        [f"2015-W{row % 99}" for row in ROW],
        [f"Mark-{row % 99:02}" for row in ROW],
    ],
)
def test_days_and_codes_are_not_periods(cells):
    assert isinstance(load_columns({"x": cells}, keep=["x"]).features["x"].dtype, pd.CategoricalDtype)


def test_bit_and_byte_units_are_distinguished(rng):
    sizes = rng.integers(600, 3000, N)
    mixed = [f"{size} MB" if row % 3 else f"{8 * size} Mb" for row, size in enumerate(sizes)]
    mixed_case = [f"{size} {'MB' if row % 3 else 'mb'}" for row, size in enumerate(sizes)]
    for cells in (mixed, mixed_case):
        assert load_columns({"x": cells}).features["x"].tolist() == sizes.tolist()
    for unit, other in [("MB", "Mb"), ("Mb", "MB"), ("Mbps", "MBps")]:
        dataset = load_columns({"x": [f"{size} {unit}" for size in sizes]})
        assert dataset.features["x"].tolist() == sizes.tolist()
        np.testing.assert_array_equal(read_new_values(dataset, [f"800 {unit}", f"800 {other}"]), [800, np.nan])


@pytest.mark.parametrize(
    "format_cell", ["{:.2f}".format, "${:,.0f}".format, lambda value: f"{value:.2f}".replace(".", ",")]
)
def test_trailing_minus_is_a_sign(rng, format_cell):
    amounts = rng.permutation(np.arange(-900, 2100, 10))
    cells = [format_cell(abs(amount)) + ("-" if amount < 0 else "") for amount in amounts]
    dataset = load_columns({"x": cells, "y": cells})
    assert dataset.features["x"].tolist() == dataset.targets.tolist() == amounts.tolist()
    assert read_new_values(dataset, [format_cell(12) + "-"]) == [-12]
    assert "x" not in load_columns({"x": cells}, face_value=True).features


def test_grades_and_open_ranges_are_not_negative(rng):
    grades = [f"{1 + row % 6}{'-' if row % 7 < 3 else ''}" for row in ROW]
    dataset = load_columns(
        {"mark": grades, "age": [str(age) if age < 65 else "65-" for age in rng.integers(18, 75, N)]}
    )
    assert dataset.features["mark"].tolist() == grades and dataset.features["age"].min() >= 18


def test_decimal_mark_is_decided_by_majority_regardless_of_row_order(save, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_SIZE", 200)
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 200)
    schema = load_columns({"x": ROW % 50 / 7}).schema
    lines = ["0,1.25\n"] * N + ['0,"2,5"\n', "0,1.234\n"]
    for order in (1, -1):
        chunks = list(read_new_rows(save("other,x\n" + "".join(lines[::order])), schema))
        assert len(chunks) > 2 and pd.concat(chunk.features for chunk in chunks)["x"].tolist()[::order][-1] == 1.234
