"""The lab, from outside its namespaces."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import docker

from tests.lab.host import NETWORK
from tests.support.guard.network_guard import LAB_VARIABLE
from tests.support.needs import need
from tests.support.site import Site


class Lab:
    def __init__(self, folder, hub):
        self.folder = folder
        self.wrapper = ["nsenter", f"--target={hub.pid}", "--net"]
        self._hub = hub
        self.endpoint_url = json.loads(hub.stdout.readline())

    def tell(self, *command):
        print(json.dumps(command), file=self._hub.stdin, flush=True)
        return json.loads(self._hub.stdout.readline())

    def site(self, folder, **options):
        """An installation on the lab's network, with its two workstations of two GPUs each."""
        site = Site(folder, self.wrapper, {LAB_VARIABLE: NETWORK}, **options)
        site.edit_inventory(
            machines=["ws1", "ws2"],
            ssh_config=str(self.folder / "ssh_config"),
            timeouts={"settle": "0.3s"},
        )
        return site

    def add_cloud(self, site, **settings):
        aws = {"endpoint_url": self.endpoint_url, "ssh_from": NETWORK, "idle_timeout": "1s"}
        site.edit_inventory(cloud={"aws": aws | settings}, budget={"monthly": 50})
        site.cli("cloud", "setup", "aws", "--yes")

    def add_azure(self, site, **settings):
        azure = self.tell("settings", "azure") | {"ssh_from": NETWORK, "regions": ["eastus"]}
        site.edit_inventory(cloud={"azure": azure | settings})
        site.cli("cloud", "setup", "azure", "--yes")

    def engine(self, host):
        return contextlib.closing(docker.DockerClient(f"unix://{self.folder}/{host}/docker.sock"))

    def containers(self, host):
        with self.engine(host) as engine:
            return [each.attrs for each in engine.containers.list(all=True, ignore_removed=True)]

    def scratch(self, host):
        """Its /var/tmp, which may be a mount that only the hub has."""
        return Path(f"/proc/{self._hub.pid}/root{self.folder}/{host}/var/tmp")

    def attempt_folders(self, host):
        return list(self.scratch(host).glob("*/*/attempts/*"))


@contextlib.contextmanager
def running_lab(small_disks=False):
    """Small disks can be filled, and have no room for an image."""
    need(os.getuid() == 0, "root, for the lab's namespaces")
    for program in ("dockerd", "sshd", "busybox", "ip", "unshare", "nsenter", "/usr/bin/python3"):
        need(shutil.which(program), f"{program}, for the lab")
    probe = subprocess.run(["unshare", "--net", "--mount", "true"], check=False)
    need(probe.returncode == 0, "a kernel that lets root make namespaces")
    hub = ["unshare", "--net", "--mount", sys.executable, "-m", "tests.lab.hub"]
    with (
        tempfile.TemporaryDirectory(prefix="lab-") as folder,  # Short, for the sockets in it.
        subprocess.Popen(
            [*hub, folder, *["--small-disks"] * small_disks],
            cwd=Path(__file__).parents[2],
            env={**os.environ, LAB_VARIABLE: NETWORK, "MOTO_EC2_LOAD_DEFAULT_AMIS": "false"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        yield Lab(Path(folder), process)
