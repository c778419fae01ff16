"""The scheduler's replies. `--json` prints them as they are, so keys may only be added.

Times are ISO 8601 in UTC, and money is in US dollars. These are plain dictionaries so that a
command which only shows one has nothing heavy to import.
"""

from typing import TypedDict

ENDED = ("succeeded", "failed", "cancelled")


class JobSummary(TypedDict):
    id: int
    name: str
    user: str
    state: str
    reason: str
    site: str | None
    cost_usd: float
    gpus: str
    nodes: int
    submitted_at: str


class AttemptReply(TypedDict):
    number: int
    site: str
    machines: list[str]
    outcome: str | None
    reason: str
    resumed_from: str | None
    started_at: str
    ended_at: str | None


class CheckpointReply(TypedDict):
    path: str
    attempt: int
    written_at: str


class EventReply(TypedDict):
    at: str
    what: str


class JobReply(JobSummary):
    exit_code: int | None
    run: str
    image: str | None
    attempts: list[AttemptReply]
    checkpoints: list[CheckpointReply]
    events: list[EventReply]


class GpuReply(TypedDict):
    uuid: str
    model: str
    memory_mib: int | None
    state: str
    reason: str


class MachineReply(TypedDict):
    name: str
    site: str
    state: str
    reason: str
    gpus: list[GpuReply]
    instance_type: str | None
    usd_per_hour: float | None


class SchedulerReply(TypedDict):
    pid: int
    socket: str


class LogPiece(TypedDict):
    attempt: int
    text: str


class LogReply(TypedDict):
    """Not printed by `--json`."""

    pieces: list[LogPiece]
    cursor: dict[str, int]
    job: JobSummary


def gist(job: JobSummary) -> str:
    """Changes when a job's state or reason does, but not as a time in the reason counts down."""
    return f"{job['state']} {job['site']} {job['reason'].partition('bursts in ')[0]}"
