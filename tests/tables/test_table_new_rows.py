"""`predict` parses new rows into the training features."""

import json

import numpy as np
import pandas as pd
import pytest

from pairfold.data.io import delimited, readers
from pairfold.data.reference_datasets import BUNDLED_DIRECTORY, load_adult, load_wine
from pairfold.data.tables import load_table, read_new_rows
from pairfold.errors import InputError


def read_features(source, dataset, **settings):
    schema = json.loads(json.dumps(dataset.schema, allow_nan=False))
    return pd.concat([new.features for new in read_new_rows(source, schema, **settings)], ignore_index=True)


@pytest.fixture
def trained(customers, save):
    return load_table(path=save(customers.to_csv(index=False), "train.csv"), target="Churn")


def test_row_in_another_file_format_gives_the_same_features(customers, trained, save):
    row = customers.iloc[:1, ::-1].drop(columns="Churn").rename(columns=str.upper).astype({"CALLS": float})
    path = save(row.to_csv(index=False, sep=";", decimal=",", date_format="%d %b %Y").upper())
    pd.testing.assert_frame_equal(read_features(path, trained), trained.features[:1])


@pytest.mark.parametrize("parquet", [False, True])
def test_large_file_is_read_in_ordered_chunks(parquet, customers, trained, save, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_SIZE", 100)
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 1000)
    monkeypatch.setattr(readers, "CHUNK_CELLS", 150)
    path = save(customers.to_parquet() if parquet else customers.to_csv())
    assert len(list(read_new_rows(path, trained.schema))) > 3
    pd.testing.assert_frame_equal(read_features(path, trained), trained.features)


def test_blank_columns_unseen_categories_and_passthrough_text_are_supported(trained, save):
    path = save("ref,joined,plan,spend,calls\n007,,Gold,,1\n,,,,2\n")
    [new] = read_new_rows(path, trained.schema, keep=["ref"])
    assert new.passthrough["ref"].tolist() == ["007", ""]
    assert new.features["plan"][0] == "Gold"
    assert new.features[["joined", "spend"]].isna().all(axis=None)
    assert new.features.dtypes.astype(str).equals(trained.features.dtypes.astype(str))


def test_numeric_looking_values_match_training_categories(save):
    trained = load_table(path=save("size,y\n1,a\n02,b\nXL,a\nXL,b\n"), target="y")
    for source in (save("size\n1.0\n2\n"), pd.DataFrame({"size": [1.0, 2.0]})):
        assert read_features(source, trained)["size"].tolist() == ["1", "02"]


def test_missing_or_mistyped_column_error_names_it(customers, trained):
    with pytest.raises(InputError, match="needs: 'spend'"):
        read_features(customers.drop(columns="spend"), trained)
    with pytest.raises(InputError, match="'many' in column 'calls', row 1"):
        read_features(customers.assign(calls="many"), trained)


def test_date_order_comes_from_training_or_must_be_set(customers, trained, save):
    new = save("joined,plan,spend,calls\n02/01/1970,Plus,1,1\n", "new.csv")
    day_first = load_table(path=save(customers.to_csv(date_format="%d/%m/%Y")), target="Churn")
    assert read_features(new, day_first)["joined"][0] == 1
    with pytest.raises(InputError, match="day or the month"):
        read_features(new, trained)
    assert read_features(new, trained, date_format="%m/%d/%Y")["joined"][0] == 31


def test_headerless_file_may_omit_the_target(save):
    trained = load_table(path=save("a,1.5,7\nb,2.5,9\na,3.5,8\n"), target="1", header=False)
    assert read_features(save("4.5,6\n"), trained).to_dict("list") == {"2": [4.5], "3": [6]}


@pytest.mark.parametrize(("load", "file"), [(load_wine, "wine-quality.csv"), (load_adult, "adult.csv.gz")])
def test_reference_schemas_parse_their_source_files(load, file):
    dataset = load()
    read = read_features(BUNDLED_DIRECTORY / file, dataset).iloc[dataset.rows].reset_index(drop=True)
    pd.testing.assert_frame_equal(read, dataset.features)


def test_wine_color_may_be_numeric():
    wine = load_wine()
    np.testing.assert_array_equal(read_features(wine.features, wine), wine.features)


def load_single_column(cells, **settings):
    frame = pd.DataFrame({"x": cells, "y": np.arange(len(cells)) % 2})
    return load_table(path=frame, target="y", **settings)


AMOUNTS = [7 * i % 90 + 1 for i in range(60)]
PERCENT, DOLLARS, KILOS = ([spelling.format(amount) for amount in AMOUNTS] for spelling in ("{}%", "${}", "{} kg"))
TRIPS = [f"{amount // 10}h {amount}m" for amount in AMOUNTS]


@pytest.mark.parametrize(
    ("cells", "new"),
    [
        (PERCENT, [45, 12]),
        (PERCENT, ["0.45"]),
        (AMOUNTS, ["45%"]),
        (DOLLARS, ["€45"]),
        (DOLLARS, ["45%"]),
        (KILOS, ["45 lb"]),
        (TRIPS, [170]),
    ],
)
def test_different_sign_or_unit_is_rejected(cells, new):
    with pytest.raises(InputError, match="in column 'x', row 1, is not a .*number"):
        read_features(pd.DataFrame({"x": new}), load_single_column(cells))


@pytest.mark.parametrize(
    ("cells", "new", "equivalent"),
    [
        (PERCENT, ["45 %", "0"], ["45%", "0%"]),
        (DOLLARS, [45], ["$45"]),
        (KILOS, ["45", "4KG"], ["45 kg", "4 kg"]),
        (TRIPS, ["170 min", "1 day"], ["2h 50m", "24h 0m"]),
        ([True, False] * 9, [1, 0, None], [True, False, None]),
        (["no", "yes"] * 9, ["Y", "FALSE"], ["yes", "no"]),
        ([0, 1] * 9, [True, False], [1, 0]),
        (["01234", "10001"] * 9, [1234], ["01234"]),
    ],
)
def test_equivalent_values_give_the_same_features(cells, new, equivalent, caplog):
    trained = load_single_column(cells)
    new, equivalent = (read_features(pd.DataFrame({"x": values}), trained) for values in (new, equivalent))
    pd.testing.assert_frame_equal(new, equivalent)
    assert new["x"].notna().iloc[0] and not caplog.messages


@pytest.mark.parametrize(
    "cells", [TRIPS, [*AMOUNTS, -999], [*AMOUNTS, *["low", "<5"] * 3], [*KILOS, "1 bag", "2 bag", "3 bag"]]
)
def test_single_training_row_parses_as_in_training(cells):
    trained = load_single_column(cells)
    for row in (0, len(cells) - 1):
        new = read_features(pd.DataFrame({"x": [cells[row]]}), trained)
        pd.testing.assert_frame_equal(new, trained.features[row : row + 1].reset_index(drop=True))


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_SIZE", 20)
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 300)


DAYS = pd.date_range("2024-01-01", periods=60)


@pytest.mark.parametrize(
    ("cells", "new", "values"),
    [
        (DAYS.strftime("%d/%m/%Y"), DAYS.strftime("%m/%d/%Y").repeat(2), (19723 + np.arange(60)).repeat(2)),
        (np.array(AMOUNTS) / 10, [f'"{i},250"' for i in range(1, 99)] + ['"1,5"'], [*np.arange(1, 99) + 0.25, 1.5]),
    ],
)
def test_column_format_is_independent_of_row_order(cells, new, values, save, small_chunks):
    trained, n = load_single_column(cells), len(new)
    for order in (np.arange(n), np.arange(n)[::-1], np.random.default_rng(0).permutation(n)):
        path = save("x,z\n" + "".join(f"{new[row]},0\n" for row in order))
        assert len(list(read_new_rows(path, trained.schema))) > 2
        np.testing.assert_array_equal(read_features(path, trained)["x"], np.array(values)[order])


@pytest.mark.parametrize(
    ("cells", "settings", "new"),
    [
        (DAYS.strftime("%d/%m/%Y"), {}, [*DAYS.strftime("%d/%m/%Y"), *DAYS.strftime("%m/%d/%Y")]),
        (DAYS.strftime("%d/%m/%Y"), {"date_format": "%d/%m/%Y"}, DAYS[:13].strftime("%m/%d/%Y").repeat(9)),
        (PERCENT, {}, PERCENT * 2 + AMOUNTS * 3),
    ],
)
def test_format_error_is_raised_before_the_first_chunk(cells, settings, new, save, small_chunks):
    trained = load_single_column(cells, **settings)
    with pytest.raises(InputError, match="olumn 'x'"):
        next(read_new_rows(save("x\n" + "".join(f"{cell}\n" for cell in new)), trained.schema))


def test_out_of_range_values_are_reported_once(save, small_chunks, caplog):
    trained = load_single_column([*AMOUNTS, 999999])
    read_features(pd.DataFrame({"x": [-20, 150]}), trained)
    assert not caplog.messages
    read = read_features(save("x\n" + "5\n" * 300 + "4000\n999999\n" + "5\n" * 300 + "-5000\n"), trained)
    np.testing.assert_array_equal(read["x"][300:302], [4000, np.nan])
    sentinel_warning, range_warning = caplog.messages
    assert "1 cell, such as '999999' in column 'x', line 303" in sentinel_warning
    assert f"range of 1 to {max(AMOUNTS)}: 2 cells, such as '4000' in column 'x', line 302" in range_warning


def test_new_rows_may_use_the_training_encoding_or_utf_8(save):
    text = "x,y\n" + "да,1\nнет,0\n" * 5
    trained = load_table(path=save(text.encode("cp1251")), target="y", encoding="cp1251")
    for encoding, settings in [("cp1251", {}), ("utf-8", {}), ("koi8-r", {"encoding": "koi8-r"})]:
        pd.testing.assert_frame_equal(read_features(save(text.encode(encoding)), trained, **settings), trained.features)
