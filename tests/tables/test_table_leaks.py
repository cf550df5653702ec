"""Integer codes, saved indexes, sparse identifiers and suspected leaks, each with controls."""

import re

import numpy as np
import pandas as pd
import pytest

from pairfold.data import load_table, load_text
from pairfold.data.tables.new_rows import read_new_rows

ROW_COUNT = 600


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def load_columns(rng, columns, target="y", **settings):
    frame = pd.DataFrame({"noise": rng.normal(size=ROW_COUNT), target: rng.normal(size=ROW_COUNT), **columns})
    return load_table(path=frame, target=target, group=None, time=None, **settings)


def get_leaking_columns(dataset):
    assert all(leak.keys() == {"columns", "reason"} for leak in dataset.suspected_leaks)
    return [leak["columns"] for leak in dataset.suspected_leaks]


def make_texts(rng, endings):
    words = re.findall(r"\w+", "the a order was very quite late early parcel box driver called left at door we it")
    return [" ".join([*rng.choice(words, 9), ending]) for ending in endings]


def test_integer_codes_are_categories_and_amounts_are_numbers(rng):
    values = rng.integers(1, 60, ROW_COUNT)
    codes = ["store_id", "ShopID", "productid", "branch code", "Store", "clinic_no", "zip", "id_site", "customer#"]
    amounts = [
        *("age", "rating", "visits", "paid", "n_stores", "sales_per_store", "lines_of_code", "education-num"),
        *("week_number", "month_id", "visit_number", "customers", "# of rooms", "store_size"),
    ]
    columns = dict.fromkeys([*codes, *amounts, "zone_id"], values)
    dataset = load_columns(rng, columns, numbers=["zone_id"])
    assert list(dataset.features.select_dtypes("category")) == codes
    new_rows = pd.DataFrame({"noise": 0.5, **columns})[:3].astype(float).assign(store_id=[values[0], 1000, np.nan])
    [chunk] = read_new_rows(new_rows, dataset.schema)
    assert chunk.features["store_id"].tolist()[:2] == [str(values[0]), "1000"]
    assert chunk.features["store_id"].isna().tolist() == [False, False, True]


def test_saved_indexes_are_dropped(rng):
    sampled = rng.permutation(3 * ROW_COUNT)[:ROW_COUNT]
    indexes = {
        **dict.fromkeys(["Unnamed: 0.1", "Unnamed: 0.1.1", "level_0", "X", "X.1", "...1", "orig_index"], sampled),
        "Unnamed: 0": rng.integers(0, 200, ROW_COUNT),  # sampled with replacement
        "Unnamed: 0_x": np.where(np.arange(ROW_COUNT) < 100, sampled, np.nan),
        "index": np.arange(ROW_COUNT) % 150,  # concatenated
    }
    measurements = {
        "dose": sampled,
        "X.3": np.arange(ROW_COUNT) % 30,
        "X.2": rng.integers(0, 2000, ROW_COUNT),
        "air quality index": rng.integers(0, 500, ROW_COUNT),
    }
    assert load_columns(rng, indexes | measurements).feature_names == ["noise", *measurements]


def test_measurement_that_counts_the_rows_is_a_feature_and_suspected_if_the_target_is_sorted(rng):
    counters = dict.fromkeys(["dose", "id", "No", "index", "instant"], np.arange(ROW_COUNT))
    y = counters["dose"] + rng.normal(0, 40, ROW_COUNT)
    dataset = load_columns(rng, counters | {"y": y})
    assert dataset.feature_names == ["noise", "dose"] and not dataset.suspected_leaks
    for sorted_target in (np.sort(y), np.sort(y) > 300):
        assert get_leaking_columns(load_columns(rng, counters | {"y": sorted_target})) == [["dose"]]


def test_sorted_amount_is_not_a_unix_time(rng):
    values = np.sort(rng.integers(1.3e9, 1.5e9, ROW_COUNT))
    assert load_columns(rng, {"revenue": values}).features["revenue"].tolist() == values.tolist()
    assert "clock (weekday)" in load_columns(rng, {"clock": values}).features


def test_names_that_combine_recurring_words_are_not_suspected(rng):
    radius = rng.lognormal(size=ROW_COUNT)
    columns = {"worst radius": radius, "mean radius": radius * rng.lognormal(0, 0.2, ROW_COUNT)}
    columns |= {name: rng.normal(size=ROW_COUNT) for name in ("worst texture", "mean texture", "radius error")}
    assert not load_columns(rng, columns, "worst radius").suspected_leaks
    columns["final radius"] = columns.pop("mean radius")
    assert get_leaking_columns(load_columns(rng, columns, "worst radius")) == [["final radius"]]


def test_identifier_of_one_class_is_dropped(rng):
    y = rng.choice(["approved", "pending", "rejected"], ROW_COUNT)
    numbers = pd.Series(rng.choice(10**6, ROW_COUNT, replace=False))
    identifiers = {
        "permit_name": ("P-" + numbers.astype(str)).where(y == "approved"),
        "licence": ("L" + numbers.astype(str)).where(y == "approved", "N/A"),
        "permit_number": numbers.where(y == "approved"),
        "permit_id": numbers.where(y == "approved", 0),
    }
    is_present = rng.random(ROW_COUNT) < 0.3
    controls = {"income": numbers.where(is_present), "deck": ("D" + (numbers % 40).astype(str)).where(is_present)}
    dataset = load_columns(rng, {"y": y} | identifiers | controls)
    assert dataset.feature_names == ["noise", *controls] and not dataset.suspected_leaks


def test_restated_target_is_suspected_until_drop_or_keep_lists_it(rng):
    a, b, c = rng.lognormal(size=(3, ROW_COUNT))
    dataset = load_columns(rng, {"a": a, "b": b, "y": a + b})
    assert get_leaking_columns(dataset) == [["a", "b"]]
    for settings, expected in [({"keep": ["a"]}, [["a", "b"]]), ({"keep": ["a", "b"]}, []), ({"drop": ["a", "b"]}, [])]:
        dataset = load_columns(rng, {"a": a, "b": b, "y": a + b}, **settings)
        assert get_leaking_columns(dataset) == expected and len(dataset.warnings) == len(expected)
    assert get_leaking_columns(load_columns(rng, {"a": a, "b": b, "c": c, "y": a + b + c})) == [["a", "b", "c"]]
    assert get_leaking_columns(load_columns(rng, {"a": a, "b": np.log(a), "y": a})) == [["a"], ["b"]]
    noisy = a * rng.lognormal(0, 0.2, ROW_COUNT)
    for column in (a * rng.lognormal(0, 0.02, ROW_COUNT), pd.qcut(a, 5).astype(str)):
        assert get_leaking_columns(load_columns(rng, {"a": column, "y": a})) == [["a"]]
    assert get_leaking_columns(load_columns(rng, {"net_cost": noisy, "cost": a}, "cost")) == [["net_cost"]]
    assert not load_columns(rng, {"a": noisy, "y": a}).suspected_leaks


def test_column_that_is_filled_for_one_class_is_suspected(rng):
    y = rng.choice(["approved", "pending", "rejected"], ROW_COUNT)
    fee = np.where((y == "approved") & (rng.random(ROW_COUNT) < 0.7), rng.normal(size=ROW_COUNT), np.nan)
    assert load_columns(rng, {"y": y, "fee": fee}).suspected_leaks == [
        {"columns": ["fee"], "reason": "it is present only for the class 'approved'"}
    ]
    is_present = rng.random(ROW_COUNT) < np.where(y == "approved", 0.9, 0.2)
    assert not load_columns(rng, {"y": y, "fee": np.where(is_present, rng.normal(size=ROW_COUNT), np.nan)}).warnings


@pytest.mark.parametrize("noise", [0.03, 0.15])
def test_price_of_a_diamond_is_not_a_leak(rng, noise):
    carat = rng.lognormal(-0.4, 0.58, ROW_COUNT).round(2)
    sizes = {name: (6.4 * carat ** (1 / 3) * rng.lognormal(0, 0.01, ROW_COUNT)).round(2) for name in "xyz"}
    price = (4000 * carat**1.7 * rng.lognormal(0, noise, ROW_COUNT)).round()
    dataset = load_columns(rng, {"carat": carat, **sizes, "price": price}, "price")
    assert not dataset.suspected_leaks and not dataset.warnings


@pytest.mark.parametrize(("component_count", "noise"), [(1, 1e-3), (2, 1e-4), (3, 1e-3), (3, 2e-2)])
def test_spectra_are_not_a_leak(rng, component_count, noise):
    wavelengths = np.linspace(0, 1, 60)
    peaks = np.exp(-(((wavelengths - np.array([[0.3], [0.45], [0.7]])) / 0.15) ** 2))[:component_count]
    concentrations = rng.uniform(0.1, 1, (ROW_COUNT, component_count))
    spectra = concentrations @ peaks + rng.normal(0, noise, (ROW_COUNT, 60))
    columns = {f"nm{900 + 2 * band}": spectra[:, band] for band in range(60)} | {"y": concentrations[:, 0]}
    assert not load_columns(rng, columns).suspected_leaks
    assert get_leaking_columns(load_columns(rng, columns | {"lab": 100 * columns["y"]})) == [["lab"]]


def test_text_that_states_the_target_is_suspected():
    rng = np.random.default_rng(0)
    price, classes = rng.uniform(500, 5000, ROW_COUNT), rng.choice(["approved", "pending", "rejected"], ROW_COUNT)
    has_churned, is_stated = rng.random(ROW_COUNT) < 0.3, rng.random(ROW_COUNT) < 0.5
    agrees = has_churned == (rng.random(ROW_COUNT) < 0.9)
    for y, endings, expected in [
        (price, [f"sold for ${value:,.0f}." for value in price], [["note"]]),
        (classes, np.where(is_stated, classes, "soon"), [["note"]]),
        (has_churned, np.where(has_churned, "and cancelled", "and renewed"), [["note"]]),
        (price, [f"asked ${value:,.0f}." for value in price * rng.uniform(0.9, 1.1, ROW_COUNT)], []),
        (has_churned, np.where(agrees, "awful", "great"), []),
        (classes, rng.permutation(classes), []),
    ]:
        frame = pd.DataFrame({"note": make_texts(rng, endings), "y": y})
        assert get_leaking_columns(load_columns(rng, dict(frame))) == expected
        assert get_leaking_columns(load_text(path=frame, text="note", target="y", group=None)) == expected
        if expected:
            assert not load_text(path=frame, text="note", target="y", group=None, keep=["note"]).suspected_leaks
