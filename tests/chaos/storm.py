"""The queue is kept full while faults strike. Then every job must finish with no help.

The seed fixes the jobs, and the order and length of the faults. Whom a fault finds at work depends
on timing, so two runs of one seed differ.
"""

import random
import time
from collections import Counter

from tests.chaos.faults import Faults
from tests.chaos.stage import BACKENDS, CLOUDS
from tests.chaos.witness import Witness
from tests.chaos.work import Work

_IN_FLIGHT = {"large": 7, "small": 6}
"""The workstations have four GPUs, and the other sites may have six between them."""
_SENDERS = 4
_PAUSE = 0.5, 4.0
_LENGTH = 1.0, 12.0
_STALLED = 600.0
"""This is longer than any rest or backoff that a fault can cause."""
_RAISE, _RAISE_AFTER = 0.05, 60.0


class Storm:
    def __init__(self, stage, seed, budget):
        self.work = {}
        self.struck = Counter()
        self.witness = Witness(stage.site.home, self.work)
        self.budget = budget
        self._site, self._lab = stage.site, stage.lab
        self._of_jobs = {size: random.Random(f"{seed} {size} jobs") for size in _IN_FLIGHT}
        self._of_faults = random.Random(f"{seed} faults")
        self._sent = Counter()
        self._faults = Faults(stage, self.witness, self.work, random.Random(seed))
        self._deck = []
        self._undoings = []
        self._sending = []
        self._funded_at = time.monotonic()

    def blow(self, count):
        """Strike so many times. A short storm goes on until it has covered all that it should.

        It ends early once a job has failed, since the test can no longer pass.
        """
        while len(self.work) < sum(_IN_FLIGHT.values()):
            self._fill_the_queue()
            self._look()
        strike_at = counted_at = time.monotonic()
        while (lacks := self._lacks()) or self.struck.total() < count:
            self._undo(time.monotonic())
            self._fill_the_queue()
            self._look()
            if self.witness.broken():
                break
            if (now := time.monotonic()) >= strike_at and self._strike(now):
                strike_at = now + self._of_faults.uniform(*_PAUSE)
                if self.struck.total() <= count:
                    counted_at = now
                else:
                    print(f"    it goes on for want of {', '.join(lacks)}")
            self._pay_for_missing_clouds(now)
            assert now < counted_at + _STALLED, f"the storm never saw {lacks}\n{self._ps()}"
        self._undo(float("inf"))
        print(f"{time.strftime('%X')} the faults are over")

    def wait_for_the_jobs(self):
        left, progressed_at = None, time.monotonic()
        while (self._senders() or self._unfinished()) and not self.witness.broken():
            if left != (left := self._unfinished()):
                progressed_at = time.monotonic()
            assert time.monotonic() < progressed_at + _STALLED, f"no job ends\n{self._ps()}"
            self._look()
        print(f"{time.strftime('%X')} the jobs have ended")

    def check_bills(self):
        bills = self._lab.tell("bills")
        assert sum(bills.values()) <= self.budget, "the providers have billed more than the budget"
        return bills

    def _lacks(self):
        lacks = [name for name in self._faults.all if not self.struck[name]]
        seen = self.witness.cut_short_after_a_save()
        lacks += [f"a job cut short after a save at {b}" for b in BACKENDS if b not in seen]
        if not self.witness.held_by_budget:
            lacks.append("a burst that the budget held back")
        if not self.witness.finished_after_a_pause():
            lacks.append("an attempt that succeeded after a pause")
        return lacks

    def _pay_for_missing_clouds(self, now):
        """On a slow machine the money may be gone before each cloud has had its turn."""
        missing = set(CLOUDS) - self.witness.cut_short_after_a_save()
        is_overdue = missing and now > self._funded_at + _RAISE_AFTER
        if is_overdue and self.witness.waits_for_money() and not self.witness.running(*missing):
            self.check_bills()
            self.budget, self._funded_at = round(self.budget + _RAISE, 2), now
            self._site.edit_inventory(budget={"monthly": self.budget})
            print(f"{time.strftime('%X')} the budget is raised for {missing}")

    def _strike(self, now):
        """Strike with the first fault of the deck that finds a target. Return whether one did."""
        for _ in range(2):
            for name in self._deck:
                if undo := self._faults.all[name]():
                    length = self._of_faults.uniform(*_LENGTH)
                    print(f"{time.strftime('%X')} {name}, for {length:.0f} s")
                    self._undoings.append((now + length, undo))
                    self._deck.remove(name)
                    self.struck[name] += 1
                    return True
            more = self._of_faults.sample(list(self._faults.all), len(self._faults.all))
            self._deck = list(dict.fromkeys(self._deck + more))
        return False

    def _undo(self, now):
        for undoing in [undoing for undoing in self._undoings if undoing[0] <= now]:
            self._undoings.remove(undoing)
            undoing[1]()

    def _fill_the_queue(self):
        ended = Counter(job["name"].partition("-")[0] for job in self.witness.ended())
        wanted = [
            size for size, most in _IN_FLIGHT.items() if self._sent[size] - ended[size] < most
        ]
        for size in wanted[: _SENDERS - self._senders()]:
            work = Work.draw(self._of_jobs[size], self._sent[size], is_large=size == "large")
            self.work[work.name] = work
            self._sent[size] += 1
            self._sending.append(self._site.start("run", "-d", *work.flags()))

    def _senders(self):
        for sender in [sender for sender in self._sending if sender.poll() is not None]:
            _, complaint = sender.communicate()
            assert sender.returncode == 0, complaint
            self._sending.remove(sender)
        return len(self._sending)

    def _unfinished(self):
        return len(self.work) - len(self.witness.ended())

    def _look(self):
        time.sleep(0.25)
        if not (self.witness.look() or self._faults.scheduler_is_down):
            self._site.cli("scheduler", "start")

    def _ps(self):
        return self._site.cli("ps").stdout
