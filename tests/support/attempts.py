"""A job's attempts, run in this process on a clock that the test moves.

The test plays the script. The agent's watcher, the state and the gathering of results are real.
"""

import os

from hybridrun.agent.attempt.record import AttemptFolder
from hybridrun.agent.folder.saves import Ending
from hybridrun.agent.folder.watcher import Watcher
from hybridrun.agent.storage.inputs import Inputs
from hybridrun.agent.storage.snapshots import SnapshotStorage
from hybridrun.model.gpus import GpuRequest
from hybridrun.model.report import Cause, Failure, NodeReport, Phase
from hybridrun.model.spec import JobSpec, Submission
from hybridrun.scheduler.transfer.results import gathered
from hybridrun.state import events
from hybridrun.sync.manifest import Kind, read_manifest
from hybridrun.sync.push import push
from hybridrun.sync.restore import restore
from hybridrun.sync.scan import scan
from hybridrun.sync.source import FolderSource
from tests.support.folders import write
from tests.support.random_scripts import torch_file
from tests.support.world import World

SETTLE = 3


def tree(root):
    """Return each file's bytes, each link's target, and None for each empty folder."""
    found = {}
    for entry in scan(root):
        if entry.kind is not Kind.FOLDER:
            found[entry.path] = entry.target or (root / entry.path).read_bytes()
        elif not any((root / entry.path).iterdir()):
            found[entry.path] = None
    return found


class Node:
    """One node of the attempt under way."""

    def __init__(self, job, rank):
        self._job, self.rank = job, rank
        self.machine = job.state.attempt.nodes[rank].machine
        self.folder = AttemptFolder(job.root / f"agent-{rank}/attempts" / self.order.name)
        Inputs(self.folder, self.order, job.storage).restore_folder(lambda *_: None)
        self.path = self.folder.work
        self.open_files, self.healthy, self.stopping = [], True, False
        self.report = NodeReport(job.id, self.order.attempt, Phase.RUNNING)
        self.watcher = Watcher(self.folder, self.order, job.storage, self.report, self, job.now)
        self.watcher.before_launch()

    @property
    def order(self):
        return self._job.world.orders(self.machine).attempts[0]

    def write(self, path, content=None):
        """Each write gets a later time, as it would if the test's clock were the real one."""
        content = torch_file(path) if content is None else content
        write(self.path, {path: content.encode() if isinstance(content, str) else content})
        self._job.written_ns += 1000
        modified_ns = self._job.written_ns + int(self._job.now * 1e9)
        os.utime(self.path / path, ns=((self.path / path).stat().st_atime_ns, modified_ns))

    def being_written(self):
        return self.open_files

    def are_healthy(self):
        return self.healthy

    def are_stopping(self):
        return self.stopping

    def reclaim(self):
        pass

    def restart_agent(self):
        self.watcher = Watcher(
            self.folder, self.order, self._job.storage, self.report, self, self._job.now
        )

    def poll(self):
        self.watcher.poll(self._job.now, self.order.asked)
        self.send_report()

    def end(self, ending, cut_short=(), **facts):
        self.watcher.take_last_point(self._job.now, ending, cut_short)
        self.watcher.send_remaining_bulk()
        output, unfinished = self.watcher.store_the_rest()
        self.watcher.close()
        output = {"output": output.snapshot, "output_size": output.size} if output else {}
        self.send_report(Phase.ENDED, unfinished=unfinished, **output, **facts)

    def send_report(self, phase=Phase.RUNNING, **facts):
        watcher = self.watcher
        facts |= {"parts": watcher.parts, "absent": watcher.absent}
        facts |= {"read_checkpoint": watcher.read_checkpoint, "too_large": watcher.too_large}
        report = NodeReport(
            self._job.id, self.report.attempt, phase, skipped=watcher.skipped, **facts
        )
        if report != self.report or phase is Phase.RUNNING:
            self.report = report
            kinds = (events.NodeReported, events.ResultsSecured)
            self._job.world.post(*(event(self.machine, report) for event in kinds))


class Job:
    """It runs in a container, as far as the agent knows, so its folders stay under `root`."""

    def __init__(self, root, code=None, nodes=1, storage=None, **spec):
        self.root, self.world = root, World()
        self.now, self.written_ns = 0.0, os.stat(root).st_mtime_ns
        self.storage = storage or SnapshotStorage(root / "storage", None)
        self.storage.cache.store._durable = False
        write(root / "code", code or {"train.py": b"code"})
        snapshot = push(FolderSource(root / "code"), self.storage.destination_ahead()).name
        for rank in range(nodes):
            self.world.add_machine(f"ws{rank}", 1)
        spec = JobSpec("train", image="image", gpus=GpuRequest(1), nodes=nodes, **spec)
        self.world.post(events.JobSubmitted("ada", Submission("key", spec, snapshot)))
        self.id = self.world.state.last_job
        self.nodes = []
        self._begin_attempt()

    @property
    def state(self):
        return self.world.job(self.id)

    @property
    def path(self):
        return self.nodes[0].path

    @property
    def resume_from(self):
        return self.nodes[0].order.resume_from

    def write(self, *paths, content=None):
        for path in paths:
            self.nodes[0].write(path, content)

    def wait(self, seconds=SETTLE):
        """Let time pass with no writes. Returns the checkpoints of the job's resume points."""
        end = self.now + seconds
        while True:
            for node in self.nodes:
                node.poll()
            if self.now >= end:
                return self.points()
            self.now = min(end, self.now + 1)

    def save(self, *paths, content=None):
        self.write(*paths, content=content)
        return self.wait(SETTLE + 1)

    def points(self):
        return [point.path for point in self.state.checkpoints]

    def cut_power(self):
        for node in self.nodes:
            node.watcher.close()
            node.send_report(Phase.ENDED, lost=True)
        self._begin_attempt()

    def stop(self, **options):
        self.end(Ending.STOPPED, **{"stop": Cause.PREEMPTED, "clean": True} | options)

    def crash(self):
        self.end(Ending.CRASHED, failure=Failure("it crashed", 0, 1, 0))

    def finish(self):
        self.end(Ending.FINISHED, clean=True)
        return self.results()

    def resume(self, submission):
        self.world.post(events.ResumeRequested(self.id, submission))
        self._begin_attempt()

    def results(self):
        store, folder = self.storage.cache.store, self.root / f"results-{os.urandom(4).hex()}"
        restore(store, gathered(self.state.results, lambda s: read_manifest(store, s)), folder)
        return tree(folder)

    def end(self, ending, **facts):
        for node in self.nodes:
            node.end(ending, **facts)
        self._begin_attempt()

    def _begin_attempt(self):
        if attempt := self.state.attempt:
            self.world.post(events.InputsDelivered(self.id, attempt.number))
            self.nodes = [Node(self, rank) for rank in range(len(attempt.nodes))]
