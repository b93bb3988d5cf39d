"""Recording the reports that ranks send through their workers.

The attempt acts as a fencing token: once an attempt has ended, its reports cannot change the job's
state, progress or output.

The worker and the database both count each rank's recorded reports. If the database's count is
higher, the worker is repeating a commit whose answer it never got, and the repeats are skipped. If
it is lower, a failover has lost commits, and the job restarts from what the database still has.
"""

from collections.abc import Sequence
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import bindparam, insert, select
from sqlalchemy.orm import Session

from boostyard.specs import AnySpec
from boostyard.views import JobState, Notice
from boostyard_app.common import messages
from boostyard_app.db import notifications
from boostyard_app.db.database import Database, now
from boostyard_app.db.tables import Checkpoint, LogLine, Rank, RoundScores
from boostyard_app.execution import attempts, exiting_ranks, transitions, worker_faults
from boostyard_app.execution.ranks import Claim
from boostyard_app.kinds.handlers import handler_for
from boostyard_app.predictions import output_parts
from boostyard_app.storage import garbage

_INSERT_SCORES, _INSERT_LOG_LINES = insert(RoundScores), insert(LogLine)
_CHECKPOINTS = (
    select(Checkpoint)
    .where(Checkpoint.job_id == bindparam("job_id"))
    .order_by(Checkpoint.round.desc())
)


def record(db: Database, claim: Claim, reports: Sequence[messages.Report]) -> None:
    """Apply a rank's next reports in one transaction, under the job's row lock.

    The caller adds them to `claim.reports_recorded` once this has returned.
    """
    with db.write(can_be_redone=all(map(_can_be_redone, reports))) as session:
        if exited := apply(session, claim, reports):
            attempts.release(session, exited, now(session))


def _can_be_redone(report: messages.Report) -> bool:
    """Return whether a report neither ends the job nor makes its earlier objects garbage."""
    if isinstance(report, messages.Exited):
        return report.cause.code == "attempt_over"
    return not isinstance(report, messages.Checkpointed | messages.Finished | messages.Failed)


def apply(session: Session, claim: Claim, reports: Sequence[messages.Report]) -> Rank | None:
    """Apply the reports, and return the rank if it has exited. The caller must then release it."""
    rank = attempts.lock_rank(session, claim.job_id, claim.rank_id)
    if rank is None or rank.incarnation != claim.incarnation:
        if any(isinstance(report, messages.Exited) for report in reports):
            exiting_ranks.release(session, claim.rank_id)
        return None
    recorder = _Recorder(session, rank, claim.spec, now(session))
    if claim.is_ahead_of(rank):
        attempts.abort_after_lost_reports(session, rank, recorder.current_time)
    new_reports = reports[max(0, rank.reports_recorded - claim.reports_recorded) :]
    rank.reports_recorded = max(rank.reports_recorded, claim.reports_recorded + len(reports))
    for report in new_reports:
        # Log lines and the process id are still recorded after the attempt has ended, because they
        # may explain why it ended. They are ignored once the rank is released, which is the case
        # for every rank of a worker that was marked lost.
        is_diagnostic = isinstance(report, messages.Started | messages.Logged)
        if rank.attempt.ended_at is None or (is_diagnostic and rank.released_at is None):
            recorder.apply(report)
    recorder.insert_rows()
    return rank if any(isinstance(report, messages.Exited) for report in new_reports) else None


class _Recorder:
    """Applies one rank's reports to the rows of the rank, its attempt and its job."""

    def __init__(self, session: Session, rank: Rank, spec: AnySpec, current_time: datetime) -> None:
        self.session = session
        self.spec = spec
        self.rank = rank
        self.attempt = rank.attempt
        self.job = rank.attempt.job
        self.handler = handler_for(self.job.kind)
        self.current_time = current_time
        self._scores: list[dict[str, Any]] = []
        self._log_lines: list[dict[str, Any]] = []

    def insert_rows(self) -> None:
        """Insert the new scores and log lines in bulk, because ORM objects cost far more."""
        connection = self.session.connection()
        if self._log_lines:
            connection.execute(_INSERT_LOG_LINES, self._log_lines)
        if self._scores:
            connection.execute(_INSERT_SCORES, self._scores)
            # Wake the tuner, because the new scores may make the sweep prune this trial.
            if self.job.parent_id and self.job.inputs.may_be_pruned:
                notifications.send(self.session, notifications.TUNE)

    def apply(self, report: messages.Report) -> None:
        rank, attempt = self.rank, self.attempt
        match report:
            case messages.Started():
                rank.pid = report.pid
            case messages.TrackerReady():
                attempt.tracker, attempt.tracker_pid = report.address, report.pid
                attempts.notify_workers(self.session, attempt)
            case messages.Joined():
                rank.joined_at = attempt.progressed_at = self.current_time
            case messages.Restored():
                self._restored(report.round)
            case messages.Loaded():
                self._loaded(report)
            case messages.Scored():
                self._scored(report)
            case messages.Checkpointed():
                self._checkpointed(report.checkpoint)
            case messages.PartDone():
                output_parts.add_part(self.session, attempt, report.part, self.current_time)
            case messages.Progressed():
                attempt.progressed_at = self.current_time
            case messages.Warned():
                if report.warning not in self.job.warnings:
                    self.job.warnings = [*self.job.warnings, report.warning]
            case messages.Logged():
                self._logged(report.line)
            case messages.Prepared():
                self._prepared(report)
            case messages.Finished():
                self._finished(report)
            case messages.Evicted() if attempt.eviction:
                attempts.abort(self.session, attempt, attempt.eviction, self.current_time)
            case messages.Evicted() | messages.Exited(cause=Notice(code="attempt_over")):
                # The worker obeyed an eviction or an abort that the database has since lost.
                attempts.abort_after_lost_reports(self.session, rank, self.current_time)
            case messages.GroupBroke():
                # A broken group is usually caused by another rank's failure, so the attempt stays
                # open for that failure to be reported. If no failure is reported,
                # `cluster/deadlines.py` ends the attempt with this error.
                if attempt.secondary_error is None:
                    attempt.secondary_error, attempt.secondary_error_at = (
                        report.error,
                        self.current_time,
                    )
            case messages.Failed(error=cause) | messages.Exited(cause=cause):
                attempts.abort_for_rank(self.session, rank, cause, self.current_time)

    def _restored(self, round: int) -> None:
        """Record the round that training really starts from, if it differs from the planned one."""
        if round < self.attempt.start_round:
            # The rank fell back to an earlier round, so the later checkpoints are unusable.
            self.attempt.start_round = round
            attempts.rewind(self.session, self.job, round)
            self._discard([saved for saved in self._checkpoints() if saved.round > round])
        elif round > self.attempt.start_round:
            # The extra rounds are those that the job's `init_model` already has.
            self.attempt.start_round, self.job.done = round, max(round, self.job.done)

    def _loaded(self, report: messages.Loaded) -> None:
        for loaded in report.ranks:
            rank = self.attempt.ranks[loaded.number]
            rank.pid, rank.rows, rank.device = loaded.pid, loaded.rows, loaded.device
        self.attempt.progressed_at = self.current_time
        self.attempt.training_since = self.attempt.training_since or self.current_time

    def _scored(self, report: messages.Scored) -> None:
        if report.round > self.job.done:
            self._scores.append(
                {"job_id": self.job.id, "round": report.round, "scores": report.scores}
            )
            self.job.done = report.round
            waited = self.current_time - (self.attempt.progressed_at or self.current_time)
            self.attempt.longest_round_seconds = max(
                waited.total_seconds(), self.attempt.longest_round_seconds or 0
            )
            self.attempt.progressed_at = self.current_time

    def _checkpointed(self, saved: messages.SavedCheckpoint) -> None:
        """Record a new checkpoint, and discard the oldest ones beyond `checkpoint.keep`."""
        existing = self._checkpoints()
        if existing and existing[0].round >= saved.round:
            return
        self.session.add(
            Checkpoint(
                job_id=self.job.id,
                round=saved.round,
                attempt=self.attempt.number,
                booster=saved.booster,
                created_at=self.current_time,
            )
        )
        self._discard(existing[self.job.spec["checkpoint"]["keep"] - 1 :])

    def _checkpoints(self) -> Sequence[Checkpoint]:
        """Return the job's checkpoints, newest first."""
        # Flushing would also write the job's other changes, which later reports then change again.
        if any(isinstance(row, Checkpoint) for row in (*self.session.new, *self.session.deleted)):
            self.session.flush()
        with self.session.no_autoflush:
            return self.session.scalars(_CHECKPOINTS, {"job_id": self.job.id}).all()

    def _discard(self, checkpoints: Sequence[Checkpoint]) -> None:
        for checkpoint in checkpoints:
            folder = PurePosixPath(checkpoint.booster["ubj"].key).parent
            garbage.schedule_deletion(self.session, [str(folder)], self.current_time)
            self.session.delete(checkpoint)

    def _logged(self, line: str) -> None:
        attempt_number = attempts.public_number(self.attempt)
        self._log_lines.append(
            {
                "job_id": self.job.id,
                "at": self.current_time,
                "attempt": attempt_number,
                "rank": self.rank.number if attempt_number else None,
                "message": line.replace("\0", "\ufffd"),  # PostgreSQL refuses NUL in text.
            }
        )

    def _prepared(self, report: messages.Prepared) -> None:
        size = report.size
        self.job.plan = report.plan
        self.job.demand = self.handler.demand(self.spec, size)
        self.job.demand.gpu_share = self.job.demand.gpu_share or self.job.inputs.gpu_share
        self.handler.on_prepared(self.session, self.job, report)
        attempts.close(self.session, self.attempt, "succeeded", self.current_time)
        message = f"Found {size.train_rows + size.fold_rows:,} rows and {size.features:,} features."
        notice = Notice(code="prepared", message=message)
        transitions.change_state(self.session, self.job, JobState.QUEUED, notice, self.current_time)

    def _finished(self, report: messages.Finished) -> None:
        self.job.booster = report.booster
        notice = self.handler.on_finished(self.session, self.job, report.result)
        workers = (rank.worker for rank in self.attempt.ranks)
        worker_faults.forget(self.session, workers, before=self.attempt.started_at)
        attempts.close(self.session, self.attempt, "succeeded", self.current_time)
        transitions.change_state(
            self.session,
            self.job,
            JobState.SUCCEEDED,
            notice,
            self.current_time,
            attempts.public_number(self.attempt),
        )
