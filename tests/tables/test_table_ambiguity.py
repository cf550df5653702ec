"""Ambiguous input: letter case, unusual targets, inapplicable options, and drift in new rows."""

import json

import numpy as np
import pandas as pd
import pytest

from pairfold.data.io import readers
from pairfold.data.tables import load_table, read_new_rows
from pairfold.errors import InputError

N = 300


def make_noise(seed, n=N):
    return np.random.default_rng(seed).normal(size=n)


def load_columns(columns, **settings):
    columns = {name: np.resize(np.array(values, object), N) for name, values in columns.items()}
    return load_table(
        path=pd.DataFrame({"noise": make_noise(100), "y": make_noise(101), **columns}), target="y", **settings
    )


def read_new_features(source, dataset, **settings):
    return pd.concat(new.features for new in read_new_rows(source, json.loads(json.dumps(dataset.schema)), **settings))


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        (["AA", "Aa", "aa"], {"AA", "Aa", "aa"}),
        (["A", "a", "A+", "B"], {"A", "a", "A+", "B"}),
        (["Yes", "Yes", "yes", "YES", "No", "No", "no"], {"Yes", "No"}),
        (["Yes", "No", "No", "no"], {"Yes", "No"}),
        (["Male", "Male", "male", "Female"], {"Male", "Female"}),
        (["M", "M", "m", "F", "F", "f"], {"M", "F"}),
        (["S"] * 30 + ["s", "C", "Q"], {"S", "C", "Q"}),
    ],
)
def test_codes_are_case_sensitive_and_words_are_not(cells, categories):
    dataset = load_columns({"c": cells, "y": cells})
    assert set(dataset.features["c"]) == set(dataset.task.labels) == categories
    assert any("dataset.case_sensitive=" in note for note in dataset.notes)
    assert (
        read_new_features(pd.DataFrame({"noise": 0.5, "c": cells}), dataset)["c"].tolist()
        == dataset.features["c"][: len(cells)].tolist()
    )


def test_case_sensitive_setting_overrides_inference():
    columns = {"gene": ["AA", "aa", "B"], "word": ["Polish", "polish"], "y": ["Bill", "bill", "x"]}
    assert any("'dataset.case_sensitive=[gene,y]'" in note for note in load_columns(columns).notes)
    dataset = load_columns(columns, case_sensitive=["word", "Y"])
    assert (dataset.features["gene"].nunique(), dataset.features["word"].nunique(), len(dataset.task.labels)) == (
        2,
        2,
        3,
    )
    assert len(set(load_columns(columns, case_sensitive=["word"], group="word").groups)) == 2
    assert [load_columns({"y": ["A", "a"]}, positive=label).task.labels[1] for label in "Aa"] == ["A", "a"]


@pytest.mark.parametrize(
    ("y", "settings", "labels"),
    [
        (["yes", "yes", "Y", "no", "no", "N"], {}, ("no", "yes")),
        (["yes", "yes", "Y", "no", "no", "N"], {"positive": "n"}, ("yes", "no")),
        (["1", "TRUE", "TRUE", "0"], {}, ("0", "TRUE")),
        (["yes", "Y", "no"], {"task": "multiclass"}, ("no", "Y", "yes")),
        (["T", "F", "N"], {}, ("F", "N", "T")),
        (["-1", "0", "1"], {}, ("-1", "0", "1")),
        (["2024-01-31", "2024-02-29"], {"task": "multiclass"}, ("2024-01-31", "2024-02-29")),
    ],
)
def test_classes_of_ambiguous_targets(y, settings, labels):
    assert load_columns({"y": y}, **settings).task.labels == labels


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (["2024-01-31", "2024-02-29", "2024-03-01"], "holds dates"),
        (["Fraud", None, None], "single class.*200 rows without a target.*blank is never a class"),
        (["Fraud", "n/a"], r"150 rows without a target.*dataset.no_target=\[\]"),
        (["Bill", "bill"], r"single class.*dataset.case_sensitive=\[y\]"),
    ],
)
def test_unusable_target_error_names_the_cause(y, cause):
    with pytest.raises(InputError, match=cause):
        load_columns({"y": y})


def test_option_that_does_not_apply_to_the_format_is_rejected(customers, save):
    text, parquet = save(customers.to_csv(index=False)), save(customers.to_parquet(), "t.parquet")
    for source, key, value in [(text, "sheet", "a"), (parquet, "separator", ";"), (customers, "header", False)]:
        with pytest.raises(InputError, match=f"dataset.{key} does not apply"):
            load_table(path=source, target="Churn", **{key: value})
    trained = load_table(path=text, target="Churn", quotes=True)
    assert len(read_new_features(parquet, trained)) == len(customers)
    with pytest.raises(InputError, match="sheet does not apply"):
        read_new_features(text, trained, sheet="a")
    with pytest.raises(InputError, match="a path or a pandas DataFrame, not ndarray"):
        load_table(path=np.ones((3, 3)), target="y")


@pytest.mark.parametrize(("n_rows", "reported_columns"), [(2, []), (9, ["'noise'", "'sex'"])])
def test_each_drifted_column_is_reported_once(n_rows, reported_columns, save, caplog, monkeypatch):
    monkeypatch.setattr(readers, "CHUNK_CELLS", 8)
    ticket = [f"t{i % 250}" for i in range(N)]
    trained = load_columns({"sex": ["male", "female"], "ticket": ticket, "cabin": ["a", "b", None, None, None]})
    new = pd.DataFrame({"noise": np.nan, "sex": ["M"] * n_rows, "ticket": "new", "cabin": None})
    read_new_features(save(new.to_parquet()), trained)
    assert len(caplog.messages) == len(reported_columns)
    assert all(name in message for name, message in zip(reported_columns, caplog.messages, strict=True))
