"""It carries out the instructions of the agent's real `Lifecycle` on a simulated machine."""

import contextlib
import math
from collections import deque
from dataclasses import replace

from hybridrun.agent.attempt import lifecycle as life
from hybridrun.agent.attempt.diagnosis import diagnose
from hybridrun.agent.host.gpu_use import GpuUse
from hybridrun.agent.in_job import pause as helper
from hybridrun.model.pause import PauseStage
from hybridrun.model.report import Cause, Failure, Idleness, Phase
from hybridrun.sync.store import Damaged, Denied
from hybridrun.wire import codec
from hybridrun.wire.messages import SavedReport
from tests.simulation.agenda import Alarm, require
from tests.simulation.stores import restore, write_snapshot
from tests.simulation.training import KILLED, Rank
from tests.simulation.watcher import SIZE, Source, Watcher

_BUSY_TICK, _QUIET_TICK, _RETRY = 3.0, 60.0, 10.0
_FETCH_TRIES = 5
_GPU_MIB = 1000


class Supervisor:
    def __init__(self, agent, record, blockers):
        self._agent, self._host, self._blockers = agent, agent.host, blockers
        self._life = life.Lifecycle(record)
        self.is_removed = False
        self._watcher = self._folder = self._failing_since = None
        self._fetches = 0
        self._has_last_point = False
        self._pending = deque(self._life.handle(life.Began()))
        self._alarm = Alarm(agent, self._work)
        self._alarm.set(0.01)

    order = property(lambda self: self._life.record.order)
    report = property(lambda self: self._life.report)
    cause = property(lambda self: self._life.cause)
    disowned = property(lambda self: self._life.disowned)
    rank = property(lambda self: self._host.ranks.get(self.order.name))

    def is_running(self):
        return self.report.phase is not Phase.ENDED

    def is_busy(self):
        has_work = self.is_running() or self.disowned or bool(self.report.stranded)
        return has_work and not self.is_removed

    def update(self, order):
        before = self.order
        self.interrupt(life.OrderChanged(order))
        if order.pause != before.pause:
            with contextlib.suppress(OSError):
                self._host.store_record(self._life.record)

    def interrupt(self, event):
        self._handle(event)
        self.wake()

    def wake(self):
        self._alarm.set(0.2)

    def _work(self):
        """Carry out instructions until one has to wait."""
        while self._pending:
            instruction = self._pending.popleft()
            self._agent.crash_point(f"before {type(instruction).__name__} of {self.order.name}")
            try:
                event = self._carry_out(instruction)
            except Damaged as damage:
                require(self._host.has_lost_a_disk, f"attempt {self.order.name}: {damage}")
                event = life.MachineFailed(str(damage), damage.key)
            except OSError as error:
                self._pending.clear()
                event = self._event_for(error)
            self._pending += self._handle(event) if event else ()
            if self._pending and (seconds := self._wait_before(self._pending[0])):
                self._alarm.set(seconds)
                return
        self._wait_for_removal()

    def _wait_before(self, instruction):
        match instruction:
            case life.Observe():
                is_steady = self.report.pause.stage in (None, PauseStage.PAUSED) and not self.cause
                is_quiet = is_steady and not (self._watcher and self._watcher.is_saving)
                return _QUIET_TICK if is_quiet and not self._is_due_to_start() else _BUSY_TICK
            case life.Prepare() | life.FinishNode(after_delay=True):
                return _RETRY
            case life.LaunchNode() | life.SaveResults() | life.PublishEnd():
                return self._agent.agenda.dice.uniform(0.1, 3)
        return 0

    def _is_due_to_start(self):
        return self.report.phase is Phase.PREPARING

    def _wait_for_removal(self):
        if self.disowned and not self.is_removed:
            self.is_removed = True
            self._host.remove(self.order.name)
            self._agent.notify()
        elif self.report.stranded and not self.is_removed:
            self._try_the_store_again()
            self._alarm.set(_QUIET_TICK)

    def _carry_out(self, instruction):
        host, rank = self._host, self.rank
        match instruction:
            case life.Prepare():
                return self._prepare()
            case life.LaunchNode():
                host.store_record(self._life.record)
                self._agent.crash_point(f"as it launches {self.order.name}")
                host.launch(Rank(host, self.order, self._folder))
            case life.Observe():
                return self._observe()
            case life.StartRanks():
                host.start(rank)
                return life.RanksStarted()
            case life.SignalRanks():
                rank.is_told = True
                if rank.training:
                    rank.training.tell_to_stop(rank)
                return life.RanksSignalled(host.time(), rank.being_written)
            case life.MeasureGpu():
                return life.GpuMeasured(self._measure_gpu())
            case life.CallDriver(verb):
                with contextlib.suppress(OSError):
                    host.store_record(self._life.record)
                host.call_driver(rank, verb, self._life.record.pause.request)
            case life.KillRanks():
                rank.end(KILLED)
            case life.FinishNode():
                return self._finish()
            case life.SaveResults(ending, cut_short):
                self._save_results(ending, cut_short)
                return life.ResultsSaved()
            case life.SaveToCache():
                self._agent.is_stranded = True
                self._agent.agenda.seen["results stranded on an instance"] += 1
            case life.TryStoreAgain():
                self._try_the_store_again()
            case life.PublishEnd(report):
                self._save_report(report)
                return life.EndPublished(report)
        return None

    def _event_for(self, error):
        if self._life.stage is not life.Stage.CONCLUDING:
            self._agent.note_fault(str(error))
            return life.MachineFailed(str(error))
        self._failing_since = self._failing_since or self._agent.agenda.now
        failing_for = self._agent.agenda.now - self._failing_since
        return life.SavingFailed(str(error), False, isinstance(error, Denied), failing_for)

    def _prepare(self):
        if self.cause:
            return life.Interrupted()
        if not all(old.is_removed for old in self._blockers) or self._agent.gives_way(self.order):
            self._pending.append(life.Prepare())
            return None
        self._agent.is_stranded = False
        try:
            self._host.require_room()
            source = Source(self._host)
            source.entries(self.order.submission.code)
            self._folder = restore(self.order.resume, source.entries, self.order.node_rank)
        except OSError:
            self._fetches += 1
            if self._fetches == _FETCH_TRIES:
                raise
            self._pending.append(life.Prepare())
            return None
        return life.Prepared(29500 if self.order.node_rank == 0 else None, "/work")

    def _observe(self):
        rank, now = self.rank, self._host.time()
        if rank is None or not rank.is_alive:
            return life.Observed(now, script_alive=False)
        if rank.training and self.report.pause.stage is None:
            with contextlib.suppress(OSError):
                watcher = self._watching()
                are_healthy = self.cause is not Cause.BROKEN
                watcher.poll(self._agent.agenda.now, are_healthy, self._agent.destination())
                self._publish_parts()
        if self._host.bucket:
            self._check_progress()
        outcome = rank.pause_outcomes.get(self._life.record.pause.request, helper.WORKING)
        return life.Observed(now, ranks_started=bool(rank.training), pause_outcome=(outcome, ""))

    def _check_progress(self):
        """Do as the agent's watchdog does."""
        active_at = max(self._host.worked_at, self._agent.started_at)
        if self._agent.agenda.now - active_at >= self.order.idle_limits.running:
            idleness = self.report.idle or Idleness(self._host.time(), "it was idle")
            self._note(idle=idleness)
            if len(self.order.addresses) == 1:
                self._handle(life.Stalled(idleness))
        elif self.report.idle:
            self._note(idle=None)

    def _measure_gpu(self):
        pids = () if self.rank.is_paused else (1,)
        used = _GPU_MIB * len(pids)
        return GpuUse(self._host.time(), True, pids, used, 16384 - used, 16384, 0, math.inf)

    def _finish(self):
        rank = self.rank
        if not self._life.record.launched:
            return life.NodeFinished(())
        if rank is None:
            return life.NodeFinished((None,))
        rank.end(None)
        done, failure = rank.exit, None
        if done and done.status and not done.told:
            said = "No space left on device" if rank.met_full_disk else "a peer has gone"
            why, lack = diagnose(self.order.submission.spec, 1, said, False) or (said, None)
            failure = Failure(why, done.at, done.status, self.order.node_rank, lack)
        return life.NodeFinished((done,), failure)

    def _save_results(self, ending, cut_short):
        if self.rank is None:
            return
        watcher, destination = self._watching(), self._agent.destination()
        if not self._has_last_point:
            watcher.take_last_point(self._agent.agenda.now, ending, cut_short, destination)
            self._has_last_point = True
        self._publish_parts()
        self._note(output=watcher.store_the_rest(destination), output_size=SIZE)

    def _watching(self):
        if self._watcher is None:
            self._watcher = Watcher(self.rank, self.report.parts, Source(self._host))
        return self._watcher

    def _publish_parts(self):
        if self._watcher.parts != self.report.parts:
            facts = {"parts": self._watcher.parts, "read_checkpoint": bool(self.order.origin)}
            self._save_report(replace(self.report, **facts))
            self._note(**facts)

    def _try_the_store_again(self):
        with contextlib.suppress(OSError):
            parts = self._watcher.parts if self._watcher else ()
            snapshots = [*self.report.snapshots, *(s for part in parts for s in part.snapshots)]
            for entries in map(Source(self._host).entries, snapshots):
                write_snapshot(self._host.bucket, {entry.path: entry.target for entry in entries})
            self._save_report(replace(self.report, stranded=""))
            self._agent.is_stranded, self._failing_since = False, None
            self._note(stranded="")

    def _save_report(self, report):
        if self._host.bucket and not report.stranded:
            order = self.order
            saved = SavedReport(report, (), len(order.addresses), (), order.submission.key)
            key = SavedReport.key(order.job, order.attempt, order.node_rank)
            self._host.bucket.put(key, codec.encode(saved))
            self._host.world.promises.note_saved_report(order, report)

    def _note(self, **facts):
        self._handle(life.Noted(facts))

    def _handle(self, event):
        before = self.report
        instructions = self._life.handle(event)
        if self.report is not before and self.report != before:
            if not isinstance(event, life.Prepared):
                with contextlib.suppress(OSError):
                    self._host.store_record(self._life.record)
            if self.report.phase is not before.phase:
                phase = self.report.phase.value
                self._agent.agenda.note(f"{self._host.name}: {self.order.name} is {phase}")
            self._agent.notify()
        return instructions
