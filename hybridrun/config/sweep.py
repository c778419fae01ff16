"""Reading a sweep's values from a job file or from `--sweep`."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence

import yaml

from hybridrun import yaml_reader
from hybridrun.model.errors import BadInput
from hybridrun.model.placeholders import PLACEHOLDER
from hybridrun.model.spec import JobSpec
from hybridrun.model.sweep import IN_BRACES, MAX_JOBS, Axes, most_filled_in, texts_of

MAX_VALUE = 100_000
MAX_FILLED_IN = 1_000_000

_RANGE = re.compile(r"(-?\d+)\.\.(-?\d+)", re.ASCII)
_TOKEN = re.compile(r"""(?:^|(?<=,))\s*(?:"[^"]*"|'[^']*')\s*(?=,|\Z)|[][(){},]""")
_TOO_MANY = f"a sweep is limited to {MAX_JOBS:,} jobs; give fewer values"
_CLOSERS = {"[": "]", "(": ")", "{": "}"}


def read_axes(node: yaml.Node) -> dict[str, list[str]]:
    count = 1

    def counted_values(axis: yaml.Node) -> list[str]:
        """Stop before a few lines of ranges fill the memory. `check` has the exact limit."""
        nonlocal count
        values = _values(axis)
        count *= len(values) or 1
        if count > MAX_JOBS**2:
            raise yaml_reader.fault(axis, _TOO_MANY)
        return values

    return yaml_reader.mapped(yaml_reader.text, counted_values)(node)


def check(axes: Axes, spec: JobSpec) -> None:
    used = set(IN_BRACES.findall(texts_of(spec)))
    for name, values in axes.items():
        if not (re.fullmatch(r"\w+", name) and values):
            raise BadInput(f"the sweep's {name!r} needs a plain name and values, as in lr=0.1,0.01")
        if name not in used:
            raise BadInput(f"the sweep's jobs would all be alike; put {{{name}}} in the command")
        if any(
            len(value.encode(errors="replace")) > MAX_VALUE or "\0" in value for value in values
        ):
            raise BadInput(
                f"a value of {name} has a NUL or is over {MAX_VALUE:,} bytes; use a file"
            )
    if (count := math.prod(map(len, axes.values()))) > MAX_JOBS:
        raise BadInput(f"a sweep is limited to {MAX_JOBS:,} jobs, and this is {count:,}; split it")
    if most_filled_in(spec, axes) > MAX_FILLED_IN:
        problem = f"the sweep's values would add over {MAX_FILLED_IN:,} characters to a job"
        raise BadInput(f"{problem}; put them in files")


def unswept(axes: Axes, spec: JobSpec) -> set[str]:
    """Return the words in braces that look like placeholders, and that nothing will fill."""
    filled = {*axes, *(("checkpoint", "resume_args") if spec.resume_args else ())}
    return {name for name in PLACEHOLDER.findall(texts_of(spec)) if name[0].isalpha()} - filled


def from_python(values: Mapping[str, Sequence[object]]) -> dict[str, list[str]]:
    """Strings are taken as they are, and a list becomes the text that a job file would give."""
    for name, items in values.items():
        is_list = isinstance(items, Sequence) and not isinstance(items, str)
        if not is_list or list(itertools.islice(items, MAX_JOBS, MAX_JOBS + 1)):
            raise BadInput(f"give {name} a list or a range of at most {MAX_JOBS:,} values")
    return {name: list(map(_python_text, items)) for name, items in values.items()}


def _python_text(value: object) -> str:
    if not isinstance(value, list | tuple):
        return str(value)
    try:
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)
    except (ValueError, TypeError, RecursionError):
        raise BadInput("a list in the sweep cannot be written as JSON; give it as text") from None


def _values(node: yaml.Node) -> list[str]:
    if isinstance(node, yaml.SequenceNode):
        groups = map(_item, node.value)
    elif _is_quoted(node):
        groups = map(_item, [node])
    else:
        groups = map(_typed, _split(yaml_reader.text(node)))
    values: list[str] = []
    try:
        for group in groups:
            values += group
            if len(values) > MAX_JOBS:
                raise ValueError(_TOO_MANY)
    except ValueError as error:
        raise yaml_reader.fault(node, str(error)) from None
    return values


def _item(node: yaml.Node) -> list[str]:
    if isinstance(node, yaml.SequenceNode):
        return [_list_text(node)]
    text = yaml_reader.text(node)
    return [text] if _is_quoted(node) else _range_or_itself(text)


def _list_text(node: yaml.Node) -> str:
    if isinstance(node, yaml.SequenceNode):
        return f"[{','.join(map(_list_text, node.value))}]"
    text = yaml_reader.text(node)
    return json.dumps(text, ensure_ascii=False) if _is_quoted(node) else text


def _is_quoted(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.style is not None


def _split(text: str) -> Iterator[str]:
    """Split at each comma that is neither between a pair of brackets nor in a quoted value."""
    commas: list[int] = []
    unclosed: list[tuple[str, int]] = []
    for token in _TOKEN.finditer(text):
        if token[0] == ",":
            commas.append(token.start())
        elif token[0] in _CLOSERS:
            unclosed.append((_CLOSERS[token[0]], len(commas)))
        elif unclosed and token[0] == unclosed[-1][0]:
            del commas[unclosed.pop()[1] :]
    for before, after in zip([-1, *commas], [*commas, len(text)], strict=True):
        yield text[before + 1 : after].strip()


def _typed(text: str) -> list[str]:
    """Quotes are removed only where they protect something, since Hydra and JSON need theirs."""
    if not text:
        raise ValueError("a value is empty; write them like lr=0.1,0.01")
    quoted = re.fullmatch(r"""(?s)(["'])(.*)\1""", text)
    if quoted and ("," in quoted[2] or _RANGE.fullmatch(quoted[2])):
        return [quoted[2]]
    return _range_or_itself(text)


def _range_or_itself(text: str) -> list[str]:
    if not (ends := _RANGE.fullmatch(text)):
        return [text]
    if len(text) > 50 or not 0 <= int(ends[2]) - int(ends[1]) < MAX_JOBS:
        advice = "put the smaller number first, or put it in quotes if it is text"
        raise ValueError(f"{text[:50]} is not a range of 1 to {MAX_JOBS:,} numbers; {advice}")
    width = len(ends[1]) if ends[1].startswith("0") else 0
    return [str(number).zfill(width) for number in range(int(ends[1]), int(ends[2]) + 1)]
