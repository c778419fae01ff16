"""What runs at the far end of `connect`: it finds the scheduler's socket, and relays to it.

Its text is sent to a bare Python, so it imports nothing of ours.
"""

import os
import shutil
import socket
import subprocess
import sys
import threading

READY = b"\nhybridrun-relay\n"


def main(given: str, shared: str) -> None:
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    home = os.environ.get("HYBRIDRUN_HOME") or os.path.join(data, "hybridrun")
    paths = [given] if given else [shared, os.path.join(home, "scheduler.sock")]
    link = socket.socket(socket.AF_UNIX)
    if all(link.connect_ex(path) for path in paths):
        search = os.environ.get("PATH", "") + ":" + os.path.expanduser("~/.local/bin")
        program = None if given else shutil.which("hybridrun", path=search)
        if program and not os.path.exists(os.path.dirname(shared)):
            subprocess.call([program, "scheduler", "start"], stdin=subprocess.DEVNULL)
        if all(link.connect_ex(path) for path in paths):
            sys.exit("no scheduler listens on " + " or ".join(paths))
    os.write(1, READY)
    threading.Thread(target=_forward, args=(link,), daemon=True).start()
    try:
        for chunk in iter(lambda: link.recv(1 << 18), b""):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
    finally:
        os._exit(0)


def _forward(link: socket.socket) -> None:
    try:
        for chunk in iter(lambda: os.read(0, 1 << 18), b""):
            link.sendall(chunk)
    finally:
        os._exit(0)
