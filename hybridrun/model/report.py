"""What an agent knows of its part in an attempt."""

import functools
import re
from dataclasses import dataclass, field
from enum import Enum

from hybridrun.model.image import Image


class Phase(Enum):
    PREPARING = "preparing"
    READY = "ready"
    RUNNING = "running"
    STOPPING = "stopping"
    ENDED = "ended"


class Cause(Enum):
    """Why an attempt is told to stop."""

    CANCELLED = "cancelled"
    PREEMPTED = "preempted"
    LEASE_ENDED = "lease_ended"
    MOVED = "moved"
    """By our own choice, to go on elsewhere or later."""
    TIMED_OUT = "timed_out"
    BROKEN = "broken"
    """A rank or node has failed, hung or gone, so the rest cannot go on."""


@dataclass(frozen=True)
class Failure:
    message: str
    at: float
    exit_code: int | None = None
    rank: int | None = None


@dataclass(frozen=True)
class Part:
    """What one node wrote of a checkpoint."""

    path: str
    snapshot: str
    written_at: float
    size: int
    rewritten: bool = False
    """An earlier version had the same path, so the path does not tell which save this is."""
    marked: bool = False
    """Its format has an end mark, so it is no log that lies among the checkpoints."""


@dataclass(frozen=True)
class NodeReport:
    job: int
    attempt: int
    phase: Phase = Phase.PREPARING
    detail: str = ""
    image: Image | None = None
    port: int | None = None
    """Where ranks meet. Node 0 chooses it."""
    joined: tuple[int, ...] = ()
    """Ranks that were seen to arrive there."""
    stop: Cause | None = None
    failure: Failure | None = None
    lost: bool = False
    """The ranks vanished without an exit status, as in a reboot, or the machine failed them."""
    clean: bool = False
    """Every rank exited by its own choice with 0, so what it wrote is whole."""
    parts: tuple[Part, ...] = ()
    absent: tuple[str, ...] = ()
    """Checkpoints of other nodes to which this one has nothing to add."""
    stage: int = 0
    """Of the job's schedule."""
    save_time: float | None = None
    """Known of a job that uses `hybridrun.train`, as is the next."""
    saves_on_stop: bool = False
    skipped: str = ""
    """Which checkpoint is not being saved, and why."""
    read_checkpoint: bool | None = None
    """In a rehearsal, whether the job read what it was to resume from. None if that is unknown."""
    damaged: str | None = None
    """The key of an input that was damaged."""
    output: str | None = None
    output_size: int = 0
    last_lines: dict[int, str] = field(default_factory=dict)

    @property
    def snapshots(self) -> list[str]:
        return [part.snapshot for part in self.parts] + ([self.output] if self.output else [])

    @property
    def succeeded(self) -> bool:
        return self.phase is Phase.ENDED and not (self.stop or self.failure or self.lost)


# Digits that tell siblings apart, rather than older from newer.
_SIBLINGS = r"(?i:(?:rank|shard|part|fold|seed|trial)[-_=]?\d+|\d+-of-\d+)"


@functools.lru_cache(maxsize=4096)
def series_of(path: str) -> str:
    """Checkpoints whose names differ only in digits replace each other."""
    return re.sub(rf"({_SIBLINGS})|\d+", lambda match: match[1] or "#", path)
