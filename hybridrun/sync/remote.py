"""Using a store or a source over a connection: the clients, and the servers' handlers.

The store's requests must not change, because a newer client may talk to an older scheduler.
"""

import contextlib
import itertools
import json
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

from hybridrun.model.errors import Error
from hybridrun.sync.manifest import Entry, Kind, is_inside
from hybridrun.sync.source import Changed, Slice, Source
from hybridrun.sync.store import CONTENT_KEY, Missing, Store, verified
from hybridrun.wire.calls import RpcClient

_KEYS_AT_ONCE = 50_000
_MAX_READ = 32 << 20


class RemoteStore:
    def __init__(self, client: RpcClient, *, is_held: bool = False) -> None:
        self._client = client
        self._is_held = is_held

    @contextlib.contextmanager
    def writing(self) -> Iterator["RemoteStore"]:
        """Hold the store. Writing to the store that this yields takes no second hold."""
        if self._is_held:
            yield self
            return
        self._client.call("hold")
        try:
            yield RemoteStore(self._client, is_held=True)
        finally:
            with contextlib.suppress(OSError):  # A broken connection releases the hold too.
                self._client.call("release")

    def missing(self, keys: Iterable[str]) -> list[str]:
        absent, remaining = [], iter(keys)
        while batch := " ".join(itertools.islice(remaining, _KEYS_AT_ONCE)):
            absent += self._client.call("missing", batch.encode()).decode().split()
        return absent

    def put(self, key: str, data: bytes) -> None:
        self._client.call(f"put {key}", data)

    def get(self, key: str) -> bytes:
        if data := self._client.call(f"get {key}"):  # No object or manifest is empty.
            return data
        raise Missing(f"{key} is missing", key)


class RemoteSource:
    def __init__(self, client: RpcClient, name: str) -> None:
        self._client = client
        self._name = name

    def __str__(self) -> str:
        return self._name

    def entries(self) -> list[Entry]:
        return [_entry(row) for row in json.loads(self._client.call("list"))]

    def read(self, slices: Sequence[Slice]) -> list[bytes]:
        reply = self._client.call("read", json.dumps(slices).encode())
        if not reply:
            raise Changed(f"a file of {self._name}")
        ends = list(itertools.accumulate(piece.length for piece in slices))
        return [reply[start:end] for start, end in zip([0, *ends], ends, strict=False)]


@contextlib.contextmanager
def store_answers(store: Store) -> Iterator[Callable[[str, bytes], bytes]]:
    """Yield the handler. A client names content only by hash, so it cannot overwrite or escape."""
    view, hold, holders = store, contextlib.ExitStack(), 0
    counting = threading.Lock()

    def count_holders(change: int) -> None:
        """The client's threads share one hold, which lasts until the last of them releases it."""
        nonlocal view, holders
        with counting:
            before, holders = holders, max(0, holders + change)
            if not holders:
                view = store
                hold.close()
            elif not before:
                view = hold.enter_context(store.writing())

    def answer(request: str, body: bytes) -> bytes:
        match request.split():
            case ["hold"]:
                count_holders(+1)
            case ["release"]:
                count_holders(-1)
            case ["missing"]:
                keys = map(_checked, body.decode(errors="replace").split())
                return " ".join(view.missing(keys)).encode()
            case ["put", key]:
                view.put(_checked(key), verified(key, body))
            case ["get", key]:
                with contextlib.suppress(Missing):
                    return view.get(_checked(key))
            case _:
                raise Error(f"unknown request {request[:40]!r}")
        return b""

    with hold:
        yield answer


def source_answers(source: Source) -> Callable[[str, bytes], bytes]:
    def answer(request: str, body: bytes) -> bytes:
        if request == "list":
            return json.dumps(source.entries(), separators=(",", ":")).encode()
        slices = [Slice(_entry(row), offset, length) for row, offset, length in json.loads(body)]
        if sum(piece.length for piece in slices) > _MAX_READ:
            raise Error("too much is asked for at once")
        try:
            return b"".join(source.read(slices))
        except Changed:
            return b""

    return answer


def _entry(row: list[object]) -> Entry:
    entry = Entry._make([row[0], Kind(row[1]), *row[2:6], (), *row[7:]])
    if not is_inside(entry.path):
        raise Error(f"{entry.path!r} is outside its folder")
    return entry


def _checked(key: str) -> str:
    if not CONTENT_KEY.fullmatch(key):
        raise Error(f"{key[:40]!r} is not a key")
    return key
