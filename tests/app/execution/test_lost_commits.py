"""Commits whose answer is lost, and commits that a failover loses."""

from dataclasses import replace

import pytest
from sqlalchemy import func, select, update
from sqlalchemy.exc import OperationalError

from boostyard.views import JobState, Notice
from boostyard_app.cluster import workers
from boostyard_app.common import messages
from boostyard_app.db.tables import LogLine, Rank, Worker
from boostyard_app.execution import ranks, reports
from boostyard_workers.agent.reporter import Reporter
from tests.support.waiting import until

LINE = messages.Logged(line="A line.")
RESTARTED = [("reports_lost", False)]


@pytest.fixture
def claim(simulated):
    """The claim of a running rank, of a job that allows no restarts."""
    simulated.add_worker("w1")
    return simulated.start(simulated.add_job(max_restarts=0))


def test_a_claim_is_repeated_if_its_answer_is_lost(simulated, monkeypatch):
    simulated.add_worker("w1")
    job_id = simulated.add_job()
    simulated.schedule()
    real_claim, started = ranks.claim, []

    def commit_and_fail_once(*arguments):
        monkeypatch.setattr(ranks, "claim", real_claim)
        real_claim(*arguments)
        raise OperationalError("COMMIT", {}, Exception("The connection was lost."))

    monkeypatch.setattr(ranks, "claim", commit_and_fail_once)
    reporter = Reporter(simulated.db, "w1", started.append)
    reporter.loop.start()
    try:
        reporter.request_claim(simulated.ranks_of(job_id)[0].id)
        until(lambda: started, "the rank is started", 20)
    finally:
        reporter.loop.stop()
    assert [assignment.job_id for assignment in started] == [job_id]


def test_a_repeated_batch_is_recorded_once(simulated, claim):
    reports.record(simulated.db, claim, [LINE])
    reports.record(simulated.db, claim, [LINE, LINE])
    assert simulated.db.fetch_all(select(func.count(LogLine.id))) == [(2,)]


@pytest.mark.parametrize("lost", [{"reports_recorded": 0}, {"claimed_at": None}])
@pytest.mark.parametrize("noticed_by", ["the next report", "the heartbeat"])
def test_a_job_restarts_if_the_database_loses_what_its_rank_sent(
    simulated, claim, lost, noticed_by
):
    simulated.report(claim, LINE)
    ranks.repair(simulated.db, "w1", [claim])
    assert simulated.outcomes(claim.job_id) == [(None, False)]
    with simulated.db.write() as session:
        session.execute(update(Rank).values(lost))

    if noticed_by == "the heartbeat":
        ranks.repair(simulated.db, "w1", [claim])
    else:
        simulated.report(claim, messages.Scored(round=7, scores={}))
    assert simulated.outcomes(claim.job_id) == RESTARTED
    assert (simulated.job(claim.job_id).state, simulated.job(claim.job_id).done) == ("queued", 0)


@pytest.mark.parametrize(
    "report", [messages.Evicted(), messages.Exited(cause=Notice(code="attempt_over", message=""))]
)
def test_a_job_restarts_if_the_database_loses_an_order_that_was_obeyed(simulated, claim, report):
    simulated.report(claim, report)
    assert simulated.outcomes(claim.job_id) == RESTARTED


def test_a_rank_that_has_no_process_is_released_and_is_not_started_again(simulated, claim):
    simulated.report(claim, LINE)
    assert ranks.claim(simulated.db, "w1", claim.rank_id) is None
    ranks.repair(simulated.db, "w1", [])
    assert (simulated.outcomes(claim.job_id), simulated.ranks_of(claim.job_id)) == (RESTARTED, [])


def test_a_rank_whose_id_was_given_to_another_is_ended_and_cannot_report(simulated, claim):
    for earlier in (
        replace(claim, job_id="job_forgotten"),
        replace(claim, incarnation="w2"),
    ):
        assert ranks.controls(simulated.db, [earlier]) == {claim.rank_id: None}
        simulated.report(earlier, messages.Failed(error=Notice(code="empty_set", message="")))
    assert simulated.job(claim.job_id).state is JobState.RUNNING


def test_a_worker_whose_registration_was_lost_rejoins_and_a_replaced_one_does_not(simulated):
    first, first_time = simulated.add_worker("w1", incarnation="first")
    second, second_time = simulated.add_worker("w1", incarnation="second")
    assert workers.heartbeat(simulated.db, first, first_time, {}).name == "REPLACED"

    with simulated.db.write() as session:
        session.execute(update(Worker).values(incarnation="first", registered_at=first_time))
    assert workers.heartbeat(simulated.db, second, second_time, {}).name == "MARKED_LOST"
