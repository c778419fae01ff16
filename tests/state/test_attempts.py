import pytest

from hybridrun.model.job import JobState
from hybridrun.model.report import Cause, Failure, NodeReport, Part, Phase
from hybridrun.state import events
from hybridrun.state.endings import MAX_FRUITLESS, MAX_STALLS


def part(path, snapshot="s", sequence=1, **rest):
    return Part(path, snapshot, 100.0 * sequence, 1, sequence=sequence, **rest)


def saved(world, job):
    return [(each.path, tuple(each.snapshots)) for each in world.job(job).checkpoints]


def two_nodes(world, **spec):
    world.add_machine("ws1", 1)
    world.add_machine("ws2", 1)
    job = world.submit(nodes=2, **spec)
    for node in (0, 1):
        world.report(job, node=node)
    return job


def test_a_submission_that_is_repeated_makes_one_job(world):
    job = world.submit()
    world.post(events.JobSubmitted("ada", world.job(job).submission))
    assert list(world.state.jobs) == [job]


def test_a_stopped_attempt_is_no_success_and_uses_up_no_retry(world):
    world.add_machine("ws1", 1)
    job = world.submit()
    world.end(job, stop=Cause.PREEMPTED, clean=True, parts=(part("step-5"),))
    assert world.outcomes(job) == ["preempted", None]
    assert world.job(job).attempt.origin.path == "step-5"


def test_a_job_fails_once_its_retries_are_used_up(world):
    world.add_machine("ws1", 1)
    job = world.submit(retries=1)
    for _ in range(2):
        world.end(job, failure=Failure("boom", 1, exit_code=3))
    assert (world.job(job).state, world.job(job).end.exit_code) == (JobState.FAILED, 3)


def test_attempts_that_keep_ending_with_no_new_checkpoint_are_capped(world):
    world.add_machine("ws1", 1)
    job = world.submit()
    for step in range(2 * MAX_STALLS):
        world.end(job, lost=True, parts=(part(f"step-{step}"),))
    for _ in range(MAX_STALLS):
        assert world.job(job).attempt
        world.end(job, lost=True)
    assert "with no new checkpoint" in world.reason(job)


def test_a_job_ends_only_when_its_results_have_left_the_machine(world):
    world.add_machine("ws1", 1)
    job = world.submit()
    world.end(job, output="model", parts=(part("last"),), secured=False)
    assert (world.outcomes(job), saved(world, job)) == ([None], [])
    world.end(job, output="model", parts=(part("last"),))
    assert (world.outcomes(job), saved(world, job)) == (["succeeded"], [("last", ("s",))])


def test_a_cancel_before_any_agent_has_heard_of_the_attempt_ends_it_at_once(world):
    world.add_machine("ws1", 1)
    job, waiting = world.submit(), world.submit()
    world.post(events.CancelRequested(job), events.InputsDelivered(job, 1))
    assert (world.job(job).state, world.where(waiting)) == (JobState.CANCELLED, ["ws1"])


def test_the_report_of_an_attempt_that_was_given_up_changes_nothing(world):
    world.add_machine("ws1", 1)
    job = world.submit()
    world.end(job, lost=True)
    before = world.job(job)
    stale = NodeReport(job, 1, Phase.ENDED, parts=(part("last"),))
    world.post(events.NodeReported("ws1", stale), events.ResultsSecured("ws1", stale))
    assert world.job(job) == before


def test_the_first_rank_to_fail_is_blamed_and_the_other_nodes_are_stopped(world):
    job = two_nodes(world)
    world.end(job, node=0, failure=Failure("connection reset", at=11, exit_code=1, rank=0))
    assert world.job(job).attempt.stop is Cause.BROKEN
    world.end(job, node=1, failure=Failure("rank 1 died", 10, 139, 1), last_lines={1: "oops"})
    assert (world.reason(job), world.job(job).end.exit_code) == ("rank 1 died\noops", 139)


def test_a_rank_that_crashes_because_its_peer_was_lost_is_no_failure(world):
    job = two_nodes(world)
    world.end(job, node=0, failure=Failure("connection reset", 1, 1))
    world.end(job, node=1, lost=True)
    assert world.outcomes(job) == ["lost", None]


def test_a_save_counts_once_every_node_has_sent_its_part_or_says_it_has_none(world):
    job = two_nodes(world)
    world.report(job, node=0, parts=(first := part("model-1", "a"),))
    assert (saved(world, job), world.orders("ws2").attempts[0].asked) == ([], (first.question,))
    world.report(job, node=1, absent=(first.question,))
    assert saved(world, job) == [("model-1", ("a",))]


def test_a_node_that_dies_before_its_shards_are_in_leaves_the_checkpoint_before(world):
    job = two_nodes(world)
    world.report(job, node=1, parts=(part("step-1", "b1"),))
    world.end(job, node=0, stop=Cause.BROKEN, parts=(part("step-1", "a1"), part("step-2", "a2", 2)))
    world.end(job, node=1, lost=True, parts=(part("step-1", "b1"),))
    assert world.job(job).attempt.origin.snapshots == ["a1", "b1"]


def test_parts_of_a_path_that_several_nodes_overwrite_are_joined_only_if_of_one_save(world):
    job = two_nodes(world)
    for node in (0, 1):
        world.report(job, node=node, parts=(part("last", f"{node}v1"),))
    world.report(job, node=0, parts=(part("last", "0v2", 2, rewritten=True),))
    assert saved(world, job) == [("last", ("0v1", "1v1"))]
    for node in (0, 1):  # The second node has missed a save, but both exit cleanly.
        last = part("last", f"{node}v3", 3 - node, rewritten=True)
        world.end(job, node=node, clean=True, parts=(last,))
    assert saved(world, job)[-1] == ("last", ("0v3", "1v3"))


def test_a_node_that_never_writes_checkpoints_does_not_hold_up_the_last_one(world):
    job = two_nodes(world)
    world.end(job, node=1, stop=Cause.PREEMPTED, absent=("1:step-1",))
    world.end(job, node=0, stop=Cause.PREEMPTED, clean=True, parts=(part("step-2"),))
    assert saved(world, job) == [("step-2", ("s",))]


def test_results_that_are_damaged_on_their_machine_cost_a_new_attempt_and_no_retry(world):
    world.add_machine("ws1", 1)
    job = world.submit()
    world.end(job, output="model", secured=False)
    world.post(events.ResultsDamaged("ws1", world.job(job).attempt.nodes[0].report, "bad hash"))
    assert world.outcomes(job) == ["lost", None]
    assert world.job(job).attempts[0].reason == "ws1: bad hash"


@pytest.mark.parametrize(("runs_for", "attempts"), [(10, MAX_FRUITLESS), (600, MAX_STALLS)])
def test_a_job_that_is_preempted_before_it_could_save_gets_more_tries(world, runs_for, attempts):
    world.add_machine("ws1", 1)
    job = world.submit()
    while not world.job(job).ended:
        world.report(job)
        world.advance(runs_for)
        world.end(job, stop=Cause.PREEMPTED)
    assert world.job(job).end.reason.startswith(f"{attempts} attempts in a row were cut short")
    assert len(world.job(job).attempts) == attempts
