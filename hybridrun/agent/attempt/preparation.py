"""Running the phases before a job's first step side by side, since an instance is paid for."""

import threading
import time
from collections.abc import Callable, Mapping
from functools import partial

from hybridrun.model.report import OnProgress
from hybridrun.sync.pool import in_parallel


class _Cancelled(Exception):
    """Another phase has failed."""


def side_by_side(
    phases: Mapping[str, Callable[[OnProgress], None]], progress: OnProgress
) -> dict[str, float]:
    """Return the seconds that each phase took. The first failure ends the others, and is raised.

    Of the phases that have something to report, `progress` hears of the first.
    """
    reports = dict.fromkeys(phases, ("", ""))
    failures: list[Exception] = []
    reporting = threading.Lock()

    def report(name: str, detail: str, figures: str = "", *, moving: bool = False) -> None:
        if failures:
            raise _Cancelled
        with reporting:
            reports[name] = detail, figures
            progress(*next(filter(any, reports.values()), ("", "")), moving=moving)

    def run(name: str) -> float:
        began = time.monotonic()
        try:
            phases[name](partial(report, name))
            report(name, "")
        except Exception as error:
            failures.append(error)
        return time.monotonic() - began

    seconds = dict(zip(phases, in_parallel(run, phases), strict=True))
    if failures:
        raise failures[0]
    return seconds
