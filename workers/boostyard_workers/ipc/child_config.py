"""The arguments that a worker passes to a child process when starting it."""

from pathlib import Path

from pydantic import BaseModel

from boostyard_app.common.messages import Assignment, Gpu, Phase


class ChildConfig(BaseModel):
    """The arguments of a child that works on a job: a rank, a tracker or the preparing process."""

    assignment: Assignment
    worker: str
    """The worker's name."""
    host: str
    """The worker's advertised address, at which other workers can reach it."""
    threads: int
    gpu: Gpu | None
    scratch: Path
    """The rank's own temporary folder, which is removed however the rank ends."""
    storage_url: str
    outage_seconds: float
    """How long to keep retrying while object storage is unavailable."""
    cache_folder: Path
    cache_bytes: int

    @property
    def display_name(self) -> str:
        """How error messages refer to this child, such as "rank 1 on worker 'a'"."""
        is_rank = self.assignment.phase is Phase.RUN
        role = f"rank {self.assignment.rank}" if is_rank else "preparing"
        return f"{role} on worker {self.worker!r}"


class ProbeConfig(BaseModel):
    """The arguments of the probe, a child that checks XGBoost when the worker starts."""

    gpu: Gpu | None
    """The GPU to test, or None to check only that XGBoost loads."""


class ProbeResult(BaseModel):
    """What the probe found: XGBoost's version, and the device that XGBoost really used."""

    xgboost_version: str
    device: str
