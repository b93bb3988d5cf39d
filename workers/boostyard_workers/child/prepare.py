"""The child process that prepares a job: checks its data and settings, and stores its plan."""

import os
import time

import pyarrow

from boostyard_app.common.messages import Finished, Joined, Prepared
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.engine.plugins import Plugin
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.ipc.process_memory import private_memory_bytes
from boostyard_workers.ipc.worker_channel import WorkerChannel
from boostyard_workers.kinds import common, runners

MAX_GROWTH_BYTES = 64 << 20
"""A process that has grown by more is not kept, because a rank has not reserved that memory."""


def run(config: ChildConfig, channel: WorkerChannel) -> bool:
    """Prepare the job, and return whether this process may go on to run one of its ranks."""
    started, memory_before = time.monotonic(), private_memory_bytes(os.getpid())
    channel.send(Joined())
    pyarrow.set_cpu_count(config.threads)
    assignment, store = config.assignment, runners.store_for(config)
    sources = common.sources_for(config, store)
    context = PrepareContext(
        sources, assignment.prefix, config.scratch, channel.warn, config.threads
    )

    outcome = runners.RUNNERS[assignment.spec.kind].prepare(assignment, context)
    if isinstance(outcome, Finished):
        channel.send(outcome)
        return False
    plan, size, goal = outcome
    plan.seconds = time.monotonic() - started
    stored = store.put(f"{context.prefix}/plan.json", plan.dump())
    channel.send(Prepared(plan=stored, size=size, goal=goal))
    growth = private_memory_bytes(os.getpid()) - memory_before
    return growth <= MAX_GROWTH_BYTES and not Plugin.has_loaded_any
