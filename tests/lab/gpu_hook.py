#!/usr/bin/python3
"""Stands in for NVIDIA's container hook, without which Docker refuses a request for GPUs.

The real one mounts the driver into the container. This one mounts the Python environment, so
that the lab's image can stay small.
"""

import json
import subprocess
import sys
from pathlib import Path

state = json.load(sys.stdin)
root = json.loads(Path(state["bundle"], "config.json").read_text())["root"]["path"]
for folder in Path("/run/lab/etc/lent").read_text().splitlines():
    mount = ["/bin/mount", "--bind", "-o", "ro", f"/run/lent{folder}", f"{root}{folder}"]
    subprocess.run(["/usr/bin/nsenter", f"--target={state['pid']}", "--mount", *mount], check=True)
