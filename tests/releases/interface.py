"""All that a program may be written against, a line to each name."""

import dataclasses
import inspect
import re
from pathlib import Path

import click

import hybridrun
from hybridrun import cli, train

_DOCS = Path(__file__).parents[2] / "docs"


def interface():
    manual = "".join(page.read_text() for page in _DOCS.glob("*.md"))
    keys = (
        f"{page} key {key}"
        for page in ("jobs", "inventory", "aws", "azure", "batch", "slurm")
        for key in re.findall(r"(?m)^\| `([a-z_.]+)` \|", (_DOCS / f"{page}.md").read_text())
    )
    return sorted(
        {
            *_commands("hybridrun", cli.hybridrun),
            *(line for module in (hybridrun, train) for line in _names(module)),
            *re.findall(r"HYBRIDRUN_[A-Z_]+", manual),
            *keys,
        }
    )


def shape(reply, path=""):
    """The path and type of each value in a `--json` reply. A null says nothing of its type."""
    if isinstance(reply, dict):
        return {line for key, each in reply.items() for line in shape(each, f"{path}.{key}")}
    if isinstance(reply, list):
        return {path} | {line for each in reply for line in shape(each, f"{path}[]")}
    kind = "number" if type(reply) in (int, float) else type(reply).__name__
    return {path} if reply is None else {path, f"{path} {kind}"}


def _commands(words, command):
    yield words
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    yield from (f"{words} argument {place}" for place in range(1, len(arguments) + 1))
    for each in command.params:
        for flag in (*each.opts, *each.secondary_opts) if each not in arguments else ():
            yield f"{words} {flag}" + " VALUE" * (not each.is_flag)
        before = words if each in arguments else f"{words} {each.opts[0]}"
        yield from (f"{before} {choice}" for choice in getattr(each.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _commands(f"{words} {name}", command.get_command(context, name))


def _names(module):
    for name in module.__all__:
        thing, path = getattr(module, name), f"{module.__name__}.{name}"
        yield path
        if dataclasses.is_dataclass(thing):
            yield from (f"{path}.{field.name}" for field in dataclasses.fields(thing))
        elif inspect.isclass(thing):
            yield from (f"{path}.{member}" for member in vars(thing) if member[0] != "_")
        if inspect.isfunction(thing) or "__init__" in getattr(thing, "__dict__", ()):
            for place, each in enumerate(inspect.signature(thing).parameters.values(), 1):
                where = f" at {place}" * (each.kind is each.POSITIONAL_OR_KEYWORD)
                yield f"{path}({each.name}){where}" + " optional" * (each.default is not each.empty)
