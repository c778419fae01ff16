"""Starting jobs at home, in turn. A small one may pass a large one, but not for ever."""

import math
from typing import NamedTuple

from hybridrun.model.job import Job, Node
from hybridrun.model.spec import Shape
from hybridrun.policy import locality, placement, turns
from hybridrun.policy.plan import Plan
from hybridrun.state.actions import StartAttempt
from hybridrun.state.core import State
from hybridrun.state.rooms import gpus_for

MAX_PASSES = 3


class _Kept(NamedTuple):
    machines: list[str]
    free_at: float


def place_at_home(state: State, plan: Plan) -> None:
    """Start one job. When a job does not fit, neither does any other of its cohort."""
    large: list[Job] = []
    limited: list[Job] = []  # By their users' other jobs.
    for job in (state.jobs[jobs[0]] for jobs in turns.in_order(state, plan.now)):
        if any(each.user == job.user and each.passes >= MAX_PASSES for each in limited):
            continue
        if turns.why_held(state, job):
            limited += [job] * (is_large(job.shape) and turns.is_over_limit(state, job))
            continue
        if nodes := _place(state, job, large, plan.now):
            own = (each.id for each in limited if each.user == job.user)
            passes = (each.id for each in large if _takes_from(state, nodes, each.shape))
            plan.actions.append(StartAttempt(job.id, nodes, (*passes, *own)))
            return
        if is_large(job.shape) and not job.rental:
            large.append(job)


def is_large(shape: Shape) -> bool:
    """Smaller jobs could keep taking the room that it needs, a piece at a time."""
    return shape.least_gpus > 1 or shape.nodes > 1 or shape.cpus > 1 or shape.memory > 0


def expected_end(job: Job) -> float:
    length = job.spec.time_limit or job.spec.estimate or math.inf
    return job.runs_out_at or job.attempts[-1].started_at + length


def _place(state: State, job: Job, large: list[Job], now: float) -> tuple[Node, ...] | None:
    shape = turns.allowed_shape(state, job)
    nodes = placement.at_home(state, shape, now)
    kept = [_keep(state, each, now) for each in large if nodes and each.passes >= MAX_PASSES]
    ends_at = now + (job.spec.time_limit or job.spec.estimate or math.inf)
    avoid = {
        name for each in kept if not ends_at <= each.free_at < math.inf for name in each.machines
    }
    return placement.at_home(state, shape, now, avoid) if avoid else nodes


def _keep(state: State, job: Job, now: float) -> _Kept:
    """The machines that are nearest to having room for it."""

    def nearness(machine: str) -> tuple[int, float]:
        return -len(state.free_gpus(state.machines[machine])), free_at(machine)

    def free_at(machine: str) -> float:
        return max(
            (expected_end(state.jobs[j]) for j in state.hosted.get(machine, ())), default=now
        )

    shape = job.shape._replace(workers=job.shape.workers and (job.shape.workers[0],) * 2)
    places = placement.fullest_first(state.lab.open, shape)
    able = (p for p in places if not locality.obstacle(state, shape, state.machines[p[0]], now))
    picked = placement.pick(shape, sorted(able, key=lambda place: nearness(place[0]))) or []
    machines = [name for name, _ in picked]
    return _Kept(machines, max(map(free_at, machines), default=now))


def _takes_from(state: State, nodes: tuple[Node, ...], shape: Shape) -> bool:
    rooms = (state.lab.open.get(node.machine) for node in nodes)
    return any(room and gpus_for(room, shape) is not None for room in rooms)
