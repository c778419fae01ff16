"""Estimates of what the bucket costs: to keep data there, and to take it out."""

import math

from hybridrun.model.data import Measure, Origin
from hybridrun.model.job import Job
from hybridrun.model.machine import LOCAL
from hybridrun.model.records import replace
from hybridrun.model.units import GIB, HOUR, HOURS_A_MONTH, Micros
from hybridrun.state import billing
from hybridrun.state.core import State

# For a GiB, at S3's list prices in most regions.
STORAGE_A_MONTH: Micros = 25_000
TO_INTERNET: Micros = 90_000
BETWEEN_REGIONS: Micros = 20_000


def bucket_site(state: State) -> str | None:
    settings = state.account.settings
    return state.account.bucket_site or (settings.sites[0] if settings else None)


def transfer_cost(state: State, site: str, size: int) -> Micros:
    """Of moving this many bytes between the bucket and a site."""
    return 0 if site == bucket_site(state) else _cost(site, size)


def input_size(state: State, job: Job) -> int:
    """With its datasets and s3:// sources, as far as they have been measured."""
    measures = (state.measures.get(data.key) for data in job.shape.data)
    return job.input_size + sum(each.size or 0 for each in measures if each)


def input_cost(state: State, site: str, job: Job, nodes: int) -> Micros:
    """Of bringing a job's files to its instances, from our bucket and from others."""
    ours, cost = input_size(state, job), 0
    for data in job.shape.data:
        if data.origin is Origin.S3 and (measure := state.measures.get(data.key)):
            ours -= measure.size or 0
            cost += source_cost(measure, site)
    return nodes * (cost + transfer_cost(state, site, ours))


def source_cost(measure: Measure, site: str) -> Micros:
    return 0 if measure.site == site else _cost(site, measure.size or 0)


def charge_inputs(state: State, site: str, job: Job, now: float) -> None:
    _charge(state, input_cost(state, site, job, len(job.attempts[-1].nodes)), now)


def charge_transfer(state: State, site: str, size: int, now: float) -> None:
    _charge(state, transfer_cost(state, site, size), now)


def _cost(site: str, size: int) -> Micros:
    return math.ceil(size / GIB * (TO_INTERNET if site == LOCAL else BETWEEN_REGIONS))


def _charge(state: State, amount: Micros, now: float) -> None:
    if amount:
        egress, month = state.account.egress, billing.month_of(now)
        state.put(replace(state.account, egress={**egress, month: egress.get(month, 0) + amount}))


def measured(state: State, site: str | None, size: int, now: float) -> None:
    storage = _storage(state, now)
    state.put(
        replace(
            state.account, bucket_site=site, stored_bytes=size, measured_at=now, storage=storage
        )
    )


def brought_home(state: State, job_id: int, snapshot: str, size: int, now: float) -> None:
    job = state.jobs[job_id]
    state.put(replace(job, fetched=(*job.fetched, snapshot)))
    charge_transfer(state, LOCAL, size, now)


def by_month(state: State, now: float) -> dict[int, tuple[Micros, Micros]]:
    """Storage and egress so far."""
    storage, egress = _storage(state, now), state.account.egress
    return {month: (storage.get(month, 0), egress.get(month, 0)) for month in {*storage, *egress}}


def to_come(state: State, now: float) -> Micros:
    """Keeping what is there until the month ends, and fetching the results that are only there."""
    month_end = billing.month_start(billing.month_of(now) + 1)
    away = min(sum(state.away.values()), state.account.stored_bytes)
    return _keeping(state, month_end - now) + transfer_cost(state, LOCAL, away)


def _storage(state: State, now: float) -> dict[int, Micros]:
    storage, since = dict(state.account.storage), state.account.measured_at
    if state.account.stored_bytes:
        for month in range(billing.month_of(since), billing.month_of(now) + 1):
            start, end = billing.month_start(month), billing.month_start(month + 1)
            storage[month] = storage.get(month, 0) + _keeping(
                state, min(now, end) - max(since, start)
            )
    return storage


def _keeping(state: State, seconds: float) -> Micros:
    months = max(0.0, seconds) / HOUR / HOURS_A_MONTH
    return math.ceil(state.account.stored_bytes / GIB * months * STORAGE_A_MONTH)
