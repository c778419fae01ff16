"""A provider on a virtual clock, which keeps its own bill and is as unreliable as a real one."""

import itertools
from collections import Counter
from dataclasses import dataclass

from hybridrun.backends.protocols import CloudError, Refused
from hybridrun.model.cloud import CloudErrorKind, CloudFailure, InstanceStatus, LaunchRequest, Offer
from hybridrun.model.spec import Market
from hybridrun.model.units import HOUR
from hybridrun.state.billing import month_of, month_start


@dataclass
class Rented:
    id: str
    rental: LaunchRequest
    offer: Offer
    launched_at: float
    visible_at: float
    powers_off_at: float
    ended_at: float | None = None
    reclaimed: bool = False


class FlakyCloud:
    def __init__(self, dice, now, offers):
        self.now = now
        self.flakiness = dice.choice([0, 0.1, 0.4])
        self.rented = []
        self._dice = dice
        self._offers = offers
        self._factors = [(0.0, 1.0)]
        self._replies = {}

    def running(self):
        return [each for each in self.rented if each.ended_at is None]

    def advance(self, seconds):
        self.now += seconds
        for each in self.running():
            if each.powers_off_at <= self.now:
                each.ended_at = each.powers_off_at

    def tell_lease(self, rented, until):
        rented.powers_off_at = max(rented.powers_off_at, until + self._dice.uniform(0, 45))

    def jump_prices(self):
        self.advance(0.5)
        self._factors.append((self.now, self._dice.choice([0.5, 1, 3, 10])))
        self.advance(0.5)

    def preempt(self, rented):
        if rented.rental.terms.market is Market.SPOT:
            rented.ended_at, rented.reclaimed = self.now, True

    def bill(self):
        """Micro-dollars by month, worked out with none of the ledger's code."""
        months = Counter()
        for each in self.rented:
            start, stop = each.launched_at, each.ended_at or self.now
            end, terms = max(stop, start + 60), each.rental.terms
            cuts = {start, end, *(at for at, _ in self._factors if at < stop)}
            cuts |= {month_start(month) for month in range(month_of(start), month_of(end) + 1)}
            for left, right in itertools.pairwise(sorted(c for c in cuts if start <= c <= end)):
                hourly = each.offer.on_demand
                if terms.market is Market.SPOT:
                    factor = [f for at, f in self._factors if at <= left and at < stop][-1]
                    hourly = min(each.offer.spot * factor, hourly, terms.max_price or hourly)
                disk = (each.offer.boot_gib + terms.disk_gib) * each.offer.disk_price / 730
                months[month_of(left)] += (hourly + disk) * (right - left) / HOUR
        return months

    def offers(self, site):
        self._maybe_fail()
        return self._offers

    def launch(self, rental):
        self._maybe_fail()
        if rental.token not in self._replies:
            count = self._dice.choice([rental.count] * 4 + [0, rental.count - 1])
            self._replies[rental.token] = [self._rent(rental) for _ in range(count)]
        self._maybe_fail()  # It worked, but the reply is lost.
        if not self._replies[rental.token]:
            raise Refused(CloudFailure(self._dice.choice(list(CloudErrorKind)), "refused"))
        return tuple(_sighting(each, known=False) for each in self._replies[rental.token])

    def instances(self, site):
        self._maybe_fail()
        listed = (r for r in self.rented if r.visible_at <= self.now < (r.ended_at or 1e99) + HOUR)
        return tuple(map(_sighting, listed))

    def extend(self, instance):
        self._maybe_fail()

    def terminate(self, instance):
        self._maybe_fail()
        for each in self.running():
            if each.id == instance.id:
                each.ended_at = self.now
        self._maybe_fail()

    def price_history(self, instance, since):
        self._maybe_fail()
        first = max(index for index, (at, _) in enumerate(self._factors) if at <= since)
        return tuple((at, int(instance.offer.spot * f)) for at, f in self._factors[first:])

    def time(self):
        return self.now

    def _rent(self, rental):
        offer, lag = self._dice.choice(rental.offers), self._dice.choice([0, 5, 100])
        rented = Rented(f"i-{len(self.rented)}", rental, offer, self.now, self.now + lag, self.now)
        self.tell_lease(rented, rental.lease_until)
        self.rented.append(rented)
        return rented

    def _maybe_fail(self):
        if self._dice.random() < self.flakiness:
            raise CloudError(CloudFailure(CloudErrorKind.OTHER, "timed out"))


def _sighting(rented, known=True):
    ended_at, offer = rented.ended_at if known else None, rented.offer
    facts = (rented.id, rented.rental.token, offer.instance_type, offer.zone, rented.launched_at)
    return InstanceStatus(
        *facts, "address", ended_at is not None, known and rented.reclaimed, ended_at
    )
