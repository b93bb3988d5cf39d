"""Jobs on the production set-up under seeded random faults.

Every accepted job must succeed with the model and history of its unbroken twin, and nothing may
be left behind. Usage: python -m benchmarks.chaos [JOBS [SEED]]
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
from tests.support.ledger import assert_never_overbooked
from tests.support.tables import mixed, spec_for
from tests.support.waiting import until

WORKERS = ("w1", "w2", "w3")
IN_FLIGHT = 4
PATIENCE_SECONDS = 900
SETTINGS = {"heartbeat_timeout_seconds": 6, "progress_timeout_seconds": 10}


def kinds_of_job(cluster):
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
    """Each returns once the thing that it broke is back, and whether there was any to break."""

    def __init__(self, cluster, draw):
        self._cluster, self._draw = cluster, draw

    def kill_child(self):
        """A rank, tracker or preparer, whatever it is doing."""
        for child in self._some_child():
            with suppress(psutil.Error):
                child.kill()
                return True
        return False

    def freeze_child(self):
        for child in self._some_child():
            with suppress(psutil.Error):
                child.suspend()
                return True
        return False

    def kill_worker(self):
        return self._restart_worker("kill")

    def terminate_worker(self):
        return self._restart_worker("terminate")

    def freeze_worker(self):
        with frozen(self._cluster.processes[self._draw.choice(WORKERS)].pid):
            return self._pause(10)

    def drain_worker(self):
        name = self._draw.choice(WORKERS)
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

    def _some_child(self):
        children = self._cluster.rank_processes()
        return self._draw.sample(children, min(1, len(children)))

    def _restart_worker(self, how):
        name = self._draw.choice(WORKERS)
        getattr(self._cluster.processes[name], how)()
        self._cluster.processes[name].wait()
        self._pause(6)
        self._cluster.start_worker(name)
        return True

    def _pause(self, longest):
        time.sleep(self._draw.uniform(0, longest))
        return True


WEIGHTS = {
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
    key = uuid.uuid4().hex

    def accepted():
        with suppress(ApiError, Unreachable):
            return cluster.client.submit(spec, idempotency_key=key)
        return None

    return until(accepted, "the job is accepted")


def unfinished(cluster):
    states = {"state": ["preparing", "queued", "running"]}
    return len(cluster.http.get("/v1/jobs", params=states).json()["items"])


def check(cluster, twin_of):
    wrong, endings = [], Counter()
    for job_id, twin in twin_of.items():
        job = cluster.client.job(job_id)
        endings.update(attempt.outcome for attempt in job.attempts)
        history, expected = (cluster.client.metrics(each.id) for each in (job, twin))
        if not job.result or job.result.model.sha256 != twin.result.model.sha256:
            wrong.append(f"{job_id}: {job.state}, {job.error}, {job.warnings}")
        elif (history.rounds, history.metrics) != (expected.rounds, expected.metrics):
            wrong.append(f"{job_id}: its history differs")
    print(f"attempts: {dict(endings.most_common())}")
    print(f"{len(twin_of) - len(wrong)} of {len(twin_of)} jobs equal their unbroken twins")
    if wrong:
        sys.exit("\n".join(wrong))


def main(jobs=100, seed=0):
    draw = random.Random(seed)
    with production(workers=len(WORKERS), **SETTINGS) as cluster:
        twins = [(spec, cluster.train(spec)) for spec in kinds_of_job(cluster)]
        faults, injected, twin_of = Faults(cluster, draw), Counter(), {}
        started = time.monotonic()
        while len(twin_of) < jobs:
            for _ in range(min(IN_FLIGHT - unfinished(cluster), jobs - len(twin_of))):
                spec, twin = draw.choice(twins)
                twin_of[submit(cluster, spec | {"priority": draw.choice([0, 0, 0, 1])}).id] = twin
            time.sleep(draw.uniform(0.2, 4))
            (fault,) = draw.choices(list(WEIGHTS), list(WEIGHTS.values()))
            injected[fault] += bool(getattr(faults, fault)())
        until(lambda: not unfinished(cluster), "every job has ended", PATIENCE_SECONDS)

        print(f"{time.monotonic() - started:.0f} s, {injected.total()} faults: {dict(injected)}")
        assert len(list(cluster.client.jobs())) == jobs + len(twins), "a job was lost or doubled"
        check(cluster, twin_of)
        cluster.wait_until_idle()
        assert_never_overbooked(cluster)
        print("No process, reservation or scratch file is left, and no worker was overbooked.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
