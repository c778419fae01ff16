"""Giving an attempt its job's folder, checking that it resumed, and what to try if it fails."""

from dataclasses import replace

from hybridrun.model.folder import CHECKPOINT_ROLES, Role, total_size
from hybridrun.model.job import Attempt, Job, Outcome, Try
from hybridrun.model.report import Lack
from hybridrun.model.spec import Restore
from hybridrun.model.units import format_size
from hybridrun.state import checkpoints
from hybridrun.state.core import State

AT_ONCE = 300.0
"""A job that fails this soon after it resumed may have failed because of what it was given."""

_WITH_LESS = (Try.CHECKPOINTS_ALONE, Try.EARLIER_POINT, Try.AFRESH)
_NEXT_TRY = {
    Try.AGAIN: "trying once more with the same folder",
    Try.CHECKPOINTS_ALONE: "trying its checkpoint files alone",
    Try.EARLIER_POINT: "trying the one before",
    Try.AFRESH: "it never read that file, so it starts afresh",
}


def with_origin(job: Job, attempt: Attempt) -> Attempt:
    """Return the attempt with the resume point and the layers that it is to start from."""
    origin = None if job.recovery.step is Try.AFRESH else job.resume_point
    return replace(attempt, origin=origin, resume=job.to_restore, folder=job.to_restore)


def tell_what_is_lacking(state: State, job: Job, attempt: Attempt) -> None:
    old = [layer for layer in checkpoints.not_given(attempt) if layer.role is Role.OLD]
    if old and job.spec.restore is not Restore.CHECKPOINTS:
        size = format_size(total_size(old))
        state.tell(job.id, f"{size} of old checkpoints stay behind, and are still in its results")
    if attempt.origin and attempt.origin.missing:
        state.tell(job.id, f"it resumes without {', '.join(attempt.origin.missing)}")


def check(state: State, job: Job, attempt: Attempt, has_saved: bool) -> tuple[Job, Attempt]:
    """Record whether the attempt read its checkpoint, once its nodes can tell."""
    origin, answers = attempt.origin, {report.read_checkpoint for report in attempt.reports}
    if origin is None or attempt.read_checkpoint is not None:
        return job, attempt
    if True in answers:
        return job, replace(attempt, read_checkpoint=True)
    if False in answers and (has_saved or all(report.succeeded for report in attempt.reports)):
        state.tell(job.id, f"attempt {attempt.number} did not read {origin.path}, which is kept")
        pinned = checkpoints.changed(job, origin, pinned=True)
        return pinned, replace(attempt, read_checkpoint=False)
    return job, attempt


def went_on(state: State, job: Job, attempt: Attempt) -> Job:
    """The attempt has got past its start, so the way in which it was resumed works."""
    recovery = job.recovery
    if recovery.step is Try.FIRST:
        return job
    if recovery.step is Try.CHECKPOINTS_ALONE and attempt.read_checkpoint:
        state.tell(job.id, "it needs a fresh folder, so it will be given only its checkpoint files")
        recovery = replace(recovery, needs_fresh_folder=True)
    return replace(job, recovery=replace(recovery, step=Try.FIRST))


def is_early(attempt: Attempt, now: float) -> bool:
    return attempt.saved_at is None and now - (attempt.running_since or now) < AT_ONCE


def after_end(state: State, job: Job, now: float) -> Job:
    """Decide how the job resumes next. An attempt that is `excused` uses up no retry."""
    attempt = job.attempts[-1]
    at_once = is_early(attempt, now)
    if attempt.outcome is not Outcome.FAILED:
        has_worked = not at_once or attempt.read_checkpoint or attempt.outcome is Outcome.SUCCEEDED
        return went_on(state, job, attempt) if has_worked else job
    failures = (attempt.failure, *(report.failure for report in attempt.reports))
    if not any(f and (f.exit_code or f.rank is not None) for f in failures):
        return job  # The script did not fail: its image or its files did.
    if (
        any(f and f.lack is Lack.DISK_SPACE for f in failures)
        and job.recovery.step is not Try.FIRST
    ):
        return job  # A full disk says nothing against the folder, so it is not tried with less.
    lacked_old = _lacked_old_checkpoints(job, attempt)
    if lacked_old:
        state.tell(job.id, "it failed without its old checkpoints, so it is given them all")
        job = job.with_recovery(needs_old_checkpoints=True)
    if not at_once:
        return _with_verdict(went_on(state, job, attempt), excused=lacked_old)
    if job.recovery.step is not Try.FIRST and any(f and f.disk_was_full for f in failures):
        # Its resume point is not to blame, and giving it less or an older one would lose work.
        return _with_verdict(job, excused=lacked_old, dead_end=job.recovery.step in _WITH_LESS)
    return _next_try(state, job, attempt)


def _next_try(state: State, job: Job, attempt: Attempt) -> Job:
    tried, origin = job.recovery.step, attempt.origin
    if origin is None and tried is not Try.AFRESH:
        return job
    order = list(Try)
    untried = order[order.index(tried) + 1 :]
    step = next((step for step in untried if _could_help(job, attempt, step)), Try.EXHAUSTED)
    job = checkpoints.without_doubt(job.with_recovery(step=step))
    if origin and step in _NEXT_TRY:
        name = checkpoints.name_of(origin)
        state.tell(job.id, f"it failed at once when it resumed from {name}; {_NEXT_TRY[step]}")
    if origin and step is Try.EARLIER_POINT and (earlier := checkpoints.before(job, origin)):
        job = checkpoints.go_back(job, earlier, checkpoints.DOUBTED)
    return _with_verdict(job, excused=step is not Try.EXHAUSTED, dead_end=tried in _WITH_LESS)


def _could_help(job: Job, attempt: Attempt, step: Try) -> bool:
    origin = attempt.origin
    if origin is None:
        return False
    match step:
        case Try.AGAIN:
            return True
        case Try.CHECKPOINTS_ALONE:
            has_more = any(layer.role not in CHECKPOINT_ROLES for layer in attempt.resume)
            return has_more and job.spec.restore is None
        case Try.EARLIER_POINT:
            return not job.recovery.chosen and checkpoints.before(job, origin) is not None
        case Try.AFRESH:  # Release 0.1.0 restored nothing for such a job.
            was_asked_for = job.recovery.chosen or job.spec.restore is Restore.FOLDER
            return not (was_asked_for or job.trusts(origin))
    return False


def _lacked_old_checkpoints(job: Job, attempt: Attempt) -> bool:
    left_behind = any(layer.role is Role.OLD for layer in checkpoints.not_given(attempt))
    return left_behind and job.spec.restore is not Restore.CHECKPOINTS


def _with_verdict(job: Job, excused: bool, dead_end: bool = False) -> Job:
    return job.with_last_attempt(replace(job.attempts[-1], excused=excused, dead_end=dead_end))
