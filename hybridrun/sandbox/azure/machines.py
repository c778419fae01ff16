"""The stand-in's VMs, which boot, are billed, are evicted, and stay billed when powered off."""

import base64
import itertools
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from email.utils import formatdate
from pathlib import Path
from typing import Any

from hybridrun.model.units import HOUR, HOURS_A_MONTH, format_time
from hybridrun.sandbox import fence
from hybridrun.sandbox.azure import catalogue
from hybridrun.sandbox.azure.conditions import Conditions, Refusal
from hybridrun.sandbox.azure.parts import Parts
from hybridrun.sandbox.azure.resources import Resources
from hybridrun.sandbox.clouds import Boot
from hybridrun.sandbox.control import NOTICES
from hybridrun.sandbox.hosts import Host, add_gpus

SPOT_QUOTA = "lowPriorityCores"
_ALLOCATION_TIME = 0.3
_CLOSED_ADDRESS = "127.2.0.1"


@dataclass
class Machine:
    document: Any
    script: str
    made_at: float
    parts: Parts = field(init=False)
    host: Host | None = None
    power: str | None = None
    failure: str | None = None
    released_at: float | None = None
    """When it was deallocated or deleted. Only then does its price stop."""
    deleted_at: float | None = None
    events: list[dict[str, Any]] = field(default_factory=list)
    evict_at: float | None = None
    has_asked_for_events: bool = False
    unplug: Callable[[], None] = lambda: None

    @property
    def facts(self) -> Any:
        return self.document["properties"]

    @property
    def pool(self) -> tuple[str, str]:
        return self.facts["hardwareProfile"]["vmSize"], self.document["location"]

    @property
    def is_spot(self) -> bool:
        return bool(self.facts.get("priority") == "Spot")

    @property
    def highest_price(self) -> float:
        most: float = self.facts.get("billingProfile", {}).get("maxPrice", -1)
        return catalogue.SIZES[self.pool[0]].hourly if most == -1 else most

    @property
    def quota(self) -> str:
        return SPOT_QUOTA if self.is_spot else catalogue.SIZES[self.pool[0]].family


class Machines:
    def __init__(
        self,
        folder: Path,
        url: str,
        boot: Boot,
        plug_in: Callable[[Path, Machine], Callable[[], None]],
        resources: Resources,
        conditions: Conditions,
    ) -> None:
        """`plug_in` gives the fence in a folder its network, and returns what takes it away."""
        self.lock = threading.RLock()
        """It is held around every use of the machines and of the resources."""
        self._folder, self._url, self._boot, self._plug_in = folder, url, boot, plug_in
        self._resources, self._conditions = resources, conditions
        self._ever: list[Machine] = []
        threading.Thread(target=self._watch, daemon=True).start()

    def existing(self) -> list[Machine]:
        return [vm for vm in self._ever if vm.deleted_at is None]

    def named(self, name: str) -> Machine | None:
        return next((vm for vm in self.existing() if vm.document["name"] == name), None)

    def create(self, path: str, body: Any, only_if_new: bool, caller: str) -> Any:
        """Nothing remembers a deleted VM, so a request that comes late makes it again."""
        script = base64.b64decode(body["properties"]["osProfile"].pop("customData", "")).decode()
        if old := self.named(path.rpartition("/")[2]):
            if only_if_new:
                raise Refusal(412, "PreconditionFailed")
            if old.script != script:
                raise Refusal(
                    409, "PropertyChangeNotAllowed", "Changing customData is not allowed."
                )
            return old.document
        self._resources.require_group(path)
        draft = Machine(body, script, now := time.time())
        self._check(draft)
        draft.parts = Parts(self._resources, path, body, now)
        body["properties"] |= {"provisioningState": "Creating", "timeCreated": _precisely(now)}
        body["properties"]["networkProfile"] = {
            "networkInterfaces": [{"id": draft.parts.card["id"]}]
        }
        draft.document = self._resources.put(path, body, caller)
        self._ever.append(draft)
        return draft.document

    def used(self, region: str, quota: str) -> int:
        """An evicted VM that was only deallocated still counts."""
        same = (vm for vm in self.existing() if (vm.pool[1], vm.quota) == (region, quota))
        return sum(catalogue.SIZES[vm.pool[0]].vcpus for vm in same if not vm.failure)

    def allowed(self, quota: str) -> int:
        return self._conditions.quotas.get(quota, self._conditions.quota)

    def stop(self, vm: Machine, power: str) -> None:
        vm.power, vm.evict_at, vm.events = power, None, []
        if power == "deallocated":
            vm.released_at = vm.released_at or time.time()
            vm.parts.disk["properties"]["diskState"] = "Reserved"
        if vm.host:
            vm.host.cut_power()
            vm.unplug()
            vm.host = None
            shutil.rmtree(self._folder / vm.document["name"], ignore_errors=True)

    def delete(self, vm: Machine, caller: str, operation: str = "delete") -> None:
        self._resources.delete(vm.document["id"])
        self._resources.record(vm.document["id"], operation, caller)
        vm.deleted_at = time.time()
        self.stop(vm, "deallocated")
        vm.parts.release(as_asked=not vm.failure)

    def preempt(self, name: str, notice: float) -> bool:
        """Evict a VM after `notice` seconds. Return False if it is not running on spot."""
        vm = self.named(name)
        if vm is None or vm.host is None or not vm.is_spot:
            return False
        if vm.evict_at is None or not notice:
            vm.evict_at = time.time() + notice
            when = formatdate(vm.evict_at, usegmt=True)
            vm.events.append({"EventType": "Preempt", "Resources": [name], "NotBefore": when})
        self._advance(vm)
        return True

    def bill(self) -> float:
        """Return the dollars owed. Each VM is billed by the second, for at least a minute."""
        total = 0.0
        for vm in (vm for vm in self._ever if vm.power and not vm.failure):
            start, now = vm.made_at, time.time()
            steps = [(start, catalogue.SIZES[vm.pool[0]].hourly)]
            if vm.is_spot:
                prices = catalogue.spot_prices(self._conditions, *vm.pool)
                steps = [
                    (max(at, start), price) for at, price in prices if at < (vm.released_at or now)
                ]
            end = max(vm.released_at or now, start + 60)
            for (since, price), (until, _) in itertools.pairwise([*steps, (end, 0.0)]):
                total += min(price, vm.highest_price) * (until - since) / HOUR
            disk_gib = vm.parts.disk["properties"]["diskSizeGB"]
            extras = catalogue.disk_price(disk_gib) / HOURS_A_MONTH
            extras += catalogue.ADDRESS if vm.parts.address else 0
            total += extras * max((vm.deleted_at or now) - start, 60) / HOUR
        return total

    def close(self) -> None:
        with self.lock:
            for vm in self.existing():
                self.stop(vm, "deallocated")

    def _check(self, vm: Machine) -> None:
        size, region = vm.pool
        if size not in catalogue.SIZES or {size, region} & set(self._conditions.no_capacity):
            raise Refusal(409, "SkuNotAvailable", f"{size} is not available in {region}.")
        if self.used(region, vm.quota) + catalogue.SIZES[size].vcpus > self.allowed(vm.quota):
            exceeds = f"it results in exceeding approved {vm.quota} quota"
            raise Refusal(
                409,
                "OperationNotAllowed",
                f"Operation could not be completed as {exceeds}. Additional details follow.",
            )
        if vm.is_spot and self._spot_price(vm) > vm.highest_price:
            raise Refusal(409, "SpotPriceGreaterThanProvidedMaxPrice")
        offer = vm.facts["storageProfile"]["imageReference"].get("offer")
        if vm.document.get("plan") != catalogue.PLANS.get(offer):
            raise Refusal(400, "VMMarketplaceInvalidInput", "The plan is not that of the image.")
        for identity in vm.document.get("identity", {}).get("userAssignedIdentities", ()):
            if self._resources.find(identity) is None:
                raise Refusal(400, "FailedIdentityOperation")

    def _spot_price(self, vm: Machine) -> float:
        return catalogue.spot_prices(self._conditions, *vm.pool)[-1][1]

    def _watch(self) -> None:
        while True:
            time.sleep(0.1)
            with self.lock:
                for vm in self.existing():
                    self._advance(vm)

    def _advance(self, vm: Machine) -> None:
        name, now = vm.document["name"], time.time()
        if vm.facts["provisioningState"] == "Creating" and now >= vm.made_at + _ALLOCATION_TIME:
            self._allocate(vm)
        elif vm.host is None:
            return
        elif (self._folder / name / fence.POWERED_OFF).exists():
            self.stop(vm, "stopped")
        elif vm.evict_at and now >= vm.evict_at and vm.facts.get("evictionPolicy") == "Delete":
            self.delete(vm, "Azure", "evictSpotVM/action")
        elif vm.evict_at and now >= vm.evict_at:
            self.stop(vm, "deallocated")
        elif vm.is_spot and not vm.evict_at and self._spot_price(vm) > vm.highest_price:
            self.preempt(name, NOTICES["azure"])

    def _allocate(self, vm: Machine) -> None:
        """The VM counts as ready before its boot script has run, whatever becomes of that."""
        if set(vm.pool) & set(self._conditions.fails_late):
            vm.failure, vm.facts["provisioningState"] = "AllocationFailed", "Failed"
            return
        name, size = vm.document["name"], catalogue.SIZES[vm.pool[0]]
        root, login = self._folder / name, vm.facts["osProfile"]["adminUsername"]
        try:
            fence.prepare(root, vm.script, f"{self._url}/_metadata/{name}")
        except ValueError:
            vm.failure, vm.facts["provisioningState"] = "RefusedBySandbox", "Failed"
            return
        fence.lay_out_ubuntu(root, login)
        fence.add_disk(root, "mnt")
        has_secure_boot = vm.facts.get("securityProfile", {}).get("securityType") != "Standard"
        add_gpus(root, size.gpu, 0 if has_secure_boot else size.gpus, size.gpu_memory_mib)
        vm.unplug, vm.host = self._plug_in(root, vm), self._boot(root, login)
        vm.parts.connect(vm.host.address, _CLOSED_ADDRESS)
        vm.power, vm.facts["provisioningState"] = "running", "Succeeded"


def instance_view(vm: Machine) -> dict[str, Any]:
    state = f"failed/{vm.failure}" if vm.failure else vm.facts["provisioningState"].lower()
    statuses = [{"code": f"ProvisioningState/{state}", "message": vm.failure or ""}]
    return {"statuses": statuses + ([{"code": f"PowerState/{vm.power}"}] if vm.power else [])}


def _precisely(moment: float) -> str:
    return format_time(moment).replace("Z", f".{int(moment % 1 * 1e7):07}+00:00")
