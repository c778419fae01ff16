"""Folders for the tests of snapshots."""

from hybridrun.sync.manifest import Kind, read_manifest
from hybridrun.sync.restore import restore
from hybridrun.sync.scan import scan


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def contents(root):
    return [(e, (root / e.path).read_bytes() if e.kind is Kind.FILE else None) for e in scan(root)]


def restored(store, snapshot, root):
    restore(store, read_manifest(store, snapshot), root)
    return contents(root)
