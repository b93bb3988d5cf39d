"""What a worker hands to a child when it starts it."""

from pathlib import Path

from pydantic import BaseModel

from boostyard_app.common.messages import Assignment, Gpu, Phase


class ChildConfig(BaseModel):
    assignment: Assignment
    worker: str
    host: str
    threads: int
    gpu: Gpu | None
    scratch: Path
    """A folder of its own, removed however it ends."""
    storage_url: str
    outage_seconds: float
    cache_folder: Path
    cache_bytes: int

    @property
    def display_name(self) -> str:
        is_rank = self.assignment.phase is Phase.RUN
        role = f"rank {self.assignment.rank}" if is_rank else "preparing"
        return f"{role} on worker {self.worker!r}"


class ProbeConfig(BaseModel):
    """The errand of the start-up check, which belongs to no job."""

    gpu: Gpu | None


class ProbeResult(BaseModel):
    """The probe's answer."""

    xgboost_version: str
    device: str
