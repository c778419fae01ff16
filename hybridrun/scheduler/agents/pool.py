"""The reconciler for agents: one connection to each machine, over which its orders are sent."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hybridrun.backends.bundle import bundle
from hybridrun.model.inventory import LOCALHOST
from hybridrun.model.site import backend_of
from hybridrun.scheduler.agents.connection import AgentConnection
from hybridrun.scheduler.agents.dial import Route
from hybridrun.scheduler.agents.gauges import Gauges
from hybridrun.scheduler.agents.logs import Logs
from hybridrun.scheduler.agents.orders import orders_for
from hybridrun.scheduler.loop import Loop
from hybridrun.scheduler.provision.backends import Backends
from hybridrun.scheduler.secrets import SecretStore
from hybridrun.ssh.local import LOCAL_PYTHON, LocalShell
from hybridrun.state.core import State
from hybridrun.wire.frames import Shell


@dataclass
class ConnectionPool:
    _loop: Loop
    _logs: Logs
    _gauges: Gauges
    _backends: Backends
    _secret_store: SecretStore
    _data: Path

    def __post_init__(self) -> None:
        self._connections: dict[str, tuple[Hashable, AgentConnection]] = {}

    def __getitem__(self, machine: str) -> AgentConnection:
        if found := self._connections.get(machine):
            return found[1]
        raise ConnectionError(f"{machine} is not connected")

    def sync(self, state: State) -> None:
        wanted = _settings_by_machine(state)
        for name, (settings, connection) in list(self._connections.items()):
            if wanted.get(name) != settings:
                connection.close()
                del self._connections[name]
        for name, settings in wanted.items():
            orders = orders_for(state, name, self._secret_store.of)
            if name in self._connections:
                self[name].order(orders)
            else:
                route = self._route(state, name)
                connection = AgentConnection(
                    name, route, orders, self._loop, self._logs, self._gauges
                )
                self._connections[name] = settings, connection

    def _route(self, state: State, machine: str) -> Route:
        name, ssh_config = f"{self._backends.installation}-{machine}", state.inventory.ssh_config
        workstation = state.machines[machine].workstation
        if workstation is None:
            instance = state.cloud.live[machine]
            home = self._backends.agent_home(instance.store, instance.site)
            return Route(
                lambda: self._backends.compute(instance.store).connect(instance, ssh_config),
                partial(bundle, backend_of(instance.store)),
                home.python,
                home.workdir,
                name,
                home.has_pilot,
            )
        local = workstation.host == LOCALHOST
        return Route(
            LocalShell if local else _ssh_login(workstation.host, ssh_config),
            bundle,
            workstation.python or (LOCAL_PYTHON if local else "python3"),
            workstation.workdir or (str(self._data / "agent") if local else ""),
            name,
        )


def _ssh_login(host: str, ssh_config: str | None) -> Callable[[], Shell]:
    from hybridrun.ssh.login import log_in  # A laptop on its own never loads paramiko.

    return partial(log_in, host, ssh_config)


def _settings_by_machine(state: State) -> dict[str, Hashable]:
    """Return the machines to connect to, each with the settings that its route is made from."""
    ssh_config, settings = state.inventory.ssh_config, dict[str, Hashable]()
    for name in sorted({*state.lab.workstations, *state.running.hosted}):
        if entry := state.machines[name].workstation:
            settings[name] = entry.host, entry.python, entry.workdir, ssh_config
    for instance in state.cloud.live.values():
        if instance.address and not instance.released:
            settings[instance.id] = instance.address, ssh_config
    return settings
