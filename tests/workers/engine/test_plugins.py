"""Custom objectives, metrics, callbacks and training loops, run on every rank of a real gang."""

import numpy as np
import pytest
import xgboost

from tests.support import plugins
from tests.support.clusters import Embedded
from tests.support.faults import assert_matches_reference, kill, run_until_write_blocks
from tests.support.jobs import (
    ENDLESS,
    children_of,
    failure_of,
    outcomes,
    wait_for_round,
    warnings_of,
)
from tests.support.tables import (
    booster_of,
    intercept,
    numbers,
    predict,
    put_frame,
    spec_for,
    tune_spec,
)

FRAME = numbers()
DEEPEN = {"train_loop": "deepen", "config": {"rounds_per_level": 5}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Embedded(tmp_path_factory.mktemp("plugins"), cpus=3)
    cluster.environment["PYTHONPATH"] = plugins.install(tmp_path_factory.mktemp("site"))
    with cluster:
        yield cluster


@pytest.fixture(scope="module")
def uri(cluster):
    return put_frame(cluster, FRAME)


def stock_predictions(like, rounds, **options):
    """Train stock XGBoost from the intercept of the booster `like`, and return its predictions."""
    matrix = xgboost.QuantileDMatrix(FRAME.filter(like="x"), FRAME.y)
    params = {"base_score": np.ravel(intercept(like))[0], "nthread": 1}
    return predict(xgboost.train(params, matrix, rounds, **options), FRAME)


def log_of(cluster, job):
    cluster.wait_until_idle()
    return "\n".join(line.message for line in cluster.client.logs(job.id))


def test_an_objective_trains_what_stock_xgboost_trains_with_it(cluster, uri):
    chosen = {"objective": "asymmetric", "config": {"shortfall_cost": 9}}
    booster = booster_of(cluster, cluster.train(spec_for(uri, "y", rounds=20, plugins=chosen)))

    def asymmetric(margins, _):
        costs = np.where(margins < FRAME.y, 9.0, 1.0)
        return costs * (margins - FRAME.y.to_numpy()), costs

    assert predict(booster, FRAME) == pytest.approx(
        stock_predictions(booster, 20, obj=asymmetric), abs=1e-5
    )
    assert (predict(booster, FRAME) > FRAME.y).mean() > 0.7


def test_a_metric_covers_the_rows_of_all_ranks_and_drives_early_stopping(cluster, uri):
    valid = numbers(500, seed=1).sort_values("y")
    job = cluster.train(
        spec_for(
            uri,
            "y",
            ranks=3,
            rounds=300,
            data={"evals": {"valid": put_frame(cluster, valid)}},
            plugins={"metric": "median_error"},
            early_stopping={"rounds": 5},
        )
    )
    history = cluster.client.metrics(job.id).metrics["valid"]["median_error"]
    expected = np.median(np.abs(predict(booster_of(cluster, job), valid) - valid.y))
    assert job.result.metrics["valid"]["median_error"] == pytest.approx(expected, rel=1e-6)
    assert job.result.best_round == np.argmin(history) + 1 == len(history) - 5


def test_a_metric_gets_weights_and_may_be_maximised(cluster):
    uri = put_frame(cluster, FRAME.assign(w=2.0))
    data = {"weight": "w", "validation_fraction": 0.25}
    options = {"plugins": {"metric": "hits"}, "early_stopping": {"rounds": 3}}
    job = cluster.train(spec_for(uri, rounds=100, data=data, **options))
    history = cluster.client.metrics(job.id).metrics["valid"]["hits"]
    assert 750 < job.result.metrics["valid"]["hits"] == max(history) <= 1000


def test_a_callback_can_change_the_learning_rate_each_round(cluster, uri):
    chosen = {"callbacks": ["decay_eta"], "config": {"decay": 0.8}}
    booster = booster_of(cluster, cluster.train(spec_for(uri, "y", plugins=chosen)))

    schedule = xgboost.callback.LearningRateScheduler(lambda done: 0.3 * 0.8 ** (done + 1))
    expected = stock_predictions(booster, 10, callbacks=[schedule])
    assert predict(booster, FRAME) == pytest.approx(expected, abs=1e-5)


def test_a_callback_on_any_rank_can_stop_the_job(cluster, uri):
    job = cluster.train(spec_for(uri, plugins={"callbacks": ["stop_at"], "config": {"round": 4}}))
    assert (job.result.rounds, job.result.stop_reason) == (4, "stopped")


def test_a_loop_runs_on_every_rank_with_a_complete_context(cluster, uri):
    data = {"validation_fraction": 0.2}
    first = cluster.train(spec_for(uri, rounds=5, data=data))
    chosen = {"train_loop": "tells_all", "config": {"a": [1]}}
    job = cluster.train(spec_for(uri, data=data, init_model=first.id, plugins=chosen, metadata="m"))

    told = sorted(line for line in log_of(cluster, job).splitlines() if line.startswith("told"))
    assert told == [f"told {rank} 2 2 5 800 {{'valid': 200}} {{'a': [1]}} m" for rank in (0, 1)]
    assert cluster.client.metrics(job.id).rounds == [6, 7, 8, 9, 10]
    assert [each.round for each in cluster.client.checkpoints(job.id)] == [7, 10]
    assert booster_of(cluster, job).num_boosted_rounds() == 10


def test_a_loop_resumes_from_its_checkpoint_after_a_kill(cluster, uri):
    spec = spec_for(uri, rounds=22, plugins=DEEPEN, checkpoint={"every_rounds": 5})
    reference = cluster.train(spec)
    assert cluster.client.metrics(reference.id).metrics["loop"]["depth"][4:6] == [1, 2]
    job = run_until_write_blocks(cluster, spec, "round-15", last_checkpoint=10)
    kill(job.attempts[0].ranks[1].pid)

    job = assert_matches_reference(cluster, job, reference, ["rank_lost", "succeeded"])
    assert "plugin" in warnings_of(job)["restart_not_exact"]


@pytest.mark.parametrize(("ending", "state"), [("stop", "succeeded"), ("cancel", "cancelled")])
def test_a_loop_can_be_preempted_and_then_stopped_or_cancelled(cluster, uri, ending, state):
    job = cluster.client.submit(spec_for(uri, rounds=ENDLESS, plugins=DEEPEN, max_restarts=0))
    wait_for_round(cluster, job)
    cluster.train(spec_for(uri, priority=1))
    assert wait_for_round(cluster, job, attempt=2).attempts[1].start_round > 0

    getattr(cluster.client, ending)(job.id)
    assert outcomes(cluster.client.job(job.id, wait=60)) == ["preempted", state]
    cluster.wait_until_idle()


def test_an_unknown_plugin_is_refused_with_a_list_of_the_installed_ones(cluster, uri):
    job = failure_of(cluster, spec_for(uri, plugins={"metric": "median"}))
    assert (job.error.code, job.attempts) == ("unknown_plugin", [])
    assert "'hits', 'median_error', 'raises'" in job.error.message


@pytest.mark.parametrize(
    ("chosen", "cause"),
    [
        ({"objective": "raises"}, "ZeroDivisionError: as planned"),
        ({"metric": "raises"}, "ZeroDivisionError: as planned"),
        ({"train_loop": "raises_on_rank_1"}, "ZeroDivisionError: as planned"),
        ({"objective": "absent"}, "No module named 'no_such_module'"),
        ({"callbacks": ["decay_eta"], "config": {}}, "KeyError: 'decay'"),
    ],
)
def test_an_exception_becomes_the_jobs_error(cluster, uri, chosen, cause):
    job = failure_of(cluster, spec_for(uri, plugins=chosen))
    assert job.error.code == "plugin_failed"
    assert cause in job.error.message
    assert len(job.attempts) <= 1
    assert "Traceback" in log_of(cluster, job)


def test_a_loop_that_reports_nothing_is_refused(cluster, uri):
    job = failure_of(cluster, spec_for(uri, plugins={"train_loop": "silent"}))
    assert "must report every round" in job.error.message


@pytest.mark.slow
def test_a_model_of_plugins_is_calibrated_and_scored_again(cluster):
    valid = numbers(seed=1).assign(weight=2)
    chosen = {"objective": "asymmetric", "metric": "hits", "config": {"shortfall_cost": 9}}
    data = {"evals": {"valid": put_frame(cluster, valid)}, "weight": "weight"}
    uri = put_frame(cluster, FRAME.assign(weight=1))
    job = cluster.train(spec_for(uri, data=data, plugins=chosen, calibrate=True))

    probabilities = predict(booster_of(cluster, job), valid)
    assert probabilities.mean() == pytest.approx(valid.label.mean(), rel=1e-3)
    assert job.result.metrics["valid"]["hits"] == 2 * ((probabilities > 0.5) == valid.label).sum()


def test_each_trial_with_a_plugin_has_a_new_process(cluster):
    uri = put_frame(cluster, FRAME.assign(w=2.0))
    fields = {"data": {"validation_fraction": 0.2, "weight": "w"}, "plugins": {"metric": "hits"}}
    train = spec_for(uri, ranks=1, resources={"cpus_per_rank": 3}, **fields)
    trials = children_of(cluster, cluster.train(tune_spec(train, trials=3)))
    assert len({trial.attempts[0].ranks[0].pid for trial in trials}) == 3
