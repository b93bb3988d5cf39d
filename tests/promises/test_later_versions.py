"""How this version's workers and clients handle specs and responses from a later API."""

from sqlalchemy import update

from boostyard import Job, TrainResult
from boostyard_app.db.tables import Job as JobRow
from tests.support.jobs import all_cpus_reserved, outcomes, wait_for_reason
from tests.support.reservations import database_of
from tests.support.tables import numbers, put_frame, spec_for


def test_a_worker_leaves_a_spec_with_an_unknown_field_and_says_it_is_too_old(embedded):
    with all_cpus_reserved(embedded):
        job = embedded.client.submit(spec_for(put_frame(embedded, numbers())))
        wait_for_reason(embedded, job, "waiting_for_resources")
        with database_of(embedded).write() as session:
            later = job.spec | {"added_later": None}
            session.execute(update(JobRow).where(JobRow.id == job.id).values(spec=later))

    assert outcomes(wait_for_reason(embedded, job, "needs_newer_worker")) == ["format_newer"]
    assert "too old for this job's added_later" in list(embedded.client.events(job.id))[-1].message
    embedded.client.cancel(job.id)
    embedded.client.delete(job.id)
    embedded.wait_until_idle()


def test_a_client_reads_a_new_field_and_a_new_kind_of_job(embedded):
    answer = embedded.train(spec_for(put_frame(embedded, numbers()))).model_dump(mode="json")

    longer = Job.model_validate(answer | {"result": answer["result"] | {"added_later": 1}})
    assert isinstance(longer.result, TrainResult)
    other = Job.model_validate(answer | {"kind": "explain", "result": {"pages": 3}})
    assert other.model_dump()["result"] == {"pages": 3}
