"""The agent's watcher, on a folder in memory. The real `Saves` decides when a save is finished."""

import posixpath

from hybridrun.agent.folder.catalog import CheckpointFile, Use
from hybridrun.agent.folder.formats import Mark, Proof
from hybridrun.agent.folder.saves import Disk, Saves
from hybridrun.model.folder import Layer, Role
from hybridrun.model.report import Part
from hybridrun.sync.manifest import Entry, Kind
from tests.simulation.stores import files_of, read_entries, restore, write_snapshot
from tests.simulation.training import CHECKPOINTS, TORN

SIZE = 1 << 20
_PARTS_FOR_SLOWER_NODES = 3


class Watcher:
    def __init__(self, rank, parts, source):
        self.parts = parts
        self._rank, self._order = rank, rank.order
        self._saves = Saves(self._order.settle, self._order.node_rank == 0)
        self._disk = Disk(lambda _: Mark(Proof.NONE), lambda: rank.being_written)
        self._given = restore(self._order.resume, source.entries, self._order.node_rank)
        self._stored = self._given
        last = self._order.resume_from
        if parts:
            layers = (files_of(source.entries(snapshot)) for snapshot in parts[-1].snapshots)
            self._stored = self._given | {path: text for f in layers for path, text in f.items()}
            last = parts[-1].path
        self._known = {}
        for path in filter(_is_checkpoint, self._stored):
            file = self._known[path] = self._file(path, self._stored[path], -1)
            is_last = file.unit == last
            is_ours = path.endswith(f"-{self._order.node_rank}.pt")
            self._saves.group(file).restore(file, is_last, is_last and is_ours)

    @property
    def is_saving(self):
        return self._saves.is_saving

    def poll(self, now, are_healthy, destination):
        self._refresh(now)
        if (selection := self._saves.due(now, self._disk)) and are_healthy:
            self._store(selection, now, destination)

    def take_last_point(self, now, ending, cut_short, destination):
        self._refresh(now)
        selection = self._saves.final(ending, cut_short, self._disk)
        if selection and selection.is_new:
            self._store(selection, now, destination)

    def store_the_rest(self, destination):
        folder = self._rank.folder
        rest = {p: t for p, t in folder.items() if t != self._stored.get(p) and t != TORN}
        return write_snapshot(destination, rest) if rest else None

    def _refresh(self, now):
        folder = self._rank.folder
        gone = [self._known.pop(path) for path in list(self._known) if path not in folder]
        changed = [
            self._file(path, text, now)
            for path, text in folder.items()
            if _is_checkpoint(path)
            and (path not in self._known or self._known[path].entry.target != text)
        ]
        self._known |= {file.path: file for file in changed}
        if changed or gone:
            self._saves.note(changed, gone, now)

    def _file(self, path, text, now):
        entry = Entry(path, Kind.FILE, size=SIZE, target=text)
        proof = Proof.TORN if text == TORN else Proof.WHOLE
        unit, overwrites = posixpath.dirname(path), path in self._stored
        facts = Use.STATE, proof, False, False, overwrites, (now, 0, [])
        return CheckpointFile(entry, unit, CHECKPOINTS, *facts)

    def _store(self, selection, now, destination):
        order, folder = self._order, self._rank.folder
        save = {file.path: folder[file.path] for file in selection.save}
        others = {path: text for path, text in folder.items() if not _is_checkpoint(path)}
        snapshot, files = write_snapshot(destination, save), write_snapshot(destination, others)
        part = Part(
            selection.save[0].unit,
            snapshot,
            self._rank.host.time(),
            SIZE,
            rewritten=selection.save[0].overwrites,
            marked=True,
            sequence=self.parts[-1].sequence + 1 if self.parts else 1,
            layers=(Layer(Role.FILES, files, SIZE, order.attempt, order.node_rank),),
            modified_at=max(self._rank.modified_at.get(path, 0) for path in save),
        )
        kept = _PARTS_FOR_SLOWER_NODES if len(order.addresses) > 1 else 1
        self.parts = (*self.parts, part)[-kept:]
        self._stored = self._stored | save | others
        self._saves.taken(selection, now)


class Source:
    """Where a node reads snapshots: its cache, or else its site's store."""

    def __init__(self, host):
        self._host = host

    def entries(self, snapshot):
        host = self._host
        if snapshot not in host.manifests:
            is_cached = not host.cache.missing([f"snapshots/{snapshot}"])
            store = host.cache if is_cached or host.bucket is None else host.bucket
            host.manifests[snapshot] = read_entries(store, snapshot)
        return host.manifests[snapshot]


def _is_checkpoint(path):
    return path.startswith(CHECKPOINTS)
