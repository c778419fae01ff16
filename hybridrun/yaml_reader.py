"""Reading YAML by its nodes, so that errors have a line and `010` or `no` keep their text.

A reader is a function from a node to a value. The functions here build readers from others.
"""

import difflib
import json
import re
from collections.abc import Callable, Mapping
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

import yaml

from hybridrun.model.errors import BadInput

MAX_FILE = 1 << 20
MAX_REPEATED = 2 << 20
"""How much text a file's aliases may repeat, counted in characters."""
_NODE_SIZE = 10
"""What a node counts for, apart from its text, so that aliases of empty lists are limited too."""
_ADVICE = "indent with spaces, and put quotes around text that holds ': ' or starts with * or {"
_AFTER_PASTING = "the file has non-breaking spaces, as pasted text may; make them plain spaces"

T = TypeVar("T")
E = TypeVar("E", bound=Enum)
Reader = Callable[[yaml.Node], T]

_EXPECTED_PAIRS = "expected lines of 'key: value' here"


class _Loader(yaml.SafeLoader):
    """Refuses a small file whose aliases stand for a huge or endless document."""

    def __init__(self, text: str, name: str) -> None:
        super().__init__(text)
        self.name = name
        self._sizes: dict[yaml.Node, int] = {}
        self._repeated = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        node = super().compose_node(parent, index)
        if not isinstance(event, yaml.AliasEvent):
            self._sizes[node] = _NODE_SIZE + self._content_size(node)
            return node
        if node not in self._sizes:
            raise fault(event, "this alias is inside its own anchor; remove it")
        self._repeated += self._sizes[node]
        if self._repeated > MAX_REPEATED:
            raise fault(event, "aliases repeat more than the limit of 2 MiB; move text to files")
        return node

    def _content_size(self, node: Any) -> int:
        if isinstance(node, yaml.MappingNode):
            return sum(self._sizes[key] + self._sizes[value] for key, value in node.value)
        if isinstance(node, yaml.SequenceNode):
            return sum(self._sizes[item] for item in node.value)
        return len(node.value)


def load(path: Path) -> yaml.Node:
    return parse(read_limited(path, MAX_FILE, "is it the right file?"), str(path))


def read_limited(path: Path, limit: int, advice: str) -> bytes:
    """Read a user's file. One that is over the limit is refused, with the advice."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise BadInput(f"{path} is over the limit of {limit >> 20} MiB; {advice}")
    return data


def decoded(data: bytes) -> str:
    """Decode UTF-8, 16 or 32, with or without a BOM. JSON's way to tell them apart suits YAML."""
    return data.decode(json.detect_encoding(data))


def parse(data: bytes, path: str) -> yaml.Node:
    try:
        loader = _Loader(decoded(data), path)
        node = loader.get_single_node()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = _AFTER_PASTING if re.search("[:\n-] *\xa0", decoded(data)) else _ADVICE
        raise BadInput(f"{path}:{line}: not valid YAML ({error.problem}); {advice}") from None
    except RecursionError:
        line = loader.line + 1
        raise BadInput(f"{path}:{line}: this is nested too deeply; flatten it") from None
    except (ValueError, OverflowError, yaml.YAMLError) as error:
        before = data[: getattr(error, "start", None) or getattr(error, "position", 0)]
        line = len(before.split(b"\n"))
        raise BadInput(f"{path}:{line}: this is not YAML text; save it as UTF-8") from None
    if node is None or _is_empty(node):
        return yaml.MappingNode("", [], _mark(path, 0))
    return node


def from_flag(flag: str, value: str | list[str] | dict[str, str]) -> yaml.Node:
    """Make a node of a flag's value, so that it passes the same checks as a value in a file."""
    mark = _mark(flag, -1)
    if isinstance(value, dict):
        pairs = [(from_flag(flag, key), from_flag(flag, item)) for key, item in value.items()]
        return yaml.MappingNode("", pairs, mark)
    if isinstance(value, list):
        return yaml.SequenceNode("", [from_flag(flag, item) for item in value], mark)
    return yaml.ScalarNode("", value, mark)


def fault(node: yaml.Node | yaml.Event, problem: str) -> BadInput:
    """Build an error that names the node's file and line, or its flag."""
    mark: Any = node.start_mark
    where = f"{mark.name}:{mark.line + 1}" if mark.line >= 0 else mark.name
    return BadInput(f"{where}: {problem}")


def text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise fault(node, "expected one value here, not a list or keys; put text in quotes")
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", node.value):
        raise fault(node, "text cannot hold a NUL, or half of a character")
    return str(node.value)


def parsed(parser: Callable[[str], T]) -> Reader[T]:
    """Build a reader from a function that parses text and raises ValueError."""

    def read(node: yaml.Node) -> T:
        try:
            return parser(text(node).strip())
        except ValueError as error:
            raise fault(node, str(error)) from None

    return read


@parsed
def yes_or_no(value: str) -> bool:
    if value.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f"{value!r} is neither true nor false")
    return value.lower() in ("true", "yes", "on")


def like(pattern: str, what: str) -> Reader[str]:
    def parse(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"{value!r} is not {what}")
        return value

    return parsed(parse)


def whole(least: int, most: int) -> Reader[int]:
    def parse(value: str) -> int:
        if not (re.fullmatch(r"[-+]?\d{1,10}", value) and least <= int(value) <= most):
            raise ValueError(f"{value!r} is not a whole number from {least} to {most}")
        return int(value)

    return parsed(parse)


def choice(kind: type[E]) -> Reader[E]:
    def parse(value: str) -> E:
        names = [member.value for member in kind]
        if (name := value.lower().replace("_", "-")) not in names:
            raise ValueError(f"{value!r} is not one of {', '.join(names)}")
        return kind(name)

    return parsed(parse)


def listed(item: Reader[T]) -> Reader[tuple[T, ...]]:
    """Build a reader of a list. A single value counts as a list of one."""
    return lambda node: tuple(
        map(item, node.value if isinstance(node, yaml.SequenceNode) else [node])
    )


def mapped(key: Reader[str], value: Reader[T]) -> Reader[dict[str, T]]:
    return lambda node: {key(name): value(item) for name, item in _pairs(node)}


def fields(
    node: yaml.Node, readers: Mapping[str, Reader[Any]], hints: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Read a mapping with a reader for each key. A key with no value counts as absent."""
    if not isinstance(node, yaml.MappingNode):
        raise fault(node, f"{_EXPECTED_PAIRS}, with keys from {', '.join(readers)}")
    values = {}
    for key, value in _pairs(node):
        name = text(key)
        if name not in readers:
            close = difflib.get_close_matches(name.lower(), readers, n=1)
            advice = f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(readers)}"
            raise fault(key, f"unknown key {name!r}; {(hints or {}).get(name, advice)}")
        if not _is_empty(value):
            values[name] = readers[name](value)
    return values


def record(
    kind: Callable[..., T], readers: Mapping[str, Reader[Any]], required: str | None = None
) -> Reader[T]:
    def read(node: yaml.Node) -> T:
        values = fields(node, readers)
        if required and required not in values:
            raise fault(node, f"{required!r} is missing here; add it")
        return kind(**values)

    return read


def _pairs(node: yaml.Node) -> list[tuple[yaml.Node, yaml.Node]]:
    if not isinstance(node, yaml.MappingNode):
        raise fault(node, _EXPECTED_PAIRS)
    seen = set()
    for key, _ in node.value:
        if text(key) in seen:
            raise fault(key, f"{text(key)!r} is set twice; remove one")
        seen.add(text(key))
    return list(node.value)


def _is_empty(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def _mark(name: str, line: int) -> yaml.Mark:
    return yaml.Mark(name, 0, line, 0, None, 0)
