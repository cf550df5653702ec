"""Rows that are not data are skipped alike in training and prediction, and data rows never are."""

import csv

import numpy as np
import pandas as pd
import pytest

from pairfold.data import load_table, read_new_rows
from pairfold.data.io import delimited
from pairfold.data.io.options import Reading
from pairfold.data.io.readers import read_cells
from pairfold.errors import InputError

HEADER = "site,mass,length,y\n"
QUESTIONS = 'Where?,"Mass, in kg",1. How long?,Renew?\n"{""Id"":""Q1""}","{""Id"":""Q2""}","{""Id"":""Q3""}",Q4\n'
LAYOUTS = {
    "survey": "{header}" + QUESTIONS.replace("{", "{{").replace("}", "}}") + "{first}{second}",
    "units": "{header},kg,cm,\n{first}{second}",
    "one_unit": "{header}-,kg,-,-\n{first}{second}",
    "dashes": "{header}-,-,-,-\n{first}{second}",
    "rule": "{header}----,----,------,-\n{first}{second}",
    "concatenated": "{header}{first}\ufeff{header}{second}",
    "concatenated_units": "{header},kg,cm,\n{first}{header},kg,cm,\n{second}",
    "titles": "North site,,,\n{header}{first},,,\nSouth site,,,\n{header}{second}",
    "short_titles": "North\n{header}{first}\nSouth\nSecond visit\n{header}{second}",
    "subtotals": "{header}{first}Total,1,2,\n{header}{second}Total,3,4,17\n",
    "footnotes": "{header}{first}{second}Average,1.5,2.5,\n\nSource: field notes\n",
}


def make_table(seed, row_count=60):
    rng = np.random.default_rng(seed)
    columns = {"site": rng.choice(["east", "west"], row_count), "mass": rng.normal(9, 2, row_count).round(2)}
    columns |= {"length": rng.normal(50, 5, row_count).round(1), "y": rng.choice(["y", "n"], row_count)}
    return pd.DataFrame(columns)


def assert_read_as(path, expected):
    dataset = load_table(path=path, target="y")
    pd.testing.assert_frame_equal(dataset.features, expected.features)
    assert dataset.task == expected.task and dataset.targets.tolist() == expected.targets.tolist()
    new_features = pd.concat([chunk.features for chunk in read_new_rows(path, expected.schema)], ignore_index=True)
    pd.testing.assert_frame_equal(new_features, expected.features)
    return dataset


@pytest.mark.parametrize("layout", LAYOUTS)
def test_non_data_rows_are_skipped_and_reported(layout, save, caplog):
    table = make_table(len(layout))
    first, second = (part.to_csv(header=False, index=False) for part in (table[:30], table[30:]))
    path = save(LAYOUTS[layout].format(header=HEADER, first=first, second=second))
    dataset = assert_read_as(path, load_table(path=table, target="y"))
    assert any("of headers, units, titles" in note for note in dataset.notes)
    assert "of headers, units, titles" in caplog.text


def test_repeated_headers_are_skipped_in_every_chunk(save, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_SIZE", 200)
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 200)
    table = make_table(0)
    content = "".join(table[start : start + 7].to_csv(index=False) for start in range(0, 60, 7))
    assert_read_as(save(content), load_table(path=table, target="y"))


def test_survey_header_is_skipped_in_workbooks_frames_and_tables_without_numbers(save, tmp_path):
    table = make_table(1)
    expected = load_table(path=table, target="y")
    survey = pd.concat([pd.DataFrame(csv.reader(QUESTIONS.splitlines()), columns=table.columns), table])
    survey.to_excel(tmp_path / "survey.xlsx", index=False)
    assert_read_as(tmp_path / "survey.xlsx", expected)
    from_frame = load_table(path=survey, target="y")
    assert from_frame.rows.tolist() == list(range(2, 62)) and from_frame.task == expected.task
    assert len(read_cells(save(survey[["site", "y"]].to_csv(index=False)), ["y"], Reading())) == 60
    assert len(read_cells(save(survey.to_csv(index=False)), ["y"], Reading(), keep_non_data_rows=True)) == 62


@pytest.mark.parametrize(
    "row", ["east,refused,refused,y", "north,NA,NA,", "north,,,maybe?x", "c17,,,", "Total,1,2,y", "NA,NA,NA,NA"]
)
def test_unusual_data_rows_are_not_skipped(row, save):
    table = make_table(2).assign(site=[f"c{index}" for index in range(100, 160)])
    body = table.to_csv(header=False, index=False)
    for content in (f"{HEADER}{row}\n{body}", f"{HEADER}{body}{row}\n"):
        assert len(read_cells(save(content), ["y"], Reading())) == 61


@pytest.mark.parametrize(
    "content",
    [
        "milk,bread,eggs\n,bread,\nmilk,bread,eggs\nmilk,,eggs\n",
        "1,2,3,y\n1,2,3,y\n3,2,1,n\n1,2,3,y\n1,1,3,n\n",
        "quality,x\ngood,1\npoor,2\ngood,3\npoor,5\naverage,4\n",
        "sex,x\nmale,1\nfemale,2\nmale,3\nTotal,4\nTotal,5\n",
        "a,b\n-,-\n1,-\n2,3\n-,4\n5,6\n",
        "doors,persons\n5more,more\n2,4\n",
    ],
)
def test_values_that_resemble_non_data_rows_are_not_skipped(content, save):
    assert len(read_cells(save(content), [], Reading())) == content.count("\n") - 1


@pytest.mark.parametrize("row", ["purple,NA,NA,dead", "purple,,,dead", "purple,?,-,dead", ",,,dead"])
def test_row_of_missing_numbers_and_unseen_categories_is_data(row, save):
    table = make_table(5)
    body, schema = table.to_csv(header=False, index=False), load_table(path=table, target="y").schema
    for content in (f"{HEADER}{row}\n{body}", f"{HEADER}{body}{row}\n"):
        assert len(read_cells(save(content), ["y"], Reading())) == 61
        assert sum(len(chunk.features) for chunk in read_new_rows(save(content), schema)) == 61


def test_second_table_with_other_columns_is_rejected(save):
    content = make_table(3).to_csv(index=False) + "\nSummary,,,\nplot,width,height,kind\n" + "a,1,2,b\n" * 6
    with pytest.raises(InputError, match="Line 64 looks like the header of a table with other columns"):
        load_table(path=save(content), target="y")


@pytest.mark.parametrize("separator", [",", " ", "\t", ";"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
def test_row_names_without_a_header_cell_are_no_feature(separator, quoting, save):
    table = make_table(4).replace({"east": "east, upper"})
    expected = load_table(path=table, target="y")
    for row_names in ([str(number) for number in range(1, 61)], [f"car {number**2}" for number in range(60)]):
        content = table.set_axis(row_names).to_csv(sep=separator, quoting=quoting, index_label=False)
        assert_read_as(save(content), expected)


def test_unquoted_decimal_commas_are_not_row_names(save):
    with pytest.raises(InputError, match="Line 2 has 4 cells"):
        read_cells(save("id,price,y\n" + "".join(f"{i},{i + 7},{i + 10},a\n" for i in range(30))), ["y"], Reading())


def test_line_break_beside_quoted_commas_is_one_row(save):
    cells = read_cells(save('amount,word,at,y,,\n"0,00","two\nlines",x,yes,,\n'), ["y"], Reading())
    assert cells.column("word").text.to_pylist() == ["two\nlines"]
