"""Taking a job's defaults from the `#SBATCH` lines of its script.

Only what a script needs anywhere is taken. A partition, a GPU's model and amounts of memory or
CPUs belong to one cluster, and a stale line for any of them could keep the job from running.
"""

import contextlib
import re
import shlex
from collections.abc import Collection
from typing import Any

from hybridrun.model.gpus import MAX_PER_NODE, GpuRequest
from hybridrun.model.spec import MAX_NODES
from hybridrun.model.units import MAX_DURATION, format_duration

_SHORT = {"G": "gpus", "N": "nodes", "n": "ntasks", "t": "time", "J": "job-name"}
_SHORT |= {"p": "partition", "c": "cpus-per-task", "o": "output", "e": "error", "a": "array"}
_READ = "gres gpus gpus-per-node gpus-per-task ntasks ntasks-per-node nodes time job-name"
_MOST_NAMED = 20
_TIME = re.compile(r"(?:([0-9]{1,5})-)?([0-9]{1,7}(?::[0-9]{1,5}){0,2})")


def defaults(script: str, source: str, given: Collection[str]) -> tuple[dict[str, Any], list[str]]:
    """Return the job keys that the lines set, less those that are given, and notices of them."""
    options = _options(script)
    nodes = _number(options.get("nodes", "").partition("-")[0], MAX_NODES)
    gpus, seconds = _gpus_per_node(options, nodes or 1), _seconds(options.get("time", ""))
    name = options.get("job-name", "")
    found = {
        "gpus": None if gpus is None else GpuRequest(gpus),
        "nodes": nodes if nodes != 1 else None,
        "estimate": seconds,
        "name": name if 0 < len(name) <= 100 and name.isprintable() else None,
    }
    taken = {key: value for key, value in found.items() if value is not None and key not in given}
    shown = found | {"gpus": gpus, "estimate": format_duration(seconds or 0)}
    notices = []
    if taken:
        settings = ", ".join(f"{key} {shown[key]}" for key in taken)
        notices.append(f"from the #SBATCH lines of {source}: {settings}")
    if passed_over := [key for key in found if found[key] is not None and key not in taken]:
        keys = " and ".join(passed_over)
        notices.append(f"the job or its launcher sets {keys}, in place of the #SBATCH lines")
    if others := [f"--{name[:30]}" for name in options if name not in _READ.split()]:
        if len(others) > _MOST_NAMED:
            others[_MOST_NAMED:] = [f"and {len(others) - _MOST_NAMED:,} more"]
        advice = "; for a job for each index, use --sweep" if "array" in options else ""
        notices.append(f"these #SBATCH lines of {source} are not used: {', '.join(others)}{advice}")
    return taken, notices


def _options(script: str) -> dict[str, str]:
    """Read the lines before the first command, as Slurm does."""
    words: list[str] = []
    for line in map(str.strip, script.splitlines()):
        if line and not line.startswith("#"):
            break
        if re.match(r"#SBATCH\s", line):
            with contextlib.suppress(ValueError):  # A quote is never closed.
                words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
    options = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if option := re.fullmatch(r"--([\w-]+)=?(.*)|-([A-Za-z])=?(.*)", word):
            name = option[1] or _SHORT.get(option[3], option[3])
            options[name] = option[2] or option[4] or ("" if following[:1] == "-" else following)
    return options


def _gpus_per_node(options: dict[str, str], nodes: int) -> int | None:
    def count(name: str, most: int = MAX_PER_NODE) -> int | None:
        return _number(options.get(name, "").rpartition(":")[2], most)

    for resource in options.get("gres", "").split(","):
        if gpus := re.fullmatch(r"(?:gres[/:])?gpu(?::[^:]{1,99}?)??(?::([0-9]+))?", resource):
            return 0 if gpus[1] == "0" else _number(gpus[1] or "1", MAX_PER_NODE)
    tasks = count("ntasks-per-node") or -(-(count("ntasks", 9999) or 1) // nodes)
    in_all = count("gpus", MAX_PER_NODE * nodes) or 0
    found = count("gpus-per-node") or -(-in_all // nodes) or (count("gpus-per-task") or 0) * tasks
    return found if 0 < found <= MAX_PER_NODE else None


def _seconds(text: str) -> float | None:
    """Read MINUTES, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    if not (time := _TIME.fullmatch(text)):
        return None
    parts = list(map(int, time[2].split(":")))
    units = (3600, 60, 1) if time[1] or len(parts) == 3 else (60, 1)
    seconds = 86400 * int(time[1] or 0) + sum(map(int.__mul__, parts, units))
    return float(seconds) if 0 < seconds <= MAX_DURATION else None


def _number(text: str, most: int) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,5}", text) and 0 < int(text) <= most else None
