"""What a killed rank costs, and how soon each fault is noticed with the default settings."""

import statistics
import time

from benchmarks.common import post_to_model, production, spec_for, spread, write_data
from tests.support.faults import kill
from tests.support.jobs import ENDLESS, wait_for, wait_for_round
from tests.support.waiting import until

RUNS = 3


def cost_of_a_kill(cluster):
    uri = write_data(cluster.data_root / "large", 500_000).as_uri()
    spec = spec_for(uri, 100, checkpoint={"every_rounds": 10})

    unbroken, broken, last_rounds, models = [], [], [], set()

    def watch(job):
        """Both kinds of run are polled alike, since polling takes CPU time from the ranks."""
        while (job := cluster.client.job(job.id, wait=0.1)).progress.done < 55:
            pass
        return job

    def watch_and_kill(job):
        kill(watch(job).attempts[0].ranks[1].pid)
        ended = wait_for(cluster, job, lambda now: now.attempts[0].outcome, "the attempt ends")
        last_rounds.append(ended.progress.done)

    while len(broken) < RUNS:
        seconds, job = post_to_model(cluster, spec, watch_and_kill)
        # Progress is seen a little late, so the kill does not always land where it should.
        if job.attempts[1].start_round != 50 or last_rounds[-1] < 55:
            last_rounds.pop()
            continue
        twin_seconds, twin = post_to_model(cluster, spec, watch)
        broken.append(seconds)
        unbroken.append(twin_seconds)
        models |= {job.result.model.sha256, twin.result.model.sha256}
    ratio = statistics.median(broken) / statistics.median(unbroken)
    print(f"unbroken {spread(unbroken)}, killed {spread(broken)}: {ratio:.2f} times as long")
    print(f"killed after rounds {last_rounds}; distinct models: {len(models)}")


def reaction_times(cluster):
    spec = spec_for(write_data(cluster.data_root / "small", 10_000).as_uri(), ENDLESS)
    faults = {
        "rank killed": lambda attempt: kill(attempt.ranks[1].pid),
        "tracker killed": lambda attempt: kill(attempt.tracker.pid),
        "worker killed": lambda attempt: kill(cluster.processes[attempt.ranks[1].worker].pid),
        "worker sent SIGTERM": lambda attempt: cluster.processes[
            attempt.ranks[1].worker
        ].terminate(),
        "worker drained": lambda attempt: cluster.client.drain(attempt.ranks[1].worker),
    }
    freed = []
    for name, fault in faults.items():
        noticed, training = [], []
        for _ in range(RUNS):
            job = wait_for_round(cluster, cluster.client.submit(spec), 20)
            started = time.perf_counter()
            fault(job.attempts[0])
            wait_for(cluster, job, lambda now: now.attempts[0].outcome, "the attempt ends")
            noticed.append(time.perf_counter() - started)
            wait_for_round(cluster, job, attempt=2)
            training.append(time.perf_counter() - started)
            freed.append(time_to_free(cluster, job))
            mend(cluster, job.attempts[0].ranks[1].worker, name)
        print(f"{name}: noticed in {spread(noticed)}, training again in {spread(training)}")
    print(f"cancel frees its CPUs in {spread(freed)}")


def time_to_free(cluster, job):
    started = time.perf_counter()
    cluster.client.cancel(job.id)
    until(lambda: all(each.free.cpus for each in cluster.alive_workers().values()), "it is free")
    return time.perf_counter() - started


def mend(cluster, worker, fault):
    if fault in ("worker killed", "worker sent SIGTERM"):
        cluster.processes[worker].wait()
        cluster.start_worker(worker)
    cluster.client.undrain(worker)


if __name__ == "__main__":
    with production(workers=3) as cluster:
        cost_of_a_kill(cluster)
        reaction_times(cluster)
