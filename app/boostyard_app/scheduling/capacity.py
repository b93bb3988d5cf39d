"""Amounts of CPUs, GPUs and memory, and packing a gang's ranks onto workers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from boostyard.spelling import counted
from boostyard_app.common import gpu_shares
from boostyard_app.common.gpu_shares import GPU_UNITS
from boostyard_app.common.pools import DEFAULT_POOL

Shares = tuple[tuple[str, int], ...]
"""Parts of GPUs, as sorted pairs of a device's name and a number of units below `GPU_UNITS`."""
ANY_DEVICE = ""
"""The device of a share that is not placed yet, or that is a sum over devices, as in a quota."""


class ResourceSet(NamedTuple):
    """A number of CPUs, a number of whole GPUs, memory in bytes, and parts of particular GPUs.

    Whole GPUs are interchangeable, so only shared ones have names. Arithmetic carries and borrows:
    subtracting a device's first share breaks up a whole GPU, and adding it back restores that GPU.
    """

    cpus: int = 0
    gpus: int = 0
    memory: int = 0
    shares: Shares = ()

    def __add__(self, other: "ResourceSet") -> "ResourceSet":  # type: ignore[override]
        result = ResourceSet(
            self.cpus + other.cpus, self.gpus + other.gpus, self.memory + other.memory, self.shares
        )
        return result._with_shares(other.shares) if other.shares else result

    def __sub__(self, other: "ResourceSet") -> "ResourceSet":
        result = ResourceSet(
            self.cpus - other.cpus, self.gpus - other.gpus, self.memory - other.memory, self.shares
        )
        if other.shares:
            return result._with_shares((device, -units) for device, units in other.shares)
        return result

    def _with_shares(self, changes: Iterable[tuple[str, int]]) -> "ResourceSet":
        gpus, by_device = self.gpus, dict(self.shares)
        for device, units in changes:
            carried, by_device[device] = divmod(by_device.get(device, 0) + units, GPU_UNITS)
            gpus += carried
        shares = tuple(sorted(share for share in by_device.items() if share[1]))
        return ResourceSet(self.cpus, gpus, self.memory, shares)

    @property
    def gpu_units(self) -> int:
        """The whole GPUs and the shares together."""
        whole = self.gpus * GPU_UNITS
        return whole + sum(units for _, units in self.shares) if self.shares else whole

    def pooled(self) -> "ResourceSet":
        """Return these resources with their shares added up, whichever devices they are on."""
        if not self.shares:
            return self
        return self._replace(shares=())._with_shares((ANY_DEVICE, each) for _, each in self.shares)

    def capped(self, limit: "ResourceSet") -> "ResourceSet":
        """Return these resources, with each amount reduced to at most that of `limit`.

        A share is dropped if `limit` has no part of its device, which may be promised as a whole.
        """
        shares = self.shares
        if shares:
            limits = dict(limit.shares)
            shares = tuple(
                (device, min(units, limits[device])) for device, units in shares if device in limits
            )
        cpus, gpus = min(self.cpus, limit.cpus), min(self.gpus, limit.gpus)
        return ResourceSet(cpus, gpus, min(self.memory, limit.memory), shares)

    def count_fitting(self, rank: "ResourceSet", at_most: int) -> int:
        """Return how many ranks of size `rank` fit in these resources, up to `at_most`."""
        for _, share in rank.shares:
            on_shared = sum(units // share for _, units in self.shares)
            at_most = min(at_most, self.gpus * (GPU_UNITS // share) + on_shared)
        count = min(
            at_most,
            self.cpus // rank.cpus if rank.cpus else at_most,
            self.gpus // rank.gpus if rank.gpus else at_most,
            self.memory // rank.memory if rank.memory else at_most,
        )
        return max(0, count)

    def best_fit(self, share: int) -> tuple[int, str | None]:
        """Return the free units and the name of the fullest shared GPU that has room for `share`.

        If there is none, return the units of a whole GPU, and no name.
        """
        fitting = ((units, device) for device, units in self.shares if units >= share)
        return min(fitting, default=(GPU_UNITS, None))

    def __str__(self) -> str:
        gpus = f", {counted(self.gpus, 'GPU')}" if self.gpus else ""
        gpus += "".join(f", {gpu_shares.describe(units)}" for _, units in self.shares)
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
    shares_gpus: bool = False
    """Whether the worker has GPUs, and several ranks can run on each of them."""
    pool: str = DEFAULT_POOL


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
    gpu_share: int = 0
    """The units of its GPU that a gang of one rank needs, or 0 if no GPU is to be shared."""

    def rank_memory(self, ranks: int) -> int:
        return self.fixed_memory + self.divided_memory // ranks

    def rank_resources(self, ranks: int, device: str = ANY_DEVICE) -> ResourceSet:
        """Return what one rank reserves in a gang of `ranks` ranks. A share is on `device`."""
        if self.gpu_share:
            return ResourceSet(self.cpus, 0, self.rank_memory(ranks), ((device, self.gpu_share),))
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
        self._with_shares: set[tuple[int, int, int]] = set()
        """The largest free share, the CPUs and the memory of each worker with a shared GPU."""
        for (version, free), count in Counter(workers).items():
            cpus, gpus, memory = max(0, free.cpus), max(0, free.gpus), max(0, free.memory)
            self._by_version[version].append((cpus, gpus, memory, count))
            if free.shares:
                self._with_shares.add((max(units for _, units in free.shares), cpus, memory))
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
        if request.gpu_share:
            for share, cpus, memory in self._with_shares:
                has_room = share >= request.gpu_share and cpus >= request.cpus
                if has_room and memory >= request.rank_memory(1):
                    return 1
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
        wastes_gpu = node.total.gpus > 0 and request.gpus == 0
        return is_suspect, wastes_gpu, -slots[node.name], free[node.name].cpus, node.name

    def preference_for_share(node: Node) -> tuple[bool, int, int, str]:
        # Fill the fullest GPU first, and keep the workers with the most whole GPUs for gangs.
        room, _ = free[node.name].best_fit(request.gpu_share)
        return node.name in request.suspect_workers, room, free[node.name].gpus, node.name

    by_version: dict[str, list[str]] = defaultdict(list)
    for node in sorted(nodes, key=preference_for_share if request.gpu_share else preference):
        if slots[node.name] and node.name not in request.excluded_workers:
            by_version[node.xgboost_version] += [node.name] * slots[node.name]
    versions = [version for version, names in by_version.items() if len(names) >= ranks]
    # A share takes the version of the best worker, or it would break up a whole GPU needlessly.
    default = versions[0] if request.gpu_share else min(versions)
    chosen = request.preferred_version if request.preferred_version in versions else default
    return by_version[chosen][:ranks]
