"""The workers that a sweep asks its pool for."""

from boostyard_app.cluster import pool_records, pool_views
from boostyard_app.common.settings import Settings
from tests.app.tuning.conftest import TRAIN


def test_a_sweep_asks_for_its_parallel_jobs_until_few_trials_are_left(stepped):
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
