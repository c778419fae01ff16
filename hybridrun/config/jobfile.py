"""A job, from its file and the flags that override it."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hybridrun.config import reader
from hybridrun.model.errors import BadInput
from hybridrun.model.gpus import GpuRequest
from hybridrun.model.spec import Burst, JobSpec, Launcher, Market
from hybridrun.model.units import parse_duration, parse_money, parse_size

MAX_TEXT = 100_000
"""Linux passes no argument or variable longer than 128 KiB to a program."""


@dataclass(frozen=True)
class JobRequest:
    spec: JobSpec
    data: dict[str, Path | str]
    """What to show at each of these folders of the job: a local folder, a URL, or a name."""


Flags = Mapping[str, str | list[str] | dict[str, str]]


def read_job(path: Path | None, flags: Flags, defaults: JobSpec) -> JobRequest:
    """Flags override the file, and that overrides the defaults. Variables and data add up."""
    values = reader.fields(reader.load(path), _KEYS) if path else {}
    for key, flag in flags.items():
        value = _KEYS[key](reader.from_flag("--" + key.replace("_", "-"), flag))
        values[key] = {**values.get(key, {}), **value} if isinstance(value, dict) else value
    values["env"] = defaults.env | values.get("env", {})
    if not values.get("run", defaults.run).strip():
        where = f"add a line like 'run: python train.py' to {path}" if path else "name a job file"
        raise BadInput(f"there is nothing to run; {where}, or give a command after --")
    data = values.pop("data", {})
    for folder in data:
        if outer := next((other for other in data if folder.startswith(other + "/")), None):
            raise BadInput(f"data folder {folder!r} lies inside {outer!r}; put them side by side")
    return JobRequest(replace(defaults, **values), data)


def _name(text: str) -> str:
    if not (0 < len(text) <= 100 and text.isprintable()):
        raise ValueError("a name is one line of 1 to 100 printable characters")
    return text


def _image(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w./:@-]{0,500}", text, re.ASCII):
        raise ValueError(
            f"{text!r} is not an image; write it like nvcr.io/nvidia/pytorch:25.02-py3"
        )
    return text


def _long_text(node: Any) -> str:
    text = reader.text(node)
    if len(text.encode(errors="replace")) > MAX_TEXT:
        raise reader.fault(node, f"this is over the limit of {MAX_TEXT} bytes; move it to a file")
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


def _data(text: str) -> Path | str:
    """Only the scheduler knows whether one bare word is a name."""
    if "://" in text:
        if not re.fullmatch(r"s3://[a-z0-9][a-z0-9.-]{2,62}(/.*)?", text):
            raise ValueError(f"{text!r} is not of the form s3://BUCKET/PREFIX")
        return text.rstrip("/")
    if re.fullmatch(r"\w[^/]*", text):
        return text
    path = Path(posixpath.expanduser(text)).absolute()
    if not text or not path.is_dir():
        raise ValueError(f"{text!r} is not a folder on this machine; give the path of one")
    return path.resolve()


_KEYS: dict[str, reader.Reader[Any]] = {
    "name": reader.parsed(_name),
    "image": reader.parsed(_image),
    "gpus": reader.parsed(GpuRequest.parse),
    "nodes": reader.whole(1, 256),
    "launcher": reader.choice(Launcher),
    "setup": _long_text,
    "run": _long_text,
    "env": reader.mapped(reader.parsed(_variable), _long_text),
    "data": reader.mapped(reader.parsed(_inside_job), reader.parsed(_data)),
    "checkpoints": reader.listed(reader.parsed(_inside_job)),
    "keep": reader.whole(1, 100),
    "rehearse": reader.yes_or_no,
    "metrics": reader.parsed(_inside_job),
    "burst": reader.choice(Burst),
    "market": reader.choice(Market),
    "max_cost": reader.parsed(parse_money),
    "estimate": reader.parsed(parse_duration),
    "disk": reader.parsed(_disk),
    "retries": reader.whole(0, 100),
    "grace": reader.parsed(parse_duration),
}
