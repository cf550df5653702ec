"""The table encoders on degenerate columns, extreme values and reordered categories."""

import json

import numpy as np
import pandas as pd
import pytest

from pairfold import data
from pairfold.data.dataset import Rows
from pairfold.data.encoders import restore_encoder, serialize_encoder


def make_edge_case_table(n=300):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "heavy": rng.lognormal(0, 4, n),
            "constant": np.ones(n),
            "empty": np.full(n, np.nan),
            "mostly zero": np.where(rng.random(n) < 0.02, 1e6, 0),
            "seconds": 1.7e9 + np.arange(n),
            "missing": np.where(rng.random(n) < 0.3, np.nan, rng.normal(size=n)),
            "many": pd.Categorical(rng.integers(200, size=n).astype(str)),
            "few": pd.Categorical(rng.choice(["a", "b", None], n)),
        }
    )


def fit_encoder(name, table):
    encoder = getattr(data, name)()
    encoder.fit(Rows(table, np.arange(200), np.arange(200.0)))
    return encoder


def as_matrix(encoded):
    if isinstance(encoded, pd.DataFrame):
        return encoded.astype(float).to_numpy()
    return np.hstack(encoded) if isinstance(encoded, tuple) else encoded


@pytest.mark.parametrize("name", ["OneHot", "Embeddable"])
def test_net_encoders_bound_extreme_values(name):
    table = make_edge_case_table()
    table.loc[250, ["heavy", "constant", "empty", "missing"]] = 1e300
    encoded = fit_encoder(name, table).transform(table)
    assert np.abs(encoded[0] if isinstance(encoded, tuple) else encoded).max() < 40


@pytest.mark.parametrize("name", ["OneHot", "Embeddable", "Ordinal", "Categories"])
def test_categories_match_by_name_after_a_json_round_trip(name):
    table = make_edge_case_table()
    encoder = fit_encoder(name, table)
    reordered = table.assign(few=table["few"].cat.set_categories(["new", "b", "a"]))
    restore_encoder(restored := type(encoder)(), json.loads(json.dumps(serialize_encoder(encoder))))
    np.testing.assert_array_equal(as_matrix(restored.transform(reordered)), as_matrix(encoder.transform(table)))


@pytest.mark.parametrize("name", ["OneHot", "Embeddable"])
def test_renamed_field_keeps_its_stored_key(name):
    assert serialize_encoder(fit_encoder(name, make_edge_case_table()))["with_gaps"] == ["empty", "missing"]


def test_ordinal_keeps_large_close_values_distinct():
    table = make_edge_case_table()
    assert len(np.unique(fit_encoder("Ordinal", table).transform(table)[:, 4])) == len(table)
