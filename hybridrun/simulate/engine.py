"""A simulation's world. It takes the place of agents and backends, and sends the state events."""

import heapq
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from hybridrun.model.gpus import Gpu, GpuRequest
from hybridrun.model.inventory import Inventory, Workstation
from hybridrun.model.job import Job, Node
from hybridrun.model.machine import Hardware, Link, Machine
from hybridrun.model.report import Cause, NodeReport, Part, Phase
from hybridrun.model.site import LOCAL, SiteStore, StorePrices
from hybridrun.model.spec import JobSpec, Market, Submission
from hybridrun.model.units import DOLLAR, HOUR
from hybridrun.model.usage import CloudUsage, StoreUsage
from hybridrun.policy.decide import decide
from hybridrun.policy.decision import Decision
from hybridrun.simulate.model import CLOUD, Holding, Model, SimulationResult
from hybridrun.simulate.policies import Policy
from hybridrun.simulate.traces import TraceJob
from hybridrun.state import events, storage
from hybridrun.state.actions import Action, Move, StartAttempt
from hybridrun.state.apply import apply
from hybridrun.state.core import State

_EPOCH = 1 << 20
"""Where the state's clock stands at a trace's second 0. The state takes 0 for no time at all."""
_END, _ARRIVAL = range(2)
_STORE = SiteStore(CLOUD, CLOUD, StorePrices(to_internet=90_000))


@dataclass
class _Run:
    """An attempt, as it really goes."""

    began: float
    works_from: float
    left: float
    """The job's remaining work when this attempt began."""
    stopped_at: float | None = None


def simulate(jobs: Sequence[TraceJob], model: Model, policy: Policy) -> SimulationResult:
    return _Engine(jobs, model, policy).run()


class _Engine:
    def __init__(self, jobs: Sequence[TraceJob], model: Model, policy: Policy) -> None:
        self._jobs, self._model, self._policy = jobs, model, policy
        self._state, self._now = State(), float(_EPOCH)
        self._agenda: list[tuple[float, int, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._left = {number: job.duration for number, job in enumerate(jobs, 1)}
        self._runs: dict[int, _Run] = {}
        self._on_spot: dict[int, int] = {}
        """How many spot instances each job has, with the oldest job first."""
        self._outcome = SimulationResult([], {})

    def run(self) -> SimulationResult:
        self._build_lab()
        for job in self._jobs:
            self._plan(job.submit + _EPOCH, partial(self._submit, job), _ARRIVAL)
        steps, wake_at = (*self._policy.steps, self._rent), math.inf
        while len(self._outcome.completions) < len(self._jobs):
            next_up = self._agenda[0][0] if self._agenda else math.inf
            self._now = min(next_up, wake_at)
            assert self._now < math.inf, "jobs are left that nothing will ever start"
            while self._agenda and self._agenda[0][0] <= self._now:
                _, kind, _, happen = heapq.heappop(self._agenda)
                happen()
                if kind == _ARRIVAL:
                    break
            self._preempt()
            while (decision := decide(self._state, self._now, steps)).actions:
                for action in decision.actions:
                    self._carry_out(action)
            wake_at = decision.wake_at
            self._state.take_changes()
        return self._outcome

    def _build_lab(self) -> None:
        model, state = self._model, self._state
        names = list(map(str, range(model.machines)))
        inventory = Inventory(tuple(map(Workstation, names)), burst=self._policy.settings)
        self._tell(events.InventoryRead(inventory))
        gpus = tuple(Gpu(index, str(index), "GPU", None) for index in range(model.gpus))
        for name in names:
            self._tell(events.MachineAnswered(name, Hardware(1, gpus)))
        state.put(Machine(CLOUD, CLOUD, link=Link.UP))
        state.put(StoreUsage(_STORE))
        state.put(CloudUsage(boot_time=model.boot))

    def _submit(self, job: TraceJob) -> None:
        model = self._model
        spec = JobSpec(
            "",
            gpus=GpuRequest(min(job.gpus, model.gpus)),
            nodes=math.ceil(job.gpus / model.gpus),
            market=Market.AUTO,
            estimate=(job.estimate or job.duration or 1e-3) if model.estimates else None,
            deadline=model.deadline and model.deadline * job.duration,
        )
        self._tell(events.JobSubmitted(job.user, Submission(job.id, spec, "")))

    def _rent(self, state: State, decision: Decision) -> None:
        capacity = self._model.capacity
        if capacity and (state.running.rented or state.queue.cohorts):
            decision.due(capacity.at(self._now - _EPOCH)[1] + _EPOCH)
            for job in (state.jobs[number] for number in sorted(state.running.on_demand)):
                if self._policy.leaves_on_demand(state, job, decision, self._has_spot_for(job)):
                    decision.actions.append(Move(job.id, "leaving on-demand"))
                    return
        for job in self._policy.bursting(state, decision) if state.queue.cohorts else ():
            for market in self._policy.markets(state, job, decision):
                if market is Market.ON_DEMAND or self._has_spot_for(job):
                    gpus = self._jobs[job.id - 1].gpus
                    price = gpus * self._price(market, self._now, self._now + 1)
                    nodes, hourly = (Node(CLOUD, ("",) * gpus),), round(price * HOUR * DOLLAR)
                    start = StartAttempt(job.id, nodes, (), market, hourly, _STORE.id)
                    decision.actions.append(start)
                    return

    def _carry_out(self, action: Action) -> None:
        self._tell(action)
        if isinstance(action, StartAttempt):
            self._start(action.job, action.market)
        elif isinstance(action, Move):
            run = self._runs[action.job]
            run.stopped_at = self._now
            self._outcome.homecomings += bool(action.reserved)
            takes = self._model.move if action.reserved else 0
            self._plan(self._now + takes, partial(self._end, action.job, run, Cause.MOVED))

    def _start(self, number: int, market: Market | None) -> None:
        job, boot = self._state.jobs[number], self._model.boot if market else 0
        run = self._runs[number] = _Run(self._now, self._now + boot, self._left[number])
        if market is Market.SPOT:
            self._on_spot[number] = job.spec.nodes
        self._plan(run.works_from + run.left, partial(self._end, number, run, None))
        if market:
            self._tell(events.InputsDelivered(number, len(job.attempts)))
            self._plan(run.works_from, partial(self._save, number, run))
        else:
            self._report(number, Phase.RUNNING)

    def _save(self, number: int, run: _Run) -> None:
        """Report a save as the job starts to work in the cloud, and then at each interval."""
        if self._runs.get(number) is run and run.stopped_at is None:
            self._report(number, Phase.RUNNING, saved_at=self._now)
            if interval := self._model.checkpoint_interval:
                self._plan(self._now + interval, partial(self._save, number, run))

    def _end(self, number: int, run: _Run, cause: Cause | None) -> None:
        if self._runs.get(number) is not run or (cause is None and run.stopped_at is not None):
            return
        worked = max(0.0, (run.stopped_at or self._now) - run.works_from)
        work = run.left if cause is None else worked
        if cause and (interval := self._model.checkpoint_interval):
            work -= (work + 1e-6) % interval - 1e-6
        self._left[number] = max(0.0, run.left - work)
        self._record(number, run, work)
        del self._runs[number]
        self._on_spot.pop(number, None)
        if cause:  # No job of a trace gives up.
            self._state.put(self._state.jobs[number].with_recovery(stalls=0, early_preemptions=0))
        self._report(number, Phase.ENDED, cause, run.works_from + work if cause and work else None)
        if cause is None:
            job, due_at = self._jobs[number - 1], self._state.jobs[number].due_at
            self._outcome.completions[job.id] = self._now - _EPOCH - job.submit
            self._outcome.missed_deadlines += due_at is not None and self._now > due_at + 1e-3

    def _record(self, number: int, run: _Run, work: float) -> None:
        job, name, outcome = self._state.jobs[number], self._jobs[number - 1].id, self._outcome
        attempt, times = job.attempts[-1], (run.began - _EPOCH, self._now - _EPOCH)
        for node in attempt.nodes:
            machine = CLOUD if attempt.market else int(node.machine)
            outcome.schedule.append(Holding(name, machine, len(node.gpus), *times, work))
        if attempt.market:
            outcome.dollars += attempt.gpus * self._price(attempt.market, run.began, self._now)
        elif len(job.attempts) > 1:
            size = self._model.checkpoint_size
            outcome.dollars += storage.transfer_cost(self._state, _STORE.id, LOCAL, size) / DOLLAR

    def _preempt(self) -> None:
        while self._spare_spot() < 0:
            number = next(reversed(self._on_spot))
            self._outcome.preemptions += 1
            self._end(number, self._runs[number], Cause.PREEMPTED)

    def _has_spot_for(self, job: Job) -> bool:
        return job.spec.nodes <= self._spare_spot()

    def _spare_spot(self) -> float:
        """Return how many more spot instances can be had. Below 0, some must be preempted."""
        if not (capacity := self._model.capacity):
            return math.inf
        found = capacity.at(self._now - _EPOCH)[0]
        return math.inf if found == capacity.highest > 0 else found - sum(self._on_spot.values())

    def _price(self, market: Market, start: float, end: float) -> float:
        """Return what one GPU costs over this time."""
        model = self._model
        if market is Market.SPOT and model.prices:
            return model.prices.integral(start - _EPOCH, end - _EPOCH) / HOUR
        hourly = model.price if market is Market.SPOT else model.on_demand_price
        return hourly * (end - start) / HOUR

    def _report(
        self, number: int, phase: Phase, stop: Cause | None = None, saved_at: float | None = None
    ) -> None:
        attempt, model = self._state.jobs[number].attempts[-1], self._model
        save, size = next(self._order), model.checkpoint_size
        parts = (Part("state", str(save), saved_at, size, sequence=save + 1),) if saved_at else ()
        anytime = model.checkpoint_interval is None
        report = NodeReport(
            number,
            attempt.number,
            phase,
            stop=stop,
            parts=parts,
            save_time=0,
            saves_on_stop=anytime,
        )
        for node in attempt.nodes:
            self._tell(events.NodeReported(node.machine, report))

    def _tell(self, news: events.Event | Action) -> None:
        apply(self._state, news, self._now)

    def _plan(self, moment: float, happen: Callable[[], None], kind: int = _END) -> None:
        heapq.heappush(self._agenda, (moment, kind, next(self._order), happen))
