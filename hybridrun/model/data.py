"""The data that a job reads, and how it reaches a machine."""

from dataclasses import dataclass
from enum import Enum

BUCKET = "the bucket"
"""Stands where a machine's name would, for what instances are to read."""


class Origin(Enum):
    SNAPSHOT = "snapshot"
    """A local folder or a pushed name, in the scheduler's store."""
    DATASET = "dataset"
    """Declared in the inventory."""
    S3 = "s3"


@dataclass(frozen=True)
class Data:
    origin: Origin
    key: str
    """The snapshot, the dataset's name, or the URL."""
    size: int = 0
    """Known only of a snapshot. The others are measured."""


@dataclass(frozen=True)
class Measure:
    size: int | None
    at: float
    site: str | None = None
    problem: str = ""


@dataclass(frozen=True)
class Supply:
    """Where an agent finds data: at a path, in a snapshot, or else at the URL that is its key."""

    key: str
    snapshot: str | None = None
    path: str | None = None


Supplies = dict[str, dict[str, Supply]]
"""By machine, and then by the folder of the job."""
