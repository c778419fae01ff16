"""The scheduler's store, as a client reaches it."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

from hybridrun.client.api import TRIES, Client
from hybridrun.model.errors import Error
from hybridrun.sync.remote import RemoteStore
from hybridrun.sync.store import Store
from hybridrun.wire.calls import Caller

T = TypeVar("T")

_ACCEPTED = b"HTTP/1.0 200 OK\r\n\r\n"


def with_store(client: Client, work: Callable[[Store], T]) -> T:
    """No garbage is collected meanwhile. If the scheduler restarts, so does the work."""
    for _ in range(TRIES):
        with contextlib.suppress(ConnectionError), client.connect() as connection:
            connection.sendall(b"CONNECT /store HTTP/1.0\r\n\r\n")
            if connection.recv(len(_ACCEPTED)) == _ACCEPTED:
                with RemoteStore(Caller(connection)).writing() as store:
                    return work(store)
    raise Error(f"the scheduler keeps failing; see {client.home.scheduler_log}")
