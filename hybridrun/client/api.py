"""The scheduler's API. Every call may be repeated, so one that is cut off is simply made again."""

import contextlib
import json
import os
import socket
import time
from collections.abc import Iterator
from typing import Any, cast

from hybridrun.client import daemon
from hybridrun.config.home import Home
from hybridrun.model.errors import BadInput, Error
from hybridrun.wire import feed, replies

TRIES = 8


class Client:
    def __init__(self, home: Home | None = None, *, patient: bool = True) -> None:
        """One that is not patient neither starts a scheduler nor waits for one."""
        self.home = home or Home.find()
        self._patient = patient
        self._has_connected = False

    def scheduler(self) -> replies.SchedulerReply:
        return cast(replies.SchedulerReply, self.call("GET", "/scheduler"))

    def machines(self) -> list[replies.MachineReply]:
        return cast(list[replies.MachineReply], self.call("GET", "/machines"))

    def jobs(self, include_ended: bool) -> list[replies.JobSummary]:
        return cast(list[replies.JobSummary], self.call("GET", "/jobs" + "?all" * include_ended))

    def job(self, job: int) -> replies.JobReply:
        return cast(replies.JobReply, self.call("GET", f"/jobs/{job}"))

    def cancel(self, job: int) -> replies.JobReply:
        return cast(replies.JobReply, self.call("POST", f"/jobs/{job}/cancel"))

    def data(self) -> list[replies.DataReply]:
        return cast(list[replies.DataReply], self.call("GET", "/data"))

    def offers(self) -> replies.OffersReply:
        return cast(replies.OffersReply, self.call("GET", "/offers"))

    def cost(self, by: str, month: int | None) -> replies.CostReply:
        return cast(replies.CostReply, self.call("GET", f"/cost/{by}/{month or 0}"))

    def burst(self, job: int) -> replies.JobReply:
        return cast(replies.JobReply, self.call("POST", f"/jobs/{job}/burst"))

    def resume(self, job: int) -> replies.JobReply:
        """Just as it was."""
        submission = self.call("GET", f"/jobs/{job}/submission") | {"key": os.urandom(16).hex()}
        submission["spec"]["rehearse"] = False
        body = json.dumps({"submission": submission, "checkpoint": None}).encode()
        return cast(replies.JobReply, self.call("POST", f"/jobs/{job}/resume", body))

    def scan(self, named: dict[str, str]) -> None:
        """Look for what is forgotten. Change only what is named: "stop", "delete" or "keep" it."""
        self.call("POST", "/scan", json.dumps(named).encode())

    def loads(self, machines: list[str]) -> feed.History:
        return cast(feed.History, self.call("POST", "/loads", json.dumps(machines).encode()))

    def feed(self) -> Iterator[feed.Changes]:
        """All that `top` shows, and then each change. It ends only with an Error."""
        with (
            contextlib.suppress(OSError, ValueError),
            self.connect() as connection,
            connection.makefile("rb") as stream,
        ):
            connection.settimeout(feed.SILENCE)
            connection.sendall(b"GET /feed HTTP/1.0\r\n\r\n")
            if stream.readline().split()[1:2] not in ([b"200"], []):
                raise Error("the scheduler is of another release; run 'hybridrun scheduler stop'")
            stream.readline()
            yield from map(json.loads, stream)
        raise Error("the scheduler does not answer")

    def only_in_bucket(self) -> list[int]:
        return cast(list[int], self.call("GET", "/only-in-bucket"))

    def reconsider_cloud(self) -> None:
        """End the pauses that cloud failures have caused, if a scheduler is running."""
        if daemon.is_running(self.home):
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

    def call(self, method: str, path: str, body: bytes = b"") -> Any:
        """http.client alone would take a third of the time that `ps` does."""
        head = f"{method} {path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
        for _ in range(TRIES):
            try:
                with self.connect() as connection, connection.makefile("rb") as stream:
                    connection.sendall(head.encode() + body)
                    status, _, payload = stream.read().partition(b"\r\n\r\n")
                code, reply = int(status.split()[1]), json.loads(payload)
            except (OSError, ValueError, IndexError):
                continue
            if code == 200:
                return reply
            raise (BadInput if code == 400 else Error)(reply["error"])
        raise Error(f"the scheduler keeps failing; see {self.home.scheduler_log}")

    def connect(self) -> socket.socket:
        """A scheduler that crashes under us is restarted. One that was stopped is waited for."""
        while not (connection := daemon.try_connect(self.home)):
            if not self._patient:
                raise Error("the scheduler is not running; 'hybridrun scheduler start' starts it")
            if not self._has_connected or self.home.socket.exists():
                connection = daemon.start(self.home)
                break
            time.sleep(0.2)
        self._has_connected = True
        return connection
