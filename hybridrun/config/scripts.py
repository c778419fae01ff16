"""Following a job's `run` into the shell scripts that it calls, without running anything.

This is a reading in advance, to choose the job's GPUs. It does not have to be complete, because
the job catches its launchers itself, when they are really called.
"""

import contextlib
import os
import posixpath
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from hybridrun.model.prefixes import without_prefixes
from hybridrun.model.shell import Command, commands_in

MAX_SCRIPT = 200_000
MOST_READ, MOST_CALLS = 500_000, 10_000
"""How many characters and commands are read in all. `eval` and variables can multiply them."""
_MOST_SCRIPTS = 20
_MOST_WORDS = 2000
_LONGEST_PATH = 1000
_SHELLS = ("sh", "bash", "dash", "zsh", "source", ".")
_LONGEST_WORD = 20_000
_ASSIGNMENT = re.compile(
    r"""(?<![^\s;&])(\w{1,80})=(?:"([^"]{0,4000})"|'([^']{0,4000})'|\(([^)]{0,4000})\))"""
)
_SHEBANG = re.compile(r"#!.*\b(ba|da|z)?sh\b")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?:\[[@*]\])?\}")


@dataclass(frozen=True)
class Call:
    """One command of a script."""

    words: list[str]
    """Its words without their quotes, and without a prefix such as `nohup`."""
    command: Command
    script: str | None
    """The file that it is in, or None if it is in `run` itself."""
    is_nested: bool
    folder: Path | None


@dataclass
class Reading:
    calls: list[Call] = field(default_factory=list)
    scripts: dict[str, str] = field(default_factory=dict)
    """The text of each script that is called, by its path as it was typed."""
    other_programs: set[tuple[Path | None, str]] = field(default_factory=set)
    """The files that are called and are no shell scripts, each with the folder of the call."""
    characters: int = 0

    @property
    def is_over_limit(self) -> bool:
        """If so, only the rest of `run` itself is still read, as it was typed."""
        return self.characters > MOST_READ or len(self.calls) > MOST_CALLS


def read(run: str, folder: Path) -> Reading:
    reading = Reading()
    _read(reading, run, None, folder, depth=0)
    return reading


def text_of(folder: Path | None, name: str) -> str | None:
    """Return the text of a small file, if there is one."""
    with contextlib.suppress(OSError, ValueError):
        if folder and (folder / name).is_file() and (folder / name).stat().st_size <= MAX_SCRIPT:
            return (folder / name).read_text("utf-8-sig", errors="replace")
    return None


def _read(reading: Reading, text: str, script: str | None, folder: Path | None, depth: int) -> None:
    top = folder
    reading.characters += len(text)
    values = {found[0]: "".join(found[1:]) for found in _ASSIGNMENT.findall(text)}
    for command in commands_in(text):
        if depth and reading.is_over_limit:
            return
        words = _expanded(reading, list(map(_unquoted, command.words)), values)
        call = Call(without_prefixes(words) or words, command, script, depth > 0, folder)
        reading.calls.append(call)
        if call.words[0] in ("cd", "pushd") and len(call.words) > 1:
            folder = _after_cd(folder, call.words[-1], top, script)
        if depth < 5 and not reading.is_over_limit:
            _follow(reading, call, depth + 1)


def _expanded(reading: Reading, words: list[str], values: dict[str, str]) -> list[str]:
    """Fill in the variables that hold a command or its flags. Others stay as they were typed."""
    expanded: list[str] = []
    for word in words:
        variable = _VARIABLE.fullmatch(word)
        has_room = len(expanded) < _MOST_WORDS
        text = values.get(variable[1] or variable[2], "") if variable and has_room else ""
        reading.characters += len(text)
        value = [] if reading.is_over_limit else text.split()
        if value and (expanded in ([], ["eval"]) or value[0].startswith("-")):
            expanded += [part.strip("\"'") for part in value if part != "\\"] or [word]
        else:
            expanded.append(word)
    # Before -m, a variable can only be a Python.
    return (
        ["python", *expanded[1:]] if expanded[0][:1] == "$" and "-m" in expanded[1:3] else expanded
    )


def _follow(reading: Reading, call: Call, depth: int) -> None:
    words = call.words
    if words[0] == "eval":
        _read(reading, " ".join(words[1:]), call.script, call.folder, depth)
        return
    name, is_shell = words[0], posixpath.basename(words[0]) in _SHELLS
    operands = [word for word in words[1:] if not word.startswith("-") and word != "pipefail"]
    if is_shell and operands:
        if re.fullmatch(r"-[^\Wc]*c\w*", words[words.index(operands[0], 1) - 1]):
            _read(reading, operands[0], call.script, call.folder, depth)
            return
        name = operands[0]
    elif "/" not in name:
        return
    if name in reading.scripts or len(reading.scripts) >= _MOST_SCRIPTS:
        return
    if not is_shell and (call.folder, name) in reading.other_programs:
        return
    text = text_of(call.folder, name)
    if text and (is_shell or name.endswith(".sh") or _SHEBANG.match(text, 0, _LONGEST_PATH)):
        reading.scripts[name] = text
        _read(reading, text, name, call.folder, depth)
    else:
        reading.other_programs.add((call.folder, name))


def _after_cd(folder: Path | None, to: str, top: Path | None, script: str | None) -> Path | None:
    """Return None for a path that is too long to follow."""
    own_folder = re.fullmatch(r"(?:\$\(|`)dirname (.*)[)`](/.*)?", to[:_LONGEST_PATH])
    if own_folder and re.search("0|BASH_SOURCE", own_folder[1]) and top and script:
        path = f"{(top / script).parent}{own_folder[2] or ''}"
    elif folder and "$" not in to:
        path = os.path.join(folder, to)
    else:
        return folder
    return Path(os.path.normpath(path)) if len(path) <= _LONGEST_PATH else None


def _unquoted(word: str) -> str:
    if not re.search(r"""['"\\]""", word):
        return word
    if len(word) <= _LONGEST_WORD and "$(" not in word.partition("'")[0] and "`" not in word:
        with contextlib.suppress(ValueError):
            return "".join(shlex.split(word))
    return word.strip('"')
