"""The jobs of a storm, and what each leaves behind when it runs undisturbed in one plain folder."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.chaos.job import sizes
from tests.chaos.job.layouts import LAYOUTS
from tests.lab.host import IMAGE
from tests.support import checkpoints
from tests.support.attempts import tree

FULL_DISK = 28
_CODE = [*Path(__file__).with_name("job").glob("*.py"), Path(checkpoints.__file__)]


def copy_code(folder):
    for path in _CODE:
        shutil.copy(path, folder)


def step_in(path):
    numbers = re.findall(r"\d+", Path(path).name)
    return int(numbers[-1]) if numbers else None


def events_in(log):
    """Return what the script has said. A line that a fault cut short is left out."""
    lines = re.findall(r'event (\{"event(?:(?!event \{).)*"end": true\})$', log, re.MULTILINE)
    return [json.loads(line) for line in lines]


@dataclass(frozen=True)
class PlainRun:
    results: dict
    listings: list
    """What the folder held at the start, and after each save."""


@dataclass(frozen=True)
class Work:
    name: str
    layout: str
    seed: int
    epochs: int
    best: int
    nodes: int
    in_container: bool
    on_stop: str
    bursts_at_once: bool
    is_large: bool
    """It does not fit a workstation's GPU. Others mostly find one before their instance boots."""

    @classmethod
    def draw(cls, rng, number, is_large):
        epochs = rng.randint(5 if is_large else 3, 7)
        # Once the rented sites are full, a large job of two nodes would wait until the storm ends.
        has_two_nodes = number == 0 if is_large else rng.random() < 0.15
        return cls(
            name=f"{'large' if is_large else 'small'}-{number}",
            layout=list(LAYOUTS)[number % len(LAYOUTS)],
            seed=rng.randrange(10**6),
            epochs=epochs,
            best=rng.randint(1, epochs - 1),
            nodes=2 if has_two_nodes else 1,
            in_container=rng.random() < 0.5 and not is_large,
            on_stop=rng.choices(["save", "tear", "die"], [3, 5, 2])[0],
            bursts_at_once=rng.random() < 0.5,
            is_large=is_large,
        )

    def flags(self):
        command = ["python3", *self._script(), "--epoch-time=1.8", "--write-time=0.6"]
        flags = ["--name", self.name, "--nodes", self.nodes, "--retries", 10, "--disk", "1GB"]
        flags += ["--env", "LD_LIBRARY_PATH=/run/lab/bin:/hybridrun/work"]  # For libcuda.
        command.append(f"--on-stop={self.on_stop}")
        if self.in_container:  # Only the machines with Docker have a T4.
            flags += ["--image", IMAGE, "--gpus", "T4"]
        if self.is_large:  # Slurm can still run it when the money is gone.
            flags += ["--gpus", "12GB+"]
        if self.bursts_at_once:
            flags += ["--burst", "now"]
        if resume_args := LAYOUTS[self.layout].resume_args:
            flags += ["--resume-args", resume_args]
        return [*flags, "--run", shlex.join(command)]

    def step_of(self, point):
        """Return the step of a resume point that `show` lists."""
        return step_in(point["path"]) or sizes.step_of(point["size_bytes"])

    def safe_step(self, points, attempt):
        """Return the highest step of the resume points that were made before this attempt."""
        return max((self.step_of(p) for p in points if p["attempt"] < attempt), default=0)

    def run_plainly(self, code, folder):
        folder.mkdir(parents=True)
        script, *arguments = self._script()
        command = [sys.executable, "-BS", code / script, *arguments, "--list-each-save"]
        logs = [
            subprocess.check_output(
                command, cwd=folder, env=os.environ | {"HYBRIDRUN_NODE_RANK": str(node)}, text=True
            )
            for node in reversed(range(self.nodes))
        ]
        listings = [event["files"] for event in events_in(logs[-1])]
        for listing in listings:  # The other node wrote this first, but it belongs to no save.
            listing.pop("result-1.json", None)
        return PlainRun(tree(folder), listings)

    def _script(self):
        numbers = f"--seed={self.seed}", f"--epochs={self.epochs}", f"--best={self.best}"
        return ["train.py", self.layout, *numbers]
