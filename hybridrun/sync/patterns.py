"""Patterns for paths, as in a shell."""

import itertools
import re
from collections.abc import Iterable, Sequence

from hybridrun.sync.manifest import Entry, Kind, parents


def matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    """Compile patterns. `*` and `?` stay within a name and skip dotfiles; `**` spans folders."""
    groups = (f"g{number}" for number in itertools.count())

    def up_to(text: str) -> str:
        """Take the first place where the text fits. Trying the others could take for ever."""
        group = next(groups)
        return f"(?=(?P<{group}>[^/]*?{text}))(?P={group})"

    def name(pattern: str) -> str:
        if pattern == "**":
            return "(?:[^/]+/)*"
        body, *rest = (re.escape(text).replace(r"\?", "[^/]") for text in re.split(r"\*+", pattern))
        if rest:
            body += "".join(map(up_to, rest[:-1])) + "[^/]*" + rest[-1]
        return ("" if pattern.startswith(".") else r"(?!\.)") + body + "/"

    ended = (re.sub(r"(^|/)\*\*$", r"\1*", pattern) for pattern in patterns)
    paths = (re.sub(r"(?<![^/])(?:\*\*/)+", "**/", pattern).split("/") for pattern in ended)
    return re.compile("|".join("".join(map(name, path))[:-1] for path in paths) or "(?!)")


def loose_matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    """As in `.gitignore`, a pattern without a `/` matches at any depth."""
    plain = (pattern.rstrip("/") for pattern in patterns)
    return matcher(p.removeprefix("./") if "/" in p else f"**/{p}" for p in plain)


def included(entries: list[Entry], patterns: Sequence[str]) -> list[Entry]:
    """Return the matches, with their content and their parents. No patterns means everything."""
    if not patterns:
        return entries
    match = loose_matcher(patterns).fullmatch
    paths = {entry.path for entry in entries if any(map(match, [entry.path, *parents(entry.path)]))}
    above = {parent for path in paths for parent in parents(path)}
    return [e for e in entries if e.path in paths or (e.kind is Kind.FOLDER and e.path in above)]
