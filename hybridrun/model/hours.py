"""The hours of the week in which a machine takes jobs."""

import math
import re
from dataclasses import dataclass

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY = 24 * 60
_WEEK = 7 * _DAY
_EPOCH = 3 * _DAY
"""1970 began on a Thursday."""
_NAME = rf"({'|'.join(_DAYS)})[a-z]*"
_CLOCK = r"([01]?\d|2[0-3]|24(?=:00))(?::([0-5]\d))?"
_SPAN = re.compile(rf"(?:{_NAME}(?:-{_NAME})?)? ?(?:{_CLOCK}-{_CLOCK})?", re.ASCII)


@dataclass(frozen=True)
class Hours:
    text: str
    spans: tuple[tuple[int, int], ...]
    """Each span is its first minute of the week and its length in minutes."""

    @classmethod
    def parse(cls, text: str) -> "Hours":
        """Read `19:00-08:00`, or `mon-fri 19:00-08:00, sat-sun`."""
        spans = []
        for part in re.sub(r" ?[-\N{EN DASH}] ?", "-", " ".join(text.lower().split())).split(","):
            match = _SPAN.fullmatch(part.strip())
            if not (match and match[0]):
                advice = "write it like 19:00-08:00, or mon-fri 19:00-08:00, sat-sun"
                raise ValueError(f"{text!r} is not a range of hours; {advice}")
            first, last = match[1] or "mon", match[2] or match[1] or "sun"
            start, end = (int(match[n] or 0) * 60 + int(match[n + 1] or 0) for n in (3, 5))
            for later in range((_DAYS.index(last) - _DAYS.index(first)) % 7 + 1):
                day = _DAYS.index(first) + later
                spans.append(((day * _DAY + start) % _WEEK, (end - start) % _DAY or _DAY))
        return cls(text, tuple(spans))

    def at(self, moment: float, utc_offset: int) -> tuple[bool, float]:
        """Return whether the machine is open, and when that changes."""
        minute = int((moment + utc_offset) // 60) + _EPOCH
        edges = {start + offset for start, length in self.spans for offset in (0, length)}
        later = sorted(minute + 1 + (edge - minute - 1) % _WEEK for edge in edges)
        is_open = self._is_open(minute)
        change = next((edge for edge in later if self._is_open(edge) != is_open), math.inf)
        return is_open, (change - _EPOCH) * 60 - utc_offset

    def _is_open(self, minute: int) -> bool:
        return any((minute - start) % _WEEK < length for start, length in self.spans)
