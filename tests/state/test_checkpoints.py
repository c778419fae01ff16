"""Which checkpoints are kept, which one is resumed from, and when files expire."""

from dataclasses import replace

from hybridrun.model.inventory import Storage
from hybridrun.model.job import JobState
from hybridrun.model.report import Failure, Part
from hybridrun.policy.explain import warning
from hybridrun.state import events, retention

DAY = 24 * 3600


def save(world, job, *steps, node=0, name="step-{}"):
    for step in steps:
        world.advance(1)
        part = Part(name.format(step), f"{name.format(step)} of node {node}", world.now, 1)
        world.report(job, node=node, parts=(part,))


def paths(checkpoints):
    return [each.path for each in checkpoints]


def crash(world, job):
    world.report(job)
    world.end(job, failure=Failure("it crashed", world.now, 1, 0))


def test_keep_counts_for_each_series(world):
    world.add_machine("ws1", 1)
    job = world.submit(keep=2)
    save(world, job, 1, name="best")
    save(world, job, 1, 2, 3)
    assert paths(world.job(job).checkpoints) == ["best", "step-2", "step-3"]
    assert "step-1 of node 0" not in retention.at_home(world.state, world.now)


def test_a_node_that_dies_before_its_shards_are_up_costs_only_that_checkpoint(world):
    for name in ("ws1", "ws2"):
        world.add_machine(name, 1)
    job = world.submit(nodes=2)
    save(world, job, 1, node=1)
    save(world, job, 1, 2, node=0)
    world.advance(60)
    assert "step-2 is skipped: node 1 has not" in warning(world.state, world.job(job), world.now)
    world.end(job, node=1, lost=True)
    world.end(job, node=0, lost=True)

    (checkpoint,) = world.job(job).attempt.resume
    assert checkpoint.snapshots == ("step-1 of node 0", "step-1 of node 1")


def test_a_job_that_fails_at_once_from_a_checkpoint_tries_the_one_before_and_only_that(world):
    world.add_machine("ws1", 1)
    job = world.submit(keep=3)
    save(world, job, 1, 2, 3)
    world.end(job, lost=True)
    crash(world, job)
    assert paths(world.job(job).attempt.resume) == ["step-2"]
    crash(world, job)
    assert world.job(job).state is JobState.FAILED
    assert paths(world.job(job).newest_checkpoints) == ["step-3"]


def test_a_job_that_runs_long_with_no_checkpoint_is_warned(world):
    world.add_machine("ws1", 1)
    world.report(job := world.submit())
    world.advance(3601)
    assert warning(world.state, world.job(job), world.now).startswith("no checkpoint for over 1h")
    save(world, job, 1)
    assert warning(world.state, world.job(job), world.now) == ""


def test_results_expire_only_once_they_have_been_fetched(world):
    def kept():
        world.post(events.ExpiryDue())
        return retention.at_home(world.state, world.now)

    world.add_machine("ws1", 1)
    save(world, job := world.submit(), 1, 2)
    world.end(job, output="output")
    world.advance(29 * DAY)
    assert kept() == {"code", "output", "step-1 of node 0", "step-2 of node 0"}
    world.advance(2 * DAY)
    assert kept() == {"code", "output", "step-2 of node 0"}
    world.post(events.ResultsCollected(job, 1))
    assert kept() == set()


def test_the_bucket_keeps_of_an_old_job_only_what_is_nowhere_else(world):
    world.add_cloud()
    world.burst(job := world.submit())
    world.end(job, output="output")
    world.configure(storage=Storage(expire_after=0))
    assert retention.in_bucket(world.state, world.now) == {"output"}
    world.configure(storage=replace(world.state.inventory.storage, expire_unfetched=True))
    assert retention.in_bucket(world.state, world.now) == set()


def test_a_log_among_the_checkpoints_comes_along_but_is_not_what_is_resumed_from(world):
    world.add_machine("ws1", 1)
    save(world, job := world.submit(), 500)
    save(world, job, 1, name="runs")
    world.end(job, lost=True)
    assert paths(world.job(job).attempt.resume) == ["runs", "step-500"]
