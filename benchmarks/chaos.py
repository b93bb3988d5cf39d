"""Runs jobs on the production set-up (Postgres, Redis, S3) while injecting seeded random faults.

Every accepted job must succeed with the same model and metric history as its baseline, which is the
same spec run without faults. No process, reservation or scratch file may be left behind.

Usage: python -m benchmarks.chaos [JOBS [SEED]]
"""

import random
import sys
import time
import uuid
from collections import Counter
from contextlib import suppress

import psutil

from benchmarks.common import production
from boostyard import ApiError, Unreachable
from tests.support.faults import down, frozen
from tests.support.reservations import assert_never_overbooked
from tests.support.tables import mixed, spec_for
from tests.support.waiting import until

WORKERS = ("w1", "w2", "w3")
IN_FLIGHT = 4
FINISH_TIMEOUT_SECONDS = 900
SETTINGS = {"heartbeat_timeout_seconds": 6, "progress_timeout_seconds": 10}


def job_specs(cluster):
    """Upload a table, and return the specs from which the run picks its jobs."""
    uri = cluster.client.upload(mixed(3000)).uri
    sampled = {"max_depth": 4, "subsample": 0.8, "colsample_bynode": 0.8}
    common = {
        "data": {"validation_fraction": 0.2},
        "checkpoint": {"every_rounds": 15},
        "max_restarts": 50,
    }
    return [
        spec_for(uri, "label", 2, 200, sampled | {"eval_metric": "auc"}, **common),
        spec_for(uri, "y", 2, 150, sampled | {"tree_method": "approx"}, **common),
        spec_for(uri, "y", 1, 600, sampled, **common),
        spec_for(uri, "label", 3, 150, {"max_depth": 4}, resources={"min_ranks": 2}, **common),
        spec_for(uri, "label", 2, 900, sampled, early_stopping={"rounds": 100}, **common),
    ]


class Faults:
    """The faults to inject, one for each public method.

    A method that takes down a server or a worker returns once it is back. Each method's result is
    false if there was nothing to break.
    """

    def __init__(self, cluster, rng):
        self._cluster, self._rng = cluster, rng

    def kill_child(self):
        """Kill a random child process (a rank, tracker or preparer), whatever it is doing."""
        for child in self._random_child():
            with suppress(psutil.Error):
                child.kill()
                return True
        return False

    def freeze_child(self):
        for child in self._random_child():
            with suppress(psutil.Error):
                child.suspend()
                return True
        return False

    def kill_worker(self):
        return self._restart_worker("kill")

    def terminate_worker(self):
        return self._restart_worker("terminate")

    def freeze_worker(self):
        with frozen(self._cluster.processes[self._rng.choice(WORKERS)].pid):
            return self._pause(10)

    def drain_worker(self):
        name = self._rng.choice(WORKERS)
        self._cluster.client.drain(name)
        self._pause(2)
        return self._cluster.client.undrain(name)

    def kill_api(self):
        self._cluster.processes["api"].kill()
        self._pause(3)
        self._cluster.start_api()
        return True

    def stop_redis(self):
        with down(self._cluster.redis):
            return self._pause(4)

    def crash_postgres(self):
        with down(self._cluster.postgres):
            return self._pause(8)

    def freeze_s3(self):
        with frozen(self._cluster.s3.process.pid):
            return self._pause(12)

    def _random_child(self):
        """Return a list of one random child process, or an empty list if there are none."""
        children = self._cluster.rank_processes()
        return self._rng.sample(children, min(1, len(children)))

    def _restart_worker(self, stop_method):
        name = self._rng.choice(WORKERS)
        getattr(self._cluster.processes[name], stop_method)()
        self._cluster.processes[name].wait()
        self._pause(6)
        self._cluster.start_worker(name)
        return True

    def _pause(self, max_seconds):
        time.sleep(self._rng.uniform(0, max_seconds))
        return True


FAULT_WEIGHTS = {
    "kill_child": 16,
    "freeze_child": 1,
    "kill_worker": 2,
    "terminate_worker": 2,
    "freeze_worker": 2,
    "drain_worker": 2,
    "kill_api": 1,
    "stop_redis": 1,
    "crash_postgres": 1,
    "freeze_s3": 1,
}


def submit(cluster, spec):
    """Submit a job, retrying with the same idempotency key until the API accepts it."""
    key = uuid.uuid4().hex

    def accepted():
        with suppress(ApiError, Unreachable):
            return cluster.client.submit(spec, idempotency_key=key)
        return None

    return until(accepted, "the job is accepted")


def count_unfinished(cluster):
    states = {"state": ["preparing", "queued", "running"]}
    return len(cluster.http.get("/v1/jobs", params=states).json()["items"])


def check(cluster, baseline_of):
    """Exit with an error unless every job has the model and metric history of its baseline."""
    mismatches, outcomes = [], Counter()
    for job_id, baseline in baseline_of.items():
        job = cluster.client.job(job_id)
        outcomes.update(attempt.outcome for attempt in job.attempts)
        history, expected = (cluster.client.metrics(run.id) for run in (job, baseline))
        if not job.result or job.result.model.sha256 != baseline.result.model.sha256:
            mismatches.append(f"{job_id}: {job.state}, {job.error}, {job.warnings}")
        elif (history.rounds, history.metrics) != (expected.rounds, expected.metrics):
            mismatches.append(f"{job_id}: its history differs")
    print(f"attempts: {dict(outcomes.most_common())}")
    print(
        f"{len(baseline_of) - len(mismatches)} of {len(baseline_of)} "
        "jobs equal their fault-free runs"
    )
    if mismatches:
        sys.exit("\n".join(mismatches))


def main(jobs=100, seed=0):
    rng = random.Random(seed)
    with production(workers=len(WORKERS), **SETTINGS) as cluster:
        baselines = [(spec, cluster.train(spec)) for spec in job_specs(cluster)]
        faults, injected, baseline_of = Faults(cluster, rng), Counter(), {}
        started = time.monotonic()
        while len(baseline_of) < jobs:
            for _ in range(min(IN_FLIGHT - count_unfinished(cluster), jobs - len(baseline_of))):
                spec, baseline = rng.choice(baselines)
                baseline_of[submit(cluster, spec | {"priority": rng.choice([0, 0, 0, 1])}).id] = (
                    baseline
                )
            time.sleep(rng.uniform(0.2, 4))
            (fault,) = rng.choices(list(FAULT_WEIGHTS), list(FAULT_WEIGHTS.values()))
            injected[fault] += bool(getattr(faults, fault)())
        until(lambda: not count_unfinished(cluster), "every job has ended", FINISH_TIMEOUT_SECONDS)

        print(f"{time.monotonic() - started:.0f} s, {injected.total()} faults: {dict(injected)}")
        assert len(list(cluster.client.jobs())) == jobs + len(baselines), (
            "a job was lost or doubled"
        )
        check(cluster, baseline_of)
        cluster.wait_until_idle()
        assert_never_overbooked(cluster)
        print("No process, reservation or scratch file is left, and no worker was overbooked.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
