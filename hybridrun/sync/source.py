"""Where the files of a snapshot come from, and the simplest such place: a folder."""

import contextlib
import errno
import itertools
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from hybridrun.model.errors import BadInput
from hybridrun.model.units import format_size
from hybridrun.sync.manifest import Entry, Kind
from hybridrun.sync.members import Range
from hybridrun.sync.scan import Skip, scan

_MOST_PINNED = 400
"""Well within the usual limit of 1,024 open files."""
_NEAR, _READ_AT_ONCE = 32 << 10, 8 << 20


class SizeLimits(NamedTuple):
    files: int
    size: int
    mend: str


DATA = SizeLimits(1_000_000, 10 << 40, "pack small files into shards, or split it")


class Changed(OSError):
    """A file is no longer as it was listed."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{path} changed while it was read; try again when nothing writes to it")


class Slice(NamedTuple):
    entry: Entry
    offset: int
    length: int


class Source(Protocol):
    def entries(self) -> list[Entry]:
        """List the entries in tree order."""

    def read(self, slices: Sequence[Slice]) -> list[bytes]:
        """Read the slices. Raises Changed if a file is no longer as it was listed."""


def read_ranges(source: Source, entry: Entry, ranges: Sequence[Range]) -> bytes:
    """Read ranges of a file, and join them. Neighbours are read at once, to save requests."""
    parts: list[bytes] = []
    for batch in _batches(_neighbours(ranges)):
        slices = [Slice(entry, run[0].offset, _extent(run)) for run in batch]
        for run, data in zip(batch, source.read(slices), strict=True):
            first = run[0].offset
            parts += (data[part.offset - first : part.end - first] for part in run)
    return b"".join(parts)


def _neighbours(ranges: Sequence[Range]) -> list[list[Range]]:
    runs: list[list[Range]] = []
    for part in ranges:
        is_near = runs and 0 <= part.offset - runs[-1][-1].end < _NEAR
        if is_near and part.end - runs[-1][0].offset <= _READ_AT_ONCE:
            runs[-1].append(part)
        else:
            runs.append([part])
    return runs


def _batches(runs: list[list[Range]]) -> Iterator[list[list[Range]]]:
    """Group the runs so that few bytes are in memory at once."""
    sizes = itertools.accumulate(map(_extent, runs))
    numbered = zip((size // _READ_AT_ONCE for size in sizes), runs, strict=True)
    for _, batch in itertools.groupby(numbered, key=lambda pair: pair[0]):
        yield [run for _, run in batch]


def _extent(run: list[Range]) -> int:
    return run[-1].end - run[0].offset


def within_limits(what: object, entries: Iterable[Entry], limits: SizeLimits = DATA) -> list[Entry]:
    """List the entries, and refuse as soon as a limit is passed, without listing the rest."""
    listed, size = [], 0
    for entry in entries:
        listed.append(entry)
        size += entry.size
        if len(listed) > limits.files:
            raise BadInput(f"{what} has over {limits.files:,} files to send; {limits.mend}")
        if size > limits.size:
            raise BadInput(f"{what} has over {format_size(limits.size)} to send; {limits.mend}")
    return listed


class FolderSource:
    """A folder. A file that has only grown, as a log does, is read at its listed length."""

    def __init__(
        self,
        root: Path,
        skip: Skip | None = None,
        limits: SizeLimits = DATA,
        *,
        guarded: bool = False,
    ) -> None:
        """Set `guarded` for a job's folder, as a job could swap a subfolder for a link to ours."""
        self._root = root
        self._skip = skip
        self._limits = limits
        self._within = f"{root.resolve()}/" if guarded else None
        self._pinned: dict[str, int] = {}

    def __str__(self) -> str:
        return str(self._root)

    def entries(self) -> list[Entry]:
        if not self._root.is_dir():
            raise BadInput(f"{self._root} is not a folder")
        return within_limits(self, scan(self._root, self._skip, stamps=True), self._limits)

    def read(self, slices: Sequence[Slice]) -> list[bytes]:
        contents = []
        for entry, offset, length in slices:
            pinned = self._pinned.get(entry.path)
            file = self._open(entry.path) if pinned is None else pinned
            try:
                content, status = os.pread(file, length, offset), os.fstat(file)
            finally:
                if pinned is None:
                    os.close(file)
            has_grown = status.st_size > entry.size
            if len(content) < length or not (_matches(status, entry) or has_grown):
                raise Changed(entry.path)
            contents.append(content)
        return contents

    @contextlib.contextmanager
    def held_open(self, entries: list[Entry]) -> Iterator[None]:
        """Hold files open, so that they can be read even if they are deleted or replaced."""
        files = (entry for entry in entries if entry.kind is Kind.FILE)
        try:
            for entry in sorted(files, key=lambda entry: -entry.size)[:_MOST_PINNED]:
                self._pinned[entry.path] = self._open(entry.path)
            yield
        finally:
            while self._pinned:
                os.close(self._pinned.popitem()[1])

    @contextlib.contextmanager
    def pinned(self, entries: list[Entry]) -> Iterator[None]:
        """Hold files open, and raise Changed at the end if any was written to."""
        try:
            with self.held_open(entries):
                yield
                for entry in entries:
                    if entry.kind is Kind.FILE and not _matches(self._status(entry.path), entry):
                        raise Changed(entry.path)
        except FileNotFoundError as error:
            raise Changed(str(error.filename)) from None

    def _status(self, path: str) -> os.stat_result:
        pinned = self._pinned.get(path)
        return os.lstat(self._root / path) if pinned is None else os.fstat(pinned)

    def _open(self, path: str) -> int:
        try:
            file = os.open(f"{self._root}/{path}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise Changed(path) from None
            raise
        if self._within and not os.readlink(f"/proc/self/fd/{file}").startswith(self._within):
            os.close(file)
            raise Changed(path)
        return file


def _matches(status: os.stat_result, entry: Entry) -> bool:
    same = status.st_size == entry.size and status.st_mtime_ns == entry.mtime_ns
    return same and stat.S_ISREG(status.st_mode)
