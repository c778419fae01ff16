"""What the user asks for."""

import re
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from hybridrun.model.data import Data
from hybridrun.model.gpus import GpuRequest
from hybridrun.model.units import GIB, Micros

DEFAULT_CHECKPOINTS = ("checkpoints/*", "**/checkpoint-*", "**/*.ckpt")


class Launcher(Enum):
    NONE = "none"
    HOROVOD = "horovod"
    TORCHRUN = "torchrun"


class Burst(Enum):
    AUTO = "auto"
    NEVER = "never"
    NOW = "now"


class Market(Enum):
    SPOT = "spot"
    ON_DEMAND = "on-demand"


class Shape(NamedTuple):
    """All that placement needs to know. Jobs of one shape queue together."""

    gpus: GpuRequest
    nodes: int
    docker: bool
    burst: Burst
    market: Market
    data: tuple[Data, ...] = ()
    bulk: int = 0
    """Bytes of code and checkpoints, rounded down so that jobs differ seldom."""


@dataclass(frozen=True)
class JobSpec:
    run: str
    name: str = "job"
    image: str | None = None
    gpus: GpuRequest | None = None
    """None until the scheduler, which knows whether there are any, picks 1 or 0."""
    nodes: int = 1
    launcher: Launcher = Launcher.NONE
    setup: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    checkpoints: tuple[str, ...] = DEFAULT_CHECKPOINTS
    keep: int = 2
    """Checkpoints of each series."""
    rehearse: bool = False
    metrics: str = "metrics.jsonl"
    burst: Burst = Burst.AUTO
    market: Market = Market.SPOT
    max_cost: Micros | None = None
    estimate: float | None = None
    disk: int = 100 * GIB
    """Bytes that an instance must have for what the job writes."""
    retries: int = 0
    grace: float = 120.0
    """Seconds that ranks have to save, once told to stop."""

    @cached_property
    def shape(self) -> Shape:
        gpus = self.gpus or GpuRequest(0)
        return Shape(gpus, self.nodes, self.image is not None, self.burst, self.market)

    @property
    def checkpoint_folder(self) -> str:
        """The first folder whose every child is a checkpoint."""
        folders = (re.fullmatch(r"([^*?]+)/\*", pattern) for pattern in self.checkpoints)
        return next((folder[1] for folder in folders if folder), "checkpoints")

    @property
    def ranks_per_node(self) -> int:
        return 1 if self.launcher is Launcher.NONE else max(1, self.shape.gpus.count)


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
    """Bytes of code."""
