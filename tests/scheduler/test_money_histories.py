"""State, policy and the provisioner, through seeded histories against an unreliable provider."""

import random
from collections import Counter
from dataclasses import replace
from datetime import datetime, timezone
from types import SimpleNamespace
from unittest import mock

import pytest

from hybridrun.backends.aws.settings import Aws
from hybridrun.backends.protocols import CloudError
from hybridrun.model.cloud import Instance
from hybridrun.model.gpus import GpuRequest
from hybridrun.model.inventory import Budget, Inventory, Timeouts
from hybridrun.model.job import Job
from hybridrun.model.report import Cause, Idleness, NodeReport, Part, Phase
from hybridrun.model.spec import JobSpec, Market, Secrets, Submission
from hybridrun.model.units import DOLLAR, HOUR
from hybridrun.policy.decide import decide
from hybridrun.policy.stalls import LAST_CHANCE
from hybridrun.scheduler.agents.orders import orders_for
from hybridrun.scheduler.provision.provisioner import Provisioner
from hybridrun.state import events
from hybridrun.state.apply import apply
from hybridrun.state.ledger import Ledger
from tests.support.flaky_cloud import FlakyCloud
from tests.support.world import STORE, T4, MemoryArchive, check_invariants, check_totals, hardware

BATCHES, HISTORIES_EACH, STEPS = 10, 200, 70
MONTH_END = datetime(2027, 4, 1, tzinfo=timezone.utc).timestamp()
OFFERS = (
    replace(T4, boot_gib=75, disk_price=80_000),
    replace(T4, instance_type="g5.xlarge", on_demand=DOLLAR, spot=300_000),
)


class History:
    """Stands in for the loop, the database, the threads and the agents."""

    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.provider = FlakyCloud(dice, MONTH_END - dice.uniform(0, 4 * HOUR), OFFERS)
        self.budget = Budget(
            monthly=int(dice.choice([0.4, 1, 3]) * DOLLAR),
            total=dice.choice([None, 2 * DOLLAR]),
            per_user=dice.choice([None, DOLLAR]),
        )
        aws = Aws(max_instances=3, max_price=dice.choice([None, 500_000]))
        self.inventory = Inventory((), site_groups=aws.site_groups(), budget=self.budget)
        self.disk, self.submitted = MemoryArchive(), 0
        self.restart()

    def restart(self):
        """All that was not committed is lost: the calls under way, and their replies too."""
        self.state, self.calls, self.replies = self.disk.load(), {}, {}
        backends = SimpleNamespace(
            compute=lambda _: self.provider, measure=lambda _: (None, 0), existing_stores=list
        )
        self.provisioner = Provisioner(backends, self, self.state, lambda: self.provider.now)
        self.post(events.InventoryRead(self.inventory), events.SchedulerWoke(restarted=True))

    def want(self, key, lane, work, on_failure, every, site):
        if key not in self.replies:
            self.calls.setdefault(key, (work, on_failure))

    def post(self, *news, crash=False):
        state, now = self.state, self.provider.now
        for event in filter(None, news):
            apply(state, event, now)
        while actions := decide(state, now).actions:
            for action in actions:
                apply(state, action, now)
        if crash:
            self.restart()
        else:
            self.disk.commit(state, now)
            self.provisioner.sync(state, now)

    def call(self, key):
        work, on_failure = self.calls.pop(key)
        try:
            self.replies[key] = work()
        except Exception as error:
            assert hasattr(error, "failures"), error  # noqa: PT017
            self.replies[key] = on_failure(error)

    def work(self, share, crashes=0.0):
        """Some calls are made, some replies come, and the agents have their say."""
        dice = self.dice
        for key in [key for key in self.calls if dice.random() < share]:
            self.call(key)
        due = [self.replies.pop(key) for key in list(self.replies) if dice.random() < share]
        self.post(*due, *self.news_from_machines(), crash=dice.random() < crashes)

    def news_from_machines(self):
        state, news = (
            self.state,
            [events.InputsUploaded(job, STORE) for job in self.state.queue.uploading],
        )
        for job in filter(self.gets_its_files, state.running.jobs):
            news.append(events.InputsDelivered(job, len(state.jobs[job].attempts)))
        for name, nodes in state.running.hosted.items():
            news += [
                events.SavedReportRead(name, job, None)
                for job in nodes
                if name not in state.cloud.live
            ]
        for rented in (each for each in self.provider.running() if each.id in state.cloud.live):
            orders = orders_for(state, rented.id, lambda _: Secrets())
            self.provider.tell_lease(rented, orders.lease_until)
            leaving = Cause.LEASE_ENDED if orders.lease_until - self.provider.now < 600 else None
            news.append(events.MachineAnswered(rented.id, hardware(rented.id, 1, leaving=leaving)))
            reports = (self.report_on(order, order.stop or leaving) for order in orders.attempts)
            news += [events.NodeReported(rented.id, report) for report in reports if report]
        return news

    def needs_a_job(self):
        return not self.submitted

    def gets_its_files(self, job):
        return True

    def report_on(self, order, stop):
        phase = Phase.ENDED if stop or self.dice.random() < 0.03 else Phase.RUNNING
        parts = (Part("last", f"{order.attempt}", self.provider.now, 0),)
        return NodeReport(order.job, order.attempt, phase, stop=stop, parts=parts)

    def step(self):
        dice, provider, roll = self.dice, self.provider, self.dice.random()
        if roll < 0.1 or self.needs_a_job():
            self.submitted += 1
            spec = JobSpec(
                "train",
                gpus=GpuRequest(1),
                nodes=dice.choice([1, 1, 2]),
                market=dice.choice([Market.SPOT] * 3 + [Market.ON_DEMAND, Market.AUTO]),
                deadline=dice.choice([None, 1.2 * HOUR]),
                max_cost=dice.choice([None, None, DOLLAR // 2]),
            )
            submission = Submission(str(self.submitted), spec, "code")
            self.post(events.JobSubmitted(dice.choice(["ada", "bo"]), submission))
        elif roll < 0.13:
            self.post(events.CancelRequested(dice.randint(1, self.state.last_job)))
        elif roll < 0.16 and provider.running():
            provider.preempt(dice.choice(provider.running()))
        elif roll < 0.22:
            provider.jump_prices()
        elif roll < 0.27:  # The scheduler dies, perhaps just after a call, and perhaps for long.
            for key in [key for key in self.calls if dice.random() < 0.5]:
                self.call(key)
            provider.advance(dice.choice([1, 100, 1000, 3 * HOUR]))
            self.restart()
        else:
            provider.advance(dice.choice([1, 1, 20, 200, 500]))
            self.work(share=0.8, crashes=0.05)

    def check_the_bill(self):
        bill = self.provider.bill()
        assert max(bill.values(), default=0) <= self.budget.monthly
        assert bill.total() <= (self.budget.total or bill.total())
        assert len(self.provider.running()) <= 3

    def calm_down(self):
        """For much less than a lease, so that a leaked instance would still be running."""
        self.provider.flakiness = 0
        self.post(*map(events.CancelRequested, self.state.jobs))
        for _ in range(12):
            self.provider.advance(40)
            self.work(share=1)


class StallingHistory(History):
    """There is money for days, and sooner or later every attempt stalls in one of these ways."""

    FATES = ("no files", "not taken up", "hangs", "hangs and cannot be stopped", "stranded")
    LIMIT = 600.0

    def __init__(self, seed, is_calm):
        self.fates, self.progress_at, self.is_calm = {}, {}, is_calm
        super().__init__(seed)
        self.budget = Budget(monthly=1000 * DOLLAR)
        timeouts = Timeouts(idle=self.LIMIT)
        self.inventory = replace(self.inventory, budget=self.budget, timeouts=timeouts)
        self.provider.flakiness *= not is_calm
        self.restart()

    def needs_a_job(self):
        return not self.state.jobs

    def fate_of(self, job):
        """Return how the job's attempt stalls, and when it stops working if it ever starts."""
        key = job, len(self.state.jobs[job].attempts)
        fate = self.dice.choice(self.FATES), self.provider.now + self.dice.uniform(0, 1500)
        return self.fates.setdefault(key, fate)

    def gets_its_files(self, job):
        return self.fate_of(job)[0] != "no files"

    def report_on(self, order, stop):
        (fate, works_until), now = self.fate_of(order.job), self.provider.now
        report = NodeReport(order.job, order.attempt, Phase.RUNNING)
        if fate == "not taken up":
            return None
        if now < works_until and not stop:
            self.progress_at[order.machine] = now
            return replace(report, parts=(Part("last", f"{order.attempt}", now, 0),))
        if fate == "stranded":
            return replace(report, phase=Phase.ENDED, output="result", stranded="denied")
        if stop and fate == "hangs":
            return replace(report, phase=Phase.ENDED, stop=stop)
        is_idle = now >= works_until + self.LIMIT
        return replace(report, idle=Idleness(works_until + self.LIMIT, "idle") if is_idle else None)

    def step(self):
        if self.is_calm and self.state.jobs:
            self.provider.advance(60)
            self.work(share=1)
        else:
            super().step()

    def longest_without_progress(self):
        since = (self.progress_at.get(i.id, i.launched_at) for i in self.provider.running())
        return self.provider.now - min(since, default=self.provider.now)


@pytest.mark.promise
@pytest.mark.parametrize("is_calm", [True, False], ids=["calm", "with crashes and cloud errors"])
def test_whatever_stalls_each_instance_goes_within_a_bounded_time_of_its_last_progress(is_calm):
    steps_to_act, lease = 8 * 60, 0 if is_calm else HOUR
    bound = StallingHistory.LIMIT + JobSpec("").grace + LAST_CHANCE + steps_to_act + lease
    stalled = Counter()
    for seed in range(25):
        print("seed", seed)
        history = StallingHistory(seed, is_calm)
        for _ in range(200):
            history.step()
            assert history.longest_without_progress() <= bound
        for job in history.disk.every(Job):
            attempts = (attempt for attempt in job.attempts if attempt.stall)
            stalled.update(history.fates[job.id, attempt.number][0] for attempt in attempts)
    assert set(stalled) == set(StallingHistory.FATES), f"the histories are too tame: {stalled}"


@pytest.mark.parametrize(
    "batch",
    [
        0,
        pytest.param(1, marks=pytest.mark.promise),
        *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, BATCHES)),
    ],
)
def test_the_providers_bill_never_exceeds_the_budget_and_no_instance_leaks_or_doubles(batch):
    seen = Counter()
    for seed in range(batch * HISTORIES_EACH, (batch + 1) * HISTORIES_EACH):
        print("seed", seed)  # The last one shown is the one that failed.
        history = History(seed)
        for _ in range(STEPS):
            history.step()
            history.check_the_bill()
        history.calm_down()
        history.check_the_bill()

        state, provider = history.state, history.provider
        check_invariants(state)
        check_totals(state, history.disk)
        users = state.usage.users.values()
        assert (provider.running(), state.cloud.unsettled, state.cloud.launching) == ([], {}, {})
        launched = Counter(each.rental.token for each in provider.rented)
        assert all(count <= state.launches[token].count for token, count in launched.items())
        for month, amount in provider.bill().items():
            assert amount <= sum(user.spent.get(month, 0) for user in users) + 1, (
                "the books miss something"
            )
        ledger = Ledger(state, provider.now)
        assert all(ledger.job_cost(j) <= (j.spec.max_cost or 1e99) for j in history.disk.every(Job))
        assert all(n <= (history.budget.per_user or n) for u in users for n in u.spent.values())

        seen["near the limit"] += (
            max(provider.bill().values(), default=0) > 0.5 * history.budget.monthly
        )
        seen["two months"] += len(provider.bill()) == 2
        seen["preempted"] += any(each.reclaimed for each in provider.rented)
        seen["written off"] += any(i.id.startswith("unknown") for i in history.disk.every(Instance))
    assert all(seen.values()), f"the histories are too tame: {seen}"


def test_restarts_do_not_keep_a_launch_in_doubt_for_ever():
    history = History(0)
    while not history.state.cloud.launching:
        history.step()
    history.provider.flakiness = 0
    history.post(*map(events.CancelRequested, history.state.jobs))
    for _ in range(6):
        history.restart()
        history.provider.advance(60)
        history.work(share=1)
    assert history.state.cloud.launching == {}


@pytest.mark.parametrize(("ahead", "rents"), [(10, True), (60, False), (-60, True), (-600, False)])
def test_nothing_is_rented_while_our_clock_is_far_from_the_providers(ahead, rents):
    history = History(0)
    provider = history.provider
    provider.flakiness, provider.time = 0, lambda: provider.now - ahead
    history.post(events.JobSubmitted("ada", Submission("1", JobSpec("", gpus=GpuRequest(1)), "c")))
    for _ in range(10):
        provider.advance(20)
        history.work(share=1)
    assert bool(provider.rented) == rents
    assert any("the scheduler's clock is" in text for _, text in history.disk.story) != rents


def test_a_jump_of_our_clock_does_not_end_the_doubt_about_a_launch_whose_reply_was_lost():
    history = History(0)
    provider, errors = history.provider, {"clock": 0}
    provider.flakiness, provider.instances = 0, lambda site: ()
    provider.launch = mock.Mock(side_effect=TimeoutError)
    history.post(events.JobSubmitted("ada", Submission("1", JobSpec("", gpus=GpuRequest(1)), "c")))
    for _ in range(5):
        if not history.state.cloud.launching:
            history.work(share=1)
    (request,) = history.state.cloud.launching.values()
    provisioner = history.provisioner
    provisioner._now = lambda: provider.now + errors["clock"]
    with pytest.raises(TimeoutError):
        provisioner._launch(request, request.retry_until)
    errors["clock"] = 200
    with pytest.raises(CloudError, match="learning what became of a launch"):
        provisioner._launch(request, request.retry_until)
