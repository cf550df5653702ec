"""Time Hydra sweeps on all cores."""

import re

from benchmarks.printing import print_header, print_row
from benchmarks.timing import SCRIPTS_DIRECTORY, time_main_job, time_pairfold, time_peer, time_python

SWEEP_ARGUMENTS = ["-m", "experiment=wine", "cv.repeats=1"]
OPTIMIZERS, LEARNING_RATES = "optimizer=sgd,momentum,adam", "1e-3,3e-3,1e-2,3e-2"


def run_suite() -> None:
    """Time a grid against stock Lightning, then measure how a sweep scales with its number of jobs."""
    entry_point = (SCRIPTS_DIRECTORY / "train.py",)
    run = time_pairfold(*SWEEP_ARGUMENTS, OPTIMIZERS, f"optimizer.lr={LEARNING_RATES}", entry_point=entry_point)
    peer = time_peer("stock_lightning", "-m", "hydra/launcher=joblib", OPTIMIZERS, f"lr={LEARNING_RATES}")
    pairfold_scores = [model["mean"] for model in run.result["models"].values()]
    peer_scores = [float(score) for score in re.findall(r"^score (\S+)", peer.stdout, re.MULTILINE)]
    print_header("12 jobs on Wine", "s", "speed-up", "mean AP", "best AP")
    for label, seconds, scores in (
        ("pairfold", run.seconds, pairfold_scores),
        ("stock Lightning under joblib", peer.seconds, peer_scores),
    ):
        print_row(label, seconds, peer.seconds / seconds, sum(scores) / len(scores), max(scores))

    print_header("jobs of 5 epochs", "s", "GB", "`report`, s", "`report` over the main job")
    for n_jobs in (20, 200):
        run = time_pairfold(
            "train", *SWEEP_ARGUMENTS, "trainer.max_epochs=5", f"seed=range({n_jobs})", track_memory=True
        )
        report_seconds = time_python("-m", "pairfold", "report", run.run_directory).seconds
        print_row(n_jobs, run.seconds, run.gigabytes, report_seconds, report_seconds / time_main_job().seconds)
