"""Deciding when the job has finished a save, so that its folder is fit to resume from.

The caller gives the time and a `Disk`, so the rules can be tested without a clock or files.
"""

import math
import posixpath
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from hybridrun.agent.folder.catalog import CheckpointFile, Use, by_order
from hybridrun.agent.folder.companions import Companions
from hybridrun.agent.folder.formats import Mark, Proof
from hybridrun.agent.folder.groups import LONG_WAIT, Group

_REPORT_SKIP_AFTER = 3
"""Why a save is skipped is reported once that has lasted this many settling times."""


class Ending(Enum):
    FINISHED = "finished"
    """Every rank exited with 0, and none had been told to stop."""
    STOPPED = "stopped"
    """The ranks exited after they were told to stop."""
    CRASHED = "crashed"
    """A rank failed or was killed, so a file that has stopped changing may still be truncated."""


class Disk(NamedTuple):
    """The questions that can be asked about the files, as they are at one moment."""

    judge_folder: Callable[[str], Mark]
    being_written: Callable[[], Collection[str]]


@dataclass(frozen=True)
class Selection:
    """The checkpoint files as a resume point should have them."""

    save: list[CheckpointFile] = field(default_factory=list)
    """The files of the newest finished save."""
    held_back: frozenset[str] = frozenset()
    """The files of unfinished saves. They keep their previous versions, if they have any."""
    is_new: bool = False
    """A save has finished since the last resume point."""
    finished: tuple[Group, ...] = ()
    began_at: float = math.inf


class _Skip(NamedTuple):
    since: float
    until: float
    why: str


class Saves:
    def __init__(self, settle: float, is_first_node: bool) -> None:
        self._settle = settle
        self._is_first_node = is_first_node
        self._groups: dict[str, Group] = {}
        self._active: set[Group] = set()
        self._companions = Companions()
        self._skipped: dict[Group, _Skip] = {}
        self._taken_at = -math.inf

    @property
    def is_saving(self) -> bool:
        return any(group.is_saving for group in self._active)

    @property
    def rotates(self) -> bool:
        return any(group.rotates for group in self._groups.values())

    def group(self, file: CheckpointFile) -> Group:
        if file.group not in self._groups:
            self._groups[file.group] = Group(file.group, self._settle)
        return self._groups[file.group]

    def note_saved_together(self, files: Iterable[CheckpointFile]) -> None:
        self._companions.note(set(map(self.group, files)))

    def note(
        self,
        changed: Iterable[CheckpointFile],
        gone: Iterable[CheckpointFile],
        now: float,
        is_stopping: bool = False,
    ) -> None:
        for file in gone:
            self.group(file).forget(file, now)
        # If several saves were made between two polls, a file that each overwrites is the newest's.
        for file in sorted(changed, key=lambda file: not file.is_numbered):
            self.group(file).note(file, now, is_stopping)
            self._active.add(self.group(file))
        self._active = {group for group in self._active if group.is_saving or group.overtaken}

    def due(self, now: float, disk: Disk) -> Selection | None:
        """While the job runs, return what to store if a save has finished."""
        if not self._active or now - self._taken_at < min(self._settle, 1):
            return None
        waiting = {}
        for group in self._active:
            self._find_logs(group, disk)
            if group.is_saving and (why := self._why_unfinished(group, now, disk)):
                waiting[group] = why
        for group, why in self._without_companions(waiting).items():
            if now - group.changed_at < LONG_WAIT * self._settle:
                waiting[group] = why
        self._note_skipped(waiting, now, now)
        ready = [g for g in self._active if g not in waiting or self._can_use_last_save(g, disk)]
        main = self._main() if ready else None
        if main is None or (main in waiting and main not in ready):
            return None
        if main not in ready and all(g.saves_rapidly for g in ready):  # Only a cache is filling.
            is_overdue = now - self._taken_at >= LONG_WAIT * self._settle
            return self._select(main, waiting) if is_overdue else None
        # A save may span folders, so the others get a moment to finish.
        newest = max(group.changed_at for group in ready)
        others = (group for group in waiting if group not in ready and not group.saves_rapidly)
        is_another_busy = any(now - group.changed_at < self._settle for group in others)
        if is_another_busy and now - newest < 2 * self._settle:
            return None
        best_models = (g for g in _best_models_of(main, waiting) if not g.saves_rapidly)
        if any(now - group.changed_at < LONG_WAIT * self._settle for group in best_models):
            return None
        return self._select(main, waiting)

    def between_saves(self) -> Selection | None:
        """Return what to store for the sake of the other files, unless a save is under way."""
        main = self._main()
        if self._active or (main and not main.is_intact()):
            return None
        return self._select(main, {})

    def final(self, ending: Ending, cut_short: Collection[str], disk: Disk) -> Selection | None:
        """Return what to store now that the ranks are gone, if the folder is fit to resume from.

        `cut_short` are files that were open for writing when a signal ended the ranks.
        """
        waiting = {}
        for group in self._active:
            if group.is_saving and (why := self._why_unfit(group, ending, cut_short, disk)):
                waiting[group] = why
        if ending is not Ending.FINISHED:
            waiting |= self._without_companions(waiting)
        self._skipped = {}
        self._note_skipped(waiting, -math.inf, 0)
        main = self._main()
        if main in waiting and not (main and self._can_use_last_save(main, disk)):
            return None
        if main and main.is_amendment() and not _is_all_there(main):
            return None
        if main and ending is not Ending.FINISHED and _best_models_of(main, waiting):
            return None
        return self._select(main, waiting, has_succeeded=ending is Ending.FINISHED)

    def unfinished(self) -> frozenset[str]:
        """Return the files that have changed since the last save that was stored."""
        saving = (group for group in self._active if group.is_saving)
        return _held_back(saving) | self._begun_by_details()

    def taken(self, selection: Selection, now: float) -> None:
        saved = {group for group in self._active if group.overtaken}
        self._companions.note(saved | {g for g in selection.finished if not g.is_amendment()})
        for group in selection.finished:
            group.finish()
        for group in self._active:
            if group.overtaken or group in selection.finished:
                self._skipped.pop(group, None)
            group.overtaken = False
        self._active = {group for group in self._active if group.is_saving}
        self._taken_at = now

    def note_too_fast(self, selection: Selection, now: float) -> None:
        why = "it changes faster than it can be copied; save less often, or number each save"
        self._note_skipped(dict.fromkeys(selection.finished, why), now, now)

    def skipped(self) -> str:
        """Say why a save is not being stored, once that has lasted longer than a save would."""
        shortest = _REPORT_SKIP_AFTER * self._settle
        skips = (skip for group, skip in self._skipped.items() if group in self._active)
        return next((skip.why for skip in skips if skip.until - skip.since >= shortest), "")

    def _select(
        self, main: Group | None, waiting: Collection[Group], has_succeeded: bool = False
    ) -> Selection:
        finished = tuple(g for g in self._active if g.is_saving and g not in waiting)
        is_new = any(not group.is_amendment() for group in finished)
        is_new |= any(group.overtaken for group in self._active)
        save = (main.save() if main in finished else main.last) if main else {}
        there = [main.files[path] for path in save if main and path in main.files]
        held_back = _held_back(waiting) | (set() if has_succeeded else self._begun_by_details())
        began_at = main.began_at if main in finished and main else math.inf
        return Selection(there, held_back, is_new, finished, began_at)

    def _begun_by_details(self) -> set[str]:
        return {path for group in self._groups.values() for path in group.begun_by_details()}

    def _main(self) -> Group | None:
        """Return the group that most likely holds the job's state."""
        in_use = [group for group in self._groups.values() if group.last or group.is_saving]
        main = max(in_use, key=Group.likelihood_of_state, default=None)
        if main and main.holds_only_best:  # It must not win only because it was written last.
            rank = main.likelihood_of_state()[:-1]
            equals = (group for group in in_use if group.likelihood_of_state()[:-1] == rank)
            regular = (group for group in equals if group.holds_regular_saves)
            return max(regular, key=Group.likelihood_of_state, default=main)
        return main

    def _without_companions(self, waiting: Collection[Group]) -> dict[Group, str]:
        """Return the groups that have finished, but whose save lacks another group's."""
        return {
            group: f"it lacks {other.name}, which the save before had"
            for group in self._active
            if group.is_saving and group not in waiting and not group.is_amendment()
            if not group.holds_only_best  # A whole best model is worth keeping beside any save.
            for other in self._companions.of(group)
            if other in waiting or not other.is_saving
        }

    def _why_unfinished(self, group: Group, now: float, disk: Disk) -> str | None:
        why = _why_torn(group, group.current.values()) or group.why_too_soon(now)
        why = self._why_folder_torn(group.current.values(), disk) or why
        if why is None and (name := _open_file(group, group.files.values(), disk)):
            return f"the job has {name} open for writing"
        return why

    def _why_unfit(
        self, group: Group, ending: Ending, cut_short: Collection[str], disk: Disk
    ) -> str | None:
        files = group.current.values()
        why = _why_torn(group, files) or self._why_folder_torn(files, disk)
        if why or ending is Ending.FINISHED:
            return why
        for file in files:
            is_suspect = ending is Ending.CRASHED or file.path in cut_short
            may_be_state = file.use is Use.STATE or not group.has_state
            holds_state = may_be_state and group.triggers_save(file)
            unmarked = holds_state and file.use is not Use.POINTER and file.proof is Proof.NONE
            if is_suspect and file.is_cut_json and not group.is_log(file):
                return f"{_name(file)} is cut short"
            if is_suspect and unmarked and disk.judge_folder(file.folder).proof is Proof.NONE:
                return f"the job did not exit cleanly, and {_name(file)} has no end mark"
        return group.what_it_lacks()

    def _why_folder_torn(self, files: Iterable[CheckpointFile], disk: Disk) -> str | None:
        """Only the first node's shards need the end mark: others never count without its part."""
        for folder in {file.folder for file in files}:
            proof, why = disk.judge_folder(folder)
            if proof is Proof.TORN or (proof is Proof.ELSEWHERE and self._is_first_node):
                return why
        return None

    def _can_use_last_save(self, group: Group, disk: Disk) -> bool:
        """Tell whether the save that the unfinished one overtook can be stored in its place."""
        if not (group.overtaken and group.is_intact()) or group.has_moved_its_pointer():
            return False
        files = group.last.values()
        is_torn = _why_torn(group, files) or self._why_folder_torn(files, disk)
        return not (is_torn or _open_file(group, files, disk))

    def _find_logs(self, group: Group, disk: Disk) -> None:
        """A database or a lock that stays open through a whole save must not block the next."""
        if group.overtaken:
            begun = {file.series for file in group.current.values() if file.path not in group.last}
            older = (file for file in group.files.values() if file.series not in begun)
            unmarked = [f for f in older if f.proof is Proof.NONE and group.triggers_save(f)]
            for file in unmarked:
                if file.path in disk.being_written():
                    group.treat_as_log(file)

    def _note_skipped(self, reasons: dict[Group, str], since: float, until: float) -> None:
        for group, why in reasons.items():
            unit = max(filter(group.triggers_save, group.current.values()), key=by_order).unit
            began = self._skipped[group].since if group in self._skipped else since
            self._skipped[group] = _Skip(began, until, f"{unit} is skipped: {why}")


def _best_models_of(main: Group, unfinished: Collection[Group]) -> list[Group]:
    """Return the unfinished best models that were begun with the main group's new save, or after.

    A job that resumed from that save would take its best model as written, and never write it.
    """
    later = (g for g in unfinished if g is not main and g.changed_at >= main.began_at)
    is_new = main.is_saving and main not in unfinished
    return [group for group in later if is_new and group.holds_only_best]


def _is_all_there(group: Group) -> bool:
    return all(path in group.files for path, file in group.last.items() if file.use is Use.STATE)


def _held_back(groups: Iterable[Group]) -> frozenset[str]:
    files = (f for g in groups for f in g.current.values() if not g.belongs_to_last_save(f))
    return frozenset(file.path for file in files if file.use is not Use.LOG)


def _why_torn(group: Group, files: Iterable[CheckpointFile]) -> str | None:
    for file in files:
        if file.proof is Proof.TORN:
            return f"{_name(file)} is cut short"
        had_content = file.path in group.last and group.last[file.path].entry.size
        is_due = file.use is Use.STATE or (file.use is Use.DETAIL and had_content)
        if is_due and not (file.entry.size or group.is_log(file)):
            return f"{_name(file)} is empty"
    return None


def _open_file(group: Group, files: Iterable[CheckpointFile], disk: Disk) -> str | None:
    triggers = filter(group.triggers_save, files)
    return next((_name(file) for file in triggers if file.path in disk.being_written()), None)


def _name(file: CheckpointFile) -> str:
    return "it" if file.unit == file.path else posixpath.basename(file.path)
