"""The child process that runs one rank of a prepared job, of whichever kind."""

from boostyard_workers.ipc.child_config import Errand
from boostyard_workers.ipc.worker_channel import Link
from boostyard_workers.kinds import runners


def run(errand: Errand, link: Link) -> None:
    run_rank = runners.RUNNERS[errand.assignment.spec.kind].run_rank
    assert run_rank is not None, "The scheduler places only the kinds that run ranks"
    run_rank(errand, link, runners.store_for(errand))
