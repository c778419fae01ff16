"""Actions: what the policy wants done.

Applying one only records the intent. The scheduler stores that, and then works to make the
world match, so an action survives a crash at any point.
"""

from dataclasses import dataclass

from hybridrun.model.cloud import Offer, Terms
from hybridrun.model.job import Node
from hybridrun.model.spec import Market
from hybridrun.model.units import Micros


@dataclass(frozen=True)
class StartAttempt:
    job: int
    nodes: tuple[Node, ...]
    passes: tuple[int, ...] = ()
    """Larger jobs whose turn it was."""
    market: Market | None = None
    hourly: Micros = 0


@dataclass(frozen=True)
class Forecast:
    """Settle how long a job that has joined the queue waits for a local GPU."""

    job: int
    bursts_at: float
    expected_end: float


@dataclass(frozen=True)
class Move:
    """Have a job save and stop, to go on elsewhere or later."""

    job: int
    reason: str
    reserved: tuple[Node, ...] = ()
    gives_way_to: int | None = None


@dataclass(frozen=True)
class TimeOut:
    job: int


@dataclass(frozen=True)
class ReviewMachine:
    machine: str


@dataclass(frozen=True)
class BlameRank:
    """End an attempt whose other ranks have waited too long for this one."""

    job: int
    rank: int


@dataclass(frozen=True)
class AbandonNode:
    job: int
    machine: str


@dataclass(frozen=True)
class UploadInputs:
    job: int


@dataclass(frozen=True)
class Rent:
    job: int
    offers: tuple[Offer, ...]
    terms: Terms
    count: int
    lease_until: float
    least: int | None = None


@dataclass(frozen=True)
class ExtendLease:
    instance: str
    until: float


@dataclass(frozen=True)
class Release:
    instance: str
    reason: str


Action = (
    StartAttempt
    | Forecast
    | Move
    | TimeOut
    | ReviewMachine
    | BlameRank
    | AbandonNode
    | UploadInputs
    | Rent
    | ExtendLease
    | Release
)
