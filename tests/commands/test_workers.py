"""Worker processes: start methods, thread limits, GPU assignment, signals, results and errors."""

import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from itertools import combinations

import psutil
import pytest
from test_resuming import wait_for

from pairfold.execution import worker_pool
from pairfold.execution.worker_pool import WorkerError, call_in_worker, run_tasks

pytestmark = pytest.mark.extended

SCRIPT = """
import multiprocessing, lightgbm, pairfold
from sklearn.datasets import load_iris
from torch import nn
multiprocessing.set_start_method("{method}")
print("started")
class Net(nn.Linear):
    def __init__(self, d_in, d_out):
        super().__init__(d_in, d_out)
frame = load_iris(as_frame=True).frame
lightgbm.LGBMClassifier(verbosity=-1).fit(frame.iloc[:, :4], frame["target"])
models = ["mlp", Net, lightgbm.LGBMClassifier(verbosity=-1)]
overrides = ["cv.folds=2", "cv.repeats=1", "trainer.max_epochs=20", "optimizer.lr=0.05", "logger=csv"]
result = pairfold.compare(frame, "target", models=models, overrides=overrides)
print(result.models["mean"].min() > 0.8, len(result.predict(frame, model="Net")), len([*result.path.glob("*/csv")]))
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_script_needs_no_main_guard_under_any_start_method(tmp_path, method):
    (tmp_path / "script.py").write_text(SCRIPT.format(method=method))
    process = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert process.stdout == "started\nTrue 150 3\n", process.stderr


def test_each_gpu_has_one_worker_and_cpu_tasks_do_not_wait():
    def measure_interval(task, device_index):
        start = time.monotonic()
        time.sleep(0.3)
        return device_index, start, time.monotonic()

    tasks = ["net0", "net1", "net2", "net3", "trees"]
    outcomes = run_tasks(measure_interval, tasks, 4, lambda task: [] if task == "trees" else [0, 1])
    spans = {outcome.task: outcome.result for outcome in outcomes if outcome}
    assert {device for device, *_ in spans.values()} == {0, 1, None}
    for (device, start, end), (other_device, other_start, other_end) in combinations(spans.values(), 2):
        assert device != other_device or end < other_start or other_end < start
    assert spans["trees"][1] < spans["net2"][1]


def test_submitting_machine_needs_no_gpu(pairfold, table):
    run = pairfold(
        "train", *table(), "trainer.accelerator=gpu", "trainer.devices=[7]", "hydra/launcher=submitit_local", status=1
    )
    assert "asks for a GPU" in run.result["models"]["mlp"]["error"]  # as the job found, on its own machine


def test_sigterm_to_worker_does_not_end_its_fit(spawn, table, own_code, tmp_path):
    arguments = [
        "+callbacks.pause._target_=own_models.Pause",
        "regularization=none",
        "trainer.max_epochs=10",
        "cv.folds=2",
    ]
    environment = os.environ | {"EPOCH_SECONDS": "0.15"}
    process = spawn(
        "train", *table(), "-cd", own_code, *arguments, "checkpoint_seconds=0", "output_dir=run", env=environment
    )
    wait_for(lambda: [*tmp_path.glob("run/mlp/parts/*.ckpt")])
    for worker in psutil.Process(process.pid).children():
        worker.send_signal(signal.SIGTERM)
    out, _ = process.communicate()
    assert process.returncode == 0 and out.splitlines()[4].split()[-2:] == ["10", "Lightning"]


def test_worker_exit_without_result_is_a_failure(pairfold, table, own_code):
    run = pairfold("train", *table(), "-cd", own_code, "model=estimator", "model._target_=own_models.Quits", status=1)
    assert "ended before" in run.result["models"]["estimator"]["error"]


def test_baselines_skip_torch_import_and_tolerate_callers_lightgbm_threads(tmp_path):
    script = """
import sys, lightgbm, numpy as np, pairfold
X = np.random.default_rng(0).normal(size=(3000, 4))
result = pairfold.compare(X, X[:, 2], models=["lightgbm"], cv=2, effort="quick", importance=False)
lightgbm.LGBMRegressor(n_jobs=2, verbosity=-1).fit(X, X[:, 2])
print(result.importance().index[0], "torch" in sys.modules)
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert process.stdout.split() == ["x2", "False"], process.stderr


def test_default_models_import_neither_lightning_nor_dynamo(table, tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["lightning", "torch._dynamo", "sympy"]))  # importing one now fails, in workers too
from pairfold.cli import main
sys.exit(main(sys.argv[1:]))
"""
    command = [sys.executable, "-c", script, "compare", *table(), "effort=quick", "stack=true"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0 and "Verdict" in process.stdout, process.stderr


class TwoArgumentError(Exception):
    """Pickles, but raises `TypeError` when it is unpickled."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def raise_error(error):
    raise error


@pytest.mark.parametrize("can_fork", [True, False])
def test_run_tasks_returns_results_and_errors(monkeypatch, can_fork):
    monkeypatch.setattr(worker_pool, "_can_fork", lambda: can_fork)
    tasks = {
        "large": lambda: bytes(20_000_000),
        "raises": lambda: {}["key"],
        "unpicklable result": lambda: threading.Lock(),
        "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "exits": lambda: sys.exit(3),
    }
    outcomes = {outcome.task: outcome for outcome in run_tasks(lambda name, _: tasks[name](), tasks, 2) if outcome}
    assert len(outcomes["large"].result) == 20_000_000 and outcomes["large"].error is None
    error = outcomes["raises"].error
    assert (
        str(error) == "KeyError: 'key'" and isinstance(error.exception, KeyError) and "in <lambda>" in error.traceback
    )
    assert outcomes["unpicklable result"].error.type_name == "TypeError"
    assert "memory" in str(outcomes["killed"].error) and "status 3" in str(outcomes["exits"].error)


@pytest.mark.parametrize("error", [TwoArgumentError("a", "b"), ValueError(threading.Lock())])
def test_unpicklable_exception_keeps_its_message_and_traceback(error):
    with pytest.raises(WorkerError) as raised:
        call_in_worker(partial(raise_error, error))
    assert str(raised.value) == f"{type(error).__name__}: {error}"
    assert raised.value.exception is None and "raise_error" in raised.value.traceback


def test_an_interrupt_while_a_worker_starts_leaves_no_worker(monkeypatch):
    start_worker, processes = worker_pool.start_worker, []

    def start_and_interrupt(*arguments, **options):
        processes.append(start_worker(*arguments, **options))
        signal.raise_signal(signal.SIGINT)
        return processes[-1]

    monkeypatch.setattr(worker_pool, "start_worker", start_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        call_in_worker(partial(time.sleep, 20))
    assert not processes[0].is_alive()
