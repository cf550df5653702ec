"""Cell parsing heuristics. Each rule is tested together with a control on which it must not apply."""

import numpy as np
import pandas as pd
import pytest

from pairfold.data.parsing.sentinels import find_sentinels
from pairfold.data.reference_datasets import BUNDLED_DIRECTORY
from pairfold.data.tables import load_table
from pairfold.data.text import load_text
from pairfold.errors import InputError

N = 300


@pytest.fixture(params=[0, 1, 2])
def rng(request):
    return np.random.default_rng(request.param)


def load_columns(columns, **settings):
    other = np.random.default_rng(9).normal(size=(2, N)).round(3)
    return load_table(path=pd.DataFrame({"other": other[0], "y": other[1], **columns}), target="y", **settings)


def has_note(dataset, text):
    return any(text in note for note in dataset.notes)


def is_categorical(series):
    return isinstance(series.dtype, pd.CategoricalDtype)


@pytest.mark.parametrize(
    ("mean", "std", "code", "n_rows"),
    [(0, 2, -999, 9), (0, 2, -9999, 200), (3e5, 4e4, -99, 2), (50, 5, -1, 9), (0, 1, -32768, 40)],
)
def test_sentinel_is_missing_in_target_and_features(rng, mean, std, code, n_rows):
    values, is_sentinel = rng.normal(mean, std, N), rng.permutation(N) < n_rows
    raw_values = np.where(is_sentinel, code, values)
    dataset = load_columns({"y": raw_values})
    np.testing.assert_array_equal(dataset.targets, values[~is_sentinel])
    assert has_note(dataset, f"{n_rows} rows without a target (blank or {code}")
    np.testing.assert_array_equal(load_columns({"x": raw_values}).features["x"], np.where(is_sentinel, np.nan, values))
    assert len(load_columns({"y": raw_values}, no_target=[])) == N


def test_positive_sentinel_is_missing_in_a_feature_and_data_in_the_target(rng):
    values = np.where(rng.permutation(N) < 30, 999, rng.normal(120, 15, N))
    np.testing.assert_array_equal(load_columns({"x": values}).features["x"], np.where(values == 999, np.nan, values))
    dataset = load_columns({"y": values})
    np.testing.assert_array_equal(dataset.targets, values)
    assert has_note(dataset, "is 999 in 30 rows") and has_note(dataset, "dataset.no_target=[999]")


def test_sentinel_is_a_class_only_with_explicit_multiclass():
    y = [0, 1, 1, -999] * 75
    assert load_columns({"y": y}).task.labels == ("0", "1")
    assert load_columns({"y": y}, task="multiclass").task.labels == ("-999", "0", "1")


def test_no_target_matches_numbers_by_value(rng):
    assert len(load_columns({"y": ["7.0", *rng.normal(size=N - 1).astype(str)]}, no_target=[7])) == N - 1


@pytest.mark.parametrize("outliers", [[999999], [-4321.5], [700, 52000]])
def test_outlier_becomes_missing_and_is_reported(rng, outliers):
    x = rng.normal(size=N)
    x[40 : 40 + len(outliers)] = outliers
    dataset = load_columns({"x": x})
    assert np.flatnonzero(dataset.features["x"].isna()).tolist() == list(range(40, 40 + len(outliers)))
    assert has_note(dataset, f"'{outliers[0]}' in column 'x', row 41")
    np.testing.assert_array_equal(load_columns({"x": x}, numbers=["x"]).features["x"], x)


VALID_DISTRIBUTIONS = {
    "many zeros": lambda rng, n: np.where(rng.random(n) < 0.3, 0, rng.normal(1000, 10, n)),
    "mostly zeros": lambda rng, n: np.where(rng.random(n) < 0.95, 0, rng.lognormal(5, 1.5, n)),
    "a cap of nines": lambda rng, n: np.minimum(rng.lognormal(5, 1.5, n), 999),
    "timeouts": lambda rng, n: np.where(np.arange(n) % 10, rng.normal(40, 5, n), 30000),
    "a few prices": lambda rng, n: rng.choice([9.99, 19.99, 99.99], n, p=[0.6, 0.3, 0.1]),
    "a scale from -1": lambda rng, n: rng.integers(-1, 40, n).astype(float),
    "a rare far cluster": lambda rng, n: rng.normal(size=n) + 500 * (np.arange(n) % 25 == 0),
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "Pareto": lambda rng, n: rng.pareto(1.2, n),
    "Student": lambda rng, n: rng.standard_t(2, n),
}


@pytest.mark.parametrize("distribution", VALID_DISTRIBUTIONS)
def test_caps_and_heavy_tails_are_not_sentinels(distribution):
    rng = np.random.default_rng(0)
    n_detections = sum(bool(find_sentinels(VALID_DISTRIBUTIONS[distribution](rng, n))) for n in [200, 2000] * 100)
    assert n_detections <= (2 if distribution in ("mostly zeros", "lognormal", "Pareto", "Student") else 0)


def test_adult_capital_gains_are_not_sentinels(rng):
    gains = pd.read_csv(BUNDLED_DIRECTORY / "adult.csv.gz", usecols=["capital_gain"])["capital_gain"].to_numpy(float)
    assert gains.max() == 99999
    assert not any(find_sentinels(rng.permutation(gains)[:n]) for n in (300, 1000, 3000, len(gains)))


def test_zero_padded_codes_are_categorical_and_padded_measurements_are_numeric(rng):
    def format_padded(numbers, width):
        return [f"{number:0{width}}" for number in numbers]

    codes = {
        "zip": format_padded(rng.choice([1234, 2345, 19000, 15000], N), 5),
        "shop": format_padded(rng.integers(1, 40, N), 2),
    }
    measurements = {
        "hour": format_padded(rng.integers(24, size=N), 2),
        "grams": format_padded(rng.integers(5000, size=N), 4),
        "visits": ["07", *map(str, rng.integers(10, 40, N - 1))],
    }
    dataset = load_columns(codes | measurements)
    assert all(dataset.features[name].tolist() == cells for name, cells in codes.items())
    assert all(dataset.features[name].tolist() == list(map(int, cells)) for name, cells in measurements.items())
    assert set(load_columns({"y": codes["shop"]}).task.labels) == set(codes["shop"])


@pytest.mark.parametrize(
    "format_amount",
    [
        lambda m: f"{m // 60}h {m % 60}m",
        lambda m: f"{m // 60} hrs {m % 60} mins" if m % 7 else f"{m} min",
        lambda m: f"{m // 60}h{m % 60:02}",
        lambda m: f"PT{m // 60}H{m % 60}M",
        lambda m: str(pd.Timedelta(minutes=m)),
        lambda m: f"{m // 12} ft {m % 12} in",
        lambda m: f"{m} g" if m < 1000 else f"{m / 1000}kg",
        lambda m: f"${m}" if m < 1000 else f"${m / 1000}K",
    ],
)
def test_units_of_one_dimension_are_converted(rng, format_amount):
    amounts = rng.integers(5, 2000, N)
    cells = [format_amount(int(amount)) for amount in amounts]
    dataset = load_columns({"x": cells, "y": cells})
    for values in (dataset.features["x"].to_numpy(), dataset.targets):
        np.testing.assert_allclose(values / values[0], amounts / amounts[0])


def test_unconvertible_unit_is_missing_unless_column_is_forced_numeric(rng):
    values = rng.uniform(8, 30, N).round(1)

    def make_cells(interval):
        return [f"{value} {'kmpl' if i % interval else 'km/kg'}" for i, value in enumerate(values)]

    for interval in (30, 5):
        np.testing.assert_array_equal(
            load_columns({"x": make_cells(interval)}).features["x"], np.where(np.arange(N) % interval, values, np.nan)
        )
    forced = load_columns({"x": make_cells(2)}, numbers=["x"]).features
    np.testing.assert_array_equal(forced["x"], values)
    assert forced["x (words)"].nunique(dropna=False) == forced["x (words)"][:2].nunique(dropna=False) == 2


def test_forced_numeric_column_accepts_every_sign():
    dataset = load_columns({"x": ["45%", "low", "12", "3 €", "$4"] * 60}, numbers=["x"])
    np.testing.assert_array_equal(dataset.features["x"][:5], [0.45, np.nan, 12, 3, 4])


def test_alphanumeric_codes_are_not_parsed_as_units(rng):
    seats = [f"{row}{seat}" for row, seat in zip(rng.integers(1, 30, N), rng.choice([*"ABCDEF"], N), strict=True)]
    ranked_suits = [f"{rank}{suit}" for rank, suit in zip(rng.integers(2, 11, N), np.resize([*"hdsc"], N), strict=True)]
    dataset = load_columns({"seat": seats, "card": ranked_suits}).features
    assert (dataset["seat"].tolist(), dataset["card"].tolist()) == (seats, ranked_suits)


def test_number_without_percent_sign_in_percentage_column_is_missing(rng):
    percentages = rng.integers(1, 100, N)
    dataset = load_columns({"x": [f"{value}%" if i % 50 else str(value) for i, value in enumerate(percentages)]})
    np.testing.assert_allclose(dataset.features["x"], np.where(np.arange(N) % 50, percentages / 100, np.nan))


def test_multi_select_answers_are_categorical_and_decimal_commas_are_numeric(rng, save):
    multi_select = {name: rng.choice(["1", "2", "4", "1,2", "2,4", "1,4"], N) for name in "ab"}
    commas = {"price": [f"{cents / 100:.2f}".replace(".", ",") for cents in rng.integers(100, 9000, N)]}
    commas["stars"] = rng.choice(["3", "3,5", "4", "4,5"], N)
    dataset = load_columns(multi_select | {"other": rng.uniform(1, 9, N).round(3).astype(str)})
    assert all(dataset.features[name].tolist() == list(cells) for name, cells in multi_select.items())
    assert dataset.features["other"].max() < 10
    assert not any(map(is_categorical, (series for _, series in load_columns(commas).features.items())))

    german = pd.DataFrame(multi_select | commas | {"y": [0, 1] * 150}).to_csv(index=False, sep=";")
    assert set(load_table(path=save(german), target="y").features["a"]) == {1, 2, 4, 1.2, 2.4, 1.4}


@pytest.mark.parametrize("word_fraction", [0.05, 0.9])
def test_words_in_numeric_column_become_a_categorical_feature(rng, word_fraction):
    numbers, words = rng.uniform(0, 9, N).round(2), rng.choice(["positive", "negative"], N)
    is_word = rng.permutation(N) < word_fraction * N
    dataset = load_columns({"test": np.where(is_word, words, numbers.astype(str))})
    np.testing.assert_array_equal(dataset.features["test"], np.where(is_word, np.nan, numbers))
    assert dataset.features["test (words)"].dropna().tolist() == words[is_word].tolist()
    assert dataset.feature_names == ["other", "test"]


def test_face_value_disables_parsing_heuristics(rng):
    x = np.append(rng.normal(size=N - 1), -999)
    columns = {"x": x, "y": x, "zip": ["01234", "02345"] * 150, "multi_select": ["1,2", "3"] * 150}
    columns |= {"trip": [f"{i % 20}h 5m" for i in range(N)], "test": [*x[:100].astype(str), *["low"] * 200]}
    dataset = load_columns(columns, face_value=True)
    assert list(dataset.features) == ["other", "x", "zip", "multi_select", "trip", "test"]
    assert dataset.features.iloc[0][["zip", "multi_select", "trip"]].tolist() == [1234, 1.2, "0h 5m"]
    assert dataset.targets[-1] == dataset.features["x"].iloc[-1] == -999


def test_non_utf8_encoding_is_reported_and_configurable(save):
    text = "x,y\n" + "".join(f"слово {i % 5},{['да', 'нет'][i % 2]}\n" for i in range(20))
    assert not has_note(load_table(path=save(text.encode("utf-8-sig")), target="y"), "is read as")
    path = save(text.encode("cp1251"))
    for dataset in (load_table(path=path, target="y"), load_text(path=path, text="x", target="y")):
        assert has_note(dataset, "read as cp1252, not UTF-8. If its characters look wrong, set dataset.encoding")
    dataset = load_table(path=path, target="y", encoding="cp1251")
    assert set(dataset.task.labels) == {"да", "нет"} and has_note(dataset, "read as cp1251")
    for source, encoding in [(path, "utf-8"), (path, "klingon"), (path, "zip"), (dataset.features, "cp1251")]:
        with pytest.raises(InputError, match="dataset.encoding"):
            load_table(path=source, target="y", encoding=encoding)


@pytest.mark.parametrize(
    "line",
    [
        lambda i: f'{i}.5   {i % 7:<4}{i % 3}\t"van {i % 4}"',
        lambda i: f'{i}.5\t{i % 7}{chr(9) * (1 + i % 2)}{i % 3}\t"van {i % 4}"',
        lambda i: f' {i}.5 {i % 7}{chr(9) if i % 2 else " "}{i % 3} "van {i % 4}"' + " " * (i == 0),
    ],
)
@pytest.mark.parametrize("header", ["", "1 2  3\t4\n"])
def test_mixed_spaces_and_tabs_are_separators(line, header, save):
    path = save(header + "".join(line(i) + "\n" for i in range(30)))
    dataset = load_table(path=path, target="1", header=bool(header))
    assert dataset.targets.tolist() == [i + 0.5 for i in range(30)]
    assert dataset.features.to_numpy().tolist() == [[i % 7, i % 3, f"van {i % 4}"] for i in range(30)]


@pytest.mark.parametrize("cell", ["New Town{}", "1 00{}", "2024-01-1{} 10:00", "Route {}"])
def test_spaces_inside_tab_separated_cells_are_not_separators(cell, save):
    path = save("".join(f"{i}.5\t{cell.format(i % 5)}\n" for i in range(30)))
    assert load_table(path=path, target="1", header=False).feature_names == ["2"]
