"""Resizing jobs that have a range of workers. Each resize is a new attempt."""

from collections import Counter
from dataclasses import replace

from hybridrun.model.job import Job, Node
from hybridrun.model.site import LOCAL
from hybridrun.model.spec import Shape
from hybridrun.policy import backfill, fairshare, locality, placement, saving
from hybridrun.policy.decision import Decision
from hybridrun.state.actions import Move
from hybridrun.state.capacity import Card, gpus_for
from hybridrun.state.core import State

_MARGIN = 2.0
"""Twice the workers are seldom twice as fast, so the gain must be this many times the restart."""
_REDONE = 0.25
"""The largest share of the gain that a restart may undo."""
_WORTH_A_WAITING_JOB = 300.0
"""The seconds of its work that a job may lose when it gives GPUs to a waiting job."""


def give_back(state: State, decision: Decision) -> None:
    """Shrink jobs on workstations, if that makes room for one that waits."""
    if not state.running.elastic or awaited(state):
        return
    donors = [job for job in steady_jobs(state, locally=True) if _can_spare(job, decision.now)]
    for job in fairshare.heads(state, decision.now) if donors else ():
        needy = job.shape.least_gpus and not fairshare.why_held(state, job)
        if needy and (shrunk := _shrink(state, donors, job, decision.now)):
            reason = f"giving GPUs back to job {job.id}"
            decision.add(*(Move(donor, reason, nodes, job.id) for donor, nodes in shrunk.items()))
            return


def grow_at_home(state: State, decision: Decision) -> None:
    if not state.running.elastic or awaited(state):
        return
    for job in steady_jobs(state, locally=True):
        shape, attempt = fairshare.allowed_shape(state, job), job.attempts[-1]
        own = Counter({node.machine: len(node.gpus) for node in attempt.nodes})
        kept, free = _kept(state, decision.now), _free(state, shape, decision.now)
        # On its own machines it already has its CPUs and memory.
        beside = _free(state, shape._replace(cpus=0, memory=0), decision.now)
        free |= {name: beside[name] for name in own}
        places = own + Counter({name: gpus for name, gpus in free.items() if name not in kept})
        picked = placement.pick(shape, places.items()) or []
        workers = sum(gpus for _, gpus in picked)
        if is_worth_growing(state, job, workers, decision):
            nodes = _nodes(state, job, picked)
            decision.add(Move(job.id, f"growing from {attempt.gpus} to {workers} workers", nodes))
            return


def is_worth_growing(
    state: State, job: Job, workers: int, decision: Decision, delay: float = 0.0
) -> bool:
    """Tell whether more workers would pay for a restart. A job's own schedule is always obeyed."""
    share = 1 - job.attempts[-1].gpus / max(1, workers)
    if share <= 0:
        return False
    work, restart = state.usage.work_left(job, decision.now) - delay, saving.move_time(job)
    shortfall = 0 if job.spec.schedule else _MARGIN * restart / share - work
    if shortfall > 0 and not job.has_known_length:
        # The longer it runs, the more it seems to have left.
        decision.due(decision.now + shortfall + 1)
    worth = max(restart, min(_REDONE * share * work, _WORTH_A_WAITING_JOB))
    return shortfall <= 0 and saving.loses_little_if_stopped(job, decision.now, worth)


def awaited(state: State) -> set[int]:
    """Return the waiting jobs for which elastic jobs are shrinking."""
    attempts = (state.jobs[job].attempts[-1] for job in state.running.elastic)
    return {attempt.gives_way_to for attempt in attempts if attempt.gives_way_to}


def steady_jobs(state: State, locally: bool) -> list[Job]:
    jobs = (state.jobs[number] for number in sorted(state.running.elastic))
    steady = (job for job in jobs if not (job.attempts[-1].is_ending or job.attempts[-1].pause))
    return [job for job in steady if (job.attempts[-1].site == LOCAL) == locally]


def _can_spare(job: Job, now: float) -> bool:
    attempt, worth = job.attempts[-1], _WORTH_A_WAITING_JOB
    little_to_lose = attempt.work(now) <= worth or saving.loses_little_if_stopped(job, now, worth)
    return attempt.gpus > job.shape.least_gpus and little_to_lose


def _kept(state: State, now: float) -> set[str]:
    return {name for kept in backfill.reservations(state, now) for name in kept.machines}


def _lacks_only_gpus(state: State, machine: str, shape: Shape) -> bool:
    """A job that shrinks keeps its CPUs and memory."""
    whole, free = state.capacity.open.get(machine), state.capacity.free.get(machine)
    return bool(whole and free and gpus_for(free._replace(cards=whole.cards), shape) is not None)


def _free(state: State, shape: Shape, now: float) -> Counter[str]:
    any_gpu = shape._replace(gpus=replace(shape.gpus, count=1))
    places = placement.fullest_first(state.capacity.free, any_gpu)
    return Counter({name: n for name, n in places if locality.can_go(state, shape, name, now)})


def _shrink(
    state: State, donors: list[Job], waiting: Job, now: float
) -> dict[int, tuple[Node, ...]]:
    """Return the nodes that each shrinking job keeps, or nothing if shrinking frees too little."""
    shape = waiting.shape
    shape = shape._replace(workers=shape.workers and (shape.least_gpus,) * 2)
    spare = {job.id: job.attempts[-1].gpus - job.shape.least_gpus for job in donors}
    kept = set() if backfill.is_starved(waiting) else _kept(state, now)
    offered: dict[str, dict[int, list[str]]] = {}
    for job, node in ((j, node) for j in donors for node in j.attempts[-1].nodes):
        machine = state.machines[node.machine]
        able = node.machine not in kept and _lacks_only_gpus(state, node.machine, shape)
        able = able and shape.machine in (None, node.machine)
        if able and locality.can_go(state, shape, node.machine, now):
            suiting = (g.uuid for g in state.allowed_gpus(machine) if Card.of(g).suits(shape))
            own = [gpu for gpu in suiting if gpu in node.gpus]
            offered.setdefault(node.machine, {})[job.id] = own[::-1][: spare[job.id]]
    free = _free(state, shape, now)
    places = free + Counter({name: sum(map(len, by.values())) for name, by in offered.items()})
    roomy = (place for place in places.items() if place[1] >= shape.gpus.count)
    given: dict[int, set[str]] = {}
    for name, count in placement.pick(shape, sorted(roomy, key=lambda p: -free[p[0]])) or ():
        lacking = count - free[name]
        for donor, gpus in offered.get(name, {}).items():
            if taken := gpus[: max(0, min(lacking, spare[donor]))]:
                given.setdefault(donor, set()).update(taken)
                lacking, spare[donor] = lacking - len(taken), spare[donor] - len(taken)
        if lacking > 0:
            return {}
    return {donor: _without(state.jobs[donor], gpus) for donor, gpus in given.items()}


def _without(job: Job, given: set[str]) -> tuple[Node, ...]:
    nodes = job.attempts[-1].nodes
    rest = ((node, tuple(gpu for gpu in node.gpus if gpu not in given)) for node in nodes)
    return tuple(Node(node.machine, gpus, node.cpus, node.memory) for node, gpus in rest if gpus)


def _nodes(state: State, job: Job, places: placement.Places) -> tuple[Node, ...]:
    """Return the grown job's nodes, made of its own GPUs first and then of free ones."""
    own = {node.machine: node.gpus for node in job.attempts[-1].nodes}
    more = [(name, max(0, count - len(own.get(name, ())))) for name, count in places]
    added = placement.nodes_on(state, job.shape, more) or ()
    return tuple(
        replace(node, gpus=(*own.get(name, ()), *node.gpus)[:count])
        for (name, count), node in zip(places, added, strict=True)
    )
