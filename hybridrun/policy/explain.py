"""Why a job is in its state, from the same code that decides it."""

from hybridrun.model.cloud import Rental
from hybridrun.model.job import Attempt, Job, Upload
from hybridrun.model.machine import Link
from hybridrun.model.report import Cause, Phase
from hybridrun.model.spec import Shape
from hybridrun.model.units import counted, format_duration
from hybridrun.policy import burst, fitness, locality
from hybridrun.policy.placement import Room
from hybridrun.policy.shopping import Hold, Shop
from hybridrun.state import checkpoints
from hybridrun.state.core import State

_STOPPING = {
    Cause.CANCELLED: "cancelled",
    Cause.PREEMPTED: "preempted; saving a checkpoint",
    Cause.LEASE_ENDED: "its lease is ending; saving a checkpoint",
    Cause.MOVED: "saving a checkpoint",
    Cause.BROKEN: "a rank has failed or gone",
}


def explain(shop: Shop, job: Job) -> str:
    state = shop.state
    if job.ended:
        return job.reason
    if job.attempt:
        return _progress(state, job, job.attempt)
    if job.rental:
        return _renting(state, job, state.rentals[job.rental])
    if impossible := shop.once(fitness.why_impossible, job.shape):
        return impossible
    verdict = burst.judge(shop, job)
    if not isinstance(verdict, Hold) and job.upload is Upload.WANTED:
        return job.trouble or f"sending its files to the bucket{_how_far(state, job)}"
    reasons = [_kept_from_its_files(shop, job.shape) or shop.once(_at_home, job.shape)]
    if isinstance(verdict, Hold) and state.inventory.cloud.aws:
        reasons.append(verdict.reason)
    return "; ".join(dict.fromkeys(reasons))


def warning(state: State, job: Job, now: float) -> str:
    """Why more of a job's work is at risk than its user may think."""
    attempt = job.attempts[-1] if job.attempts else None
    if attempt is None or job.expired:
        return ""
    if skipped := next((report.skipped for report in attempt.reports if report.skipped), None):
        return skipped
    if attempt.outcome or not any(report.phase is Phase.RUNNING for report in attempt.reports):
        return ""
    timeouts = state.inventory.timeouts
    if len(attempt.nodes) > 1 and (
        why := checkpoints.why_not_whole(attempt, now - 10 * timeouts.settle)
    ):
        return why
    if is_overdue(state, attempt, now):
        where = "" if attempt.saved_at else f"; none matches {', '.join(job.spec.checkpoints)}"
        return f"no checkpoint for over {format_duration(timeouts.checkpoint)}{where}"
    return ""


def is_overdue(state: State, attempt: Attempt, now: float) -> bool:
    unsaved = now - max(attempt.saved_at or 0, attempt.running_since or now)
    return unsaved > state.inventory.timeouts.checkpoint


def _how_far(state: State, job: Job) -> str:
    return f" ({progress})" if (progress := state.progress.get(job.id)) else ""


def _kept_from_its_files(shop: Shop, shape: Shape) -> str | None:
    """If there are GPUs enough for it."""
    if not (shape.data or shape.bulk):
        return None
    up = (
        each
        for name in shop.state.workstations
        if (each := shop.state.machines[name]).link is Link.UP
    )
    free = [each for each in up if Room.free(shop.state, each).node_for(shape)]
    if len(free) < shape.nodes:
        return None
    return next(
        filter(None, (locality.obstacle(shop.state, shape, m, shop.now) for m in free)), None
    )


def _renting(state: State, job: Job, rental: Rental) -> str:
    if not rental.answered and (setback := state.setbacks.of_whole_site(rental.site)):
        return f"asking {rental.site} again: {setback.problem.message}"
    for instance in state.live.values():
        seen = state.machines[instance.id].hardware
        if instance.rental == rental.token and seen and job.spec.image and seen.docker_problem:
            return f"waiting for Docker on {instance.id}: {seen.docker_problem}"
    what = counted(rental.count, f"{rental.terms.market.value} instance")
    return f"waiting for {what} to boot in {rental.site}"


def _at_home(state: State, shape: Shape) -> str:
    if fitness.fits_reachable_machines(state, shape):
        wanted = shape.gpus.in_words() if shape.gpus.count else "a CPU"
        where = f" on each of {shape.nodes} machines" if shape.nodes > 1 else ""
        seen = ((name, state.machines[name].hardware) for name in state.workstations)
        faults = [f"{name} is resting: {each.fault}" for name, each in seen if each and each.fault]
        return "; ".join([f"waiting for {wanted}{where}", *faults[:1]])
    if not fitness.may_fit_at_home(state, shape):
        return "fits no workstation"
    return _silence(state, list(state.workstations)) or "connecting to the workstations"


def _progress(state: State, job: Job, attempt: Attempt) -> str:
    silence = _silence(state, [node.machine for node in attempt.nodes if not node.over])
    details = [report.detail for report in attempt.reports if report.detail]
    if attempt.stop:
        return "; ".join(
            filter(None, [attempt.why_moved, _STOPPING[attempt.stop], silence or job.trouble])
        )
    if silence or job.trouble:
        return silence or job.trouble
    if not attempt.delivered:
        return f"sending its files{_how_far(state, job)}"
    return details[0] if details else ""


def _silence(state: State, names: list[str]) -> str:
    silent = [each for name in names if (each := state.machines[name]).link is Link.UNREACHABLE]
    if not silent:
        return ""
    others = f" (and {len(silent) - 1} more)" if len(silent) > 1 else ""
    return f"{silent[0].name}{others} is unreachable: {silent[0].problem}"
