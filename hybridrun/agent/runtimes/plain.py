"""Running a job that has no image, as plain processes of the agent's own user."""

import contextlib
import os
import signal
import stat
import threading
import time
from collections.abc import Callable
from pathlib import Path

from hybridrun.agent.attempt.control import Control
from hybridrun.agent.attempt.record import AttemptFolder
from hybridrun.agent.attempt.spawn import spawn
from hybridrun.agent.host.processes import (
    Counters,
    OpenFile,
    Process,
    counters_of,
    family,
    identities,
    processes_of,
)
from hybridrun.agent.runtimes import Mounts
from hybridrun.agent.runtimes.endpoints import Endpoint, ProcessEndpoint
from hybridrun.model.image import Image
from hybridrun.model.inventory import LOCALHOST
from hybridrun.model.report import OnProgress
from hybridrun.sync.store import Store
from hybridrun.wire.messages import Order

MARK = "HYBRIDRUN_ATTEMPT_DIR"
"""This variable identifies the job's processes: all of them inherit it, even a daemon."""


class PlainRuntime:
    def __init__(self, folder: AttemptFolder, order: Order) -> None:
        self._folder = folder
        self._order = order
        self._output = folder.path / "node.out"
        self._exited = threading.Event()
        self._older_processes: set[tuple[int, int]] = set()
        """What ran on the machine before the job did, and so need not be examined."""

    @property
    def root(self) -> str:
        return str(self._folder.job.resolve())

    def prepare(
        self, pinned: Image | None, fetch: Callable[[str], Store], progress: OnProgress
    ) -> None:
        pass

    def cache_at(self, mounts: Mounts) -> str:
        return str(mounts.cache)

    def start(self, mounts: Mounts) -> None:
        script = ["/bin/sh", f"{self.root}/control/node.sh"]
        self._older_processes = identities()
        self._exited = spawn(script, self._output, self._environment())

    def enter(self, argv: list[str], terminal: bool) -> Endpoint:
        return ProcessEndpoint(argv, self._environment(), terminal)

    def counters(self) -> Counters:
        return counters_of(process.pid for process in self.processes())

    def owns(self, pid: int) -> bool:
        return any(process.pid == pid for process in self.processes())

    def inner_pid(self, pid: int) -> int:
        return pid

    def ran_out_of_memory(self) -> bool:
        return False

    def output_if_exited(self) -> str | None:
        return self._output.read_text(errors="replace") if self._exited.is_set() else None

    def processes(self) -> list[Process]:
        newer = sorted(pid for pid, _ in identities() - self._older_processes)
        sessions, root = Control(self._folder.control).pids(), f"{self.root}/"
        marked = [pid for pid in newer if self._is_ours(pid, sessions, root)]
        everyone = processes_of(newer) if marked else []
        return list({member for pid in marked for member in family(everyone, pid)})

    def open_files(self) -> list[OpenFile]:
        files = []
        for process in self.processes():
            with contextlib.suppress(OSError):  # Processes and their files come and go.
                for link in os.scandir(f"/proc/{process.pid}/fd"):
                    with contextlib.suppress(OSError):
                        writing = bool(link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR)
                        files.append(OpenFile(process.pid, os.readlink(link), writing))
        return files

    def reclaim(self) -> None:
        for parent, folders, files in os.walk(self._folder.work):
            for path in (Path(parent, name) for name in (*folders, *files)):
                with contextlib.suppress(OSError):
                    mode = path.lstat().st_mode
                    needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR
                    if mode & needed != needed:
                        path.chmod(mode | needed)

    def destroy(self) -> None:
        for _ in range(200):  # A process stuck in a driver may never die.
            survivors = self.processes()
            if not survivors:
                break
            for process in survivors:
                with contextlib.suppress(OSError):
                    os.kill(process.pid, signal.SIGKILL)
            time.sleep(0.01)
        self.reclaim()

    def _environment(self) -> dict[str, str]:
        gpus = ",".join(self._order.gpus)
        env = {**os.environ, MARK: str(self._folder.job), "CUDA_VISIBLE_DEVICES": gpus}
        if self._order.machine == LOCALHOST and self._order.submission.path:
            env["PATH"] = self._order.submission.path
        hugging_face = Path(env.get("HF_HOME") or Path.home() / ".cache/huggingface")
        env.setdefault("HF_TOKEN_PATH", str(hugging_face / "token"))  # Our HF_HOME would hide it.
        return env

    def _is_ours(self, pid: int, sessions: set[int], root: str) -> bool:
        """Process IDs are reused, so being in a rank's session is not proof enough."""
        try:
            if os.getsid(pid) in sessions and os.readlink(f"/proc/{pid}/cwd").startswith(root):
                return True
            with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
                variables = file.read().split(b"\0")
        except OSError:
            return False
        return os.fsencode(f"{MARK}={self._folder.job}") in variables
