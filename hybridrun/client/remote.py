"""A scheduler that is not our own: on a shared socket, or on another machine."""

import contextlib
import os
import re
import socket
import threading
from pathlib import Path

from hybridrun import lazy
from hybridrun.config.home import SHARED_SOCKET, Home
from hybridrun.model.errors import BadInput, Error

_ADDRESS = r"(?:ssh://((?:\w[\w.-]*@)?\w[\w.-]*(?::\d{1,5})?)|unix://(?=/))(/.*)?"
_READ_PROGRAM = "python3 -I -S -c 'import sys; exec(eval(sys.stdin.buffer.readline()))'"


def address_of(home: Home) -> str | None:
    """Someone with nothing of their own uses the machine's shared scheduler."""
    if address := os.environ.get("HYBRIDRUN_HOST"):
        return normalised(address)
    with contextlib.suppress(OSError):
        return normalised(home.connection.read_text().strip())
    has_own = os.environ.get("HYBRIDRUN_HOME") or any(
        map(os.path.exists, (home.inventory, home.database))
    )
    return f"unix://{SHARED_SOCKET}" if os.path.exists(SHARED_SOCKET) and not has_own else None


def normalised(given: str) -> str:
    address = given if "://" in given else f"{'unix' if given.startswith('/') else 'ssh'}://{given}"
    if not re.fullmatch(_ADDRESS, address, re.ASCII):
        raise BadInput(f"{given!r} is no scheduler's address; give HOST, HOST/SOCKET or /SOCKET")
    return address


def dial(address: str, home: Home) -> socket.socket:
    parts = re.fullmatch(_ADDRESS, address)
    assert parts is not None
    if parts[1]:
        return _through_ssh(parts[1], (parts[2] or "").rstrip("/"), home)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(parts[2])
    except OSError as error:
        connection.close()
        why = error.strerror or error
        raise Error(
            f"no scheduler answers on {parts[2]} ({why}); ask its owner to start it"
        ) from None
    return connection


def _through_ssh(host: str, path: str, home: Home) -> socket.socket:
    """With `ssh` itself, which can ask for a password. Calls share one login for a minute."""
    with lazy.one_at_a_time:
        import subprocess
        import tempfile

        from hybridrun.client import relay

    home.create()
    options = ["ControlMaster=auto", "ControlPersist=60", "ConnectTimeout=15", "RequestTTY=no"]
    options += ["RemoteCommand=none", "ServerAliveInterval=15", f'ControlPath="{home.ssh_sharing}"']
    command = ["ssh", *(f"-o{option}" for option in options), f"ssh://{host}", _READ_PROGRAM]
    program = f"{Path(relay.__file__).read_text()}main({path!a}, {SHARED_SOCKET!a})\n"
    ours, theirs = socket.socketpair()
    with tempfile.TemporaryFile() as complaints:
        with theirs:
            end = theirs.fileno()
            ssh = subprocess.Popen(command, stdin=end, stdout=end, stderr=complaints)
        heard = b""
        with contextlib.suppress(ConnectionError):
            ours.sendall(f"{program!a}\n".encode())
            while byte := ours.recv(1):  # Past whatever the login shell prints.
                if (heard := heard[-len(relay.READY) :] + byte).endswith(relay.READY):
                    threading.Thread(target=ssh.wait, daemon=True).start()
                    return ours
        ours.close()
        ssh.wait()
        complaints.seek(0)
        said = complaints.read().decode(errors="replace").strip().rpartition("\n")[2]
    raise Error(f"{host}: {said}; check 'ssh {host}', and 'hybridrun scheduler status' there")
