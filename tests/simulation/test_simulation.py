"""A short part of `make simulate-faults`."""

import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.releases.installing import ROOT
from tests.simulation.report import attempt


@pytest.mark.parametrize(
    "seeds", [range(4), pytest.param(range(4, 16), marks=pytest.mark.promise)], ids=str
)
def test_the_promises_hold_through_a_storm_of_faults(seeds):
    seen = Counter()
    for outcome in map(attempt, seeds):
        assert not outcome.failure, f"{outcome.history}\n{outcome.failure}"
        seen += outcome.seen
    expected = "resumes", "pauses in place", "renewed leases", "attempts preempted", "attempts lost"
    assert all(seen[name] for name in expected), f"the storms are too tame: {seen}"


@pytest.mark.promise
def test_a_seed_replays_exactly_in_another_process():
    command = [sys.executable, "-m", "tests.simulation", "--replay", "1"]
    histories = [
        subprocess.check_output(command, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": hashing})
        for hashing in "12"
    ]
    assert histories[0] == histories[1]
    assert histories[0].count(b"FAULT") == 200
