"""Bursting to the sandbox's instances, which run the real user data and the real agent."""

import pytest

from hybridrun.backends import tags
from tests.support.scripts import COUNTER, DIGITS, has_checkpoint_of, result_of
from tests.support.site import marked_processes
from tests.support.waiting import until

IN_THE_CLOUD = ("--gpus", "T4")


def test_a_job_bursts_after_its_wait_and_the_idle_instance_is_reused_and_then_ended(sandbox):
    sandbox.edit_inventory(burst={"max_wait": "1h"}, cloud={"aws": {"idle_timeout": "1h"}})
    sandbox.write("corpus/words", "alpha\n")
    sandbox.submit("sleep 600", "--gpus", 2)
    job = sandbox.submit("cp data/words out; echo $HYBRIDRUN_SITE", "--data", "data=corpus")
    assert sandbox.job(job)["reason"].startswith("waiting for 1 GPU; bursts at ")
    assert sandbox.instances() == []

    sandbox.edit_inventory(burst={"max_wait": "1s"})
    assert sandbox.outcomes(job) == ["succeeded"]
    assert sandbox.log(job) == "aws/us-east-1\n"
    assert sandbox.outcomes(sandbox.submit("true")) == ["succeeded"]
    (instance,) = sandbox.instances()
    assert (instance["InstanceType"], instance["InstanceLifecycle"]) == ("g6e.xlarge", "spot")
    assert {tags.INSTALLATION, tags.LEASE} <= {tag["Key"] for tag in instance["Tags"]}
    assert sandbox.aws("ec2").describe_launch_templates()["LaunchTemplates"] == []

    sandbox.edit_inventory(cloud={"aws": {"idle_timeout": "1s"}})
    until(lambda: [each["name"] for each in sandbox.client.machines()] == ["ws1"])
    assert sandbox.running_instances() == []
    assert (sandbox.get(job) / "out").read_text() == "alpha\n"
    assert 0 < sandbox.job(job)["cost_usd"] < 0.01


def test_without_a_budget_nothing_is_rented(sandbox):
    sandbox.edit_inventory(budget=None, burst={"max_wait": "0s"})
    sandbox.submit("sleep 600", "--gpus", 2)
    job = sandbox.submit("true", "--burst", "now")
    assert "no budget" in sandbox.job(job)["reason"]
    assert "no budget" in sandbox.cli("run", *IN_THE_CLOUD, "--", "true", status=2).stderr
    assert sandbox.instances() == []


@pytest.mark.promise
def test_job_that_exits_zero_after_a_spot_notice_is_resumed_with_the_same_weights(sandbox):
    train = "python train_ddp.py --steps 300 --save-every 20"
    uninterrupted = result_of(sandbox, sandbox.submit(train, "ddp.yaml", cwd=DIGITS))

    slow_at_first = "--pause $([ $HYBRIDRUN_ATTEMPT = 1 ] && echo 0.1 || echo 0)"
    flags = ("ddp.yaml", *IN_THE_CLOUD, "--nodes", 2)
    job = sandbox.submit(f"{train} {slow_at_first}", *flags, cwd=DIGITS)
    until(lambda: has_checkpoint_of(sandbox, job, 1))
    sandbox.cli("sandbox", "preempt", job)

    assert result_of(sandbox, job) == uninterrupted
    assert uninterrupted["accuracy"] > 0.95
    assert sandbox.outcomes(job) == ["preempted", "succeeded"]
    assert sandbox.job(job)["attempts"][1]["resumed_from"] == "checkpoints/last.pt"


@pytest.mark.promise
def test_a_job_preempted_without_notice_resumes_at_home_if_a_gpu_is_free_by_then(sandbox):
    sandbox.edit_inventory(burst={"come_home": False})
    blocker = sandbox.submit("sleep 600", "--gpus", 2)
    job = sandbox.submit(COUNTER, "--burst", "now")
    until(lambda: has_checkpoint_of(sandbox, job, 1))
    sandbox.cli("cancel", blocker)
    sandbox.wait(blocker)
    sandbox.cli("sandbox", "preempt", job, "--no-notice")

    assert sandbox.outcomes(job) == ["preempted", "succeeded"]
    assert [each["site"] for each in sandbox.job(job)["attempts"]] == ["aws/us-east-1", "local"]
    assert sandbox.log(job).count("counting from 0") == 1
    assert sandbox.running_instances() == []


@pytest.mark.promise
def test_each_nodes_part_of_a_checkpoint_reaches_every_node_of_the_next_attempt(sandbox):
    command = """
        if [ $HYBRIDRUN_ATTEMPT = 2 ]; then echo $(cat $HYBRIDRUN_RESUME_FROM/*); exit; fi
        mkdir checkpoints/step-1
        sleep $HYBRIDRUN_NODE_RANK
        echo shard$HYBRIDRUN_NODE_RANK > checkpoints/step-1/$HYBRIDRUN_NODE_RANK
        sleep 600
    """
    sandbox.edit_inventory(timeouts={"settle": "3s"})
    job = sandbox.submit(command, *IN_THE_CLOUD, "--nodes", 2)
    until(lambda: has_checkpoint_of(sandbox, job, 1))
    sandbox.cli("sandbox", "preempt", job, "--no-notice")

    assert sandbox.outcomes(job) == ["preempted", "succeeded"]
    assert sandbox.log(job).count("shard0 shard1") == 2


@pytest.mark.promise
def test_cancelling_frees_an_instance_that_is_booting_or_running(sandbox):
    sandbox.edit_inventory(cloud={"aws": {"idle_timeout": "0s"}})
    booting = sandbox.submit("sleep 600", *IN_THE_CLOUD)
    until(sandbox.instances)
    sandbox.client.cancel(booting)
    running = sandbox.submit("echo up; sleep 600", *IN_THE_CLOUD)
    sandbox.await_log(running, "up")
    sandbox.cli("cancel", running)

    assert [sandbox.wait(job)["state"] for job in (booting, running)] == ["cancelled"] * 2
    until(lambda: sandbox.running_instances() == [])


@pytest.mark.slow
def test_the_sandbox_leaves_no_process_and_can_come_up_again(sandbox):
    assert sandbox.json("sandbox", "up").keys() == {"endpoint_url", "regions"}
    jobs = [sandbox.submit("echo up; sleep 600", *flags) for flags in ((), IN_THE_CLOUD)]
    for job in jobs:
        sandbox.await_log(job, "up")
    assert "not on an instance" in sandbox.cli("sandbox", "preempt", jobs[0], status=2).stderr
    sandbox.cli("sandbox", "down")
    until(lambda: marked_processes(sandbox.root) == [], timeout=5)

    sandbox.cli("sandbox", "up", "--machines", 1, "--gpus", 3)
    assert sandbox.json("ps", "-a") == []
    assert len(sandbox.machine("ws1")["gpus"]) == 3


def test_the_sandbox_does_not_start_while_jobs_would_go_to_another_scheduler(site):
    address = f"unix://{site.root}/team.sock"
    site.env["HYBRIDRUN_HOST"] = address
    assert "unset HYBRIDRUN_HOST" in site.cli("sandbox", "up", status=2).stderr

    del site.env["HYBRIDRUN_HOST"]
    site.home.create()
    site.home.connection.write_text(address)
    assert "another scheduler" in site.cli("sandbox", "up", status=2).stderr
    assert site.inventory() == {}


def test_the_sandbox_never_overwrites_an_inventory(site):
    site.edit_inventory(machines=["localhost"])
    assert "already holds an inventory" in site.cli("sandbox", "up", status=2).stderr
    assert site.inventory() == {"machines": ["localhost"]}
