"""The rounds at which a sweep's trials are compared, so that weak ones can be pruned."""

from boostyard.specs import TuneSpec

ASHA_FACTOR = 4
MEDIAN_RUNGS = 10


def first_rung(spec: TuneSpec) -> int:
    parts = ASHA_FACTOR**3 // 2 if spec.pruner == "asha" else MEDIAN_RUNGS
    return spec.grace_rounds or max(1, spec.most_rounds // parts)


def rungs_of(spec: TuneSpec) -> list[int]:
    """Counts of new rounds, after which a trial may be pruned."""
    if spec.pruner == "none":
        return []
    if spec.pruner == "median":
        stride = max(1, spec.most_rounds // MEDIAN_RUNGS)
        return list(range(first_rung(spec), spec.most_rounds, stride))
    rungs = (first_rung(spec) * ASHA_FACTOR**level for level in range(10))
    return [rung for rung in rungs if rung < spec.most_rounds]
