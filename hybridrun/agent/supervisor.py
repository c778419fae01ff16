"""One attempt on this machine, from its order until the scheduler has no more use for it.

Every step can be repeated, so a restarted agent just runs the same steps on the stored record.
"""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from hybridrun.agent import environment, inputs, probe
from hybridrun.agent.checkpoints import Checkpoints
from hybridrun.agent.control import SETUP
from hybridrun.agent.depot import Depot
from hybridrun.agent.folder import AttemptFolder, Record
from hybridrun.agent.metrics import Metrics
from hybridrun.agent.node import Node
from hybridrun.agent.workspace import Workspace
from hybridrun.model.errors import Error
from hybridrun.model.report import Cause, Failure, NodeReport, Phase
from hybridrun.model.spec import Launcher
from hybridrun.sync.manifest import size_of
from hybridrun.sync.restore import remove_tree
from hybridrun.sync.store import Damaged
from hybridrun.wire.messages import LogChunk, Order, Remains

log = logging.getLogger(__name__)

BROKEN_GRACE = 10.0
"""Ranks that have lost a peer can seldom save, and often hang."""
_KILL_PATIENCE = 5.0
_RETRY = 2.0
_FETCH_TRIES = 5


class _Stopped(Exception):
    """The attempt was stopped before anything of it ran."""


class Supervisor:
    def __init__(
        self,
        folder: AttemptFolder,
        record: Record,
        depot: Depot,
        on_news: Callable[[], None],
        on_fault: Callable[[str], None],
    ) -> None:
        self.folder = folder
        self.order = order = record.order
        self.disowned = False
        self.removed = threading.Event()
        self.workspace = Workspace(folder, order, depot.cache.store)
        self.being_fetched: list[str] = []
        """Snapshots that the scheduler is reading, though newer ones may have come."""
        self._record = record
        self._depot = depot
        self._on_news = on_news
        self._on_fault = on_fault
        self.node = Node(folder, order)
        self._inputs = inputs.Inputs(folder, order, depot)
        self._metrics = Metrics(folder, order.submission.spec.metrics)
        self._checkpoints = Checkpoints(self.workspace, depot, order, record.report.parts)
        self._cause = record.report.stop or order.stop
        self._last_moment = math.inf
        self._wake = threading.Event()
        self._ranks_gone = threading.Event()
        self._recording = threading.Lock()
        self._saving = threading.Lock()

    @property
    def report(self) -> NodeReport:
        return self._record.report

    def needs(self) -> list[str]:
        """What the cache must keep for it."""
        saved = [part.snapshot for part in self._checkpoints.parts] + self.report.snapshots
        return [*inputs.needs(self.order), *self._inputs.made_here, *saved, *self.being_fetched]

    def is_running(self) -> bool:
        return self.report.phase is not Phase.ENDED

    def is_busy(self) -> bool:
        return not self.removed.is_set() and (self.is_running() or self.disowned)

    def start(self, after: list[threading.Event]) -> None:
        threading.Thread(target=self._live, args=(after,), daemon=True).start()

    def update(self, order: Order) -> None:
        self.order = order
        if order.stop:
            self.stop(order.stop)
        self._wake.set()

    def stop(self, cause: Cause, deadline: float = math.inf) -> None:
        """The one way to stop. By the deadline, the results must have left the machine."""
        self._cause = self._cause or cause
        # Keep back the time that the upload needs, but no more than half of what there is.
        kept_back = min(self._seconds_to_upload(), max(0, deadline - time.time()) / 2)
        self._last_moment = min(self._last_moment, deadline - kept_back)
        self._wake.set()

    def needs_longer_than(self, notice: float) -> bool:
        return self.order.submission.spec.grace > notice or self._seconds_to_upload() > notice / 2

    def disown(self) -> None:
        """The scheduler has all that it wants of this attempt, or has given it up."""
        self.disowned = True
        self.stop(Cause.BROKEN)

    def _seconds_to_upload(self) -> float:
        return self._depot.seconds_to_save(sum(part.size for part in self.report.parts))

    def _live(self, after: list[threading.Event]) -> None:
        if self.is_running():
            try:
                if not self._record.launched:
                    self._launch(after)
                threading.Thread(target=self._watch, daemon=True).start()
                self._follow()
            except _Stopped:
                self._set(stop=self._cause, detail="")
            except (OSError, Damaged) as error:  # The machine's fault, and not the job's.
                log.warning("attempt %s: %s", self.order.name, error)
                if isinstance(error, Damaged):
                    self._depot.cache.store.delete(filter(None, [error.key]))  # It is sent again.
                    self._set(damaged=error.key)
                else:
                    self._on_fault(str(error))
                self._set(lost=True, detail=str(error))
            except Exception as error:
                self._fail(error)
            self._ranks_gone.set()
            self._conclude()
        while not self.disowned:
            self._pause(None)
        remove_tree(self.folder.path)
        self.removed.set()

    def _fail(self, error: Exception) -> None:
        log.warning("attempt %s: %s", self.order.name, error, exc_info=not isinstance(error, Error))
        what = str(error) if isinstance(error, Error) else f"the agent met {error!r}"
        self._set(failure=Failure(what, time.time()))

    def _launch(self, after: list[threading.Event]) -> None:
        def progress(detail: str) -> None:
            if self._cause:
                raise _Stopped
            self._set(detail=detail)

        while not all(rival.is_set() for rival in after):
            progress("waiting for an old attempt to leave the GPUs")
            self._pause(0.1)
        for tries_left in reversed(range(_FETCH_TRIES)):
            try:
                progress("")
                self._inputs.fetch(progress)
                self._get_image(progress)
                break
            except OSError:
                if not tries_left:
                    raise
                self._pause(_RETRY)
        mounts = self._inputs.lay_out()
        self._metrics.skip_what_is_there()
        progress("running its setup" if self.order.submission.spec.setup else "")
        port = probe.free_port(self.order.addresses[0]) if self.order.node_rank == 0 else None
        launched = replace(self._record, report=replace(self.report, port=port), launched=True)
        self.folder.store(launched)  # Unlike any other record, this one must be on the disk.
        self._record = launched
        self.node.launch(mounts, port)

    def _get_image(self, progress: Callable[[str], None]) -> None:
        """Nodes pull side by side, and then all use the image that was reported first."""
        bring, pinned = partial(self._inputs.bring, progress=progress), self.order.image
        found = self.node.runtime.prepare(pinned, bring, progress)
        if found and not pinned:
            self._set(image=found)
            while len(self.order.addresses) > 1 and not self.order.image:
                progress("")
                self._pause(0.1)
            self.node.runtime.prepare(self.order.image or found, bring, progress)

    def _follow(self) -> None:
        """Until the node's script exits."""

        def wake_at_its_end() -> None:
            self.node.control.wait_for_end()
            self._wake.set()

        threading.Thread(target=wake_at_its_end, daemon=True).start()
        pause = 0.005
        self._start_ranks_if_ready(again=True)
        while self.node.control.is_alive():
            others_run = not all(self.node.exits())
            if others_run and not self.report.failure and (failure := self.node.failure()):
                self._set(failure=failure)
                self.stop(Cause.BROKEN)
            try:
                if self._cause is None:
                    self._start_ranks_if_ready()
                elif self._press_to_stop():
                    return
                self.node.ensure_keeper(self.report.port)
            except OSError as error:  # Such as a Docker engine that is slow to answer.
                log.warning("attempt %s: %s", self.order.name, error)
            pause = 0.005 if self._pause(pause) else min(0.25, pause * 1.2)

    def _start_ranks_if_ready(self, again: bool = False) -> None:
        """`again` allows for an agent that died between recording the start and making it."""
        waiting = self.report.phase in (Phase.PREPARING, Phase.READY)
        if (waiting or (again and self.report.phase is Phase.RUNNING)) and self.node.is_set_up():
            port = self.order.port if len(self.order.addresses) > 1 else self.report.port
            if port is None:
                self._set(phase=Phase.READY, detail="waiting for its other nodes")
            elif self._cause is None:
                self.node.start_ranks(port)
                self._set(phase=Phase.RUNNING, detail="")

    def _press_to_stop(self) -> bool:
        """Ask, then kill. True when there is nothing more to wait for."""
        now, control = time.time(), self.node.control
        started = self.report.phase is Phase.RUNNING or any(map(control.pid, self.node.ranks))
        if self._record.grace_ends is None:
            if not self.node.tell_to_stop(started):
                return False
            grace = self.order.submission.spec.grace
            if self._cause is Cause.BROKEN or not started:
                grace = min(grace, BROKEN_GRACE)
            with self._recording:
                self._record = replace(self._record, grace_ends=now + grace)
            self._set(phase=Phase.STOPPING, stop=self._cause, detail="")
        kill_at = min(self._record.grace_ends or now, self._last_moment)
        if now > kill_at:
            self.node.kill()
        idle = not started and (not control.pid(SETUP) or control.exit(SETUP) is not None)
        return idle or now > kill_at + _KILL_PATIENCE

    def _watch(self) -> None:
        """Save checkpoints, in a thread of its own so that a stop never waits for an upload."""
        pause = 0.25
        while not self._ranks_gone.wait(pause):
            began = time.thread_time()
            try:
                with self._saving:
                    if not self._ranks_gone.is_set():
                        self._note_arrivals()
                        self._collect_metrics()
                        self._save_checkpoints()
            except Exception as error:
                log.warning("attempt %s: %s", self.order.name, error)
                if isinstance(error, PermissionError):
                    with contextlib.suppress(OSError):
                        self.node.runtime.reclaim()
                elif self.node.control.is_alive():
                    self._set(detail=f"cannot save a checkpoint: {error}")
            # A large folder is scanned less often.
            pause = max(
                0.25, min(self.order.settle / 3, 1), min(10 * (time.thread_time() - began), 10)
            )

    def _note_arrivals(self) -> None:
        size, port = environment.world_size(self.order), self.order.port or self.report.port
        meets = size > 1 and self.order.submission.spec.launcher is not Launcher.NONE
        all_here = set(environment.ranks_of(self.order)) <= set(self.report.joined)
        sees_all = self.order.submission.spec.launcher is Launcher.HOROVOD
        if meets and port and (len(self.report.joined) < size if sees_all else not all_here):
            self._set(joined=tuple(sorted({*self.report.joined, *self.node.joined(port)})))

    def _collect_metrics(self, last: bool = False) -> None:
        if self.order.node_rank == 0:
            self._metrics.collect(last)
            self._set(stage=self.order.submission.spec.stage_at(self._metrics.step or 0))

    def _save_checkpoints(self) -> None:
        if self.report.phase in (Phase.RUNNING, Phase.STOPPING):
            checkpoints = self._checkpoints
            self._note_resumption()
            checkpoints.save_settled(time.monotonic(), self.order.asked, self.node.being_written)
            if checkpoints.parts != self.report.parts:
                save_time, heeds_stop = self.node.control.habits()
                self._set(save_time=save_time, saves_on_stop=heeds_stop)
            self._publish(parts=checkpoints.parts, absent=checkpoints.absent(time.monotonic()))
            self._set(detail="", skipped=checkpoints.skipped(time.monotonic()))

    def _note_resumption(self, last: bool = False) -> None:
        """When the job first saves, and before we read what it has."""
        unknown = self.order.submission.spec.rehearse and self.report.read_checkpoint is None
        if unknown and self.order.resume and (last or self.workspace.units()):
            self._set(read_checkpoint=self._inputs.was_checkpoint_read())

    def _conclude(self) -> None:
        """Results are never dropped for a fault that may pass, unless nobody wants them."""
        while True:
            try:
                if not self._record.launched:
                    self._publish(phase=Phase.ENDED)
                    return
                self.node.finish()
                with self._saving:
                    self._save_results()
                return
            except Damaged as error:
                self._set(phase=Phase.ENDED, lost=True, detail=str(error))
                return
            except Exception as error:
                log.warning("attempt %s: %s", self.order.name, error)
                if self.disowned or self.order.stop is Cause.CANCELLED:
                    warning = f"its last results could not be saved: {error}"
                    self._set(phase=Phase.ENDED, stop=Cause.CANCELLED, detail=warning)
                    return
                self._set(detail=f"cannot save its results yet: {error}")
                self._pause(_RETRY)

    def _save_results(self) -> None:
        exits = self.node.exits()
        clean = all(done and done.status == 0 for done in exits)
        finished = clean and not any(done and done.told for done in exits)
        failure = self.node.failure() or self.report.failure  # Its last lines are in by now.
        told = self.report.stop or any(done and done.told for done in exits)
        stop = (self._cause or Cause.BROKEN) if told and not finished else None
        lost = self.report.lost or not (all(exits) or failure or stop)
        self._set(stop=stop, failure=failure, lost=lost, clean=clean)

        if self.folder.work.exists() and not self.disowned:
            self._collect_metrics(last=True)
            self._note_resumption(last=True)
            self._checkpoints.save_last(time.monotonic(), clean, self.order.asked)
            # Before the outputs, which can wait.
            self._publish(parts=self._checkpoints.parts, skipped=self._checkpoints.skipped())
            entries = self.workspace.output() + self._checkpoints.never_saved()
            output = self._depot.save(self.workspace.path, entries) if entries else None
            self._set(output=output, output_size=size_of(entries))
        ranks = [] if finished else self.node.ranks
        last_lines = {int(rank): lines for rank in ranks if (lines := self.node.last_lines(rank))}
        detail = self.report.detail if lost else ""
        self._publish(phase=Phase.ENDED, detail=detail, last_lines=last_lines)

    def _publish(self, **changes: Any) -> None:
        """Report a change that must outlast an instance."""
        report, order = replace(self.report, **changes), self.order
        if report != self.report and self._depot.is_transient:
            whole_log = tuple(
                LogChunk(order.job, order.attempt, order.node_rank, offset, lines.decode(), stream)
                for stream, kept in self.folder.streams.items()
                for offset, lines in (kept.chunks() if report.phase is Phase.ENDED else ())
            )
            nodes, key = len(order.addresses), order.submission.key
            self._depot.leave_remains(order, Remains(report, whole_log, nodes, order.resume, key))
        self._set(**changes)

    def _set(self, **changes: Any) -> None:
        with self._recording:
            report = replace(self.report, **changes)
            if report == self.report:
                return
            record = replace(self._record, order=self.order, report=report)
            with contextlib.suppress(OSError):  # On a full disk, memory must serve.
                self.folder.store(record)
            self._record = replace(self._record, report=report)
        self._on_news()

    def _pause(self, seconds: float | None) -> bool:
        """True if there was news."""
        woken = self._wake.wait(seconds)
        self._wake.clear()
        return woken
