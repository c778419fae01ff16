"""What an agent knows of its part in an attempt."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Protocol

from hybridrun.model.faults import Fault
from hybridrun.model.folder import Layer, snapshots_of
from hybridrun.model.image import Image
from hybridrun.model.metrics import Completion, Metric
from hybridrun.model.pause import PauseReport


class OnProgress(Protocol):
    def __call__(self, detail: str, figures: str = "", *, moving: bool = False) -> None:
        """Set a report's `detail` and `progress`. It may raise an exception to stop the work.

        `moving` says that bytes have moved which the agent's own stores do not see, as in a pull.
        """


class Phase(Enum):
    PREPARING = "preparing"
    READY = "ready"
    RUNNING = "running"
    STOPPING = "stopping"
    ENDED = "ended"


class Cause(Enum):
    """Why an attempt is told to stop."""

    CANCELLED = "cancelled"
    PREEMPTED = "preempted"
    LEASE_ENDED = "lease_ended"
    MOVED = "moved"
    """The policy chose to stop it, so that it can go on elsewhere or later."""
    TIMED_OUT = "timed_out"
    STALLED = "stalled"
    """It showed no progress for too long on instances, where its time is paid for."""
    BROKEN = "broken"
    """A rank or node has failed, hung or gone, so the rest cannot go on."""


class Lack(Enum):
    """Something that a job found missing on its machine, and might find on another."""

    SOFTWARE = "software"
    """A program or a module, for a job that has no image to bring them."""
    SUITABLE_GPU = "suitable_gpu"
    DISK_SPACE = "disk_space"


@dataclass(frozen=True)
class Failure:
    message: str
    at: float
    exit_code: int | None = None
    rank: int | None = None
    lack: Lack | None = None
    fault: Fault | None = None
    """The fault of a GPU that the job's error names."""
    in_cuda: bool = False
    """The error came from CUDA or one of its libraries, whether or not the GPU was to blame."""
    gpus: tuple[str, ...] = ()
    """The GPUs of the process that failed."""
    disk_was_full: bool = False


@dataclass(frozen=True)
class GpuLoad:
    """How hard a node has used its GPUs, in GPU-seconds. A share of a GPU counts as that part."""

    busy: float = 0.0
    measured: float = 0.0
    """The time for which the load is known. It leaves out pauses."""


@dataclass(frozen=True)
class Idleness:
    at: float
    """When the time without progress reached its limit."""
    evidence: str


@dataclass(frozen=True)
class Part:
    """One node's share of a resume point. `ResumePoint` explains the fields that both have."""

    path: str
    snapshot: str
    """The layer that holds the node's part of the checkpoint. It is empty if the node has none."""
    written_at: float
    size: int
    rewritten: bool = False
    """An earlier save had the same path, so the path does not tell which save this is."""
    marked: bool = False
    """The checkpoint is in a format that we know."""
    sequence: int = 1
    """It counts the node's saves in this attempt. With 0, only other files have changed."""
    layers: tuple[Layer, ...] = ()
    """The rest of the node's folder."""
    guessed: bool = False
    rotates: bool = False
    missing: tuple[str, ...] = ()
    modified_at: float = 0.0
    """When the job last wrote to the save, by its node's clock. Release 0.1.0 did not say."""

    @property
    def question(self) -> str:
        """Return the name under which the other nodes are asked for their share of this save."""
        return f"{self.sequence}:{self.path}"

    @property
    def snapshots(self) -> list[str]:
        return list(filter(None, [self.snapshot, *snapshots_of(self.layers)]))


@dataclass(frozen=True)
class NodeReport:
    job: int
    attempt: int
    phase: Phase = Phase.PREPARING
    detail: str = ""
    image: Image | None = None
    port: int | None = None
    """The port at which the ranks meet. Node 0 chooses it."""
    joined: tuple[int, ...] = ()
    """The ranks that have connected to that port."""
    stop: Cause | None = None
    failure: Failure | None = None
    lost: bool = False
    """The ranks vanished without an exit status, as in a reboot, or the machine failed them."""
    clean: bool = False
    """Every rank exited by its own choice with 0, so what it wrote is whole."""
    parts: tuple[Part, ...] = ()
    absent: tuple[str, ...] = ()
    """Saves of other nodes to which this one has nothing to add beyond its last part."""
    stage: int = 0
    """How many entries of its schedule of workers the job has reached."""
    save_time: float | None = None
    """This and `saves_on_stop` are known only of a job that uses `hybridrun.train`."""
    saves_on_stop: bool = False
    skipped: str = ""
    """Which checkpoint is not being saved, and why."""
    read_checkpoint: bool | None = None
    """Whether the job read what it was to resume from. None while that is unknown."""
    root: str = ""
    """The absolute path of the job's folder, as the job sees it."""
    too_large: tuple[str, ...] = ()
    """Trees that are left out, because no snapshot can hold them."""
    too_long: tuple[str, ...] = ()
    """Paths that are left out, because the system cannot open a path of that length."""
    damaged: str | None = None
    """The key of an input that was damaged."""
    lacks_base: bool = False
    """The machine could not pull the base of the job's image, so the image must be sent whole."""
    phases: dict[str, float] = field(default_factory=dict)
    """The seconds that it took to get its image, its data and its folder."""
    output: str | None = None
    """How the folder differed at the end from the last part, or else from what it was given."""
    output_size: int = 0
    unfinished: Layer | None = None
    last_lines: dict[int, str] = field(default_factory=dict)
    progress: str = ""
    """How far the work that `detail` names has come."""
    idle: Idleness | None = None
    """It is set for as long as a node on an instance is past its limit without progress."""
    stalled: Idleness | None = None
    """The idleness for which the agent itself stopped the node."""
    overdue: str = ""
    """A warning that the job's next step or checkpoint is taking far longer than usual."""
    stranded: str = ""
    """Why the site's store took no more. From then on, new snapshots are in the agent's cache."""
    metrics: dict[str, Metric] = field(default_factory=dict)
    """What the job has reported in this attempt. Only the first node has metrics and completion."""
    completion: Completion | None = None
    workers: int | None = None
    """How many ranks the whole job has, if a launcher on this node has started some."""
    pause: PauseReport = field(default_factory=PauseReport)
    load: GpuLoad = GpuLoad()
    idle_gpus: int = 0
    """How many of its GPUs the job has not used for a while."""

    @property
    def snapshots(self) -> list[str]:
        of_parts = (snapshot for part in self.parts for snapshot in part.snapshots)
        last = self.output, self.unfinished.snapshot if self.unfinished else None
        return list(dict.fromkeys([*of_parts, *filter(None, last)]))

    @property
    def succeeded(self) -> bool:
        return self.phase is Phase.ENDED and not (self.stop or self.failure or self.lost)
