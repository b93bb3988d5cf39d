"""The tuner and the list of trials agree with the sweep's jobs, step by step."""

from datetime import UTC, datetime, timedelta

import pytest

from boostyard import TuneSpec, views


def test_a_trial_is_queued_while_none_of_its_jobs_runs(stepped):
    sweep = stepped.add(trials=1)
    stepped.step()
    (trial,) = stepped.trials(sweep)
    assert trial.state == "queued"
    assert stepped.record(sweep)["state"] == "running", "older replicas know no other state"

    stepped.train(trial.job_ids[0], 1)
    assert stepped.trials(sweep)[0].state == "running"
    stepped.finish(trial.job_ids[0])
    assert stepped.trials(sweep)[0].state == "queued"
    stepped.step()
    stepped.finish(stepped.trials(sweep)[0].job_ids[1])
    assert stepped.trials(sweep)[0].state == "running"
    stepped.step()
    assert stepped.trials(sweep)[0].state == "succeeded"


def test_later_folds_wait_until_the_first_passes_a_rung(stepped):
    sweep = stepped.add(trials=1, pruner="asha")
    stepped.step()
    (first,) = stepped.trials(sweep)[0].job_ids
    stepped.train(first, 1)
    stepped.step()
    assert stepped.trials(sweep)[0].job_ids == [first]
    stepped.train(first, 2)
    stepped.step()
    assert len(stepped.trials(sweep)[0].job_ids) == 2


def test_later_folds_start_if_the_first_ends_before_any_rung(stepped):
    sweep = stepped.add(trials=1, pruner="asha", grace_rounds=30)
    for fold in range(2):
        stepped.step()
        stepped.finish(stepped.trials(sweep)[0].job_ids[fold], rounds=5)
    stepped.step()
    assert stepped.job(sweep).result.trial_states == {"succeeded": 1}


def test_a_pruned_trial_shows_the_rounds_that_its_job_trained(stepped):
    sweep = stepped.add(pruner="asha", parallel_trials=1)
    for fold in range(2):
        stepped.step()
        stepped.finish(stepped.trials(sweep)[0].job_ids[fold], score=1.0)
    stepped.step()
    (weak,) = stepped.trials(sweep)[1].job_ids

    stepped.train(weak, 5, score=9.0)
    stepped.step()
    trial = stepped.trials(sweep)[1]
    assert (trial.state, trial.rounds) == ("pruned", 5)
    assert trial.pruned_round == 2
    stepped.finish(weak, 7, score=9.0)
    stepped.step()
    trial = stepped.job(sweep).result.trials[1]
    assert (trial.state, trial.rounds, trial.job_ids) == ("pruned", 7, [weak])
    assert stepped.trials(sweep)[1] == trial


def test_a_sweep_that_times_out_lists_no_job_that_it_never_launched(stepped):
    sweep = stepped.add(timeout_seconds=60)
    stepped.step()
    (first,) = stepped.trials(sweep)[0].job_ids
    stepped.train(first, 1)
    stepped.change(sweep, started_at=datetime.now(UTC) - timedelta(hours=1))
    stepped.step()
    assert stepped.job(sweep).error.code == "run_timeout"
    assert [(each.state, each.job_ids) for each in stepped.trials(sweep)] == [
        ("cancelled", [first])
    ]


@pytest.mark.parametrize(("model", "method"), [(TuneSpec, "trial"), (views.Trial, "__init__")])
def test_work_that_grows_with_the_sweep_is_done_outside_transactions(
    stepped, monkeypatch, model, method
):
    # The name makes the spec new to the tuner's cache, so that its space is validated again.
    sweep = stepped.add(trials=1, name=method)
    original, open_connections = getattr(model, method), []

    def watched(*args, **options):
        open_connections.append(stepped.db.engine.pool.checkedout())
        return original(*args, **options)

    monkeypatch.setattr(model, method, watched)
    for fold in range(2):
        stepped.step()
        stepped.finish(stepped.trials(sweep)[0].job_ids[fold])
    stepped.step()
    assert set(open_connections) == {0}
    assert stepped.job(sweep).state == "succeeded"
