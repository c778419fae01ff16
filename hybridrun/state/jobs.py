"""A job's arrival, its time in the queue, and its cancellation."""

from dataclasses import replace

from hybridrun.model.job import Job, JobState, Upload
from hybridrun.model.report import Cause, Failure
from hybridrun.model.spec import Burst, Submission
from hybridrun.state import attempts, endings
from hybridrun.state.core import State


def submit(state: State, user: str, submission: Submission, now: float) -> None:
    if submission.key not in state.job_by_key:
        job = Job(state.last_job + 1, user, submission, now)
        state.put(job)
        state.tell(job.id, f"submitted by {user}")


def cancel(state: State, job_id: int, now: float) -> None:
    job = state.jobs[job_id]
    if job.ended or job.cancelled:
        return
    job = replace(job, cancelled=True)
    if job.attempt:
        state.tell(job_id, "told to stop: cancelled")
        attempts.update(state, job, replace(job.attempt, stop=Cause.CANCELLED), now)
    else:
        endings.end_job(state, job, JobState.CANCELLED, "cancelled", now)


def burst_now(state: State, job_id: int) -> None:
    job = state.jobs[job_id]
    if not job.ended and job.spec.burst is Burst.AUTO:
        state.put(job.with_spec(burst=Burst.NOW))
        state.tell(job_id, "told to burst now")


def want_upload(state: State, job_id: int) -> None:
    state.put(replace(state.jobs[job_id], upload=Upload.WANTED))
    state.tell(job_id, "sending its files to the bucket, to burst")


def uploaded(state: State, job_id: int) -> None:
    if job_id in state.uploading:
        state.put(replace(state.jobs[job_id], upload=Upload.DONE, trouble=""))


def transfer_failed(state: State, job_id: int, problem: str) -> None:
    job = state.jobs[job_id]
    if not job.ended and job.trouble != problem:
        state.put(replace(job, trouble=problem))


def inputs_damaged(state: State, job_id: int, problem: str, now: float) -> None:
    job = state.jobs[job_id]
    if job.state is JobState.QUEUED:
        endings.end_job(state, job, JobState.FAILED, problem, now)
    elif job.attempt and not job.attempt.delivered:
        failed = replace(job.attempt, stop=Cause.BROKEN, failure=Failure(problem, now))
        attempts.update(state, job, failed, now)
