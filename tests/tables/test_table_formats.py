"""Values that a container or a file format could distort, and formats that are refused by name."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pairfold.data import load_table
from pairfold.data.io.containers import as_column, as_frame
from pairfold.data.io.options import Reading
from pairfold.data.io.readers import read_cells
from pairfold.errors import InputError

LONG_INTEGERS = [None, *range(10**18 + 1, 10**18 + 40)]


@pytest.mark.parametrize("container", [pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch, dict, "parquet"])
def test_long_integers_beside_a_null_stay_distinct(container, tmp_path):
    columns = {"account": LONG_INTEGERS * 2, "x": np.sin(np.arange(80)).tolist(), "y": [0, 1] * 40}
    if container == "parquet":
        pq.write_table(pa.table(columns), source := tmp_path / "table.parquet")
    else:
        source = as_frame(container(columns))
    text = read_cells(source, [], Reading()).column("account").text
    assert text.to_pylist()[:40] == [value and str(value) for value in LONG_INTEGERS]
    groups = load_table(path=source, target="y", group="account").groups
    assert len(set(groups[1:40])) == 39


@pytest.mark.parametrize("container", [pl.Series, pa.array, list])
def test_long_integers_in_a_single_column_stay_distinct(container):
    assert as_column(container(LONG_INTEGERS), "group", 40).dropna().tolist() == LONG_INTEGERS[1:]


@pytest.mark.parametrize("frequency", ["D", "W", "M", "Q"])
def test_period_is_read_as_its_first_day(frequency, tmp_path):
    frame = pd.DataFrame({"period": pd.period_range("2020-01-06", periods=5, freq=frequency)})
    frame.to_parquet(tmp_path / "table.parquet")
    for source in (frame, tmp_path / "table.parquet"):
        values = read_cells(source, [], Reading()).column("period").values
        assert values.to_pylist() == frame["period"].dt.start_time.tolist()


def test_new_process_imports_readers_on_demand_and_knows_periods(tmp_path):
    pd.DataFrame({"month": pd.period_range("2020-01", periods=2, freq="M")}).to_parquet(tmp_path / "table.parquet")
    script = (
        "import sys; from pairfold.data.io import containers, readers;"
        "print({'arff', 'python_calamine', 'pyarrow.parquet', 'narwhals'} & set(sys.modules));"
        "print(readers.read_cells('table.parquet', [], readers.Reading()).column('month').text[1])"
    )
    output = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert output.stdout.split() == ["set()", "2020-02-01"]


@pytest.mark.parametrize(
    "rows", ["1.5\t'a, b'\tno\n?\tc\tyes", "1.5 'a, b' no\n? c  yes", "{0\t1.5\t1\t'a, b'}\n{0 ?,\t1 c,\t2 yes}"]
)
def test_arff_values_may_be_separated_by_whitespace(rows, save):
    header = "@relation r\n@attribute\tx\treal\n@attribute s string\n@attribute y {no\tyes}\n@data\n"
    cells = read_cells(save(header + rows), [], Reading())
    assert cells.table.to_pydict() == {"x": [1.5, None], "s": ["a, b", "c"], "y": ["no", "yes"]}


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("Stata", lambda frame, path: frame.to_stata(path, version=114)),
        ("Stata", lambda frame, path: frame.to_stata(path, version=118)),
        ("Feather", pd.DataFrame.to_feather),
        ("pickle", pd.DataFrame.to_pickle),
        ("bzip2", lambda frame, path: frame.to_csv(path, compression="bz2")),
        ("SPSS", lambda frame, path: path.write_bytes(b"$FL2@(#) IBM SPSS STATISTICS \x81\x00")),
        ("SAS", lambda frame, path: path.write_bytes(b"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!")),
        ("RDS", lambda frame, path: path.write_bytes(gzip.compress(b"X\n\0\0\0\3\0\4\3\1"))),
    ],
)
def test_unsupported_format_is_named(name, write, tmp_path):
    write(pd.DataFrame({"x": [1.0, 2.0], "y": [0, 1]}), path := tmp_path / "table")
    with pytest.raises(InputError, match=f"{name}.* which is not supported"):
        read_cells(path, ["y"], Reading())
