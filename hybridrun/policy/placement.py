"""Which queued jobs start now, and on which GPUs."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, replace

from hybridrun.model.gpus import Gpu
from hybridrun.model.job import Node
from hybridrun.model.machine import Link, Machine
from hybridrun.model.spec import Shape
from hybridrun.policy import locality
from hybridrun.policy.plan import Plan
from hybridrun.state.actions import StartAttempt
from hybridrun.state.core import State


@dataclass
class Room:
    """What is left of a machine while jobs are being fitted into it."""

    machine: str
    docker: bool
    gpus: list[Gpu]
    cpu_slots: int
    """Jobs without GPUs get one to a CPU."""

    @classmethod
    def whole(cls, state: State, machine: Machine) -> "Room":
        assert machine.hardware is not None
        docker = not machine.hardware.docker_problem
        gpus = state.allowed_gpus(machine)
        if instance := state.instances.get(machine.name):
            # As they were offered: a job must fit what was rented for it, whatever the card says.
            offer = instance.offer
            gpus = [
                replace(gpu, model=offer.model, memory_mib=offer.gpu_memory_mib) for gpu in gpus
            ]
        return cls(machine.name, docker, gpus, machine.hardware.cpus)

    @classmethod
    def free(cls, state: State, machine: Machine) -> "Room":
        room = cls.whole(state, machine)
        if machine.hardware and machine.hardware.fault:
            room.gpus, room.cpu_slots = [], 0
        for node in state.hosted.get(machine.name, {}).values():
            room.take(node)
        return room

    def node_for(self, shape: Shape) -> Node | None:
        wanted = shape.gpus
        if (shape.docker and not self.docker) or (wanted.count == 0 and self.cpu_slots <= 0):
            return None
        uuids = [gpu.uuid for gpu in self.gpus if wanted.accepts(gpu.model, gpu.memory_mib)]
        if len(uuids) < wanted.count:
            return None
        return Node(self.machine, tuple(uuids[: wanted.count]))

    def take(self, node: Node) -> None:
        self.gpus = [gpu for gpu in self.gpus if gpu.uuid not in node.gpus]
        if not node.gpus:
            self.cpu_slots -= 1


def fit(shape: Shape, rooms: Iterable[Room]) -> tuple[Node, ...] | None:
    """All of a job's nodes or none, from the first rooms that will do."""
    nodes = []
    for room in rooms:
        if node := room.node_for(shape):
            nodes.append(node)
            if len(nodes) == shape.nodes:
                return tuple(nodes)
    return None


def best_first(state: State, shape: Shape, rooms: Iterable[Room], now: float) -> list[Room]:
    """Those that have the job's data. Then the fullest, to leave room for large jobs."""
    fullest = sorted(rooms, key=lambda room: len(room.gpus))
    if not (shape.data or shape.bulk):
        return fullest

    def bytes_to_send(room: Room) -> int:
        return locality.size_of(state, locality.lacking(state, shape, state.machines[room.machine]))

    large = (room for room in fullest if room.node_for(shape))
    able = (r for r in large if not locality.obstacle(state, shape, state.machines[r.machine], now))
    return sorted(able, key=bytes_to_send)


def free_rooms(state: State) -> dict[str, Room]:
    machines = (state.machines[name] for name in state.workstations)
    return {each.name: Room.free(state, each) for each in machines if each.link is Link.UP}


def place_at_home(state: State, plan: Plan) -> None:
    """Oldest first. When a job does not fit, neither does any other of its shape."""
    if not state.queue:
        return
    rooms = free_rooms(state)
    heads = [(bucket[0], 0, shape) for shape, bucket in state.queue.items()]
    heapq.heapify(heads)
    while heads:
        job, position, shape = heapq.heappop(heads)
        if nodes := fit(shape, best_first(state, shape, rooms.values(), plan.now)):
            for node in nodes:
                rooms[node.machine].take(node)
            plan.actions.append(StartAttempt(job, nodes))
            if position + 1 < len(bucket := state.queue[shape]):
                heapq.heappush(heads, (bucket[position + 1], position + 1, shape))
