"""An instance's life, from the intent to rent it until the provider says that it is gone."""

from dataclasses import replace

from hybridrun.model.cloud import Instance, Offer, Rental, Sighting
from hybridrun.model.machine import Machine
from hybridrun.model.units import counted
from hybridrun.state.billing import billed_end, cost
from hybridrun.state.core import Setback, State
from hybridrun.state.ledger import SHUTDOWN

FIRST_PAUSE = 15.0
LONGEST_PAUSE = 900.0


def request(
    state: State, job_id: int, offers: tuple[Offer, ...], lease_until: float, now: float
) -> None:
    job = state.jobs[job_id]
    # The time keeps tokens apart even if the state is restored from a backup.
    token = f"{job_id}-{len(state.rentals) + 1}-{int(now)}"
    rental = Rental(token, job_id, offers, job.spec.nodes, now, lease_until)
    state.put(rental)
    state.put(replace(job, rental=token))
    state.tell(job_id, f"renting {counted(rental.count, 'spot instance')} in {rental.site}")


def launched(state: State, token: str, sightings: tuple[Sighting, ...], now: float) -> None:
    for sighting in sightings:
        _sight(state, sighting, now)
    rental = state.rentals[token]
    if len(sightings) < rental.count:
        refused(state, token, f"only {len(sightings)} of {rental.count} instances came", now)
    else:
        state.put(replace(rental, answered=True))


def refused(state: State, token: str, problem: str, now: float) -> None:
    rental = state.rentals[token]
    state.put(replace(rental, answered=True))
    state.tell(rental.job, f"{rental.site} refused: {problem}")
    set_back(state, rental.site, problem, now)
    _stop_waiting_for(state, rental)


def set_back(state: State, site: str, problem: str, now: float) -> None:
    last = state.setbacks.get(site)
    if last and now < last.until:
        state.setbacks[site] = replace(last, reason=problem)
        return
    count = last.count + 1 if last else 0
    pause = min(FIRST_PAUSE * 2 ** min(count, 10), LONGEST_PAUSE)
    state.setbacks[site] = Setback(problem, now + pause, count)


def listed(state: State, site: str, sightings: tuple[Sighting, ...], now: float) -> None:
    for sighting in sightings:
        _sight(state, sighting, now)
    # Listings lag, so a missing instance is gone only once its watchdog must have ended it.
    seen = {sighting.id for sighting in sightings}
    for instance in list(state.live.values()):
        latest_end = instance.lease_until + SHUTDOWN
        if instance.offer.site == site and instance.id not in seen and now > latest_end:
            _end(state, instance, latest_end, now)


def extend(state: State, instance_id: str, until: float) -> None:
    state.put(replace(state.live[instance_id], lease_until=until))


def tagged(state: State, instance_id: str, until: float) -> None:
    if instance := state.live.get(instance_id):
        state.put(replace(instance, tagged_until=max(until, instance.tagged_until)))


def release(state: State, instance_id: str, reason: str, now: float) -> None:
    instance = state.live[instance_id]
    state.put(replace(instance, released=True))
    state.tell(instance.payer, f"terminating {instance_id}: {reason}")
    _lost_to_its_job(state, instance, reason, now)


def hand_over(state: State, instance_id: str, job_id: int, now: float) -> None:
    instance = _bill(state, state.live[instance_id], now)
    state.put(replace(instance, payer=job_id, idle_since=None))


def _sight(state: State, sighting: Sighting, now: float) -> None:
    rental = state.rentals.get(sighting.token)
    if rental and sighting.id not in state.instances:
        _adopt(state, rental, sighting, now)
    instance = state.live.get(sighting.id)
    if instance and sighting.gone:
        instance = replace(instance, reclaimed=sighting.reclaimed)
        ended_at = sighting.ended_at or min(now, instance.lease_until + SHUTDOWN)
        _end(state, instance, ended_at, now)
    elif instance and sighting.address and sighting.address != instance.address:
        state.put(replace(instance, address=sighting.address))


def _adopt(state: State, rental: Rental, sighting: Sighting, now: float) -> None:
    def likeness(offer: Offer) -> tuple[bool, bool, int]:
        same_type = offer.instance_type == sighting.instance_type
        return same_type, offer.zone == sighting.zone, offer.price

    offer = max(rental.offers, key=likeness)
    instance = Instance(
        sighting.id,
        rental.token,
        offer,
        sighting.launched_at,
        lease_until=rental.lease_until,
        tagged_until=rental.lease_until,
        payer=rental.job,
        billed_until=sighting.launched_at,
    )
    state.put(instance)
    state.put(Machine(instance.id, offer.site, silent_since=now))
    state.tell(rental.job, f"{instance.id} ({offer.instance_type}) launched in {offer.zone}")


def _end(state: State, instance: Instance, ended_at: float, now: float) -> None:
    instance = _bill(state, instance, billed_end(instance, ended_at))
    state.put(replace(instance, ended_at=ended_at))
    state.tell(instance.payer, f"{instance.id} is gone")
    _lost_to_its_job(state, instance, "it went down before it answered", now)


def _bill(state: State, instance: Instance, until: float) -> Instance:
    payer = state.jobs[instance.payer]
    amount = cost(instance.offer.price, until - instance.billed_until)
    state.put(replace(payer, cost=payer.cost + amount))
    return replace(instance, billed_until=max(until, instance.billed_until))


def _lost_to_its_job(state: State, instance: Instance, reason: str, now: float) -> None:
    """If a job was still waiting for this instance, it must rent again, but not for ever."""
    rental = state.rentals[instance.rental]
    job = state.jobs[rental.job]
    if job.rental == rental.token and not instance.reclaimed:
        state.put(replace(job, failed_boots=job.failed_boots + 1))
        set_back(state, rental.site, f"{instance.id} was of no use: {reason}", now)
    _stop_waiting_for(state, rental)


def _stop_waiting_for(state: State, rental: Rental) -> None:
    job = state.jobs[rental.job]
    if job.rental == rental.token:
        state.put(replace(job, rental=None))
