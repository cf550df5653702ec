"""Times in any storage format give the folds and the features of an ordinary date column."""

import numpy as np
import pandas as pd
import pytest

from pairfold.data import load_table
from pairfold.data.splitting.folds import make_folds
from pairfold.data.tables.new_rows import read_new_rows
from pairfold.errors import InputError

ROW_COUNT = 900
TIMESTAMPS = pd.date_range("2021-11-01", periods=ROW_COUNT, freq="3h", unit="ns")


def make_frame(effect, seed=0, **columns):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=len(effect))
    return pd.DataFrame({"x": x, "y": x + effect + rng.normal(0, 0.3, len(effect)), **columns})


def make_period_effect(periods, seed=0):
    codes = pd.factorize(periods)[0]
    return np.random.default_rng([seed, 1]).normal(0, 2, codes.max() + 1)[codes]


def make_cyclic_effect(timestamps):
    return np.asarray(3.0 * (timestamps.hour > 10) - 2 * (timestamps.day_of_week > 4))


def read_features(source, schema):
    return pd.concat([chunk.features for chunk in read_new_rows(source, schema)], ignore_index=True)


def assert_folds_are_chronological(dataset, timestamps):
    for fold in make_folds(dataset, folds=5, repeats=1, seed=0):
        assert timestamps[np.r_[fold.train, fold.validation]].max() < timestamps[fold.test].min()


CALENDAR_FORMATS = [
    {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H"},
    {"YR": "%y", "MO": "%m", "DY": "%d", "HR": "%H"},
    {"yyyy": "%Y", "mm": "%m", "dd": "%d"},
    {"Year": "%Y", "Month": "%b", "DayofMonth": "%d"},
    {"arrival_date_year": "%Y", "arrival_date_month": "%B", "arrival_date_day_of_month": "%d"},
    {"iyear": "%Y", "imonth": "%m", "iday": "%d"},
    {"year": "%Y", "doy": "%j", "hour": "%H"},
]


@pytest.mark.parametrize(("seed", "formats"), list(enumerate(CALENDAR_FORMATS)))
def test_calendar_columns_select_time_order(save, seed, formats):
    columns = {name: TIMESTAMPS.strftime(date_format) for name, date_format in formats.items()}
    frame = make_frame(make_period_effect(TIMESTAMPS.date, seed), seed, **columns).sample(frac=1, random_state=seed)
    path = save(frame.to_csv(index=False))
    dataset = load_table(path=path, target="y")
    assert dataset.resolved["time"] == "+".join(formats)
    assert_folds_are_chronological(dataset, TIMESTAMPS[frame.index])
    assert load_table(path=path, target="y", **dataset.resolved).fingerprint == dataset.fingerprint


def test_year_and_month_select_time_order_unless_the_season_explains_them():
    months = pd.date_range("2016-01-01", periods=60, freq="MS").repeat(15)
    columns = {"Yr Sold": months.year, "Mo Sold": months.month}
    dataset = load_table(path=make_frame(make_period_effect(months), **columns), target="y")
    assert dataset.resolved["time"] == "Yr Sold+Mo Sold"
    assert_folds_are_chronological(dataset, months)
    assert load_table(path=make_frame(make_period_effect(months.month), **columns), target="y").times is None
    births = {"birth_year": months.year, "birth_month": months.month}
    assert load_table(path=make_frame(make_period_effect(months), **births), target="y").times is None


@pytest.mark.parametrize(("name", "time_format"), [("hour", "%H"), ("Time", "%H:%M:%S")])
def test_time_of_day_orders_the_rows_of_a_few_dates(name, time_format):
    hours = pd.date_range("2024-03-01", periods=144, freq="h").repeat(6)
    frame = make_frame(make_period_effect(hours), date=hours.date.astype(str), **{name: hours.strftime(time_format)})
    dataset = load_table(path=frame, target="y")
    assert dataset.resolved["time"] == f"date+{name}"
    assert_folds_are_chronological(dataset, hours)


@pytest.mark.parametrize("start", ["2021-11-01", "2022-01-01"])  # the second has a constant year
def test_calendar_columns_give_the_weekday_in_training_and_prediction(save, start):
    def make_rows(timestamps):
        columns = {unit: getattr(timestamps, unit) for unit in ("year", "month", "day", "hour")}
        return make_frame(make_cyclic_effect(timestamps), **columns).assign(z=np.sin(np.arange(len(timestamps))))

    timestamps = pd.date_range(start, periods=ROW_COUNT, freq="3h")
    dataset = load_table(path=make_rows(timestamps), target="y")
    assert dataset.times is None and dataset.groups is None
    np.testing.assert_array_equal(dataset.features["day (weekday)"], timestamps.day_of_week)
    later = pd.date_range("2024-02-27", periods=5)
    for source in (make_rows(later), save(make_rows(later).to_csv(index=False)), make_rows(later)[:1]):
        features = read_features(source, dataset.schema)
        assert list(features) == list(dataset.features)
        np.testing.assert_array_equal(features["day (weekday)"], later.day_of_week[: len(features)])
    assert read_features(make_rows(later).assign(day=30), dataset.schema)["day (weekday)"].isna().sum() == 3


def test_explicit_composite_time_applies_to_a_test_set_and_is_validated():
    frame = make_frame(np.zeros(ROW_COUNT), a=TIMESTAMPS.year, b=TIMESTAMPS.day_of_year)
    assert_folds_are_chronological(load_table(path=frame, target="y", time="a+b", drop=["a"]), TIMESTAMPS)
    assert not load_table(path=frame[:704], test=frame[704:], target="y", time="a+b").warnings
    assert "earlier in 'a+b'" in load_table(path=frame[200:], test=frame[:200], target="y", time="a+b").warnings[0]
    with pytest.raises(InputError, match="dataset.time: There is no column 'c'"):
        load_table(path=frame, target="y", time="a+c")
    with pytest.raises(InputError, match="'never' in column 'a'"):
        load_table(path=frame.assign(a="never"), target="y", time="a+b")
    assert load_table(path=frame.rename(columns={"b": "t+1"}), target="y", time="t+1").times[0] == 305


NOTATIONS = {
    **{unit: TIMESTAMPS.as_unit(unit).astype("int64") for unit in ("s", "ms", "us", "ns")},
    "float": TIMESTAMPS.as_unit("s").astype("int64").astype(float),
    **{
        date_format: TIMESTAMPS.strftime(date_format)
        for date_format in ("%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ", "%Y%m%dT%H%M", "%Y%m%dT%H", "%Y%m%d%H%M%S", "%Y%m%d%H")
    },
    "zoned": (TIMESTAMPS + pd.Timedelta(hours=2)).strftime("%Y%m%dT%H%M%S.000+0200"),
}


@pytest.mark.parametrize("notation", NOTATIONS)
def test_timestamp_notation_gives_the_dataset_of_ordinary_dates(save, notation):
    frame = make_frame(make_cyclic_effect(TIMESTAMPS), created_at=NOTATIONS[notation])
    expected = load_table(path=frame.assign(created_at=TIMESTAMPS), target="y")
    dataset = load_table(path=save(frame.to_csv(index=False)), target="y")
    assert dataset.times is None
    pd.testing.assert_frame_equal(dataset.features, expected.features)
    for rows in (
        frame,
        frame[:1],
        frame.assign(created_at=TIMESTAMPS),
        frame.assign(created_at=TIMESTAMPS.astype(str)),
    ):
        pd.testing.assert_frame_equal(read_features(rows, dataset.schema), expected.features[: len(rows)])


def test_unix_time_selects_time_order_and_accepts_another_unit():
    frame = make_frame(make_period_effect(TIMESTAMPS.date), ts=NOTATIONS["ms"])
    dataset = load_table(path=frame, target="y")
    assert_folds_are_chronological(dataset, TIMESTAMPS)
    pd.testing.assert_frame_equal(read_features(frame.assign(ts=NOTATIONS["s"]), dataset.schema), dataset.features)


def test_spreadsheet_day_numbers_are_dates_under_a_fitting_name():
    days = np.random.default_rng(0).integers(0, 900, 200)
    frame = make_frame(np.zeros(200), joined=44197 + days)
    expected = load_table(path=frame.assign(joined=pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D")), target="y")
    pd.testing.assert_frame_equal(load_table(path=frame, target="y").features, expected.features)


def test_amounts_in_the_range_of_times_stay_numbers():
    rng = np.random.default_rng(0)
    amounts = rng.integers(1.6e9, 1.7e9, ROW_COUNT)
    columns = {
        "revenue": amounts,
        "response_time_ns": amounts,
        "time": rng.integers(0, 2e9, ROW_COUNT),
        "price": rng.integers(2e7, 2.03e7, ROW_COUNT),
        "ts": amounts,
        "salary": rng.integers(40_000, 49_000, ROW_COUNT),
        "earned": rng.integers(20_000, 90_000, ROW_COUNT),
    }
    dataset = load_table(path=make_frame(np.zeros(ROW_COUNT), **columns), target="y", numbers=["ts"])
    assert list(dataset.features) == ["x", *columns]
    assert (
        load_table(path=make_frame(np.zeros(ROW_COUNT)).assign(time=amounts), target="time").task.name == "regression"
    )


@pytest.mark.parametrize(
    ("date_format", "sentinel"),
    [
        *(("%Y-%m-%d", cell) for cell in ("9999-12-31", "2999-12-31", "0001-01-01", "1900-01-01", "0000-00-00")),
        ("%Y-%m-%d %H:%M:%S", "9999-12-31 23:59:59"),
        ("%Y-%m-%d", "1970-01-01"),
        ("%d.%m.%Y", "31.12.9999"),
        ("%Y%m%d", "99991231"),
        ("%Y%m%d", "0"),
    ],
)
def test_sentinel_date_is_missing_in_training_and_prediction(date_format, sentinel):
    rng = np.random.default_rng(0)
    dates = pd.Series(pd.Timestamp("1990-01-01") + pd.to_timedelta(rng.integers(0, 9000, 200), "D"))
    cells, is_sentinel = dates.dt.strftime(date_format), np.arange(200) % 3 == 0
    frame = make_frame(np.zeros(200), end_date=cells.mask(is_sentinel, sentinel))
    expected = load_table(path=frame.assign(end_date=dates.mask(is_sentinel)), target="y")
    pd.testing.assert_frame_equal(load_table(path=frame, target="y").features, expected.features)
    schema = load_table(path=frame[~is_sentinel], target="y").schema  # training had no sentinel
    for rows in (frame, frame[:1]):
        pd.testing.assert_frame_equal(read_features(rows, schema), expected.features[: len(rows)])


@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("1969-10-01", periods=200),
        pd.date_range("1900-01-01", periods=100, freq="YS"),
        pd.date_range("1900-01-01", periods=200, freq="5min"),
    ],
)
def test_sentinel_date_among_its_neighbors_is_a_date(dates):
    assert load_table(path=make_frame(np.zeros(len(dates)), on=dates), target="y").features["on"].notna().all()


def test_schema_without_a_date_range_keeps_sentinel_dates():
    schema = {"fields": [{"name": "on", "kind": "date", "parts": {"on": "days"}}]}
    assert read_features(pd.DataFrame({"on": ["9999-12-31", "1900-01-01"]}), schema)["on"].tolist() == [2932896, -25567]
