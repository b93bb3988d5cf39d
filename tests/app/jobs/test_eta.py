"""The estimate of a job's remaining time counts only the work of the running attempt."""

from datetime import UTC, datetime, timedelta

import pytest

from boostyard import JobState, PredictSpec
from boostyard_app.common.messages import DataSize, Phase
from boostyard_app.db.tables import Attempt, Rank
from boostyard_app.kinds.handlers import handler_for
from tests.support.bare_api import DATA, bare_api


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with bare_api(tmp_path_factory.mktemp("api")) as api:
        yield api


def eta_after_ten_seconds(api, job_id, done, rows_by_rank, start_round=0):
    """Give the job an attempt that has worked for ten seconds, and return the job's estimate."""
    start = datetime.now(UTC)
    ranks = [
        Rank(number=number, worker="w", incarnation="i", cpus=1, memory_bytes=1, rows=rows)
        for number, rows in enumerate(rows_by_rank)
    ]
    times = {"training_since": start, "progressed_at": start + timedelta(seconds=10)}
    attempt = {"phase": Phase.RUN, "number": 1, "start_round": start_round, "started_at": start}
    api.add(Attempt(job_id=job_id, ranks=ranks, **attempt, **times))
    api.change_job(job_id, state=JobState.RUNNING, started_at=start, done=done)
    return api.client.job(job_id).progress.eta_seconds


@pytest.mark.parametrize(
    ("done", "rows_by_rank", "eta"),
    [
        (100, [500, 500], 90),
        (700, [200, 200], 30),
        (600, [200, 200], None),
        (700, [200, None], None),
    ],
    ids=["first attempt", "restarted", "nothing scored since the restart", "a rank is loading"],
)
def test_the_eta_of_a_predict_job_of_1000_rows(api, done, rows_by_rank, eta):
    job_id = api.predict_job([])
    spec = PredictSpec.model_validate(api.client.job(job_id).spec)
    size = DataSize(train_rows=1000, eval_rows=0, features=1, row_cells=1, outputs=1)
    api.change_job(job_id, demand=handler_for("predict").demand(spec, size))

    assert eta_after_ten_seconds(api, job_id, done, rows_by_rank) == eta


def test_the_eta_of_a_restarted_train_job(api):
    job_id = api.client.submit({"data": DATA, "num_boost_round": 100}).id
    assert eta_after_ten_seconds(api, job_id, 70, [5], start_round=60) == 30


def test_a_job_of_an_unknown_kind_has_no_eta(api):
    job_id = api.client.submit({"data": DATA}).id
    api.change_job(job_id, kind="distil")
    assert eta_after_ten_seconds(api, job_id, 70, [5]) is None
