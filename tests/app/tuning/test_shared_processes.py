"""Trials that run one after another in one process stay separate jobs, with the same models."""

import psutil
import pytest
from sqlalchemy import select

from boostyard_app.db.tables import Attempt, Rank
from boostyard_workers.child.entry import IDLE_NAME
from boostyard_workers.supervisor.idle_children import SPARES
from tests.support.clusters import Embedded
from tests.support.faults import kill
from tests.support.jobs import ENDLESS, children_of, outcomes, wait_for, wait_for_round
from tests.support.reservations import database_of
from tests.support.tables import mixed, numbers, put_frame, spec_for, tune_spec
from tests.support.waiting import until

HELD_OUT = {"validation_fraction": 0.2}


@pytest.fixture(scope="module")
def uri(embedded):
    return put_frame(embedded, mixed(600))


def pid_of(job):
    return job.attempts[-1].ranks[0].pid


def in_one_process(uri, data=HELD_OUT, rounds=5, **fields):
    """Return a sweep whose jobs each need a whole worker of `embedded`."""
    train = spec_for(uri, ranks=1, rounds=rounds, data=data, resources={"cpus_per_rank": 4})
    return tune_spec(train, search="grid", **fields)


@pytest.mark.parametrize(
    "space",
    [
        {"max_bin": {"choice": [8, 256]}, "subsample": {"choice": [0.5, 1]}},
        {"tree_method": {"choice": ["hist", "approx"]}, "colsample_bynode": {"choice": [0.5, 0.7]}},
    ],
)
def test_each_job_has_the_model_and_history_that_it_would_have_alone(embedded, uri, space):
    spec = in_one_process(uri, data={}, space=space, folds=2, refit=False, metric="f1")
    children = children_of(embedded, embedded.train(spec))

    assert len({pid_of(child) for child in children}) < len(children) / 2
    for child in children:
        alone = embedded.train(child.spec)
        assert pid_of(alone) != pid_of(child)
        assert child.result.model.sha256 == alone.result.model.sha256
        assert embedded.client.metrics(child.id) == embedded.client.metrics(alone.id)
        assert child.result.rows == alone.result.rows


def test_matrices_are_loaded_once_and_each_job_has_its_own_log(embedded, uri):
    space = {"eta": {"choice": [0.1, 0.2, 0.3]}}
    children = children_of(embedded, embedded.train(in_one_process(uri, space=space)))
    logs = [[line.message for line in embedded.client.logs(child.id)] for child in children]

    loaded = ["Loaded 480 of the 480 rows of 'train'.", "Loaded 120 of the 120 rows of 'valid'."]
    reused = ["Reused the 480 rows of 'train'.", "Reused the 120 rows of 'valid'."]
    assert logs == [loaded, reused, reused]
    assert [event.code for event in embedded.client.events(children[1].id)] == [
        "submitted",
        "placed",
        "completed",
    ]


def test_no_process_serves_two_sweeps(embedded, uri):
    train = spec_for(uri, ranks=1, rounds=5, data=HELD_OUT)
    jobs = [embedded.client.submit(tune_spec(train, trials=8)) for _ in range(2)]
    first, second = (
        {pid_of(child) for child in children_of(embedded, embedded.client.wait(job.id))}
        for job in jobs
    )
    assert not first & second


@pytest.mark.parametrize("trials, cpus", [(4, 1), (2, 2), (1, 3)])
def test_small_trials_share_the_cpus_equally(embedded, trials, cpus):
    uri = put_frame(embedded, numbers(10_000, features=60))
    train = spec_for(uri, rounds=1, data=HELD_OUT) | {"resources": {}}
    children = children_of(embedded, embedded.train(tune_spec(train, trials=trials)))
    assert [child.resources.cpus_per_rank for child in children] == [cpus] * trials


def test_a_trial_can_be_killed_cancelled_and_resumed_after_its_sweep_is_gone(embedded, uri):
    client, space = embedded.client, {"eta": {"choice": [0.001, 0.002]}}
    spec = in_one_process(uri, rounds=ENDLESS, space=space)
    spec["train"] |= {"checkpoint": {"every_rounds": 20}, "params": {"max_depth": 1}}
    sweep = client.submit(spec)
    wait_for(embedded, sweep, lambda _: len(children_of(embedded, sweep)) == 2, "both are launched")
    first, second = children_of(embedded, sweep)

    client.stop(wait_for_round(embedded, first).id)
    pid = pid_of(wait_for_round(embedded, second))
    assert pid == pid_of(client.job(first.id))
    until(lambda: list(client.checkpoints(second.id)), "it has a checkpoint")
    kill(pid)
    wait_for_round(embedded, second, attempt=2)
    client.cancel(second.id)
    assert outcomes(client.job(second.id)) == ["rank_lost", "cancelled"]
    assert client.wait(sweep.id).result.trial_states == {"succeeded": 1, "cancelled": 1}

    resumed = client.resume(second.id)
    client.delete(sweep.id)
    client.stop(wait_for_round(embedded, resumed).id)
    assert client.wait(resumed.id).result.rounds > 20


def test_a_small_job_is_prepared_and_trained_in_one_process(embedded, uri):
    job = embedded.train(spec_for(uri, ranks=1))
    query = select(Rank.pid).join(Attempt).where(Attempt.job_id == job.id)
    assert database_of(embedded).fetch_all(query) == [(pid_of(job),)] * 2


@pytest.mark.slow
def test_idle_processes_are_replaced_if_they_die_and_never_outlive_their_use(tmp_path):
    with Embedded(tmp_path) as cluster:
        spec = in_one_process(put_frame(cluster, mixed(600)), space={"eta": {"choice": [0.1]}})

        def idle_pids():
            return {process.pid for process in cluster.rank_processes(IDLE_NAME)}

        until(lambda: len(idle_pids()) == SPARES, "there are spares")
        killed = idle_pids()
        for pid in killed:
            kill(pid)
        until(lambda: len(idle_pids() - killed) == SPARES, "there are new spares")
        (trial,) = children_of(cluster, cluster.train(spec))
        assert outcomes(trial) == ["succeeded"]
        until(lambda: not psutil.pid_exists(pid_of(trial)), "the trial's process has exited")

        spares = idle_pids()
        kill(cluster.alive_workers()["local-1"].pid)
        until(lambda: not spares & idle_pids(), "the dead worker's spares have exited")
