"""HyperQueue with one worker of two slots, private to a folder and to this network namespace.

Its Python package has the real server and worker, but no `hq` command, and no way to turn on the
journal. So HyperQueue stores nothing here, which is also its default.
"""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tests.support.waiting import until

# The worker forks for each task, which would be slower in the benchmark's own, larger process.
_CLUSTER = """
import sys
from hyperqueue.cluster import LocalCluster, WorkerConfig

with LocalCluster(sys.argv[1], WorkerConfig(cores=2)):
    sys.stdin.read()
"""


class HyperQueue:
    def __init__(self, folder: Path) -> None:
        from hyperqueue import Client

        self._folder = folder
        self._client = Client(folder)

    def submit(self, command: str) -> None:
        from hyperqueue import Job

        job = Job(default_workdir=self._folder)
        job.program(["sh", "-c", command])
        self._client.submit(job)


@contextlib.contextmanager
def running_hyperqueue(folder: Path) -> Iterator[HyperQueue]:
    folder.mkdir()
    command = [sys.executable, "-c", _CLUSTER, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL):
        until(lambda: any(folder.glob("hq-current/access.json")), timeout=30)
        yield HyperQueue(folder)
