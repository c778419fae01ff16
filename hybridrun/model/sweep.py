"""A job for each combination of some values."""

import itertools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from hybridrun.model.spec import Submission

MAX_JOBS = 10_000

Axes = Mapping[str, Sequence[str]]


def expanded(template: Submission, axes: Axes) -> Iterator[Submission]:
    spec = template.spec
    for number, combination in enumerate(itertools.product(*axes.values())):
        values = dict(zip(axes, combination, strict=True))
        filled = replace(
            spec,
            run=_in_shell(spec.run, values),
            setup=spec.setup and _in_shell(spec.setup, values),
            env={name: _in_text(value, values) for name, value in spec.env.items()},
        )
        yield replace(template, key=f"{template.key}.{number}", spec=filled, values=values)


def _in_text(text: str, values: Mapping[str, str]) -> str:
    return re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), text)


def _in_shell(script: str, values: Mapping[str, str]) -> str:
    """Each value stays text, whatever quotes it lands in."""
    quote = ""

    def filled(match: re.Match[str]) -> str:
        nonlocal quote
        if match[0][-1] == quote == "'" or match[0] == quote:
            quote = ""
        elif match[0] in "'\"" and not quote:
            quote = match[0]
        if match[1] not in values:
            return match[0]
        safe = shlex.quote(value := values[match[1]])
        return value if safe == value else f"{quote}{safe}{quote}"

    return re.sub(r"""(?m)^[ \t]*#.*|\\['"\\]|['"]|(?<!\$)\{(\w+)\}""", filled, script)
