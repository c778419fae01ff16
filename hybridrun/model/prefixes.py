"""Seeing past the programs that only run another, such as `nohup`, `env A=1` or `conda run`."""

import posixpath
import re
from collections.abc import Sequence

_RUNS_THE_REST = re.compile(
    r"env|nohup|nice|setsid|stdbuf|timeout|time|taskset|numactl|xvfb-run|srun|sudo|setpriv|fixuid"
    r"|tini(-static)?|dumb-init|(docker-|catatoni)?init"
)
_AFTER_A_USER = ("gosu", "su-exec")
_AFTER_A_VERB = re.compile(
    r"(uv|poetry|pipenv|pdm|hatch|pixi|conda|mamba|micromamba|dotenv) run|nsys profile"
)
_FLAGS_WITH_A_NAME = re.compile(
    r"-[npo]|--(name|prefix|with|python|group|extra|environment|job-name|output|partition)"
)
_PROGRAMS = re.compile(
    r"python[\d.]*|(ba|da|z)?sh|.*\.(py|sh)|torchrun|horovodrun|mpirun|mpiexec|accelerate|deepspeed"
)
_SETTING = re.compile(r"\w+=.*|[\d.,x-]+[smhd]?", re.DOTALL)


def without_prefixes(words: Sequence[str]) -> list[str]:
    """Return the command that runs in the end. It is empty if the words are only a prefix."""
    at = 0
    while at < len(words):
        name = posixpath.basename(words[at])
        with_verb = " ".join([name, *words[at + 1 : at + 2]])
        if name in _AFTER_A_USER or _AFTER_A_VERB.fullmatch(with_verb):
            at += 2
        elif _RUNS_THE_REST.fullmatch(name):
            at += 1
        else:
            break
        while at < len(words) and not _begins_command(words[at], words[at - 1]):
            at += 1
    return list(words[at:])


def _begins_command(word: str, before: str) -> bool:
    """We do not know every flag, so a word after one is its value unless it is a known program."""
    if word.startswith("-") or _SETTING.fullmatch(word) or _FLAGS_WITH_A_NAME.fullmatch(before):
        return False
    may_be_value = before.startswith("-") and before != "--" and "=" not in before
    return not may_be_value or bool(_PROGRAMS.fullmatch(posixpath.basename(word)))
