"""Types of flags that are written as in a job file."""

from collections.abc import Callable
from typing import Any

import click

from hybridrun.model.errors import BadInput
from hybridrun.model.units import DOLLAR, parse_money


def parsed(parse: Callable[[str], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """A callback, for a parser that raises ValueError."""

    def convert(_: click.Context, option: click.Parameter, value: Any) -> Any:
        try:
            if isinstance(value, tuple):
                return list(map(parse, value))
            return None if value is None else parse(str(value))
        except ValueError as error:
            raise BadInput(f"{option.opts[-1]}: {error}") from None

    return convert


def dollars(text: str) -> float:
    return parse_money(text) / DOLLAR
