"""What is recorded of a sweep's trials, and the rounds at which they are compared."""

from typing import Any

from pydantic import BaseModel

from boostyard import views
from boostyard.specs import TuneSpec

ASHA_FACTOR = 4
MEDIAN_RUNGS = 10


class TrialRecord(BaseModel):
    number: int
    params: dict[str, Any]
    state: str = "running"
    score: float | None = None
    fold_scores: list[float | None] | None = None
    spread: float | None = None
    rounds: int | None = None
    seconds: float = 0
    error: views.Notice | None = None
    job_ids: list[str] = []

    draw: dict[str, Any]
    """`params` as the search knows them."""
    rungs: dict[int, float | None] = {}
    """The score of its first job at each rung that it has been judged at."""
    pruner_notes: dict[str, Any] = {}

    def view(self) -> views.Trial:
        return views.Trial(**self.model_dump(include=set(views.Trial.model_fields)))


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
