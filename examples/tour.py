"""What the demos share: a sandbox of their own, driven through the `hybridrun` command."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


class Tour:
    """Runs commands in a project's folder, and tells the story of the jobs that it submits."""

    def __init__(self, home: Path, project: Path, timeout: float) -> None:
        self.home = home
        self._project = project
        self._timeout = timeout
        self._began = time.monotonic()
        self._events_told: dict[int, int] = {}
        real = "AWS_", "HYBRIDRUN_"  # These could lead to a real account, or to a team's scheduler.
        self._env = {
            **{name: value for name, value in os.environ.items() if not name.startswith(real)},
            "HYBRIDRUN_HOME": str(home),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "demo",
            "AWS_SECRET_ACCESS_KEY": "demo",
            "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
        }

    def start_sandbox(self, machines: int, gpus: int) -> None:
        self.hybridrun("sandbox", "up", "--machines", str(machines), "--gpus", str(gpus))
        program = shlex.quote(str(Path(sys.executable).with_name("hybridrun")))
        self.say("To watch it all, run this in another terminal:")
        print(f"\n    HYBRIDRUN_HOME={shlex.quote(str(self.home))} {program} top\n")

    def submit(self, *arguments: str) -> list[int]:
        """Submit a job or a sweep, and return the numbers of its jobs."""
        numbers = [int(word) for word in self.hybridrun("run", "-d", *arguments).split()]
        for number in numbers:
            self._events_told[number] = 1  # Its first event is the submission itself.
        return numbers

    def follow(self, done: Callable[[dict[int, Any]], object]) -> None:
        """Tell each job's story as it happens, until `done` is true of the jobs by number."""
        while time.monotonic() < self._began + self._timeout:
            jobs = {job["id"]: job for job in self.jobs()}
            for job in jobs.values():
                for event in job["events"][self._events_told[job["id"]] :]:
                    self.say(f"  job {job['id']}: {event['what']}")
                self._events_told[job["id"]] = len(job["events"])
                if job["state"] in ("failed", "cancelled"):
                    sys.exit(f"job {job['id']} {job['state']}: {job['reason']}")
            if done(jobs):
                return
            time.sleep(0.7)
        sys.exit(f"The demo is stuck:\n{self.hybridrun('ps')}")

    def follow_to_the_end(self) -> None:
        """Tell each job's story until all have succeeded."""
        self.follow(lambda jobs: all(job["state"] == "succeeded" for job in jobs.values()))

    def fetch(self, number: int, *flags: str) -> Path:
        """Fetch a job's results, and return the folder that holds them."""
        folder = self.home / f"job-{number}"
        self.hybridrun("get", str(number), str(folder), *flags)
        return folder

    def jobs(self) -> list[Any]:
        return [self.job(number) for number in self._events_told]

    def job(self, number: int) -> Any:
        return self.json("show", str(number))

    def say(self, text: str) -> None:
        print(f"{time.monotonic() - self._began:3.0f}s  {text}", flush=True)

    def json(self, *arguments: str) -> Any:
        return json.loads(self.hybridrun(*arguments, "--json"))

    def hybridrun(self, *arguments: str) -> str:
        command = [sys.executable, "-m", "hybridrun", *arguments]
        done = subprocess.run(
            command, cwd=self._project, env=self._env, capture_output=True, text=True, check=False
        )
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout


@contextlib.contextmanager
def temporary_tour(project: Path, timeout: float) -> Iterator[Tour]:
    """Yield a tour in a temporary home, and stop its sandbox however the tour ends."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit("\nStopping the sandbox."))
    with tempfile.TemporaryDirectory(prefix="hybridrun-demo-") as home:
        tour = Tour(Path(home), project, timeout)
        try:
            yield tour
        finally:
            tour.hybridrun("sandbox", "down")


def route(job: Any) -> str:
    """Say where a job's attempts ran, as in `spot in aws/us-east-1 (preempted) -> ws1`."""
    return " -> ".join(map(_place, job["attempts"]))


def _place(attempt: Any) -> str:
    where = attempt["machines"][0] if attempt["site"] == "local" else f"spot in {attempt['site']}"
    return str(where if attempt["outcome"] == "succeeded" else f"{where} ({attempt['outcome']})")
