"""Which of a machine's GPUs jobs may not use, and why: holds, drains, hours, faults and people."""

import math
from dataclasses import replace

from hybridrun.model.faults import Fault, GpuHealth
from hybridrun.model.gpus import Gpu
from hybridrun.model.machine import Claim, Hardware, Machine, Unavailability
from hybridrun.model.units import format_clock, format_duration
from hybridrun.state.core import State


def review(state: State, machine: Machine, now: float) -> None:
    """Store the machine, after working out which of its GPUs are unavailable at this time."""
    quiet, seen = state.inventory.timeouts.quiet, machine.hardware
    claims = tuple(claim for claim in machine.claims if (claim.until or math.inf) > now)
    left_at = {uuid: min(at, now) for uuid, at in machine.left_at.items() if at + quiet > now}
    changes = [claim.until or math.inf for claim in claims]
    changes += [at + quiet for at in left_at.values()]
    whole = Unavailability("unusable", seen.fault) if seen and seen.fault else None
    if machine.drained_by:
        whole = Unavailability("held", f"drained by {machine.drained_by}")
    if machine.workstation and (hours := machine.workstation.hours):
        is_open, change = hours.at(now, seen.utc_offset if seen else 0)
        if not is_open:
            whole = Unavailability("held", f"its hours are {hours.text}", evicts=True, until=change)
        changes.append(change)

    def why_unavailable(gpu: Gpu) -> Unavailability | None:
        claim = next((claim for claim in claims if gpu.index in (claim.gpus or ())), None)
        if gpu.fault_kind:  # A job cannot go on there, and might hang for ever.
            return Unavailability("unusable", gpu.fault, evicts=True, is_faulty=True)
        if found := machine.health.get(gpu.uuid, GpuHealth()).set_aside:
            is_wanted = bool(claim or gpu.used_by)
            reason = f"set aside: {found.evidence}"
            return Unavailability("unusable", reason, evicts=is_wanted, is_faulty=True)
        if claim:
            return _held(state, claim)
        if gpu.fault:
            return Unavailability("unusable", gpu.fault)
        if gpu.used_by:
            return Unavailability("in_use", f"in use by {gpu.used_by}", evicts=True)
        if gpu.uuid in left_at:
            reason = f"used by hand in the last {format_duration(quiet)}"
            return Unavailability("in_use", reason, until=left_at[gpu.uuid] + quiet)
        return None

    gpus = seen.gpus if seen else ()
    machine = replace(
        machine,
        claims=claims,
        left_at=left_at,
        unavailable=next((_held(state, claim) for claim in claims if claim.gpus is None), whole),
        unavailable_gpus={gpu.uuid: why for gpu in gpus if (why := why_unavailable(gpu))},
        review_at=min((moment for moment in changes if moment < math.inf), default=None),
    )
    if machine != state.machines.get(machine.name):
        state.put(machine)


def with_hardware(machine: Machine, seen: Hardware, now: float) -> Machine:
    """Record what the agent found. GPUs that a failing driver does not list count as faulty."""
    before, found = machine.hardware.gpus if machine.hardware else (), {g.index for g in seen.gpus}
    known = {gpu.index: gpu for gpu in before}

    def identified(gpu: Gpu) -> Gpu:
        """The driver no longer says which GPU it was that fell off the bus."""
        if gpu.fault_kind is Fault.OFF_THE_BUS and gpu.index in known:
            return replace(known[gpu.index], fault=gpu.fault, fault_kind=gpu.fault_kind, used_by="")
        return gpu

    seen = replace(seen, gpus=tuple(map(identified, seen.gpus)))
    if seen.gpu_problem:
        unseen = (gpu for gpu in before if gpu.index not in found)
        faulty = (replace(gpu, fault=seen.gpu_problem, used_by="") for gpu in unseen)
        seen = replace(seen, gpus=tuple(sorted((*seen.gpus, *faulty), key=lambda gpu: gpu.index)))
    left = {gpu.uuid for gpu in before if gpu.used_by} - {g.uuid for g in seen.gpus if g.used_by}
    return replace(machine, hardware=seen, left_at=machine.left_at | dict.fromkeys(left, now))


def hold(state: State, name: str, claim: Claim, now: float) -> None:
    machine = state.machines[name]
    others = (old for old in machine.claims if replace(old, until=claim.until) != claim)
    review(state, replace(machine, claims=(*others, claim)), now)


def drain(state: State, name: str, user: str, now: float) -> None:
    review(state, replace(state.machines[name], drained_by=user), now)


def release(
    state: State, name: str, user: str | None, gpus: tuple[int, ...] | None, now: float
) -> None:
    """Give up this user's claims on these GPUs. With no user, give up everyone's."""
    machine, claims = state.machines[name], []
    every = tuple(gpu.index for gpu in machine.hardware.gpus) if machine.hardware else ()
    for claim in machine.claims:
        rest = tuple(index for index in claim.gpus or every if gpus and index not in gpus)
        if user not in (None, claim.user):
            claims.append(claim)
        elif rest:
            claims.append(replace(claim, gpus=rest))
    review(state, replace(machine, claims=tuple(claims)), now)


def _held(state: State, claim: Claim) -> Unavailability:
    until = f" until {format_clock(claim.until, 0, state.utc_offset)}" if claim.until else ""
    return Unavailability("held", f"held by {claim.user}{until}", evicts=True, until=claim.until)
