"""Dataclasses to JSON and back. Unknown keys are ignored, so a later release may add some."""

import json
from typing import TypeVar

import cattrs

T = TypeVar("T")

_converter = cattrs.Converter(omit_if_default=False)


def encode(value: object) -> bytes:
    return json.dumps(_converter.unstructure(value), separators=(",", ":")).encode()


def decode(data: bytes | str, kind: type[T]) -> T:
    """Raises ValueError for anything that is not a `kind`."""
    try:
        return _converter.structure(json.loads(data), kind)
    except (
        cattrs.BaseValidationError,
        TypeError,
        KeyError,
        OverflowError,
        RecursionError,
    ) as error:
        raise ValueError(f"malformed {kind.__name__}: {error}") from error
