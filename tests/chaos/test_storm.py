"""The promises, under every fault at once. `make chaos` runs this with more faults and seeds."""

import json
import time
from collections import Counter

import pytest

from hybridrun.client import daemon
from hybridrun.client.results import fetch
from tests.chaos import checks
from tests.chaos.stage import BACKENDS, CLOUDS, WORKSTATIONS, backend_of, set_up
from tests.chaos.storm import Storm
from tests.chaos.work import events_in
from tests.support.attempts import tree
from tests.support.site import marked_processes
from tests.support.waiting import until


@pytest.mark.promise
@pytest.mark.timeout(3600)
def test_no_work_is_lost_and_nothing_is_left(chaos_seed, chaos_faults, tmp_path):
    budget = round(0.07 + 0.0006 * chaos_faults, 2)  # The jobs could spend more than this.
    began = time.monotonic()
    with set_up(tmp_path, budget) as stage:
        storm = Storm(stage, chaos_seed, budget)
        try:
            storm.blow(chaos_faults)
            storm.wait_for_the_jobs()
            resumed_from = check_jobs(stage.site, storm)
            bills = check_money(stage, storm)
            check_nothing_is_left(stage)
        finally:
            logs = agents_logs(stage.lab)
        assert "Traceback" not in logs

    jobs = storm.witness.jobs.values()
    outcomes = Counter(attempt["outcome"] for job in jobs for attempt in job["attempts"])
    print(f"seed {chaos_seed}: {len(jobs)} jobs in {time.monotonic() - began:.0f} s")
    print(f"  {storm.struck.total()} faults {dict(storm.struck)}\n  attempts {dict(outcomes)}")
    print(f"  resumes, by where the save was made {dict(resumed_from)}")
    print(f"  jobs that finished after a pause {len(storm.witness.finished_after_a_pause())}")
    print(f"  jobs that the budget held back {len(storm.witness.held_by_budget)}")
    print(f"  bills ${sum(bills.values()):.4f} {bills}, budget ${storm.budget:.2f}")


def check_jobs(site, storm):
    """Return how many attempts went on from a save that was made at each backend."""
    witness, resumed_from, went_on, problems = storm.witness, Counter(), set(), []
    for job in witness.broken() or witness.jobs.values():
        number = job["id"]
        work, points = storm.work[job["name"]], witness.safe_points[number]
        events = events_in(log := site.log(number))
        starts = [event for event in events if event["event"] == "started"]
        try:
            check_job(site, job, work, points, starts)
        except AssertionError as error:
            problems.append(f"job {number} ({work.layout}): {str(error).splitlines()[0]}")
            print(f"--- {problems[-1]}\n{work}\n{points}\n{json.dumps(job, indent=1)}\n{log}")
        for start in starts:
            saves = (p for p in points if work.step_of(p) == start["step"])
            if savers := [p["attempt"] for p in saves if p["attempt"] < start["attempt"]]:
                resumed_from[backend_of(job["attempts"][max(savers) - 1])] += 1
        went_on.update(number for event in events if event["event"] == "went on after a pause")
    assert not problems, "\n".join(problems)
    assert sorted(job["name"] for job in witness.jobs.values()) == sorted(storm.work)
    assert set(resumed_from) == set(BACKENDS), "a backend has had no save resumed from"
    assert went_on & {job["id"] for job in witness.finished_after_a_pause()}
    return resumed_from


def check_job(site, job, work, safe_points, starts):
    plain = work.run_plainly(site.folder, site.root / "plain" / work.name)
    checks.check_resumes(job, work, safe_points, starts)
    for start in starts:
        checks.check_folder_at_start(start, plain)
    checks.check_outcomes(job)
    assert len(job["attempts"]) in [start["attempt"] for start in starts], "its log is lost"
    _, lacks = fetch(site.client, job["id"], folder := site.root / "fetched" / work.name)
    assert not lacks, lacks
    checks.check_results(tree(folder), plain)


def check_money(stage, storm):
    site = stage.site
    eventually_none(lambda: stage.lab.tell("instances"))
    eventually_none(lambda: [m for m in site.client.machines() if m["site"] != "local"])
    bills = storm.check_bills()
    assert all(bills[cloud] > 0 for cloud in CLOUDS)
    assert any("the monthly budget has" in why for why in storm.witness.held_by_budget.values())
    booked = site.json("cost")["total"]["instances_usd"]
    assert booked == pytest.approx(sum(bills.values()), rel=0.1)
    return bills


def check_nothing_is_left(stage):
    site, lab, cluster = stage.site, stage.lab, stage.cluster

    def leftovers(look):
        return {host: found for host in WORKSTATIONS if (found := look(host))}

    eventually_none(lambda: leftovers(lab.containers))
    eventually_none(lambda: leftovers(lab.attempt_folders))
    eventually_none(cluster.jobs)
    daemon.stop(site.home)
    eventually_none(lambda: leftovers(lambda host: lab.tell("guests", host)))
    eventually_none(lambda: cluster.run("ps -u ada -o args= || true"))
    eventually_none(lambda: marked_processes(site.root))


def agents_logs(lab):
    paths = [path for host in WORKSTATIONS for path in lab.scratch(host).glob("*/*/agent.log")]
    print(logs := "".join(f"--- {path}\n{path.read_text()}" for path in paths))
    return logs


def eventually_none(look):
    """One listing can miss a process whose parent is just exiting, so two must agree."""
    try:
        until(lambda: not (look() or look()))
    except TimeoutError:
        pytest.fail(f"these are left: {look()}")
