import contextlib
import os
import random
import socket
import threading

import pytest

from hybridrun.model.errors import BadInput, Error
from hybridrun.sync import pieces
from hybridrun.sync.folder import FolderStore
from hybridrun.sync.ignore import Ignored
from hybridrun.sync.manifest import Entry, Kind, read_manifest, write_manifest
from hybridrun.sync.meter import Meter
from hybridrun.sync.patterns import included
from hybridrun.sync.push import Index, push
from hybridrun.sync.remote import RemoteStore, store_answers
from hybridrun.sync.restore import restore
from hybridrun.sync.scan import scan
from hybridrun.sync.source import FolderSource, SizeLimits
from hybridrun.sync.store import Damaged, Missing, digest, object_key
from hybridrun.sync.transfer import has, transfer
from hybridrun.wire.calls import RpcClient, serve
from tests.support.folders import contents, restored, write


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


def snapshot_of(root, store):
    return push(FolderSource(root), store).name


def test_a_folder_comes_back_exactly_through_another_store(source, store, tmp_path):
    big = random.Random(0).randbytes(pieces.PIECE + 5)
    write(source, {"big": big, "a/b/c": b"c", "a.b": b"", "sp ace\n\"é'": b"x", "\udcff": b"raw"})
    (source / "empty").mkdir()
    (source / "a/link").symlink_to("b/c")
    (source / "a/b/c").chmod(0o751)
    snapshot, other = snapshot_of(source, store), FolderStore(tmp_path / "other")
    transfer(snapshot, store, other)
    assert restored(other, snapshot, tmp_path / "copy") == contents(source)


@pytest.mark.parametrize("umask", [0o000, 0o022, 0o077])
def test_modes_come_back_whatever_the_umask(store, tmp_path, umask):
    modes = {f"{mode:o}.{n}": mode for mode in (0o600, 0o644, 0o777, 0o444) for n in range(2)}
    entries = [Entry(name, Kind.FILE, mode) for name, mode in modes.items()]
    before = os.umask(umask)
    try:
        restore(store, entries, tmp_path / "copy")
    finally:
        os.umask(before)
    assert {entry.path: entry.mode for entry in scan(tmp_path / "copy")} == modes


def test_small_files_are_packed_and_a_second_push_sends_only_the_change(source, store, tmp_path):
    def moved():
        push(FolderSource(source), store, Index(tmp_path / "index", source, store), m := Meter())
        return m.moved

    dice = random.Random(0)
    write(source, {f"{number:04}": dice.randbytes(20_000) for number in range(2000)})
    assert moved() == 2000 * 20_000
    assert len(store.sizes) < 30
    assert moved() == 0
    write(source, {"0500-new": b"one more", "1999": b"changed"})
    (source / "0001").rename(source / "renamed")
    assert moved() == len("one morechanged")


def test_a_change_that_keeps_size_and_time_is_noticed(source, store, tmp_path, monkeypatch):
    monkeypatch.setattr("hybridrun.sync.scan._CLOCK_TICK_NS", -(10**9))
    for content in (b"one", b"two"):
        write(source, {"file": content})
        os.utime(source / "file", (1, 1))
        index = Index(tmp_path / "index", source, store)
        snapshot = push(FolderSource(source), store, index).name
        assert restored(store, snapshot, tmp_path / "copy") == contents(source)


def test_a_pull_resumes_within_a_large_file_and_fetches_nothing_that_it_has(
    source, store, tmp_path
):
    def give_up(meter):
        if meter.done >= 2 * pieces.PIECE:
            raise OSError("the link went down")

    write(source, {"big": random.Random(0).randbytes(4 * pieces.PIECE), "small": b"s"})
    entries, copy = push(FolderSource(source), store).entries, tmp_path / "copy"
    with pytest.raises(OSError, match="link went down"):
        restore(store, entries, copy, Meter(give_up))
    assert not (copy / "big").exists()

    restore(store, entries, copy, meter := Meter())
    assert meter.moved <= 2 * pieces.PIECE
    assert contents(copy) == contents(source)


def test_nothing_is_written_through_a_link_that_is_already_there(source, store, tmp_path):
    write(source, {"a/file": b"new", "b": b"new"})
    write(tmp_path, {"outside/b": b"old"})
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy/a").symlink_to("../outside")
    (tmp_path / "copy/b").symlink_to("../outside/b")
    before, snapshot = contents(tmp_path / "outside"), snapshot_of(source, store)
    with pytest.raises(Error, match="is a link or a file where a folder belongs"):
        restored(store, snapshot, tmp_path / "copy")
    (tmp_path / "copy/a").unlink()
    assert restored(store, snapshot, tmp_path / "copy") == contents(source)
    assert contents(tmp_path / "outside") == before


@pytest.mark.parametrize(
    ("limits", "message"),
    [(SizeLimits(2, 99, "mend"), "over 2 files"), (SizeLimits(99, 5, "mend"), "over 5 B")],
)
def test_a_folder_past_a_limit_is_refused_before_it_is_all_listed(source, limits, message):
    write(source, {str(number): b"xx" for number in range(50)})
    seen = []
    with pytest.raises(BadInput, match=f"{message} to send; mend"):
        FolderSource(source, seen.append, limits).entries()
    assert len(seen) == 3


@pytest.mark.parametrize(
    ("pattern", "paths"),
    [
        ("*.png", ["a", "a/b.png", "c.png"]),
        ("./*.png", ["c.png"]),
        ("a/", ["a", "a/b.png", "a/d"]),
        ("none", []),
    ],
)
def test_include_patterns(source, pattern, paths):
    write(source, dict.fromkeys(["a/b.png", "a/d", "c.png"], b""))
    assert [entry.path for entry in included(list(scan(source)), [pattern])] == paths


def test_a_broken_transfer_is_not_listed_and_resumes(source, store, tmp_path):
    write(source, {str(n): bytes([n]) * (pieces.SMALL + 1) for n in range(4)})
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
        restored(store, snapshot, tmp_path / "copy")
    with pytest.raises(Damaged):
        transfer(snapshot, store, FolderStore(tmp_path / "other"))
    assert os.listdir(tmp_path / "copy") == []


@pytest.mark.parametrize(
    "entries",
    [
        [Entry("../outside", Kind.FILE)],
        [Entry("/outside", Kind.FILE)],
        [Entry("a/../../outside", Kind.FILE)],
        [Entry("link", Kind.LINK, target=".."), Entry("link/outside", Kind.FILE)],
    ],
)
def test_a_manifest_cannot_write_outside_its_folder(store, entries):
    with pytest.raises(Damaged, match="unusable"):
        read_manifest(store, write_manifest(store, entries))


def test_a_remote_store_serves_only_content_by_its_hash(store):
    def answer():
        with theirs, contextlib.suppress(OSError), store_answers(store) as answers:
            serve(theirs, answers)

    ours, theirs = socket.socketpair()
    threading.Thread(target=answer, daemon=True).start()
    with ours:
        remote = RemoteStore(RpcClient(ours))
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


def test_our_line_for_a_file_brings_it_back_whatever_ignored_it(source):
    names = ["data/.gitkeep", "data/a", "data/b", "sub/a.csv", "sub/b.csv", "job-1-code/a.py"]
    write(source, dict.fromkeys([*names, "back/a", "back/a.log"], b""))
    write(source, {".gitignore": b"data/\nback/\n*.log\n", "sub/.gitignore": b"*.csv\n"})
    write(source, {".hybridrunignore": b"!/data/a\n!/sub/a.csv\n!/back/\n"})

    ignored = Ignored(source, tracked=["data/.gitkeep"])
    kept = {entry.path for entry in scan(source, ignored) if entry.kind is Kind.FILE}
    assert {path for path in kept if "ignore" not in path} == {
        "data/.gitkeep",
        "data/a",
        "sub/a.csv",
        "back/a",
    }
    assert ignored.left_out == ["back/a.log", "data/b", "sub/b.csv"]


def test_putting_a_key_again_renews_its_time_and_mends_it_if_it_is_damaged(tmp_path):
    store, path = FolderStore(tmp_path), tmp_path / "key"
    store.put("key", b"whole")
    os.utime(path, (0, 0))
    inode = path.stat().st_ino
    store.put("key", b"whole")
    assert path.stat().st_ino == inode
    assert path.stat().st_mtime > 0

    path.write_bytes(b"whale")
    store.put("key", b"whole")
    assert store.get("key") == b"whole"
