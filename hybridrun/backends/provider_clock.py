"""A provider's time of day, as the `Date` headers of its replies tell it."""

import contextlib
import time
from collections import deque
from email.utils import parsedate_to_datetime

_SAMPLES = 20


class ProviderClock:
    def __init__(self) -> None:
        self._offsets: deque[float] = deque(maxlen=_SAMPLES)

    def note(self, date_header: str | None) -> None:
        with contextlib.suppress(ValueError):
            self._offsets.append(parsedate_to_datetime(date_header or "").timestamp() - uptime())

    def now(self) -> float | None:
        """A slow reply makes the time seem earlier than it is, so the latest estimate wins."""
        offsets = list(self._offsets)
        return uptime() + max(offsets) if offsets else None


def uptime() -> float:
    """Setting the clock does not change this. Unlike `time.monotonic`, it counts a suspension."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
