"""Progress lines on standard error, and their interaction with the caller's logging configuration."""

import re
import subprocess
import sys

import pytest

from pairfold.execution.monitoring import progress
from pairfold.training.environment import epoch_progress


def test_epoch_progress_is_logged_before_any_fold_ends(pairfold, monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(epoch_progress, "WRITE_INTERVAL_SECONDS", 0)
    run = pairfold("train", "cv=2", "n_jobs=1", "regularization=none", "batch_size=32", "trainer.max_epochs=20")
    assert re.search(r"0 of 2 fits after \d+ s; mlp: epoch \d+ of at most 20, up to \d+ s more", run.err)
    assert not [*run.path.rglob(epoch_progress.PROGRESS_FILE)]


def test_remaining_time_uses_only_timed_epochs(tmp_path, monkeypatch):
    estimator = epoch_progress.ProgressEstimator(tmp_path, n_epochs=100)
    for epoch, now in [(38, 1000), (40, 1020)]:  # as after `resume`
        monkeypatch.setattr(epoch_progress.time, "monotonic", lambda now=now: now)
        estimator.record_epoch(epoch)
    assert epoch_progress.read_progress(tmp_path) == "epoch 40 of at most 100, up to 10 min more"


@pytest.mark.parametrize(
    ("configuration", "expected"),
    [
        ("pass", "message\n"),
        ("logging.basicConfig(format='> %(message)s')", "> message\n"),
        ("logging.basicConfig(filename='log.txt')", "message\n"),
        ("logging.getLogger('pairfold').setLevel(logging.WARNING)", ""),
    ],
)
def test_progress_is_printed_at_most_once_under_any_logging_configuration(tmp_path, configuration, expected):
    script = (
        f"import logging; {configuration}; import pairfold.execution; logging.getLogger('pairfold.x').info('message')"
    )
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert process.stderr == expected
