"""Claims ranks and records their reports, in order, and keeps both through a database outage."""

import threading
from collections import deque
from collections.abc import Callable

import structlog

from boostyard.views import Notice
from boostyard_app.common import messages
from boostyard_app.common.messages import Assignment, Report
from boostyard_app.db.database import OUTAGES, Database
from boostyard_app.db.loop import Loop
from boostyard_app.execution import ranks, reports

BATCH_SECONDS = 0.2
MAX_BATCH = 1000
CAN_WAIT = (
    messages.Started,
    messages.Joined,
    messages.Restored,
    messages.Loaded,
    messages.Scored,
    messages.Logged,
)
"""Nothing waits for these, so they go in batches, and fast rounds do not each cost a commit."""

log = structlog.get_logger()


class Reporter:
    def __init__(self, db: Database, incarnation: str, start: Callable[[Assignment], None]) -> None:
        self._db = db
        self._incarnation = incarnation
        self._start = start
        self._offered: deque[int] = deque()
        self._held: set[int] = set()
        self._unsent: dict[tuple[str, int], list[Report]] = {}
        self._lock = threading.Lock()
        self.loop = Loop("reporter", self._step, BATCH_SECONDS)

    @property
    def holds_ranks(self) -> bool:
        """Whether any claimed rank's exit has yet to reach the database."""
        return bool(self._held)

    def request_claim(self, rank_id: int) -> None:
        self._offered.append(rank_id)
        self.loop.wake()

    def report(self, assignment: Assignment, report: Report) -> None:
        with self._lock:
            self._unsent.setdefault((assignment.job_id, assignment.rank_id), []).append(report)
        if not isinstance(report, CAN_WAIT):
            self.loop.wake()

    def _step(self) -> float | None:
        while self._offered:
            self._claim(self._offered.popleft())  # If this fails, the scheduler offers it again.
        with self._lock:
            batches = {rank: unsent[:MAX_BATCH] for rank, unsent in self._unsent.items()}
        for (job_id, rank_id), batch in batches.items():
            self._record(job_id, rank_id, batch)
            with self._lock:
                del self._unsent[job_id, rank_id][: len(batch)]
                if not self._unsent[job_id, rank_id]:
                    del self._unsent[job_id, rank_id]
            if isinstance(batch[-1], messages.Exited):
                self._held.discard(rank_id)
        return 0 if any(len(batch) == MAX_BATCH for batch in batches.values()) else None

    def _claim(self, rank_id: int) -> None:
        if rank_id in self._held:  # The message came twice.
            return
        if assignment := ranks.claim(self._db, self._incarnation, rank_id):
            self._held.add(rank_id)
            self._start(assignment)

    def _record(self, job_id: str, rank_id: int, batch: list[Report]) -> None:
        try:
            reports.record(self._db, job_id, rank_id, batch)
        except OUTAGES:
            raise
        except Exception as error:
            # Trying again would fail again, and hold up every other job on this worker.
            log.exception("report refused", job_id=job_id)
            message = f"The database refused a rank's report ({type(error).__name__})."
            failure = messages.Failed(error=Notice(code="internal_error", message=message))
            exits = [report for report in batch if isinstance(report, messages.Exited)]
            reports.record(self._db, job_id, rank_id, [failure, *exits])
