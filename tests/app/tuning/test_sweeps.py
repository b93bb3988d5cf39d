"""Sweeps submitted over HTTP, with trials that really train."""

import itertools
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from boostyard import ApiError
from tests.support.jobs import (
    ENDLESS,
    children_of,
    failure_of,
    wait_for,
    wait_for_reason,
    warnings_of,
)
from tests.support.tables import numbers, put_frame, spec_for, tune_spec
from tests.support.waiting import until

HELD_OUT = {"validation_fraction": 0.2}
DIVERGES = {"eta": {"choice": [0.1, 1e30]}}


@pytest.fixture(scope="module")
def uri(embedded):
    return put_frame(embedded, numbers(500))


@pytest.mark.slow
def test_31_trials_of_distributed_approx_all_succeed(embedded, uri):
    params = {
        "tree_method": "approx",
        "objective": "binary:logistic",
        "eval_metric": ["logloss", "error"],
        "max_depth": 4,
    }
    train = spec_for(uri, rounds=100, params=params, data=HELD_OUT)
    space = {"eta": {"loguniform": [1e-4, 0.1]}, "subsample": {"uniform": [0.5, 1]}}
    job = embedded.train(tune_spec(train, space=space, trials=31, metric="logloss", max_restarts=1))

    result, children = job.result, children_of(embedded, job)
    assert result.trial_states == {"succeeded": 31}
    assert (job.progress.done, job.progress.total, job.attempts) == (31, 31, [])
    assert [trial.job_ids for trial in result.trials] == [[child.id] for child in children]
    for trial, child in zip(result.trials, children, strict=True):
        assert child.spec["params"] == params | trial.params
        assert (child.resources.ranks, child.spec["max_restarts"]) == (2, 1)
        assert trial.score == child.result.metrics["valid"]["logloss"]
        assert 0 < trial.seconds < result.seconds
    best = min(result.trials, key=lambda trial: trial.score)
    assert (result.best.params, result.best.job_id) == (best.params, best.job_ids[0])
    assert result.model == children[best.number].result.model
    assert list(embedded.client.trials(job.id)) == result.trials


def test_a_sweep_queues_one_trial_at_a_time_and_does_not_starve_other_jobs(embedded, uri):
    job = embedded.client.submit(tune_spec(spec_for(uri, ranks=3, data=HELD_OUT), trials=5))
    wait_for(embedded, job, lambda latest: latest.state == "running", "it runs")
    other = embedded.train(spec_for(uri, ranks=4))
    job = embedded.client.wait(job.id)

    children = children_of(embedded, job)
    assert job.result.trial_states == {"succeeded": 5}
    for earlier, later in itertools.pairwise(children):
        assert earlier.started_at <= later.created_at
        assert earlier.finished_at <= later.started_at
    assert other.finished_at < children[-1].started_at


def test_a_weak_trial_is_pruned_after_the_grace_rounds(embedded, uri):
    train = spec_for(uri, rounds=ENDLESS, data=HELD_OUT, early_stopping={"rounds": 5})
    space = {"eta": {"choice": [1e-6, 0.3]}}
    options = {"search": "grid", "pruner": "asha", "grace_rounds": 2, "parallel_trials": 1}
    job = embedded.train(tune_spec(train, space=space, **options))

    good, weak = job.result.trials
    assert (good.params, good.state) == ({"eta": 0.3}, "succeeded")
    assert (weak.state, weak.score, weak.pruned_round) == ("pruned", None, 2)
    result = embedded.client.job(weak.job_ids[0]).result
    assert (result.stop_reason, result.rounds) == ("pruned", weak.rounds)


def test_a_failed_trial_is_recorded_and_the_sweep_goes_on(embedded, uri):
    spec = tune_spec(spec_for(uri, "y", data=HELD_OUT), space=DIVERGES, search="grid")
    job = embedded.train(spec | {"max_failed_trials": 1})
    assert job.result.trial_states == {"succeeded": 1, "failed": 1}
    assert "not a finite number" in warnings_of(job)["trials_failed"]
    assert job.result.best.params == {"eta": 0.1}

    strict = failure_of(embedded, spec | {"max_failed_trials": 0})
    assert strict.error.code == "too_many_failed_trials"
    hopeless = failure_of(embedded, spec | {"space": {"eta": {"choice": [1e30]}}})
    assert hopeless.error.code == "no_trial_succeeded"


def test_a_searched_parameter_with_no_effect_gets_a_warning(embedded, uri):
    space = {"huber_slope": {"uniform": [1, 2]}}
    job = embedded.train(tune_spec(spec_for(uri, data=HELD_OUT), space=space, trials=1))
    assert "huber_slope" in warnings_of(job)["unused_params"]


@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_ending_a_sweep_cancels_its_children_and_deleting_it_removes_them(service, how):
    train = spec_for(service.client.upload(numbers(500)).uri, rounds=ENDLESS)
    job = service.client.submit(
        tune_spec(train, folds=2, timeout_seconds=2 if how == "timeout" else None)
    )
    if how == "cancel":
        until(lambda: len(children_of(service, job)) == 3, "two run and one waits")
        service.client.cancel(job.id)
    job = service.client.job(job.id, wait=60)

    children = children_of(service, job)
    assert (job.error and job.error.code) == ("run_timeout" if how == "timeout" else None)
    assert {each.state for each in (*children, *service.client.trials(job.id))} == {"cancelled"}
    service.wait_until_idle()
    with pytest.raises(ApiError, match="its sweep"):
        service.client.delete(children[0].id)
    service.client.delete(job.id)
    assert children_of(service, job) == []
    names = re.compile("|".join(each.id for each in (job, *children)))
    until(lambda: not any(map(names.search, service.stored_keys())), "their objects are gone")


def test_a_stopped_sweep_keeps_its_best_trial_so_far(embedded, uri):
    space = {"num_boost_round": {"choice": [ENDLESS, 5]}}
    job = embedded.client.submit(
        tune_spec(spec_for(uri, data=HELD_OUT), space=space, search="grid")
    )
    with pytest.raises(ApiError, match="no model to keep"):
        embedded.client.stop(job.id)
    wait_for(embedded, job, lambda latest: latest.progress.done == 1, "the short trial ends")
    embedded.client.stop(job.id)

    result = embedded.client.wait(job.id).result
    assert (result.stop_reason, result.best.params) == ("stopped", {"num_boost_round": 5})
    assert result.trial_states == {"succeeded": 1, "cancelled": 1}


def test_a_sweep_reports_why_its_trials_are_waiting(embedded, uri):
    job = embedded.client.submit(tune_spec(spec_for(uri, ranks=99, data=HELD_OUT)))
    wait_for_reason(embedded, job, "exceeds_cluster")
    assert len(children_of(embedded, job)) == 1
    embedded.client.cancel(job.id)


def test_data_is_read_once_and_fetched_once_for_each_worker(production):
    path = f"{production.s3_root}/sweep.parquet"
    pq.write_table(pa.table(numbers()), path, filesystem=production.s3.filesystem)
    job = production.train(tune_spec(spec_for(f"s3://{path}", ranks=4), trials=2, folds=2))
    production.wait_until_idle()

    jobs = [job, *children_of(production, job)]
    lines = [line.message for each in jobs for line in production.client.logs(each.id)]
    assert sum("2,000 rows in" in line for line in lines) == 1
    assert sum(line.startswith("Fetched") for line in lines) == 2


def test_watch_shows_a_leaderboard(embedded, uri):
    job = embedded.client.submit(tune_spec(spec_for(uri, data=HELD_OUT), trials=2, metric="auc"))
    shown = embedded.run("watch", job.id, "--url", embedded.url)
    best = embedded.client.job(job.id).result.best
    assert re.search(rf"trial +state +auc +eta +max_depth *\n {best.number} +succ", shown.stderr)
    assert f"Trial {best.number} was best, with valid auc {best.score:.5g}" in shown.stdout


def test_watch_gives_the_folds_of_a_plain_cross_validation_and_no_best_trial(embedded, uri):
    spec = {"kind": "tune", "folds": 2, "metric": "auc", "train": spec_for(uri, rounds=3)}
    job = embedded.client.submit(spec)
    shown = embedded.run("watch", job.id, "--url", embedded.url).stdout
    (trial,) = embedded.client.job(job.id).result.trials
    first, second = trial.fold_scores
    assert f"valid auc {trial.score:.5g}, the mean of 2 folds: {first:.5g}, {second:.5g}" in shown
    assert "was best" not in shown and "{}" not in shown


@pytest.mark.parametrize(
    ("changes", "field", "advice"),
    [
        ({"folds": None}, "train.data", "nothing to score"),
        ({"space": {"etta": {"uniform": [0, 1]}}}, "space.etta", "Did you mean 'eta'?"),
        ({"space": {"subsample": {"uniform": [0, 1]}}}, "space.subsample", "With 0.0"),
        ({"space": {"max_depth": {"uniform": [2, 8]}}}, "space.max_depth", "integer"),
        (
            {"space": {"tree_method": {"choice": ["hist", "exact"]}}},
            "space.tree_method",
            "one rank",
        ),
        ({"space": {"eta": {"loguniform": [0, 1]}}}, "space.eta.loguniform", "above 0"),
        ({"space": {"eta": {"uniform": [1, 0]}}}, "space.eta.uniform", "lowest"),
        ({"space": {"eta": {"normal": [0, 1]}}}, "space.eta.normal", "not a field"),
        ({"space": {"reg_lambda": {"int": [1, 2]}}}, "space.reg_lambda", "train.params"),
        ({"space": {"objective": {"choice": ["reg:gamma"]}}}, "space.objective", "one sweep"),
        ({"search": "grid"}, "space", "choice and int"),
        ({"space": {}, "trials": 2}, "trials", "only 1"),
        ({"metric": "f2"}, "metric", "not a metric"),
        ({"eval_set": "test"}, "eval_set", "'valid'"),
    ],
)
def test_the_whole_space_is_checked_at_submission(embedded, uri, changes, field, advice):
    with pytest.raises(ApiError) as refused:
        embedded.client.submit(tune_spec(spec_for(uri, params={"lambda": 2}), folds=2) | changes)
    assert (refused.value.status, refused.value.errors[0].field) == (422, field)
    assert advice in refused.value.message
