"""What a job has shown of its speed and its loss."""

import json
import math
import statistics
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from hybridrun.wire.replies import AttemptReply, JobReply, LogPiece

Stages = list[tuple[float, float]]
"""From which step on there were so many workers."""


class Speed(NamedTuple):
    job: int
    attempt: AttemptReply
    steps_per_second: float
    seconds: float
    """Over which it was measured."""


class Curve(NamedTuple):
    stages: Stages
    losses: list[tuple[float, float]]


class Pilot(NamedTuple):
    speeds: list[Speed]
    curve: Curve
    last_step: float


def read(job: JobReply, pieces: Iterable[LogPiece], metric: str) -> Pilot:
    points: dict[int, list[Any]] = {}
    for piece in pieces:
        lines = (json.loads(line) for line in piece["text"].splitlines() if line.startswith("{"))
        stepped = (
            each for each in lines if each["step"] is not None and math.isfinite(each["step"])
        )
        points.setdefault(piece["attempt"], []).extend(stepped)
    speeds, stages, losses = [], Stages(), dict[float, float]()
    for attempt in job["attempts"]:
        if not (own := points.get(attempt["number"])):
            continue
        first = own[0]["step"]  # What came from here on was lost, and has been done again.
        stages = [
            *(each for each in stages if each[0] < first),
            (first * bool(stages), attempt["workers"]),
        ]
        losses = {step: loss for step, loss in losses.items() if step < first}
        losses |= {each["step"]: each["values"][metric] for each in own if metric in each["values"]}
        # Points that were read together have one time, which is the last one's.
        steps_at = list({each["at"]: each["step"] for each in own}.items())
        (began, start), (ended, end) = steps_at[0], steps_at[-1]
        if ended > began and end > start:
            speeds.append(Speed(job["id"], attempt, (end - start) / (ended - began), ended - began))
    last_step = max((each["step"] for own in points.values() for each in own), default=0)
    return Pilot(speeds, Curve(stages, sorted(losses.items())), last_step)


def step_time(speeds: list[Speed]) -> Callable[[int], float]:
    """A straight line through the pilots, but no quicker than the quickest of them."""
    counts, times = [s.attempt["workers"] for s in speeds], [1 / s.steps_per_second for s in speeds]
    slope, base = (
        statistics.linear_regression(counts, times) if len(set(counts)) > 1 else (0, times[0])
    )
    return lambda count: max(min(times), base + slope * count)
