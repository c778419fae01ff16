"""The chaos test's layouts, written by a script that runs only as far as the test lets it."""

import os
import threading
from pathlib import Path

from tests.chaos.job.layouts import LAYOUTS

EPOCH, WRITE, SMALL_WRITE = 5.4, 1.8, 0.01
"""Beside the settling time, these are as long as in a storm."""


class _Killed(Exception):
    pass


class PacedScript:
    """It works in the current folder. `disk` is the module of that name, from a storm's jobs."""

    def __init__(self, disk, work, resume_from=None, now=0.0, epoch_ns=0):
        self.now, self.is_told, self.has_exited, self.listings = now, False, False, []
        self._module, self._work, self._epoch_ns = disk, work, epoch_ns
        self._limit, self._is_killed, self._open = now, False, []
        self._my_turn, self._tests_turn = threading.Semaphore(0), threading.Semaphore(0)
        self._times = {path.stat().st_mtime_ns for path in _files()}
        self._layout = LAYOUTS[work.layout](self, resume_from)
        self._disk = disk.Disk(self._wait, WRITE)
        self.read = self._disk.read
        self.listings.append(disk.listing())
        self.state = self._layout.load() or {"step": 0, "best": 0}
        threading.Thread(target=self._run, daemon=True).start()

    def run_until(self, moment):
        self._limit = moment
        if not self.has_exited and self.now <= moment:
            self._my_turn.release()
            self._tests_turn.acquire()

    def kill(self):
        self._is_killed = True
        self.run_until(float("inf"))

    def being_written(self):
        return [] if self.has_exited else list(self._open)

    def weights(self, path, state):
        self._write(self._disk.weights, path, state)

    def small(self, path, value):
        self._write(self._disk.small, path, value)

    def text(self, path, text):
        self._write(self._disk.text, path, text)

    def _write(self, write, path, content):
        self._open.append(str(path))
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(b"")
        self._wait(SMALL_WRITE)
        write(path, content)
        self._open.clear()
        self._wait(SMALL_WRITE)

    def _run(self):
        self._my_turn.acquire()
        try:
            self._train()
        except _Killed:
            pass
        finally:
            self.has_exited = True
            self._tests_turn.release()

    def _train(self):
        layout = self._layout
        layout.rotate(self.state["step"], self.state["best"])
        for step in range(self.state["step"] + 1, self._work.epochs + 1):
            for _ in range(10):
                self._wait(0 if self.is_told else EPOCH / 10)
            self.state = {"step": step, "best": min(step, self._work.best)}
            layout.save(self.state, is_best=step == self.state["best"])
            layout.rotate(step, self.state["best"])
            self._wait(SMALL_WRITE)
            self.listings.append(self._module.listing())
            if self.is_told:
                return

    def _wait(self, seconds):
        """Give the files that were just written the script's own time, and let that time pass."""
        for path in _files():
            if (status := path.stat()).st_mtime_ns not in self._times:
                self._times.add(written_ns := self._epoch_ns + int(self.now * 1e9))
                os.utime(path, ns=(status.st_atime_ns, written_ns))
        self.now += seconds
        if self.now > self._limit:
            self._tests_turn.release()
            self._my_turn.acquire()
        if self._is_killed:
            raise _Killed


def _files():
    return [path for path in Path().rglob("*") if path.is_file() and not path.is_symlink()]
