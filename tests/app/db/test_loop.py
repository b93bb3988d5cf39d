"""A loop that stalls is told from one that is idle, failing or making progress."""

import threading
import time
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from boostyard_app.db import loop as loops
from boostyard_app.db import progress
from boostyard_app.db.loop import Loop
from tests.app.db.conftest import open_database
from tests.support.waiting import until

STALL_SECONDS = 0.1


@pytest.fixture
def release():
    """An event for a step to hang on."""
    event = threading.Event()
    yield event
    event.set()


def test_a_stalled_loop_never_runs_two_steps_unless_it_is_restarted(release):
    threads = []

    def step():
        threads.append(threading.current_thread())
        release.wait()

    loop = Loop("stuck", step, 0.01, stall_seconds=STALL_SECONDS)
    loop.start()
    until(lambda: loop.is_stalled, "the loop is stalled")
    loop.wake()
    release.set()
    until(lambda: len(threads) > 2 and not loop.is_stalled, "the loop has recovered")
    loop.stop()
    assert len(set(threads)) == 1


def test_a_loop_that_stalls_after_every_restart_stays_stalled_and_leaves_few_threads(release):
    threads = set()

    def step():
        threads.add(threading.current_thread())
        release.wait()

    def has_used_every_restart():
        loop.restart_if_stalled()
        assert loop.is_stalled
        return len(threads) > loops.MAX_ABANDONED_THREADS

    loop = Loop("stuck", step, 0.01, stall_seconds=STALL_SECONDS)
    loop.start()
    until(lambda: loop.is_stalled, "the loop is stalled")
    until(has_used_every_restart, "the loop has been restarted")
    time.sleep(3 * STALL_SECONDS)
    has_used_every_restart()
    release.set()
    until(lambda: sum(thread.is_alive() for thread in threads) == 1, "the old threads have ended")
    until(lambda: not loop.is_stalled, "the loop has recovered")
    loop.stop()
    assert len(threads) == loops.MAX_ABANDONED_THREADS + 1


def test_database_calls_are_progress_and_waiting_between_steps_is_not_a_stall(
    tmp_path, monkeypatch
):
    db, clock, stalls = open_database(f"sqlite:///{tmp_path}/x.db"), [0.0], []
    for module in (loops, progress):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def step():
        for _ in range(3):
            clock[0] += 20
            stalls.append(loop.is_stalled)
            db.fetch_all(select(1))

    loop = Loop("busy", step, 3600, stall_seconds=30)
    loop.start()
    until(lambda: len(stalls) == 3, "the step has run")
    loop.stop()
    clock[0] += 100
    assert [*stalls, loop.is_stalled] == [False] * 4
