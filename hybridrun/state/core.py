"""The state, with the indexes that keep a decision cheap however long the queue is."""

import bisect
from collections import Counter
from dataclasses import dataclass, field

from hybridrun.model.cloud import Instance, Offer, Rental
from hybridrun.model.gpus import Gpu
from hybridrun.model.inventory import LOCALHOST, Inventory, Workstation
from hybridrun.model.job import Job, JobState, Node, Upload
from hybridrun.model.machine import Link, Machine
from hybridrun.model.spec import Shape
from hybridrun.state.billing import costs_by_month

Record = Job | Machine | Rental | Instance


@dataclass(frozen=True)
class Setback:
    """Why a site is left alone for a while."""

    reason: str
    until: float
    count: int


@dataclass
class Changes:
    """What must be stored before anything is done about it."""

    records: dict[tuple[type, int | str], Record] = field(default_factory=dict)
    story: list[tuple[int, str]] = field(default_factory=list)


class State:
    """Records change only through `put`, which keeps the indexes and notes the change."""

    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}
        self.machines: dict[str, Machine] = {}
        self.rentals: dict[str, Rental] = {}
        self.instances: dict[str, Instance] = {}
        self.changes = Changes()

        # Learned again at each start, and so not stored.
        self.inventory = Inventory(machines=())
        self.workstations: dict[str, Workstation] = {}
        self.offers: dict[str, tuple[Offer, ...]] = {}
        self.setbacks: dict[str, Setback] = {}

        self.last_job = 0
        self.job_by_key: dict[str, int] = {}
        self.queue: dict[Shape, list[int]] = {}
        self.uploading: set[int] = set()
        self.active: set[int] = set()
        self.hosted: dict[str, dict[int, Node]] = {}
        """Each machine's unfinished nodes, by job."""
        self.launching: dict[str, Rental] = {}
        self.live: dict[str, Instance] = {}
        self.settled: Counter[int] = Counter()
        """What ended instances cost, by month."""

    def put(self, record: Record) -> None:
        key: int | str
        match record:
            case Job(id=key):
                self._put_job(record)
            case Machine(name=key):
                self.machines[record.name] = record
            case Rental(token=key):
                self.rentals[record.token] = self.launching[record.token] = record
                if record.answered:
                    del self.launching[record.token]
            case Instance(id=key):
                self.instances[record.id] = self.live[record.id] = record
                if record.ended_at is not None:  # An ended instance is never put again.
                    del self.live[record.id]
                    self.settled.update(costs_by_month(record, record.ended_at))
        self.changes.records[type(record), key] = record

    def tell(self, job: int, what: str) -> None:
        """Add a line to the job's story."""
        self.changes.story.append((job, what))

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def allowed_gpus(self, machine: Machine) -> list[Gpu]:
        gpus = machine.hardware.gpus if machine.hardware else ()
        workstation = machine.workstation
        if workstation is None or workstation.gpus is None:
            return list(gpus)
        return [gpu for gpu in gpus if gpu.index in workstation.gpus]

    def all_silent(self) -> bool:
        """When no workstation answers, the fault is more likely ours than theirs."""
        silent = {name for name in self.workstations if self.machines[name].link is not Link.UP}
        remote = self.workstations.keys() - {LOCALHOST}
        enough = len(silent) == len(self.workstations) or len(remote) > 1
        return bool(remote) and remote <= silent and enough

    def _put_job(self, job: Job) -> None:
        if old := self.jobs.get(job.id):
            self._unindex(old)
        self.jobs[job.id] = job
        self.last_job = max(self.last_job, job.id)
        self.job_by_key[job.submission.key] = job.id
        if job.state is JobState.QUEUED:
            bisect.insort(self.queue.setdefault(job.spec.shape, []), job.id)
            if job.upload is Upload.WANTED:
                self.uploading.add(job.id)
        elif job.attempt:
            self.active.add(job.id)
            for node in job.attempt.nodes:
                if not node.over:
                    self.hosted.setdefault(node.machine, {})[job.id] = node

    def _unindex(self, job: Job) -> None:
        if job.state is JobState.QUEUED:
            bucket = self.queue[job.spec.shape]
            del bucket[bisect.bisect_left(bucket, job.id)]
            if not bucket:
                del self.queue[job.spec.shape]
            self.uploading.discard(job.id)
        elif job.attempt:
            self.active.remove(job.id)
            for node in job.attempt.nodes:
                if not node.over:
                    del self.hosted[node.machine][job.id]
                    if not self.hosted[node.machine]:
                        del self.hosted[node.machine]
