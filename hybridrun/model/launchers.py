"""Reading the command line of a launcher, such as torchrun, for what it asks.

The client reads it to choose a job's GPUs, and the job reads it again to start its ranks. This
module is copied into jobs, and so keeps to Python 3.8.
"""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from hybridrun.model import launcher_flags
from hybridrun.model.launcher_flags import HOROVOD_SWITCHES, HOROVOD_VALUES, Flags


class Tool(Enum):
    TORCHRUN = "torchrun"
    TORCH_LAUNCH = "torch.distributed.launch"
    HOROVODRUN = "horovodrun"
    MPIRUN = "mpirun"
    ACCELERATE = "accelerate launch"
    DEEPSPEED = "deepspeed"

    @property
    def is_for_horovod(self) -> bool:
        return self in (Tool.HOROVODRUN, Tool.MPIRUN)


PROGRAMS = {
    "torchrun": Tool.TORCHRUN,
    "horovodrun": Tool.HOROVODRUN,
    "mpirun": Tool.MPIRUN,
    "mpiexec": Tool.MPIRUN,
    "accelerate": Tool.ACCELERATE,
    "accelerate-launch": Tool.ACCELERATE,
    "deepspeed": Tool.DEEPSPEED,
}
MODULES = {
    "torch.distributed.run": Tool.TORCHRUN,
    "torch.distributed.launch": Tool.TORCH_LAUNCH,
    "horovod.runner.launch": Tool.HOROVODRUN,
    "accelerate.commands.launch": Tool.ACCELERATE,
    "deepspeed.launcher.runner": Tool.DEEPSPEED,
}
_FLAGS = {
    Tool.TORCHRUN: launcher_flags.TORCH,
    Tool.TORCH_LAUNCH: launcher_flags.TORCH,
    Tool.HOROVODRUN: launcher_flags.HOROVOD,
    Tool.MPIRUN: launcher_flags.MPI,
    Tool.ACCELERATE: launcher_flags.ACCELERATE,
    Tool.DEEPSPEED: launcher_flags.DEEPSPEED,
}
_QUESTIONS = ("h", "help", "V", "version", "cb", "check-build")
_PYTHON = re.compile(r"python[\d.]*")


class Flag(NamedTuple):
    name: str
    values: tuple[str, ...]
    typed: tuple[str, ...]
    is_known: bool


class Count(NamedTuple):
    """How many ranks a launcher asks for. A field is None if the command gives no number for it."""

    per_node: int | None = None
    nodes: int | None = None
    total: tuple[int, int] | None = None
    """The least and the most ranks in all."""


@dataclass(frozen=True)
class Launch:
    tool: Tool
    flags: tuple[Flag, ...]
    program: tuple[str, ...]
    """What each rank runs, with its arguments."""

    def has(self, name: str) -> bool:
        return any(flag.name == name for flag in self.flags)

    def value(self, name: str) -> str:
        return self._last_values.get(name, "")

    @functools.cached_property
    def _last_values(self) -> dict[str, str]:
        return {flag.name: flag.values[0] for flag in self.flags if flag.values}

    def number(self, name: str) -> int | None:
        return _number(self.value(name))

    @property
    def is_question(self) -> bool:
        """It only asks for the launcher's help or version."""
        return any(map(self.has, _QUESTIONS))

    @property
    def has_several_programs(self) -> bool:
        return self.tool is Tool.MPIRUN and ":" in self.program

    @property
    def unknown(self) -> list[str]:
        """Return the flags that we neither act on nor know to be needless."""
        if self.tool is Tool.ACCELERATE:
            return []
        return [flag.typed[0] for flag in self.flags if not flag.is_known]

    @property
    def count(self) -> Count:
        if self.has_several_programs:
            return Count()
        if self.tool is Tool.DEEPSPEED:
            hosts = self.value("include").split("@")
            listed = hosts[0].count(",") + 1 if re.fullmatch(r".+:[\d,]+", hosts[0]) else None
            nodes = self.number("num-nodes") or (len(hosts) if len(hosts) > 1 else None)
            return Count(self.number("num-gpus") or listed, nodes)
        if self.tool is Tool.ACCELERATE:
            ids, nodes = self.value("gpu-ids"), self.number("num-machines")
            listed = ids.count(",") + 1 if re.fullmatch(r"[\d,]+", ids) else None
            total = self.number("num-processes")
            return Count(-(-total // (nodes or 1)) if total else listed, nodes)
        if self.tool.is_for_horovod:
            return self._horovod_count()
        per_node = self.number("nproc-per-node")
        least, most = map(_number, self.value("nnodes").partition(":")[::2])
        if least and most and least < most:
            return Count(per_node, total=(least * (per_node or 1), most * (per_node or 1)))
        return Count(per_node, least)

    @property
    def variables(self) -> dict[str, str]:
        """Return the variables that its flags set for every rank."""
        found: dict[str, str] = {}
        for name, values, _, _ in self.flags:
            if self.tool is Tool.MPIRUN:
                if name == "x" and values and values[0].find("=") > 0:
                    found.update([values[0].partition("=")[::2]])
                elif name in ("mca", "env") and len(values) == 2:
                    found[("OMPI_MCA_" if name == "mca" else "") + values[0]] = values[1]
            elif self.tool is Tool.HOROVODRUN:
                if name in HOROVOD_SWITCHES:
                    found[HOROVOD_SWITCHES[name]] = "1"
                elif name in HOROVOD_VALUES:
                    found[HOROVOD_VALUES[name]] = self.value(name)
                elif name == "fusion-threshold-mb":
                    found["HOROVOD_FUSION_THRESHOLD"] = str((self.number(name) or 0) << 20)
        return found

    def _horovod_count(self) -> Count:
        slots = [host.partition(":")[2] or "1" for host in self.value("hosts").split(",") if host]
        mapped = re.match(r"ppr:(\d+):node", self.value("map-by"))
        per_node = self.number("npernode") or (_number(mapped[1]) if mapped else None)
        ranks = self.number("np") or self.number("min-np")
        if not self.has("np") and slots and all(map(_number, slots)):
            ranks = ranks or (per_node * len(slots) if per_node else sum(map(int, slots)))
        if not ranks:
            return Count(per_node)
        return Count(total=(self.number("min-np") or ranks, self.number("max-np") or ranks))


def read(words: Sequence[str]) -> Launch | None:
    """Read a command's words as a launcher's, or return None if it is another program."""
    tool, arguments = _tool_of(list(words))
    if tool is None:
        return None
    flags = []
    while arguments and arguments[0].startswith("-"):
        if arguments[0] == "--":
            del arguments[0]
            break
        flags.append(_flag(_FLAGS[tool], arguments[:3]))
        del arguments[: len(flags[-1].typed)]
    return Launch(tool, tuple(flags), tuple(arguments))


def _tool_of(words: list[str]) -> tuple[Tool | None, list[str]]:
    if words and _PYTHON.fullmatch(posixpath.basename(words[0])):
        del words[0]
        while words and words[0].startswith("-") and words[0] != "-c":
            option = words.pop(0)
            module = re.fullmatch(r"-[BEIOSbqsuv]*m(.*)", option)
            if module and (module[1] or words):
                return MODULES.get(module[1] or words.pop(0)), words
            if option in ("-W", "-X"):
                del words[:1]
    name = posixpath.basename(words[0]) if words else ""
    if name == "accelerate":
        return Tool.ACCELERATE if words[1:2] == ["launch"] else None, words[2:]
    return PROGRAMS.get(name), words[1:]


def _flag(table: Flags, words: list[str]) -> Flag:
    """Read the flag with which the words begin."""
    typed, equals, value = words[0].partition("=")
    name = typed.lstrip("-").replace("_", "-")
    aliases, wanted = _names_in(table)
    name = aliases.get(name, name)
    # As argparse does, accept the start of a name. Accelerate has more names than we list.
    longer = [known for known in wanted if known.startswith(name)]
    if len(longer) == 1 and len(name) > 2 and table is not launcher_flags.ACCELERATE:
        name = longer[0]
    if equals:
        return Flag(name, (value,), (words[0],), name in wanted)
    following = words[1:]
    if name in wanted:
        following = following[: wanted[name]]
    else:  # An unknown flag is taken to have a value, unless the next word looks like the program.
        following = [word for word in following[:-1][:1] if not _looks_like_program(word)]
        if table is launcher_flags.MPI:  # Its programs are often compiled ones.
            following = [word for word in following if not word.startswith("./")]
    if following and following[0].startswith("--"):  # The value was a variable, and is empty.
        following = []
    return Flag(name, tuple(following), (words[0], *following), name in wanted)


@functools.lru_cache(None)
def _names_in(table: Flags) -> tuple[dict[str, str], dict[str, int]]:
    """Return the name for each alias, and how many values each name takes."""
    aliases = dict(pair.split("=") for pair in table.aliases.split())
    groups = table.switches, table.with_value, table.with_two_values
    return aliases, {name: count for count, group in enumerate(groups) for name in group.split()}


def _looks_like_program(word: str) -> bool:
    is_python = _PYTHON.fullmatch(posixpath.basename(word))
    return bool(is_python) or word.startswith("-") or word.endswith((".py", ".sh"))


def _number(text: str) -> int | None:
    return int(text) or None if re.fullmatch(r"[0-9]{1,4}", text) else None
