"""The child process that runs one rank of a prepared job, of whichever kind."""

import os

from boostyard_workers.engine import devices
from boostyard_workers.engine.plugins import Plugin
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.ipc.worker_channel import WorkerChannel
from boostyard_workers.kinds import runners


def run(config: ChildConfig, channel: WorkerChannel) -> bool:
    """Run the rank, and return whether this process may go on to another job of its sweep."""
    if config.gpu:
        print(f"Pinned to {os.environ['CUDA_VISIBLE_DEVICES']}.")
        # CUDA starts while the rank loads its plan, joins its group and reads its rows.
        devices.start_gpu()
    run_rank = runners.RUNNERS[config.assignment.spec.kind].run_rank
    assert run_rank is not None, "The scheduler places only the kinds that run ranks"
    run_rank(config, channel, runners.store_for(config))
    return config.assignment.is_single_rank_of_sweep and not Plugin.has_loaded_any
