"""Running one seed, and telling what came of it."""

import re
import traceback
from collections import Counter
from typing import NamedTuple

from tests.simulation.agenda import Violation
from tests.simulation.simulation import Simulation

_LINES = 40


class Outcome(NamedTuple):
    failure: str
    history: str
    fingerprint: str
    struck: Counter
    seen: Counter


def attempt(seed, is_brief=True):
    simulation, problem = Simulation(seed), ""
    try:
        simulation.run()
    except Violation as violation:
        problem = str(violation)
    except Exception:
        problem = traceback.format_exc()
    agenda = simulation.agenda
    lines = [f"{seconds:9.2f}  {text}" for seconds, text in agenda.history]
    history = "\n".join(_relevant(lines, problem) if is_brief else lines)
    failure = (
        problem and f"seed {seed}: {problem}\nreplay it with: make simulate-faults REPLAY={seed}"
    )
    return Outcome(failure, history, agenda.fingerprint(), simulation.struck, agenda.seen)


def _relevant(lines, problem):
    """Return the last lines, less those of other jobs if the problem names a job."""
    if named := re.search(r"(?:job|attempt) (\d+)", problem):
        of_a_job = re.compile(r"  job (\d+):|: (\d+)\.\d+ is ")
        matches = ((line, of_a_job.search(line)) for line in lines)
        lines = [line for line, found in matches if not found or named[1] in found.groups()]
    return lines[-_LINES:]
