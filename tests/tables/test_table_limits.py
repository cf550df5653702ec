"""A small file that decompresses to a huge table is rejected before it is loaded."""

import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pairfold.data.io import limits, parquet
from pairfold.data.tables import Reading, load_table, read_chunks
from pairfold.errors import InputError

N = 1000
REPEATED = pa.DictionaryArray.from_arrays(np.zeros(N, np.int32), ["a" * 100_000])  # 100 MB
PARQUET = {
    "categories": lambda: (REPEATED, {}),
    "text": lambda: (REPEATED, {"store_schema": False}),
    "lists": lambda: (pa.ListArray.from_arrays(np.arange(N + 1, dtype=np.int32), REPEATED), {"store_schema": False}),
    "records": lambda: (pa.StructArray.from_arrays([REPEATED], ["a"]), {"store_schema": False}),
    "fixed width": lambda: (REPEATED.cast(pa.binary()).cast(pa.binary(100_000)), {}),
    "prefixes": lambda: (
        REPEATED.cast(pa.string()),
        {"use_dictionary": False, "column_encoding": {"x": "DELTA_BYTE_ARRAY"}},
    ),
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 20_000_000)
    monkeypatch.setattr(parquet, "BATCH_BYTES", 1_000_000)


@pytest.mark.parametrize("layout", PARQUET)
def test_parquet_is_limited_by_uncompressed_size_and_streams_in_bounded_chunks(layout, tmp_path):
    values, options = PARQUET[layout]()
    pq.write_table(
        pa.table({"x": values, "y": np.arange(N) % 2}), path := tmp_path / "t", compression="zstd", **options
    )
    assert path.stat().st_size < 20_000
    with pytest.raises(InputError, match="bytes uncompressed"):
        load_table(path=path, target="y")
    assert len(next(read_chunks(path, ["y"], Reading()))) == 10


def test_ten_gigabyte_parquet_is_rejected_with_low_peak_memory(tmp_path):
    values = pa.DictionaryArray.from_arrays(np.zeros(10_000, np.int32), ["a" * 1_000_000])
    pq.write_table(pa.table({"x": values, "y": np.arange(10_000) % 2}), tmp_path / "t", store_schema=False)
    code = (
        "import pyarrow, pytest, pairfold.data.tables as tables\n"
        "with pytest.raises(Exception, match='2,000,000,000 bytes'): tables.load_table(path='t', target='y')\n"
        "assert 1e6 < pyarrow.default_memory_pool().max_memory() < 1e8"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)


def test_list_items_count_as_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 1000)
    pq.write_table(pa.table({"x": [[0] * 1000, [1]], "y": [0, 1]}), tmp_path / "t")
    with pytest.raises(InputError, match="1,000 cells"):
        load_table(path=tmp_path / "t", target="y")


def test_dataframe_categories_are_limited_by_decoded_size():
    with pytest.raises(InputError, match="bytes uncompressed"):
        load_table(path=pd.DataFrame({"x": REPEATED.to_pandas(), "y": np.arange(N) % 2}), target="y")


def test_workbook_shared_strings_are_limited_by_expanded_size(tmp_path):
    rows = "".join(f'<row r="{i}"><c r="A{i}" t="s"><v>1</v></c></row>' for i in range(1, N + 1))
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", f"<sst><si><t>y</t></si><si><t>{'a' * 30_000}</t></si></sst>")
        book.writestr("xl/worksheets/sheet1.xml", f"<worksheet><sheetData>{rows}</sheetData></worksheet>")
    with pytest.raises(InputError, match="bytes uncompressed"):
        load_table(path=tmp_path / "t.xlsx", target="y")


def test_distant_sheet_value_is_rejected_and_distant_formatting_is_ignored(tmp_path):
    book = openpyxl.Workbook()
    for row in [("x", "y"), (1.5, "a"), (2.5, "b")]:
        book.active.append(row)
    book.active["CA1000000"].number_format = "0.00"
    book.save(tmp_path / "t.xlsx")
    assert len(load_table(path=tmp_path / "t.xlsx", target="y")) == 2
    book.active["CA1000000"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="value far outside the table"):
        load_table(path=tmp_path / "t.xlsx", target="y")


def test_short_rows_under_a_wide_header_are_rejected_before_padding(save):
    with pytest.raises(InputError, match="200,000,000 cells"):
        load_table(path=save("x,y" + "," * 19_000 + "\n" + "1,2\n" * 20_000), target="y")
