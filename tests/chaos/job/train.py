"""A stand-in training script. It needs only the standard library, and saves after every epoch.

However often it is stopped and started in one folder, it leaves the same files there, except that
its log may repeat a row. It prints what it finds when it starts, so that the test can check every
resume. Like a real script, it dies if it cannot write, or if its checkpoint does not load.
"""

import argparse
import errno
import hashlib
import json
import os
import signal
import sys
import time
from pathlib import Path

from disk import Disk, listing
from layouts import LAYOUTS

FULL_DISK = 28
_TICK = 0.05


def say(event, **facts):
    attempt = int(os.environ.get("HYBRIDRUN_ATTEMPT", "0"))
    print(
        "event", json.dumps({"event": event, "attempt": attempt, **facts, "end": True}), flush=True
    )


class Gpu:
    """The other side of the stand-in for libcuda. The process's name says where its memory is."""

    _STATES = "GLR"

    def __init__(self):
        names = "NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
        self._name = next(filter(None, map(os.environ.get, names)), "none")[-6:]
        self._state, self._has_been_in_ram = 0, False
        signal.signal(signal.SIGUSR1, lambda *_: self._move(1))
        signal.signal(signal.SIGUSR2, lambda *_: self._move(-1))
        self._move(0)

    def _move(self, step):
        self._state += step
        self._has_been_in_ram |= self._STATES[self._state] == "R"
        Path("/proc/self/comm").write_text(f"{self._STATES[self._state]}:{self._name}:200")

    def work(self, seconds):
        time.sleep(seconds)
        while self._state:
            time.sleep(_TICK)
        if self._has_been_in_ram:
            self._has_been_in_ram = False
            say("went on after a pause")


def train(options, is_first_node):
    told, gpu = [], Gpu()
    if options.on_stop != "die":
        signal.signal(signal.SIGTERM, lambda *_: told.append(True))
    pieces_left = 1 + int(options.seed) % 8

    def between_pieces(seconds):
        """A job that is to tear its last save is killed in it, as if its grace had run out."""
        nonlocal pieces_left
        if told and options.on_stop == "tear":
            pieces_left -= 1
            if not pieces_left:
                os.kill(os.getpid(), signal.SIGKILL)
        gpu.work(seconds)

    disk = Disk(between_pieces, options.write_time)
    layout = LAYOUTS[options.layout](disk, options.resume_from)
    found = listing()
    state = layout.load() or {"step": 0, "best": 0, "chain": options.seed}
    say("started", step=state["step"], files=found)
    if is_first_node and state["step"]:
        layout.rotate(state["step"], state["best"])
    elif is_first_node:
        disk.text("hparams.yaml", f"seed: {options.seed}\n")

    while state["step"] < options.epochs:
        for _ in range(round(options.epoch_time / _TICK)):
            gpu.work(0 if told else _TICK)
        step = state["step"] + 1
        chain = hashlib.sha256(f"{state['chain']} {step}".encode()).hexdigest()
        state = {"step": step, "best": min(step, options.best), "chain": chain}
        if is_first_node:
            Path(layout.log).parent.mkdir(parents=True, exist_ok=True)
            with open(layout.log, "a") as log:
                log.write(f"{step},{abs(step - options.best)}\n")
            disk.text(f"samples/{step}.txt", chain)
            layout.save(state, is_best=step == state["best"])
            layout.rotate(step, state["best"])
            say("saved", step=step, files=listing() if options.list_each_save else None)
        if told:
            sys.exit(0)
    return disk, {"final": state, "best": is_first_node and layout.load_best(state["best"])}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("layout", choices=LAYOUTS)
    for name, kind in {"seed": str, "epochs": int, "best": int, "resume-from": str}.items():
        parser.add_argument(f"--{name}", type=kind)
    for name in ("epoch-time", "write-time"):
        parser.add_argument(f"--{name}", type=float, default=0)
    parser.add_argument("--on-stop", choices=("save", "tear", "die"), default="die")
    parser.add_argument("--list-each-save", action="store_true")
    node = int(os.environ.get("HYBRIDRUN_NODE_RANK", "0"))
    try:
        disk, result = train(parser.parse_args(), is_first_node=node == 0)
        disk.text(f"result-{node}.json", json.dumps(result))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        print(error, file=sys.stderr)
        sys.exit(FULL_DISK)


if __name__ == "__main__":
    main()
