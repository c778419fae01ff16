"""Release 0.1.0 is installed from our history and starts jobs, and pip then upgrades it."""

import contextlib
import sqlite3

import pytest

from hybridrun import __version__
from tests.releases.installing import ROOT, Environment, wheel_of, wheel_of_commit
from tests.support.attempts import tree
from tests.support.scripts import has_checkpoint_of, wait_for
from tests.support.waiting import until

RELEASE = "7f0bbac"

# Two series and a log. It saves on SIGTERM, and its second attempt shows what it was given.
SCRIPT = """
if [ $HYBRIDRUN_ATTEMPT = 2 ]; then
    echo resumed at $(cat $HYBRIDRUN_RESUME_FROM) with $(cat checkpoints/best); exit
fi
echo early > checkpoints/best; echo started > train.log; step=0
save() { step=$((step + 1)); echo $step > .new; mv .new checkpoints/step-$step; }
trap 'save; echo saved $step; exit 0' TERM
sleep 1; save; echo saved $step
while true; do sleep 0.1 || true; done
"""


def version_of(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def has_both_series(site, job):
    return len({each["path"] for each in site.job(job)["checkpoints"]}) == 2


def costs(site):
    return {row["job"]: row["instances_usd"] for row in site.json("cost")["rows"]}


@pytest.mark.promise
def test_jobs_that_the_old_release_began_finish_with_their_history_and_costs(site, tmp_path):
    go, finish = site.root / "go", site.root / "finish"
    old_wheel = wheel_of_commit(RELEASE, tmp_path / "release")
    # The sandbox stands for the cloud, which is not upgraded with us.
    site.command = Environment(tmp_path / "cloud").install(old_wheel).command
    site.cli("sandbox", "up", "--machines", 1, "--gpus", 2)
    ours = Environment(tmp_path / "ours").install(old_wheel)
    site.command = ours.command
    assert site.cli("--version").stdout.split()[-1] == "0.1.0"

    site.edit_inventory(timeouts={"settle": "0.3s"}, burst={"come_home": False})
    ended = site.wait(site.submit("echo 7 > result", "--gpus", "T4"))["id"]
    at_home, preempted = site.submit(SCRIPT), site.submit(SCRIPT, "--gpus", "T4")
    unseen = site.submit(f"echo up; {wait_for(go)}; echo 1 | tee checkpoints/a checkpoints/b > c")
    undisturbed = site.submit(f"echo up; {wait_for(finish)}; echo 8 > result", "--gpus", "T4")
    for job in (unseen, undisturbed):
        site.await_log(job, "up")
    until(lambda: has_both_series(site, at_home) and has_both_series(site, preempted))
    jobs = ended, at_home, preempted, unseen, undisturbed
    stories, old_costs = {job: site.job(job)["events"] for job in jobs}, costs(site)

    ours.install(wheel_of(ROOT, tmp_path / "dist"))
    assert site.cli("--version").stdout.split()[-1] == __version__
    check_that_only_a_scheduler_migrates(site)
    site.cli("scheduler", "stop")
    go.touch()  # This job ends under the old agent, and no old scheduler hears of it.
    record = f"{unseen}.1/record.json"
    until(lambda: any(b'"ended"' in path.read_bytes() for path in site.root.rglob(record)))

    assert site.outcomes(unseen) == ["succeeded"]
    assert set(tree(site.get(unseen))) == {"checkpoints/a", "checkpoints/b", "c"}
    assert version_of(site.home.database.with_name("state.db.version-1")) == 1
    until(lambda: {machine["state"] for machine in site.client.machines()} == {"up"})
    finish.touch()
    assert (site.outcomes(undisturbed), site.log(undisturbed)) == (["succeeded"], "up\n")
    assert [(site.get(job) / "result").read_text() for job in (ended, undisturbed)] == [
        "7\n",
        "8\n",
    ]

    (instance,) = site.job(preempted)["attempts"][-1]["machines"]
    site.control(f"preempt/{instance}?notice=120")
    site.cli("cancel", at_home)
    site.wait(at_home)
    site.cli("resume", at_home)
    for job in (at_home, preempted):
        check_that_it_resumed(site, job)
    for job, story in stories.items():
        assert site.job(job)["events"][: len(story)] == story
    check_costs(site, old_costs)


def check_that_only_a_scheduler_migrates(site):
    for command in (("cleanup", "--dry-run"), ("doctor",), ("scheduler", "backup", "../backup")):
        site.cli(*command, status=None)
    assert "scheduler stop" in site.cli("run", "--restore", "folder", "--", "true", status=2).stderr
    assert version_of(site.home.database) == 1


def check_that_it_resumed(site, job):
    assert site.wait(job)["state"] == "succeeded"
    assert has_checkpoint_of(site, job, 1)
    assert site.log(job).endswith("saved 2\nresumed at 2 with early\n")
    checkpoints = {f"checkpoints/{name}" for name in ("best", "step-1", "step-2")}
    assert set(tree(site.get(job))) == {"train.log", *checkpoints}


def check_costs(site, old_costs):
    site.edit_inventory(cloud={"aws": {"idle_timeout": "0s"}})
    until(lambda: [machine["site"] for machine in site.client.machines()] == ["local"])
    new_costs = costs(site)
    assert len([cost for cost in old_costs.values() if cost]) == 3
    # Until its price is confirmed, a cost has one more part, which is rounded up to a millionth.
    for job, cost in old_costs.items():
        assert round(new_costs[job] * 1e6) >= round(cost * 1e6) - 1
    assert sum(new_costs.values()) == pytest.approx(site.conditions()["bill"], rel=0.05)
