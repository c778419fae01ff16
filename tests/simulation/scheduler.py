"""The scheduler's process: its real loop, tasks and three reconcilers, on one simulated thread."""

from functools import partial
from unittest import mock

from hybridrun.model.errors import Error
from hybridrun.model.job import Job
from hybridrun.model.spec import Secrets
from hybridrun.scheduler import clock
from hybridrun.scheduler.agents import pool
from hybridrun.scheduler.loop import Loop
from hybridrun.scheduler.provision.provisioner import Provisioner
from hybridrun.scheduler.tasks import Tasks
from hybridrun.scheduler.transfer.inputs import InputStager
from hybridrun.scheduler.transfer.reconciler import TransferReconciler
from hybridrun.scheduler.transfer.stores import Stores
from hybridrun.state import events
from hybridrun.sync.meter import Meter
from hybridrun.sync.owned import DiskFull
from hybridrun.wire import codec
from tests.simulation.agenda import Alarm, Process, Violation
from tests.simulation.network import Connection
from tests.simulation.stores import Access
from tests.support.world import MemoryArchive


class Disk(MemoryArchive):
    """The database, which outlives each scheduler."""

    def __init__(self, world):
        super().__init__()
        self._world = world
        self.jobs = []

    def load(self, stand_ins=()):
        for key in self.records.keys() - self._archived:
            self.records[key] = codec.decode(codec.encode(self.records[key]), key[0])
        return super().load()

    def unfinished_jobs(self):
        """No job is ever set aside, so an error in a round ends the simulation."""
        return []

    def commit(self, state, now):
        scheduler, told = self._world.scheduler, len(self.story)
        scheduler.crash_point("before a commit")
        super().commit(state, now)
        self.jobs = [self.records[Job, number + 1] for number in range(state.last_job)]
        for job, text in self.story[told:]:
            self._world.agenda.note(f"job {job}: {text}")
        self._world.promises.check_commit(state)
        scheduler.crash_point("after a commit")

    def job(self, number):
        return self.records.get((Job, number))


class Scheduler(Process):
    def __init__(self, world):
        super().__init__(world.agenda, "the scheduler")
        self.world, self.started_at = world, world.agenda.now
        self.clock = clock.Clock(lambda: world.agenda.now, world.schedulers_system_time)
        world.scheduler = self
        self.state, self.loop = world.disk.load(), _Loop(self)
        self._alarm = Alarm(self, self.turn)
        self._backends, self._tasks = _Backends(world), _Tasks(self)
        secrets = mock.Mock(of=lambda _: Secrets())
        self.pool = _Pool(self.loop, None, None, self._backends, secrets, None)
        self._provisioner = Provisioner(self._backends, self._tasks, self.state, clock.now)
        stores = Stores(self.loop, Access(world.home, self._require_room), self._backends)
        stager = _Stager(self.loop, stores, self.pool, None, None, None)
        self._transfers = TransferReconciler(stores, stager, self.pool, None, self._tasks)
        self.loop.post(events.InventoryRead(world.inventory), events.SchedulerWoke(restarted=True))

    def connections(self):
        return [connection for _, connection in self.pool._connections.values()]

    def kill(self):
        if self.is_alive:
            super().kill()
            for connection in self.connections():
                connection.close()
            self.world.restart_scheduler_later()

    def wake(self):
        self._alarm.set(self.agenda.dice.uniform(0.02, 2))

    def turn(self):
        self.state = self.loop.turn(self.state, self._act, timeout=0)
        self._alarm.set(max(self.loop.seconds_to_wait(), 0.02))

    def _act(self, state, now):
        self._backends.stores = state.stores
        self.pool.sync(state)
        self._provisioner.sync(state, now)
        self._transfers.sync(state, now)
        return self._tasks.end_round()

    def _require_room(self, is_write):
        if is_write and "full disk" in self.world.conditions:
            raise DiskFull


def patches(world):
    """Return what must be patched while the world runs."""

    def now():
        return world.scheduler.clock.now()

    def connect(*details):
        return Connection(world.scheduler, *details)

    return mock.patch.object(clock, "now", now), mock.patch.object(pool, "AgentConnection", connect)


class _Loop(Loop):
    """What a task posts can be held back, as if its reply were slow to come."""

    def __init__(self, scheduler):
        super().__init__(scheduler.world.disk)
        self._scheduler = scheduler
        self.held = None

    def post(self, *news):
        self._send(partial(super().post, *news))

    def run_soon(self, chore):
        self._send(partial(super().run_soon, chore))

    def ask(self, read):
        """A task cannot block, so the loop takes its turn at once."""
        while self.held:
            self.held.pop(0)()
        answer = self.ask_soon(read)
        self._scheduler.turn()
        return answer.result(0)

    def _send(self, send):
        if self.held is None:
            send()
            self._scheduler.wake()
        else:
            self.held.append(send)


class _Tasks(Tasks):
    def __init__(self, scheduler):
        super().__init__(scheduler.loop)
        self._scheduler = scheduler

    def want(self, key, lane, work, on_failure, every=0.0, site=""):
        def failed(error):
            if not isinstance(error, OSError | Error):
                raise Violation(f"the task {key} met {error!r}") from error
            return on_failure(error)

        super().want(key, lane, work, failed, every, site)

    def _start(self, run):
        self._scheduler.after(self._latency(), partial(self._run, run))

    def _run(self, run):
        loop = self._scheduler.loop
        loop.held = held = []
        run()
        loop.held = None
        self._scheduler.crash_point("after a call, and before its reply")
        self._scheduler.after(self._latency(), partial(self._reply, held))

    def _reply(self, held):
        *news, finish = held
        copies = 2 if "repeated replies" in self._scheduler.world.conditions else 1
        for send in (*news * copies, finish):
            send()
        self._scheduler.wake()

    def _latency(self):
        is_slow = "slow calls" in self._scheduler.world.conditions
        return self._scheduler.agenda.dice.uniform(0.05, 30 if is_slow else 1)


class _Pool(pool.ConnectionPool):
    def _route(self, state, machine):
        return None


class _Stager(InputStager):
    def meter(self, job, text=""):
        """The real meter reports progress by the real clock, and transfers here take no time."""
        return Meter()


class _Backends:
    def __init__(self, world):
        self._world = world
        self.stores = {}

    def compute(self, store):
        self._require_network()
        return self._world.sites[store]

    def store(self, store):
        self._require_network()
        return self._world.sites[store].bucket_for(None)

    def measure(self, store):
        return self.compute(store).group.sites[0], 0

    def existing_stores(self):
        return list(self._world.sites)

    def _require_network(self):
        if "partition" in self._world.conditions:
            raise ConnectionError("the network is unreachable")
