"""Following one group of checkpoint files from save to save. It reads no clock and no file."""

import posixpath
from collections import Counter

from hybridrun.agent.folder import names
from hybridrun.agent.folder.catalog import CheckpointFile, Use, by_order
from hybridrun.agent.folder.counterparts import first_missing
from hybridrun.agent.folder.formats import Proof
from hybridrun.model.naming import series_of
from hybridrun.model.units import format_duration

LONG_WAIT = 20
"""How many settling times to wait before accepting a save that looks incomplete."""

_WRITTEN_AT_ONCE = 1 << 16
"""A file smaller than this is written in one call, so it is never seen half written."""

Files = dict[str, CheckpointFile]


class Group:
    def __init__(self, name: str, settle: float) -> None:
        self.name = name
        self.files: Files = {}
        self.last: Files = {}
        """The last save that finished."""
        self.current: Files = {}
        """The files that have changed since the last save."""
        self.overtaken = False
        """The last save ended when the current one began, and is not stored yet."""
        self.saves_rapidly = False
        """The job saves more often than the settling time, so waiting for quiet would never end."""
        self.rotates = False
        """The job deletes its old numbered checkpoints."""
        self.changed_at = float("-inf")
        self._written_ns = 0
        self._settle = settle
        self.began_at = self._finished_at = float("-inf")
        self._saves_with: Counter[str] = Counter()
        self._state_files = 0
        self._current_by_series: dict[str, CheckpointFile] = {}
        self._as_logs: set[str] = set()
        self._unexpected: set[str] = set()
        self._saved_units: set[str] = set()
        self._save_folders: set[str] = set()
        """The series of the folders that have held state files."""

    @property
    def has_state(self) -> bool:
        return self._state_files > 0

    @property
    def is_saving(self) -> bool:
        return any(map(self.triggers_save, self.current.values()))

    @property
    def holds_only_best(self) -> bool:
        state = (file for file in self.files.values() if file.use is Use.STATE)
        return self.has_state and all(f.is_best or names.is_best_folder(f.folder) for f in state)

    @property
    def holds_regular_saves(self) -> bool:
        """Tell it from a best model, and from weights that were only downloaded or exported."""
        state = (file for file in self.files.values() if file.use is Use.STATE)
        named = (f for f in state if f.suggests_state and names.suggests_checkpoint(f.path))
        recurs = any(f.is_numbered or f.overwrites or names.is_last(f.unit) for f in named)
        return recurs and not self.holds_only_best

    def triggers_save(self, file: CheckpointFile) -> bool:
        """Tell whether a change of this file begins a save. In a group with no state, any does."""
        if file.path in self._as_logs or file.use is Use.TEMPORARY:
            return False
        if file.use in (Use.STATE, Use.POINTER):
            return True
        return self._opens_a_save_folder(file) if self.has_state else file.entry.size > 0

    def restore(self, file: CheckpointFile, of_last_save: bool, expected: bool) -> None:
        """Add a file of an earlier resume point. If `expected`, the next save needs one like it."""
        self._enter(file)
        self._saves_with[file.series] = 2
        self._saved_units.add(file.unit)
        if of_last_save:
            self.last[file.path] = file
            self._unexpected.update(() if expected else [file.path])

    def note(self, file: CheckpointFile, now: float, is_stopping: bool) -> None:
        self._enter(file)
        if self.is_log(file):
            self._leave_current(file)
            return
        if self.triggers_save(file):
            if self._begins_later_save(file, now):
                self.finish()
                self.overtaken = True
            elif self._follows_late_files(file, now, is_stopping):
                earlier = self.last
                self.finish()
                self.last, self.overtaken = earlier | self.last, True
            if not self.is_saving:
                self.saves_rapidly = self._is_repeat(file) and not self._was_quiet_before(file, now)
                self.began_at = now
            self.changed_at, self._written_ns = now, file.entry.mtime_ns
        self.current[file.path] = self._current_by_series[file.series] = file
        if file.unit != file.path and self.triggers_save(file):
            self._current_by_series[series_of(file.unit)] = file

    def forget(self, file: CheckpointFile, now: float) -> None:
        if self.files.pop(file.path).use is Use.STATE:
            self._state_files -= 1
        was_saved = file.path not in self.current or file.overwrites
        self.rotates |= was_saved and file.use is Use.STATE and file.is_numbered
        self._leave_current(file)
        if self.is_saving and file.use is Use.STATE:  # Old checkpoints are being rotated away.
            self.changed_at = now

    def treat_as_log(self, file: CheckpointFile) -> None:
        """Leave a file out of saves, because it has stayed open from one save to the next."""
        self._as_logs.add(file.path)
        self.last.pop(file.path, None)
        self._leave_current(file)

    def is_log(self, file: CheckpointFile) -> bool:
        return file.path in self._as_logs or (file.use is Use.LOG and self.has_state)

    def finish(self) -> None:
        save = self.save()
        self._saves_with.update({file.series for file in self.current.values()})
        self._unexpected -= self.current.keys()
        self._saved_units.update(file.unit for file in self.current.values())
        self.last, self.current, self._current_by_series = save, {}, {}
        self.overtaken, self._finished_at = False, self.changed_at

    def save(self) -> Files:
        """Return the files of the newest save, as it will be once it has finished."""
        current = {path: file for path, file in self.current.items() if not self.is_log(file)}
        if self.is_amendment() or self._is_rest_of_last_save():
            return self.last | current
        return current

    def is_amendment(self) -> bool:
        """Tell whether the current changes only add to the last save, as a late `best.pt` does."""
        triggers = [file for file in self.current.values() if self.triggers_save(file)]
        has_regular_save = any(self.triggers_save(f) and not f.is_best for f in self.last.values())
        only_additions = all(file.is_best or file.use is Use.POINTER for file in triggers)
        return not triggers or (has_regular_save and only_additions)

    def begun_by_details(self) -> set[str]:
        """Return the small files of a save that has begun with them, and has no state yet."""
        if self.is_saving:
            return set()
        series = {file.series for file in self.last.values()}
        again = (file for file in self.current.values() if file.series in series)
        return {f.path for f in again if not (self.is_log(f) or names.is_picture(f.path))}

    def likelihood_of_state(self) -> tuple[bool, bool, bool, bool, float]:
        """Return a key that is highest for the job's state, and lower for caches and downloads."""
        files = [file for file in (self.last | self.files).values() if self.triggers_save(file)]
        by_pattern = (file for file in files if not file.guessed and file.use is not Use.LOG)
        matched = any(not names.is_settings(file.path) for file in by_pattern)
        well_named = any(file.suggests_state for file in files)
        is_series = len({file.series for file in files}) < len(files)
        has_saves = matched and (is_series or well_named or any(f.overwrites for f in files))
        return has_saves, well_named, matched, self.has_state, self.changed_at

    def belongs_to_last_save(self, file: CheckpointFile) -> bool:
        """Tell whether this is the last save's pointer, seen only once the next save had begun."""

        def names_one_of(files: Files) -> bool:
            return any(file.points_to(f.unit) for f in files.values() if f.use is Use.STATE)

        return (
            file.use is Use.POINTER and names_one_of(self.last) and not names_one_of(self.current)
        )

    def has_moved_its_pointer(self) -> bool:
        """Tell whether the pointer that named the last save has since been overwritten."""
        return any(
            file.use is Use.POINTER or (not file.entry.size and names.suggests_pointer(file.path))
            for file in self.current.values()
            if not self.belongs_to_last_save(file)
        )

    def is_intact(self) -> bool:
        """Tell whether the files of the last save are still there, as they were then."""
        kept = (file for file in self.last.values() if self.triggers_save(file))
        return all(self.files.get(file.path) is file for file in kept)

    def why_too_soon(self, now: float) -> str | None:
        """While the job runs, say why the current save may not have finished yet."""
        quiet = now - self.changed_at
        if quiet >= LONG_WAIT * self._settle:
            return None
        if quiet < self._settle and not (self.saves_rapidly and self._is_in_order()):
            settle = format_duration(self._settle)
            return f"it is never left unchanged for {settle} (timeouts.settle)"
        return self.what_it_lacks()

    def what_it_lacks(self) -> str | None:
        """Say which file of the last save has no counterpart in the current one."""
        if self.is_amendment():
            return None
        relevant = (file for file in self.last.values() if not self.is_log(file))
        expected = [file for file in relevant if file.path not in self._unexpected]
        if not expected or self._is_all_new():
            temporary = (file for file in self.current.values() if file.use is Use.TEMPORARY)
            return next((f"{posixpath.basename(f.path)} is unfinished" for f in temporary), None)
        missing = first_missing(expected, self.current.values(), self.files, self._saves_with)
        if missing is None:
            return None
        return f"it lacks {posixpath.basename(missing.path)}, which the save before had"

    def _is_repeat(self, file: CheckpointFile) -> bool:
        return any(old.series == file.series for old in self.last.values())

    def _was_quiet_before(self, file: CheckpointFile, now: float) -> bool:
        """After a slow upload we see several saves at once, so the files' own times count too."""
        return now - self.changed_at >= self._settle or self._is_well_after(file, self._written_ns)

    def _is_well_after(self, file: CheckpointFile, written_ns: int) -> bool:
        return file.entry.mtime_ns - written_ns >= self._settle * 1e9

    def _is_rest_of_last_save(self) -> bool:
        """Tell whether the last save had not finished after all, but only paused."""
        follows_closely = self.began_at - self._finished_at < LONG_WAIT * self._settle
        return follows_closely and self._is_all_new()

    def _follows_late_files(self, file: CheckpointFile, now: float, is_stopping: bool) -> bool:
        """Tell whether this file begins a save, and the current ones only ended the one before."""
        if not (self.is_saving and _is_regular_state(file) and self._is_repeat(file)):
            return False
        if self._is_all_new():  # A job that is told to stop may save again with no pause.
            is_hurried = is_stopping and self._is_rest_of_last_save()
            return is_hurried or self._is_well_after(file, self._written_ns)
        # If we look late, the start of a save may have been overwritten before we saw it.
        old = sorted(filter(_is_regular_state, self.last.values()), key=by_order)
        if len(old) < 2 or old[0].path != file.path or file.path in self.current:
            return False
        end = self.current.get(old[-1].path)
        return bool(end and end.order[0] == now and self._is_well_after(file, end.entry.mtime_ns))

    def _is_all_new(self) -> bool:
        """Tell whether the current files are of kinds that no save has had before."""
        units = {file.unit for file in self.last.values()}
        series = {file.series for file in self.last.values()}
        triggers = filter(self.triggers_save, self.current.values())
        seen_before = (file for file in triggers if self._saves_with[file.series])
        return all(file.unit in units and file.series not in series for file in seen_before)

    def _is_in_order(self) -> bool:
        """Overwritten files make one save only if they end with the same file as the last save."""
        old = list(filter(_is_regular_state, self.last.values()))
        new = list(filter(_is_regular_state, self.current.values()))
        if not (old and any(file.overwrites for file in new)):
            return True
        closing = max(old, key=by_order).series
        return closing not in self._current_by_series or max(new, key=by_order).series == closing

    def _begins_later_save(self, file: CheckpointFile, now: float) -> bool:
        """Compare a changed file with its counterpart in the current save, if there is one."""
        earlier = self.current.get(file.path) or self._current_by_series.get(file.series)
        neighbour = self._current_by_series.get(series_of(file.unit))
        if earlier is None and neighbour and neighbour.unit != file.unit:
            earlier = neighbour  # The next folder may begin with a file that this one lacks.
        if earlier is None or not self.triggers_save(earlier) or file.use is Use.POINTER:
            return False
        has_settled = now - earlier.order[0] >= self._settle
        if earlier.path == file.path:
            may_be_next = has_settled or self._is_in_order()
            return may_be_next and _is_new_version(earlier, file, has_settled)
        steps = names.steps_in(earlier.path), names.steps_in(file.path)
        if all(steps):
            return steps[0] != steps[1]
        if file.overwrites and not has_settled:
            return False
        if earlier.unit != file.unit and file.unit != file.path:
            return True
        # The names alone could be those of the shards of one save.
        name = _difference(earlier, file)
        may_be_saves = earlier.unit != file.unit or names.suggests_checkpoint(name)
        return may_be_saves and (self.saves_rapidly or now - self.began_at >= self._settle)

    def _opens_a_save_folder(self, file: CheckpointFile) -> bool:
        """The Trainer begins each folder with its `config.json`, and only then writes weights."""
        is_new = file.use is Use.DETAIL and file.unit not in self._saved_units
        return is_new and series_of(file.unit) in self._save_folders

    def _enter(self, file: CheckpointFile) -> None:
        if file.use is Use.STATE and file.unit != file.path:
            self._save_folders.add(series_of(file.unit))
        old = self.files.get(file.path)
        self._state_files += (file.use is Use.STATE) - (old is not None and old.use is Use.STATE)
        self.files[file.path] = file

    def _leave_current(self, file: CheckpointFile) -> None:
        gone = self.current.pop(file.path, None)
        if gone and self._current_by_series.get(gone.series) is gone:
            del self._current_by_series[gone.series]


def _is_regular_state(file: CheckpointFile) -> bool:
    return file.use is Use.STATE and not file.is_best


def _is_new_version(old: CheckpointFile, new: CheckpointFile, has_settled: bool) -> bool:
    """Tell a file that is written again from one that is still being written."""
    if old.proof is not Proof.NONE:
        return old.proof is Proof.WHOLE
    if old.entry.stamp != new.entry.stamp:
        return True
    if old.entry.size == 0 or new.entry.size > old.entry.size:
        return False
    return has_settled or old.entry.size < _WRITTEN_AT_ONCE


def _difference(one: CheckpointFile, other: CheckpointFile) -> str:
    """Return the first name in which two paths of one series differ."""
    pairs = zip(one.path.split("/"), other.path.split("/"), strict=True)
    return series_of(next(name for name, twin in pairs if name != twin))
