"""Making the cloud match the state: launch, list, tag and terminate."""

import time
from functools import partial

from hybridrun.cloud.provider import CloudError, Refused
from hybridrun.model.cloud import Instance, Rental
from hybridrun.model.machine import Link
from hybridrun.scheduler.account import Account
from hybridrun.scheduler.tasks import Lane, Tasks
from hybridrun.state import events
from hybridrun.state.core import State

_PRICES_EVERY = 600.0
_LIST_EVERY = 30.0
_LIST_EVERY_IN_FLUX = 1.0
_TERMINATE_EVERY = 10.0
_LISTING_LAG = 120.0
"""After this long, an instance that was launched is surely in the listing."""


class Renter:
    def __init__(self, account: Account, tasks: Tasks, state: State) -> None:
        self._account = account
        self._tasks = tasks
        self._unsure_since = dict.fromkeys(state.launching, time.time())
        """Rentals that an earlier call, perhaps of an earlier scheduler, may have launched."""

    def sync(self, state: State, now: float) -> None:
        aws = state.inventory.cloud.aws
        for site in aws.sites if aws else ():
            if site not in state.offers or state.queue:
                key = ("offers", site, aws and aws.endpoint_url)
                self._want(key, site, partial(self._offers, site), every=_PRICES_EVERY)
        for rental in state.launching.values():
            wanted = state.jobs[rental.job].rental == rental.token
            wanted = wanted and aws is not None and rental.lease_until - now > aws.saving_time
            self._want(("launch", rental.token), rental.site, partial(self._launch, rental, wanted))
        for site in {instance.offer.site for instance in state.live.values()}:
            here = (each for each in state.live.values() if each.offer.site == site)
            in_flux = any(_in_flux(state, each, now) for each in here)
            every = _LIST_EVERY_IN_FLUX if in_flux else _LIST_EVERY
            self._want(("list", site), site, partial(self._list, site), every=every)
        for instance in state.live.values():
            site = instance.offer.site
            if instance.released:
                work = partial(self._terminate, instance)
                self._want(("end", instance.id), site, work, _TERMINATE_EVERY, Lane.TERMINATIONS)
            elif instance.tagged_until < instance.lease_until:
                self._want(("tag", instance.id), site, partial(self._tag, instance))

    def _want(
        self,
        key: tuple[object, ...],
        site: str,
        work: "partial[events.Event | None]",
        every: float = 0.0,
        lane: Lane = Lane.CLOUD,
    ) -> None:
        self._tasks.want(key, lane, work, partial(events.CloudCallFailed, site), every)

    def _offers(self, site: str) -> events.Event | None:
        return events.OffersListed(site, self._account.require().provider.offers(site))

    def _launch(self, rental: Rental, wanted: bool) -> events.Event | None:
        cloud, token = self._account.require(), rental.token
        doubt = False
        if token in self._unsure_since:
            doubt = time.time() < self._unsure_since[token] + _LISTING_LAG
            found = tuple(s for s in cloud.provider.instances(rental.site) if s.token == token)
            if len(found) >= rental.count or (found and not doubt):
                return events.Launched(token, found)
        if not wanted:
            if doubt:
                raise CloudError("waiting to learn whether an earlier launch went through")
            return events.LaunchRefused(token, "the launch was no longer wanted")
        try:
            return events.Launched(token, cloud.provider.launch(rental, cloud.access(token)))
        except Refused as refusal:
            if doubt:
                raise
            return events.LaunchRefused(token, str(refusal))
        except Exception:
            self._unsure_since[token] = time.time()
            raise

    def _list(self, site: str) -> events.Event | None:
        return events.InstancesListed(site, self._account.require().provider.instances(site))

    def _tag(self, instance: Instance) -> events.Event | None:
        provider = self._account.require().provider
        provider.tag_lease(instance.offer.site, instance.id, instance.lease_until)
        return events.LeaseTagged(instance.id, instance.lease_until)

    def _terminate(self, instance: Instance) -> events.Event | None:
        """It counts as gone only when a listing says so."""
        self._account.require().provider.terminate(instance.offer.site, instance.id)
        return None


def _in_flux(state: State, instance: Instance, now: float) -> bool:
    machine = state.machines[instance.id]
    newly_silent = machine.link is not Link.UP and now - (machine.silent_since or now) < 120
    return instance.released or newly_silent
