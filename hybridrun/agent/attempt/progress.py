"""Following a running job: its resume points, its metrics, and which ranks have joined."""

import contextlib
import logging
import threading
import time
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from hybridrun.agent.attempt import environment
from hybridrun.agent.attempt.activity import Pace
from hybridrun.agent.attempt.record import AttemptFolder
from hybridrun.agent.folder.saves import Ending
from hybridrun.agent.folder.watcher import Watcher
from hybridrun.agent.metrics.collector import Collector
from hybridrun.agent.metrics.reporting import Throttle
from hybridrun.model.report import Cause, Phase
from hybridrun.model.spec import Launcher
from hybridrun.sync.manifest import Entry, tree_order
from hybridrun.sync.patterns import included
from hybridrun.sync.source import FolderSource, Source

if TYPE_CHECKING:
    from hybridrun.agent.attempt.supervisor import Supervisor

log = logging.getLogger(__name__)

_TICK, _SLOW_TICK = 0.25, 1.0


class Progress:
    """The work of a supervisor's second thread. It also implements the watcher's `Ranks`."""

    def __init__(self, attempt: "Supervisor") -> None:
        self._folder = attempt.folder
        self._processes = attempt.processes
        self._attempt = attempt
        self._spec = attempt.order.submission.spec
        self._metrics = Collector(attempt.folder, self._spec, attempt.order.origin is not None)
        self._throttle = Throttle()
        self._pace = Pace()
        self._watcher: Watcher | None = None
        self._has_last_point = False
        self._paused_at: float | None = None
        self._paused_for = 0.0
        self._ranks_gone = threading.Event()
        self._lock = threading.Lock()

    def before_launch(self) -> None:
        if self._attempt.order.node_rank == 0:
            self._metrics.skip_existing()
        self._watching().before_launch()

    def start(self) -> None:
        threading.Thread(target=self._keep_polling, daemon=True).start()

    def stop(self) -> None:
        self._ranks_gone.set()

    def close(self) -> None:
        with self._lock:
            if self._watcher:
                self._watcher.close()
            self._watcher = None

    def snapshots(self) -> list[str]:
        """Return the snapshots that are stored, but may not be in the report yet."""
        watcher = self._watcher
        return [name for part in (watcher.parts if watcher else ()) for name in part.snapshots]

    def live_output(self, include: Sequence[str]) -> Source:
        return _LiveOutput(self._folder, self._watcher, include)

    def being_written(self) -> Collection[str]:
        return self._processes.being_written()

    def reclaim(self) -> None:
        self._processes.runtime.reclaim()

    def are_healthy(self) -> bool:
        has_failed = any(done and done.status for done in self._processes.exits())
        is_broken = has_failed or self._attempt.cause is Cause.BROKEN
        return not is_broken and self._processes.control.is_alive()

    def are_stopping(self) -> bool:
        return self._attempt.cause is not None

    def unmarked_files_being_written(self) -> tuple[str, ...]:
        """Asking a container is slow, so ask only if some checkpoint file has no end mark."""
        with contextlib.suppress(OSError):
            if self._watcher and self._watcher.has_unmarked_files():
                return tuple(self.being_written())
        return ()

    def save_results(self, ending: Ending, cut_short: Collection[str]) -> None:
        """Send the resume point first, since the machine may not last for the rest."""
        if not self._folder.work.exists():
            return
        with self._lock:
            self._note_workers()
            watcher = self._watching()
            if not self._has_last_point:
                watcher.take_last_point(self._now(), ending, cut_short)
                self._has_last_point = True
            self._publish_parts(watcher)
            self._collect_metrics(last=True)
            watcher.send_remaining_bulk()
            self._publish_parts(watcher)
            output, unfinished = watcher.store_the_rest()
            self._attempt.note(
                output=output.snapshot if output else None,
                output_size=output.size if output else 0,
                unfinished=unfinished,
                too_large=watcher.too_large,
                too_long=watcher.too_long,
            )

    def save_again(self) -> None:
        """Have the next `save_results` store the whole folder, because its store has changed."""
        with self._lock:
            self._has_last_point = False
            if self._watcher:
                self._watcher.forget_uploads()

    def _watching(self) -> Watcher:
        if self._watcher is None:
            attempt = self._attempt
            self._watcher = Watcher(
                self._folder, attempt.order, attempt.storage, attempt.report, self, self._now()
            )
        return self._watcher

    def _keep_polling(self) -> None:
        next_slow_tick = 0.0
        while not self._ranks_gone.wait(_TICK):
            try:
                with self._lock:
                    if self._ranks_gone.is_set():
                        return
                    if self._is_paused():
                        continue
                    if time.monotonic() >= next_slow_tick:
                        slow_tick = min(self._attempt.order.settle / 3, _SLOW_TICK)
                        next_slow_tick = time.monotonic() + slow_tick
                        self._note_joined_ranks()
                        self._note_workers()
                        self._collect_metrics()
                        self._check_pace()
                    self._poll_folder()
            except Exception as error:
                self._report_fault(error)
                self._ranks_gone.wait(_SLOW_TICK)

    def _is_paused(self) -> bool:
        is_paused = self._attempt.report.pause.stage is not None
        if is_paused and self._paused_at is None:
            self._paused_at = time.monotonic()
        elif not is_paused and self._paused_at is not None:
            self._paused_for += time.monotonic() - self._paused_at
            self._paused_at = None
            self._metrics.forget_speeds()
        return is_paused

    def _now(self) -> float:
        """This clock stands still in a pause, or a save that it cut in two would seem settled."""
        return (self._paused_at or time.monotonic()) - self._paused_for

    def _report_fault(self, error: Exception) -> None:
        name = self._attempt.order.name
        log.warning("attempt %s: %s", name, error, exc_info=not isinstance(error, OSError))
        if isinstance(error, PermissionError):
            with contextlib.suppress(OSError):
                self.reclaim()
        elif self._processes.control.is_alive():
            self._attempt.note(detail=f"cannot save a checkpoint: {error}")

    def _poll_folder(self) -> None:
        watcher, attempt = self._watching(), self._attempt
        if attempt.report.phase not in (Phase.RUNNING, Phase.STOPPING):
            watcher.refresh(self._now())
            return
        watcher.poll(self._now(), attempt.order.asked)
        self._publish_parts(watcher)
        attempt.note(detail="")

    def _publish_parts(self, watcher: Watcher) -> None:
        attempt = self._attempt
        if watcher.parts != attempt.report.parts:
            save_time, saves_on_stop = self._processes.control.save_behaviour()
            attempt.note(save_time=save_time, saves_on_stop=saves_on_stop)
            self._report_metrics(at_once=True)  # They are then stored along with the checkpoint.
        attempt.note(read_checkpoint=watcher.read_checkpoint)
        attempt.publish(parts=watcher.parts, absent=watcher.absent)
        attempt.note(skipped=watcher.skipped, too_large=watcher.too_large)
        attempt.note(too_long=watcher.too_long)

    def _note_joined_ranks(self) -> None:
        order, report = self._attempt.order, self._attempt.report
        size, port = environment.world_size(order), order.port or report.port
        if self._spec.launcher is Launcher.HOROVOD:  # Horovod's rendezvous sees all nodes' ranks.
            is_waiting = len(report.joined) < size
        else:
            is_waiting = not set(environment.ranks_of(order)) <= set(report.joined)
        if size > 1 and self._spec.launcher is not Launcher.NONE and port and is_waiting:
            joined = {*report.joined, *self._processes.joined(port)}
            self._attempt.note(joined=tuple(sorted(joined)))

    def _note_workers(self) -> None:
        if workers := self._processes.control.workers():
            self._attempt.note(workers=workers)

    def _check_pace(self) -> None:
        order, report, now = self._attempt.order, self._attempt.report, self._now()
        if order.node_rank == 0 and report.phase is Phase.RUNNING:
            saves = max((part.sequence for part in report.parts), default=0)
            self._pace.note((self._metrics.step, saves), now)
            least = order.idle_limits.running
            self._attempt.note(overdue=self._pace.warning(now, least) if least else "")

    def _collect_metrics(self, last: bool = False) -> None:
        if self._attempt.order.node_rank != 0:
            return
        try:
            self._metrics.collect(last)
        except Exception:  # No file of metrics is worth a checkpoint or the job's results.
            log.exception("attempt %s: cannot read its metrics", self._attempt.order.name)
        self._attempt.note(stage=self._spec.stage_at(self._metrics.step or 0))
        self._report_metrics(at_once=last)

    def _report_metrics(self, at_once: bool) -> None:
        metrics, estimate = self._metrics.metrics(), self._metrics.estimate()
        self._attempt.note(**self._throttle.news(metrics, estimate, time.monotonic(), at_once))


class _LiveOutput(FolderSource):
    def __init__(
        self, folder: AttemptFolder, watcher: Watcher | None, include: Sequence[str]
    ) -> None:
        super().__init__(folder.work, guarded=True)
        self._watcher = watcher
        self._include = include

    def entries(self) -> list[Entry]:
        if self._watcher is None:
            raise OSError("its attempt has just ended or its agent just begun; try again")
        return included(sorted(self._watcher.live_files(), key=tree_order), self._include)
