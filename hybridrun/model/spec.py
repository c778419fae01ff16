"""What a user asks for: a job's settings, and the submission that adds its files."""

import re
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from hybridrun.model.data import Data, Origin
from hybridrun.model.gpus import WHOLE, GpuRequest
from hybridrun.model.image import ANY_DRIVER, Needs
from hybridrun.model.units import GIB, Micros, counted, format_size

MAX_WORKERS = 4096
MAX_NODES = 256
DEFAULT_CHECKPOINTS = ("checkpoints/*", "**/checkpoint-*", "**/*.ckpt")
SHELL = 'exec "$(command -v bash || echo sh)"'
"""The command that starts a shell in any image."""


class Launcher(Enum):
    NONE = "none"
    HOROVOD = "horovod"
    TORCHRUN = "torchrun"


class Burst(str, Enum):
    AUTO = "auto"
    NEVER = "never"
    NOW = "now"


class Market(str, Enum):
    SPOT = "spot"
    ON_DEMAND = "on-demand"
    AUTO = "auto"
    """A job may ask for this. Its instances are then rented in one of the other markets."""


class Restore(Enum):
    """How much of its folder a job gets back when it resumes."""

    FOLDER = "folder"
    CHECKPOINTS = "checkpoints"


class Pausing(Enum):
    AUTO = "auto"
    NEVER = "never"


class SharedMemory(Enum):
    """Whose /dev/shm a container has."""

    PRIVATE = "private"
    HOST = "host"


class Shape(NamedTuple):
    """All that placement needs to know. Jobs of one shape queue together."""

    gpus: GpuRequest
    nodes: int
    docker: bool
    burst: Burst
    market: Market
    workers: tuple[int, int] | None = None
    """The least and the most GPUs in all, in place of a count for each of some nodes."""
    cpus: int = 0
    memory: int = 0
    needs: Needs = Needs()
    instance_type: str | None = None
    data: tuple[Data, ...] = ()
    bulk: int = 0
    """The bytes of code and checkpoints, rounded down so that few jobs differ in it."""
    barred_types: tuple[str, ...] = ()
    """The instance types that turned out not to fit once they had booted."""
    machine: str | None = None
    preemptible: bool = False
    barred_gpus: tuple[str, ...] = ()
    """The GPUs under suspicion on which the job has failed."""

    @property
    def is_share(self) -> bool:
        return self.gpus.share < WHOLE

    @property
    def least_demand(self) -> int:
        """Return what it counts against its user's limit, in thousandths of a GPU."""
        return 0 if self.preemptible else self.least_gpus * self.gpus.share

    @property
    def least_gpus(self) -> int:
        return self.workers[0] if self.workers else self.gpus.count * self.nodes

    def in_words(self) -> str:
        wanted = replace(self.gpus, count=self.workers[0]) if self.workers else self.gpus
        parts = [wanted.in_words()] if wanted.count else []
        if self.cpus:
            parts.append(counted(self.cpus, "CPU") if self.cpus > 1 else "a CPU")
        if self.memory:
            parts.append(f"{format_size(self.memory)} of RAM")
        where = f" on each of {self.nodes} machines" if self.nodes > 1 else ""
        return " and ".join(parts) + (f" on {self.machine}" if self.machine else where)


@dataclass(frozen=True)
class JobSpec:
    run: str
    name: str = "job"
    image: str | None = None
    build: str | None = None
    gpus: GpuRequest | None = None
    """None until the scheduler, which knows whether there are any, picks 1 or 0."""
    nodes: int = 1
    workers: tuple[int, int] | None = None
    schedule: tuple[tuple[int, int], ...] = ()
    """Pairs of a step and the number of workers that the job has from that step on."""
    instance_type: str | None = None
    machine: str | None = None
    """The only workstation on which it may run."""
    preemptible: bool = False
    """It uses only idle GPUs of the lab, and gives way to any other job."""
    pause: Pausing = Pausing.AUTO
    shm: SharedMemory = SharedMemory.PRIVATE
    trial: float | None = None
    ranks: int | None = None
    """The ranks on each node, if the command gave a number. It applies to a job without GPUs."""
    cpus: int = 0
    memory: int = 0
    launcher: Launcher = Launcher.NONE
    launcher_in_run: bool = False
    """`run` calls the launcher itself, so it runs once on each node and not once for each rank."""
    interactive: bool = False
    """`run` gets a terminal, to which the user attaches."""
    requirements: str | None = None
    setup: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    """The names of the secrets. Their values are never in the state."""
    checkpoints: tuple[str, ...] = DEFAULT_CHECKPOINTS
    keep: int = 2
    """How many resume points to keep."""
    restore: Restore | None = None
    """With None, a job that has a checkpoint gets its folder, and any other starts afresh."""
    exclude: tuple[str, ...] = ()
    """Patterns of paths that are left out of resume points."""
    resume_args: str | None = None
    rehearse: bool = False
    metrics: str = "metrics.jsonl"
    burst: Burst = Burst.AUTO
    market: Market = Market.SPOT
    max_cost: Micros | None = None
    estimate: float | None = None
    time_limit: float | None = None
    idle_limit: float | None = None
    """It takes the place of the inventory's `timeouts.idle`. With 0 there is no limit."""
    deadline: float | None = None
    """The seconds from its submission until it should have ended."""
    priority: int = 0
    after: tuple[int, ...] = ()
    disk: int = 100 * GIB
    """Bytes that an instance must have for what the job writes."""
    retries: int = 0
    grace: float = 120.0
    """Seconds that ranks have to save, once told to stop."""

    @cached_property
    def shape(self) -> Shape:
        gpus, needs = self.gpus or GpuRequest(0), self.applicable(Needs.of_name(self.image or ""))
        market = Market.SPOT if self.market is Market.AUTO else self.market
        cpus = self.cpus or int(gpus.count == 0)
        burst = Burst.NEVER if self.machine or self.preemptible else self.burst
        basics = gpus, self.nodes, self.has_image, burst, market
        shape = Shape(*basics, self.workers, cpus, self.memory, needs, self.instance_type)
        return shape._replace(machine=self.machine, preemptible=self.preemptible)

    @property
    def conflict(self) -> str | None:
        """Return which of its settings contradict each other, if any do."""
        is_spread = self.nodes > 1 or (self.workers is not None and self.workers[1] > 1)
        if self.shape.is_share and (is_spread or self.shape.gpus.count != 1):
            return "a share of a GPU is for one process on one machine; ask for whole GPUs"
        if self.machine and self.nodes > 1:
            return "'machine' names one workstation; leave out 'nodes'"
        key = "machine" if self.machine else "preemptible" if self.preemptible else None
        if key and (self.burst is Burst.NOW or self.instance_type):
            return f"a job with '{key}' never rents; leave out 'burst' and 'instance_type'"
        return None

    @property
    def has_image(self) -> bool:
        return bool(self.image or self.build)

    @property
    def has_setup(self) -> bool:
        return bool(self.setup or self.requirements)

    @property
    def is_shell(self) -> bool:
        return self.interactive and self.run == SHELL

    @property
    def agent_launcher(self) -> Launcher:
        """Return the launcher whose ranks the agent itself starts."""
        return Launcher.NONE if self.launcher_in_run else self.launcher

    @property
    def is_elastic(self) -> bool:
        """A preemptible job keeps the workers that it began with, until it has to give way."""
        least, most = self.workers or (1, 1)
        return least < most and not self.preemptible

    def stage_at(self, step: float) -> int:
        """Return how many entries of its schedule the job has reached at this step."""
        return sum(step >= first for first, _ in self.schedule)

    def applicable(self, needs: Needs) -> Needs:
        return needs if self.gpus and self.gpus.count and ANY_DRIVER not in self.env else Needs()

    @property
    def checkpoint_folder(self) -> str:
        """Return the first folder whose every child is a checkpoint."""
        folders = (re.fullmatch(r"([^*?]+)/\*", pattern) for pattern in self.checkpoints)
        return next((folder[1] for folder in folders if folder), "checkpoints")

    def ranks_on(self, gpus: int) -> int:
        return 1 if self.launcher is Launcher.NONE else gpus or self.ranks or 1


@dataclass(frozen=True)
class Sweep:
    key: str
    name: str
    parallel: int | None = None
    max_cost: Micros | None = None


@dataclass(frozen=True)
class Revision:
    commit: str
    dirty: bool
    """The code that was sent differs from that commit."""


@dataclass(frozen=True)
class Submission:
    """A spec with the snapshots of its files."""

    key: str
    """Chosen by the client, so that asking again after a lost reply makes no second job."""
    spec: JobSpec
    code: str
    data: dict[str, Data] = field(default_factory=dict)
    """What to show at each of these folders of the job."""
    path: str | None = None
    """The submitter's PATH, for a plain process on the submitter's own machine."""
    size: int = 0
    """The size of the code in bytes."""
    sweep: Sweep | None = None
    values: dict[str, str] = field(default_factory=dict)
    """The values that this job has in its sweep."""
    revision: Revision | None = None
    left_out: tuple[str, ...] = ()
    """Some of the paths that ignore files kept out of the code. A folder's ends in a slash."""

    @property
    def source_jobs(self) -> list[int]:
        """Return the jobs whose results this one reads."""
        return [data.job for data in self.data.values() if data.origin is Origin.JOB]

    @property
    def after(self) -> list[int]:
        return list(dict.fromkeys([*self.spec.after, *self.source_jobs]))

    @property
    def image_source(self) -> tuple[str | None, ...]:
        """Return all that decides which image the job gets."""
        return self.spec.image, self.spec.build, self.spec.build and self.code


@dataclass(frozen=True)
class Secrets:
    """Secrets travel beside a submission, and are never in the state."""

    variables: dict[str, str] = field(default_factory=dict, repr=False)
    logins: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)
    """The logins by registry, in the form that Docker's API takes."""
