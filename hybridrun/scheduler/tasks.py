"""Running the reconcilers' slow work on other threads, with a backoff after each failure."""

import logging
import math
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum
from functools import partial

from hybridrun.model.errors import Error
from hybridrun.scheduler import clock
from hybridrun.scheduler.loop import Loop
from hybridrun.state.events import Event

log = logging.getLogger(__name__)

Work = Callable[[], Event | None]

_LONGEST_PAUSE = 60.0


class Lane(Enum):
    """Each lane has threads of its own at each site, so slow work never holds up other kinds."""

    DELIVERIES = "deliveries"
    RESULTS = "results"
    UPLOADS = "uploads"
    BUILDS = "builds"
    MEASURES = "measures"
    CLOUD = "cloud"
    LEASES = "leases"
    TERMINATIONS = "terminations"


_THREADS_PER_LANE = 4


@dataclass
class _Task:
    running: bool = False
    failures: int = 0
    finished_at: float = -math.inf

    def finish(self, failures: int) -> None:
        self.running, self.failures, self.finished_at = False, failures, clock.now()


class Tasks:
    """In each round, the loop's thread calls `want` for each task that is due, then `end_round`."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._lanes: dict[tuple[Lane, str], threading.Semaphore] = {}
        self._tasks: dict[Hashable, _Task] = {}
        self._wanted: set[Hashable] = set()
        self._wake_at = math.inf

    def want(
        self,
        key: Hashable,
        lane: Lane,
        work: Work,
        on_failure: Callable[[Exception], Event | None],
        every: float = 0.0,
        site: str = "",
    ) -> None:
        """Start the work, unless it is running, or finished less than `every` seconds ago."""
        self._wanted.add(key)
        task = self._tasks.setdefault(key, _Task())
        pause = min(2 ** (task.failures - 1), _LONGEST_PAUSE) if task.failures else every
        if task.running:
            return
        if task.finished_at <= clock.now() < task.finished_at + pause:  # The clock may be set back.
            self._wake_at = min(self._wake_at, task.finished_at + pause)
            return
        task.running = True
        slots = self._lanes.setdefault((lane, site), threading.Semaphore(_THREADS_PER_LANE))

        def run() -> None:
            with slots:
                try:
                    event, failures = work(), 0
                except Exception as error:
                    expected = isinstance(error, OSError | Error)
                    log.warning("%s: %s", key, error, exc_info=not expected)
                    event, failures = on_failure(error), task.failures + 1
            if event:
                self._loop.post(event)
            # This comes after the event, or the same work would seem to be wanted again.
            self._loop.run_soon(partial(task.finish, failures))

        self._start(run)

    def end_round(self) -> float:
        """Forget the tasks that are no longer wanted, and return when the next round is due."""
        self._tasks = {
            key: task for key, task in self._tasks.items() if task.running or key in self._wanted
        }
        wake_at, self._wake_at, self._wanted = self._wake_at, math.inf, set()
        return wake_at

    def _start(self, run: Callable[[], None]) -> None:
        threading.Thread(target=run, daemon=True).start()
