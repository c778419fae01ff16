"""Reading a cluster's settings and Slurm's output. `tests/slurm` has the real thing."""

import pytest

from hybridrun.backends.slurm import commands, offers
from hybridrun.backends.slurm.cluster import Cluster
from hybridrun.config.inventory import read_inventory
from hybridrun.model.errors import BadInput
from hybridrun.model.image import Containers
from hybridrun.model.units import HOUR

SINFO = """\
Welcome to the cluster! Maintenance is on Friday.
a1|gpu*|64|512000|2-00:00:00|10.0.0.1|gpu:nvidia_a100_80gb:4(S:0-1),shard:16
a2|gpu*|32|256000|2-00:00:00|10.0.0.2|gpu:nvidia_a100_80gb:2(S:0),gpu:rtx3090:2(S:1)
m1|gpu*|32|256000|2-00:00:00|10.0.0.3|gpu:1g.5gb:7
o1|old|16|1|infinite|o1|gpu:2
c1|cpu|12|48000|30:00|c1|(null)
"""


def offered(**settings):
    cluster = Cluster("login", "/shared", **settings)
    nodes = offers.in_partition(cluster, commands.parse_nodes(SINFO))
    found = offers.offers("slurm/campus", cluster, nodes, Containers.NONE)
    sizes = {o.instance_type: (o.model, o.vcpus, o.memory_mib) for o in found if o.gpus}
    return sizes, offers.time_limit(cluster, nodes)


def test_each_number_of_gpus_comes_with_its_share_of_the_smallest_node():
    assert offered() == (
        {
            "gpu:nvidia_a100_80gb:1": ("NVIDIA A100 80GB", 8, 60000),
            "gpu:nvidia_a100_80gb:2": ("NVIDIA A100 80GB", 15, 120000),
            "gpu:nvidia_a100_80gb:3": ("NVIDIA A100 80GB", 45, 360000),
            "gpu:nvidia_a100_80gb:4": ("NVIDIA A100 80GB", 60, 480000),
            "gpu:rtx3090:1": ("RTX 3090 24GB", 8, 60000),
            "gpu:rtx3090:2": ("RTX 3090 24GB", 15, 120000),
        },
        48 * HOUR,
    )


def test_a_partition_may_have_no_time_limit_no_types_or_no_gpus():
    assert offered(partition="old") == (
        {"gpu:1": ("GPU", 8, 0), "gpu:2": ("GPU", 15, 1)},
        168 * HOUR,
    )
    assert offered(partition="old", gpu_types={"gpu": "V100 32GB"})[0]["gpu:1"][0] == "V100 32GB"
    assert offered(partition="cpu", max_time=HOUR) == ({}, 1800)


def test_a_jobs_name_may_have_the_separator_and_a_pending_one_has_no_times():
    (job,) = commands.parse_queue("7|PENDING||N/A|N/A|ReqNodeNotAvail, Reserved|a|b\n")
    assert job == ("7", "PENDING", "", None, None, "ReqNodeNotAvail, Reserved", "a|b")


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{host: login, workdir: /shared}", "write it like slurm: {campus:"),
        ("{campus: {host: login}}", "add 'workdir'"),
        ("{campus: {workdir: /shared}}", "add 'host'"),
        ("{campus: {host: login, workdir: $SCRATCH/jobs}}", "a whole path"),
        ("{campus: {host: login, workdir: /s, options: [-p gpu]}}", "like --qos=high"),
        ("{campus: {host: login, workdir: /s, options: [--qos high]}}", "like --qos=high"),
        ("{campus: {host: login, workdir: /s, options: [--time=5]}}", "decides on --time itself"),
        ("{campus: {host: login, workdir: /s, max_time: 30s}}", "shortest limit"),
        ("{campus: {host: login, workdir: /s, partiton: a}}", "did you mean 'partition'"),
    ],
)
def test_a_mistake_in_the_inventory_says_how_to_mend_it(tmp_path, section, message):
    (path := tmp_path / "inventory.yaml").write_text(f"slurm: {section}\n")
    with pytest.raises(BadInput, match=f"inventory.yaml:1: .*{message}"):
        read_inventory(path)


@pytest.mark.parametrize(
    ("resources", "gpus"),
    [
        ("gpu:a100:2(S:0),gpu:a100:2(S:1)", {"a100": 4}),
        ("gpu:no_consume:2", {"": 2}),
        ("gpu:t4:no_consume:2", {"t4": 2}),
        ("gpu:1080:4", {"1080": 4}),
    ],
)
def test_a_nodes_gpus_are_counted_by_type(resources, gpus):
    assert commands.parse_nodes(f"n|p|8|1|infinite|n|{resources}")[0].gpus == gpus


def test_a_wrappers_greeting_is_not_taken_for_names_of_hosts(monkeypatch):
    monkeypatch.setattr(commands, "run", lambda *_: "Welcome to the cluster!\nn1\ngpu-2.lab\n")
    assert commands.hostnames("n1,gpu-2.lab") == ("n1", "gpu-2.lab")
