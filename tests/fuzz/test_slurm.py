"""What Slurm's commands print. No command is run: the test answers in their place."""

from types import SimpleNamespace

import pytest

from hybridrun.backends.slurm import allocations, commands, offers
from hybridrun.backends.slurm.cluster import Cluster
from hybridrun.model.image import Containers
from tests.fuzz.mutation import texts
from tests.fuzz.running import fuzz, survive

SINFO = [
    "a1|gpu*|64|512000|2-00:00:00|10.0.0.1|gpu:nvidia_a100_80gb:4(S:0-1),shard:16\n",
    "a2|gpu*|32+|256000|30:00|a2|gpu:v100:2(S:0),gpu:rtx3090:2(S:1)\nc1|cpu|8|1|infinite|c1|(null)\n",
    "m1|gpu*|32|256000|infinite|m1|gpu:1g.5gb:7,gpu:no_consume:2\n",
]
NAME = "hybridrun-i-c-token"
# Each has what sbatch, squeue and scontrol print, with a form feed between them.
CONVERSATIONS = [
    f"71;campus\n\f71|RUNNING|n[1-2]|1700000000|1700003600|None|{NAME}\n\fn1\nn2\n",
    f"71\n\f71|PENDING||N/A|N/A|PartitionTimeLimit|{NAME}\n\f",
    f"71\n\f71|FAILED|n1|1700000000|1700000001|NonZeroExitCode|{NAME}\n\fn1\n",
]
REQUEST = SimpleNamespace(token="token", count=2, offers=[SimpleNamespace(pool=("gpu:1", "gpu"))])
SPLINTERS = "|", "gpu:", "(", "+", "N/A", "Welcome to the cluster!\n"


def offer(output):
    cluster = Cluster("login", "/shared")
    nodes = offers.in_partition(cluster, commands.parse_nodes(output))
    assert 0 < offers.time_limit(cluster, nodes) <= cluster.max_time
    for found in offers.offers("slurm/c", cluster, nodes, Containers.NONE):
        assert found.vcpus > 0
        assert found.memory_mib >= 0
        assert 0 <= found.gpus <= 64


@pytest.fixture
def follow(tmp_path, monkeypatch):
    def follow(conversation):
        printed = dict(
            zip(("sbatch", "squeue", "scontrol"), conversation.split("\f"), strict=False)
        )
        monkeypatch.setattr(commands, "run", lambda name, *_, **__: printed.get(name, ""))
        queue = allocations.Allocations(tmp_path, "c", "i")
        queue.submit(REQUEST, 3600, [], "")
        statuses = queue.statuses()
        assert len(statuses) == 2
        for status in statuses:
            assert len(status.id) < 100
            assert status.address is None or status.address.isprintable()
            assert status.address not in ("Welcome", "to")
            assert status.lease_until is None or status.lease_until > status.launched_at

    monkeypatch.setattr(allocations, "write_atomically", lambda *_: None)
    return follow


def test_a_damaged_list_of_nodes_gives_offers_or_says_what_it_lacks():
    fuzz(offer, texts(SINFO, SPLINTERS, longest=1 << 20), OSError)


def test_the_worst_lists_of_nodes_are_read_within_bounds():
    node = "n|gpu*|64|512000|infinite|n|"
    cases = [
        f"{node}gpu:a100:8\n" * 10_000,
        node + ",".join(f"gpu:k{number}:64" for number in range(5000)),
        "".join(f"{node}gpu:k{number}:1\n" for number in range(5000)),
        node + "gpu:" + "9" * 5000,
        node + "gpu:" + "1" * 100_000 + ":1",
        node + ",gpu:" * 100_000,
    ]
    survive(offer, cases, OSError)


def test_an_allocation_is_followed_through_damaged_answers(follow):
    fuzz(follow, texts(CONVERSATIONS, SPLINTERS, longest=1 << 20), OSError)
