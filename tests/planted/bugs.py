"""Bugs that our proofs must catch. Each replaces some text in a copy of the source."""

from typing import NamedTuple

SIMULATION = "-m", "tests.simulation", "--faults", "20000", "--stop-early"


def pytest(*arguments):
    return "-m", "pytest", "-x", "-q", "--show-capture=no", "--tb=line", *arguments


class Edit(NamedTuple):
    path: str
    old: str
    new: str


class Bug(NamedTuple):
    proof: tuple[str, ...]
    """The arguments to Python that must fail."""
    complaint: str
    """A regular expression for what the proof must say, so that any other failure is no catch."""
    edits: list[Edit]


BUGS = {
    "simulation: drop a file from a resume point": Bug(
        SIMULATION,
        "lacks the best model",
        [Edit("state/parts.py", "return *part.layers, Layer(", "return *part.layers[1:], Layer(")],
    ),
    "simulation: publish a torn save": Bug(
        SIMULATION,
        "has a checkpoint that is torn|shards that do not match.*torn",
        [Edit("agent/folder/saves.py", "if file.proof is Proof.TORN:", "if False:")],
    ),
    "simulation: renew a lease without progress": Bug(
        SIMULATION,
        r"is renewed after \d+ s of no progress",
        [
            Edit("policy/decide.py", "    stalls.stop_stalled_attempts,\n", ""),
            Edit(
                "agent/attempt/lifecycle.py",
                "case Stalled(idleness) if",
                "case Stalled(idleness) if False and",
            ),
        ],
    ),
    "simulation: reply before the commit": Bug(
        SIMULATION,
        "was acknowledged, but is not on disk",
        [
            Edit(
                "scheduler/loop.py",
                "            self._database.commit(state, now)\n",
                "            self.run_soon(lambda: self._database.commit(state, now))\n",
            )
        ],
    ),
    "simulation: forget the reservations for leases": Bug(
        SIMULATION,
        "over the budget",
        [Edit("state/ledger.py", "self.spent - self.reserved", "self.spent")],
    ),
    "simulation: launch a node again after the agent restarts": Bug(
        SIMULATION,
        "is run twice",
        [
            Edit(
                "agent/attempt/lifecycle.py",
                "Stage.FOLLOWING if record.launched",
                "Stage.FOLLOWING if False",
            )
        ],
    ),
    "simulation: collect the checkpoints of a waiting job": Bug(
        SIMULATION,
        "which no store has",
        [
            Edit(
                "state/retention.py",
                "    if job.files.expired:\n        return []",
                "    if not job.attempt and not job.ended:\n        return [job.submission.code]",
            )
        ],
    ),
    "simulation: go on renting although a local GPU has come free": Bug(
        SIMULATION,
        "wait or rent, although",
        [
            Edit(
                "policy/backfill.py",
                "    for job in heads:\n",
                "    for job in (job for job in heads if not job.renting.store):\n",
            )
        ],
    ),
    "chaos: leave the best model out of a resume point": Bug(
        pytest("tests/chaos"),
        "lacks .*best",
        [
            Edit(
                "agent/folder/layering.py",
                "        for entry in self._changes.own.values():\n",
                "        for entry in self._changes.own.values():\n"
                "            if names.is_best(entry.path): continue\n",
            )
        ],
    ),
    "chaos: take a torn zip for a whole one": Bug(
        pytest("tests/chaos", "--chaos-faults", "100"),
        "BadZipFile|torn|failed with room",
        [
            Edit(
                "agent/folder/formats.py",
                "UNREADABLE:\n        return Content(Proof.TORN",
                "UNREADABLE:\n        return Content(Proof.WHOLE",
            )
        ],
    ),
    "chaos: resume from the save before the newest": Bug(
        pytest("tests/chaos"),
        "which was reported as safe",
        [
            Edit(
                "model/job.py",
                "(point for point in reversed(self.checkpoints) if not point.set_aside)",
                "iter(self.checkpoints)",
            )
        ],
    ),
    "fuzz: take a truncated safetensors file for a whole one": Bug(
        pytest("tests/fuzz/test_checkpoints.py"),
        "FAILED .*cut_short_anywhere_is_never_whole",
        [Edit("agent/folder/formats.py", "if size < 8 + length + end:", "if size < length + end:")],
    ),
    "fuzz: read nested shells without a bound": Bug(
        pytest("tests/fuzz/test_commands.py"),
        "CPU",
        [Edit("model/placeholders.py", "if self._left < 0:", "if False:")],
    ),
}
