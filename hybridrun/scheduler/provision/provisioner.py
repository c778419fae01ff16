"""The reconciler for instances: it makes the sites match the state, and reports what they say."""

from collections.abc import Callable
from functools import partial

from hybridrun.backends.protocols import CloudError, Compute, Refused
from hybridrun.model.cloud import CloudErrorKind, CloudFailure, Instance, LaunchRequest
from hybridrun.model.machine import Link
from hybridrun.model.units import HOUR, format_duration
from hybridrun.scheduler import clock
from hybridrun.scheduler.provision.backends import Backends
from hybridrun.scheduler.tasks import Lane, Tasks, Work
from hybridrun.state import events
from hybridrun.state.core import State

LISTING_LAG = 120.0
"""After this long, an instance that was launched is surely in the listing."""
LISTING_MEMORY = 2400.0
"""For this long, an instance that has ended is surely still in it."""

_OFFERS_EVERY = 600.0
_LIST_EVERY, _LIST_PENDING_EVERY = 30.0, 5.0
_QUOTES_EVERY = 60.0
_TERMINATE_EVERY = 10.0
_SOON = 1.0
_MOST_AHEAD, _MOST_BEHIND = 15.0, 300.0
"""How far our clock may be from a provider's. If ours is ahead, a lease outlasts its reservation.

If ours is behind, leases end early, and may be charged to the wrong month.
"""


class Provisioner:
    def __init__(
        self, backends: Backends, tasks: Tasks, state: State, now: Callable[[], float] = clock.now
    ) -> None:
        self._backends = backends
        self._tasks = tasks
        self._now = now
        self._unsure_since = {
            token: launch.quiet_since or now() for token, launch in state.cloud.launching.items()
        }
        """The launches that an earlier call, perhaps by an earlier scheduler, may have made."""
        self._looked_at: dict[str, float] = {}

    def sync(self, state: State, now: float) -> None:
        self._look_up_offers_and_stores(state)
        for launch in state.cloud.launching.values():
            group, last_chance = state.inventory.group_of(launch.site), 0.0
            if group and state.jobs[launch.job].renting.launch == launch.token:
                last_chance = min(launch.lease_until - group.limits.saving_time, launch.retry_until)
            work = partial(self._launch, launch, last_chance)
            self._want(("launch", launch.token), launch.site, work)
        live = state.cloud.live.values()
        for site, store in {instance.site: instance.store for instance in live}.items():
            every = min(_list_every(state, other, now) for other in live if other.site == site)
            self._want(("list", site), site, partial(self._list, site, store), every)
        for instance in state.cloud.unsettled.values():
            self._sync_instance(state, instance)

    def _sync_instance(self, state: State, instance: Instance) -> None:
        name, site, is_live = instance.id, instance.site, instance.ended_at is None
        if is_live and instance.released:
            # It counts as gone only when a listing says so.
            work = partial(self._terminate, instance)
            self._want(("end", name), site, work, _TERMINATE_EVERY, Lane.TERMINATIONS)
        elif is_live and instance.extended_until < instance.lease_until:
            self._want(("extend", name), site, partial(self._extend, instance), lane=Lane.LEASES)
        if instance.priced_until is not None and not instance.pending:
            every = _QUOTES_EVERY
            if group := state.inventory.group_of(site):
                every = min(every, group.limits.saving_time / 2) if is_live else _SOON
            quote = partial(self._quote, instance, instance.priced_until)
            self._want(("quote", name), site, quote, every)

    def _look_up_offers_and_stores(self, state: State) -> None:
        # A store seldom says why it refuses. A call for offers does, as when credentials expire.
        stuck = any(state.jobs[job].files.transfer_error for job in state.queue.uploading)
        groups = state.inventory.site_groups
        for site, store in ((site, group.store.id) for group in groups for site in group.sites):
            work = partial(self._offers, site, store)
            self._want(("offers", site, state.cloud.epoch, stuck), site, work, _OFFERS_EVERY)
        every = _OFFERS_EVERY if state.cloud.live else 6 * HOUR
        sites = {group.store.id: group.sites[0] for group in groups}
        for store in sorted({*sites, *self._backends.existing_stores()}):
            # A store that has left the inventory has no site, so its failures hold up no job.
            key = "store", store, state.cloud.epoch, state.cloud.ended_instances
            self._want(key, sites.get(store, ""), partial(self._measure, store), every)

    def _want(
        self, key: object, site: str, work: Work, every: float = 0.0, lane: Lane = Lane.CLOUD
    ) -> None:
        def failed(error: Exception) -> events.Event:
            if isinstance(error, CloudError):
                return events.CloudCallFailed(site, error.failures[0])
            failure = CloudFailure(CloudErrorKind.OTHER, str(error) or repr(error))
            return events.CloudCallFailed(site, failure)

        self._tasks.want(key, lane, work, failed, every, site)

    def _offers(self, site: str, store: str) -> events.Event:
        return events.OffersListed(site, self._backends.compute(store).offers(site))

    def _measure(self, store: str) -> events.Event:
        return events.StoreMeasured(store, *self._backends.measure(store))

    def _launch(self, launch: LaunchRequest, last_chance: float) -> events.Event:
        """If the reply to a launch was lost, look for its instances before asking again."""
        compute, token, in_doubt = self._backends.compute(launch.store), launch.token, False
        if token in self._unsure_since:
            asked_at = self._now()
            found = tuple(s for s in compute.instances(launch.site) if s.token == token)
            # A jump of our clock must neither end the doubt early nor make it last for days.
            now = self._providers_time(compute) - (self._now() - asked_at)
            self._unsure_since[token] = min(self._unsure_since[token], now)
            in_doubt = now < self._unsure_since[token] + LISTING_LAG
            if len(found) >= launch.count:
                return events.Launched(token, found)
            if now > self._looked_at.get(token, launch.requested_at) + LISTING_MEMORY:
                return events.LaunchForgotten(token, found)
            self._looked_at[token] = now
            if found and not in_doubt:
                return events.Launched(token, found)
        if self._now() >= last_chance:
            if in_doubt:
                why = "learning what became of a launch"
                raise CloudError(CloudFailure(CloudErrorKind.THROTTLE, why))
            return events.LaunchRefused(token, ())
        try:
            if failure := _wrong_clock(compute, max(self._now(), launch.requested_at)):
                raise Refused(failure)
            return events.Launched(token, compute.launch(launch))
        except Refused as refusal:
            if in_doubt:
                raise CloudError(CloudFailure(CloudErrorKind.THROTTLE, str(refusal))) from refusal
            return events.LaunchRefused(token, refusal.failures)
        except Exception:
            self._unsure_since[token] = self._providers_time(compute)
            raise

    def _providers_time(self, compute: Compute) -> float:
        return compute.time() or self._now()

    def _list(self, site: str, store: str) -> events.Event:
        compute = self._backends.compute(store)
        return events.InstancesListed(site, compute.instances(site), compute.time())

    def _extend(self, instance: Instance) -> events.Event:
        compute = self._backends.compute(instance.store)
        if failure := _wrong_clock(compute, self._now()):
            raise CloudError(failure)
        compute.extend(instance)
        return events.LeaseExtended(instance.id, instance.lease_until)

    def _terminate(self, instance: Instance) -> None:
        self._backends.compute(instance.store).terminate(instance)

    def _quote(self, instance: Instance, since: float) -> events.Event:
        compute, asked_at = self._backends.compute(instance.store), self._now()
        quotes = compute.price_history(instance, since)
        # If our clock is ahead, `asked_at` is in the provider's future, which has no prices yet.
        return events.InstancePriced(instance.id, quotes, min(asked_at, compute.time() or asked_at))


def _wrong_clock(compute: Compute, ours: float) -> CloudFailure | None:
    ahead = ours - (compute.time() or ours)
    if -_MOST_BEHIND <= ahead <= _MOST_AHEAD:
        return None
    error = f"{format_duration(abs(ahead))} {'ahead of' if ahead > 0 else 'behind'}"
    advice = "set it, as with 'timedatectl set-ntp true'"
    why = f"the scheduler's clock is {error} the provider's, so no lease would hold; {advice}"
    return CloudFailure(CloudErrorKind.OTHER, why)


def _list_every(state: State, instance: Instance, now: float) -> float:
    """Return how often its site is to be listed. A backend may answer from a cache."""
    machine = state.machines[instance.id]
    newly_silent = machine.link is not Link.UP and now - (machine.silent_since or now) < LISTING_LAG
    if instance.released or newly_silent:
        return _SOON
    return _LIST_PENDING_EVERY if instance.pending else _LIST_EVERY
