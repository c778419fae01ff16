"""The scheduler, the agent and the sidecar may be killed at any moment."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hybridrun.client.upload import JobUpload
from hybridrun.config.jobfile import JobRequest
from hybridrun.model.gpus import GpuRequest
from hybridrun.model.spec import JobSpec
from tests.support.scripts import wait_for
from tests.support.waiting import until


def kill(site, victim):
    pattern = {
        "scheduler": "scheduler.lock",
        "agent": "agent/*/agent.lock",
        "sidecar": "agent/*/attempts/*/keeper.lock",
    }[victim]
    site.kill(until(lambda: next(site.home.data.glob(pattern), None)))


@pytest.mark.promise
def test_each_of_100_submissions_runs_once_though_the_scheduler_is_killed_among_them(site):
    ledger, acknowledged, dice = site.root / "ran", [], random.Random(1)
    spec = JobSpec(f"echo $HYBRIDRUN_JOB_ID >> {ledger}", gpus=GpuRequest(1))

    def submit(_):
        acknowledged.append(JobUpload(site.client, JobRequest(spec, {}), site.folder).submit()[0])

    with ThreadPoolExecutor(4) as pool:
        submissions = pool.map(submit, range(100))
        for count in (10, 30, 50, 70):
            until(lambda count=count: len(acknowledged) >= count)
            time.sleep(dice.uniform(0, 0.03))
            site.kill_scheduler()
        list(submissions)

    assert sorted(acknowledged) == list(range(1, 101))
    site.cli("wait", *acknowledged)
    assert sorted(map(int, ledger.read_text().split())) == list(range(1, 101))


@pytest.mark.parametrize(
    "victims", [["scheduler"], ["agent"], ["scheduler", "agent"]], ids="+".join
)
def test_a_job_is_adopted_after_a_restart_with_its_log_and_exit_code_whole(site, victims):
    go, done = site.root / "go", site.root / "done"
    job = site.submit(f"seq 1 1000; {wait_for(go)}; seq 1001 50000; touch {done}; exit 5")
    site.await_log(job, "1000\n")
    for victim in victims:
        kill(site, victim)
    go.touch()
    until(done.exists)

    assert site.outcomes(job) == ["failed"]
    assert site.job(job)["exit_code"] == 5
    assert site.log(job).split() == [str(number) for number in range(1, 50001)]


def test_a_job_outlives_its_sidecar(site):
    job = site.submit(f"echo first; {wait_for(site.root / 'go')}; seq 50000")
    site.await_log(job, "first")
    kill(site, "sidecar")
    (site.root / "go").touch()
    assert site.outcomes(job) == ["succeeded"]
    assert len(site.log(job).split()) == 50001


def test_an_attached_run_rides_out_a_crash_of_the_scheduler(site):
    run = site.start("run", "--", f"echo one; {wait_for(site.root / 'go')}; echo two")
    assert run.stdout.readline() == "one\n"
    site.kill_scheduler()
    (site.root / "go").touch()
    assert run.communicate()[0] == "two\n"
    assert run.returncode == 0


def test_a_new_agent_removes_an_attempt_that_was_never_recorded_but_not_a_damaged_one(site):
    site.wait(site.submit("true"))
    attempts = next(site.home.data.glob("agent/*/attempts"))
    for name in ("90.1", "91.1"):
        (attempts / name / "job/work").mkdir(parents=True)
    (attempts / "91.1/record.json").write_text("{")
    kill(site, "agent")
    assert site.outcomes(site.submit("true")) == ["succeeded"]
    assert [path.name for path in attempts.glob("9*")] == ["91.1"]
