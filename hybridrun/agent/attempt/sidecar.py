"""A small process beside each attempt, which writes its log and serves Horovod's rendezvous.

It outlives the agent. It reads the ranks' output from FIFOs, so the log is capped as it is written.

Starting Python takes longer than all the rest of a job's start. So an agent runs this module once,
as a fork server, and each sidecar is a fork of that. `sidecar_handle.py` is the agent's side.
"""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import time
import traceback
from pathlib import Path

from hybridrun.agent.attempt.control import Control
from hybridrun.agent.attempt.lines import Lines, prefix_of
from hybridrun.sync.files import claim
from hybridrun.sync.log import CappedLog

# These files keep the names "keeper.*", so that an agent finds the sidecars of release 0.1.0.
READY_FILE = "keeper.ready"
"""The sidecar locks this file once ranks may start, and once it can handle SIGTERM."""
JOINED_FILE = "joined"
SECRETS_FILE = "secrets.json"
READY = b"+"
"""The sidecar sends this to the agent once it has locked `READY_FILE`."""

_TICK = 0.25
_LONGEST_REQUEST = 1 << 16
_SCRIPT_START_TIMEOUT = 120.0


def main() -> None:
    """Fork a sidecar for each request on the inherited socket, until the agent has gone."""
    requests = socket.socket(fileno=int(sys.argv[1]))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the sidecars.
    while True:
        request, files, _, _ = socket.recv_fds(requests, _LONGEST_REQUEST, 2)
        if not request:
            return
        if os.fork() == 0:
            requests.close()
            try:
                _become_sidecar(request, *files)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        for file in files:
            os.close(file)


def _become_sidecar(request: bytes, agent: int, errors: int) -> None:
    os.setsid()
    os.dup2(errors, sys.stdout.fileno())
    os.dup2(errors, sys.stderr.fileno())
    folder, world_size, rendezvous = json.loads(request)
    attempt = Path(folder)
    if not claim(attempt / "keeper.lock"):
        return
    if rendezvous:
        from hybridrun.agent.in_job.rendezvous import serve

        port, addresses = rendezvous
        serve(port, addresses, attempt / JOINED_FILE)
    sidecar = _Sidecar(attempt, world_size)
    claim(attempt / READY_FILE)
    with contextlib.suppress(ConnectionError):  # The agent has died, and the next one adopts us.
        os.write(agent, READY)
    sidecar.run()
    os.close(agent)


class _Sidecar:
    def __init__(self, attempt: Path, world_size: int) -> None:
        self._control = Control(attempt / "job" / "control")
        self._log = CappedLog(attempt / "log")
        self._end = self._log.end()
        secrets = json.loads((attempt / SECRETS_FILE).read_bytes())
        self._streams = {
            fifo: Lines(prefix_of(name, world_size), secrets)
            for fifo, name in self._control.outputs().items()
        }
        self._signalled, wakeup = os.pipe2(os.O_NONBLOCK)
        signal.signal(signal.SIGTERM, lambda *_: None)
        signal.set_wakeup_fd(wakeup)

    def run(self) -> None:
        checked, exit_at = 0.0, time.monotonic() + _SCRIPT_START_TIMEOUT
        while True:
            ready = select.select([*self._streams, self._signalled], [], [], _TICK)[0]
            if self._signalled in ready:
                break
            self._read(ready)
            if (now := time.monotonic()) > checked + _TICK:
                checked = now
                self._write(b"".join(lines.sample(now) for lines in self._streams.values()))
                if self._control.is_alive():
                    exit_at = now
                elif now > exit_at:
                    break
        for _ in range(32):  # This drains a full FIFO, but ends even if a stray child prints on.
            self._read(select.select(list(self._streams), [], [], 0)[0])
        self._write(b"".join(lines.flush() for lines in self._streams.values()))

    def _read(self, ready: list[int]) -> None:
        for fifo in ready:
            with contextlib.suppress(BlockingIOError):
                self._write(self._streams[fifo].feed(os.read(fifo, 1 << 16), time.monotonic()))

    def _write(self, lines: bytes) -> None:
        if lines:
            with contextlib.suppress(OSError):  # A full disk costs log lines, but not the job.
                self._log.append(self._end, lines)
            self._end += len(lines)
