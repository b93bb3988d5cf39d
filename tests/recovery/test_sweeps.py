"""A sweep survives the loss of workers and API replicas, because its state is in the database."""

import contextlib

import pytest

from tests.support.faults import kill
from tests.support.jobs import children_of, outcomes, wait_for
from tests.support.tables import numbers, put_frame, tune_spec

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


def test_a_preset_that_loses_a_rank_and_a_replica_has_the_same_model(cluster):
    data = {"train": put_frame(cluster, numbers(4000)), "label": "label", "exclude": ["y"]}
    preset = {"kind": "tune", "preset": "fast", "train": {"data": data}}
    reference = cluster.train(preset)
    cluster.start_api("second")
    job = cluster.client.submit(preset | {"parallel_trials": 1})

    def has_lost_a_rank(latest):
        if any(len(child.attempts) > 1 for child in children_of(cluster, job)):
            return True
        for child in cluster.client.jobs(state="running", parent_id=job.id):
            if latest.progress.done and child.progress.done:
                with contextlib.suppress(ProcessLookupError):
                    kill(child.attempts[-1].ranks[0].pid)
        return False

    wait_for(cluster, job, has_lost_a_rank, "a later trial loses its rank")
    kill(cluster.processes["api"].pid)
    result = cluster.client.wait(job.id, timeout=200).result
    assert result.trial_states == {"succeeded": 4}
    assert (result.averaged, result.model.sha256) == (
        reference.result.averaged,
        reference.result.model.sha256,
    )
