"""The agent's side of an attempt's sidecar: starting it, finding it and stopping it."""

import contextlib
import json
import os
import signal
import socket
import threading
from pathlib import Path

from hybridrun.agent.attempt import sidecar
from hybridrun.agent.attempt.spawn import BUNDLE, TIMEOUT, polling, spawn
from hybridrun.agent.bootstrap import module_command
from hybridrun.sync.files import holder


class SidecarHandle:
    def __init__(self, attempt: Path) -> None:
        self._attempt = attempt
        self._output = attempt / "keeper.out"
        self._connection: socket.socket | None = None
        """If this agent started the sidecar, a connection that closes when the sidecar ends."""

    def ensure(self, world_size: int, rendezvous: tuple[int, tuple[str, ...]] | None) -> None:
        """Start the sidecar unless it is running, and wait until it reads the ranks' output."""
        if self._pid():
            return
        self._disconnect()
        request = json.dumps([str(self._attempt), world_size, rendezvous]).encode()
        for _ in range(2):  # The fork server may be killed while it has the request.
            self._connection = _fork_server.fork(request, self._output)
            if self._connection.recv(1) == sidecar.READY:
                return
            self._disconnect()
        raise OSError(f"the sidecar did not start: {self._output.read_text()[-300:]}")

    def stop(self) -> None:
        """Have the sidecar write the rest of the log, and wait until it has."""
        if pid := self._pid():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
            if self._connection:
                with contextlib.suppress(TimeoutError):
                    self._connection.recv(1)
            else:
                for _ in polling():
                    if not self._pid():
                        break
        self._disconnect()

    def _pid(self) -> int | None:
        return holder(self._attempt / sidecar.READY_FILE)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


class _ForkServer:
    """The process that sidecars are forked from. It is started on demand, and ends with us."""

    def __init__(self) -> None:
        self._requests: socket.socket | None = None
        self._lock = threading.Lock()

    def fork(self, request: bytes, output: Path) -> socket.socket:
        """Ask for a sidecar that prints its errors to `output`. Return the connection to it."""
        ours, theirs = socket.socketpair()
        with self._lock, theirs, output.open("ab") as errors:
            files = [theirs.fileno(), errors.fileno()]
            try:
                socket.send_fds(self._requests or self._start(output), [request], files)
            except ConnectionError:  # The server was killed.
                socket.send_fds(self._start(output), [request], files)
        ours.settimeout(TIMEOUT)
        return ours

    def _start(self, output: Path) -> socket.socket:
        if self._requests:
            self._requests.close()
            self._requests = None
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = module_command(str(BUNDLE), sidecar.__name__, str(theirs.fileno()))
            spawn(command, output, inherited=[theirs.fileno()])
        self._requests = ours
        return ours


_fork_server = _ForkServer()
