"""A stand-in for `nvidia-smi`, which runs alone. Arguments: {UUID: [MODEL, MIB]}, then its flags.

A process is on a GPU if CUDA_VISIBLE_DEVICES names it. Their CPU time passes for the GPU's load,
and their memory for its memory.
"""

import contextlib
import json
import os
import sys
import time

_SAMPLE = 0.1


def read(pid: str, name: str) -> str:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", errors="replace") as file:
        return file.read()
    return ""


def gpus_of(pid: str) -> list[str]:
    variables = f"\0{read(pid, 'environ')}"
    return variables.partition("\0CUDA_VISIBLE_DEVICES=")[2].partition("\0")[0].split(",")


def number(pid: str, name: str, field: int) -> int:
    return int((read(pid, name).split() or "00")[field])


def main() -> None:
    gpus = json.loads(sys.argv[1])
    flags = dict(flag.partition("=")[::2] for flag in sys.argv[2:])
    given = {pid: gpus_of(pid) for pid in os.listdir("/proc") if pid.isdecimal()}
    given = {pid: uuids for pid, uuids in given.items() if uuids[0] in gpus}
    before = {pid: number(pid, "schedstat", 0) for pid in given}
    time.sleep(_SAMPLE if given else 0)
    for index, (uuid, (model, total)) in enumerate(gpus.items()):
        pids = [pid for pid, uuids in given.items() if uuid in uuids]
        busy = sum(max(0, number(pid, "schedstat", 0) - before[pid]) for pid in pids) / 1e9
        row = {
            "index": index,
            "uuid": uuid,
            "name": model,
            "memory.total": total,
            "memory.used": min(total, sum(number(pid, "statm", 1) for pid in pids) >> 8),
            "utilization.gpu": min(100, round(100 * busy / _SAMPLE)),
        }
        fields = flags.get("--query-gpu", ",".join(row)).split(",")
        print(*(row.get(field, "[N/A]") for field in fields), sep=", ")


if __name__ == "__main__":
    main()
