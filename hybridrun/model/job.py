"""A job keeps its number for life. An attempt is one run of it, on a set of GPUs at one site."""

import math
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

from hybridrun.model.data import Origin, Supplies
from hybridrun.model.folder import (
    CHECKPOINT_ROLES,
    NEWEST_ROLES,
    Layer,
    ResumePoint,
    Role,
    snapshots_of,
    total_size,
)
from hybridrun.model.gpus import WHOLE
from hybridrun.model.image import Image
from hybridrun.model.metrics import Completion, Metric, joined
from hybridrun.model.pause import Pause, PauseKind, PauseStage
from hybridrun.model.report import Cause, Failure, Idleness, NodeReport, Phase
from hybridrun.model.results import Result, results_of
from hybridrun.model.site import HOME_STORE
from hybridrun.model.spec import Burst, JobSpec, Market, Restore, Shape, Submission
from hybridrun.model.units import GIB, Micros

_MOVING_HOME = 10_000
"""The precedence of a job for which GPUs are reserved at home. It is above any priority."""
_LEAST_BULK = 8 << 20
LARGE_FOLDER = 20 * GIB
"""A job whose folder is larger is not given its old checkpoints when it resumes."""


class JobState(Enum):
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Outcome(Enum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    PREEMPTED = "preempted"
    LEASE_ENDED = "lease_ended"
    MOVED = "moved"
    TIMED_OUT = "timed_out"
    STALLED = "stalled"
    LOST = "lost"


class Cohort(NamedTuple):
    """Queued jobs that the policy treats alike, so that it need look only at the oldest."""

    shape: Shape
    user: str
    priority: int
    precedence: int
    sweep: str | None
    races_deadline: bool
    """Each job may change to on-demand instances at a time of its own."""


class Try(Enum):
    """The ways to resume, in the order in which they are tried while the job fails at once."""

    FIRST = "first"
    AGAIN = "again"
    CHECKPOINTS_ALONE = "checkpoints_alone"
    EARLIER_POINT = "earlier_point"
    AFRESH = "afresh"
    EXHAUSTED = "exhausted"


@dataclass(frozen=True)
class Recovery:
    """What has been learned of how the job must be resumed."""

    step: Try = Try.FIRST
    needs_fresh_folder: bool = False
    """It failed in its restored folder, and went on from its checkpoint files alone."""
    needs_old_checkpoints: bool = False
    chosen: str | None = None
    """The path of the checkpoint that the user named to `resume`, until there is a newer one."""
    stalls: int = 0
    """How many attempts in a row were cut short with no new checkpoint."""
    early_preemptions: int = 0
    """How many of those were preempted soon after their start. `stalls` leaves them out."""
    saves_when_told: bool = False
    """It has been seen to save after it was told to stop."""


@dataclass(frozen=True)
class Rehearsal:
    stopped_at: float | None = None
    saved_at: float | None = None
    """The time of the checkpoint that the job had when it was told to stop."""
    fit: bool | None = None
    findings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Node:
    machine: str
    gpus: tuple[str, ...]
    cpus: int = 0
    memory: int = 0
    report: NodeReport | None = None
    secured: NodeReport | None = None
    """The latest report whose snapshots are all safe off the machine."""
    share: int = WHOLE

    @property
    def over(self) -> bool:
        return self.secured is not None and self.secured.phase is Phase.ENDED


@dataclass(frozen=True)
class Attempt:
    number: int
    site: str
    nodes: tuple[Node, ...]
    started_at: float
    origin: ResumePoint | None = None
    resume: tuple[Layer, ...] = ()
    """The layers of its origin that it is given."""
    folder: tuple[Layer, ...] = ()
    """Its folder as far as that is safe, and in the end as it left it."""
    store: str = HOME_STORE
    """The store that holds the snapshots which this attempt is given and writes."""
    market: Market | None = None
    hourly: Micros = 0
    """The price of its instances when it began."""
    delivered: bool = False
    """Its files are where its agents can read them. No agent hears of it before that."""
    accepted_at: float | None = None
    """When an agent first reported it."""
    running_since: float | None = None
    joining_since: float | None = None
    saved_at: float | None = None
    """When its newest resume point was taken."""
    read_checkpoint: bool | None = None
    stop: Cause | None = None
    told_at: float | None = None
    """When the scheduler learned or decided that it must stop."""
    why_moved: str = ""
    pause: Pause | None = None
    """It is set while the scheduler wants the attempt paused."""
    paused_since: float | None = None
    pauses: tuple[tuple[float, float], ...] = ()
    """The start and the end of each pause that is over."""
    gives_way_to: int | None = None
    failure: Failure | None = None
    """A failure that the scheduler found, rather than an agent."""
    advanced_at: float | None = None
    """When the scheduler last moved some of its files, to its instances or from them."""
    stall: Idleness | None = None
    outcome: Outcome | None = None
    excused: bool = False
    """It failed or stalled in a way that uses up none of the job's retries."""
    dead_end: bool = False
    """It failed at once with less than the job's newest folder, which therefore still stands."""
    reason: str = ""
    ended_at: float | None = None

    @cached_property
    def reports(self) -> list[NodeReport]:
        return [node.report for node in self.nodes if node.report]

    @cached_property
    def gpus(self) -> int:
        return sum(len(node.gpus) for node in self.nodes)

    @property
    def gpu_shares(self) -> int:
        """Return its GPUs in thousandths."""
        return sum(len(node.gpus) * node.share for node in self.nodes)

    @property
    def pause_stage(self) -> PauseStage | None:
        report = self.nodes[0].report
        return report.pause.stage if report else None

    @property
    def lends_its_gpu(self) -> bool:
        """Tell whether it is paused in a way that lets other jobs have its GPU."""
        has_left = self.pause_stage is PauseStage.PAUSED
        return has_left and self.pause is not None and self.pause.kind is not PauseKind.WAITING

    def paused_between(self, start: float, end: float) -> float:
        """Return for how many seconds of that period it was paused."""
        spans = self.pauses
        if self.paused_since is not None:
            spans += ((self.paused_since, self.ended_at or end),)
        return sum(max(0.0, min(end, until) - max(start, since)) for since, until in spans)

    @property
    def completion(self) -> Completion | None:
        report = self.nodes[0].report
        return report.completion if report else None

    @property
    def is_ending(self) -> bool:
        """It has been told to stop, or a node has finished and the others will follow."""
        return self.stop is not None or any(r.phase is Phase.ENDED for r in self.reports)

    def work(self, now: float) -> float:
        """Return the seconds of useful running. After an interruption they end at the last save."""
        if self.running_since is None:
            return 0.0
        end = self.ended_at or now
        if self.outcome not in (None, Outcome.SUCCEEDED):
            end = min(end, self.saved_at or 0)
        return max(0.0, end - self.running_since - self.paused_between(self.running_since, end))


@dataclass(frozen=True)
class Waiting:
    """A job's place in the queue."""

    after: tuple[int, ...] = ()
    """The jobs that must still succeed before this one joins the queue."""
    released_at: float | None = None
    """When the last of those jobs succeeded."""
    bursts_at: float | None = None
    """When the wait for a local GPU ends. It is None until the policy has worked it out."""
    reserved: tuple[Node, ...] = ()
    """The local GPUs that are kept for the job while its attempt saves and stops."""
    passes: int = 0
    """How many later jobs have been given a machine that this job waits for."""


@dataclass(frozen=True)
class Renting:
    """How far a job is on its way to instances. Each new attempt clears it."""

    store: str | None = None
    """The store to which its inputs are uploaded before anything is rented."""
    uploaded: bool = False
    launch: str | None = None
    """The token of the launch request whose instances the job waits for."""
    failed_boots: tuple[str, ...] = ()
    """Why each instance so far was of no use."""
    queued: str | None = None
    """An earlier request, which keeps its place in a free site's queue while the job rents."""


@dataclass(frozen=True)
class Misfits:
    """What has been learned of instances and GPUs on which the job cannot run."""

    types: tuple[str, ...] = ()
    failure: str = ""
    """How it failed at once on an instance. After that it waits for a workstation."""
    gpus: tuple[str, ...] = ()
    """The GPUs under suspicion that it keeps off, to see whether it passes elsewhere."""


@dataclass(frozen=True)
class Files:
    """Where a job's data and results are."""

    supplies: Supplies = field(default_factory=dict)
    brought_home: tuple[str, ...] = ()
    """The snapshots that have been copied from a site's store to the scheduler's."""
    transfer_error: str = ""
    """Why a transfer is being tried again."""
    collected: bool = False
    """The user has fetched all its results since it ended."""
    expired: bool = False


@dataclass(frozen=True)
class End:
    state: JobState
    at: float
    reason: str = ""
    exit_code: int | None = None


@dataclass(frozen=True)
class Job:
    id: int
    user: str
    submission: Submission
    submitted_at: float
    attempts: tuple[Attempt, ...] = ()
    checkpoints: tuple[ResumePoint, ...] = ()
    """Its resume points, oldest first."""
    waiting: Waiting = Waiting()
    renting: Renting = Renting()
    misfits: Misfits = Misfits()
    files: Files = field(default_factory=Files)
    recovery: Recovery = Recovery()
    rehearsal: Rehearsal = Rehearsal()
    image: Image | None = None
    by_admin: bool = False
    """An admin gave it its priority, which therefore counts against other users' jobs too."""
    stage: int = 0
    """How many entries of its schedule of workers it has reached."""
    expected_end: float | None = None
    measured_length: float | None = None
    """The seconds of work in the whole job, by the progress that it last showed."""
    spent: Micros = 0
    """Its share of the instances whose cost is final."""
    resumed_at: float | None = None
    """When the user last brought it back after it had ended."""
    cancelled: bool = False
    end: End | None = None

    def with_spec(self, **changes: Any) -> "Job":
        spec = replace(self.spec, **changes)
        return replace(self, submission=replace(self.submission, spec=spec))

    def with_waiting(self, **changes: Any) -> "Job":
        return replace(self, waiting=replace(self.waiting, **changes))

    def with_renting(self, **changes: Any) -> "Job":
        return replace(self, renting=replace(self.renting, **changes))

    def with_files(self, **changes: Any) -> "Job":
        return replace(self, files=replace(self.files, **changes))

    def with_recovery(self, **changes: Any) -> "Job":
        return replace(self, recovery=replace(self.recovery, **changes))

    def with_last_attempt(self, attempt: Attempt) -> "Job":
        return replace(self, attempts=(*self.attempts[:-1], attempt))

    @property
    def spec(self) -> JobSpec:
        return self.submission.spec

    @property
    def ended(self) -> JobState | None:
        return self.end.state if self.end else None

    @property
    def image_to_pull(self) -> str | None:
        """Return the name of its image in a registry, unless it is known to be in none."""
        if self.image:
            return None if self.image.snapshot else self.image.digest
        return None if self.spec.build else self.spec.image

    @property
    def is_uploading(self) -> bool:
        return self.renting.store is not None and not self.renting.uploaded and not self.end

    @cached_property
    def shape(self) -> Shape:
        size = self.submission.size + total_size(self.to_restore)
        bulk = 1 << size.bit_length() - 1 if size >= _LEAST_BULK else 0
        data = tuple(dict.fromkeys(self.submission.data.values()))
        needs = self.spec.applicable(self.image.needs) if self.image else self.spec.shape.needs
        workers, schedule = self.spec.workers, self.spec.schedule
        if workers and schedule:
            workers = workers[0], schedule[max(0, self.stage - 1)][1]
        shape = self.spec.shape._replace(workers=workers, needs=needs, data=data, bulk=bulk)
        burst = Burst.NEVER if self.misfits.failure else shape.burst
        return shape._replace(
            burst=burst, barred_types=self.misfits.types, barred_gpus=self.misfits.gpus
        )

    @cached_property
    def cohort(self) -> Cohort:
        priority, sweep = self.spec.priority, self.submission.sweep
        precedence = priority if self.by_admin else min(priority, 0)
        precedence = _MOVING_HOME if self.waiting.reserved else precedence
        races = self.spec.market is Market.AUTO and self.spec.deadline is not None
        key = sweep.key if sweep else None
        return Cohort(self.shape, self.user, priority, precedence, key, races)

    @property
    def layout(self) -> tuple[int, ...]:
        """Return the number of ranks on each node of its last attempt."""
        return tuple(self.spec.ranks_on(len(node.gpus)) for node in self.attempts[-1].nodes)

    @property
    def runs_out_at(self) -> float | None:
        """Return when the current attempt reaches the time limit, which `resume` gives anew."""
        attempt, limit = self.attempt, self.spec.time_limit
        if attempt is None or attempt.paused_since is not None:
            return None
        paused = attempt.paused_between(0, math.inf)
        if attempt.running_since and self.spec.trial:
            return attempt.running_since + self.spec.trial + paused
        if limit is None or attempt.accepted_at is None:
            return None
        used = sum(
            past.ended_at - past.accepted_at - past.paused_between(0, past.ended_at)
            for past in self.attempts
            if past.started_at >= self.queued_at and past.ended_at and past.accepted_at
        )
        return attempt.accepted_at + limit + paused - used

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        return joined(report.metrics for attempt in self.attempts for report in attempt.reports)

    @property
    def has_known_length(self) -> bool:
        """Tell whether its length rests on its progress or the user's estimate, not on a guess."""
        return bool(self.spec.estimate) or self.measured_length is not None

    @cached_property
    def known_end(self) -> float | None:
        """Return when the current attempt ends by its known length or limit, not by a guess."""
        if self.is_paused:
            return None
        ends = (self.runs_out_at, self.expected_end if self.has_known_length else None)
        return min(filter(None, ends), default=None)

    @property
    def due_at(self) -> float | None:
        deadline = self.spec.deadline
        return None if deadline is None else (self.resumed_at or self.submitted_at) + deadline

    @property
    def queued_at(self) -> float:
        return self.waiting.released_at or self.resumed_at or self.submitted_at

    @property
    def waiting_since(self) -> float:
        """Return when it joined the queue, or came back to it after an attempt."""
        return max(self.queued_at, (self.attempts[-1].ended_at or 0) if self.attempts else 0)

    @property
    def attempt(self) -> Attempt | None:
        """Return the attempt that is under way."""
        if self.attempts and self.attempts[-1].outcome is None:
            return self.attempts[-1]
        return None

    @property
    def state(self) -> JobState:
        attempt = self.attempt
        if attempt is None:
            return self.ended or JobState.QUEUED
        if attempt.stop:
            return JobState.STOPPING
        if any(report.phase in (Phase.RUNNING, Phase.ENDED) for report in attempt.reports):
            return JobState.RUNNING
        return JobState.STARTING

    @property
    def demand(self) -> int:
        """Return what it counts against its user's limit now, in thousandths of a GPU."""
        if attempt := self.attempt:
            is_free = self.spec.preemptible or attempt.lends_its_gpu
            return 0 if is_free else attempt.gpus * self.shape.gpus.share
        return self.shape.least_demand if self.renting.launch else 0

    @property
    def is_paused(self) -> bool:
        attempt = self.attempt
        has_left = attempt and attempt.pause_stage in (PauseStage.PAUSED, PauseStage.RESUMING)
        return bool(has_left) and self.state is JobState.RUNNING

    @property
    def resume_point(self) -> ResumePoint | None:
        return next((point for point in reversed(self.checkpoints) if not point.set_aside), None)

    @property
    def to_restore(self) -> tuple[Layer, ...]:
        """Return the layers that the next attempt is to be given."""
        point, recovery = self.resume_point, self.recovery
        if point is None or recovery.step is Try.AFRESH:
            return ()
        roles = frozenset(Role)
        if self.spec.restore is Restore.CHECKPOINTS:
            roles = NEWEST_ROLES
        elif recovery.needs_fresh_folder or recovery.step is Try.CHECKPOINTS_ALONE:
            roles = CHECKPOINT_ROLES
        needs_old = point.rotates or recovery.needs_old_checkpoints
        if total_size(point.layers) > LARGE_FOLDER and not needs_old:
            roles -= {Role.OLD}
        return tuple(layer for layer in point.layers if layer.role in roles)

    @property
    def last_checked_resume(self) -> Attempt | None:
        """Return the latest attempt of which we know whether it read its checkpoint."""
        checked = (a for a in reversed(self.attempts) if a.read_checkpoint is not None)
        return next(checked, None)

    def trusts(self, point: ResumePoint) -> bool:
        """Tell whether there is reason to think that its checkpoint is the job's state."""
        has_read_one = any(attempt.read_checkpoint for attempt in self.attempts)
        return not point.guessed or bool(self.spec.resume_args) or has_read_one

    @property
    def inputs(self) -> list[str]:
        """Return the snapshots that the current attempt, or else the next one, starts from."""
        saved = snapshots_of(self.attempt.resume if self.attempt else self.to_restore)
        pushed = (d.key for d in self.submission.data.values() if d.origin is Origin.SNAPSHOT)
        return [self.submission.code, *saved, *pushed]

    @property
    def input_size(self) -> int:
        data_size = sum(data.size for data in self.shape.data)
        return self.submission.size + data_size + total_size(self.to_restore)

    @cached_property
    def results(self) -> list[Result]:
        return [] if self.files.expired else results_of(self.attempts)

    def store_of(self, layer: Layer) -> str:
        """Return the ID of the store to which this layer was written."""
        return self.attempts[layer.attempt - 1].store

    @property
    def remote_results(self) -> list[Result]:
        """Return the results that only a site's store has."""
        if all(attempt.store == HOME_STORE for attempt in self.attempts):
            return []
        remote = (result for result in self.results if self.store_of(result.layer) != HOME_STORE)
        return [result for result in remote if result.snapshot not in self.files.brought_home]
