"""Accounting for the resources that are free on each worker and in each project's quota."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from boostyard_app.scheduling.capacity import (
    NO_QUOTA,
    CapacityIndex,
    GangRequest,
    Node,
    ResourceSet,
    pack,
)


@dataclass(frozen=True)
class Allocation:
    """The resources that one gang reserves, and the project whose quota they count against."""

    project: str
    by_worker: Mapping[str, ResourceSet]

    @classmethod
    def of_gang(cls, project: str, rank: ResourceSet, workers: Sequence[str]) -> Self:
        """Return the allocation of a gang that has one `rank` for each entry in `workers`."""
        by_worker: dict[str, ResourceSet] = defaultdict(ResourceSet)
        for name in workers:
            by_worker[name] += rank
        return cls(project, dict(by_worker))

    @property
    def total(self) -> ResourceSet:
        return sum(self.by_worker.values(), ResourceSet()).pooled()


@dataclass(frozen=True)
class FreeResources:
    """An immutable snapshot of what is free, by worker name and by project name.

    A project that is missing from `in_quotas` has no quota.
    """

    nodes: Sequence[Node]
    on_workers: Mapping[str, ResourceSet]
    in_quotas: Mapping[str, ResourceSet]
    _indexes: dict[frozenset[str], CapacityIndex] = field(default_factory=dict, init=False)
    """An index of the workers for each set of excluded workers, built when first needed."""

    @classmethod
    def of_idle(cls, nodes: Sequence[Node], quotas: Mapping[str, ResourceSet]) -> Self:
        """Return what is free in a cluster where nothing is running."""
        return cls(nodes, {node.name: node.total for node in nodes}, quotas)

    def quota_of(self, project: str) -> ResourceSet:
        """Return the unused part of the project's quota."""
        return self.in_quotas.get(project, NO_QUOTA)

    def fit(self, project: str, request: GangRequest) -> list[str] | None:
        """Return a worker's name for each rank of the largest gang that fits, or None.

        The gang must fit both on the workers and in the project's quota.
        """
        ranks = self.largest_gang(project, request)
        return pack(request, ranks, self.nodes, self.on_workers) if ranks else None

    def largest_gang(self, project: str | None, request: GangRequest) -> int | None:
        """Return how many ranks `fit` would place, or None. With no `project`, no quota applies."""
        excluded = request.excluded_workers
        if excluded not in self._indexes:
            self._indexes[excluded] = CapacityIndex(
                (node.xgboost_version, self.on_workers[node.name])
                for node in self.nodes
                if node.name not in excluded
            )
        allowed = request if project is None else request.within(self.quota_of(project))
        return self._indexes[excluded].largest_gang(allowed) if allowed else None

    def without(self, allocations: Iterable[Allocation]) -> Self:
        """Return what would be free after reserving `allocations`."""
        return self._changed(allocations, ResourceSet.__sub__)

    def with_freed(self, allocations: Iterable[Allocation]) -> Self:
        """Return what would be free after releasing `allocations`."""
        return self._changed(allocations, ResourceSet.__add__)

    def capped(self, limit: Self) -> Self:
        """Return the smaller of this snapshot and `limit`, for each worker and each quota."""
        on_workers = {
            name: free.capped(limit.on_workers[name]) for name, free in self.on_workers.items()
        }
        in_quotas = {
            name: self.quota_of(name).capped(free) for name, free in limit.in_quotas.items()
        }
        return replace(self, on_workers=on_workers, in_quotas=in_quotas)

    def _changed(
        self,
        allocations: Iterable[Allocation],
        change: Callable[[ResourceSet, ResourceSet], ResourceSet],
    ) -> Self:
        on_workers, in_quotas = dict(self.on_workers), dict(self.in_quotas)
        for allocation in allocations:
            for name in allocation.by_worker.keys() & on_workers.keys():
                on_workers[name] = change(on_workers[name], allocation.by_worker[name])
            if allocation.project in in_quotas:
                in_quotas[allocation.project] = change(
                    in_quotas[allocation.project], allocation.total
                )
        return replace(self, on_workers=on_workers, in_quotas=in_quotas)
