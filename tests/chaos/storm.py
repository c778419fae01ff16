"""Jobs are submitted while faults strike, until all have ended.

The seed fixes the jobs, and the order and length of the faults. Whom a fault finds at work depends
on timing, so two runs of one seed differ.
"""

import random
import time
from collections import Counter

from hybridrun.client.api import Client
from hybridrun.model.errors import Error
from hybridrun.state.endings import MAX_STALLS
from tests.chaos.faults import Faults
from tests.chaos.work import SCRIPT, Work

_QUEUE = 16
_SENDERS = 4
_PAUSE = 1.0, 6.0
_LENGTH = 1.0, 12.0
_RELENT = 60.0
"""With no job ending. The last few in the cloud would otherwise be preempted at every start."""
_STALLED = 600.0
"""Longer than any rest or back-off that a fault can cause."""


class Storm:
    def __init__(self, site, lab, seed):
        self.work = {}
        self.struck = Counter()
        self.resumed = 0
        self._site = site
        self._of_jobs, self._of_faults = (random.Random(f"{seed} {n}") for n in ("jobs", "faults"))
        self._faults = Faults(site, lab, random.Random(seed)).all
        self._deck = []
        self._undoings = []
        self._sending = []
        site.write(SCRIPT.name, SCRIPT.read_text())

    def blow(self, count):
        """With at least so many jobs, and more until every fault has struck."""
        strike_at = progressed_at = time.monotonic()
        ended = 0
        while ended < len(self.work) or self._wants_more(count):
            now = time.monotonic()
            self._undo(now)
            if strike_at <= now < progressed_at + _RELENT:
                self._strike(now)
                strike_at = now + self._of_faults.uniform(*_PAUSE)
            has_room = self._senders() < _SENDERS and len(self.work) - ended < _QUEUE
            if has_room and self._wants_more(count):
                self._send()
            if (jobs := self._look(revive=not self._undoings)) is not None:
                over = [job for job in jobs if job["ended_at"] and not self._resumed(job)]
                if ended < (ended := len(over)):
                    progressed_at = now
                assert now < progressed_at + _STALLED, self._site.cli("ps").stdout
            time.sleep(0.2)
        self._undo(float("inf"))
        while self._senders():
            time.sleep(0.1)

    def _wants_more(self, count):
        return len(self.work) < count or not self._all_have_struck()

    def _all_have_struck(self):
        return self.struck.keys() == self._faults.keys()

    def _strike(self, now):
        """The first fault of the deck that finds a target."""
        if len(self._deck) <= 2:  # Those two may be waiting for an instance.
            more = self._of_faults.sample(list(self._faults), len(self._faults))
            self._deck = list(dict.fromkeys(self._deck + more))
        length = self._of_faults.uniform(*_LENGTH)
        for name in self._deck:
            if undo := self._faults[name]():
                print(f"{time.strftime('%X')} {name}, for {length:.0f} s")
                self._undoings.append((now + length, undo))
                self._deck.remove(name)
                self.struck[name] += 1
                return

    def _undo(self, now):
        for each in [each for each in self._undoings if each[0] <= now]:
            self._undoings.remove(each)
            each[1]()

    def _send(self):
        work = Work.draw(self._of_jobs, len(self.work))
        self.work[work.name] = work
        self._sending.append(self._site.start("run", "-d", *work.flags()))

    def _senders(self):
        for sender in [each for each in self._sending if each.poll() is not None]:
            _, complaint = sender.communicate()
            assert sender.returncode == 0, complaint
            self._sending.remove(sender)
        return len(self._sending)

    def _resumed(self, job):
        """As its user would, if it was struck so often that it was given up."""
        if given_up := job["reason"].startswith(f"{MAX_STALLS} attempts in a row were cut short"):
            self._site.cli("resume", "-d", job["id"])
            self.resumed += 1
        return given_up

    def _look(self, revive):
        """None while the scheduler is dead."""
        try:
            return Client(self._site.home, patient=False).jobs(include_ended=True)
        except Error:
            if revive:
                self._site.cli("scheduler", "start")
            return None
