"""The compute part of the AWS backend: EC2 and Batch, which share one bucket."""

from hybridrun.backends.protocols import Compute
from hybridrun.model.cloud import Instance, InstanceStatus, LaunchRequest, Offer
from hybridrun.model.units import Micros
from hybridrun.wire.frames import Shell


class Ec2AndBatch:
    def __init__(self, ec2: Compute, batch: Compute) -> None:
        self._ec2, self._batch = ec2, batch

    def offers(self, site: str) -> tuple[Offer, ...]:
        return self._at(site).offers(site)

    def launch(self, request: LaunchRequest) -> tuple[InstanceStatus, ...]:
        return self._at(request.site).launch(request)

    def instances(self, site: str) -> tuple[InstanceStatus, ...]:
        return self._at(site).instances(site)

    def extend(self, instance: Instance) -> None:
        self._at(instance.site).extend(instance)

    def terminate(self, instance: Instance) -> None:
        self._at(instance.site).terminate(instance)

    def price_history(self, instance: Instance, since: float) -> tuple[tuple[float, Micros], ...]:
        return self._at(instance.site).price_history(instance, since)

    def time(self) -> float | None:
        """The two share their clients, so either has heard the other's replies."""
        return self._ec2.time()

    def connect(self, instance: Instance, ssh_config: str | None) -> Shell:
        return self._at(instance.site).connect(instance, ssh_config)

    def _at(self, site: str) -> Compute:
        return self._batch if site.startswith("batch/") else self._ec2
