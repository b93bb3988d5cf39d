"""What a worker hands to a child when it starts it."""

from pathlib import Path

from pydantic import BaseModel

from boostyard_app.messages import Assignment, Phase


class Errand(BaseModel):
    assignment: Assignment
    worker: str
    host: str
    threads: int
    gpu_number: int | None = None
    """Which of its worker's GPUs it has."""
    scratch: Path
    """A folder of its own, removed however it ends."""
    storage_url: str
    outage_seconds: float

    @property
    def title(self) -> str:
        is_rank = self.assignment.phase is Phase.TRAIN
        role = f"rank {self.assignment.rank}" if is_rank else "preparing"
        return f"{role} on worker {self.worker!r}"


class NoErrand(BaseModel):
    """For the probe, which belongs to no job."""


class Findings(BaseModel):
    """The probe's answer."""

    xgboost_version: str
