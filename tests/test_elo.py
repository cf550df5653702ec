"""The ratings of the `tabarena` benchmark."""

import math
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture
def elo(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts")
    from benchmarks import elo

    return elo


def test_ratings_reproduce_the_odds_of_winning(elo):
    errors = pd.DataFrame({"anchor": [2.0] * 5, "strong": [1, 1, 1, 3, None], "equal": [2.0] * 5})
    ratings = elo.compute_elo(errors, "anchor")
    assert ratings.to_dict() == pytest.approx({"anchor": 1000, "strong": 1000 + 400 * math.log10(3), "equal": 1000})


def test_relative_error_is_a_geometric_mean(elo):
    errors = pd.DataFrame({"reference": [1.0, 10.0], "other": [4.0, 10.0]})
    assert elo.compute_relative_errors(errors, "reference").to_dict() == pytest.approx({"reference": 1, "other": 2})
