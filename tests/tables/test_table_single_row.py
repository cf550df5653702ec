"""The single-row fast path must give the same result as the general path."""

import json
import logging

import numpy as np
import pandas as pd
import pytest

from pairfold.data.parsing.schema import ColumnSchema
from pairfold.data.tables import load_table, read_new_rows
from pairfold.data.tables.single_row import parse_plain_cells

DAYS = pd.date_range("2020-01-01", periods=60, freq="31h")
# For each column: the training cells, and new cells that its schema can parse.
COLUMNS = {
    "number": ([*np.linspace(1, 9, 57), -999, -999, -999], [2, 2.5, -0.0, None, -999, 1e9, np.inf, "3.5", pd.NA]),
    "share": ([f"{i}%" for i in range(60)], ["5%", None, 0]),
    "weight": ([f"{i * 7 % 50} kg" for i in range(60)], ["5 kg", 5, 2.5]),
    "flag": ([True, False] * 30, [True, "no", 1, 0.0, "maybe", None]),
    "city": (
        ["New York", "St.", "007", "a-1", "Ünye"] * 12,
        ["St.", "st", "new  york", 7, 7.0, "7.00", "A-1", "a1", "x"],
    ),
    "town": (["a", "b", "Ａ2"] * 20, ["", " a", "B", "a2", "other", "é", None, np.nan, "12.0", 3]),
    "day": (
        DAYS.astype(str),
        ["2020-02-03", "2020-02-03T04:05", DAYS[3], DAYS[3].tz_localize("CET"), "2090-01-01", None],
    ),
}


@pytest.fixture(scope="module")
def schema():
    frame = pd.DataFrame({name: cells for name, (cells, _) in COLUMNS.items()}).assign(y=np.arange(60) % 7 < 3)
    dataset = load_table(path=frame, target="y", keep=[*COLUMNS], group=None, time=None)
    return json.loads(json.dumps(dataset.schema))


@pytest.mark.parametrize("seed", range(30))
def test_fast_path_matches_the_general_path(schema, caplog, seed):
    def read(**settings):
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            [new] = read_new_rows(row, schema, ["town"] * (seed % 2), **settings)
        return new, caplog.messages

    rng = np.random.default_rng(seed)
    cells = {name: new[(seed + rng.integers(2) * (seed > 9)) % len(new)] for name, (_, new) in COLUMNS.items()}
    row = pd.DataFrame([cells], dtype=object if seed % 3 == 0 else None)
    (fast, warned), (general, expected) = read(), read(skip_lines=[])  # any setting selects the general path
    pd.testing.assert_frame_equal(fast.features, general.features, check_exact=True)
    assert fast.passthrough.equals(general.passthrough) and warned == expected


def test_plain_cells_use_the_fast_path(schema):
    row = pd.DataFrame([{"number": 2, "flag": True, "city": "Paris", "town": "a", "day": "2020-02-03", "share": "5%"}])
    assert {*parse_plain_cells(row, [ColumnSchema.from_dict(entry) for entry in schema["fields"]], None)} == {*row} - {
        "share"
    }
