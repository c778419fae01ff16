"""Watching a job's folder, and storing a resume point whenever the folder is fit for one."""

import contextlib
import functools
import posixpath
import time
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Protocol

from hybridrun.agent.attempt.record import AttemptFolder
from hybridrun.agent.folder import formats, names
from hybridrun.agent.folder.baseline import load_baseline
from hybridrun.agent.folder.catalog import Catalog, Use
from hybridrun.agent.folder.changes import FolderChanges
from hybridrun.agent.folder.formats import Mark, Proof
from hybridrun.agent.folder.groups import LONG_WAIT
from hybridrun.agent.folder.layering import Layering, LayerPlan
from hybridrun.agent.folder.reads import ReadDetector, files_to_be_read
from hybridrun.agent.folder.recorder import OutOfReach, Recorder
from hybridrun.agent.folder.saves import Disk, Ending, Saves, Selection
from hybridrun.agent.folder.sender import BulkSender
from hybridrun.agent.folder.start import Start
from hybridrun.agent.folder.streamer import Streamer
from hybridrun.agent.storage.snapshots import SnapshotStorage
from hybridrun.model.folder import Layer, Role
from hybridrun.model.report import NodeReport, Part
from hybridrun.model.spec import Restore
from hybridrun.sync.manifest import Entry, Kind
from hybridrun.sync.source import Changed
from hybridrun.wire.messages import Order

_PARTS_FOR_SLOWER_NODES = 3


class Ranks(Protocol):
    def being_written(self) -> Collection[str]:
        """Return the paths in the job's folder that its processes have open for writing."""

    def are_healthy(self) -> bool:
        """Tell whether no rank, here or on another node, is known to have failed or been killed."""

    def are_stopping(self) -> bool:
        """Tell whether the attempt has been told to stop."""

    def reclaim(self) -> None:
        """Make the files that the ranks have written readable by the agent."""


class Watcher:
    """It is not thread-safe. Given an earlier agent's report, it carries on from there."""

    def __init__(
        self,
        folder: AttemptFolder,
        order: Order,
        storage: SnapshotStorage,
        report: NodeReport,
        ranks: Ranks,
        now: float,
    ) -> None:
        self.parts = report.parts
        self.absent = report.absent
        self.read_checkpoint = report.read_checkpoint
        self._folder, self._order = folder, order
        self._settle = order.settle
        self._keeps_whole_folder = order.submission.spec.restore is Restore.FOLDER
        self._changes = FolderChanges(folder, order, Start.of(order, storage.read_manifest))
        self._catalog = Catalog(self._changes, order.submission.spec, ranks.reclaim)
        self._ranks = ranks
        self._saves = Saves(order.settle, order.node_rank == 0)
        self._layering = Layering(self._changes, self._catalog, order.settle)
        self._reads = ReadDetector(folder.witnesses)
        self._asked_at: dict[str, float] = {}
        self._unsaved_since: float | None = None
        """When a file first changed after the last resume point."""
        self._changed_at = float("-inf")
        last = self.parts[-1] if self.parts else None
        stored = load_baseline(self._changes, self._catalog, self._saves, last, storage, now)
        self._streamer = Streamer(self._changes, self._catalog, storage)
        self._recorder = Recorder(self._changes, storage, self._streamer, stored)
        self._bulk = BulkSender(self._recorder)

    @property
    def too_large(self) -> tuple[str, ...]:
        return tuple(self._changes.index.too_large)

    @property
    def too_long(self) -> tuple[str, ...]:
        return tuple(sorted(self._changes.index.too_long))

    @property
    def skipped(self) -> str:
        return self._saves.skipped()

    def before_launch(self) -> None:
        self._changes.note_stamps()
        evidence = files_to_be_read(self._changes.start, self._catalog)
        self._reads.arm(self._changes.root / entry.path for entry in evidence)

    def close(self) -> None:
        self._changes.index.close()
        self._reads.close()
        self._streamer.close()
        self._bulk.close()

    def has_unmarked_files(self) -> bool:
        """Tell whether a signal could cut a checkpoint file short without leaving a sign."""
        files = list(self._catalog.files.values())
        return any(file.use is Use.STATE and file.proof is Proof.NONE for file in files)

    def poll(self, now: float, asked: Iterable[str]) -> None:
        """Take a resume point if one is due. `asked` are the saves that another node has made."""
        self.refresh(now)
        self._asked_at = {save: self._asked_at.get(save, now) for save in asked}
        answerable = tuple(save for save, at in self._asked_at.items() if now - at >= self._settle)
        must_answer = not set(answerable) <= set(self.absent)
        being_written = functools.cache(lambda: frozenset(self._ranks.being_written()))

        def select() -> Selection | None:
            selection = self._saves.due(now, Disk(functools.cache(self._judge), being_written))
            if selection is None and (must_answer or self._is_quiet_moment(now)):
                return self._saves.between_saves()
            return selection

        if first := select():
            half_written = {path for path in being_written() if self._is_half_written(path, now)}
            # Asking the job which files it has open takes a moment, in which it may write more.
            selection = select() if self.refresh(now, exact=True) else first
            is_safe = selection and _is_confirmed(selection, first) and self._ranks.are_healthy()
            if selection and is_safe and self._take(selection, half_written, now):
                self.absent = self.absent if self._saves.is_saving else answerable
        self._streamer.advance(now)
        self._add_bulk()

    def take_last_point(self, now: float, ending: Ending, cut_short: Collection[str]) -> None:
        """Store a last resume point, if the folder is fit for one, once the ranks are gone."""
        self._changes.index.distrust_events()  # A sweep also sees what was written through mmap.
        self.refresh(now, exact=True)
        if ending is Ending.FINISHED:
            self._conclude_read_check()
        selection = self._saves.final(ending, cut_short, Disk(functools.cache(self._judge), list))
        if selection is None and self._keeps_whole_folder and not self._saves.is_saving:
            # The job has deleted its checkpoint, but the rest still counts.
            selection = Selection()
        several_nodes = len(self._order.addresses) > 1
        if selection and (selection.save or self._keeps_whole_folder or several_nodes):
            # If it needs an earlier version that only a failed store has, the last point stands.
            with contextlib.suppress(OutOfReach):
                begun = set() if ending is Ending.FINISHED else self._just_begun(now)
                self._store(selection, selection.held_back | begun, now)
        self._streamer.halt()

    def forget_uploads(self) -> None:
        self._recorder.forget_uploads()

    def send_remaining_bulk(self) -> None:
        while self._bulk.wanted:
            self._add_bulk(wait=True)

    def store_the_rest(self) -> tuple[Layer | None, Layer | None]:
        """Store what the last resume point lacks, even if excluded, as output and as unfinished."""
        everything = self._listing()
        own, stored = everything.own, self._recorder.stored
        cut_short = self._saves.unfinished()
        output, unfinished = everything.gone(stored), list[Entry]()
        for entry in own.values():
            is_implied = entry.kind is Kind.FOLDER and everything.index.children(entry.path)
            if not (is_implied or self._recorder.is_stored(entry)):
                is_cut = entry.path in cut_short or self._layering.is_unfinished_folder(entry)
                (unfinished if is_cut else output).append(entry)
        self._changes.index.too_large = everything.index.too_large
        self._changes.index.too_long = everything.index.too_long
        record = self._recorder.record_last
        return record(Role.OUTPUT, output), record(Role.UNFINISHED, unfinished)

    def live_files(self) -> list[Entry]:
        """Return the job's files except checkpoints, which may be torn. This is thread-safe."""
        known = dict(self._catalog.files)
        checkpoints = {path for path, file in known.items() if file.use is not Use.LOG}
        own = self._listing().own.values()
        return [e for e in own if e.path not in checkpoints and not names.is_unfinished(e.path)]

    def _judge(self, folder: str) -> Mark:
        index = self._changes.index
        entries = (index.entries[path] for path in index.children(folder))
        files = {posixpath.basename(e.path): e for e in entries if e.kind is Kind.FILE}
        return formats.judge_folder(self._changes.root / folder, files)

    def _listing(self) -> FolderChanges:
        everything = FolderChanges(self._folder, self._order, self._changes.start, everything=True)
        everything.refresh(0, exact=True)
        return everything

    def refresh(self, now: float, *, exact: bool = False) -> bool:
        """Follow the changes, but store nothing. Return whether a checkpoint file has changed."""
        paths = self._changes.refresh(now, exact=exact)
        # Check for the job's reads first, because we are about to read the changed files ourselves.
        if self.read_checkpoint is None and self._order.origin and self._reads.was_read():
            self.read_checkpoint = True
            self._reads.close()
        if not (paths or self._catalog.unreadable):
            return False
        self._changed_at = now
        if self._unsaved_since is None:
            self._unsaved_since = now
        changed, gone = self._catalog.update(paths, now)
        self._saves.note(changed, gone, now, self._ranks.are_stopping())
        self._streamer.note(paths)
        return bool(changed or gone)

    def _conclude_read_check(self) -> None:
        """The job has saved or finished, so it will not read its checkpoint any more."""
        if self.read_checkpoint is None:
            self.read_checkpoint = self._reads.was_read()
            self._reads.close()

    def _is_quiet_moment(self, now: float) -> bool:
        """Tell whether to store files between saves: once they settle, or after a long wait."""
        if not self._keeps_whole_folder or self._unsaved_since is None:
            return False
        is_overdue = now - self._unsaved_since >= LONG_WAIT * self._settle
        return is_overdue or now - self._changed_at >= self._settle

    def _take(self, selection: Selection, half_written: set[str], now: float) -> bool:
        try:
            self._store(selection, selection.held_back | half_written | self._just_begun(now), now)
        except Changed:
            self._saves.note_too_fast(selection, now)
            return False
        return True

    def _is_half_written(self, path: str, now: float) -> bool:
        """Tell whether an open file is on its way to being whole, rather than a log."""
        if path in self._catalog.files or names.is_log(path):
            return False
        if names.is_unfinished(path) or names.is_hidden(posixpath.basename(path)):
            return True
        opened_at = self._changes.first_seen_at.get(path, float("-inf"))
        return self._keeps_whole_folder and now - opened_at < LONG_WAIT * self._settle

    def _just_begun(self, now: float) -> set[str]:
        """Return the new files of weights that are still empty, and so cannot be recognised."""
        changes, since = self._changes, now - LONG_WAIT * self._settle
        recent = (changes.own.get(path) for path, at in changes.changed_at.items() if at > since)
        empty = (e.path for e in recent if e and e.kind is Kind.FILE and not e.size)
        return set(filter(names.suggests_weights, empty)) - self._catalog.files.keys()

    def _store(self, selection: Selection, held_back: Collection[str], now: float) -> None:
        if selection.is_new:
            self._conclude_read_check()
        with self._bulk.paused():
            plan = self._layering.plan(selection, held_back, self._recorder.stored)
            layers = self._recorder.record(plan)
        has_progress = self._keeps_whole_folder and self._unsaved_since is not None
        modified_ns = max((file.entry.mtime_ns for file in selection.save), default=0)
        self._add_part(plan, layers, selection.is_new or has_progress, modified_ns / 1e9)
        self._bulk.wanted = plan.deferred
        self._catalog.saved_paths.update(self._catalog.files.keys() - held_back)
        self._saves.taken(selection, now)
        self._unsaved_since = now if held_back else None
        if held_back:  # Unless they change again, the open files are stored after a long wait.
            self._changed_at = now + (LONG_WAIT - 1) * self._settle

    def _add_part(
        self, plan: LayerPlan, layers: list[Layer], is_new: bool, modified_at: float
    ) -> None:
        last = self.parts[-1] if self.parts else None
        origin, offered = self._order.origin, plan.offered
        written = (layer for layer in layers if not layer.inherited)
        save = next((layer for layer in written if layer.role is Role.SAVE), None)
        part = Part(
            plan.path,
            save.snapshot if save else "",
            last.written_at if last and not is_new else time.time(),
            save.size if save else 0,
            rewritten=offered is None or offered.overwrites,
            marked=offered is not None and offered.proof is not Proof.NONE,
            sequence=(last.sequence if last else 0) + is_new,
            layers=tuple(layer for layer in layers if layer is not save),
            guessed=plan.guessed,
            rotates=self._saves.rotates or any(point.rotates for point in (last, origin) if point),
            missing=tuple(tree.path for tree in plan.deferred),
            modified_at=last.modified_at if last and not is_new else modified_at,
        )
        kept = _PARTS_FOR_SLOWER_NODES if len(self._order.addresses) > 1 else 1
        earlier = (other for other in self.parts if other.sequence != part.sequence)
        self.parts = (*earlier, part)[-kept:]

    def _add_bulk(self, wait: bool = False) -> None:
        """Add a tree whose upload has finished to the last resume point."""
        if arrived := self._bulk.advance(wait):
            (tree, layer), last = arrived, self.parts[-1]
            missing = tuple(path for path in last.missing if path != tree.path)
            completed = replace(last, layers=(*last.layers, layer), missing=missing)
            self.parts = *self.parts[:-1], completed


def _is_confirmed(selection: Selection, checked: Selection) -> bool:
    """A file that has changed since we asked which were open needs an end mark instead."""
    known = {file.entry for file in checked.save}
    changed = (file for file in selection.save if file.entry not in known)
    return all(file.proof is Proof.WHOLE or file.use is not Use.STATE for file in changed)
