"""One seed's world: a lab, two clouds and a cluster, through a storm of faults and then a calm."""

import contextlib
import logging
from collections import Counter

from hybridrun.model.inventory import Budget, Bursting, Inventory, Timeouts, Workstation
from hybridrun.model.units import DOLLAR, HOUR
from hybridrun.state import events, pauses
from tests.simulation.agenda import Agenda, Conditions, require
from tests.simulation.faults import Faults
from tests.simulation.hosts import Host
from tests.simulation.promises import Promises
from tests.simulation.scheduler import Disk, Scheduler, patches
from tests.simulation.sites import Cloud, Cluster
from tests.simulation.stores import MemoryStore
from tests.simulation.training import Training
from tests.simulation.users import Users

FAULTS_EACH, _JOBS = 200, 12
_WORKSTATIONS = {"ws1": 2, "ws2": 1}
_TIME_TO_RECOVER = 12 * HOUR


class Simulation:
    def __init__(self, seed):
        self.agenda = Agenda(seed)
        self.struck = Counter()
        self.conditions, self.clock_error = Conditions(), 0.0
        """These two are those of the scheduler's machine."""
        self.home, self.disk, self.scheduler = MemoryStore(self.agenda), Disk(self), None
        self.hosts = {name: Host(self, name, gpus) for name, gpus in _WORKSTATIONS.items()}
        dice = self.agenda.dice
        self.clouds = [Cloud(self, "east", 600_000, 600), Cloud(self, "west", DOLLAR, 1200)]
        sites = [*self.clouds, *([Cluster(self, "campus")] if dice.random() < 0.5 else [])]
        self.sites = {site.group.store.id: site for site in sites}
        monthly = dice.choice([DOLLAR // 4, DOLLAR // 2, DOLLAR, 5 * DOLLAR])
        self.inventory = Inventory(
            tuple(map(Workstation, _WORKSTATIONS)),
            site_groups=tuple(site.group for site in sites),
            budget=Budget(monthly, total=monthly * 3 // 2),
            burst=Bursting(max_wait=120),
            timeouts=Timeouts(dice.choice([60, 300]), boot=300, quiet=30, idle=300, paused=300),
        )
        self.trainings = {}
        self.users, self.promises, self._faults = Users(self), Promises(self), Faults(self)
        self._mean_gap = dice.choice([5, 10, 25])

    def run(self):
        """Raise a Violation if a promise is broken, or if the world does not come to rest."""
        with contextlib.ExitStack() as stack:
            for patch in patches(self):
                stack.enter_context(patch)
            logging.disable(logging.WARNING)
            stack.callback(logging.disable, logging.NOTSET)
            Scheduler(self)
            self._storm()
            self._calm()

    def jobs(self):
        return self.disk.jobs

    def training_of(self, order):
        key, script = (order.job, order.attempt), self.users.scripts[order.submission.spec.name]
        return self.trainings.setdefault(key, Training(self, script, len(order.addresses)))

    def schedulers_system_time(self):
        return self.agenda.now + self.clock_error

    def restart_scheduler_later(self):
        def restart():
            self.agenda.note("the scheduler starts")
            Scheduler(self)

        self.agenda.note("the scheduler is dead")
        self.agenda.after(self.agenda.dice.choices([1, 30, 300, 5000], [8, 4, 1, 0.1])[0], restart)

    def _storm(self):
        dice = self.agenda.dice
        for _ in range(_JOBS):
            self.users.submit_later(dice.uniform(0, 0.7 * FAULTS_EACH * self._mean_gap))
        while self.struck.total() < FAULTS_EACH:
            self._pass(dice.expovariate(1 / self._mean_gap))
            self.struck[self._faults.strike()] += 1
            if dice.random() < 0.1:
                self._faults.do_routine_work()
                self.promises.check_stored_work()
            if dice.random() < 0.1:
                self._attend_to_jobs()

    def _calm(self):
        self._faults.undo_all()
        self.agenda.note("the faults are over")
        deadline = self.agenda.now + _TIME_TO_RECOVER
        while (left := self.promises.what_is_left()) or not self.scheduler.is_alive:
            require(self.agenda.now < deadline, f"12 hours after the last fault, {left} remain")
            self._attend_to_jobs()
            self._pass(120)
        self.promises.check_the_end()

    def _attend_to_jobs(self):
        self.users.resume_failed_jobs()
        for job in filter(pauses.is_by_hand, self.jobs()):
            self.users.ask(events.ContinueRequested(job.id, job.user))

    def _pass(self, seconds):
        is_over = []
        self.agenda.after(seconds, lambda: is_over.append(True))
        while not is_over:
            self.agenda.step()
            self.promises.check_step()
