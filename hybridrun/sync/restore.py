"""Turning a snapshot back into files."""

import functools
import os
from collections.abc import Callable
from pathlib import Path

from hybridrun.model.errors import Error
from hybridrun.sync.manifest import Entry, Kind, read_manifest
from hybridrun.sync.store import Store, object_key, verified


def restore(store: Store, snapshot: str, root: Path, *, read_only: bool = False) -> list[Entry]:
    """Lay a snapshot over a folder. Each file appears whole, and none is written through a link."""

    @functools.lru_cache(maxsize=2)  # A pack, and a piece of a large file that lies within it.
    def fetch(name: str) -> bytes:
        return verified(object_key(name), store.get(object_key(name)))

    @functools.cache
    def make_folder(path: Path) -> None:
        if path != root:
            make_folder(path.parent)
            if path.is_symlink() or (path.exists() and not path.is_dir()):
                raise Error(f"{path} is a link or a file where a folder belongs; move it away")
            path.mkdir(exist_ok=True)

    entries = read_manifest(store, snapshot)
    root.mkdir(parents=True, exist_ok=True)
    for entry in entries:
        path = root / entry.path
        if entry.kind is Kind.FOLDER:
            make_folder(path)
            path.chmod(entry.mode & 0o777 | 0o700)  # We must be able to fill it, and to remove it.
        else:
            make_folder(path.parent)
            _write(path, entry, fetch, 0o555 if read_only else 0o777)
    return entries


def _write(path: Path, entry: Entry, fetch: Callable[[str], bytes], allowed: int) -> None:
    temporary = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        if entry.kind is Kind.LINK:
            temporary.symlink_to(entry.target)
        else:
            with temporary.open("xb") as file:
                for name, offset, length in entry.spans:
                    file.write(memoryview(fetch(name))[offset : offset + length])
            temporary.chmod(entry.mode & allowed)
            os.utime(temporary, ns=(entry.mtime_ns, entry.mtime_ns))
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
