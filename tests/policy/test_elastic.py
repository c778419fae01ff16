"""Jobs with a range of workers."""

import pytest

from hybridrun.model.cloud import Sighting
from hybridrun.model.report import Cause, Part
from hybridrun.model.spec import Burst
from hybridrun.model.units import HOUR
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
    assert (lab.state.uploading, lab.reason(waiting)) == (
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
    rental = world.rental(job)
    granted = [
        Sighting(name, rental.token, "g4dn.xlarge", "us-east-1a", world.now) for name in "ab"
    ]
    world.post(events.Launched(rental.token, tuple(granted)))
    world.boot("a", "b")
    run(world, job)
    world.boot(*world.launch(job))
    stop(world, job)
    run(world, job)
    world.vanish("a", reclaimed=True)
    world.post(events.RemainsRead("a", job, None))
    stop(world, job, Cause.BROKEN)
    assert (rental.count, rental.least, sizes(world, job)) == (4, 2, [2, 4, 3])


def test_a_schedule_is_followed_by_the_steps_that_the_job_reports(lab):
    job = lab.submit(workers=(1, 8), schedule=((0, 1), (100, 2), (200, 8)), estimate=1)
    for stage in (2, 3):
        run(lab, job, stage=stage)
        stop(lab, job)
    assert sizes(lab, job) == [1, 2, 8]
