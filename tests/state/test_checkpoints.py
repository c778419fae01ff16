"""Which checkpoints are kept, which one is resumed from, and when files expire."""

from dataclasses import replace

import pytest

from hybridrun.model.folder import Layer, Role
from hybridrun.model.inventory import Storage
from hybridrun.model.job import JobState
from hybridrun.model.report import Cause, Failure, Lack, Part, Phase
from hybridrun.policy.risks import warning
from hybridrun.scheduler.transfer.gc import kept_by_jobs
from hybridrun.state import events, retention

DAY = 24 * 3600


def save(world, job, *steps, node=0, **details):
    for step in steps:
        world.advance(1)
        files = (Layer(Role.FILES, f"files at {step}", 1, len(world.job(job).attempts), node),)
        snapshot = f"step-{step} of node {node}"
        part = Part(f"step-{step}", snapshot, world.now, 1, sequence=step, layers=files, **details)
        world.report(job, node=node, parts=(part,))


def given(world, job):
    return sorted(layer.snapshot for layer in world.job(job).attempt.resume)


def paths(checkpoints):
    return [each.path for each in checkpoints]


def crash(world, job):
    world.report(job)
    world.end(job, failure=Failure("it crashed", world.now, 1, 0))


def test_keep_counts_resume_points(world):
    world.add_machine("ws1", 1)
    save(world, job := world.submit(keep=2), 1, 2, 3)
    assert paths(world.job(job).checkpoints) == ["step-2", "step-3"]
    assert not {"step-1 of node 0", "files at 1"} & set(retention.kept_snapshots(world.job(job)))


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

    assert {"step-1 of node 0", "step-1 of node 1"} < set(given(world, job))


def test_a_job_that_fails_at_once_tries_again_then_its_checkpoint_alone_then_the_one_before(world):
    world.add_machine("ws1", 1)
    save(world, job := world.submit(keep=3), 1, 2, 3)
    world.end(job, lost=True, parts=world.job(job).attempt.reports[0].parts)
    tries = []
    while world.job(job).attempt:
        tries.append(given(world, job))
        crash(world, job)
    whole, earlier = (["files at 3", "step-3 of node 0"], ["files at 2", "step-2 of node 0"])
    assert tries == [whole, whole, ["step-3 of node 0"], earlier]
    assert (world.job(job).state, world.job(job).resume_point.path) == (JobState.FAILED, "step-3")
    assert sorted(each.snapshot for each in world.job(job).results if each.final) == whole


def test_a_job_that_fails_on_full_disks_keeps_its_whole_folder_and_its_newest_save(world):
    world.add_machine("ws1", 1)
    save(world, job := world.submit(retries=3), 1, 2)
    world.end(job, lost=True, parts=world.job(job).attempt.reports[0].parts)
    tries = []
    while world.job(job).attempt:
        tries.append(given(world, job))
        world.report(job)
        world.end(job, failure=Failure("it crashed", world.now, 1, 0, disk_was_full=True))
    assert tries == [["files at 2", "step-2 of node 0"]] * 5


def test_those_tries_use_no_retry_and_are_not_repeated_for_each(world):
    world.add_machine("ws1", 1)
    save(world, job := world.submit(retries=2), 1)
    world.end(job, lost=True)
    while world.job(job).attempt:
        crash(world, job)
    assert [each.excused for each in world.job(job).attempts[1:]] == [True, True] + [False] * 3


@pytest.mark.parametrize("read", [True, False])
def test_the_smaller_restore_is_remembered_only_if_the_job_read_its_checkpoint(world, read):
    world.add_machine("ws1", 1)
    save(world, job := world.submit(), 1)
    world.end(job, lost=True)
    crash(world, job)
    crash(world, job)
    world.report(job, read_checkpoint=read)
    world.advance(1)
    part = Part("step-2", "step-2", world.now, 1, layers=(Layer(Role.FILES, "files", 1, 4),))
    world.end(job, lost=True, read_checkpoint=read, parts=(part,))
    assert given(world, job) == (["step-2"] if read else ["files", "step-2"])
    assert ("checkpoint files alone" in warning(world.state, world.job(job), world.now)) == read
    assert "files at 1" in [result.snapshot for result in world.job(job).results]


def test_a_job_whose_only_checkpoint_may_be_a_cache_is_last_tried_afresh(world):
    world.add_machine("ws1", 1)
    save(world, job := world.submit(), 1, guessed=True)
    world.end(job, lost=True)
    for _ in range(3):
        crash(world, job)
    assert given(world, job) == []


def test_a_job_is_warned_when_the_path_of_its_folder_has_changed(world):
    world.add_machine("ws1", 1)
    world.end(job := world.submit(), lost=True, root="/a", parts=(Part("last", "s", 1, 1),))
    world.report(job, root="/b")
    assert "path changed from /a to /b" in warning(world.state, world.job(job), world.now)


def test_a_job_that_runs_long_with_no_checkpoint_is_warned(world):
    world.add_machine("ws1", 1)
    world.report(job := world.submit())
    world.advance(3601)
    assert warning(world.state, world.job(job), world.now).startswith("no checkpoint for over 1h")
    save(world, job, 1)
    assert warning(world.state, world.job(job), world.now) == ""


def test_results_expire_only_once_they_have_been_fetched(stored_world):
    world = stored_world

    def kept():
        in_a_dry_run = kept_by_jobs(world, world.history, True, world.now)
        rules = world.state.inventory.storage
        world.post(events.ExpiryDue(world.history.due_to_expire(rules, world.now)))
        assert world.history.due_to_expire(rules, world.now) == []
        assert kept_by_jobs(world, world.history, True, world.now) == in_a_dry_run
        return in_a_dry_run

    world.add_machine("ws1", 1)
    save(world, job := world.submit(), 1, 2)
    world.end(job, output="output", parts=world.job(job).attempt.reports[0].parts)
    world.advance(29 * DAY)
    final_folder = {"code", "output", "step-2 of node 0", "files at 2"}
    assert kept() == final_folder | {"step-1 of node 0", "files at 1"}
    world.advance(2 * DAY)
    assert kept() == final_folder
    world.post(events.ResultsCollected(job, 1))
    assert kept() == set()


def test_the_bucket_keeps_of_an_old_job_only_what_is_nowhere_else(stored_world):
    world = stored_world
    world.add_cloud()
    world.burst(job := world.submit())
    world.end(job, output="output")
    world.configure(storage=Storage(expire_after=0))
    assert kept_by_jobs(world, world.history, False, world.now) == {"output"}
    world.configure(storage=replace(world.state.inventory.storage, expire_unfetched=True))
    assert kept_by_jobs(world, world.history, False, world.now) == set()


def test_a_node_whose_ranks_have_exited_is_waited_for_until_it_has_stored_its_shard(world):
    for name in ("ws1", "ws2"):
        world.add_machine(name, 1)
    save(world, job := world.submit(nodes=2), 1, node=0)
    world.report(job, Phase.STOPPING, node=1, clean=True, stop=Cause.PREEMPTED)
    assert world.job(job).checkpoints == ()
    save(world, job, 1, node=1)
    assert paths(world.job(job).checkpoints) == ["step-1"]


def test_a_full_disk_is_no_reason_to_resume_with_less_of_the_folder(world):
    world.add_machine("ws1", 1)
    save(world, job := world.submit(keep=3, retries=1), 1, 2)
    world.end(job, lost=True, parts=world.job(job).attempt.reports[0].parts)
    tries = []
    while world.job(job).attempt:
        tries.append(given(world, job))
        world.report(job)
        world.end(job, failure=Failure("the disk is full", world.now, 1, 0, Lack.DISK_SPACE))
    assert tries == [["files at 2", "step-2 of node 0"]] * 3


def test_shards_that_are_overwritten_are_not_mixed_after_a_node_has_missed_a_save(world):
    def parts(node, *minutes):
        return tuple(
            Part("last", f"{minute} of {node}", world.now, 1, True, sequence=count, modified_at=at)
            for count, minute in enumerate(minutes, 1)
            for at in [began + 60 * minute + node]
        )

    for name in ("ws1", "ws2"):
        world.add_machine(name, 1)
    job, began = world.submit(nodes=2), world.now
    world.report(job, node=0, parts=parts(0, 10, 20))
    world.report(job, node=1, parts=parts(1, 10, 30))
    assert world.job(job).resume_point.snapshots == ["10 of 0", "10 of 1"]
    world.report(job, node=0, parts=parts(0, 10, 20, 30))
    assert world.job(job).resume_point.snapshots == ["30 of 0", "30 of 1"]


def test_a_jump_of_one_nodes_clock_does_not_make_two_saves_seem_like_one(world):
    def part(count, seconds):
        at = world.now + seconds
        return Part("last", f"at {seconds}", at, 1, count > 1, sequence=count, modified_at=at)

    for name in ("ws1", "ws2"):
        world.add_machine(name, 1)
    job = world.submit(nodes=2)
    world.report(job, node=0, parts=(part(1, 60 - DAY), part(2, 120)))
    world.report(job, node=1, parts=(part(1, 60),))
    assert world.job(job).checkpoints == ()


def test_a_save_ends_a_row_of_fruitless_attempts_even_if_its_attempt_then_fails(world):
    world.add_machine("ws1", 1)
    job = world.submit(retries=1)
    for _ in range(4):
        world.end(job, lost=True)
    save(world, job, 1)
    world.end(job, failure=Failure("it crashed", world.now, 1, 0))
    world.end(job, lost=True)
    assert world.job(job).state is JobState.STARTING
