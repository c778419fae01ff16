"""A store in a folder."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from hybridrun.sync.files import descriptor, try_flock, write_atomically
from hybridrun.sync.store import Busy, Missing, Store, Stored


class FolderStore:
    """Writers share a lock that the collector takes alone. A killed process loses its lock."""

    def __init__(self, root: Path, *, durable: bool = True) -> None:
        self._root = root
        self._durable = durable

    def __str__(self) -> str:
        return str(self._root)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Store]:
        with self._lock() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield self

    def missing(self, keys: Iterable[str]) -> list[str]:
        return [key for key in keys if not os.path.exists(f"{self._root}/{key}")]

    def put(self, key: str, data: bytes) -> None:
        path = self._root / key
        with contextlib.suppress(OSError):
            # Each job's delivery puts its manifests again. The new time renews their grace period.
            if path.read_bytes() == data:
                os.utime(path)
                return
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data, 0o666, durable=self._durable)

    def get(self, key: str) -> bytes:
        try:
            return (self._root / key).read_bytes()
        except FileNotFoundError:
            raise Missing(f"{key} is missing from {self._root}", key) from None

    def listing(self, prefix: str) -> list[Stored]:
        found = []
        for parent, _, names in os.walk(self._root / prefix.rpartition("/")[0]):
            folder = Path(parent).relative_to(self._root)
            for key in (str(folder / name) for name in names):
                with contextlib.suppress(FileNotFoundError):
                    status = (self._root / key).stat()
                    found.append(Stored(key, status.st_size, status.st_mtime))
        return [stored for stored in found if stored.key.startswith(prefix)]

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self._root / key).unlink(missing_ok=True)

    def pinned(self) -> Collection[str]:
        return ()

    @contextlib.contextmanager
    def collecting(self, doomed: Collection[str], timeout: float) -> Iterator[Callable[[], None]]:
        with self._lock() as lock:
            deadline = time.monotonic() + timeout
            while not try_flock(lock):
                if time.monotonic() > deadline:
                    raise Busy(self)
                time.sleep(0.02)
            yield lambda: None

    def _lock(self) -> contextlib.AbstractContextManager[int]:
        self._root.mkdir(parents=True, exist_ok=True)
        return descriptor(self._root / "lock", os.O_RDWR | os.O_CREAT, 0o666)
