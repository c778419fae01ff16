"""Stores in memory, with real manifests. A folder is a dictionary from paths to short texts."""

import contextlib
import functools

from hybridrun.sync.layers import assembled
from hybridrun.sync.manifest import Entry, Kind, parse_manifest, write_manifest
from hybridrun.sync.store import SNAPSHOTS, Missing, manifest_key

_parsed = functools.lru_cache(1000)(parse_manifest)


class MemoryStore:
    def __init__(self, agenda):
        self._agenda = agenda
        self.contents, self._written_at = {}, {}

    def writing(self):
        return contextlib.nullcontext(self)

    def missing(self, keys):
        return [key for key in keys if key not in self.contents]

    def get(self, key):
        if key not in self.contents:
            raise Missing(f"{key} is missing", key)
        return self.contents[key]

    def put(self, key, data):
        self.contents[key], self._written_at[key] = data, self._agenda.now

    def delete(self, keys):
        for key in list(keys):
            self.contents.pop(key, None)

    def collect(self, wanted, grace):
        """Delete the snapshots that are neither wanted nor young."""
        kept, young = set(map(manifest_key, wanted)), self._agenda.now - grace
        snapshots = (key for key in self.contents if key.startswith(SNAPSHOTS))
        self.delete(key for key in snapshots if key not in kept and self._written_at[key] < young)


class Access:
    """A store as a program reaches it. `check` may raise an OSError before any call."""

    def __init__(self, store, check):
        self._store, self._check = store, check

    def writing(self):
        return contextlib.nullcontext(self)

    def missing(self, keys):
        self._check(is_write=False)
        return self._store.missing(keys)

    def get(self, key):
        self._check(is_write=False)
        return self._store.get(key)

    def put(self, key, data):
        self._check(is_write=True)
        self._store.put(key, data)

    def delete(self, keys):
        self._check(is_write=False)
        self._store.delete(keys)


def write_snapshot(store, files):
    """A file's text is kept in the manifest as a link's target, so no objects are needed."""
    entries = [Entry(path, Kind.LINK, target=text) for path, text in sorted(files.items())]
    return write_manifest(store, entries)


def read_entries(store, snapshot):
    return _parsed(store.get(manifest_key(snapshot)))


def files_of(entries):
    return {entry.path: entry.target for entry in entries if entry.kind is Kind.LINK}


def restore(layers, read, node=0):
    return files_of(assembled(((layer, read(layer.snapshot)) for layer in layers), node))
