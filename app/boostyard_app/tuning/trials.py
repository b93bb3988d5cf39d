"""Rungs: the boosting rounds at which a sweep's trials are compared, so weak ones can be pruned."""

from boostyard.specs import TuneSpec

ASHA_FACTOR = 4
"""The reduction factor of ASHA, the asynchronous successive halving pruner.

A quarter of the trials pass each rung, and each rung is at four times the rounds of the last.
"""
MEDIAN_RUNGS = 10
"""The median pruner compares trials after every tenth of the rounds."""


def first_rung(spec: TuneSpec) -> int:
    """Return the first rung: `grace_rounds`, or else 1/32 (ASHA) or 1/10 (median) of the rounds."""
    divisor = ASHA_FACTOR**3 // 2 if spec.pruner == "asha" else MEDIAN_RUNGS
    return spec.grace_rounds or max(1, spec.most_rounds // divisor)


def rungs_of(spec: TuneSpec) -> list[int]:
    """Return the numbers of rounds after which a trial may be pruned, in ascending order.

    Only new rounds count, not the rounds inherited from an input model.
    """
    if spec.pruner == "none":
        return []
    if spec.pruner == "median":
        stride = max(1, spec.most_rounds // MEDIAN_RUNGS)
        return list(range(first_rung(spec), spec.most_rounds, stride))
    rungs = (first_rung(spec) * ASHA_FACTOR**level for level in range(10))
    return [rung for rung in rungs if rung < spec.most_rounds]
