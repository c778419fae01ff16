"""Sites with different billing rules, beside each other."""

from dataclasses import replace

import pytest

from hybridrun.model.cloud import CloudErrorKind, CloudFailure, InstanceStatus
from hybridrun.model.inventory import Budget
from hybridrun.model.report import Cause, Part
from hybridrun.model.site import Billing, Limits, SiteGroup, SiteStore
from hybridrun.model.units import DOLLAR, GIB, HOUR
from hybridrun.state import events
from tests.support.world import BUDGET, SITE, T4


def add_site(world, name, price, budget=BUDGET, **billing):
    site = f"{name}/here"
    rules = Limits(max_instances=1), Billing(metered=price > 0, **billing)
    group = SiteGroup(name, f"cloud.{name}", (site,), SiteStore(f"{name}:", site), *rules)
    world.add_sites(group, [replace(T4, site=site, on_demand=price, spot=price)], budget=budget)
    return site


def start(world, name):
    instance = world.state.cloud.live[name]
    status = InstanceStatus(name, instance.launch, "", "", world.now, lease_until=world.now + HOUR)
    world.post(events.InstancesListed(instance.site, (status,)))
    world.boot(name)


def test_a_free_site_needs_no_budget_and_comes_before_a_metered_one(world):
    free = add_site(world, "campus", 0, Budget())
    assert world.rental(world.submit()).site == free
    world.add_cloud()
    assert world.rental(world.submit()).site == SITE


def test_a_job_goes_where_it_costs_least_with_the_egress_of_its_folder(world):
    world.add_cloud()
    instance = world.burst(job := world.submit())
    cheaper = add_site(world, "other", T4.spot - 10_000)
    other = world.submit()
    assert world.rental(other).site == cheaper
    world.post(
        events.CancelRequested(other), events.LaunchRefused(world.job(other).renting.launch, ())
    )
    world.report(job, parts=(Part("last", "save", world.now, 50 * GIB),))
    world.vanish(instance, reclaimed=True)
    world.post(events.SavedReportRead(instance, job, None))
    world.advance(HOUR + 1)  # A recent preemption makes a site look dearer.
    world.post(events.LaunchRefused(world.rental(job).token, ()))
    assert world.rental(job).site == SITE


def test_a_pending_instance_is_not_billed_or_timed_out_and_its_lease_begins_when_it_starts(world):
    add_site(world, "queue", DOLLAR)
    (name,) = world.grant(world.rental(job := world.submit()).token, pending=True)
    left = world.left()
    world.advance(10 * HOUR)
    assert (world.cost(job), world.left()) == (0, left)
    assert left == pytest.approx(BUDGET.monthly - DOLLAR, rel=0.01)
    assert world.reason(job) == "waiting in the queue of queue/here"
    start(world, name)
    assert (world.where(job), world.state.cloud.live[name].lease_until) == (
        [name],
        world.now + HOUR,
    )
    assert world.left() == pytest.approx(left, abs=10)


def test_a_pending_instance_is_withdrawn_for_nothing_when_its_job_starts_locally(world):
    site = add_site(world, "queue", DOLLAR)
    (name,) = world.grant(token := world.rental(job := world.submit()).token, pending=True)
    world.add_machine("ws1", 1)
    assert (world.where(job), world.state.cloud.live[name].released) == (["ws1"], True)
    withdrawn = InstanceStatus(name, token, "", "", 0, gone=True, pending=True)
    world.post(events.InstancesListed(site, (withdrawn,)))
    assert (world.state.instances, world.left()) == ({}, BUDGET.monthly)


def test_a_lease_that_cannot_be_extended_is_not(world):
    add_site(world, "campus", 0, can_extend_lease=False)
    name = world.burst(job := world.submit())
    until = world.state.cloud.live[name].lease_until
    world.advance(0.9 * HOUR)
    assert world.state.cloud.live[name].lease_until == until
    world.end(job, stop=Cause.LEASE_ENDED)
    assert world.outcomes(job)[0] == "lease_ended"


def test_the_least_billed_time_is_reserved_and_charged(world):
    add_site(world, "hourly", DOLLAR, Budget(monthly=DOLLAR), least_billed=2 * HOUR)
    job = world.submit()
    assert "a lease needs $2.00" in world.reason(job)
    world.configure(budget=BUDGET)
    name = world.burst(job)
    assert world.left() == BUDGET.monthly - 2 * DOLLAR
    world.vanish(name)
    assert world.cost(job) == pytest.approx(2 * DOLLAR, abs=2)


def test_a_working_instance_outlasts_a_short_jump_of_the_clock(world):
    world.add_cloud()
    name = world.burst(world.submit())
    for jump in (2 * HOUR, 3 - 2 * HOUR):
        world.now += jump
        world.post(events.SchedulerWoke())
    assert not world.state.cloud.live[name].released


@pytest.fixture
def campus(world):
    """A busy lab with a cloud and a free queue, and a job whose request is pending there."""
    world.add_machine("ws1", 1)
    world.submit()
    world.add_cloud()
    add_site(world, "campus", 0, can_extend_lease=False)
    job = world.submit(estimate=HOUR)
    (name,) = world.grant(world.rental(job).token, pending=True, waits_for="Priority")
    return job, name


def test_a_job_asks_a_free_queue_at_once_and_rents_only_after_waiting_there(world, campus):
    job, name = campus
    assert world.job(job).waiting.bursts_at > world.now
    assert world.reason(job) == "waiting in the queue of campus/here (Priority)"
    world.advance(HOUR - 1)
    assert world.rental(job).site == "campus/here"
    world.advance(2)
    (rented,) = world.grant(world.rental(job).token)
    assert not world.state.cloud.live[name].released, "it keeps its place until the job has begun"
    world.boot(rented)
    assert (world.where(job), world.state.cloud.live[name].released) == ([rented], True)


def test_a_refusal_of_the_cloud_does_not_cost_a_job_its_place_in_the_queue(world, campus):
    job, name = campus
    world.advance(HOUR + 1)
    world.refuse(job, CloudErrorKind.CAPACITY)
    assert world.job(job).renting.launch == world.state.cloud.live[name].launch
    assert not world.state.cloud.live[name].released


def test_an_allocation_that_starts_while_an_instance_boots_wins(world, campus):
    job, name = campus
    world.advance(HOUR + 1)
    (rented,) = world.grant(world.rental(job).token)
    start(world, name)
    assert (world.where(job), world.state.cloud.live[rented].released) == ([name], True)
    assert len(world.job(job).attempts) == 1


def test_a_job_that_may_spend_nothing_stays_in_the_free_queue(world):
    world.add_cloud()
    add_site(world, "campus", 0, can_extend_lease=False)
    world.grant(world.rental(job := world.submit(max_cost=0)).token, pending=True)
    world.advance(100 * HOUR)
    assert world.rental(job).site == "campus/here"


@pytest.mark.parametrize(("used", "is_taken"), [(0.4, True), (0.6, False)])
def test_an_idle_allocation_takes_the_next_job_only_if_half_its_time_is_left(world, used, is_taken):
    add_site(world, "campus", 0, can_extend_lease=False)
    name = world.burst(first := world.submit())
    second = world.submit()
    world.advance(used * HOUR)
    world.end(first)
    assert (world.where(second) == [name]) is is_taken


def test_a_job_whose_files_cannot_reach_a_free_site_bursts_while_that_is_down(world):
    world.add_cloud()
    site = add_site(world, "campus", 0)
    job = world.submit()
    failure = CloudFailure(CloudErrorKind.OTHER, "Permission denied")
    world.post(events.TransferFailed(job, "it failed"), events.CloudCallFailed(site, failure))
    assert world.rental(job).site == SITE


def test_allocations_that_never_answer_do_not_bar_a_job_from_the_cloud(world):
    add_site(world, "campus", 0)
    job = world.submit()
    for _ in range(4):
        world.advance(HOUR)
        world.vanish(*world.grant(world.rental(job).token))
    assert "was of no use" in world.reason(job)
    assert world.job(job).renting.failed_boots == ()


def test_a_failing_upload_to_a_free_site_does_not_send_a_job_to_and_fro_for_ever(world):
    add_site(world, "campus", 0)
    world.add_cloud()
    job = world.submit()
    assert world.job(job).renting.store == "campus:"
    world.post(events.TransferFailed(job, "the cluster's disk does not answer"))
    world.post(events.CloudCallFailed("campus/here", CloudFailure(CloudErrorKind.OTHER, "down")))
    assert (world.job(job).renting.store, world.job(job).files.transfer_error) == ("aws:", "")


def test_a_withdrawn_request_that_no_listing_has_is_forgotten_though_the_clock_went_back(world):
    site = add_site(world, "campus", 0)
    world.grant(world.rental(job := world.submit()).token, pending=True)
    world.post(events.CancelRequested(job))
    world.now -= 24 * HOUR
    world.post(events.InstancesListed(site, ()))
    assert world.state.cloud.live == {}


def test_an_instance_that_is_not_yet_listed_is_not_taken_for_gone_when_our_clock_is_ahead(world):
    world.add_cloud()
    (name,), true_time = world.launch(world.submit()), world.now
    world.now += 24 * HOUR
    world.post(events.InstancesListed(SITE, (), true_time))
    assert name in world.state.cloud.live
