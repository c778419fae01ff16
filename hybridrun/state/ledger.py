"""What is spent, what is reserved, and what the budget has left."""

from hybridrun.model.job import Job
from hybridrun.model.units import Micros
from hybridrun.state.billing import MINIMUM_BILLED, cost, costs_by_month, month_of
from hybridrun.state.core import State

SHUTDOWN = MINIMUM_BILLED
"""Seconds reserved beyond a lease, for the power-off to reach the meter."""


def reservation(ceiling: Micros, seconds: float) -> Micros:
    return cost(ceiling, seconds + SHUTDOWN)


def reserved(state: State, now: float) -> Micros:
    launching = sum(
        rental.count * reservation(rental.ceiling, rental.lease_until - rental.requested_at)
        for rental in state.launching.values()
    )
    return launching + sum(
        reservation(instance.offer.ceiling, instance.lease_until - now)
        for instance in state.live.values()
    )


def left(state: State, now: float) -> Micros | None:
    """What can still be reserved. None if there is no budget, which allows nothing.

    A lease that spans the month's end counts whole against this month, and so fits the next.
    """
    spent = state.settled.copy()
    for instance in state.live.values():
        spent.update(costs_by_month(instance, now))
    budget = state.inventory.budget
    limits = [(budget.monthly, spent[month_of(now)]), (budget.total, spent.total())]
    unspent = [limit - used for limit, used in limits if limit is not None]
    return min(unspent) - reserved(state, now) if unspent else None


def job_cost(state: State, job: Job, now: float) -> Micros:
    """A job pays for its instances' boot, and for their idle time until another job comes."""
    return job.cost + sum(
        cost(instance.offer.price, now - instance.billed_until)
        for instance in state.live.values()
        if instance.payer == job.id
    )
