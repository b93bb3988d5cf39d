"""The child process that runs the rabit tracker of one attempt.

The tracker has its own process, because a rank that dies while the group is forming aborts the
tracker's process.
"""

import os
import time

from xgboost.core import XGBoostError
from xgboost.tracker import RabitTracker

from boostyard.errors import BoostyardError
from boostyard_app.common.messages import TrackerAddress, TrackerReady
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.ipc.worker_channel import WorkerChannel

TRACKER_STARTUP_SECONDS = 0.003
"""How long to wait before calling `worker_args()`, which sleeps for 100 ms if called too soon."""


def run(config: ChildConfig, channel: WorkerChannel) -> None:
    try:
        tracker = RabitTracker(config.assignment.ranks, config.host, sortby="task")
        tracker.start()
    except (OSError, XGBoostError) as error:
        raise BoostyardError(
            "tracker_lost",
            f"Worker {config.worker!r} cannot listen on its advertised address {config.host}. "
            "Give it one of its own addresses with --advertise-host.",
        ) from error
    time.sleep(TRACKER_STARTUP_SECONDS)
    port = int(tracker.worker_args()["dmlc_tracker_port"])
    address = TrackerAddress(worker=config.worker, host=config.host, port=port)
    channel.send(TrackerReady(address=address, pid=os.getpid()))
    # Wait here instead of returning, because the tracker stops once `tracker` is garbage collected.
    channel.wait_until_killed()
