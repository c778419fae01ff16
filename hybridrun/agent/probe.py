"""What this machine has."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess

from hybridrun.model.gpus import Gpu
from hybridrun.model.machine import Hardware

_QUERY = ["--query-gpu=index,uuid,name,memory.total", "--format=csv,noheader,nounits"]
_PATIENCE = 10.0
_SIOCGIFADDR = 0x8915


def hardware() -> Hardware:
    gpus, gpu_problem = _gpus()
    return Hardware(len(os.sched_getaffinity(0)), gpus, gpu_problem, _docker_problem())


def parse_gpus(output: str) -> tuple[tuple[Gpu, ...], str]:
    """The GPUs, and any other line, since a sick GPU's complaint comes among the rows."""
    gpus, complaints = [], []
    for line in filter(str.strip, output.splitlines()):
        match [field.strip() for field in line.split(",")]:
            case [index, uuid, model, memory] if index.isdecimal() and uuid.startswith("GPU-"):
                gpus.append(
                    Gpu(int(index), uuid, model, int(memory) if memory.isdecimal() else None)
                )
            case _:
                complaints.append(line.strip())
    return tuple(gpus), " ".join(complaints)[:300]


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


def _gpus() -> tuple[tuple[Gpu, ...], str]:
    program = shutil.which("nvidia-smi")
    if program is None:
        return (), ""
    try:
        query = subprocess.Popen(
            [program, *_QUERY], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except OSError as error:
        return (), f"nvidia-smi: {error}"
    try:
        return parse_gpus(query.communicate(timeout=_PATIENCE)[0].decode(errors="replace"))
    except subprocess.TimeoutExpired:
        query.kill()  # And no waiting for it: a sick driver can leave it unkillable.
        return (), "nvidia-smi hangs"


def _docker_problem() -> str:
    if "DOCKER_HOST" not in os.environ and not os.path.exists("/var/run/docker.sock"):
        return "no engine is running"  # Found without the cost of importing the SDK.
    from hybridrun.agent.runtimes.docker import engine_problem

    return engine_problem()
