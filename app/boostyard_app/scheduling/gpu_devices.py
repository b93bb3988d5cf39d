"""Choosing the GPU of each rank that a scheduling pass has placed."""

import functools
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard_app.db.tables import ExitingRank, Rank, Worker
from boostyard_app.scheduling.capacity import ResourceSet
from boostyard_app.scheduling.placement import GangPlacement


class DevicePicker:
    """Gives GPUs to the ranks of `starts`. The caller holds the cluster lock."""

    def __init__(self, session: Session, starts: Sequence[GangPlacement]) -> None:
        self._session, self._starts = session, starts
        self._newly_shared: dict[str, str] = {}
        """The UUID of each GPU that this pass begins to share, by the pass's name for it."""

    def pick(self, worker: Worker, rank: ResourceSet) -> str | None:
        """Return the UUID of the GPU for a rank with these resources, or None if it needs none."""
        for device, _ in rank.shares:
            if any(gpu.uuid == device for gpu in worker.gpus):
                return device
            if device not in self._newly_shared:
                self._newly_shared[device] = self._take_free(worker)
            return self._newly_shared[device]
        return self._take_free(worker) if rank.gpus else None

    def _take_free(self, worker: Worker) -> str:
        uuid = next(gpu.uuid for gpu in worker.gpus if (worker.name, gpu.uuid) not in self._taken)
        self._taken.add((worker.name, uuid))
        return uuid

    @functools.cached_property
    def _taken(self) -> set[tuple[str, str | None]]:
        """The GPUs that are not free, as pairs of a worker's name and a UUID.

        They include each GPU on which the pass puts a share, even if its ranks have since exited.
        """
        reservations = select(Rank.worker, Rank.gpu).where(Rank.released_at.is_(None))
        exiting = select(ExitingRank.worker, ExitingRank.gpu)
        held = {(name, gpu) for name, gpu in self._session.execute(reservations.union(exiting))}
        return held | {
            (start.workers[0], device)
            for start in self._starts
            for device, _ in start.rank_resources.shares
        }
