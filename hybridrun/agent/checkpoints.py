"""Deciding when a checkpoint is whole, and saving it then."""

import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from hybridrun.agent.depot import Depot
from hybridrun.agent.workspace import UNFINISHED, Workspace
from hybridrun.model.report import Part, series_of
from hybridrun.sync.manifest import Entry, Kind

_ZIP_START = b"PK\x03\x04"
_PATIENCE_FOR_MISSING_FILES = 20
"""Times the settling time."""


@dataclass(frozen=True)
class _Unit:
    """A file or folder that matches the job's patterns, as it has been since `seen_at`."""

    path: str
    entries: list[Entry]
    seen_at: float

    @property
    def written_at(self) -> float:
        return max(entry.mtime_ns for entry in self.entries) / 1e9

    @property
    def names(self) -> set[str]:
        return {series_of(entry.path.removeprefix(self.path)) for entry in self.entries}


class Checkpoints:
    def __init__(
        self, workspace: Workspace, depot: Depot, settle: float, keep: int, parts: Iterable[Part]
    ) -> None:
        self.parts = tuple(parts)
        """The last `keep` that were saved of each series, oldest first."""
        self._workspace = workspace
        self._depot = depot
        self._settle = settle
        self._keep = keep
        self._units: dict[str, _Unit] = {}
        self._last_saved: dict[str, _Unit] = {}
        self._asked_at: dict[str, float] = {}

    def save_settled(
        self, now: float, asked: Iterable[str], being_written: Callable[[], list[str]]
    ) -> None:
        """While the job runs. `asked` are those that other nodes have written a part of."""
        self._asked_at = {path: self._asked_at.get(path, now) for path in asked}

        def is_whole(unit: _Unit) -> bool:
            sealed, wait = self._seal(unit), self._settle
            before = self._last_saved.get(series_of(unit.path))
            if before and before.names - unit.names:
                wait *= _PATIENCE_FOR_MISSING_FILES
            if sealed is False or not (sealed or now - unit.seen_at >= wait):
                return False
            return not any(f"{path}/".startswith(f"{unit.path}/") for path in being_written())

        self._save(now, is_whole)

    def save_last(self, now: float, clean: bool) -> None:
        """When no rank is left. After an unclean exit, only an end mark proves a unit whole."""
        self._save(now, lambda unit: clean if (sealed := self._seal(unit)) is None else sealed)

    def never_saved(self) -> list[Entry]:
        """Matches of which no version counts as a checkpoint. They are still the job's work."""
        safe = {
            series_of(path)
            for path in (*self._workspace.resumed, *(part.path for part in self.parts))
        }
        units = (unit for unit in self._units.values() if series_of(unit.path) not in safe)
        return [entry for unit in units for entry in unit.entries]

    def absent(self, now: float) -> tuple[str, ...]:
        """What was asked for that this node has had time to begin, and is not one to write."""
        ours = {series_of(path) for path in (*self._units, *(part.path for part in self.parts))}
        return tuple(
            path
            for path, asked_at in self._asked_at.items()
            if now - asked_at >= self._settle and series_of(path) not in ours
        )

    def _save(self, now: float, is_whole: Callable[[_Unit], bool]) -> None:
        """Newest first, so that an older one is skipped when they come faster than they leave."""
        units = {
            path: _Unit(path, entries, now) for path, entries in self._workspace.units().items()
        }
        for path, old in self._units.items():
            if path in units and units[path].entries == old.entries:
                units[path] = old
        self._units = units
        for unit in sorted(units.values(), key=_age_order, reverse=True):
            if self._is_news(unit) and is_whole(unit):
                self._save_unit(unit)

    def _is_news(self, unit: _Unit) -> bool:
        last = self._last_saved.get(series_of(unit.path))
        if last and last.path == unit.path:
            return last.entries != unit.entries  # A rename within it changes no file's time.
        series = [part for part in self.parts if series_of(part.path) == series_of(unit.path)]
        if unit.path in self._asked_at and all(part.path != unit.path for part in series):
            series = series[: -self._keep + 1] if len(series) >= self._keep else []
        return all(_age_order(unit) > _age_order(part) for part in series)

    def _save_unit(self, unit: _Unit) -> None:
        def unchanged() -> bool:
            return self._workspace.units().get(unit.path) == unit.entries

        try:
            snapshot = self._depot.save(self._workspace.path, unit.entries, unchanged)
        except FileNotFoundError:  # It was rotated away.
            return
        if snapshot is None:
            return
        self._last_saved[series_of(unit.path)] = unit
        others = [part for part in self.parts if part.path != unit.path]
        rewritten = len(others) < len(self.parts) or self._workspace.was_given(unit.path)
        size = sum(entry.size for entry in unit.entries)
        part = Part(unit.path, snapshot, unit.written_at, size, rewritten)
        parts = sorted([*others, part], key=_age_order)
        dropped = [each for each in parts if series_of(each.path) == series_of(unit.path)]
        self.parts = tuple(each for each in parts if each not in dropped[: -self._keep])

    def _seal(self, unit: _Unit) -> bool | None:
        """Whether end marks show the unit whole, or torn. None if they cannot tell."""
        files = [entry for entry in unit.entries if entry.kind is Kind.FILE]
        marks = [_has_end_mark(self._workspace.path / entry.path) for entry in files]
        unfinished = any(entry.path.endswith(UNFINISHED) for entry in files)
        if False in marks or unfinished or not any(entry.size for entry in files):
            return False
        return marks[0] if unit.entries[0].kind is Kind.FILE else None  # A folder may get more.


def _has_end_mark(path: Path) -> bool | None:
    """`torch.save` writes a zip, whose directory comes last. None for any other content."""
    try:
        with path.open("rb") as file:
            if file.read(len(_ZIP_START)) != _ZIP_START:
                return None
            zipfile.ZipFile(file).close()
    except (zipfile.BadZipFile, FileNotFoundError, ValueError, RuntimeError):
        return False
    return True


def _age_order(unit: _Unit | Part) -> tuple[float, int, str]:
    return unit.written_at, len(unit.path), unit.path
