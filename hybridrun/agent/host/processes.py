"""A job's tree of processes, and which of them to tell to stop."""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

_WRAPPERS = {"sh", "bash", "dash", "ash", "zsh", "ksh", "busybox", "env", "time", "timeout"}
_WRAPPERS |= {"make", "uv", "poetry", "pipenv", "conda", "mamba", "micromamba", "pixi", "xvfb-run"}
_WRAPPERS |= {"torchrun", "horovodrun", "mpirun", "mpiexec", "accelerate", "deepspeed"}
_WRAPPERS |= {"torch.distributed.run", "torch.distributed.launch", "deepspeed.launcher.launch"}
_WRAPPERS |= {"hybridrun-launch", "accelerate.commands.launch", "orterun", "prterun"}
# If one of these were to die, the trainer's next print would raise SIGPIPE during its save.
_FILTERS = {"tee", "cat", "grep", "sed", "awk", "mawk", "gawk", "ts", "tr", "cut", "tail", "sleep"}


class Process(NamedTuple):
    pid: int
    parent: int
    argv: tuple[str, ...]

    @property
    def program(self) -> str:
        """The program's name or, for an interpreter, the script or module that it runs."""
        words = [posixpath.basename(word) for word in self.argv if not word.startswith("-")]
        if len(words) > 1 and re.fullmatch(r"(python|perl)[\d.]*", words[0]):
            return words[1]
        return words[0] if words else ""


class OpenFile(NamedTuple):
    pid: int
    target: str
    writing: bool


class Counters(NamedTuple):
    """What some processes have done, together with their children that have exited."""

    cpu_seconds: float
    bytes_read: int
    bytes_written: int

    @classmethod
    def parse(cls, text: str) -> "Counters":
        """Add up the processes' files `stat` and `io` from /proc, which are joined in the text."""
        ticks = re.findall(r"^\d+ \(.*\) \S(?: \S+){10} (\d+) (\d+) (\d+) (\d+) ", text, re.M)
        read, written = (re.findall(rf"^{name}: (\d+)$", text, re.M) for name in ("rchar", "wchar"))
        cpu = sum(int(count) for row in ticks for count in row) / os.sysconf("SC_CLK_TCK")
        return cls(cpu, sum(map(int, read)), sum(map(int, written)))


def counters_of(pids: Iterable[int]) -> Counters:
    texts = []
    for path in (Path(f"/proc/{pid}/{name}") for pid in pids for name in ("stat", "io")):
        with contextlib.suppress(OSError):  # The process has exited, or is another user's.
            texts.append(path.read_text(errors="replace"))
    return Counters.parse("".join(texts))


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def identities() -> set[tuple[int, int]]:
    """Return each process's ID with its inode in /proc, which differs when an ID is used again."""
    with os.scandir("/proc") as entries:
        return {(int(entry.name), entry.inode()) for entry in entries if entry.name.isdecimal()}


def all_processes() -> list[Process]:
    return processes_of(all_pids())


def processes_of(pids: Iterable[int]) -> list[Process]:
    found = []
    for pid in pids:
        with contextlib.suppress(OSError):  # The process has exited.
            state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:2]
            argv = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
            if state != b"Z":
                found.append(Process(pid, int(parent), tuple(argv)))
    return found


def family(processes: Sequence[Process], root: int) -> list[Process]:
    """Return a process and all its descendants."""
    members = [process for process in processes if process.pid == root]
    for member in members:
        members += [process for process in processes if process.parent == member.pid]
    return members


def to_terminate(processes: Sequence[Process], shell: int) -> list[int]:
    """Return the processes that get SIGTERM when the rank that this shell runs must stop.

    These are the shell, whose trap keeps it from starting more, and the trainer, found through
    other shells and launchers. The trainer's children are spared, since a dead DataLoader worker
    would abort the save. If a rank is only a shell script, all its processes get the signal.
    """
    members = family(processes, shell)

    def trainers(process: Process) -> Iterator[int]:
        if process.program in _WRAPPERS:
            for child in members:
                if child.parent == process.pid:
                    yield from trainers(child)
        elif process.program not in _FILTERS:
            yield process.pid

    found = list(trainers(members[0])) if members else []
    return list(dict.fromkeys([shell, *found])) if found else [member.pid for member in members]
