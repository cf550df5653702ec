"""Run peers in subprocesses, on pairfold's folds of a table."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.peers.protocol import TEST, TRAIN, VALIDATION, FoldTable, PeerJob
from benchmarks.timing import SCRIPTS_DIRECTORY
from pairfold.data.dataset import Dataset
from pairfold.data.splitting.folds import make_folds

N_FOLDS = 5
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def to_fold_table(dataset: Dataset, seed: int) -> FoldTable:
    """Split `dataset` as a run with `cv.seed=seed` does, and return it in the form that the peers read."""
    roles = np.full((N_FOLDS, len(dataset)), "", "<U5")
    for index, fold in enumerate(make_folds(dataset, folds=N_FOLDS, repeats=1, seed=seed)):
        roles[index, fold.train] = TRAIN
        roles[index, fold.validation] = VALIDATION
        roles[index, fold.test] = TEST
    return FoldTable(dataset.features, dataset.targets, len(dataset.task.labels), roles)


def run_peer_jobs(interpreter: Path, arguments: list[str], jobs: list[PeerJob]) -> None:
    """Run `jobs` on one core under `interpreter`. `arguments` starts with a module of `benchmarks.peers`."""
    subprocess.run(
        [interpreter, "-W", "ignore", "-m", f"benchmarks.peers.{arguments[0]}", *arguments[1:]],
        input=json.dumps(jobs, default=str).encode(),
        stdout=sys.stderr,
        env=os.environ | SINGLE_THREAD_ENVIRONMENT | {"PYTHONPATH": str(SCRIPTS_DIRECTORY)},
        check=True,
    )
