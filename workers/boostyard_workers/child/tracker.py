"""The rabit tracker of one attempt. It has its own process, since a dying rank can abort it."""

import os
import time

from xgboost.core import XGBoostError
from xgboost.tracker import RabitTracker

from boostyard.errors import BoostyardError
from boostyard_app.common.messages import TrackerAddress, TrackerReady
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.ipc.worker_channel import WorkerChannel

LISTENING_AFTER_SECONDS = 0.003
"""Asked for its address any sooner, the tracker falls into a poll of 100 ms."""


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
    time.sleep(LISTENING_AFTER_SECONDS)
    port = int(tracker.worker_args()["dmlc_tracker_port"])
    address = TrackerAddress(worker=config.worker, host=config.host, port=port)
    channel.send(TrackerReady(address=address, pid=os.getpid()))
    channel.wait_until_killed()  # While `tracker` is still referred to.
