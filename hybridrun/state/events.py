"""Events: what users, agents, transfers and backends tell the state."""

from dataclasses import dataclass, field

from hybridrun.model.cloud import CloudFailure, InstanceStatus, Offer
from hybridrun.model.data import Measure, Supplies
from hybridrun.model.image import Image
from hybridrun.model.inventory import Inventory
from hybridrun.model.machine import Claim, Hardware
from hybridrun.model.report import NodeReport
from hybridrun.model.site import StorePrices
from hybridrun.model.spec import Submission
from hybridrun.model.units import Micros


class Event:
    """The base class of all events."""


@dataclass(frozen=True)
class SchedulerWoke(Event):
    """The scheduler has started, or its clock has jumped. No earlier silence counts."""

    utc_offset: int = 0
    restarted: bool = False


@dataclass(frozen=True)
class InventoryRead(Event):
    inventory: Inventory


@dataclass(frozen=True)
class JobSubmitted(Event):
    user: str
    submission: Submission
    by_admin: bool = False


@dataclass(frozen=True)
class PriorityGiven(Event):
    job: int
    priority: int
    by_admin: bool


@dataclass(frozen=True)
class ImagePinned(Event):
    job: int
    image: Image


@dataclass(frozen=True)
class ImageRebuilt(Event):
    job: int


@dataclass(frozen=True)
class MachineHeld(Event):
    machine: str
    claim: Claim


@dataclass(frozen=True)
class MachineReleased(Event):
    machine: str
    user: str | None
    gpus: tuple[int, ...] | None


@dataclass(frozen=True)
class MachineDrained(Event):
    machine: str
    user: str


@dataclass(frozen=True)
class MachineRestored(Event):
    """Brings back GPUs that were set aside. With None it brings back all, and ends a drain."""

    machine: str
    gpus: tuple[int, ...] | None


@dataclass(frozen=True)
class CancelRequested(Event):
    job: int
    user: str | None = None


@dataclass(frozen=True)
class PauseRequested(Event):
    job: int
    user: str


@dataclass(frozen=True)
class ContinueRequested(Event):
    """The user wants a job that was paused by hand to go on."""

    job: int
    user: str


@dataclass(frozen=True)
class JobEntered(Event):
    job: int
    user: str
    how: str


@dataclass(frozen=True)
class ReleaseRequested(Event):
    """The idle instances that this ended job pays for should not wait for another job."""

    job: int


@dataclass(frozen=True)
class BurstRequested(Event):
    job: int


@dataclass(frozen=True)
class ResumeRequested(Event):
    job: int
    submission: Submission
    checkpoint: str | None = None
    """The label of the checkpoint to resume from. None stands for the newest."""
    by_admin: bool = False


@dataclass(frozen=True)
class ResultsCollected(Event):
    job: int
    attempts: int


@dataclass(frozen=True)
class RemovalRequested(Event):
    """The user wants an ended job's files removed."""

    job: int


@dataclass(frozen=True)
class PruningRequested(Event):
    """The user wants an ended job's old checkpoints removed."""

    job: int


@dataclass(frozen=True)
class ExpiryDue(Event):
    """These jobs ended so long ago that some or all of their files need not be kept."""

    jobs: tuple[int, ...]


@dataclass(frozen=True)
class DataMeasured(Event):
    key: str
    measure: Measure


@dataclass(frozen=True)
class TransferAdvanced(Event):
    job: int
    progress: str
    moved: bool = False
    """Bytes have arrived since the last such event. A transfer that is only retried moves none."""


@dataclass(frozen=True)
class Downloaded(Event):
    """The scheduler has read this many bytes from a store, a source or an instance."""

    size: int
    prices: StorePrices


@dataclass(frozen=True)
class MachineAnswered(Event):
    machine: str
    hardware: Hardware


@dataclass(frozen=True)
class MachineFellSilent(Event):
    machine: str
    problem: str
    lacks_python: bool = False


@dataclass(frozen=True)
class InputsUploaded(Event):
    """A queued job's files are in a site's store."""

    job: int
    store: str
    supplies: Supplies = field(default_factory=dict)


@dataclass(frozen=True)
class InputsDelivered(Event):
    job: int
    attempt: int
    supplies: Supplies = field(default_factory=dict)


@dataclass(frozen=True)
class InputsDamaged(Event):
    job: int
    problem: str
    snapshot: str | None = None


@dataclass(frozen=True)
class TransferFailed(Event):
    """A transfer has failed, and will be tried again."""

    job: int
    problem: str


@dataclass(frozen=True)
class NodeReported(Event):
    machine: str
    report: NodeReport


@dataclass(frozen=True)
class ResultsSecured(Event):
    """The snapshots that this report names have left its machine."""

    machine: str
    report: NodeReport


@dataclass(frozen=True)
class ResultsDamaged(Event):
    machine: str
    report: NodeReport
    problem: str


@dataclass(frozen=True)
class ResultsAbandoned(Event):
    """There is no room for a cancelled job's last results, and the job must end regardless."""

    machine: str
    job: int
    problem: str


@dataclass(frozen=True)
class SavedReportRead(Event):
    """The last report that an ended instance left in its store, if it left one."""

    machine: str
    job: int
    report: NodeReport | None


@dataclass(frozen=True)
class OffersListed(Event):
    site: str
    offers: tuple[Offer, ...]


@dataclass(frozen=True)
class InstancesListed(Event):
    """All our instances that a successful listing found at a site."""

    site: str
    statuses: tuple[InstanceStatus, ...]
    providers_time: float | None = None


@dataclass(frozen=True)
class Launched(Event):
    token: str
    statuses: tuple[InstanceStatus, ...]


@dataclass(frozen=True)
class LaunchRefused(Event):
    token: str
    failures: tuple[CloudFailure, ...]


@dataclass(frozen=True)
class LaunchForgotten(Event):
    """A launch was never answered, and is too old for a listing to show what became of it."""

    token: str
    statuses: tuple[InstanceStatus, ...]


@dataclass(frozen=True)
class CloudCallFailed(Event):
    """A call to a backend has failed, and may have taken effect all the same."""

    site: str
    failure: CloudFailure


@dataclass(frozen=True)
class CloudRechecked(Event):
    """The user has set up or checked the account, so what failed is worth trying again."""


@dataclass(frozen=True)
class InstancePriced(Event):
    instance: str
    quotes: tuple[tuple[float, Micros], ...]
    until: float


@dataclass(frozen=True)
class StoreMeasured(Event):
    store: str
    site: str | None
    size: int


@dataclass(frozen=True)
class BroughtHome(Event):
    job: int
    snapshot: str


@dataclass(frozen=True)
class LeaseExtended(Event):
    instance: str
    until: float
