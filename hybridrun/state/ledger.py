"""What is spent, what is reserved, and what each limit has left."""

from collections import Counter
from typing import NamedTuple

from hybridrun.model.job import Job
from hybridrun.model.units import Micros
from hybridrun.state import billing, storage
from hybridrun.state.core import State, Tally

SHUTDOWN = billing.MINIMUM_BILLED
"""Seconds reserved beyond a lease, for the power-off to reach the meter."""


class Balance(NamedTuple):
    name: str
    limit: Micros
    spent: Micros
    reserved: Micros
    """For the rest of each lease, and for any rise in prices that are not confirmed yet."""
    held: Micros = 0
    """For storage and egress, both past and to come."""

    @property
    def left(self) -> Micros:
        return self.limit - self.spent - self.reserved - self.held


def reservation(ceiling: Micros, seconds: float) -> Micros:
    return billing.cost(ceiling, seconds + SHUTDOWN)


class Ledger:
    """The books at one moment."""

    def __init__(self, state: State, now: float) -> None:
        self._state = state
        self._now = now
        self._month = billing.month_of(now)
        self._open_spent, self._open_worst = Tally(), Tally()
        for instance in state.unsettled.values():
            for span in billing.spans(instance, now):
                self._open_spent.add(state.jobs[span.job], span.month, span.cost)
            for span in billing.spans(instance, max(now, instance.lease_until + SHUTDOWN)):
                # A lease that spans the month's end counts whole against this month, and so
                # is sure to fit the next.
                self._open_worst.add(state.jobs[span.job], min(span.month, self._month), span.worst)
        for rental in state.launching.values():
            each = reservation(rental.ceiling, rental.lease_until - rental.requested_at)
            self._open_worst.add(state.jobs[rental.job], self._month, rental.count * each)

    def job_cost(self, job: Job) -> Micros:
        return self._state.settled.by_job[job.id] + self._open_spent.by_job[job.id]

    def team(self) -> list[Balance]:
        budget, month = self._state.inventory.budget, self._month
        extras = storage.by_month(self._state, self._now)
        past = Counter({each: sum(amounts) for each, amounts in extras.items()})
        coming = storage.to_come(self._state, self._now)
        settled, spent, worst = (tally.by_month for tally in self._tallies())
        balances = []
        if budget.monthly is not None:
            figures = _figures(settled[month], spent[month], worst[month])
            balances.append(Balance("monthly", budget.monthly, *figures, past[month] + coming))
        if budget.total is not None:
            figures = _figures(settled.total(), spent.total(), worst.total())
            balances.append(Balance("total", budget.total, *figures, past.total() + coming))
        return balances

    def user(self, user: str) -> Balance | None:
        budget = self._state.inventory.budget
        limit = budget.users.get(user, budget.per_user)
        amounts = (tally.by_user[user, self._month] for tally in self._tallies())
        return None if limit is None else Balance(user, limit, *_figures(*amounts))

    def job(self, job: Job) -> Balance | None:
        amounts = (tally.by_job[job.id] for tally in self._tallies())
        limit = job.spec.max_cost
        return None if limit is None else Balance("max_cost", limit, *_figures(*amounts))

    def sweep(self, job: Job) -> Balance | None:
        sweep = job.submission.sweep
        if sweep is None or sweep.max_cost is None:
            return None
        amounts = (tally.by_sweep[sweep.key] for tally in self._tallies())
        return Balance(sweep.name, sweep.max_cost, *_figures(*amounts))

    def _tallies(self) -> tuple[Tally, Tally, Tally]:
        return self._state.settled, self._open_spent, self._open_worst


def _figures(settled: Micros, spent: Micros, worst: Micros) -> tuple[Micros, Micros]:
    return settled + spent, max(0, worst - spent)
