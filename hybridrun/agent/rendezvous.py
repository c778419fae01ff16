"""The HTTP key-value store through which Horovod's ranks find each other.

Horovod cannot authenticate to it, so it listens on one address and answers only the job's nodes.
"""

import contextlib
import re
import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

MAX_VALUE = 1 << 20
MAX_KEYS = 100_000


def serve(port: int, addresses: list[str], joined_file: Path) -> socketserver.BaseServer:
    """Listen on the first address, in a thread. Ranks that arrive are added to the file."""
    values: dict[str, bytes] = {}

    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_GET(self) -> None:
            found = self.path in values
            self._reply(
                HTTPStatus.OK if found else HTTPStatus.NOT_FOUND, values.get(self.path, b"")
            )

        def do_PUT(self) -> None:
            size = self.headers.get("Content-Length", "")
            if not size.isdecimal() or int(size) > MAX_VALUE or len(values) >= MAX_KEYS:
                self._reply(HTTPStatus.BAD_REQUEST)
                return
            values[self.path] = self.rfile.read(int(size))
            if arrival := re.fullmatch(r"/global_?/(\d+)", self.path):
                with contextlib.suppress(OSError), joined_file.open("a") as file:
                    file.write(f"{arrival[1]}\n")
            self._reply(HTTPStatus.OK)

        def do_DELETE(self) -> None:
            self._reply(HTTPStatus.OK)

        def _reply(self, status: HTTPStatus, body: bytes = b"") -> None:
            self.send_response_only(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = True
        daemon_threads = True
        request_queue_size = 1024

        def verify_request(self, request: Any, client_address: Any) -> bool:
            return client_address[0] in (*addresses, "127.0.0.1")

    server = Server((addresses[0], port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
