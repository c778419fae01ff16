"""One stand-in machine: a process that answers SSH, and takes all that it started down with it.

Arguments: ROOT ADDRESS PORT LOGIN. Closing its standard input cuts its power.
"""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import paramiko
from paramiko import common

from hybridrun.sandbox import fence
from hybridrun.sandbox.container import keep_descendants, kill_descendants


def main() -> None:
    root, address, port, login = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.argv[4]
    logging.getLogger("paramiko").setLevel(logging.CRITICAL)
    keep_descendants()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        if (root / "user-data").exists():
            _boot(root)
        _in_thread(_accept, socket.create_server((address, port)), root, login)
        _in_thread(_reap)
        sys.stdin.read()
    except Exception:
        traceback.print_exc()
    finally:
        kill_descendants()
        os._exit(0)


def _boot(root: Path) -> None:
    init = subprocess.Popen(fence.command(root), stdin=subprocess.DEVNULL)
    while not (root / "booted").exists() and root.exists():
        if init.poll() is not None:
            raise OSError(f"{root.name} did not boot: its init exited with {init.returncode}")
        time.sleep(0.02)


class _Server(paramiko.ServerInterface):
    def __init__(self, root: Path, login: str, ssh_connection: str) -> None:
        self._login = login
        self._home = root / "home" / login
        self._env = {**os.environ, "HOME": str(self._home), "SSH_CONNECTION": ssh_connection}

    def get_allowed_auths(self, username: str) -> str:
        return "publickey"

    def check_auth_publickey(self, username: str, key: paramiko.PKey) -> int:
        authorized = (self._home / ".ssh" / "authorized_keys").read_text().split()
        known = username == self._login and key.get_base64() in authorized
        return common.AUTH_SUCCESSFUL if known else common.AUTH_FAILED

    def check_channel_request(self, kind: str, chanid: int) -> int:
        if kind == "session":
            return common.OPEN_SUCCEEDED
        return common.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED

    def check_channel_exec_request(self, channel: paramiko.Channel, command: bytes) -> bool:
        ours, theirs = socket.socketpair()
        with theirs:
            end = theirs.fileno()
            subprocess.Popen(
                command,
                shell=True,
                stdin=end,
                stdout=end,
                stderr=end,
                cwd=self._home,
                env=self._env,
            )
        _in_thread(_copy, channel, ours, lambda: ours.shutdown(socket.SHUT_WR))
        # The client closes the channel. We might do so before paramiko has sent this answer.
        _in_thread(_copy, ours, channel, channel.shutdown_write)
        return True


def _accept(listener: socket.socket, root: Path, login: str) -> None:
    while True:
        connection, peer = listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ends = " ".join(map(str, (*peer, *connection.getsockname())))
        transport = paramiko.Transport(connection)
        transport.add_server_key(
            paramiko.Ed25519Key(filename=str(root / "etc/ssh/ssh_host_ed25519_key"))
        )
        transport.start_server(threading.Event(), _Server(root, login, ends))


def _copy(
    source: socket.socket | paramiko.Channel,
    sink: socket.socket | paramiko.Channel,
    at_end: Callable[[], None],
) -> None:
    with contextlib.suppress(OSError, EOFError):
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with contextlib.suppress(OSError, EOFError):
        at_end()


def _reap() -> None:
    while True:
        try:
            os.wait()
        except ChildProcessError:
            time.sleep(1)


def _in_thread(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


if __name__ == "__main__":
    main()
