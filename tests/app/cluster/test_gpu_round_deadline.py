"""The deadline of a round on GPUs, where a hung rank spins and so never looks idle."""

from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from boostyard_app.cluster import deadlines, reconciler
from boostyard_app.common import messages
from boostyard_app.common.settings import Settings
from boostyard_app.db.tables import Rank
from tests.support.waiting import until

START = datetime(2030, 1, 1, tzinfo=UTC)
LIMITS = deadlines.Limits(
    join=60, progress=120, step=21_600, first_gpu_round=1800, gpu_round=420, eviction=100
)


@pytest.mark.parametrize(
    ("on_gpus", "longest_round", "limit", "code"),
    [
        (True, None, 1800, "round_timeout"),
        (True, 0.1, 420, "round_timeout"),
        (True, 100, 1000, "round_timeout"),
        (False, 0.1, 21_600, "step_timeout"),
    ],
)
def test_a_spinning_gang_is_ended_at_its_deadline(on_gpus, longest_round, limit, code):
    attempt = deadlines.AttemptStatus(
        ranks=[deadlines.RankStatus("rank 0", joined=True, heartbeat_at=START)],
        progressed_at=START,
        is_training_on_gpus=on_gpus,
        longest_round_seconds=longest_round,
    )
    before, after = (
        deadlines.timeout_cause(attempt, LIMITS, START + timedelta(seconds=seconds), START)
        for seconds in (limit - 1, limit + 1)
    )
    assert (before, after.code) == (None, code)


def test_the_reconciler_restarts_a_gpu_job_whose_second_round_never_ends(simulated):
    simulated.add_worker("w1")
    claim = simulated.start(simulated.add_job())
    with simulated.db.write() as session:
        session.execute(update(Rank).values(gpu="GPU-1"))
    first_round = messages.Loaded(ranks=[]), messages.Scored(round=1, scores={})
    simulated.report(claim, messages.Joined(), *first_round)
    settings = Settings(progress_timeout_seconds=0.01, outage_timeout_seconds=0.01)

    def has_ended():
        reconciler.reconcile(simulated.db, settings)
        return simulated.outcomes(claim.job_id) != [(None, False)]

    until(has_ended, "the attempt ends", 20)
    assert simulated.outcomes(claim.job_id) == [("round_timeout", True)]
