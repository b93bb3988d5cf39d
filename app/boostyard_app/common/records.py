"""Types that the database stores as JSON, and groups of job states that several features query.

They are here, and not with their features, because `db/tables.py` must import them.
"""

from typing import Any

from pydantic import BaseModel

from boostyard import views
from boostyard.views import JobState

WAITING = (JobState.PREPARING, JobState.QUEUED)
UNFINISHED = tuple(state for state in JobState if not state.is_final)


class Footprint(BaseModel):
    own: int
    """What each rank needs, however many there are."""
    shared: int
    """What is divided between the ranks."""
    shared_on_gpu: int = 0

    def per_rank(self, ranks: int) -> int:
        return self.own + self.shared // ranks


class Demand(BaseModel):
    """What the scheduler needs to know of a prepared job. None stands for `"auto"`."""

    ranks: int | None
    min_ranks: int | None
    cpus: int | None
    gpus: int
    memory: int | None
    external_memory: bool | None
    in_memory: Footprint
    on_disk: Footprint
    rows: int
    row_cells: int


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
