"""The room that is free: on each worker, and within each project's quota."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from boostyard_app.scheduling.capacity import NO_QUOTA, Node, Room, Shape, pack


@dataclass(frozen=True)
class Holding:
    project: str
    rooms: Mapping[str, Room]
    """By worker."""

    @classmethod
    def of_gang(cls, project: str, shape: Shape, workers: Sequence[str]) -> Self:
        rooms: dict[str, Room] = defaultdict(Room)
        for name in workers:
            rooms[name] += shape.rank_room(len(workers))
        return cls(project, dict(rooms))

    @property
    def total(self) -> Room:
        return sum(self.rooms.values(), Room())


@dataclass(frozen=True)
class Vacancy:
    nodes: Sequence[Node]
    on_workers: Mapping[str, Room]
    in_quotas: Mapping[str, Room]

    @classmethod
    def of_idle(cls, nodes: Sequence[Node], quotas: Mapping[str, Room]) -> Self:
        return cls(nodes, {node.name: node.total for node in nodes}, quotas)

    def quota_of(self, project: str) -> Room:
        return self.in_quotas.get(project, NO_QUOTA)

    def fit(self, project: str, shape: Shape) -> list[str] | None:
        """Name a worker for each rank of the largest gang that fits, or return None."""
        allowed = shape.within(self.quota_of(project))
        return pack(allowed, self.nodes, self.on_workers) if allowed else None

    def without(self, holdings: Iterable[Holding]) -> Self:
        return self._changed(holdings, Room.__sub__)

    def with_freed(self, holdings: Iterable[Holding]) -> Self:
        return self._changed(holdings, Room.__add__)

    def capped(self, limit: Self) -> Self:
        on_workers = {
            name: room.capped(limit.on_workers[name]) for name, room in self.on_workers.items()
        }
        in_quotas = {
            name: self.quota_of(name).capped(room) for name, room in limit.in_quotas.items()
        }
        return replace(self, on_workers=on_workers, in_quotas=in_quotas)

    def _changed(self, holdings: Iterable[Holding], change: Callable[[Room, Room], Room]) -> Self:
        on_workers, in_quotas = dict(self.on_workers), dict(self.in_quotas)
        for holding in holdings:
            for name in holding.rooms.keys() & on_workers.keys():
                on_workers[name] = change(on_workers[name], holding.rooms[name])
            if holding.project in in_quotas:
                in_quotas[holding.project] = change(in_quotas[holding.project], holding.total)
        return replace(self, on_workers=on_workers, in_quotas=in_quotas)
