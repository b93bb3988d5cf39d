"""The report with which a rank shows progress in a step that has no other report."""

from sqlalchemy import select

from boostyard_app.common import messages
from boostyard_app.db.tables import Attempt
from tests.support.waiting import until


def test_it_restarts_the_attempt_s_deadlines(simulated):
    simulated.add_worker("w1")
    claim = simulated.start(simulated.add_job())

    def progressed_at(report):
        simulated.report(claim, report)
        return simulated.db.fetch_all(select(Attempt.progressed_at))[0][0]

    joined_at = progressed_at(messages.Joined())
    until(lambda: progressed_at(messages.Progressed()) > joined_at, "the deadlines move", 10)
