"""Which of a job's files belong to checkpoints, and what part each plays in them."""

import contextlib
import posixpath
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum

from hybridrun.agent.folder import formats, names
from hybridrun.agent.folder.bulk import BULK_FILES
from hybridrun.agent.folder.changes import FolderChanges
from hybridrun.agent.folder.formats import Content, Proof
from hybridrun.model.folder import CHECKPOINT_ROLES
from hybridrun.model.naming import is_numbered, numbers_of, series_of
from hybridrun.model.spec import DEFAULT_CHECKPOINTS, JobSpec
from hybridrun.sync.manifest import Entry, Kind, parents
from hybridrun.sync.patterns import matcher

_LONGEST_POINTER = 1024
_APPENDS_OF_A_LOG = 2
_HEAD = 100
_STALE_NS = 60 * 10**9


class Use(Enum):
    """A checkpoint file has one of these purposes."""

    STATE = "state"
    DETAIL = "detail"
    """A small file that describes a save, such as `trainer_state.json`."""
    POINTER = "pointer"
    """A link, or a line of text that names a checkpoint."""
    LOG = "log"
    TEMPORARY = "temporary"


@dataclass(frozen=True)
class CheckpointFile:
    entry: Entry
    unit: str
    """The checkpoint that the file belongs to: the file itself, or a folder above it."""
    group: str
    """Files of one group are saved together. A cache in another folder is in another group."""
    use: Use
    proof: Proof
    is_cut_json: bool
    guessed: bool
    """No checkpoint pattern matches the file, so it was recognised by its content."""
    overwrites: bool
    """A file of this path has been part of an earlier save."""
    order: tuple[float, int, list[int]]
    """Later files sort higher: by when we saw them change, then by their times and numbers."""
    pointer_text: str = ""
    """A pointer's content, or a link's target."""

    def points_to(self, path: str) -> bool:
        return _names(self.pointer_text, path)

    @property
    def path(self) -> str:
        return self.entry.path

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.entry.path)

    @property
    def series(self) -> str:
        return series_of(self.entry.path)

    @property
    def is_best(self) -> bool:
        return names.is_best(self._from_unit)

    @property
    def is_numbered(self) -> bool:
        return is_numbered(self._from_unit)

    @property
    def suggests_state(self) -> bool:
        return names.suggests_state(self._from_unit) and not names.suggests_by_product(self.path)

    @property
    def _from_unit(self) -> str:
        """The path from the unit down. Folders above it, such as `run-2`, say nothing about it."""
        return self.entry.path[len(posixpath.dirname(self.unit)) :]


def by_order(file: CheckpointFile) -> tuple[float, int, list[int]]:
    return file.order


class Catalog:
    def __init__(self, changes: FolderChanges, spec: JobSpec, reclaim: Callable[[], None]) -> None:
        """`reclaim` makes the job's files readable, since a container writes them as root."""
        self._reclaim = reclaim
        self.files: dict[str, CheckpointFile] = {}
        self.saved_paths: set[str] = set()
        """The paths that have been part of a finished save. The watcher adds to this set."""
        self.unreadable: set[str] = set()
        """The paths that could not be read, and are classified again at the next update."""
        self._changes = changes
        self._matches = matcher(spec.checkpoints).fullmatch
        self._guesses = spec.checkpoints == DEFAULT_CHECKPOINTS
        self._units: dict[str, str | None] = {}
        self._state_series: set[str] = set()
        self._save_folders: set[str] = set()
        """The series of the numbered folders in which a checkpoint has been recognised."""
        self._guess_counts: Counter[str] = Counter()
        self._appends: dict[str, tuple[str, int]] = {}
        """How each text file began when it was last read, and how often in a row it has grown."""

    def update(
        self, paths: Iterable[str], now: float
    ) -> tuple[list[CheckpointFile], list[CheckpointFile]]:
        """Classify these paths again. Return the files that changed, and those that are gone."""
        changed: dict[str, CheckpointFile] = {}
        before: dict[str, CheckpointFile | None] = {}
        # A pointer comes after the checkpoint that it may name.
        pending = sorted({*paths, *self.unreadable}, key=lambda p: (_may_point(p), p), reverse=True)
        self.unreadable = set()
        while pending:
            path = pending.pop()
            old, entry = self.files.pop(path, None), self._changes.own.get(path)
            before.setdefault(path, old)
            if entry and (new := self._classify(entry, old, now, pending)):
                self.files[path] = changed[path] = new
            else:
                changed.pop(path, None)
        # A file also leaves its group when it turns out to belong to another.
        groups = {path: file.group for path, file in changed.items()}
        gone = [old for path, old in before.items() if old and groups.get(path) != old.group]
        return sorted(changed.values(), key=by_order), gone

    def is_save_folder(self, path: str) -> bool:
        """Tell whether a folder of this path would hold a numbered save."""
        matches = self._matches(path) or series_of(path) in self._save_folders
        return bool(matches and numbers_of(posixpath.basename(path)))

    def may_be_part_of_a_save(self, entry: Entry) -> bool:
        """Tell whether a file holds state, or has a name from which a save would be renamed."""
        path = entry.path
        if file := self.files.get(path):
            return file.use in (Use.STATE, Use.TEMPORARY)
        is_temporary = any(map(names.is_unfinished, (path, *parents(path))))
        if not (is_temporary or names.is_hidden(posixpath.basename(path))):
            return False
        if names.is_hidden(posixpath.dirname(path)):
            return False
        with contextlib.suppress(PermissionError):
            root = self._changes.root
            return names.suggests_checkpoint(path) or formats.inspect(root / path).is_checkpoint
        return False

    def _classify(
        self, entry: Entry, old: CheckpointFile | None, now: float, revisit: list[str]
    ) -> CheckpointFile | None:
        """Return None for a file outside checkpoints. Add the paths it affects to `revisit`."""
        path = entry.path
        unit = self._matched_unit(path)
        if entry.kind is Kind.FOLDER:
            return None
        if not (unit or self._may_guess(entry)):
            return self._as_outside_pointer(entry, old, now)
        is_file = entry.kind is Kind.FILE and entry.size
        content = self._inspect(path) if is_file else Content()
        guessed = unit is None
        unit = unit or self._guessed_unit(entry, content, old is None, revisit)
        if unit is None:
            return self._as_outside_pointer(entry, old, now)
        if names.is_unfinished(unit):
            return None
        use = self._use(entry, unit, content, old)
        if use is Use.STATE and entry.size:
            self._state_series.add(series_of(path))
        in_own_folder = guessed and unit != path
        group = series_of(unit if in_own_folder else posixpath.dirname(unit))
        return CheckpointFile(
            entry,
            unit,
            group if self._guesses else "",
            use,
            content.proof,
            content.is_cut_json,
            guessed,
            overwrites=path in self.saved_paths,
            order=(now, self._written_ns(entry), numbers_of(path)),
            pointer_text=(entry.target or content.text or "") if use is Use.POINTER else "",
        )

    def _as_outside_pointer(
        self, entry: Entry, old: CheckpointFile | None, now: float
    ) -> CheckpointFile | None:
        """A pointer that no pattern matches is still saved with the checkpoint that it names."""
        path = entry.path
        if not _may_point(path) or entry.size > _LONGEST_POINTER:
            return None
        if names.is_hidden(path) or names.is_unfinished(path):
            return None
        text = entry.target or (self._inspect(path).text if entry.size else "") or ""
        index = self._changes.index
        named = (other for other in index.children(posixpath.dirname(path)) if _names(text, other))
        inside = (inner for other in sorted(named) for inner in (other, *index.descendants(other)))
        files = filter(None, map(self.files.get, inside))
        # While it is rewritten, it is empty and names nothing.
        if not (fellow := next((file for file in files if file.use is Use.STATE), old)):
            return None
        return replace(
            fellow,
            entry=entry,
            unit=path,
            use=Use.POINTER if text else Use.DETAIL,
            proof=Proof.NONE,
            guessed=True,
            overwrites=path in self.saved_paths,
            order=(now, self._written_ns(entry), numbers_of(path)),
            pointer_text=text,
        )

    def _inspect(self, path: str) -> Content:
        """A file that stays unreadable counts as torn, so that no save is taken without it."""
        with contextlib.suppress(PermissionError):
            return formats.inspect(self._changes.root / path)
        with contextlib.suppress(OSError):
            self._reclaim()
            return formats.inspect(self._changes.root / path)
        self.unreadable.add(path)
        return Content(Proof.TORN)

    def _matched_unit(self, path: str) -> str | None:
        """Return the outermost folder above this path that matches a pattern, or else the path."""
        folder = posixpath.dirname(path)
        if folder not in self._units:
            matching = (above for above in reversed(parents(path)) if self._matches(above))
            self._units[folder] = next(matching, None)
        return self._units[folder] or (path if self._matches(path) else None)

    def _may_guess(self, entry: Entry) -> bool:
        if not self._guesses or names.is_hidden(posixpath.dirname(entry.path)):
            return False
        source = self._changes.start.layers.get(entry.path)
        if source and source.role not in CHECKPOINT_ROLES and self._changes.is_as_given(entry):
            return False
        is_dataset = self._guess_counts[_top(entry.path)] > BULK_FILES
        return not is_dataset or names.suggests_checkpoint(entry.path)

    def _guessed_unit(
        self, entry: Entry, content: Content, is_new: bool, revisit: list[str]
    ) -> str | None:
        path = entry.path
        nearest = parents(path)[:2]
        folder = next((p for p in nearest if names.is_save_folder(posixpath.basename(p))), None)
        if folder and series_of(folder) in self._save_folders:
            return folder
        # A file that is being overwritten is empty at first, and still a checkpoint.
        known = content.is_checkpoint or series_of(path) in self._state_series
        if not known or entry.kind is Kind.LINK or names.is_hidden(path):
            return None
        if folder:
            self._save_folders.add(series_of(folder))
            revisit += (other for other in self._changes.index.descendants(folder) if other != path)
        top = _top(path)
        if is_new and not names.suggests_checkpoint(path):
            self._guess_counts[top] += 1
        if is_new and self._guess_counts[top] == BULK_FILES + 1:  # So many tensors are a dataset.
            self._guess_counts[top] += 1
            revisit += [*(other for other in self.files if _top(other) == top), path]
        return folder or path

    def _use(self, entry: Entry, unit: str, content: Content, old: CheckpointFile | None) -> Use:
        path = entry.path
        if entry.kind is Kind.LINK:
            return Use.POINTER
        if any(map(names.is_unfinished, (path, *parents(path)))):
            return Use.TEMPORARY
        if content.proof is not Proof.NONE or content.is_checkpoint:
            return Use.STATE
        if self._is_pointer(entry, content):
            return Use.POINTER
        if self._is_log(entry, unit, content, old):
            return Use.LOG
        is_marker = not entry.size and series_of(path) not in self._state_series
        return Use.DETAIL if is_marker or names.is_detail(path) else Use.STATE

    def _is_log(
        self, entry: Entry, unit: str, content: Content, old: CheckpointFile | None
    ) -> bool:
        path = entry.path
        if content.text is None and entry.size:
            return "tfevents" in path or "/wandb/" in path
        grew = old and old.entry.stamp == entry.stamp and 0 < old.entry.size < entry.size
        head, (old_head, appends) = (content.text or "")[:_HEAD], self._appends.get(path, ("", 0))
        # A JSON document that holds a history grows too, but it is rewritten each time.
        was_appended_to = grew and head.startswith(old_head) and not head.startswith(("{", "["))
        appends = appends + 1 if was_appended_to else 0
        self._appends[path] = head, appends
        in_log_folder = names.is_in_log_folder(path[len(posixpath.dirname(unit)) :])
        return names.is_log(path) or in_log_folder or appends >= _APPENDS_OF_A_LOG

    def _is_pointer(self, entry: Entry, content: Content) -> bool:
        if not content.text or entry.size > _LONGEST_POINTER or not _may_point(entry.path):
            return False
        siblings = self._changes.index.children(posixpath.dirname(entry.path)) - {entry.path}
        return any(_names(content.text, sibling) for sibling in siblings)

    def _written_ns(self, entry: Entry) -> int:
        """Return the mtime, or the ctime if the file was just renamed or backdated."""
        seen_to_change = entry.path in self._changes.changed_at
        if not seen_to_change or abs(time.time_ns() - entry.mtime_ns) < _STALE_NS:
            return entry.mtime_ns
        try:
            return (self._changes.root / entry.path).lstat().st_ctime_ns
        except OSError:
            return entry.mtime_ns


def _may_point(path: str) -> bool:
    """Tell whether a pointer could have this name."""
    name = posixpath.basename(path)
    return names.suggests_pointer(path) and not (numbers_of(name) or names.is_log(path))


def _names(text: str, path: str) -> bool:
    """Tell whether a pointer's text gives the name of this path, or only its number."""
    if names.is_named(path, names.words_in(text)):
        return True
    return text.strip().isdecimal() and int(text) in numbers_of(posixpath.basename(path))


def _top(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""
