"""Turning a snapshot back into files.

A file is replaced whole or not at all, and none is written through a link. What is already there
with the right content is not fetched, so an interrupted restore resumes, even within a large file.
"""

import contextlib
import itertools
import os
import shutil
import stat
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hybridrun.model.errors import Error
from hybridrun.sync.files import descriptor, write_at
from hybridrun.sync.manifest import Entry, Kind, ObjectSpan, file_digest, parents, size_of
from hybridrun.sync.meter import Meter
from hybridrun.sync.pool import in_parallel
from hybridrun.sync.store import Damaged, Readable, digest, fetch, object_key

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_SCRATCH = ".hybridrun.part"


class _Piece(NamedTuple):
    entry: Entry
    object: str
    places: list[tuple[int, ObjectSpan]]
    """The spans of the object that the file has, each with its offset in the file."""


def restore(
    store: Readable, entries: list[Entry], root: Path, meter: Meter | None = None, mask: int = 0o777
) -> None:
    """Lay the entries of a manifest over a folder. Modes keep only the bits of `mask`."""
    _Restore(store, root, meter or Meter(), mask).run(entries)


def remove_tree(root: Path) -> None:
    """Remove a tree, even where its folders are read-only."""
    shutil.rmtree(root, ignore_errors=True)
    if not os.path.lexists(root):
        return
    # The walk is lazy, so each folder is made readable before the walk enters it.
    inside = (Path(parent, name) for parent, folders, _ in os.walk(root) for name in folders)
    for folder in itertools.chain([root], inside):
        with contextlib.suppress(OSError):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)


class _Restore:
    def __init__(self, store: Readable, root: Path, meter: Meter, mask: int) -> None:
        self._store = store
        self._base = f"{root}/"
        self._meter = meter
        self._mask = mask
        self._writing = threading.Lock()
        """Only one thread at a time writes small files, or the threads would fight for the GIL."""
        self._is_new: dict[str, bool] = {"": not root.exists()}
        """For each folder that is ready, whether we made it, so that it holds no earlier files."""
        root.mkdir(parents=True, exist_ok=True)

    def run(self, entries: list[Entry]) -> None:
        self._meter.begin(size_of(entries))
        packs: dict[str, list[Entry]] = {}
        large = []
        for entry in entries:
            folder = entry.path if entry.kind is Kind.FOLDER else entry.path.rpartition("/")[0]
            if folder not in self._is_new:
                self._make_folders(folder)
            if entry.kind is not Kind.FILE or not (self._is_new[folder] or self._differs(entry)):
                continue
            if not entry.size:
                self._write_small(entry, b"")
            elif entry.digest and len(entry.spans) == 1:
                packs.setdefault(entry.spans[0].object, []).append(entry)
            else:
                large.append(entry)
        self._unpack(packs)
        self._assemble(large)
        for entry in entries:  # Last, so that nothing can be written through one.
            if entry.kind is Kind.LINK:
                self._replace(entry.path, partial(os.symlink, entry.target))
        for entry in reversed(entries):
            if entry.kind is Kind.FOLDER:
                os.chmod(self._base + entry.path, entry.mode & self._mask)

    def _make_folders(self, path: str) -> None:
        for folder in reversed([path, *parents(path)]):
            if folder not in self._is_new:
                self._is_new[folder] = _make_folder(self._base + folder)

    def _differs(self, entry: Entry) -> bool:
        """Compare the file's content, since its size and time alone would prove nothing."""
        path = self._base + entry.path
        if os.path.isdir(path) and not os.path.islink(path):
            raise Error(f"{path} is a folder where a file belongs; move it away")
        with _opened(path) as file:
            if file is None or os.fstat(file).st_size != entry.size:
                return True
            if entry.digest:
                same = file_digest(os.pread(file, entry.size, 0)) == entry.digest
            else:
                same = all(_piece_in(file, piece) for piece in _pieces(entry))
            if same:
                self._finish(file, entry)
                self._meter.advance(entry.size)
        return not same

    def _unpack(self, packs: dict[str, list[Entry]]) -> None:
        def unpack(name: str) -> None:
            pack = self._fetch(name)
            with self._writing:
                for entry in packs[name]:
                    self._write_small(entry, _cut(pack, entry.spans[0]))

        for files, _ in zip(packs.values(), in_parallel(unpack, list(packs)), strict=True):
            self._meter.advance(size_of(files))

    def _write_small(self, entry: Entry, content: bytes | memoryview) -> None:
        def create(path: str) -> None:
            with descriptor(path, _NEW_FILE, entry.mode & self._mask) as file:
                write_at(file, content, 0)
                self._finish(file, entry)

        self._replace(entry.path, create)

    def _assemble(self, files: list[Entry]) -> None:
        paths = (self._partial_path(entry.path) for entry in files)
        place = partial(self._place, set(filter(os.path.lexists, paths)))
        lacking = {entry.path: entry.size for entry in files}
        for entry, _, places in in_parallel(place, (p for file in files for p in _pieces(file))):
            length = sum(span.length for _, span in places)
            self._meter.advance(length)
            lacking[entry.path] -= length
            if not lacking[entry.path]:
                with self._partial(entry) as file:
                    os.ftruncate(file, entry.size)
                    self._finish(file, entry)
                os.replace(self._partial_path(entry.path), self._base + entry.path)

    def _place(self, begun_before: set[str], piece: _Piece) -> _Piece:
        path = piece.entry.path
        with self._partial(piece.entry) as file, _opened(self._base + path) as old:
            if not (self._partial_path(path) in begun_before and _piece_in(file, piece)):
                content = None if old is None else _piece_in(old, piece)
                content = content or self._fetch(piece.object)
                for offset, span in piece.places:
                    write_at(file, _cut(content, span), offset)
        return piece

    def _fetch(self, name: str) -> bytes:
        data = fetch(self._store, object_key(name))
        self._meter.advance(0, moved=len(data))
        return data

    def _finish(self, file: int, entry: Entry) -> None:
        os.fchmod(file, entry.mode & self._mask)
        os.utime(file, ns=(entry.mtime_ns, entry.mtime_ns))

    def _partial_path(self, path: str) -> str:
        folder, name = os.path.split(self._base + path)
        return f"{folder}/.{digest(os.fsencode(name))[:16]}{_SCRATCH}"

    def _partial(self, entry: Entry) -> contextlib.AbstractContextManager[int]:
        return descriptor(self._partial_path(entry.path), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW)

    def _replace(self, path: str, create: Callable[[str], None]) -> None:
        """Create and rename. A new folder needs no rename, which saves a fifth of the time."""
        is_new = self._is_new[path.rpartition("/")[0]]
        first = self._base + path if is_new else self._partial_path(path)
        if not is_new:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(first)  # Left by a restore that was killed.
        try:
            create(first)
            if not is_new:
                os.replace(first, self._base + path)
        except FileExistsError:
            problem = f"{first} has a twin that this disk cannot tell from it; use another"
            raise Error(problem) from None
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(first)
            raise


def _make_folder(path: str) -> bool:
    """Make a folder, or make an existing one writable. Return whether it is new."""
    try:
        os.mkdir(path)
    except FileExistsError:
        mode = os.lstat(path).st_mode
        if not stat.S_ISDIR(mode):
            problem = f"{path} is a link or a file where a folder belongs; move it away"
            raise Error(problem) from None
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(path, mode | stat.S_IRWXU)
        return False
    return True


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int | None]:
    """Open a file, or yield None unless it is a readable regular file of ours with one link."""
    try:
        file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        yield None
        return
    try:
        status = os.fstat(file)
        ours = status.st_nlink == 1 and status.st_uid == os.getuid()
        yield file if ours and stat.S_ISREG(status.st_mode) else None
    finally:
        os.close(file)


def _pieces(entry: Entry) -> list[_Piece]:
    """Group a file's spans, so that an object that holds many of them is fetched once."""
    pieces: list[_Piece] = []
    latest: dict[str, _Piece] = {}
    offset = 0
    for span in (span for span in entry.spans if span.length):
        if span.object not in latest or span.offset == 0:
            latest[span.object] = _Piece(entry, span.object, [])
            pieces.append(latest[span.object])
        latest[span.object].places.append((offset, span))
        offset += span.length
    return pieces


def _piece_in(file: int, piece: _Piece) -> bytes | None:
    """Return the piece's object, if this file has all of it in the right places."""
    parts, length = [], 0
    for offset, span in piece.places:
        if span.offset != length:
            return None
        parts.append(os.pread(file, span.length, offset))
        length += span.length
    content = b"".join(parts)
    return content if digest(content) == piece.object else None


def _cut(data: bytes, span: ObjectSpan) -> memoryview:
    if span.offset + span.length > len(data):
        raise Damaged(f"a snapshot's manifest is unusable: {span.object} is too short for it")
    return memoryview(data)[span.offset : span.offset + span.length]
