"""Which instances to keep paying for."""

from hybridrun.model.cloud import Instance
from hybridrun.model.machine import Link
from hybridrun.model.report import Cause
from hybridrun.model.units import format_duration
from hybridrun.policy.plan import Plan
from hybridrun.state import ledger
from hybridrun.state.actions import ExtendLease, Release
from hybridrun.state.billing import cost
from hybridrun.state.core import State

_LEAVING = {Cause.PREEMPTED: "it is being preempted", Cause.LEASE_ENDED: "its lease is ending"}


def extend_leases(state: State, plan: Plan) -> None:
    """Renew a working instance's lease when half is left, if the budget allows."""
    aws = state.inventory.cloud.aws
    if aws is None or not state.live:
        return
    left = ledger.left(state, plan.now) or 0
    until = plan.now + aws.lease
    for instance in state.live.values():
        working = instance.id in state.hosted and state.machines[instance.id].link is Link.UP
        if working and not instance.released and plan.due(instance.lease_until - aws.lease / 2):
            price = cost(instance.offer.ceiling, until - max(instance.lease_until, plan.now)) + 1
            if price <= left:
                left -= price
                plan.actions.append(ExtendLease(instance.id, until))


def release_unneeded(state: State, plan: Plan) -> None:
    for instance in state.live.values():
        if not instance.released and (reason := _why_release(state, instance, plan)):
            plan.actions.append(Release(instance.id, reason))


def _why_release(state: State, instance: Instance, plan: Plan) -> str | None:
    machine = state.machines[instance.id]
    if plan.due(instance.lease_until):
        return "its lease has ended"
    if hosted := state.hosted.get(instance.id):
        cancelled = all(state.jobs[job].cancelled for job in hosted)
        unreachable = machine.link is Link.UNREACHABLE
        return "its job is cancelled and it does not answer" if cancelled and unreachable else None
    if machine.hardware and machine.hardware.leaving:
        return _LEAVING[machine.hardware.leaving]

    owner = state.jobs[state.rentals[instance.rental].job]
    if owner.rental == instance.rental:
        boot = state.inventory.timeouts.boot
        if not plan.due(instance.launched_at + boot):
            return None
        seen = machine.hardware
        problem = machine.problem or (seen and (seen.gpu_problem or seen.docker_problem))
        return f"not ready after {format_duration(boot)}" + (f" ({problem})" if problem else "")
    if machine.hardware is None:
        return "its job no longer needs it"
    aws = state.inventory.cloud.aws
    idle_timeout = aws.idle_timeout if aws else 0
    if instance.idle_since is not None and plan.due(instance.idle_since + idle_timeout):
        return "it is idle"
    return None
