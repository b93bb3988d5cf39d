"""Measures the cost of a killed rank, and how soon the default settings detect each fault."""

import statistics
import time

from benchmarks.common import median_and_range, production, spec_for, time_job, write_data
from tests.support.faults import kill
from tests.support.jobs import ENDLESS, wait_for, wait_for_round
from tests.support.waiting import until

RUNS = 3


def cost_of_a_kill(cluster):
    """Compare undisturbed jobs with jobs that lose a rank midway between two checkpoints."""
    uri = write_data(cluster.data_root / "large", 500_000).as_uri()
    spec = spec_for(uri, 100, checkpoint={"every_rounds": 10})

    unbroken, broken, last_rounds, models = [], [], [], set()

    def watch(job):
        """Poll the job until it reaches round 55.

        Undisturbed runs are polled too, because polling takes CPU time from the ranks.
        """
        while (job := cluster.client.job(job.id, wait=0.1)).progress.done < 55:
            pass
        return job

    def watch_and_kill(job):
        kill(watch(job).attempts[0].ranks[1].pid)
        ended = wait_for(
            cluster, job, lambda current: current.attempts[0].outcome, "the attempt ends"
        )
        last_rounds.append(ended.progress.done)

    while len(broken) < RUNS:
        seconds, job = time_job(cluster, spec, watch_and_kill)
        # Progress is reported a little late, so the kill can miss the intended rounds. Discard
        # such a run.
        if job.attempts[1].start_round != 50 or last_rounds[-1] < 55:
            last_rounds.pop()
            continue
        baseline_seconds, baseline = time_job(cluster, spec, watch)
        broken.append(seconds)
        unbroken.append(baseline_seconds)
        models |= {job.result.model.sha256, baseline.result.model.sha256}
    ratio = statistics.median(broken) / statistics.median(unbroken)
    print(
        f"unbroken {median_and_range(unbroken)}, killed {median_and_range(broken)}: "
        f"{ratio:.2f} times as long"
    )
    print(f"killed after rounds {last_rounds}; distinct models: {len(models)}")


def reaction_times(cluster):
    """Print how long each fault takes to end the attempt, and how soon training resumes."""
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
            wait_for(cluster, job, lambda current: current.attempts[0].outcome, "the attempt ends")
            noticed.append(time.perf_counter() - started)
            wait_for_round(cluster, job, attempt=2)
            training.append(time.perf_counter() - started)
            freed.append(time_to_free(cluster, job))
            restore_worker(cluster, job.attempts[0].ranks[1].worker, name)
        print(
            f"{name}: noticed in {median_and_range(noticed)}, "
            f"training again in {median_and_range(training)}"
        )
    print(f"cancel frees its CPUs in {median_and_range(freed)}")


def time_to_free(cluster, job):
    """Cancel a job, and return the seconds until every live worker has a free CPU."""
    started = time.perf_counter()
    cluster.client.cancel(job.id)
    until(
        lambda: all(worker.free.cpus for worker in cluster.alive_workers().values()), "it is free"
    )
    return time.perf_counter() - started


def restore_worker(cluster, worker, fault):
    """Undo a fault: restart the worker if the fault ended it, and undrain it."""
    if fault in ("worker killed", "worker sent SIGTERM"):
        cluster.processes[worker].wait()
        cluster.start_worker(worker)
    cluster.client.undrain(worker)


if __name__ == "__main__":
    with production(workers=3) as cluster:
        cost_of_a_kill(cluster)
        reaction_times(cluster)
