"""The scheduler's API. Every call may be repeated, so one that is cut off is simply made again."""

import contextlib
import json
import socket
import time
from collections.abc import Iterator
from typing import Any, cast

from hybridrun.client import daemon, remote
from hybridrun.config.home import Home
from hybridrun.model.errors import BadInput, Error, Forbidden
from hybridrun.wire import feed, replies

TRIES = 8


class Client:
    def __init__(
        self, home: Home | None = None, *, patient: bool = True, address: str | None = None
    ) -> None:
        """One that is not patient neither starts a scheduler nor waits for one."""
        self.home = home or Home.find()
        self.address = address or remote.address_of(self.home)
        self._patient = patient
        self._has_connected = False

    def scheduler(self) -> replies.SchedulerReply:
        return cast(replies.SchedulerReply, self.call("GET", "/scheduler"))

    def machines(self) -> list[replies.MachineReply]:
        return cast(list[replies.MachineReply], self.call("GET", "/machines"))

    def jobs(self, include_ended: bool) -> list[replies.JobSummary]:
        return cast(list[replies.JobSummary], self.call("GET", "/jobs" + "?all" * include_ended))

    def rows(self, include_ended: bool) -> list[replies.JobRow]:
        return cast(list[replies.JobRow], self.call("GET", "/rows" + "?all" * include_ended))

    def job(self, job: int) -> replies.JobReply:
        return cast(replies.JobReply, self.call("GET", f"/jobs/{job}"))

    def numbers(self, name: str) -> list[int]:
        """A job's own, or those of a sweep's jobs."""
        return [int(name)] if name.isdecimal() and len(name) < 19 else self.post("/numbers", name)

    def cancel(self, *jobs: int) -> None:
        self.post("/cancel", jobs)

    def prioritise(self, job: int, priority: int) -> None:
        self.post(f"/jobs/{job}/priority", priority)

    def hold(self, machine: str, gpus: list[int] | None, seconds: float | None = None) -> None:
        self.post("/machines/hold", {"machine": machine, "gpus": gpus, "seconds": seconds})

    def release(self, machine: str, gpus: list[int] | None) -> None:
        self.post("/machines/release", {"machine": machine, "gpus": gpus})

    def history(self) -> list[replies.PastJob]:
        return cast(list[replies.PastJob], self.call("GET", "/history"))

    def outlook(self, job: int) -> replies.OutlookReply:
        return cast(replies.OutlookReply, self.call("GET", f"/jobs/{job}/outlook"))

    def checks(self) -> list[replies.CheckReply]:
        return cast(list[replies.CheckReply], self.call("GET", "/checks"))

    def data(self) -> list[replies.DataReply]:
        return cast(list[replies.DataReply], self.call("GET", "/data"))

    def offers(self) -> replies.OffersReply:
        return cast(replies.OffersReply, self.call("GET", "/offers"))

    def cost(self, by: str, month: int | None) -> replies.CostReply:
        return cast(replies.CostReply, self.call("GET", f"/cost/{by}/{month or 0}"))

    def burst(self, job: int) -> None:
        self.call("POST", f"/jobs/{job}/burst")

    def scan(self, named: dict[str, str]) -> None:
        """Look for what is forgotten. Change only what is named: "stop", "delete" or "keep" it."""
        self.post("/scan", named)

    def loads(self, machines: list[str]) -> feed.History:
        return cast(feed.History, self.post("/loads", machines))

    def feed(self) -> Iterator[feed.Changes]:
        """All that `top` shows, and then each change. It ends only with an Error."""
        with (
            contextlib.suppress(OSError, ValueError),
            self.open("GET", "/feed") as connection,
            connection.makefile("rb") as stream,
        ):
            connection.settimeout(feed.SILENCE)
            yield from map(json.loads, stream)
        raise Error("the scheduler does not answer")

    def only_in_bucket(self) -> list[int]:
        return cast(list[int], self.call("GET", "/only-in-bucket"))

    def reconsider_cloud(self) -> None:
        """End the pauses that cloud failures have caused, if a scheduler is running."""
        if self.address is None and daemon.is_running(self.home):
            self.call("POST", "/reconsider-cloud")

    def wait(self, job: int) -> replies.JobReply:
        while True:
            reply = cast(replies.JobReply, self.call("GET", f"/jobs/{job}/wait"))
            if reply["state"] in replies.ENDED:
                return reply

    def log(
        self, job: int, follow: bool, stream: str = "log", cursor: dict[str, int] | None = None
    ) -> Iterator[replies.LogReply]:
        """The log across attempts: to its present end or, if followed, to the job's."""
        request: dict[str, object] = {"cursor": cursor or {}, "seen": None}
        while True:
            body = json.dumps(request).encode()
            reply = cast(replies.LogReply, self.call("POST", f"/jobs/{job}/{stream}", body))
            yield reply
            waiting = follow and reply["job"]["state"] not in replies.ENDED
            if not (waiting or reply["pieces"]):
                return
            seen = replies.gist(reply["job"]) if waiting else None
            request = {"cursor": reply["cursor"], "seen": seen}

    def post(self, path: str, body: object) -> Any:
        return self.call("POST", path, json.dumps(body).encode())

    def call(self, method: str, path: str, body: bytes = b"") -> Any:
        for _ in range(TRIES):
            with contextlib.suppress(OSError, ValueError), self.open(method, path, body) as link:
                return _reply_on(link)
        raise self.failing()

    def open(self, method: str, path: str, body: bytes = b"") -> socket.socket:
        """Just past the head of a good reply. http.client would take a third of `ps`'s time."""
        with contextlib.ExitStack() as on_failure:
            connection = on_failure.enter_context(self.connect())
            request = f"{method} {path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
            with contextlib.suppress(ConnectionError):  # It may have refused, and said why.
                connection.sendall(request.encode() + body)
            head = b""
            while not head.endswith(b"\r\n\r\n"):
                head += (byte := connection.recv(1))
                if not byte:
                    raise ConnectionError("the connection was closed")
            if not head.startswith(b"HTTP/1.0 200"):
                refusal = {b"400": BadInput, b"403": Forbidden}.get(head[9:12], Error)
                raise refusal(_reply_on(connection)["error"])
            on_failure.pop_all()
        return connection

    def failing(self) -> Error:
        log = "its log" if self.address else self.home.scheduler_log
        return Error(f"the scheduler keeps failing; see {log}")

    def connect(self) -> socket.socket:
        """Our own scheduler is restarted if it crashes under us. Any other is waited for."""
        while not (connection := self._try_connect()):
            if not self._patient:
                raise Error("the scheduler is not running; 'hybridrun scheduler start' starts it")
            if not self.address and (not self._has_connected or self.home.socket.exists()):
                connection = daemon.start(self.home)
                break
            time.sleep(1 if self.address else 0.2)
        self._has_connected = True
        return connection

    def _try_connect(self) -> socket.socket | None:
        try:
            return (
                remote.dial(self.address, self.home)
                if self.address
                else daemon.try_connect(self.home)
            )
        except Error:
            if self._has_connected and self._patient:
                return None
            raise


def _reply_on(connection: socket.socket) -> Any:
    chunks = []
    with contextlib.suppress(ConnectionResetError):  # A refusal may leave our request unread.
        while chunk := connection.recv(1 << 20):
            chunks.append(chunk)
    return json.loads(b"".join(chunks))
