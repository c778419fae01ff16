"""Whether a request could ever be met, however long it waited."""

from collections import Counter

from hybridrun.model.cloud import Offer
from hybridrun.model.gpus import GpuRequest
from hybridrun.model.machine import Link, Machine
from hybridrun.model.spec import Burst, Market, Shape
from hybridrun.model.units import counted
from hybridrun.policy import locality
from hybridrun.policy.placement import Room, fit
from hybridrun.state.core import State


def first_look_done(state: State) -> bool:
    """Every workstation and cloud site has answered or failed to, since the scheduler started."""
    aws = state.inventory.cloud.aws
    return all(machine.link is not Link.CONNECTING for machine in _workstations(state)) and all(
        site in state.offers or state.setbacks.of_whole_site(site)
        for site in (aws.sites if aws else ())
    )


def default_gpus(state: State, shape: Shape) -> GpuRequest:
    """One, or none where no GPU is known."""
    at_home = any(state.allowed_gpus(machine) for machine in _workstations(state))
    for_rent = why_never_rented(state, shape._replace(gpus=GpuRequest(1))) is None
    return GpuRequest(1 if at_home or for_rent else 0)


def may_fit_at_home(state: State, shape: Shape) -> bool:
    """A machine that has never answered might have anything."""
    seen = [Room.whole(state, machine) for machine in _workstations(state) if machine.hardware]
    unseen = len(state.workstations) - len(seen)
    return sum(room.node_for(shape) is not None for room in seen) + unseen >= shape.nodes


def fits_reachable_machines(state: State, shape: Shape) -> bool:
    up = (machine for machine in _workstations(state) if machine.link is Link.UP)
    return fit(shape, (Room.whole(state, machine) for machine in up)) is not None


def offers_for(state: State, shape: Shape) -> list[Offer]:
    aws, wanted = state.inventory.cloud.aws, shape.gpus
    return [
        offer
        for site in (aws.sites if aws else ())
        for offer in state.offers.get(site, ())
        if offer.gpus >= wanted.count and wanted.accepts(offer.model, offer.gpu_memory_mib)
        if offer.spot is not None or shape.market is Market.ON_DEMAND
    ]


def why_never_rented(state: State, shape: Shape) -> str | None:
    aws = state.inventory.cloud.aws
    if aws is None:
        return "the inventory has no cloud"
    if shape.burst is Burst.NEVER:
        return "the job has 'burst: never'"
    if not state.inventory.budget.is_set:
        return "the inventory has no budget, so nothing is rented"
    if shape.nodes > aws.max_instances:
        return f"cloud.aws.max_instances is {aws.max_instances}"
    if all(site in state.offers for site in aws.sites) and not offers_for(state, shape):
        return f"no instance type in {', '.join(aws.regions)} fits"
    return locality.why_stays_home(state, shape)


def why_impossible(state: State, shape: Shape) -> str | None:
    no_cloud = why_never_rented(state, shape)
    if no_cloud is None or may_fit_at_home(state, shape):
        return None
    needs = shape.gpus.in_words() if shape.gpus.count else "a CPU"
    needs += " and Docker" if shape.docker else ""
    needs += f" on each of {shape.nodes} machines" if shape.nodes > 1 else ""
    have = [_describe(state, machine, shape) for machine in _workstations(state)]
    have[5:] = [f"{len(have) - 5} more"] if len(have) > 5 else []
    return (
        f"this job can never start: it needs {needs}, but "
        f"{'; '.join(have) or 'there are no machines'}; and {no_cloud}. "
        "Ask for less, or add to the inventory"
    )


def _describe(state: State, machine: Machine, shape: Shape) -> str:
    if machine.hardware is None:
        return f"{machine.name} has never answered"
    if shape.docker and machine.hardware.docker_problem:
        return f"{machine.name} has no Docker ({machine.hardware.docker_problem})"
    models = Counter(gpu.model for gpu in state.allowed_gpus(machine))
    gpus = ", ".join(counted(count, f"{model} GPU") for model, count in models.items())
    problem = f" ({machine.hardware.gpu_problem})" if machine.hardware.gpu_problem else ""
    return f"{machine.name} has {gpus or 'no GPU'}{problem}"


def _workstations(state: State) -> list[Machine]:
    return [state.machines[name] for name in state.workstations]
