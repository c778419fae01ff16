"""Clouds and a cluster's queue. Each keeps its own records, and ends instances at their leases."""

from dataclasses import replace

from hybridrun.backends.protocols import CloudError
from hybridrun.model.cloud import CloudErrorKind, CloudFailure, InstanceStatus, Offer
from hybridrun.model.site import Billing, Limits, SiteGroup, SiteStore
from hybridrun.model.spec import Market
from hybridrun.sync.store import Denied
from tests.simulation.agenda import Conditions
from tests.simulation.hosts import Host
from tests.simulation.stores import Access, MemoryStore
from tests.support.flaky_cloud import FlakyCloud

_SHUTDOWN = 45.0


class Lease:
    """An instance's own idea of when it ends, and the watchdog that enforces it."""

    def __init__(self, site, name, until):
        self.site, self.until = site, 0.0
        self.evicted_at = None
        self._name = name
        self.extend(until)

    def extend(self, until):
        if until > self.until:
            self.until = until
            self._watch()

    def end(self):
        self.until = min(self.until, self.site.agenda.now)
        self._watch()

    def _watch(self):
        def check():
            if self.until == until:
                self.site.end(self._name)

        agenda, until = self.site.agenda, self.until
        agenda.after(max(0, until - agenda.now) + agenda.dice.uniform(0, _SHUTDOWN), check)


class Site:
    def __init__(self, world, name, limits, billing):
        self.world, self.agenda, self.name = world, world.agenda, name
        store = SiteStore(f"{name}:", f"{name}/1")
        self.group = SiteGroup(name, name, (store.site,), store, limits, billing)
        self.store = MemoryStore(self.agenda)
        self.conditions = Conditions()
        self.hosts = {}

    def bucket_for(self, host):
        def check(is_write):
            if "store outage" in self.conditions or (host and "no bucket" in host.conditions):
                raise ConnectionError(f"the store of {self.name} does not answer")
            if is_write and host and "store refusal" in self.conditions:
                raise Denied(f"the store of {self.name} refuses")

        return Access(self.store, check)

    def boot(self, name, gpus, until):
        host = Host(self.world, name, gpus, Lease(self, name, until))
        self.hosts[name] = self.world.hosts[name] = host
        host.conditions.begin("off")
        self.agenda.after(self.agenda.dice.uniform(20, 90), lambda: host.conditions.end("off"))
        self.agenda.note(f"{name} boots")

    def end(self, name, reclaimed=False):
        if host := self.hosts.pop(name, None):
            self.agenda.note(f"{name} {'is reclaimed' if reclaimed else 'ends'}")
            host.power_off()
            del self.world.hosts[name]
        self._record_end(name, reclaimed)

    def time(self):
        return self.agenda.now if self.group.billing.metered else None

    def terminate(self, instance):
        self._maybe_fail()
        self.end(instance.id)
        self._maybe_fail()

    def _maybe_fail(self):
        """Each call passes here before it takes effect, and some again before they reply."""
        is_flaky = "flaky calls" in self.conditions and self.agenda.dice.random() < 0.5
        if is_flaky or "outage" in self.conditions:
            raise CloudError(CloudFailure(CloudErrorKind.OTHER, "timed out"))


class Cloud(Site, FlakyCloud):
    def __init__(self, world, name, on_demand, lease):
        Site.__init__(self, world, name, Limits(2, lease=lease, idle_timeout=60), Billing())
        offer = Offer(f"{name}/1", "a", "small", "T4", 1, 16384, on_demand, on_demand // 3)
        large = replace(offer, instance_type="large", gpus=2, on_demand=2 * on_demand)
        offers = offer, replace(large, spot=2 * offer.spot, boot_gib=75, disk_price=80_000)
        FlakyCloud.__init__(self, self.agenda.dice, self.agenda.now, offers)

    def bill(self):
        self.now = self.agenda.now
        return super().bill()

    def unended(self):
        return list(self.hosts)

    def market_of(self, name):
        return next(rented.rental.terms.market for rented in self.rented if rented.id == name)

    def change_prices(self):
        self._factors.append((self.agenda.now, self.agenda.dice.choice([0.5, 1, 3, 10])))

    def _maybe_fail(self):
        self.now = self.agenda.now
        super()._maybe_fail()

    def _rent(self, rental):
        rented = super()._rent(rental)
        rented.id = f"{self.name}-{len(self.rented)}"
        self.boot(rented.id, rented.offer.gpus, rental.lease_until)
        self.world.promises.check_launch(self, rental)
        return rented

    def _record_end(self, name, reclaimed):
        for rented in self.running():
            if rented.id == name:
                rented.ended_at, rented.reclaimed = self.agenda.now, reclaimed


class Cluster(Site):
    """It is free, its launches wait in a queue, and its leases cannot be extended."""

    def __init__(self, world, name):
        limits = Limits(2, lease=900, idle_timeout=60, max_wait=120)
        super().__init__(world, name, limits, Billing(False, 0, 30, can_extend_lease=False))
        self.statuses = {}

    def offers(self, site):
        self._maybe_fail()
        return (Offer(site, "a", "node", "T4", 1, 16384, 0, 0),)

    def launch(self, request):
        self._maybe_fail()
        names = [f"{self.name}-{request.token}-{number}" for number in range(request.count)]
        if names[0] not in self.statuses:
            for name in names:
                waiting = InstanceStatus(name, request.token, "node", "a", 0, pending=True)
                self.statuses[name] = waiting
            wait = self.agenda.dice.choice([5, 100, 1000, 3000])
            self.agenda.after(wait, lambda: self._allocate(names, request.lease))
        self._maybe_fail()
        return tuple(self.statuses[name] for name in names)

    def instances(self, site):
        self._maybe_fail()
        recent = self.agenda.now - 3600
        return tuple(s for s in self.statuses.values() if not s.gone or s.ended_at > recent)

    def unended(self):
        return [name for name, status in self.statuses.items() if not status.gone]

    def market_of(self, name):
        return Market.SPOT

    def _allocate(self, names, lease):
        now = self.agenda.now
        for name in (name for name in names if not self.statuses[name].gone):
            started = replace(self.statuses[name], launched_at=now, lease_until=now + lease)
            self.statuses[name] = replace(started, pending=False, address=name)
            self.boot(name, 1, now + lease)

    def _record_end(self, name, reclaimed):
        if not (status := self.statuses[name]).gone:
            ended = replace(status, gone=True, ended_at=self.agenda.now, reclaimed=reclaimed)
            self.statuses[name] = ended
