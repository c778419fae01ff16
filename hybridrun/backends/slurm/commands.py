"""Running Slurm's commands, and reading what they print. Its JSON changes between releases."""

import os
import re
import subprocess
from collections import Counter
from typing import NamedTuple

from hybridrun.model.units import HOUR

_TIMEOUT = 50.0
_GPUS = re.compile(r"(?:^|,)gpu:(?:(?!no_consume:)([^:,(]+):)?(?:no_consume:)?([0-9]{1,6})\b")
_MIG = re.compile(r"\dg\.\d+gb")


class Failed(OSError):
    """A command has run, and exited with an error."""


class Node(NamedTuple):
    name: str
    partition: str
    is_default: bool
    cpus: int
    memory_mib: int
    time_limit: float | None
    address: str
    gpus: dict[str, int]
    """How many it has of each type. A GPU with no type is under the empty name."""


class Queued(NamedTuple):
    id: str
    state: str
    hosts: str
    started_at: float | None
    ends_at: float | None
    reason: str
    name: str


def run(*command: str, script: str = "") -> str:
    env = os.environ | {"SLURM_TIME_FORMAT": "%s"}
    try:
        done = subprocess.run(
            command,
            input=script,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=env,
            timeout=_TIMEOUT,
            check=False,
        )
    except FileNotFoundError:
        raise OSError(
            f"there is no {command[0]}; Slurm must be on the PATH of a login that has no terminal"
        ) from None
    except subprocess.TimeoutExpired:
        raise OSError(f"{command[0]} did not answer in {_TIMEOUT:.0f} s") from None
    if done.returncode:
        raise Failed(" ".join(done.stderr.split())[:400] or f"{command[0]} failed")
    return done.stdout


def nodes() -> list[Node]:
    return parse_nodes(run("sinfo", "--all", "--noheader", "--Node", "-o%N|%P|%c|%m|%l|%o|%G"))


def queue(*which: str) -> list[Queued]:
    return parse_queue(
        run("squeue", *which, "--all", "--noheader", "-tall", "-o%i|%T|%N|%S|%e|%r|%j")
    )


def hostnames(hosts: str) -> tuple[str, ...]:
    """Spell out a list like n[1-2]. A site's wrapper may print other lines too."""
    lines = map(str.strip, run("scontrol", "show", "hostnames", hosts).splitlines())
    return tuple(line for line in lines if re.fullmatch(r"\w[\w.-]{0,252}", line, re.ASCII))


def parse_nodes(output: str) -> list[Node]:
    found = []
    for name, partition, cpus, memory, limit, address, resources in _rows(output, 7):
        gpus: Counter[str] = Counter()
        for kind, count in _GPUS.findall(resources):  # A type may be listed once for each socket.
            gpus[kind] += int(count)
        whole = {kind: count for kind, count in gpus.items() if not _MIG.search(kind)}
        sizes = _number(cpus) or 1, _number(memory) or 0
        where = partition.removesuffix("*"), partition.endswith("*")
        found.append(Node(name, *where, *sizes, _seconds(limit), address, whole))
    return found


def parse_queue(output: str) -> list[Queued]:
    return [
        Queued(number, state, hosts, _number(start), _number(end), reason, name)
        for number, state, hosts, start, end, reason, name in _rows(output, 7)
    ]


def _rows(output: str, width: int) -> list[list[str]]:
    """A site's wrappers may print other lines too, and a job's name may have the separator."""
    rows = (line.strip().split("|", width - 1) for line in output.splitlines())
    return [row for row in rows if len(row) == width]


def _number(text: str) -> int | None:
    found = re.fullmatch(r"([0-9]{1,12})\+?", text)
    return int(found[1]) if found else None


def _seconds(limit: str) -> float | None:
    """Read DAYS-HOURS:MINUTES:SECONDS, or its end. Return None for `infinite`."""
    found = re.fullmatch(r"(?:(?:(\d{1,6})-)?(\d\d?):)?(\d\d?):(\d\d)", limit)
    if found is None:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return (24 * days + hours) * HOUR + 60 * minutes + seconds
