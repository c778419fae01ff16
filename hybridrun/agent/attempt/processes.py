"""The processes of one node of an attempt: its sidecar, its script, its setup and its ranks."""

import contextlib
import json
import re
import shutil
import signal
import time
from pathlib import Path

from hybridrun.agent.attempt import diagnosis, environment, gpu_errors, library, sidecar
from hybridrun.agent.attempt.control import SETUP, Control, Exit
from hybridrun.agent.attempt.lines import prefix_of
from hybridrun.agent.attempt.pausing import PauseRecord
from hybridrun.agent.attempt.record import AttemptFolder
from hybridrun.agent.attempt.sidecar_handle import SidecarHandle
from hybridrun.agent.attempt.spawn import polling
from hybridrun.agent.host import probe
from hybridrun.agent.host.processes import family, to_terminate
from hybridrun.agent.runtimes import Mounts, Runtime
from hybridrun.agent.runtimes.apptainer import ApptainerRuntime
from hybridrun.agent.runtimes.endpoints import Endpoint
from hybridrun.agent.runtimes.plain import PlainRuntime
from hybridrun.agent.terminal.handle import RANK, TerminalHandle
from hybridrun.agent.terminal.hangup import to_hang_up
from hybridrun.model.errors import Error
from hybridrun.model.image import Containers
from hybridrun.model.report import Failure
from hybridrun.model.shell import with_resume_args
from hybridrun.model.spec import SHELL, JobSpec, Launcher
from hybridrun.sync.files import write_atomically
from hybridrun.wire.messages import Order

_LEAST_FREE = 1 << 20
_TIME_TO_FORK = 0.5
"""A shell younger than this may not have started the command that we must signal."""
_LAST_LINES = 10
_LINES_OF_AN_ERROR = 150
"""The stack of a crash in C++ comes after its message, and can be this long."""


class NodeProcesses:
    def __init__(self, folder: AttemptFolder, order: Order) -> None:
        self.runtime = _runtime(folder, order)
        self.control = Control(folder.control)
        self.ranks = [str(rank) for rank in environment.started_by_agent(order)]
        self._folder = folder
        self._order = order
        self._spec = order.submission.spec
        self.terminal = TerminalHandle(folder.path) if self._spec.interactive else None
        self._signalled: list[int] | None = None
        """The processes that this agent has told to stop."""
        self._world_size = environment.world_size(order)
        self._sidecar = SidecarHandle(folder.path)

    def launch(self, mounts: Mounts, port: int | None) -> None:
        """Start the script, which runs the setup and then waits."""
        resume_from = self._order.resume_from
        checkpoint = resume_from and f"{self.runtime.root}/work/{resume_from}"
        run = self._spec.run
        if self._spec.resume_args and not self._spec.is_shell:
            run = with_resume_args(run, self._spec.resume_args, checkpoint)
        every_rank = map(str, environment.ranks_of(self._order))
        self.control.create(_setup_script(self._spec), run, every_rank, self._spec.interactive)
        variables = environment.job_variables(
            self._order, self.runtime.root, self.runtime.cache_at(mounts)
        )
        self.control.set_environment(SETUP, variables)
        secrets = json.dumps(list(self._order.secrets.variables.values())).encode()
        write_atomically(self._folder.path / sidecar.SECRETS_FILE, secrets, durable=False)
        self.ensure_sidecar(port)
        self.runtime.start(mounts)
        for waited in polling():
            if self.control.is_alive():
                return
            if waited > 0.2 and (output := self.runtime.output_if_exited()) is not None:
                raise Error(f"the job's shell did not start on {self._order.machine}:\n{output}")
        raise Error(f"the job's shell did not start on {self._order.machine} in time")

    def ensure_sidecar(self, port: int | None) -> None:
        is_horovod = self._spec.agent_launcher is Launcher.HOROVOD
        rendezvous = (port, self._order.addresses) if is_horovod and port else None
        self._sidecar.ensure(self._world_size, rendezvous if self._order.node_rank == 0 else None)

    def is_set_up(self) -> bool:
        if not self._spec.has_setup:
            return True
        done = self.control.exit(SETUP)
        return done is not None and done.is_success

    def start_ranks(self, port: int) -> None:
        interface = probe.interface_of(self._order.addresses[self._order.node_rank])
        for rank in self.ranks:
            variables = environment.rank_variables(self._order, int(rank), port, interface)
            self.control.set_environment(rank, variables)
        if self.terminal is None:
            self.control.send("ranks", *self.ranks)
        elif not (self.control.pid(RANK) or self.control.exit(RANK)):
            self.terminal.start()

    def tend_terminal(self) -> None:
        """End a node whose terminal has gone, and hang up on a shell that was told to stop."""
        if self.terminal is None:
            return
        if not self.terminal.is_alive():
            self.control.send("finish")
        elif self._signalled is not None and (leader := self.control.pid(RANK)):
            with contextlib.suppress(OSError):  # The Docker engine may be slow to answer.
                prompts = to_hang_up(self.runtime.processes(), leader, self._signalled)
                self.control.signal("HUP", prompts)

    def exits(self) -> list[Exit | None]:
        return [self.control.exit(rank) for rank in self.ranks]

    def failure(self) -> Failure | None:
        """Describe the first process that exited with an error without being told to stop."""
        exits = {name: self.control.exit(name) for name in (SETUP, *self.ranks)}
        failed = {
            name: done for name, done in exits.items() if done and done.status and not done.told
        }
        if not failed:
            return None
        name = min(failed, key=lambda name: failed[name].at)
        status, _, at = failed[name]
        who = f"rank {name}" if self._world_size > 1 else "the command"
        if name != SETUP and (rank := self.control.failed_rank()) is not None:
            name, who = str(rank), f"rank {rank}"
        elif self._spec.launcher_in_run:
            who = "the command"
        how = f"exited with status {status}"
        with contextlib.suppress(ValueError):
            how += f" ({signal.Signals(status - 128).name})"
        lines = self.last_lines(name)
        was_killed, left_out = self.runtime.ran_out_of_memory(), self._order.submission.left_out
        is_full = _is_full(self._folder.work)  # The log may then lack the job's own error.
        found = diagnosis.diagnose(self._spec, status, lines, was_killed, left_out, is_full)
        why, lack = found or ("", None)
        fault, in_cuda = gpu_errors.read(self.last_lines(name, _LINES_OF_AN_ERROR))
        if fault and self._order.gpus:
            why, lack = f"it met {fault.in_words()}", None
        is_full = diagnosis.is_disk_full(self._folder.work, lines)
        if is_full and not why:
            why = "the disk was full"
        how += f": {why}" if why else ""
        if name == SETUP:
            message = f"the setup on {self._order.machine} {how}\n{lines}"
            return Failure(message.strip(), at, status, lack=lack)
        message, gpus = f"{who} on {self._order.machine} {how}", self._gpus_of(int(name))
        return Failure(message, at, status, int(name), lack, fault, in_cuda, gpus, is_full)

    def send_pause(self, verb: str, record: PauseRecord) -> None:
        if leader := self.control.pid(self.ranks[0]):
            self.control.send("pause", record.request, verb, record.seconds, leader, *record.pids)

    def enter(self, command: str, terminal: str | None) -> Endpoint:
        """Run a command for `exec`, with the job's variables and in the job's folder."""
        # An attempt that release 0.1.0 started has no activate.sh.
        script = 'cd "$0/work" && control=$0/control && activate=$control/activate.sh && '
        script += '{ [ -e "$activate" ] || activate=$control/env.setup; } && . "$activate" && '
        script += 'TERM=$1 && export TERM && eval "$2"'
        argv = ["/bin/sh", "-c", script, self.runtime.root, terminal or "dumb", command or SHELL]
        return self.runtime.enter(argv, terminal is not None)

    def tell_to_stop(self, ranks_started: bool, paused: bool) -> bool:
        """Send SIGTERM. Return False if the processes have only just started: call again then."""
        self.control.create_stop_file()
        names = self.ranks if ranks_started else [SETUP] if self._spec.has_setup else []
        shells = {name: self.control.pid(name) for name in names if not self.control.exit(name)}
        for name, shell in shells.items():
            if shell is None or abs(time.time() - self.control.started_at(name)) < _TIME_TO_FORK:
                return False
        processes = self.runtime.processes()
        leaders = filter(None, shells.values())
        self._signalled = [pid for shell in leaders for pid in to_terminate(processes, shell)]
        self.control.signal("TERM", self._signalled)
        if paused:
            self.control.signal("CONT", [process.pid for process in processes])
        elif self.terminal:  # A program that was suspended with Ctrl-Z must wake to see the signal.
            self.control.signal("CONT", self._signalled)
        return True

    def kill(self) -> None:
        processes = self.runtime.processes()
        for name in (SETUP, *self.ranks):
            if (shell := self.control.pid(name)) and not self.control.exit(name):
                self.control.signal("KILL", [member.pid for member in family(processes, shell)])

    def finish(self) -> None:
        """End every process, and wait until the sidecar has written the rest of the log."""
        self.control.send("finish")
        self.runtime.destroy()
        self._sidecar.stop()

    def joined(self, port: int) -> set[int]:
        """Return the ranks that have reached the rendezvous, as far as this node can see."""
        if self._spec.launcher_in_run:  # A script may call several launchers, or call one late.
            return set()
        if self._spec.launcher is Launcher.HOROVOD:
            path = self._folder.path / sidecar.JOINED_FILE
            return set(map(int, path.read_text().split())) if path.exists() else set()
        sockets = _sockets_on(port)
        if not sockets:
            return set()
        holders = {file.pid for file in self.runtime.open_files() if file.target in sockets}
        processes = self.runtime.processes()
        return {
            int(rank)
            for rank in self.ranks
            if holders & {member.pid for member in family(processes, self.control.pid(rank) or -1)}
        }

    def being_written(self) -> list[str]:
        """Return the paths in the job's folder that its processes have open for writing."""
        work = f"{self.runtime.root}/work/"
        targets = (file.target for file in self.runtime.open_files() if file.writing)
        return [target.removeprefix(work) for target in targets if target.startswith(work)]

    def last_lines(self, name: str, count: int = _LAST_LINES) -> str:
        prefix = prefix_of(name, self._world_size).encode()
        found: list[bytes] = []
        for _, chunk in reversed(self._folder.log.chunks()):
            found[:0] = [line for line in chunk.splitlines() if line.startswith(prefix)]
            if len(found) >= count:
                break
        lines = (line[len(prefix) :].decode()[:300] for line in found[-count:])
        return "\n".join(f"    {line}" for line in lines)

    def _gpus_of(self, rank: int) -> tuple[str, ...]:
        """A rank that a launcher started is taken to use the GPU of its local rank."""
        gpus, ranks = self._order.gpus, environment.ranks_of(self._order)
        is_known = not self._spec.launcher_in_run or self.control.failed_rank() is not None
        has_one_each = is_known and len(ranks) == len(gpus) and rank in ranks
        return (gpus[ranks.index(rank)],) if has_one_each else gpus


def _runtime(folder: AttemptFolder, order: Order) -> Runtime:
    if not order.has_own_container:
        return PlainRuntime(folder, order)
    if order.containers is Containers.APPTAINER:
        return ApptainerRuntime(folder, order)
    from hybridrun.agent.runtimes import docker

    return docker.DockerRuntime(folder, order)


def _setup_script(spec: JobSpec) -> str | None:
    first = [library.requirements_command(spec)] if spec.requirements else []
    return "\n".join([*first, spec.setup or ""]).strip() or None


def _is_full(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        return shutil.disk_usage(folder).free < _LEAST_FREE
    return False


def _sockets_on(port: int) -> set[str]:
    """Return the TCP sockets with this port at either end, as /proc/PID/fd names them."""
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
    rows = [row for table in tables if table.exists() for row in table.read_text().splitlines()]
    return {f"socket:[{row.split()[9]}]" for row in rows if re.search(f":{port:04X} ", row[:100])}
