"""Where an agent gets snapshots from, and where it leaves them."""

import errno
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hybridrun.agent.cache import Cache
from hybridrun.sync.capture import capture
from hybridrun.sync.folder import FolderStore
from hybridrun.sync.manifest import Entry, size_of
from hybridrun.sync.meter import Meter
from hybridrun.sync.push import Index, push
from hybridrun.sync.restore import remove_tree
from hybridrun.sync.source import FolderSource, Source
from hybridrun.sync.store import Store
from hybridrun.sync.transfer import transfer
from hybridrun.wire import codec
from hybridrun.wire.messages import Order, Remains

_ASSUMED_UPLOAD_RATE = 50e6
_LARGE_ENOUGH_TO_TIME = 32 << 20


@dataclass(frozen=True)
class Cloud:
    bucket: Store
    source: Callable[[str], Source]


class Depot:
    """A workstation has only its cache, which the scheduler fills and reads. An instance also
    has the bucket, and nothing counts as saved until it is there.
    """

    def __init__(self, folder: Path, cloud: Cloud | None) -> None:
        self.cache = Cache(folder)
        self.folder = folder
        self._cloud = cloud
        self._rate = _ASSUMED_UPLOAD_RATE
        for left_behind in folder.glob("outgoing-*"):
            remove_tree(left_behind)

    def fetch(self, snapshot: str, meter: Meter) -> None:
        if self._cloud:
            transfer(snapshot, self._cloud.bucket, self.cache.store, meter)

    def read_in_place(self, url: str, meter: Meter) -> str:
        assert self._cloud is not None
        index = Index(self.folder / "indexes", url, "")
        return push(self._cloud.source(url), self.cache.store, index, meter).name

    def save(
        self, root: Path, entries: list[Entry], check: Callable[[], None] = lambda: None
    ) -> str:
        """Copy, make sure that the copy is of one version, and upload. Raises Changed."""

        def copy_to(store: Store) -> str:
            source = FolderSource(root, guarded=True)
            with source.pinned(entries):
                snapshot = capture(source, entries, store).name
            check()
            return snapshot

        if self._cloud is None:
            return copy_to(self.cache.store)
        began = time.monotonic()
        try:  # The copy goes once it is in the bucket, or a long job would fill the disk.
            with tempfile.TemporaryDirectory(dir=self.folder, prefix="outgoing-") as folder:
                snapshot = copy_to(copy := FolderStore(Path(folder), durable=False))
                transfer(snapshot, copy, self._cloud.bucket)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            return copy_to(self._cloud.bucket)
        if (size := size_of(entries)) > _LARGE_ENOUGH_TO_TIME:
            self._rate = size / (time.monotonic() - began)
        return snapshot

    def seconds_to_save(self, size: int) -> float:
        return 5 + 1.5 * size / self._rate

    @property
    def is_transient(self) -> bool:
        """Whether this machine's disk may be gone before the scheduler has read it."""
        return self._cloud is not None

    def leave_remains(self, order: Order, remains: Remains) -> None:
        if self._cloud:
            key = Remains.key(order.job, order.attempt, order.node_rank)
            self._cloud.bucket.put(key, codec.encode(remains))
