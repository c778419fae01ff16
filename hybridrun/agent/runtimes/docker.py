"""A job with an image: one container for each node, through the Docker SDK."""

import contextlib
import functools
import logging
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException, ImageNotFound, NotFound
from docker.models.containers import Container
from docker.types import DeviceRequest, LogConfig, Mount, Ulimit
from docker.utils import parse_repository_tag

from hybridrun.agent.environment import hostname
from hybridrun.agent.folder import AttemptFolder
from hybridrun.agent.processes import OpenFile, Process, all_processes, family
from hybridrun.agent.runtimes import Mounts
from hybridrun.model.errors import Error
from hybridrun.wire.messages import Order

log = logging.getLogger(__name__)

ROOT = "/hybridrun"
CACHE = "/hybridrun-cache"

# The job runs as root, as under `docker run`, so its files must be handed back. The folder's
# owner is asked for inside the container, where a rootless engine shows the user as root.
_HAND_BACK = f'chown -hR "$(stat -c %u:%g {ROOT})" {ROOT} 2>/dev/null'
_HAND_BACK_CACHE = f'chown -hR "$(stat -c %u:%g {ROOT})" {CACHE} 2>/dev/null'
_TAKE_CACHE = f"chown 0 {CACHE}/pip"  # As root, pip uses no cache that is another user's.
_LISTED_FILE = re.compile(r"l.(.).{7} .*? -> (.*)|/proc/(\d+)/fd:")


@functools.cache
def _engine() -> docker.DockerClient:
    return docker.from_env(timeout=120)


def engine_problem() -> str:
    try:
        with contextlib.closing(docker.from_env(timeout=10)):
            return ""
    except (DockerException, OSError):
        if os.path.exists("/var/run/docker.sock") and not os.access(
            "/var/run/docker.sock", os.W_OK
        ):
            return "this login may not use it; add the user to the docker group"
        return "its engine does not answer"


def settings(order: Order, lock_memory: bool) -> dict[str, Any]:
    """The node's GPUs, the host's network, and the shared memory and limits that NGC asks for."""
    gpus = DeviceRequest(device_ids=list(order.gpus), capabilities=[["gpu"]])
    memlock = [Ulimit(name="memlock", soft=-1, hard=-1)] if lock_memory else []
    return {
        "user": "0",
        "init": True,
        "device_requests": [gpus] if order.gpus else [],
        # NGC images ask for every GPU unless told otherwise.
        "environment": {} if order.gpus else {"NVIDIA_VISIBLE_DEVICES": "void"},
        "network_mode": "host",
        # Gloo offers its peers whatever address the hostname resolves to.
        "hostname": hostname(order),
        "extra_hosts": {hostname(order): order.addresses[order.node_rank]},
        "ipc_mode": "host",
        "ulimits": [Ulimit(name="stack", soft=64 << 20, hard=64 << 20), *memlock],
        "log_config": LogConfig(type="json-file", config={"max-size": "1m"}),
    }


class DockerRuntime:
    root = ROOT
    _may_lock_memory = True

    def __init__(self, folder: AttemptFolder, order: Order) -> None:
        assert order.submission.spec.image is not None
        self._folder = folder
        self._order = order
        self._image = order.submission.spec.image
        self._agent = folder.path.parents[1].name
        self._name = re.sub(r"[^\w.-]", "_", f"hybridrun-{self._agent}-{order.name}")

    def prepare(self, progress: Callable[[str], None]) -> None:
        with _as_os_errors():
            try:
                _engine().images.get(self._image)
            except ImageNotFound:
                self._pull(progress)
            except APIError as error:
                raise Error(f"image {self._image}: {error.explanation}") from error

    def cache_at(self, mounts: Mounts) -> str:
        return CACHE

    def start(self, mounts: Mounts) -> None:
        try:
            try:
                self._run(mounts, DockerRuntime._may_lock_memory)
            except APIError as error:
                # An engine that is rootless, or itself in a container, cannot raise that limit.
                log.warning("trying without memlock=-1, after: %s", error.explanation)
                if container := self._container():
                    container.remove(force=True, v=True)
                self._run(mounts, lock_memory=False)
                DockerRuntime._may_lock_memory = False
        except APIError as error:
            raise Error(f"Docker could not start {self._image}: {error.explanation}") from error
        except DockerException as error:
            raise OSError(str(error)) from error

    def last_words(self) -> str | None:
        with _as_os_errors():
            container = self._container()
            if container and container.status == "running":
                return None
            return container.logs(tail=10).decode(errors="replace") if container else ""

    def processes(self) -> list[Process]:
        """Read from the host's /proc, because `docker exec` fails on a full disk."""
        with _as_os_errors():
            container = self._container()
        members = family(all_processes(), container.attrs["State"]["Pid"]) if container else []
        inner = {member.pid: _innermost_pid(member.pid) for member in members}
        return [
            Process(inner[member.pid], inner.get(member.parent, 0), member.argv)
            for member in members
            if inner[member.pid]
        ]

    def open_files(self) -> list[OpenFile]:
        """Listed inside the container, because only root may see the files of root's processes."""
        files, pid = [], 0
        for line in self._execute("LC_ALL=C ls -l /proc/[0-9]*/fd 2>/dev/null").splitlines():
            if match := _LISTED_FILE.fullmatch(line):
                if match[3]:
                    pid = int(match[3])
                else:
                    files.append(OpenFile(pid, match[2], match[1] == "w"))
        return files

    def reclaim(self) -> None:
        self._execute(_HAND_BACK)

    def destroy(self) -> None:
        with _as_os_errors():
            if container := self._container():
                # Its last act is to hand the files back, which is cheaper than a new container.
                with contextlib.suppress(OSError):
                    container.wait(timeout=3)
                container.remove(force=True, v=True)
            if self._has_foreign_files():
                _engine().containers.run(
                    self._image,
                    ["-c", f"{_HAND_BACK}; chmod -R u+rwX {ROOT}"],
                    entrypoint="/bin/sh",
                    user="0",
                    mounts=[self._mount()],
                    network_mode="none",
                    remove=True,
                )

    def _run(self, mounts: Mounts, lock_memory: bool) -> None:
        data = [Mount(str(each), str(each), "bind", read_only=True) for each in mounts.datasets]
        script = f"{_TAKE_CACHE}; /bin/sh {ROOT}/control/node.sh; {_HAND_BACK}; {_HAND_BACK_CACHE}"
        _engine().containers.create(
            self._image,
            # A command, not an entrypoint: NGC's own sets up the environment.
            ["/bin/sh", "-c", script],
            name=self._name,
            labels={"hybridrun.agent": self._agent, "hybridrun.job": str(self._order.job)},
            mounts=[self._mount(), Mount(CACHE, str(mounts.cache), "bind"), *data],
            **settings(self._order, lock_memory),
        ).start()

    def _pull(self, progress: Callable[[str], None]) -> None:
        """`images.pull` would discard the errors that come inside the stream."""
        progress(f"pulling {self._image}")
        repository, tag = parse_repository_tag(self._image)
        problem = None
        try:
            for step in _engine().api.pull(repository, tag or "latest", stream=True, decode=True):
                progress(f"pulling {self._image}")
                problem = step.get("error", problem)
        except APIError as error:
            problem = error.explanation
        if problem:
            raise Error(
                f"image {self._image} is not on {self._order.machine} and cannot be pulled "
                f"({problem}); check its name, or 'docker login' there"
            )

    def _mount(self) -> Mount:
        return Mount(ROOT, str(self._folder.job), "bind")

    def _container(self) -> Container | None:
        try:
            return _engine().containers.get(self._name)
        except NotFound:
            return None

    def _execute(self, command: str) -> str:
        with _as_os_errors():
            container = self._container()
            if container is None:
                raise OSError("the container is gone")
            output = container.exec_run(["/bin/sh", "-c", command], user="0").output
        assert isinstance(output, bytes)
        return os.fsdecode(output)

    def _has_foreign_files(self) -> bool:
        unreadable: list[OSError] = []
        for parent, folders, files in os.walk(self._folder.job, onerror=unreadable.append):
            owners = {Path(parent, name).lstat().st_uid for name in (*folders, *files)}
            if owners - {os.getuid()} or not os.access(parent, os.W_OK):
                return True
        return any(isinstance(error, PermissionError) for error in unreadable)


def _innermost_pid(pid: int) -> int:
    """0 if the process has exited."""
    with contextlib.suppress(OSError):
        if line := re.search(rb"NSpid:.*\s(\d+)\n", Path(f"/proc/{pid}/status").read_bytes()):
            return int(line[1])
    return 0


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except DockerException as error:
        raise OSError(f"Docker: {error}") from error
