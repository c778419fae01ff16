"""What a cluster's partition has: each number of each type of GPU, and each number of CPUs."""

import re
from collections.abc import Iterator

from hybridrun.backends.slurm.cluster import Cluster
from hybridrun.backends.slurm.commands import Node
from hybridrun.model import gpu_models
from hybridrun.model.cloud import Offer
from hybridrun.model.image import Containers

_MOST_GPUS = 64
_MOST_TYPES = 100


def in_partition(cluster: Cluster, nodes: list[Node]) -> list[Node]:
    wanted = cluster.partition.split(",") if cluster.partition else []
    known = sorted({node.partition for node in nodes})
    found = [node for node in nodes if (node.partition in wanted if wanted else node.is_default)]
    if not found or set(wanted) - set(known):
        problem = f"partition {cluster.partition}" if wanted else "default partition"
        raise OSError(f"the cluster has no {problem}; set 'partition' to one of {', '.join(known)}")
    return found


def time_limit(cluster: Cluster, nodes: list[Node]) -> float:
    return min([cluster.max_time, *filter(None, (node.time_limit for node in nodes))])


def offers(site: str, cluster: Cluster, nodes: list[Node], containers: Containers) -> list[Offer]:
    """An offer's `instance_type` is what `sbatch --gres` takes, or else cpu:COUNT."""
    zone = cluster.partition or nodes[0].partition
    return [
        Offer(
            site,
            zone,
            name,
            *_model(cluster, kind, gpus),
            on_demand=0,
            spot=0,
            vcpus=cpus,
            memory_mib=memory_mib,
            containers=containers,
        )
        for name, kind, gpus, cpus, memory_mib in (*_with_gpus(nodes), *_without_gpus(nodes))
    ]


_Size = tuple[str, str, int, int, int]


def _with_gpus(nodes: list[Node]) -> Iterator[_Size]:
    """A GPU comes with its share of a node's CPUs and memory, so that the others stay usable."""
    kinds = {kind for node in nodes for kind in node.gpus}
    if len(kinds) > _MOST_TYPES:
        problem = f"sinfo lists {len(kinds):,} types of GPU, and the limit is {_MOST_TYPES}"
        raise OSError(f"{problem}; set 'partition' to one with fewer")
    for kind in sorted(kinds, key=lambda kind: (-(gpu_models.speed_of(kind) or 0), kind)):
        able = nodes
        for count in range(1, _MOST_GPUS + 1):
            able = [node for node in able if node.gpus.get(kind, 0) >= count]
            if able:
                cpus = min(node.cpus * count // sum(node.gpus.values()) for node in able)
                memory = min(node.memory_mib * count // sum(node.gpus.values()) for node in able)
                name = ":".join(filter(None, ["gpu", kind, str(count)]))
                yield name, kind, count, max(1, _usable(cpus)), _usable(memory)


def _without_gpus(nodes: list[Node]) -> Iterator[_Size]:
    most = max(node.cpus for node in nodes)
    for cpus in sorted({most, *(1 << power for power in range(most.bit_length()))}):
        memory = min(node.memory_mib * cpus // node.cpus for node in nodes if node.cpus >= cpus)
        yield f"cpu:{cpus}", "", 0, cpus, _usable(memory)


def _usable(amount: int) -> int:
    """Slurm may keep a part of each node for its system, which `sinfo` does not show."""
    return amount - amount // 16


def _model(cluster: Cluster, kind: str, count: int) -> tuple[str, int, int]:
    """Return the model, the count and the memory. A type is the site's own name, like a100_80gb."""
    name = cluster.gpu_types.get(kind or "gpu", kind or "gpu").upper().replace("_", " ")
    name = re.sub(r"([RG]TX) ?", r"\1 ", name)
    stated = re.search(r"[ -]?(\d{1,3}) ?GB?\b", name) if not name.endswith("A10G") else None
    model = name.replace(stated[0], "") if stated else name
    gib = int(stated[1]) if stated else gpu_models.least_memory_of(model) or 0
    return model, count, int(gib * 1024)
