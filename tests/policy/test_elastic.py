"""Jobs with a range of workers."""

import pytest

from hybridrun.model.cloud import CloudErrorKind, InstanceStatus
from hybridrun.model.image import Image, Needs
from hybridrun.model.inventory import Budget
from hybridrun.model.report import Cause, Part
from hybridrun.model.spec import Burst
from hybridrun.model.units import DOLLAR, GIB, HOUR
from hybridrun.state import events


def run(world, job, **details):
    part = Part("state", f"at {world.now}", world.now, 1)
    for node in range(len(world.where(job))):
        world.report(job, node=node, parts=(part,), saves_on_stop=True, **details)


def stop(world, job, cause=Cause.MOVED):
    for node in [n for n, each in enumerate(world.job(job).attempt.nodes) if not each.over]:
        world.end(job, node=node, stop=cause)


def sizes(world, job):
    return [attempt.gpus for attempt in world.job(job).attempts]


def grant(world, job, *names):
    """Only these come, and it runs on them."""
    rental = world.rental(job)
    came = (
        InstanceStatus(name, rental.token, "g4dn.xlarge", "us-east-1a", world.now) for name in names
    )
    world.post(events.Launched(rental.token, tuple(came)))
    world.boot(*names)
    run(world, job)
    return rental


def lose(world, job, instance):
    world.vanish(instance, reclaimed=True)
    world.post(events.SavedReportRead(instance, job, None))
    if world.job(job).attempt.stop:
        stop(world, job, Cause.BROKEN)


@pytest.fixture
def lab(world):
    world.add_machine("ws1", 4)
    world.add_machine("ws2", 4)
    return world


@pytest.mark.parametrize(("estimate", "expected"), [(HOUR, [4, 6]), (1, [4])])
def test_it_starts_with_what_there_is_and_grows_if_that_pays(lab, estimate, expected):
    other = lab.submit("4")
    run(lab, job := lab.submit(workers=(2, 6), estimate=estimate))
    lab.end(other)
    if lab.job(job).attempt.stop:
        stop(lab, job)
    assert sizes(lab, job) == expected


def test_it_gives_gpus_back_so_that_nothing_is_rented_and_takes_them_again(lab):
    lab.add_cloud()
    run(lab, job := lab.submit(workers=(4, 8), estimate=HOUR))
    waiting = lab.submit("3", burst=Burst.NOW)
    assert (lab.state.queue.uploading, lab.reason(waiting)) == (
        set(),
        "an elastic job is making room for it",
    )
    stop(lab, job)
    run(lab, job)
    assert lab.where(lab.submit("2", burst=Burst.NEVER)) == [], "it never goes below its least"
    lab.end(waiting)
    stop(lab, job)
    assert sizes(lab, job) == [8, 5, 6]


def test_it_carries_on_without_a_silent_host_at_once_and_before_jobs_that_wait(lab):
    run(lab, job := lab.submit(workers=(4, 8)))
    waiting = lab.submit("4", nodes=2, user="bob"), lab.submit("A6000:4", user="bob", priority=-1)
    stop(lab, job)
    lab.end(waiting[1])
    run(lab, job)
    stop(lab, job)
    run(lab, job)
    lab.post(events.MachineFellSilent("ws2", "timed out"))
    lab.advance(10)
    stop(lab, job, Cause.BROKEN)
    assert (sizes(lab, job)[-2:], lab.where(job)) == ([8, 4], ["ws1"])


def test_in_the_cloud_it_takes_a_partial_grant_grows_and_survives_a_preemption(world):
    world.add_cloud()
    job = world.submit("T4", workers=(2, 4), estimate=10 * HOUR)
    rental = grant(world, job, "a", "b")
    world.boot(*world.launch(job))
    stop(world, job)
    run(world, job)
    lose(world, job, "a")
    assert (rental.count, rental.least, sizes(world, job)) == (4, 2, [2, 4, 3])


def test_a_schedule_is_followed_by_the_steps_that_the_job_reports(lab):
    job = lab.submit(workers=(1, 8), schedule=((0, 1), (100, 2), (200, 8)), estimate=1)
    for stage in (2, 3):
        run(lab, job, stage=stage)
        stop(lab, job)
    assert sizes(lab, job) == [1, 2, 8]


def test_it_grows_beside_its_own_memory_and_does_not_shrink_for_a_job_that_needs_that(world):
    world.add_machine("ws1", 4, memory=64 * GIB)
    other = world.submit("2")
    run(world, job := world.submit(workers=(1, 4), memory=40 * GIB, estimate=10 * HOUR))
    world.end(other)
    stop(world, job)
    run(world, job)
    world.submit("1", memory=48 * GIB)
    assert (sizes(world, job), world.job(job).attempt.stop) == ([2, 4], None)


def test_it_does_not_go_back_to_a_driver_that_is_too_old(world):
    world.add_machine("old", 2, driver=470)
    world.add_machine("new", 2, driver=570)
    job = world.submit(workers=(1, 2), image="x")
    world.post(events.ImagePinned(job, Image("i", needs=Needs(12))))
    assert world.where(job) == ["new"]


def test_it_grows_onto_its_instances_spare_gpus_and_rents_no_more(world):
    world.add_cloud(budget=Budget(monthly=5000 * DOLLAR), max_instances=8)
    job = world.submit("A100", workers=(1, 8), schedule=((0, 1), (100, 8)), estimate=10 * HOUR)
    world.boot(*world.launch(job))
    run(world, job, stage=2)
    stop(world, job)
    assert (sizes(world, job), len(world.state.launches)) == ([1, 8], 1)


def test_growth_that_a_quota_refuses_is_not_asked_for_again_at_once(world):
    world.add_cloud(max_instances=8)
    grant(world, job := world.submit("T4", workers=(2, 8), estimate=10 * HOUR), *"abc")
    world.refuse(job, CloudErrorKind.QUOTA)
    assert world.job(job).renting.launch is None


def test_it_carries_on_without_waiting_for_instances_that_are_booting(world):
    world.add_cloud()
    grant(world, job := world.submit("T4", workers=(2, 4), estimate=10 * HOUR), *"abc")
    world.launch(job)
    lose(world, job, "a")
    assert world.where(job) == ["b", "c"]


def test_its_max_cost_is_not_charged_twice_for_the_instances_that_are_left(world):
    world.add_cloud()
    job = world.submit("T4", workers=(2, 4), estimate=2 * HOUR, max_cost=3 * DOLLAR)
    grant(world, job, *"abcd")
    world.advance(60)
    lose(world, job, "a")
    assert sizes(world, job) == [4, 3]


def test_no_other_job_takes_its_instances_while_its_last_node_stops(world):
    world.add_cloud(max_instances=3)
    grant(world, job := world.submit("T4", workers=(2, 3), estimate=10 * HOUR), *"abc")
    other = world.submit("T4", user="bob")
    world.upload(other)
    world.report(job, stop=Cause.PREEMPTED)
    for node in (1, 2):
        world.end(job, node=node, stop=Cause.BROKEN)
    lose(world, job, "a")
    assert (world.where(job), world.where(other)) == (["b", "c"], [])


def test_an_instance_that_is_lost_as_it_boots_does_not_cost_it_the_others(world):
    world.add_cloud()
    lost, *others = world.launch(job := world.submit("T4", workers=(2, 4), estimate=10 * HOUR))
    world.vanish(lost, reclaimed=True)
    world.boot(*others)
    assert world.where(job) == others


def test_the_gpus_of_a_node_that_has_finished_are_no_reason_to_grow(lab):
    run(lab, job := lab.submit(workers=(2, 16), estimate=10 * HOUR))
    lab.end(job, node=1)
    assert lab.job(job).attempt.stop is None


def test_a_job_that_is_finishing_grows_onto_no_instance(world):
    world.add_cloud()
    grant(world, job := world.submit("T4", workers=(2, 4), estimate=10 * HOUR), "a", "b")
    coming = world.launch(job)
    world.end(job, node=1)
    world.boot(*coming)
    assert world.job(job).attempt.stop is None
    world.end(job)
    assert sizes(world, job) == [2]


def test_a_paused_job_does_not_grow_onto_the_gpu_that_it_has_lent(world):
    world.add_machine("ws1", 1, driver=570)
    run(world, job := world.submit(workers=(1, 4), estimate=10 * HOUR))
    world.post(events.PauseRequested(job, "ada"))
    world.obey(job)
    world.advance(HOUR)
    assert (world.job(job).attempt.stop, world.job(job).waiting.reserved) == (None, ())
