"""What this machine has."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
from typing import NamedTuple

from hybridrun.model.gpus import Gpu, Reading
from hybridrun.model.machine import Hardware

_FIELDS = "index,uuid,name,memory.total,memory.used,utilization.gpu"
_QUERY = [f"--query-gpu={_FIELDS}", "--format=csv,noheader,nounits"]
_PATIENCE = 10.0
_SIOCGIFADDR = 0x8915


class Survey(NamedTuple):
    gpus: tuple[Gpu, ...] = ()
    readings: tuple[Reading, ...] = ()
    problem: str = ""


def look() -> tuple[Hardware, tuple[Reading, ...]]:
    gpus, readings, problem = _gpus()
    return Hardware(len(os.sched_getaffinity(0)), gpus, problem, _docker_problem()), readings


def parse_gpus(output: str) -> Survey:
    """A sick GPU's complaint comes among the rows."""
    gpus, readings, complaints = [], [], []
    for line in filter(str.strip, output.splitlines()):
        match [field.strip() for field in line.split(",")]:
            case [index, uuid, model, *rest] if index.isdecimal() and len(rest) == 3:
                memory, used, load = (int(each) if each.isdecimal() else None for each in rest)
                gpus.append(Gpu(int(index), uuid, model, memory))
                readings.append(Reading(uuid, load, used))
            case _:
                complaints.append(line.strip())
    return Survey(tuple(gpus), tuple(readings), " ".join(complaints)[:300])


def interface_of(address: str) -> str | None:
    if address.startswith("127."):
        return "lo"
    with socket.socket() as handle:
        for _, name in socket.if_nameindex():
            try:
                reply = fcntl.ioctl(handle, _SIOCGIFADDR, struct.pack("256s", name.encode()))
            except OSError:  # It has no address.
                continue
            if socket.inet_ntoa(reply[20:24]) == address:
                return name
    return None


def free_port(address: str) -> int:
    with socket.create_server((address, 0)) as listener:
        return int(listener.getsockname()[1])


def _gpus() -> Survey:
    program = shutil.which("nvidia-smi")
    if program is None:
        return Survey()
    try:
        query = subprocess.Popen(
            [program, *_QUERY], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except OSError as error:
        return Survey(problem=f"nvidia-smi: {error}")
    try:
        return parse_gpus(query.communicate(timeout=_PATIENCE)[0].decode(errors="replace"))
    except subprocess.TimeoutExpired:
        query.kill()  # And no waiting for it: a sick driver can leave it unkillable.
        return Survey(problem="nvidia-smi hangs")


def _docker_problem() -> str:
    if "DOCKER_HOST" not in os.environ and not os.path.exists("/var/run/docker.sock"):
        return "no engine is running"  # Found without the cost of importing the SDK.
    from hybridrun.agent.runtimes.docker import engine_problem

    return engine_problem()
