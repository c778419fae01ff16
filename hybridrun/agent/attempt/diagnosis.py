"""Naming the common causes of a failure, which a traceback buries."""

import contextlib
import re
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hybridrun.model.report import Lack
from hybridrun.model.spec import JobSpec
from hybridrun.model.units import format_size

_NOT_FOUND = 127
_LEAST_ROOM = 1 << 20
_ABSENCE = re.compile(
    r"(?i)no such file|(?<!module)not ?found|not exist|(?:can.?t|cannot|n.t) (?:find|open)"
)
_FULL_DISK_SIGNS = "No space left on device", "Disk quota exceeded"
_GPU_SIGNS = {
    ("CUDA out of memory", "CUDA error: out of memory", "CUDA_ERROR_OUT_OF_MEMORY", "OOM when"): (
        "it ran out of GPU memory; use a smaller batch, or ask for more, as in --gpus 40GB+"
    ),
    ("no kernel image is available",): "its PyTorch was not built for this GPU; choose with 'gpus'",
    ("driver on your system is too old", "CUDA driver version is insufficient"): (
        "the NVIDIA driver there is too old for its CUDA; upgrade it, or use an older image"
    ),
}


class Diagnosis(NamedTuple):
    text: str
    lack: Lack | None = None


def diagnose(
    spec: JobSpec,
    status: int,
    last_lines: str,
    killed_for_memory: bool,
    left_out: Sequence[str] = (),
    disk_is_full: bool = False,
) -> Diagnosis | None:
    for signs, meaning in _GPU_SIGNS.items():
        if any(sign in last_lines for sign in signs):
            return Diagnosis(meaning, Lack.SUITABLE_GPU)
    if disk_is_full or any(sign in last_lines for sign in _FULL_DISK_SIGNS):
        advice = "free some space there, or ask for more with 'disk'"
        return Diagnosis(f"a disk that it writes to was full; {advice}", Lack.DISK_SPACE)
    if not spec.interactive and ("BdbQuit" in last_lines or "(Pdb)" in last_lines):
        return Diagnosis("it reached a breakpoint, which needs a terminal; use 'hybridrun run -it'")
    was_killed = killed_for_memory or status == 128 + signal.SIGKILL
    if not was_killed and (path := _missed_path(last_lines, left_out)):
        advice = f"add the line '!/{path}' to .hybridrunignore, or give data with --data"
        return Diagnosis(f"an ignore file left {path} out of the job; {advice}")
    if missing := _missing_software(spec, status, last_lines):
        return Diagnosis(missing, None if spec.has_image else Lack.SOFTWARE)
    if was_killed:
        limit = f", of which it may have {format_size(spec.memory)}" if spec.memory else ""
        how = "it ran" if killed_for_memory else "most likely it ran"
        return Diagnosis(f"{how} out of memory{limit}; ask for more with 'memory'")
    return None


def is_disk_full(folder: Path, last_lines: str) -> bool:
    """The log may have had no room for the error, and the job may have made room as it died."""
    with contextlib.suppress(OSError):
        usage = shutil.disk_usage(folder)
        if usage.total and usage.free < _LEAST_ROOM:
            return True
    return "No space left on device" in last_lines


def _missed_path(last_lines: str, left_out: Sequence[str]) -> str | None:
    """Return a path that was left out, if the last error says that something there is missing."""
    modules = re.findall(r"No module named '?([\w.]+)", last_lines)
    text = "\n".join(filter(_ABSENCE.search, last_lines.strip().splitlines()[-2:]))
    for path in left_out:
        name = re.escape(path.rstrip("/"))
        # A folder's name may be an ordinary word, so it counts only where it is written as a path.
        as_folder = rf"""{name}/|(?<=['"/]){name}(?=['"]|$)|{name}(?=: No such)"""
        written = as_folder if path.endswith("/") else rf"{name}(?![\w-]|\.\w)"
        # A folder such as wandb/ is far more often a package's output than the package.
        is_module = any(path == module.replace(".", "/") + ".py" for module in modules)
        if is_module or re.search(rf"""(?m)(?:^|[\s'"`]|\./|/work/)(?:{written})""", text):
            return path
    return None


def _missing_software(spec: JobSpec, status: int, last_lines: str) -> str | None:
    module = re.search(r"No module named '?(\w+)", last_lines)
    if module and module[1] == "horovod":
        return "there is no Horovod where it ran; use an image that has it, as 'make images' builds"
    if spec.has_image:
        return None
    if module:
        return f"the Python there has no module {module[1]}; use an image, or give 'requirements'"
    if "externally-managed-environment" in last_lines:
        return "pip may not install into the Python there; use an image, or give 'requirements'"
    if "cannot open shared object file" in last_lines:
        return "a shared library is missing there; use an image"
    if status == _NOT_FOUND:
        return (
            "a command is not on the PATH there; try python3 for python, use an image, "
            "or give that machine a 'python' in the inventory"
        )
    return None
