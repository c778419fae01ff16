"""What an instance costs. Every sum rounds up, so that no error favours spending."""

import math
from datetime import datetime, timezone

from hybridrun.model.cloud import Instance
from hybridrun.model.units import HOUR, Micros

MINIMUM_BILLED = 60.0


def cost(hourly: Micros, seconds: float) -> Micros:
    return math.ceil(hourly * max(0.0, seconds) / HOUR)


def billed_end(instance: Instance, end: float) -> float:
    return max(end, instance.launched_at + MINIMUM_BILLED)


def month_of(moment: float) -> int:
    """Months since year 0, in UTC as AWS bills them."""
    date = datetime.fromtimestamp(moment, timezone.utc)
    return date.year * 12 + date.month - 1


def costs_by_month(instance: Instance, end: float) -> dict[int, Micros]:
    start, end = instance.launched_at, billed_end(instance, end)
    return {
        month: cost(instance.offer.price, min(end, _start(month + 1)) - max(start, _start(month)))
        for month in range(month_of(start), month_of(end) + 1)
    }


def _start(month: int) -> float:
    return datetime(month // 12, month % 12 + 1, 1, tzinfo=timezone.utc).timestamp()
