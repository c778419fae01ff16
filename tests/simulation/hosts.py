"""A machine, with its disk, its clock and its GPUs, and the agent that runs on it."""

import errno
import math
from dataclasses import replace

from hybridrun.agent import agent as real_agent
from hybridrun.agent.attempt import lifecycle as life
from hybridrun.agent.in_job import pause as helper
from hybridrun.model.gpus import Gpu
from hybridrun.model.machine import Hardware
from hybridrun.model.report import Cause
from tests.simulation.agenda import Alarm, Conditions, Process, require
from tests.simulation.stores import Access, MemoryStore
from tests.simulation.supervisor import Supervisor

_FAULT_COOLDOWN = 120.0
_SCHEDULERS_TURN = 25.0


class Host:
    def __init__(self, world, name, gpus, lease=None):
        """An instance has a lease, and a workstation has none."""
        self.world, self.name, self.lease = world, name, lease
        self.gpus = tuple(Gpu(index, f"{name}/{index}", "T4", 16384) for index in range(gpus))
        self.conditions = Conditions()
        self.bucket = lease and lease.site.bucket_for(self)
        self.agent = None
        self.clock_error = 0.0
        self.worked_at = world.agenda.now
        self.has_lost_a_disk = False
        self._format_disk()

    def lose_disk(self):
        self.has_lost_a_disk = True
        self._format_disk()

    def _format_disk(self):
        self.records, self.ranks, self.manifests = {}, {}, {}
        self.cache = MemoryStore(self.world.agenda)
        self._launched = set()

    def time(self):
        return self.world.agenda.now + self.clock_error

    @property
    def is_reachable(self):
        return "off" not in self.conditions and "partition" not in self.conditions

    def running_agent(self):
        """Only a connection from the scheduler starts an agent."""
        if not (self.agent and self.agent.is_alive):
            self.agent = Agent(self)
        return self.agent

    def power_off(self):
        self.conditions.begin("off")
        if self.agent:
            self.agent.kill()
        for rank in self.ranks.values():
            rank.end(None)

    def require_room(self, is_write=True):
        if is_write and "full disk" in self.conditions:
            raise OSError(errno.ENOSPC, "No space left on device")

    def store_record(self, record):
        self.require_room()
        self.records[record.order.name] = record

    def remove(self, name):
        self.records.pop(name, None)
        self.ranks.pop(name, None)

    def launch(self, rank):
        name = rank.order.name
        require(name not in self._launched, f"attempt {name} is run twice on {self.name}")
        self._launched.add(name)
        self.ranks[name], self.worked_at = rank, self.world.agenda.now

    def start(self, rank):
        if rank.is_alive and rank.training is None:
            self.world.promises.check_gpus_are_free(rank)
            self.world.training_of(rank.order).join(rank)

    def call_driver(self, rank, verb, request):
        def answer():
            if request not in rank.pause_outcomes:
                has_failed = "faulty driver" in self.conditions
                rank.pause_outcomes[request] = helper.FAILED if has_failed else helper.DONE
                if not has_failed:
                    rank.is_paused = verb == "pause"
                    self.world.agenda.seen["pauses in place"] += rank.is_paused
                self.wake(rank.order.name)

        self.world.agenda.after(self.world.agenda.dice.uniform(1, 10), answer)

    def wake(self, name):
        if self.agent and (supervisor := self.agent.supervisors.get(name)):
            supervisor.wake()

    def has_person_on(self, gpu):
        return f"person on {gpu}" in self.conditions


class Agent(Process):
    """It does as `hybridrun.agent.agent` and `hybridrun.agent.instance` do, without threads."""

    def __init__(self, host):
        super().__init__(host.world.agenda, f"the agent on {host.name}")
        self.host = host
        self.started_at = self.agenda.now
        self.supervisors = {}
        self.session = self.orders = self._leaving = None
        self.is_stranded = any(record.report.stranded for record in host.records.values())
        self._fault = "", 0.0
        self._idle_since = math.inf
        self._lease_alarm = Alarm(self, self._watch_lease)
        for record in host.records.values():
            self._supervise(record)
        if host.lease:
            self._lease_alarm.set(0.5)

    def kill(self):
        super().kill()
        if self.session:
            self.session.cut()

    def hardware(self):
        host, (fault, until) = self.host, self._fault
        gpus = (replace(g, used_by="bo") if host.has_person_on(g.uuid) else g for g in host.gpus)
        found = Hardware(8, tuple(gpus), driver=580, leaving=self._leaving and self._leaving[0])
        return replace(found, fault=fault) if self.agenda.now < until else found

    def apply(self, orders):
        self.orders = orders
        if orders.lease_until and not self._leaving:
            self.host.lease.extend(orders.lease_until)
        wanted = {order.name: order for order in orders.attempts}
        for name, supervisor in list(self.supervisors.items()):
            if supervisor.is_removed:
                del self.supervisors[name]
            elif name in wanted and not supervisor.disowned:
                supervisor.update(wanted[name])
            else:
                supervisor.interrupt(life.Disowned())
        for name, order in wanted.items():
            if name not in self.supervisors:
                self._supervise(real_agent._first_record(order))
        self.notify()

    def leave(self, cause, deadline):
        if self._leaving is None or deadline < self._leaving[1]:
            self._leaving = cause, deadline
            for supervisor in self.supervisors.values():
                supervisor.interrupt(life.StopRequested(cause, deadline - 5))
            self.notify()

    def look_at_gpus(self):
        for supervisor in self.supervisors.values():
            is_there = any(map(self.host.has_person_on, supervisor.order.gpus))
            supervisor.interrupt(life.PersonSeen(is_there, self.host.time()))
        self.notify()

    def gives_way(self, order):
        return any(real_agent._is_giving_way(old, order) for old in self.supervisors.values())

    def destination(self):
        if self.host.bucket is None or self.is_stranded:
            return Access(self.host.cache, self.host.require_room)
        return self.host.bucket

    def note_fault(self, fault):
        self._fault = fault, self.agenda.now + _FAULT_COOLDOWN
        self.after(_FAULT_COOLDOWN + 1, self.notify)

    def notify(self):
        if self.session:
            self.session.report_soon()

    def _supervise(self, record):
        order = record.order
        blockers = [old for old in self.supervisors.values() if real_agent._blocks(old, order)]
        supervisor = self.supervisors[order.name] = Supervisor(self, record, blockers)
        if self._leaving:
            supervisor.interrupt(life.StopRequested(*self._leaving))
        if any(map(self.host.has_person_on, order.gpus)):
            supervisor.interrupt(life.PersonSeen(True, self.host.time()))

    def _watch_lease(self):
        lease, now = self.host.lease, self.agenda.now
        limits = lease.site.group.limits
        if lease.evicted_at:
            self.leave(Cause.PREEMPTED, lease.evicted_at)
        if now >= lease.until - limits.saving_time:
            self.leave(Cause.LEASE_ENDED, lease.until)
        is_busy = any(supervisor.is_busy() for supervisor in self.supervisors.values())
        is_reserved = self.session and self.orders and self.orders.reserved
        self._idle_since = math.inf if is_busy or is_reserved else min(self._idle_since, now)
        timeout = 0.0 if self._leaving else limits.idle_timeout
        timeout += _SCHEDULERS_TURN if self.session or self.orders is None else 0
        if now - self._idle_since >= timeout:
            self.leave(Cause.LEASE_ENDED, now)
            lease.end()
        self._lease_alarm.set(15)
