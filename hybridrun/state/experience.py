"""What earlier jobs tell about the next: how long they run, and how often they are cut short."""

import bisect
from collections import defaultdict, deque
from collections.abc import Hashable

from hybridrun.model.job import Attempt, Job, Outcome
from hybridrun.model.spec import Market
from hybridrun.model.units import HOUR

_REMEMBERED = 20
_UNKNOWN_LENGTH = 1.0 * HOUR
# Each counts as one interruption already seen, so that the first real one does not decide all.
_ASSUMED_UPTIME = {Market.SPOT: 6.0 * HOUR, Market.ON_DEMAND: 1000.0 * HOUR, None: 200.0 * HOUR}


class Experience:
    def __init__(self) -> None:
        self._lengths: dict[Hashable, deque[float]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))
        self._node_seconds = dict(_ASSUMED_UPTIME)
        self._interruptions = dict.fromkeys(_ASSUMED_UPTIME, 1)

    def add(self, job: Job, attempt: Attempt, ended_at: float) -> None:
        self._node_seconds[attempt.market] += len(attempt.nodes) * (ended_at - attempt.started_at)
        self._interruptions[attempt.market] += attempt.outcome in (Outcome.PREEMPTED, Outcome.LOST)
        if attempt.outcome is Outcome.SUCCEEDED:
            for kind in _kinds(job):
                self._lengths[kind].append(work_done(job, ended_at))

    def mean_uptime(self, market: Market | None, nodes: int) -> float:
        """At home the market is None."""
        return self._node_seconds[market] / self._interruptions[market] / nodes

    def interruptions(self, market: Market) -> int:
        return self._interruptions[market] - 1

    def knows(self, job: Job) -> bool:
        """Of earlier jobs of its name."""
        return (job.user, job.spec.name) in self._lengths

    def work_left(self, job: Job, now: float) -> float:
        """With nothing better to go by, a job that has run long will run as long again."""
        done = work_done(job, now)
        if job.spec.estimate:
            left = job.spec.estimate - done if done <= job.spec.estimate else done / 4
        else:
            lengths = next(filter(None, map(self._lengths.get, _kinds(job))), [_UNKNOWN_LENGTH])
            longer = [length - done for length in lengths if length > done]
            left = max(sum(longer) / max(1, len(longer)), done)
        limit = job.spec.time_limit
        return left if limit is None else min(left, (job.runs_out_at or now + limit) - now)


class Horizon:
    """When each GPU that unfinished jobs have, or want, is expected to be let go."""

    def __init__(self) -> None:
        self._ends: list[float] = []

    def count(self, job: Job, sign: int) -> None:
        if job.expected_end is not None and not job.ended:
            gpus = job.attempt.gpus if job.attempt else job.shape.least_gpus
            at = bisect.bisect_left(self._ends, job.expected_end)
            self._ends[at : at + gpus * (sign < 0)] = [job.expected_end] * gpus * (sign > 0)

    def demand_at(self, moment: float) -> int:
        return len(self._ends) - bisect.bisect_right(self._ends, moment)


def work_done(job: Job, now: float) -> float:
    return sum(attempt.work(now) for attempt in job.attempts)


def _kinds(job: Job) -> list[Hashable]:
    """The most alike first."""
    return [(job.user, job.spec.name, job.shape.least_gpus), (job.user, job.spec.name), job.user]
