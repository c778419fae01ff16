"""When a waiting job rents instances, and which."""

import heapq
from dataclasses import dataclass

from hybridrun.model.cloud import Offer
from hybridrun.model.job import Job, Upload
from hybridrun.model.machine import Link
from hybridrun.model.spec import Burst
from hybridrun.model.units import DOLLAR, counted, format_dollars, format_duration
from hybridrun.policy import fitness
from hybridrun.policy.plan import Plan
from hybridrun.state import ledger
from hybridrun.state.actions import Rent, UploadInputs
from hybridrun.state.core import State

MAX_FAILED_BOOTS = 3
PRICE_SPREAD = 1.5
"""The provider may pick an offer this much dearer than the cheapest, for its better capacity."""
MAX_OFFERS = 50
_BUDGET_RECHECK = 60.0


@dataclass(frozen=True)
class Hold:
    """Why a job does not rent now."""

    reason: str
    until: float | None = None


def rent_for_waiting_jobs(state: State, plan: Plan) -> None:
    """Move the oldest job that may burst one step on: its files go first, then money."""
    aws = state.inventory.cloud.aws
    if aws is None:
        return
    uploading = 0
    for shape, bucket in sorted(state.queue.items(), key=lambda item: item[1][0]):
        for job in (state.jobs[job_id] for job_id in bucket):
            if job.rental or job.failed_boots >= MAX_FAILED_BOOTS:
                continue
            verdict = judge(state, job, plan.now, promised=uploading)
            if isinstance(verdict, Hold):
                if verdict.until is not None:
                    plan.due(verdict.until)
                break  # The younger jobs of this shape are held for the same reason.
            if job.upload is Upload.WANTED:
                uploading += shape.nodes
                continue
            rent = Rent(job.id, verdict, plan.now + aws.lease)
            plan.actions.append(rent if job.upload is Upload.DONE else UploadInputs(job.id))
            return


def judge(state: State, job: Job, now: float, promised: int = 0) -> Hold | tuple[Offer, ...]:
    """The offers to rent from, or why not. `promised` instances are kept for other jobs."""
    shape, aws = job.spec.shape, state.inventory.cloud.aws
    if never := fitness.why_never_rented(state, shape):
        return Hold(never)
    assert aws is not None
    if job.failed_boots >= MAX_FAILED_BOOTS:
        return Hold(f"{job.failed_boots} instances were of no use, so it rents no more")
    if hold := _wait_for_home(state, job, now):
        return hold
    rented = len(state.live) + sum(rental.count for rental in state.launching.values())
    if rented + promised + shape.nodes > aws.max_instances:
        return Hold(f"cloud.aws.max_instances allows {counted(aws.max_instances, 'instance')}")

    paused = {site: each for site, each in state.setbacks.items() if each.until > now}
    offers = [offer for offer in fitness.offers_for(state, shape.gpus) if offer.site not in paused]
    if not offers and paused:
        site, setback = min(paused.items(), key=lambda item: item[1].until)
        return Hold(f"{site}: {setback.reason}", setback.until)
    if not offers:
        return Hold("looking up prices")
    return _affordable(state, offers, shape.nodes, aws.lease, now)


def _wait_for_home(state: State, job: Job, now: float) -> Hold | None:
    if any(state.machines[name].link is Link.CONNECTING for name in state.workstations):
        return Hold("connecting to the workstations")
    if job.spec.burst is Burst.NOW or not fitness.may_fit_at_home(state, job.spec.shape):
        return None
    if state.all_silent():
        return Hold("no workstation answers, so the fault may be ours and nothing is rented")
    due = job.submitted_at + state.inventory.burst.max_wait
    return Hold(f"bursts in {format_duration(due - now)}", due) if now < due else None


def _affordable(
    state: State, offers: list[Offer], count: int, lease: float, now: float
) -> Hold | tuple[Offer, ...]:
    left = ledger.left(state, now) or 0
    needs = {offer: count * ledger.reservation(offer.ceiling, lease) for offer in offers}
    within = [offer for offer in offers if needs[offer] <= left]
    if not within:
        has, least = (format_dollars(max(0, each) / DOLLAR) for each in (left, min(needs.values())))
        return Hold(f"the budget has {has} left, and a lease needs {least}", now + _BUDGET_RECHECK)
    best = min(within, key=lambda offer: offer.price)
    near = (o for o in within if o.site == best.site and o.price <= best.price * PRICE_SPREAD)
    return tuple(heapq.nsmallest(MAX_OFFERS, near, key=lambda offer: offer.price))
