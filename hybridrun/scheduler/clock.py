"""The scheduler's time, which follows a jump of the system clock only once the jump has lasted.

Leases, time limits and expiry all end at a time of day. A clock that is wrong for a moment would
end them all at once.
"""

import time
from collections.abc import Callable

from hybridrun.backends import provider_clock

_TOLERANCE = 2.0
_BELIEVED_AFTER = 60.0


class Clock:
    def __init__(self, uptime: Callable[[], float], system_time: Callable[[], float]) -> None:
        self._uptime, self._system_time = uptime, system_time
        self._agreed_at = uptime()
        self._offset = system_time() - self._agreed_at

    def now(self) -> float:
        uptime, system_time = self._uptime(), self._system_time()
        agrees = abs(system_time - uptime - self._offset) < _TOLERANCE
        if agrees or uptime > self._agreed_at + _BELIEVED_AFTER:
            self._offset, self._agreed_at = system_time - uptime, uptime
        return uptime + self._offset


now = Clock(provider_clock.uptime, time.time).now
