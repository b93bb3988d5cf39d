"""This version's workers and clients, when a later version's API has written what they read."""

import pytest
from sqlalchemy import update

from boostyard import Job, JobFailed, TrainResult
from boostyard_app.db.tables import Job as JobRow
from tests.support.jobs import busy, wait_for_reason
from tests.support.ledger import database_of
from tests.support.tables import numbers, put, spec_for


def test_a_worker_fails_a_spec_that_it_does_not_know_and_says_so(embedded):
    with busy(embedded):
        job = embedded.client.submit(spec_for(put(embedded, numbers())))
        wait_for_reason(embedded, job, "waiting_for_resources")
        with database_of(embedded).write() as session:
            later = job.spec | {"added_later": None}
            session.execute(update(JobRow).where(JobRow.id == job.id).values(spec=later))

    with pytest.raises(JobFailed, match="too old for this job's added_later") as failed:
        embedded.client.wait(job.id)
    assert failed.value.job.error.code == "format_newer"
    embedded.wait_until_idle()


def test_a_client_reads_a_new_field_and_a_new_kind_of_job(embedded):
    answer = embedded.train(spec_for(put(embedded, numbers()))).model_dump(mode="json")

    longer = Job.model_validate(answer | {"result": answer["result"] | {"added_later": 1}})
    assert isinstance(longer.result, TrainResult)
    other = Job.model_validate(answer | {"kind": "explain", "result": {"pages": 3}})
    assert other.model_dump()["result"] == {"pages": 3}
