"""Simulated time, and the processes that live in it. Everything runs on one thread."""

import hashlib
import heapq
import itertools
import random
from collections import Counter
from datetime import datetime, timezone

MONTH_END = datetime(2027, 4, 1, tzinfo=timezone.utc).timestamp()


class Violation(BaseException):
    """A promise is broken. It is no Exception, so that the code under test cannot swallow it."""


class Crash(BaseException):
    """It unwinds the stack of a process that has just been killed."""


def require(condition, problem):
    if not condition:
        raise Violation(problem)


class Agenda:
    """The things that are due to happen, in order. All chance comes from `dice`."""

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.now = self.began = MONTH_END - self.dice.uniform(0, 6 * 3600)
        self.history = []
        self.seen = Counter()
        """How often each noteworthy thing has happened, to show that the runs are not too tame."""
        self._due = []
        self._numbers = itertools.count()

    def after(self, seconds, action):
        heapq.heappush(self._due, (self.now + seconds, next(self._numbers), action))

    def step(self):
        self.now, _, action = heapq.heappop(self._due)
        action()

    def note(self, text):
        self.history.append((self.now - self.began, text))

    def fingerprint(self):
        """Return a hash of the whole run, including the dice that were thrown."""
        return hashlib.sha256(repr((self.history, self.dice.random())).encode()).hexdigest()[:16]


class Process:
    """A program that can be killed at any of its crash points, or be suspended."""

    def __init__(self, agenda, name):
        self.agenda, self.name = agenda, name
        self.is_alive = True
        self.suspended_until = 0.0
        self._crash_points_left = None

    def after(self, seconds, action):
        def run():
            if self.is_alive and self.agenda.now < self.suspended_until:
                self.agenda.after(self.suspended_until - self.agenda.now, run)
            elif self.is_alive:
                try:
                    action()
                except Crash:
                    self.kill()

        self.agenda.after(seconds, run)

    def doom(self, crash_points):
        """Crash at a later crash point. A random moment would hardly ever fall between two."""
        self._crash_points_left = crash_points
        self.after(60, self.kill)

    def crash_point(self, where):
        if self._crash_points_left == 0:
            self.agenda.note(f"{self.name} crashes {where}")
            raise Crash
        if self._crash_points_left:
            self._crash_points_left -= 1

    def kill(self):
        self.is_alive = False


class Alarm:
    """Calls an action once, at the earliest of the times that were asked for."""

    def __init__(self, process, action):
        self._process, self._action = process, action
        self._due = None

    def set(self, seconds):
        due = self._process.agenda.now + seconds
        if self._due is None or due < self._due:
            self._due = due
            self._process.after(seconds, lambda: self._ring(due))

    def _ring(self, due):
        if self._due == due:
            self._due = None
            self._action()


class Conditions:
    """The faults that hold for a while. Two of one kind may overlap."""

    def __init__(self):
        self._counts = Counter()

    def __contains__(self, name):
        return self._counts[name] > 0

    def begin(self, name):
        self._counts[name] += 1

    def end(self, name):
        self._counts[name] -= 1
