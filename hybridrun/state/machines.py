"""How the state follows the inventory, and machines that answer or fall silent."""

from dataclasses import replace

from hybridrun.model.cloud import CloudErrorKind
from hybridrun.model.inventory import Inventory
from hybridrun.model.job import Job
from hybridrun.model.machine import Hardware, Link, Machine
from hybridrun.model.usage import StoreUsage
from hybridrun.state import availability, gpu_health
from hybridrun.state.core import State


def adopt_inventory(state: State, inventory: Inventory, now: float) -> None:
    if inventory.burst != state.inventory.burst:
        for job in _queued(state):
            state.put(job.with_waiting(bursts_at=None))
    before = list(state.lab.workstations)
    state.set_inventory(inventory)
    for removed in (state.machines[name] for name in before if name not in state.lab.workstations):
        if removed.drained_by:  # It would otherwise come back drained.
            availability.review(state, replace(removed, drained_by=None), now)
    reconsider_cloud(state)  # The edit may have fixed what was failing.
    for store in (group.store for group in inventory.site_groups):
        known = state.stores.get(store.id)
        if known is None or known.store != store:
            state.put(replace(known, store=store) if known else StoreUsage(store))
    for name in state.lab.workstations:
        follow_inventory(state, name, now)
        availability.review(state, state.machines[name], now)


def reconsider_cloud(state: State) -> None:
    state.cloud.backoffs.forget()
    state.cloud.epoch += 1
    for job in _queued(state):
        if job.renting.failed_boots:
            state.put(job.with_renting(failed_boots=()))


def follow_inventory(state: State, name: str, now: float) -> None:
    """Apply an edit of a workstation. A new host or workdir waits until its jobs have ended."""
    if wanted := state.lab.workstations.get(name):
        known = state.machines.get(name) or Machine(name, silent_since=now)
        if known.workstation and name in state.running.hosted:
            # Another agent would not know these jobs, and would start them again.
            wanted = replace(wanted, host=known.workstation.host, workdir=known.workstation.workdir)
        if wanted != known.workstation:
            state.put(replace(known, workstation=wanted))


def restart_silences(state: State, now: float, reconnecting: bool = False) -> None:
    for name in {*state.lab.workstations, *state.running.hosted, *state.cloud.live}:
        machine = state.machines[name]
        if reconnecting:
            machine = replace(machine, link=Link.CONNECTING, problem="")
        if machine.link is not Link.UP:
            state.put(replace(machine, silent_since=now))


def follow_clock(state: State, now: float) -> None:
    """If the clock was set back, pauses that it had measured would last that much longer."""
    state.cloud.backoffs.forget()
    for name in state.lab.workstations:
        availability.review(state, state.machines[name], now)


def answered(state: State, name: str, hardware: Hardware, now: float) -> None:
    machine = state.machines[name]
    if name in state.lab.workstations and machine.link is not Link.UP and state.lab.all_silent():
        restart_silences(state, now)  # Our own network is back, so give the others time to answer.
    if name in state.cloud.live and machine.hardware is None:
        state.cloud.backoffs.forget(machine.site, CloudErrorKind.OTHER, CloudErrorKind.THROTTLE)
        state.put(instance := replace(state.cloud.live[name], idle_since=now))
        if instance.launched_at >= state.awake_since:
            boot_time = (state.cloud_usage.boot_time + now - instance.launched_at) / 2
            state.put(replace(state.cloud_usage, boot_time=boot_time))
    machine = replace(machine, link=Link.UP, problem="", silent_since=None)
    machine = availability.with_hardware(machine, hardware, now)
    availability.review(state, gpu_health.with_driver_errors(machine, now), now)


def fell_silent(state: State, name: str, problem: str, lacks_python: bool, now: float) -> None:
    machine = replace(state.machines[name], problem=problem, lacks_python=lacks_python)
    since = now if machine.silent_since is None else machine.silent_since
    state.put(replace(machine, link=Link.UNREACHABLE, silent_since=since))


def _queued(state: State) -> list[Job]:
    return [state.jobs[number] for cohort in state.queue.cohorts.values() for number in cohort]
