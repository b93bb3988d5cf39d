"""Whose turn it is: by priority, then the project that holds least, then by arrival."""

import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol, TypeVar

from boostyard_app.scheduling.capacity import ResourceSet


class Queued(Protocol):
    @property
    def project(self) -> str: ...
    @property
    def priority(self) -> int: ...
    @property
    def seq(self) -> int: ...


Job = TypeVar("Job", bound=Queued)


class FairShare:
    def __init__(self, whole: ResourceSet, last_started: Mapping[str, float]) -> None:
        """Of projects that hold as much, the one that started a job longest ago goes first."""
        self._whole = whole
        self._last_started = last_started
        self._held: dict[str, ResourceSet] = defaultdict(ResourceSet)

    def charge(self, project: str, room: ResourceSet) -> None:
        self._held[project] += room

    def in_order(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Charge a job that starts before asking for the next."""
        ordered = sorted(jobs, key=lambda each: (-each.priority, each.seq))
        for _, equals in itertools.groupby(ordered, key=lambda each: each.priority):
            lines: dict[str, deque[Job]] = defaultdict(deque)
            for job in equals:
                lines[job.project].append(job)
            heads = sorted(self._standing(line[0]) for line in lines.values())
            while heads:
                line = lines[heapq.heappop(heads)[-1]]
                yield line.popleft()
                if line:
                    heapq.heappush(heads, self._standing(line[0]))

    def _standing(self, job: Queued) -> tuple[float, float, int, str]:
        held, whole = self._held[job.project], self._whole
        share = max(held.cpus / (whole.cpus or 1), held.gpus / (whole.gpus or 1))
        return share, self._last_started.get(job.project, 0), job.seq, job.project
