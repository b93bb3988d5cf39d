"""The workers that a sweep asks its pool for."""

from boostyard import TuneSpec
from boostyard.views import JobState
from boostyard_app.cluster import pool_records, pool_views
from boostyard_app.common.settings import Settings
from boostyard_app.kinds.tune import TuneKind
from boostyard_app.tuning import sweeps
from tests.app.tuning.conftest import SIZE, TRAIN


def test_a_sweep_asks_for_its_parallel_jobs_until_few_trials_are_left(stepped, monkeypatch):
    # The tuner would otherwise skip any step that comes too soon after the one before.
    monkeypatch.setattr(sweeps, "MAX_PAUSE_SECONDS", 0)
    size = {"cpus": 1, "memory": "8GiB", "max_workers": 10}
    pool_records.refresh(stepped.db, Settings(pools={"a": size, "b": size}).pools)
    train = TRAIN | {"resources": {"pool": "b"}}
    sweep = stepped.add(train=train, trials=3, parallel_trials=2, search="random", pruner="none")

    counts, finished = [], set()
    for _ in range(6):
        stepped.step()
        counts.append([pool.desired_workers for pool in pool_views.all_pools(stepped.db)])
        launched = [each for trial in stepped.trials(sweep) for each in trial.job_ids]
        job_id = next(each for each in launched if each not in finished)
        assert stepped.job(job_id).spec["resources"]["pool"] == "b"
        stepped.finish(job_id)
        finished.add(job_id)
        # The sweep keeps its workers while it has no job.
        assert pool_views.get_pool(stepped.db, "b").desired_workers == counts[-1][1]
    stepped.step()

    assert counts == [[0, 4]] * 4 + [[0, 2]] * 2
    assert pool_views.get_pool(stepped.db, "b").desired_workers == 0


def test_a_sweep_that_waits_for_a_job_which_could_never_fit_lets_its_pool_empty(stepped):
    size = {"cpus": 1, "memory": "8GiB", "max_workers": 10}
    pool_records.refresh(stepped.db, Settings(pools={"a": size}).pools)
    sweep = stepped.add(trials=3, parallel_trials=2, search="random")
    stepped.step()
    ((job_id,),) = [trial.job_ids for trial in stepped.trials(sweep)]

    # Preparing finds that the trial's values, such as its tree_method, need too much memory.
    demand = TuneKind().demand(TuneSpec(**stepped.job(sweep).spec), SIZE)
    demand.in_memory.own = demand.on_disk.own = 2**40
    stepped.change(job_id, state=JobState.QUEUED, demand=demand)
    stepped.step()
    assert pool_views.get_pool(stepped.db, "a").desired_workers == 0

    stepped.change(job_id, state=JobState.CANCELLED)
    stepped.step()
    assert pool_views.get_pool(stepped.db, "a").desired_workers == 4
