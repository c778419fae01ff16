"""Giving each of moto's instance records a machine that really boots, and can be preempted."""

import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from moto.ec2.models.instance_types import INSTANCE_TYPES

from hybridrun.sandbox import fence
from hybridrun.sandbox.hosts import Host, add_gpus

LOGIN = "ubuntu"


@dataclass
class _Running:
    record: Any
    host: Host
    reclaim_at: float | None = None


class Instances:
    def __init__(self, folder: Path, endpoint_url: str, boot: Callable[[Path, str], Host]) -> None:
        self.lock = threading.RLock()
        """Held around every use of moto's EC2, which is not safe between threads."""
        self._folder = folder
        self._endpoint_url = endpoint_url
        self._boot = boot
        self._running: dict[str, _Running] = {}
        threading.Thread(target=self._watch, daemon=True).start()

    def boot(self, record: Any, user_data: str) -> None:
        root = self._folder / record.id
        fence.prepare(root, user_data, f"{self._endpoint_url}/_metadata/{record.id}")
        (root / "home" / LOGIN).mkdir(parents=True)
        for gpu in INSTANCE_TYPES[record.instance_type].get("GpuInfo", {}).get("Gpus", []):
            add_gpus(root, f"NVIDIA {gpu['Name']}", gpu["Count"], gpu["MemoryInfo"]["SizeInMiB"])
        host = self._boot(root, LOGIN)
        record.nics[0].public_ip = host.address
        self._running[record.id] = _Running(record, host)

    def preempt(self, instance: str, notice: float) -> bool:
        """False if it is not running."""
        with self.lock:
            running = self._running.get(instance)
            if running and notice:
                running.reclaim_at = running.reclaim_at or time.time() + notice
            elif running:
                self._end(running, "Server.SpotInstanceTermination")
            return running is not None

    def reclaim_at(self, instance: str) -> float | None:
        running = self._running.get(instance)
        return running.reclaim_at if running else None

    def close(self) -> None:
        with self.lock:
            for running in list(self._running.values()):
                self._end(running, "Server.ScheduledStop")

    def _watch(self) -> None:
        while True:
            time.sleep(0.1)
            with self.lock:
                for name, running in list(self._running.items()):
                    if running.record.state != "running":
                        self._end(running, None)
                    elif (self._folder / name / fence.POWERED_OFF).exists():
                        self._end(running, "Client.InstanceInitiatedShutdown")
                    elif running.reclaim_at and time.time() >= running.reclaim_at:
                        self._end(running, "Server.SpotInstanceTermination")

    def _end(self, running: _Running, reason: str | None) -> None:
        record = running.record
        running.host.cut_power()
        if reason and record.state == "running":
            record.terminate()
            record.state_reason.code = record.state_reason.message = reason
        del self._running[record.id]
        shutil.rmtree(self._folder / record.id, ignore_errors=True)
