"""Moving snapshots between the home store, workstations and the bucket, as the state calls for."""

from collections.abc import Callable, Iterable
from functools import partial

from hybridrun.model.job import Job
from hybridrun.model.machine import LOCAL, Link
from hybridrun.model.report import NodeReport, Phase
from hybridrun.scheduler.cloud_source import CloudSource
from hybridrun.scheduler.link import AgentLink
from hybridrun.scheduler.links import Links
from hybridrun.scheduler.logs import Logs
from hybridrun.scheduler.loop import Loop
from hybridrun.scheduler.tasks import Lane, Tasks
from hybridrun.state import events
from hybridrun.state.core import State
from hybridrun.sync.store import Damaged, Missing, Store
from hybridrun.sync.transfer import has, transfer
from hybridrun.wire import codec
from hybridrun.wire.messages import Remains


class Courier:
    def __init__(
        self, loop: Loop, home: Store, cloud: CloudSource, links: Links, logs: Logs, tasks: Tasks
    ) -> None:
        self._loop = loop
        self._home = home
        self._cloud = cloud
        self._links = links
        self._logs = logs
        self._tasks = tasks

    def bring_home(self, job: Job, snapshots: Iterable[str]) -> None:
        """Egress costs money, so nothing leaves the cloud until it is needed here.

        No budget is consulted: rescuing a result is never refused.
        """
        away = {result.snapshot: result.size for result in job.only_in_bucket}
        for snapshot in snapshots:
            if fetch := not has(self._home, snapshot):
                transfer(snapshot, self._cloud.require().bucket, self._home)
            if snapshot in away:
                self._loop.post(events.BroughtHome(job.id, snapshot, away[snapshot] * fetch))

    def sync(self, state: State) -> None:
        for job in (state.jobs[job_id] for job_id in state.uploading):
            self._want(job, "upload", Lane.UPLOADS, partial(self._upload, job))
        work: Callable[[], events.Event | None]
        for job in (state.jobs[job_id] for job_id in state.active):
            attempt = job.attempts[-1]
            if not attempt.delivered:
                at_home = attempt.site == LOCAL
                links = [self._links[node.machine] for node in attempt.nodes if at_home]
                self._want(job, "deliver", Lane.DELIVERIES, partial(self._deliver, job, links))
            for rank, node in enumerate(attempt.nodes):
                name, report, link = node.machine, node.report, state.machines[node.machine].link
                if name in state.instances and name not in state.live and not node.over:
                    self._want(job, name, Lane.RESULTS, partial(self._salvage, job, name, rank))
                elif name in state.live and link is Link.UNREACHABLE and not node.over:
                    work = partial(self._look_for_end, job, name, rank)
                    self._want(job, f"{name} is silent", Lane.RESULTS, work, every=30)
                elif report and report != node.secured and link is Link.UP:
                    work = partial(self._secure, name, self._links[name], report)
                    self._want(job, name, Lane.RESULTS, work)

    def _want(
        self,
        job: Job,
        what: str,
        lane: Lane,
        work: Callable[[], events.Event | None],
        every: float = 0,
    ) -> None:
        def failed(error: Exception) -> events.Event:
            return events.TransferFailed(job.id, f"a transfer failed, and is retried: {error}")

        self._tasks.want((job.id, len(job.attempts), what), lane, work, failed, every)

    def _upload(self, job: Job) -> events.Event:
        return self._send_inputs(job, [], events.InputsUploaded(job.id))

    def _deliver(self, job: Job, links: list[AgentLink]) -> events.Event:
        return self._send_inputs(job, links, events.InputsDelivered(job.id, len(job.attempts)))

    def _send_inputs(self, job: Job, links: list[AgentLink], done: events.Event) -> events.Event:
        """To these workstations or, with none, to the bucket."""
        try:
            if links:
                self.bring_home(job, job.inputs)
            stores: list[Store] = [link.store() for link in links]
            for store in stores or [self._cloud.require().bucket]:
                for snapshot in job.inputs:
                    transfer(snapshot, self._home, store, mend=bool(links))
        except Damaged as damage:
            return events.InputsDamaged(job.id, str(damage))
        return done

    def _secure(self, machine: str, link: AgentLink, report: NodeReport) -> events.Event:
        try:
            for snapshot in report.snapshots:
                transfer(snapshot, link.store(), self._home)
        except Damaged as damage:
            return events.ResultsDamaged(machine, report, str(damage))
        return events.ResultsSecured(machine, report)

    def _salvage(self, job: Job, machine: str, rank: int) -> events.Event:
        """An instance is gone. It may have finished the job, or saved it, while we were away."""
        return events.RemainsRead(machine, job.id, self._read_remains(job, rank))

    def _look_for_end(self, job: Job, machine: str, rank: int) -> events.Event | None:
        """A silent instance may have finished and gone so long ago that no listing has it."""
        report = self._read_remains(job, rank)
        return (
            events.NodeReported(machine, report) if report and report.phase is Phase.ENDED else None
        )

    def _read_remains(self, job: Job, rank: int) -> NodeReport | None:
        try:
            data = self._cloud.require().bucket.get(Remains.key(job.id, len(job.attempts), rank))
        except Missing:
            return None
        remains = codec.decode(data, Remains)
        for chunk in remains.log:
            self._logs.append(chunk)
        return remains.report
