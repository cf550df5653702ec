"""Differences between the data.json of a stored run and that of its reproduction."""

import numpy as np
import pandas as pd

from pairfold.data import load_table
from pairfold.report.data_changes import describe_untested_calendars


def test_newly_recognised_calendar_is_reported_unless_the_folds_are_in_time_order():
    dates = pd.date_range("2020-01-01", periods=400)
    y = np.random.default_rng(0).normal(size=len(dates))
    frame = pd.DataFrame({"year": dates.year, "month": dates.month, "day": dates.day, "y": y})
    old, new = (
        {"schema": load_table(path=frame, target="y", time=None, group=None, face_value=face_value).schema}
        | {"design": {"by_time": False}}
        for face_value in (True, False)
    )
    [line] = describe_untested_calendars(old, new)
    assert "'year', 'month', 'day'" in line and "time order" in line
    assert not describe_untested_calendars(new, new)
    assert not describe_untested_calendars(old, new | {"design": {"by_time": True}})
