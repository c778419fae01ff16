"""The compute part of the Azure backend."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from hybridrun.backends import tags
from hybridrun.backends.azure import boot
from hybridrun.backends.azure.account import AzureAccount
from hybridrun.backends.azure.errors import SETUP, raising
from hybridrun.backends.azure.fleet import Fleet, status_of
from hybridrun.backends.azure.launch import Launch
from hybridrun.backends.azure.offers import Catalogue
from hybridrun.backends.azure.records import Records
from hybridrun.backends.azure.rest import AzureError, Rest
from hybridrun.backends.cloud_init import InstanceKeys
from hybridrun.model.cloud import (
    CloudErrorKind,
    CloudFailure,
    Instance,
    InstanceStatus,
    LaunchRequest,
    Offer,
)
from hybridrun.model.site import region_of
from hybridrun.model.units import Micros
from hybridrun.wire.frames import Shell

_ROLE_ADVICE = f"{SETUP}, and allow a new role ten minutes to take effect"
_READ_TIMEOUT = 30.0


class AzureCompute:
    def __init__(self, account: AzureAccount, folder: Path) -> None:
        self._account = account
        self._catalogue = Catalogue(account)
        self._keys = InstanceKeys(folder)
        self._records = Records(folder / f"azure-{account.installation}")
        self._fleet = Fleet(account, self._records)

    def offers(self, site: str) -> tuple[Offer, ...]:
        """This is the only call that goes on with no instance left, so it also clears up."""
        self._fleet.clear_leftovers(region_of(site))
        with raising():
            return self._catalogue.offers(region_of(site))

    def launch(self, request: LaunchRequest) -> tuple[InstanceStatus, ...]:
        access = self._keys.access(request.token)
        made = Launch(self._account, self._catalogue, self._records, request, access).run()
        for record in made if len(made) < (request.least or request.count) else ():
            with contextlib.suppress(AzureError):  # The next listing tries again.
                self._fleet.delete(record.name)
        return tuple(map(status_of, made))

    def instances(self, site: str) -> tuple[InstanceStatus, ...]:
        with raising():
            return tuple(self._fleet.statuses(region_of(site)))

    def extend(self, instance: Instance) -> None:
        with raising():
            path = f"{self._account.machines}/{instance.id}"
            change_tags(self._account.rest, path, tags.for_lease(instance.lease_until))
        self._records.change(instance.id, lease_until=instance.lease_until)

    def terminate(self, instance: Instance) -> None:
        with raising():
            self._fleet.delete(instance.id)

    def price_history(self, instance: Instance, since: float) -> tuple[tuple[float, Micros], ...]:
        with raising():
            return self._catalogue.quotes(instance, since)

    def time(self) -> float | None:
        return self._account.rest.clock.now()

    def connect(self, instance: Instance, ssh_config: str | None) -> Shell:
        settings = self._account.settings
        host = f"{settings.ssh_user}@{instance.address}"
        shell = self._keys.log_in(host, instance.launch, ssh_config, settings.ssh_proxy)
        try:
            self._check_identity(instance.id, shell)
        except BaseException:
            shell.close()
            raise
        return shell

    def _check_identity(self, name: str, shell: Shell) -> None:
        """Start no agent on a VM that could not end its own lease."""
        if (record := self._records.get(name)) and record.can_delete_itself:
            return
        with contextlib.closing(shell.run(f"{boot.READ_RIGHTS} 2>&1; echo")) as stream:
            stream.settimeout(_READ_TIMEOUT)
            rights = b"".join(iter(lambda: stream.recv(1 << 16), b""))
        if not rights.endswith(b"\n"):
            raise ConnectionError("the connection broke while its identity was checked")
        if why := boot.why_it_cannot_delete_itself(rights):
            message = f"{why}, so its lease would not hold; {_ROLE_ADVICE}"
            self._fleet.delete(name, CloudFailure(CloudErrorKind.ACCOUNT, message))
            raise OSError(message)
        self._records.change(name, can_delete_itself=True)


def change_tags(rest: Rest, path: str, marks: Mapping[str, str], operation: str = "Merge") -> None:
    """Leave the other tags as they are. A PATCH of the resource itself would replace them all."""
    body = {"operation": operation, "properties": {"tags": marks}}
    rest.call("PATCH", f"{path}/providers/Microsoft.Resources/tags/default", body)
