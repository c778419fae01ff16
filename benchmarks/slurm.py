"""Debian's Slurm with two slots, private to a folder and to this network namespace."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tests.support.waiting import until

_SETTINGS = """\
ClusterName=bench
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MpiDefault=none
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""
TUNED = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1\n"


class Slurm:
    def __init__(self, folder: Path) -> None:
        self.env = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf")}

    def submit(self, command: str) -> None:
        self._run("sbatch", "--output=/dev/null", "--wrap", command)

    def is_idle(self) -> bool:
        return not self._run("squeue", "--noheader") and "idle" in self._run("sinfo")

    def _run(self, *command: str) -> str:
        return subprocess.check_output(command, env=self.env, text=True)


@contextlib.contextmanager
def running_slurm(folder: Path, more: str = "") -> Iterator[Slurm]:
    (folder / "state").mkdir(parents=True)
    (folder / "spool").mkdir()
    host, key, slurm = socket.gethostname().partition(".")[0], folder / "munge.key", Slurm(folder)
    (folder / "slurm.conf").write_text(_SETTINGS.format(host=host, folder=folder) + more)
    key.write_bytes(os.urandom(128))
    key.chmod(0o600)
    munge = ["munged", "--foreground", "--force", f"--key-file={key}"]
    munge += [f"--socket={folder}/munge.sock", f"--pid-file={folder}/munge.pid"]
    munge += [f"--seed-file={folder}/munge.seed"]
    with contextlib.ExitStack() as stack:
        for command in (munge, ["slurmctld", "-D"], ["slurmd", "-D"]):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            daemon = stack.enter_context(subprocess.Popen(command, env=slurm.env, **quiet))
            stack.callback(daemon.terminate)
            until((folder / "munge.sock").exists)
        until(slurm.is_idle)
        yield slurm
