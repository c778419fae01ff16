"""What clients send to the scheduler, where that is more than a submission."""

from dataclasses import dataclass

from hybridrun.model.spec import Submission


@dataclass(frozen=True)
class LogRequest:
    cursor: dict[str, int]
    seen: str | None


@dataclass(frozen=True)
class ResumeRequest:
    submission: Submission
    checkpoint: str | None


@dataclass(frozen=True)
class NameRequest:
    name: str
    snapshot: str
    files: int
    size: int
