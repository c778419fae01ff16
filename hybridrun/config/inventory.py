"""Reading an inventory."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import yaml

from hybridrun.config import reader
from hybridrun.config.reader import listed, parsed, record, text, whole
from hybridrun.model.inventory import (
    Aws,
    Budget,
    Bursting,
    Clouds,
    Inventory,
    Timeouts,
    Workstation,
)
from hybridrun.model.units import format_duration, parse_duration, parse_money


def read_inventory(path: Path) -> Inventory:
    """With no file, the only machine is localhost."""
    if not os.path.lexists(path):
        return Inventory()
    inventory = _inventory(reader.load(path))
    if inventory.ssh_config is None:
        return inventory
    ssh_config = path.parent / os.path.expanduser(inventory.ssh_config)
    return replace(inventory, ssh_config=str(ssh_config))


def _like(pattern: str, what: str) -> reader.Reader[str]:
    def parse(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"{value!r} is not {what}")
        return value

    return parsed(parse)


def _at_least(seconds: float) -> Callable[[str], float]:
    def parse(value: str) -> float:
        if parse_duration(value) < seconds:
            raise ValueError(f"{value!r} is too short; give {format_duration(seconds)} or more")
        return parse_duration(value)

    return parse


_host = _like(r"([\w.][\w.@-]*@)?\w[\w.:-]*", "a host; write it like ws1 or lab@ws2")
# It goes through a login shell of unknown make, where no one way of quoting works.
_python = _like(r"[\w~/][\w./+@-]*", "a program; give a path with no spaces or quotes")
_duration = parsed(parse_duration)
_money = parsed(parse_money)

_workstation = record(
    Workstation,
    {"host": _host, "gpus": listed(whole(0, 255)), "python": _python, "workdir": text},
    required="host",
)


def _machines(node: yaml.Node) -> tuple[Workstation, ...]:
    names = set()

    def read(item: yaml.Node) -> Workstation:
        bare = isinstance(item, yaml.ScalarNode)
        workstation = Workstation(_host(item)) if bare else _workstation(item)
        if workstation.name in names:
            raise reader.fault(item, f"{workstation.name} is listed twice; remove one")
        names.add(workstation.name)
        return workstation

    return listed(read)(node)


def _regions(node: yaml.Node) -> tuple[str, ...]:
    regions = listed(_like(r"[a-z]+(-[a-z]+)+-\d+", "a region; write it like us-east-1"))(node)
    if not regions:
        raise reader.fault(node, "name at least one region, like us-east-1")
    return tuple(dict.fromkeys(regions))


_aws = record(
    Aws,
    {
        "bucket": _like(r"[a-z0-9][a-z0-9.-]{2,62}", "a bucket's name; leave out s3:// and /"),
        "regions": _regions,
        "max_instances": whole(0, 1000),
        "idle_timeout": _duration,
        "lease": parsed(_at_least(10)),
        "security_group": text,
        "instance_profile": text,
        "endpoint_url": _like(r"https?://\S+", "a URL; start it with https://"),
        "access_key_id": text,
        "secret_access_key": text,
    },
    required="bucket",
)

_inventory = record(
    Inventory,
    {
        "machines": _machines,
        "ssh_config": text,
        "cloud": record(Clouds, {"aws": _aws}),
        "budget": record(Budget, {"monthly": _money, "total": _money}),
        "burst": record(Bursting, {"max_wait": _duration}),
        "timeouts": record(
            Timeouts, dict.fromkeys(("unreachable", "join", "boot", "settle"), _duration)
        ),
    },
)
