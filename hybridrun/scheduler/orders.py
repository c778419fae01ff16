"""What should exist on a machine, as a pure function of the state."""

from hybridrun.model.inventory import LOCALHOST
from hybridrun.model.job import Attempt, Job
from hybridrun.model.report import Phase
from hybridrun.state.core import State
from hybridrun.wire.messages import Order, Orders

_LOOPBACK = "127.0.0.1"


def orders_for(state: State, machine: str) -> Orders:
    jobs = (state.jobs[job] for job in state.hosted.get(machine, ()))
    orders = tuple(_order(state, job, machine) for job in jobs if job.attempts[-1].delivered)
    instance = state.live.get(machine)
    return Orders(orders, instance.tagged_until if instance else None)


def _order(state: State, job: Job, machine: str) -> Order:
    attempt = job.attempts[-1]
    rank = [node.machine for node in attempt.nodes].index(machine)
    several = len(attempt.nodes) > 1
    ready = [report for report in attempt.reports if report.phase is not Phase.PREPARING]
    written = {part.path for report in attempt.reports for part in report.parts}
    return Order(
        job.id,
        attempt.number,
        job.submission,
        machine,
        attempt.site,
        rank,
        _addresses(state, attempt) if several else (_LOOPBACK,),
        attempt.nodes[rank].gpus,
        state.inventory.timeouts.settle,
        attempt.resume,
        accepted=attempt.nodes[rank].report is not None,
        port=ready[0].port if several and len(ready) == len(attempt.nodes) else None,
        asked=tuple(sorted(written)) if several else (),
        stop=attempt.stop,
    )


def _addresses(state: State, attempt: Attempt) -> tuple[str, ...]:
    """Each machine is reached where the scheduler reaches it, and localhost where they see it."""
    seen = {node.machine: state.machines[node.machine].hardware for node in attempt.nodes}
    remote = {name: each for name, each in seen.items() if each and name != LOCALHOST}
    here = next((each.scheduler_address for each in remote.values()), None)
    addresses = (remote[name].address if name in remote else here for name in seen)
    return tuple(address or _LOOPBACK for address in addresses)
