"""Recording what ranks report. This is the fence: an ended attempt's reports change nothing.

A worker that did not hear a commit succeed sends the same reports again, so each is safe to
apply twice (a log line is then repeated).
"""

from collections.abc import Sequence
from datetime import datetime
from pathlib import PurePosixPath

from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard.specs import ANY_SPEC
from boostyard.views import JobState, Notice
from boostyard_app.common import messages
from boostyard_app.db import notifications
from boostyard_app.db.database import Database, now
from boostyard_app.db.tables import Checkpoint, LogLine, Rank, RoundScores
from boostyard_app.execution import attempts, transitions
from boostyard_app.kinds.handlers import handler_for
from boostyard_app.predictions import output_parts
from boostyard_app.storage import garbage


def record(db: Database, job_id: str, rank_id: int, reports: Sequence[messages.Report]) -> None:
    with db.write() as session:
        rank = attempts.lock_rank(session, job_id, rank_id)
        if rank is None:
            return
        recorder = _Recorder(session, rank, now(session))
        for report in reports:
            # A peer's last words may explain the end. A given-up worker's ranks are released.
            is_last_word = isinstance(report, messages.Started | messages.Logged)
            if rank.attempt.ended_at is None or (is_last_word and rank.released_at is None):
                recorder.apply(report)
            if isinstance(report, messages.Exited):
                attempts.release(session, rank, recorder.at)
        has_scores = any(isinstance(report, messages.Scored) for report in reports)
        if has_scores and recorder.job.parent_id:  # Its sweep may want to prune it.
            notifications.send(session, notifications.TUNE)


class _Recorder:
    def __init__(self, session: Session, rank: Rank, at: datetime) -> None:
        self.session = session
        self.rank = rank
        self.attempt = rank.attempt
        self.job = rank.attempt.job
        self.handler = handler_for(self.job.kind)
        self.at = at

    def apply(self, report: messages.Report) -> None:
        rank, attempt = self.rank, self.attempt
        match report:
            case messages.Started():
                rank.pid = report.pid
            case messages.TrackerReady():
                attempt.tracker, attempt.tracker_pid = report.address, report.pid
                attempts.notify_workers(self.session, attempt)
            case messages.Joined():
                rank.joined_at = attempt.progressed_at = self.at
            case messages.Restored():
                self._restored(report.round)
            case messages.Loaded():
                self._loaded(report)
            case messages.Scored():
                self._scored(report)
            case messages.Checkpointed():
                self._checkpointed(report.checkpoint)
            case messages.PartDone():
                output_parts.add_part(self.session, attempt, report.part, self.at)
            case messages.Warned():
                if report.warning not in self.job.warnings:
                    self.job.warnings = [*self.job.warnings, report.warning]
            case messages.Logged():
                self._logged(report.line)
            case messages.Prepared():
                self._prepared(report)
            case messages.Finished():
                self._finished(report)
            case messages.Evicted():
                assert attempt.eviction is not None
                attempts.abort(self.session, attempt, attempt.eviction, self.at)
            case messages.GroupBroke():
                if attempt.secondary_error is None:
                    attempt.secondary_error, attempt.secondary_error_at = report.error, self.at
            case messages.Failed(error=cause) | messages.Exited(cause=cause):
                attempts.abort(self.session, attempt, cause, self.at)

    def _restored(self, round: int) -> None:
        if round < self.attempt.start_round:
            self.attempt.start_round = round
            attempts.rewind(self.session, self.job, round)
            self._discard([each for each in self._checkpoints() if each.round > round])
        elif round > self.attempt.start_round:  # They are the rounds of its `init_model`.
            self.attempt.start_round, self.job.done = round, max(round, self.job.done)

    def _loaded(self, report: messages.Loaded) -> None:
        for loaded in report.ranks:
            rank = self.attempt.ranks[loaded.number]
            rank.pid, rank.rows, rank.device = loaded.pid, loaded.rows, loaded.device
        self.attempt.progressed_at = self.at
        self.attempt.training_since = self.attempt.training_since or self.at

    def _scored(self, report: messages.Scored) -> None:
        if report.round > self.job.done:
            scores = RoundScores(job_id=self.job.id, round=report.round, scores=report.scores)
            self.session.add(scores)
            self.job.done = report.round
            self.attempt.progressed_at = self.at

    def _checkpointed(self, saved: messages.SavedCheckpoint) -> None:
        earlier = self._checkpoints()
        if earlier and earlier[0].round >= saved.round:
            return
        self.session.add(
            Checkpoint(
                job_id=self.job.id,
                round=saved.round,
                attempt=self.attempt.number,
                booster=saved.booster,
                created_at=self.at,
            )
        )
        self._discard(earlier[self.job.spec["checkpoint"]["keep"] - 1 :])

    def _checkpoints(self) -> Sequence[Checkpoint]:
        query = select(Checkpoint).where(Checkpoint.job_id == self.job.id)
        return self.session.scalars(query.order_by(Checkpoint.round.desc())).all()

    def _discard(self, checkpoints: Sequence[Checkpoint]) -> None:
        for checkpoint in checkpoints:
            folder = PurePosixPath(checkpoint.booster["ubj"].key).parent
            garbage.schedule_deletion(self.session, [str(folder)], self.at)
            self.session.delete(checkpoint)

    def _logged(self, line: str) -> None:
        number = attempts.public_number(self.attempt)
        self.session.add(
            LogLine(
                job_id=self.job.id,
                at=self.at,
                attempt=number,
                rank=self.rank.number if number else None,
                message=line.replace("\0", "\ufffd"),  # PostgreSQL refuses NUL in text.
            )
        )

    def _prepared(self, report: messages.Prepared) -> None:
        size = report.size
        self.job.plan = report.plan
        self.job.demand = self.handler.demand(ANY_SPEC.validate_python(self.job.spec), size)
        self.handler.on_prepared(self.session, self.job, report)
        attempts.close(self.session, self.attempt, "succeeded", self.at)
        message = f"Found {size.train_rows:,} rows and {size.features:,} features."
        why = Notice(code="prepared", message=message)
        transitions.change_state(self.session, self.job, JobState.QUEUED, why, self.at)

    def _finished(self, report: messages.Finished) -> None:
        self.job.booster = report.booster
        why = self.handler.on_finished(self.session, self.job, report.result)
        attempts.close(self.session, self.attempt, "succeeded", self.at)
        transitions.change_state(
            self.session, self.job, JobState.SUCCEEDED, why, self.at, self.attempt.number
        )
