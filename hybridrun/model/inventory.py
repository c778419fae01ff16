"""What a team has, and what it allows."""

from dataclasses import dataclass

from hybridrun.model.units import HOUR, Micros

LOCALHOST = "localhost"


@dataclass(frozen=True)
class Workstation:
    host: str
    gpus: tuple[int, ...] | None = None
    python: str | None = None
    workdir: str | None = None

    @property
    def name(self) -> str:
        return self.host.rpartition("@")[2]


@dataclass(frozen=True)
class Aws:
    bucket: str
    regions: tuple[str, ...] = ("us-east-1",)
    max_instances: int = 4
    idle_timeout: float = 120.0
    lease: float = HOUR
    security_group: str = "hybridrun"
    instance_profile: str = "hybridrun"
    endpoint_url: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = None

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(f"aws/{region}" for region in self.regions)

    @property
    def saving_time(self) -> float:
        """The end of a lease that is kept for the job to save and upload."""
        return min(self.lease / 4, 600.0)


@dataclass(frozen=True)
class Clouds:
    aws: Aws | None = None


@dataclass(frozen=True)
class Budget:
    monthly: Micros | None = None
    total: Micros | None = None


@dataclass(frozen=True)
class Bursting:
    max_wait: float = 600.0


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


@dataclass(frozen=True)
class Inventory:
    machines: tuple[Workstation, ...] = (Workstation(LOCALHOST),)
    ssh_config: str | None = None
    cloud: Clouds = Clouds()
    budget: Budget = Budget()
    burst: Bursting = Bursting()
    timeouts: Timeouts = Timeouts()
