"""Prepares a job: reads its data, tries its parameters or its model, and stores the plan."""

import time

import pyarrow

from boostyard_app.common.messages import Joined, Prepared
from boostyard_workers.data.planning.planner import Workplace
from boostyard_workers.ipc.child_config import Errand
from boostyard_workers.ipc.worker_channel import Link
from boostyard_workers.kinds import common, runners


def run(errand: Errand, link: Link) -> None:
    started = time.monotonic()
    link.send(Joined())
    pyarrow.set_cpu_count(1)  # Preparing reserves no CPUs, so it takes as few as it can.
    assignment, store = errand.assignment, runners.store_for(errand)
    at = Workplace(common.sources_for(errand, store), assignment.prefix, errand.scratch, link.warn)

    plan, size, goal = runners.RUNNERS[assignment.spec.kind].prepare(assignment, at)
    plan.seconds = time.monotonic() - started
    stored = store.put(f"{at.prefix}/plan.json", plan.model_dump_json().encode())
    link.send(Prepared(plan=stored, size=size, goal=goal))
