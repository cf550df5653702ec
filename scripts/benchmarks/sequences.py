"""Time the sequence nets and fine-tuning against hand-written loops, per fold and epoch on one core."""

from pathlib import Path

import pandas as pd

from benchmarks.printing import print_header, print_row
from benchmarks.timing import time_pairfold, time_peer

MATCHING_OVERRIDES = ["cv.folds=2", "cv.repeats=1", "n_jobs=1", "holdout=false", "metric=accuracy"]
N_EPOCHS, N_FINE_TUNING_EPOCHS, N_SENTENCES = 30, 2, 1000


def run_suite(tables: Path | None) -> None:
    """Run on every `*_TRAIN.ts` and `sentiment_sentences.csv` below the directory `tables`."""
    if tables is None:
        print("Skipped: this suite requires --tables.")
        return
    print_header("data", "net", "ms", "a hand-written loop", "speed-up", "accuracy", "the loop's")
    for path in sorted(tables.rglob("*_TRAIN.ts")):
        for net in ("conv1d", "gru", "attention"):
            _time_net(path.stem, net, N_EPOCHS, path, "dataset=sequences")
    for path in tables.rglob("sentiment_sentences.csv"):
        sample_path = Path("sentences.csv")
        pd.read_csv(path).sample(N_SENTENCES, random_state=0).to_csv(sample_path, index=False)
        overrides = "dataset=text", "dataset.text=text", "dataset.target=label"
        _time_net(path.stem, "pretrained_full", N_FINE_TUNING_EPOCHS, sample_path, *overrides)


def _time_net(label: str, net: str, n_epochs: int, path: Path, *overrides: str) -> None:
    """Train `net` for `n_epochs` on the file `path` with pairfold and with the peer, and print the row `label`."""
    overrides += (f"dataset.path={path}", f"model={net}", f"trainer.max_epochs={n_epochs}", *MATCHING_OVERRIDES)
    run = time_pairfold("train", *overrides)
    pairfold_ms, score = run.compute_ms_per_epoch(net), run.result["models"][net]["mean"]
    peer_ms, peer_score = map(float, time_peer("sequence_loops", net, path, n_epochs).stdout.split())
    print_row(label, net, pairfold_ms, peer_ms, peer_ms / pairfold_ms, score, peer_score)
