"""Injecting faults into a cluster, and checking that a job recovered from them."""

import os
import signal
from contextlib import ExitStack, contextmanager, suppress

import psutil

from tests.support.jobs import outcomes, wait_for
from tests.support.reservations import assert_never_overbooked, database_of


@contextmanager
def frozen(pid):
    """Suspend a process with SIGSTOP for the duration of the block."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def fork_server_of(worker_pid):
    children = psutil.Process(worker_pid).children()
    return next(each for each in children if "forkserver" in " ".join(each.cmdline()))


@contextmanager
def unable_to_start_ranks(worker_pid):
    """Freeze a worker's fork server, and the idle children that could take a rank without it."""
    fork_server = fork_server_of(worker_pid)
    with frozen(fork_server.pid), ExitStack() as stack:
        for child in fork_server.children():
            stack.enter_context(frozen(child.pid))
        yield


@contextmanager
def down(server):
    """Keep one of the servers from `servers.py` stopped for the duration of the block."""
    server.stop()
    try:
        yield
    finally:
        server.start()


def kill(pid):
    """Kill a process with SIGKILL, so that it cannot clean up."""
    os.kill(pid, signal.SIGKILL)


def submit_with_blocked_write(embedded, spec, folder, name="model.ubj"):
    """Submit a job whose first attempt blocks for ever when it writes `name` in `folder`.

    This lets a test inject a fault at an exact point. `folder` is relative to the attempt's stored
    objects, for example "round-15", "final" or "predictions". The cluster must be `Embedded`, with
    one worker.
    """
    # Draining keeps the job from starting until a FIFO is at the file's path. Nothing reads the
    # FIFO, so writing to it blocks.
    embedded.client.drain("local-1")
    job = embedded.client.submit(spec)
    cluster_id = database_of(embedded).cluster_id
    blocked_folder = (
        embedded.folder / "state/objects" / cluster_id / "jobs" / job.id / "attempt-1" / folder
    )
    blocked_folder.mkdir(parents=True)
    os.mkfifo(blocked_folder / name)
    embedded.client.undrain("local-1")
    return job


def run_until_write_blocks(cluster, spec, folder, last_checkpoint):
    """Submit a job that blocks when it saves its model in `folder`, and wait for a checkpoint.

    Returns the job once the checkpoint of round `last_checkpoint` is recorded, which should be the
    last one before `folder`. The first attempt can record no later checkpoint, so the round from
    which a restart begins is known.
    """
    job = submit_with_blocked_write(cluster, spec, folder)

    def has_checkpoint(_):
        return last_checkpoint in [
            checkpoint.round for checkpoint in cluster.client.checkpoints(job.id)
        ]

    wait_for(cluster, job, has_checkpoint, f"checkpoint {last_checkpoint} is recorded")
    return cluster.client.job(job.id)


def assert_matches_reference(cluster, job, reference, expected_outcomes):
    """Wait for `job`, assert that it ended exactly as `reference` did, and return it.

    `reference` is a finished job that ran the same spec with no fault. The models, results and
    metric histories must be equal, and the attempts of `job` must have `expected_outcomes`. The
    cluster must then become idle, and must never have been overbooked.
    """
    job = cluster.client.wait(job.id, timeout=200)
    assert outcomes(job) == expected_outcomes
    assert job.result.model.sha256 == reference.result.model.sha256
    assert (job.result.best_round, job.result.stop_reason, job.progress.done) == (
        reference.result.best_round,
        reference.result.stop_reason,
        reference.progress.done,
    )
    history, reference_history = (
        cluster.client.metrics(job.id),
        cluster.client.metrics(reference.id),
    )
    assert history.rounds == list(
        range(reference.attempts[0].start_round + 1, reference.progress.done + 1)
    )
    assert history.metrics == reference_history.metrics
    cluster.wait_until_idle()
    assert_never_overbooked(cluster)
    return job
