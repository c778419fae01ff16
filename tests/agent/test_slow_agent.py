"""A storm's jobs under an agent that looks late and uploads slowly, as on a busy machine."""

import importlib
import math
import os
import random
from pathlib import Path

import pytest

from hybridrun.agent.folder import catalog
from hybridrun.agent.folder.saves import Ending
from hybridrun.model.report import Cause
from hybridrun.sync import capture
from tests.chaos import checks
from tests.chaos.job import layouts, sizes
from tests.chaos.work import PlainRun, Work, step_in
from tests.support import checkpoints
from tests.support.attempts import SETTLE, Job
from tests.support.paced_script import PacedScript

SEEDS = range(int(os.environ.get("SLOW_AGENT_SEEDS", "35")))


@pytest.fixture
def disk(monkeypatch):
    for module in (layouts, checkpoints):
        monkeypatch.syspath_prepend(Path(module.__file__).parent)
    monkeypatch.setattr(catalog, "_STALE_NS", 10**15)  # The files' times are not the real ones.
    return importlib.import_module("disk")


class Attempt:
    def __init__(self, job, script, dice):
        self._job, self._script, self._dice = job, script, dice
        self._node = job.nodes[0]
        self._node.being_written = self._being_written
        self._slowness = dice.choice([0.1, 1, 4]) * SETTLE
        self._ends_at = job.now + dice.uniform(0, 15 * SETTLE)
        if job.state.attempt.number > 3:  # A job that is lost too often without a save fails.
            self._ends_at = math.inf
        self._how = dice.choice(["power", "power", "power", "die", "tear", "save"])
        self._now, self._cut_short, self._was_killed = job.now, [], False

    def run(self):
        while not self._script.has_exited:
            self._job.now = self._now
            before = self._job.state.resume_point
            self._node.poll()
            is_new = self._job.state.resume_point != before
            if is_new and self._how == "power" and self._dice.random() < 0.6:
                self._ends_at = self._now  # So that most resume points are put to the test.
            self._pass(SETTLE / 6)
            self.lag()
        self._job.now = self._now
        if self._was_killed and self._how == "power":
            self._job.cut_power()
        elif self._was_killed:
            ending = Ending.STOPPED if self._how == "die" else Ending.CRASHED
            self._job.end(ending, cut_short=self._cut_short, stop=Cause.PREEMPTED)
        else:
            self._job.stop() if self._script.is_told else self._job.finish()

    def lag(self):
        self._pass(self._dice.choice([0, 0, self._dice.uniform(0, self._slowness)]))

    def _being_written(self):
        paths = self._script.being_written()
        self.lag()
        return paths

    def _pass(self, seconds):
        self._now += seconds
        script = self._script
        script.run_until(min(self._now, self._ends_at))
        if self._now < self._ends_at or script.has_exited:
            return
        if self._how in ("tear", "save") and not script.is_told:
            script.is_told = self._node.stopping = True
            self._ends_at += self._dice.uniform(0, 2 * SETTLE) if self._how == "tear" else 999
            self._pass(0)
        else:
            self._cut_short, self._was_killed = script.being_written(), True
            self._node.healthy = False
            script.kill()


@pytest.mark.parametrize("seed", SEEDS)
def test_each_attempt_finds_a_whole_save_and_all_that_belongs_to_it(
    tmp_path, monkeypatch, disk, seed
):
    dice = random.Random(seed)
    work = Work.draw(dice, seed, is_large=True)
    (tmp_path / "plain").mkdir()
    monkeypatch.chdir(tmp_path / "plain")
    (undisturbed := PacedScript(disk, work)).run_until(float("inf"))
    plain = PlainRun({}, undisturbed.listings)
    job = Job(tmp_path, retries=99, resume_args=layouts.LAYOUTS[work.layout].resume_args)
    upload = capture._Capture.run

    def slow_upload(*arguments):
        attempt.lag()
        return upload(*arguments)

    monkeypatch.setattr(capture._Capture, "run", slow_upload)
    while job.state.attempt:
        monkeypatch.chdir(job.path)
        script = PacedScript(disk, work, job.resume_from, job.now, job.written_ns)
        step, point = script.state["step"], job.state.resume_point
        start = {"attempt": job.state.attempt.number, "step": step, "files": script.listings[0]}
        checks.check_folder_at_start(start, plain)
        assert point is None or step >= (step_in(point.path) or sizes.step_of(point.size))
        (attempt := Attempt(job, script, dice)).run()
    assert script.state["step"] == work.epochs
