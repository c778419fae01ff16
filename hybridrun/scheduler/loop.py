"""The thread that owns the state. It applies events, decides, commits, and only then acts."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from hybridrun.model.job import Job
from hybridrun.policy.decide import settle
from hybridrun.scheduler import clock
from hybridrun.scheduler.database import Database
from hybridrun.scheduler.recovery import without_culprits
from hybridrun.state.apply import apply
from hybridrun.state.core import State
from hybridrun.state.events import Event, SchedulerWoke

log = logging.getLogger(__name__)
T = TypeVar("T")

JOBS_AT_ONCE = 500
_LONGEST_WAIT = 10.0
_ASLEEP = 60.0
"""This long between two rounds means that the machine was suspended, or its clock was set."""


@dataclass(frozen=True)
class _Question:
    read: Callable[[State], Any]
    answer: Future[Any]


@dataclass(frozen=True)
class _Chore:
    do: Callable[[], None]


_Act = Callable[[State, float], float]
_Item = tuple[Event, ...] | _Question | _Chore


class Loop:
    def __init__(self, database: Database) -> None:
        self.version = 0
        """It goes up whenever there may be something new to read."""
        self.revision = 0
        """It goes up whenever the state may have changed."""
        self._database = database
        self._inbox: queue.SimpleQueue[_Item] = queue.SimpleQueue()
        self._news = threading.Condition()
        self._running = True
        self._wake_at, self._turned_at = 0.0, clock.now()

    def post(self, *events: Event) -> None:
        """Queue events. No decision is made between those of one call."""
        self._inbox.put(events)

    def run_soon(self, chore: Callable[[], None]) -> None:
        """Run a function on the loop's thread, in the round that applies the events before it."""
        self._inbox.put(_Chore(chore))

    def ask(self, read: Callable[[State], T]) -> T:
        """Read the state, once all that was posted before is decided on and stored."""
        return self.ask_soon(read).result()

    def ask_soon(self, read: Callable[[State], T]) -> Future[T]:
        self._inbox.put(question := _Question(read, Future()))
        return question.answer

    def read_jobs(self, numbers: list[int]) -> Iterator[Job]:
        """Read archived jobs a few at a time, so that other work is not held up."""
        for at in range(0, len(numbers), JOBS_AT_ONCE):
            yield from self.ask(partial(_jobs_numbered, numbers[at : at + JOBS_AT_ONCE]))

    def announce(self) -> None:
        with self._news:
            self.version += 1
            self._news.notify_all()

    def wait_for_news(self, version: int, timeout: float) -> None:
        with self._news:
            self._news.wait_for(lambda: self.version != version, timeout)

    def stop(self) -> None:
        self._running = False
        self.run_soon(lambda: None)

    def run(self, state: State, act: _Act) -> None:
        """`act` starts the effects that the state calls for, and says when to call it again.

        An exception for which no job is to blame ends the scheduler. What is stored is sound, so
        a new scheduler can carry on.
        """
        self._turned_at = clock.now()
        while self._running:
            state = self.turn(state, act, self.seconds_to_wait())

    def seconds_to_wait(self) -> float:
        return min(max(0.0, self._wake_at - clock.now()), _LONGEST_WAIT)

    def turn(self, state: State, act: _Act, timeout: float) -> State:
        """Wait up to `timeout` for news, run a round if one is due, and then answer questions."""
        items = self._drain(timeout)
        events = [event for item in items if isinstance(item, tuple) for event in item]
        before, now = self._turned_at, clock.now()
        self._turned_at = now
        if abs(now - before) > _ASLEEP:
            events.insert(0, SchedulerWoke(time.localtime().tm_gmtoff))
        chores = [item for item in items if isinstance(item, _Chore)]
        for chore in chores:
            chore.do()
        if events or chores or now >= self._wake_at:
            state, self._wake_at = self._round(state, events, act, now)
            self.announce()
        for question in (item for item in items if isinstance(item, _Question)):
            try:
                question.answer.set_result(question.read(state))
            except Exception as error:
                question.answer.set_exception(error)
        return state

    def _round(
        self, state: State, events: list[Event], act: _Act, now: float
    ) -> tuple[State, float]:
        try:
            for event in events:
                apply(state, event, now)
            rounds, wake_at = settle(state, now)
            self.revision += bool(events or rounds)
            self._database.commit(state, now)
            events = []
            return state, min(wake_at, act(state, now))
        except Exception as error:
            if (repaired := without_culprits(self._database, state, events, error, now)) is None:
                raise
            log.exception("the scheduler goes on without the job that caused this")
            self.revision += 1
            self._database.commit(repaired, now)
            return repaired, now

    def _drain(self, timeout: float) -> list[_Item]:
        try:
            first = self._inbox.get(timeout=timeout)
        except queue.Empty:
            return []
        return [first, *(self._inbox.get() for _ in range(self._inbox.qsize()))]


def _jobs_numbered(numbers: list[int], state: State) -> list[Job]:
    return [state.jobs[number] for number in numbers]
