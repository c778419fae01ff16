"""A store at the far end of a connection, and the far end itself."""

import re
import threading
from collections.abc import Iterable
from typing import NoReturn

from hybridrun.model.errors import Error
from hybridrun.sync.store import Missing, Store, verified
from hybridrun.wire import frames

_CONTENT_KEY = re.compile(r"(objects/[0-9a-f]{2}|snapshots)/[0-9a-f]{64}")


class RemoteStore:
    def __init__(self, stream: frames.Stream) -> None:
        self.closed = False
        self._stream = stream
        self._turn = threading.Lock()

    def missing(self, keys: Iterable[str]) -> list[str]:
        return self._ask("missing", " ".join(keys).encode()).decode().split()

    def put(self, key: str, data: bytes) -> None:
        self._ask(f"put {key}", data)

    def get(self, key: str) -> bytes:
        return self._ask(f"get {key}")

    def close(self) -> None:
        self.closed = True
        self._stream.close()

    def _ask(self, request: str, body: bytes = b"") -> bytes:
        with self._turn:
            try:
                frames.send(self._stream, request, body)
                verdict, reply = frames.receive(self._stream)
            except OSError:
                self.close()  # Or the next request could be given this one's reply.
                raise
        if verdict == "ok":
            return reply
        raise (Missing if verdict == "missing" else OSError)(reply.decode(errors="replace"))


def serve_store(stream: frames.Stream, store: Store) -> NoReturn:
    """Answer until the connection ends, with an OSError.

    The peer can name only content by its hash, so it can neither leave the store nor alter it.
    """
    while True:
        request, body = frames.receive(stream)
        try:
            verdict, reply = "ok", _answer(store, request, body)
        except (OSError, Error) as error:
            verdict = "missing" if isinstance(error, Missing) else "error"
            reply = str(error).encode(errors="replace")
        frames.send(stream, verdict, reply)


def _answer(store: Store, request: str, body: bytes) -> bytes:
    match request.split():
        case ["missing"]:
            keys = map(_checked, body.decode(errors="replace").split())
            return " ".join(store.missing(keys)).encode()
        case ["put", key]:
            store.put(_checked(key), verified(key, body))
            return b""
        case ["get", key]:
            return store.get(_checked(key))
    raise Error(f"unknown request {request[:40]!r}")


def _checked(key: str) -> str:
    if not _CONTENT_KEY.fullmatch(key):
        raise Error(f"{key[:40]!r} is not a key")
    return key
