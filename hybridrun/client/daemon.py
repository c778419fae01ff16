"""Starting and stopping the scheduler's process."""

import fcntl
import os
import signal
import socket
import sys
import time

from hybridrun import lazy
from hybridrun.config.home import Home
from hybridrun.model.errors import BadInput, Error
from hybridrun.sync.files import holder

_PATIENCE = 60.0


def try_connect(home: Home) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(home.socket))
    except OSError as error:
        connection.close()
        if isinstance(error, PermissionError):
            raise Error(f"{home.socket} is another user's; set your own HYBRIDRUN_HOME") from None
        return None
    return connection


def is_running(home: Home) -> bool:
    if connection := try_connect(home):
        connection.close()
    return connection is not None


def start(home: Home) -> socket.socket:
    """Connect to the scheduler, which is started first if need be."""
    home.create()
    with (home.data / "start.lock").open("a") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)  # Of many clients at once, one starts it.
        return try_connect(home) or _spawn(home)


def stop(home: Home) -> bool:
    """False if it was not running."""
    pid = holder(home.scheduler_lock)
    if pid is None:
        return False
    os.kill(pid, signal.SIGTERM)
    deadline = time.monotonic() + _PATIENCE
    while holder(home.scheduler_lock) == pid:
        if time.monotonic() > deadline:
            raise Error(f"the scheduler does not stop; 'kill -9 {pid}' is safe")
        time.sleep(0.02)
    return True


def _spawn(home: Home) -> socket.socket:
    with lazy.one_at_a_time:
        import subprocess

    deadline = time.monotonic() + _PATIENCE
    # One may be coming up, or going down.
    while holder(home.scheduler_lock) and time.monotonic() < deadline:
        if connection := try_connect(home):
            return connection
        time.sleep(0.02)
    env = dict(os.environ)
    if env.get("HYBRIDRUN_HOME"):
        env["HYBRIDRUN_HOME"] = str(home.data)
    with home.scheduler_log.open("ab") as log:
        before = log.tell()
        process = subprocess.Popen(
            [sys.executable, "-m", "hybridrun", "scheduler", "run"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=env,
            start_new_session=True,
        )
    while process.poll() is None and time.monotonic() < deadline:
        if connection := try_connect(home):
            process.returncode = 0  # It is meant to outlive us.
            return connection
        time.sleep(0.02)
    said = home.scheduler_log.read_bytes()[before:].decode(errors="replace").strip()
    last_line = said.rpartition("\n")[2].removeprefix("hybridrun: ")
    if process.returncode == BadInput.exit_code:
        raise BadInput(last_line)
    raise Error(f"the scheduler did not start: {last_line} (see {home.scheduler_log})")
