"""Decides how many threads prepare a job. Preparing reserves no CPUs, so it borrows idle ones."""

from collections.abc import Sequence

from boostyard.specs import TuneSpec
from boostyard_app.common.messages import Assignment, Phase

MAX_THREADS = 8
"""Each thread holds some data, and the memory that preparing reserves does not grow with them."""


def preparing_threads(assignment: Assignment, running: Sequence[Assignment], cpus: int) -> int:
    """Return the job's share of the worker's `cpus` that no rank among `running` has reserved.

    The share is at most what the job's own `resources` would take of one worker.
    """
    free = cpus - sum(other.cpus for other in running)
    share = free // (1 + sum(other.phase is Phase.PREPARE for other in running))
    spec = assignment.spec
    resources = spec.train.resources if isinstance(spec, TuneSpec) else spec.resources
    if resources.cpus_per_rank != "auto" and resources.ranks != "auto":
        share = min(share, resources.cpus_per_rank * resources.ranks)
    return max(1, min(share, MAX_THREADS))
