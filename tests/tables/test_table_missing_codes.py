"""A missing-value code is a property of the table, and real targets are never dropped."""

import numpy as np
import pandas as pd
import pytest

from pairfold.data.tables import load_table, read_new_rows

ROW_COUNT = 400


@pytest.fixture(params=[0, 1, 2])
def rng(request):
    return np.random.default_rng(request.param)


def load_frame(frame, **settings):
    return load_table(path=frame, target="y", group=None, time=None, **settings)


def make_sensor_log(rng):
    """Return positive readings whose spread hides -200 from a test of one column, and a signed `drift`."""
    frame = pd.DataFrame({name: rng.gamma(6, 170, ROW_COUNT).round() for name in "abc"})
    return frame.assign(drift=rng.normal(0, 150, ROW_COUNT).round(1), y=rng.gamma(3, 100, ROW_COUNT).round(1))


def test_shared_code_is_missing_in_features_and_target(rng):
    clean = make_sensor_log(rng)
    is_missing = pd.DataFrame(rng.random(clean.shape) < 0.04, columns=clean.columns)
    dataset, has_target = load_frame(clean.mask(is_missing, -200)), ~is_missing["y"]
    expected = clean.mask(is_missing)[has_target].reset_index(drop=True)
    np.testing.assert_array_equal(dataset.targets, expected.pop("y"))
    pd.testing.assert_frame_equal(dataset.features, expected)
    assert dataset.excluded_rows == {"missing_target": is_missing["y"].sum()}


def test_code_of_dropped_rows_is_missing_in_new_rows(rng):
    frame = make_sensor_log(rng).drop(columns="drift")
    frame.loc[:15] = -200
    dataset = load_frame(frame)
    [chunk] = read_new_rows(frame[14:18], dataset.schema)
    assert len(dataset) == ROW_COUNT - 16
    assert chunk.features.isna().to_numpy().tolist() == [[True] * 3] * 2 + [[False] * 3] * 2


def test_code_that_training_had_only_in_features_is_missing_in_test_targets(rng):
    frame = make_sensor_log(rng)
    frame.loc[:15, ["a", "b", "c"]] = -200
    frame.loc[ROW_COUNT - 1, "y"] = -200
    assert load_frame(frame[:300], test=frame[300:]).excluded_rows == {"missing_target": 1}


def test_positive_code_in_the_target_is_missing_if_features_share_it(rng):
    frame = pd.DataFrame({name: rng.normal(120, 15, ROW_COUNT).round() for name in "aby"})
    is_missing = rng.random(frame.shape) < 0.05
    np.testing.assert_array_equal(load_frame(frame.mask(is_missing, 999)).targets, frame["y"][~is_missing[:, 2]])


def test_settings_exempt_a_column_from_a_shared_code(rng):
    frame = make_sensor_log(rng)
    frame.loc[:15] = -200
    dataset = load_frame(frame, numbers=["a"], no_target=[])
    assert (dataset.targets[0], dataset.features["a"][0]) == (-200, -200) and np.isnan(dataset.features["b"][0])
    assert (load_frame(frame, face_value=True).features.loc[0] == -200).all()


REAL_VALUES = {
    "price tier": lambda rng, n: np.where(rng.random(n) < 0.1, 99.99, rng.integers(8, 20, n) + 0.99),
    "winter temperatures": lambda rng, n: rng.normal(5, 7, n).round(),
    "one degree of frost": lambda rng, n: rng.normal(10, 5, n).round().clip(-1),
    "top-coded ages": lambda rng, n: rng.normal(75, 15, n).round().clip(18, 99),
    "top-coded incomes": lambda rng, n: rng.lognormal(10.5, 0.7, n).round().clip(max=99999),
    "signal floor": lambda rng, n: rng.normal(-80, 15, n).round().clip(-99),
    "sentiment": lambda rng, n: rng.normal(0, 0.8, n).clip(-1, 1),
}


@pytest.mark.parametrize("name", REAL_VALUES)
def test_real_values_in_several_columns_are_no_code(rng, name):
    frame = pd.DataFrame({column: REAL_VALUES[name](rng, ROW_COUNT) for column in "abcy"})
    dataset = load_frame(frame)
    np.testing.assert_array_equal(dataset.targets, frame.pop("y"))
    pd.testing.assert_frame_equal(dataset.features, frame)


@pytest.mark.parametrize(("code", "name"), [(-9, "winter temperatures"), (99, "top-coded ages"), (-1, "sentiment")])
def test_code_of_other_columns_spares_a_column_where_it_is_real(rng, code, name):
    frame = pd.DataFrame(rng.uniform(1, 5, (ROW_COUNT, 3)), columns=[*"abc"])
    frame = frame.mask(rng.random(frame.shape) < 0.05, code)
    real = np.r_[code, code - 1 if code == -9 else code, REAL_VALUES[name](rng, ROW_COUNT - 2)]
    dataset = load_frame(frame.assign(real=real, y=real[::-1]))
    assert dataset.features["a"].isna().tolist() == (frame["a"] == code).tolist()
    np.testing.assert_array_equal(dataset.features["real"], real)
    np.testing.assert_array_equal(dataset.targets, real[::-1])


@pytest.mark.parametrize("extremes", [[48_000, 52_000, 61_000], [99_999], [9_999] * 40, [-48_000]])
def test_extreme_targets_are_data(rng, extremes):
    targets = np.r_[extremes, rng.normal(1000, 100, ROW_COUNT - len(extremes)).round()]
    dataset = load_frame(pd.DataFrame({"a": rng.normal(size=ROW_COUNT), "y": targets}))
    np.testing.assert_array_equal(dataset.targets, targets)


def test_excluded_rows_are_counted_by_reason(rng):
    frame = pd.DataFrame({"a": rng.normal(size=ROW_COUNT), "w": 1.0, "y": rng.choice(["cat", "dog"], ROW_COUNT)})
    frame.loc[[0, 1, 300], "y"], frame.loc[301, "y"], frame.loc[[2, 302], "w"] = None, "fish", 0
    dataset = load_frame(frame[:300], test=frame[300:], weight="w")
    assert dataset.excluded_rows == {"zero_weight": 2, "missing_target": 3, "unknown_class": 1}
    assert len(dataset) == ROW_COUNT - 6
