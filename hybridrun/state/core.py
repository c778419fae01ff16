"""The state, with the indexes that keep a decision cheap however long the queue is."""

import bisect
from collections import Counter
from dataclasses import dataclass, field

from hybridrun.model.cloud import Account, Instance, Offer, Rental
from hybridrun.model.data import Measure
from hybridrun.model.gpus import Gpu
from hybridrun.model.inventory import LOCALHOST, Inventory, Workstation
from hybridrun.model.job import Job, JobState, Node, Upload
from hybridrun.model.machine import Link, Machine
from hybridrun.model.spec import Shape
from hybridrun.model.units import Micros
from hybridrun.state import billing
from hybridrun.state.setbacks import Setbacks

Record = Job | Machine | Rental | Instance | Account


@dataclass
class Tally:
    """Amounts, summed in each way that a limit looks at them."""

    by_month: Counter[int] = field(default_factory=Counter)
    by_job: Counter[int] = field(default_factory=Counter)
    by_user: Counter[tuple[str, int]] = field(default_factory=Counter)
    """And by month."""

    def add(self, job: Job, month: int, amount: Micros) -> None:
        self.by_month[month] += amount
        self.by_job[job.id] += amount
        self.by_user[job.user, month] += amount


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
        self.account = Account()
        self.changes = Changes()

        # Learned again at each start, and so not stored.
        self.inventory = Inventory(machines=())
        self.workstations: dict[str, Workstation] = {}
        self.offers: dict[str, tuple[Offer, ...]] = {}
        self.measures: dict[str, Measure] = {}
        """Of datasets and s3:// sources."""
        self.progress: dict[int, str] = {}
        """How far each job's files are on their way."""
        self.setbacks = Setbacks()
        self.awake_since = 0.0
        self.cloud_epoch = 0
        """Goes up when what we have learned of the cloud should be looked up again."""

        self.last_job = 0
        self.job_by_key: dict[str, int] = {}
        self.queue: dict[Shape, list[int]] = {}
        self.uploading: set[int] = set()
        self.active: set[int] = set()
        self.hosted: dict[str, dict[int, Node]] = {}
        """Each machine's unfinished nodes, by job."""
        self.launching: dict[str, Rental] = {}
        self.live: dict[str, Instance] = {}
        self.unsettled: dict[str, Instance] = {}
        """Those that are live, and those whose last prices are not confirmed."""
        self.settled = Tally()
        self.away: dict[int, int] = {}
        """Bytes of each job's results that are only in the bucket."""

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
                self._put_instance(record)
            case Account():
                key, self.account = "aws", record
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

    def _put_instance(self, instance: Instance) -> None:
        name = instance.id
        assert name in self.unsettled or name not in self.instances, "a settled cost is final"
        self.instances[name] = self.live[name] = self.unsettled[name] = instance
        if instance.ended_at is not None:
            del self.live[name]
            if instance.settled:
                del self.unsettled[name]
                for span in billing.spans(instance, instance.ended_at):
                    self.settled.add(self.jobs[span.job], span.month, span.cost)

    def _put_job(self, job: Job) -> None:
        if old := self.jobs.get(job.id):
            self._unindex(old)
        self.jobs[job.id] = job
        self.last_job = max(self.last_job, job.id)
        self.job_by_key[job.submission.key] = job.id
        self.away.pop(job.id, None)
        if results := job.only_in_bucket:
            self.away[job.id] = sum(result.size for result in results)
        if job.state is JobState.QUEUED:
            bisect.insort(self.queue.setdefault(job.shape, []), job.id)
            if job.upload is Upload.WANTED:
                self.uploading.add(job.id)
        elif job.attempt:
            self.active.add(job.id)
            for node in job.attempt.nodes:
                if not node.over:
                    self.hosted.setdefault(node.machine, {})[job.id] = node

    def _unindex(self, job: Job) -> None:
        if job.state is JobState.QUEUED:
            bucket = self.queue[job.shape]
            del bucket[bisect.bisect_left(bucket, job.id)]
            if not bucket:
                del self.queue[job.shape]
            self.uploading.discard(job.id)
        elif job.attempt:
            self.active.remove(job.id)
            for node in job.attempt.nodes:
                if not node.over:
                    del self.hosted[node.machine][job.id]
                    if not self.hosted[node.machine]:
                        del self.hosted[node.machine]
