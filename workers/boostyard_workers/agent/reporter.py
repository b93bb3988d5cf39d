"""Claiming ranks in the database, and recording their reports there in order.

During a database outage, claimed ranks keep running and their reports are kept in memory.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import structlog

from boostyard.views import Notice
from boostyard_app.common import messages
from boostyard_app.common.messages import Assignment, Report
from boostyard_app.db.database import TRANSIENT_ERRORS, Database
from boostyard_app.db.loop import Loop
from boostyard_app.execution import ranks, reports
from boostyard_app.scheduling import handover

BATCH_SECONDS = 0.2
TRIAL_BATCH_SECONDS = 0.5
"""The same for a trial that no pruner follows, so that a short trial needs only one commit."""
MAX_BATCH = 1000
BATCHED_REPORTS = (
    messages.Started,
    messages.Joined,
    messages.Restored,
    messages.Loaded,
    messages.Scored,
    messages.Checkpointed,
    messages.Warned,
    messages.Logged,
)
"""Reports that nothing waits for, which are therefore recorded with the next batch.

Batching keeps fast boosting rounds from costing one commit each.
"""

log = structlog.get_logger()


@dataclass
class _Unsent:
    reports: list[Report]
    due_at: float
    """The monotonic time from which the reports should be recorded."""


class Reporter:
    """Does the claiming and recording on its own thread.

    Each new claim goes to `start`, which is `Worker._start_rank`.
    """

    def __init__(self, db: Database, incarnation: str, start: Callable[[Assignment], None]) -> None:
        self._db = db
        self._incarnation = incarnation
        self._start = start
        self._to_claim: deque[int] = deque()
        self._claims: dict[int, ranks.Claim] = {}
        self._unsent: dict[int, _Unsent] = {}
        """The reports that are not yet recorded, by rank id."""
        self._repair_due = False
        self._lock = threading.Lock()
        self.loop = Loop("reporter", self._step, BATCH_SECONDS)

    def claims(self) -> list[ranks.Claim]:
        """Return the claimed ranks whose exits are not yet recorded in the database."""
        return list(self._claims.values())

    def request_claim(self, rank_id: int) -> None:
        self._to_claim.append(rank_id)
        self.loop.wake()

    def request_repair(self) -> None:
        """Have the database's ranks checked against this worker's claims.

        The check runs on the reporter's thread, so that no claim or exit can race with it.
        """
        self._repair_due = True

    def report(self, assignment: Assignment, new_reports: Sequence[Report]) -> None:
        """Queue reports to be recorded. Any thread may call this, and it does no I/O."""
        is_urgent = not all(isinstance(report, BATCHED_REPORTS) for report in new_reports)
        can_wait = assignment.is_single_rank_of_sweep and not assignment.inputs.may_be_pruned
        delay = TRIAL_BATCH_SECONDS if can_wait else BATCH_SECONDS
        due_at = time.monotonic() + (0 if is_urgent else delay)
        with self._lock:
            unsent = self._unsent.setdefault(assignment.rank_id, _Unsent([], due_at))
            unsent.reports += new_reports
            unsent.due_at = min(unsent.due_at, due_at)
        if is_urgent:
            self.loop.wake()

    def _step(self) -> float | None:
        """Claim the requested ranks, and record one batch of each rank whose reports are due.

        Returns the seconds until more reports are due.
        """
        try:
            while self._to_claim:
                self._claim(self._to_claim.popleft())
        finally:
            # A claim that keeps failing must not hold up the reports of other ranks.
            self._record_batches()
        if self._repair_due:
            self._repair_due = False
            ranks.repair(self._db, self._incarnation, self.claims())
        with self._lock:
            due_times = [unsent.due_at for unsent in self._unsent.values()]
        return max(0, min(due_times) - time.monotonic()) if due_times else None

    def _record_batches(self) -> None:
        with self._lock:
            batches = {
                rank_id: unsent.reports[:MAX_BATCH]
                for rank_id, unsent in self._unsent.items()
                if unsent.due_at <= time.monotonic()
            }
        for rank_id, batch in batches.items():
            successor = self._record(self._claims[rank_id], batch)
            with self._lock:
                del self._unsent[rank_id].reports[: len(batch)]
                if not self._unsent[rank_id].reports:
                    del self._unsent[rank_id]
            if isinstance(batch[-1], messages.Exited):  # Always a rank's last report.
                del self._claims[rank_id]
            if successor:
                self._begin(successor)

    def _claim(self, rank_id: int) -> None:
        if rank_id in self._claims:  # The broker message was a duplicate.
            return
        try:
            assignment = ranks.claim(self._db, self._incarnation, rank_id)
        except TRANSIENT_ERRORS:
            # The claim may have committed, and the scheduler never resends a claimed rank.
            self._to_claim.append(rank_id)
            raise
        if assignment:
            self._begin(assignment)

    def _begin(self, assignment: Assignment) -> None:
        self._claims[assignment.rank_id] = ranks.Claim.of(self._incarnation, assignment)
        self._start(assignment)

    def _record(self, claim: ranks.Claim, batch: list[Report]) -> Assignment | None:
        """Record a batch. If that fails for any reason but an outage, fail the rank instead.

        Return the assignment of the rank to which this one has handed over its reservation, if any.
        """
        successor = None
        try:
            if claim.may_hand_over and isinstance(batch[-1], messages.Exited):
                successor = handover.record_last_reports(self._db, claim, batch)
            else:
                reports.record(self._db, claim, batch)
        except TRANSIENT_ERRORS:
            raise
        except Exception as error:
            # Retrying the batch would fail again, and would block every other job on this worker.
            log.exception("report refused", job_id=claim.job_id)
            message = f"The database refused a rank's report ({type(error).__name__})."
            failure = messages.Failed(error=Notice(code="internal_error", message=message))
            batch = [failure, *(report for report in batch if isinstance(report, messages.Exited))]
            reports.record(self._db, claim, batch)
        claim.reports_recorded += len(batch)
        return successor
