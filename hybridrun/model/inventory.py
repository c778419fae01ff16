"""What a team has, and what it allows."""

from dataclasses import dataclass, field

from hybridrun.model.hours import Hours
from hybridrun.model.units import GIB, HOUR, Micros

LOCALHOST = "localhost"


@dataclass(frozen=True)
class Workstation:
    host: str
    gpus: tuple[int, ...] | None = None
    hours: Hours | None = None
    python: str | None = None
    workdir: str | None = None
    cache: int = 500 * GIB

    @property
    def name(self) -> str:
        return self.host.rpartition("@")[2]


@dataclass(frozen=True)
class Dataset:
    path: str
    machines: tuple[str, ...] | None = None
    """Those that have it at that path. None for all, as with a NAS."""
    cloud: bool = False

    def lies_on(self, machine: str) -> bool:
        return self.machines is None or machine in self.machines


@dataclass(frozen=True)
class Storage:
    expire_after: float = 30 * 24.0 * HOUR
    expire_unfetched: bool = False


@dataclass(frozen=True)
class Aws:
    """Where a resource is not named, `cloud setup` makes one or the account's default is used."""

    regions: tuple[str, ...] = ("us-east-1",)
    max_instances: int = 4
    max_price: Micros | None = None
    idle_timeout: float = 120.0
    lease: float = HOUR
    ssh_from: tuple[str, ...] = ()
    s3_sources: tuple[str, ...] = ()
    ecr_repositories: tuple[str, ...] = ()
    profile: str | None = None
    bucket: str | None = None
    instance_profile: str | None = None
    subnets: dict[str, tuple[str, ...]] = field(default_factory=dict)
    security_groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    ami: dict[str, str] = field(default_factory=dict)
    ssh_user: str = "ubuntu"
    ssh_proxy: str | None = None
    public_address: bool = True
    tags: dict[str, str] = field(default_factory=dict)
    endpoint_url: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = field(default=None, repr=False)

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(f"aws/{region}" for region in self.regions)

    def may_read(self, url: str) -> bool:
        return any(f"{url}/".startswith(f"{each.rstrip('/')}/") for each in self.s3_sources)

    @property
    def saving_time(self) -> float:
        """The end of a lease that is kept for the job to save and upload."""
        return min(self.lease / 4, 600.0)

    @property
    def shortest_lease(self) -> float:
        """With money for less than this, an instance would boot only to save and go."""
        return 2 * self.saving_time


@dataclass(frozen=True)
class Clouds:
    aws: Aws | None = None


@dataclass(frozen=True)
class Budget:
    monthly: Micros | None = None
    total: Micros | None = None
    until: float | None = None
    """When the money may no longer be spent, as with a grant."""
    per_user: Micros | None = None
    users: dict[str, Micros] = field(default_factory=dict)

    @property
    def is_set(self) -> bool:
        return self.monthly is not None or self.total is not None


@dataclass(frozen=True)
class Bursting:
    patience: float = 0.09
    """The share of its own length for which a job of one GPU waits."""
    max_wait: float = 96.0 * HOUR
    come_home: bool = True


@dataclass(frozen=True)
class Timeouts:
    unreachable: float = 900.0
    """How long a silent workstation keeps its jobs."""
    join: float = 600.0
    """How long ranks wait at the start for one that has not come."""
    boot: float = 600.0
    """How long a new instance has to answer."""
    settle: float = 3.0
    """How long a checkpoint must be unchanged to count as written."""
    checkpoint: float = HOUR
    """How long a job runs with no new checkpoint before it is warned."""
    quiet: float = 600.0
    """How long a GPU is left alone after someone has used it by hand."""


@dataclass(frozen=True)
class Team:
    socket: str | None = None
    group: str | None = None
    admins: tuple[str, ...] = ()
    max_gpus: int | None = None
    users: dict[str, int] = field(default_factory=dict)
    """In place of `max_gpus`."""


@dataclass(frozen=True)
class Cleanup:
    idle_after: float = 2.0 * HOUR
    all_instances: bool = False
    departed: tuple[str, ...] = ()
    stop_after: float | None = None
    """If set, others' idle instances are marked, and stopped when it has passed."""


@dataclass(frozen=True)
class Inventory:
    machines: tuple[Workstation, ...] = (Workstation(LOCALHOST),)
    ssh_config: str | None = None
    team: Team | None = None
    datasets: dict[str, Dataset] = field(default_factory=dict)
    storage: Storage = Storage()
    cloud: Clouds = field(default_factory=Clouds)
    budget: Budget = field(default_factory=Budget)
    burst: Bursting = Bursting()
    timeouts: Timeouts = Timeouts()
    cleanup: Cleanup = Cleanup()
    notify: tuple[str, ...] = field(default=(), repr=False)

    def max_gpus_of(self, user: str) -> int | None:
        return self.team.users.get(user, self.team.max_gpus) if self.team else None
