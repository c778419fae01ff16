"""The parts of the Slurm backend. Each passes its work to the helper on the right login node."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from hybridrun.backends.checks import Caution, check
from hybridrun.backends.protocols import CloudError, Refused
from hybridrun.backends.slurm.cluster import CONVERT, ON_NODE, Conversion, Greeting, Submitted
from hybridrun.backends.slurm.login import Login
from hybridrun.backends.slurm.settings import Slurm
from hybridrun.backends.slurm.store import StoreThroughLogin
from hybridrun.model.cloud import (
    CloudErrorKind,
    CloudFailure,
    Instance,
    InstanceStatus,
    LaunchRequest,
    Offer,
)
from hybridrun.model.errors import Error
from hybridrun.model.image import Containers, Image, registry_of
from hybridrun.model.site import region_of
from hybridrun.model.spec import Secrets
from hybridrun.model.units import Micros
from hybridrun.wire import calls, codec
from hybridrun.wire.frames import Shell, Stream
from hybridrun.wire.replies import CheckReply


class Clusters:
    def __init__(self, settings: Slurm, installation: str) -> None:
        self._logins = {
            name: Login(Greeting(name, cluster, installation), settings.ssh_config)
            for name, cluster in settings.clusters.items()
        }

    def offers(self, site: str) -> tuple[Offer, ...]:
        return tuple(self._ask(site, "offers", list[Offer]))

    def launch(self, request: LaunchRequest) -> tuple[InstanceStatus, ...]:
        submitted: Submitted = self._ask(request.site, "launch", Submitted, request)
        if submitted.refusal:
            raise Refused(submitted.refusal)
        return submitted.statuses

    def instances(self, site: str) -> tuple[InstanceStatus, ...]:
        return tuple(self._ask(site, "instances", list[InstanceStatus]))

    def extend(self, instance: Instance) -> None:
        raise Error("Slurm lets no user extend a time limit")

    def terminate(self, instance: Instance) -> None:
        self._ask(instance.site, "terminate", Any, instance)

    def price_history(self, instance: Instance, since: float) -> tuple[tuple[float, Micros], ...]:
        return ((since, 0),)

    def time(self) -> float | None:
        """Nothing is billed by a cluster's clock."""
        return None

    def connect(self, instance: Instance, ssh_config: str | None) -> Shell:
        job = instance.id.rsplit("-", 2)[1]
        return _OnNode(self._login(region_of(instance.site)), f"{job} {instance.address}")

    def store(self, place: str) -> StoreThroughLogin:
        return StoreThroughLogin(f"the store of slurm/{place}", self._login(place).call)

    def measure(self, place: str) -> tuple[str | None, int]:
        with _raising():
            size = sum(stored.size for stored in self.store(place).listing(""))
        return f"slurm/{place}", size

    def registry_login(self, image: str) -> dict[str, str] | None:
        return None

    def convert(
        self,
        place: str,
        name: str,
        image: Image | None,
        secrets: Secrets,
        on_beat: Callable[[], None],
    ) -> Image:
        conversion = Conversion(name, image, secrets.logins.get(registry_of(name), {}))
        request = f"{CONVERT} {codec.encode(conversion).decode()}"
        with contextlib.closing(self._login(place).open(request)) as stream:
            return codec.decode(calls.slow_answer(stream, on_beat), Image)

    def checks(self) -> Iterator[CheckReply]:
        for name in self._logins:
            site = f"slurm/{name}"
            yield (reached := check(f"{site} login", partial(self._check_login, name)))
            if reached["ok"]:
                yield check(f"{site} partition", partial(self._check_partition, site))
                yield check(f"{site} request", partial(self._ask, site, "rehearse", str))

    def _check_login(self, name: str) -> str:
        with _raising():
            self.store(name).put("doctor", b"")
            self.store(name).delete(["doctor"])
        return "it answers, and the workdir can be written"

    def _check_partition(self, site: str) -> str:
        offers = self.offers(site)
        most = {offer.model: offer.gpus for offer in offers if offer.gpus}
        has = ", ".join(f"{count} x {model}" for model, count in most.items()) or "no GPU"
        found = f"a node of {offers[0].zone} has up to {has}"
        if unknown := next((o for o in offers if o.gpus and not o.gpu_memory_mib), None):
            raise Caution(f"{found}; say under 'gpu_types' what {unknown.instance_type} is")
        if offers[0].containers is Containers.NONE:
            raise Caution(
                f"{found}; jobs with an image stay away until 'apptainer' names that program"
            )
        return f"{found}, and Apptainer is there"

    def _ask(self, site: str, request: str, kind: Any, about: object = None) -> Any:
        with _raising():
            reply = self._login(region_of(site)).call(request, codec.encode(about))
        return codec.decode(reply, kind)

    def _login(self, name: str) -> Login:
        if name not in self._logins:
            raise OSError(f"this needs the cluster; put 'slurm.{name}' back in the inventory")
        return self._logins[name]


class _OnNode:
    def __init__(self, login: Login, where: str) -> None:
        self._login, self._where = login, where
        self._streams: list[Stream] = []

    def run(self, command: str) -> Stream:
        self._streams.append(stream := self._login.open(f"{ON_NODE} {self._where} {command}"))
        return stream

    def close(self) -> None:
        for stream in self._streams:
            stream.close()


@contextlib.contextmanager
def _raising() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CloudError(CloudFailure(CloudErrorKind.OTHER, str(error))) from error
