"""When a waiting job rents instances."""

from hybridrun.model.job import Job, Upload
from hybridrun.model.spec import Burst, Shape
from hybridrun.model.units import counted, format_roughly
from hybridrun.policy import fitness, locality, turns
from hybridrun.policy.plan import Plan
from hybridrun.policy.shopping import Choice, Hold, Shop
from hybridrun.state.actions import Rent, UploadInputs
from hybridrun.state.core import State

MAX_FAILED_BOOTS = 3


def rent_for_waiting_jobs(state: State, plan: Plan) -> None:
    """Move the first job that may burst one step on: its files go first, then money."""
    if state.inventory.cloud.aws is None:
        return
    shop, uploading = Shop(state, plan.now), 0
    for jobs in turns.in_order(state, plan.now):
        for job in (state.jobs[job_id] for job_id in jobs):
            if job.rental:
                continue
            verdict = judge(shop, job, promised=uploading)
            if isinstance(verdict, Hold):
                if verdict.until is not None:
                    plan.due(verdict.until)
                if verdict.personal:
                    continue
                break  # The younger jobs of this cohort are held for the same reason.
            if job.upload is Upload.WANTED:
                uploading += verdict.count
                continue
            rent = Rent(job.id, verdict.offers, verdict.terms, verdict.count, verdict.lease_until)
            plan.actions.append(rent if job.upload is Upload.DONE else UploadInputs(job.id))
            return


def judge(shop: Shop, job: Job, promised: int = 0) -> Choice | Hold:
    """What to rent now, or why not. `promised` instances are kept for other jobs."""
    state = shop.state
    if never := shop.once(fitness.why_never_rented, job.shape):
        return Hold(never)
    if why := turns.why_held(state, job):
        return Hold(why)
    if len(job.failed_boots) >= MAX_FAILED_BOOTS:
        reason = (
            f"{len(job.failed_boots)} instances were of no use (the last: {job.failed_boots[-1]}); "
            "check cloud.aws.ssh_from, then run 'hybridrun doctor' to try again"
        )
        return Hold(reason, personal=True)
    held = wait_for_home(shop, job) or wait_for_data(shop, job) or wait_for_sweep(shop, job)
    return held or _full(state, shop.shape(job).nodes + promised) or shop.choose(job)


def wait_for_sweep(shop: Shop, job: Job) -> Hold | None:
    until = turns.on_trial_until(shop.state, job, shop.now)
    return Hold("its sweep rents more once one job has worked", until) if until else None


def wait_for_data(shop: Shop, job: Job) -> Hold | None:
    """An instance's disk is sized by it."""
    reasons = (locality.why_unreadable(shop.state, data) for data in job.shape.data)
    return next((Hold(reason) for reason in reasons if reason), None)


def wait_for_home(shop: Shop, job: Job) -> Hold | None:
    waits = shop.once(_waits_for_home, job.shape)
    if isinstance(waits, Hold):
        return waits
    due = job.queued_at + shop.state.inventory.burst.max_wait
    if waits and shop.now < due:
        return Hold(f"bursts in {format_roughly(due - shop.now)}", due)
    return None


def _waits_for_home(state: State, shape: Shape) -> Hold | bool:
    """True if for a while, and a Hold if until further notice."""
    if fitness.is_connecting(state):
        return Hold("connecting to the workstations")
    if shape.burst is Burst.NOW or not fitness.may_fit_at_home(state, shape):
        return False
    if state.all_silent():
        return Hold("no workstation answers, so the fault may be ours and nothing is rented")
    return True


def _full(state: State, wanted: int) -> Hold | None:
    aws = state.inventory.cloud.aws
    rented = len(state.live) + sum(rental.count for rental in state.launching.values())
    if aws and rented + wanted > aws.max_instances:
        return Hold(f"cloud.aws.max_instances allows {counted(aws.max_instances, 'instance')}")
    return None
