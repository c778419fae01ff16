"""What a backend provides. `tests/backends` holds every backend to these protocols."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from hybridrun.backends.inspector import Inspector
from hybridrun.model.cloud import (
    INSTANCE_WORKDIR,
    CloudFailure,
    Instance,
    InstanceStatus,
    LaunchRequest,
    Offer,
)
from hybridrun.model.errors import Error
from hybridrun.model.image import Image
from hybridrun.model.inventory import Cleanup
from hybridrun.model.site import SiteGroup, StorePrices
from hybridrun.model.spec import Secrets
from hybridrun.model.units import Micros
from hybridrun.sync.source import Source
from hybridrun.sync.store import OwnStore, Store
from hybridrun.wire.frames import Shell
from hybridrun.wire.replies import CheckReply


class CloudError(Error):
    """A call to a provider has failed. It may have taken effect all the same."""

    def __init__(self, *failures: CloudFailure) -> None:
        super().__init__("; ".join(failure.message for failure in failures))
        self.failures = failures


class Refused(CloudError):
    """The call is known to have launched nothing."""


class Settings(Protocol):
    """A backend's section of the inventory. It is a frozen dataclass that JSON can hold."""

    @classmethod
    def read(cls, node: Any) -> "Settings":
        """Read the section's YAML node with the functions of `yaml_reader`."""

    def site_groups(self) -> tuple[SiteGroup, ...]: ...


class Compute(Protocol):
    """It sees and touches only instances that carry its own installation's ID."""

    def offers(self, site: str) -> tuple[Offer, ...]: ...

    def launch(self, request: LaunchRequest) -> tuple[InstanceStatus, ...]:
        """Return at once, even with pending instances. A repeated request launches no more."""

    def instances(self, site: str) -> tuple[InstanceStatus, ...]:
        """List the instances, including those that ended within the last hour."""

    def extend(self, instance: Instance) -> None:
        """Record the instance's new `lease_until`, before its agent is told."""

    def terminate(self, instance: Instance) -> None:
        """End the instance, or withdraw it if it is pending. It may be called again."""

    def price_history(self, instance: Instance, since: float) -> tuple[tuple[float, Micros], ...]:
        """Return each hourly price that a spot instance has been charged, and from when."""

    def time(self) -> float | None:
        """Return the provider's time of day, if a reply has told it. This makes no call."""

    def connect(self, instance: Instance, ssh_config: str | None) -> Shell:
        """Return a way to run commands on the instance, through which its agent is started."""


class Storage(Protocol):
    """A place is the part of a store's ID that follows the backend's name."""

    def store(self, place: str) -> OwnStore: ...

    def measure(self, place: str) -> tuple[str | None, int]:
        """Return the store's site, or None if it does not exist, and the bytes that it holds."""

    def registry_login(self, image: str) -> dict[str, str] | None:
        """Return a login in the form that Docker takes, if the image is in the backend's care."""


class UrlSource(Source, Protocol):
    prices: StorePrices
    site: str | None
    """It is known once the entries have been listed."""


class Guest(Protocol):
    """What the agent on an instance needs. The instance must end itself when its lease does."""

    store: Store

    def source(self, url: str) -> Source: ...

    def eviction_time(self) -> float | None:
        """Return when the instance will be reclaimed, if that is known. It may raise OSError."""

    def eviction_is_likely(self) -> bool: ...


class Step(NamedTuple):
    what: str
    do: Callable[[], object]


class Purpose(Enum):
    """What a set of permissions is for."""

    EVERYTHING = "everything"
    RUNNING = "running"
    SETUP = "setup"
    """What set-up and teardown need besides the permissions for running."""


class Permissions(NamedTuple):
    document: object
    """It is ready to print as JSON."""
    omission: str | None = None
    """Says what had to be left out of the document, and how to get that."""
    problem: str | None = None
    """Says why the provider would refuse the document."""


class Checker(Protocol):
    def checks(self) -> Iterator[CheckReply]:
        """Check for `doctor` that a burst can work, without renting anything."""


class Setup(Checker, Protocol):
    """The plans look at the account first, so it is safe to repeat or interrupt them."""

    def plan(self) -> list[Step]: ...

    def teardown_plan(self) -> list[Step]: ...

    def store_to_delete(self) -> str | None:
        """Return the ID of the store that a teardown would delete."""

    def carry_out(self, step: Step) -> None: ...

    def permissions(
        self, rules: Cleanup, may_delete: bool, purpose: Purpose = Purpose.EVERYTHING
    ) -> Permissions:
        """Return the least permissions that hybridrun needs."""


class ImageConverter(Protocol):
    def convert(
        self,
        place: str,
        name: str,
        image: Image | None,
        secrets: Secrets,
        on_beat: Callable[[], None],
    ) -> Image:
        """Make an image fit to run at a store's sites. Without `image`, its name is looked up.

        Its snapshot, if it has one, is in the store. To give up, `on_beat` raises.
        """


class AgentHome(NamedTuple):
    """Where the scheduler finds the agent on an instance."""

    python: str = "python3"
    workdir: str = f"~/{INSTANCE_WORKDIR}"
    has_pilot: bool = False


class Parts(NamedTuple):
    compute: Compute
    storage: Storage
    inspector: Inspector | None = None
    setup: Setup | None = None
    checker: Checker | None = None
    """It is for a backend that has checks, but nothing to set up."""
    converter: ImageConverter | None = None


class Backend(ABC):
    """The one object that a backend exports. Importing it must be quick, and load no SDK."""

    name: ClassVar[str]
    is_cloud: ClassVar[bool] = True
    """A cloud's section of the inventory is under `cloud`, and any other's is at the top."""
    example: ClassVar[str] = "{}"
    """The smallest section of the inventory that works."""
    url_form: ClassVar[str] = ""
    url_pattern: ClassVar[str] = ""
    """If the backend reads data at URLs, these give their form in words and as a pattern."""
    managed_service: ClassVar[str] = ""
    """A training service of the provider's, whose prices `offers` can show for reference."""
    variables: ClassVar[str] = ""
    """A pattern for the variables that cron and systemd need. It must match no secret."""
    guest_libraries: ClassVar[tuple[str, ...]] = ()
    """The pure-Python packages that the agent needs for the guest."""
    guest_subfolders: ClassVar[Mapping[str, str]] = {}
    """Folders of those packages, each with the only subfolder of it that is worth sending."""

    @abstractmethod
    def settings_type(self) -> type[Settings]: ...

    @abstractmethod
    def open(self, settings: Any | None, installation: str, folder: Path) -> Parts:
        """Load the SDK, but call nothing. `folder` is the scheduler's, and may hold keys."""

    @abstractmethod
    def guest(self, settings: bytes) -> Guest:
        """Make the guest from the `InstanceSettings` that the launch left on the instance."""

    def with_ssh_config(self, settings: Any, ssh_config: str) -> Any:
        """Add the inventory's `ssh_config` to the settings, if more than `connect` needs it."""
        return settings

    def agent_home(self, settings: Any, installation: str, site: str) -> AgentHome:
        return AgentHome()

    def answer_scheduler(self, guest: Any) -> None:
        """Run in the agent for as long as it lives, if the scheduler cannot connect to it."""
        return

    def url_source(self, url: str, settings: Any | None) -> UrlSource:
        """Open the data at a URL. Only a backend with a `url_pattern` needs this and the next."""
        raise NotImplementedError

    def url_store(self, url: str) -> OwnStore:
        """Open a store that the user names with --store, using the SDK's own credentials."""
        raise NotImplementedError

    def managed_prices(self, settings: Any, region: str) -> dict[str, tuple[str, Micros]]:
        """Return the managed service's name and hourly price for each instance type that it has.

        Only a backend with a `managed_service` needs this.
        """
        raise NotImplementedError

    def cron_warning(self, settings: Any | None, environment: Mapping[str, str]) -> str | None:
        """Say if the shell has credentials that a cron job will lack."""
        return None
