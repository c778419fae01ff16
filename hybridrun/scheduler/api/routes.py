"""The API's routes. Requests and replies are JSON over HTTP."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, TypeVar

from hybridrun.model.errors import BadInput, Error, Forbidden
from hybridrun.model.gpus import GpuRequest
from hybridrun.model.spec import Submission
from hybridrun.scheduler.api.admission import Admission
from hybridrun.scheduler.api.auth import Caller, identify
from hybridrun.scheduler.api.commands import Commands
from hybridrun.scheduler.api.feed import Feed
from hybridrun.scheduler.api.queries import Queries
from hybridrun.scheduler.api.workstations import WorkstationCommands
from hybridrun.scheduler.transfer.datasets import Datasets
from hybridrun.scheduler.transfer.gc import GarbageCollector
from hybridrun.sync.remote import store_answers
from hybridrun.sync.store import Store
from hybridrun.wire import calls, codec, requests
from hybridrun.wire.replies import SchedulerReply
from hybridrun.wire.session import splice

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_REQUEST = 2 << 20


@dataclass(frozen=True)
class Handlers:
    """The objects that answer requests."""

    queries: Queries
    admission: Admission
    commands: Commands
    workstations: WorkstationCommands
    store: Store
    feed: Feed
    datasets: Datasets
    collector: GarbageCollector


class _HandedOver(Exception):
    """The connection went on to carry something else, and that has ended."""


class Handler(BaseHTTPRequestHandler):
    timeout = 60

    def __init__(self, handlers: Handlers, *ends: Any) -> None:
        self._handlers = handlers
        with contextlib.suppress(OSError):  # The client has gone.
            super().__init__(*ends)

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        try:
            words = self.path.strip("/").split("/")
            path = [int(w) if re.fullmatch(r"\d{1,18}", w, re.ASCII) else w for w in words]
            caller = identify(self.connection, self._handlers.queries.team)
            status, reply = HTTPStatus.OK, self._route(caller, [self.command, *path])
            if self.command == "POST":
                self._handlers.queries.await_commit()
        except _HandedOver:
            return
        except BadInput as error:
            status, reply = HTTPStatus.BAD_REQUEST, {"error": str(error)}
        except Forbidden as error:
            status, reply = HTTPStatus.FORBIDDEN, {"error": str(error)}
        except Exception as error:
            if not isinstance(error, Error | OSError):
                log.exception("%s %s", self.command, self.path)
            status, reply = HTTPStatus.INTERNAL_SERVER_ERROR, {"error": str(error) or repr(error)}
        body = codec.encode(reply)
        self.wfile.write(b"HTTP/1.0 %d %s\r\n\r\n%s" % (status, status.phrase.encode(), body))

    do_POST = do_CONNECT = do_GET

    def _route(self, caller: Caller, request: list[Any]) -> object:
        handlers = self._handlers
        queries, admission, commands = handlers.queries, handlers.admission, handlers.commands
        match request:
            case "GET", "scheduler":
                return SchedulerReply(pid=os.getpid(), socket=self.connection.getsockname())
            case "GET", "feed":
                with self._handed_over():
                    for changes in handlers.feed.follow():
                        self.wfile.write(codec.encode(changes) + b"\n")
            case "CONNECT", "store":
                with store_answers(handlers.store) as answer, self._handed_over():
                    calls.serve(self.connection, answer)
            case "POST", "loads":
                return handlers.feed.gauges.history(self._body(list[str]))
            case "GET", "checks":
                return queries.checks()
            case "GET", "machines":
                return queries.machines()
            case "POST", "machines", "hold":
                return handlers.workstations.hold(caller, self._body(requests.HoldRequest))
            case "POST", "machines", "release":
                handlers.workstations.release(caller, self._body(requests.HoldRequest))
            case "POST", "machines", "drain":
                handlers.workstations.drain(caller, self._body(requests.HoldRequest))
            case "POST", "machines", "restore":
                handlers.workstations.restore(caller, self._body(requests.HoldRequest))
            case "GET", "jobs" | "jobs?all" as which:
                return queries.jobs(which.endswith("?all"))
            case "GET", "history":
                return queries.past_jobs()
            case "POST", "numbers":
                return list(queries.owners(caller, [self._body(str)]))
            case "POST", "summaries":
                return queries.summaries(list(queries.owners(caller, self._body(list[str]))))
            case "POST", "details":
                return queries.details(caller, queries.owners(caller, self._body(list[str])))
            # A scheduler of 0.1.0 refuses the second, where it would ignore the keys that it lacks.
            case ("POST", "admit") | ("POST", "admit", 2 | 3):
                return admission.warnings(admission.admit(caller, self._body(Submission)))
            case "POST", "dry-run":
                return admission.dry_run(caller, self._body(Submission))
            case "POST", "jobs":
                return admission.submit(caller, self._body(requests.SubmitRequest))
            case "POST", "cancel":
                return commands.cancel(caller, self._body(list[str]))
            case "POST", "priority":
                wanted = self._body(requests.PriorityRequest)
                commands.prioritise(caller, wanted.jobs, wanted.priority)
            case "GET", "jobs", int(job):
                return queries.details(caller, [job])[0]
            case "GET", "jobs", int(job), "wait":
                return queries.wait(caller, job)
            case method, "jobs", int(job), *rest:
                caller.require_owner(queries.find(job).user, f"job {job}")
                return self._route_for_owner(caller, job, [method, *rest])

            case "GET", "data" | "datasets" as which:
                return queries.data(with_results=which == "data")
            case "POST", "data":
                handlers.datasets.name(caller, self._body(requests.NameRequest))
            case "POST", "data", "stage":
                handlers.datasets.stage(caller, self._body(str))
            case "POST", "data", "remove":
                handlers.datasets.remove(caller, self._body(str))
            case "POST", "data", "check-stores":
                handlers.datasets.check_sites_stores()
            case "POST", "data", "gc":
                queries.await_first_contact()
                return handlers.collector.collect(dry_run=self._body(bool))

            case "GET", "offers":
                return queries.offers()
            case "POST", "offers", "why":
                return queries.why_one_wins(self._body(GpuRequest))
            case "GET", "cost", "job" | "user" | "month" as by, int(month):
                return queries.cost(by, month or None)
            case "GET", "usage", "both" | "user" | "month" as by, int(month):
                return queries.usage(by, month or None)
            case "GET", "metrics":
                return queries.metrics(handlers.feed.gauges.latest)
            case "POST", "only-in-store":
                return queries.only_in_store(self._body(str))
            case "POST", "reconsider-cloud":
                caller.require_admin("have the cloud tried again")
                queries.reconsider_cloud()
            case "POST", "scan":
                caller.require_admin("scan the cloud account")
                handlers.feed.scans.run(self._body(dict[str, str]))
            case _:
                raise self._unknown()
        return None

    def _route_for_owner(self, caller: Caller, job: int, request: list[Any]) -> object:
        handlers = self._handlers
        queries, admission, commands = handlers.queries, handlers.admission, handlers.commands
        match request:
            case "POST", "log" | "metrics" as stream:
                wanted = self._body(requests.LogRequest)
                return queries.log(job, stream, wanted.cursor, wanted.seen)
            case "GET", "outlook":
                return queries.outlook(job)
            case "POST", "results":
                return queries.results(job, self._body(list[str]))
            case "POST", "checkpoint":
                return queries.checkpoint(job, self._body(requests.CheckpointRequest))
            case "GET", "old-checkpoints":
                return queries.old_checkpoints(job)
            case "POST", "prune":
                commands.remove_old_checkpoints(job)
            case "POST", "collected", int(attempts):
                queries.collected(job, attempts)
            case "POST", "remove":
                commands.remove_files(job)
            case "GET", "submission":
                return admission.submission(job)
            case "GET", "copy":
                return admission.copy(job)
            case "POST", "resume":
                return admission.resume(caller, job, self._body(requests.SubmitRequest))
            case "GET", "burst-check":
                return queries.burst_check(job)
            case "POST", "release":
                commands.release_instances(job)
            case "POST", "pause":
                commands.pause(caller, job)
            case "POST", "continue":
                commands.go_on(caller, job)
            case "POST", "burst":
                commands.burst(job)
            case "CONNECT", int(node), "shell" | "port" as kind:
                target = self._body(int) if kind == "port" else self._body(requests.ShellRequest)
                with commands.enter(caller, job, node, target) as far, self._handed_over():
                    splice(self.connection, far)
            case "GET", "terminal":
                commands.require_terminal(job)
            case "CONNECT", "terminal":
                commands.require_terminal(job)
                with commands.enter(caller, job, 0, None) as far, self._handed_over():
                    splice(self.connection, far)
            case _:
                raise self._unknown()
        return None

    @contextlib.contextmanager
    def _handed_over(self) -> Iterator[None]:
        with contextlib.suppress(OSError):
            self.connection.settimeout(None)
            self.connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            yield
        raise _HandedOver

    def _unknown(self) -> BadInput:
        return BadInput(
            f"the running scheduler does not know {self.command} {self.path[:80]}; "
            "after an upgrade, run 'hybridrun scheduler stop', or else upgrade this command"
        )

    def _body(self, kind: type[T]) -> T:
        size = self.headers.get("Content-Length", "")
        if not re.fullmatch(r"\d{1,9}", size, re.ASCII) or int(size) > MAX_REQUEST:
            raise BadInput(f"a request is limited to {MAX_REQUEST >> 20} MiB; move text to files")
        try:
            return codec.decode(self.rfile.read(int(size)), kind)
        except ValueError as error:
            raise BadInput(str(error)) from None
