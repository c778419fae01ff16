"""Reading a job from its file and from the flags that override the file."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from hybridrun import yaml_reader
from hybridrun.backends import registry
from hybridrun.config import advice, command, sbatch, scripts, sweep
from hybridrun.model import shell
from hybridrun.model.errors import BadInput
from hybridrun.model.gpus import GpuRequest
from hybridrun.model.spec import (
    MAX_NODES,
    MAX_WORKERS,
    Burst,
    JobSpec,
    Launcher,
    Market,
    Pausing,
    Restore,
    SharedMemory,
)
from hybridrun.model.units import parse_duration, parse_idle_limit, parse_money, parse_size
from hybridrun.yaml_reader import choice, fault, like, listed, mapped, parsed, whole

MAX_TEXT = 100_000
"""Linux passes no argument or variable longer than 128 KiB to a program."""


@dataclass(frozen=True)
class JobRequest:
    spec: JobSpec
    data: dict[str, Path | str]
    """The source of each data folder in the job: a local folder, a URL, or a name."""
    axes: dict[str, list[str]] = field(default_factory=dict)
    """The values of each variable, if it is a sweep."""
    notices: tuple[str, ...] = ()


Flags = Mapping[str, str | list[str] | dict[str, str]]


def read_job(
    path: Path | None,
    flags: Flags,
    defaults: JobSpec,
    folder: Path = Path(),
    *,
    keywords: bool = False,
) -> JobRequest:
    """Read a job. Flags override the file, and the file overrides the defaults.

    Variables, data and a sweep's values are merged instead. With `keywords`, errors name each flag
    as a Python keyword argument.
    """
    keys = _KEYS | {"data": mapped(_path, parsed(partial(_data, folder)))}
    values = yaml_reader.fields(yaml_reader.load(path), keys, _FOREIGN_KEY_HINTS) if path else {}
    for one, other in _CONFLICTS:
        if one in flags and other not in flags:
            values.pop(other, None)
    if "workers" in flags:
        values.pop("schedule", None)
    for key, flag in flags.items():
        if key not in keys:
            raise BadInput(f"a job has no {key!r}; use one of {', '.join(keys)}")
        name = key if keywords else "--" + key.replace("_", "-")
        value = keys[key](yaml_reader.from_flag(name, flag))
        values[key] = {**values.get(key, {}), **value} if isinstance(value, dict) else value
    values["env"] = defaults.env | values.get("env", {})
    if schedule := values.get("schedule"):
        values["workers"] = min(values.get("workers", ()) + schedule[0][1:]), schedule[-1][1]
    elif "workers" in values:
        values["schedule"] = ()
    for one, other in _CONFLICTS:
        if {values.get(one), values.get(other)}.isdisjoint({None, 1}):
            where = f"{path}: " if path else ""
            raise BadInput(f"{where}give '{one}' or '{other}', not both")
        if one in values:
            values.setdefault(other, getattr(JobSpec, other))
    if not values.get("run", defaults.run).strip():
        where = f"add a line like 'run: python train.py' to {path}" if path else "name a job file"
        raise BadInput(f"there is nothing to run; {where}, or give a command after --")
    data, axes = values.pop("data", {}), values.pop("sweep", {})
    for place in data:
        if outer := next((other for other in data if place.startswith(other + "/")), None):
            raise BadInput(f"data folder {place!r} lies inside {outer!r}; put them side by side")
    spec, notices = _with_what_run_says(defaults, values, folder)
    if spec.workers and spec.gpus and spec.gpus.count > 1:
        raise BadInput("'workers' counts the GPUs; give 'gpus' only a model or a size, like A100")
    if spec.conflict:
        raise BadInput(spec.conflict)
    if shown := next((name for name in spec.secrets if name in spec.env), None):
        raise BadInput(f"{shown} is in both 'secrets' and 'env'; take it out of 'env'")
    if spec.run.count(shell.PLACEHOLDER) * len(spec.resume_args or "") > MAX_TEXT:
        problem = f"'resume_args' would add over {MAX_TEXT:,} characters to 'run'"
        raise BadInput(f"{problem}; have {shell.PLACEHOLDER} there less often")
    sweep.check(axes, spec)
    return JobRequest(spec, data, axes, tuple(dict.fromkeys(notices)))


def _with_what_run_says(
    defaults: JobSpec, values: dict[str, Any], folder: Path
) -> tuple[JobSpec, list[str]]:
    """A job's keys come first, then the counts of its launchers, and then its #SBATCH lines."""
    if "run" not in values:  # It is an earlier job's, and was read when that was submitted.
        return replace(defaults, **values), []
    if defaults.launcher_in_run:
        defaults = replace(defaults, launcher=Launcher.NONE, launcher_in_run=False)
        defaults = replace(defaults, workers=None, schedule=(), ranks=None)
    reading = scripts.read(values["run"], folder)
    found = command.find(reading)
    given = {*values, *(("gpus", "nodes") if "workers" in values else ())}
    if defaults.run:
        given |= {"gpus", "nodes", "name", "estimate"}
    for count in (each.launch.count for each in found if each.ranks > 1):
        given |= {"gpus", "nodes"} if count.total else {"gpus"} if count.per_node else set()
    sources = {"'run'": values["run"], **reading.scripts}
    source = next((name for name, text in sources.items() if "#SBATCH" in text), "'run'")
    taken, notices = sbatch.defaults(sources[source], source, given)
    spec, doubts = command.with_launchers(replace(defaults, **taken, **values), found)
    return spec, [*notices, *doubts, *advice.notices(spec, reading)]


def _gpus(node: yaml.Node) -> GpuRequest:
    if isinstance(node, yaml.MappingNode) and len(node.value) == 1:  # Typed as A100: 4.
        node = yaml.ScalarNode("", ":".join(map(yaml_reader.text, node.value[0])), node.start_mark)
    return parsed(GpuRequest.parse)(node)


def _workers(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,4})(?: ?\.\. ?(\d{1,4}))?", text, re.ASCII)
    if not (match and 0 < int(match[1]) <= int(match[2] or match[1]) <= MAX_WORKERS):
        raise ValueError(f"{text!r} is not from 1 to {MAX_WORKERS}; write it like 8 or 4..16")
    return int(match[1]), int(match[2] or match[1])


def _schedule(node: yaml.Node) -> tuple[tuple[int, int], ...]:
    if isinstance(node, yaml.MappingNode):
        words = [":".join(map(yaml_reader.text, pair)) for pair in node.value]
    else:
        words = ",".join(listed(yaml_reader.text)(node)).replace(" ", "").split(",")
    found = [re.fullmatch(r"(\d{1,12}):([1-9]\d{0,2})", word, re.ASCII) for word in words]
    steps, counts = ([int(match[n]) if match else -1 for match in found] for n in (1, 2))
    if steps[:1] != [0] or steps != sorted(set(steps)) or counts != sorted(counts):
        raise fault(node, "give STEP:WORKERS from step 0, both rising, like 0:2,500:4")
    return tuple(zip(steps, counts, strict=True))


def _env(node: yaml.Node) -> dict[str, str]:
    """Read a mapping of variables, or a list of mappings and NAME=VALUE items."""

    def pairs(item: yaml.Node) -> dict[str, str]:
        if isinstance(item, yaml.ScalarNode):
            name, equals, value = yaml_reader.text(item).partition("=")
            if not equals:
                raise fault(item, f"write {name}=VALUE, or list {name} under 'secrets'")
            pair = tuple(yaml.ScalarNode("", part, item.start_mark) for part in (name, value))
            item = yaml.MappingNode("", [pair], item.start_mark)
        return mapped(parsed(_variable), _long_text)(item)

    return {name: value for item in listed(pairs)(node) for name, value in item.items()}


def _script(node: yaml.Node) -> str:
    if isinstance(node, yaml.SequenceNode):
        raise fault(node, "write the commands as lines under 'run: |', not as a list")
    return _long_text(node)


def _resume_args(node: yaml.Node) -> str | None:
    """Read shell words, or a list of arguments. An empty value clears an earlier one."""
    if isinstance(node, yaml.MappingNode):
        raise fault(node, "YAML reads braces as a mapping; write it as '{checkpoint}'")
    if isinstance(node, yaml.SequenceNode):
        return shlex.join(map(_argument, node.value)) or None
    text = " ".join(line.removesuffix("\\").strip() for line in _long_text(node).splitlines())
    try:
        shlex.split(text)
    except ValueError:
        raise fault(node, "a quote is never closed; close it") from None
    return text.strip() or None


def _argument(node: yaml.Node) -> str:
    keys = [key.value for key, _ in node.value] if isinstance(node, yaml.MappingNode) else []
    return "{checkpoint}" if keys == ["checkpoint"] else _long_text(node)


def _time_limit(text: str) -> float:
    if parse_duration(text) < 1:
        raise ValueError(f"{text!r} leaves no time; for no limit, leave this out")
    return parse_duration(text)


def _name(text: str) -> str:
    if not (0 < len(text) <= 100 and text.isprintable()):
        raise ValueError("a name is one line of 1 to 100 printable characters")
    return text


def _machine(text: str) -> str | None:
    """An empty value lets a resumed job run anywhere."""
    if not re.fullmatch(r"[\w.@:-]{0,300}", text, re.ASCII):
        raise ValueError(f"{text!r} is not one workstation; 'hybridrun machines' lists them")
    return text.rpartition("@")[2] or None


def _long_text(node: Any) -> str:
    text = yaml_reader.text(node)
    if len(text.encode(errors="replace")) > MAX_TEXT:
        raise fault(node, f"this is over the limit of {MAX_TEXT} bytes; move it to a file")
    return text


def _disk(text: str) -> int:
    if parse_size(text) > 10 << 40:
        raise ValueError(f"{text!r} is over the limit of 10TB")
    return parse_size(text)


def _variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", text, re.ASCII):
        raise ValueError(f"{text!r} cannot name a variable; use letters, digits and _")
    return text


def _inside_job(text: str) -> str:
    path = posixpath.normpath(text)
    if path == "." or path.startswith("/") or ".." in path.split("/"):
        raise ValueError(f"{text!r} is not inside the job's folder; write it like checkpoints/*")
    return path


def _data(folder: Path, text: str) -> Path | str:
    """Parse a data source. A bare word stays text, as only the scheduler knows if it is a name."""
    if "://" in text:
        registry.for_url(text)
        return text.rstrip("/")
    if re.fullmatch(r"\w[^/]*", text):
        return text
    path = folder / posixpath.expanduser(text)
    if not text or not posixpath.isdir(path):
        raise ValueError(f"{text!r} is not a folder on this machine; give the path of one")
    return path.resolve()


_path = parsed(_inside_job)
_IMAGE = r"[A-Za-z0-9][\w./:@-]{0,500}"

_KEYS: dict[str, yaml_reader.Reader[Any]] = {
    "name": parsed(_name),
    "image": like(_IMAGE, "an image; write it like nvcr.io/nvidia/pytorch:25.02-py3"),
    "build": _path,
    "gpus": _gpus,
    "nodes": whole(1, MAX_NODES),
    "workers": parsed(_workers),
    "schedule": _schedule,
    "instance_type": like(
        r"[a-z][a-z0-9-]*\.[a-z0-9-]+|Standard_[\w-]+",
        "an instance type, like g5.xlarge or Standard_NC4as_T4_v3",
    ),
    "machine": parsed(_machine),
    "preemptible": yaml_reader.yes_or_no,
    "pause": choice(Pausing),
    "shm": choice(SharedMemory),
    "cpus": whole(1, 4096),
    "memory": parsed(parse_size),
    "launcher": choice(Launcher),
    "requirements": _path,
    "setup": _script,
    "run": _script,
    "env": _env,
    "sweep": sweep.read_axes,
    "secrets": listed(parsed(_variable)),
    "checkpoints": listed(_path),
    "keep": whole(1, 100),
    "restore": choice(Restore),
    "exclude": listed(_path),
    "resume_args": _resume_args,
    "rehearse": yaml_reader.yes_or_no,
    "metrics": _path,
    "burst": choice(Burst),
    "market": choice(Market),
    "max_cost": parsed(parse_money),
    "estimate": parsed(parse_duration),
    "time_limit": parsed(_time_limit),
    "idle_limit": parsed(parse_idle_limit),
    "deadline": parsed(_time_limit),
    "priority": whole(-1000, 1000),
    "after": listed(whole(1, 2**31)),
    "disk": parsed(_disk),
    "retries": whole(0, 100),
    "grace": parsed(parse_duration),
}
_CONFLICTS = (("image", "build"), ("build", "image"), ("nodes", "workers"), ("workers", "nodes"))

# What to tell a user who writes a key of SkyPilot's or dstack's.
_FOREIGN_NAMES = {
    "gpus": "accelerators",
    "nodes": "num_nodes",
    "env": "envs",
    "run": "commands entrypoint",
    "image": "image_id",
    "data": "file_mounts files volumes",
    "market": "use_spot spot_policy",
    "time_limit": "max_duration",
    "retries": "retry job_recovery",
    "grace": "stop_duration",
    "disk": "disk_size",
    "shm": "shm_size",
}
_FOREIGN_KEY_HINTS = {
    "resources": "put 'gpus', 'cpus', 'memory', 'disk', 'image' and 'market' at the top level",
    "workdir": "the job is the folder that you run 'hybridrun run' in",
    "working_dir": "the job is the folder that you run 'hybridrun run' in",
    "type": "every job is a task, so leave it out",
    "python": "choose Python with 'image'",
    "ports": "'hybridrun port JOB PORT' opens a tunnel",
    "max_price": "ours is 'max_cost' for the job, or a cloud's max_price in the inventory",
    "registry_auth": "your 'docker login' is used",
    **{key: f"ours is {ours!r}" for ours, keys in _FOREIGN_NAMES.items() for key in keys.split()},
}
