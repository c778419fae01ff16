"""Driving `node.sh` through the files of its control folder."""

import contextlib
import errno
import os
import select
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from hybridrun.agent.in_job import pause
from hybridrun.sync.files import descriptor, write_at

SETUP = "setup"

# The script stops at the first failure, even within a pipeline. After SIGTERM, it lets the running
# command finish its save, and begins no other.
_PROLOGUE = "set -e; (set -o pipefail) 2>/dev/null && set -o pipefail; "
_PROLOGUE += "trap 'status=$?; wait; exit $status' TERM; "
# Under a terminal, a program may handle Ctrl-C and go on. Only bash waits to see if it does.
_TERMINAL_PROLOGUE = '[ -n "${BASH_VERSION:-}" ] || trap : INT QUIT; '
_BLANK = " " * 15 + "\n"
_SAFE_OPEN = os.O_NOFOLLOW | os.O_NONBLOCK
"""The job can write to the control folder, and could leave a link or a pipe under any name."""


class Exit(NamedTuple):
    status: int
    told: bool
    """The process had been told to stop before it exited."""
    at: float

    @property
    def is_success(self) -> bool:
        return self.status == 0 and not self.told


class Control:
    """In these methods, `name` is "setup" or a rank's number."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def create(
        self, setup: str | None, run: str, ranks: Iterable[str], terminal: bool = False
    ) -> None:
        self._folder.mkdir(parents=True)
        for script in ("node.sh", "activate.sh", *(["terminal.sh"] if terminal else [])):
            self._write(script, Path(__file__).with_name(script).read_text())
        self._write("run.sh", f"{_PROLOGUE}{_TERMINAL_PROLOGUE if terminal else ''}{run}\n")
        if setup:
            self._write("setup.sh", f"{_PROLOGUE}{setup}\n")
        self._write("stop.pending", "")
        self._write("workers", _BLANK)
        self._write("failed-rank", _BLANK)
        self._write("pause", " " * pause.STATE_SIZE)
        os.mkfifo(self._folder / "commands")
        for name in (SETUP, *ranks):
            os.mkfifo(self._folder / f"out.{name}")
            self._write(f"pid.{name}", _BLANK)
            self._write(f"exit.{name}", _BLANK)

    def set_environment(self, name: str, variables: Mapping[str, str]) -> None:
        """Write the variables unless they are there already, since a rank may be reading them."""
        if not (self._folder / f"env.{name}").exists():
            lines = (f"export {key}={shlex.quote(value)}\n" for key, value in variables.items())
            (self._folder / "env.new").unlink(missing_ok=True)
            self._write("env.new", "".join(lines))
            (self._folder / "env.new").rename(self._folder / f"env.{name}")

    def outputs(self) -> dict[int, str]:
        """Open the output FIFOs, the setup's first. Return the name for each file descriptor."""
        fifos = filter(Path.is_fifo, sorted(self._folder.glob("out.*"), reverse=True))
        return {os.open(fifo, os.O_RDWR | _SAFE_OPEN): fifo.suffix[1:] for fifo in fifos}

    def open_output(self, name: str) -> int:
        """Open a FIFO of the log for writing. It is open for reading too, so it never breaks."""
        fifo = os.open(self._folder / f"out.{name}", os.O_RDWR | _SAFE_OPEN)
        os.set_blocking(fifo, True)
        return fifo

    def record_exit(self, name: str, status: int) -> None:
        """Record the exit of a process that the script did not start, as the script would."""
        text = f"{status} told" if self.has_stop_file() else str(status)
        with open(os.open(self._folder / f"exit.{name}", os.O_WRONLY | _SAFE_OPEN), "w") as file:
            file.write(f"{text:<15}\n")

    def is_alive(self) -> bool:
        return self.send()

    def send(self, *words: object) -> bool:
        """Send a command to the script. Return False if the script is not running."""
        try:
            fifo = self._open_commands()
        except OSError as error:
            if error.errno in (errno.ENXIO, errno.ENOENT, errno.ELOOP, errno.EISDIR):
                return False
            raise
        try:
            if words:
                os.write(fifo, " ".join(map(str, words)).encode() + b"\n")
        except BrokenPipeError:
            return False
        finally:
            os.close(fifo)
        return True

    def wait_for_end(self) -> None:
        """Wait for the script to exit, which shows as an error on its FIFO of commands."""
        with contextlib.suppress(OSError):
            fifo, watch = self._open_commands(), select.poll()
            watch.register(fifo, select.POLLERR)
            watch.poll()
            os.close(fifo)

    def signal(self, name: str, pids: Iterable[int]) -> None:
        for pid in pids:
            self.send("signal", name, pid)

    def has_stop_file(self) -> bool:
        return (self._folder / "stop").exists()

    def create_stop_file(self) -> None:
        if not self.has_stop_file():
            (self._folder / "stop.pending").rename(self._folder / "stop")

    def pid(self, name: str) -> int | None:
        return self._number(f"pid.{name}")

    def pids(self) -> set[int]:
        return set(filter(None, (self.pid(path.suffix[1:]) for path in self._folder.glob("pid.*"))))

    def save_behaviour(self) -> tuple[float | None, bool]:
        """Return how long a save takes and whether a stop causes one, as `train` noted them."""
        words = self._read("save-time")
        seconds = int(words[0]) / 1000 if words and words[0].isdecimal() else None
        return seconds, bool(self._read("heeds-stop"))

    def pause_outcome(self, request: int) -> tuple[str, str]:
        """Return what came of a request to `in_job/pause.py`, and the problem if it had one."""
        if not (self._folder / "pause").exists():
            return pause.REFUSED, "the job was started by a release that could not pause"
        words = self._read("pause", pause.STATE_SIZE)
        is_answer = len(words) > 1 and words[0] == str(request)
        return (words[1], " ".join(words[2:])) if is_answer else (pause.WORKING, "")

    def workers(self) -> int | None:
        """Return the number of ranks in the whole job, if a launcher in its script noted that."""
        return self._number("workers")

    def failed_rank(self) -> int | None:
        """Return the rank whose failure ended the last launcher that the job's script called."""
        return self._number("failed-rank")

    def started_at(self, name: str) -> float:
        return (self._folder / f"pid.{name}").stat().st_mtime

    def exit(self, name: str) -> Exit | None:
        words = self._read(f"exit.{name}")
        if not (words and words[0].isdecimal()):
            return None
        return Exit(int(words[0]), "told" in words, (self._folder / f"exit.{name}").stat().st_mtime)

    def _open_commands(self) -> int:
        return os.open(self._folder / "commands", os.O_WRONLY | _SAFE_OPEN)

    def _number(self, name: str) -> int | None:
        words = self._read(name)
        return int(words[0]) if words and words[0].isdecimal() else None

    def _read(self, name: str, size: int = len(_BLANK)) -> list[str]:
        try:
            with descriptor(f"{self._folder}/{name}", os.O_RDONLY | _SAFE_OPEN) as file:
                return os.read(file, size).decode(errors="replace").split()
        except OSError:
            return []

    def _write(self, name: str, text: str) -> None:
        with descriptor(f"{self._folder}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL) as file:
            write_at(file, text.encode(errors="surrogateescape"), 0)
