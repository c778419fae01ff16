"""Giving a plain process's folder the same absolute path in every attempt.

Frameworks record absolute paths, and resolve links before they do, so the folder must really be
there. It is made in a directory that every host has, if that lies on the agent's own disk, and the
attempt's `job` is a link to it. A container needs none of this.
"""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from hybridrun.agent.attempt.control import Control
from hybridrun.agent.attempt.record import AttemptFolder
from hybridrun.sync.files import descriptor, try_flock
from hybridrun.sync.restore import remove_tree

_PREFIX = "hybridrun-job-"
_TRIES, _PAUSE, _LONGEST_WAIT = 4, 0.05, 2.0
_OWNER = "owner"
"""The name of a link to the folder of the attempt that has claimed the path."""


def claim(folder: AttemptFolder, job: int, path: Path | None = None) -> None:
    """Make the attempt's `job` folder at the fixed path or, if that is taken, in the attempt's."""
    folder.path.mkdir(parents=True, exist_ok=True)
    installation = folder.path.parents[1].name.partition("-")[0]
    place = path.parent if path else _shared_place(folder)
    path = path or place / f"{_PREFIX}{installation}-{job}"
    for _ in range(_TRIES):  # The earlier attempt may be giving the path up at this very moment.
        with contextlib.suppress(OSError), _one_agent_at_a_time(place):
            _take(path, folder)
            break
        time.sleep(_PAUSE)
    folder.job.mkdir(exist_ok=True)


def release(folder: AttemptFolder) -> None:
    """Give up the path, and move what is there into the attempt's own folder."""
    if folder.job.is_symlink():
        path = folder.job.readlink()
        folder.job.unlink()
        with contextlib.suppress(OSError):
            if (path / _OWNER).readlink() == folder.path:
                path.rename(folder.job)


def remove(folder: AttemptFolder) -> None:
    """Delete the attempt's folder, and the files at its fixed path."""
    with contextlib.suppress(OSError):
        release(folder)
    remove_tree(folder.path)


def _take(path: Path, folder: AttemptFolder) -> None:
    _remove_orphans(path.parent)
    _evict_earlier_attempt(path, folder)
    staged = Path(tempfile.mkdtemp(prefix=f".{_PREFIX}", dir=path.parent))
    try:
        (staged / _OWNER).symlink_to(folder.path)
        staged.rename(path)
    finally:
        remove_tree(staged)
    folder.job.symlink_to(path)


@contextlib.contextmanager
def _one_agent_at_a_time(place: Path) -> Iterator[None]:
    """Any user may lock that folder too, so we go ahead without the lock after a while."""
    with descriptor(place, os.O_RDONLY) as lock:
        deadline = time.monotonic() + _LONGEST_WAIT
        with contextlib.suppress(OSError):  # Some file systems have no locks.
            while not try_flock(lock) and time.monotonic() < deadline:
                time.sleep(0.005)
        yield


def _shared_place(folder: AttemptFolder) -> Path:
    """The last resort is the host's `workdir`, which may differ from one host to the next."""
    disk = folder.path.stat().st_dev
    # A reboot empties /tmp, so it is used only by an agent that lives there anyway.
    places = ["/var/tmp", "/tmp"] if folder.path.is_relative_to("/tmp") else ["/var/tmp"]
    for place in places:
        if os.access(place, os.W_OK) and os.stat(place).st_dev == disk:
            return Path(place)
    return folder.path.parents[2]


def _evict_earlier_attempt(path: Path, folder: AttemptFolder) -> None:
    """Agents that share a disk, as the sandbox's do, find each other's attempts there."""
    if _is_ours(path) and not Control(path / "control").is_alive():
        owner = AttemptFolder((path / _OWNER).readlink())
        if owner.path == folder.path:  # An earlier agent died while it made this attempt's link.
            remove_tree(path)
        elif owner.path.name != folder.path.name:
            release(owner)


def _remove_orphans(place: Path) -> None:
    for path in place.glob(f"{_PREFIX}*"):
        if _is_ours(path) and not (path / _OWNER).exists():
            remove_tree(path)


def _is_ours(path: Path) -> bool:
    try:
        return path.lstat().st_uid == os.getuid() and (path / _OWNER).is_symlink()
    except OSError:
        return False
