"""Admitting new and resumed jobs. A client is not trusted to have checked anything."""

import math
import re
from dataclasses import dataclass, replace

from hybridrun.backends import registry
from hybridrun.model import interactive, sweep
from hybridrun.model.data import Data, Origin
from hybridrun.model.errors import BadInput
from hybridrun.model.gpus import LEAST_SHARE, MAX_PER_NODE, WHOLE, GpuRequest
from hybridrun.model.job import Job
from hybridrun.model.site import sources_key
from hybridrun.model.spec import MAX_NODES, MAX_WORKERS, JobSpec, Launcher, Submission
from hybridrun.model.units import MAX_DURATION, counted
from hybridrun.policy import feasibility
from hybridrun.scheduler import clock
from hybridrun.scheduler.api.auth import Caller
from hybridrun.scheduler.api.queries import Queries, checkpoint_label, find_job
from hybridrun.scheduler.api.views import offers
from hybridrun.scheduler.loop import Loop
from hybridrun.scheduler.secrets import SecretStore
from hybridrun.scheduler.transfer.datasets import Datasets
from hybridrun.state import events
from hybridrun.state.core import State
from hybridrun.sync.manifest import is_inside
from hybridrun.sync.owned import SchedulerStore
from hybridrun.wire import replies
from hybridrun.wire.requests import SubmitRequest

_MAX_SWEEP_BYTES = 100 << 20


@dataclass
class Admission:
    _loop: Loop
    _queries: Queries
    _datasets: Datasets
    _secret_store: SecretStore
    _store: SchedulerStore

    def admit(self, caller: Caller, submission: Submission) -> Submission:
        """Return the submission with its GPUs filled in, or refuse it if it could never start."""
        if not _is_well_formed(submission):
            raise BadInput("this job is past a limit that docs/jobs.md gives; ask for less")
        if submission.spec.conflict:
            raise BadInput(submission.spec.conflict)
        if not (submission.spec.has_image or caller.runs_scheduler):
            raise BadInput("in a team, a job runs in a container; give it --image or --build")
        if submission.spec.interactive:
            submission = replace(submission, spec=interactive.for_a_terminal(submission.spec))
        self._store.require_room()
        self._queries.await_first_contact()
        for data in submission.data.values():
            self._datasets.check(data)
        return self._loop.ask(lambda state: _checked(state, caller, submission))

    def warnings(self, submission: Submission) -> list[str]:
        return self._loop.ask(lambda state: _warnings(state, submission.spec))

    def dry_run(self, caller: Caller, submission: Submission) -> replies.DryRunReply:
        job = Job(0, caller.user, self.admit(caller, submission), clock.now())
        return self._loop.ask(lambda state: offers.dry_run(state, job, job.submitted_at))

    def submit(self, caller: Caller, request: SubmitRequest) -> list[int]:
        """If the request is repeated, add only those jobs of a sweep that a crash left out."""
        template, count = request.submission, math.prod(map(len, request.axes.values()))
        if request.axes and template.spec.interactive:
            raise BadInput(interactive.NO_SWEEP)
        largest = sum(max(map(len, values), default=0) for values in request.axes.values())
        size = len(repr(template)) + largest + sweep.most_filled_in(template.spec, request.axes)
        if not 0 < count <= min(sweep.MAX_JOBS, _MAX_SWEEP_BYTES // size):
            raise BadInput(f"a sweep is limited to {sweep.MAX_JOBS:,} jobs, and fewer if large")
        if request.axes or not self._loop.ask(lambda state: state.job_with_key(template.key)):
            template = self._with_files(caller, caller.user, request)
        submissions = list(sweep.expanded(template, request.axes)) if request.axes else [template]
        news = (events.JobSubmitted(caller.user, s, caller.is_admin) for s in submissions)
        self._loop.post(*news)
        return self._loop.ask(lambda state: [state.job_with_key(s.key) or 0 for s in submissions])

    def submission(self, job_id: int) -> Submission:
        """Return the submission with which an ended job would resume."""
        job = self._queries.find(job_id)
        if not job.ended:
            advice = "only a job that is paused or has ended can resume"
            raise BadInput(f"job {job_id} is {job.state.value}; {advice}, so cancel it first")
        if job.files.expired:
            raise BadInput(f"the files of job {job_id} have expired, or were removed; run it anew")
        return job.submission

    def copy(self, job_id: int) -> Submission:
        """Return a submission of the job's code and settings, and of the image that it had."""
        job = self._queries.find(job_id)
        if job.files.expired:
            raise BadInput(f"the code of job {job_id} has expired, or was removed")
        # Some engines give a digest to a local image too, and its name is seldom a path.
        if "/" in (job.spec.image or "") and job.image and job.image.digest:
            job = job.with_spec(image=job.image.digest)
        after = tuple(number for number in job.spec.after if not self._queries.find(number).ended)
        return replace(job.with_spec(after=after).submission, sweep=None, values={})

    def resume(self, caller: Caller, job_id: int, request: SubmitRequest) -> list[int]:
        job = self._queries.find(job_id)
        if job.submission.key != request.submission.key:
            before = self.submission(job_id)
            self._queries.require_no_reader(job_id)
            if any(earlier >= job_id for earlier in self.admit(caller, request.submission).after):
                raise BadInput(f"job {job_id} can come only after older jobs; run it anew instead")
            if request.secrets.variables and caller.user != job.user:
                advice = f"have {job.user} resume it"
                raise BadInput(f"job {job_id} would be given your secrets; {advice}")
            label = request.checkpoint and checkpoint_label(job, request.checkpoint, "--from")
            submission = replace(self._with_files(caller, job.user, request), sweep=before.sweep)
            self._loop.post(events.ResumeRequested(job_id, submission, label, caller.is_admin))
        return [self._queries.find(job_id).id]

    def _with_files(self, caller: Caller, owner: str, request: SubmitRequest) -> Submission:
        submission = self.admit(caller, request.submission)
        self._datasets.check(Data(Origin.SNAPSHOT, submission.code))
        if request.secrets.variables.keys() != set(submission.spec.secrets):
            raise BadInput("the job's secrets did not come with it; upgrade hybridrun")
        self._secret_store.keep(owner, submission, request.secrets)
        return submission


def _checked(state: State, caller: Caller, submission: Submission) -> Submission:
    job, groups = Job(0, caller.user, submission, 0), state.inventory.site_groups
    for earlier in job.spec.after:
        find_job(state, earlier)
    for source in (find_job(state, number) for number in submission.source_jobs):
        caller.require_owner(source.user, f"job {source.id}")
        if source.files.expired:
            raise BadInput(f"the results of job {source.id} have expired, or were removed")
    for data in (data for data in job.shape.data if data.origin is Origin.URL):
        try:
            backend = registry.for_url(data.key)
        except ValueError as error:
            raise BadInput(str(error)) from None
        if not (caller.is_admin or any(group.may_read(data.key) for group in groups)):
            key = sources_key(f"cloud.{backend.name}", data.key)
            raise BadInput(f"{data.key} is not in {key}; ask an admin to add it")
    spec = _with_gpus(job.spec, feasibility.knows_of_gpus(state, job.shape))
    # A sweep's key names its user, so that nobody can pause or starve another's sweep.
    own = submission.sweep and replace(submission.sweep, key=f"{caller.user} {submission.key}")
    job = replace(job, submission=replace(submission, spec=spec, sweep=own))
    limit = state.inventory.max_gpus_of(caller.user)
    if limit is not None and job.shape.least_demand > limit * WHOLE:
        raise BadInput(f"{caller.user} may have {counted(limit, 'GPU')} at a time; ask for less")
    if problem := feasibility.why_impossible(state, job.shape):
        raise BadInput(problem)
    return job.submission


def _warnings(state: State, spec: JobSpec) -> list[str]:
    uses_python = spec.launcher is not Launcher.NONE or re.search(r"python|\.py\b", spec.run)
    if spec.has_image or spec.has_setup or not uses_python:
        return []
    if feasibility.why_never_rented(state, spec.shape):
        return []
    return [
        "this job has no image, and an instance has none of your Python packages; "
        "for it to burst, give it --image, --requirements, or a --setup that installs them"
    ]


def _with_gpus(spec: JobSpec, any_known: bool) -> JobSpec:
    """Without GPUs, the workers become that many processes on one machine."""
    spec = replace(spec, gpus=spec.gpus or GpuRequest((spec.ranks or 1) if any_known else 0))
    if spec.workers and not spec.shape.gpus.count:
        return replace(spec, workers=None, schedule=(), ranks=spec.workers[0])
    return spec


def _is_well_formed(submission: Submission) -> bool:
    spec = submission.spec
    least, most = spec.workers or (1, 1)
    paths = *submission.data, *spec.checkpoints, *spec.exclude, spec.metrics
    optional = spec.estimate, spec.time_limit, spec.trial, spec.deadline, spec.max_cost
    amounts = [spec.grace, spec.disk, spec.memory, spec.cpus, spec.retries, submission.size]
    amounts += filter(None, [*optional, spec.idle_limit])
    amounts += [data.size for data in submission.data.values()]
    commit = submission.revision.commit if submission.revision else ""
    stages = (data.key for data in submission.data.values() if data.origin is Origin.JOB)
    names = spec.name, submission.sweep.name if submission.sweep else spec.name
    return (
        0 < least <= most <= MAX_WORKERS
        and all(least <= workers <= most for _, workers in spec.schedule)
        and 0 < spec.nodes <= MAX_NODES
        and 0 < spec.keep <= 100
        and 0 <= spec.shape.gpus.count <= MAX_PER_NODE
        and LEAST_SHARE <= spec.shape.gpus.share <= WHOLE
        and 0 <= (spec.ranks or 0) <= MAX_WORKERS
        and all(0 <= amount < 1 << 62 for amount in amounts)
        and max(spec.estimate or 0, spec.deadline or 0) <= MAX_DURATION
        and all(re.fullmatch(r"job:[0-9]{1,18}", key) for key in stages)
        and all(map(is_inside, (*paths, *filter(None, [spec.build, spec.requirements]))))
        and all(0 < len(name) <= 100 and name.isprintable() for name in names)
        and all(name.isascii() and name.isidentifier() for name in (*spec.env, *spec.secrets))
        and re.fullmatch(r"[0-9a-f]{0,64}", commit) is not None
        and re.fullmatch(r"\w{1,64}", submission.key) is not None
        and re.fullmatch(r"[\w./:@-]*", spec.image or "", re.ASCII) is not None
    )
