"""Deciding when a checkpoint is whole, and saving it then."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

from hybridrun.agent import formats
from hybridrun.agent.depot import Depot
from hybridrun.agent.formats import Mark, Proof
from hybridrun.agent.workspace import Workspace
from hybridrun.model.report import Part, series_of
from hybridrun.model.units import format_duration
from hybridrun.sync.manifest import Entry, Kind, files_in, size_of
from hybridrun.sync.source import Changed
from hybridrun.wire.messages import Order

# Times the settling time.
_PATIENCE_FOR_MISSING_FILES = 20
_PATIENCE_BEFORE_TELLING = 3


@dataclass
class _Unit:
    """A file or folder that matches the job's patterns, as it has been since `seen_at`."""

    path: str
    entries: list[Entry]
    seen_at: float
    most_files: int = 0
    """That it has had. With fewer, it may be on its way out."""
    mark: Mark | None = None

    @property
    def series(self) -> str:
        return series_of(self.path)

    @property
    def written_at(self) -> float:
        return max(entry.mtime_ns for entry in self.entries) / 1e9

    @property
    def names(self) -> Counter[str]:
        return Counter(series_of(each.path.removeprefix(self.path)) for each in self.entries)


class Checkpoints:
    def __init__(
        self, workspace: Workspace, depot: Depot, order: Order, parts: Iterable[Part]
    ) -> None:
        self.parts = tuple(parts)
        """The last that were saved of each series, oldest first."""
        self._workspace = workspace
        self._depot = depot
        self._settle = order.settle
        self._is_first_node = order.node_rank == 0
        self._keep = 3 if len(order.addresses) > 1 else 1  # Until slower nodes have their parts in.
        self._units: dict[str, _Unit] = {}
        self._last_saved: dict[str, _Unit] = {}
        self._asked_at: dict[str, float] = {}
        self._behind: dict[str, tuple[float, str]] = {}
        """For each series, since when nothing of it could be saved, and why."""

    def save_settled(
        self, now: float, asked: Iterable[str], being_written: Callable[[], list[str]]
    ) -> None:
        """While the job runs. `asked` are those that other nodes have written a part of."""
        self._asked_at = {path: self._asked_at.get(path, now) for path in asked}
        open_paths = cache(being_written)

        def why_not(unit: _Unit) -> str | None:
            if why := self._why_torn(unit) or self._why_too_soon(unit, now):
                return why
            is_open = any(f"{path}/".startswith(f"{unit.path}/") for path in open_paths())
            return "the job has it open for writing" if is_open else None

        self._save(now, why_not)

    def save_last(self, now: float, clean: bool, asked: Iterable[str] = ()) -> None:
        """When no rank is left. After an unclean exit, only an end mark proves a unit whole."""
        self._asked_at = dict.fromkeys((*self._asked_at, *asked), now)

        def why_not(unit: _Unit) -> str | None:
            if (why := self._why_torn(unit)) or clean:
                return why
            # Shards need no proof of their own: without the first node's part they never count.
            if self._mark(unit).proof is Proof.NONE:
                return "the job did not exit cleanly, and its format has no end mark"
            return self._what_it_lacks(unit)

        self._save(now, why_not)

    def skipped(self, now: float | None = None) -> str:
        """With `now`, only what has lasted longer than a save would."""
        patience = _PATIENCE_BEFORE_TELLING * self._settle
        late = (
            why for since, why in self._behind.values() if now is None or now - since >= patience
        )
        return next(late, "")

    def never_saved(self) -> list[Entry]:
        """Matches of which no version counts as a checkpoint. They are still the job's work."""
        paths = *self._workspace.resumed, *(part.path for part in self.parts)
        safe = set(map(series_of, paths))
        units = (unit for unit in self._units.values() if unit.series not in safe)
        return [entry for unit in units for entry in unit.entries]

    def absent(self, now: float) -> tuple[str, ...]:
        """What was asked for that this node has had time to begin, and is not one to write."""
        ours = {series_of(path) for path in (*self._units, *(part.path for part in self.parts))}
        return tuple(
            path
            for path, asked_at in self._asked_at.items()
            if now - asked_at >= self._settle and series_of(path) not in ours
        )

    def _save(self, now: float, why_not: Callable[[_Unit], str | None]) -> None:
        """Newest first, so that an older one is skipped when they come faster than they leave."""
        before, self._units = self._units, {}
        for path, entries in self._workspace.units().items():
            old = before.get(path) or _Unit(path, [], now)
            most = max(old.most_files, len(entries))
            self._units[path] = old if old.entries == entries else _Unit(path, entries, now, most)
        behind: dict[str, tuple[float, str]] = {}
        for unit in sorted(self._units.values(), key=_age_order, reverse=True):
            if not self._is_news(unit):
                continue
            if why := why_not(unit) or self._save_unit(unit):
                since = self._behind.get(unit.series, (now, ""))[0]
                behind.setdefault(unit.series, (since, f"{unit.path} is skipped: {why}"))
            elif unit.series in behind:
                behind[unit.series] = now, behind[unit.series][1]
        self._behind = behind

    def _is_news(self, unit: _Unit) -> bool:
        last = self._last_saved.get(unit.series)
        if last and last.path == unit.path:
            return last.entries != unit.entries  # A rename within it changes no file's time.
        series = [part for part in self.parts if series_of(part.path) == unit.series]
        if unit.path in self._asked_at and all(part.path != unit.path for part in series):
            series = series[: -self._keep + 1] if len(series) >= self._keep else []
        return all(_age_order(unit) > _age_order(part) for part in series)

    def _why_torn(self, unit: _Unit) -> str | None:
        proof, why = self._mark(unit)
        torn = proof is Proof.TORN or (proof is Proof.ELSEWHERE and self._is_first_node)
        return why if torn else None

    def _why_too_soon(self, unit: _Unit, now: float) -> str | None:
        proof, quiet = self._mark(unit).proof, now - unit.seen_at
        long_enough = quiet >= _PATIENCE_FOR_MISSING_FILES * self._settle
        if lacks := self._what_it_lacks(unit):
            return None if long_enough else lacks
        if proof is Proof.ELSEWHERE:
            done = long_enough or unit.path in self._asked_at
            return None if done else "the first node has not finished it"
        # An end mark may be followed by a last file, which only a predecessor can rule out.
        familiar = unit.entries[0].kind is Kind.FILE or self._predecessor(unit) is not None
        if quiet >= self._settle or (proof is Proof.WHOLE and familiar) or self._is_overtaken(unit):
            return None
        return f"it is never left unchanged for {format_duration(self._settle)} (timeouts.settle)"

    def _is_overtaken(self, unit: _Unit) -> bool:
        """The job has gone on to the next. If it rotates them fast, no other sign ever comes."""
        series = (each for each in self._units.values() if each.series == unit.series)
        later = [each for each in series if _age_order(each) > _age_order(unit)]
        intact = len(unit.entries) == unit.most_files
        return intact and bool(later) and not any(each.names - unit.names for each in later)

    def _predecessor(self, unit: _Unit) -> _Unit | None:
        given = (_Unit(*each, 0) for each in self._workspace.given_units.items())
        return self._last_saved.get(unit.series) or next(
            (each for each in given if each.series == unit.series), None
        )

    def _what_it_lacks(self, unit: _Unit) -> str | None:
        before = self._predecessor(unit)
        lacking = before.names - unit.names if before else {}
        return f"it lacks {min(lacking).lstrip('/')}, which the one before had" if lacking else None

    def _mark(self, unit: _Unit) -> Mark:
        unit.mark = unit.mark or formats.judge(self._workspace.path, unit.entries)
        return unit.mark

    def _save_unit(self, unit: _Unit) -> str | None:
        """Or why not."""

        def check() -> None:
            """One that is gone or replaced was whole when we opened it. One that grew was not."""
            paths = {entry.path for entry in self._workspace.units().get(unit.path, ())}
            if paths - {entry.path for entry in unit.entries}:
                raise Changed(unit.path)

        try:
            snapshot = self._depot.save(
                self._workspace.path, self._workspace.own(unit.entries), check
            )
        except Changed:
            return "it changes faster than it can be copied; save less often, or number each save"
        last, self._last_saved[unit.series] = self._last_saved.get(unit.series), unit
        same = next((part for part in self.parts if part.path == unit.path), None)
        only_grew = (
            last and last.path == unit.path and set(files_in(last.entries)) <= set(unit.entries)
        )
        rewritten = self._workspace.was_given(unit.path) or bool(
            same and (same.rewritten or not only_grew)
        )
        marked = self._mark(unit).proof is not Proof.NONE
        part = Part(unit.path, snapshot, unit.written_at, size_of(unit.entries), rewritten, marked)
        parts = sorted([*(each for each in self.parts if each is not same), part], key=_age_order)
        dropped = [each for each in parts if series_of(each.path) == unit.series]
        self.parts = tuple(each for each in parts if each not in dropped[: -self._keep])
        return None


def _age_order(unit: _Unit | Part) -> tuple[float, int, str]:
    return unit.written_at, len(unit.path), unit.path
