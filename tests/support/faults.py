"""Breaking things, and checking that nothing came of it."""

import os
import signal
from contextlib import contextmanager, suppress

from tests.support.jobs import outcomes, wait_for
from tests.support.ledger import assert_never_overbooked, database_of


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


@contextmanager
def down(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


def kill(pid):
    os.kill(pid, signal.SIGKILL)


def submit_with_gate(embedded, spec, folder, name="model.ubj"):
    """Submit a job whose first attempt blocks for ever when it writes `name` in `folder`."""
    embedded.client.drain("local-1")
    job = embedded.client.submit(spec)
    cluster_id = database_of(embedded).cluster_id
    gate = embedded.folder / "state/objects" / cluster_id / "jobs" / job.id / "attempt-1" / folder
    gate.mkdir(parents=True)
    os.mkfifo(gate / name)
    embedded.client.undrain("local-1")
    return job


def held_at(cluster, spec, folder, last_checkpoint):
    job = submit_with_gate(cluster, spec, folder)

    def is_held(_):
        return last_checkpoint in [each.round for each in cluster.client.checkpoints(job.id)]

    wait_for(cluster, job, is_held, f"checkpoint {last_checkpoint} is recorded")
    return cluster.client.job(job.id)


def assert_ends_as(cluster, job, twin, expected_outcomes):
    """The job succeeds with its unbroken twin's model and history, and leaves nothing behind."""
    job = cluster.client.wait(job.id, timeout=200)
    assert outcomes(job) == expected_outcomes
    assert job.result.model.sha256 == twin.result.model.sha256
    assert (job.result.best_round, job.result.stop_reason, job.progress.done) == (
        twin.result.best_round,
        twin.result.stop_reason,
        twin.progress.done,
    )
    history, unbroken = cluster.client.metrics(job.id), cluster.client.metrics(twin.id)
    assert history.rounds == list(range(twin.attempts[0].start_round + 1, twin.progress.done + 1))
    assert history.metrics == unbroken.metrics
    cluster.wait_until_idle()
    assert_never_overbooked(cluster)
    return job
