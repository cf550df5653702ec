"""Run a command in a subprocess, and measure its wall time and the peak memory of its process tree."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import psutil

SCRIPTS_DIRECTORY = Path(__file__).parents[1]
_run_indices = count()


@dataclass(frozen=True)
class Revision:
    """A git revision of this repository, exported to `directory`."""

    name: str
    directory: Path


@dataclass
class Measurement:
    """The wall time, peak memory and standard output of a command."""

    seconds: float
    gigabytes: float
    stdout: str

    def format_scores(self) -> str:
        """Return the last line of `stdout`, in which a peer prints its scores."""
        return self.stdout.strip().rpartition("\n")[2]


@dataclass
class RunMeasurement(Measurement):
    """The measurement of a pairfold command that wrote `run_directory`."""

    run_directory: Path

    @property
    def result(self) -> dict:
        """The contents of the run's `result.json`."""
        return json.loads((self.run_directory / "result.json").read_text())

    def format_scores(self) -> str:
        """Format each model's mean score."""
        return ", ".join(f"{name} {model['mean']:.4g}" for name, model in self.result["models"].items())

    def compute_ms_per_epoch(self, model_name: str) -> float:
        """Return the milliseconds that the net `model_name` took per fold and epoch."""
        model = self.result["models"][model_name]
        return 1000 * model["seconds"] / sum(model["epochs"])


def export_revision(name: str, directory: Path) -> Revision:
    """Export the git revision `name` to `directory`, and compile it so that no timing includes that step."""
    directory.mkdir()
    archive = subprocess.check_output(["git", "archive", name], cwd=SCRIPTS_DIRECTORY.parent)
    subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
    compileall.compile_dir(directory / "src", quiet=1)
    return Revision(name, directory)


def time_python(
    *arguments: object, expected_status: int = 0, track_memory: bool = False, revision: Revision | None = None
) -> Measurement:
    """Run Python with `arguments`, and raise `SubprocessError` unless it exits with `expected_status`.

    `track_memory` is off by default because sampling takes CPU time from the command. With `revision`, the
    subprocess imports that revision's pairfold.
    """
    import_paths = [revision.directory / "src", SCRIPTS_DIRECTORY] if revision else [SCRIPTS_DIRECTORY]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, import_paths))}
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=stdout, stderr=stderr, env=environment)
        memory_samples, finished = [0], threading.Event()
        if track_memory:
            threading.Thread(target=_sample_memory, args=(process, memory_samples, finished)).start()
        status = process.wait()
        seconds = time.perf_counter() - start
        finished.set()
        stdout.seek(0)
        stderr.seek(0)
        if status != expected_status:
            raise subprocess.SubprocessError(f"{arguments} exited with {status}:\n{stdout.read()}{stderr.read()}")
        return Measurement(seconds, max(memory_samples) / 1e9, stdout.read())


def time_pairfold(*arguments: object, entry_point: tuple = ("-m", "pairfold"), **options: Any) -> RunMeasurement:
    """Run `entry_point` with `arguments` and a new `output_dir`. `options` are those of `time_python`."""
    run_directory = Path(f"run{next(_run_indices)}")
    measurement = time_python(*entry_point, *arguments, f"output_dir={run_directory}", **options)
    return RunMeasurement(**vars(measurement), run_directory=run_directory)


def time_peer(module_name: str, *arguments: object) -> Measurement:
    """Run the module `module_name` of `benchmarks.peers` with `arguments`."""
    return time_python("-m", f"benchmarks.peers.{module_name}", *arguments)


@cache
def time_main_job() -> RunMeasurement:
    """Run `compare experiment=wine`, once for all suites."""
    return time_pairfold("compare", "experiment=wine")


def _sample_memory(process: psutil.Process, samples: list[int], finished: threading.Event) -> None:
    """Append the memory of `process` and its descendants to `samples`, in bytes, until `finished` is set.

    The proportional set size counts memory that forked workers share only once.
    """
    while not finished.wait(0.25):
        with suppress(psutil.Error):
            process_tree = [process, *process.children(recursive=True)]
            samples.append(sum(node.memory_full_info().pss for node in process_tree))
