"""`make bench-top`: the real command on a pseudo-terminal, with 10,000 jobs and 200 machines.

The scheduler is the real one but for its links: 200 agents would not fit on a small computer, so
what they would report is posted as events.
"""

import fcntl
import os
import pty
import select
import statistics
import struct
import subprocess
import sys
import termios
import time

from benchmarks.crowd import crowded_scheduler
from benchmarks.harness import cpu_seconds, installation
from tests.support.site import Site

JOBS, MACHINES = 10_000, 200
RUNS, IDLE = 5, 60.0
SIZE = 48, 160
# Each key, and what is on the screen only once it has been answered.
KEYS = [
    ("down", "\x1b[B", "job 1602 "),
    ("end", "\x1b[F", "job 1600 "),
    ("home", "\x1b[H", "job 1601 "),
    ("queue", "2", "CKPT"),
    ("page down", "\x1b[6~", "job 43 "),
    ("sort", "o", "by job"),
    ("open the filter", "/", "ilter: words"),
    ("type in it", "7", "job 9998 "),
    ("leave it", "\r", "order"),
    ("open a job", "\r", "Attempts"),
    ("help", "?", "Anywhere"),
    ("close help", "?", "following"),
    ("machines", "3", "LEASE"),
    ("forgotten", "4", "Press r"),
    ("cost", "5", "Daily spend"),
    ("overview", "1", "more machines"),
]


class Terminal:
    def __init__(self, site: Site) -> None:
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", *SIZE, 0, 0))
        env = site.env | {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
        self.process = subprocess.Popen(
            [*site.command, "top"], stdin=theirs, stdout=theirs, stderr=theirs, env=env
        )
        os.close(theirs)

    def answer(self, key: str, mark: str) -> float:
        began, seen = time.monotonic(), b""
        os.write(self._ours, key.encode())
        while mark.encode() not in seen:
            if not select.select([self._ours], [], [], 20)[0] or time.monotonic() > began + 20:
                sys.exit(f"{mark!r} never appeared")
            seen += os.read(self._ours, 1 << 20)
        return time.monotonic() - began

    def rest(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while select.select([self._ours], [], [], max(0, end - time.monotonic()))[0]:
            os.read(self._ours, 1 << 20)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


def main() -> None:
    with installation() as site, crowded_scheduler(site.home, JOBS, MACHINES):
        firsts, answers = [], {name: [] for name, _, _ in KEYS}
        for run in range(RUNS + 1):
            time.sleep(1.5)  # So that the scheduler has no board ready.
            began, terminal = time.monotonic(), Terminal(site)
            terminal.answer("", "quit")
            firsts.append(time.monotonic() - began)
            for name, key, mark in KEYS:
                terminal.rest(0.3)
                answers[name].append(terminal.answer(key, mark))
            if run < RUNS:
                terminal.close()
        terminal.rest(2)
        before = cpu_seconds(terminal.process.pid), time.process_time()
        terminal.rest(IDLE)
        top = cpu_seconds(terminal.process.pid) - before[0]
        scheduler = time.process_time() - before[1]
        terminal.close()
    print(
        f"first screen: median {statistics.median(firsts[1:]):.2f} s, worst {max(firsts[1:]):.2f} s"
    )
    for name, times in answers.items():
        middle, worst = statistics.median(times) * 1000, max(times) * 1000
        print(f"{name:>16}: median {middle:3.0f} ms, worst {worst:3.0f} ms")
    print(f"at rest: top {top / IDLE:.1%} of a core, the scheduler {scheduler / IDLE:.1%}")


if __name__ == "__main__":
    main()
