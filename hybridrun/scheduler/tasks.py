"""Slow work that the state calls for, done off the loop's thread until it no longer does."""

import logging
import math
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum

from hybridrun.model.errors import Error
from hybridrun.scheduler.loop import Loop
from hybridrun.state.events import Event

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 60.0


class Lane(Enum):
    """Each has threads of its own, so that a termination never queues behind an upload."""

    DELIVERIES = "deliveries"
    RESULTS = "results"
    UPLOADS = "uploads"
    BUILDS = "builds"
    MEASURES = "measures"
    CLOUD = "cloud"
    TERMINATIONS = "terminations"


_THREADS_PER_LANE = 4


@dataclass
class _Task:
    running: bool = False
    failures: int = 0
    finished_at: float = -math.inf


class Tasks:
    """Used only on the loop's thread, in rounds: `want` each task that is due, then `end_round`."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._lanes = {lane: threading.Semaphore(_THREADS_PER_LANE) for lane in Lane}
        self._tasks: dict[Hashable, _Task] = {}
        self._wanted: set[Hashable] = set()
        self._wake_at = math.inf

    def want(
        self,
        key: Hashable,
        lane: Lane,
        work: Callable[[], Event | None],
        on_failure: Callable[[Exception], Event],
        every: float = 0.0,
    ) -> None:
        """Start the work, unless it is under way or must rest. Failures rest longer each time."""
        self._wanted.add(key)
        task = self._tasks.setdefault(key, _Task())
        rest = min(2 ** (task.failures - 1), _LONGEST_PAUSE) if task.failures else every
        if task.running:
            return
        if time.time() < task.finished_at + rest:
            self._wake_at = min(self._wake_at, task.finished_at + rest)
            return
        task.running = True
        arguments = (key, task, lane, work, on_failure)
        threading.Thread(target=self._run, args=arguments, daemon=True).start()

    def end_round(self) -> float:
        """Forget what is no longer wanted. Returns when the next round is due."""
        self._tasks = {
            key: task for key, task in self._tasks.items() if task.running or key in self._wanted
        }
        wake_at, self._wake_at, self._wanted = self._wake_at, math.inf, set()
        return wake_at

    def _run(
        self,
        key: Hashable,
        task: _Task,
        lane: Lane,
        work: Callable[[], Event | None],
        on_failure: Callable[[Exception], Event],
    ) -> None:
        with self._lanes[lane]:
            try:
                event, failures = work(), 0
            except Exception as error:
                expected = isinstance(error, OSError | Error)
                log.warning("%s: %s", key, error, exc_info=not expected)
                event, failures = on_failure(error), task.failures + 1
        if event:
            self._loop.post(event)

        def finish() -> None:  # After the event, or the same work would seem to be wanted again.
            task.running, task.failures, task.finished_at = False, failures, time.time()

        self._loop.run_soon(finish)
