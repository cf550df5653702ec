import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def save(tmp_path):
    """A function that writes text or bytes to a temporary file and returns its path."""

    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def customers():
    """A table with an identifier, a date, a category, missing values and a binary target."""
    rng, n = np.random.default_rng(0), 120
    return pd.DataFrame(
        {
            "CustomerId": rng.choice(10**8, n, replace=False),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "plan": rng.choice(["Básico", "Plus", "None", "NA"], n),
            "spend": np.where(rng.random(n) < 0.1, np.nan, rng.uniform(5, 5000, n).round(2)),
            "calls": rng.integers(0, 30, n),
            "Churn": rng.choice(["no", "yes"], n),
        }
    )
