"""Changing frozen records quickly. A simulation does it a million times."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

T = TypeVar("T")

__all__ = ["derived", "replace"]

_SOURCES: dict[type, dict[str, list[str]]] = {}
"""For each class and field, what is derived from it."""


class _Derived(Generic[T]):
    def __init__(self, work_out: Callable[[Any], T], sources: tuple[str, ...]) -> None:
        self._work_out, self._sources = work_out, sources
        self.__doc__ = work_out.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        for source in self._sources:
            _SOURCES.setdefault(owner, {}).setdefault(source, []).append(name)

    def __get__(self, record: object, owner: type) -> T:
        value = record.__dict__[self._name] = self._work_out(record)
        return value


def derived(*sources: str) -> Callable[[Callable[[Any], T]], _Derived[T]]:
    """A property that `replace` keeps, once worked out, until one of these fields changes."""
    return lambda work_out: _Derived(work_out, sources)


if TYPE_CHECKING:
    from dataclasses import replace
else:

    def replace(record: T, **changes: Any) -> T:
        """As that of `dataclasses`, but for the call of `__init__`."""
        new, sources = object.__new__(type(record)), _SOURCES.get(type(record), {})
        values = new.__dict__
        values.update(record.__dict__)
        for field, value in changes.items():
            if values[field] is not value:
                values[field] = value
                for name in sources.get(field, ()):
                    values.pop(name, None)
        return new
