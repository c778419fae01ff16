"""Starting, stopping and controlling the sandbox, from outside its process."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from hybridrun.config.home import Home
from hybridrun.model.errors import BadInput, Error
from hybridrun.model.site import SPOT_NOTICE
from hybridrun.sync.files import holder

STAND_INS = {
    "aws": "hybridrun.sandbox.aws.server.StandInAws",
    "azure": "hybridrun.sandbox.azure.server.StandInAzure",
}
CLOUDS = {"aws": "aws", "azure": "azure", "batch": "aws"}
"""For each name that --cloud takes, the backend whose stand-in has it."""
NOTICES = {"aws": SPOT_NOTICE, "azure": 8.0, "batch": SPOT_NOTICE}
"""The seconds from each cloud's notice to the eviction. Azure often gives under ten."""

_TIMEOUT = 120.0
_SANDBOX_FILES = ("sandbox", "inventory.yaml", "state.db*", "store", "logs", "azure-*")


class CloudReply(TypedDict):
    endpoint_url: str
    regions: list[str]


class SandboxReply(CloudReply):
    """Its own endpoint and regions are those of the first cloud."""

    clouds: dict[str, CloudReply]


class Paths:
    def __init__(self, home: Home) -> None:
        self.folder = home.data / "sandbox"
        self.lock = self.folder / "sandbox.lock"
        self.ready = self.folder / "ready.json"
        self.log = self.folder / "sandbox.log"


def running(home: Home) -> SandboxReply | None:
    paths = Paths(home)
    if not (holder(paths.lock) and paths.ready.exists()):
        return None
    found = json.loads(paths.ready.read_text())
    reply: SandboxReply = {"clouds": {"aws": dict(found)}} | found  # Release 0.1.0 had only that.
    return reply


def check_home(home: Home) -> None:
    advice = "set HYBRIDRUN_HOME to an empty folder, as in: export HYBRIDRUN_HOME=$(mktemp -d)"
    if not os.environ.get("HYBRIDRUN_HOME"):
        raise BadInput(f"the sandbox needs a home of its own; {advice}")
    if os.environ.get("HYBRIDRUN_HOST") or home.connection.exists():
        raise BadInput(
            "your jobs would go to another scheduler, and not to the sandbox; "
            f"unset HYBRIDRUN_HOST, and {advice}"
        )
    in_use = home.inventory.exists() or (home.data / "store").exists()
    if in_use and not Paths(home).lock.exists():
        raise BadInput(f"{home.data} already holds an inventory or jobs; {advice}")
    if not all(map(importlib.util.find_spec, ("moto", "flask", "flask_cors"))):
        raise Error("the sandbox needs more packages; install hybridrun with its [sandbox] extra")


def set_aside(home: Home) -> Path | None:
    """Move an earlier sandbox's state away, since its instances and its bucket are gone."""
    if not Paths(home).lock.exists():
        return None
    return home.set_aside([path for pattern in _SANDBOX_FILES for path in home.data.glob(pattern)])


def up(home: Home, machines: int, gpus: int, clouds: Sequence[str]) -> SandboxReply:
    paths = Paths(home)
    home.create()
    paths.folder.mkdir(mode=0o700, exist_ok=True)
    env = {"HYBRIDRUN_HOME": str(home.data), "AWS_EC2_METADATA_DISABLED": "true"}
    with paths.log.open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "hybridrun.sandbox.daemon", str(machines), str(gpus), *clouds],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env={**os.environ, **env, "MOTO_EC2_LOAD_DEFAULT_AMIS": "false"},
            start_new_session=True,
        )
    deadline = time.monotonic() + _TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        if reply := running(home):
            process.returncode = 0  # The sandbox is meant to outlive us, so Popen must not warn.
            return reply
        time.sleep(0.05)
    process.terminate()
    raise Error(f"the sandbox did not start; see {paths.log}")


def down(home: Home) -> None:
    """Stop the sandbox, and return when none of its processes is left."""
    lock = Paths(home).lock
    if pid := holder(lock):
        os.kill(pid, signal.SIGTERM)
    deadline = time.monotonic() + _TIMEOUT
    while holder(lock):
        if time.monotonic() > deadline:
            raise Error(f"the sandbox does not stop; see {Paths(home).log}")
        time.sleep(0.05)


def preempt(endpoint_url: str, instance: str, notice: float) -> None:
    url = f"{endpoint_url}/_sandbox/preempt/{instance}?notice={notice}"
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(url, data=b"", timeout=30).close()
    except urllib.error.HTTPError as error:
        raise Error(f"{instance} is not a running spot instance") from error
