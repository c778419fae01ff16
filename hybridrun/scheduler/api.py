"""HTTP and JSON on a Unix socket. The caller is whoever the kernel says it is."""

import contextlib
import json
import logging
import os
import pwd
import socket
import socketserver
import struct
import threading
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import TypeVar

from hybridrun.model.errors import BadInput, Error
from hybridrun.model.spec import Submission
from hybridrun.scheduler.feed import Feed
from hybridrun.scheduler.janitor import Janitor
from hybridrun.scheduler.library import Library
from hybridrun.scheduler.service import Service
from hybridrun.sync.remote import store_answers
from hybridrun.sync.store import Store
from hybridrun.wire import calls, codec
from hybridrun.wire.replies import SchedulerReply
from hybridrun.wire.requests import LogRequest, NameRequest, ResumeRequest

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_REQUEST = 2 << 20


@dataclass(frozen=True)
class Desks:
    """Those who answer."""

    service: Service
    store: Store
    feed: Feed
    library: Library
    janitor: Janitor


class Api(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, path: Path, desks: Desks) -> None:
        self.path = path
        self.desks = desks
        path.unlink(missing_ok=True)
        super().__init__(str(path), _Handler, bind_and_activate=False)
        self.server_bind()
        path.chmod(0o600)
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=(3600,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: Api
    timeout = 60

    def do_GET(self) -> None:
        if self.path == "/feed":
            self._stream()
        else:
            self._answer()

    def do_POST(self) -> None:
        self._answer()

    def do_CONNECT(self) -> None:
        """From here on, the connection is a store's."""
        with contextlib.suppress(OSError), store_answers(self.server.desks.store) as answer:
            self.connection.settimeout(None)
            self.connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            calls.serve(self.connection, answer)

    def log_message(self, *_: object) -> None:
        pass

    def _stream(self) -> None:
        """A line of JSON for each change, until the client goes."""
        with contextlib.suppress(OSError):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            for changes in self.server.desks.feed.follow():
                self.wfile.write(json.dumps(changes, separators=(",", ":")).encode() + b"\n")

    def _answer(self) -> None:
        try:
            status, reply = HTTPStatus.OK, self._route()
        except BadInput as error:
            status, reply = HTTPStatus.BAD_REQUEST, {"error": str(error)}
        except Exception as error:
            if not isinstance(error, Error | OSError):
                log.exception("%s %s", self.command, self.path)
            status, reply = HTTPStatus.INTERNAL_SERVER_ERROR, {"error": str(error) or repr(error)}
        body = json.dumps(reply).encode()
        with contextlib.suppress(OSError):  # The client has gone.
            self.send_response_only(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def _route(self) -> object:
        service, library = self.server.desks.service, self.server.desks.library
        words = self.path.strip("/").split("/")
        match self.command, *(int(word) if word.isdecimal() else word for word in words):
            case "GET", "scheduler":
                return SchedulerReply(pid=os.getpid(), socket=str(self.server.path))
            case "GET", "machines":
                return service.machines()
            case "GET", "jobs" | "jobs?all":
                return service.jobs(include_ended=self.path.endswith("?all"))
            case "POST", "admit":
                service.admit(self._body(Submission))
                return {}
            case "POST", "dry-run":
                return service.dry_run(self._caller(), self._body(Submission))
            case "POST", "loads":
                return self.server.desks.feed.gauges.history(self._body(list[str]))
            case "POST", "scan":
                self.server.desks.feed.scans.run(self._body(dict[str, str]))
                return {}
            case "GET", "data":
                return service.data()
            case "POST", "data":
                library.name(self._caller(), self._body(NameRequest))
                return {}
            case "POST", "data", "stage" | "remove" as verb:
                (library.stage if verb == "stage" else library.remove)(self._body(str))
                return {}
            case "POST", "data", "gc":
                service.look_around()
                return self.server.desks.janitor.collect(dry_run=self._body(bool))
            case "GET", "offers":
                return service.offers()
            case "GET", "cost", "job" | "user" | "month" as by, int(month):
                return service.cost(by, month or None)
            case "GET", "only-in-bucket":
                return service.only_in_bucket()
            case "POST", "reconsider-cloud":
                service.reconsider_cloud()
                return {}
            case "POST", "jobs":
                return service.submit(self._caller(), self._body(Submission))
            case "GET", "jobs", int(job):
                return service.job(job)
            case "GET", "jobs", int(job), "wait":
                return service.wait(job)
            case "POST", "jobs", int(job), "cancel":
                return service.cancel(job)
            case "POST", "jobs", int(job), "results":
                return service.results(job, self._body(list[str]))
            case "POST", "jobs", int(job), "collected", int(attempts):
                service.collected(job, attempts)
                return {}
            case "POST", "jobs", int(job), "remove":
                service.remove_files(job)
                return {}
            case "GET", "jobs", int(job), "submission":
                return json.loads(codec.encode(service.submission(job)))
            case "POST", "jobs", int(job), "resume":
                return service.resume(job, self._body(ResumeRequest))
            case "POST", "jobs", int(job), "burst":
                return service.burst(job)
            case "POST", "jobs", int(job), "log" | "metrics" as stream:
                request = self._body(LogRequest)
                return service.log(job, stream, request.cursor, request.seen)
        raise BadInput(
            f"the running scheduler does not know {self.command} {self.path[:80]}; "
            "after an upgrade, run 'hybridrun scheduler stop'"
        )

    def _body(self, kind: type[T]) -> T:
        size = self.headers.get("Content-Length", "")
        if not size.isdecimal() or int(size) > MAX_REQUEST:
            raise BadInput(f"a request is limited to {MAX_REQUEST >> 20} MiB; move text to files")
        try:
            return codec.decode(self.rfile.read(int(size)), kind)
        except ValueError as error:
            raise BadInput(str(error)) from None

    def _caller(self) -> str:
        credentials = self.connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        uid = struct.unpack("iII", credentials)[1]
        try:
            return pwd.getpwuid(uid).pw_name
        except KeyError:
            return str(uid)
