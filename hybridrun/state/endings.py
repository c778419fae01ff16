"""How an attempt ended, and what that means for its job."""

from dataclasses import replace

from hybridrun.model.job import Attempt, End, Job, JobState, Node, Outcome, Renting
from hybridrun.model.machine import Link
from hybridrun.model.report import Cause, Failure
from hybridrun.model.site import LOCAL
from hybridrun.model.units import format_duration
from hybridrun.state import (
    delays,
    gpu_health,
    instances,
    machines,
    parts,
    pauses,
    rehearsal,
    resuming,
)
from hybridrun.state.capacity import could_hold
from hybridrun.state.core import State

MAX_STALLS = 5
"""A job that is cut short this often in a row, with no new checkpoint, is getting nowhere."""
MAX_FRUITLESS = 25
"""A preemption soon after the start says nothing against the job, and counts only towards this."""
_QUICK_HANGS = 3
"""So is a job that hangs this often in a row, each time after less work than its idle limit."""
_FAILURES = Outcome.FAILED, Outcome.STALLED


def end_attempt(state: State, job: Job, now: float) -> None:
    attempt = job.attempts[-1]
    outcome, reason = _judge(state, job, attempt)
    known = {snapshot for point in job.checkpoints for snapshot in point.snapshots}
    folder = parts.final_folder(attempt, known)
    attempt = replace(attempt, outcome=outcome, reason=reason, ended_at=now, folder=folder)
    job = job.with_last_attempt(attempt).with_files(transfer_error="")
    if attempt.saved_at is not None:
        job = job.with_recovery(stalls=0, early_preemptions=0)
    state.tell(job.id, f"attempt {attempt.number} ended: {reason.splitlines()[0]}")
    delays.count_attempt(state, job, now)
    excused = gpu_health.after_attempt(state, job, _first_failure(attempt), now)
    if not job.spec.interactive:
        job = excused or _sent_home(state, job, now) or resuming.after_end(state, job, now)
    if outcome is Outcome.FAILED:
        job = gpu_health.keeps_off(state, job)
    job = rehearsal.follow(state, job, now)
    for node in attempt.nodes:
        if node.machine in state.cloud.live:
            state.put(replace(state.cloud.live[node.machine], idle_since=now))

    match outcome:
        case Outcome.SUCCEEDED:
            end_job(state, job, End(JobState.SUCCEEDED, now, exit_code=0))
        case Outcome.CANCELLED:
            end_job(state, job, End(JobState.CANCELLED, now, reason))
        case Outcome.TIMED_OUT if job.spec.trial and attempt.running_since:
            end_job(state, job, End(JobState.SUCCEEDED, now, "its trial is over"))
        case Outcome.TIMED_OUT:
            end_job(state, job, End(JobState.FAILED, now, reason))
        case _ if job.spec.interactive and not _was_cut_short_before_it_ran(attempt):
            _end_interactive(state, job, attempt, now)
        case Outcome.FAILED:
            _retry_or_fail(state, job, attempt, now)
        case Outcome.STALLED:
            _restart_or_fail(state, job, attempt, now)
        case _:
            _resume_or_give_up(state, job, attempt, now)
    for node in attempt.nodes:
        machines.follow_inventory(state, node.machine, now)
    if attempt.stall:
        release_idle_instances(state, job.id, "its job stalled there", now)
    elif any(report.stranded for report in attempt.reports):
        release_idle_instances(state, job.id, "it cannot write to its store", now)


def release_idle_instances(state: State, job_id: int, reason: str, now: float) -> None:
    for instance in list(state.cloud.live.values()):
        is_idle = instance.id not in state.running.hosted and not instance.released
        if is_idle and instance.payer == job_id:
            instances.release(state, instance.id, reason, now)


def end_job(state: State, job: Job, end: End) -> None:
    """End the job, and release or cancel the jobs that were to come after it."""
    endings = [(job, end)]  # A list and not recursion, since the chain of jobs may be long.
    for ending, how in endings:
        done = replace(ending, end=how, renting=Renting())
        if done.files.transfer_error:
            done = done.with_files(transfer_error="")
        state.put(rehearsal.follow(state, done, how.at))
        state.progress.pop(done.id, None)
        state.tell(done.id, how.state.value)
        for later in [state.jobs[number] for number in state.queue.dependents.get(done.id, ())]:
            if how.state is JobState.SUCCEEDED:
                rest = tuple(number for number in later.waiting.after if number != done.id)
                state.put(later.with_waiting(after=rest, released_at=how.at))
            else:
                state.put(later.with_waiting(after=()))
                endings.append((later, _orphaned(done.id, how.state, how.at)))


def queue_after_others(state: State, job: Job, now: float) -> None:
    others = [state.jobs[number] for number in job.submission.after]
    for other in others:
        if other.ended and other.ended is not JobState.SUCCEEDED:
            end_job(state, job, _orphaned(other.id, other.ended, now))
            return
    state.put(job.with_waiting(after=tuple(other.id for other in others if not other.ended)))


def _orphaned(earlier: int, how: JobState, now: float) -> End:
    reason = f"it was to come after job {earlier}, which ended as {how.value}"
    return End(JobState.CANCELLED, now, reason)


def _judge(state: State, job: Job, attempt: Attempt) -> tuple[Outcome, str]:
    """An interruption outranks a failure, since ranks crash when a peer goes away."""
    if all(node.secured and node.secured.succeeded for node in attempt.nodes):
        return Outcome.SUCCEEDED, "succeeded"
    if job.cancelled:
        warnings = [report.detail for report in attempt.reports if report.detail]
        return Outcome.CANCELLED, "; ".join(["cancelled", *warnings])
    if attempt.stop is Cause.TIMED_OUT:
        limit = format_duration(job.spec.trial or job.spec.time_limit or 0)
        resume = f"hybridrun resume {job.id}"
        return Outcome.TIMED_OUT, f"it reached its time limit of {limit}; '{resume}' continues it"
    if attempt.stop is Cause.STALLED and attempt.stall:
        return Outcome.STALLED, attempt.stall.evidence
    for node in attempt.nodes:
        stop = node.report.stop if node.report else None
        instance = None if attempt.site == LOCAL else state.instances.find(node.machine)
        if stop is Cause.PREEMPTED:
            return Outcome.PREEMPTED, f"{node.machine} was preempted"
        if stop is Cause.LEASE_ENDED:
            return Outcome.LEASE_ENDED, f"the lease of {node.machine} ran out"
        if node.report and node.report.lost and instance and instance.reclaimed:
            return Outcome.PREEMPTED, f"{node.machine} was preempted without notice"
    # An agent makes way for a person by itself, and a peer's crash may be reported before that.
    if Cause.MOVED in (attempt.stop, *(report.stop for report in attempt.reports)):
        return Outcome.MOVED, attempt.why_moved or pauses.FOR_A_PERSON
    for node in attempt.nodes:
        if node.report and node.report.lost:
            why = node.report.detail
            return Outcome.LOST, f"{node.machine}: {why}" if why else f"{node.machine} was lost"
    failure = _first_failure(attempt)
    if failure is None:
        return Outcome.LOST, "its machine stopped it unasked"
    for report in attempt.reports:
        if failure.rank in report.last_lines:
            return Outcome.FAILED, f"{failure.message}\n{report.last_lines[failure.rank]}"
    return Outcome.FAILED, failure.message


def _first_failure(attempt: Attempt) -> Failure | None:
    failures = [report.failure for report in attempt.reports if report.failure]
    return attempt.failure or min(failures, key=lambda failure: failure.at, default=None)


def _sent_home(state: State, job: Job, now: float) -> Job | None:
    """If the instance was to blame for the failure, return the job waiting for a workstation."""
    attempt = job.attempts[-1]
    failure = _first_failure(attempt) if attempt.outcome is Outcome.FAILED else None
    if attempt.site == LOCAL or not (failure and failure.lack and resuming.is_early(attempt, now)):
        return None
    if not could_hold(state.capacity.whole, job.shape):
        return None
    state.tell(job.id, "a workstation may have what that instance lacked, so it waits for one")
    misfits = replace(job.misfits, failure=failure.message.partition("\n")[0])
    return replace(job.with_last_attempt(replace(attempt, excused=True)), misfits=misfits)


def _was_cut_short_before_it_ran(attempt: Attempt) -> bool:
    return attempt.outcome not in _FAILURES and not (attempt.running_since or attempt.saved_at)


def _end_interactive(state: State, job: Job, attempt: Attempt, now: float) -> None:
    """Only its user starts an interactive job again, since nobody may be at its terminal."""
    if attempt.outcome is Outcome.FAILED:
        failure = _first_failure(attempt)
        end = End(JobState.FAILED, now, attempt.reason, failure.exit_code if failure else None)
    else:
        get, resume = f"hybridrun get {job.id}", f"hybridrun resume {job.id}"
        advice = f"'{get}' fetches what it saved, and '{resume}' starts it again"
        end = End(JobState.FAILED, now, f"{attempt.reason}; {advice}")
    end_job(state, job, end)


def _retry_or_fail(state: State, job: Job, attempt: Attempt, now: float, advice: str = "") -> None:
    failure = _first_failure(attempt)
    counted = (past for past in job.attempts if past.started_at >= job.queued_at)
    failures = sum(past.outcome in _FAILURES and not past.excused for past in counted)
    if failures <= job.spec.retries:
        state.put(job)
        return
    exit_code = failure.exit_code if failure else None
    end_job(state, job, End(JobState.FAILED, now, attempt.reason + advice, exit_code))


def _restart_or_fail(state: State, job: Job, attempt: Attempt, now: float) -> None:
    """A restart cures most hangs, so a job that had saved gets one, unless it keeps hanging."""
    limits = state.inventory.idle_limits(job.spec)
    limit = limits.running or limits.transfers
    latest = [past for past in job.attempts[-_QUICK_HANGS:] if past.started_at >= job.queued_at]
    hangs = sum(past.outcome is Outcome.STALLED and past.work(now) < limit for past in latest)
    if _saved_before_its_stall(attempt) and hangs < _QUICK_HANGS:
        state.put(job.with_last_attempt(replace(attempt, excused=True)))
        return
    was_waiting = attempt.reports and not any(report.clean for report in attempt.reports)
    advice = "; if it is meant to wait so long, raise its 'idle_limit'" if was_waiting else ""
    _retry_or_fail(state, job, attempt, now, advice)


def _saved_before_its_stall(attempt: Attempt) -> bool:
    """A save that only answered the stop does not show that the job was getting anywhere."""
    assert attempt.stall is not None
    saves = [part for report in attempt.reports for part in report.parts if part.sequence]
    earlier = (save.sequence > 1 or save.written_at < attempt.stall.at for save in saves)
    return attempt.saved_at is not None and any(earlier)


def _survivors(state: State, job: Job, attempt: Attempt) -> tuple[Node, ...]:
    """Return the nodes with which an elastic job can carry on, ahead of any job that waits."""
    nodes = []
    for node, machine in ((node, state.machines[node.machine]) for node in attempt.nodes):
        gpus = tuple(gpu for gpu in node.gpus if gpu not in machine.unavailable_gpus)
        if gpus and machine.link is Link.UP and not machine.unavailable:
            nodes.append(Node(node.machine, gpus, node.cpus, node.memory))
    return tuple(nodes) if sum(len(node.gpus) for node in nodes) >= job.shape.least_gpus else ()


def _resume_or_give_up(state: State, job: Job, attempt: Attempt, now: float) -> None:
    reserved = job.waiting.reserved
    harmless = attempt.outcome is Outcome.MOVED and (
        reserved or job.spec.preemptible or not attempt.running_since
    )
    if job.spec.is_elastic and attempt.site == LOCAL and not reserved:
        job = job.with_waiting(reserved=_survivors(state, job, attempt))
    is_bad_luck = attempt.outcome is Outcome.PREEMPTED and resuming.is_early(attempt, now)
    if is_bad_luck:
        job = job.with_recovery(early_preemptions=job.recovery.early_preemptions + 1)
    elif attempt.saved_at is None and attempt.delivered and not harmless:
        job = job.with_recovery(stalls=job.recovery.stalls + 1)
    count = job.recovery.stalls + job.recovery.early_preemptions
    if job.recovery.stalls < MAX_STALLS and count < MAX_FRUITLESS:
        state.put(job)
        return
    advice = "save one more often, where the job's 'checkpoints' patterns find it"
    reason = (
        f"{count} attempts in a row were cut short with no new checkpoint "
        f"(the last: {attempt.reason}); {'try --market on-demand' if is_bad_luck else advice}"
    )
    end_job(state, job, End(JobState.FAILED, now, reason))
