"""Reading a job's shell script, and adding to it without changing what the rest of it means."""

import contextlib
import itertools
import posixpath
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from hybridrun.model.placeholders import Value, filled_in

PLACEHOLDER = "{resume_args}"

_QUOTED = r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*"|`[^`]*`|\$\{[^{}]*\}"""
_QUOTED += r"|[$<>]\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)"
_WORD = rf"""(?:{_QUOTED}|[^\s;&|()<>\\])+"""
_TOKEN = re.compile(
    rf"""(?P<gap>(?:[ \t]|\\\n)+|\#[^\n]*)
    |<<-?[ \t]*(?P<heredoc>{_WORD})
    |(?P<redirection>(?:\d{{0,3}}|&)(?:<<<|[<>]{{1,2}}[&|]?)(?!\()[ \t]*{_WORD})
    |(?P<word>{_WORD})
    |(?P<separator>.)""",
    re.VERBOSE | re.DOTALL,
)
_BEFORE_A_COMMAND = re.compile(r"\w+=.*|if|then|elif|else|while|until|do|!|\{|exec|time", re.DOTALL)
_HOUSEKEEPING = re.compile(
    r"cd|export|source|\.|set|unset|echo|printf|mkdir|rm|cp|mv|ln|ls|cat|tee|touch|tar|unzip|sleep"
    r"|exit|true|false|:|test|\[\[?|for|case|esac|fi|done|\}|wait|trap|ulimit|date|grep|sed|awk|head"
    r"|tail|ts|chmod|pip3?|git|wget|curl|aws|gsutil|rsync|nvidia-smi|module|pwd|\w+\)"
)


class Command(NamedTuple):
    words: list[str]
    end: int
    """The offset in the script just after its last argument."""
    starts: list[int]
    """The offset of each word."""


def with_resume_args(script: str, arguments: str, checkpoint: str | None) -> str:
    """Add the arguments to the script's training command, if there is a checkpoint."""
    added = ""
    if checkpoint:
        added = filled_in(
            arguments, {"checkpoint": Value(checkpoint, "HYBRIDRUN_RESUME_FROM")}
        ).strip()
    if PLACEHOLDER in script:
        return re.sub(rf"'{PLACEHOLDER}'|{PLACEHOLDER}", lambda _: added, script)
    candidates = training_commands(script)
    if not (added and candidates):
        return script
    words, end, _ = candidates[-1]
    if words[0] in ("sh", "bash") and words[1:-1] == ["-c"] and words[-1].startswith("'"):
        with contextlib.suppress(ValueError):  # A quote is never closed, and the shell will say so.
            inner = with_resume_args("".join(shlex.split(words[-1])), arguments, checkpoint)
            return script[: end - len(words[-1])] + shlex.quote(inner) + script[end:]
    return f"{script[:end]} {added}{script[end:]}"


def training_commands(script: str) -> list[Command]:
    """Return the commands that could be the one that trains. The last is the best guess."""
    commands = list(commands_in(script))
    programs = [c for c in commands if not _HOUSEKEEPING.fullmatch(posixpath.basename(c.words[0]))]
    trainers = list(filter(_is_named_for_training, programs))
    return trainers or programs or commands


def _is_named_for_training(command: Command) -> bool:
    """Look at the program and its script, and not at the values of its options."""
    leading = itertools.takewhile(lambda word: not word.startswith("--"), command.words)
    scripts = (word for word in command.words if word.endswith((".py", ".sh")))
    names = map(posixpath.basename, (*itertools.islice(leading, 4), *itertools.islice(scripts, 1)))
    return any(re.search(r"(?i)(^|[^a-z])(pre)?(train|finetune)([^a-z]|$)", name) for name in names)


def commands_in(script: str) -> Iterator[Command]:
    """Yield the script's simple commands, with their words as they were typed."""
    words: list[str] = []
    starts: list[int] = []
    heredocs: list[str] = []
    position = end = 0
    script += "\n"
    while token := _TOKEN.match(script, position):
        position = token.end()
        if token["heredoc"]:
            heredocs.append(re.sub(r"""['"\\]""", "", token["heredoc"]))
        elif token["word"] and (words or not _BEFORE_A_COMMAND.fullmatch(token["word"])):
            words.append(token["word"])
            starts.append(token.start())
            end = position
        elif token["separator"]:
            if words:
                yield Command(words, end, starts)
            words, starts = [], []
            while heredocs and token["separator"] == "\n":
                last_line = re.compile(rf"(?m)^\t*{re.escape(heredocs.pop(0))}$")
                found = last_line.search(script, position)
                position = found.end() if found else len(script)
