"""JOB on the command line: a number, or the name of a sweep."""

import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from hybridrun.client.api import Client
from hybridrun.model.errors import BadInput, Error

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class _Job(click.types.StringParamType):
    name = "job"

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        found: dict[str, str] = {}
        with contextlib.suppress(Error):
            for job in Client(patient=False).jobs(include_ended=True):
                found |= {str(job["id"]): job["name"], job["sweep"] or "": "a sweep"}
        wanted = (word for word in found if word and word.startswith(incomplete))
        return [CompletionItem(word, help=found[word]) for word in wanted]


JOB = _Job()


def numbers(client: Client, names: Iterable[str]) -> list[int]:
    return list(dict.fromkeys(number for name in names for number in client.numbers(name)))


def one_number(client: Client, name: str) -> int:
    first, *others = client.numbers(name)
    if others:
        raise BadInput(f"{name} is a sweep; give one of its jobs, {first} to {others[-1]}")
    return first
