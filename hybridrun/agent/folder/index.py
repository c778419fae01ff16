"""A listing of the job's folder that stays up to date at almost no cost while nothing changes.

inotify says which paths to look at again. A slow sweep of everything catches what inotify cannot
see, such as writes through `mmap`, and takes its place where the host has run out of watches.
"""

import contextlib
import errno
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from inotify_simple import INotify, flags

from hybridrun.sync.manifest import Entry, Kind, parents
from hybridrun.sync.scan import describe
from hybridrun.sync.source import DATA, SizeLimits

_EVENTS = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO | flags.MODIFY
_EVENTS |= flags.ATTRIB | flags.CLOSE_WRITE | flags.ONLYDIR | flags.DONT_FOLLOW
# These are the shares of a core that sweeps may take, with inotify and without.
_SWEEP_SHARE, _POLLING_SHARE = 0.005, 0.03
_VIRTUAL_ENVIRONMENT = "pyvenv.cfg"
_PATH_MAX, _ROOM_FOR_A_ROOT = 4095, 300
"""A path must also fit under the folder in which the job is resumed, or to which it is fetched."""
_MOST_NAMED = 10


class FolderIndex:
    """An entry's stamp is its inode, so a file that was replaced differs even at equal times."""

    def __init__(
        self,
        root: Path,
        skip: Callable[[str], bool],
        limits: SizeLimits = DATA,
        *,
        watch: bool = True,
    ) -> None:
        self.entries: dict[str, Entry] = {}
        self.too_large: list[str] = []
        """The trees that are left out, because the folder would exceed the limits with them."""
        self.too_long: set[str] = set()
        """The first few paths that are left out, because they could not be opened everywhere."""
        self._root = f"{root}/"
        self._longest_path = _PATH_MAX - max(len(os.fsencode(self._root)), _ROOM_FOR_A_ROOT)
        self._skip = skip
        self._limits = limits
        self._size = 0
        self._children: dict[str, set[str]] = {"": set()}
        self._changed: set[str] = set()
        self._watched: dict[int, str] = {}
        self._sees_everything = False
        self._sweep_at = 0.0
        self._inotify = None
        with contextlib.suppress(OSError):
            self._inotify = INotify() if watch else None

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
        self._inotify, self._sees_everything = None, False

    def distrust_events(self) -> None:
        """Have the next exact refresh sweep the whole folder."""
        self._sees_everything = False

    def refresh(self, *, exact: bool = False) -> set[str]:
        """Return the paths that have changed. With `exact`, none is left for a later sweep."""
        try:
            for path, is_folder in sorted(self._events().items()):
                if path.rpartition("/")[0] in self._children:
                    self._update(path, deep=is_folder)
            if time.monotonic() >= self._sweep_at or (exact and not self._sees_everything):
                self._sweep()
        except OSError:
            self._sees_everything, self._sweep_at = False, 0.0
            raise
        changed, self._changed = self._changed, set()
        return changed

    def children(self, folder: str) -> set[str]:
        return self._children.get(folder, set())

    def descendants(self, folder: str) -> Iterator[str]:
        for path in self.children(folder):
            yield path
            yield from self.descendants(path)

    def _events(self) -> dict[str, bool]:
        """Return the paths that inotify has named, each with whether it is a new folder."""
        named: dict[str, bool] = {}
        for event in self._inotify.read(timeout=0) if self._inotify else ():
            folder = self._watched.get(event.wd)
            if event.mask & flags.Q_OVERFLOW:
                self._sees_everything = False
                self._sweep_at = min(self._sweep_at, time.monotonic() + len(self.entries) / 20_000)
            elif event.mask & flags.IGNORED:
                self._watched.pop(event.wd, None)
            elif folder and event.name == _VIRTUAL_ENVIRONMENT:
                named[folder] = True
            elif folder is not None and event.name:
                path = f"{folder}/{event.name}" if folder else event.name
                is_new = bool(event.mask & (flags.CREATE | flags.MOVED_TO))
                named[path] = named.get(path, False) or is_new
        return named

    def _sweep(self) -> None:
        began = time.thread_time()
        self._sees_everything = self._inotify is not None
        self._list("")
        share = _SWEEP_SHARE if self._sees_everything else _POLLING_SHARE
        self._sweep_at = time.monotonic() + (time.thread_time() - began) / share

    def _list(self, folder: str) -> None:
        self._watch(folder)  # Watch first, so that what the listing misses comes as an event.
        try:
            names = os.listdir(self._root + folder)
        except (FileNotFoundError, NotADirectoryError):
            names = []
        if folder and _VIRTUAL_ENVIRONMENT in names:
            self._drop(folder)
            return
        paths = {f"{folder}/{name}" for name in names} if folder else set(names)
        for gone in self._children[folder] - paths:
            self._drop(gone)
        for path in paths:
            if folder in self._children:
                self._update(path, deep=True)

    def _watch(self, folder: str) -> None:
        if self._inotify:
            try:
                self._watched[self._inotify.add_watch(self._root + folder, _EVENTS)] = folder
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.ENOMEM):
                    self.close()  # The user's other programs need watches too.

    def _update(self, path: str, deep: bool) -> None:
        old, entry = self.entries.get(path), self._describe(path)
        if entry != old:
            if entry is None or (old is None and (path in self.too_large or self._skip(path))):
                self._drop(path)
                return
            if old and Kind.FOLDER in (old.kind, entry.kind) and old.kind is not entry.kind:
                self._drop(path)
            self._put(entry)
            deep = deep or old is None or old.stamp != entry.stamp
        if deep and path in self._children:
            self._list(path)

    def _put(self, entry: Entry) -> None:
        old = self.entries.get(entry.path)
        self._size += entry.size - (old.size if old else 0)
        self.entries[entry.path] = entry
        self._changed.add(entry.path)
        self._children[entry.path.rpartition("/")[0]].add(entry.path)
        if entry.kind is Kind.FOLDER:
            self._children.setdefault(entry.path, set())
        if len(self.entries) > self._limits.files:
            self._leave_out_largest(lambda _: 1)
        elif self._size > self._limits.size:
            self._leave_out_largest(lambda entry: entry.size)

    def _drop(self, path: str) -> None:
        if entry := self.entries.pop(path, None):
            for child in list(self.children(path)):
                self._drop(child)
            self._children.pop(path, None)
            self._children[path.rpartition("/")[0]].discard(path)
            self._size -= entry.size
            self._changed.add(path)

    def _leave_out_largest(self, weight_of: Callable[[Entry], int]) -> None:
        """Leave out the innermost tree that holds most of the folder, or else the largest tree."""
        weights: Counter[str] = Counter()
        for entry in self.entries.values():
            for path in (entry.path, *parents(entry.path)):
                weights[path] += weight_of(entry)
        total = sum(weights[path] for path in self._children[""])
        heavy = [path for path, weight in weights.items() if 2 * weight > total]
        tree = max(heavy, key=len) if heavy else max(weights, key=weights.__getitem__)
        if weights[tree] * 1000 < total:
            raise OSError(f"its folder has over {self._limits.files:,} files; {self._limits.mend}")
        self.too_large.append(tree)
        self._drop(tree)

    def _describe(self, path: str) -> Entry | None:
        if len(os.fsencode(path)) > self._longest_path:
            if len(self.too_long) < _MOST_NAMED and not self._skip(path):
                self.too_long.add(path)
            return None
        try:
            return describe(self._root, path, lambda status: str(status.st_ino))
        except OSError as error:
            if error.errno == errno.EINVAL:  # A link was replaced while it was read.
                return None
            raise
