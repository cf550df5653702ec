"""What `predict` writes, what it refuses to overwrite, and how it scores predictions in bounded memory."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pairfold.cli.csv_output import check_destination, write_csv
from pairfold.data import Multiclass
from pairfold.errors import InputError
from pairfold.inference import predictor
from pairfold.inference.prediction_spool import PredictionSpool, compute_score
from pairfold.stats.metrics import get_metric


@pytest.mark.parametrize(
    "header", ["a,b,y", "id,prediction,actual", "a,b,prediction", "weather_prediction", "notes for Monday"]
)
def test_existing_data_file_is_not_a_destination(header, tmp_path):
    (path := tmp_path / "data.csv").write_text(f"{header}\n")
    with pytest.raises(InputError, match="does not hold predictions"):
        check_destination(str(path), [])


@pytest.mark.parametrize("columns", [["prediction"], ["id", "prediction", "low", "high"], ["prediction", 'p_a,"b"']])
def test_predictions_are_replaced_through_a_link_and_keep_their_mode(columns, tmp_path):
    (path := tmp_path / "out.csv").touch(0o600)
    (link := tmp_path / "latest.csv").symlink_to(path)
    for value in (1.5, 2.5):
        write_csv([pd.DataFrame(value, [0], columns)], check_destination(str(link), []))
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert pd.read_csv(path)["prediction"].tolist() == [2.5]


@pytest.mark.parametrize("name", Multiclass.metrics + Multiclass.extra_metrics)
def test_spooled_score_equals_the_score_in_memory(name):
    rng, metric = np.random.default_rng(0), get_metric(name, 6)
    probabilities, thresholds = rng.dirichlet(np.ones(6), 200), rng.dirichlet(np.ones(6))
    has_target = (rng.random(200) < 0.8) & (np.arange(200) >= 10)
    targets, weights = rng.integers(0, 5, has_target.sum()), rng.random(has_target.sum())
    spool = PredictionSpool(io.BytesIO())
    for chunk in np.split(probabilities, [10, 11, 120]):
        spool.append(chunk)
    expected = metric(probabilities[has_target], targets, weights, thresholds)
    assert compute_score(metric, spool, has_target, targets, weights, thresholds) == pytest.approx(expected)


def test_output_opens_with_the_leak_and_is_independent_of_the_chunk_size(pairfold, table, monkeypatch):
    arguments = table("tier")
    run = pairfold("train", *arguments, "model=logistic", "cv.folds=2", "cv.repeats=1", "importance=false")
    data = json.loads((run.path / "data.json").read_text())
    data["dataset"]["suspected_leaks"] = [{"columns": ["spend"], "reason": "it alone predicts the target"}]
    (run.path / "data.json").write_text(json.dumps(data))
    command = ("predict", run.path, arguments[0], "--out", "out.csv", "--keep", "customer_id")
    message, expected = pairfold(*command).out, pd.read_csv("out.csv")
    assert 0 <= message.index("spend") < message.index("Wrote") and "accuracy is" in message
    monkeypatch.setattr(predictor, "MAX_CHUNK_OUTPUTS", 200)
    monkeypatch.setattr("pairfold.cli.predict.MAX_SPOOL_MEMORY_BYTES", 100)
    assert pairfold(*command).out == message
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected)
    assert not list(Path().glob("*tmp*"))
