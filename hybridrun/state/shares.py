"""What each user and each sweep has had, and has now."""

from dataclasses import dataclass, field

from hybridrun.model.job import Attempt, Job, JobState, Upload
from hybridrun.model.units import HOUR

HALF_LIFE = 72.0 * HOUR
_UP_FRONT = 1.0 * HOUR
"""Counted for each attempt under way, so that GPUs which free up together are shared out."""


@dataclass
class Share:
    gpus: int = 0
    """Held, or being rented."""
    _used: float = 0.0
    _used_at: float = 0.0
    _weight: int = 0
    _weighted_starts: float = 0.0

    def recent_use(self, now: float) -> float:
        """GPU-seconds, which count for less as they age."""
        running = self._weight * (now + _UP_FRONT) - self._weighted_starts
        return self._used * _faded(now - self._used_at) + running

    def count(self, job: Job, sign: int) -> None:
        if attempt := job.attempt:
            self._weight += sign * _weight(attempt)
            self._weighted_starts += sign * _weight(attempt) * int(attempt.started_at)
            self.gpus += sign * attempt.gpus
        elif job.rental:
            self.gpus += sign * job.shape.least_gpus

    def add_ended(self, attempt: Attempt, ended_at: float) -> None:
        used, at = _weight(attempt) * (ended_at - attempt.started_at), max(ended_at, self._used_at)
        self._used = self._used * _faded(at - self._used_at) + used * _faded(at - ended_at)
        self._used_at = at


@dataclass
class SweepTally:
    busy: set[int] = field(default_factory=set)
    """Jobs that have an attempt, or are on their way to the cloud."""
    failed: int = 0
    sound: int = 0
    """Jobs that have succeeded or saved a checkpoint."""

    def count(self, job: Job, sign: int) -> None:
        if job.attempt or job.rental or (job.upload is Upload.WANTED and not job.ended):
            (self.busy.add if sign > 0 else self.busy.remove)(job.id)
        self.failed += sign * (job.ended is JobState.FAILED)
        self.sound += sign * bool(job.ended is JobState.SUCCEEDED or job.checkpoints)


def _weight(attempt: Attempt) -> int:
    return attempt.gpus or 1


def _faded(age: float) -> float:
    return float(0.5 ** (max(0.0, age) / HALF_LIFE))
