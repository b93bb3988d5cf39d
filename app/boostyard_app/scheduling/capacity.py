"""Amounts of CPUs, GPUs and memory, and packing a gang's ranks onto workers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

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


class GangRequest(NamedTuple):
    """The gang that a job asks for: any number of equal ranks from `min_ranks` to `ranks`.

    `cpus` and `gpus` are per rank. This is a tuple because each pass hashes one for every queued
    job, and tuples hash faster than dataclasses.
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
    excluded_workers: frozenset[str] = frozenset()
    suspect_workers: frozenset[str] = frozenset()
    """The workers to use only if the others have too little free, because of recent failures."""

    def rank_memory(self, ranks: int) -> int:
        return self.fixed_memory + self.divided_memory // ranks

    def rank_resources(self, ranks: int) -> ResourceSet:
        """Return what one rank reserves in a gang of `ranks` ranks."""
        return ResourceSet(self.cpus, self.gpus, self.rank_memory(ranks))

    def within(self, quota: ResourceSet) -> "GangRequest | None":
        """Return this request with `ranks` cut to fit `quota`, or None if `min_ranks` won't fit."""
        if quota is NO_QUOTA:
            return self
        allowed_ranks = quota.count_fitting(self.rank_resources(self.ranks), self.ranks)
        return self._replace(ranks=allowed_ranks) if allowed_ranks >= self.min_ranks else None


class CapacityIndex:
    """Answers whether a gang fits on a set of workers, without choosing the workers.

    The scheduler asks this several times for every queued job. Workers with equal resources are
    counted together, and totals rule out most gangs at once, so the cost hardly grows with the
    number of workers.
    """

    def __init__(self, workers: Iterable[tuple[str, ResourceSet]]) -> None:
        """`workers` holds each worker's XGBoost version and its available resources."""
        self._by_version: dict[str, list[tuple[int, int, int, int]]] = defaultdict(list)
        self._total_cpus = self._total_gpus = self._most_cpus = self._most_memory = 0
        for (version, free), count in Counter(workers).items():
            cpus, gpus, memory = max(0, free.cpus), max(0, free.gpus), max(0, free.memory)
            self._by_version[version].append((cpus, gpus, memory, count))
            self._total_cpus += cpus * count
            self._total_gpus += gpus * count
            self._most_cpus = max(self._most_cpus, cpus)
            self._most_memory = max(self._most_memory, memory)
        for groups in self._by_version.values():
            groups.sort(reverse=True)

    def holds(self, ranks: int, cpus: int, gpus: int, memory: int) -> bool:
        """Return whether workers of one XGBoost version hold `ranks` ranks of the given size."""
        if (
            cpus > self._most_cpus
            or memory > self._most_memory
            or ranks * cpus > self._total_cpus
            or ranks * gpus > self._total_gpus
        ):
            return False
        for groups in self._by_version.values():
            missing = ranks
            for free_cpus, free_gpus, free_memory, count in groups:
                if free_cpus < cpus:
                    break  # The remaining groups have fewer CPUs still.
                missing -= count * min(
                    free_cpus // cpus if cpus else ranks,
                    free_gpus // gpus if gpus else ranks,
                    free_memory // memory if memory else ranks,
                )
                if missing <= 0:
                    return True
        return False

    def largest_gang(self, request: GangRequest) -> int | None:
        """Return the largest rank count that `request` accepts and that fits, if there is one."""
        for ranks in range(request.ranks, request.min_ranks - 1, -1):
            if self.holds(ranks, request.cpus, request.gpus, request.rank_memory(ranks)):
                return ranks
        return None


def pack(
    request: GangRequest, ranks: int, nodes: Sequence[Node], free: Mapping[str, ResourceSet]
) -> list[str]:
    """Return a worker's name for each of `ranks` ranks, which must be known to fit.

    All of a gang's workers have the same XGBoost version, which is the preferred one if possible.
    """
    rank = request.rank_resources(ranks)
    slots = {node.name: free[node.name].count_fitting(rank, ranks) for node in nodes}

    def preference(node: Node) -> tuple[bool, bool, int, int, str]:
        # In order: stay off suspect workers, keep GPU workers for GPU jobs, spread the gang over as
        # few workers as possible, and leave the workers with the most free CPUs for larger ranks.
        is_suspect = node.name in request.suspect_workers
        wastes_gpu = node.total.gpus > 0 and rank.gpus == 0
        return is_suspect, wastes_gpu, -slots[node.name], free[node.name].cpus, node.name

    by_version: dict[str, list[str]] = defaultdict(list)
    for node in sorted(nodes, key=preference):
        if node.name not in request.excluded_workers:
            by_version[node.xgboost_version] += [node.name] * slots[node.name]
    versions = [version for version, names in by_version.items() if len(names) >= ranks]
    chosen = request.preferred_version if request.preferred_version in versions else min(versions)
    return by_version[chosen][:ranks]
