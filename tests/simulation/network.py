"""The connections between the scheduler and the agents. Each keeps its order, until it breaks."""

from functools import partial

from hybridrun.state.events import MachineAnswered, MachineFellSilent, NodeReported
from hybridrun.wire.messages import SILENCE
from tests.simulation.agenda import Alarm
from tests.simulation.stores import Access

_RECONNECT = 10.0


class Connection:
    """It takes the place of `AgentConnection` in the real `ConnectionPool`."""

    def __init__(self, scheduler, machine, route, orders, *_):
        self.scheduler, self.machine, self.orders = scheduler, machine, orders
        self.session = None
        self._is_closed = self._has_reported_silence = False
        scheduler.after(scheduler.agenda.dice.uniform(0.1, 3), self.connect)

    def order(self, orders):
        if orders != self.orders:
            self.orders = orders
            if self.session:
                self.session.send_orders()

    def store(self):
        def check(is_write):
            self.keep()
            self.session.agent.host.require_room(is_write)

        self.keep()
        return Access(self.session.agent.host.cache, check)

    def keep(self, *_):
        if not (self.session and self.session.is_open):
            raise ConnectionError(f"{self.machine} is not connected")

    make_room = keep

    def close(self):
        self._is_closed = True
        if self.session:
            self.session.cut()

    def connect(self):
        if self._is_closed:
            return
        world = self.scheduler.world
        host = world.hosts.get(self.machine)
        if host and host.is_reachable and "partition" not in world.conditions:
            self._has_reported_silence = False
            self.session = Session(self, host.running_agent())
            return
        if not self._has_reported_silence:
            self._has_reported_silence = True
            self.scheduler.loop.post(MachineFellSilent(self.machine, "it stopped answering"))
        self.scheduler.after(_RECONNECT, self.connect)


class Session:
    def __init__(self, connection, agent):
        self._connection, self._scheduler, self.agent = connection, connection.scheduler, agent
        self._agenda = agent.agenda
        self.is_open = True
        self._arrives_at = 0.0
        self._wanted = ()
        self._hardware, self._reports = None, ()
        self._reporting = Alarm(agent, self._report)
        if agent.session:
            agent.session.cut()
        agent.session = self
        self.send_orders()

    def cut(self):
        """Whatever is under way is lost, and the scheduler may take a while to notice."""
        if self.is_open:
            self.is_open, self.agent.session = False, None
            self._scheduler.after(
                self._agenda.dice.choice([0.2, SILENCE]), self._connection.connect
            )

    def send_orders(self):
        self._send(self.agent, partial(self._obey, self._connection.orders))

    def repeat(self):
        """Have both sides hear again all that they know already."""
        self._hardware, self._reports = None, ()
        self.send_orders()

    def report_soon(self):
        self._reporting.set(0.1)

    def _obey(self, orders):
        self._wanted = [order.name for order in orders.attempts]
        self.agent.apply(orders)

    def _report(self):
        supervisors = self.agent.supervisors.items()
        reports = [s.report for name, s in supervisors if name in self._wanted and not s.disowned]
        hardware, machine = self.agent.hardware(), self._connection.machine
        news = [MachineAnswered(machine, hardware)] if hardware != self._hardware else []
        news += [NodeReported(machine, r) for r in reports if r not in self._reports]
        self._hardware, self._reports = hardware, reports
        for event in news:
            self._send(self._scheduler, partial(self._scheduler.loop.post, event))

    def _send(self, receiver, deliver):
        agenda = self._agenda
        delay = agenda.dice.choice([0.01] * 9 + [5])
        self._arrives_at = max(self._arrives_at + 0.001, agenda.now + delay)
        receiver.after(self._arrives_at - agenda.now, lambda: self.is_open and deliver())
