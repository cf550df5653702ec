"""Every supported file format gives the same table, and errors name the line and the setting."""

import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pairfold.data.io import delimited, limits
from pairfold.data.tables import Reading, load_table, read_cells
from pairfold.errors import InputError

WRITERS = {
    "semicolons and decimal commas": lambda f: f.to_csv(index=False, sep=";", decimal=","),
    "tabs in UTF-16": lambda f: f.to_csv(index=False, sep="\t").encode("utf-16"),
    "Windows": lambda f: f.to_csv(index=False, lineterminator="\r\n").encode("cp1252"),
    "byte-order mark": lambda f: f.to_csv(index=False, quoting=1).encode("utf-8-sig"),
    "gzip": lambda f: gzip.compress(f.to_csv(index=False).encode()),
    "Parquet": lambda f: f.to_parquet(),
    "title that is the target": lambda f: "Churn\nExported: 1 May, 2024\n\n" + f.to_csv(index=False),
    "empty rows": lambda f: f.to_csv(index=False).replace("\n", "\n,,,,,\n  \n\n"),
    "trailing columns": lambda f: f.to_csv(index=False).replace("\n", ",,\n"),
    "trailing separator below the header": lambda f: f.to_csv(index=False).replace("\n", ",\n").replace(",\n", "\n", 1),
    "spaces before quotes": lambda f: f.to_csv(index=False, quoting=1).replace(",", ", "),
    "index": lambda f: f.to_csv(),
    "capitals": lambda f: f.rename(columns=str.upper).to_csv(index=False).replace("yes", "YES ", 3),
    "day first": lambda f: f.to_csv(index=False, date_format="%d.%m.%Y"),
    "month first": lambda f: f.to_csv(index=False, date_format="%m/%d/%y"),
    "month names": lambda f: f.to_csv(index=False, date_format="%B %d, %Y"),
    "money": lambda f: f.assign(spend=f.spend.map("${:,.2f}".format, na_action="ignore")).to_csv(index=False),
    "units": lambda f: f.assign(calls=f.calls.map("{} min".format)).to_csv(index=False, na_rep="n/a"),
}


@pytest.mark.parametrize("file_format", WRITERS)
def test_every_file_format_gives_the_same_dataset(file_format, customers, save):
    dataset = load_table(path=save(WRITERS[file_format](customers)), target="Churn")
    assert dataset.fingerprint == load_table(path=customers, target="Churn").fingerprint
    assert dataset.rows.tolist() == list(range(120))


def test_workbook_is_read_from_the_sheet_that_has_the_target(customers, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["our customers"]}).to_excel(book, sheet_name="Notes")
        customers.to_excel(book, sheet_name="2024", index=False, startrow=3, startcol=1)
    expected = load_table(path=customers, target="Churn").fingerprint
    assert load_table(path=path, target="Churn").fingerprint == expected

    with pd.ExcelWriter(path, mode="a") as book:
        customers[:50].to_excel(book, sheet_name="2025", index=False)
    with pytest.raises(InputError, match="dataset.sheet=2024"):
        load_table(path=path, target="Churn")
    assert len(load_table(path=path, target="Churn", sheet="2025")) == 50


def test_xls_workbook_gives_the_same_dataset():
    """The file holds these cells below a title, with its dates shown day first."""
    rows = [
        (i % 7 * 1.25 if i != 5 else None, ["Köln", "Łódź", "Oslo"][i % 3], pd.Timestamp(2024, 1 + i % 4, 1 + i % 5))
        for i in range(12)
    ]
    frame = pd.DataFrame(rows, columns=["spend", "town", "since"]).assign(Churn=["yes", "no"] * 6)
    dataset = load_table(path=Path(__file__).with_name("excel_97.xls"), target="Churn")
    assert dataset.feature_names == ["spend", "town", "since"]
    assert dataset.fingerprint == load_table(path=frame, target="Churn").fingerprint


@pytest.mark.parametrize("separator", [",", ";", "\t", "   "])
def test_headerless_columns_get_positional_names(separator, save):
    path = save("".join(separator.join([f"{i}.5", "ab"[i % 2], str(i % 3)]) + "\n" for i in range(20)))
    dataset = load_table(path=path, target="2", header=False)
    assert dataset.features["1"].tolist() == [i + 0.5 for i in range(20)]
    assert dataset.feature_names == ["1", "3"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "header but no rows"),
        ("x,y\n1,a\n2,a\n", "single class"),
        ("x,yy\n1,a\n2,b\n", "Did you mean 'yy'"),
        ("1.5,0\n2.5,1\n", "dataset.header=false"),
        ("x,y,y\n1,a,a\n2,b,b\n", "Two columns"),
        ("x,y\n1,a\n1,b\n", "No column is left"),
        (np.random.default_rng(0).bytes(5000), "not a table"),
        ('{"x": 1, "y": 2}', "not a table"),
        (b"PK\x03\x04broken", "not a table"),
        (b"PAR1broken", "cannot be read"),
        (gzip.compress(b"x,y\n1,a\n" * 50)[:-12], "cannot be read"),
        ("x,y\n1,a\n\n2,b,c\n", r"Line 4 has 3 cells.*skip_lines=\[4\]"),
        ("x,y\n1,a\n2\n", "Line 3 has 1 cell "),
        ('x,y\n1,a\n2,"b\n3,a\n', "Line 3 has an unbalanced quote.*quotes=false"),
        ('x,y\n1,a\n"2,b\n3,a\n4",b\n', "line 3 runs over"),
        ('"x,y\n1,a\n', "line 1 runs over"),
        ("x;y\n1.234;a\n950;b\n", "'1.234' in column 'x', line 2.*dataset.decimal"),
        ("x,y\n01/02/2024,a\n03/04/2024,b\n", "line 2.*dataset.date_format"),
        ("x,y\n1,a\n2,b\ny,x\na,3\nb,4\n", "Line 4 looks like the header of a table with other columns"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_invalid_input_error_names_the_cause(content, message, save):
    with pytest.raises(InputError, match=message):
        load_table(path=save(content), target="y")


@pytest.mark.parametrize(
    ("content", "settings", "values"),
    [
        ("x;y\n1.234;a\n950;b\n", {"decimal": ","}, [1234, 950]),
        ("x;y\n1.234;a\n950;b\n", {"decimal": "."}, [1.234, 950]),
        ("x;z;y\n1.234;0,5;a\n950;2;b\n", {}, [1234, 950]),
        ("x,y\n02/01/1970,a\n03/01/1970,b\n", {"date_format": "%d/%m/%Y"}, [1, 2]),
        ("x,y\n02/01/1970,a\n03/01/1970,b\n", {"date_format": "%m/%d/%Y"}, [31, 59]),
        ("x,z,y\n02/01/1970,31/01/1970,a\n03/01/1970,,b\n", {}, [1, 2]),
        ("x,y\n1,a\n2,b,c\n3,b\n", {"skip_lines": [3]}, [1, 3]),
        ('x,y\n1,"a\n2,b\n3,"a\n', {"quotes": False}, [1, 2, 3]),
        ("x:y\n1:a\n2:b\n", {"separator": ":"}, [1, 2]),
    ],
)
def test_setting_or_other_column_resolves_ambiguous_format(content, settings, values, save):
    assert load_table(path=save(content), target="y", **settings).features["x"].tolist() == values


@pytest.mark.parametrize(
    "setting",
    [
        {"header": "maybe"},
        {"task": "ranking"},
        {"decimal": ";"},
        {"separator": "ab"},
        {"skip_lines": [0]},
        {"date_format": "dd/mm"},
        {"equal_rows": True},
        {"drop": ["nothing"]},
        {"group": "Churn"},
        {"positive": "perhaps"},
        {"time": "plan"},
    ],
    ids=str,
)
def test_invalid_setting_is_named_in_the_error(setting, customers):
    with pytest.raises(InputError, match=f"dataset.{next(iter(setting))}"):
        load_table(path=customers, target="Churn", **setting)


def test_rows_and_line_numbers_are_preserved_across_blocks(save, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_SIZE", 20)
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 30)
    texts = [f"one\ntwo {i}" if i % 7 == 0 else f"plain {i}" for i in range(100)]
    cells = read_cells(save(pd.DataFrame({"x": texts, "y": 1}).to_csv(index=False)), ["y"], Reading())
    assert cells.column("x").text.to_pylist() == texts
    assert cells.lines[-1] == 1 + 100 + 15


def test_encoding_is_detected_from_a_late_non_ascii_character(save):
    path = save(("x,y\n" + "plain text,1\n" * 100_000 + "café,0\n").encode("cp1252"))
    assert read_cells(path, ["y"], Reading()).column("x").text[-1].as_py() == "café"


def test_size_limits_are_enforced(save, monkeypatch):
    with pytest.raises(InputError, match="20,000 columns"):
        load_table(path=save("y" + ",x" * 20_000 + "\n"), target="y")
    with pytest.raises(InputError, match="1,000 classes"):
        load_table(path=pd.DataFrame({"x": 1.5, "y": [f"c{i}" for i in range(1001)] * 2}), target="y")
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="10,000 bytes uncompressed"):
        load_table(path=save(gzip.compress(b"x,y\n" + b"1,2\n" * 5000)), target="y")


def test_home_directory_is_expanded(customers, save, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    save(customers.to_csv(), "año (2).csv")
    assert load_table(path="~/año (2).csv", target="Churn").name == "año (2)"


def test_reading_tables_imports_no_ml_library():
    code = "import sys, pairfold.data.tables; assert not {'torch', 'sklearn', 'lightgbm'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
