"""The one protocol for all places that keep snapshots, and its simplest form: a folder."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from hybridrun.model.errors import Error
from hybridrun.sync.files import write_atomically


class Damaged(Error):
    """Stored data is missing or is not what was written. Trying again will not help."""

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class Missing(Damaged):
    pass


class Store(Protocol):
    """Bytes under keys. A failure that may pass is an OSError."""

    def missing(self, keys: Iterable[str]) -> list[str]: ...

    def put(self, key: str, data: bytes) -> None:
        """Readers see all of it or none."""

    def get(self, key: str) -> bytes:
        """Raises Missing."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def object_key(name: str) -> str:
    return f"objects/{name[:2]}/{name}"


def manifest_key(snapshot: str) -> str:
    return f"snapshots/{snapshot}"


def verified(key: str, data: bytes) -> bytes:
    """The key of an object or a manifest ends in the hash of its content."""
    if not key.endswith(digest(data)):
        raise Damaged(f"stored data is damaged: {key} does not match its hash", key)
    return data


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def missing(self, keys: Iterable[str]) -> list[str]:
        return [key for key in keys if not (self._root / key).exists()]

    def put(self, key: str, data: bytes) -> None:
        path = self._root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)

    def get(self, key: str) -> bytes:
        try:
            return (self._root / key).read_bytes()
        except FileNotFoundError:
            raise Missing(f"{key} is missing from {self._root}") from None

    def discard(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)
