"""What a worker tells a child process to do."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from boostyard_app.common.gpu_shares import held_units
from boostyard_app.common.messages import Assignment, Gpu, Phase, RankControl

Role = Literal["probe", "prepare", "rank", "tracker"]
"""What a child does. Each is the name of a module in `child`."""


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

    def units_on(self, gpu: Gpu | None) -> int:
        """Return the units of `gpu` that this child reserves."""
        return held_units(self.assignment.gpu, self.assignment.gpu_share) if self.gpu == gpu else 0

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


class Task(BaseModel):
    """One piece of work for a child: a role, and the arguments of that role."""

    role: Role
    config: ChildConfig | ProbeConfig = Field(union_mode="left_to_right")


class Instruction(BaseModel):
    """A message to a child: new controls for its task or, if the child is idle, its next task."""

    control: RankControl = RankControl()
    task: Task | None = None


class Idle(BaseModel):
    """A child's last message about a task, if the child could run another."""

    kind: Literal["idle"] = "idle"
