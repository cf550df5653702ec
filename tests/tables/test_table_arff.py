"""Reading ARFF files."""

import gzip

import arff
import numpy as np
import pandas as pd
import pytest

from pairfold.data.io import limits
from pairfold.data.tables import Reading, load_table, read_cells, read_chunks, read_new_rows
from pairfold.errors import InputError

HEADER = """% Who ordered, and when; it's made up.
@RELATION 'shop orders'

@ATTRIBUTE\t'unit price'\tREAL [0, 100]
@attribute "buyer's size" { 'very big' , 'small, 50%' , 3 }  % as they gave it
@attribute count integer
@attribute day date "dd/MM/yyyy 'at' HH:mm"
@attribute note string
@attribute paid{no,yes}
@DATA
"""
ROWS = """1.234, 'very big', 2.5, '01/02/2024 at 09:30', 'it\\'s % late', yes
% a comment between rows

?,'small, 50%',007,"03/02/2024 at 00:00",café,no,
-2e3,3,?,?,?,yes % and one after a row
"""
ORDERS = HEADER + ROWS
VALUES = {
    "unit price": [1.234, None, -2000],
    "buyer's size": ["very big", "small, 50%", "3"],
    "count": [2.5, 7, None],
    "day": [pd.Timestamp("2024-02-01 09:30"), pd.Timestamp("2024-02-03"), None],
    "note": ["it's % late", "café", None],
    "paid": ["yes", "no", "yes"],
}


def read_arff_cells(path, **settings):
    return read_cells(path, [], Reading(**settings))


def make_single_column_arff(kind, *values):
    return f"@relation r\n@attribute x {kind}\n@data\n" + "\n".join(values)


@pytest.mark.parametrize(
    "content",
    [
        ORDERS.encode(),
        gzip.compress(ORDERS.encode()),
        ORDERS.replace("\n", "\r\n").encode("utf-8-sig"),
        ORDERS.encode("utf-16"),
        ORDERS.encode("cp1252"),
    ],
    ids=["plain", "gzip", "windows", "utf-16", "cp1252"],
)
def test_every_attribute_type_is_parsed_regardless_of_file_extension(save, content):
    cells = read_arff_cells(save(content, "orders.csv"))
    assert cells.table.to_pydict() == VALUES
    assert cells.lines.tolist() == [11, 14, 15]


@pytest.mark.parametrize(
    "text", ["@relation type,y\na,1\nb,0\n", "% done,y\n@data,1\n5,0\n", "@attribute,y\na,1\nb,0\n"]
)
def test_csv_that_starts_like_arff_is_read_as_csv(save, text):
    assert read_arff_cells(save(text, "table.arff")).table["y"].to_pylist() == ["1", "0"]


def test_percent_sign_inside_a_value_does_not_start_a_comment(save):
    assert read_arff_cells(save(make_single_column_arff("string", "5%", "6% % six", "'7 %'"))).table[
        "x"
    ].to_pylist() == ["5%", "6%", "7 %"]


def test_sparse_rows_default_to_zero_and_first_nominal_value(save):
    text = "@relation r\n@attribute x numeric\n@attribute c {b,a}\n@data\n{0 2.5}\n{1 a}\n{}\n{0 ?}\n"
    assert read_arff_cells(save(text)).table.to_pydict() == {"x": [2.5, 0, 0, None], "c": ["b", "a", "b", "b"]}


@pytest.mark.parametrize(
    ("kind", "cell", "timestamp"),
    [
        ("date", "2024-02-01T09:30:05", "2024-02-01 09:30:05"),
        ("DATE yyyy-MM-dd", "2024-02-01", "2024-02-01"),
        ("date 'M/d/yy h:mm a'", "'2/1/24 9:30 PM'", "2024-02-01 21:30"),
        ("date 'd MMM yyyy'", "'1 Feb 2024'", "2024-02-01"),
        ("date \"yyyy-MM-dd'T'HH:mm:ss.SSSZ\"", "2024-02-01T09:30:05.250+0100", "2024-02-01 08:30:05.25"),
    ],
)
def test_dates_follow_their_declared_pattern(save, kind, cell, timestamp):
    assert read_arff_cells(save(make_single_column_arff(kind, cell))).table["x"].to_pylist() == [
        pd.Timestamp(timestamp)
    ]


@pytest.mark.parametrize(("kind", "task"), [("nominal", "multiclass"), ("numeric", "regression")])
def test_numeric_nominal_values_are_categories_and_classes(save, kind, task):
    declared = "{" + ",".join(map(str, range(1, 16))) + "}" if kind == "nominal" else kind
    rows = "".join(f"{a},{b}\n" for a, b in np.random.default_rng(0).integers(1, 16, (200, 2)))
    text = f"@relation r\n@attribute x {declared}\n@attribute grade {declared}\n@data\n{rows}"
    dataset = load_table(path=save(text), target="grade")
    assert dataset.task.name == task
    assert dataset.features["x"].dtype == ("category" if kind == "nominal" else float)
    assert load_table(path=save(text), target="grade", task="regression").task.name == "regression"


def test_nominal_values_are_case_sensitive(save):
    text = "@relation r\n@attribute 1 {Ab,ab}\n@attribute 2 {n,y}\n@data\n" + "Ab,n\nab,y\n" + "ab,n\nab,y\n" * 9
    dataset = load_table(path=save(text), target="2")
    assert sorted(dataset.features["1"].cat.categories) == ["Ab", "ab"]
    assert not any("dataset.header" in note for note in dataset.notes)


@pytest.mark.parametrize("seed", range(5))
def test_liac_arff_output_round_trips_at_any_block_size(save, monkeypatch, seed):
    monkeypatch.setattr("pairfold.data.io.arff.BLOCK_SIZE", 10**seed)
    rng = np.random.default_rng(seed)
    words = ["w" + "".join(rng.choice([*"ab ,'\"%{}\\é@?"], 5)) + " w" for _ in range(6)]
    columns = {"a number": rng.normal(size=40).tolist(), "category": rng.choice(words, 40).tolist()}
    columns["text"] = rng.choice(words, 40).tolist()
    columns = {name: [None if rng.random() < 0.1 else cell for cell in cells] for name, cells in columns.items()}
    attributes = list(zip(columns, ["NUMERIC", words, "STRING"], strict=True))
    text = arff.dumps({"relation": "r", "attributes": attributes, "data": list(zip(*columns.values(), strict=True))})
    assert read_arff_cells(save(text)).table.to_pydict() == columns


def test_new_rows_match_training_features_in_arff_and_csv(save, customers):
    frame = customers.drop(columns="CustomerId")
    header = "@relation r\n@attribute joined date yyyy-MM-dd\n@attribute plan {Básico,Plus,None,NA}\n"
    header += "@attribute spend real\n@attribute calls integer\n@attribute Churn {no,yes}\n@data\n"
    files = [save(header + frame.to_csv(index=False, header=False, na_rep="?"), "a"), save(frame.to_csv(index=False))]
    datasets = [load_table(path=path, target="Churn") for path in files]
    assert datasets[0].fingerprint == datasets[1].fingerprint
    unlabelled = save(header + frame.assign(Churn=None).to_csv(index=False, header=False, na_rep="?"), "b")
    for dataset in datasets:
        for path in (*files, unlabelled):
            [new] = read_new_rows(path, dataset.schema)
            pd.testing.assert_frame_equal(new.features, dataset.features)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_single_column_arff("real", "1", "n/a"), "'n/a' in column 'x', line 5, is not a number"),
        (make_single_column_arff("date yyyy-MM-dd", "2024-13-01"), "'2024-13-01' in column 'x', line 4, is not a date"),
        (make_single_column_arff("date yyyy-ww", "2024-13"), "line 2 has ww"),
        (make_single_column_arff("date yyyy-mm-dd:mm", "2024"), "line 2 repeats a field"),
        (make_single_column_arff("{a,b}", "a", "5%"), r"Line 5 .* 5% not found .*skip_lines=\[5\]"),
        (make_single_column_arff("real", "1,2"), "Line 4 .* declares 1 column,"),
        (make_single_column_arff("real", "{3 1}"), "Line 4 .* declares 1 column,"),
        (make_single_column_arff("string", "'open"), "Line 4 .* quotes"),
        (make_single_column_arff("string", "two words"), "Line 4 .* quotes"),
        (make_single_column_arff("real", "1, {2}"), "Line 4 .* no weight"),
        (make_single_column_arff("relational", "1"), "Line 2 .* does not declare a column"),
        (make_single_column_arff("{" + "'a'," * 200 + "two words}", "a"), "Line 2 .* does not declare a column"),
        (make_single_column_arff("{'a\\q'}", "a"), "values declared for 'x'"),
        (make_single_column_arff("real"), "no rows"),
        ("@relation r\n@attribute x real\n1\n", "no @data line"),
    ],
    ids=lambda value: value[-25:],
)
def test_malformed_file_error_names_the_cause(save, text, message):
    with pytest.raises(InputError, match=message):
        read_arff_cells(save(text))


def test_options_are_applied_or_rejected(save):
    path = save(make_single_column_arff("{да,нет}", "да", "ну", "нет").encode("cp1251"))
    assert read_arff_cells(path, skip_lines=[5], encoding="cp1251").table["x"].to_pylist() == ["да", "нет"]
    for key, value in {"header": False, "separator": ";", "quotes": False, "sheet": "a"}.items():
        with pytest.raises(InputError, match=f"dataset.{key} does not apply .* ARFF"):
            read_arff_cells(path, **{key: value})


@pytest.mark.parametrize(
    ("limit", "size", "message"),
    [
        ("MAX_CELLS", 999, "cells"),
        ("MAX_COLUMNS", 9, "columns"),
        ("MAX_BYTES", 50_000, "bytes"),
        ("MAX_LINE_LENGTH", 99, "line"),
    ],
)
def test_size_limits_count_cells_omitted_by_sparse_rows(save, monkeypatch, limit, size, message):
    text = (
        "@relation r\n" + "".join(f"@attribute x{i} {{{'a' * 100},b}}\n" for i in range(10)) + "@data\n" + "{}\n" * 100
    )
    path = save(gzip.compress(text.encode()))
    assert read_arff_cells(path).table.shape == (100, 10)
    monkeypatch.setattr(limits, limit, size)
    with pytest.raises(InputError, match=f"more than {size:,} .*{message}"):
        read_arff_cells(path)
    if limit in ("MAX_CELLS", "MAX_BYTES"):  # `predict` streams
        assert sum(map(len, read_chunks(path, [], Reading()))) == 100
