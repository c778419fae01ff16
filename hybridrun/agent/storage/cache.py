"""A machine's cache of code and data, which evicts the least recently used to stay within a limit.

store/       snapshots: what the scheduler has sent, and what jobs here have saved
data/        datasets as files, read-only, which all the jobs that use one share
used/        when a job last started from each snapshot
users/       a folder for each user's pip and Hugging Face, which we never touch
"""

import contextlib
import json
import os
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from hybridrun.agent.storage.traffic import CountedCache, Traffic
from hybridrun.model.units import HOUR
from hybridrun.sync.collect import Collector
from hybridrun.sync.download import download
from hybridrun.sync.files import write_atomically
from hybridrun.sync.manifest import Entry, read_manifest, size_of
from hybridrun.sync.meter import Meter
from hybridrun.sync.restore import remove_tree, restore
from hybridrun.sync.source import Source
from hybridrun.sync.store import Busy, Readable, digest
from hybridrun.sync.transfer import has

GRACE = 30.0
"""A new snapshot is kept this long, so that the order that names it has time to arrive."""
_LONGEST_UNUSED = 30 * 24 * HOUR
_MOST_KEPT = 200
_LEFT_FREE = 0.1
"""This share of the disk stays free, because it is someone's workstation."""
_PLENTY = 100 << 30


class _Use(NamedTuple):
    at: float
    snapshot: str
    key: str
    """The dataset's key, or empty for code."""
    size: int


class Cache:
    def __init__(self, folder: Path, traffic: Traffic) -> None:
        self.store = CountedCache(folder / "store", traffic)
        self._folder = folder
        self._collector = Collector(self.store)
        self._uses = {use.snapshot: use for use in map(_read, folder.glob("used/[!.]*")) if use}
        self._noting = threading.Lock()
        self._evicting = threading.Lock()
        self._unpacking: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def keys(self) -> tuple[str, ...]:
        return tuple(sorted({use.key for use in list(self._uses.values()) if use.key}))

    def available_bytes(self, needed: Collection[str]) -> int:
        """Return the free and the evictable space, rounded down so that it seldom changes."""
        idle = sum(use.size for use in list(self._uses.values()) if not _is_needed(use, needed))
        available = shutil.disk_usage(self._folder).free + idle
        unit = 1 << max(0, available.bit_length() - 4)
        return available - available % unit

    def of_user(self, user: str) -> Path:
        folder = self._folder / "users" / quote(user or "-", safe="")
        (folder / "pip").mkdir(parents=True, exist_ok=True)
        return folder

    def note_code(self, snapshot: str) -> None:
        """Note that a job starts from this code, unless the newest note already says so."""
        newest = max(list(self._uses.values()), default=None)
        if newest and newest.snapshot == snapshot and time.time() < newest.at + HOUR:
            return
        self._note(_Use(time.time(), snapshot, "", size_of(read_manifest(self.store, snapshot))))

    def has_room(self) -> bool:
        disk = shutil.disk_usage(self._folder)
        return disk.free > min(_LEFT_FREE * disk.total, _PLENTY)

    def abandon(self, keys: Iterable[str]) -> None:
        self._collector.abandon(keys)

    def dataset(self, snapshot: str, key: str, store: Readable, meter: Meter) -> Path:
        """Return the folder of a snapshot's files, and fill it from `store` if need be."""
        folder, entries = self._folder / "data" / snapshot, read_manifest(store, snapshot)
        size = size_of(entries) * (2 if has(self.store, snapshot) else 1)
        self._note(_Use(time.time(), snapshot, "", 0))  # This keeps the folder while it is filled.
        with self._filling(snapshot, entries, meter):
            if not _is_intact(folder, entries):
                with contextlib.suppress(FileNotFoundError):
                    folder.chmod(0o755)
                restore(store, entries, folder, meter, mask=0o555)
                folder.chmod(0o555)
        self._note(_Use(time.time(), snapshot, key, size))
        return folder

    def download(self, source: Source, key: str, meter: Meter) -> Path:
        """Return the folder of a source's files. It is named by the hash of their listing."""
        entries = source.entries()
        name = digest(json.dumps([key, entries]).encode())
        folder, unfinished = self._folder / "data" / name, self._folder / f"outgoing-{name}"
        with self._filling(name, entries, meter), contextlib.ExitStack() as cleanup:
            cleanup.callback(remove_tree, unfinished)
            if is_lacking := not _is_intact(folder, entries):
                remove_tree(folder)  # An instance runs one job at a time, so none is reading it.
                download(source, entries, unfinished, meter, mask=0o555)
            self._note(_Use(time.time(), name, key, size_of(entries)))
            if is_lacking:
                folder.parent.mkdir(exist_ok=True)
                unfinished.rename(folder).chmod(0o555)
        return folder

    @contextlib.contextmanager
    def _filling(self, name: str, entries: list[Entry], meter: Meter) -> Iterator[None]:
        """Wait for another attempt that fills this folder. The meter can end the wait."""
        while not self._unpacking[name].acquire(timeout=0.5):
            meter.begin(size_of(entries))
        try:
            yield
        finally:
            self._unpacking[name].release()

    def evict(
        self, needed: Callable[[], Collection[str]], limit: int | None, incoming: int = 0
    ) -> None:
        """Make room for `incoming` bytes. `needed` returns the snapshots and keys to keep."""
        with self._evicting:
            with self._noting:
                for use in self._surplus(needed(), limit, incoming):
                    (self._folder / "used" / use.snapshot).unlink(missing_ok=True)
                    del self._uses[use.snapshot]
                datasets = self._folder.glob("data/*")
                unused = [path for path in datasets if path.name not in self._uses]
                doomed = [path.rename(path.with_name(os.urandom(8).hex())) for path in unused]
            for path in doomed:
                remove_tree(path)
            with contextlib.suppress(Busy):
                self._collector.collect(lambda: {*needed(), *list(self._uses)}, grace=GRACE)

    def _surplus(self, needed: Collection[str], limit: int | None, incoming: int) -> list[_Use]:
        uses, disk = sorted(self._uses.values(), reverse=True), shutil.disk_usage(self._folder)
        room = disk.free + sum(use.size for use in uses) - _LEFT_FREE * disk.total
        room = (room if limit is None else min(room, limit)) - incoming
        room -= sum(use.size for use in uses if _is_needed(use, needed))
        surplus, keys = [], set()
        for place, use in enumerate(uses):
            outdated = (
                use.key in keys or place >= _MOST_KEPT or time.time() > use.at + _LONGEST_UNUSED
            )
            if use.key:
                keys.add(use.key)
            if _is_needed(use, needed):
                continue
            if outdated or use.size > room:
                surplus.append(use)
            else:
                room -= use.size
        return surplus

    def _note(self, use: _Use) -> None:
        with self._noting:
            old = self._uses.get(use.snapshot)
            self._uses[use.snapshot] = use = old._replace(at=use.at) if old and not use.key else use
            (self._folder / "used").mkdir(exist_ok=True)
            note = json.dumps(use).encode()
            write_atomically(self._folder / "used" / use.snapshot, note, durable=False)


def _is_needed(use: _Use, needed: Collection[str]) -> bool:
    return use.snapshot in needed or use.key in needed


def _read(path: Path) -> _Use | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return _Use(*json.loads(path.read_bytes()))
    return None


def _is_intact(folder: Path, entries: list[Entry]) -> bool:
    """Check the sizes: many systems delete old files in /var/tmp, and a power cut empties some."""
    try:
        sizes = ((os.lstat(f"{folder}/{entry.path}").st_size, entry.size) for entry in entries)
        return folder.is_dir() and all(size in (found, 0) for found, size in sizes)
    except OSError:
        return False
