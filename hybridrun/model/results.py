"""Which layers make up a job's results."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hybridrun.model.folder import Layer, Role, snapshots_of

if TYPE_CHECKING:
    from hybridrun.model.job import Attempt


@dataclass(frozen=True)
class Result:
    layer: Layer
    attempt: int
    """The attempt whose folder had it."""
    final: bool = False
    """It is part of the job's latest folder, and not something that an earlier attempt left."""
    less: tuple[str, ...] = ()
    """Snapshots whose files it has in common with what the job went on from. They are left out."""

    @property
    def snapshot(self) -> str:
        return self.layer.snapshot

    @property
    def size(self) -> int:
        return self.layer.size


def results_of(attempts: Sequence["Attempt"]) -> list[Result]:
    """Return what attempts left and no later one was given, and then the job's latest folder."""
    results = [
        Result(layer, attempt.number, less=tuple(snapshots_of(attempt.resume)))
        for attempt in attempts
        if attempt.dead_end
        for layer in attempt.folder
        if layer.attempt == attempt.number and layer.snapshot not in snapshots_of(attempt.resume)
    ]
    line = [attempt for attempt in attempts if not attempt.dead_end]
    if not line:
        return results
    latest, earlier = line[-1], list[Result]()
    accounted_for = set(snapshots_of(latest.folder))
    has_saved_since = False
    for attempt, successor in reversed(list(itertools.pairwise(line))):
        has_saved_since |= any(layer.role is Role.SAVE for layer in successor.folder)
        accounted_for.update(snapshots_of(successor.resume))
        left = [layer for layer in attempt.folder if layer.snapshot not in accounted_for]
        accounted_for.update(snapshots_of(left))
        if has_saved_since:  # A save that was cut short is of no use beside a whole one.
            left = [layer for layer in left if layer.role is not Role.UNFINISHED]
        earlier[:0] = _left_over(left, attempt, successor)
    return [*results, *earlier, *(Result(layer, latest.number, True) for layer in latest.folder)]


def _left_over(layers: list[Layer], attempt: "Attempt", successor: "Attempt") -> list[Result]:
    if successor.origin is None:
        return [Result(layer, attempt.number) for layer in layers]
    held_back, given = successor.origin.snapshots, tuple(snapshots_of(successor.resume))
    return [
        Result(layer, attempt.number)
        if layer.role is Role.OUTPUT or layer.snapshot in held_back
        else Result(layer, attempt.number, less=given)
        for layer in layers
        if layer.role is not Role.UNFINISHED
    ]
