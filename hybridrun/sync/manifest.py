"""A snapshot's manifest: its paths, and the objects that hold their bytes.

A snapshot is named by the hash of its manifest, and the manifest names objects by theirs, so
the name vouches for every byte.
"""

import json
import re
from enum import Enum
from typing import NamedTuple

from hybridrun.sync.store import Damaged, Store, digest, manifest_key, object_key, verified

FORMAT = 1


class Kind(str, Enum):
    FILE = "file"
    FOLDER = "folder"
    LINK = "link"


class Span(NamedTuple):
    object: str
    offset: int
    length: int


class Entry(NamedTuple):
    path: str
    kind: Kind
    mode: int = 0
    size: int = 0
    mtime_ns: int = 0
    target: str = ""
    spans: tuple[Span, ...] = ()


def is_inside(path: str) -> bool:
    """Whether a path is relative, in its plainest form, and stays below its folder."""
    return "\0" not in path and all(name not in ("", ".", "..") for name in path.split("/"))


def write_manifest(store: Store, entries: list[Entry]) -> str:
    data = json.dumps({"format": FORMAT, "entries": entries}, separators=(",", ":")).encode()
    snapshot = digest(data)
    for key in store.missing([manifest_key(snapshot)]):
        store.put(key, data)
    return snapshot


def read_manifest(store: Store, snapshot: str) -> list[Entry]:
    key = manifest_key(snapshot)
    return parse_manifest(verified(key, store.get(key)))


def parse_manifest(data: bytes) -> list[Entry]:
    try:
        manifest = json.loads(data)
        if manifest["format"] > FORMAT:
            raise Damaged("a newer hybridrun wrote this snapshot; upgrade to read it")
        entries = [
            Entry(path, Kind(kind), mode, size, mtime, target, tuple(Span(*s) for s in spans))
            for path, kind, mode, size, mtime, target, spans in manifest["entries"]
        ]
        for entry in entries:
            if not is_inside(entry.path):
                raise ValueError(f"{entry.path!r} is outside its folder")
            if not all(re.fullmatch("[0-9a-f]{64}", span.object) for span in entry.spans):
                raise ValueError(f"{entry.path!r} names no object")
    except (ValueError, TypeError, KeyError) as error:
        raise Damaged(f"a snapshot's manifest is unusable: {error}") from error
    return entries


def object_keys(entries: list[Entry]) -> list[str]:
    names = dict.fromkeys(span.object for entry in entries for span in entry.spans)
    return [object_key(name) for name in names]
