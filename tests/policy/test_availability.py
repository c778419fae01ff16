"""Sharing workstations with the people who sit at them."""

from dataclasses import replace

import pytest

from hybridrun.model.hours import Hours
from hybridrun.model.image import Image, Needs
from hybridrun.model.inventory import Workstation
from hybridrun.model.machine import Claim
from hybridrun.model.report import Cause, Failure, Phase
from hybridrun.model.units import GIB, HOUR
from hybridrun.state import events
from tests.support.world import hardware


def see(world, name, count=1, **first_gpu):
    seen = hardware(name, count)
    gpus = (replace(seen.gpus[0], **first_gpu), *seen.gpus[1:])
    world.post(events.MachineAnswered(name, replace(seen, gpus=gpus)))


def test_a_gpu_used_with_pauses_is_not_taken_until_it_has_been_quiet_for_a_while(world):
    world.add_machine("ws1", 1)
    see(world, "ws1", used_by="python")
    job = world.submit()
    assert world.reason(job) == "waiting for 1 GPU; ws1: GPU 0 is in use by python"
    for _ in range(3):
        see(world, "ws1", used_by="python")
        see(world, "ws1")
        world.advance(599)
        assert world.where(job) == []
    world.advance(1)
    assert world.where(job) == ["ws1"]


@pytest.mark.parametrize("why", ["by hand", "hold", "hours"])
def test_a_job_saves_and_moves_on_without_using_a_retry(world, why):
    world.add_machine("ws1", 1)
    world.add_machine("ws2", 2)
    world.report(job := world.submit())
    if why == "by hand":
        see(world, "ws1", used_by="python")
    elif why == "hold":
        world.post(events.MachineHeld("ws1", Claim("grace")))
    else:
        night = Workstation("ws1", hours=Hours.parse("19:00-08:00"))
        world.configure(machines=(night, Workstation("ws2")))
        world.advance(8 * HOUR - 1)
        assert world.job(job).attempt.stop is None
        world.advance(1)
    assert world.job(job).attempt.stop is Cause.MOVED
    world.end(job, stop=Cause.MOVED)
    assert (world.outcomes(job), world.where(job)) == (["moved", None], ["ws2"])


def test_a_hold_ends_by_itself_or_in_part_and_only_by_its_holder(world):
    world.add_machine("ws1", 2)
    world.post(events.MachineHeld("ws1", Claim("grace", until=world.now + HOUR)))
    jobs = world.submit(), world.submit()
    world.post(events.MachineReleased("ws1", "ada", None))
    world.post(events.MachineReleased("ws1", "grace", (1,)))
    assert [bool(world.where(job)) for job in jobs] == [True, False]
    world.advance(HOUR)
    assert all(map(world.where, jobs))


@pytest.mark.parametrize(
    ("text", "offset", "is_open", "hours_left"),
    [
        ("19:00-08:00", 0, True, 8),
        ("19:00 - 8:00", 9, False, 10),
        ("mon-fri 19-8, sat-sun", 48 + 20, True, 52),
        ("Tuesday", 0, False, 6 * 24),
        ("00:00-24:00", 0, True, float("inf")),
    ],
)
def test_hours_are_in_the_machines_own_time(world, text, offset, is_open, hours_left):
    found = Hours.parse(text).at(world.now, offset * HOUR)  # A Wednesday, at midnight.
    assert found == (is_open, world.now + hours_left * HOUR)


def test_a_driver_that_stops_answering_bars_new_jobs_and_ends_none(world):
    world.add_machine("ws1", 2)
    world.report(running := world.submit())
    world.post(events.MachineAnswered("ws1", hardware("ws1", 0, gpu_problem="version mismatch")))
    assert world.reason(world.submit()) == "waiting for 1 GPU; ws1: version mismatch"
    assert world.job(running).attempt.stop is None


def test_a_missing_toolkit_bars_only_jobs_with_an_image_and_gpus(world):
    world.add_machine("ws1", 2, toolkit_problem="no toolkit")
    barred, others = world.submit(image="x"), [world.submit(), world.submit("0", image="x")]
    assert world.reason(barred) == "waiting for 1 GPU; ws1: no toolkit"
    assert all(map(world.where, others))


def test_a_job_is_not_placed_where_the_driver_or_gpu_is_too_old_for_its_image(world):
    world.add_machine("old", 1, driver=470)
    job = world.submit(image="nvcr.io/nvidia/pytorch:25.02-py3")
    assert "old has driver 470, and the image's CUDA 12 needs 525" in world.reason(job)
    see(world, "old", capability=6.1)
    assert "old has compute capability 6.1, and the image needs 7.5" in world.reason(job)


def test_what_an_image_needs_is_learned_when_it_is_pulled(world):
    world.add_machine("old", 1, driver=535)
    world.add_machine("new", 2, driver=580)
    job = world.submit(image="ours")
    image = Image("sha256:1", needs=Needs.of_environment({"CUDA_VERSION": "13.0.1.012"}))
    world.report(job, Phase.PREPARING, image=image)
    world.end(job, stop=Cause.MOVED)
    assert (world.outcomes(job), world.where(job)) == (["moved", None], ["new"])


def test_cpus_and_ram_are_counted(world):
    world.add_machine("ws1", 4, cpus=16, memory=62 * GIB)
    jobs = [
        world.submit(cpus=8, memory=32 * GIB),
        world.submit(cpus=9),
        world.submit(memory=40 * GIB),
    ]
    jobs.append(world.submit(cpus=8, memory=32 * GIB))
    assert [bool(world.where(job)) for job in jobs] == [True, False, False, True]


def test_workers_go_on_as_few_machines_as_will_do(world):
    for name, gpus in {"a": 2, "b": 4, "c": 8, "d": 3}.items():
        world.add_machine(name, gpus)
    nodes = world.job(world.submit(workers=(11, 11))).attempt.nodes
    assert [(node.machine, len(node.gpus)) for node in nodes] == [("c", 8), ("d", 3)]
    assert world.reason(world.submit(workers=(7, 7))) == "waiting for 7 GPUs"


def test_workers_are_rented_as_whole_instances(world):
    world.add_cloud()
    job = world.submit("T4", workers=(3, 3))
    world.burst(job)
    assert len(world.where(job)) == 3


def test_a_machine_that_was_drained_and_removed_takes_jobs_when_it_is_added_again(world):
    world.add_machine("ws1", 1)
    world.post(events.MachineDrained("ws1", "root"))
    assert world.where(job := world.submit()) == []
    world.configure(machines=())
    world.add_machine("ws1", 1)
    assert world.where(job) == ["ws1"]


def test_a_clock_that_is_set_back_does_not_keep_a_quiet_gpu_idle_for_longer(world):
    world.add_machine("ws1", 1)
    see(world, "ws1", used_by="python")
    see(world, "ws1")
    world.now -= 24 * HOUR
    world.post(events.SchedulerWoke())
    job = world.submit()
    world.advance(600)
    assert world.where(job) == ["ws1"]


def test_a_job_does_not_fail_because_a_rank_crashed_when_its_peer_made_way_for_a_person(world):
    for name in ("ws1", "ws2"):
        world.add_machine(name, 1)
    job = world.submit(nodes=2)
    world.end(job, node=0, failure=Failure("connection reset by peer", world.now, 1, 0))
    world.end(job, node=1, stop=Cause.MOVED)
    assert world.outcomes(job) == ["moved", None]
