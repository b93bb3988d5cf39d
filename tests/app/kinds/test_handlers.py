"""The registries of job kinds, and how the API treats a job whose kind it does not know."""

import pytest
from sqlalchemy import update

from boostyard import ApiError
from boostyard.specs import KINDS
from boostyard_app.db.tables import Job
from boostyard_app.kinds.handlers import HANDLERS
from boostyard_workers.kinds.runners import RUNNERS
from tests.support.jobs import all_cpus_reserved, wait_for_reason
from tests.support.reservations import database_of
from tests.support.tables import numbers, put_frame, spec_for


def test_every_kind_has_a_handler_and_a_runner_that_agree():
    assert set(KINDS) == set(HANDLERS) == set(RUNNERS)
    for kind in KINDS:
        assert HANDLERS[kind].runs_ranks == (RUNNERS[kind].run_rank is not None), kind
        for required in ("result_type", "data_field", "model_field"):
            assert hasattr(HANDLERS[kind], required), kind


def test_a_job_of_a_later_versions_kind_is_shown_and_can_be_cancelled(embedded):
    client = embedded.client
    with all_cpus_reserved(embedded):
        job = client.submit(spec_for(put_frame(embedded, numbers())))
        wait_for_reason(embedded, job, "waiting_for_resources")
        with database_of(embedded).write() as session:
            later = {name: job.spec[name] for name in job.spec.keys() - {"num_boost_round"}}
            session.execute(update(Job).where(Job.id == job.id).values(kind="explain", spec=later))

        assert {each.id: each.kind for each in client.jobs(state="queued")} == {job.id: "explain"}
        with pytest.raises(ApiError, match="too old to stop") as refused:
            client.stop(job.id)
        assert refused.value.code == "job_not_stoppable"
        assert client.cancel(job.id).state == "cancelled"
    client.delete(job.id)
    embedded.wait_until_idle()
