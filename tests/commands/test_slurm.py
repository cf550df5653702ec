"""Tests against a real single-node Slurm cluster, in a network namespace that has only a loopback interface."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from test_resuming import finished_folds, wait_for

pytestmark = pytest.mark.extended

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip")
SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny,EnableIPv6
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
KillWait=2
MaxArraySize=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
StateSaveLocation={home}
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@pytest.fixture
def cluster():
    """The argument prefix that runs a command inside the cluster."""
    if os.geteuid() or not all(map(shutil.which, PROGRAMS)) or subprocess.run(["unshare", "-n", "true"]).returncode:
        pytest.skip("needs root, network namespaces, and slurmctld, slurmd, slurm-client and munge")
    with tempfile.TemporaryDirectory() as directory:  # a short path, for the socket
        home = Path(directory)
        (home / "slurm.conf").write_text(SETTINGS.format(home=home, host=socket.gethostname().split(".")[0]))
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o400)
        namespace_process = subprocess.Popen(
            ["unshare", "-n", "sh", "-c", "ip link set lo up; echo; exec sleep 900"], stdout=subprocess.PIPE
        )
        namespace_process.stdout.readline()
        prefix = ["nsenter", "-t", str(namespace_process.pid), "-n", "env", f"SLURM_CONF={home}/slurm.conf"]
        munge = [
            f"--{key}={home}/munge.{name}"
            for key, name in (("socket", "socket"), ("key-file", "key"), ("pid-file", "pid"), ("seed-file", "seed"))
        ]
        daemons = [namespace_process, subprocess.Popen([*prefix, "munged", "-F", "-f", "--origin=127.0.0.1", *munge])]
        try:
            wait_for((home / "munge.socket").exists, 20)
            daemons += [subprocess.Popen([*prefix, name, "-D"]) for name in ("slurmctld", "slurmd")]
            wait_for(lambda: time.sleep(0.3) or "idle" in run_in_cluster(prefix, "sinfo", "-h", "-o", "%T"), 60)
            yield prefix
            run_in_cluster(prefix, "scancel", "--user=root")
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def run_in_cluster(prefix, *arguments):
    """Run the command `arguments` behind the cluster's `prefix`, and return its standard output."""
    return subprocess.run([*prefix, *arguments], capture_output=True, text=True, timeout=60).stdout


def test_slurm_sweep_matches_the_local_sweep_despite_preemption(cluster, pairfold, table, own_code, tmp_path):
    arguments = [
        "compare",
        "-m",
        *table(),
        "-cd",
        own_code,
        "models=[mlp,slow]",
        "optimizer=sgd,adam",
        "trainer.max_epochs=5",
    ]
    local_scores = pairfold(*arguments).scores()
    command = [*cluster, "FIT_SECONDS=2", sys.executable, "-m", "pairfold", *map(str, arguments), "n_jobs=1"]
    path = tmp_path / "on a cluster"
    with subprocess.Popen([*command, "hydra/launcher=submitit_slurm", f"output_dir={path}"], cwd=tmp_path) as sweep:
        try:
            wait_for(lambda: [*path.glob("slow/parts/*.npz")] or sweep.poll() is not None)
            before = finished_folds(path)
            job = next(path.glob(".launcher/*/.submitit/*_1")).name
            run_in_cluster(
                cluster, "scancel", "--signal=USR2", job
            )  # how Slurm warns of pre-emption and of the time limit
            assert sweep.wait(240) == 0
        finally:
            sweep.kill()
    assert "DUE TO JOB REQUEUE" in "".join(log.read_text() for log in path.glob(".launcher/*/.submitit/*/*log*"))
    assert {
        name: model["scores"] for name, model in json.loads((path / "result.json").read_text())["models"].items()
    } == local_scores
    assert len([*path.glob(".launcher/*/.submitit/*/*_submitted.pkl")]) == 2 < len(local_scores)
    assert before.items() <= finished_folds(path).items()
