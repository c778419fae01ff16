"""The lab's stand-in providers: EC2 and Azure, whose instances are lab hosts, and AWS Batch."""

import shutil

from hybridrun.agent.host.processes import all_processes, family
from hybridrun.sandbox.aws.server import StandInAws
from hybridrun.sandbox.azure.server import StandInAzure
from tests.lab.host import HUB, kill_role


class Clouds:
    def __init__(self, folder, boot):
        def boot_on_azure(root, login):
            shutil.rmtree(root / "mnt")
            return boot(root, login, in_background=True)

        # An instance has no second disk, since its agent must be on the small one that is filled.
        self.aws = StandInAws(folder, HUB, boot)
        self.aws.conditions.has_nvme = False
        self.azure = StandInAzure(folder, HUB, boot_on_azure)
        self._folder = folder

    def close(self):
        self.aws.close()
        self.azure.close()

    def instances(self):
        """Return the names of all that a provider still bills, or has in its queue."""
        with self.azure.machines.lock:
            names = [vm.document["name"] for vm in self.azure.machines.existing()]
        with self.aws.jobs.lock:
            names += [name for name, j in self.aws.jobs.all.items() if "stoppedAt" not in j.facts]
        return sorted([*names, *(path.name for path in self._folder.glob("i-*"))])

    def bills(self):
        with self.azure.machines.lock, self.aws.jobs.lock:
            return {
                "aws": self.aws.instances.bill(),
                "azure": self.azure.machines.bill(),
                "batch": self.aws.jobs.bill(),
            }

    def preempt(self, name, notice):
        if self.aws.instances.preempt(name, notice) or self.aws.jobs.preempt(name, notice):
            return True
        with self.azure.machines.lock:
            return self.azure.machines.preempt(name, notice)

    def act_on(self, name, action, arguments):
        """Call a method of an instance's host. Return None if the instance has no host."""
        with self.aws.instances.lock:
            if (booted := self.aws.instances.all.get(name)) in self.aws.instances.running():
                return getattr(booted.host, action)(*arguments)
        with self.azure.machines.lock:
            if (vm := self.azure.machines.named(name)) and vm.host and vm.host.has_booted:
                return getattr(vm.host, action)(*arguments)
        with self.aws.jobs.lock:
            if action == "kill" and (job := self.aws.jobs.named(name)):
                return kill_role(family(all_processes(), job.process.pid), *arguments)
        return None
