"""The scheduler's connection to one agent, which reconnects whenever it breaks."""

import contextlib
import json
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from hybridrun.backends.bundle import NoPython
from hybridrun.model.image import Image, ImageCopy
from hybridrun.model.machine import ContainerTrial
from hybridrun.model.spec import Secrets
from hybridrun.scheduler.agents.dial import Route, dial
from hybridrun.scheduler.agents.gauges import Gauges
from hybridrun.scheduler.agents.logs import Logs
from hybridrun.scheduler.agents.refusals import Refusals
from hybridrun.scheduler.loop import Loop
from hybridrun.ssh.errors import LoginRefused
from hybridrun.state.events import MachineAnswered, MachineFellSilent, NodeReported
from hybridrun.sync.remote import RemoteSource, RemoteStore
from hybridrun.wire import calls, codec, messages
from hybridrun.wire.calls import RpcClient
from hybridrun.wire.frames import Shell, Stream
from hybridrun.wire.messages import Build, Message, OpenDataset, OpenOutput, Orders, Status

log = logging.getLogger(__name__)

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.2, 5.0
_STORE_TIMEOUT = 120.0
_RETRY_TIMEOUT = 30.0


class RemoteImages:
    """The images in the Docker engine of the agent's machine."""

    def __init__(self, connection: "AgentConnection") -> None:
        self._request = connection.request

    def inspect(self, name: str) -> Image | None:
        reply = self._request(messages.InspectImage(name))
        return None if reply == b"null" else codec.decode(reply, Image)

    def find(self, image: Image) -> str | None:
        name: str | None = json.loads(self._request(messages.FindImage(image)))
        return name

    def is_published(self, name: str, secrets: Secrets) -> bool:
        return codec.decode(self._request(messages.CheckPublished(name, secrets), slow=True), bool)

    def export(self, name: str, secrets: Secrets | None) -> ImageCopy:
        reply = self._request(messages.ExportImage(name, secrets), slow=True)
        return codec.decode(reply, ImageCopy)


class AgentConnection:
    def __init__(
        self, machine: str, route: Route, orders: Orders, loop: Loop, logs: Logs, gauges: Gauges
    ) -> None:
        self.images = RemoteImages(self)
        self._machine = machine
        self._route = route
        self._orders = orders
        self._loop = loop
        self._logs = logs
        self._gauges = gauges
        self._shell: Shell | None = None
        self._store: RpcClient | None = None
        self._opening_store = threading.Lock()
        self._wake = threading.Event()
        self._closed = threading.Event()
        self._has_answered = False
        self._refusals = Refusals()
        self._outcome_posted = threading.Event()
        threading.Thread(target=self._keep_connected, daemon=True).start()

    def order(self, orders: Orders) -> None:
        if orders != self._orders:
            self._orders = orders
            self._wake.set()

    def store(self) -> RemoteStore:
        """Return the agent's cache, on a channel of its own so that orders never wait for data."""
        return RemoteStore(self._store_client())

    def make_room(self, size: int, keep: Iterable[str]) -> None:
        self.request(messages.MakeRoom(size, tuple(keep)))

    def keep(self, attempt: str, snapshots: Iterable[str]) -> None:
        self.request(messages.KeepSnapshots(attempt, tuple(snapshots)))

    def request(self, message: Message, *, slow: bool = False) -> bytes:
        """Return the agent's reply as JSON. A slow request gets a new channel, with no timeout."""
        frame = type(message).__name__, codec.encode(message)
        if not slow:
            return self._store_client().call(*frame)
        with contextlib.closing(self._open(messages.OpenStore(), None)) as stream:
            return RpcClient(stream).call(*frame)

    @contextlib.contextmanager
    def source(self, what: OpenDataset | OpenOutput, name: str) -> Iterator[RemoteSource]:
        """Read a folder of the machine. There is no timeout, as a large folder is slow to list."""
        with contextlib.closing(self._open(what, None)) as stream:
            yield RemoteSource(RpcClient(stream), name)

    @contextlib.contextmanager
    def session(self, first: Message) -> Iterator[Stream]:
        """Open a stream on a new SSH connection, since sshd allows each only ten channels."""
        with contextlib.closing(self._route.open_shell()) as shell:
            stream, _ = dial(shell, self._route)
            with contextlib.closing(stream):
                messages.send(stream, first)
                yield stream

    def build(self, request: Build, on_beat: Callable[[], None]) -> Image:
        """Build an image. To cancel the build, `on_beat` raises at one of the heartbeats."""
        with contextlib.closing(self._open(request, messages.SILENCE)) as stream:
            return codec.decode(calls.slow_answer(stream, on_beat), Image)

    def try_container(self) -> ContainerTrial:
        return codec.decode(self.request(messages.TryContainer(), slow=True), ContainerTrial)

    def retry_refused_login(self) -> None:
        """Cut short the pause after a refusal. If the login is tried at once, await its outcome."""
        self._outcome_posted.clear()
        if self._refusals.shorten():
            self._outcome_posted.wait(_RETRY_TIMEOUT)

    def close(self) -> None:
        self._closed.set()
        self._refusals.forget()
        self._wake.set()

    def _store_client(self) -> RpcClient:
        with self._opening_store:
            if self._store is None or self._store.closed:
                self._store = RpcClient(self._open(messages.OpenStore(), _STORE_TIMEOUT))
            return self._store

    def _open(self, first: Message, timeout: float | None) -> Stream:
        """Open another channel, which ends when the control connection does."""
        if self._shell is None:
            raise ConnectionError(f"{self._machine} is not connected")
        stream, _ = dial(self._shell, self._route)
        stream.settimeout(timeout)
        messages.send(stream, first)
        return stream

    def _keep_connected(self) -> None:
        backoff, reported, retry_quietly = _FIRST_BACKOFF, None, False
        while not self._closed.is_set():
            self._has_answered = False
            try:
                self._run_control_connection()
            except Exception as error:
                if self._has_answered:
                    backoff, reported = _FIRST_BACKOFF, None
                problem = "it stopped answering" if isinstance(error, TimeoutError) else str(error)
                if isinstance(error, LoginRefused) and not self._closed.is_set():
                    self._refusals.note_refusal()
                    problem += "; then 'hybridrun doctor' tries again"
                # One dropped connection is normal: the agent was idle, or is being replaced.
                retry_quietly = isinstance(error, ConnectionError) and not retry_quietly
                if problem != reported and not retry_quietly and not self._closed.is_set():
                    expected = isinstance(error, OSError)
                    log.warning("%s: %s", self._machine, problem, exc_info=not expected)
                    lacks_python = isinstance(error, NoPython)
                    self._loop.post(MachineFellSilent(self._machine, problem, lacks_python))
                    reported = problem
                if not retry_quietly:
                    self._outcome_posted.set()
            self._refusals.wait()
            self._closed.wait(backoff)
            backoff = min(backoff * 1.5, _LONGEST_BACKOFF)

    def _run_control_connection(self) -> None:
        with contextlib.closing(self._route.open_shell()) as shell:
            self._refusals.forget()
            stream, ssh_connection = dial(shell, self._route)
            over = threading.Event()
            try:
                stream.settimeout(messages.SILENCE)
                messages.send(stream, messages.Hello(self._route.bundle().hash))
                self._shell = shell
                threading.Thread(target=self._send_orders, args=(stream, over), daemon=True).start()
                self._receive(stream, ssh_connection.split())
            finally:
                self._shell = None
                self._gauges.note(self._machine, ())
                over.set()
                self._wake.set()
                stream.close()
                if self._store:
                    self._store.close()

    def _send_orders(self, stream: Stream, over: threading.Event) -> None:
        with contextlib.suppress(OSError):  # The receiving thread fails too, and reconnects.
            while not (over.is_set() or self._closed.is_set()):
                self._wake.clear()
                orders = self._orders
                offsets = {order.name: self._logs.ends(order) for order in orders.attempts}
                messages.send(stream, replace(orders, log_offsets=offsets))
                self._wake.wait(messages.HEARTBEAT)

    def _receive(self, stream: Stream, ssh_connection: list[str]) -> None:
        last: Status | None = None
        while (message := messages.receive(stream)) and not self._closed.is_set():
            self._has_answered = True
            if isinstance(message, messages.LogChunk):
                self._logs.append(message)
                self._loop.announce()
                continue
            if isinstance(message, Status):
                self._post_changes(message, last, ssh_connection)
                last = message
            if last:
                self._gauges.note(self._machine, last.readings)

    def _post_changes(self, status: Status, last: Status | None, ssh_connection: list[str]) -> None:
        if last is None or status.hardware != last.hardware:
            ours, _, theirs, _ = ssh_connection or (None,) * 4
            hardware = replace(status.hardware, address=theirs, scheduler_address=ours)
            hardware = replace(hardware, clock_error=round(status.sent_at - time.time()))
            self._loop.post(MachineAnswered(self._machine, hardware))
            self._outcome_posted.set()
        if news := [new for new in status.reports if last is None or new not in last.reports]:
            self._loop.post(*(NodeReported(self._machine, report) for report in news))
