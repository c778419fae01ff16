"""What every Python process of a job does as it starts. It is installed as `sitecustomize`.

The PATH cannot lead `python -m torch.distributed.launch` or `.venv/bin/torchrun` to our launcher,
so they are caught here. A module that only a launcher needs is imported late, to save time.
"""

from __future__ import annotations

import os
import sys

GPUS = "HYBRIDRUN_GPU_IDS"
"""The job's GPUs, as CUDA_VISIBLE_DEVICES names them."""
WORKERS_FILE = "HYBRIDRUN_WORKERS_FILE"
REAL_LAUNCHER = "HYBRIDRUN_REAL_LAUNCHER"
"""Our launcher sets this for a process that it has chosen not to replace."""
ENTRY = "hybridrun-launch"
LAUNCHERS = (
    "torchrun horovodrun accelerate accelerate-launch deepspeed torch.distributed.run "
    "torch.distributed.launch horovod.runner.launch accelerate.commands.launch "
    "deepspeed.launcher.runner"
)


def say(message: str) -> None:
    print(f"hybridrun: {message}", file=sys.stderr, flush=True)


def keep_to_own_gpus() -> None:
    """A script's GPU numbers were meant for its author's machine, so they count the job's GPUs."""
    asked = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    own = [gpu for gpu in os.environ.get(GPUS, "").split(",") if gpu]
    entries = [entry.strip() for entry in asked.split(",") if entry.strip()]
    if GPUS not in os.environ or asked in ("-1", "NoDevFiles") or set(entries) <= set(own):
        return
    chosen = own_gpus_for(entries, own)
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(chosen)
    say(
        f"CUDA_VISIBLE_DEVICES={asked} could name GPUs that this job was not given, so it gets "
        f"{len(chosen)} of its own {len(own)} in their place; ask for GPUs with --gpus"
    )


def own_gpus_for(entries: list[str], own: list[str]) -> list[str]:
    """Numbers wrap around, so that programs which were put on GPUs 2 and 3 still get one each."""
    numbers = [int(entry) for entry in entries if entry.isdecimal() and len(entry) < 10]
    chosen = [own[number % len(own)] for number in numbers if own]
    return chosen if len(set(chosen)) == len(entries) else own[: len(entries)]


def note_workers(count: int) -> None:
    """Note the largest number of ranks that the job has started together."""
    try:
        with open(os.environ[WORKERS_FILE], "r+") as file:
            if count > int(file.read().strip() or 0):
                file.seek(0)
                file.write(f"{count:<15}\n")
    except (KeyError, OSError, ValueError):
        pass  # The job matters more than the count.


def _hand_over_if_launcher() -> None:
    if os.environ.pop(REAL_LAUNCHER, None):
        return
    with open("/proc/self/cmdline", "rb") as file:
        words = os.fsdecode(file.read()).split("\0")[1:-1]
    # Python's own options come before the module or the script. Our launcher checks again.
    program = sys.argv[0]
    if program == "-m":
        program = words[-len(sys.argv)].rpartition("-m")[2]
    if os.path.basename(program) in LAUNCHERS.split():
        entry = os.path.join(os.path.dirname(__file__), ENTRY)
        os.execv(sys.executable, [sys.executable, "-I", "-S", entry, "python", *words])


def _load_hidden_sitecustomize() -> None:
    """Run the `sitecustomize` that Python would have run, were it not for this one."""
    from importlib.machinery import PathFinder

    here = os.path.dirname(__file__)
    spec = PathFinder.find_spec(__name__, [path for path in sys.path if path != here])
    # A job that runs hybridrun has two of this file, and they must not load each other.
    if spec and spec.loader and not os.path.exists(f"{os.path.dirname(spec.origin or '')}/{ENTRY}"):
        from importlib.util import module_from_spec

        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    keep_to_own_gpus()
    if sys.version_info >= (3, 8):  # noqa: UP036
        _hand_over_if_launcher()
    if "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "").isdecimal():
        note_workers(int(os.environ["WORLD_SIZE"]))
    _load_hidden_sitecustomize()
