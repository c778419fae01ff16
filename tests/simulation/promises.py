"""The three promises, checked against what really happened in the simulated world."""

import math
from collections import Counter

from hybridrun.model.job import JobState, Outcome
from hybridrun.model.machine import Link
from hybridrun.model.site import HOME_STORE
from hybridrun.model.units import DOLLAR, HOUR
from hybridrun.policy.stalls import LAST_CHANCE
from hybridrun.scheduler.transfer.results import gathered
from hybridrun.state.endings import MAX_STALLS
from hybridrun.sync.store import Missing
from tests.simulation.agenda import Violation, require
from tests.simulation.stores import files_of, read_entries, restore
from tests.support.world import check_invariants, check_totals

_DEAREST_HOUR = 20 * DOLLAR
"""All the instances that a world can have cost less than this together."""
_TIME_TO_ACT = 150.0
"""The agent looks at a quiet job once a minute, and the job then has a minute to save."""


class Promises:
    def __init__(self, world):
        self._world, self._agenda = world, world.agenda
        self.cancelled = set()
        self._jobs, self._leases = {}, {}
        self._safe_step = Counter()
        """For each job, the furthest step that was reported as safe."""
        self._least_start = {}
        self._saved_successes = {}
        self._bill_is_safe_until = 0.0

    def check_step(self):
        """A store can lose data only in a collection, and the state changes only in a commit."""
        if self._agenda.now >= self._bill_is_safe_until:
            self._check_bill()

    def check_commit(self, state):
        for job in self._world.jobs():
            if job is not (before := self._jobs.get(job.id)):
                self._jobs[job.id] = job
                self._check_job(job, before)
        self._check_own_gpus_first(state)
        self._check_leases(state)

    # Your own GPUs first.

    def _check_own_gpus_first(self, state):
        """No small job waits or rents while a GPU is free, unless a wider job may be owed it."""
        unfinished = [job for job in state.jobs.values() if not job.ended]
        queued = [job for job in unfinished if not job.attempt]
        if not queued or any(job.shape.least_gpus > 1 for job in queued):
            return
        nodes = [n for j in unfinished for n in (j.attempt.nodes if j.attempt else ())]
        nodes += [node for job in unfinished for node in job.waiting.reserved]
        taken = {gpu for node in nodes for gpu in node.gpus}
        for machine in (state.machines[name] for name in state.lab.workstations):
            if machine.link is Link.UP and not machine.unavailable:
                gpus = {gpu.uuid for gpu in machine.hardware.gpus}
                free = sorted(gpus - taken - machine.unavailable_gpus.keys())
                waiting = [job.id for job in queued]
                require(not free, f"jobs {waiting} wait or rent, although {free} is free")

    def check_gpus_are_free(self, rank):
        for other in rank.host.ranks.values():
            if other.is_running and not other.is_paused:
                shared = set(other.order.gpus) & set(rank.order.gpus)
                require(not shared, f"{rank.order.name} starts on the GPU of {other.order.name}")

    # No lost work.

    def check_acknowledged(self, name, number):
        job = self._world.disk.job(number)
        require(job and job.spec.name == name, f"{name} was acknowledged, but is not on disk")

    def note_saved_report(self, order, report):
        ranks = self._saved_successes.setdefault((order.job, order.attempt), set())
        ranks.update([order.node_rank] if report.succeeded else ())

    def check_resume(self, order, step):
        least = self._least_start[order.job, order.attempt]
        require(step >= least, f"attempt {order.name} starts at step {step}, but {least} was safe")
        self._agenda.seen["resumes"] += step > 0

    def check_stored_work(self):
        for job in self._world.jobs():
            self._check_resume_point(job)
            if job.ended is JobState.SUCCEEDED:
                self._check_results(job)

    def _check_job(self, job, before):
        if before is None:
            twins = [other.id for other in self._world.jobs() if other.spec.name == job.spec.name]
            require(len(twins) == 1, f"one submission became jobs {twins}")
        elif before.ended is JobState.SUCCEEDED:
            require(job.attempts == before.attempts, f"job {job.id} is run again after its success")
        if job.attempt:
            self._least_start.setdefault((job.id, job.attempt.number), self._safe_step[job.id])
        if before and job.checkpoints != before.checkpoints:
            self._check_resume_point(job)
        if before and before.attempt and (ended := job.attempts[before.attempt.number - 1]).outcome:
            self._check_ended_attempt(job, ended)
        if job.ended and not (before and before.ended):
            self._check_end(job)

    def _check_resume_point(self, job):
        step, safe = 0, self._safe_step[job.id]
        if point := job.resume_point:
            folder = restore(point.layers, self._reader(job, point.layers))
            what = f"the resume point of job {job.id}"
            step = self._script(job).load(folder, point.path, what)
        require(step >= safe, f"job {job.id} is back at step {step}, but {safe} was safe")
        self._safe_step[job.id] = step

    def _check_ended_attempt(self, job, attempt):
        self._agenda.seen[f"attempts {attempt.outcome.value}"] += 1
        self._agenda.seen[f"attempts at {attempt.site}"] += 1
        finished = self._saved_successes.get((job.id, attempt.number), ())
        if len(finished) == len(attempt.nodes) and not job.cancelled:
            problem = f"attempt {job.id}.{attempt.number} stored its success, and is run again"
            require(attempt.outcome is Outcome.SUCCEEDED, problem)

    def _check_end(self, job):
        if job.ended is JobState.SUCCEEDED:
            self._check_results(job)
        elif job.ended is JobState.CANCELLED:
            require(job.id in self.cancelled, f"job {job.id} was cancelled unasked")
        else:
            require(self._may_fail(job), f"job {job.id} failed: {job.end.reason}")
            self._agenda.seen["jobs that failed for a documented cause"] += 1

    def _may_fail(self, job):
        """A script fails if it meets a full disk or hangs, and a job gives up after long tries."""
        training = self._world.trainings.get((job.id, len(job.attempts)))
        if training and (training.is_hung or any(r.met_full_disk for r in training.ranks.values())):
            return True
        if job.attempts[-1].outcome is Outcome.STALLED:
            return True
        latest = job.attempts[-MAX_STALLS:]
        return len(latest) == MAX_STALLS and not any(attempt.saved_at for attempt in latest)

    def _check_results(self, job):
        read = self._reader(job, [result.layer for result in job.results])
        found, expected = files_of(gathered(job.results, read)), self._script(job).plain_results()
        require(expected.items() <= found.items(), f"job {job.id} has {found}, not {expected}")

    def _reader(self, job, layers):
        """Read only from the scheduler's store and the sites' stores, which outlast any machine."""
        stores = {layer.snapshot: job.store_of(layer) for layer in layers}

        def read(snapshot):
            places = [
                HOME_STORE,
                *([stores[snapshot]] if snapshot in stores else self._world.sites),
            ]
            for place in places:
                store = self._world.home if place == HOME_STORE else self._world.sites[place].store
                try:
                    return read_entries(store, snapshot)
                except Missing:
                    continue
            if snapshot in stores:
                raise Violation(f"job {job.id} needs snapshot {snapshot[:8]}, which no store has")
            raise Missing(snapshot)

        return read

    def _script(self, job):
        return self._world.users.scripts[job.spec.name]

    # No surprise bill.

    def check_launch(self, cloud, request):
        launched = sum(rented.rental.token == request.token for rented in cloud.rented)
        require(launched <= request.count, f"the launch {request.token} was made twice")
        require(len(cloud.running()) <= cloud.group.limits.max_instances, "too many instances")
        self._bill_is_safe_until = 0.0

    def _check_bill(self):
        budget, bill = self._world.inventory.budget, self.bill()
        left = min(budget.monthly - max(bill.values(), default=0), budget.total - bill.total())
        require(left >= 0, f"the providers' bill is ${-left / DOLLAR:.4f} over the budget")
        is_billing = any(cloud.hosts for cloud in self._world.clouds)
        seconds = left / _DEAREST_HOUR * HOUR if is_billing else math.inf
        self._bill_is_safe_until = self._agenda.now + seconds

    def bill(self):
        return sum((cloud.bill() for cloud in self._world.clouds), Counter())

    def _check_leases(self, state):
        """A lease is renewed only after recent progress, or before anyone could know better."""
        for instance in state.cloud.live.values():
            before = self._leases.get(instance.id, math.inf)
            self._leases[instance.id] = instance.lease_until
            host = self._world.hosts.get(instance.id)
            if host and instance.terms.ceiling(instance.offer) and instance.lease_until > before:
                self._agenda.seen["renewed leases"] += 1
                overdue = self._agenda.now > self._latest_renewal(host)
                idle = self._agenda.now - host.worked_at
                require(not overdue, f"{instance.id} is renewed after {idle:.0f} s of no progress")

    def _latest_renewal(self, host):
        """An agent stops a hung job of one node by itself. Other stalls need the scheduler."""
        since = max(host.worked_at, host.agent.started_at if host.agent else 0)
        limit = self._world.inventory.timeouts.idle + _TIME_TO_ACT
        if any(rank.is_running and len(rank.order.addresses) == 1 for rank in host.ranks.values()):
            return since + limit
        return max(since, self._world.scheduler.started_at) + limit + 2 * LAST_CHANCE

    # At the end.

    def check_the_end(self):
        world, state = self._world, self._world.scheduler.state
        self._check_bill()
        self.check_stored_work()
        check_invariants(state)
        check_totals(state, world.disk)
        require(len(world.jobs()) == len(world.users.scripts), "a job is missing")
        booked = Counter()
        for user in state.usage.users.values():
            booked.update(user.spent)
        bill = self.bill()
        require(bill.total() <= booked.total() + 1, f"the bill is {bill}, but we booked {booked}")
        self._agenda.seen["budgets more than half spent"] += (
            max(bill.values(), default=0) > world.inventory.budget.monthly / 2
        )

    def what_is_left(self):
        """Return what must still end or be removed before the world is at rest."""
        world, state = self._world, self._world.scheduler.state
        done = JobState.SUCCEEDED, JobState.CANCELLED
        return [
            *(["a submission"] if world.users.unanswered else []),
            *(f"job {job.id}" for job in world.jobs() if job.ended not in done),
            *(name for site in world.sites.values() for name in site.unended()),
            *(f"{name} on {host.name}" for host in world.hosts.values() for name in host.ranks),
            *(f"the books of {name}" for name in (*state.cloud.unsettled, *state.cloud.launching)),
        ]
