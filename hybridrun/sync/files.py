"""Files that are written whole or not at all, and files that show a process to be alive."""

import fcntl
import os
import re
import struct
from pathlib import Path

UNFINISHED = re.compile(r"/\.[0-9a-f]{16}\.tmp$")
"""What a write that was killed leaves."""
_FLOCK = struct.Struct("hhqqi4x")  # Linux's `struct flock`.


def write_atomically(path: Path, data: bytes, mode: int = 0o600, *, durable: bool = True) -> None:
    """If durable, it survives a power cut: the data is on disk before the name is."""
    temporary = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    if durable:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def claim(path: Path) -> bool:
    """Hold this file until the process ends. False if another process does."""
    lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        os.close(lock)
        return False
    return True


def holder(path: Path) -> int | None:
    """The live process that has claimed this file. That process itself must not ask."""
    try:
        with path.open("rb") as file:
            question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
            kind, _, _, _, pid = _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, question))
    except FileNotFoundError:
        return None
    return pid if kind != fcntl.F_UNLCK and pid > 0 else None
