"""What the scheduler does for its clients. Each method runs on a client's own thread."""

import time
from collections.abc import Callable
from typing import TypeVar

from hybridrun.model.data import Data, Origin
from hybridrun.model.errors import BadInput
from hybridrun.model.job import Job, JobState
from hybridrun.model.machine import LOCAL
from hybridrun.model.spec import Submission
from hybridrun.policy import fitness
from hybridrun.policy.shopping import Shop
from hybridrun.scheduler import money_views, views
from hybridrun.scheduler.database import Database
from hybridrun.scheduler.inventory_file import InventoryFile
from hybridrun.scheduler.library import Library
from hybridrun.scheduler.logs import Logs
from hybridrun.scheduler.loop import Loop
from hybridrun.scheduler.results import Results
from hybridrun.state import checkpoints, events
from hybridrun.state.core import State
from hybridrun.state.events import BurstRequested, CancelRequested, CloudMended, JobSubmitted
from hybridrun.wire import replies
from hybridrun.wire.requests import ResumeRequest

T = TypeVar("T")

LONG_POLL = 10.0
_FIRST_LOOK = 20.0
_POLL_PACE = 0.02


class Service:
    def __init__(
        self,
        loop: Loop,
        database: Database,
        inventory: InventoryFile,
        logs: Logs,
        library: Library,
        results: Results,
    ) -> None:
        self._loop = loop
        self._database = database
        self._inventory = inventory
        self._logs = logs
        self._library = library
        self._results = results

    def admit(self, submission: Submission) -> Submission:
        """With its GPUs filled in, unless it could never start."""
        self.look_around()
        for data in submission.data.values():
            self._library.check(data)

        def judge(state: State) -> Submission:
            job = Job(0, "", submission, 0)
            job = job.with_spec(gpus=job.spec.gpus or fitness.default_gpus(state, job.shape))
            if problem := fitness.why_impossible(state, job.shape):
                raise BadInput(problem)
            return job.submission

        return self._loop.ask(judge)

    def submit(self, user: str, submission: Submission) -> replies.JobReply:
        key = submission.key
        if not self._loop.ask(lambda state: key in state.job_by_key):
            self._library.check(Data(Origin.SNAPSHOT, submission.code))
            self._loop.post(JobSubmitted(user, self.admit(submission)))
        return self.job(self._loop.ask(lambda state: state.job_by_key[key]))

    def submission(self, job_id: int) -> Submission:
        """What an ended job would resume with."""
        job = self._job(job_id)
        if not job.ended:
            raise BadInput(f"job {job_id} is {job.state.value}; cancel it first, to change it")
        if job.expired:
            raise BadInput(f"the files of job {job_id} have expired, or were removed; run it anew")
        return job.submission

    def resume(self, job_id: int, request: ResumeRequest) -> replies.JobReply:
        job = self._job(job_id)
        if job.submission.key != request.submission.key:
            self.submission(job_id)
            self._library.check(Data(Origin.SNAPSHOT, request.submission.code))
            label = request.checkpoint and _checkpoint_label(job, request.checkpoint)
            self._loop.post(events.ResumeRequested(job_id, self.admit(request.submission), label))
        return self.job(job_id)

    def jobs(self, include_ended: bool) -> list[replies.JobSummary]:
        def read(state: State) -> list[replies.JobSummary]:
            shop = Shop(state, time.time())
            jobs = (job for job in state.jobs.values() if include_ended or not job.ended)
            return [views.summary(shop, job) for job in jobs]

        self._inventory.refresh()
        return self._loop.ask(read)

    def job(self, job_id: int) -> replies.JobReply:
        def read(state: State) -> replies.JobReply:
            job = _find(state, job_id)
            return views.details(Shop(state, time.time()), job, self._database.story(job_id))

        self._inventory.refresh()
        return self._loop.ask(read)

    def wait(self, job_id: int) -> replies.JobReply:
        """Until the job has ended, or for one long poll."""
        self._poll(lambda: self._job(job_id).ended, LONG_POLL)
        return self.job(job_id)

    def cancel(self, job_id: int) -> replies.JobReply:
        self._job(job_id)
        self._loop.post(CancelRequested(job_id))
        return self.job(job_id)

    def burst(self, job_id: int) -> replies.JobReply:
        def check(state: State) -> None:
            job = _find(state, job_id)
            if job.state is not JobState.QUEUED:
                raise BadInput(f"job {job_id} is {job.state.value}; only a queued job can burst")
            if never := fitness.why_never_rented(state, job.shape):
                raise BadInput(f"job {job_id} cannot burst: {never}")

        self._loop.ask(check)
        self._loop.post(BurstRequested(job_id))
        return self.job(job_id)

    def log(
        self, job_id: int, stream: str, cursor: dict[str, int], seen: str | None
    ) -> replies.LogReply:
        """The next lines. With `seen`, the gist of the job, wait for lines or another gist."""

        def look(state: State) -> tuple[Job, replies.JobSummary]:
            job = _find(state, job_id)
            return job, views.summary(Shop(state, time.time()), job)

        def read() -> replies.LogReply:
            # The job first: once it has ended, the log that is read after it is whole.
            job, summary = self._loop.ask(look)
            pieces = self._logs.read(job, stream, cursor)
            return replies.LogReply(pieces=pieces, cursor=cursor, job=summary)

        def news() -> replies.LogReply | None:
            reply = read()
            quiet = seen == replies.gist(reply["job"]) and not reply["pieces"]
            return None if quiet else reply

        self._inventory.refresh()
        return self._poll(news, LONG_POLL) or read()

    def results(self, job_id: int, include: list[str]) -> replies.ResultsReply:
        job = self._job(job_id)
        snapshot, lacks = self._results.gather(job, include)
        whole = job.ended and not include
        return {
            "snapshot": snapshot,
            "lacks": lacks,
            "attempts": len(job.attempts) if whole else None,
        }

    def collected(self, job_id: int, attempts: int) -> None:
        self._job(job_id)
        self._loop.post(events.ResultsCollected(job_id, attempts))

    def remove_files(self, job_id: int) -> None:
        if not (job := self._job(job_id)).ended:
            raise BadInput(f"job {job_id} is {job.state.value}; cancel it first")
        self._loop.post(events.RemovalRequested(job_id))

    def data(self) -> list[replies.DataReply]:
        self._inventory.check()
        return self._library.everything() + self._loop.ask(views.results)

    def machines(self) -> list[replies.MachineReply]:
        self.look_around()
        return self._loop.ask(views.machines)

    def dry_run(self, user: str, submission: Submission) -> replies.DryRunReply:
        job = Job(0, user, self.admit(submission), time.time())
        return self._loop.ask(lambda state: money_views.dry_run(state, job, job.submitted_at))

    def offers(self) -> replies.OffersReply:
        self.look_around()
        if not self._loop.ask(lambda state: state.inventory.cloud.aws):
            raise BadInput("the inventory has no cloud; add 'cloud: {aws: {regions: [us-east-1]}}'")
        return self._loop.ask(money_views.offers)

    def cost(self, by: str, month: int | None) -> replies.CostReply:
        self._inventory.check()
        return self._loop.ask(lambda state: money_views.cost(state, by, month, time.time()))

    def only_in_bucket(self) -> list[int]:
        """Jobs with results that exist nowhere else, or that may have just left some there."""

        def read(state: State) -> list[int]:
            in_cloud = (job for job in state.active if state.jobs[job].attempts[-1].site != LOCAL)
            return sorted({*state.away, *in_cloud})

        return self._loop.ask(read)

    def reconsider_cloud(self) -> None:
        self._loop.post(CloudMended())

    def _job(self, job_id: int) -> Job:
        return self._loop.ask(lambda state: _find(state, job_id))

    def look_around(self) -> None:
        self._inventory.check()
        self._poll(lambda: self._loop.ask(fitness.first_look_done), _FIRST_LOOK)

    def _poll(self, look: Callable[[], T], patience: float) -> T:
        """The first true result, or the last."""
        deadline = time.monotonic() + patience
        while True:
            version = self._loop.version
            if (found := look()) or time.monotonic() >= deadline:
                return found
            time.sleep(_POLL_PACE)
            self._loop.wait_for_news(version, deadline - time.monotonic())


def _find(state: State, job_id: int) -> Job:
    if job_id not in state.jobs:
        raise BadInput(f"there is no job {job_id}; 'hybridrun ps -a' lists them")
    return state.jobs[job_id]


def _checkpoint_label(job: Job, given: str) -> str:
    """The end of a label will do, if it is of no other."""
    labels = list(checkpoints.labels(job))
    found = [label for label in labels if f"/{label}".endswith(f"/{given.rstrip('/')}")]
    if given in labels or len(found) == 1:
        return given if given in labels else found[0]
    have = f"use one of {', '.join(labels)}" if labels else "it has none, so leave out --from"
    raise BadInput(f"{given!r} is not one checkpoint of job {job.id}; {have}")
