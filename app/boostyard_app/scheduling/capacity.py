"""Amounts of CPUs, GPUs and memory, and packing a gang's ranks onto workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from boostyard.spelling import counted


@dataclass(frozen=True, slots=True)
class ResourceSet:
    """A number of CPUs, a number of GPUs, and memory in bytes."""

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
        """Return these resources, with each amount reduced to at most that of `limit`."""
        return ResourceSet(
            min(self.cpus, limit.cpus), min(self.gpus, limit.gpus), min(self.memory, limit.memory)
        )

    def count_fitting(self, rank: "ResourceSet", at_most: int) -> int:
        """Return how many ranks of size `rank` fit in these resources, up to `at_most`."""
        pairs = ((self.cpus, rank.cpus), (self.gpus, rank.gpus), (self.memory, rank.memory))
        return max(0, min([at_most, *(have // need for have, need in pairs if need)]))

    def __str__(self) -> str:
        gpus = f", {counted(self.gpus, 'GPU')}" if self.gpus else ""
        return f"{counted(self.cpus, 'CPU')}{gpus} and {self.memory / 2**30:,.1f} GiB"


UNLIMITED = 1 << 62
NO_QUOTA = ResourceSet(UNLIMITED, UNLIMITED, UNLIMITED)


@dataclass(frozen=True)
class Node:
    """The scheduler's view of a worker that accepts new ranks."""

    name: str
    total: ResourceSet
    xgboost_version: str
    gpu_memory: int = 0
    """The memory of the worker's smallest GPU, in bytes."""


@dataclass(frozen=True)
class GangRequest:
    """The gang that a job asks for: any number of equal ranks from `min_ranks` to `ranks`.

    `cpus` and `gpus` are per rank.
    """

    ranks: int
    min_ranks: int
    cpus: int
    gpus: int
    fixed_memory: int
    """The bytes that each rank needs, however many ranks there are."""
    divided_memory: int = 0
    """The bytes that are divided equally between the ranks."""
    external_memory: bool = False
    preferred_version: str | None = None
    """The XGBoost version to try first, which is the one that the job last ran on."""

    def rank_resources(self, ranks: int) -> ResourceSet:
        """Return what one rank reserves in a gang of `ranks` ranks."""
        return ResourceSet(self.cpus, self.gpus, self.fixed_memory + self.divided_memory // ranks)

    def within(self, quota: ResourceSet) -> "GangRequest | None":
        """Return this request with `ranks` cut to fit `quota`, or None if `min_ranks` won't fit."""
        allowed_ranks = quota.count_fitting(self.rank_resources(self.ranks), self.ranks)
        return replace(self, ranks=allowed_ranks) if allowed_ranks >= self.min_ranks else None


def pack(
    request: GangRequest, nodes: Sequence[Node], free: Mapping[str, ResourceSet]
) -> list[str] | None:
    """Return a worker's name for each rank of the largest gang that fits, or None if none fits.

    All of a gang's workers have the same XGBoost version. The preferred version is used unless
    another version fits a larger gang.
    """
    by_version: dict[str, list[Node]] = {}
    for node in nodes:
        by_version.setdefault(node.xgboost_version, []).append(node)
    versions = sorted(
        by_version, key=lambda version: (version != request.preferred_version, version)
    )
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
    """Return a worker's name for each of exactly `ranks` ranks, or None if they do not fit."""
    slots = {node.name: free[node.name].count_fitting(rank, ranks) for node in nodes}
    if sum(slots.values()) < ranks:
        return None

    def preference(node: Node) -> tuple[bool, int, int, str]:
        # In order: keep GPU workers for GPU jobs, spread the gang over as few workers as possible,
        # and leave the workers with the most free CPUs for larger ranks.
        wastes_gpu = node.total.gpus > 0 and rank.gpus == 0
        return wastes_gpu, -slots[node.name], free[node.name].cpus, node.name

    ordered = sorted(nodes, key=preference)
    return [node.name for node in ordered for _ in range(slots[node.name])][:ranks]
