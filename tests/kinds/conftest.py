"""Small datasets of each kind, with a signal that any working model learns, and fixtures that run the CLI."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pairfold.cli import main


@pytest.fixture(scope="session")
def stripes(tmp_path_factory) -> Path:
    """Images of stripes that run across or down, at any phase."""
    root, rng = tmp_path_factory.mktemp("stripes"), np.random.default_rng(0)
    for label in ("across", "down"):
        (root / label).mkdir()
        for i in range(20):
            wave = 128 + 100 * np.sin(np.arange(32) * 0.8 + rng.uniform(0, 7))
            pixels = (wave[:, None] + rng.normal(0, 8, (32, 32))).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels if label == "across" else pixels.T).save(root / label / f"{i:02}.png")
    return root


@pytest.fixture(scope="session")
def reviews(tmp_path_factory) -> Path:
    things = ["food", "film", "phone", "service", "hotel", "book", "battery", "staff", "room", "song"]
    words = {"good": ["great", "wonderful", "really excellent"], "bad": ["awful", "terrible", "really poor"]}
    rows = [(f"The {thing} was {word}.", mood, thing) for mood in words for word in words[mood] for thing in things]
    path = tmp_path_factory.mktemp("reviews") / "reviews.csv"
    pd.DataFrame(rows, columns=["review", "mood", "thing"]).to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def slopes(tmp_path_factory) -> Path:
    """A long table of sequences that rise or fall. Only the order of their steps tells them apart."""
    rng, parts = np.random.default_rng(0), []
    for i in range(48):
        n_steps = rng.integers(6, 14)
        level = np.linspace(-1, 1, n_steps) * (1 if i % 2 else -1) + rng.normal(0, 0.1, n_steps)
        columns = {"id": f"s{i}", "time": np.arange(n_steps), "level": level, "noise": rng.normal(size=n_steps)}
        parts.append(pd.DataFrame(columns | {"label": "up" if i % 2 else "down"}))
    path = tmp_path_factory.mktemp("slopes") / "slopes.csv"
    pd.concat(parts).to_csv(path, index=False)
    return path


@pytest.fixture
def compare(tmp_path):
    """A function that runs `pairfold compare` on two folds, and returns the run directory and its result."""

    def run(*overrides: str, name: str = "run", status: int = 0) -> tuple[Path, dict]:
        run_directory = tmp_path / name
        settings = ["cv.folds=2", "cv.repeats=1", "n_jobs=1", "metric=accuracy", f"output_dir={run_directory}"]
        assert main(["compare", *settings, *overrides]) == status
        return run_directory, {} if status == 2 else json.loads((run_directory / "result.json").read_text())

    return run


@pytest.fixture
def predict(tmp_path):
    def run(run_directory: Path, source: Path, model: str, *arguments: str) -> pd.DataFrame:
        out = tmp_path / "predictions.csv"
        assert main(["predict", str(run_directory), str(source), "--model", model, "--out", str(out), *arguments]) == 0
        return pd.read_csv(out)

    return run
