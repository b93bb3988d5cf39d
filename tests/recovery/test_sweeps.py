"""A sweep survives the loss of workers and API replicas, because its state is in the database."""

import pytest

from tests.support.faults import kill
from tests.support.jobs import children_of, outcomes, wait_for
from tests.support.tables import tune_spec

pytestmark = pytest.mark.slow


def test_a_sweep_on_two_replicas_has_the_same_result_after_they_and_workers_die(cluster, spec):
    sweep = tune_spec(spec | {"num_boost_round": 100, "params": {}}, trials=5)
    reference = cluster.train(sweep)
    cluster.start_api("second")
    job = cluster.client.submit(sweep)

    def running(latest):
        return latest.progress.done and next(cluster.client.jobs(state="running"), latest).attempts

    wait_for(cluster, job, running, "a later trial runs")
    for name in ("w1", "w2", "second", "api"):
        kill(cluster.processes[name].pid)
        cluster.processes[name].wait()
    cluster.start_api()
    cluster.start_worker("w1")

    job = cluster.client.wait(job.id, timeout=200)
    children = children_of(cluster, job)
    assert [trial.job_ids for trial in job.result.trials] == [[each.id] for each in children]
    assert any("worker_lost" in outcomes(child) for child in children)
    assert [(each.params, each.score) for each in job.result.trials] == [
        (each.params, each.score) for each in reference.result.trials
    ]
    assert job.result.model.sha256 == reference.result.model.sha256
