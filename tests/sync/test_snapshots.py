import contextlib
import os
import random
import socket
import threading

import pytest

from hybridrun.model.errors import Error
from hybridrun.sync import capture as capturing
from hybridrun.sync.capture import capture
from hybridrun.sync.ignore import Ignored
from hybridrun.sync.manifest import Entry, Kind, write_manifest
from hybridrun.sync.remote import RemoteStore, serve_store
from hybridrun.sync.restore import restore
from hybridrun.sync.scan import scan
from hybridrun.sync.store import Damaged, FolderStore, Missing, digest, object_key
from hybridrun.sync.transfer import has, transfer


class CountingStore(FolderStore):
    def __init__(self, root, fail_after=None):
        super().__init__(root)
        self.sizes = []
        self.fail_after = fail_after

    def put(self, key, data):
        if len(self.sizes) == self.fail_after:
            raise OSError("the link went down")
        self.sizes.append(len(data))
        super().put(key, data)


@pytest.fixture
def store(tmp_path):
    return CountingStore(tmp_path / "store")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def snapshot_of(root, store):
    return capture(root, scan(root), store)


def contents(root):
    return [(e, (root / e.path).read_bytes() if e.kind is Kind.FILE else None) for e in scan(root)]


def test_a_folder_comes_back_exactly_through_another_store(source, store, tmp_path):
    big = random.Random(0).randbytes(capturing.PIECE + 5)
    write(source, {"big": big, "a/b/c": b"c", "a.b": b"", "sp ace\n\"é'": b"x", "\udcff": b"raw"})
    (source / "empty").mkdir()
    (source / "a/link").symlink_to("b/c")
    (source / "a/b/c").chmod(0o751)
    snapshot, other = snapshot_of(source, store), FolderStore(tmp_path / "other")
    transfer(snapshot, store, other)
    restore(other, snapshot, tmp_path / "copy")
    assert contents(tmp_path / "copy") == contents(source)


def test_small_files_are_packed_and_a_change_sends_little(source, store):
    dice = random.Random(0)
    write(source, {f"{number:04}": dice.randbytes(20_000) for number in range(2000)})
    snapshot_of(source, store)
    assert len(store.sizes) < 30

    store.sizes.clear()
    snapshot_of(source, store)
    assert store.sizes == []
    write(source, {"0500-new": b"one more"})
    snapshot_of(source, store)
    assert sum(store.sizes) < 20_000 * 2000 / 3


def test_a_broken_transfer_is_not_listed_and_resumes(source, store, tmp_path):
    write(source, {str(n): bytes([n]) * (capturing.SMALL + 1) for n in range(4)})
    snapshot, other = snapshot_of(source, store), CountingStore(tmp_path / "other", fail_after=0)
    with pytest.raises(OSError, match="link went down"):
        transfer(snapshot, store, other)
    other.fail_after = 4  # All the objects, but not the manifest.
    with pytest.raises(OSError, match="link went down"):
        transfer(snapshot, store, other)
    assert not has(other, snapshot)

    other.fail_after = None
    transfer(snapshot, store, other)
    assert has(other, snapshot)
    assert len(other.sizes) == 5


def test_a_damaged_object_is_neither_restored_nor_passed_on(source, store, tmp_path):
    write(source, {"weights": b"good"})
    snapshot = snapshot_of(source, store)
    store.put(object_key(digest(b"good")), b"evil")
    with pytest.raises(Damaged):
        restore(store, snapshot, tmp_path / "copy")
    with pytest.raises(Damaged):
        transfer(snapshot, store, FolderStore(tmp_path / "other"))
    assert os.listdir(tmp_path / "copy") == []


@pytest.mark.parametrize(
    "entries",
    [
        [Entry("../outside", Kind.FILE)],
        [Entry("a/../../outside", Kind.FILE)],
        [Entry("link", Kind.LINK, target=".."), Entry("link/outside", Kind.FILE)],
    ],
)
def test_a_manifest_cannot_write_outside_its_folder(store, tmp_path, entries):
    with pytest.raises(Error):
        restore(store, write_manifest(store, entries), tmp_path / "copy")
    assert not (tmp_path / "outside").exists()


def test_a_remote_store_serves_only_content_by_its_hash(store):
    def serve():
        with theirs, contextlib.suppress(OSError):
            serve_store(theirs, store)

    ours, theirs = socket.socketpair()
    threading.Thread(target=serve, daemon=True).start()
    with contextlib.closing(RemoteStore(ours)) as remote:
        key = object_key(digest(b"data"))
        with pytest.raises(Missing):
            remote.get(key)
        with pytest.raises(OSError, match="does not match"):
            remote.put(key, b"other")
        with pytest.raises(OSError, match="not a key"):
            remote.get("../state.db")
        remote.put(key, b"data")
        assert (remote.get(key), remote.missing([key])) == (b"data", [])


def test_a_submission_leaves_out_what_git_would(source):
    names = ["a.py", "a.log", "keep.log", "big/x", "sub/y", "sub/z", "y", "secret", "top.tmp"]
    names += ["env/pyvenv.cfg", "__pycache__/a.pyc"]
    write(source / "project", dict.fromkeys(names, b""))
    write(source, {".git/HEAD": b"", ".gitignore": b"*.tmp\n"})
    rules = {".gitignore": b"*.log\r\n!keep.log\r\nbig/\r\n", "sub/.gitignore": b"/y\n"}
    write(source / "project", {**rules, ".hybridrunignore": b"secret\n"})

    entries = scan(source / "project", Ignored(source / "project"))
    kept = {entry.path for entry in entries if entry.kind is Kind.FILE}
    assert kept == {"a.py", "keep.log", "sub/z", "y", ".hybridrunignore", *rules}
