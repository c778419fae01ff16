"""An instance's life, from the request to launch it until its cost is final."""

import itertools
from dataclasses import replace

from hybridrun.model.cloud import (
    CloudErrorKind,
    CloudFailure,
    Instance,
    InstanceStatus,
    LaunchRequest,
    Offer,
)
from hybridrun.model.machine import Machine
from hybridrun.model.report import Cause
from hybridrun.model.spec import Market
from hybridrun.model.units import HOUR, Micros, counted
from hybridrun.state.actions import Rent
from hybridrun.state.core import State
from hybridrun.state.ledger import SHUTDOWN

Statuses = tuple[InstanceStatus, ...]


def request(state: State, rent: Rent, now: float) -> None:
    # The time keeps tokens apart even if the state is restored from a backup.
    tokens = (f"{rent.job}-{number}-{int(now)}" for number in itertools.count(1))
    token = next(token for token in tokens if state.launches.find(token) is None)
    what = rent.offers, rent.terms, rent.count
    launch = LaunchRequest(token, rent.job, *what, now, rent.lease_until, rent.store)
    job = state.jobs[rent.job]
    state.put(replace(launch, least=rent.least, image=job.image_to_pull))
    state.put(job.with_renting(launch=token, queued=job.renting.launch))
    if launch.ceiling:
        instances = counted(rent.count, f"{rent.terms.market.value} instance")
        state.tell(job.id, f"renting {instances} in {launch.site}")
    else:
        state.tell(job.id, f"asking {launch.site} for {counted(rent.count, 'node')}")


def note_quiet(state: State, now: float) -> None:
    """Record that no call is under way, or restarts would keep a launch in doubt for ever."""
    for launch in list(state.cloud.launching.values()):
        if launch.quiet_since is None and now >= launch.retry_until:
            state.put(replace(launch, quiet_since=now))


def launched(state: State, token: str, statuses: Statuses, now: float) -> None:
    for status in statuses:
        _update(state, status, now)
    launch = state.launches[token]
    if len(statuses) < (launch.least or launch.count):
        message = f"only {len(statuses)} of {launch.count} instances came, so none is kept"
        refused(state, token, (CloudFailure(CloudErrorKind.CAPACITY, message),), now)
    else:
        state.put(replace(launch, answered=True))


def refused(state: State, token: str, failures: tuple[CloudFailure, ...], now: float) -> None:
    launch = state.launches[token]
    for failure in failures if not launch.answered else ():
        state.tell(launch.job, f"{launch.site} refused: {failure.message}")
        state.cloud.backoffs.add(launch.site, failure, now, launch)
    state.put(replace(launch, answered=True))
    _stop_waiting_for(state, launch)


def write_off(state: State, token: str, statuses: Statuses, now: float) -> None:
    """Charge for a launch as if it had worked, since nobody can find out any more if it did."""
    launch = state.launches[token]
    if launch.answered:
        return
    for status in statuses:
        _update(state, status, now)
    dearest = max(launch.offers, key=launch.terms.ceiling)
    quotes = ((launch.requested_at, launch.ceiling - launch.terms.extras(dearest)),)
    seen = sum(instance.launch == token for instance in state.instances.values())
    for number in range(seen, launch.count):
        assumed = _instance(f"unknown-{token}-{number}", launch, dearest, launch.requested_at)
        ended_at = launch.lease_until + SHUTDOWN
        state.put(replace(assumed, quotes=quotes, priced_until=None, ended_at=ended_at))
    state.tell(launch.job, "a launch was never answered, and is counted as its whole lease")
    refused(state, token, (), now)


def listed(
    state: State, site: str, statuses: Statuses, providers_time: float | None, now: float
) -> None:
    for status in statuses:
        _update(state, status, now)
    # Listings lag, so a missing instance is gone only once its lease must have ended it, or
    # if it has no work left and is old enough to have ended and been dropped from them.
    seen = {status.id for status in statuses}
    listed_at = min(now, providers_time or now)  # Our clock may be ahead.
    for instance in list(state.cloud.live.values()):
        latest_end = instance.lease_until + SHUTDOWN
        age = listed_at - instance.launched_at
        # A pending instance's time is by our clock, which may since have been set back.
        dropped = instance.released and (abs(age) if instance.pending else age) > HOUR
        is_over = listed_at > latest_end or dropped
        if instance.site == site and instance.id not in seen and is_over:
            # One that was last seen pending may have run since, so it is charged too.
            _end(state, replace(instance, pending=False), min(now, latest_end), now)


def priced(state: State, name: str, quotes: tuple[tuple[float, Micros], ...], until: float) -> None:
    """Confirm an instance's prices. `quotes` begin no later than where the confirmed ones end."""
    instance = state.cloud.unsettled.get(name)
    if instance is None or instance.priced_until is None or until <= instance.priced_until:
        return
    start, highest = instance.priced_until, instance.ceiling - instance.terms.extras(instance.offer)
    steps = {since: quote for since, quote in instance.quotes if since < start}
    steps |= {max(since, start): min(quote, highest) for since, quote in quotes or ((0, highest),)}
    merged: list[tuple[float, Micros]] = []
    for since, quote in steps.items():
        if not merged or quote != merged[-1][1]:
            merged.append((since, quote))
    state.put(replace(instance, quotes=tuple(merged), priced_until=until))


def extend(state: State, instance_id: str, until: float) -> None:
    state.put(replace(state.cloud.live[instance_id], lease_until=until))


def extended(state: State, instance_id: str, until: float) -> None:
    if instance := state.cloud.live.get(instance_id):
        state.put(replace(instance, extended_until=max(until, instance.extended_until)))


def release(state: State, instance_id: str, reason: str, now: float) -> None:
    instance = state.cloud.live[instance_id]
    state.put(replace(instance, released=True))
    state.tell(instance.payer, f"terminating {instance_id}: {reason}")
    _lost_to_its_job(state, instance, reason, now)


def hand_over(state: State, instance_id: str, job_id: int, now: float) -> None:
    instance = state.cloud.live[instance_id]
    payers = instance.payers if instance.payer == job_id else (*instance.payers, (now, job_id))
    state.put(replace(instance, payers=payers, idle_since=None))


def _update(state: State, status: InstanceStatus, now: float) -> None:
    launch = state.launches.find(status.token)
    if launch is None:
        return
    known = state.instances.find(status.id)
    if known is None or (known.pending and known.ended_at is None and not status.pending):
        _adopt(state, launch, status, bool(known and known.released), now)
    instance = state.cloud.live.get(status.id)
    if instance and status.gone:
        ended_at = status.ended_at or min(now, instance.lease_until + SHUTDOWN)
        # A provider may accept an instance at first, and then find no room for it.
        ended = replace(instance, reclaimed=status.reclaimed, pending=status.pending)
        _end(state, ended, ended_at, now, status.failure)
    elif instance:
        address = status.address or instance.address
        if (address, status.waits_for) != (instance.address, instance.waits_for):
            state.put(replace(instance, address=address, waits_for=status.waits_for))


def _adopt(
    state: State, launch: LaunchRequest, status: InstanceStatus, released: bool, now: float
) -> None:
    """Record an instance that is new to us, or that has just stopped being pending."""

    def likeness(offer: Offer) -> tuple[bool, bool, int]:
        same_type = offer.instance_type == status.instance_type
        return same_type, offer.zone == status.zone, offer.on_demand

    offer = max(launch.offers, key=likeness)
    began = launch.requested_at if status.pending else status.launched_at
    instance = replace(_instance(status.id, launch, offer, began), released=released)
    if (until := status.lease_until) and not status.pending:
        instance = replace(instance, lease_until=until, extended_until=until)
    state.put(replace(instance, pending=status.pending))
    state.put(Machine(status.id, offer.site, silent_since=now))
    verb = "is pending" if status.pending else "launched"
    state.tell(launch.job, f"{status.id} ({offer.instance_type}) {verb} in {offer.zone}")
    job = state.jobs[launch.job]
    if job.renting.queued == launch.token and not (status.pending or status.gone):
        state.put(job.with_renting(launch=launch.token, queued=None))  # The free site came first.


def _instance(name: str, launch: LaunchRequest, offer: Offer, launched_at: float) -> Instance:
    price_varies = launch.terms.market is Market.SPOT and offer.on_demand > 0
    return Instance(
        name,
        launch.token,
        offer,
        launch.terms,
        launch.store,
        launched_at,
        lease_until=launch.lease_until,
        extended_until=launch.lease_until,
        payers=((launched_at, launch.job),),
        quotes=((launched_at, launch.terms.quote(offer)),),
        priced_until=launched_at if price_varies else None,
    )


def _end(
    state: State,
    instance: Instance,
    ended_at: float,
    now: float,
    failure: CloudFailure | None = None,
) -> None:
    state.put(replace(instance, ended_at=ended_at))
    state.tell(
        instance.payer, f"{instance.id} is gone" + (f": {failure.message}" if failure else "")
    )
    state.cloud.ended_instances += 1
    state.cloud.backoffs.note_vcpus_freed(instance.site, now)
    if instance.reclaimed:
        state.cloud.backoffs.note_disruption(instance.site, now)
    if failure and failure.kind is CloudErrorKind.CAPACITY:
        state.cloud.backoffs.add(instance.site, failure, now, state.launches[instance.launch])
        _lost_to_its_job(state, instance, None, now)
    else:
        reason = failure.message if failure else "it went down before it answered"
        _lost_to_its_job(state, instance, reason, now)


def _lost_to_its_job(state: State, instance: Instance, reason: str | None, now: float) -> None:
    """If a job was still waiting for this instance, it must rent again, but not for ever.

    Without a reason, the loss does not count as a failed boot.
    """
    launch, live = state.launches[instance.launch], state.cloud.live.values()
    left = sum(other.launch == launch.token and not other.released for other in live)
    if launch.least and left >= launch.least:
        return
    job, seen = state.jobs[launch.job], state.machines[instance.id].hardware
    preempted = instance.reclaimed or (seen is not None and seen.leaving is Cause.PREEMPTED)
    if job.renting.launch == launch.token and reason is not None and not preempted:
        if launch.ceiling:  # Trying a free site again costs nothing, and must not bar the others.
            state.put(job.with_renting(failed_boots=(*job.renting.failed_boots, reason)))
        failure = CloudFailure(CloudErrorKind.OTHER, f"{instance.id} was of no use: {reason}")
        state.cloud.backoffs.add(launch.site, failure, now)
    _stop_waiting_for(state, launch)


def _stop_waiting_for(state: State, launch: LaunchRequest) -> None:
    job = state.jobs[launch.job]
    if job.renting.launch == launch.token:
        state.put(job.with_renting(launch=job.renting.queued, queued=None))
    elif job.renting.queued == launch.token:
        state.put(job.with_renting(queued=None))
