"""When a waiting job rents instances."""

import math
from collections.abc import Iterator

from hybridrun.model.job import Cohort, Job, Upload
from hybridrun.model.spec import Burst, Market, Shape
from hybridrun.model.units import counted, format_clock
from hybridrun.policy import deadline, elastic, fitness, locality, patience, turns
from hybridrun.policy.plan import Plan
from hybridrun.policy.shopping import Choice, Hold, Shop
from hybridrun.state.actions import Move, UploadInputs
from hybridrun.state.core import State
from hybridrun.wire.replies import BURSTS_AT

MAX_FAILED_BOOTS = 3
_A_LITTLE_LATE = 1.0


def rent_for_waiting_jobs(state: State, plan: Plan) -> None:
    """Move the first job that may burst one step on: its files go first, then money."""
    if state.inventory.cloud.aws is None:
        return
    shop, uploading = Shop(state, plan.now), 0
    for cohort in turns.in_order(state, plan.now):
        for job in done_waiting(shop, cohort, plan):
            verdict = judge(shop, job, promised=uploading)
            if isinstance(verdict, Hold):
                if verdict.until is not None:
                    plan.due(verdict.until)
                if verdict.personal or cohort.races_deadline:
                    continue
                break  # The other jobs of this cohort are held for the same reason.
            if job.upload is Upload.WANTED:
                uploading += verdict.count
                continue
            plan.actions.append(
                verdict.for_job(job) if job.upload is Upload.DONE else UploadInputs(job.id)
            )
            return


def rent_spot_again(state: State, plan: Plan) -> None:
    """For a job that went on-demand for its deadline. It moves once the instances are ready."""
    shop = Shop(state, plan.now)
    for job in (state.jobs[number] for number in sorted(state.on_demand)):
        if not (job.rental or job.failed_boots) and deadline.wants_spot_again(state, job, plan.now):
            verdict = _full(shop, shop.shape(job).nodes) or shop.choose_in(job, Market.SPOT)
            if isinstance(verdict, Choice):
                plan.actions.append(verdict.for_job(job))
                return
            if verdict.until is not None:
                plan.due(verdict.until)


def rent_to_grow(state: State, plan: Plan) -> None:
    """After the jobs that wait, and after its instances' spare GPUs."""
    shop = Shop(state, plan.now)
    for job in elastic.in_the_cloud(state) if state.elastic else ():
        attempt, (_, most) = job.attempts[-1], turns.allowed_shape(state, job).workers or (0, 0)
        instance = state.live.get(attempt.nodes[0].machine)
        if job.rental or job.failed_boots or instance is None:
            continue
        spare = sum(len(state.free_gpus(state.machines[node.machine])) for node in attempt.nodes)
        held, each = min(most, attempt.gpus + spare), instance.offer.gpus
        if elastic.is_worth_growing(state, job, held, plan):
            plan.actions.append(Move(job.id, f"growing from {attempt.gpus} to {held} workers"))
            return
        count = min((most - held) // each, shop.room)
        grown = held + count * each
        if count > 0 and elastic.is_worth_growing(state, job, grown, plan, state.account.boot_time):
            verdict = shop.more_like(job, instance, count)
            if isinstance(verdict, Choice):
                plan.actions.append(verdict.for_job(job))
                return
            plan.due(verdict.until or math.inf)


def done_waiting(shop: Shop, cohort: Cohort, plan: Plan) -> Iterator[Job]:
    waits = waits_for_home(shop.state, cohort.shape)
    for bursts_at, number in () if isinstance(waits, Hold) else shop.state.waits.get(cohort, ()):
        if waits and not plan.due(bursts_at):
            return
        job = shop.state.jobs[number]
        opening = _opening_for(shop, job) if waits else None
        if job.rental or number in shop.once(elastic.awaited):
            continue
        if opening is None or plan.due(opening.at + _A_LITTLE_LATE):
            yield job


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
    return held or _full(shop, shop.shape(job).nodes + promised) or shop.choose(job)


def wait_for_sweep(shop: Shop, job: Job) -> Hold | None:
    until = turns.on_trial_until(shop.state, job, shop.now)
    return Hold("its sweep rents more once one job has worked", until) if until else None


def wait_for_data(shop: Shop, job: Job) -> Hold | None:
    """An instance's disk is sized by it."""
    reasons = (locality.why_unreadable(shop.state, data) for data in job.shape.data)
    return next((Hold(reason) for reason in reasons if reason), None)


def wait_for_home(shop: Shop, job: Job) -> Hold | None:
    waits = shop.once(waits_for_home, job.shape)
    if isinstance(waits, Hold):
        return waits
    state, now = shop.state, shop.now
    if waits and job.bursts_at is not None and now < job.bursts_at:
        return Hold(
            f"{BURSTS_AT}{format_clock(job.bursts_at, now, state.utc_offset)}", job.bursts_at
        )
    if waits and (opening := _opening_for(shop, job)):
        why = f"{opening.machine} should free up before an instance could boot"
        return Hold(why, opening.at, personal=True)
    return None


def _opening_for(shop: Shop, job: Job) -> patience.Opening | None:
    opening = shop.once(patience.starting_soon, shop.now).get(job.id)
    in_time = opening and opening.at < deadline.waits_until(shop.state, job, shop.now)
    return opening if in_time else None


def waits_for_home(state: State, shape: Shape) -> Hold | bool:
    """True if for a while, and a Hold if until further notice."""
    if fitness.is_connecting(state):
        return Hold("connecting to the workstations")
    if shape.burst is Burst.NOW or not fitness.may_fit_at_home(state, shape):
        return False
    if state.all_silent():
        return Hold("no workstation answers, so the fault may be ours and nothing is rented")
    return True


def _full(shop: Shop, wanted: int) -> Hold | None:
    aws = shop.state.inventory.cloud.aws
    if aws and wanted > shop.room:
        return Hold(f"cloud.aws.max_instances allows {counted(aws.max_instances, 'instance')}")
    return None
