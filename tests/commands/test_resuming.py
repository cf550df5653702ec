"""No finished work is lost, however a run ends."""

import json
import os
import random
import resource
import signal
import time

import numpy as np
import psutil
import pytest

from pairfold.store.run_directory import lock_directory

pytestmark = pytest.mark.extended

RUN = ["compare", "models=[mlp,slow]", "trainer.max_epochs=60"]
SWEEP = [*RUN, "-m", "optimizer=sgd,adam", "model.C=1,2"]


@pytest.fixture
def start_run(spawn, table, own_code, tmp_path):
    def start_run(arguments, fit_seconds=0.15, **options):
        environment = os.environ | {"FIT_SECONDS": str(fit_seconds)}
        process = spawn(
            *arguments,
            *table(folds=False),
            "cv.repeats=2",
            "-cd",
            own_code,
            "n_jobs=2",
            "output_dir=cut",
            env=environment,
            **options,
        )
        wait_for(lambda: (tmp_path / "cut" / "config.yaml").exists() or process.poll() is not None)
        return process, tmp_path / "cut"

    return start_run


@pytest.fixture
def run_uninterrupted(pairfold, table, own_code):
    return lambda arguments: pairfold(*arguments, *table(folds=False), "cv.repeats=2", "-cd", own_code).scores()


def wait_for(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def list_workers(process):
    return [child for child in psutil.Process(process.pid).children() if "pairfold" in child.cmdline()]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def finished_folds(path):
    """Return the duration of each finished fold under `path`, which retraining would change."""
    seconds = {}
    for part in path.glob("*/parts/*.npz"):
        seconds[part.parts[-3], int(part.name.split("-")[0])] = json.loads(np.load(part)["record"].item())["seconds"]
    for scores in path.glob("*/scores.json"):
        seconds |= {(scores.parent.name, i): s for i, s in enumerate(json.loads(scores.read_text())["fold_seconds"])}
    return seconds


def assert_resumes(pairfold, path, expected):
    before = finished_folds(path)
    assert pairfold("resume", path, "--trust").scores() == expected
    assert before.items() <= finished_folds(path).items()


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 22))])
def test_resume_after_sigkill_gives_identical_scores(pairfold, start_run, run_uninterrupted, seed):
    arguments, rng = [RUN, SWEEP][seed % 2], random.Random(seed)
    process, path = start_run(arguments)
    n_folds = rng.randrange(18 if arguments is RUN else 38)
    wait_for(lambda: len([*path.glob("*/parts/*.npz")]) + 10 * len([*path.glob("*/scores.json")]) >= n_folds)
    time.sleep(rng.uniform(0, 0.1))
    children = psutil.Process(process.pid).children()
    (os.kill if seed % 3 else os.killpg)(process.pid, signal.SIGKILL)  # the parent alone, or all at once
    process.communicate()
    wait_for(lambda: all(map(has_exited, children)), 5)
    assert_resumes(pairfold, path, run_uninterrupted(arguments))


def test_killed_worker_fails_one_model_until_resumed(pairfold, start_run, run_uninterrupted):
    process, path = start_run(RUN, fit_seconds=0.5)
    wait_for(lambda: (path / "mlp" / "scores.json").exists())
    time.sleep(0.2)
    wait_for(lambda: list_workers(process))[0].kill()
    out, _ = process.communicate()
    assert process.returncode == 1 and "slow FAILED: its worker process was killed" in out
    assert_resumes(pairfold, path, run_uninterrupted(RUN))


def test_sigint_stops_promptly_and_second_writer_is_rejected(pairfold, start_run, run_uninterrupted):
    process, path = start_run(RUN, fit_seconds=60)
    wait_for(lambda: [*path.glob("mlp/parts")] or [*path.glob("mlp/scores.json")])
    assert "another process" in pairfold("resume", path, "--trust", status=2).err
    children = psutil.Process(process.pid).children()
    os.killpg(process.pid, signal.SIGINT)
    _, err = process.communicate(timeout=2)
    assert process.returncode == 130 and "pairfold resume cut" in err and "Traceback" not in err
    assert children and all(map(has_exited, children))
    assert_resumes(pairfold, path, run_uninterrupted(RUN))


def test_full_disk_leaves_a_resumable_run(pairfold, start_run, run_uninterrupted, monkeypatch):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # the limit would leave truncated .pyc files
    monkeypatch.setenv("GIT_DIR", os.devnull)  # and a stale index.lock in the checkout
    process, path = start_run(RUN, fit_seconds=0, preexec_fn=limit_file_size)
    _, err = process.communicate()
    assert process.returncode == 1 and "disk is full" in err and "pairfold resume cut" in err and "Traceback" not in err
    assert_resumes(pairfold, path, run_uninterrupted(RUN))


def test_resume_rejects_changed_data_and_accepts_moved_data(pairfold, table):
    arguments = table()
    run = pairfold("train", *arguments, "model=logistic")
    (run.path / "logistic" / "scores.json").unlink()
    arguments[0].rename("moved.csv")
    arguments[0].write_text(run.path.with_name("moved.csv").read_text().replace("basic", "plus", 1))
    assert "data changed" in pairfold("resume", run.path, status=2).err
    expected = run.scores()
    assert pairfold("resume", run.path, "dataset.path=moved.csv").scores() == expected


def test_shared_lock_blocks_resume(pairfold, table):
    run = pairfold("train", *table(), "model=logistic")
    with lock_directory(run.path, shared=True):
        assert "another process" in pairfold("resume", run.path, status=2).err
