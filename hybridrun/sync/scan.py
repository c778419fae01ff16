"""Listing a folder as manifest entries, with no content yet."""

import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from hybridrun.sync.manifest import Entry, Kind


def scan(root: Path, skip: Callable[[Entry], bool] = lambda _: False) -> Iterator[Entry]:
    """Each folder before its content, in the order of names. Links are not followed.

    Sockets, pipes and devices are left out, as is whatever vanishes meanwhile.
    """
    pending = _children(root, "")
    while pending:
        entry = _describe(root, pending.pop())
        if entry and not skip(entry):
            yield entry
            if entry.kind is Kind.FOLDER:
                pending += _children(root, entry.path + "/")


def _children(root: Path, prefix: str) -> list[str]:
    try:
        return [prefix + name for name in sorted(os.listdir(root / prefix), reverse=True)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _describe(root: Path, path: str) -> Entry | None:
    full = os.path.join(root, path)
    try:
        status = os.lstat(full)
        if stat.S_ISLNK(status.st_mode):
            return Entry(path, Kind.LINK, target=os.readlink(full))
    except FileNotFoundError:
        return None
    mode = status.st_mode & 0o777
    if stat.S_ISREG(status.st_mode):
        return Entry(path, Kind.FILE, mode, status.st_size, status.st_mtime_ns)
    return Entry(path, Kind.FOLDER, mode) if stat.S_ISDIR(status.st_mode) else None
