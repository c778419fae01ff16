"""A job's arrival, its time in the queue, and its cancellation."""

from dataclasses import replace

from hybridrun.model.data import Supplies
from hybridrun.model.job import End, Files, Job, JobState, Try
from hybridrun.model.report import Cause, Failure
from hybridrun.model.spec import Burst, JobSpec, Submission
from hybridrun.state import attempts, checkpoints, endings, pauses, resuming, retention
from hybridrun.state.core import State


def submit(state: State, user: str, submission: Submission, by_admin: bool, now: float) -> None:
    if state.job_with_key(submission.key) is None:
        job = Job(state.last_job + 1, user, submission, now, by_admin=by_admin)
        state.tell(job.id, f"submitted by {user}")
        endings.queue_after_others(state, job, now)


def prioritise(state: State, job_id: int, priority: int, by_admin: bool) -> None:
    state.put(replace(state.jobs[job_id].with_spec(priority=priority), by_admin=by_admin))
    state.tell(job_id, f"given priority {priority}")


def forecast(state: State, job_id: int, bursts_at: float, expected_end: float) -> None:
    job = state.jobs[job_id].with_waiting(bursts_at=bursts_at, reserved=())
    state.put(replace(job, expected_end=expected_end))


def cancel(state: State, job_id: int, user: str | None, now: float) -> None:
    job = state.jobs[job_id]
    if job.ended or job.cancelled:
        return
    job = replace(job, cancelled=True)
    if user:
        state.tell(job_id, f"{user} asked to cancel it")
    if job.attempt:
        state.tell(job_id, "told to stop: cancelled")
        attempt = pauses.before_cancel(state, job, job.attempt)
        attempts.update(state, job, replace(attempt, stop=Cause.CANCELLED), now)
    else:
        endings.end_job(state, job, End(JobState.CANCELLED, now, "cancelled"))


def burst_now(state: State, job_id: int) -> None:
    job = state.jobs[job_id]
    if not job.ended and job.spec.burst is Burst.AUTO:
        state.put(job.with_spec(burst=Burst.NOW).with_waiting(bursts_at=None))
        state.tell(job_id, "told to burst now")


def bar_type(state: State, job_id: int, instance_type: str) -> None:
    job = state.jobs[job_id]
    types = (*job.misfits.types, instance_type)
    state.put(replace(job, misfits=replace(job.misfits, types=types)))
    state.tell(job_id, f"it will rent no other {instance_type}")


def resume(
    state: State, job_id: int, submission: Submission, label: str | None, by_admin: bool, now: float
) -> None:
    old = state.jobs[job_id]
    if not old.ended or old.files.expired or state.job_with_key(submission.key):
        return
    job = Job(job_id, old.user, submission, old.submitted_at, old.attempts, old.checkpoints)
    files = Files(brought_home=old.files.brought_home)
    job = replace(job, files=files, spent=old.spent, resumed_at=now, by_admin=by_admin)
    if (submission.code, submission.spec.restore) == (old.submission.code, old.spec.restore):
        job = replace(job, recovery=replace(old.recovery, step=Try.FIRST, chosen=None))
        job = job.with_recovery(stalls=0, early_preemptions=0)
    # A job that never saved may have failed because of its image, which the user has since fixed.
    if old.checkpoints and submission.image_source == old.submission.image_source:
        job = replace(job, image=old.image)
    if chosen := checkpoints.labels(job).get(label or ""):
        job = checkpoints.go_back(job, chosen, "an earlier one was chosen")
        job = job.with_recovery(chosen=chosen.path)
    has_new_code = submission.code != old.submission.code
    state.tell(job_id, "resumed with new code" if has_new_code else "resumed")
    endings.queue_after_others(state, job, now)


def stand_in(job_id: int, why: str, now: float) -> Job:
    """Return an ended job that takes the place of one which the scheduler cannot handle."""
    end = End(JobState.FAILED, now, f"job {job_id} is set aside, and nothing is deleted: {why}")
    submission = Submission(f"set aside {job_id}", JobSpec("", name="unknown"), code="")
    return Job(job_id, "unknown", submission, now, files=Files(expired=True), end=end)


def set_aside(state: State, replacement: Job) -> None:
    """End a job with no further look at it. The agents stop whatever it still has running."""
    assert replacement.end is not None
    endings.end_job(state, replacement, replacement.end)


def want_upload(state: State, job_id: int, store: str) -> None:
    # An error with the last store would have the job leave this one too, before it was tried.
    job = state.jobs[job_id].with_files(transfer_error="")
    state.put(job.with_renting(store=store, uploaded=False))
    cluster = state.inventory.free_site_of(store)
    state.tell(job_id, f"sending its files to {cluster or 'the bucket, to burst'}")


def uploaded(state: State, job_id: int, store: str, supplies: Supplies) -> None:
    job = state.jobs[job_id]
    if job.is_uploading and job.renting.store == store:
        job = job.with_files(supplies=job.files.supplies | supplies, transfer_error="")
        state.put(job.with_renting(uploaded=True))
        state.progress.pop(job_id, None)


def transfer_failed(state: State, job_id: int, problem: str) -> None:
    job = state.jobs[job_id]
    if not job.ended and job.files.transfer_error != problem:
        state.put(job.with_files(transfer_error=problem))


def inputs_damaged(
    state: State, job_id: int, problem: str, snapshot: str | None, now: float
) -> None:
    job = state.jobs[job_id]
    if job.ended or (job.attempt and job.attempt.delivered):
        return
    spoiled = job.resume_point
    sound = tuple(point for point in job.checkpoints if snapshot not in point.snapshots)
    repaired = replace(job, checkpoints=sound)
    if spoiled and spoiled not in sound and repaired.resume_point:
        name = checkpoints.name_of(spoiled)
        state.tell(job_id, f"{name} is damaged, so the one before is used: {problem}")
        job = retention.without_layers(repaired, lambda layer: layer.snapshot == snapshot)
        if job.attempt:
            job = job.with_last_attempt(resuming.with_origin(job, job.attempt))
        state.put(job)
    elif job.state is JobState.QUEUED:
        endings.end_job(state, job, End(JobState.FAILED, now, problem))
    elif job.attempt:
        failed = replace(job.attempt, stop=Cause.BROKEN, failure=Failure(problem, now))
        attempts.update(state, job, failed, now)
