"""The job state machine keeps its invariants under seeded random sequences of events.

The real transactions run on a real database. The clients and workers are simulated, and act in any
order.
"""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest
from sqlalchemy import select, update

from boostyard import TrainSpec
from boostyard.views import JobState, Notice
from boostyard_app.access.callers import OWNER
from boostyard_app.cluster import workers
from boostyard_app.common import messages
from boostyard_app.common.errors import Conflict
from boostyard_app.common.settings import Settings
from boostyard_app.db import schema
from boostyard_app.db.database import Database
from boostyard_app.db.tables import Attempt, Event, Job, Rank, RoundScores
from boostyard_app.execution import ranks, reports
from boostyard_app.execution.lifecycle import LEGAL_TRANSITIONS
from boostyard_app.jobs import job_actions
from boostyard_app.jobs.submission import Submission
from boostyard_app.scheduling import scheduler

STEPS = 250
OBJECT = messages.StoredObject(key="a/b", bytes=1, sha256="0")
SIZE = messages.DataSize(train_rows=9, eval_rows=0, features=1, row_cells=1, outputs=1)
EXITED = messages.Exited(cause=Notice(code="rank_lost", message=""))
FINISHED = messages.Finished(
    booster={"ubj": OBJECT}, result={"stop_reason": "completed", "rounds": 1}
)


class RandomWalk:
    """The random actions that clients and workers can take, and the invariant checks."""

    def __init__(self, db, seed):
        self.db, self.random = db, random.Random(seed)
        self.worker_infos = [
            workers.WorkerInfo(f"w{at}", f"{at}", "h", 1, 2, [], 2**40, 1, "3") for at in range(2)
        ]
        self.job_ids, self.claimed, self.claims, self.ended = [], [], {}, {}
        for info in self.worker_infos:
            workers.register(db, info)

    def submit(self):
        spec = TrainSpec(
            data={"train": "file:///d/x", "label": "y"},
            priority=self.random.randint(0, 1),
            max_restarts=self.random.randint(0, 2),
            resources={"ranks": self.random.randint(1, 4), "cpus_per_rank": 1},
        )
        request = Submission(self.db, None, Settings(data_roots=["/d"]), OWNER, None)
        self.job_ids.append(request.submit(spec).id)

    def cancel_or_stop(self):
        with suppress(Conflict):
            self.random.choice([job_actions.cancel, job_actions.stop])(
                self.db, self.random.choice(self.job_ids)
            )

    def disturb_worker(self):
        """Drain, undrain or restart a random worker."""
        at = self.random.randrange(len(self.worker_infos))
        if self.random.random() < 0.5:
            workers.set_draining(self.db, self.worker_infos[at].name, self.random.random() < 0.3)
        else:
            self.worker_infos[at] = replace(
                self.worker_infos[at], incarnation=f"{self.random.random()}"
            )
            workers.register(self.db, self.worker_infos[at])

    def schedule(self):
        """Skip any restart backoff, run the scheduler, and have workers claim some of the ranks."""
        with self.db.write() as session:
            session.execute(update(Job).values(not_before=None))
        scheduler.schedule(self.db)
        with self.db.read() as session:
            sent = session.execute(
                select(Rank.incarnation, Rank.id).where(Rank.released_at.is_(None))
            ).all()
        for incarnation, rank_id in sent:
            if self.random.random() < 0.7 and (rank := ranks.claim(self.db, incarnation, rank_id)):
                self.claimed.append(rank)
                self.claims.setdefault(rank_id, ranks.Claim.of(incarnation, rank))

    def record(self, rank, batch):
        claim = self.claims[rank.rank_id]
        reports.record(self.db, claim, batch)
        claim.reports_recorded += len(batch)

    def report(self):
        """Send a random report from a recently claimed rank, even if it is late or repeated."""
        if not self.claimed:
            return
        rank = self.random.choice(self.claimed[-6:])
        options = [[self.success_of(rank)], [EXITED]]
        if rank.phase == "run":
            loaded = messages.Loaded(
                ranks=[messages.LoadedRank(number=0, pid=1, rows=1, device="cpu")] * rank.ranks
            )
            scored = [
                messages.Scored(round=n + 1, scores={}) for n in range(self.random.randint(1, 9))
            ]
            saved = messages.SavedCheckpoint(round=len(scored), booster={"ubj": OBJECT})
            options += [[loaded, *scored, messages.Checkpointed(checkpoint=saved)]] * 3
            control = ranks.controls(self.db, [self.claims[rank.rank_id]])[rank.rank_id]
            options += [[messages.Evicted()]] * 3 if control is None or control.evict else []
        self.record(rank, self.random.choice(options))

    def success_of(self, rank):
        return messages.Prepared(plan=OBJECT, size=SIZE) if rank.phase == "prepare" else FINISHED

    def finish_claimed_ranks(self):
        """Undrain the workers, report success from every claimed rank, and schedule again."""
        for info in self.worker_infos:
            workers.set_draining(self.db, info.name, False)
        for rank in {each.rank_id: each for each in self.claimed}.values():
            self.record(rank, [self.success_of(rank), EXITED])
        self.claimed = []
        self.schedule()

    def check(self):
        """Assert the invariants that must hold after every step."""
        with self.db.read() as session:
            held = Counter()
            for rank in session.scalars(select(Rank).where(Rank.released_at.is_(None))):
                held[rank.worker] += rank.cpus
            assert max(held.values(), default=0) <= 2, "overbooked"
            is_open = Attempt.ended_at.is_(None)
            open_attempts = {
                each.job_id: each for each in session.scalars(select(Attempt).where(is_open))
            }
            for job in session.scalars(select(Job)):
                self.check_job(job, open_attempts.get(job.id))

    def check_job(self, job, attempt):
        assert (job.state is JobState.RUNNING) == bool(attempt and attempt.phase == "run")
        if attempt:
            assert not job.state.is_final
            assert all(rank.released_at is None for rank in attempt.ranks), "a partial gang"
        if job.state is JobState.RUNNING and not job.stop_requested:
            assert len(attempt.ranks) == job.spec["resources"]["ranks"], "a partial gang"
        if job.state.is_final or job.id in self.ended:
            outcome = job.state, job.finished_at, job.error, job.done, job.result
            assert self.ended.setdefault(job.id, outcome) == outcome, "an ended job changed"

    def check_records(self):
        """Assert that events, scores, restart counts and reservations are consistent at the end."""
        with self.db.read() as session:
            for job in session.scalars(select(Job)):
                state = None
                for event in session.scalars(
                    select(Event).filter_by(job_id=job.id).order_by(Event.id)
                ):
                    if event.state != state:
                        assert event.from_state == state
                        assert event.state in LEGAL_TRANSITIONS[state]
                    state = event.state
                assert state == job.state
                rounds = session.scalars(select(RoundScores.round).filter_by(job_id=job.id))
                assert sorted(rounds) == list(range(1, job.done + 1))
                charges = Counter(each.phase for each in job.attempts if each.charged)
                assert max(charges.values(), default=0) <= job.spec["max_restarts"]
            assert not session.scalar(select(Rank.id).where(Rank.released_at.is_(None)))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))]
)
@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def test_invariants_hold_and_every_job_ends_under_random_events(request, tmp_path, database, seed):
    url = f"sqlite:///{tmp_path}/db"
    if database == "postgres":
        url = request.getfixturevalue("postgres").new_database()
    db = Database(Settings(database_url=url).database_url)
    schema.upgrade(db)
    walk = RandomWalk(db, seed + 10 * len(database))
    walk.submit()
    action_weights = {
        walk.submit: 2,
        walk.cancel_or_stop: 1,
        walk.disturb_worker: 1,
        walk.schedule: 6,
        walk.report: 12,
    }
    for action in walk.random.choices(list(action_weights), list(action_weights.values()), k=STEPS):
        action()
        walk.check()

    for _ in range(10 * len(walk.job_ids)):
        walk.finish_claimed_ranks()
        walk.check()
        if len(walk.ended) == len(walk.job_ids) and not walk.claimed:
            break
    assert len(walk.ended) == len(walk.job_ids), "a job starved"
    assert len({state for state, *_ in walk.ended.values()}) > 1
    walk.check_records()
    db.engine.dispose()
