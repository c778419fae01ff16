"""A backend that differs from AWS on purpose: it is free, slow to launch, and extends no lease.

Its instances are records in the memory of the process that launched them. Each has a folder for a
home, in which its agent runs as a local process. This module is also sent to those agents.
"""

import contextlib
import os
import shlex
import signal
import sys
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

from hybridrun.backends.protocols import Backend, Parts
from hybridrun.model.cloud import (
    INSTANCE_FILES,
    LEASE_FILE,
    SETTINGS_FILE,
    InstanceSettings,
    InstanceStatus,
    Offer,
)
from hybridrun.model.site import Billing, Limits, SiteGroup, SiteStore
from hybridrun.sync.folder import FolderStore
from hybridrun.wire import codec

SITE = "memory/here"
OFFER = Offer(SITE, "rack", "small", "L4", 1, 24576, on_demand=0, spot=0, vcpus=2, memory_mib=8192)

_INSTANCES = {}
"""Each instance's request and status, by installation and ID."""
_LOCK = threading.RLock()


@dataclass(frozen=True)
class Settings:
    folder: str
    """Launches stay pending for as long as this folder has a file named `closed`."""
    max_instances: int = 1
    lease: int = 3600

    @classmethod
    def read(cls, node):
        from hybridrun.yaml_reader import record, text, whole

        keys = {"folder": text, "max_instances": whole(0, 9), "lease": whole(1, 9999)}
        return record(cls, keys, required="folder")(node)

    def site_groups(self):
        limits = Limits(self.max_instances, lease=self.lease, idle_timeout=0)
        billing = Billing(metered=False, least_billed=0, notice=0, can_extend_lease=False)
        store = SiteStore("memory:store", SITE)
        return (SiteGroup("memory", "cloud.memory", (SITE,), store, limits, billing),)


@dataclass(frozen=True)
class GuestSettings(InstanceSettings):
    store: str = ""


class Compute:
    def __init__(self, settings, installation):
        self._folder = Path(settings.folder, installation)
        self._closed = Path(settings.folder, "closed")
        self._limits = settings.site_groups()[0].limits
        self._known = _INSTANCES.setdefault(installation, {})

    def offers(self, site):
        return (OFFER,)

    def launch(self, request):
        names = [f"slot-{request.token}-{number}" for number in range(request.count)]
        with _LOCK:
            for name in names:
                status = InstanceStatus(name, request.token, "small", "rack", 0, pending=True)
                self._known.setdefault(name, (request, status))
            return tuple(self._known[name][1] for name in names)

    def instances(self, site):
        with _LOCK:
            for name, (request, status) in list(self._known.items()):
                if status.gone or (status.pending and self._closed.exists()):
                    continue
                if status.pending:
                    self._start(request, status)
                elif time.time() >= int(
                    (self._folder / name / INSTANCE_FILES / LEASE_FILE).read_text()
                ):
                    self._end(name)
            return tuple(status for _, status in self._known.values())

    def extend(self, instance):
        raise AssertionError("this backend's leases cannot be extended")

    def terminate(self, instance):
        with _LOCK:
            self._end(instance.id)

    def price_history(self, instance, since):
        raise AssertionError("this backend has no prices")

    def time(self):
        return None

    def connect(self, instance, ssh_config):
        return _Shell(self._folder / instance.id)

    def _start(self, request, status):
        from hybridrun.sandbox.hosts import add_gpus

        now, home = time.time(), self._folder / status.id
        (work := home / INSTANCE_FILES).mkdir(parents=True)
        add_gpus(home, OFFER.gpu, OFFER.gpus, OFFER.gpu_memory_mib)
        store, limits = str(self._folder / request.store.partition(":")[2]), self._limits
        settings = GuestSettings(limits.idle_timeout, limits.saving_time, 0, __name__, store)
        (work / SETTINGS_FILE).write_bytes(codec.encode(settings))
        (work / LEASE_FILE).write_text(f"{int(now + request.lease)}\n")
        started = replace(status, launched_at=now, lease_until=now + request.lease)
        self._known[status.id] = request, replace(started, pending=False, address=status.id)

    def _end(self, name):
        request, status = self._known[name]
        mark = f"\0HOME={self._folder / name}\0".encode()
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if mark in b"\0" + environ.read_bytes():
                    os.kill(int(environ.parent.name), signal.SIGKILL)
        self._known[name] = (
            request,
            replace(status, gone=True, ended_at=status.ended_at or time.time()),
        )


class _Shell:
    def __init__(self, home):
        path = f"{home / 'bin'}:{Path(sys.executable).parent}:{os.defpath}"
        self._prefix = shlex.join(["env", f"HOME={home}", f"PATH={path}", "sh", "-c"])

    def run(self, command):
        from hybridrun.ssh.local import LocalShell

        return LocalShell().run(f"{self._prefix} {shlex.quote(command)}")

    def close(self):
        pass


class Storage:
    def __init__(self, folder):
        self._folder = folder

    def store(self, place):
        return FolderStore(self._folder / place)

    def measure(self, place):
        files = (path for path in (self._folder / place).rglob("*") if path.is_file())
        return SITE, sum(path.stat().st_size for path in files)

    def registry_login(self, image):
        return None


class Guest:
    def __init__(self, encoded):
        self.store = FolderStore(Path(codec.decode(encoded, GuestSettings).store))

    def source(self, url):
        raise OSError("this backend reads no URL")

    def eviction_time(self):
        return None

    def eviction_is_likely(self):
        return False


class MemoryBackend(Backend):
    name = "memory"
    guest_libraries = (__name__,)

    def settings_type(self):
        return Settings

    def open(self, settings, installation, folder):
        return Parts(Compute(settings, installation), Storage(Path(settings.folder, installation)))

    def guest(self, settings):
        return Guest(settings)


BACKEND = MemoryBackend()
