"""Storing the layers of the job's folder, at the cost of only what has changed."""

import contextlib
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hybridrun.agent.folder import formats, names
from hybridrun.agent.folder.bulk import Tree
from hybridrun.agent.folder.changes import FolderChanges
from hybridrun.agent.folder.layering import LayerPlan
from hybridrun.agent.folder.start import is_same_version
from hybridrun.agent.folder.streamer import Streamer
from hybridrun.agent.storage.snapshots import SnapshotStorage
from hybridrun.model.folder import Layer, Role
from hybridrun.sync import manifest
from hybridrun.sync.capture import store_contents
from hybridrun.sync.manifest import Entry, Kind, object_sizes, parents, tree_order
from hybridrun.sync.meter import Meter
from hybridrun.sync.pieces import SMALL
from hybridrun.sync.source import Changed, FolderSource, Slice
from hybridrun.sync.store import Store

_MOST_IN_ONE_LAYER = 2000
"""Beyond this many files, those that change get a layer of their own, with a small manifest."""
_CLOCK_TICK_NS = 2 * 10**9
_RECENT_NS = 60 * 10**9
_TAIL = 256

_LayerKey = tuple[Role, bool, str]
"""A layer's role, whether it is inherited, and a name to tell it from others of that role."""


class OutOfReach(Exception):
    """A resume point needs a version of a file that is neither on disk nor in the store."""


class _Written(NamedTuple):
    entries: list[Entry]
    layer: Layer


class Recorder:
    def __init__(
        self,
        changes: FolderChanges,
        storage: SnapshotStorage,
        streamer: Streamer,
        stored: dict[str, Entry],
    ) -> None:
        self.stored = stored
        """The entries of the last resume point, with where their bytes are stored."""
        self._changes = changes
        self._storage = storage
        self._streamer = streamer
        self._unsure: set[str] = set()
        """Small files that were read so soon after a write that another could keep the mtime."""
        self._volatile: set[str] = set()
        self._written: dict[_LayerKey, _Written] = {}
        self._elsewhere: set[str] = set()
        """The files whose stored versions are in a store that has since failed."""

    def forget_uploads(self) -> None:
        """Have the next resume point store again whatever its new destination lacks."""
        entries = list(self.stored.values())
        with self._storage.destination() as store:
            lacking = set(store.missing(object_sizes(entries)))
        self._elsewhere = {e.path for e in entries if not lacking.isdisjoint(object_sizes([e]))}
        self._written = {}

    def is_stored(self, entry: Entry) -> bool:
        return is_same_version(self.stored.get(entry.path), entry)

    def record(self, plan: LayerPlan) -> list[Layer]:
        """Store a resume point's layers. Raise Changed if a checkpoint file changes meanwhile."""
        listed = [*plan.layers.values(), *(tree.entries for tree in plan.bulk)]
        unsent = (entry for entries in listed for entry in entries if not entry.spans)
        due = list(filter(self._is_due, unsent))
        with self._storage.destination() as store:
            fresh = self._copy(due, plan, store)
            stored, elsewhere = self.stored | fresh, self._elsewhere - fresh.keys()
            if elsewhere and any(e.path in elsewhere for entries in listed for e in entries):
                raise OutOfReach
            self._volatile.update(entry.path for entry in due if not self.is_stored(entry))
            groups = self._grouped(plan, stored)
            written = {key: self._write(key, entries, store) for key, entries in groups.items()}
        self._written, self._elsewhere = written, set()
        self.stored = {entry.path: entry for done in written.values() for entry in done.entries}
        self._streamer.forget(self.is_stored)
        return [done.layer for done in written.values()]

    def send_bulk(self, tree: Tree, meter: Meter) -> tuple[list[Entry], Layer]:
        """Store a deferred tree, whole or not at all. It may be called from another thread."""
        source, stored = FolderSource(self._changes.root, guarded=True), self.stored
        due = [e for e in tree.entries if not is_same_version(stored.get(e.path), e)]
        kept = [stored[e.path] for e in tree.entries if is_same_version(stored.get(e.path), e)]
        with self._storage.destination() as store:
            entries = sorted([*kept, *store_contents(source, due, store, meter)], key=tree_order)
            return entries, self._layer(Role.BULK, entries, False, store)

    def adopt_bulk(self, entries: list[Entry]) -> None:
        self.stored = self.stored | {entry.path: entry for entry in entries}

    def record_last(self, role: Role, entries: list[Entry]) -> Layer | None:
        """Store files that no resume point has, once nothing writes to them any more."""
        if not entries:
            return None
        with self._storage.destination() as store:
            stored = store_contents(FolderSource(self._changes.root, guarded=True), entries, store)
            return self._layer(role, sorted(stored, key=tree_order), False, store)

    def _is_due(self, entry: Entry) -> bool:
        is_at_hand = self.is_stored(entry) and entry.path not in self._elsewhere
        return not is_at_hand or self._was_rewritten(entry)

    def _was_rewritten(self, entry: Entry) -> bool:
        """Tell whether a file has new content, although its size and time are the stored ones."""
        if entry.path not in self._unsure:
            return False
        if time.time_ns() - entry.mtime_ns >= _CLOCK_TICK_NS:
            self._unsure.remove(entry.path)
        with contextlib.suppress(OSError), formats.opened(self._changes.root / entry.path) as file:
            return manifest.file_digest(file.read(SMALL)) != self.stored[entry.path].digest
        return True

    def _copy(self, due: list[Entry], plan: LayerPlan, store: Store) -> dict[str, Entry]:
        """Return the new versions. A non-essential file that changes meanwhile is left out."""
        root, began = self._changes.root, time.time_ns()
        checkpoints = [entry for entry in due if entry.path in plan.checkpoint_files]
        others = [entry for entry in due if entry.path not in plan.checkpoint_files]
        details = [entry for entry in others if entry.path in plan.details]
        strict, lenient = FolderSource(root, guarded=True), _Lenient(root, others)

        def copy_to(target: Store) -> list[Entry]:
            if target is store:  # During a copy to the disk, the streamer keeps the link busy.
                self._streamer.halt()
            with lenient.held_open(details), strict.pinned(checkpoints):
                copies = lenient.consistent(store_contents(lenient, others, target))
                ahead = self._streamer.sent_ahead(checkpoints, store)
                copies += store_contents(strict, checkpoints, target, ahead=ahead)
            self._streamer.halt()
            return copies

        fresh = {}
        for entry in self._storage.copy_then_send(copy_to, store):
            old = None if entry.path in self._elsewhere else self.stored.get(entry.path)
            is_same = old and entry.digest and old.digest == entry.digest
            fresh[entry.path] = entry._replace(spans=old.spans) if old and is_same else entry
        self._unsure -= fresh.keys()
        just_written = (entry for entry in others if 0 <= began - entry.mtime_ns < _CLOCK_TICK_NS)
        self._unsure.update(entry.path for entry in just_written if 0 < entry.size <= SMALL)
        return fresh

    def _grouped(self, plan: LayerPlan, stored: dict[str, Entry]) -> dict[_LayerKey, list[Entry]]:
        groups: dict[_LayerKey, list[Entry]] = {}
        named = [(role, "", entries) for role, entries in plan.layers.items()]
        named += [(Role.BULK, tree.path, tree.entries) for tree in plan.bulk]
        if len(self._volatile) > _MOST_IN_ONE_LAYER:
            self._volatile = set()
        for role, name, entries in named:
            is_split = role in (Role.FILES, Role.EARLIER) and len(entries) > _MOST_IN_ONE_LAYER
            for entry in entries:
                if version := stored.get(entry.path):
                    inherited = self._changes.is_inherited(entry)
                    part = "volatile" if is_split and entry.path in self._volatile else name
                    groups.setdefault((role, inherited, part), []).append(version)
        return groups

    def _write(self, key: _LayerKey, entries: list[Entry], store: Store) -> _Written:
        last = self._written.get(key)
        if last and last.entries == entries:
            return last
        return _Written(entries, self._layer(key[0], self._with_folders(entries), key[1], store))

    def _with_folders(self, entries: list[Entry]) -> list[Entry]:
        """Add the job's own folders above the entries, which keeps their modes."""
        inside = {entry.path.rpartition("/")[0] for entry in entries}
        above = {path for folder in inside for path in (folder, *parents(folder))}
        folders = filter(None, map(self._changes.own.get, above))
        by_path = {e.path: e for e in (*(f for f in folders if f.kind is Kind.FOLDER), *entries)}
        return sorted(by_path.values(), key=tree_order)

    def _layer(self, role: Role, entries: list[Entry], inherited: bool, store: Store) -> Layer:
        manifest.check_tree(entries)
        snapshot, order = manifest.write_manifest(store, entries), self._changes.order
        size = manifest.size_of(entries)
        return Layer(role, snapshot, size, order.attempt, order.node_rank, inherited)


class _Lenient(FolderSource):
    """Reads files that the job may be writing, and tells afterwards which copies are consistent."""

    def __init__(self, root: Path, entries: Iterable[Entry]) -> None:
        super().__init__(root, guarded=True)
        self._changed: set[str] = set()
        now = time.time_ns()
        may_grow = (e for e in entries if now - e.mtime_ns < _RECENT_NS or names.is_log(e.path))
        self._tails = {entry.path: self._tail(entry) for entry in may_grow if entry.size}

    def read(self, slices: Sequence[Slice]) -> list[bytes]:
        contents = []
        for piece in slices:
            try:
                contents += super().read([piece])
            except Changed:
                self._changed.add(piece.entry.path)
                contents.append(bytes(piece.length))
        return contents

    def consistent(self, copies: list[Entry]) -> list[Entry]:
        return [entry for entry in copies if not entry.size or self._is_consistent(entry)]

    def _is_consistent(self, entry: Entry) -> bool:
        """A file that has only been appended to is consistent up to its listed length."""
        if entry.path in self._changed:
            return False
        with contextlib.suppress(OSError):
            status = self._status(entry.path)
            if (status.st_size, status.st_mtime_ns) == (entry.size, entry.mtime_ns):
                return True
        tail = self._tails.get(entry.path)
        return bool(tail) and self._tail(entry) in (tail, None)

    def _tail(self, entry: Entry) -> bytes | None:
        with contextlib.suppress(OSError), formats.opened(self._root / entry.path) as file:
            length = min(entry.size, _TAIL)
            return os.pread(file.fileno(), length, entry.size - length)
        return None
