"""The loop outlives a job that breaks the policy, and its clock and lanes keep faults apart."""

import contextlib
import math
import threading
from types import SimpleNamespace

import pytest

from hybridrun.model.inventory import Bursting, Inventory
from hybridrun.model.spec import JobSpec, Submission
from hybridrun.policy import burst_delay
from hybridrun.scheduler import clock
from hybridrun.scheduler.database import Database
from hybridrun.scheduler.loop import Loop
from hybridrun.scheduler.tasks import Lane, Tasks
from hybridrun.state import events
from hybridrun.state import jobs as job_changes
from tests.support.waiting import until


def submitted(*names):
    return [events.JobSubmitted("ada", Submission(n, JobSpec("train", n), "code")) for n in names]


def run_once(path, *news):
    """Start a scheduler's loop, give it these events, and return why each job has ended."""
    with contextlib.closing(Database(path)) as database:
        loop = Loop(database)
        loop.post(events.InventoryRead(Inventory()), *news)

        def act(state, now):
            loop.stop()
            return math.inf

        loop.run(database.load(), act)
        state = database.load()
        jobs = (state.jobs[number] for number in range(1, state.last_job + 1))
        return [job.end and job.end.reason for job in jobs]


def break_forecasts_of(monkeypatch, is_broken):
    forecast = burst_delay.forecast

    def broken(state, job, *rest):
        return 1 / 0 if is_broken(job) else forecast(state, job, *rest)

    monkeypatch.setattr(burst_delay, "forecast", broken)


def forget_forecasts():
    """An edit of the burst settings makes the policy look at every queued job again."""
    return events.InventoryRead(Inventory(burst=Bursting(patience=1)))


def test_a_stored_job_that_makes_the_policy_raise_is_set_aside(tmp_path, monkeypatch):
    assert run_once(tmp_path / "db", *submitted("a", "bad", "c")) == [None] * 3
    break_forecasts_of(monkeypatch, lambda job: job.spec.name == "bad")
    first, bad, third = run_once(tmp_path / "db", forget_forecasts())
    assert (first, third) == (None, None)
    assert "job 2 is set aside" in bad
    assert "ZeroDivisionError" in bad


def test_a_stored_job_on_which_the_policy_never_settles_is_set_aside(tmp_path, monkeypatch):
    run_once(tmp_path / "db", *submitted("a", "bad"))
    record = job_changes.forecast
    monkeypatch.setattr(job_changes, "forecast", lambda s, job, *t: job == 2 or record(s, job, *t))
    first, bad = run_once(tmp_path / "db", forget_forecasts())
    assert first is None
    assert "the policy keeps deciding" in bad


def test_no_job_is_blamed_for_a_fault_that_they_all_meet(tmp_path, monkeypatch):
    run_once(tmp_path / "db", *submitted(*"abcde"))
    with monkeypatch.context() as patch:
        break_forecasts_of(patch, lambda job: True)
        with pytest.raises(ZeroDivisionError):
            run_once(tmp_path / "db", forget_forecasts())
    assert run_once(tmp_path / "db") == [None] * 5


def test_the_clock_follows_a_jump_only_once_it_has_lasted():
    times = {"uptime": 0, "system": 1000}
    ours, readings = clock.Clock(lambda: times["uptime"], lambda: times["system"]), []
    for uptime, error in ((1, 7200), (4, 7200), (5, 0), (6, -7200), (65, -7200), (66, -7200)):
        times.update(uptime=uptime, system=1000 + uptime + error)
        readings.append(ours.now())
    assert readings == [1001, 1004, 1005, 1006, 1065, 1066 - 7200]


def test_a_slow_site_holds_up_neither_another_site_nor_its_own_leases():
    tasks, stuck, done = Tasks(Loop(None)), threading.Event(), []
    for number in range(20):
        tasks.want(number, Lane.CLOUD, lambda: stuck.wait(60) and None, print, site="slow/1")
    for lane, site in ((Lane.CLOUD, "quick/1"), (Lane.LEASES, "quick/1"), (Lane.LEASES, "slow/1")):
        tasks.want((lane, site), lane, lambda: done.append(True), print, site=site)
    try:
        until(lambda: len(done) == 3, timeout=30)
    finally:
        stuck.set()


def test_a_clock_that_is_set_back_does_not_put_off_the_next_run_of_a_task(monkeypatch):
    times, runs = {"now": 100_000.0}, []
    monkeypatch.setattr(clock, "now", lambda: times["now"])
    tasks = Tasks(SimpleNamespace(run_soon=lambda finish: finish()))
    monkeypatch.setattr(tasks, "_start", lambda run: run())
    for times["now"] in (100_000.0, 100_010.0, 50_000.0):
        tasks.want("list", Lane.CLOUD, lambda: runs.append(times["now"]), print, every=30)
    assert runs == [100_000.0, 50_000.0]
