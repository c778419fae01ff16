"""How soon jobs start, beside Slurm, HyperQueue and `ssh HOST docker run`. Jobs note the time."""

import itertools
import os
import random
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple, Protocol

from benchmarks.harness import installation, report
from benchmarks.hyperqueue import running_hyperqueue
from benchmarks.slurm import TUNED, running_slurm
from tests.lab.host import IMAGE
from tests.lab.lab import running_lab
from tests.support.scripts import wait_for
from tests.support.site import Site
from tests.support.waiting import until

_TRIES = 11
_JOBS = 100
_TURNS = 5
_NOW = "date +%s.%N"


class TakesJobs(Protocol):
    def submit(self, command: str) -> object: ...


class Queue(TakesJobs, Protocol):
    def is_idle(self) -> bool: ...


class Times(NamedTuple):
    first_instruction: float
    end_to_start: float
    hundred_jobs: float


class _Ours:
    def __init__(self, site: Site) -> None:
        self._site = site

    def submit(self, command: str) -> object:
        return self._site.submit(command)

    def is_idle(self) -> bool:
        return not self._site.client.jobs(include_ended=False)


def beside_slurm() -> None:
    with installation() as site:
        ours = measure(_Ours(site), site.root / "ours")
        with running_slurm(site.root / "default") as slurm:
            default = measure(slurm, site.root / "of-default")
        with running_slurm(site.root / "tuned", TUNED) as slurm:
            tuned = measure(slurm, site.root / "of-tuned")
    for name, share, *times in zip(Times._fields, (2, 10, 10), ours, default, tuned, strict=True):
        beside = f"Slurm {times[1]:.3f}, tuned {times[2]:.3f}"
        report(name.replace("_", " "), times[0], times[1] / share, "s", beside)


def beside_hyperqueue() -> None:
    """The two take turns, so that whatever else loads the machine slows both alike."""
    turns = []
    for _ in range(_TURNS):
        with installation() as site:
            ours = _hundred_jobs(_Ours(site), site.root / "ours")
            until(_Ours(site).is_idle)
            with running_hyperqueue(site.root / "hyperqueue") as peer:
                theirs = _hundred_jobs(peer, site.root / "theirs")
        print(f"hybridrun {ours:.3f} s, HyperQueue {theirs:.3f} s", flush=True)
        turns.append((ours, theirs))
    ours, theirs = map(median, zip(*turns, strict=True))
    beside = f"HyperQueue {theirs:.3f}, ratio {ours / theirs:.1f}"
    report(f"hundred jobs, the median of {_TURNS}", ours, 2 * theirs, "s", beside)


def measure(queue: Queue, folder: Path) -> Times:
    folder.mkdir()

    def first_instruction(number: int) -> float:
        until(queue.is_idle)
        time.sleep(random.Random(number).uniform(0.5, 3.5))  # Out of step with any timer.
        began = time.time()
        queue.submit(f"{_NOW} > {folder}/first-{number}")
        return until(lambda: _times(folder / f"first-{number}"))[0] - began

    first = median([first_instruction(number) for number in range(_TRIES + 1)][1:])
    # One slot is kept busy, so that each job follows another in the other.
    queue.submit(f"sleep 0.1; while [ ! -e {folder}/done ]; do sleep 1; done")
    gapped = f"{_NOW} >> {folder}/gaps; sleep 1.$(({{}} * 37 % 10)); {_NOW} >> {folder}/gaps"
    times = _behind_gates(queue, folder / "gaps", 1, _TRIES + 1, 2, gapped.format)
    gap = median(
        start - end for end, start in itertools.islice(itertools.pairwise(times), 2, None, 2)
    )
    (folder / "done").touch()
    until(queue.is_idle)
    return Times(first, gap, _hundred_jobs(queue, folder / "many"))


def in_a_container() -> None:
    with running_lab() as lab, installation(lab) as site:
        site.edit_inventory(machines=["ws1"])
        now = "/bin/busybox adjtimex"  # Its `date` has whole seconds.
        ssh = [*lab.wrapper, "ssh", "-F", str(lab.folder / "ssh_config"), "ws1"]
        docker = ["docker", "run", "--rm", "--network=host", "--gpus=1", IMAGE, now]

        def delay(start: Callable[[], str]) -> float:
            until(lambda: not lab.containers("ws1"))
            time.sleep(1)
            began, lines = time.time(), start().splitlines()
            seconds, micros = (int(line.split()[1]) for line in lines if "time.tv_" in line)
            return seconds + micros / 1e6 - began

        pairs = [
            (
                delay(lambda: site.cli("run", "--image", IMAGE, "--run", now).stdout),
                delay(lambda: subprocess.check_output([*ssh, *docker], text=True)),
            )
            for _ in range(_TRIES + 1)
        ]
    ours, theirs = map(median, zip(*pairs[1:], strict=True))
    report("first instruction in a container", ours, theirs + 0.4, "s", f"by hand {theirs:.3f}")


def after_a_notice() -> None:
    with installation() as site:
        site.cli("sandbox", "up", "--machines", 0)
        site.write(
            "rank.py",
            f"""
            import os, signal, time
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            print("waiting", flush=True)
            signal.sigwait([signal.SIGTERM])
            print(time.time(), file=open({os.fspath(site.root / "told")!r}, "a"))
            """,
        )
        job, delays = site.submit("python3 rank.py", "--gpus", 1), []
        for number in range(5):
            site.await_log(job, "waiting", number + 1)
            time.sleep(1 + number / 10)
            (instance,), began = site.job(job)["attempts"][-1]["machines"], time.time()
            site.control(f"preempt/{instance}?notice=120")
            delays.append(until(lambda n=number: _times(site.root / "told")[n:])[0] - began)
    report("spot notice to signal, the slowest of 5", max(delays), 2, "s")


def _hundred_jobs(queue: TakesJobs, notes: Path) -> float:
    times = _behind_gates(queue, notes, 2, _JOBS, 1, lambda _: f"{_NOW} >> {notes}")
    return max(times) - times[0]


def _behind_gates(
    queue: TakesJobs, notes: Path, slots: int, jobs: int, each: int, command: Callable[[int], str]
) -> list[float]:
    """When jobs that held the slots were let go, and then `each` time that each job noted."""
    gate = notes.with_suffix(".open")
    for _ in range(slots):
        queue.submit(wait_for(gate))
    for number in range(jobs):
        queue.submit(command(number))
    time.sleep(4)
    assert not notes.exists(), "a job passed the gate"
    began = time.time()
    gate.touch()
    until(lambda: len(_times(notes)) == jobs * each, timeout=600)
    return [began, *_times(notes)]


def _times(path: Path) -> list[float]:
    return list(map(float, path.read_text().split())) if path.exists() else []
