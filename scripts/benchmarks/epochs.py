"""Time one epoch of one fold, validation included, on one core and on one GPU if there is one."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.peers.reference import HYPERPARAMETERS, iter_folds
from benchmarks.peers.stock_lightning import train_with_lightning
from benchmarks.peers.training_loops import train_with_sklearn, train_with_torch
from benchmarks.printing import print_header, print_row
from benchmarks.timing import Revision, time_pairfold

TORCH_PEERS = {"stock Lightning": train_with_lightning, "a hand-written loop": train_with_torch}
PEERS_BY_DEVICE: dict[str, dict[str, Callable[..., Any]]] = {
    "cpu": {**TORCH_PEERS, "scikit-learn's MLP": train_with_sklearn},
    "cuda": {label: partial(train, device="cuda") for label, train in TORCH_PEERS.items()},
}
N_PEER_FOLDS = {"wine": 5, "adult": 2}


def run_suite(revision: Revision | None) -> None:
    """Time pairfold, its `revision` if given, and the peers on each reference experiment and device."""
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        print_header(f"data, on {device}", "trainer", "ms", "pairfold is faster by", "AP on the first folds")
        for experiment in N_PEER_FOLDS:
            pairfold_ms = time_pairfold_variants(experiment, device, revision)
            time_peers(experiment, device, pairfold_ms)


def time_pairfold_variants(experiment: str, device: str, revision: Revision | None) -> float:
    """Print a row for each pairfold variant on `experiment` and `device`, and return the default's ms per epoch."""
    arguments = "train", f"experiment={experiment}", "n_jobs=1", f"trainer.accelerator={device}"
    runs = {
        "pairfold": time_pairfold(*arguments),
        "pairfold, a custom module": time_pairfold(*arguments, "model._target_=benchmarks.custom_net.CustomNet"),
    }
    if device == "cpu":
        runs["pairfold, bfloat16=false"] = time_pairfold(*arguments, "bfloat16=false")
    if revision:
        runs[f"pairfold at {revision.name}"] = time_pairfold(*arguments, revision=revision)
    for label, run in runs.items():
        score = np.mean(run.result["models"]["mlp"]["scores"][: N_PEER_FOLDS[experiment]])
        print_row(experiment, label, run.compute_ms_per_epoch("mlp"), "", f"{score:.3f}")
    return runs["pairfold"].compute_ms_per_epoch("mlp")


def time_peers(experiment: str, device: str, pairfold_ms: float) -> None:
    """Print a row for each peer on `experiment` and `device`, with its time relative to `pairfold_ms`."""
    hyperparameters = HYPERPARAMETERS[experiment]
    folds = list(islice(iter_folds(experiment), N_PEER_FOLDS[experiment]))
    for label, train in PEERS_BY_DEVICE[device].items():
        with threadpool_limits(1):
            train(replace(hyperparameters, max_epochs=1), *folds[0])  # warm-up: a GPU loads its kernels on first use
            torch.manual_seed(0)
            start = time.perf_counter()
            scores, epochs = zip(*(train(hyperparameters, *fold) for fold in folds), strict=True)
            peer_ms = 1000 * (time.perf_counter() - start) / sum(epochs)
        print_row(experiment, label, peer_ms, peer_ms / pairfold_ms, f"{np.mean(scores):.3f}")
