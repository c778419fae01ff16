"""Where an agent gets snapshots from, and where it leaves them."""

import errno
import os
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from hybridrun.sync.capture import capture
from hybridrun.sync.manifest import Entry, read_manifest
from hybridrun.sync.restore import restore
from hybridrun.sync.store import FolderStore, Store
from hybridrun.sync.transfer import transfer
from hybridrun.wire import codec
from hybridrun.wire.messages import Order, Remains

_ASSUMED_UPLOAD_RATE = 50e6
_LARGE_ENOUGH_TO_TIME = 32 << 20


class Depot:
    """A workstation has only its cache, which the scheduler fills and reads. An instance also
    has the bucket, and nothing counts as saved until it is there.
    """

    def __init__(self, folder: Path, bucket: Store | None) -> None:
        self.cache = FolderStore(folder / "store")
        self._folder = folder
        self._datasets = folder / "data"
        self._bucket = bucket
        self._unpacking = threading.Lock()
        self._rate = _ASSUMED_UPLOAD_RATE

    def fetch(self, snapshot: str) -> None:
        if self._bucket:
            transfer(snapshot, self._bucket, self.cache, mend=True)

    def discard(self, key: str | None) -> None:
        """Drop what is damaged from the cache, so that it is sent again."""
        if key:
            self.cache.discard(key)

    def dataset(self, snapshot: str) -> Path:
        """A read-only folder, which all the jobs that use this snapshot share."""
        folder = self._datasets / snapshot
        with self._unpacking:
            entries = read_manifest(self.cache, snapshot)  # Many systems weed /var/tmp by age.
            if not (folder.exists() and all(os.path.lexists(folder / e.path) for e in entries)):
                restore(self.cache, snapshot, folder, read_only=True)
        return folder

    def save(self, root: Path, entries: list[Entry], unchanged: Callable[[], bool]) -> str | None:
        """Copy, check that the copy is of one version, and upload. None if it was not."""
        if self._bucket is None:
            snapshot = capture(root, entries, self.cache)
            return snapshot if unchanged() else None
        began = time.monotonic()
        try:  # The copy goes once it is in the bucket, or a long job would fill the disk.
            with tempfile.TemporaryDirectory(dir=self._folder, prefix="outgoing-") as folder:
                snapshot = capture(root, entries, copy := FolderStore(Path(folder)))
                if not unchanged():
                    return None
                transfer(snapshot, copy, self._bucket)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            snapshot = capture(root, entries, self._bucket)
            return snapshot if unchanged() else None
        if (size := sum(entry.size for entry in entries)) > _LARGE_ENOUGH_TO_TIME:
            self._rate = size / (time.monotonic() - began)
        return snapshot

    def seconds_to_save(self, size: int) -> float:
        return 5 + 1.5 * size / self._rate

    @property
    def is_transient(self) -> bool:
        """Whether this machine's disk may be gone before the scheduler has read it."""
        return self._bucket is not None

    def leave_remains(self, order: Order, remains: Remains) -> None:
        if self._bucket:
            key = Remains.key(order.job, order.attempt, order.node_rank)
            self._bucket.put(key, codec.encode(remains))
