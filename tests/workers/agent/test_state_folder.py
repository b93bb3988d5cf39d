"""Default names and scratch folders, in a state folder that several workers share."""

import errno
import fcntl
import os
import socket
from datetime import UTC, datetime, timedelta

from sqlalchemy import update

from boostyard_app.cluster import workers
from boostyard_app.db import schema
from boostyard_app.db.database import Database
from boostyard_app.db.tables import Worker, WorkerState
from boostyard_workers.agent import state_folder
from boostyard_workers.agent.state_folder import scratch_folder, worker_name


def test_workers_with_one_host_name_and_process_id_get_different_names(tmp_path):
    with (
        worker_name(tmp_path / "shared", None) as first,
        worker_name(tmp_path / "shared", None) as second,
        worker_name(tmp_path / "other", None) as third,
    ):
        assert len({first, second, third}) == 3
        assert first.startswith(socket.gethostname())


def test_a_restarted_worker_gets_its_name_back(tmp_path):
    with worker_name(tmp_path, None):
        with worker_name(tmp_path, None) as before:
            pass
        with worker_name(tmp_path, None) as after:
            assert after == before


def test_a_live_workers_scratch_is_kept_even_from_a_worker_with_its_name(tmp_path):
    with scratch_folder(tmp_path, "w1.example") as first:
        (first / "rank-1").mkdir()
        with scratch_folder(tmp_path, "w1.example") as second:
            assert second != first
        assert (first / "rank-1").exists()
    assert list(tmp_path.iterdir()) == []


def test_on_a_file_system_without_locks_workers_start_and_remove_nothing(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with (
        worker_name(tmp_path, None) as first,
        scratch_folder(tmp_path / "scratch", first) as folder,
        worker_name(tmp_path, None) as second,
        scratch_folder(tmp_path / "scratch", second),
    ):
        assert first != second
        assert folder.is_dir()


def test_scratch_without_a_lock_goes_only_once_its_worker_can_have_no_ranks(tmp_path):
    db, scratch = Database(f"sqlite:///{tmp_path}/boostyard.db"), tmp_path / "scratch"
    schema.upgrade(db)
    silences = {
        "alive": (WorkerState.ALIVE, 0),
        "cut-off": (WorkerState.LOST, 60),
        "dead": (WorkerState.LOST, 600),
    }
    for name, (state, seconds) in silences.items():
        workers.register(db, workers.WorkerInfo(name, name, "127.0.0.1", 1, 1, [], 1, 1, "3.2.0"))
        heartbeat_at = datetime.now(UTC) - timedelta(seconds=seconds)
        with db.write() as session:
            change = update(Worker).values(state=state, heartbeat_at=heartbeat_at)
            session.execute(change.where(Worker.name == name))
    for name in (*silences, "other-cluster"):
        (scratch / name / "rank").mkdir(parents=True)

    state_folder.remove_abandoned_scratch(scratch)
    state_folder.remove_lockless_scratch(scratch, db, outage_seconds=300)
    assert {folder.name for folder in scratch.iterdir()} == {"alive", "cut-off", "other-cluster"}


def test_a_free_lock_from_another_machine_counts_only_for_a_worker_that_is_gone(tmp_path):
    (tmp_path / "remote+0a").mkdir()
    (tmp_path / "remote+0a.lock").write_text("another machine's boot id")
    state_folder.remove_abandoned_scratch(tmp_path)
    assert (tmp_path / "remote+0a").exists()
    state_folder.remove_abandoned_scratch(tmp_path, "remote")
    assert list(tmp_path.iterdir()) == []
