"""The first code to run on a host: it installs the agent, starts it, and relays to its socket.

The scheduler sends this file's text to a bare Python, so it imports nothing of ours, and its
syntax is old enough for any Python 3 to reach the check of its version.
"""

import io
import json
import os
import socket
import subprocess
import sys
import threading
import time

MARK = "hybridrun-bootstrap "
"""Starts each of our lines, to tell them from a login shell's banner."""
SOCKET = "agent.sock"
_RUN_MODULE = (
    "import importlib, sys; sys.path.insert(0, sys.argv.pop(1)); "
    "importlib.import_module(sys.argv.pop(1)).main()"
)


def module_command(bundle: str, module: str, *arguments: str) -> "list[str]":
    """Run a module of the bundle, blind to whatever else the host has installed."""
    return [sys.executable, "-I", "-S", "-c", _RUN_MODULE, bundle, module, *arguments]


def main(workdir: str, name: str, bundle_hash: str) -> None:
    try:
        if sys.version_info < (3, 10):  # noqa: UP036
            raise OSError("its Python is older than 3.10; name a newer one with 'python:'")
        if not sys.platform.startswith("linux"):
            raise OSError("jobs run on Linux only")
        workdir = _own_folder(workdir or "/var/tmp/hybridrun-" + str(os.getuid()))
        bundle = os.path.join(workdir, "bundles", bundle_hash)
        if not os.path.isdir(bundle):
            _install(bundle)
        os.chdir(_own_folder(os.path.join(workdir, name)))  # A socket's path must be short.
        agent = _connect(bundle)
    except OSError as error:
        _say("error", str(error))
        return
    _say("ready", os.environ.get("SSH_CONNECTION", ""))
    threading.Thread(target=_relay_input, args=(agent,), daemon=True).start()
    try:
        for data in iter(lambda: agent.recv(1 << 18), b""):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    finally:
        os._exit(0)


def _say(word: str, detail: str = "") -> None:
    sys.stdout.write("\n" + MARK + json.dumps([word, detail]) + "\n")
    sys.stdout.flush()


def _own_folder(path: str) -> str:
    path = os.path.abspath(os.path.expanduser(path))
    os.makedirs(path, mode=0o700, exist_ok=True)
    if {os.lstat(path).st_uid, os.stat(path).st_uid} != {os.getuid()}:
        raise OSError(path + " is another user's; name a folder of your own with 'workdir:'")
    return path


def _install(bundle: str) -> None:
    import shutil
    import zipfile

    _say("send")
    archive = sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))
    unpacked = bundle + "." + os.urandom(4).hex()
    try:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(unpacked)
        os.rename(unpacked, bundle)
    except OSError:
        shutil.rmtree(unpacked, ignore_errors=True)
        if not os.path.isdir(bundle):  # Or else another connection was quicker.
            raise


def _connect(bundle: str) -> socket.socket:
    daemon = None
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        agent = socket.socket(socket.AF_UNIX)
        if agent.connect_ex(SOCKET) == 0:
            return agent
        agent.close()
        if daemon and daemon.poll():
            break
        if daemon is None or daemon.returncode == 0:  # 0: one that was leaving held the lock.
            with open("agent.log", "ab") as log:
                daemon = subprocess.Popen(
                    module_command(bundle, "hybridrun.agent.daemon"),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        time.sleep(0.02)
    raise OSError("the agent did not start; see " + os.path.abspath("agent.log") + " there")


def _relay_input(agent: socket.socket) -> None:
    try:
        for data in iter(lambda: os.read(0, 1 << 18), b""):
            agent.sendall(data)
    finally:
        os._exit(0)
