"""A session with a command or a port, in frames.

`in` and `size` go to it, and an empty `in` ends its input. `out` and `err` come back, and last
`exit` with a status, or `error` with a reason.
"""

import contextlib
import threading

from hybridrun.wire.frames import Stream

CHUNK = 1 << 16


def splice(one: Stream, other: Stream) -> None:
    """Pass bytes both ways, until either side closes."""
    over = threading.Event()

    def copy(source: Stream, destination: Stream) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(CHUNK):
                destination.sendall(data)
        over.set()

    for ends in ((one, other), (other, one)):
        ends[0].settimeout(None)
        threading.Thread(target=copy, args=ends, daemon=True).start()
    over.wait()
