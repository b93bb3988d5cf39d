"""Amounts of CPUs, GPUs and memory, and how a gang packs into them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from boostyard.spelling import counted


@dataclass(frozen=True, slots=True)
class ResourceSet:
    cpus: int = 0
    gpus: int = 0
    memory: int = 0

    def __add__(self, other: "ResourceSet") -> "ResourceSet":
        return ResourceSet(
            self.cpus + other.cpus, self.gpus + other.gpus, self.memory + other.memory
        )

    def __sub__(self, other: "ResourceSet") -> "ResourceSet":
        return ResourceSet(
            self.cpus - other.cpus, self.gpus - other.gpus, self.memory - other.memory
        )

    def capped(self, limit: "ResourceSet") -> "ResourceSet":
        return ResourceSet(
            min(self.cpus, limit.cpus), min(self.gpus, limit.gpus), min(self.memory, limit.memory)
        )

    def count_fitting(self, rank: "ResourceSet", at_most: int) -> int:
        """How many ranks of that size fit in here."""
        pairs = ((self.cpus, rank.cpus), (self.gpus, rank.gpus), (self.memory, rank.memory))
        return max(0, min([at_most, *(have // need for have, need in pairs if need)]))

    def __str__(self) -> str:
        gpus = f", {counted(self.gpus, 'GPU')}" if self.gpus else ""
        return f"{counted(self.cpus, 'CPU')}{gpus} and {self.memory / 2**30:,.1f} GiB"


UNLIMITED = 1 << 62
NO_QUOTA = ResourceSet(UNLIMITED, UNLIMITED, UNLIMITED)


@dataclass(frozen=True)
class Node:
    """A worker that takes new ranks."""

    name: str
    total: ResourceSet
    xgboost_version: str
    gpu_memory: int = 0
    """That of its smallest GPU."""


@dataclass(frozen=True)
class GangRequest:
    """The gangs that a job would accept: any count of ranks from `min_ranks` to `ranks`."""

    ranks: int
    min_ranks: int
    cpus: int
    gpus: int
    own_memory: int
    """What each rank needs, however many there are."""
    shared_memory: int = 0
    """What is divided between the ranks."""
    external_memory: bool = False
    preferred_version: str | None = None

    def rank_resources(self, ranks: int) -> ResourceSet:
        return ResourceSet(self.cpus, self.gpus, self.own_memory + self.shared_memory // ranks)

    def within(self, quota: ResourceSet) -> "GangRequest | None":
        """The gangs among these that the quota allows."""
        most = quota.count_fitting(self.rank_resources(self.ranks), self.ranks)
        return replace(self, ranks=most) if most >= self.min_ranks else None


def pack(
    request: GangRequest, nodes: Sequence[Node], free: Mapping[str, ResourceSet]
) -> list[str] | None:
    """Name a worker for each rank of the largest gang that fits, or return None."""
    by_version: dict[str, list[Node]] = {}
    for node in nodes:
        by_version.setdefault(node.xgboost_version, []).append(node)
    versions = sorted(by_version, key=lambda each: (each != request.preferred_version, each))
    for ranks in range(request.ranks, request.min_ranks - 1, -1):
        for version in versions:
            if workers := _pack_exactly(
                ranks, request.rank_resources(ranks), by_version[version], free
            ):
                return workers
    return None


def _pack_exactly(
    ranks: int, rank: ResourceSet, nodes: Sequence[Node], free: Mapping[str, ResourceSet]
) -> list[str] | None:
    slots = {node.name: free[node.name].count_fitting(rank, ranks) for node in nodes}
    if sum(slots.values()) < ranks:
        return None

    def preference(node: Node) -> tuple[bool, int, int, str]:
        # Spare the GPU workers, span few workers, and leave the big gaps for big ranks.
        wastes_gpu = node.total.gpus > 0 and rank.gpus == 0
        return wastes_gpu, -slots[node.name], free[node.name].cpus, node.name

    ordered = sorted(nodes, key=preference)
    return [node.name for node in ordered for _ in range(slots[node.name])][:ranks]
