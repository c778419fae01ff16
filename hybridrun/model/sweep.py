"""A job for each combination of some values."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from hybridrun.model.placeholders import Value, filled_in
from hybridrun.model.spec import JobSpec, Submission

MAX_JOBS = 10_000
IN_BRACES = re.compile(r"\{(\w+)\}")

Axes = Mapping[str, Sequence[str]]


def expanded(template: Submission, axes: Axes) -> Iterator[Submission]:
    for number, combination in enumerate(itertools.product(*axes.values())):
        values = dict(zip(axes, combination, strict=True))
        spec = _with_values(template.spec, values)
        yield replace(template, key=f"{template.key}.{number}", spec=spec, values=values)


def texts_of(spec: JobSpec) -> str:
    """Return all of the job in which values are filled in."""
    return "\n".join((spec.run, spec.setup or "", spec.resume_args or "", *spec.env.values()))


def most_filled_in(spec: JobSpec, axes: Axes) -> int:
    """Return how many characters the values can add to one job."""
    longest = {name: max(map(len, values), default=0) for name, values in axes.items()}
    return sum(longest.get(name, 0) for name in IN_BRACES.findall(texts_of(spec)))


def _with_values(spec: JobSpec, texts: Mapping[str, str]) -> JobSpec:
    values = {name: Value(text, _variable(name)) for name, text in texts.items()}
    not_ours = {name: value for name, value in values.items() if name != "checkpoint"}
    env = {name: _in_text(text, texts) for name, text in spec.env.items()}
    return replace(
        spec,
        run=filled_in(spec.run, values),
        setup=spec.setup and filled_in(spec.setup, values),
        resume_args=spec.resume_args and filled_in(spec.resume_args, not_ours),
        env=env | {value.variable: value.text for value in values.values()},
    )


def _variable(name: str) -> str:
    """A shell's variables have only ASCII in their names, so other letters are given by number."""
    return "HYBRIDRUN_SWEEP_" + re.sub(r"(?a)\W", lambda letter: f"_{ord(letter[0])}_", name)


def _in_text(text: str, values: Mapping[str, str]) -> str:
    return IN_BRACES.sub(lambda match: values.get(match[1], match[0]), text)
