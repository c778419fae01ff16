"""Dataclasses to JSON and back. Unknown keys are ignored, so a later release may add some."""

import dataclasses
import functools
import json
from enum import Enum
from typing import TYPE_CHECKING, Any, TypeVar

from hybridrun import lazy

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=_plain).encode()


def decode(data: bytes | str, kind: type[T]) -> T:
    """Raises ValueError for anything that is not a `kind`."""
    converter, invalid = _cattrs()
    try:
        return converter.structure(json.loads(data), kind)
    except (invalid, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise ValueError(f"malformed {kind.__name__}: {error}") from error


def _plain(value: Any) -> object:
    if isinstance(value, Enum):
        return value.value
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


@functools.cache
def _cattrs() -> tuple["cattrs.Converter", type[Exception]]:
    """Loaded on use: `run` only encodes, and this would be a fifth of its time."""
    with lazy.one_at_a_time:
        import cattrs

    return cattrs.Converter(), cattrs.BaseValidationError
