"""Making a snapshot. Small files are packed and large ones cut, so transfers are few and even."""

import zlib
from collections.abc import Iterable
from pathlib import Path

from hybridrun.sync.manifest import Entry, Kind, Span, write_manifest
from hybridrun.sync.store import Store, digest, object_key

PIECE = 8 << 20
SMALL = 1 << 20


def capture(root: Path, entries: Iterable[Entry], store: Store) -> str:
    """Store these entries of a folder, and return the snapshot's name. The manifest goes last."""
    stored = []
    pack = _Pack(store)
    for entry in entries:
        if entry.kind is not Kind.FILE:
            stored.append(entry)
        elif entry.size <= SMALL:
            stored += pack.add(entry, (root / entry.path).read_bytes())
        else:
            stored.append(_cut(root, entry, store))
    stored += pack.close()
    return write_manifest(store, sorted(stored))


def _cut(root: Path, entry: Entry, store: Store) -> Entry:
    spans = []
    with (root / entry.path).open("rb") as file:
        while piece := file.read(PIECE):
            spans.append(Span(_keep(store, piece), 0, len(piece)))
    return entry._replace(size=sum(span.length for span in spans), spans=tuple(spans))


def _keep(store: Store, data: bytes) -> str:
    name = digest(data)
    for key in store.missing([object_key(name)]):
        store.put(key, data)
    return name


class _Pack:
    """Small files that share an object."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._data = bytearray()
        self._files: list[tuple[Entry, int]] = []

    def add(self, entry: Entry, content: bytes) -> list[Entry]:
        """Returns the entries that are now stored."""
        self._files.append((entry._replace(size=len(content)), len(self._data)))
        self._data += content
        # A file's own name and size decide whether it ends a pack, so that adding or changing
        # one file leaves the other packs as they were.
        lot = zlib.crc32(entry.path.encode(errors="surrogateescape")) % (PIECE // 2)
        return self.close() if lot < len(content) or len(self._data) >= PIECE else []

    def close(self) -> list[Entry]:
        name = _keep(self._store, bytes(self._data)) if self._data else ""
        files, self._files, self._data = self._files, [], bytearray()
        return [
            entry._replace(spans=(Span(name, offset, entry.size),) if entry.size else ())
            for entry, offset in files
        ]
