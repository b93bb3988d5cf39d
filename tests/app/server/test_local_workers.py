"""How `boostyard serve` treats a local worker that freezes, keeps crashing or is signalled too."""

import signal
import sqlite3
from contextlib import closing, suppress

import psutil
import pytest
from sqlalchemy import select

from boostyard_app.db.tables import Checkpoint
from tests.support.clusters import Cluster, Embedded
from tests.support.faults import frozen
from tests.support.jobs import ENDLESS, outcomes, wait_for_round
from tests.support.reservations import database_of
from tests.support.tables import numbers, put_frame, spec_for
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A cluster for this file's tests. The last test that uses it shuts it down."""
    with Embedded(tmp_path_factory.mktemp("local-workers"), cpus=2) as cluster:
        yield cluster


def start_endless_job(cluster):
    no_checkpoints = {"every_seconds": None}
    spec = spec_for(
        put_frame(cluster, numbers()), ranks=1, rounds=ENDLESS, checkpoint=no_checkpoints
    )
    return wait_for_round(cluster, cluster.client.submit(spec), 5)


def can_write(cluster):
    with closing(sqlite3.connect(cluster.folder / "state/boostyard.db", timeout=1)) as connection:
        with suppress(sqlite3.OperationalError):
            connection.execute("BEGIN IMMEDIATE")
            return True
        return False


def test_a_worker_that_freezes_holding_the_write_lock_is_replaced(cluster):
    job = start_endless_job(cluster)
    worker = psutil.Process(cluster.alive_workers()["local-1"].pid)

    def freeze_while_writing():
        worker.suspend()
        if can_write(cluster):
            return worker.resume()
        return True

    until(freeze_while_writing, "the worker is frozen inside a transaction")
    until(lambda: can_write(cluster), "the lock is released", timeout=40)
    resumed = wait_for_round(cluster, job, attempt=2)
    cluster.client.cancel(job.id)
    assert outcomes(resumed) == ["worker_lost", None]
    assert not worker.is_running()
    assert cluster.log("serve").count("killing a frozen worker") == 1


def test_sigterm_to_every_process_still_checkpoints_a_slow_round(cluster):
    job, serve = start_endless_job(cluster), cluster.processes["serve"]

    with frozen(job.attempts[0].ranks[0].pid):  # The round lasts as long as this block.
        for process in cluster.all_processes():
            process.send_signal(signal.SIGTERM)
        until(
            lambda: "waiting for the local workers" in cluster.log("serve") or serve.poll() == 0,
            "serve has asked its worker to leave",
        )
    assert serve.wait() == 0
    with database_of(cluster).read() as session:
        rounds = session.scalars(select(Checkpoint.round).where(Checkpoint.job_id == job.id)).all()
    assert job.progress.done <= max(rounds, default=0) < ENDLESS


def test_serve_exits_with_the_cause_if_its_worker_keeps_crashing(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/scratch").touch()
    cluster = Cluster(tmp_path)
    try:
        serve = cluster.spawn("serve", "serve", "--port", 0)
        assert serve.wait(timeout=120) == 1
        until(lambda: not cluster.all_processes(), "no process is left")
    finally:
        cluster.__exit__()

    last_line = cluster.log("serve").splitlines()[-1]
    assert last_line.startswith("Error: Worker 'local-1' crashed 4 times in a row")
    assert f"cannot use {tmp_path}/state/scratch as a folder" in last_line
    assert "Traceback" not in cluster.log("serve")
