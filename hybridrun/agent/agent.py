"""The set of attempts on this machine, kept in line with the scheduler's orders."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from hybridrun.agent.attempt.record import AttemptFolder, Record
from hybridrun.agent.attempt.supervisor import Supervisor
from hybridrun.agent.folder import location
from hybridrun.agent.monitor import GpuMonitor
from hybridrun.agent.storage.cache import GRACE
from hybridrun.agent.storage.snapshots import SiteStorage, SnapshotStorage
from hybridrun.agent.watchdog import Watchdog
from hybridrun.model.errors import Error
from hybridrun.model.gpus import Reading
from hybridrun.model.machine import Hardware
from hybridrun.model.pause import PauseStage
from hybridrun.model.report import Cause, NodeReport, Phase
from hybridrun.wire.messages import Order, Orders

log = logging.getLogger(__name__)

_CHECK_CACHE_EVERY = 5.0
_FAULT_COOLDOWN = 120.0
_EVICT_AT_MOST_EVERY, _EVICT_AT_LEAST_EVERY = 2.0, 3600.0


class Agent:
    def __init__(
        self,
        folder: Path,
        site: SiteStorage | None = None,
        on_lease: Callable[[float], None] = lambda _: None,
        has_pilot: bool = False,
    ) -> None:
        self.storage = SnapshotStorage(folder, site)
        self.sessions: list[threading.Event] = []
        """One event for each connection from the scheduler, set when the status may be new."""
        self.last_orders: Orders | None = None
        self.at_risk = False
        self.superseded = threading.Event()
        self._attempts = folder / "attempts"
        self._on_lease = on_lease
        self._supervisors: dict[str, Supervisor] = {}
        self._leaving: tuple[Cause, float] | None = None
        self._fault = "", 0.0
        self._lock = threading.RLock()
        self.gpus = GpuMonitor(self.supervisors, site is not None, has_pilot)
        self._check_cache = threading.Event()
        with self._lock:  # Until all are known, one's processes could be taken for a person's.
            for found in map(AttemptFolder, list(self._attempts.glob("*"))):
                if not found.record_file.exists():  # It never ran, or was being removed.
                    location.remove(found)
                elif record := found.load():
                    self._supervise(record)
        self._probe_machine()
        watchdog = Watchdog(self, site.store if site else None)
        for loop in (self._keep_probing, self._keep_evicting, watchdog.run):
            threading.Thread(target=loop, daemon=True).start()

    def hardware(self) -> Hardware:
        leaving = self._leaving[0] if self._leaving else None
        fault, until = self._fault
        fault = fault if time.monotonic() < until else ""
        hardware = replace(self.gpus.hardware, disk=self._disk, cached=self.storage.cache.keys())
        return replace(hardware, leaving=leaving, at_risk=self.at_risk, fault=fault)

    @property
    def readings(self) -> tuple[Reading, ...]:
        return self.gpus.readings

    def supervisor(self, name: str) -> Supervisor:
        if found := self._supervisors.get(name):
            return found
        raise OSError(f"attempt {name} is no longer here")

    def evict(self, incoming: int = 0, keep: Collection[str] = ()) -> None:
        limit = self.last_orders.cache if self.last_orders else None
        self.storage.cache.evict(lambda: {*self._needs(), *keep}, limit, incoming)

    def supervisors(self) -> list[Supervisor]:
        with self._lock:
            return list(self._supervisors.values())

    def is_busy(self) -> bool:
        return any(supervisor.is_busy() for supervisor in self.supervisors())

    def apply(self, orders: Orders) -> None:
        self.last_orders = orders
        if orders.lease_until:
            self._on_lease(orders.lease_until)
        wanted = {order.name: order for order in orders.attempts}
        with self._lock:
            for name, supervisor in list(self._supervisors.items()):
                # A scheduler that was restored from a backup may give a disowned name out again.
                if supervisor.removed.is_set():
                    del self._supervisors[name]
                elif name in wanted and not supervisor.disowned:
                    supervisor.update(wanted[name])
                else:
                    supervisor.disown()
            for name in wanted.keys() - self._supervisors.keys():
                self._supervise(_first_record(wanted[name]))
        self._notify()

    def leave(self, cause: Cause, deadline: float) -> None:
        """Stop every attempt and start no other, because the machine goes down at the deadline."""
        with self._lock:
            if self._leaving is None or deadline < self._leaving[1]:
                log.info("leaving: %s", cause.value)
                self._leaving = cause, deadline
                for supervisor in self._supervisors.values():
                    supervisor.stop(cause, deadline)
                self.storage.is_in_a_hurry = True
        self._notify()

    def _supervise(self, record: Record) -> None:
        order = record.order
        blockers = [old.removed for old in self._supervisors.values() if _blocks(old, order)]
        folder = AttemptFolder(self._attempts / order.name)
        supervisor = Supervisor(
            folder, record, self.storage, self.gpus, self._notify, self._note_fault
        )
        if self._leaving:
            supervisor.stop(*self._leaving)
        self._supervisors[order.name] = supervisor
        supervisor.start(blockers, partial(self._giving_way_to, order))

    def _note_fault(self, fault: str) -> None:
        self._fault = fault, time.monotonic() + _FAULT_COOLDOWN

    def _needs(self) -> set[str]:
        return {key for supervisor in self.supervisors() for key in supervisor.needs()}

    def _keep_evicting(self) -> None:
        """Evict when the attempts' needs change, and again once the cache's grace has passed."""
        needed, due = set[str](), time.monotonic() + GRACE
        while True:
            self._check_cache.wait(_CHECK_CACHE_EVERY)
            self._check_cache.clear()
            before, needed = needed, self._needs()
            if needed != before or time.monotonic() > due:
                due = time.monotonic() + (2 * GRACE if needed != before else _EVICT_AT_LEAST_EVERY)
                try:
                    self.evict()
                except (OSError, Error) as error:
                    log.warning("could not tidy the cache: %s", error)
                time.sleep(_EVICT_AT_MOST_EVERY)

    def _notify(self) -> None:
        self._check_cache.set()
        for session in list(self.sessions):
            session.set()

    def _keep_probing(self) -> None:
        while True:
            time.sleep(self.gpus.interval())
            try:
                self._probe_machine()
            except OSError as error:
                log.warning("could not look at the machine: %s", error)
            self._notify()

    def _probe_machine(self) -> None:
        self.gpus.look()
        self._disk = self.storage.cache.available_bytes(self._needs())

    def _giving_way_to(self, order: Order) -> int | None:
        leaving = (old for old in self.supervisors() if _is_giving_way(old, order))
        return next((old.order.job for old in leaving), None)


def _is_giving_way(old: Supervisor, order: Order) -> bool:
    """Tell whether a preemptible attempt has been told to leave the order's GPUs, and has not."""
    is_told = old.order.submission.spec.preemptible and bool(old.cause or old.order.pause)
    has_left = not old.is_running() or old.report.pause.stage is PauseStage.PAUSED
    overlaps = old.order.name != order.name and bool(set(old.order.gpus) & set(order.gpus))
    return is_told and overlaps and not has_left


def _blocks(old: Supervisor, order: Order) -> bool:
    """Tell whether a disowned attempt still has the GPUs or the path that the order needs."""
    has_gpus = old.is_running() and bool(set(old.order.gpus) & set(order.gpus))
    has_path = old.order.job == order.job and not order.has_own_container
    return old.disowned and (has_gpus or has_path)


def _first_record(order: Order) -> Record:
    report = NodeReport(order.job, order.attempt)
    if order.accepted:  # This machine had the attempt before, so its disk was wiped.
        report = replace(report, phase=Phase.ENDED, lost=True)
    return Record(order, report)
