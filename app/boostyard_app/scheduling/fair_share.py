"""The order in which waiting jobs are considered: by priority, fair share, and then arrival."""

import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol, TypeVar

from boostyard_app.scheduling.capacity import ResourceSet


class Queued(Protocol):
    """What `FairShare` needs to know about a waiting job. `seq` is its order of arrival."""

    @property
    def project(self) -> str: ...
    @property
    def priority(self) -> int: ...
    @property
    def seq(self) -> int: ...


Job = TypeVar("Job", bound=Queued)


class FairShare:
    """Orders jobs of equal priority so that the project using the least of the cluster goes first.

    A project's share is the larger of its fractions of the cluster's CPUs and of its GPUs. Among
    projects with equal shares, the one that last started a job longest ago goes first.
    """

    def __init__(self, total: ResourceSet, last_started: Mapping[str, float]) -> None:
        self._total = total
        self._last_started = last_started
        self._held: dict[str, ResourceSet] = defaultdict(ResourceSet)

    def charge(self, project: str, resources: ResourceSet) -> None:
        """Count `resources` towards the project's share."""
        self._held[project] += resources

    def in_order(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Yield the jobs in scheduling order.

        The order is computed lazily. If a yielded job starts, call `charge` before taking the next
        job, so that the project's new share is taken into account.
        """
        ordered = sorted(jobs, key=lambda job: (-job.priority, job.seq))
        for _, same_priority in itertools.groupby(ordered, key=lambda job: job.priority):
            queues: dict[str, deque[Job]] = defaultdict(deque)
            for job in same_priority:
                queues[job.project].append(job)
            # A heap with the first job of each project's queue. A sorted list is a valid heap.
            heads = sorted(self._sort_key(queue[0]) for queue in queues.values())
            while heads:
                queue = queues[heapq.heappop(heads)[-1]]
                yield queue.popleft()
                if queue:
                    heapq.heappush(heads, self._sort_key(queue[0]))

    def _sort_key(self, job: Queued) -> tuple[float, float, int, str]:
        held, total = self._held[job.project], self._total
        share = max(held.cpus / (total.cpus or 1), held.gpu_units / (total.gpu_units or 1))
        return share, self._last_started.get(job.project, 0), job.seq, job.project
