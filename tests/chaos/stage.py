"""Where a storm takes place: two workstations, EC2, Azure, AWS Batch and a Slurm cluster."""

import contextlib
import shutil
from dataclasses import dataclass

from tests.chaos.work import copy_code
from tests.lab.lab import Lab, running_lab
from tests.support.gpus import Gpus, build_libcuda
from tests.support.site import Site
from tests.support.slurm import Cluster

WORKSTATIONS = ("ws1", "ws2")
CLOUDS = ("aws", "azure", "batch")
BACKENDS = ("local", "slurm", *CLOUDS)


def backend_of(attempt):
    return attempt["site"].partition("/")[0]


@dataclass(frozen=True)
class Stage:
    site: Site
    lab: Lab
    cluster: Cluster


@contextlib.contextmanager
def set_up(folder, budget):
    with running_lab(small_disks=True) as lab, Cluster() as cluster, lab.site(folder) as site:
        _add_gpus_that_can_pause(site, lab)
        copy_code(site.folder)
        # The price limit keeps what a lease reserves close to what it costs. Batch's GPU is not a
        # T4, so that a job with an image, which its stand-in cannot run, never goes there.
        limits = {"lease": "60s", "idle_timeout": "5s", "max_price": 0.2}
        batch = {"instance_types": ["g6.xlarge"], "max_time": "2m", "max_instances": 1}
        lab.add_cloud(site, max_instances=2, batch=batch, **limits)
        lab.add_azure(site, max_instances=1, **limits)
        cluster.add_to(site, max_instances=2, max_time="2m", idle_timeout="5s", apptainer="none")
        site.edit_inventory(
            budget={"monthly": budget},
            burst={"max_wait": "5s"},
            timeouts={"unreachable": "5s", "settle": "1s"},
        )
        yield Stage(site, lab, cluster)


def _add_gpus_that_can_pause(site, lab):
    library = build_libcuda(site.folder) / "libcuda.so.1"
    for host in WORKSTATIONS:
        gpus = Gpus(site, count=2, programs=lab.folder / host / "bin")
        for index in range(2):
            gpus.change(index, {"name": "Tesla T4", "compute_cap": "7.5"})
        shutil.copy(library, lab.folder / host / "bin")
