"""What can be rented, and what has been. Every price is for one instance and one hour."""

from dataclasses import dataclass

from hybridrun.model.units import Micros


@dataclass(frozen=True)
class Offer:
    """An instance type in a zone. Its prices include the disk and the address."""

    site: str
    zone: str
    instance_type: str
    gpu: str
    gpus: int
    gpu_memory_mib: int
    price: Micros
    ceiling: Micros
    """The most that the price can rise to."""


@dataclass(frozen=True)
class Rental:
    """The intent to launch instances for a job, stored before the cloud is asked."""

    token: str
    job: int
    offers: tuple[Offer, ...]
    """The provider picks among these. All are at one site."""
    count: int
    requested_at: float
    lease_until: float
    answered: bool = False

    @property
    def site(self) -> str:
        return self.offers[0].site

    @property
    def ceiling(self) -> Micros:
        return max(offer.ceiling for offer in self.offers)


@dataclass(frozen=True)
class Sighting:
    """An instance of ours, as the provider describes it."""

    id: str
    token: str
    instance_type: str
    zone: str
    launched_at: float
    address: str | None = None
    gone: bool = False
    reclaimed: bool = False
    ended_at: float | None = None


@dataclass(frozen=True)
class Instance:
    id: str
    rental: str
    offer: Offer
    launched_at: float
    lease_until: float
    """Its cost is reserved up to this time."""
    tagged_until: float
    """The lease as its tag has it. The instance is told no more than this."""
    payer: int
    """The job that it ran last, or was rented for."""
    billed_until: float
    idle_since: float | None = None
    address: str | None = None
    released: bool = False
    """To be terminated."""
    reclaimed: bool = False
    ended_at: float | None = None


@dataclass(frozen=True)
class Bucket:
    """Our corner of an S3 bucket."""

    name: str
    prefix: str
    region: str
    endpoint_url: str | None = None


INSTANCE_WORKDIR = "hybridrun"
"""The folder, in an instance's home, where user data leaves these two files for the agent."""
SETTINGS_FILE = "instance.json"
LEASE_FILE = "lease"


@dataclass(frozen=True)
class InstanceSettings:
    """What only user data may tell an agent."""

    bucket: Bucket
    metadata_url: str
    idle_timeout: float
    saving_time: float
    """How long before its lease ends the agent stops the job."""
